//! What vLLM's workloads ask for that has no meaning here.

use anyhow::{Result, bail};

use crate::Skip;
use crate::workload::{Flags, Test};

/// Keys that say where the server is or where results go, which is the user's choice and not the
/// file's; and keys that have no bearing on the measurement.
const IGNORED_KEYS: [&str; 18] = [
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
    "random_batch_size",
    "skip_tokenizer_init",
];
/// Settings of the data sets that we lack. They are moot once `--dataset-name` names another.
const IGNORED_KEY_PREFIXES: [&str; 7] =
    ["hf_", "random_mm_", "spec_bench_", "speed_bench_", "blazedit_", "asr_", "timed_trace_"];
const UNSUPPORTED_KEYS: [&str; 5] =
    ["lora_modules", "use_beam_search", "profile", "probe_request_rate", "enable_multimodal_chat"];
const UNSUPPORTED_DATASETS: [&str; 8] =
    ["hf", "burstgpt", "random-mm", "random-rerank", "spec_bench", "speed_bench", "custom_", "timed_trace"];
const OTHER_TASKS: [&str; 4] = ["embed", "rerank", "pooling", "audio"];

pub fn is_ignored(key: &str) -> bool {
    IGNORED_KEYS.contains(&key) || IGNORED_KEY_PREFIXES.iter().any(|start| key.starts_with(start))
}

/// Fails with the reason to skip the test.
pub fn check_runnable(test: &Test, overrides: &Flags) -> Result<()> {
    let kept = |key| test.client.text(key).filter(|_| overrides.get(key).is_none());
    let backend = test.client.text("backend").unwrap_or_default();
    if OTHER_TASKS.iter().any(|task| backend.contains(task)) {
        bail!(Skip(format!("its backend {backend} does not generate text from text")));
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
