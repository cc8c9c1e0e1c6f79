//! The shape and mathematics of a decoder. Model families differ only in this data.
//!
//! A pack's header stores these types, so a new field needs a serde default.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::layers::LayerConfig;
use super::{Activation, EncoderConfig, Rope, Tiling};

/// Far above any real model, and low enough that no size computed from them overflows.
pub(super) const MAX_WIDTH: usize = 1 << 21;
pub(crate) const MAX_COUNT: usize = 1 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelConfig {
    pub architecture: String,
    pub vocab_size: usize,
    pub context_length: usize,
    pub(crate) hidden_size: usize,
    pub(crate) intermediate_size: usize,
    pub(crate) query_heads: usize,
    pub(crate) kv_heads: usize,
    pub(crate) head_dim: usize,
    pub(crate) layers: Vec<LayerConfig>,
    pub(crate) ropes: Vec<Rope>,
    pub(crate) norm_epsilon: f32,
    /// Added to each stored gain of a norm.
    pub(crate) norm_offset: f32,
    /// Queries and keys are normalised, head by head, before they are rotated.
    pub(crate) qk_norm: bool,
    /// The outputs of attention and of the MLP are normalised before they join the residual.
    pub(crate) output_norms: bool,
    pub(crate) embedding_scale: f32,
    pub(crate) attention_scale: f32,
    pub(crate) activation: Activation,
    pub(crate) qkv_bias: bool,
    pub(crate) attention_output_bias: bool,
    pub(crate) mlp_bias: bool,
    pub(crate) tied_head: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) folded: Folded,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) extras: Extras,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) tower: Option<Box<EncoderConfig>>,
}

/// What few families have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Extras {
    /// Attention's output is multiplied by the sigmoid of a further projection.
    pub attention_gate: bool,
    /// Values are normalised, head by head, with no gains.
    pub value_norm: bool,
    /// Each layer ends by multiplying the residual stream by a number of its own.
    pub layer_scalars: bool,
    /// Of the vector that each layer looks up for its token. Zero without one.
    pub layer_input_width: usize,
    /// Logits go through a tanh, scaled to this bound.
    pub logit_cap: Option<f32>,
}

/// Factors that packing multiplies into the weights, so that the decoder need not know them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Folded {
    /// On the outputs of attention and of the MLP.
    pub residual: f32,
    pub logits: f32,
}

impl Default for Folded {
    fn default() -> Self {
        Self { residual: 1.0, logits: 1.0 }
    }
}

impl Folded {
    pub fn factor(&self, tensor: &str) -> f32 {
        match tensor {
            "model.norm.weight" => self.logits,
            _ if tensor.contains(".o_proj.") || tensor.contains(".down_proj.") => self.residual,
            _ => 1.0,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("it is not a JSON object: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the {what} `{name}` is not supported; supported: {supported}")]
    Unsupported { what: &'static str, name: String, supported: String },
    #[error("the model's configuration is inconsistent: {0}")]
    Inconsistent(String),
    #[error("the setting `{key}` = {value} changes the model's mathematics in a way that is not supported")]
    Setting { key: String, value: String },
    #[error("weights quantized by `{0}` are not supported; use the original checkpoint or a GGUF file")]
    Quantized(String),
}

impl ConfigError {
    pub(crate) fn unsupported<'a>(
        what: &'static str,
        name: impl Into<String>,
        supported: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        Self::Unsupported { what, name: name.into(), supported: Vec::from_iter(supported).join(", ") }
    }

    pub(crate) fn setting(key: &str, value: &Value) -> Self {
        Self::Setting { key: key.into(), value: value.to_string() }
    }

    pub(super) fn unless_all_hold<'a>(rules: impl IntoIterator<Item = (bool, &'a str)>) -> Result<(), Self> {
        let broken = rules.into_iter().find(|(holds, _)| !holds);
        broken.map_or(Ok(()), |(_, rule)| Err(Self::Inconsistent(rule.into())))
    }
}

/// A name from a file as a message gives it: a string has no quotes.
pub(crate) fn shown(name: &Value) -> String {
    name.as_str().map_or_else(|| name.to_string(), str::to_owned)
}

/// Deserializes, and names the key whose value does not fit.
pub(super) fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, ConfigError> {
    serde_path_to_error::deserialize(value).map_err(|error| ConfigError::Inconsistent(error.to_string()))
}

pub(super) fn check_size(name: &str, size: usize, limit: usize) -> Result<(), ConfigError> {
    if (1..=limit).contains(&size) {
        return Ok(());
    }
    Err(ConfigError::Inconsistent(format!("{name} is {size}, and must be from 1 to {limit}")))
}

/// One key's value. An omitted one is null.
pub(super) fn setting<T: DeserializeOwned>(config: &Value, key: &str) -> Result<T, ConfigError> {
    T::deserialize(&config[key]).map_err(|error| ConfigError::Inconsistent(format!("{key}: {error}")))
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl ModelConfig {
    /// Checks everything that the decoder relies on.
    pub(crate) fn validated(self) -> Result<Self, ConfigError> {
        let sizes = [
            ("vocab_size", self.vocab_size, MAX_WIDTH),
            ("max_position_embeddings", self.context_length, u32::MAX as usize),
            ("hidden_size", self.hidden_size, MAX_WIDTH),
            ("intermediate_size", self.intermediate_size, MAX_WIDTH),
            ("num_hidden_layers", self.layers.len(), MAX_COUNT),
            ("hidden_size_per_layer_input", self.extras.layer_input_width.max(1), MAX_WIDTH / MAX_COUNT),
        ];
        sizes.into_iter().try_for_each(|(name, size, limit)| check_size(name, size, limit))?;
        (0..self.layers.len()).try_for_each(|layer| self.check_layer(layer))?;
        let tower = self.tower().cloned().map(EncoderConfig::validated).transpose()?;
        let fits = |tower: EncoderConfig| {
            let rows =
                self.tiling().filter(|tiling| (tiling.token as usize) < self.vocab_size).map(Tiling::tokens);
            rows.is_some_and(|rows| tower.outputs() == rows * self.hidden_size)
        };
        ConfigError::unless_all_hold([
            (tower.is_none_or(fits), "image_token_id must be within the vocabulary"),
            (self.ropes.iter().all(Rope::is_usable), "the RoPE parameters must give finite frequencies"),
            (
                self.ropes.iter().all(|rope| rope.magnitude.is_finite()),
                "RoPE's attention_factor must be finite",
            ),
            ((0.0..f32::INFINITY).contains(&self.norm_epsilon), "rms_norm_eps must not be negative"),
            (self.attention_scale.is_finite(), "query_pre_attn_scalar must be positive"),
            (self.folded.logits.is_finite(), "logits_scaling must not be zero"),
            (
                self.extras.logit_cap.is_none_or(|cap| cap.is_normal() && cap > 0.0),
                "final_logit_softcapping must be positive",
            ),
        ])?;
        Ok(self)
    }

    /// Sequences longer than this take other RoPE frequencies, at all their positions.
    pub(crate) fn short_context(&self) -> usize {
        self.ropes.iter().find_map(|rope| Some(rope.long.as_ref()?.beyond)).unwrap_or(usize::MAX)
    }
}
