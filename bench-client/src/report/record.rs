//! Saves one run: `<run>.json`, `<run>.commands` and `<run>.pytorch.json`.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::files::Files;
use super::result::repeat_suffix;
use super::{RunResult, dashboard};
use crate::engine::Server;
use crate::json::{self, Fields, fields};
use crate::run::Run;
use crate::workload::{Flags, Kind};
use crate::{host, text};

/// The flags that change a run's prompts, beside the data set's name and lengths.
const PROMPT_FLAGS: [&str; 8] = [
    "dataset_path",
    "random_prefix_len",
    "random_range_ratio",
    "random_batch_size",
    "no_reranker",
    "sonnet_prefix_len",
    "prefix_repetition_prefix_len",
    "prefix_repetition_num_prefixes",
];

pub fn save(run: &Run, server: &Server, figures: Fields, folder: &Path) -> Result<RunResult> {
    let mut own = description(run, server, &figures["model_id"]);
    own.extend(figures);
    let mut fields = Fields::new();
    for (key, value) in &run.params.output.metadata {
        if own.contains_key(key) {
            text::note(format_args!("warning: --metadata {key} is ignored: results have a key of that name"));
        }
        fields.insert(key.clone(), json!(value));
    }
    fields.extend(own);
    let files = save_under_free_name(&run.name, &mut fields, folder)?;
    let result = RunResult { stem: files.stem.clone(), fields: fields.into() };
    files.replace("commands", &json::pretty(&commands(run, server, result.text("model_id")))?)?;
    let wanted = std::env::var_os("SAVE_TO_PYTORCH_BENCHMARK_FORMAT").is_some_and(|value| !value.is_empty());
    if wanted && result.succeeded() {
        files.replace("pytorch.json", &json::pretty(&dashboard::records(run, &result))?)?;
    }
    Ok(result.without_unmeasured())
}

fn save_under_free_name<'a>(name: &str, fields: &mut Fields, folder: &'a Path) -> Result<Files<'a>> {
    let stem = text::file_stem(name);
    let mut repeat = 1;
    loop {
        let suffix = repeat_suffix(repeat);
        let files = Files::new(folder, format!("{stem}{suffix}"));
        fields.extend(fields! {"run_name": format!("{name}{suffix}"), "repeat": repeat});
        if files.is_free_for_run() && files.create("json", &json::pretty(fields)?)? {
            if repeat > 1 {
                let path = files.path("json");
                text::note(format_args!("The name {stem} is taken: saved as {}", path.display()));
            }
            return Ok(files);
        }
        repeat += 1;
    }
}

fn description(run: &Run, server: &Server, model: &Value) -> Fields {
    let (params, now) = (&run.params, Timestamp::now());
    let mut fields = fields! {
        "date": now.strftime("%Y%m%d-%H%M%S").to_string(),
        "finished_at": now.to_string(),
        "run_name": run.name, "repeat": 1, "test_name": run.test, "test_kind": run.kind.name(),
        "engine": run.engine, "label": params.output.label.as_ref().unwrap_or(&run.engine),
        "endpoint_type": params.backend, "backend": params.backend,
        "base_url": server.client.base_url.to_string(), "launched": server.command().is_some(),
        "model_id": model,
        "client_version": env!("CARGO_PKG_VERSION"),
        "gpu_type": host::PLATFORM,
        "runner": host::runner(),
        "tensor_parallel_size": run.server.tensor_parallel.unwrap_or(1),
        "pipeline_parallel_size": run.server.pipeline_parallel.unwrap_or(1),
        "dtype": run.server.flags.text("dtype").filter(|_| server.engine.launches_with("server_args")),
        "overrides": run.overrides,
    };
    if !matches!(run.kind, Kind::Startup { .. } | Kind::ColdStart { .. }) {
        let (load, (input_len, output_len)) = (&params.load, params.data.lengths());
        let output_len = output_len.filter(|_| params.backend.protocol().generates());
        let (own, usual) =
            (json!(params.data), json!(Flags::default().params().ok().map(|usual| usual.data)));
        let changed = PROMPT_FLAGS.into_iter().filter(|key| own[key] != usual[key]);
        let prompt_flags: Fields =
            changed.filter_map(|key| Some((key.into(), run.flags.text(key)?.into()))).collect();
        fields.extend(fields! {
            "tokenizer_id": params.tokenizer.as_deref().or(model.as_str()),
            "dataset_name": params.data.dataset_name, "input_len": input_len, "output_len": output_len,
            "prompt_flags": prompt_flags, "seed": params.data.seed,
            "request_rate": load.request_rate, "burstiness": load.burstiness,
            "max_concurrency": load.max_concurrency,
        });
        if let Some(strategy) = load.ramp_up_strategy {
            let (start, end) = (load.ramp_up_start_rps, load.ramp_up_end_rps);
            fields.extend(
                fields! {"ramp_up_strategy": strategy, "ramp_up_start_rps": start, "ramp_up_end_rps": end},
            );
        }
    }
    fields
}

/// vLLM's summarizers read the flags in both commands, so a server that we did not launch gets one too.
/// They take the second word for a script, which is why the URL comes first.
fn commands(run: &Run, server: &Server, model: &str) -> Value {
    let external = ["already-running", "--model", model].map(String::from);
    let mut flags = run.flags.clone();
    flags.take("header");
    if let Kind::ColdStart { profile, rounds } = run.kind {
        flags.set("cold_start", profile.name());
        flags.set("cold_rounds", rounds);
    }
    let line = |words: &[String]| {
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "))
    };
    let url = &server.client.base_url;
    json!({
        "server_command": line(server.command().unwrap_or(&external)),
        "client_command": format!("bench-client --base-url {url} {}", line(&flags.words())),
        "gpu_type": host::PLATFORM,
        "engine": run.engine,
    })
}
