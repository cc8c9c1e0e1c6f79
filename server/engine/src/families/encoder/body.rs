//! Reads an encoder's config.json as transformers 4 and 5 write it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{EncoderConfig, Family, OFFSET_BUCKETS, Pooling, Structure};
use crate::families::config::{Extras, MAX_COUNT, check_size, typed};
use crate::families::language::{FULL, QWEN3, SLIDING, entry, refuse_settings};
use crate::families::layers::LayerConfig;
use crate::families::rope::RopeSettings;
use crate::families::{Activation, ConfigError, Folded, ModelConfig, Role};

#[derive(Deserialize)]
struct Saved {
    vocab_size: usize,
    max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f32,
    hidden_act: String,
    type_vocab_size: usize,
    pad_token_id: Option<u32>,
}

/// ModernBERT's further keys.
#[derive(Deserialize)]
struct Modern {
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    local_attention: usize,
    global_attn_every_n_layers: NonZeroUsize,
    layer_types: Option<Vec<String>>,
    rope_parameters: Option<BTreeMap<String, Map<String, Value>>>,
}

/// The model as it is with no head and no other file: pooled by the mean, and normalised.
pub fn read(family: &Family, config: &Value) -> Result<EncoderConfig, ConfigError> {
    let (body, segments, padding) = if family.structure == Structure::Causal {
        (ModelConfig::of_family(&QWEN3, typed(config)?)?, 0, None)
    } else {
        let saved: Saved = typed(config)?;
        let padding = family.skips_padding.then(|| saved.pad_token_id.unwrap_or(1));
        if family.has_segments {
            check_size("type_vocab_size", saved.type_vocab_size, MAX_COUNT)?;
        }
        (saved.body(family, config)?, if family.has_segments { saved.type_vocab_size } else { 0 }, padding)
    };
    Ok(EncoderConfig {
        role: Role::Embedding,
        max_tokens: body.context_length,
        lowercase: false,
        normalises: true,
        prompts: BTreeMap::new(),
        default_prompt: None,
        pools_prompt: true,
        labels: Vec::new(),
        is_multi_label: false,
        body,
        segments,
        padding,
        norm_bias: family.structure == Structure::Classic || config["norm_bias"] == true,
        pooling: Pooling::Mean,
        head: Vec::new(),
        tiling: None,
    })
}

impl Saved {
    fn body(&self, family: &Family, config: &Value) -> Result<ModelConfig, ConfigError> {
        let harmless = [
            ("/is_decoder", json!(false)),
            ("/position_embedding_type", json!("absolute")),
            ("/relative_attention_num_buckets", json!(OFFSET_BUCKETS)),
            ("/rope_scaling", json!(null)),
        ];
        let is_read =
            |pointer| family.structure == Structure::Classic || pointer != "/position_embedding_type";
        refuse_settings(config, harmless.into_iter().filter(|&(pointer, _)| is_read(pointer)))?;
        check_size("num_hidden_layers", self.num_hidden_layers, MAX_COUNT)?;
        check_size("num_attention_heads", self.num_attention_heads, MAX_COUNT)?;
        let head_dim = self.hidden_size / self.num_attention_heads;
        check_size("hidden_size / num_attention_heads", head_dim, MAX_COUNT)?;
        let body = ModelConfig {
            architecture: family.model_type.into(),
            vocab_size: self.vocab_size,
            context_length: self.max_position_embeddings,
            hidden_size: self.hidden_size,
            intermediate_size: self.intermediate_size,
            query_heads: self.num_attention_heads,
            kv_heads: self.num_attention_heads,
            head_dim,
            layers: vec![LayerConfig::default(); self.num_hidden_layers],
            ropes: Vec::new(),
            norm_epsilon: self.layer_norm_eps,
            norm_offset: 0.0,
            qk_norm: false,
            output_norms: false,
            embedding_scale: 1.0,
            attention_scale: 1.0 / (head_dim as f32).sqrt(),
            activation: Activation::of_encoder(&self.hidden_act)?,
            qkv_bias: true,
            attention_output_bias: true,
            mlp_bias: true,
            tied_head: false,
            folded: Folded::default(),
            extras: Extras::default(),
            tower: None,
        };
        if family.structure == Structure::Modern {
            typed::<Modern>(config)?.apply(body, config)
        } else {
            Ok(body)
        }
    }
}

impl Modern {
    fn apply(self, body: ModelConfig, config: &Value) -> Result<ModelConfig, ConfigError> {
        let rope = |kind: &str, theta_key: &str| {
            let saved = self.rope_parameters.as_ref().and_then(|kinds| kinds.get(kind)).cloned();
            let theta = Some(&config[theta_key]).filter(|theta| !theta.is_null());
            let theta = theta.unwrap_or(&config["global_rope_theta"]);
            RopeSettings::new(saved.unwrap_or_default(), theta, body.context_length, &[])?
                .rope(body.head_dim, body.context_length)
        };
        let layer = |index: usize| {
            let slides = match self
                .layer_types
                .as_ref()
                .map(|kinds| entry("layer_types", kinds, index))
                .transpose()?
            {
                Some(kind) if kind == FULL || kind == SLIDING => kind == SLIDING,
                Some(kind) => return Err(ConfigError::unsupported("layer type", kind, [FULL, SLIDING])),
                None => index % self.global_attn_every_n_layers != 0,
            };
            Ok(LayerConfig {
                window: slides.then_some(self.local_attention / 2 + 1),
                rope: Some(slides.into()),
                ..LayerConfig::default()
            })
        };
        Ok(ModelConfig {
            ropes: vec![rope(FULL, "global_rope_theta")?, rope(SLIDING, "local_rope_theta")?],
            layers: (0..body.layers.len()).map(layer).collect::<Result<_, _>>()?,
            qkv_bias: self.attention_bias,
            attention_output_bias: self.attention_bias,
            mlp_bias: self.mlp_bias,
            ..body
        })
    }
}
