//! Result files, and the tables, plots and pages that are made from them.

mod dashboard;
mod files;
mod html;
mod interval;
mod label;
mod names;
mod plots;
mod record;
mod result;
mod table;
mod tables;
mod terminal;

use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};

use files::Files;
pub use interval::Interval;
pub use names::address;
pub use record::save;
pub use result::RunResult;
use table::Table;
pub use terminal::{print_run, print_summary};

use crate::{json, text};

/// Covers every result in `folder`, so that separate commands add up to one comparison.
pub fn write_summaries(folder: &Path) -> Result<()> {
    // Commands that end together take turns, so that the last sees every result. Not every file system locks.
    let _turn = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
    let (mut results, foreign): (Vec<_>, Vec<_>) =
        RunResult::load_folder(folder)?.into_iter().partition(|result| !result.kind().is_empty());
    ensure!(!results.is_empty(), "{} has no results of bench-client's", folder.display());
    for RunResult { stem, .. } in foreign {
        text::note(format_args!("warning: left out {stem}.json: bench-client did not write it"));
    }
    names::name_engines(&mut results);
    let all: Vec<_> = results.iter().collect();
    let engine_stem = |result: &RunResult| text::file_stem(result.text("engine"));
    for runs in group_by(&of_kinds(&all, &["nightly"]), engine_stem) {
        let time = runs[0].finished_at().strftime("%Y-%m-%d_%H-%M-%S");
        let stem = format!("{time}_{}_nightly_results", engine_stem(runs[0]));
        save_tables(folder, &stem, &[tables::nightly(&runs)])?;
    }
    save_tables(folder, "nightly_results", &[tables::nightly(&all)])?;
    save_tables(folder, "benchmark_results", &tables::others(&all))?;
    let page = Files::of_summary(folder, "report", Files::is_free_for_report);
    page.replace("html", &html::render(&all)?)?;
    text::note(format_args!("Report: {}", page.path("html").display()));
    Ok(())
}

fn save_tables(folder: &Path, stem: &str, tables: &[Table]) -> Result<()> {
    let tables: Vec<_> = tables.iter().filter(|table| !table.is_empty()).collect();
    if tables.is_empty() {
        return Ok(());
    }
    let files = Files::of_summary(folder, stem, Files::is_free_for_tables);
    if files.stem != stem {
        text::note(format_args!("The name {stem} is taken: saved as {}", files.path("md").display()));
    }
    let markdown: Vec<_> = tables.iter().map(|table| table.markdown()).collect();
    files.replace("md", &markdown.join("\n"))?;
    let records: Vec<_> = tables.iter().flat_map(|table| table.records()).collect();
    files.replace("json", &json::pretty(&records)?)
}

/// Each run by itself, or with the others that `--repeat` made of it.
pub fn repeats<'a>(results: &[&'a RunResult]) -> Vec<Vec<&'a RunResult>> {
    group_by(results, |run| match run.get("repeat_group").as_str() {
        Some(group) => (group, run.text("engine"), run.planned_stem()),
        None => ("", "", run.stem.as_str()),
    })
}

fn of_kinds<'a>(results: &[&'a RunResult], kinds: &[&str]) -> Vec<&'a RunResult> {
    results.iter().copied().filter(|result| kinds.contains(&result.kind())).collect()
}

/// The results that share a key, in order of first appearance.
fn group_by<'a, K: PartialEq>(
    results: &[&'a RunResult],
    key: impl Fn(&'a RunResult) -> K,
) -> Vec<Vec<&'a RunResult>> {
    let mut groups: Vec<(K, Vec<&RunResult>)> = Vec::new();
    for &result in results {
        let own = key(result);
        match groups.iter_mut().find(|(shared, _)| *shared == own) {
            Some((_, group)) => group.push(result),
            None => groups.push((own, vec![result])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}
