use serde_json::{Value, json};

use crate::support::{CHAT, Server, ask, joined, merged};

pub fn object(properties: Value) -> Value {
    let required: Vec<&String> = properties.as_object().unwrap().keys().collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn tools() -> Value {
    let tool = |name, properties| json!({"type": "function", "function": {"name": name, "parameters": object(properties)}});
    json!([
        tool("weather", json!({"city": {"enum": ["Oslo", "Rome"]}})),
        tool("set_alarm", json!({"on": {"type": "boolean"}}))
    ])
}

fn with_tools(choice: Value) -> Value {
    let options =
        json!({"tools": tools(), "tool_choice": choice, "parallel_tool_calls": false, "max_tokens": 80});
    ask("Weather in Oslo?", options)
}

#[tokio::test]
async fn each_way_to_give_a_schema_is_obeyed_in_declared_order() {
    let server = Server::shared();
    let schema =
        object(json!({"why": {"type": "string", "maxLength": 20}, "answer": {"enum": ["yes", "no"]}}));
    let forms = [
        json!({"response_format": {"type": "json_schema", "json_schema": {"name": "out", "schema": schema}}}),
        json!({"structured_outputs": {"json": schema}}),
        json!({"guided_json": schema.to_string(), "response_format": {"type": "text"}}),
    ];
    for mut form in forms {
        form["max_tokens"] = json!(80);
        let answer: Value = serde_json::from_str(&server.answer(ask("Is ice cold?", form)).await).unwrap();
        assert_eq!(answer.as_object().unwrap().keys().collect::<Vec<_>>(), ["why", "answer"]);
    }
}

/// Without scores, forced tokens skip the model, and a choice among few skips most of the head.
#[tokio::test]
async fn scores_change_no_token_of_a_constrained_answer() {
    let server = Server::shared();
    let labels = ["card_arrival", "card_linking", "lost_or_stolen_card", "top_up_failed"];
    let schema = object(
        json!({"intent": {"enum": labels}, "why": {"type": "string", "maxLength": 30}, "sure": {"const": true}}),
    );
    for (seed, temperature, max_tokens) in
        [(1, 0.0, 60), (2, 1.0, 60), (3, 1.5, 60), (4, 1.0, 7), (5, 1.0, 2)]
    {
        let options = json!({"guided_json": schema, "seed": seed, "temperature": temperature, "max_tokens": max_tokens});
        let plain = server.post(CHAT, ask("My card is gone.", options.clone())).await;
        let scored =
            server.post(CHAT, ask("My card is gone.", merged(options, json!({"logprobs": true})))).await;
        for field in ["/choices/0/message", "/choices/0/finish_reason", "/usage/completion_tokens"] {
            assert_eq!(plain.pointer(field).unwrap(), scored.pointer(field).unwrap(), "{seed}");
        }
    }
}

#[tokio::test]
async fn json_mode_choices_and_patterns_are_obeyed() {
    let server = Server::shared();
    let forms = [
        (json!({"response_format": {"type": "json_object"}}), r"^\{"),
        (json!({"guided_choice": ["teal", "mauve"]}), "^(teal|mauve)$"),
        (json!({"structured_outputs": {"choice": ["teal", "mauve"]}}), "^(teal|mauve)$"),
        (json!({"guided_regex": "[0-9]{3}-[A-Z]"}), "^[0-9]{3}-[A-Z]$"),
        (json!({"structured_outputs": {"regex": "[0-9]{3}-[A-Z]"}}), "^[0-9]{3}-[A-Z]$"),
    ];
    for (form, pattern) in forms {
        let answer = server.answer(ask("Name a colour.", form)).await;
        assert!(regex::Regex::new(pattern).unwrap().is_match(&answer), "{answer}");
    }
}

#[tokio::test]
async fn a_named_tool_is_called_whole_and_streamed() {
    let server = Server::shared();
    let body = with_tools(json!({"type": "function", "function": {"name": "set_alarm"}}));
    let choice = server.post(CHAT, body.clone()).await["choices"][0].take();
    let call = &choice["message"]["tool_calls"][0];
    assert!(choice["finish_reason"] == "tool_calls" && choice["message"]["content"].is_null(), "{choice}");
    assert!(call["type"] == "function" && call["function"]["name"] == "set_alarm", "{call}");
    let arguments = call["function"]["arguments"].as_str().unwrap();
    assert!(serde_json::from_str::<Value>(arguments).unwrap()["on"].is_boolean());

    let events = server.events(CHAT, body).await;
    let deltas: Vec<Value> =
        events.iter().filter_map(|event| event.pointer("/choices/0/delta/tool_calls/0")).cloned().collect();
    assert!(
        deltas[0]["id"].is_string()
            && deltas[0]["id"] != call["id"]
            && deltas.iter().all(|delta| delta["index"] == 0)
    );
    assert_eq!(
        [joined(&deltas, "/function/name"), joined(&deltas, "/function/arguments")],
        ["set_alarm", arguments]
    );
    assert_eq!(joined(&events, "/choices/0/finish_reason"), "tool_calls");
}

#[tokio::test]
async fn stops_never_cut_a_call_or_a_format() {
    let server = Server::shared();
    let quote = server.post("/tokenize", json!({"prompt": "{\"}"})).await["tokens"].take();
    let stops = json!({"stop": ["\n", "}", "\"", "e"], "stop_token_ids": quote});
    let formatted = ask("Hi", json!({"guided_json": object(json!({"open": {"type": "boolean"}}))}));
    for body in [with_tools(json!("required")), formatted] {
        let ending = async |body| {
            let choice = &server.post(CHAT, body).await["choices"][0];
            let message = &choice["message"];
            json!([message["content"], message["tool_calls"][0]["function"], choice["finish_reason"]])
        };
        assert_eq!(ending(merged(body.clone(), stops.clone())).await, ending(body).await);
    }
}

#[tokio::test]
async fn tool_choice_requires_narrows_or_forbids_a_call() {
    let server = Server::shared();
    let calls = async |choice| {
        server.post(CHAT, with_tools(choice)).await["choices"][0]["message"]["tool_calls"].take()
    };
    assert_eq!(calls(json!("required")).await.as_array().unwrap().len(), 1);
    assert!(calls(json!("none")).await.is_null());
    let allowed =
        json!({"mode": "required", "tools": [{"type": "function", "function": {"name": "set_alarm"}}]});
    let narrowed = calls(json!({"type": "allowed_tools", "allowed_tools": allowed})).await;
    assert_eq!(narrowed[0]["function"]["name"], "set_alarm");
    let unknown = with_tools(json!({"type": "function", "function": {"name": "other"}}));
    assert_eq!(server.refusal(CHAT, unknown, 400).await["param"], "tool_choice");
}

#[tokio::test]
async fn a_call_and_its_result_go_back_into_the_prompt() {
    let server = Server::shared();
    let mut body = with_tools(json!({"type": "function", "function": {"name": "weather"}}));
    let message = server.post(CHAT, body.clone()).await["choices"][0]["message"].take();
    let result =
        json!({"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "minus nine"});
    body["messages"].as_array_mut().unwrap().extend([message, result]);
    body["tool_choice"] = json!("none");
    let tokens = server.post("/tokenize", body.clone()).await;
    let prompt = server.post("/detokenize", tokens).await["prompt"].to_string();
    assert!(prompt.contains("weather") && prompt.contains("minus nine"), "{prompt}");
    assert!(!server.answer(body).await.is_empty());
}

#[tokio::test]
async fn a_schema_that_must_be_narrowed_is_obeyed() {
    let flag = json!({"type": "boolean"});
    let tags =
        json!({"type": "array", "items": {"enum": ["a", "b", "c"]}, "uniqueItems": true, "minItems": 3});
    let either =
        json!({"properties": {"x": flag, "y": flag}, "oneOf": [{"required": ["x"]}, {"required": ["y"]}]});
    let options = json!({"guided_json": object(json!({"tags": tags, "either": either})), "max_tokens": 80});
    let mut answer: Value = serde_json::from_str(&Server::shared().answer(ask("Hi", options)).await).unwrap();
    answer["tags"].as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!(answer["tags"], json!(["a", "b", "c"]));
    assert_eq!(answer["either"].as_object().unwrap().len(), 1, "{answer}");
}

#[tokio::test]
async fn one_broken_tool_fails_a_request_only_if_it_is_strict() {
    let server = Server::shared();
    let mut body = with_tools(json!("required"));
    body["tools"][1]["function"]["parameters"] = object(json!({"on": {"$ref": "#/missing"}}));
    assert!(server.post(CHAT, body.clone()).await["choices"][0]["message"]["tool_calls"].is_array());
    body["tools"][1]["function"]["strict"] = json!(true);
    let error = server.refusal(CHAT, body, 400).await;
    assert!(error["param"] == "tools" && error["message"].as_str().unwrap().contains("set_alarm"), "{error}");
}
