//! Starts the real binary on loopback and talks to it. The default model is fetched once, by the binary itself.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use reqwest::{Client, Response};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETIONS: &str = "/v1/completions";
pub const MESSAGES: &str = "/v1/messages";
pub const RESPONSES: &str = "/v1/responses";
/// Only a hang waits this long.
pub const PATIENCE: Duration = Duration::from_secs(600);

/// A short, greedy chat request, with `options` laid over it.
pub fn ask(text: &str, options: Value) -> Value {
    merged(
        json!({"messages": [{"role": "user", "content": text}], "max_tokens": 16, "temperature": 0}),
        options,
    )
}

/// A request that runs until something stops it.
pub fn endless(options: Value) -> Value {
    merged(ask("Tell a long story.", json!({"max_tokens": 8000, "ignore_eos": true})), options)
}

pub fn merged(mut body: Value, options: Value) -> Value {
    body.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
    body
}

/// The strings at `pointer` in each event, joined.
pub fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

pub fn cache_dir() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("models")
}

/// The binary, with the tests' cache and none of the caller's settings. It cannot reach AWS.
pub fn tealight() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tealight"));
    let is_setting = |name: &str| name.starts_with("TEALIGHT_") || name.starts_with("AWS_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.env("TEALIGHT_CACHE_DIR", cache_dir()).env("TEALIGHT_PORT", "0").envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:9"),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
    ]);
    command
}

/// The default model's files in the Hugging Face layout. Its pack is in the cache too once this returns.
pub fn model_folder() -> PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let fetch = || {
        Server::spawn(tealight().arg("--preload")).wait_for_log("model ready");
        let entries =
            |folder: PathBuf| folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
        let is_default = |folder: &PathBuf| folder.to_string_lossy().contains("SmolLM2-135M-Instruct");
        let mut folders = entries(cache_dir()).flat_map(entries).filter(is_default);
        folders
            .find(|folder| folder.join("model.safetensors").exists())
            .expect("the cache keeps the download")
    };
    FOLDER.get_or_init(fetch).clone()
}

/// A running server, killed when dropped.
pub struct Server {
    process: Child,
    address: String,
    log: Arc<Log>,
    pub client: Client,
}

/// Both output streams, and how many of them have closed.
#[derive(Default)]
struct Log {
    state: Mutex<(String, usize)>,
    changed: Condvar,
}

impl Server {
    /// A server with default settings, shared by the tests that are running.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Server>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let server = shared.upgrade().unwrap_or_else(|| Arc::new(Self::start(&[])));
        *shared = Arc::downgrade(&server);
        server
    }

    pub fn start(args: &[&str]) -> Self {
        Self::start_with_env(args, &[])
    }

    pub fn start_with_env(args: &[&str], env: &[(&str, &str)]) -> Self {
        model_folder();
        Self::spawn(tealight().args(args).envs(env.iter().copied()))
    }

    /// Returns once the port is open.
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let log = Arc::new(Log::default());
        log.follow(process.stdout.take().unwrap());
        log.follow(process.stderr.take().unwrap());
        // Each test has its own runtime, so connections cannot be kept for the next.
        let client =
            Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(PATIENCE).build().unwrap();
        let mut server = Self { process, address: String::new(), log, client };
        let line = server.wait_for_log("listening on http://");
        server.address = line.split("http://").nth(1).unwrap().split(['"', ' ']).next().unwrap().to_owned();
        server
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub async fn get(&self, path: &str) -> Response {
        self.client.get(self.url(path)).send().await.unwrap()
    }

    pub async fn send(&self, path: &str, body: Value) -> Response {
        self.client.post(self.url(path)).json(&body).send().await.unwrap()
    }

    /// Requires a 200.
    pub async fn post(&self, path: &str, body: Value) -> Value {
        serde_json::from_str(&text_of(self.send(path, body).await, 200).await).unwrap()
    }

    /// The content of a chat answer.
    pub async fn answer(&self, body: Value) -> String {
        self.post(CHAT, body).await["choices"][0]["message"]["content"].as_str().unwrap().to_owned()
    }

    /// Requires an error envelope with this status, and returns the error.
    pub async fn refusal(&self, path: &str, body: Value, status: u16) -> Value {
        error_of(self.send(path, body).await, status).await
    }

    /// Streams the reply, and returns each event's data.
    pub async fn events(&self, path: &str, body: Value) -> Vec<Value> {
        let response = self.send(path, merged(body, json!({"stream": true}))).await;
        let text = text_of(response, 200).await;
        assert!([RESPONSES, MESSAGES].contains(&path) || text.ends_with("\n\ndata: [DONE]\n\n"), "{text}");
        events_in(&text)
    }

    /// A bare connection on which `text` has been sent.
    pub async fn connect(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }

    /// Sends a request on a bare connection, and reads nothing.
    pub async fn send_unread(&self, path: &str, body: Value) -> TcpStream {
        let body = body.to_string();
        self.connect(&format!(
            "POST {path} HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        ))
        .await
    }

    /// The sum of the Prometheus samples whose line holds `selector`.
    pub async fn metric(&self, selector: &str) -> f64 {
        let text = text_of(self.get("/metrics").await, 200).await;
        let samples = text.lines().filter(|line| !line.starts_with('#') && line.contains(selector));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub async fn wait_for_metric(&self, selector: &str, wanted: f64) {
        let started = Instant::now();
        while self.metric(selector).await != wanted {
            assert!(started.elapsed() < PATIENCE, "{selector} never became {wanted}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Standard output and standard error so far.
    pub fn logs(&self) -> String {
        self.log.state.lock().unwrap().0.clone()
    }

    /// The first line that holds `text`.
    pub fn wait_for_log(&self, text: &str) -> String {
        let waiting = |(log, closed): &mut (String, usize)| !log.contains(text) && *closed < 2;
        drop(self.log.changed.wait_timeout_while(self.log.state.lock().unwrap(), PATIENCE, waiting));
        let log = self.logs();
        log.lines()
            .find(|line| line.contains(text))
            .unwrap_or_else(|| panic!("no {text:?} in:\n{log}"))
            .to_owned()
    }

    #[cfg(target_os = "linux")]
    pub fn threads(&self) -> Vec<String> {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok()).collect()
    }

    /// One of the process's files in /proc.
    #[cfg(target_os = "linux")]
    pub fn proc_file(&self, name: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.process.id())).unwrap()
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
        if std::thread::panicking() {
            let log = self.logs();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("the end of the server's log:\n{}", lines[lines.len().saturating_sub(12)..].join("\n"));
        }
    }
}

impl Log {
    fn follow(self: &Arc<Self>, output: impl std::io::Read + Send + 'static) {
        let log = self.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                log.state.lock().unwrap().0 += &(line + "\n");
                log.changed.notify_all();
            }
            log.state.lock().unwrap().1 += 1;
            log.changed.notify_all();
        });
    }
}

pub async fn text_of(response: Response, status: u16) -> String {
    let (actual, text) = (response.status(), response.text().await.unwrap());
    assert_eq!(actual, status, "{text}");
    text
}

pub async fn error_of(response: Response, status: u16) -> Value {
    let error = serde_json::from_str::<Value>(&text_of(response, status).await).unwrap()["error"].take();
    assert!(error["message"].is_string() && error["type"].is_string(), "{error}");
    error
}

pub fn events_in(stream: &str) -> Vec<Value> {
    let payloads =
        stream.lines().filter_map(|line| line.strip_prefix("data: ")).filter(|data| *data != "[DONE]");
    payloads.map(|data| serde_json::from_str(data).unwrap()).collect()
}

/// All that the server sends until it closes the connection.
pub async fn read_until_closed(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    // A reset closes it too.
    tokio::time::timeout(PATIENCE, stream.read_to_end(&mut bytes))
        .await
        .expect("the connection stayed open")
        .ok();
    String::from_utf8_lossy(&bytes).into_owned()
}
