//! What vLLM's workloads ask for that has no meaning here.

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use crate::Skip;
use crate::protocol::{Backend, Protocol};
use crate::workload::{DatasetName, Flags, Params, Test};

/// Keys that say where the server is or where results go, which is the user's choice and not the
/// file's; and keys that have no bearing on the measurement.
const IGNORED_KEYS: [&str; 17] = [
    "host",
    "port",
    "base_url",
    "reuse_server",
    "result_dir",
    "result_filename",
    "append_result",
    "disable_tqdm",
    "ready_check_timeout_sec",
    "tokenizer_mode",
    "request_id_prefix",
    "no_stream",
    "best_of",
    "insecure",
    "plot_timeline",
    "plot_dataset_stats",
    "skip_tokenizer_init",
];
/// Settings of the data sets that we lack. They are moot once `--dataset-name` names another.
const IGNORED_KEY_PREFIXES: [&str; 7] =
    ["hf_", "random_mm_", "spec_bench_", "speed_bench_", "blazedit_", "asr_", "timed_trace_"];
const UNSUPPORTED_KEYS: [&str; 5] =
    ["lora_modules", "use_beam_search", "profile", "probe_request_rate", "enable_multimodal_chat"];
const UNSUPPORTED_DATASETS: [&str; 7] =
    ["hf", "burstgpt", "random-mm", "spec_bench", "speed_bench", "custom_", "timed_trace"];
/// A backend that we lack and that has one of these in its name is vLLM's, and no misspelling.
const OTHER_TASKS: [&str; 4] = ["embed", "rerank", "pooling", "audio"];

pub fn is_ignored(key: &str) -> bool {
    IGNORED_KEYS.contains(&key) || IGNORED_KEY_PREFIXES.iter().any(|start| key.starts_with(start))
}

/// Fails with the reason to skip the test.
pub fn check_runnable(test: &Test, overrides: &Flags) -> Result<()> {
    let kept = |key| test.client.text(key).filter(|_| overrides.get(key).is_none());
    let backend = test.client.text("backend").unwrap_or_default();
    if OTHER_TASKS.iter().any(|task| backend.contains(task)) && Backend::from_str(&backend, false).is_err() {
        bail!(Skip(format!("its backend {backend} is not supported")));
    }
    if let Some(name) = kept("dataset_name")
        && UNSUPPORTED_DATASETS.iter().any(|start| name.starts_with(start))
    {
        bail!(Skip(format!("the {name} data set is not supported; choose another with --dataset-name")));
    }
    let is_set = |key: &&str| test.client.get(key).is_some_and(|value| value != false);
    if let Some(key) = UNSUPPORTED_KEYS.into_iter().find(is_set) {
        bail!(Skip(format!("`{key}` is not supported")));
    }
    match (&test.server.model, kept("model")) {
        (Some(server), Some(client)) if *server != client => {
            bail!(Skip(format!("the server's model {server} is not the client's model {client}")))
        }
        _ => Ok(()),
    }
}

/// A mismatch only skips the test, since one override may meet tests of several backends.
pub fn check_data_set(params: &Params) -> Result<()> {
    let (protocol, data) = (params.backend.protocol(), &params.data);
    let has_query = data.dataset_name == DatasetName::RandomRerank;
    if protocol == Protocol::Rerank && !has_query {
        bail!(Skip("the vllm-rerank backend needs the random-rerank data set".into()));
    }
    if has_query && protocol.generates() {
        bail!(Skip("the random-rerank data set needs the vllm-rerank backend".into()));
    }
    ensure!(
        !(has_query && data.no_reranker) || data.random_batch_size.min(data.num_prompts) > 1,
        "`no_reranker` needs `random_batch_size` and `num_prompts` of 2 or more, since they count the query"
    );
    Ok(())
}
