//! Phi-3 and Phi-4-mini: a Llama with fused matrices, whose RoPE turns part of a head and slows in long sequences.

use serde_json::{Map, Value, json};

use super::llama::LLAMA;
use super::{Biases, Family, Windows};
use crate::families::ConfigError;
use crate::families::rope::{LONG, PARTIAL};

pub(super) const PHI3: Family = Family {
    model_type: "phi3",
    class: "Phi3ForCausalLM",
    gguf_architecture: "phi3",
    gguf_interleaves_heads: false,
    defaults: || {
        json!({
            "vocab_size": 32_064, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
            "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5,
        })
    },
    biases: Biases::Never,
    windows: Windows::All,
    rope_extras: &[PARTIAL, LONG],
    restate,
    modules: &[
        ("self_attn.qkv_proj", &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
        ("mlp.gate_up_proj", &["mlp.gate_proj", "mlp.up_proj"]),
    ],
    ..LLAMA
};

fn restate(config: &mut Map<String, Value>) -> Result<(), ConfigError> {
    // The published models name their own copy of the class that transformers has.
    let class = config.get("auto_map").and_then(|classes| classes["AutoModelForCausalLM"].as_str());
    if class.is_some_and(|class| class.ends_with("modeling_phi3.Phi3ForCausalLM")) {
        config.remove("auto_map");
    }
    let ropes =
        config.iter_mut().filter(|(key, _)| ["rope_parameters", "rope_scaling"].contains(&key.as_str()));
    for (key, name) in ropes.filter_map(|(_, rope)| rope.as_object_mut()).flatten() {
        if key.ends_with("type") && (name == "su" || name == "yarn") {
            *name = LONG.into();
        }
    }
    Ok(())
}
