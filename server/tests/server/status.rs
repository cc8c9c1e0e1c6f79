use serde_json::{Value, json};

use crate::support::{CHAT, MODEL, Server, ask, error_of, text_of};

async fn read(server: &Server, path: &str) -> Value {
    serde_json::from_str(&text_of(server.get(path).await, 200).await).unwrap()
}

#[tokio::test]
async fn the_model_is_listed_under_its_id() {
    let server = Server::shared();
    assert_eq!(read(&server, "/v1/models").await["data"][0]["id"], MODEL);
    for id in [MODEL.to_owned(), MODEL.replace('/', "%2F")] {
        assert_eq!(read(&server, &format!("/v1/models/{id}")).await["id"], MODEL);
    }
    assert_eq!(error_of(server.get("/v1/models/other").await, 404).await["code"], "model_not_found");
}

#[tokio::test]
async fn the_served_name_can_be_chosen() {
    let server = Server::start_with_env(&[], &[("TEALIGHT_SERVED_MODEL_NAME", "small")]);
    assert_eq!(server.post(CHAT, ask("Hi", json!({"model": "small"}))).await["model"], "small");
    server.refusal(CHAT, ask("Hi", json!({"model": MODEL})), 404).await;
    assert_eq!(read(&server, "/v1/models/small").await["max_model_len"], 8192);
}

#[tokio::test]
async fn text_and_conversations_are_tokenized() {
    let server = Server::shared();
    let reply =
        server.post("/tokenize", json!({"prompt": "The capital<|im_end|>", "return_token_strs": true})).await;
    let strings = ["The", " capital", "<|im_end|>"];
    assert_eq!(
        reply,
        json!({"count": 3, "max_model_len": 8192, "tokens": [504, 3575, 2], "token_strs": strings})
    );
    assert_eq!(
        server.post("/detokenize", json!({"tokens": [504, 3575, 2]})).await["prompt"],
        strings.concat()
    );
    assert_eq!(server.post("/tokenize", json!({"prompt": "7".repeat(9000)})).await["count"], 9000);

    let chat = ask("Hi", json!({}));
    let counted = server.post("/tokenize", chat.clone()).await;
    assert_eq!(counted["count"], server.post(CHAT, chat).await["usage"]["prompt_tokens"]);
    assert_eq!(read(&server, "/tokenizer_info").await["eos_token"], "<|im_end|>");
    server.refusal("/tokenize", json!({}), 400).await;
    assert_eq!(server.refusal("/detokenize", json!({"tokens": [49152]}), 400).await["param"], "tokens");
}

#[tokio::test]
async fn metrics_count_what_was_served() {
    let server = Server::start(&[]);
    let body = ask("Tell a story.", json!({"max_tokens": 4}));
    server.post(CHAT, body.clone()).await;
    server.events(CHAT, body).await;
    // More than wait in the backlog between scrapes.
    for _ in 0..300 {
        server.refusal("/no/route", json!({}), 404).await;
    }
    server.wait_for_metric(r#"tealight_requests_total{route="unknown",outcome="refused"}"#, 300.0).await;
    let expected = [
        (r#"tealight_requests_total{route="/v1/chat/completions",outcome="ok"}"#, 2),
        ("tealight_prompt_tokens_total", 68),
        ("tealight_cached_prompt_tokens_total", 32),
        ("tealight_generated_tokens_total", 8),
        ("tealight_time_to_first_token_seconds_count", 2),
        ("tealight_time_per_output_token_seconds_count", 2),
        ("tealight_kv_pages_cached", 2),
        ("tealight_model_loaded", 1),
    ];
    for (selector, value) in expected {
        assert_eq!(server.metric(selector).await, f64::from(value), "{selector}");
    }
    assert!(server.metric("tealight_model_init_seconds").await > 0.0);
}

#[tokio::test]
async fn the_openapi_document_is_whole_and_its_routes_exist() {
    let server = Server::shared();
    let document = read(&server, "/openapi.json").await;
    let text = document.to_string();
    let references: Vec<&str> =
        text.split(r##""$ref":"#"##).skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert!(references.contains(&"/components/schemas/Parameters"));
    for reference in references {
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path = path.replace("{id}", MODEL);
        let is_get = operations.get("get").is_some();
        let response = if is_get { server.get(&path).await } else { server.send(&path, json!({})).await };
        assert_eq!(response.status(), if is_get { 200 } else { 400 }, "{path}");
    }
}
