//! The model families: what sets each apart, beyond the values in its config.json. These are the language models,
//! and `encoder/` has the others.

mod activation;
mod config;
mod design;
mod encoder;
mod granite;
mod rope;
mod transformers;

use serde_json::{Value, json};

pub(crate) use self::activation::Activation;
pub use self::config::{ConfigError, ModelConfig};
pub(crate) use self::config::{Folded, Rope, shown};
pub use self::design::{Design, DesignError, Role};
pub use self::encoder::EncoderConfig;
pub(crate) use self::encoder::{HeadStep, OFFSET_BUCKETS, Pooling, Structure, offset_bucket};

pub(crate) struct Family {
    pub model_type: &'static str,
    /// The transformers class that generates text.
    pub class: &'static str,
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
    /// Gains are stored less one, each block's output is normalised, and embeddings are scaled up.
    pub gemma_norms: bool,
    /// `no_rope_layers` applies.
    pub skips_rope: bool,
    /// Embeddings, attention, residuals and logits each have a factor in the configuration.
    pub multipliers: bool,
    /// Its layers may be Mamba's and its MLPs may have experts. Only models with neither are served.
    pub hybrid: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Biases {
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
    /// With `use_sliding_window`, those from `max_window_layers` on.
    LastLayers,
    /// With `use_sliding_window`, those without RoPE.
    WithoutRope,
    /// All but every `sliding_window_pattern`th. They have a RoPE of their own.
    Pattern,
}

const LLAMA: Family = Family {
    model_type: "llama",
    class: "LlamaForCausalLM",
    gguf_architecture: "llama",
    gguf_interleaves_heads: true,
    defaults: || {
        json!({
            "vocab_size": 32_000, "max_position_embeddings": 2048, "hidden_size": 4096,
            "intermediate_size": 11_008, "num_hidden_layers": 32, "num_attention_heads": 32,
            "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 10_000,
        })
    },
    activation_key: "hidden_act",
    biases: Biases::Configured,
    windows: Windows::Never,
    qk_norm: false,
    gemma_norms: false,
    skips_rope: false,
    multipliers: false,
    hybrid: false,
};

const QWEN2: Family = Family {
    model_type: "qwen2",
    class: "Qwen2ForCausalLM",
    gguf_architecture: "qwen2",
    gguf_interleaves_heads: false,
    defaults: || {
        json!({
            "vocab_size": 151_936, "max_position_embeddings": 32_768, "intermediate_size": 22_016,
            "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28,
        })
    },
    biases: Biases::Qkv,
    windows: Windows::LastLayers,
    ..LLAMA
};

const QWEN3: Family = Family {
    model_type: "qwen3",
    class: "Qwen3ForCausalLM",
    gguf_architecture: "qwen3",
    defaults: || {
        let mut defaults = (QWEN2.defaults)();
        defaults["head_dim"] = json!(128);
        defaults
    },
    biases: Biases::ConfiguredForAttention,
    qk_norm: true,
    ..QWEN2
};

const SMOLLM3: Family = Family {
    model_type: "smollm3",
    class: "SmolLM3ForCausalLM",
    gguf_architecture: "smollm3",
    defaults: || {
        json!({
            "vocab_size": 128_256, "max_position_embeddings": 32_768, "hidden_size": 2048,
            "num_hidden_layers": 36, "num_attention_heads": 16, "num_key_value_heads": 4,
            "rope_theta": 2_000_000, "no_rope_layer_interval": 4, "tie_word_embeddings": true,
        })
    },
    windows: Windows::WithoutRope,
    skips_rope: true,
    ..LLAMA
};

const GEMMA3: Family = Family {
    model_type: "gemma3_text",
    class: "Gemma3ForCausalLM",
    gguf_architecture: "gemma3",
    gguf_interleaves_heads: false,
    defaults: || {
        json!({
            "vocab_size": 262_208, "max_position_embeddings": 131_072, "hidden_size": 2304,
            "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
            "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
            "hidden_activation": "gelu_pytorch_tanh", "rope_theta": 1_000_000, "rope_local_base_freq": 10_000,
            "sliding_window": 4096, "sliding_window_pattern": 6, "tie_word_embeddings": true,
        })
    },
    activation_key: "hidden_activation",
    biases: Biases::ConfiguredForAttention,
    windows: Windows::Pattern,
    qk_norm: true,
    gemma_norms: true,
    ..LLAMA
};

const GRANITE: Family = Family {
    model_type: "granite",
    class: "GraniteForCausalLM",
    gguf_architecture: "granite",
    defaults: || json!({"attention_multiplier": 1}),
    multipliers: true,
    ..LLAMA
};

const GRANITE_HYBRID: Family = Family {
    model_type: "granitemoehybrid",
    class: "GraniteMoeHybridForCausalLM",
    gguf_architecture: "granitehybrid",
    defaults: || json!({"attention_multiplier": 1, "num_local_experts": 8, "shared_intermediate_size": 1024}),
    biases: Biases::ConfiguredForAttention,
    hybrid: true,
    ..GRANITE
};

static FAMILIES: [Family; 7] = [LLAMA, QWEN2, QWEN3, SMOLLM3, GEMMA3, GRANITE, GRANITE_HYBRID];

impl Family {
    /// The family whose `label` is `name`.
    pub fn find(name: &str, label: fn(&Self) -> &'static str) -> Result<&'static Self, ConfigError> {
        let family = FAMILIES.iter().find(|family| label(family).eq_ignore_ascii_case(name));
        family.ok_or_else(|| ConfigError::unsupported("architecture", name, FAMILIES.iter().map(label)))
    }
}

/// Gives each key that `config` omits the value of the first of `defaults` that has one.
fn fill_in(config: &mut serde_json::Map<String, Value>, defaults: [Value; 2]) {
    for (key, value) in defaults.iter().filter_map(Value::as_object).flatten() {
        config.entry(key).or_insert_with(|| value.clone());
    }
}
