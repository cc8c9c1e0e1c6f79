//! The user's flags, laid over a test's.

use std::path::Path;

use anyhow::{Context, Result};
use regex::Regex;
use serde_json::{Map, Value, json};

use super::Selection;
use crate::engine::Engine;
use crate::workload::{DatasetName, Flags, Kind, Test};

/// The test's flags with the user's on top, less those that only made sense with what was replaced.
pub fn apply(test: &Test, overrides: &Flags, folder: &Path) -> Result<Flags> {
    let mut flags = test.client.clone();
    flags.set_default("model", test.server.model.clone());
    let replaced = |key| overrides.text(key).filter(|new| test.client.text(key).as_ref() != Some(new));
    if replaced("model").is_some() {
        flags.split_off(|key| ["tokenizer", "served_model_name"].contains(&key));
    }
    if test.kind != Kind::Nightly && replaced("backend").is_some() {
        flags.take("endpoint");
    }
    if let Some((new, old)) = replaced("dataset_name").zip(flags.text("dataset_name")) {
        flags.take("dataset_path");
        let (new, old) = (DatasetName::flag_prefix(&new), DatasetName::flag_prefix(&old));
        let lengths: &[&str] = match new {
            "random" | "sonnet" => &["input_len", "output_len"],
            _ => &["output_len"],
        };
        for length in lengths {
            let kept = flags.take(&format!("{old}_{length}")).filter(|length| length != -1);
            flags.set_default(&format!("{new}_{length}"), kept);
        }
    }
    // The general length beats a data set's own, but the test's must not beat the user's.
    let data_set =
        DatasetName::flag_prefix(flags.clone().merged(overrides).params()?.data.dataset_name.name());
    for length in ["input_len", "output_len"] {
        if overrides.get(&format!("{data_set}_{length}")).is_some() {
            flags.take(length);
        }
    }
    if let Some(path) = flags.text("dataset_path").filter(|path| !Path::new(path).exists()) {
        let beside = folder.join(path);
        if beside.exists() {
            flags.set("dataset_path", beside.to_str().context("the workload's folder has no UTF-8 name")?);
        }
    }
    Ok(flags.merged(overrides))
}

/// Each key that the user set, with the workload's value and the one used.
pub fn record(client: &Flags, engine: &Engine, selection: &Selection) -> Map<String, Value> {
    let mut used = engine.parameters.clone();
    used.take("header");
    used.set("base_url", engine.url.as_ref().map(ToString::to_string));
    used.set("select", selection.select.as_ref().map(Regex::as_str));
    used.set("select_model", selection.select_model.clone());
    let given = used.iter().filter(|(_, value)| !value.is_null());
    given.map(|(key, value)| (key.to_owned(), json!({"workload": client.get(key), "used": value}))).collect()
}
