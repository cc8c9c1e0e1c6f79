//! What each backend sends, and what it makes of the reply.

use serde_json::{Value, json};

use crate::scripted::PROMPT_TOKENS;
use crate::support::{Bench, Finished, ROWS, SINGLE};

fn exchange(flags: &str) -> (Value, Value) {
    let bench = Bench::new();
    bench.write_rows(&["one two three"]);
    let result = bench.single(&format!("{ROWS} --num-prompts 1 --ignore-eos --save-detailed {flags}"));
    assert_eq!((&result["output_lens"], &result["generated_texts"]), (&json!([4]), &json!([" w w w w"])));
    assert_eq!(result["itls"][0].as_array().unwrap().len(), 3);
    let mut body = bench.bodies().remove(0);
    body.as_object_mut().unwrap().remove("cache_salt");
    (body, result)
}

#[test]
fn completions() {
    let (body, result) =
        exchange(r#"--backend vllm --temperature 0 --extra_body '{"seed": 3, "logprobs": null}'"#);
    let expected = json!({
        "model": "words", "prompt": "one two three", "max_tokens": 4, "repetition_penalty": 1.0,
        "ignore_eos": true,
        "stream": true, "stream_options": {"include_usage": true}, "temperature": 0.0, "seed": 3,
    });
    assert_eq!((body, &result["total_input_tokens"]), (expected, &json!(PROMPT_TOKENS)));
}

#[test]
fn chat() {
    let (body, _) = exchange("--backend openai-chat --served-model-name alias");
    assert_eq!(
        body["messages"],
        json!([{"role": "user", "content": [{"type": "text", "text": "one two three"}]}])
    );
    assert_eq!((&body["max_completion_tokens"], &body["model"]), (&json!(4), &json!("alias")));
}

#[test]
fn tgi() {
    let (body, result) = exchange("--backend tgi");
    assert_eq!(
        (&body["parameters"]["truncate"], &body["parameters"]["ignore_eos_token"]),
        (&json!(3), &json!(true))
    );
    assert_eq!(result["total_input_tokens"], PROMPT_TOKENS);
}

#[test]
fn triton_tokens_are_counted_here() {
    let (body, result) = exchange("--backend tensorrt-llm");
    assert_eq!((&body["min_length"], &result["total_input_tokens"]), (&json!(4), &json!(3)));
}

#[test]
fn an_error_event_fails_the_request_in_every_protocol() {
    let bench = Bench::new();
    bench.write_rows(&["fine", "fault_error"]);
    for backend in ["openai", "openai-chat", "tgi", "trt"] {
        let result = bench.single(&format!("{ROWS} --backend {backend}"));
        assert_eq!(result["failure_examples"], json!({"stream_error": "out of memory"}), "{backend}");
    }
}

#[test]
fn keys_are_sent_and_never_saved() {
    let bench = Bench::new();
    let mut command = bench.command(&format!("{SINGLE} --header x-token=secret-header"));
    command.envs([("OPENAI_API_KEY", "secret-key"), ("SAVE_TO_PYTORCH_BENCHMARK_FORMAT", "1")]);
    Finished::from(command.output().unwrap()).expect(0);
    let headers = bench.script.seen.lock().unwrap()[0].0.clone();
    assert_eq!([&headers["authorization"], &headers["x-token"]], ["Bearer secret-key", "secret-header"]);
    for file in std::fs::read_dir(bench.path("results")).unwrap() {
        assert!(!std::fs::read_to_string(file.unwrap().path()).unwrap().contains("secret"));
    }
}

#[test]
fn the_model_defaults_to_the_servers_first() {
    let bench = Bench::new();
    bench.run("--base-url $URL/v1 --tokenizer words --num-prompts 1 --input-len 4").expect(0);
    assert_eq!(bench.bodies()[0]["model"], "listed");
}
