use reqwest::Response;

use super::*;
use crate::support::{CHAT, ask, endless, error_of, model_folder, read_until_closed};

fn submission(input: impl Into<Value>, endpoint: &str) -> Value {
    json!({"input_file_id": input.into(), "endpoint": endpoint, "completion_window": "24h"})
}

impl Server {
    async fn send_form(&self, fields: &[(&str, &str)]) -> Response {
        let field = |(name, content): &(&str, &str)| {
            format!(
                "--cut\r\ncontent-disposition: form-data; name=\"{name}\"; filename=\"../a\"\r\n\r\n{content}\r\n"
            )
        };
        let body = fields.iter().map(field).collect::<String>() + "--cut--\r\n";
        let request = self
            .client
            .post(self.url("/v1/files"))
            .header("content-type", "multipart/form-data; boundary=cut");
        request.body(body).send().await.unwrap()
    }

    async fn upload(&self, content: &str) -> Value {
        let reply = text_of(self.send_form(&[("file", content), ("purpose", "batch")]).await, 200).await;
        serde_json::from_str::<Value>(&reply).unwrap()["id"].take()
    }

    async fn delete(&self, file: &Value) -> Response {
        self.client.delete(self.url(&format!("/v1/files/{}", file.as_str().unwrap()))).send().await.unwrap()
    }

    async fn cancel(&self, batch: &Value) -> Response {
        self.send(&format!("{BATCHES}/{}/cancel", batch["id"].as_str().unwrap()), json!({})).await
    }
}

#[tokio::test]
async fn a_batch_survives_a_killed_server() {
    let (store, lines) = (tempfile::tempdir().unwrap(), completions(6000, 20));
    let server = server_on(store.path(), &[&tiny_model("v2")]);
    let other_route = line("chat", CHAT, ask("Hi", json!({})));
    let batch =
        server.post(BATCHES, submission(server.upload(&(other_route + &lines)).await, COMPLETIONS)).await;
    wait_for_parts(store.path(), 1);
    drop(server);
    assert!(!parts(store.path()).is_empty(), "the batch ended before the kill");

    let server = server_on(store.path(), &[&tiny_model("v2")]);
    let batch = server.ended(&batch).await;
    assert_eq!(batch["request_counts"], json!({"total": 6001, "completed": 6000, "failed": 1}), "{batch}");
    assert_eq!((&batch["status"], &batch["usage"]["output_tokens"]), (&json!("completed"), &json!(120_000)));
    assert_eq!(answers(&server.lines_of(&batch["output_file_id"]).await), answers(&undisturbed(&lines)));
    assert_eq!(server.lines_of(&batch["error_file_id"]).await[0]["error"]["param"], "url");
    error_of(server.cancel(&batch).await, 400).await;
}

#[tokio::test]
async fn a_batch_that_a_later_release_began_holds_up_no_other() {
    let store = tempfile::tempdir().unwrap();
    let server = server_on(store.path(), &[&tiny_model("v2")]);
    let newer =
        server.post(BATCHES, submission(server.upload(&completions(6000, 20)).await, COMPLETIONS)).await;
    wait_for_parts(store.path(), 1);
    drop(server);
    fs::write(
        store.path().join(format!("jobs/{}/job.json", newer["id"].as_str().unwrap())),
        r#"{"version": 99}"#,
    )
    .unwrap();
    for record in ["batches/batch_0.json", "queue/batch_0", "files/file_list.json"] {
        fs::write(store.path().join(record), r#"{"version": 99}"#).unwrap();
    }

    let server = server_on(store.path(), &[&tiny_model("v2")]);
    let next = server.post(BATCHES, submission(server.upload(&completions(1, 1)).await, COMPLETIONS)).await;
    assert_eq!(server.ended(&next).await["status"], "completed");
    assert_eq!(server.get_json(BATCHES).await["data"][1]["id"], newer["id"]);
    assert_eq!(server.get_json(&format!("{BATCHES}?limit=1")).await["has_more"], true);
    assert_eq!(server.get_json("/v1/files").await["data"].as_array().unwrap().len(), 3);
    assert!(store.path().join("queue/batch_0").exists());
}

#[tokio::test]
async fn a_batch_makes_way_for_requests_and_keeps_its_answers_when_cancelled() {
    model_folder();
    let store = tempfile::tempdir().unwrap();
    let server = server_on(store.path(), &["--max-queue=2"]);
    let endless_lines: String = (0..100).map(|n| line(n, CHAT, endless(json!({})))).collect();
    let file =
        server.upload(&(line("short", CHAT, ask("Hi", json!({"max_tokens": 1}))) + &endless_lines)).await;
    let running = server.post(BATCHES, submission(file.clone(), CHAT)).await;
    let waiting = server.post(BATCHES, submission(file.clone(), CHAT)).await;
    wait_for_parts(store.path(), 1);
    server.wait_for_metric("sequences_running", 64.0).await;
    assert!(server.answer(ask("What is the capital of France?", json!({}))).await.contains("Paris"));

    assert!(error_of(server.delete(&file).await, 400).await["message"].to_string().contains("is reading"));
    assert!(text_of(server.cancel(&waiting).await, 200).await.contains(r#""status":"cancelled""#));
    text_of(server.cancel(&running).await, 200).await;
    let cancelled = server.ended(&running).await;
    assert_eq!(cancelled["request_counts"], json!({"total": 101, "completed": 1, "failed": 0}));
    assert_eq!((&cancelled["status"], &cancelled["error_file_id"]), (&json!("cancelled"), &Value::Null));
    assert_eq!(server.lines_of(&cancelled["output_file_id"]).await[0]["custom_id"], "short");
    server.wait_for_metric("sequences_running", 0.0).await;
    text_of(server.delete(&file).await, 200).await;
}

#[tokio::test]
async fn only_what_is_in_the_store_can_be_named() {
    let folder = tempfile::tempdir().unwrap();
    let (store, outside) = (folder.path().join("store"), folder.path().join("outside.json"));
    fs::create_dir_all(store.join("mine")).unwrap();
    fs::write(&outside, completions(1, 1)).unwrap();
    fs::write(store.join("mine/in.jsonl"), completions(2, 1)).unwrap();
    fs::write(store.join("blank"), "\n").unwrap();
    std::os::unix::fs::symlink(&outside, store.join("link")).unwrap();
    let server = server_on(&store, &[&tiny_model("v2")]);

    for name in ["mine/in.jsonl", store.join("mine/in.jsonl").to_str().unwrap()] {
        let batch = server.ended(&server.post(BATCHES, submission(name, COMPLETIONS)).await).await;
        assert_eq!(batch["request_counts"]["completed"], 2);
    }
    let blank = server.ended(&server.post(BATCHES, submission("blank", COMPLETIONS)).await).await;
    assert_eq!(blank["status"], "failed");
    assert_eq!(blank["errors"]["data"][0]["message"], "The input blank holds no requests.");
    for name in [
        "../outside.json",
        outside.to_str().unwrap(),
        "link",
        "s3://bucket/key",
        "absent",
        "",
        "mine",
        "blank/a",
    ] {
        assert_eq!(
            server.refusal(BATCHES, submission(name, COMPLETIONS), 400).await["param"],
            "input_file_id"
        );
    }
    for path in [
        "files/..%2F..%2Foutside",
        "files/..%2F..%2Foutside/content",
        "batches/..%2F..%2Foutside",
        "files/%FF",
    ] {
        error_of(server.get(&format!("/v1/{path}")).await, 404).await;
    }
    error_of(server.delete(&json!("..%2F..%2Foutside")).await, 404).await;
}

#[tokio::test]
async fn a_refused_upload_or_batch_leaves_nothing() {
    let store = tempfile::tempdir().unwrap();
    let server = server_on(store.path(), &[&tiny_model("v2")]);
    for (fields, param) in [
        (&[("file", "a")][..], "purpose"),
        (&[("file", "a"), ("purpose", "batches")], "purpose"),
        (&[("purpose", "batch")], "file"),
        (&[("purpose", "batch"), ("file", "")], "file"),
        (&[("file", "a"), ("file", "b")], "file"),
        (&[("expires_after[seconds]", "3600")], "expires_after[seconds]"),
    ] {
        assert_eq!(error_of(server.send_form(fields).await, 400).await["param"], param);
    }
    server.refusal("/v1/files", json!({}), 400).await;
    let too_large =
        server.connect("POST /v1/files HTTP/1.1\r\nhost: test\r\ncontent-length: 300000000\r\n\r\n").await;
    assert!(read_until_closed(too_large).await.starts_with("HTTP/1.1 413"));
    for (param, value) in [
        ("endpoint", json!(BATCHES)),
        ("completion_window", json!("1h")),
        ("metadata", json!({"note": "a".repeat(513)})),
        ("output_expires_after", json!({"seconds": 3600})),
    ] {
        let mut body = submission("absent", CHAT);
        body[param] = value;
        assert_eq!(server.refusal(BATCHES, body, 400).await["param"], param);
    }
    assert_eq!(files_under(store.path()), Vec::<PathBuf>::new());
}

#[tokio::test]
async fn an_upload_may_pass_the_limit_on_other_bodies() {
    let store = tempfile::tempdir().unwrap();
    let (server, content) = (server_on(store.path(), &[&tiny_model("v2")]), completions(1, 1).repeat(60_000));
    assert!(content.len() > 6 << 20);
    let path = format!("/v1/files/{}/content", server.upload(&content).await.as_str().unwrap());
    assert!(text_of(server.get(&path).await, 200).await == content);
}

#[tokio::test]
async fn the_routes_need_the_store_and_the_key() {
    let store = tempfile::tempdir().unwrap();
    let (plain, keyed) = (Server::shared(), server_on(store.path(), &["--api-key=secret", "--batch-worker"]));
    for path in
        ["/v1/files", "/v1/files/a", "/v1/files/a/content", BATCHES, "/v1/batches/a/cancel", "/batch-steps"]
    {
        error_of(plain.get(path).await, 404).await;
        error_of(keyed.get(path).await, 401).await;
        keyed.refusal(path, json!({}), 401).await;
    }
    error_of(keyed.delete(&json!("a")).await, 401).await;
}
