use std::fs;
use std::net::TcpListener;

use futures_util::future::join_all;
use serde_json::json;

use crate::support::{CHAT, Server, ask, cache_dir, endless, error_of, model_folder, tealight};

/// What the binary says when it refuses to start.
fn complaint(args: &[&str]) -> String {
    model_folder();
    let output = tealight().args(args).output().unwrap();
    assert!(!output.status.success(), "{args:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn the_first_requests_share_one_build() {
    let server = Server::start(&[]);
    for path in ["/health", "/v1/models", "/openapi.json"] {
        assert_eq!(server.get(path).await.status(), 200);
    }
    server.refusal(CHAT, ask("Hi", json!({"model": "other"})), 404).await;
    assert_eq!(server.metric("tealight_model_loaded").await, 0.0);

    let first = join_all((0..4).map(|_| server.post(CHAT, ask("Hi", json!({}))))).await;
    let waited =
        first.iter().map(|reply| &reply["timings"]).find(|timings| timings["engine_reused"] == false);
    assert!(waited.unwrap()["init_ms"].as_f64() > Some(0.0));
    let warm = server.post(CHAT, ask("Hi", json!({}))).await["timings"].take();
    assert!(warm["engine_reused"] == true && warm["init_ms"] == 0.0 && warm["download_ms"] == 0.0, "{warm}");
    assert_eq!(server.logs().matches("model ready").count(), 1);
}

#[tokio::test]
async fn a_failed_build_is_retried_by_the_next_request() {
    let scratch = tempfile::tempdir().unwrap();
    let cache = scratch.path().join("cache");
    fs::write(&cache, "a file where the cache should be").unwrap();
    let server = Server::start(&["--cache-dir", cache.to_str().unwrap()]);
    assert_eq!(
        server.refusal(CHAT, ask("Hi", json!({"stream": true})), 500).await["code"],
        "model_load_failed"
    );
    assert_eq!(server.get("/health").await.status(), 503);
    fs::remove_file(&cache).unwrap();
    std::os::unix::fs::symlink(cache_dir(), &cache).unwrap();
    server.post(CHAT, ask("Hi", json!({}))).await;
}

#[tokio::test]
async fn a_slow_preload_is_unhealthy_and_answers_within_the_time_limit() {
    let (silent_hub, cache) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let endpoint = format!("http://{}", silent_hub.local_addr().unwrap());
    let args = ["serve", "--request-timeout", "0.2", "--cache-dir", cache.path().to_str().unwrap()];
    let mut server = Server::start_with_env(&args, &[("HF_ENDPOINT", &endpoint), ("TEALIGHT_PRELOAD", "1")]);
    assert_eq!(error_of(server.get("/health").await, 503).await["code"], "model_loading");
    assert_eq!(server.refusal(CHAT, ask("Hi", json!({})), 503).await["code"], "model_loading");
    server.terminate();
    assert!(server.wait().success());
}

#[tokio::test]
async fn sigterm_lets_a_stream_finish() {
    let mut server = Server::start(&["--preload", "--client-timeout", "6000"]);
    server.wait_for_log("model ready");
    let _idle = server.connect("").await;
    assert_eq!(server.get("/health").await.status(), 200);
    let stream =
        server.send(CHAT, endless(json!({"stream": true, "max_tokens": 100, "logprobs": true}))).await;
    server.terminate();
    server.wait_for_log("finishing the requests in progress");
    assert!(server.client.get(server.url("/health")).send().await.is_err());
    let text = stream.text().await.unwrap();
    assert!(text.matches(r#""logprob":"#).count() == 100 && text.ends_with("data: [DONE]\n\n"), "{text}");
    assert!(server.wait().success());
}

#[tokio::test]
async fn a_second_signal_stops_at_once() {
    let mut server = Server::start(&[]);
    let stream = server.send(CHAT, endless(json!({"stream": true}))).await;
    server.terminate();
    server.wait_for_log("finishing the requests in progress");
    server.terminate();
    assert!(!server.wait().success() && stream.text().await.is_err());
}

#[test]
fn each_start_up_error_says_what_to_do() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let cases: [(&[&str], &str); 8] = [
        (&["--port", &port], "choose another with --port"),
        (&["--model", "./no/such/folder"], "A model is a folder"),
        (&["--kv-cache-mb", "99999999"], "too little memory"),
        (&["--preload", "--kv-cache-mb", "8", "--max-model-len", "4096"], "--max-model-len"),
        (&["--preload", "--max-model-len", "9000"], "8192"),
        (&["--api-key", " "], "give a key"),
        (&["--precision", "q5"], "q8"),
        (&["--cors-origins", "example.com"], "https://app.example.com"),
    ];
    for (args, remedy) in cases {
        let complaint = complaint(args);
        assert!(complaint.contains(remedy), "{complaint}");
    }
}

#[test]
fn a_local_model_that_cannot_work_is_refused_before_the_port_opens() {
    let empty = tempfile::tempdir().unwrap();
    for flag in ["--model", "--embedding-model"] {
        // Tests run in the crate's folder, which has `src`.
        for (source, cause) in [("src/typo", "src/typo"), (empty.path().to_str().unwrap(), "no model files")]
        {
            let complaint = complaint(&[flag, source]);
            assert!(complaint.contains(flag) && complaint.contains(cause), "{complaint}");
            assert!(!complaint.contains("listening"), "{complaint}");
        }
    }
    let complaint = complaint(&["--embedding-model", model_folder().to_str().unwrap()]);
    assert!(complaint.contains("name it with --model"), "{complaint}");
    Server::start(&["--sebs", "--model", empty.path().to_str().unwrap()]);
}

#[tokio::test]
async fn a_blank_variable_is_absent_and_a_switch_is_never_guessed() {
    let blanks = ["TEALIGHT_MODEL", "TEALIGHT_THREADS", "TEALIGHT_CORS_ORIGINS", "TEALIGHT_PRELOAD"];
    let env = [&blanks.map(|name| (name, ""))[..], &[("TEALIGHT_SEBS", "False\r")]].concat();
    for args in [&[][..], &["serve"]] {
        Server::start_with_env(args, &env).refusal("/events", json!({}), 404).await;
    }
    for (name, value) in
        [("TEALIGHT_SEBS", "disabled"), ("TEALIGHT_PORT", "tcp://x:1"), ("TEALIGHT_API_KEY", "")]
    {
        let output = tealight().env(name, value).output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && complaint.contains(name), "{complaint}");
    }
}

#[test]
fn help_lists_the_commands_and_hides_the_key() {
    let printed = |flag| {
        let output = tealight().arg(flag).env("TEALIGHT_API_KEY", "sk-secret").output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let help = printed("--help");
    assert!(
        ["serve", "pack", "inspect", "manifest", "verify", "push", "TEALIGHT_API_KEY"]
            .iter()
            .all(|word| help.contains(word))
    );
    assert!(!help.contains("sk-secret"));
    assert_eq!(printed("--version"), format!("tealight {}\n", env!("CARGO_PKG_VERSION")));
}
