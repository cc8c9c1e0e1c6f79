const [log, model, key, prompt, send, clear, composer] =
  ["log", "model", "key", "prompt", "send", "clear", "composer"].map((id) => document.getElementById(id));

let history = [];
/** Set while an answer is being written. */
let running = null;

/** All text reaches the page through textContent or append, so none of it is read as markup. */
function add(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

async function request(messages, signal) {
  const headers = { "Content-Type": "application/json" };
  if (key.value.trim()) headers.Authorization = `Bearer ${key.value.trim()}`;
  const body = JSON.stringify({ messages, stream: true, stream_options: { include_usage: true } });
  const response = await fetch("v1/chat/completions", { method: "POST", headers, body, signal });
  if (response.ok) return response;
  if (response.status === 401) {
    key.focus();
    throw new Error("Enter this server's API key above, then send again.");
  }
  const reply = await response.json().catch(() => null);
  throw new Error(reply?.error?.message ?? `The server answered with status ${response.status}.`);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const data of lines.filter((line) => line.startsWith("data:")).map((line) => line.slice(5).trim())) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the answer ended.");
}

function describe({ usage, timings }, finish) {
  const tokens = usage.completion_tokens;
  // The first token is a product of the prefill.
  const rate = tokens > 1 && timings.generation_ms > 0 && ((tokens - 1) * 1000) / timings.generation_ms;
  const time = (name) => timings[`${name}_ms`] >= 0.5 && `${name} ${Math.round(timings[`${name}_ms`])} ms`;
  return [
    rate && `${rate.toFixed(1)} tokens/s`,
    `${usage.prompt_tokens} tokens in (${usage.prompt_tokens_details.cached_tokens} cached), ${tokens} out`,
    ...["download", "init", "queue", "prefill", "generation"].map(time),
    finish === "length" && "cut at the length limit",
  ].filter(Boolean).join(" · ");
}

/** Follows the end of the log, unless the reader has scrolled away from it. */
function following(change) {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 48;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

async function ask(question) {
  const turns = history;
  const asked = { role: "user", content: question };
  add(log, "article", "user", question);
  const article = add(log, "article", "assistant");
  const [reasoning, content, error, stats] =
    ["reasoning", "content", "error", "stats"].map((name) => add(article, "div", name));
  stats.textContent = "Waiting for the first token…";
  log.scrollTop = log.scrollHeight;

  let finish;
  try {
    for await (const chunk of chunks(await request([...turns, asked], running.signal))) {
      const [choice] = chunk.choices;
      finish = choice?.finish_reason ?? finish;
      model.textContent = chunk.model;
      following(() => {
        reasoning.append(choice?.delta.reasoning_content ?? "");
        content.append(choice?.delta.content ?? "");
        article.normalize();
        stats.textContent = chunk.usage && chunk.timings ? describe(chunk, finish) : "";
      });
    }
  } catch (failure) {
    const stopped = running.signal.aborted;
    following(() => {
      stats.textContent = stopped ? "Stopped" : "";
      error.textContent = stopped ? "" : failure.message;
    });
    if (!stopped) prompt.value ||= question;
  }
  if (content.textContent) turns.push(asked, { role: "assistant", content: content.textContent });
}

composer.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return running.abort();
  const question = prompt.value;
  if (!question.trim()) return;
  [running, prompt.value, send.textContent] = [new AbortController(), "", "Stop"];
  await ask(question);
  [running, send.textContent] = [null, "Send"];
});

prompt.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) composer.requestSubmit();
});

clear.addEventListener("click", () => {
  running?.abort();
  history = [];
  log.replaceChildren();
  prompt.focus();
});
