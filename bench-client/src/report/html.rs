//! The report: one page with no script and no outside resource.

use anyhow::Result;
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::plots::{self, Series};
use super::{RunResult, Table, group_by, tables};
use crate::json::word;

const LATENCIES: [(&str, &str); 3] =
    [("ttft", "time to first token"), ("tpot", "time per output token"), ("e2el", "end-to-end latency")];
const COLD_PARTS: [(&str, &str); 5] = [
    ("start_ms", "Process start"),
    ("download_ms", "Download"),
    ("init_ms", "Initialisation"),
    ("generation_ms", "Generation"),
    ("other_ms", "Other"),
];

pub fn render(results: &[&RunResult]) -> Result<String> {
    let engines: Vec<_> = group_by(results, "engine").iter().map(|runs| runs[0].text("engine")).collect();
    let having =
        |key| results.iter().copied().filter(|result| !result.get(key).is_null()).collect::<Vec<_>>();
    let tests = group_by(&having("spread_ms"), "test_name");
    let profiles = group_by(&having("warm"), "profile");
    let warnings = |result: &&RunResult| {
        let run = result.text("run_name").to_owned();
        result.warnings().into_iter().map(move |warning| json!({"run": run, "text": warning}))
    };
    let details =
        std::iter::once(tables::nightly(results)).chain(tables::others(results).into_iter().take(1));
    let context = json!({
        "engines": engines,
        "last": results.last().map(|result| &result.fields),
        "overview": tables::overview(results).iter().map(Table::cells).collect::<Vec<_>>(),
        "warnings": results.iter().flat_map(warnings).collect::<Vec<_>>(),
        "tests": tests.iter().map(|runs| test_section(runs, &engines)).collect::<Result<Vec<_>>>()?,
        "profiles": profiles.iter().map(|runs| profile_section(runs)).collect::<Result<Vec<_>>>()?,
        "details": details.filter(|table| !table.is_empty()).map(|table| table.cells()).collect::<Vec<_>>(),
    });
    // The name's extension turns on escaping.
    Ok(Environment::new().render_named_str("report.html", include_str!("report.html"), Serde(&context))?)
}

fn test_section(runs: &[&RunResult], engines: &[&str]) -> Result<Value> {
    let colour =
        |run: &RunResult| engines.iter().position(|engine| *engine == run.text("engine")).unwrap_or_default();
    let mut figures = Vec::new();
    for (metric, name) in LATENCIES {
        let point = |run: &&RunResult| {
            run.number("output_throughput").zip(run.number(&format!("median_{metric}_ms")))
        };
        let curve = |runs: &Vec<&RunResult>| Series {
            label: runs[0].text("engine").to_owned(),
            colour: colour(runs[0]),
            values: runs.iter().filter_map(point).collect(),
        };
        let curves: Vec<_> = group_by(runs, "engine").iter().map(curve).collect();
        figures.push(plots::curves(&curves, "Output tokens a second", &format!("Median {name} (ms)"))?);
        let spread = |run: &&RunResult| {
            let values = serde_json::from_value(run.get("spread_ms")[metric].clone()).ok()?;
            Some(Series { label: load_label(run), colour: colour(run), values })
        };
        let spreads: Vec<_> = runs.iter().filter_map(spread).collect();
        figures.push(plots::boxes(&spreads, &format!("Distribution of {name} (ms)"))?);
    }
    Ok(json!({"first": runs[0].fields, "figures": figures}))
}

fn load_label(run: &RunResult) -> String {
    let rate = match (run.get("ramp_up_strategy").is_null(), run.number("request_rate")) {
        (false, _) => "ramp".to_owned(),
        (true, Some(rate)) => format!("{rate} qps"),
        (true, None) => "inf qps".to_owned(),
    };
    let limit = run.number("max_concurrency").map(|limit| format!(", ≤{limit}"));
    format!("{}, {rate}{}", run.text("engine"), limit.unwrap_or_default())
}

fn profile_section(runs: &[&RunResult]) -> Result<Value> {
    let bar = |run: &RunResult, phase: &str| {
        let values = COLD_PARTS.map(|(key, _)| run.get(phase)[key].as_f64().unwrap_or_default());
        let label = format!("{}, {phase}", word(run.get("engine")));
        run.get(phase).is_object().then_some(Series { label, colour: 0, values })
    };
    let bars: Vec<_> =
        ["cold", "warm"].iter().flat_map(|phase| runs.iter().filter_map(|run| bar(run, phase))).collect();
    let figure = plots::stacks(&bars, COLD_PARTS.map(|part| part.1), "Milliseconds")?;
    Ok(json!({"first": runs[0].fields, "figure": figure}))
}
