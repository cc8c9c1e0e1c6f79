//! Workload files, and the tests that they hold.

mod flags;
mod params;
mod profile;
mod test;
mod values;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

pub use flags::Flags;
pub use params::{Data, Load, Output, Params};
pub use profile::Profile;
pub use test::{Kind, ServerSettings, Test};
pub use values::{DatasetName, Limit, MAX_COUNT, Ramp, Rate, within};

use crate::{Skip, host, json, text};

/// Our own workloads, by platform and name, so that an installed binary needs no checkout.
pub const BUILT_IN: [(&str, &str, &str); 4] = [
    ("cpu", "nightly-tests.json", include_str!("../../workloads/cpu/nightly-tests.json")),
    ("cpu", "serving-tests.json", include_str!("../../workloads/cpu/serving-tests.json")),
    ("arm64-cpu", "nightly-tests.json", include_str!("../../workloads/arm64-cpu/nightly-tests.json")),
    ("arm64-cpu", "serving-tests.json", include_str!("../../workloads/arm64-cpu/serving-tests.json")),
];

/// The tests of a file, with its defaults merged in. What each means depends on the engine.
pub struct Workload {
    entries: Vec<Entry>,
    folder: PathBuf,
}

pub struct Entry {
    pub name: String,
    fields: Map<String, Value>,
}

impl Workload {
    pub fn open(path: &Path) -> Result<Self> {
        let built_in =
            BUILT_IN.iter().find(|(platform, name, _)| *platform == host::PLATFORM && path == *name);
        if let Some((platform, name, contents)) = built_in.filter(|_| !path.exists()) {
            text::note(format_args!("No {name} in this folder: using the built-in one for {platform}."));
            return Self::parse(contents);
        }
        let folder = path.parent().unwrap_or(path).to_owned();
        Ok(Self { folder, ..text::load(path, Self::parse)? })
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut file: Value = json::parse(text).context("not valid JSON")?;
        if file.get("files").is_some() && file.get("model").is_some() {
            bail!(Skip(
                "it is a model manifest and has no tests; SeBS's profiles run with --cold-start".into()
            ));
        }
        let defaults = match file.get_mut("defaults").map(Value::take) {
            None => Map::new(),
            Some(Value::Object(defaults)) => defaults,
            Some(_) => bail!("`defaults`: expected an object"),
        };
        let tests = file.get("tests").unwrap_or(&file).as_array();
        let tests = tests.context("expected an array of tests, or an object with a `tests` array")?;
        ensure!(!tests.is_empty(), "it has no tests");
        let entries = tests.iter().zip(1..).map(|(test, number)| {
            Entry::new(test, &defaults).with_context(|| format!("test number {number}"))
        });
        Ok(Self { entries: entries.collect::<Result<_>>()?, folder: PathBuf::new() })
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Where the file lies, and so may its data sets.
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl Entry {
    /// Objects merge with the defaults one level deep; anything else replaces its default.
    fn new(test: &Value, defaults: &Map<String, Value>) -> Result<Self> {
        let mut fields = defaults.clone();
        for (key, value) in test.as_object().context("expected an object")? {
            match (fields.get_mut(key), value) {
                (_, Value::Null) => {}
                (Some(Value::Object(merged)), Value::Object(own)) => {
                    // The test's keys go last, so that they also win over another spelling.
                    merged.retain(|key, _| !own.contains_key(key));
                    merged.extend(own.clone());
                }
                _ => drop(fields.insert(key.clone(), value.clone())),
            }
        }
        match fields.shift_remove("test_name") {
            Some(Value::String(name)) if !name.is_empty() => Ok(Self { name, fields }),
            _ => bail!("`test_name`: expected a name"),
        }
    }
}
