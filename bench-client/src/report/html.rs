//! The report: one page with no script and no outside resource.

use std::collections::HashSet;

use anyhow::Result;
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::plots::{self, Series};
use super::{RunResult, Table, group_by, names, of_kinds, tables};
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
    let engines = distinct(results, "engine_name");
    let measured: Vec<_> = results.iter().copied().filter(|run| run.get("spread_ms").is_object()).collect();
    let tests = group_by(&measured, |run| (run.get("test_name"), work(run)));
    let profiles = group_by(&of_kinds(results, &["cold_start"]), |run| run.get("profile"));
    let warnings = |result: &&RunResult| {
        let run = result.text("run_name").to_owned();
        result.warnings().into_iter().map(move |warning| json!({"run": run, "text": warning}))
    };
    let details =
        std::iter::once(tables::nightly(results)).chain(tables::others(results).into_iter().take(1));
    let mut palette = Vec::new();
    let context = json!({
        "engines": engines,
        "last": results.last().map(|result| &result.fields),
        "overview": tables::overview(results).iter().map(Table::cells).collect::<Vec<_>>(),
        "cost_note": tables::cost_note(results),
        "terms": tables::TERMS,
        "warnings": results.iter().flat_map(warnings).collect::<Vec<_>>(),
        "tests": tests.iter().map(|runs| test_section(runs, &mut palette)).collect::<Result<Vec<_>>>()?,
        "profiles": profiles.iter().map(|runs| profile_section(runs)).collect::<Result<Vec<_>>>()?,
        "details": details.filter(|table| !table.is_empty()).map(|table| table.cells()).collect::<Vec<_>>(),
    });
    // The name's extension turns on escaping.
    Ok(Environment::new().render_named_str("report.html", include_str!("report.html"), Serde(&context))?)
}

fn distinct<'a>(results: &[&'a RunResult], key: &str) -> Vec<&'a str> {
    group_by(results, |result| result.get(key)).iter().map(|group| group[0].text(key)).collect()
}

/// What a run asked of its server. Only runs that asked the same share a plot.
fn work(run: &RunResult) -> String {
    let [data_set, prompts, input, output] = RunResult::WORK.map(|key| run.get(key));
    let mut parts = vec![format!("{prompts} prompts of the {} data set", word(data_set))];
    parts.extend(input.as_u64().map(|tokens| format!("{tokens} tokens in")));
    let unit = if input.is_null() { " tokens" } else { "" };
    parts.extend(output.as_u64().map(|tokens| format!("{tokens}{unit} out")));
    let flags = run.get("prompt_flags").as_object().into_iter().flatten();
    let mut flags: Vec<_> =
        flags.map(|(key, value)| format!("{} {}", key.replace('_', " "), word(value))).collect();
    flags.sort();
    [parts, flags].concat().join(", ")
}

/// `palette` lists the series so far, so that each keeps its colour from one test to the next.
fn test_section(runs: &[&RunResult], palette: &mut Vec<String>) -> Result<Value> {
    let labels = names::series(runs);
    if palette.iter().chain(&labels).collect::<HashSet<_>>().len() > plots::PALETTE_SIZE {
        palette.clear();
    }
    let mut lines: Vec<Series<Vec<&RunResult>>> = Vec::new();
    for (&run, label) in runs.iter().zip(labels) {
        if !palette.contains(&label) {
            palette.push(label.clone());
        }
        let colour = palette.iter().position(|known| *known == label).unwrap_or_default();
        match lines.iter_mut().find(|line| line.label == label) {
            Some(line) => line.values.push(run),
            None => lines.push(Series { label, colour, values: vec![run] }),
        }
    }
    // A line runs from the lightest load to the heaviest, whatever order they were measured in.
    let load = |run: &&RunResult| {
        ["request_rate", "max_concurrency"].map(|key| run.number(key).unwrap_or(f64::INFINITY).to_bits())
    };
    lines.iter_mut().for_each(|line| line.values.sort_by_key(load));

    let (rate, rate_title) = match runs[0].number("output_throughput") {
        Some(_) => ("output_throughput", "Output tokens a second"),
        None => ("input_throughput", "Input tokens a second"),
    };
    let mut figures = Vec::new();
    for (metric, name) in LATENCIES {
        let spreads: Vec<_> = lines.iter().flat_map(|line| spreads(line, metric)).collect();
        if !spreads.is_empty() {
            let curves: Vec<_> = lines.iter().map(|line| curve(line, rate, metric)).collect();
            figures.push(plots::curves(&curves, rate_title, &format!("Median {name} (ms)"))?);
            figures.push(plots::boxes(&spreads, &format!("Distribution of {name} (ms)"))?);
        }
    }
    Ok(json!({
        "name": runs[0].get("test_name"), "models": distinct(runs, "model_id"), "work": work(runs[0]),
        "figures": figures,
    }))
}

fn curve(line: &Series<Vec<&RunResult>>, rate: &str, metric: &str) -> Series<Vec<(f64, f64)>> {
    let point = |run: &&RunResult| run.number(rate).zip(run.number(&format!("median_{metric}_ms")));
    let values = line.values.iter().filter_map(point).collect();
    Series { label: line.label.clone(), colour: line.colour, values }
}

fn spreads(line: &Series<Vec<&RunResult>>, metric: &str) -> Vec<Series<[f64; 5]>> {
    let spread = |run: &&RunResult| {
        let values = serde_json::from_value(run.get("spread_ms")[metric].clone()).ok()?;
        let mut label = format!("{}, {}", line.label, names::load(run));
        if run.failed() > 0.0 {
            label += &format!(" ({} failed)", run.failed());
        }
        Some(Series { label, colour: line.colour, values })
    };
    line.values.iter().filter_map(spread).collect()
}

fn profile_section(runs: &[&RunResult]) -> Result<Value> {
    let mut bars = Vec::new();
    for phase in ["cold", "warm"] {
        for (run, name) in runs.iter().zip(names::series(runs)).filter(|(run, _)| run.get(phase).is_object())
        {
            let values = COLD_PARTS.map(|(key, _)| run.get(phase)[key].as_f64().unwrap_or_default());
            bars.push(Series { label: format!("{name}, {phase}"), colour: 0, values });
        }
    }
    let figure = plots::stacks(&bars, COLD_PARTS.map(|part| part.1), "Milliseconds")?;
    Ok(json!({"first": runs[0].fields, "figure": figure}))
}
