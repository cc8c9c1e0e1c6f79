//! /v1/embeddings, against what sentence-transformers computes.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{CHAT, MODEL, Server, ask, tealight};

const EMBEDDINGS: &str = "/v1/embeddings";
const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";

fn start() -> Server {
    Server::start(&["--embedding-model", MINILM])
}

fn floats(vector: &Value) -> Vec<f32> {
    let Some(text) = vector.as_str() else { return serde_json::from_value(vector.clone()).unwrap() };
    BASE64_STANDARD.decode(text).unwrap().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

#[tokio::test]
async fn vectors_match_sentence_transformers() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("../fixtures/embeddings.json")).unwrap();
    let input = Value::from_iter(cases.iter().map(|case| case["text"].clone()));
    for (precision, limit) in [("--precision=q8", 1e-3), ("--precision=f32", 1e-5)] {
        let server = Server::start(&["--model=none", "--embedding-model", MINILM, precision]);
        let reply = server.post(EMBEDDINGS, json!({"model": MINILM, "input": input})).await;
        for (index, case) in cases.iter().enumerate() {
            let (ours, theirs) = (floats(&reply["data"][index]["embedding"]), floats(&case["embedding"]));
            // Both have unit length, so this is their cosine.
            let cosine: f32 = ours.iter().zip(&theirs).map(|(a, b)| a * b).sum();
            assert!((cosine - 1.0).abs() < limit, "{cosine} for {}", case["text"]);
            assert_eq!(reply["data"][index]["truncated"], case["tokens"] == 256);
        }
        let tokens: u64 = cases.iter().filter_map(|case| case["tokens"].as_u64()).sum();
        assert_eq!(reply["usage"]["prompt_tokens"], tokens);
    }
}

#[tokio::test]
async fn every_way_to_send_a_text_gives_the_same_bits() {
    let server = start();
    let vector = async |body| floats(&server.post(EMBEDDINGS, body).await["data"][0]["embedding"]);
    let expected = vector(json!({"input": "hello world"})).await;
    for body in [
        json!({"input": ["hello world", "with a longer neighbour"], "encoding_format": "base64", "dimensions": 384}),
        json!({"input": [101, 7592, 2088, 102]}),
        json!({"input": [[15339, 1917]]}),
    ] {
        assert_eq!(vector(body.clone()).await, expected, "{body}");
    }
    let models: Value = server.get("/v1/models").await.json().await.unwrap();
    assert_eq!([&models["data"][0]["id"], &models["data"][1]["id"]], [MODEL, MINILM]);
    assert_eq!(server.metric("tealight_model_loaded").await, 0.0, "embeddings loaded the language model");
}

#[tokio::test]
async fn mistakes_name_their_field() {
    let server = start();
    for (body, status, param) in [
        (json!({"input": "a", "model": MODEL}), 404, "model"),
        (json!({"input": "a", "dimensions": 385}), 400, "dimensions"),
        (json!({"input": "a", "encoding_format": "int8"}), 400, "encoding_format"),
        (json!({"input": []}), 400, "input"),
        (json!({"input": vec!["a"; 2049]}), 400, "input"),
        (json!({"input": [[999_999]]}), 400, "input"),
        (json!({"input": "word ".repeat(1_000_000), "truncate": false}), 400, "input"),
    ] {
        assert_eq!(server.refusal(EMBEDDINGS, body, status).await["param"], param);
    }
}

#[tokio::test]
async fn a_full_queue_is_a_429_until_a_client_leaves() {
    let server = Server::start(&["--embedding-model", MINILM, "--max-queue", "1"]);
    server.post(EMBEDDINGS, json!({"input": "a"})).await;
    let long = json!({"input": vec!["word ".repeat(250); 2048]});
    let both =
        [server.send_unread(EMBEDDINGS, long.clone()).await, server.send_unread(EMBEDDINGS, long).await];
    server.wait_for_metric(r#"outcome="overloaded""#, 1.0).await;
    assert_eq!(server.refusal(EMBEDDINGS, json!({"input": "a"}), 429).await["code"], "rate_limit_exceeded");
    drop(both);
    server.wait_for_metric(r#"outcome="cancelled""#, 1.0).await;
    server.post(EMBEDDINGS, json!({"input": "a"})).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_thread_count_is_obeyed_and_changes_no_bit() {
    let mut vectors = Vec::new();
    for threads in [1, 5] {
        let server = Server::start(&["--embedding-model", MINILM, "--threads", &threads.to_string()]);
        vectors.push(server.post(EMBEDDINGS, json!({"input": "word ".repeat(200)})).await["data"].take());
        // The encoder's own thread is one more.
        let helpers = server.threads().iter().filter(|name| name.starts_with("compute")).count();
        assert_eq!(helpers + 1, threads);
    }
    assert_eq!(vectors[0], vectors[1]);
}

fn in_function(memory_mb: &str) -> [(&str, &str); 2] {
    [("AWS_LAMBDA_FUNCTION_NAME", "f"), ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", memory_mb)]
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_model_takes_no_more_than_it_claims_and_fits_a_small_function() {
    let number_after = |label: &str, text: &str| -> u64 {
        text.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    start().post(EMBEDDINGS, json!({"input": "a"})).await;
    let server = Server::start_with_env(&["--embedding-model", MINILM], &in_function("512"));
    server.refusal(EMBEDDINGS, json!({"input": "a", "model": "other"}), 404).await;
    let idle_kb = number_after("VmHWM:", &server.proc_file("status"));
    // The most tokens, the most words, and the most text that ids can stand for.
    for input in [json!(vec!["word ".repeat(300); 4]), json!("!".repeat(50_000)), json!(vec![58040; 20_000])]
    {
        server.post(EMBEDDINGS, json!({"input": input})).await;
    }
    let taken_mb = (number_after("VmHWM:", &server.proc_file("status")) - idle_kb) >> 10;
    server.post(CHAT, ask("Hi", json!({"max_tokens": 1}))).await;
    assert!(!server.logs().contains("resident"), "{}", server.logs());

    // The model is in the cache by now, so its size is known at start.
    let mut too_small = tealight();
    too_small.args(["--sebs", "--embedding-model", MINILM]).envs(in_function("128"));
    let refusal = String::from_utf8(too_small.output().unwrap().stderr).unwrap();
    assert!(taken_mb <= number_after("the model takes", &refusal), "it took {taken_mb} MB: {refusal}");
}

#[tokio::test]
async fn a_long_request_lets_others_start_and_stops_at_its_deadline() {
    let (server, long) = (start(), json!({"input": vec!["word ".repeat(250); 2048]}));
    server.post(EMBEDDINGS, json!({"input": "a"})).await;
    let others = async {
        for _ in 0..3 {
            server.post(EMBEDDINGS, json!({"input": "a"})).await;
            server.post(CHAT, ask("Hi", json!({"max_tokens": 1}))).await;
        }
    };
    tokio::select! {
        _ = server.send(EMBEDDINGS, long.clone()) => panic!("the others waited for the long request"),
        () = others => {}
    }
    drop(server);
    let hurried = Server::start(&["--embedding-model", MINILM, "--preload", "--request-timeout", "2"]);
    hurried.wait_for_log("embedding model ready");
    assert!(hurried.refusal(EMBEDDINGS, long, 400).await["message"].to_string().contains("time ran out"));
}

#[tokio::test]
async fn without_the_flag_the_error_names_it() {
    let error = Server::shared().refusal(EMBEDDINGS, json!({"input": "a"}), 400).await;
    assert!(error["message"].as_str().unwrap().contains("--embedding-model"));
}

#[tokio::test]
async fn metrics_say_which_model_they_count() {
    let server = Server::start(&["--embedding-model", MINILM, "--served-model-name", "chat"]);
    let reply = server.post(EMBEDDINGS, json!({"input": "a b"})).await;
    let embedder = reply["model"].as_str().unwrap();
    server.wait_for_metric(&format!(r#"tealight_prompt_tokens_total{{model="{embedder}"}}"#), 4.0).await;
    assert_eq!(server.metric(&format!(r#"tealight_encoder_loaded{{model="{embedder}"}}"#)).await, 1.0);
    assert!(
        server
            .get("/metrics")
            .await
            .text()
            .await
            .unwrap()
            .contains(r#"tealight_model_loaded{model="chat"} 0"#)
    );
}
