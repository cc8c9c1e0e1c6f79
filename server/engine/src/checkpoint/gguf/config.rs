//! Restates a GGUF file's metadata as the config.json that it was converted from.

use serde_json::{Map, Value, json};

use super::GgufHeader;
use super::families::Keys;
use crate::families::{ConfigError, FULL, Family, ModelConfig, SLIDING, shown};

const REQUIRED: [(&str, &str); 6] = [
    ("context_length", "max_position_embeddings"),
    ("embedding_length", "hidden_size"),
    ("feed_forward_length", "intermediate_size"),
    ("block_count", "num_hidden_layers"),
    ("attention.head_count", "num_attention_heads"),
    ("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
];
/// An omitted one is null, not the family's default.
const NULLABLE: [(&str, &str); 4] = [
    ("attention.head_count_kv", "num_key_value_heads"),
    ("attention.key_length", "head_dim"),
    ("attention.sliding_window", "sliding_window"),
    ("attention.causal", "is_causal"),
];
const OPTIONAL: [(&str, &str); 3] = [
    ("rope.freq_base", "rope_theta"),
    ("rope.freq_base_swa", "rope_local_base_freq"),
    ("attention.sliding_window_pattern", "sliding_window_pattern"),
];
const ROPE_SCALING: [(&str, &str); 5] = [
    ("rope.scaling.type", "rope_type"),
    ("rope.scaling.factor", "factor"),
    ("rope.scaling.original_context_length", "original_max_position_embeddings"),
    ("rope.scaling.yarn_beta_fast", "beta_fast"),
    ("rope.scaling.yarn_beta_slow", "beta_slow"),
];
const WHOLE_HEADS: [&str; 2] = ["attention.value_length", "rope.dimension_count"];
const HARMLESS: [&str; 2] = ["vocab_size", "rope.scaling.finetuned"];

impl GgufHeader {
    /// The model's shape. Only [`Gguf::config`](super::Gguf::config) is fit to pack with, since a tensor
    /// may scale the RoPE frequencies.
    pub fn outline(&self) -> Result<ModelConfig, ConfigError> {
        if let Some(parts) = self.metadata.get("split.count").filter(|parts| parts.as_u64() > Some(1)) {
            let problem = format!("it is one of {parts} parts; join them with llama-gguf-split --merge");
            return Err(ConfigError::Inconsistent(problem));
        }
        let family = self.family()?;
        let prefix = format!("{}.", family.gguf_architecture);
        let own = self
            .metadata
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?.into(), value.clone())));
        let mut keys = Keys { header: self, settings: own.collect(), config: Map::new() };
        keys.restate_common(&prefix)?;
        keys.restate_own(family)?;
        let Keys { settings, config, .. } = keys;
        let mut config = ModelConfig::of_family(family, config)?;
        refuse_unknown(&prefix, &settings, config.head_dim)?;

        let has = |part: &str| self.tensors.keys().any(|name| name.ends_with(part));
        config.tied_head = !self.tensors.contains_key("output.weight");
        config.qkv_bias = has(".attn_q.bias");
        config.attention_output_bias = has(".attn_output.bias");
        config.mlp_bias = has(".ffn_down.bias");
        // The converter has added the offset to the gains.
        config.norm_offset = 0.0;
        // Granite's files use this key to switch RoPE off.
        if family.model_type.starts_with("granite")
            && settings.get("rope.scaling.finetuned") == Some(&json!(false))
        {
            config.layers.iter_mut().for_each(|layer| layer.rope = None);
        }
        config.validated()
    }

    pub(super) fn family(&self) -> Result<&'static Family, ConfigError> {
        let name =
            self.metadata.get("general.architecture").ok_or_else(|| missing("general.architecture"))?;
        Family::of_gguf(&shown(name))
    }
}

impl Keys<'_> {
    fn restate_common(&mut self, prefix: &str) -> Result<(), ConfigError> {
        if let Some((key, _)) = REQUIRED.iter().find(|(key, _)| !self.settings.contains_key(*key)) {
            return Err(missing(&format!("{prefix}{key}")));
        }
        self.rename(&ROPE_SCALING);
        let mut scaling = std::mem::take(&mut self.config);
        if !scaling.is_empty() && *scaling.entry("rope_type").or_insert("linear".into()) != "none" {
            self.set("rope_scaling", scaling);
        }
        NULLABLE.iter().for_each(|(_, key)| self.set(key, Value::Null));
        self.rename(&[&REQUIRED[..], &NULLABLE, &OPTIONAL].concat());
        if self.config["sliding_window"].is_null() {
            self.set("sliding_window_pattern", 1);
        } else if let Some(Value::Array(slides)) = self.config.get("sliding_window_pattern").cloned() {
            self.set("sliding_window_pattern", Value::Null);
            let kind = |slides: &Value| if *slides == true { SLIDING } else { FULL };
            self.set("layer_types", Value::from_iter(slides.iter().map(kind)));
        }
        let embedding =
            self.header.tensors.get("token_embd.weight").ok_or_else(|| missing("token_embd.weight"))?;
        self.set("vocab_size", json!(embedding.shape.dims().first()));
        Ok(())
    }
}

/// A key that was not restated may change the mathematics, unless it is switched off.
fn refuse_unknown(prefix: &str, settings: &Map<String, Value>, head_dim: usize) -> Result<(), ConfigError> {
    for (key, value) in settings {
        let is_harmless = if WHOLE_HEADS.contains(&key.as_str()) {
            *value == head_dim
        } else {
            HARMLESS.contains(&key.as_str()) || *value == 0.0 || *value == false
        };
        if !is_harmless {
            return Err(ConfigError::setting(&format!("{prefix}{key}"), value));
        }
    }
    Ok(())
}

fn missing(key: &str) -> ConfigError {
    ConfigError::Inconsistent(format!("it has no {key}"))
}
