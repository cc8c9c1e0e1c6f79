//! What Granite's configurations add to Llama's.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::config::{ConfigError, Folded, ModelConfig, shown};

/// transformers 4 writes the first, and 5 the second.
const ATTENTION: [&str; 2] = ["attention", "full_attention"];

#[derive(Deserialize)]
pub(super) struct Multipliers {
    embedding_multiplier: Option<f32>,
    attention_multiplier: Option<f32>,
    residual_multiplier: Option<f32>,
    logits_scaling: Option<f32>,
}

impl Multipliers {
    pub fn apply(self, config: &mut ModelConfig) {
        config.embedding_scale = self.embedding_multiplier.unwrap_or(1.0);
        config.attention_scale = self.attention_multiplier.unwrap_or(config.attention_scale);
        config.folded = Folded {
            residual: self.residual_multiplier.unwrap_or(1.0),
            logits: self.logits_scaling.map_or(1.0, f32::recip),
        };
    }
}

/// Restates a hybrid's configuration as that of the dense model that it must be.
pub(super) fn restate_hybrid(config: &mut Map<String, Value>) -> Result<(), ConfigError> {
    if let Some(experts) = config.get("num_local_experts").filter(|count| count.as_u64() > Some(0)) {
        let name = format!("{experts} experts");
        return Err(ConfigError::unsupported("MLP", name, ["a dense one, with num_local_experts 0"]));
    }
    let kinds = config.remove("layer_types").or(config.remove("layers_block_type")).unwrap_or_default();
    // Without a list, every layer is Mamba's.
    let kinds = kinds.as_array().map_or(vec!["mamba".into()], |kinds| kinds.iter().map(shown).collect());
    if let Some(kind) = kinds.into_iter().find(|kind| !ATTENTION.contains(&kind.as_str())) {
        let name = if kind == "linear_attention" { "mamba".into() } else { kind };
        return Err(ConfigError::unsupported("layer type", name, ATTENTION));
    }
    config.insert("intermediate_size".into(), config["shared_intermediate_size"].clone());
    Ok(())
}
