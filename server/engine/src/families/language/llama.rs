//! Llama, and the families that differ from it in a few switches.

use serde_json::json;

use super::{Biases, Family, Windows};
use crate::families::config::setting;

pub(super) const LLAMA: Family = Family {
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
    norm_offset: 0.0,
    output_norms: false,
    skips_rope: false,
    rope_extras: &[],
    recurrent: None,
    restate: |_| Ok(()),
    refine: |_, _| Ok(()),
    modules: &[],
    wrappers: &[],
    unused: &[],
    tower: None,
};

pub(super) const QWEN2: Family = Family {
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

pub(crate) const QWEN3: Family = Family {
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

pub(super) const SMOLLM3: Family = Family {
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

pub(super) const GEMMA3: Family = Family {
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
    norm_offset: 1.0,
    output_norms: true,
    refine: |saved, model| {
        let scalar: Option<f32> = setting(saved, "query_pre_attn_scalar")?;
        model.attention_scale = 1.0 / scalar.unwrap_or(model.head_dim as f32).sqrt();
        model.embedding_scale = (model.hidden_size as f32).sqrt();
        Ok(())
    },
    ..LLAMA
};
