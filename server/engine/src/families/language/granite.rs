//! Granite: a Llama with a factor each on embeddings, attention, residuals and logits.

use serde_json::{Map, Value, json};

use super::llama::LLAMA;
use super::{Biases, Family};
use crate::families::config::{ConfigError, Folded, ModelConfig, setting, shown};

/// transformers 4 writes the first, and 5 the second.
const ATTENTION: [&str; 2] = ["attention", "full_attention"];

pub(super) const GRANITE: Family = Family {
    model_type: "granite",
    class: "GraniteForCausalLM",
    gguf_architecture: "granite",
    defaults: || json!({"attention_multiplier": 1}),
    refine: apply_multipliers,
    ..LLAMA
};

/// Its layers may be Mamba's and its MLPs may have experts. Only models with neither are served.
pub(super) const GRANITE_HYBRID: Family = Family {
    model_type: "granitemoehybrid",
    class: "GraniteMoeHybridForCausalLM",
    gguf_architecture: "granitehybrid",
    defaults: || json!({"attention_multiplier": 1, "num_local_experts": 8, "shared_intermediate_size": 1024}),
    biases: Biases::ConfiguredForAttention,
    restate: restate_as_dense,
    refine: |saved, model| {
        if saved["position_embedding_type"] != "rope" {
            model.layers.iter_mut().for_each(|layer| layer.rope = None);
        }
        apply_multipliers(saved, model)
    },
    modules: &[
        ("shared_mlp.input_linear", &["mlp.gate_proj", "mlp.up_proj"]),
        ("shared_mlp.output_linear", &["mlp.down_proj"]),
    ],
    ..GRANITE
};

fn apply_multipliers(saved: &Value, model: &mut ModelConfig) -> Result<(), ConfigError> {
    let factor = |key| setting::<Option<f32>>(saved, key);
    model.embedding_scale = factor("embedding_multiplier")?.unwrap_or(1.0);
    model.attention_scale = factor("attention_multiplier")?.unwrap_or(model.attention_scale);
    model.folded = Folded {
        residual: factor("residual_multiplier")?.unwrap_or(1.0),
        logits: factor("logits_scaling")?.map_or(1.0, f32::recip),
    };
    Ok(())
}

fn restate_as_dense(config: &mut Map<String, Value>) -> Result<(), ConfigError> {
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
