//! Results on the terminal.

use super::table::cell;
use super::{RunResult, Table, names, tables};
use crate::text;

const LATENCIES: [(&str, &str); 5] = [
    ("TTFT", "ttft"),
    ("TPOT", "tpot"),
    ("ITL", "itl"),
    ("E2EL", "e2el"),
    ("Wait for a slot", "client_queue_time"),
];

pub fn print_run(result: &RunResult) {
    let show = |key| cell(result.get(key));
    text::say(format_args!(
        "\n{}: {} succeeded, {} failed",
        show("run_name"),
        show("completed"),
        show("failed")
    ));
    if result.number("request_throughput").is_some() {
        let goodput = result.number("request_goodput").map(|goodput| format!(" (goodput {goodput:.2})"));
        let output = result
            .number("output_throughput")
            .map(|_| format!(", {} output tokens/s", show("output_throughput")));
        let throughput = format!(
            "  {} s, {} requests/s{}{}, {} tokens/s in all",
            show("duration"),
            show("request_throughput"),
            goodput.unwrap_or_default(),
            output.unwrap_or_default(),
            show("total_token_throughput"),
        );
        let row = |(name, metric): (&str, &str)| {
            let figures = ["mean", "median", "p99"]
                .map(|statistic| result.get(&format!("{statistic}_{metric}_ms")).clone());
            std::iter::once(name.into()).chain(figures).collect()
        };
        let table = Table {
            title: "",
            headers: vec!["ms", "Mean", "Median", "P99"],
            rows: LATENCIES.map(row).into(),
        };
        text::say(throughput + &table.aligned());
    }
    for warning in result.warnings() {
        text::note(format_args!("  warning: {}", text::printable(&warning)));
    }
}

pub fn print_summary(results: &mut [RunResult]) {
    names::name_engines(results);
    let results = Vec::from_iter(&*results);
    for table in tables::overview(&results) {
        text::say(format_args!("\n{}", table.aligned()));
    }
    tables::cost_note(&results).into_iter().for_each(text::note);
    if results.iter().any(|result| ["nightly", "serving"].contains(&result.kind())) {
        for (term, meaning) in tables::TERMS {
            text::note(format_args!("  {term}: {meaning}"));
        }
    }
}
