const [log, model, key, prompt, send, clear, composer, notice, tray, files, attach] =
  ["log", "model", "key", "prompt", "send", "clear", "composer", "notice", "tray", "files", "attach"]
    .map((id) => document.getElementById(id));

/** A larger file is scaled to the most that a model reads, since each turn sends it again. */
const [LARGE_FILE_BYTES, LONGEST_SIDE] = [1 << 20, 2048];

const OUT_OF_TIME = "the server's time limit";

/** Set while an answer is being written. */
let running = null;

/** All text reaches the page through textContent or append, so none of it is read as markup. */
function add(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

/** The log is the conversation's only record, so the model is sent exactly what is on the screen. */
function conversation() {
  return [...log.children].map((article) => {
    if (article.className === "user") return { role: "user", content: contentOf(article) };
    const [reasoning, content] = [...article.children].map((part) => part.textContent);
    return { role: "assistant", content, reasoning_content: reasoning || undefined };
  });
}

function contentOf(article) {
  const images = [...article.querySelectorAll("img")].map(({ src }) => ({ type: "image_url", image_url: { url: src } }));
  return images.length ? [...images, { type: "text", text: article.textContent }] : article.textContent;
}

async function dataUrl(file) {
  const picture = await createImageBitmap(file);
  if (file.size <= LARGE_FILE_BYTES) {
    // With no label, the server goes by the bytes, whatever the file's name says.
    const reader = new FileReader();
    reader.readAsDataURL(new Blob([file]));
    return new Promise((resolve) => (reader.onload = () => resolve(reader.result)));
  }
  const scale = Math.min(1, LONGEST_SIDE / Math.max(picture.width, picture.height));
  const [width, height] = [picture.width, picture.height].map((side) => Math.ceil(side * scale));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, width, height);
  pen.drawImage(picture, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.9);
}

/** Puts an image beside the box, where a click takes it away again. */
function hold(image) {
  const button = Object.assign(add(tray, "button", ""), { type: "button", title: "Remove this image" });
  button.append(image);
  button.addEventListener("click", () => button.remove());
}

async function addImages(chosen) {
  for (const file of chosen) {
    await dataUrl(file).then(
      (src) => hold(Object.assign(new Image(), { src, alt: file.name })),
      () => tell(`${file.name} cannot be read as an image.`, "error"),
    );
  }
  prompt.focus();
}

function tell(text, className = "") {
  following(() => Object.assign(notice, { textContent: text, className }));
}

/** Fits the box to its text, up to the height that the style sheet allows. */
function fit() {
  following(() => {
    prompt.style.height = "auto";
    prompt.style.height = `${prompt.scrollHeight + prompt.offsetHeight - prompt.clientHeight}px`;
  });
}

function setDraft(text) {
  prompt.value = text;
  fit();
}

function keyFault(message) {
  key.focus();
  key.select();
  return new Error(message);
}

async function refusal(response, messages, hadKey) {
  const { status } = response;
  const error = (await response.json().catch(() => null))?.error;
  if (status === 401 && hadKey) return keyFault("That API key is wrong. Correct it above, then press Enter.");
  if (status === 401) return keyFault("This server needs an API key. Enter it above, then press Enter.");
  if (status === 413 || error?.code === "context_length_exceeded") {
    if (messages.length === 1) return new Error("This message is too long for the model. Shorten it.");
    return new Error("This conversation is full. Choose New chat to start another, or shorten your message.");
  }
  if (status === 429) return new Error("The server is busy. Send again in a moment.");
  if (error?.code === "model_loading") return new Error("The model is still loading. Send again in a moment.");
  if (error?.param === "messages" && messages.length > 1) {
    return new Error(`This conversation cannot go on. Choose New chat to start another. ${error.message}`);
  }
  if (error?.message) return new Error(error.message);
  if (status === 504) return new Error("The server took too long to answer. Send again.");
  return new Error(`The server could not answer (status ${status}). Send again in a moment.`);
}

async function request(messages, signal) {
  const [headers, secret] = [{ "Content-Type": "application/json" }, key.value.trim()];
  // A browser refuses such a header just as it reports a dead server.
  if (/[^ -~]/.test(secret)) throw keyFault("That API key has a character that cannot be sent. Paste it again.");
  if (secret) headers.Authorization = `Bearer ${secret}`;
  const body = JSON.stringify({ messages, stream: true, stream_options: { include_usage: true } });
  const response = await fetch("v1/chat/completions", { method: "POST", headers, body, signal }).catch(() => {
    throw new Error("The server cannot be reached. Check that it is running, then send again.");
  });
  if (!response.ok) throw await refusal(response, messages, Boolean(secret));
  return response;
}

function parse(data) {
  try {
    return JSON.parse(data);
  } catch {
    throw new Error("The server sent something that this page cannot read.");
  }
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () => reader.read().catch(() => ({ done: true }));
  let unfinished = "";
  for (let read = await next(); !read.done; read = await next()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const data of lines.filter((line) => line.startsWith("data:")).map((line) => line.slice(5).trim())) {
      if (data === "[DONE]") return;
      const chunk = parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection to the server was lost before the answer ended.");
}

function describe({ usage, timings }) {
  const tokens = usage.completion_tokens;
  // The first token is a product of the prefill.
  const rate = tokens > 1 && timings.generation_ms > 0 && ((tokens - 1) * 1000) / timings.generation_ms;
  const time = (name) => timings[`${name}_ms`] >= 0.5 && `${name} ${Math.round(timings[`${name}_ms`])} ms`;
  return [
    rate && `${rate.toFixed(1)} tokens/s`,
    `${usage.prompt_tokens} tokens in (${usage.prompt_tokens_details.cached_tokens} cached), ${tokens} out`,
    ...["download", "init", "images", "queue", "prefill", "generation"].map(time),
  ];
}

/** Follows the end of the log, unless the reader has scrolled away from it. */
function following(change) {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 48;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

/** Writes the model's answer into `article`, and fails if there is none. */
async function answer(messages, article, signal) {
  const [reasoning, content, stats] = article.children;
  let [figures, limit] = [[], null];
  for await (const chunk of chunks(await request(messages, signal))) {
    const [choice] = chunk.choices;
    if (choice?.finish_reason === "length") {
      limit = choice.stop_reason === "deadline" ? OUT_OF_TIME : "the length limit";
    }
    if (chunk.usage && chunk.timings) figures = describe(chunk);
    following(() => {
      model.textContent = chunk.model;
      reasoning.append(choice?.delta.reasoning_content ?? "");
      content.append(choice?.delta.content ?? "");
      article.normalize();
      if (hasText(article)) stats.textContent = [...figures, limit && `cut at ${limit}`].filter(Boolean).join(" · ");
    });
  }
  if (hasText(article)) return;
  if (limit === OUT_OF_TIME) throw new Error("The server ran out of time before the answer began. Send again.");
  throw new Error("The model gave an empty answer. Send again, or put it another way.");
}

function hasText({ children: [reasoning, content] }) {
  return reasoning.hasChildNodes() || content.hasChildNodes();
}

async function ask(question, signal) {
  const [asked, images] = [add(log, "article", "user", question), [...tray.querySelectorAll("img")]];
  asked.prepend(...images);
  tray.replaceChildren();
  const messages = conversation();
  const article = add(log, "article", "assistant");
  const [, , stats] = ["reasoning", "content", "stats"].map((name) => add(article, "div", name));
  stats.textContent = "Waiting for the first token…";
  log.scrollTop = log.scrollHeight;
  try {
    await answer(messages, article, signal);
  } catch (failure) {
    // New chat has cleared it.
    if (!article.isConnected) return;
    if (hasText(article)) {
      following(() => (stats.textContent = signal.aborted ? "Stopped" : "Interrupted"));
    } else {
      // A question without an answer goes back to the box, before whatever has been typed since.
      asked.remove();
      article.remove();
      images.forEach(hold);
      setDraft([question, prompt.value].filter(Boolean).join("\n\n"));
      if (signal.aborted) tell("Stopped before the answer began. Your message is back in the box.");
    }
    if (!signal.aborted) tell(failure.message, "error");
    // The server may still be writing.
    running.abort();
  }
}

composer.addEventListener("submit", async (event) => {
  event.preventDefault();
  prompt.focus();
  if (running) return running.abort();
  const question = prompt.value;
  if (!question.trim() && !tray.hasChildNodes()) return;
  [running, send.textContent] = [new AbortController(), "Stop"];
  setDraft("");
  tell("");
  await ask(question, running.signal);
  [running, send.textContent] = [null, "Send"];
});

// The button changes its meaning under the pointer, so a double click counts once.
send.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
// A click must not take the focus from the field that is to be typed in next.
send.addEventListener("mousedown", (event) => event.preventDefault());

for (const field of [prompt, key]) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (event.repeat) return;
    if (running) prompt.focus();
    else composer.requestSubmit();
  });
}

attach.addEventListener("click", () => files.click());
files.addEventListener("change", () => addImages([...files.files]).then(() => (files.value = "")));
prompt.addEventListener("paste", (event) => {
  // Cells that were copied from a spreadsheet come as text and as a picture.
  if (!event.clipboardData.files.length || event.clipboardData.getData("text/plain")) return;
  event.preventDefault();
  addImages([...event.clipboardData.files]);
});

prompt.addEventListener("input", fit);
addEventListener("resize", fit);

clear.addEventListener("click", () => {
  running?.abort();
  log.replaceChildren();
  tell("");
  prompt.focus();
});
