use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::*;
use crate::protocol::Backend;
use crate::workload::{BUILT_IN, DatasetName};

fn plan(file: &Value, overrides: Value) -> Result<Plan> {
    let engine = serde_json::from_value::<Engine>(json!({"parameters": overrides}))?;
    Plan::for_workload(&Workload::parse(&file.to_string())?, &engine, &Selection::default())
}

fn names(plan: &Plan) -> Vec<&str> {
    plan.runs.iter().map(|run| &*run.name).collect()
}

fn nightly() -> Value {
    json!([{
        "test_name": "poem", "qps_list": [0.5, "inf"],
        "common_parameters": {
            "model": "big/70B", "tp": 4, "port": 8000, "reuse_server": true, "num_prompts": 500,
            "dataset_name": "sonnet", "dataset_path": "./sonnet_4x.txt", "sonnet_input_len": 512,
            "sonnet_output_len": 16,
        },
        "vllm_server_parameters": {"dtype": "bfloat16", "disable_log_stats": ""},
        "vllm_client_parameters": {},
        "trt_client_parameters": {"endpoint": "/v2/models/mine/generate_stream"},
    }])
}

fn serving(client: Value) -> Value {
    json!([{
        "test_name": "serving_a", "qps_list": [1], "server_parameters": {"model": "m"},
        "client_parameters": client,
    }])
}

#[test]
fn a_nightly_file_is_read_through_the_backends_sections() {
    let vllm = plan(&nightly(), json!({})).unwrap();
    assert_eq!(names(&vllm), ["vllm_poem_qps_0.5", "vllm_poem_qps_inf"]);
    assert!(vllm.runs[0].params.ignore_eos);
    assert_eq!(vllm.runs[0].server.tensor_parallel, Some(4));
    assert_eq!(vllm.runs[0].server.flags.words(), ["--dtype", "bfloat16", "--disable-log-stats"]);

    let triton = plan(&nightly(), json!({"backend": "trt"})).unwrap().runs.remove(0);
    assert_eq!((&*triton.name, triton.params.backend), ("trt_poem_qps_0.5", Backend::TensorrtLlm));
    assert_eq!(triton.params.endpoint.unwrap(), "/v2/models/mine/generate_stream");
}

#[test]
fn overrides_keep_the_lengths_and_are_recorded() {
    let overrides = json!({"model": "small", "num_prompts": 4, "dataset_name": "random", "request_rate": 3});
    let plan = plan(&nightly(), overrides).unwrap();
    let run = &plan.runs[0];
    assert_eq!(names(&plan), ["vllm_poem_qps_3"]);
    assert_eq!((run.params.data.lengths(), &run.params.data.dataset_path), ((Some(512), Some(16)), &None));
    assert_eq!(run.overrides["num_prompts"], json!({"workload": 500, "used": 4}));
    assert_eq!(run.overrides["model"], json!({"workload": "big/70B", "used": "small"}));
}

#[test]
fn a_ramp_takes_the_place_of_the_rates() {
    let ramp = json!({"ramp_up_strategy": "linear", "ramp_up_start_rps": 1, "ramp_up_end_rps": 9});
    assert_eq!(names(&plan(&nightly(), ramp).unwrap()), ["vllm_poem_qps_ramp"]);
}

#[test]
fn defaults_merge_one_level_deep_and_lists_are_replaced() {
    let file = json!({
        "defaults": {
            "qps_list": [1, 2], "max_concurrency_list": [8, 16], "server_parameters": {"model_path": "m"},
            "client_parameters": {"random_input_len": 10, "random-output-len": 20, "ignore-eos": ""},
        },
        "tests": [{
            "test_name": "serving_a", "client_parameters": {"random-input-len": 30},
        }, {"test_name": "serving_b", "qps_list": ["inf"]}],
    });
    let plan = plan(&file, json!({})).unwrap();
    let expected = [
        "a_qps_1_concurrency_8",
        "a_qps_1_concurrency_16",
        "a_qps_2_concurrency_8",
        "a_qps_2_concurrency_16",
        "b_qps_inf_concurrency_8",
        "b_qps_inf_concurrency_16",
    ];
    assert_eq!(names(&plan), expected.map(|name| format!("serving_{name}")));
    let params = &plan.runs[1].params;
    assert_eq!((params.data.lengths(), params.load.max_concurrency), ((Some(30), Some(20)), Some(16)));
    assert_eq!((params.model.as_deref(), params.ignore_eos), (Some("m"), true));
}

#[test]
fn the_clients_own_limit_beats_the_list_that_names_the_run() {
    let run = plan(&serving(json!({"num_prompts": 200.0, "max_concurrency": 60})), json!({}))
        .unwrap()
        .runs
        .remove(0);
    assert_eq!((&*run.name, run.params.load.max_concurrency), ("serving_a_qps_1_concurrency_200", Some(60)));
}

#[test]
fn offline_tests_are_mapped_onto_requests() {
    let file = json!([
        {
            "test_name": "latency_a",
            "parameters": {"model": "m", "num-iters": 15, "num_iters_warmup": 5, "block_size": 128},
        },
        {"test_name": "throughput_a", "parameters": {"model": "m", "dataset": "talk.json", "backend": "hf"}},
        {"test_name": "startup_a", "parameters": {"model": "m"}},
    ]);
    let runs = plan(&file, json!({})).unwrap().runs;
    assert_eq!(runs[0].kind, Kind::Latency { batch_size: 8, warmups: 5 });
    assert_eq!(
        (runs[0].params.data.num_prompts, runs[0].params.data.lengths()),
        (120, (Some(32), Some(128)))
    );
    assert_eq!(runs[0].server.flags.words(), ["--block-size", "128"]);
    assert_eq!((runs[1].kind, runs[1].params.data.dataset_name), (Kind::Throughput, DatasetName::Sharegpt));
    assert_eq!(runs[2].kind, Kind::Startup { cold: 3, warmups: 1, warm: 3 });
}

#[test]
fn tests_that_cannot_run_are_skipped_with_a_reason() {
    let notes = |client, overrides| plan(&serving(client), overrides).unwrap().notes.concat();
    let hf = json!({"dataset_name": "hf", "hf_split": "train"});
    assert_eq!(
        notes(json!({"backend": "openai-embeddings-clip"}), json!({})),
        "skipped serving_a: its backend openai-embeddings-clip is not supported"
    );
    let rerank = json!({"backend": "vllm-rerank", "dataset_name": "random-rerank", "random_batch_size": 5});
    assert_eq!(notes(rerank.clone(), json!({})), "");
    assert_eq!(
        notes(rerank, json!({"dataset_name": "random"})),
        "skipped serving_a: the vllm-rerank backend needs the random-rerank data set"
    );
    assert_eq!(
        notes(json!({"model": "n"}), json!({})),
        "skipped serving_a: the server's model m is not the client's model n"
    );
    assert!(notes(hf.clone(), json!({})).contains("the hf data set is not supported"));
    assert_eq!(notes(hf, json!({"dataset_name": "random"})), "");
    assert_eq!(notes(json!({"model": "n"}), json!({"model": "mine"})), "");
}

#[test]
fn a_mistake_is_reported_with_its_test_and_key() {
    let mistakes = [
        ("num_prompts", json!("many")),
        ("num_prompts", json!(0)),
        ("num_prompts", json!(1_000_000)),
        ("num_promts", json!(5)),
        ("dataset_name", json!("sharegtp")),
        ("burstiness", json!("NaN")),
        ("goodput", json!("itl:5")),
        ("ramp_up_strategy", json!("linear")),
    ];
    for (key, value) in mistakes {
        let error = plan(&serving(json!({key: value})), json!({})).err().unwrap().to_string();
        assert!(error.starts_with(&format!("test serving_a: `{key}`")), "{error}");
    }
    let mut file = serving(json!({}));
    file[0]["qps_list"] = json!([1, -2]);
    let error = plan(&file, json!({})).err().unwrap().to_string();
    assert_eq!(error, "test serving_a: `qps_list`: -2: expected a number of at least 0.001, or inf");
}

#[test]
fn a_data_sets_own_length_from_the_user_beats_the_tests_general_one() {
    let file = serving(json!({"input_len": 30, "output_len": 20}));
    let plan = plan(&file, json!({"random_input_len": 7})).unwrap();
    assert_eq!(plan.runs[0].params.data.lengths(), (Some(7), Some(20)));
}

#[test]
fn a_key_that_the_tests_data_set_does_not_use_gets_a_warning() {
    let file = serving(json!({"dataset_name": "random", "dataset_path": "talk.json"}));
    assert_eq!(
        plan(&file, json!({})).unwrap().notes,
        ["warning: test serving_a: `dataset_path` is ignored: the random data set does not use it"]
    );
}

#[test]
fn runs_never_share_a_file_or_a_variant() {
    let test = &serving(json!({"num_prompts": 1}))[0];
    let plan = plan(&json!([test, test]), json!({})).unwrap();
    assert_eq!(names(&plan), ["serving_a_qps_1_concurrency_1", "2_serving_a_qps_1_concurrency_1"]);
    assert_ne!(plan.runs[0].variant, plan.runs[1].variant);
}

#[test]
fn the_built_in_workloads_need_no_data_set() {
    for (_, _, text) in BUILT_IN {
        let plan = plan(&serde_json::from_str(text).unwrap(), json!({})).unwrap();
        assert!(plan.notes.is_empty() && plan.runs.iter().all(|run| run.params.data.dataset_path.is_none()));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_value_under_any_key_gives_runs_or_names_the_test(
        section in select(&["common_parameters", "client_parameters", "parameters"][..]),
        key in select(&[
            "model", "tp", "num_prompts", "batch_size", "goodput", "extra_body", "header", "help", "", "-",
        ][..]),
        value in select(vec![
            json!(null), json!(true), json!(-1), json!(1e300), json!(""), json!("'\0"), json!([[]]),
            json!({"a": 1}),
        ]),
        name in select(&["serving_a", "latency_a"][..]),
    ) {
        let file = json!([{"test_name": name, "qps_list": [1], section: {key: value}}]);
        match plan(&file, json!({})) {
            Ok(plan) => prop_assert_eq!(plan.runs.len(), 1),
            Err(error) => prop_assert!(error.to_string().starts_with(&format!("test {name}: `")), "{error}"),
        }
    }
}
