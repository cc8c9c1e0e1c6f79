//! The default model's weights, with a thinking model's template and sampling defaults of its own.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::responses::outline;
use crate::support::{CHAT, MESSAGES, RESPONSES, Server, ask, joined, merged, model_folder};

const TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n\
    {{ message.reasoning_content }}{{ message.content }}<|im_end|>\n{% endfor %}\
    <|im_start|>assistant\n<think>{% if enable_thinking is false %}</think>{% endif %}";

fn write_thinker(folder: &Path) {
    fs::create_dir(folder).unwrap();
    for file in ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"] {
        std::os::unix::fs::symlink(model_folder().join(file), folder.join(file)).unwrap();
    }
    fs::write(folder.join("chat_template.jinja"), TEMPLATE).unwrap();
    fs::write(folder.join("generation_config.json"), r#"{"do_sample": true, "top_k": 1, "eos_token_id": 2}"#)
        .unwrap();
}

#[tokio::test]
async fn a_thinking_model_is_served_with_its_own_defaults() {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, cache) = (scratch.path().join("thinker"), scratch.path().join("cache"));
    write_thinker(&folder);
    let flags = ["--model", folder.to_str().unwrap(), "--cache-dir", cache.to_str().unwrap()];
    let server = Server::start(&flags);
    let story = |options| ask("Tell a story.", options);

    let reply = server.post(CHAT, story(json!({"model": "thinker", "min_tokens": 16}))).await;
    let message = &reply["choices"][0]["message"];
    assert!(message["content"] == "" && message["reasoning_content"].is_string(), "{reply}");
    assert!(reply["usage"]["completion_tokens_details"]["reasoning_tokens"].as_u64() > Some(8), "{reply}");
    // At this temperature only the model's own top_k can make the answer greedy.
    let events = server.events(CHAT, story(json!({"temperature": 2, "min_tokens": 16}))).await;
    assert_eq!(joined(&events, "/choices/0/delta/reasoning_content"), message["reasoning_content"]);

    let unstopped = server.post(CHAT, story(json!({"stop": " ", "max_tokens": 6}))).await;
    assert_eq!(unstopped["choices"][0]["finish_reason"], "length", "a stop string cut a thought");

    let plain = server.answer(story(json!({"chat_template_kwargs": {"enable_thinking": false}}))).await;
    assert!(!plain.is_empty() && plain == server.answer(story(json!({"reasoning_effort": "none"}))).await);
    assert_reasoning_items_return(&server).await;
    assert_budgets_hold(&server).await;
    assert_eq!(server.post(MESSAGES, story(json!({}))).await["content"][0]["text"], plain);
    let thinking = story(
        json!({"thinking": {"type": "enabled", "budget_tokens": 16}, "max_tokens": 32, "min_tokens": 32}),
    );
    let (whole, events) =
        (server.post(MESSAGES, thinking.clone()).await, server.events(MESSAGES, thinking).await);
    assert_eq!(joined(&events, "/content_block/type"), "thinkingtext");
    assert_eq!(joined(&events, "/delta/thinking"), whole["content"][0]["thinking"]);

    let server = Server::start(&[&flags[..], &["--reasoning-effort", "none"]].concat());
    assert_eq!(server.answer(story(json!({}))).await, plain);
    assert_eq!(thought(&server, json!({"thinking_token_budget": 9})).await.0, 9);
}

/// The tokens of thought and the content. These weights never close a thought by themselves.
async fn thought(server: &Server, options: Value) -> (u64, String) {
    let body = merged(ask("Tell a story.", json!({"max_tokens": 20, "min_tokens": 20})), options);
    let reply = server.post(CHAT, body).await;
    let message = &reply["choices"][0]["message"];
    assert!(!message.to_string().contains("think>"), "{reply}");
    let tokens = reply["usage"]["completion_tokens_details"]["reasoning_tokens"].as_u64().unwrap();
    (tokens, message["content"].as_str().unwrap().into())
}

async fn assert_budgets_hold(server: &Server) {
    for (options, expected) in [
        (json!({"thinking_token_budget": 8}), 8),
        (json!({"reasoning_budget": 7, "reasoning_effort": "high"}), 7),
        (json!({"reasoning": {"max_tokens": 6}}), 6),
        (json!({"reasoning_effort": "minimal", "max_tokens": 132, "min_tokens": 70}), 64),
        (json!({"reasoning_budget": -1}), 10),
        (json!({"think": "low"}), 10),
        (json!({"think": false}), 0),
        (json!({"enable_thinking": false, "reasoning_effort": "low"}), 0),
        (json!({"thinking_token_budget": -1, "reasoning_budget": 0}), 0),
        (json!({"thinking_budget_tokens": 5, "reasoning": true}), 5),
        (json!({"thinking": {"type": "enabled", "budget_tokens": 5}}), 5),
        (json!({"thinking": {"type": "disabled"}}), 0),
        (json!({"think": "off"}), 0),
        (json!({"reasoning": {"enabled": false}}), 0),
    ] {
        let (tokens, content) = thought(server, options.clone()).await;
        assert!(tokens == expected && !content.is_empty(), "{options}: {tokens} tokens, then {content:?}");
    }
    let (tokens, content) = thought(server, json!({"guided_choice": ["yes", "no"], "min_tokens": 0})).await;
    assert!(tokens == 10 && ["yes", "no"].contains(&content.as_str()), "{tokens} tokens, then {content:?}");

    let body = json!({"input": "Hi", "max_output_tokens": 20, "min_tokens": 20, "thinking_token_budget": 5});
    assert_eq!(server.post(RESPONSES, body).await["usage"]["output_tokens_details"]["reasoning_tokens"], 5);
}

async fn assert_reasoning_items_return(server: &Server) {
    let respond = |input| json!({"input": input, "max_output_tokens": 8, "min_tokens": 8});
    let question = json!({"role": "user", "content": "Tell a story."});
    let events = server.events(RESPONSES, respond(json!([question]))).await;
    assert!(outline(&events).contains("content_part.added reasoning_text.delta reasoning_text.done"));
    let mut item = events.last().unwrap()["response"]["output"][0].clone();
    assert_eq!(item["content"][0], json!({"type": "reasoning_text", "text": joined(&events, "/delta")}));

    let length =
        async |item| server.post(RESPONSES, respond(json!([question, item, question]))).await["usage"].take();
    let with_thought = length(item.clone()).await["input_tokens"].as_u64();
    item["content"][0]["text"] = json!("");
    assert!(with_thought > length(item).await["input_tokens"].as_u64());
}
