//! Finds the flags that would change nothing, so that nobody believes that they did.

use clap::ValueEnum;

use crate::protocol::Protocol;
use crate::run::Run;
use crate::workload::{Data, DatasetName, Flags, Kind};

const SAMPLING: [&str; 7] =
    ["temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty"];
const OF_EVERY_RUN: [&str; 8] = [
    "model",
    "served_model_name",
    "backend",
    "header",
    "label",
    "metadata",
    "save_result",
    "trust_remote_code",
];
const OF_STARTUP_TESTS: [&str; 4] = ["endpoint", "extra_body", "ignore_eos", "logprobs"];
const NOT_OF_LATENCY_TESTS: [&str; 10] = [
    "request_rate",
    "burstiness",
    "max_concurrency",
    "num_warmups",
    "ramp_up_strategy",
    "ramp_up_start_rps",
    "ramp_up_end_rps",
    "goodput",
    "metric_percentiles",
    "save_detailed",
];

/// A warning for each of the user's flags that none of the runs reads.
pub fn of_user(flags: &Flags, runs: &[Run]) -> Vec<String> {
    let warning = |(key, _): (&str, _)| {
        let reasons: Vec<_> = runs.iter().map(|run| why_unused(key, run)).collect::<Option<_>>()?;
        Some(format!("warning: --{} is ignored: {}", key.replace('_', "-"), reasons.first()?))
    };
    flags.iter().filter_map(warning).collect()
}

/// A warning for each of a test's own keys that its data set does not read.
pub fn of_test(run: &Run) -> Vec<String> {
    // The user's flags have warnings of their own, and another data set makes the test's keys moot.
    if run.overrides.contains_key("dataset_name") {
        return Vec::new();
    }
    let warning = |(key, _): (&str, _)| {
        let reason = of_other_data_set(key, &run.params.data)?;
        Some(format!("warning: test {}: `{key}` is ignored: {reason}", run.test))
    };
    run.flags.iter().filter(|(key, _)| !run.overrides.contains_key(*key)).filter_map(warning).collect()
}

fn why_unused(key: &str, run: &Run) -> Option<String> {
    let (params, load) = (&run.params, &run.params.load);
    let (protocol, ramped) = (params.backend.protocol(), load.ramp_up_strategy.is_some());
    let is_openai = matches!(protocol, Protocol::Completions | Protocol::Chat);
    let reason = match (run.kind, key) {
        (Kind::ColdStart { .. }, _) if OF_EVERY_RUN.contains(&key) => return None,
        (Kind::ColdStart { .. }, _) => "cold starts send SeBS's own request",
        (Kind::Startup { .. }, _)
            if ![&OF_EVERY_RUN[..], &OF_STARTUP_TESTS, &SAMPLING].concat().contains(&key) =>
        {
            "a startup test asks for one token"
        }
        (Kind::Latency { .. }, _) if NOT_OF_LATENCY_TESTS.contains(&key) => {
            "a latency test times whole batches"
        }
        _ if !protocol.generates() && is_about_output(key) => "an encoder generates nothing",
        (_, "served_model_name") if !protocol.generates() => return None,
        (_, "random_batch_size") if protocol.generates() => "only an encoder's request has several texts",
        _ if !is_openai && (SAMPLING.contains(&key) || key == "served_model_name") => {
            "only OpenAI's protocols send it"
        }
        (_, "logprobs") if protocol != Protocol::Completions => "only completions ask for it",
        (_, "request_rate") if ramped => "the ramp sets the rate",
        (_, "ramp_up_start_rps" | "ramp_up_end_rps") if !ramped => "it needs --ramp-up-strategy",
        (_, "burstiness") if !ramped && load.request_rate.0.is_infinite() => {
            "a rate of inf sends every request at once"
        }
        _ => return of_other_data_set(key, &params.data).or_else(|| overruled(key, &params.data)),
    };
    Some(reason.to_owned())
}

fn is_about_output(key: &str) -> bool {
    SAMPLING.contains(&key) || key == "ignore_eos" || key.ends_with("output_len")
}

fn of_other_data_set(key: &str, data: &Data) -> Option<String> {
    use DatasetName::{Custom, Random, RandomRerank, Sharegpt, Sonnet};
    let readers: &[DatasetName] = match key {
        "dataset_path" => &[Sharegpt, Sonnet, Custom],
        "input_len" => &[Random, RandomRerank, Sonnet],
        "random_input_len" | "random_range_ratio" | "random_batch_size" => &[Random, RandomRerank],
        "no_reranker" => &[RandomRerank],
        "skip_chat_template" => &[Sonnet, Custom],
        "disable_shuffle" | "no_oversample" => &[Sharegpt, Custom],
        _ => std::slice::from_ref(
            DatasetName::value_variants().iter().find(|set| key.starts_with(set.name()))?,
        ),
    };
    let name = data.dataset_name;
    (!readers.contains(&name)).then(|| format!("the {} data set does not use it", name.name()))
}

fn overruled(key: &str, data: &Data) -> Option<String> {
    let (_, flag, _) =
        [("_input_len", "--input-len", data.input_len), ("_output_len", "--output-len", data.output_len)]
            .into_iter()
            .find(|(ending, _, length)| key.ends_with(ending) && length.is_some())?;
    Some(format!("{flag} takes its place"))
}
