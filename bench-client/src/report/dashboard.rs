//! Records for the PyTorch benchmark dashboard, with the fields that its uploader adds.

use std::env;

use serde_json::{Value, json};

use super::RunResult;
use crate::json::Fields;
use crate::run::Run;
use crate::workload::Kind;

const BENCHMARK: &str = "vLLM benchmark";

pub fn records(run: &Run, result: &RunResult) -> Vec<Value> {
    let metrics = metrics(run);
    let mut args = json!(run.params);
    args["model"] = result.get("model_id").clone();
    args["tensor_parallel_size"] = result.get("tensor_parallel_size").clone();
    args["input_len"] = result.get("input_len").clone();
    args["output_len"] = result.get("output_len").clone();
    // Every record repeats these, so the arrays with a value per request stay out.
    let other = |(key, value): &(&String, &Value)| {
        !value.is_array() && *key != "runner" && !metrics.iter().any(|(_, source)| source == *key)
    };
    let all = result.fields.as_object().into_iter().flatten();
    let extra_info: Fields = all.filter(other).map(|(key, value)| (key.clone(), value.clone())).collect();
    let number = |name| env::var(name).ok().and_then(|text| text.parse::<u64>().ok()).unwrap_or_default();
    let text = |name| env::var(name).unwrap_or_default();
    let record = |(name, source): &(String, String)| {
        let values = match result.get(source) {
            Value::Null => return None,
            Value::Array(values) => values.clone(),
            value => vec![value.clone()],
        };
        Some(json!({
            "timestamp": result.finished_at().as_second(),
            "schema_version": "v3",
            "name": BENCHMARK,
            "repo": text("GITHUB_REPOSITORY"),
            "head_branch": text("GITHUB_REF_NAME"),
            "head_sha": text("GITHUB_SHA"),
            "workflow_id": number("GITHUB_RUN_ID"),
            "run_attempt": number("GITHUB_RUN_ATTEMPT"),
            "job_id": number("JOB_ID"),
            "runners": [result.get("runner")],
            "benchmark": {"name": BENCHMARK, "extra_info": {"args": args, "use_compile": false}},
            "model": {"name": result.get("model_id")},
            "metric": {"name": name, "benchmark_values": values, "extra_info": extra_info},
        }))
    };
    metrics.iter().filter_map(record).collect()
}

/// Each metric's name on the dashboard, and its key in the result.
fn metrics(run: &Run) -> Vec<(String, String)> {
    let same = |key: String| (key.clone(), key);
    let phases = ["cold", "warm"];
    match run.kind {
        Kind::Nightly | Kind::Serving => {
            let statistics = |metric| {
                ["mean", "median", "std", "p99"].map(|statistic| same(format!("{statistic}_{metric}_ms")))
            };
            let generates = run.params.backend.protocol().generates();
            let latencies = if generates { vec!["ttft", "tpot", "itl"] } else { vec!["e2el"] };
            latencies.into_iter().flat_map(statistics).collect()
        }
        Kind::Throughput => ["requests_per_second", "tokens_per_second"].map(|key| same(key.into())).into(),
        Kind::Latency { .. } => vec![("latency".into(), "latencies".into())],
        Kind::Startup { .. } => phases.map(|phase| same(format!("avg_{phase}_startup_time"))).into(),
        Kind::ColdStart { profile, .. } => {
            phases.map(|phase| (format!("{phase}_{}_ms", profile.name()), format!("{phase}/total_ms"))).into()
        }
    }
}
