//! `bench-client compare`: finds regressions between two sets of results.

mod pairing;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use self::pairing::{Repeats, counterpart, latest};
use crate::report::{Interval, RunResult};
use crate::workload::within;
use crate::{Status, text};

const METRICS: [&str; 22] = [
    "request_throughput",
    "request_goodput",
    "output_throughput",
    "total_token_throughput",
    "requests_per_second",
    "tokens_per_second",
    "mean_ttft_ms",
    "median_ttft_ms",
    "p99_ttft_ms",
    "mean_tpot_ms",
    "median_tpot_ms",
    "p99_tpot_ms",
    "mean_itl_ms",
    "median_itl_ms",
    "p99_itl_ms",
    "mean_e2el_ms",
    "median_e2el_ms",
    "avg_latency",
    "avg_cold_startup_time",
    "avg_warm_startup_time",
    "cold/total_ms",
    "warm/total_ms",
];
/// More is better for a key with one of these in it, and worse for any other.
const RATES: [&str; 4] = ["throughput", "goodput", "_per_s", "completed"];

#[derive(Args)]
pub struct Options {
    /// The baseline: a result file, or a folder of them
    old: PathBuf,
    /// The results to judge. Runs in folders are matched by name, or else by what they ran
    new: PathBuf,
    /// How much worse a metric may get
    #[arg(long, value_name = "PERCENT", default_value_t = 10.0, value_parser = within(0.0, 1e6))]
    threshold: f64,
    /// Judge only these result keys [default: throughputs, latencies and start times]
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    metric: Vec<String>,
}

#[derive(Default)]
struct Tally {
    compared: usize,
    regressions: usize,
    /// Whether a difference was reported that may be noise.
    has_single_runs: bool,
}

impl Tally {
    fn regression(&mut self, run: &str, what: &str) {
        self.regressions += 1;
        text::say(format_args!("worse   {run}  {what}"));
    }
}

pub fn run(options: &Options) -> Result<Status> {
    let (old, new) = (load(&options.old)?, load(&options.new)?);
    let metrics = if options.metric.is_empty() {
        METRICS.to_vec()
    } else {
        options.metric.iter().map(String::as_str).collect()
    };
    for key in &options.metric {
        ensure!(
            old.iter().any(|result| result.number(key).is_some()),
            "no result in {} has a number under `{key}`",
            options.old.display()
        );
    }
    let two_files = options.old.is_file() && options.new.is_file();
    let (old, new) = (latest(&old), latest(&new));
    let counterpart =
        |before: &Repeats| if two_files { new.first() } else { counterpart(before[0], &old, &new) };
    ensure!(old.iter().any(|old| counterpart(old).is_some()), "the two have no run in common");
    let mut tally = Tally::default();
    for before in &old {
        match counterpart(before) {
            Some(after) => compare_run(before, after, &metrics, options.threshold, &mut tally),
            None if options.new.is_dir() => tally.regression(&text::printable(&before[0].stem), "is missing"),
            None => {}
        }
    }
    let Tally { compared, regressions, has_single_runs } = tally;
    ensure!(compared + regressions > 0, "{} has no figure to compare", options.old.display());
    text::say(format_args!(
        "{compared} figures compared, threshold {}%, regressions: {regressions}",
        options.threshold
    ));
    if has_single_runs {
        text::note("warning: a single run has no interval, so these differences may be noise; use --repeat");
    }
    Ok(if regressions == 0 { Status::Success } else { Status::Failure })
}

fn load(path: &Path) -> Result<Vec<RunResult>> {
    let results =
        if path.is_dir() { RunResult::load_folder(path)? } else { Vec::from_iter(RunResult::load(path)?) };
    (!results.is_empty()).then_some(results).with_context(|| format!("{} holds no results", path.display()))
}

fn compare_run(old: &Repeats, new: &Repeats, metrics: &[&str], threshold: f64, tally: &mut Tally) {
    let run = text::printable(&new[0].stem);
    for key in RunResult::WORK.into_iter().chain(["model_id", "prompt_flags"]) {
        let (before, after) = (old[0].get(key), new[0].get(key));
        if before != after && !before.is_null() && !after.is_null() {
            text::note(format_args!("warning: {run} did other work: {key} {before} -> {after}"));
        }
    }
    // Latencies count only successful requests, so failures can make a run look faster.
    let [failed_before, failed_now] =
        [old, new].map(|runs| runs.iter().map(|run| run.failed()).sum::<f64>() / runs.len() as f64);
    if failed_now > failed_before {
        tally.regression(&run, &format!("failed  {failed_before} -> {failed_now}"));
    }
    for &key in metrics {
        let Some(before) = Interval::of(old, key).filter(|before| before.mean > 0.0) else { continue };
        tally.compared += 1;
        let Some(after) = Interval::of(new, key) else {
            tally.regression(&run, &format!("{key}  is missing"));
            continue;
        };
        let change = (after.mean - before.mean) * 100.0 / before.mean;
        let loss = if RATES.iter().any(|rate| key.contains(rate)) { -change } else { change };
        let what = format!("{key}  {before} -> {after} ({change:+.1}%)");
        if loss.abs() <= threshold {
            continue;
        }
        tally.has_single_runs |= old.len() == 1 || new.len() == 1;
        if before.overlaps(after) {
            text::say(format_args!("noise   {run}  {what}"));
        } else if loss > 0.0 {
            tally.regression(&run, &what);
        } else {
            text::say(format_args!("better  {run}  {what}"));
        }
    }
}
