//! Which columns each table has. vLLM's tables keep vLLM's headers.

use serde_json::Value;

use super::{Interval, RunResult, Table, group_by, names, of_kinds, repeats};

/// A header, and the key that fills its column.
type Column = (&'static str, &'static str);

/// What the abbreviations in the headers stand for.
pub const TERMS: [(&str, &str); 4] = [
    ("TTFT", "time to first token"),
    ("TPOT", "time per output token after the first"),
    ("ITL", "inter-token latency, the gap between two pieces of a stream"),
    ("E2EL", "end-to-end latency, from sending a request to its last token"),
];

const ENGINE: Column = ("Engine", "engine_name");

const NIGHTLY: &[Column] = &[
    ("Test name", "run_name"),
    ("GPU", "gpu_type"),
    ("Successful req.", "completed"),
    ("Tput (req/s)", "request_throughput"),
    ("Mean TTFT (ms)", "mean_ttft_ms"),
    ("Std TTFT (ms)", "std_ttft_ms"),
    ("Median TTFT (ms)", "median_ttft_ms"),
    ("Mean ITL (ms)", "mean_itl_ms"),
    ("Std ITL (ms)", "std_itl_ms"),
    ("Median ITL (ms)", "median_itl_ms"),
    ("Mean TPOT (ms)", "mean_tpot_ms"),
    ("Std TPOT (ms)", "std_tpot_ms"),
    ("Median TPOT (ms)", "median_tpot_ms"),
    ("Total Token Tput (tok/s)", "total_token_throughput"),
    ("Output Tput (tok/s)", "output_throughput"),
    ("Total input tokens", "total_input_tokens"),
    ("Total output tokens", "total_output_tokens"),
    ENGINE,
];

const SERVING: &[Column] = &[
    ("Test name", "run_name"),
    ("Model", "model_id"),
    ("Dataset Name", "dataset_name"),
    ("Input Len", "input_len"),
    ("Output Len", "output_len"),
    ("TP Size", "tensor_parallel_size"),
    ("PP Size", "pipeline_parallel_size"),
    ("dtype", "dtype"),
    ("GPU", "gpu_type"),
    ("# of req.", "completed"),
    ("qps", "request_rate"),
    ("# of max concurrency.", "max_concurrency"),
    ("Tput (req/s)", "request_throughput"),
    ("Total Token Tput (tok/s)", "total_token_throughput"),
    ("Output Tput (tok/s)", "output_throughput"),
    ("Mean TTFT (ms)", "mean_ttft_ms"),
    ("Median TTFT (ms)", "median_ttft_ms"),
    ("P99 TTFT (ms)", "p99_ttft_ms"),
    ("STD TTFT (ms)", "std_ttft_ms"),
    ("Mean TPOT (ms)", "mean_tpot_ms"),
    ("Median", "median_tpot_ms"),
    ("P99", "p99_tpot_ms"),
    ("STD TPOT (ms)", "std_tpot_ms"),
    ("Mean ITL (ms)", "mean_itl_ms"),
    ("Median ITL (ms)", "median_itl_ms"),
    ("P99 ITL (ms)", "p99_itl_ms"),
];

const LATENCY: &[Column] = &[
    ("Test name", "run_name"),
    ("GPU", "gpu_type"),
    ("Mean latency (ms)", "avg_latency"),
    ("Median latency (ms)", "percentiles/50"),
    ("P99 latency (ms)", "percentiles/99"),
];

const THROUGHPUT: &[Column] = &[
    ("Test name", "run_name"),
    ("GPU", "gpu_type"),
    ("# of req.", "num_requests"),
    ("Total # of tokens", "total_num_tokens"),
    ("Elapsed time (s)", "elapsed_time"),
    ("Tput (req/s)", "requests_per_second"),
    ("Tput (tok/s)", "tokens_per_second"),
];

const STARTUP: &[Column] = &[
    ("Test name", "run_name"),
    ("GPU", "gpu_type"),
    ("Mean cold startup (s)", "avg_cold_startup_time"),
    ("Mean warm startup (s)", "avg_warm_startup_time"),
];

/// Keys inside a result's `cold` and `warm`.
const PHASE: &[Column] = &[
    ("Total (ms)", "total_ms"),
    ("Start (ms)", "start_ms"),
    ("Download (ms)", "download_ms"),
    ("Init (ms)", "init_ms"),
    ("Generation (ms)", "generation_ms"),
    ("Other (ms)", "other_ms"),
    ("Output tokens", "output_tokens"),
    ("GB-s (est.)", "cost_estimate/gb_seconds"),
    ("$/M tokens (est.)", "cost_estimate/dollars_per_million_tokens"),
    ("Peak memory (MB)", "peak_rss_mb"),
];

const OVERVIEW: &[Column] = &[
    ("Run", "run_name"),
    ("OK", "completed"),
    ("Failed", "failed"),
    ("Req/s", "request_throughput"),
    ("Output tok/s", "output_throughput"),
    ("Total tok/s", "total_token_throughput"),
    ("TTFT (ms)", "median_ttft_ms"),
    ("TPOT (ms)", "median_tpot_ms"),
    ("ITL (ms)", "median_itl_ms"),
    ("E2EL (ms)", "median_e2el_ms"),
];

const REPEATED: &[Column] = &[
    ("Total tok/s", "total_token_throughput"),
    ("Output tok/s", "output_throughput"),
    ("TTFT (ms)", "median_ttft_ms"),
    ("TPOT (ms)", "median_tpot_ms"),
    ("E2EL (ms)", "median_e2el_ms"),
    ("Batch (s)", "avg_latency"),
    ("Cold startup (s)", "avg_cold_startup_time"),
    ("Cold (ms)", "cold/total_ms"),
];

const COST: &[Column] = &[
    ("Run", "run_name"),
    ("MB", "sandbox/memory_mb"),
    ("At once", "max_concurrent_requests"),
    ("$/M input tokens", "cost_estimate/dollars_per_million_input_tokens"),
    ("$/M output tokens", "cost_estimate/dollars_per_million_output_tokens"),
    ("$/1,000 requests", "cost_estimate/dollars_per_thousand_requests"),
];

/// What a reader must know before trusting a cost.
pub fn cost_note(results: &[&RunResult]) -> Option<&'static str> {
    let note = "Lambda sends an instance one request at a time, and bills each for its own time. Requests that share a \
                server are slower than they would be there, so a cost holds only at --max-concurrency 1.";
    (!costs(results).is_empty()).then_some(note)
}

pub fn nightly(results: &[&RunResult]) -> Table {
    table("Nightly tests", NIGHTLY, results, &["nightly"])
}

/// The tables of `benchmark_results.md`.
pub fn others(results: &[&RunResult]) -> Vec<Table> {
    std::iter::once(table("Serving tests", SERVING, results, &["serving"])).chain(offline(results)).collect()
}

/// Every run, in tables narrow enough for a screen.
pub fn overview(results: &[&RunResult]) -> Vec<Table> {
    // Engines under the same load stand next to each other.
    let mut groups = vec![results.to_vec()];
    for key in ["test_name"].into_iter().chain(RunResult::WORK).chain(["request_rate", "max_concurrency"]) {
        groups = groups.iter().flat_map(|group| group_by(group, |result| result.get(key))).collect();
    }
    let ordered = groups.concat();
    let online = table("Serving (latencies are medians)", OVERVIEW, &ordered, &["nightly", "serving"]);
    let sums = [repeated(&ordered), costs(&ordered)];
    std::iter::once(online).chain(offline(results)).chain(sums).filter(|table| !table.is_empty()).collect()
}

fn repeated(results: &[&RunResult]) -> Table {
    let runs = Vec::from_iter(repeats(results).into_iter().filter(|runs| runs.len() > 1));
    let is_measured = |(_, key): &&Column| runs.iter().any(|runs| Interval::of(runs, key).is_some());
    let columns = Vec::from_iter(REPEATED.iter().filter(is_measured));
    let row = |runs: &Vec<&RunResult>| {
        let figures =
            columns.iter().map(|(_, key)| Interval::of(runs, key).map(|figure| figure.to_string()).into());
        [runs[0].get("run_name").clone(), runs.len().into()].into_iter().chain(figures).collect()
    };
    Table {
        title: "Repeats (means with 95% intervals; where two overlap, the difference may be noise)",
        headers: ["Run", "Repeats"].into_iter().chain(columns.iter().map(|column| column.0)).collect(),
        rows: runs.iter().map(row).collect(),
    }
}

fn costs(results: &[&RunResult]) -> Table {
    let priced = Vec::from_iter(results.iter().copied().filter(|run| run.get("cost_estimate").is_object()));
    table("Cost on Lambda (an estimate)", COST, &priced, &["nightly", "serving", "latency", "throughput"])
}

fn offline(results: &[&RunResult]) -> [Table; 4] {
    let mut latency = table("Latency tests", LATENCY, results, &["latency"]);
    for cell in latency.rows.iter_mut().flatten() {
        if let Some(seconds) = cell.as_f64() {
            *cell = (seconds * 1000.0).into();
        }
    }
    let throughput = table("Throughput tests", THROUGHPUT, results, &["throughput"]);
    [latency, throughput, table("Startup tests", STARTUP, results, &["startup"]), cold_starts(results)]
}

fn cold_starts(results: &[&RunResult]) -> Table {
    let results = of_kinds(results, &["cold_start"]);
    let row = |result: &RunResult, name: &str, phase: &str| {
        let names = [name.into(), result.get("profile").clone(), phase.into()];
        let figures = PHASE.iter().map(|(_, key)| result.get(&format!("{phase}/{key}")).clone());
        result.get(phase).is_object().then(|| names.into_iter().chain(figures).collect::<Vec<Value>>())
    };
    Table {
        title: "Cold starts (the median request)",
        headers: ["Engine", "Profile", "State"]
            .into_iter()
            .chain(PHASE.iter().map(|column| column.0))
            .collect(),
        rows: results
            .iter()
            .zip(names::series(&results))
            .flat_map(|(result, name)| ["cold", "warm"].map(|phase| row(result, &name, phase)))
            .flatten()
            .collect(),
    }
}

fn table(title: &'static str, columns: &[Column], results: &[&RunResult], kinds: &[&str]) -> Table {
    let (results, mut columns) = (of_kinds(results, kinds), columns.to_vec());
    let hides_engine = |result: &&RunResult| !result.text("run_name").starts_with(result.text(ENGINE.1));
    let engines = group_by(&results, |result| result.get(ENGINE.1)).len();
    if engines > 1 && results.iter().any(hides_engine) && !columns.contains(&ENGINE) {
        columns.insert(1, ENGINE);
    }
    let row = |result: &&RunResult| columns.iter().map(|(_, key)| result.get(key).clone()).collect();
    let rows = results.iter().map(row).collect();
    Table { title, headers: columns.iter().map(|column| column.0).collect(), rows }
}
