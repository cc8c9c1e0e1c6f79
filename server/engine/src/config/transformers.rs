//! Reads config.json as transformers writes it.

use serde::Deserialize;

use super::{Activation, ConfigError, LayerConfig, MAX_COUNT, ModelConfig, Rope};

#[derive(Deserialize)]
struct Llama {
    vocab_size: usize,
    max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    rms_norm_eps: f32,
    rope_theta: f32,
    #[serde(default)]
    tie_word_embeddings: bool,
}

impl ModelConfig {
    pub fn from_json(config_json: &str) -> Result<Self, ConfigError> {
        let json: serde_json::Value = serde_json::from_str(config_json)?;
        let unsupported = |what, name: &serde_json::Value, supported: &str| ConfigError::Unsupported {
            what,
            name: name.as_str().map_or_else(|| name.to_string(), str::to_owned),
            supported: supported.into(),
        };
        if json["model_type"] != "llama" {
            return Err(unsupported("architecture", &json["model_type"], "llama"));
        }
        if !json["rope_scaling"].is_null() {
            return Err(unsupported("RoPE type", &json["rope_scaling"], "default"));
        }
        let llama = Llama::deserialize(&json)?;
        let head_dim = llama.head_dim.unwrap_or(llama.hidden_size / llama.num_attention_heads.max(1));
        let frequency = |pair| 1.0 / llama.rope_theta.powf((2 * pair) as f32 / head_dim as f32);
        Self {
            architecture: "llama".into(),
            vocab_size: llama.vocab_size,
            context_length: llama.max_position_embeddings,
            hidden_size: llama.hidden_size,
            intermediate_size: llama.intermediate_size,
            query_heads: llama.num_attention_heads,
            kv_heads: llama.num_key_value_heads.unwrap_or(llama.num_attention_heads),
            head_dim,
            layers: vec![
                LayerConfig { window: None, rope: Some(0) };
                llama.num_hidden_layers.min(MAX_COUNT + 1)
            ],
            ropes: vec![Rope {
                frequencies: (0..head_dim.min(MAX_COUNT) / 2).map(frequency).collect(),
                magnitude: 1.0,
            }],
            norm_epsilon: llama.rms_norm_eps,
            norm_offset: 0.0,
            qk_norm: false,
            output_norms: false,
            embedding_scale: 1.0,
            attention_scale: 1.0 / (head_dim as f32).sqrt(),
            activation: Activation::Silu,
            qkv_bias: json["attention_bias"] == true,
            attention_output_bias: json["attention_bias"] == true,
            mlp_bias: json["mlp_bias"] == true,
            tied_head: llama.tie_word_embeddings,
        }
        .validated()
    }
}
