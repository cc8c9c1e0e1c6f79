//! Files as people save them, and the command line around them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::routing::get;
use serde_json::json;

use crate::scripted::serve;
use crate::support::{Bench, Finished, SINGLE, nightly_test};

#[test]
fn a_byte_order_mark_line_ends_and_blank_lines_change_nothing() {
    let talk = json!([{"conversations": [{"value": "a b c d e"}, {"value": "f g h i"}]}]);
    let data_sets = [
        ("custom", "{\"prompt\": \"a b\"}\n{\"prompt\": \"c\"}\n".to_owned()),
        ("sonnet", "one line here\nand another one\na third\n".to_owned()),
        ("sharegpt", format!("{talk:#}")),
    ];
    let bench = Bench::new();
    for (name, data) in data_sets {
        let client = json!({
            "model": "words", "dataset_name": name, "dataset_path": "data", "num_prompts": 4,
            "skip_chat_template": "",
        });
        let workload = json!([{
            "test_name": "serving_a", "qps_list": ["inf"], "max_concurrency_list": [1],
            "client_parameters": client,
        }]);
        let requests = |save: fn(&str) -> String| {
            bench.write("tests/w.json", save(&format!("{workload:#}")));
            bench.write("tests/data", save(&data));
            bench.run("--workload tests/w.json --base-url $URL").expect(0);
            bench
                .bodies()
                .iter()
                .map(|body| (body["prompt"].clone(), body["max_tokens"].clone()))
                .collect::<Vec<_>>()
        };
        let clean = requests(str::to_owned);
        assert_eq!(clean.len(), 4);
        let windows = |text: &str| format!("\u{feff}\r\n{}", text.replace('\n', "\r\n \r\n"));
        assert_eq!(requests(windows), clean, "{name}");
        assert_eq!(requests(|text| text.replace('\n', "\r")), clean, "{name}");
    }
}

#[test]
fn a_dry_run_lists_the_selected_runs_and_contacts_nothing() {
    let bench = Bench::new();
    bench.write(
        "w.json",
        json!([nightly_test("first", json!([1])), nightly_test("second", json!([2, "inf"]))]),
    );
    let output =
        bench.command("--workload w.json --base-url $URL --dry-run").env("TEST_SELECTOR", "eco").output();
    assert_eq!(Finished::from(output.unwrap()).expect(0).stdout, "vllm_second_qps_2\nvllm_second_qps_inf\n");
    assert!(bench.bodies().is_empty() && !bench.path("results").exists());
    bench.run("--workload w.json --dry-run --select third").expect(2);
    bench.run("--workload w.json --dry-run --select-model other").expect(2);
    assert_eq!(
        bench.run("--workload w.json --dry-run --select-model WORDS").expect(0).stdout.lines().count(),
        3
    );
}

#[test]
fn pythons_infinity_is_taken_in_workloads_and_tokenizers() {
    let bench = Bench::new();
    bench.write("words/tokenizer_config.json", r#"{"model_max_length": Infinity}"#);
    bench.write(
        "w.json",
        json!([nightly_test("a", json!(["RATE"]))]).to_string().replace("\"RATE\"", "Infinity"),
    );
    bench.run("--workload w.json --base-url $URL").expect(0);
    assert_eq!(bench.json("results/vllm_a_qps_inf.json")["completed"], 3);
}

#[test]
fn a_sweep_that_saves_nothing_leaves_no_folder() {
    let bench = Bench::new();
    bench.run(&format!("{SINGLE} --dataset-name sonnet --result-dir new/results")).expect(1);
    assert!(!bench.path("new").exists());
}

#[test]
fn our_workloads_are_built_in() {
    let bench = Bench::new();
    assert!(
        bench.run("--workload nightly-tests.json --dry-run").expect(0).stdout.starts_with("vllm_smollm135M_")
    );
    assert!(
        bench
            .run("--workload other.json --dry-run")
            .expect(2)
            .stderr
            .starts_with("error: other.json: No such file")
    );
}

#[test]
fn a_missing_data_set_or_tokenizer_skips_only_its_test() {
    let bench = Bench::new();
    let [mut no_data, mut no_tokenizer, fine] =
        ["no_data", "no_tokenizer", "fine"].map(|name| nightly_test(name, json!(["inf"])));
    no_data["vllm_client_parameters"] = json!({"dataset_name": "sharegpt", "dataset_path": "absent.json"});
    no_tokenizer["vllm_client_parameters"] = json!({"model": "gated/model"});
    bench.write("w.json", json!([no_data, no_tokenizer, fine]));
    let stderr = bench.run("--workload w.json --base-url $URL").expect(0).stderr;
    assert!(stderr.contains("skipped no_data on vllm: there is no data set at absent.json"), "{stderr}");
    assert!(stderr.contains("skipped no_tokenizer on vllm: no tokenizer for gated/model"), "{stderr}");
    bench.run("--workload w.json --base-url $URL --select no_").expect(1);
}

#[test]
fn a_hub_tokenizer_is_downloaded_once() {
    let bench = Bench::new();
    let (tokenizer, downloads) = (bench.read("words/tokenizer.json"), Arc::new(AtomicUsize::new(0)));
    let counter = downloads.clone();
    let file = get(async move || {
        counter.fetch_add(1, Ordering::Relaxed);
        tokenizer
    });
    let hub = serve(Router::new().route("/owner/model/resolve/main/tokenizer.json", file), 0);
    for _ in 0..2 {
        let output =
            bench.command(&format!("{SINGLE} --model owner/model")).env("HF_ENDPOINT", &hub.url).output();
        Finished::from(output.unwrap()).expect(0);
    }
    assert_eq!(downloads.load(Ordering::Relaxed), 1);
}
