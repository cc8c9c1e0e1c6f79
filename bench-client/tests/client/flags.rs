//! A flag that would change nothing gets a warning.

use serde_json::json;

use crate::support::{Bench, nightly_test};

fn ignored(bench: &Bench, flags: &str) -> Vec<String> {
    let stderr = bench.run(&format!("--dry-run --base-url $URL --model words {flags}")).expect(0).stderr;
    let flag = |line: &str| Some(line.strip_prefix("warning: ")?.split_once(" is ignored: ")?.0.to_owned());
    stderr.lines().filter_map(flag).collect()
}

#[test]
fn each_flag_without_an_effect_is_named() {
    let bench = Bench::new();
    bench.write("latency.json", json!([{"test_name": "latency_a", "parameters": {}}]));
    bench.write("startup.json", json!([{"test_name": "startup_a", "parameters": {}}]));
    bench.write("nightly.json", json!([nightly_test("a", json!([1]))]));
    let cases = [
        ("--dataset-name random", "--dataset-path talk.json"),
        ("--workload nightly.json --dataset-name prefix_repetition", "--dataset-path talk.json"),
        ("--dataset-path talk.json", "--input-len 8"),
        ("--dataset-path talk.json", "--random-output-len 8"),
        ("", "--sonnet-prefix-len 8"),
        ("", "--disable-shuffle"),
        ("--output-len 4", "--random-output-len 8"),
        ("", "--burstiness 2"),
        ("", "--ramp-up-end-rps 2"),
        ("--ramp-up-strategy linear --ramp-up-start-rps 1 --ramp-up-end-rps 2", "--request-rate 3"),
        ("--backend tgi", "--temperature 0"),
        ("--backend openai-chat", "--logprobs 2"),
        ("", "--random-batch-size 2"),
        ("--backend openai-embeddings", "--no-reranker"),
        ("--backend openai-embeddings --served-model-name alias", "--output-len 4"),
        ("--backend vllm-rerank --random-batch-size 2 --random-input-len 8", "--random-prefix-len 4"),
        ("--workload latency.json", "--max-concurrency 2"),
        ("--workload startup.json", "--num-prompts 2"),
        ("--cold-start test", "--num-prompts 2"),
        ("--cold-start test", "--result-filename a.json"),
        ("--cold-start test", "--architecture arm64"),
        ("", "--cold-rounds 3"),
        ("--workload startup.json", "--memory-mb 512"),
        ("", "--select-model m"),
    ];
    for (setting, flag) in cases {
        let name = flag.split(' ').next().unwrap();
        assert_eq!(ignored(&bench, &format!("{setting} {flag}")), [name], "{setting}");
    }
}

#[test]
fn a_flag_that_any_run_uses_gets_no_warning() {
    let bench = Bench::new();
    bench.write("w.json", json!([nightly_test("a", json!([1, "inf"]))]));
    let flags =
        "--workload w.json --cold-start --burstiness 2 --num-prompts 2 --temperature 0 --memory-mb 512";
    assert_eq!(ignored(&bench, flags), [""; 0]);
}
