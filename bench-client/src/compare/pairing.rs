//! Which run of one folder answers to which of another.

use std::sync::LazyLock;

use regex::Regex;

use crate::report::{RunResult, address, repeats};
use crate::text;

/// How the name of a run from flags ends. No two such names agree.
static TIME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"-\d{8}-\d{6}$").expect("it is valid"));
/// Beside its work, what a run asks of its server.
const LOAD: [&str; 9] = [
    "test_kind",
    "backend",
    "request_rate",
    "burstiness",
    "max_concurrency",
    "ramp_up_strategy",
    "ramp_up_start_rps",
    "ramp_up_end_rps",
    "profile",
];

/// One run, or all that `--repeat` made of it. Never empty.
pub type Repeats<'a> = Vec<&'a RunResult>;

/// Leaves out each run that the same engine made again in a later command. `results` are oldest first.
pub fn latest(results: &[RunResult]) -> Vec<Repeats<'_>> {
    let mut kept: Vec<Repeats> = Vec::new();
    for run in repeats(&Vec::from_iter(results)) {
        if let Some(place) =
            kept.iter().position(|old| same_run(old[0], run[0]) && same_engine(old[0], run[0]))
        {
            text::note(format_args!("left out {}: {} repeats it", kept.remove(place)[0].stem, run[0].stem));
        }
        kept.push(run);
    }
    kept
}

/// The run of that name, or else the only one that asked the same and answers to no other.
pub fn counterpart<'a>(
    before: &RunResult,
    old: &[Repeats],
    new: &'a [Repeats<'a>],
) -> Option<&'a Repeats<'a>> {
    let named = |runs: &[Repeats]| runs.iter().filter(|run| same_run(before, run[0])).count();
    let mut namesakes = new.iter().filter(|run| same_run(before, run[0]));
    // Another engine's will do where the baseline has just one.
    let own = namesakes.clone().find(|after| same_engine(before, after[0]));
    own.or_else(|| namesakes.next_back().filter(|_| named(old) == 1)).or_else(|| {
        let is_spare = |run: &Repeats, others: &[Repeats]| {
            same_load(before, run[0]) && !others.iter().any(|other| same_run(run[0], other[0]))
        };
        let only = |fits: &dyn Fn(&RunResult) -> bool| {
            let rivals = old.iter().filter(|run| fits(run[0]) && is_spare(run, new)).count();
            let spare = Vec::from_iter(new.iter().filter(|run| fits(run[0]) && is_spare(run, old)));
            (rivals == 1 && spare.len() == 1).then(|| spare[0])
        };
        let same = |key| move |run: &RunResult| run.get(key) == before.get(key);
        only(&|_| true)
            .or_else(|| ["test_name", "engine", "model_id"].into_iter().find_map(|key| only(&same(key))))
    })
}

fn same_run(a: &RunResult, b: &RunResult) -> bool {
    // vLLM's results say too little to be told apart by anything but their names.
    let is_timed = |run: &RunResult| !run.kind().is_empty() && TIME.is_match(run.planned_stem());
    if is_timed(a) && is_timed(b) {
        same_load(a, b)
            && ["model_id", "sandbox"].iter().all(|key| a.get(key) == b.get(key))
            && address(a) == address(b)
    } else {
        a.planned_stem() == b.planned_stem()
    }
}

fn same_load(a: &RunResult, b: &RunResult) -> bool {
    let is_described = ["request_rate", "profile"].iter().any(|key| !a.get(key).is_null());
    // The first release's results have no `prompt_flags`.
    let [own, other] = [a, b].map(|run| run.get("prompt_flags"));
    is_described
        && (own == other || own.is_null() || other.is_null())
        && RunResult::WORK.iter().chain(&LOAD).all(|key| a.get(key) == b.get(key))
}

fn same_engine(a: &RunResult, b: &RunResult) -> bool {
    a.get("engine") == b.get("engine")
}
