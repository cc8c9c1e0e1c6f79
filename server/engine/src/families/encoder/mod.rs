//! The shape and mathematics of an encoder: a body that gives each token a state, a pooling, and a head.
//!
//! A pack's header stores these types, so a new field needs a serde default.

mod body;
mod classifier;
mod sentence;
mod table;
mod tower;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(super) use self::sentence::{MODULES, POOLING, PROMPTS, SENTENCE_CONFIG, TOKENIZER_CONFIG};
pub(crate) use self::table::{Family, OFFSET_BUCKETS, Structure, offset_bucket};
pub use self::tower::Tiling;
pub(super) use self::tower::{PREPROCESSOR, PROCESSOR};
use super::config::{MAX_COUNT, MAX_WIDTH, check_size, is_default};
use super::design::{CONFIG, DesignError, Files, Role};
use super::{Activation, ConfigError, ModelConfig};

/// The endings of the classes whose token states were not trained for a task's own head.
const PLAIN_CLASSES: [&str; 4] = ["Model", "ForMaskedLM", "ForPreTraining", "ForCausalLM"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EncoderConfig {
    pub role: Role,
    /// The most tokens in an input, special ones included.
    pub max_tokens: usize,
    /// Whether text is put in lower case before the tokenizer sees it.
    pub lowercase: bool,
    /// Whether an embedding is to be scaled to a length of one.
    pub normalises: bool,
    /// Texts to put before an input, by name.
    pub prompts: BTreeMap<String, String>,
    pub(crate) default_prompt: Option<String>,
    /// Whether a prompt's tokens count in the pooling.
    pub pools_prompt: bool,
    /// A classifier's, in the order of its outputs.
    pub labels: Vec<String>,
    /// Whether any number of the labels may hold at once.
    pub is_multi_label: bool,
    /// A window counts the positions on each side of a token, and its own.
    pub(crate) body: ModelConfig,
    /// How many segment embeddings there are: a pair's second text may have its own.
    pub(crate) segments: usize,
    /// Positions are counted from after this token's id, and do not count that token.
    pub(crate) padding: Option<u32>,
    pub(crate) norm_bias: bool,
    pub(crate) pooling: Pooling,
    pub(crate) head: Vec<HeadStep>,
    /// Only a tower has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) tiling: Option<Tiling>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pooling {
    Mean,
    Max,
    First,
    Last,
    /// A tower's: each square of patches becomes one wide row.
    Squares,
}

/// A module that the pooled vector goes through.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HeadStep {
    Linear { name: String, outputs: usize, bias: bool, activation: Option<Activation> },
    Norm { name: String },
}

impl EncoderConfig {
    pub(super) fn read(
        family: &Family,
        config: Map<String, Value>,
        files: Files,
    ) -> Result<Self, DesignError> {
        let config = family.restated(config);
        let (mut encoder, modules) = (body::read(family, &config)?, sentence::modules(files)?);
        let class = config["architectures"][0].as_str().unwrap_or(PLAIN_CLASSES[0]);
        // A sentence model keeps the class of the checkpoint that it was trained from.
        if modules.as_ref().is_some_and(sentence::Modules::pools)
            || PLAIN_CLASSES.iter().any(|ending| class.ends_with(ending))
        {
            sentence::read_embedding(&mut encoder, modules, files)?;
        } else if class.ends_with("ForSequenceClassification") && !family.classifier.is_empty() {
            modules.map_or(Ok(()), sentence::Modules::require_transformer_alone)?;
            classifier::read(&mut encoder, family, &config)?;
        } else {
            let problem =
                format!("it is a `{class}`, which gives neither embeddings nor a whole text's labels");
            return Err(DesignError::new(CONFIG, problem));
        }
        sentence::read_text_settings(&mut encoder, files)?;
        Ok(encoder.validated()?)
    }

    /// How many values the model gives for an input: an embedding's dimensions, a logit for each label, or a tile's rows.
    pub fn outputs(&self) -> usize {
        let width =
            |step: &HeadStep| if let HeadStep::Linear { outputs, .. } = step { Some(*outputs) } else { None };
        self.tiling.as_ref().map_or(1, Tiling::tokens)
            * self.head.iter().rev().find_map(width).unwrap_or(self.pooled_width())
    }

    pub(crate) fn pooled_width(&self) -> usize {
        self.body.hidden_size * self.tiling.as_ref().map_or(1, |tiling| tiling.fold * tiling.fold)
    }

    /// What goes before a text if no other prompt is asked for.
    pub fn usual_prompt(&self) -> &str {
        self.default_prompt.as_ref().and_then(|name| self.prompts.get(name)).map_or("", String::as_str)
    }

    /// The subfolders that hold a part of the weights.
    pub fn module_folders(&self) -> impl Iterator<Item = &str> {
        self.head.iter().filter_map(|step| match step {
            HeadStep::Linear { name, .. } => name.strip_suffix(sentence::DENSE_MODULE),
            HeadStep::Norm { .. } => None,
        })
    }

    pub(crate) fn family(&self) -> &'static Family {
        Family::named(&self.body.architecture).expect("a configuration is validated")
    }

    /// How many tokens have a position.
    fn longest_input(&self) -> usize {
        self.body.context_length.saturating_sub(self.padding.map_or(0, |id| id as usize + 1))
    }

    /// Checks everything that the forward pass relies on.
    pub(crate) fn validated(self) -> Result<Self, ConfigError> {
        let architecture = &self.body.architecture;
        if Family::named(architecture).is_none() {
            return Err(ConfigError::unsupported("encoder", architecture, [&*Family::names()]));
        }
        self.body.clone().validated()?;
        check_size("max_position_embeddings", self.body.context_length, MAX_WIDTH)?;
        check_size("type_vocab_size", self.segments.max(1), MAX_COUNT)?;
        check_size("max_seq_length", self.max_tokens, self.longest_input())?;
        self.tiling.iter().try_for_each(|tiling| tiling.check(self.body.context_length))?;
        for step in &self.head {
            if let HeadStep::Linear { name, outputs, .. } = step {
                check_size(&format!("the width of {name}"), *outputs, MAX_WIDTH)?;
            }
        }
        Ok(self)
    }
}
