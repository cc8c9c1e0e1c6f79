//! The main command: plan every run, then measure engine after engine.

use std::collections::HashSet;
use std::iter::repeat;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Cli;
use crate::dataset::Library;
use crate::engine::{Down, Engine, Server};
use crate::plan::Plan;
use crate::report::{self, RunResult};
use crate::run::Run;
use crate::workload::Workload;
use crate::{Skip, Status, host, measure, text};

pub fn run(cli: &Cli) -> Result<Status> {
    cli.flags.params()?;
    let workload = match cli.workload.as_deref().map(Workload::open).transpose() {
        Err(error) if error.is::<Skip>() => {
            text::note(format_args!("skipped {error:#}"));
            return Ok(if cli.dry_run { Status::Success } else { Status::Failure });
        }
        other => other?,
    };
    let engines = Engine::all(&cli.target, &cli.cold, &cli.flags)?;
    let plans =
        engines.iter().map(|engine| plan(cli, workload.as_ref(), engine)).collect::<Result<Vec<_>>>()?;
    let mut seen = HashSet::new();
    let notes = plans.iter().flat_map(|plan| &plan.notes);
    notes.filter(|note| seen.insert(*note)).for_each(text::note);
    cli.ignored_options(&engines, &plans).iter().for_each(text::note);
    if cli.dry_run {
        plans.iter().flat_map(|plan| &plan.runs).for_each(|run| text::say(text::printable(&run.name)));
        return Ok(Status::Success);
    }
    let folder = &cli.result_dir;
    let made: Vec<_> = folder.ancestors().take_while(|folder| !folder.exists()).collect();
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    // Found now, this costs no measurement.
    tempfile::tempfile_in(folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    host::allow_many_connections();
    let repeat_group = (cli.repeat > 1).then(|| format!("{:016x}", rand::random::<u64>()));
    let mut sweep =
        Sweep { cli, repeat_group, library: Library::default(), results: Vec::new(), failed: false };
    let runtime = tokio::runtime::Runtime::new()?;
    let interrupted = runtime.block_on(sweep.measure_all(&engines, &plans))?;
    // After Ctrl-C a thread may still be writing prompts that nobody wants.
    runtime.shutdown_background();
    // Only an empty folder can be removed, so this clears up after a sweep that saved nothing.
    made.iter().try_for_each(std::fs::remove_dir).ok();
    sweep.conclude(interrupted)
}

fn plan(cli: &Cli, workload: Option<&Workload>, engine: &Engine) -> Result<Plan> {
    let mut plan = Plan::default();
    if let Some((workload, path)) = workload.zip(cli.workload.as_ref()) {
        plan = Plan::for_workload(workload, engine, &cli.selection)
            .with_context(|| path.display().to_string())?;
    } else if cli.cold.profiles.is_empty() {
        ensure!(
            engine.parameters.iter().next().is_some(),
            "nothing to run; pass --workload, --cold-start, or a run's flags"
        );
        plan.add_single(engine, cli.result_filename.as_deref())?;
    }
    for &profile in &cli.cold.profiles {
        plan.add_cold_start(engine, profile, cli.cold.rounds())?;
    }
    plan.note_unused_flags(engine);
    Ok(plan)
}

struct Sweep<'a> {
    cli: &'a Cli,
    /// Tells this command's repeats from another's.
    repeat_group: Option<String>,
    library: Library,
    results: Vec<RunResult>,
    failed: bool,
}

impl Sweep<'_> {
    /// Returns whether a signal cut the sweep short. Either way every engine is stopped or restored.
    async fn measure_all(&mut self, engines: &[Engine], plans: &[Plan]) -> Result<bool> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
        kinds.extend((!host::ignores_hangups()).then(SignalKind::hangup));
        let mut signals = kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>()?;
        let mut stop =
            futures_util::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())));
        let planned = || engines.iter().zip(plans).filter(|(_, plan)| !plan.runs.is_empty());
        // Engines take turns, so that a machine that slows down is unfair to none.
        for (round, (engine, plan)) in (0..self.cli.repeat).flat_map(|round| repeat(round).zip(planned())) {
            let in_round = |run: &Run| Run { variant: run.variant.in_round(round), ..run.clone() };
            let runs = Vec::from_iter(plan.runs.iter().map(in_round));
            let mut server = None;
            let measure = async {
                let server =
                    server.insert(Server::new(engine, &self.cli.target, &self.cli.result_dir).await?);
                self.measure_engine(server, &runs).await
            };
            let outcome = tokio::select! {
                biased;
                _ = &mut stop => None,
                outcome = measure => Some(outcome),
            };
            let interrupted = outcome.is_none();
            self.check(outcome.unwrap_or(Ok(())));
            if let Some(server) = server {
                self.check(server.close().await);
            }
            if interrupted {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn measure_engine(&mut self, server: &mut Server<'_>, runs: &[Run]) -> Result<()> {
        // What stops one run of a test would stop its others.
        for test in runs.chunk_by(|a, b| a.test == b.test) {
            for run in test {
                let Err(error) = self.measure_run(server, run).await else { continue };
                if error.is::<Down>() && !server.engine.varies_by_test() {
                    return Err(error.context(run.engine.clone()));
                }
                let what = text::printable(&format!("{} on {}", run.test, run.engine));
                match error.downcast::<Skip>() {
                    Ok(reason) => text::note(format_args!("skipped {what}: {reason}")),
                    Err(error) => self.check(Err(error.context(what))),
                }
                break;
            }
        }
        Ok(())
    }

    async fn measure_run(&mut self, server: &mut Server<'_>, run: &Run) -> Result<()> {
        let progress = self.progress_bar(run)?;
        let mut figures = measure::run(run, server, &mut self.library, &progress).await?;
        figures.extend(self.repeat_group.clone().map(|group| ("repeat_group".into(), group.into())));
        progress.finish_and_clear();
        let result = report::save(run, server, figures, &self.cli.result_dir)?;
        report::print_run(&result);
        self.failed |= !result.succeeded();
        self.results.push(result);
        Ok(())
    }

    fn progress_bar(&self, run: &Run) -> Result<ProgressBar> {
        if self.cli.no_progress {
            return Ok(ProgressBar::hidden());
        }
        let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} {elapsed}")?;
        let bar = ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear);
        bar.set_message(text::printable(&run.name));
        bar.enable_steady_tick(Duration::from_secs(1));
        Ok(bar)
    }

    fn check(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            text::note(format_args!("error: {error:#}"));
            self.failed = true;
        }
    }

    fn conclude(mut self, interrupted: bool) -> Result<Status> {
        if self.results.is_empty() {
            text::note("No run finished.");
        } else {
            report::print_summary(&mut self.results);
            report::write_summaries(&self.cli.result_dir)?;
        }
        Ok(if interrupted {
            Status::Interrupted
        } else if self.failed || self.results.is_empty() {
            Status::Failure
        } else {
            Status::Success
        })
    }
}
