//! Bulk jobs: the command, the routes of files and batches, and what earlier releases stored.

mod command;
mod released;
mod routes;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{COMPLETIONS, PATIENCE, Server, files_under, tealight, text_of};

const BATCHES: &str = "/v1/batches";

/// A random model that is quick to load and to run.
fn tiny_model(version: &str) -> String {
    format!("--model={}/tests/fixtures/packs/{version}", env!("CARGO_MANIFEST_DIR"))
}

pub fn line(id: impl ToString, url: &str, body: Value) -> String {
    json!({"custom_id": id.to_string(), "method": "POST", "url": url, "body": body}).to_string() + "\n"
}

/// Each line has an answer of its own.
fn completions(count: usize, max_tokens: usize) -> String {
    let body =
        |n| json!({"prompt": format!("Line {n}"), "max_tokens": max_tokens, "ignore_eos": true, "seed": n});
    (0..count).map(|n| line(n, COMPLETIONS, body(n))).collect()
}

fn parsed(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn results(out: &Path, name: &str) -> Vec<Value> {
    parsed(&fs::read_to_string(out.join(name)).unwrap())
}

/// What must not depend on how a job was run.
fn answers(lines: &[Value]) -> Vec<(&Value, &Value)> {
    lines.iter().map(|line| (&line["custom_id"], &line["response"]["body"]["choices"])).collect()
}

pub fn batch_command(input: &Path, out: &Path) -> Command {
    let mut command = tealight();
    command.arg("batch").arg(input).arg("--out").arg(out);
    command
}

/// The tiny model's output for `input`, from a run that nothing disturbs.
fn undisturbed(input: &str) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let (file, out) = (folder.path().join("input"), folder.path().join("out"));
    fs::write(&file, input).unwrap();
    batch_command(&file, &out).arg(tiny_model("v2")).output().unwrap();
    results(&out, "output.jsonl")
}

fn parts(folder: &Path) -> Vec<PathBuf> {
    let is_part = |file: &PathBuf| {
        file.to_str().is_some_and(|file| file.contains("/parts/") && !file.contains("/.partial"))
    };
    files_under(folder).into_iter().filter(is_part).collect()
}

fn wait_for_parts(folder: &Path, count: usize) {
    let started = Instant::now();
    while parts(folder).len() < count {
        assert!(started.elapsed() < PATIENCE, "no part was saved");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn server_on(store: &Path, flags: &[&str]) -> Server {
    Server::spawn(tealight().arg("--batch-store").arg(store).args(flags))
}

impl Server {
    async fn get_json(&self, path: &str) -> Value {
        serde_json::from_str(&text_of(self.get(path).await, 200).await).unwrap()
    }

    async fn ended(&self, batch: &Value) -> Value {
        let (path, started) = (format!("/v1/batches/{}", batch["id"].as_str().unwrap()), Instant::now());
        loop {
            let batch = self.get_json(&path).await;
            if !batch["usage"].is_null() {
                return batch;
            }
            assert!(started.elapsed() < PATIENCE, "{batch}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    async fn lines_of(&self, file: &Value) -> Vec<Value> {
        parsed(&text_of(self.get(&format!("/v1/files/{}/content", file.as_str().unwrap())).await, 200).await)
    }
}
