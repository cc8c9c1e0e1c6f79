//! The families of language models. Each is stated as its differences from another.

mod gemma4;
mod granite;
mod lfm2;
mod llama;
mod phi3;
mod qwen3_5;
mod smolvlm;
mod transformers;

use serde_json::{Map, Value};

pub(super) use self::llama::QWEN3;
pub(crate) use self::transformers::{FULL, SLIDING};
pub(super) use self::transformers::{entry, refuse_settings};
use super::{ConfigError, EncoderConfig, Mixer, ModelConfig};

pub(crate) struct Family {
    pub model_type: &'static str,
    /// The transformers class that generates text.
    pub class: &'static str,
    /// Empty if no one GGUF file holds such a model.
    pub gguf_architecture: &'static str,
    /// ggml rotates neighbouring dimensions, so its files order the rows of Q and K differently.
    pub gguf_interleaves_heads: bool,
    /// The values that transformers gives to omitted keys, where they are not Llama's.
    pub defaults: fn() -> Value,
    /// The key that names the activation.
    pub activation_key: &'static str,
    pub biases: Biases,
    pub windows: Windows,
    pub qk_norm: bool,
    /// Added to each stored gain of a norm.
    pub norm_offset: f32,
    /// Each block's output is normalised.
    pub output_norms: bool,
    /// `no_rope_layers` applies.
    pub skips_rope: bool,
    /// The types and keys of RoPE that only some families take.
    pub rope_extras: &'static [&'static str],
    pub recurrent: Option<Recurrent>,
    /// Puts a configuration into Llama's words, before it is read.
    pub restate: fn(&mut Map<String, Value>) -> Result<(), ConfigError>,
    /// Adds what Llama's words cannot say.
    pub refine: fn(&Value, &mut ModelConfig) -> Result<(), ConfigError>,
    pub modules: &'static [Module],
    pub wrappers: &'static [Wrapper],
    /// How the names of the tensors begin that text does not need.
    pub unused: &'static [&'static str],
    pub tower: Option<ReadTower>,
}

/// From the whole of config.json, for the text model that has been read from it.
type ReadTower = fn(&Value, &ModelConfig) -> Result<EncoderConfig, ConfigError>;

/// A stored module, and what it holds under Llama's names, in the order of its rows.
pub(crate) type Module = (&'static str, &'static [&'static str]);

/// The layers that are not attention.
pub(crate) struct Recurrent {
    /// In `layer_types`.
    pub name: &'static str,
    pub read: fn(&Value) -> Result<Mixer, ConfigError>,
}

/// A model that holds this one as its `text_config`, beside towers for images or sound.
pub(crate) struct Wrapper {
    pub model_type: &'static str,
    pub class: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Biases {
    Never,
    /// `attention_bias` and `mlp_bias` apply.
    Configured,
    /// Only `attention_bias` applies.
    ConfiguredForAttention,
    /// Q, K and V have one, and nothing else does.
    Qkv,
}

/// Which layers have a sliding window, unless `layer_types` says.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Windows {
    Never,
    /// All, if there is a `sliding_window`.
    All,
    /// With `use_sliding_window`, those from `max_window_layers` on.
    LastLayers,
    /// With `use_sliding_window`, those without RoPE.
    WithoutRope,
    /// All but every `sliding_window_pattern`th. They have a RoPE of their own.
    Pattern,
}

static FAMILIES: [Family; 12] = [
    llama::LLAMA,
    llama::QWEN2,
    llama::QWEN3,
    llama::SMOLLM3,
    llama::GEMMA3,
    granite::GRANITE,
    granite::GRANITE_HYBRID,
    lfm2::LFM2,
    qwen3_5::QWEN3_5,
    gemma4::GEMMA4,
    phi3::PHI3,
    smolvlm::SMOLVLM,
];

impl Family {
    pub fn of_gguf(name: &str) -> Result<&'static Self, ConfigError> {
        Self::find(name, |family| {
            Vec::from_iter(Some(family.gguf_architecture).filter(|name| !name.is_empty()))
        })
    }

    fn of_type(name: &str) -> Result<&'static Self, ConfigError> {
        Self::find(name, |family| {
            [family.model_type]
                .into_iter()
                .chain(family.wrappers.iter().map(|outer| outer.model_type))
                .collect()
        })
    }

    fn of_class(name: &str) -> Result<&'static Self, ConfigError> {
        Self::find(name, |family| {
            [family.class].into_iter().chain(family.wrappers.iter().map(|outer| outer.class)).collect()
        })
    }

    fn find(name: &str, labels: fn(&Self) -> Vec<&'static str>) -> Result<&'static Self, ConfigError> {
        let is_named = |family: &&Self| labels(family).iter().any(|label| label.eq_ignore_ascii_case(name));
        let unsupported = || ConfigError::unsupported("architecture", name, FAMILIES.iter().flat_map(labels));
        FAMILIES.iter().find(is_named).ok_or_else(unsupported)
    }
}

impl ModelConfig {
    /// `None` for most encoders.
    pub(crate) fn family(&self) -> Option<&'static Family> {
        FAMILIES.iter().find(|family| family.model_type == self.architecture)
    }

    /// Whether the stored gains already have the offset that their family adds, as in Gemma's GGUF files.
    pub(crate) fn has_shifted_gains(&self) -> bool {
        self.family().is_some_and(|family| family.norm_offset != self.norm_offset)
    }
}
