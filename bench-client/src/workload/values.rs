//! The values that flags take, and their parsers.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use reqwest::header::{HeaderName, HeaderValue};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

/// The most prompts in a run, and the most tokens in a prompt or an answer.
pub const MAX_COUNT: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum DatasetName {
    Random,
    #[serde(rename = "random-rerank")]
    #[value(name = "random-rerank")]
    RandomRerank,
    Sharegpt,
    Sonnet,
    PrefixRepetition,
    Custom,
}

impl DatasetName {
    pub fn name(self) -> &'static str {
        match self {
            Self::Random => "random",
            Self::RandomRerank => "random-rerank",
            Self::Sharegpt => "sharegpt",
            Self::Sonnet => "sonnet",
            Self::PrefixRepetition => "prefix_repetition",
            Self::Custom => "custom",
        }
    }

    /// What the flags of the data set of this name start with.
    pub fn flag_prefix(name: &str) -> &str {
        name.trim_end_matches("-rerank")
    }
}

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Ramp {
    Linear,
    Exponential,
}

/// A positive number or infinity, which JSON spells "inf".
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(pub f64);

impl Rate {
    pub const MIN: f64 = 0.001;
}

impl FromStr for Rate {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let rate = text.trim().parse().ok().filter(|rate| *rate >= Self::MIN);
        rate.map(Self).with_context(|| format!("expected a number of at least {}, or inf", Self::MIN))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_finite() { serializer.serialize_f64(self.0) } else { serializer.serialize_str("inf") }
    }
}

/// A goodput limit, in milliseconds.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    Ttft(f64),
    Tpot(f64),
    E2el(f64),
}

impl FromStr for Limit {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let milliseconds = within(0.0, f64::INFINITY);
        Ok(match text.split_once(':') {
            Some(("ttft", limit)) => Self::Ttft(milliseconds(limit)?),
            Some(("tpot", limit)) => Self::Tpot(milliseconds(limit)?),
            Some(("e2el", limit)) => Self::E2el(milliseconds(limit)?),
            _ => bail!("expected ttft:MS, tpot:MS or e2el:MS"),
        })
    }
}

pub fn count(least: u64) -> RangedU64ValueParser<usize> {
    (least..=MAX_COUNT).into()
}

pub fn within(least: f64, most: f64) -> impl Fn(&str) -> Result<f64> + Clone {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| (least..=most).contains(number));
        number.with_context(|| format!("expected a number from {least} to {most}"))
    }
}

pub fn path(text: &str) -> Result<String> {
    ensure!(text.starts_with('/'), "expected a path that starts with /");
    Ok(text.to_owned())
}

pub fn pair(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

pub fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = pair(text)?;
    Ok((name.parse()?, value.parse()?))
}

/// vLLM's runner passes values through a shell, so files put quotes around JSON in a string.
pub fn object(text: &str) -> Result<Map<String, Value>> {
    Ok(serde_json::from_str(text.trim_matches('\''))?)
}
