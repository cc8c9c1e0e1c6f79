//! The shape and mathematics of a decoder. Model families differ only in this data.
//!
//! A pack's header stores these types, so a new field needs a serde default.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tealight_kernels::Attention;

use super::{Activation, FAMILIES, Family};

/// Far above any real model, and low enough that no size computed from them overflows.
pub(super) const MAX_WIDTH: usize = 1 << 21;
pub(super) const MAX_COUNT: usize = 1 << 10;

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
    #[serde(default, skip_serializing_if = "Folded::is_nothing")]
    pub(crate) folded: Folded,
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
    fn is_nothing(&self) -> bool {
        *self == Self::default()
    }

    pub fn factor(&self, tensor: &str) -> f32 {
        match tensor {
            "model.norm.weight" => self.logits,
            _ if tensor.contains(".o_proj.") || tensor.contains(".down_proj.") => self.residual,
            _ => 1.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LayerConfig {
    /// How many positions a token sees, its own included. `None` is all of them.
    pub window: Option<usize>,
    /// An index into `ropes`, or `None` for a layer without position embedding.
    pub rope: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rope {
    /// Radians per position, for each pair of a head's dimensions.
    pub frequencies: Vec<f32>,
    /// Multiplies the sines and cosines.
    pub magnitude: f32,
}

impl Rope {
    /// Writes the cosines of a position's angles, and then their sines.
    pub fn write_turns(&self, position: usize, turns: &mut [f32]) {
        let (cosines, sines) = turns.split_at_mut(self.frequencies.len());
        for ((frequency, cosine), sine) in self.frequencies.iter().zip(cosines).zip(sines) {
            // The angle is rounded to f32, as it was in training.
            let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
            (*cosine, *sine) = (cos as f32 * self.magnitude, sin as f32 * self.magnitude);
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

impl ModelConfig {
    /// Whether the stored gains already have the offset that their family adds, as in Gemma's GGUF files.
    pub(crate) fn has_shifted_gains(&self) -> bool {
        let is_gemma = |family: &Family| family.gemma_norms && family.model_type == self.architecture;
        self.norm_offset == 0.0 && FAMILIES.iter().any(is_gemma)
    }

    pub(crate) fn attention(&self, layer: usize) -> Attention {
        let (query_heads, scale) = (self.query_heads, self.attention_scale);
        Attention { layer, query_heads, scale, window: self.layers[layer].window }
    }

    pub(crate) fn query_width(&self) -> usize {
        self.query_heads * self.head_dim
    }

    pub(crate) fn kv_width(&self) -> usize {
        self.kv_heads * self.head_dim
    }

    pub(crate) fn qkv_width(&self) -> usize {
        self.query_width() + 2 * self.kv_width()
    }

    /// Checks everything that the decoder relies on.
    pub(crate) fn validated(self) -> Result<Self, ConfigError> {
        self.check_sizes()?;
        match self.broken_rule() {
            Some(rule) => Err(ConfigError::Inconsistent(rule.into())),
            None => Ok(self),
        }
    }

    fn check_sizes(&self) -> Result<(), ConfigError> {
        let sizes = [
            ("vocab_size", self.vocab_size, MAX_WIDTH),
            ("max_position_embeddings", self.context_length, u32::MAX as usize),
            ("hidden_size", self.hidden_size, MAX_WIDTH),
            ("intermediate_size", self.intermediate_size, MAX_WIDTH),
            ("num_hidden_layers", self.layers.len(), MAX_COUNT),
            ("num_attention_heads", self.query_heads, MAX_COUNT),
            ("num_key_value_heads", self.kv_heads, MAX_COUNT),
            ("head_dim", self.head_dim, MAX_COUNT),
        ];
        sizes.into_iter().try_for_each(|(name, size, limit)| check_size(name, size, limit))
    }

    fn broken_rule(&self) -> Option<&'static str> {
        let rope_exists = |layer: &LayerConfig| layer.rope.is_none_or(|index| index < self.ropes.len());
        let rules = [
            (
                self.query_heads.is_multiple_of(self.kv_heads),
                "num_attention_heads must be a multiple of num_key_value_heads",
            ),
            (
                self.ropes.iter().all(|rope| 2 * rope.frequencies.len() == self.head_dim),
                "RoPE must rotate the whole of a head, so head_dim must be even",
            ),
            (
                self.ropes.iter().flat_map(|rope| &rope.frequencies).all(|frequency| frequency.is_finite()),
                "the RoPE parameters must give finite frequencies",
            ),
            (
                self.ropes.iter().all(|rope| rope.magnitude.is_finite()),
                "RoPE's attention_factor must be finite",
            ),
            ((0.0..f32::INFINITY).contains(&self.norm_epsilon), "rms_norm_eps must not be negative"),
            (self.attention_scale.is_finite(), "query_pre_attn_scalar must be positive"),
            (self.folded.logits.is_finite(), "logits_scaling must not be zero"),
            (self.layers.iter().all(rope_exists), "a layer names a RoPE that does not exist"),
            (self.layers.iter().all(|layer| layer.window != Some(0)), "sliding_window must be at least 1"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule)
    }
}
