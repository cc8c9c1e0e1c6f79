//! What a small function refuses, and what gives way. `acceptance/stress/run memory` measures its peak.

use serde_json::{Value, json};

use crate::support::{CHAT, COMPLETIONS, MESSAGES, Server, ask, endless};

fn function(memory_mb: &str) -> Server {
    // The sizes in these tests leave room for keys and values in f16.
    let lambda = [
        ("AWS_LAMBDA_FUNCTION_NAME", "f"),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", memory_mb),
        ("TEALIGHT_KV_PRECISION", "f16"),
    ];
    Server::start_with_env(&[], &lambda)
}

fn message(error: &Value) -> &str {
    error["message"].as_str().unwrap()
}

/// An echo of about 130 kB, which takes no time to compute.
async fn wide_echo(server: &Server, choices: usize) -> Value {
    let tokens = server.post("/tokenize", json!({"prompt": "-".repeat(64)})).await["tokens"].take();
    assert_eq!(tokens.as_array().unwrap().len(), 1);
    json!({"prompt": vec![&tokens[0]; 2000], "echo": true, "max_tokens": 0, "n": choices})
}

#[tokio::test]
async fn a_request_that_could_never_fit_is_refused_with_both_figures() {
    let server = function("400");
    let scored = ask("Hi", json!({"n": 128, "max_tokens": 180, "logprobs": true, "top_logprobs": 20}));
    let spaces = json!({"prompt": " ".repeat(5 << 20)});
    let mut echo = wide_echo(&server, 128).await;
    echo["prompt"] = json!([echo["prompt"], echo["prompt"]]);
    for (path, body) in [(CHAT, scored), ("/tokenize", spaces), (COMPLETIONS, echo)] {
        let error = server.refusal(path, body, 400).await;
        assert!(message(&error).contains("MB of memory, and the server has"), "{path}: {error}");
    }
    assert!(!server.answer(ask("Hi", json!({}))).await.is_empty());
}

#[tokio::test]
async fn the_kv_cache_gives_way_to_a_reply_and_a_second_one_has_to_wait() {
    let server = function("512");
    server.answer(ask("Hi", json!({}))).await;
    let pages = server.metric("tealight_kv_pages_capacity").await;
    let scored = endless(json!({"n": 128, "max_tokens": 180, "logprobs": true, "top_logprobs": 20}));
    let first = server.send_unread(CHAT, scored.clone()).await;
    server.wait_for_metric("tealight_sequences_running", 64.0).await;
    assert!(server.metric("tealight_kv_pages_capacity").await < pages / 2.0);
    assert!(message(&server.refusal(CHAT, scored, 429).await).contains("too little memory"));
    drop(first);
    server.wait_for_metric("tealight_sequences_running", 0.0).await;
    server.answer(ask("Hi", json!({}))).await;
    assert_eq!(server.metric("tealight_kv_pages_capacity").await, pages);
}

#[tokio::test]
async fn a_reply_counts_until_it_has_been_read() {
    let server = function("460");
    let body = wide_echo(&server, 128).await;
    let unread = server.send(COMPLETIONS, body.clone()).await;
    assert_eq!(unread.status(), 200);
    server.refusal(COMPLETIONS, body.clone(), 429).await;
    assert!(unread.bytes().await.unwrap().len() > 128 * 128_000);
    assert_eq!(server.send(COMPLETIONS, body).await.status(), 200);
}

#[tokio::test]
async fn a_cap_that_is_cut_to_the_context_fits_a_function_whose_memory_sets_the_context() {
    let server = function("400");
    server.post(MESSAGES, ask("Hi", json!({"max_tokens": 64_000, "stop_sequences": [" "]}))).await;
    assert!(server.post("/tokenize", json!({"prompt": ""})).await["max_model_len"].as_u64() < Some(8192));
}
