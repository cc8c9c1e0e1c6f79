use serde_json::{Value, json};

use crate::structured::object;
use crate::support::{RESPONSES, Server, ask, events_in, joined, merged, text_of};

const QUESTION: &str = "What is the capital of France?";

fn respond(options: Value) -> Value {
    merged(json!({"input": QUESTION, "temperature": 0, "max_output_tokens": 80}), options)
}

fn calling_weather() -> Value {
    let tool = json!({"type": "function", "name": "weather", "parameters": object(json!({"city": {"enum": ["Oslo"]}}))});
    respond(
        json!({"tools": [tool], "tool_choice": {"type": "function", "name": "weather"}, "parallel_tool_calls": false}),
    )
}

/// The events' types without their prefix, and with runs of one type as one.
pub fn outline(events: &[Value]) -> String {
    let mut types: Vec<&str> =
        events.iter().map(|event| &event["type"].as_str().unwrap()["response.".len()..]).collect();
    types.dedup();
    types.join(" ")
}

#[tokio::test]
async fn a_response_is_the_chat_answer_in_another_shape() {
    let server = Server::shared();
    let response =
        server.post(RESPONSES, respond(json!({"instructions": "Be brief.", "metadata": {"a": "b"}}))).await;
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION}]);
    let answer = server.answer(ask("", json!({"messages": messages, "max_tokens": 80}))).await;
    let part = json!({"type": "output_text", "text": answer, "annotations": [], "logprobs": []});
    assert_eq!(response["output"][0]["content"], json!([part]));
    assert_eq!(
        [&response["object"], &response["status"], &response["metadata"]["a"]],
        ["response", "completed", "b"]
    );
    let usage = &response["usage"];
    assert!(
        usage["input_tokens_details"]["cache_write_tokens"] == 0 && usage["output_tokens"].as_u64() > Some(0)
    );
}

#[tokio::test]
async fn text_is_streamed_in_the_sdk_sequence() {
    let server = Server::shared();
    let body = respond(json!({"stream": true, "include": ["message.output_text.logprobs"]}));
    let stream = text_of(server.send(RESPONSES, body).await, 200).await;
    let events = events_in(&stream);
    assert_eq!(
        outline(&events),
        "created in_progress output_item.added content_part.added output_text.delta output_text.done \
         content_part.done output_item.done completed"
    );
    let names = stream.lines().filter_map(|line| line.strip_prefix("event: "));
    assert_eq!(names.collect::<String>(), joined(&events, "/type"));
    assert!(events.iter().enumerate().all(|(number, event)| event["sequence_number"] == number));
    let item = &events.last().unwrap()["response"]["output"][0];
    assert_eq!(joined(&events, "/delta"), item["content"][0]["text"]);
    assert_eq!(
        joined(item["content"][0]["logprobs"].as_array().unwrap(), "/token"),
        item["content"][0]["text"]
    );
    assert!(events.iter().filter_map(|event| event.get("item_id")).all(|id| *id == item["id"]));
}

#[tokio::test]
async fn a_cut_answer_is_incomplete() {
    let last =
        Server::shared().events(RESPONSES, respond(json!({"max_output_tokens": 2}))).await.pop().unwrap();
    assert_eq!(
        [&last["type"], &last["response"]["output"][0]["status"]],
        ["response.incomplete", "incomplete"]
    );
    assert_eq!(last["response"]["incomplete_details"]["reason"], "max_output_tokens");
}

#[tokio::test]
async fn text_format_is_obeyed() {
    let format =
        json!({"type": "json_schema", "name": "out", "schema": object(json!({"city": {"enum": ["Paris"]}}))});
    let response = Server::shared().post(RESPONSES, respond(json!({"text": {"format": format}}))).await;
    let text = response["output"][0]["content"][0]["text"].as_str().unwrap();
    assert_eq!(serde_json::from_str::<Value>(text).unwrap(), json!({"city": "Paris"}));
    assert_eq!(response["text"]["format"], format);
}

#[tokio::test]
async fn a_call_is_streamed_and_then_taken_back_as_chat_would_take_it() {
    let server = Server::shared();
    let events = server.events(RESPONSES, calling_weather()).await;
    assert_eq!(
        outline(&events),
        "created in_progress output_item.added function_call_arguments.delta function_call_arguments.done \
         output_item.done completed"
    );
    let call = &events.last().unwrap()["response"]["output"][0];
    assert!(call["name"] == "weather" && call["arguments"] == joined(&events, "/delta"), "{call}");

    let said = server.post(RESPONSES, respond(json!({}))).await["output"][0].take();
    let question = json!({"role": "user", "content": [{"type": "input_text", "text": QUESTION}]});
    let output = json!({"type": "function_call_output", "call_id": call["call_id"], "output": "minus nine"});
    let response = server.post(RESPONSES, respond(json!({"input": [question, said, call, output]}))).await;
    let messages = json!([
        question,
        {"role": "assistant", "content": said["content"], "tool_calls": [{"id": call["call_id"], "function": call}]},
        {"role": "tool", "tool_call_id": call["call_id"], "content": "minus nine"},
    ]);
    let answer = server.answer(ask("", json!({"messages": messages, "max_tokens": 80}))).await;
    assert_eq!(response["output"][0]["content"][0]["text"], answer);
}

#[tokio::test]
async fn a_long_scored_answer_is_the_same_whole_or_streamed() {
    let server = Server::shared();
    let body = json!({
        "input": "Tell a story.", "temperature": 0, "max_output_tokens": 80, "min_tokens": 80, "top_logprobs": 2,
    });
    let content = server.post(RESPONSES, body.clone()).await["output"][0]["content"].take();
    assert_eq!(content[0]["logprobs"].as_array().unwrap().len(), 80);
    let events = server.events(RESPONSES, body).await;
    assert_eq!(events.last().unwrap()["response"]["output"][0]["content"], content);
    assert!(events.iter().enumerate().all(|(index, event)| event["sequence_number"] == index));
}

fn namespace(name: &str) -> Value {
    let find =
        json!({"type": "function", "name": "find", "parameters": object(json!({"in": {"const": name}}))});
    json!({"type": "namespace", "name": name, "description": "Search", "tools": [find]})
}

/// How many tokens the prompt of `input` has.
async fn input_tokens(server: &Server, input: Value) -> Value {
    let body = respond(json!({"input": input, "max_output_tokens": 1}));
    server.post(RESPONSES, body).await["usage"]["input_tokens"].take()
}

#[tokio::test]
async fn tools_of_one_name_are_told_apart_by_their_namespaces() {
    let server = Server::shared();
    let tools = json!([namespace("notes"), namespace("mail")]);
    let allowing = |tool| json!({"type": "allowed_tools", "mode": "required", "tools": [tool]});
    for (choice, expected) in [
        (json!({"type": "function", "name": "find", "namespace": "mail"}), "mail"),
        (allowing(json!({"type": "namespace", "name": "notes"})), "notes"),
    ] {
        let mut response =
            server.post(RESPONSES, respond(json!({"tools": tools, "tool_choice": choice}))).await;
        let call = response["output"][0].take();
        assert_eq!([&call["type"], &call["name"], &call["namespace"]], ["function_call", "find", expected]);
        assert!(call["arguments"].as_str().unwrap().contains(expected), "{call}");
        assert_eq!(response["tools"][1]["tools"][0]["name"], "find");

        let as_seen = merged(call.clone(), json!({"name": format!("{expected}.find"), "namespace": null}));
        assert_eq!(input_tokens(&server, json!([call])).await, input_tokens(&server, json!([as_seen])).await);
    }
    let unclear = respond(json!({"tools": tools, "tool_choice": {"type": "function", "name": "find"}}));
    assert_eq!(server.refusal(RESPONSES, unclear, 400).await["param"], "tool_choice");
}

#[tokio::test]
async fn a_namespace_is_described_whichever_of_its_tools_is_allowed() {
    let tools = json!([{"type": "namespace", "name": "n", "description": "Search", "tools": [{"name": "a"}, {"name": "b"}]}]);
    let allowing = |name, mode| {
        let choice = json!({"type": "allowed_tools", "mode": mode, "tools": [{"name": name}]});
        respond(json!({"tools": tools, "tool_choice": choice, "max_output_tokens": 1}))
    };
    let server = Server::shared();
    let tokens =
        async |name| server.post(RESPONSES, allowing(name, "auto")).await["usage"]["input_tokens"].take();
    assert_eq!(tokens("a").await, tokens("b").await);
    assert!(
        server.refusal(RESPONSES, allowing("a", "any"), 400).await["message"]
            .as_str()
            .unwrap()
            .contains("`mode`")
    );
}

#[tokio::test]
async fn an_item_can_add_tools() {
    let added = json!({"type": "additional_tools", "role": "developer", "tools": [namespace("notes")]});
    let input = json!([added, {"role": "user", "content": "Find my notes."}]);
    let body = respond(json!({"input": input, "tool_choice": {"type": "function", "name": "find"}}));
    assert_eq!(Server::shared().post(RESPONSES, body).await["output"][0]["namespace"], "notes");
}

#[tokio::test]
async fn a_custom_call_is_streamed_as_text_and_taken_back() {
    let server = Server::shared();
    let format = |syntax, definition| json!({"type": "grammar", "syntax": syntax, "definition": definition});
    let tools = json!([
        {"type": "custom", "name": "shell", "format": format("regex", r#"echo "é"\n"#)},
        {"type": "custom", "name": "patch", "format": format("lark", "start: \"*** Begin\" /.+/")},
    ]);
    let body = respond(json!({"tools": tools, "tool_choice": {"type": "custom", "name": "shell"}}));
    let events = server.events(RESPONSES, body).await;
    assert_eq!(
        outline(&events),
        "created in_progress output_item.added custom_tool_call_input.delta custom_tool_call_input.done \
         output_item.done completed"
    );
    let call = &events.last().unwrap()["response"]["output"][0];
    let input = "echo \"é\"\n";
    assert_eq!([&call["type"], &call["name"], &call["input"]], ["custom_tool_call", "shell", input]);
    assert_eq!([joined(&events, "/delta"), joined(&events, "/input")], [input, input]);

    let arguments = json!({"input": input}).to_string();
    let as_seen = json!({"type": "function_call", "call_id": "1", "name": "shell", "arguments": arguments});
    assert_eq!(input_tokens(&server, json!([call])).await, input_tokens(&server, json!([as_seen])).await);
}
