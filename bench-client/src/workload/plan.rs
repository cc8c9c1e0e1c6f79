//! Turns tests and overrides into the list of runs for one engine.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use regex::Regex;
use serde_json::{Map, Value, json};

use super::{Entry, Flags, Kind, Params, Rate, ServerSettings, Test, Workload};
use crate::dataset::Variant;
use crate::engine::Engine;
use crate::measure::Profile;
use crate::{Skip, text};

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

#[derive(Args, Default)]
pub struct Selection {
    /// Run only the tests whose name matches
    #[arg(long, value_name = "REGEX", env = "TEST_SELECTOR")]
    pub select: Option<Regex>,
    /// Run only the tests of this model, in any letter case, as `matrix` prints it
    #[arg(long, value_name = "MODEL")]
    pub select_model: Option<String>,
}

/// One measurement, and one result file.
#[derive(Clone, Debug)]
pub struct Run {
    pub name: String,
    pub test: String,
    /// The engine's name in results.
    pub engine: String,
    pub kind: Kind,
    pub params: Params,
    /// The flags that `params` was read from.
    pub flags: Flags,
    pub server: ServerSettings,
    /// Each key that the user overrode, with the workload's value and the one used.
    pub overrides: Map<String, Value>,
    pub variant: Variant,
}

impl Run {
    fn new(test: &str, kind: Kind, flags: Flags, engine: &Engine) -> Result<Self> {
        let params = flags.params()?;
        let unnamed = if kind == Kind::Nightly { engine.section() } else { params.backend.name() };
        let label = engine.name.clone().or(params.output.label.clone()).unwrap_or(unnamed);
        let prefixed = kind == Kind::Nightly || engine.name.is_some();
        Ok(Self {
            name: if prefixed { format!("{label}_{test}") } else { test.to_owned() },
            test: test.to_owned(),
            engine: label,
            kind,
            params,
            flags,
            server: ServerSettings::default(),
            overrides: Map::new(),
            variant: Variant::default(),
        })
    }
}

#[derive(Default)]
pub struct Plan {
    pub runs: Vec<Run>,
    /// A line for each test that is left out, and each key that is ignored.
    pub notes: Vec<String>,
    stems: HashSet<String>,
}

impl Plan {
    /// Fails with every mistake in the selected tests, so that one pass fixes the file.
    pub fn for_workload(workload: &Workload, engine: &Engine, selection: &Selection) -> Result<Self> {
        let (mut plan, mut mistakes) = (Self::default(), Vec::new());
        for (index, entry) in workload.entries.iter().enumerate() {
            if selection.select.as_ref().is_some_and(|pattern| !pattern.is_match(&entry.name)) {
                continue;
            }
            let name = text::printable(&entry.name);
            plan.notes
                .extend(entry.unknown_keys().map(|key| format!("warning: test {name}: unknown key `{key}`")));
            match expand(entry, index, &workload.folder, engine, selection) {
                Ok(runs) => runs.into_iter().for_each(|run| plan.push(run)),
                Err(error) if error.is::<Skip>() => plan.notes.push(format!("skipped {name}: {error}")),
                Err(error) => mistakes.push(format!("test {name}: {error:#}")),
            }
        }
        ensure!(mistakes.is_empty(), mistakes.join("\n"));
        ensure!(
            plan.runs.len() + plan.notes.len() > 0,
            "no test matches --select, TEST_SELECTOR or --select-model"
        );
        Ok(plan)
    }

    /// Adds the run that the command line describes, named as `vllm bench serve` names it.
    pub fn add_single(&mut self, engine: &Engine, file_name: Option<&str>) -> Result<()> {
        let stem = file_name.map(|name| name.trim_end_matches(".json"));
        let mut run = Run::new(stem.unwrap_or("serving"), Kind::Serving, engine.parameters.clone(), engine)?;
        if stem.is_none() {
            let load = &run.params.load;
            let rate = match (
                run.flags.text("ramp_up_strategy"),
                load.ramp_up_start_rps.zip(load.ramp_up_end_rps),
            ) {
                (Some(strategy), Some((start, end))) => format!("ramp-up-{strategy}-{start}qps-{end}qps"),
                _ => format!("{:?}qps", load.request_rate.0),
            };
            let limit = load.max_concurrency.map(|limit| format!("concurrency{limit}"));
            let model =
                run.params.model.as_deref().and_then(|model| model.rsplit('/').next()).map(str::to_owned);
            let now = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S").to_string();
            let parts = [Some(run.engine.clone()), Some(rate), limit, model, Some(now)];
            run.name = parts.into_iter().flatten().collect::<Vec<_>>().join("-");
        }
        self.push(run);
        Ok(())
    }

    /// Adds one of SeBS's profiles, for the model and server of the first run if there is one.
    pub fn add_cold_start(&mut self, engine: &Engine, profile: Profile, rounds: usize) -> Result<()> {
        let first = self.runs.first();
        let mut flags = first.map(|run| run.flags.clone()).unwrap_or_default();
        let mut flags = flags.split_off(|key| ["model", "served_model_name", "header"].contains(&key));
        if engine.launches_with("model") {
            flags.set_default("model", Profile::MODEL);
        }
        let test = format!("cold_start_{}", profile.name());
        let run =
            Run::new(&test, Kind::ColdStart { profile, rounds }, flags.merged(&engine.parameters), engine)?;
        self.push(Run { server: first.map(|run| run.server.clone()).unwrap_or_default(), ..run });
        Ok(())
    }

    /// A run whose files would overwrite another's gets its place in the plan as a prefix.
    fn push(&mut self, mut run: Run) {
        if !self.stems.insert(text::file_stem(&run.name)) {
            let fresh = |name: &String| !self.stems.contains(&text::file_stem(name));
            run.name = (self.runs.len() + 1..)
                .map(|number| format!("{number}_{}", run.name))
                .find(fresh)
                .unwrap_or_default();
            self.stems.insert(text::file_stem(&run.name));
        }
        self.runs.push(run);
    }
}

/// The runs of one test, by rate and then by concurrency.
fn expand(entry: &Entry, index: usize, folder: &Path, engine: &Engine, only: &Selection) -> Result<Vec<Run>> {
    let mut test = entry.test(&engine.section())?;
    let model = test.model().unwrap_or_default();
    if only.select_model.as_ref().is_some_and(|wanted| wanted.to_lowercase() != model.to_lowercase()) {
        return Ok(Vec::new());
    }
    test.client.split_off(|key| {
        IGNORED_KEYS.contains(&key) || IGNORED_KEY_PREFIXES.iter().any(|start| key.starts_with(start))
    });
    check_runnable(&test, &engine.parameters)?;
    let flags = overridden(&test, &engine.parameters, folder)?;
    let overrides = record_overrides(&test.client, engine, only);
    let points = load_points(&test, &flags.params()?, &engine.parameters).into_iter().enumerate();
    let run = |(position, (suffix, load)): (usize, (String, Flags))| {
        // The test's own flags beat its lists, as they do in vLLM's runner.
        let run = Run::new(&entry.name, test.kind, load.merged(&flags), engine)?;
        let (server, overrides) = (test.server.clone(), overrides.clone());
        Ok(Run {
            name: run.name.clone() + &suffix,
            server,
            overrides,
            variant: Variant::new(index, position),
            ..run
        })
    };
    points.map(run).collect()
}

fn check_runnable(test: &Test, overrides: &Flags) -> Result<()> {
    let kept = |key| test.client.text(key).filter(|_| overrides.get(key).is_none());
    let backend = test.client.text("backend").unwrap_or_default();
    if OTHER_TASKS.iter().any(|task| backend.contains(task)) {
        bail!(Skip(format!("its backend {backend} does not generate text from text")));
    }
    if let Some(name) =
        kept("dataset_name").filter(|name| UNSUPPORTED_DATASETS.iter().any(|u| name.starts_with(u)))
    {
        bail!(Skip(format!("the {name} data set is not supported; choose another with --dataset-name")));
    }
    if let Some(key) =
        UNSUPPORTED_KEYS.iter().find(|key| test.client.get(key).is_some_and(|value| value != false))
    {
        bail!(Skip(format!("`{key}` is not supported")));
    }
    match (&test.server.model, kept("model")) {
        (Some(server), Some(client)) if *server != client => {
            bail!(Skip(format!("the server's model {server} is not the client's model {client}")))
        }
        _ => Ok(()),
    }
}

/// The test's flags with the user's on top, less those that only made sense with what was replaced.
fn overridden(test: &Test, overrides: &Flags, folder: &Path) -> Result<Flags> {
    let mut flags = test.client.clone();
    flags.set_default("model", test.server.model.clone());
    let replaced = |key| overrides.text(key).filter(|new| test.client.text(key).as_ref() != Some(new));
    if replaced("model").is_some() {
        flags.split_off(|key| ["tokenizer", "served_model_name"].contains(&key));
    }
    if test.kind != Kind::Nightly && replaced("backend").is_some() {
        flags.take("endpoint");
    }
    if let Some((new, old)) = replaced("dataset_name").zip(flags.text("dataset_name")) {
        flags.take("dataset_path");
        let lengths: &[&str] = match new.as_str() {
            "random" | "sonnet" => &["input_len", "output_len"],
            _ => &["output_len"],
        };
        for length in lengths {
            let kept = flags.take(&format!("{old}_{length}")).filter(|length| length != -1);
            flags.set_default(&format!("{new}_{length}"), kept);
        }
    }
    if let Some(path) = flags.text("dataset_path").filter(|path| !Path::new(path).exists()) {
        let beside = folder.join(path);
        if beside.exists() {
            flags.set("dataset_path", beside.to_str().context("the workload's folder has no UTF-8 name")?);
        }
    }
    Ok(flags.merged(overrides))
}

fn record_overrides(client: &Flags, engine: &Engine, selection: &Selection) -> Map<String, Value> {
    let mut used = engine.parameters.clone();
    used.take("header");
    used.set("base_url", engine.url.as_ref().map(ToString::to_string));
    used.set("select", selection.select.as_ref().map(Regex::as_str));
    used.set("select_model", selection.select_model.clone());
    let given = used.iter().filter(|(_, value)| !value.is_null());
    given.map(|(key, value)| (key.to_owned(), json!({"workload": client.get(key), "used": value}))).collect()
}

/// The end of each run's name, and its rate and concurrency as flags.
fn load_points(test: &Test, params: &Params, overrides: &Flags) -> Vec<(String, Flags)> {
    if !matches!(test.kind, Kind::Nightly | Kind::Serving) {
        return vec![Default::default()];
    }
    let ramped = params.load.ramp_up_strategy.is_some();
    let single = ramped || overrides.get("request_rate").is_some();
    let rates = if single { std::slice::from_ref(&params.load.request_rate) } else { &test.rates };
    let limits = match (overrides.get("max_concurrency"), &test.concurrencies, test.kind) {
        (Some(_), ..) => vec![params.load.max_concurrency],
        (_, Some(list), _) => list.iter().copied().map(Some).collect(),
        (_, None, Kind::Serving) => vec![Some(params.data.num_prompts)],
        _ => vec![None],
    };
    let point = |rate: &Rate, limit: &Option<usize>| {
        let mut flags = Flags::default();
        flags.set("request_rate", rate.to_string());
        flags.set("max_concurrency", *limit);
        let limit = limit.map(|limit| format!("_concurrency_{limit}")).unwrap_or_default();
        (if ramped { format!("_qps_ramp{limit}") } else { format!("_qps_{rate}{limit}") }, flags)
    };
    rates.iter().flat_map(|rate| limits.iter().map(|limit| point(rate, limit))).collect()
}
