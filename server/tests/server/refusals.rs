use serde_json::{Value, json};

use crate::support::{CHAT, COMPLETIONS, MODEL, RESPONSES, Server, ask, error_of, merged};

/// Each case is a change to `base`, and the parameter that its refusal must name.
pub async fn assert_named<const N: usize>(path: &str, base: Value, cases: [(Value, &str); N]) {
    let server = Server::shared();
    for (change, param) in cases {
        let error = server.refusal(path, merged(base.clone(), change), 400).await;
        assert_eq!(error["param"], param, "{error}");
    }
}

#[tokio::test]
async fn a_bad_chat_field_is_named_before_any_stream_starts() {
    let image = json!([{"role": "user", "content": [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "data:,"}}]}]);
    let cases = [
        (json!({"temperature": -1}), "temperature"),
        (json!({"temperature": "hot"}), "temperature"),
        (json!({"temperature": 1e300}), "temperature"),
        (json!({"top_p": 1.5}), "top_p"),
        (json!({"top_k": -2}), "top_k"),
        (json!({"min_p": 2}), "min_p"),
        (json!({"n": 0}), "n"),
        (json!({"seed": 1.5}), "seed"),
        (json!({"max_tokens": 0}), "max_tokens"),
        (json!({"max_completion_tokens": -5}), "max_completion_tokens"),
        (json!({"min_tokens": 17}), "min_tokens"),
        (json!({"presence_penalty": 3}), "presence_penalty"),
        (json!({"repetition_penalty": 0}), "repetition_penalty"),
        (json!({"logit_bias": {"cat": 1}}), "logit_bias"),
        (json!({"logit_bias": {"49152": 1}}), "logit_bias"),
        (json!({"logit_bias": {"1": 101}}), "logit_bias"),
        (json!({"stop": 7}), "stop"),
        (json!({"stop_token_ids": [49152]}), "stop_token_ids"),
        (json!({"top_logprobs": 2}), "top_logprobs"),
        (json!({"messages": null}), "messages"),
        (json!({"messages": []}), "messages"),
        (json!({"messages": [{"content": "Hi"}]}), "messages[0].role"),
        (json!({"messages": [{"role": "cat", "content": "Hi"}]}), "messages[0].role"),
        (json!({"messages": [{"role": "user"}]}), "messages[0].content"),
        (json!({"messages": image}), "messages[0].content[1]"),
        (json!({"modalities": ["text", "audio"]}), "modalities"),
        (json!({"functions": [{"name": "f"}]}), "functions"),
        (json!({"use_beam_search": true}), "use_beam_search"),
        (json!({"tools": [{"type": "namespace", "name": "n", "tools": []}]}), "tools[0]"),
        (
            json!({"tools": [{"type": "custom", "custom": {"name": "f", "format": {"type": "grammar"}}}]}),
            "tools[0]",
        ),
        (
            json!({"messages": [{"role": "assistant", "tool_calls": [{"id": "1"}]}]}),
            "messages[0].tool_calls[0].function",
        ),
        (json!({"add_special_tokens": true}), "add_special_tokens"),
        (json!({"tool_choice": "required"}), "tool_choice"),
        (
            json!({"guided_json": {"required": Vec::from_iter((0..10_001).map(|n| n.to_string())), "maxProperties": 20_000, "type": "object"}}),
            "guided_json",
        ),
        (json!({"response_format": {"type": "yaml"}}), "response_format.type"),
        (json!({"response_format": {"type": "json_schema"}}), "response_format.json_schema.schema"),
        (
            json!({"response_format": {"type": "json_schema", "json_schema": {"type": "object"}}}),
            "response_format.json_schema.schema",
        ),
        (
            json!({"messages": [{"role": "user", "content": [{"type": "text", "text": 5}]}]}),
            "messages[0].content[0].text",
        ),
        (json!({"documents": [{"text": "a"}]}), "documents"),
        (json!({"response_format": {"type": "json_object"}, "guided_regex": "a"}), "guided_regex"),
        (json!({"guided_regex": "(["}), "guided_regex"),
        (json!({"guided_json": "{"}), "guided_json"),
    ];
    assert_named(CHAT, ask("Hi", json!({"stream": true})), cases).await;
}

#[tokio::test]
async fn a_bad_completion_field_is_named() {
    let cases = [
        (json!({"prompt": null}), "prompt"),
        (json!({"prompt": ""}), "prompt"),
        (json!({"prompt": []}), "prompt"),
        (json!({"prompt": ["a", [1]]}), "prompt"),
        (json!({"prompt": [-1]}), "prompt"),
        (json!({"prompt": [[1], [49152]], "echo": true, "logprobs": 1}), "prompt"),
        (json!({"suffix": "end"}), "suffix"),
        (json!({"best_of": 2}), "best_of"),
    ];
    assert_named(COMPLETIONS, json!({"prompt": "Hi"}), cases).await;
}

#[tokio::test]
async fn a_response_that_needs_state_is_told_what_to_send() {
    let cases = [
        (json!({"previous_response_id": "resp_1"}), "previous_response_id"),
        (json!({"input": [{"type": "item_reference", "id": "msg_1"}]}), "input[0]"),
        (json!({"input": [{"id": "msg_1"}]}), "input[0]"),
    ];
    for (change, param) in cases {
        let error = Server::shared().refusal(RESPONSES, merged(json!({"input": "Hi"}), change), 400).await;
        assert!(
            error["param"] == param && error["message"].to_string().contains("items themselves"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_bad_response_field_is_named() {
    let bad_schema =
        json!({"type": "json_schema", "name": "a", "schema": {"type": "string", "pattern": "(["}});
    let cases = [
        (json!({"input": null}), "input"),
        (
            json!({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]}),
            "input[0].content[0]",
        ),
        (json!({"input": [{"type": "web_search_call"}]}), "input[0].type"),
        (json!({"input": [{"type": "function_call_output", "output": "1"}]}), "input[0].call_id"),
        (json!({"tools": [{"type": "web_search"}]}), "tools[0]"),
        (json!({"text": {"format": bad_schema}}), "text.format"),
        (json!({"text": {"format": {"type": "json_schema"}}}), "text.format.schema"),
        (json!({"input": [{"role": "user", "content": "a"}, {"role": "usr"}]}), "input[1].role"),
        (json!({"max_output_tokens": 0}), "max_output_tokens"),
        (json!({"background": true}), "background"),
        (json!({"tools": [{"type": "namespace", "name": "n"}]}), "tools[0].tools"),
        (json!({"tools": [{"type": "namespace", "name": "n".repeat(257), "tools": []}]}), "tools[0].name"),
        (
            json!({"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "mcp"}]}]}),
            "tools[0].tools[0]",
        ),
        (json!({"input": [{"type": "custom_tool_call", "call_id": "1", "name": "f"}]}), "input[0].input"),
        (json!({"n": 2}), "n"),
    ];
    assert_named(RESPONSES, json!({"input": "Hi"}), cases).await;
}

#[tokio::test]
async fn another_servers_option_is_refused_unless_it_changes_nothing() {
    let server = Server::shared();
    let options = [
        ("grammar", json!("root ::= \"yes\""), json!("")),
        ("ebnf", json!("root ::= \"yes\""), json!(null)),
        ("bad_words", json!(["no"]), json!([])),
        ("typical_p", json!(0.5), json!(1)),
        ("top_n_sigma", json!(1), json!(-1)),
        ("mirostat", json!(2), json!(0)),
        ("do_sample", json!(false), json!(true)),
        ("lora_path", json!("adapter"), json!(null)),
        ("options", json!({"temperature": 0}), json!({"num_ctx": 4096})),
    ];
    let bodies = [
        (CHAT, ask("Hi", json!({}))),
        (COMPLETIONS, json!({"prompt": "Hi"})),
        (RESPONSES, json!({"input": "Hi"})),
    ];
    for (path, body) in bodies {
        for (name, set, _) in &options {
            assert_eq!(
                server.refusal(path, merged(body.clone(), json!({*name: set})), 400).await["param"],
                *name
            );
        }
        let neutral = options.iter().map(|(name, _, neutral)| (*name, neutral.clone()));
        server.post(path, merged(body, neutral.chain([("max_tokens", 1.into())]).collect())).await;
    }
    let window = ask("Hi", json!({"repeat_penalty": 1.1, "repeat_last_n": 64}));
    assert_eq!(server.refusal(CHAT, window, 400).await["param"], "repeat_last_n");
    assert_named("/v1/embeddings", json!({"input": "Hi"}), [(json!({"normalize": false}), "normalize")])
        .await;
    assert_named("/tokenize", ask("Hi", json!({})), [(json!({"chat_template": "a"}), "chat_template")]).await;
}

#[tokio::test]
async fn json_in_a_string_has_the_limits_of_a_body() {
    let server = Server::shared();
    let deep = format!("{}{{}}{}", r#"{"items":"#.repeat(64), "}".repeat(64));
    let call = |arguments: &str| json!({"type": "function_call", "call_id": "1", "name": "f", "arguments": arguments});
    let calling = |calls: Vec<Value>| {
        let calls = Value::from_iter(calls.into_iter().map(|call| json!({"function": call})));
        ask("", json!({"messages": [{"role": "assistant", "tool_calls": calls}]}))
    };
    let wide = call(&json!(vec![0; 300_000]).to_string());
    let tools = json!([{"type": "function", "name": "f", "parameters": deep}]);
    let questions = json!([{"type": "predicate", "instructions": "Is it?"}]);
    for (path, body, param, limit) in [
        (CHAT, ask("Hi", json!({"guided_json": deep})), "guided_json", "65 levels"),
        (COMPLETIONS, json!({"prompt": "Hi", "json_schema": deep}), "json_schema", "65 levels"),
        (RESPONSES, json!({"input": "Hi", "tools": tools}), "tools[0]", "65 levels"),
        (RESPONSES, json!({"input": [call(&deep)]}), "input", "65 levels"),
        ("/v1/decisions", json!({"input": [call(&deep)], "questions": questions}), "input", "65 levels"),
        (CHAT, calling(vec![call(&deep)]), "messages", "65 levels"),
        ("/tokenize", calling(vec![wide.clone(), wide]), "messages", "600000 values"),
    ] {
        let error = server.refusal(path, body, 400).await;
        assert!(error["param"] == param && error["message"].to_string().contains(limit), "{error}");
    }
}

#[tokio::test]
async fn an_overflow_gives_the_limit_and_the_counts() {
    let server = Server::shared();
    let cases = [
        (ask("Hi", json!({"max_tokens": 9000})), "9031 tokens (31 in the prompt, 9000 in the completion)"),
        (ask("Hi", json!({"max_tokens": u64::MAX})), "(31 in the prompt"),
        (ask("Hi", json!({"max_tokens": null, "min_tokens": u64::MAX})), "(31 in the prompt"),
        (ask(&"word ".repeat(9000), json!({"stream": true})), "your prompt has"),
        (ask(&"word ".repeat(1_000_000), json!({})), "your prompt has at least"),
    ];
    for (body, counts) in cases {
        let error = server.refusal(CHAT, body, 400).await;
        let message = error["message"].as_str().unwrap();
        assert_eq!(error["code"], "context_length_exceeded");
        assert!(
            message.starts_with("This model's maximum context length is 8192 tokens")
                && message.contains(counts),
            "{message}"
        );
    }
    let full = json!({"prompt": vec![504; 8192]});
    assert_eq!(server.refusal(COMPLETIONS, full, 400).await["code"], "context_length_exceeded");
}

#[tokio::test]
async fn an_unknown_model_is_told_the_served_name() {
    let error = Server::shared().refusal(CHAT, ask("Hi", json!({"model": "gpt-4o"})), 404).await;
    assert!(
        error["code"] == "model_not_found" && error["message"].as_str().unwrap().contains(MODEL),
        "{error}"
    );
}

#[tokio::test]
async fn broken_bodies_and_unknown_routes_get_an_envelope() {
    let server = Server::shared();
    let bodies: [&[u8]; 6] = [b"", b"[]", b"null", br#"{"messages": ["#, b"{} {}", b"{\"model\": \"\xff\"}"];
    for body in bodies {
        error_of(server.client.post(server.url(CHAT)).body(body).send().await.unwrap(), 400).await;
    }
    error_of(server.get("/v1/nothing").await, 404).await;
    error_of(server.get("/v1/models/%ff").await, 400).await;
    error_of(server.get(CHAT).await, 405).await;
    server.refusal("/health", json!({}), 405).await;
}

#[tokio::test]
async fn a_body_saved_on_windows_reads_like_a_clean_one() {
    let server = Server::shared();
    let saved = format!("\u{feff}\n{:#}\n\n", ask("Hi", json!({}))).replace('\n', "\r\n");
    let reply: Value =
        server.client.post(server.url(CHAT)).body(saved).send().await.unwrap().json().await.unwrap();
    assert_eq!(reply["choices"][0]["message"]["content"], server.answer(ask("Hi", json!({}))).await);
}

#[tokio::test]
async fn a_failure_after_the_headers_is_an_error_event() {
    let server = Server::start(&[]);
    // The grammar allows only the end token, which `min_tokens` forbids.
    let impossible = json!({"guided_choice": [""], "min_tokens": 4});
    let error = server.refusal(CHAT, ask("Hi", impossible.clone()), 400).await;
    assert_eq!(
        server.events(CHAT, ask("Hi", impossible.clone())).await.pop().unwrap(),
        json!({"error": error})
    );
    let last = server.events(RESPONSES, merged(json!({"input": "Hi"}), impossible)).await.pop().unwrap();
    assert!(
        last["type"] == "response.failed" && last["response"]["error"]["message"] == error["message"],
        "{last}"
    );
    // A caller's mistake must not set off an operator's alarm.
    server.wait_for_metric("tealight_requests_total", 3.0).await;
    assert_eq!(server.metric(r#"outcome="refused""#).await, 3.0);
}

#[tokio::test]
async fn a_slip_is_explained_in_the_callers_terms() {
    let server = Server::shared();
    let cases = [
        (CHAT, r#"{"max_tokens": -1}"#, "expected a whole number from 0 up, not integer `-1`."),
        (CHAT, r#"{"messages": {}}"#, "expected a list, not an object."),
        (CHAT, r#"{"messages": [["user", "Hi"]]}"#, "expected an object, not a list."),
        (CHAT, r#"{"messages": [{"role": "User"}]}"#, "`assistant`, `tool`, not `User`."),
        ("/v1/chat/completions/", "{}", "No route ends in a slash."),
    ];
    for (path, body, ending) in cases {
        let response = server.client.post(server.url(path)).body(body).send().await.unwrap();
        let error = error_of(response, if path == CHAT { 400 } else { 404 }).await;
        assert!(error["message"].as_str().unwrap().ends_with(ending), "{error}");
    }
}
