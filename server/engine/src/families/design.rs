//! Tells from a model's files what kind of model it is.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::Value;

use super::encoder::{self, EncoderConfig};
use super::{ConfigError, ModelConfig};

pub(super) const CONFIG: &str = "config.json";

/// A model of any kind, without its weights.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Design {
    Language(ModelConfig),
    Encoder(EncoderConfig),
}

/// What a model can be asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    Language,
    Embedding,
    Rerank,
    Classify,
}

#[derive(Debug, thiserror::Error)]
#[error("{file}: {problem}")]
pub struct DesignError {
    file: String,
    problem: String,
}

/// The JSON text of a model's files, by their paths.
#[derive(Clone, Copy)]
pub(super) struct Files<'a>(&'a BTreeMap<String, String>);

impl Design {
    /// The files that [`Self::from_files`] looks at. Only the first must exist.
    pub const FILES: &[&str] = &[
        CONFIG,
        encoder::MODULES,
        encoder::SENTENCE_CONFIG,
        encoder::PROMPTS,
        encoder::TOKENIZER_CONFIG,
        encoder::POOLING,
        "2_Dense/config.json",
        "3_Dense/config.json",
        encoder::PREPROCESSOR,
        encoder::PROCESSOR,
    ];

    /// Refuses, by name, whatever would make this engine compute something else than transformers and
    /// sentence-transformers do.
    pub fn from_files(json_by_path: &BTreeMap<String, String>) -> Result<Self, DesignError> {
        let files = Files(json_by_path);
        let json = json_by_path.get(CONFIG).ok_or_else(|| DesignError::new(CONFIG, "it is missing"))?;
        let config = serde_json::from_str(json).map_err(ConfigError::from)?;
        if let Some(family) = encoder::Family::of(&config, json_by_path.contains_key(encoder::MODULES)) {
            return EncoderConfig::read(family, config, files).map(Self::Encoder);
        }
        let config = ModelConfig::from_json(json).map_err(|mut error| {
            if let ConfigError::Unsupported { what: "architecture", supported, .. } = &mut error {
                *supported += &format!("; and as encoders: {}", encoder::Family::names());
            }
            error
        })?;
        config.with_processor(files).map(Self::Language)
    }

    pub fn role(&self) -> Role {
        self.encoder().map_or(Role::Language, |config| config.role)
    }

    pub fn language(&self) -> Option<&ModelConfig> {
        if let Self::Language(config) = self { Some(config) } else { None }
    }

    pub fn encoder(&self) -> Option<&EncoderConfig> {
        if let Self::Encoder(config) = self { Some(config) } else { None }
    }

    pub fn architecture(&self) -> &str {
        &self.body().architecture
    }

    pub fn vocab_size(&self) -> usize {
        self.body().vocab_size
    }

    pub(crate) fn body(&self) -> &ModelConfig {
        match self {
            Self::Language(body) | Self::Encoder(EncoderConfig { body, .. }) => body,
        }
    }
}

impl Role {
    /// With its article.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Language => "a language model",
            Self::Embedding => "an embedding model",
            Self::Rerank => "a reranker",
            Self::Classify => "a classifier",
        }
    }
}

impl Files<'_> {
    /// A missing file is null.
    pub fn json(self, path: &str) -> Result<Value, DesignError> {
        let parse = |json: &String| serde_json::from_str(json).map_err(|error| DesignError::new(path, error));
        self.0.get(path).map_or(Ok(Value::Null), parse)
    }
}

impl DesignError {
    pub(super) fn new(file: &str, problem: impl Display) -> Self {
        Self { file: file.into(), problem: problem.to_string() }
    }
}

impl From<ConfigError> for DesignError {
    fn from(error: ConfigError) -> Self {
        Self::new(CONFIG, error)
    }
}
