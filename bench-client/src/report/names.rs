//! Names that tell engines and runs apart, and say no more than that takes.

use super::RunResult;
use crate::json::word;

/// What may differ between runs of one engine on one test, with its unit.
const TRAITS: [(&str, &str); 4] =
    [("model_id", ""), ("backend", ""), ("sandbox/memory_mb", " MB"), ("sandbox/architecture", "")];

/// Sets each result's `engine_name`: its engine, with the server's address where several share that.
pub fn name_engines(results: &mut [RunResult]) {
    let name = |result: &RunResult| {
        let (engine, own) = (result.text("engine"), address(result));
        let shared = results.iter().any(|other| other.text("engine") == engine && address(other) != own);
        own.filter(|_| shared).map_or_else(|| engine.to_owned(), |own| format!("{engine} at {own}"))
    };
    let names: Vec<_> = results.iter().map(name).collect();
    for (result, name) in results.iter_mut().zip(names) {
        result.fields["engine_name"] = name.into();
    }
}

/// A launched engine gets a new port each time, so its address says nothing.
pub fn address(result: &RunResult) -> Option<&str> {
    // The first release's results do not say, but only an engine with a name of its own can be launched.
    let is_named = || !["vllm", result.text("backend")].contains(&result.text("engine"));
    let launched = result.get("launched").as_bool().unwrap_or_else(is_named);
    (!launched).then(|| result.text("base_url").trim_start_matches("http://"))
}

/// The series that each run belongs to. A series has one run for each load.
pub fn series(runs: &[&RunResult]) -> Vec<String> {
    let name = |run: &&RunResult| {
        let mut name = run.text("engine_name").to_owned();
        let siblings = || runs.iter().filter(|other| other.get("engine_name") == run.get("engine_name"));
        for (key, unit) in TRAITS {
            let own = run.get(key);
            if !own.is_null() && siblings().any(|other| other.get(key) != own) {
                name += &format!(", {}{unit}", word(own));
            }
        }
        (name, load(run))
    };
    let points: Vec<_> = runs.iter().map(name).collect();
    let numbered = |(index, point): (usize, &(String, String))| match points[..index]
        .iter()
        .filter(|earlier| *earlier == point)
        .count()
    {
        0 => point.0.clone(),
        earlier => format!("{}, run {}", point.0, earlier + 1),
    };
    points.iter().enumerate().map(numbered).collect()
}

/// How a run's requests arrived, or its cold-start profile.
pub fn load(run: &RunResult) -> String {
    let value = |key| word(run.get(key));
    if run.kind() == "cold_start" {
        return value("profile");
    }
    let mut load = match run.get("ramp_up_strategy").as_str() {
        Some(strategy) => {
            format!("{strategy} {}–{} qps", value("ramp_up_start_rps"), value("ramp_up_end_rps"))
        }
        None => format!("{} qps", value("request_rate")),
    };
    if run.number("burstiness") != Some(1.0) {
        load += &format!(", burstiness {}", value("burstiness"));
    }
    if let Some(limit) = run.number("max_concurrency") {
        load += &format!(", ≤{limit}");
    }
    load
}
