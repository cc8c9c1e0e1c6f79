//! Result files, and the tables, plots and pages that are made from them.

mod dashboard;
mod html;
mod plots;
mod result;
mod table;
mod tables;
mod terminal;

use std::path::Path;

use anyhow::{Result, ensure};

pub use result::RunResult;
use table::Table;
pub use terminal::{print_run, print_summary};

use crate::{json, text};

/// Covers every result in `folder`, so that separate commands add up to one comparison.
pub fn write_summaries(folder: &Path) -> Result<()> {
    let mut results = RunResult::load_folder(folder)?;
    results.retain(|result| !result.kind().is_empty());
    ensure!(!results.is_empty(), "{} has no results of bench-client's", folder.display());
    let nightly: Vec<_> = results.iter().filter(|result| result.kind() == "nightly").collect();
    for engine in group_by(&nightly, "engine") {
        let time = engine[0].finished_at().strftime("%Y-%m-%d_%H-%M-%S");
        let stem = format!("{time}_{}_nightly_results", text::file_stem(engine[0].text("engine")));
        save_tables(folder, &stem, &[tables::nightly(&engine)])?;
    }
    let all: Vec<_> = results.iter().collect();
    save_tables(folder, "nightly_results", &[tables::nightly(&all)])?;
    save_tables(folder, "benchmark_results", &tables::others(&all))?;
    let page = folder.join("report.html");
    text::save(&page, html::render(&all)?)?;
    text::note(format_args!("Report: {}", page.display()));
    Ok(())
}

fn save_tables(folder: &Path, stem: &str, tables: &[Table]) -> Result<()> {
    let tables: Vec<_> = tables.iter().filter(|table| !table.is_empty()).collect();
    if tables.is_empty() {
        return Ok(());
    }
    let markdown: Vec<_> = tables.iter().map(|table| table.markdown()).collect();
    text::save(&folder.join(format!("{stem}.md")), markdown.join("\n"))?;
    let records: Vec<_> = tables.iter().flat_map(|table| table.records()).collect();
    json::save(&folder.join(format!("{stem}.json")), &records)
}

/// The results that share a value of `key`, in order of first appearance.
fn group_by<'a>(results: &[&'a RunResult], key: &str) -> Vec<Vec<&'a RunResult>> {
    let mut groups: Vec<Vec<&RunResult>> = Vec::new();
    for &result in results {
        match groups.iter_mut().find(|group| group[0].get(key) == result.get(key)) {
            Some(group) => group.push(result),
            None => groups.push(vec![result]),
        }
    }
    groups
}
