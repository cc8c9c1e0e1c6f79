//! The embedding and rerank backends.

use serde_json::{Value, json};

use crate::scripted::PROMPT_TOKENS;
use crate::support::{Bench, Finished, ROWS, SINGLE};

const EMBED: &str = "--backend openai-embeddings";
const RERANK: &str = "--backend vllm-rerank";

fn words(text: &Value) -> usize {
    text.as_str().unwrap().split(' ').count()
}

/// The words in each text of a list, for each request that the server has seen.
fn lengths(bodies: &[Value], list: &str) -> Vec<Vec<usize>> {
    bodies.iter().map(|body| body[list].as_array().unwrap().iter().map(words).collect()).collect()
}

#[test]
fn an_embedding_run_has_latencies_and_nothing_about_output() {
    let bench = Bench::timed(20, 0);
    bench.write_rows(&["one two three"]);
    let result = bench.single(&format!("{ROWS} {EMBED} --num-prompts 1 --ignore-eos --goodput e2el:60000"));
    let body = json!({"model": "words", "input": "one two three", "truncate_prompt_tokens": -1});
    assert_eq!(bench.bodies(), [body]);
    assert_eq!(result["total_input_tokens"], PROMPT_TOKENS);
    assert_eq!(result["total_token_throughput"], result["input_throughput"]);
    assert_eq!(result["request_goodput"], result["request_throughput"]);
    assert!(result["median_e2el_ms"].as_f64().unwrap() >= 20.0);
    for key in ["median_ttft_ms", "output_throughput", "total_output_tokens", "output_len", "stopped_early"] {
        assert_eq!(result[key], Value::Null, "{key}");
    }
}

#[test]
fn a_batch_size_puts_several_prompts_in_a_request() {
    let bench = Bench::new();
    let flags = "--num-prompts 5 --random-batch-size 3 --max-concurrency 1";
    let result = bench.single(&format!("{EMBED} {flags} --num-warmups 1"));
    assert_eq!(lengths(&bench.bodies(), "input"), [vec![8; 3], vec![8; 3], vec![8; 2]]);
    assert_eq!([&result["num_prompts"], &result["completed"], &result["failed"]], [5, 2, 0]);
    assert_eq!(bench.single(flags)["completed"], 5, "a completion has one prompt");
}

#[test]
fn a_query_and_each_document_share_the_input_length() {
    let bench = Bench::new();
    let flags = "--input-len 20 --num-prompts 3 --random-batch-size 2 --max-concurrency 1";
    let result = bench.single(&format!("{RERANK} {flags}"));
    let bodies = bench.bodies();
    assert_eq!(lengths(&bodies, "documents"), [vec![10; 2], vec![10]]);
    assert_eq!((words(&bodies[0]["query"]), &bodies[0]["query"]), (9, &bodies[1]["query"]));
    assert_eq!(result["dataset_name"], "random-rerank");
    assert_eq!(result["total_input_tokens"], 2 * PROMPT_TOKENS);

    bench.single(&format!("{RERANK} {flags} --no-reranker"));
    let bodies = bench.bodies();
    assert_eq!((words(&bodies[0]["query"]), lengths(&bodies, "documents")), (20, vec![vec![20]; 2]));
}

#[test]
fn a_reply_without_results_is_a_failure() {
    let bench = Bench::new();
    bench.write_rows(&["fine", "fault_busy", "fault_error", "fault_cut", "fault_done", "fault_ping"]);
    let result = bench.single(&format!("{ROWS} {EMBED} --num-prompts 6 --read-timeout 2"));
    assert_eq!(result["failures"], json!({"http_429": 1, "malformed": 2, "stream_error": 1, "timeout": 1}));
}

#[test]
fn the_terminal_the_report_and_the_dashboard_show_an_encoders_figures() {
    let bench = Bench::new();
    let mut command = bench.command(&format!("{SINGLE} {EMBED}"));
    command.env("SAVE_TO_PYTORCH_BENCHMARK_FORMAT", "1");
    let stdout = Finished::from(command.output().unwrap()).expect(0).stdout;
    assert!(stdout.contains("tokens/s in all") && !stdout.contains("output tokens/s"), "{stdout}");
    assert!(bench.read("results/report.html").contains("Input tokens a second"));
    assert_eq!(bench.json("results/run.pytorch.json")[0]["metric"]["name"], "mean_e2el_ms");
    bench.run("compare results/run.json results/run.json").expect(0);
}

#[test]
fn a_data_set_that_does_not_suit_the_backend_is_refused() {
    let bench = Bench::new();
    let cases = [
        ("--backend vllm-rerank --dataset-name random", "needs the random-rerank data set"),
        ("--dataset-name random-rerank", "needs the vllm-rerank backend"),
        ("--backend vllm-rerank --no-reranker", "`no_reranker` needs"),
    ];
    for (flags, advice) in cases {
        let stderr = bench.run(&format!("{SINGLE} {flags}")).expect(2).stderr;
        assert!(stderr.contains(advice), "{stderr}");
    }
}
