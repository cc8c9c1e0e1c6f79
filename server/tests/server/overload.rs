use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{
    CHAT, COMPLETIONS, Server, ask, endless, error_of, events_in, joined, merged, read_until_closed,
};

const CANCELLED: &str = r#"outcome="cancelled""#;

async fn assert_idle(server: &Server) {
    for gauge in ["tealight_sequences_running", "tealight_sequences_waiting", "tealight_kv_pages_used"] {
        server.wait_for_metric(gauge, 0.0).await;
    }
}

#[tokio::test]
async fn a_full_queue_says_when_to_retry() {
    let server = Server::start(&["--max-queue", "1"]);
    let running = server.send(CHAT, endless(json!({"stream": true}))).await;
    let refused = server.send(CHAT, ask("Hi", json!({"stream": true}))).await;
    assert_eq!(refused.headers()["retry-after"], "1");
    assert_eq!(error_of(refused, 429).await["code"], "rate_limit_exceeded");
    drop(running);
    assert_idle(&server).await;
    server.post(CHAT, ask("Hi", json!({}))).await;
}

#[tokio::test]
async fn a_client_that_leaves_stops_its_work() {
    // The cache holds one of the long prompts, so the other has to wait.
    let server = Server::start(&["--kv-cache-mb", "101"]);
    let mut decoding = server.send(CHAT, endless(json!({"stream": true}))).await;
    decoding.chunk().await.unwrap();
    drop(decoding);
    server.wait_for_metric(CANCELLED, 1.0).await;
    assert_idle(&server).await;
    let generated = server.metric("tealight_generated_tokens_total").await;
    assert!((1.0..8000.0).contains(&generated));

    let long = |token| json!({"prompt": vec![token; 8000], "max_tokens": 100, "ignore_eos": true});
    let in_prefill = server.send_unread(COMPLETIONS, long(504)).await;
    server.wait_for_metric("tealight_sequences_running", 1.0).await;
    let queued = server.send_unread(COMPLETIONS, long(505)).await;
    server.wait_for_metric("tealight_sequences_", 2.0).await;
    drop((queued, in_prefill));
    server.wait_for_metric(CANCELLED, 3.0).await;
    assert_idle(&server).await;
    assert_eq!(server.metric("tealight_generated_tokens_total").await, generated);
    assert!(server.metric("tealight_kv_pages_cached").await < 500.0, "neither prompt was read to its end");
}

/// About 24 kB for each of `max_tokens`, to fill the sockets' buffers.
fn wordy(max_tokens: usize) -> Value {
    endless(json!({"stream": true, "n": 16, "max_tokens": max_tokens, "logprobs": true, "top_logprobs": 20}))
}

#[tokio::test]
async fn a_reader_that_stalls_holds_back_nobody() {
    let server = Server::start(&["--client-timeout", "600"]);
    let stalled = server.send(CHAT, wordy(400)).await;
    server.wait_for_metric("tealight_sequences_running", 16.0).await;
    assert_idle(&server).await;
    server.post(CHAT, ask("Hi", json!({}))).await;
    assert!(server.metric("tealight_generated_tokens_total").await < 16.0 * 400.0, "the reply did not stall");
    assert!(stalled.text().await.unwrap().ends_with("data: [DONE]\n\n"));
}

#[tokio::test]
async fn a_reader_that_stalls_for_too_long_is_dropped() {
    let server = Server::start(&["--client-timeout", "1"]);
    let stalled = server.send_unread(CHAT, wordy(1400)).await;
    server.wait_for_metric(CANCELLED, 1.0).await;
    assert_idle(&server).await;
    assert!(!read_until_closed(stalled).await.contains("[DONE]"));
}

#[tokio::test]
async fn five_hundred_clients_each_get_the_right_answer_or_a_429() {
    // 2 MB is 10 pages, and each answer needs two or three.
    let server = Server::start(&["--kv-cache-mb", "2", "--max-queue", "48"]);
    let body = |client: usize| {
        let prompt = format!("{}Count on: {}, {},", "Go. ".repeat(client % 8), client % 8, client % 8 + 1);
        json!({"prompt": prompt, "max_tokens": 20, "temperature": 0, "ignore_eos": true})
    };
    let mut expected = Vec::new();
    for client in 0..8 {
        expected.push(server.post(COMPLETIONS, body(client)).await["choices"][0]["text"].take());
    }
    let answers = join_all((0..500).map(async |client| {
        let streams = client % 3 == 0;
        let response = server.send(COMPLETIONS, merged(body(client), json!({"stream": streams}))).await;
        if response.status() != 200 {
            error_of(response, 429).await;
            return false;
        }
        let text = response.text().await.unwrap();
        let replies: Vec<Value> =
            if streams { events_in(&text) } else { vec![serde_json::from_str(&text).unwrap()] };
        assert_eq!(joined(&replies, "/choices/0/text"), expected[client % 8]);
        true
    }));
    let served = answers.await.into_iter().filter(|served| *served).count();
    assert!((48..500).contains(&served), "{served}");
    assert_idle(&server).await;
}

#[tokio::test]
async fn one_request_takes_neither_every_slot_nor_the_whole_queue() {
    let server = Server::start(&[]);
    let body =
        json!({"prompt": ["a", "b"], "n": 128, "max_tokens": 8000, "ignore_eos": true, "stream": true});
    let crowd = server.send(COMPLETIONS, body).await;
    server.wait_for_metric("tealight_sequences_running", 64.0).await;
    server.post(CHAT, ask("Hi", json!({"max_tokens": 1}))).await;
    assert_eq!(server.metric("tealight_sequences_").await, 256.0, "none of the crowd has ended");
    drop(crowd);
}
