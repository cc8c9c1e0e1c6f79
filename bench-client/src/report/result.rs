//! One run's files: `<run>.json`, `<run>.commands` and `<run>.pytorch.json`.

use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::dashboard;
use crate::engine::Server;
use crate::json::{self, Fields, fields};
use crate::run::Run;
use crate::workload::Kind;
use crate::{host, text};

/// A result file, ours or vLLM's. Its keys vary with the kind of test and the percentiles asked for.
pub struct RunResult {
    /// The file's name, less its extension.
    pub stem: String,
    pub fields: Value,
}

impl RunResult {
    pub fn save(run: &Run, server: &Server, figures: Fields, folder: &Path) -> Result<Self> {
        let mut fields: Fields =
            run.params.output.metadata.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
        fields.extend(description(run, server, &figures["model_id"]));
        fields.extend(figures);
        let result = Self { stem: text::file_stem(&run.name), fields: fields.into() };
        let path = |extension: &str| folder.join(format!("{}.{extension}", result.stem));
        json::save(&path("commands"), &commands(run, server, result.text("model_id")))?;
        json::save(&path("json"), &result.fields)?;
        let wanted =
            std::env::var_os("SAVE_TO_PYTORCH_BENCHMARK_FORMAT").is_some_and(|value| !value.is_empty());
        if wanted && result.succeeded() {
            json::save(&path("pytorch.json"), &dashboard::records(run, &result))?;
        } else if path("pytorch.json").exists() {
            // It belongs to the result that this one has just replaced.
            std::fs::remove_file(path("pytorch.json"))?;
        }
        Ok(result)
    }

    /// `None` for JSON that is no result, such as a table or dashboard records.
    pub fn load(path: &Path) -> Result<Option<Self>> {
        const MARKS: [&str; 4] = ["completed", "avg_latency", "requests_per_second", "avg_cold_startup_time"];
        let fields: Value = json::load(path)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(MARKS.iter().any(|key| fields.get(key).is_some()).then_some(Self { stem, fields }))
    }

    /// The results in `folder`, oldest first.
    pub fn load_folder(folder: &Path) -> Result<Vec<Self>> {
        let mut results = Vec::new();
        for entry in std::fs::read_dir(folder).with_context(|| folder.display().to_string())? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                match Self::load(&path) {
                    Ok(result) => results.extend(result),
                    Err(error) => text::note(format_args!("warning: left out {error:#}")),
                }
            }
        }
        results.sort_by_cached_key(|result| (result.finished_at(), result.stem.clone()));
        Ok(results)
    }

    /// The value of a key, or of a path of keys such as `cold/total_ms`. Null if there is none.
    pub fn get(&self, key: &str) -> &Value {
        self.fields.pointer(&format!("/{key}")).unwrap_or(&Value::Null)
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.get(key).as_f64()
    }

    pub fn text(&self, key: &str) -> &str {
        self.get(key).as_str().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.text("test_kind")
    }

    pub fn succeeded(&self) -> bool {
        self.get("completed") != 0
    }

    pub fn finished_at(&self) -> Timestamp {
        self.text("finished_at").parse().unwrap_or_default()
    }

    /// What a reader must know before trusting the figures.
    pub fn warnings(&self) -> Vec<String> {
        let failures = self.get("failures").as_object().into_iter().flatten().map(|(kind, count)| {
            format!(
                "{count} failed with {kind}: {}",
                self.get("failure_examples")[kind].as_str().unwrap_or_default()
            )
        });
        let short = self.number("stopped_early").filter(|count| *count > 0.0);
        let short =
            short.map(|count| format!("{count} stopped before their output length, despite ignore_eos"));
        let cold = self.get("cold/requests").as_array().into_iter().flatten();
        let reused =
            cold.filter(|request| request["engine_reused"] == true && request["start_ms"].is_null()).count();
        let reused = (reused > 0).then(|| {
            format!(
                "{reused} cold requests found the model loaded: it is preloaded, or the URL is an alias's"
            )
        });
        failures.chain(short).chain(reused).collect()
    }
}

fn description(run: &Run, server: &Server, model: &Value) -> Fields {
    let (params, now) = (&run.params, Timestamp::now());
    let mut fields = fields! {
        "date": now.strftime("%Y%m%d-%H%M%S").to_string(),
        "finished_at": now.to_string(),
        "run_name": run.name, "test_name": run.test, "test_kind": run.kind.name(),
        "engine": run.engine, "label": params.output.label.as_ref().unwrap_or(&run.engine),
        "endpoint_type": params.backend, "backend": params.backend,
        "base_url": server.client.base_url.to_string(),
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
        fields.extend(fields! {
            "tokenizer_id": params.tokenizer.as_deref().or(model.as_str()),
            "dataset_name": params.data.dataset_name, "input_len": input_len, "output_len": output_len,
            "seed": params.data.seed,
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
