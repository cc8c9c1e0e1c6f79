//! Gemma 4: its last layers read the keys and values of earlier ones, and each layer looks the token up again.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama::GEMMA3;
use super::transformers::{list_layers, refuse_settings};
use super::{FULL, Family, SLIDING, Wrapper};
use crate::families::config::{ConfigError, MAX_COUNT, ModelConfig, check_size, setting, typed};
use crate::families::rope::{PROPORTIONAL, RopeSettings};
use crate::families::{Heads, Mixer};

const PATTERN: usize = 6;

pub(super) const GEMMA4: Family = Family {
    model_type: "gemma4_text",
    class: "Gemma4ForCausalLM",
    gguf_architecture: "gemma4",
    defaults: || {
        json!({
            "vocab_size": 262_144, "max_position_embeddings": 131_072, "hidden_size": 2304,
            "intermediate_size": 9216, "num_hidden_layers": 30, "num_attention_heads": 8,
            "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512, "sliding_window": 512,
            "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "num_kv_shared_layers": 0,
            "vocab_size_per_layer_input": 262_144, "hidden_size_per_layer_input": 256, "use_double_wide_mlp": false,
        })
    },
    norm_offset: 0.0,
    rope_extras: &[PROPORTIONAL],
    restate,
    refine,
    wrappers: &[Wrapper { model_type: "gemma4", class: "Gemma4ForConditionalGeneration" }],
    unused: &["model.vision_tower.", "model.embed_vision.", "model.audio_tower.", "model.embed_audio."],
    ..GEMMA3
};

#[derive(Deserialize)]
struct Saved {
    global_head_dim: usize,
    /// `per_layer_config`, by the layer's number.
    own_heads: Option<BTreeMap<String, OwnHeads>>,
    logit_cap: Option<f32>,
    num_kv_shared_layers: usize,
    use_double_wide_mlp: bool,
    hidden_size_per_layer_input: Option<usize>,
    vocab_size_per_layer_input: usize,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct OwnHeads {
    head_dim: Option<usize>,
    num_key_value_heads: Option<usize>,
}

fn restate(config: &mut Map<String, Value>) -> Result<(), ConfigError> {
    if config.get("enable_moe_block") == Some(&json!(true)) {
        return Err(ConfigError::unsupported("MLP", "experts", ["a dense one, with enable_moe_block false"]));
    }
    // Other families refuse these two.
    for (key, name) in [("per_layer_config", "own_heads"), ("final_logit_softcapping", "logit_cap")] {
        let value = config.remove(key).unwrap_or_default();
        config.insert(name.into(), value);
    }
    config.retain(|key, value| key != "use_bidirectional_attention" || value != "vision");
    if config.get("rope_parameters").is_none_or(Value::is_null) {
        let full = json!({"rope_type": PROPORTIONAL, "partial_rotary_factor": 0.25, "rope_theta": 1_000_000});
        config.insert("rope_parameters".into(), json!({FULL: full, SLIDING: {"rope_theta": 10_000}}));
    }
    list_layers(config, |index| if (index + 1) % PATTERN == 0 { FULL } else { SLIDING })?;
    if let Some(last) = config["layer_types"]
        .as_array_mut()
        .and_then(|kinds| kinds.last_mut())
        .filter(|last| *last == SLIDING)
    {
        *last = FULL.into();
    }
    Ok(())
}

fn refine(config: &Value, model: &mut ModelConfig) -> Result<(), ConfigError> {
    refuse_settings(config, [("/attention_k_eq_v", json!(false))])?;
    let saved: Saved = typed(config)?;
    model.embedding_scale = (model.hidden_size as f32).sqrt();
    model.attention_scale = 1.0;
    model.extras.value_norm = true;
    model.extras.layer_scalars = true;
    model.extras.logit_cap = saved.logit_cap;
    model.extras.layer_input_width = saved.hidden_size_per_layer_input.unwrap_or(0);
    if model.extras.layer_input_width > 0 && saved.vocab_size_per_layer_input != model.vocab_size {
        return Err(ConfigError::setting(
            "vocab_size_per_layer_input",
            &saved.vocab_size_per_layer_input.into(),
        ));
    }

    let usual = model.usual_heads();
    for (index, layer) in model.layers.iter_mut().enumerate() {
        let own = match &saved.own_heads {
            Some(layers) => {
                layers.iter().find(|(number, _)| number.parse() == Ok(index)).map(|(_, own)| *own)
            }
            None => layer
                .window
                .is_none()
                .then_some(OwnHeads { head_dim: Some(saved.global_head_dim), ..OwnHeads::default() }),
        };
        let OwnHeads { head_dim, num_key_value_heads } = own.unwrap_or_default();
        let heads = Heads {
            dim: head_dim.unwrap_or(usual.dim),
            kv: num_key_value_heads.unwrap_or(usual.kv),
            ..usual
        };
        layer.heads = Some(heads).filter(|heads| *heads != usual);
    }
    let global_dim = model.heads(model.layers.len() - 1).dim;
    check_size("global_head_dim", global_dim, MAX_COUNT)?;
    let full = setting::<Option<_>>(&config["rope_parameters"], FULL)?.unwrap_or_default();
    model.ropes[0] =
        RopeSettings::new(full, &config["rope_theta"], model.context_length, GEMMA4.rope_extras)?
            .rope(global_dim, model.context_length)?;
    share_keys(&saved, model)
}

/// Each of the last layers reads the last layer of its kind that has keys of its own.
fn share_keys(saved: &Saved, model: &mut ModelConfig) -> Result<(), ConfigError> {
    let first_shared = model.layers.len().saturating_sub(saved.num_kv_shared_layers);
    let (owners, sharers) = model.layers.split_at_mut(first_shared);
    for layer in sharers {
        let problem = "num_kv_shared_layers leaves a kind of layer with no keys to read";
        let owner = owners.iter().rposition(|owner| owner.window == layer.window);
        layer.mixer =
            Mixer::SharedAttention { owner: owner.ok_or(ConfigError::Inconsistent(problem.into()))? };
        layer.intermediate_size =
            saved.use_double_wide_mlp.then_some(model.intermediate_size.saturating_mul(2));
    }
    Ok(())
}
