//! The model store, through the commands and the server, on a tiny model and a loopback origin.

mod adapters;
mod cache;
mod faults;
mod gguf;
mod inspect;
mod logins;
mod memory;
mod names;
mod origin;
mod packs;
mod sebs;
mod sources;
mod start;
mod throttling;
mod tiny;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::{CHAT, Server, ask, files_under, merged};
use origin::Origin;

/// A working folder with the tiny model in `model/`, an origin that serves it, and an empty `cache/`.
struct Scene {
    folder: TempDir,
    origin: Arc<Origin>,
}

impl Scene {
    async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        tiny::write(&folder.path().join("model"), 1);
        let scene = Self { origin: Origin::start(folder.path().join("model")).await, folder };
        fs::create_dir(scene.path("cache")).unwrap();
        scene
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `program` in the scene's folder, with no variables but those that lead to the origin.
    fn launch(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.folder.path()).env_clear().envs([
            ("TEALIGHT_CACHE_DIR", "cache"),
            ("HOME", "home"),
            ("HF_ENDPOINT", &self.origin.url),
            ("HF_TOKEN", "a-token"),
            ("AWS_ENDPOINT_URL", &self.origin.url),
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_CONFIG_FILE", "/dev/null"),
        ]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.launch(BINARY);
        command.args(arguments.split_whitespace());
        command
    }

    async fn succeeds(&self, arguments: &str) -> String {
        success(self.command(arguments).output().await.unwrap())
    }

    async fn fails(&self, arguments: &str) -> String {
        failure(self.command(arguments).output().await.unwrap())
    }

    /// Packs to `out/`, and returns the hashes of what is there.
    async fn pack(&self, source: &str) -> Value {
        self.succeeds(&format!("pack --model {source} --out out")).await;
        self.succeeds("verify out").await;
        self.read_json("out/manifest.json")["files"].take()
    }

    /// The same, with a pack left in the cache.
    async fn pull_and_pack(&self, source: &str) -> Value {
        self.succeeds(&format!("pull {source}")).await;
        self.pack(source).await
    }

    /// The hashes of a pack of `model/` made with another cache.
    async fn clean_pack(&self) -> Value {
        self.succeeds("pack --model model --out clean --cache-dir clean-cache").await;
        self.read_json("clean/manifest.json")["files"].take()
    }

    /// Gives `model/` a manifest, which makes it a source in S3 as well.
    async fn write_manifest(&self) {
        fs::write(self.path("model/manifest.json"), self.succeeds("manifest model").await).unwrap();
    }

    fn read_json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    fn serve(&self, arguments: &str) -> Server {
        Server::spawn(self.command(&format!("serve --port 0 {arguments}")).as_std_mut())
    }

    /// What a server says as it refuses to open its port.
    async fn refuses_to_start(&self, arguments: &str) -> String {
        refusal_to_start(self.command(&format!("serve --port 0 {arguments}"))).await
    }

    fn configure(&self, changes: Value) {
        tiny::write_json(&self.path("model"), "config.json", merged(tiny::config(), changes));
    }

    /// Every file in the cache whose path contains `part`.
    fn cached(&self, part: &str) -> Vec<PathBuf> {
        let mut files = files_under(&self.path("cache"));
        files.retain(|file| file.strip_prefix(self.path("cache")).unwrap().to_string_lossy().contains(part));
        files
    }
}

const BINARY: &str = env!("CARGO_BIN_EXE_tealight");

async fn refusal_to_start(mut server: Command) -> String {
    let mut process = server.spawn().unwrap();
    let (mut lines, mut log) = (BufReader::new(process.stderr.take().unwrap()).lines(), String::new());
    while let Some(line) = lines.next_line().await.unwrap() {
        log += &line;
        assert!(!line.contains("listening"), "{log}");
    }
    assert_eq!(process.wait().await.unwrap().code(), Some(1), "{log}");
    log
}

fn question() -> Value {
    ask("Hi", json!({"max_tokens": 4, "logprobs": true}))
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

#[track_caller]
fn success(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The log of a process that ended by itself and without a panic.
#[track_caller]
fn failure(output: Output) -> String {
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {log}", output.status);
    log
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}
