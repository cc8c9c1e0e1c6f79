//! A map of flags, as workloads hold them: `_` equals `-`, and `""` is a flag without a value.

use anyhow::{Result, anyhow, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Params;
use crate::json::word;

/// Flags with several values, which a file gives as an array or as one string of words.
const LISTS: [&str; 3] = ["goodput", "header", "metadata"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Map<String, Value>")]
pub struct Flags(Map<String, Value>);

impl From<Map<String, Value>> for Flags {
    fn from(map: Map<String, Value>) -> Self {
        Self(map.into_iter().map(|(key, value)| (key.replace('-', "_"), value)).collect())
    }
}

impl Flags {
    /// The flags of [`Params`] that the user typed, without the defaults.
    pub fn typed_in(matches: &ArgMatches) -> Self {
        let mut flags = Self::default();
        for arg in parser().get_arguments() {
            let key = arg.get_id().as_str();
            if matches.value_source(key) != Some(ValueSource::CommandLine) {
                continue;
            }
            let words: Vec<_> =
                matches.get_raw(key).into_iter().flatten().map(|w| w.to_string_lossy()).collect();
            let value = match &words[..] {
                _ if !arg.get_action().takes_values() => Value::Bool(true),
                [word] if !LISTS.contains(&key) => number_or_text(word),
                _ => words.into(),
            };
            flags.set(key, value);
        }
        flags
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(word)
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.to_owned(), value.into());
    }

    pub fn set_default(&mut self, key: &str, value: impl Into<Value>) {
        if self.get(key).is_none() {
            self.set(key, value);
        }
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.0.shift_remove(key).filter(|value| !value.is_null())
    }

    /// Moves the flags whose key passes `test` into a map of their own.
    pub fn split_off(&mut self, test: impl Fn(&str) -> bool) -> Self {
        let (taken, kept) = std::mem::take(&mut self.0).into_iter().partition(|(key, _)| test(key));
        self.0 = kept;
        Self(taken)
    }

    /// These flags, with those of `other` in their place where both have one.
    pub fn merged(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// The flags as the words of a command line.
    pub fn words(&self) -> Vec<String> {
        let present = self.iter().filter_map(|(key, value)| Some((flag(key), values(key, value)?)));
        present.flat_map(|(flag, values)| std::iter::once(flag).chain(values)).collect()
    }

    /// Parses the flags as a run. An error names the key at fault.
    pub fn params(&self) -> Result<Params> {
        ensure!(self.get("").is_none(), "``: a key cannot be empty");
        let mut parser = parser();
        let mut parse =
            |words: Vec<String>| Params::from_arg_matches(&parser.try_get_matches_from_mut(words)?);
        let whole = match parse(self.iter().flat_map(|(key, value)| joined_words(key, value)).collect()) {
            Ok(params) => return params.validate().map(|()| params),
            Err(error) => error,
        };
        let culprit =
            self.iter().find_map(|(key, value)| Some((key, parse(joined_words(key, value)).err()?)));
        Err(match culprit {
            Some((key, error)) => anyhow!("`{key}`: {}", reason(&error)),
            None => anyhow!(reason(&whole)),
        })
    }
}

/// A word is a number only if that loses nothing of its spelling.
fn number_or_text(word: &str) -> Value {
    match word.parse::<u64>() {
        Ok(number) if number.to_string() == word => number.into(),
        _ => word.into(),
    }
}

fn parser() -> Command {
    Params::augment_args(
        Command::new("run").no_binary_name(true).disable_help_flag(true).args_override_self(true),
    )
}

fn flag(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

/// The words that follow a flag, or `None` if the flag is switched off.
fn values(key: &str, value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Null | Value::Bool(false) => None,
        Value::Bool(true) => Some(Vec::new()),
        Value::String(text) if text.is_empty() => Some(Vec::new()),
        Value::String(text) if LISTS.contains(&key) => {
            shlex::split(text).or_else(|| Some(vec![text.clone()]))
        }
        Value::Array(items) => (!items.is_empty()).then(|| items.iter().map(word).collect()),
        other => Some(vec![word(other)]),
    }
}

/// `--flag=value` words, in which no value can be mistaken for a flag.
fn joined_words(key: &str, value: &Value) -> Vec<String> {
    match values(key, value) {
        None => Vec::new(),
        Some(values) if values.is_empty() => vec![flag(key)],
        Some(values) => values.iter().map(|value| format!("{}={value}", flag(key))).collect(),
    }
}

/// The parser's message on one line, without the usage text.
fn reason(error: &clap::Error) -> String {
    let message = error.to_string();
    let lines = message.trim_start_matches("error: ").lines().take_while(|line| !line.starts_with("Usage:"));
    lines.map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("; ")
}
