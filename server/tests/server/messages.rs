//! Anthropic's dialect.

use serde_json::{Value, json};

use crate::support::{CHAT, MESSAGES, Server, ask, joined, merged, text_of};

fn weather() -> Value {
    json!({"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"], "additionalProperties": false})
}

fn kinds(events: &[Value]) -> Vec<&str> {
    let mut kinds: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    kinds.dedup();
    kinds
}

#[tokio::test]
async fn a_message_is_the_answer_that_chat_gives() {
    let server = Server::shared();
    let system = "Answer in one short sentence, and use plain words that a child of six would know.";
    let body = ask(
        "Name a river.",
        json!({"system": [{"type": "text", "text": system}], "max_tokens": 6, "cache_salt": "messages"}),
    );
    let reply = server.post(MESSAGES, body.clone()).await;
    let messages = json!([{"role": "system", "content": system}, body["messages"][0]]);
    let chat = server.post(CHAT, ask("", json!({"messages": messages, "max_tokens": 6}))).await;
    let text = chat["choices"][0]["message"]["content"].as_str().unwrap();
    assert_eq!(reply["content"], json!([{"type": "text", "text": text}]));
    assert_eq!(reply["usage"]["input_tokens"], chat["usage"]["prompt_tokens"]);
    let count = server.post("/v1/messages/count_tokens", body.clone()).await;
    assert_eq!(count["input_tokens"], chat["usage"]["prompt_tokens"]);

    let events = server.events(MESSAGES, body.clone()).await;
    let block = ["content_block_start", "content_block_delta", "content_block_stop"];
    assert_eq!(kinds(&events), [&["message_start"][..], &block, &["message_delta", "message_stop"]].concat());
    assert_eq!(joined(&events, "/delta/text"), text);
    assert_eq!(joined(&events, "/delta/stop_reason"), reply["stop_reason"]);
    let [fresh, cached] = ["input_tokens", "cache_read_input_tokens"]
        .map(|key| events[0]["message"]["usage"][key].as_u64().unwrap());
    assert!(cached >= 16 && count["input_tokens"] == fresh + cached, "{}", events[0]);

    let stopped =
        server.post(MESSAGES, merged(body, json!({"stop_sequences": [" "], "max_tokens": 64_000}))).await;
    assert_eq!(stopped["content"][0]["text"], text.split(' ').next().unwrap());
    assert!(stopped["stop_reason"] == "stop_sequence" && stopped["stop_sequence"] == " ", "{stopped}");
}

#[tokio::test]
async fn a_huge_cap_is_cut_to_the_context() {
    let server = Server::start(&["--max-model-len", "48"]);
    let reply = server.post(MESSAGES, ask("Hi", json!({"max_tokens": 64_000, "ignore_eos": true}))).await;
    let [input, output] = ["input_tokens", "output_tokens"].map(|key| reply["usage"][key].as_u64().unwrap());
    assert!(reply["stop_reason"] == "max_tokens" && input + output == 48, "{reply}");
    let overflow = server.refusal(MESSAGES, ask(&"word ".repeat(48), json!({})), 400).await;
    assert!(overflow["message"].as_str().unwrap().starts_with("prompt is too long"), "{overflow}");
}

#[tokio::test]
async fn calls_and_results_are_those_of_chat() {
    let server = Server::shared();
    let tools = json!([{"name": "weather", "input_schema": weather()}]);
    let forced = ask(
        "Is it cold?",
        json!({"tools": tools, "tool_choice": {"type": "tool", "name": "weather"}, "max_tokens": 40}),
    );
    let reply = server.post(MESSAGES, forced.clone()).await;
    let call = &reply["content"][0];
    assert!(reply["stop_reason"] == "tool_use" && call["input"] == json!({"city": "Oslo"}), "{reply}");
    let events = server.events(MESSAGES, forced).await;
    assert_eq!(joined(&events, "/content_block/name"), "weather");
    assert_eq!(joined(&events, "/delta/partial_json").parse::<Value>().unwrap(), call["input"]);

    let result = json!({"type": "tool_result", "tool_use_id": call["id"], "content": [{"type": "text", "text": "-3"}]});
    let ours = json!({"tools": tools, "messages": [
        {"role": "user", "content": "Is it cold?"}, {"role": "assistant", "content": reply["content"]},
        {"role": "user", "content": [result, {"type": "text", "text": "Well?"}]}, {"role": "assistant", "content": "It is"},
    ]});
    let earlier = json!({"id": call["id"], "function": {"name": "weather", "arguments": call["input"]}});
    let chats = json!({"tools": [{"name": "weather", "parameters": weather()}], "continue_final_message": true, "messages": [
        {"role": "user", "content": "Is it cold?"}, {"role": "assistant", "tool_calls": [earlier]},
        {"role": "tool", "tool_call_id": call["id"], "content": "-3"}, {"role": "user", "content": "Well?"},
        {"role": "assistant", "content": "It is"},
    ]});
    let count = server.post("/v1/messages/count_tokens", ours.clone()).await["input_tokens"].take();
    assert_eq!(count, server.post("/tokenize", chats.clone()).await["count"]);
    let reply = server.post(MESSAGES, ask("", ours)).await;
    assert_eq!(reply["content"][0]["text"], server.answer(ask("", chats)).await);
}

#[tokio::test]
async fn a_document_is_read_with_its_title_and_context() {
    let count = async |content: Value| {
        let body = json!({"messages": [{"role": "user", "content": content}]});
        Server::shared().post("/v1/messages/count_tokens", body).await
    };
    let source = json!({"type": "text", "data": "It is long."});
    let document =
        json!([{"type": "document", "title": "The Nile", "context": "From an atlas", "source": source}]);
    assert_eq!(count(document).await, count("The Nile\nFrom an atlas\nIt is long.".into()).await);
}

#[tokio::test]
async fn errors_have_anthropics_envelope_and_name_the_field() {
    let server = Server::shared();
    let block = |block| json!({"messages": [{"role": "user", "content": [block]}]});
    let tools = json!([{"name": "weather"}]);
    for (options, status, kind, named) in [
        (json!({"messages": []}), 400, "invalid_request_error", "messages"),
        (
            json!({"system": "Hi", "messages": [{"role": "assistant", "content": ""}]}),
            400,
            "invalid_request_error",
            "messages",
        ),
        (
            json!({"output_format": {"type": "json_schema"}, "output_config": {"format": {"type": "text"}}}),
            400,
            "invalid_request_error",
            "output_format.schema",
        ),
        (
            json!({"guided_regex": "a", "output_format": {"type": "json_object"}}),
            400,
            "invalid_request_error",
            "`output_format` and `guided_regex`",
        ),
        (json!({"bad_words": ["a"]}), 400, "invalid_request_error", "bad_words"),
        (json!({"model": "another"}), 404, "not_found_error", "--model-alias"),
        (
            json!({"tools": [{"type": "web_search_20250305", "name": "a"}]}),
            400,
            "invalid_request_error",
            "tools[0]",
        ),
        (
            json!({"tools": tools, "tool_choice": {"type": "tool", "name": "b"}}),
            400,
            "invalid_request_error",
            "tool_choice",
        ),
        (json!({"stop_sequences": vec!["a"; 65]}), 400, "invalid_request_error", "stop_sequences"),
        (
            block(json!({"type": "tool_use", "name": "a"})),
            400,
            "invalid_request_error",
            "messages[0].content[0]",
        ),
        (
            block(json!({"type": "document", "source": {"type": "base64", "data": ""}})),
            400,
            "invalid_request_error",
            "plain text",
        ),
    ] {
        let reply: Value =
            text_of(server.send(MESSAGES, ask("Hi", options)).await, status).await.parse().unwrap();
        assert!(reply["type"] == "error" && reply["error"]["type"] == kind, "{reply}");
        assert!(reply["error"]["message"].as_str().unwrap().contains(named), "{reply}");
    }
}
