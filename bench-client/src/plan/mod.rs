//! Turns tests and overrides into the list of runs for one engine.

mod overrides;
mod support;
#[cfg(test)]
mod tests;
mod unused;

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use regex::Regex;
use serde_json::Map;

use crate::dataset::Variant;
use crate::engine::Engine;
use crate::run::Run;
use crate::workload::{Entry, Flags, Kind, Params, Profile, Rate, ServerSettings, Test, Workload};
use crate::{Skip, text};

#[derive(Args, Default)]
pub struct Selection {
    /// Run only the tests whose name matches
    #[arg(long, value_name = "REGEX", env = "TEST_SELECTOR")]
    pub select: Option<Regex>,
    /// Run only the tests of this model, in any letter case, as `matrix` prints it
    #[arg(long, value_name = "MODEL")]
    pub select_model: Option<String>,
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
        for (index, entry) in workload.entries().iter().enumerate() {
            if selection.select.as_ref().is_some_and(|pattern| !pattern.is_match(&entry.name)) {
                continue;
            }
            let name = text::printable(&entry.name);
            plan.notes
                .extend(entry.unknown_keys().map(|key| format!("warning: test {name}: unknown key `{key}`")));
            match expand(entry, index, workload.folder(), engine, selection) {
                Ok(runs) => {
                    plan.notes.extend(runs.first().into_iter().flat_map(unused::of_test));
                    runs.into_iter().for_each(|run| plan.push(run));
                }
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

    /// Adds the run that the command line describes.
    pub fn add_single(&mut self, engine: &Engine, file_name: Option<&str>) -> Result<()> {
        let stem = file_name.map(|name| name.trim_end_matches(".json"));
        ensure!(stem != Some(""), "--result-filename needs a name");
        let mut run = new_run(stem.unwrap_or("serving"), Kind::Serving, engine.parameters.clone(), engine)?;
        if stem.is_none() {
            run.name = name_as_vllm(&run);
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
            new_run(&test, Kind::ColdStart { profile, rounds }, flags.merged(&engine.parameters), engine)?;
        self.push(Run { server: first.map(|run| run.server.clone()).unwrap_or_default(), ..run });
        Ok(())
    }

    /// Call this once every run is in the plan.
    pub fn note_unused_flags(&mut self, engine: &Engine) {
        self.notes.extend(unused::of_user(&engine.parameters, &self.runs));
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

fn new_run(test: &str, kind: Kind, flags: Flags, engine: &Engine) -> Result<Run> {
    let params = flags.params()?;
    if !matches!(kind, Kind::Startup { .. } | Kind::ColdStart { .. }) {
        support::check_data_set(&params)?;
    }
    let unnamed = if kind == Kind::Nightly { engine.section() } else { params.backend.name() };
    let label = engine.name.clone().or(params.output.label.clone()).unwrap_or(unnamed);
    let prefixed = kind == Kind::Nightly || engine.name.is_some();
    Ok(Run {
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

/// As `vllm bench serve` names its result file.
fn name_as_vllm(run: &Run) -> String {
    let load = &run.params.load;
    let ramp = run.flags.text("ramp_up_strategy").zip(load.ramp_up_start_rps.zip(load.ramp_up_end_rps));
    let rate = match ramp {
        Some((strategy, (start, end))) => format!("ramp-up-{strategy}-{start}qps-{end}qps"),
        None => format!("{:?}qps", load.request_rate.0),
    };
    let limit = load.max_concurrency.map(|limit| format!("concurrency{limit}"));
    let model = run.params.model.as_deref().and_then(|model| model.rsplit('/').next()).map(str::to_owned);
    let now = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S").to_string();
    let parts = [Some(run.engine.clone()), Some(rate), limit, model, Some(now)];
    parts.into_iter().flatten().collect::<Vec<_>>().join("-")
}

/// The runs of one test, by rate and then by concurrency.
fn expand(entry: &Entry, index: usize, folder: &Path, engine: &Engine, only: &Selection) -> Result<Vec<Run>> {
    let mut test = entry.test(&engine.section())?;
    let model = test.model().unwrap_or_default();
    if only.select_model.as_ref().is_some_and(|wanted| wanted.to_lowercase() != model.to_lowercase()) {
        return Ok(Vec::new());
    }
    test.client.split_off(support::is_ignored);
    support::check_runnable(&test, &engine.parameters)?;
    let flags = overrides::apply(&test, &engine.parameters, folder)?;
    let overrides = overrides::record(&test.client, engine, only);
    let points = load_points(&test, &flags.params()?, &engine.parameters).into_iter().enumerate();
    let run = |(position, (suffix, load)): (usize, (String, Flags))| {
        // The test's own flags beat its lists, as they do in vLLM's runner.
        let run = new_run(&entry.name, test.kind, load.merged(&flags), engine)?;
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
