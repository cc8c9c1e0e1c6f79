//! LFM2 and 2.5: most layers mix tokens by a short gated convolution.

use serde_json::{Map, Value, json};

use super::llama::LLAMA;
use super::transformers::list_layers;
use super::{Biases, FULL, Family, Recurrent, Wrapper};
use crate::families::Mixer;
use crate::families::config::{ConfigError, MAX_WIDTH, check_size, setting};

const CONVOLUTION: &str = "conv";

pub(super) const LFM2: Family = Family {
    model_type: "lfm2",
    class: "Lfm2ForCausalLM",
    gguf_architecture: "lfm2",
    gguf_interleaves_heads: false,
    defaults: || {
        json!({
            "vocab_size": 65_536, "max_position_embeddings": 128_000, "hidden_size": 2560,
            "intermediate_size": 12_288, "num_key_value_heads": 8, "norm_eps": 1e-5, "rope_theta": 1_000_000,
            "tie_word_embeddings": true, "conv_bias": false, "conv_L_cache": 3, "block_multiple_of": 256,
            "block_ffn_dim_multiplier": 1, "block_auto_adjust_ff_dim": true,
        })
    },
    biases: Biases::Never,
    qk_norm: true,
    recurrent: Some(Recurrent {
        name: CONVOLUTION,
        read: |saved| {
            Ok(Mixer::Convolution {
                taps: setting(saved, "conv_L_cache")?,
                bias: setting(saved, "conv_bias")?,
            })
        },
    }),
    restate,
    modules: &[
        ("operator_norm", &["input_layernorm"]),
        ("ffn_norm", &["post_attention_layernorm"]),
        ("self_attn.out_proj", &["self_attn.o_proj"]),
        ("q_layernorm", &["q_norm"]),
        ("k_layernorm", &["k_norm"]),
        ("feed_forward.w1", &["mlp.gate_proj"]),
        ("feed_forward.w3", &["mlp.up_proj"]),
        ("feed_forward.w2", &["mlp.down_proj"]),
        ("model.embedding_norm", &["model.norm"]),
    ],
    wrappers: &[Wrapper { model_type: "lfm2_vl", class: "Lfm2VlForConditionalGeneration" }],
    unused: &["model.vision_tower.", "model.multi_modal_projector."],
    ..LLAMA
};

fn restate(config: &mut Map<String, Value>) -> Result<(), ConfigError> {
    let renamed = [
        ("norm_eps", "rms_norm_eps"),
        ("tie_embedding", "tie_word_embeddings"),
        ("block_ff_dim", "intermediate_size"),
    ];
    for (own, usual) in renamed {
        if let Some(value) = config.remove(own) {
            config.insert(usual.into(), value);
        }
    }
    config.insert("hidden_act".into(), "silu".into());
    let saved = Value::Object(config.clone());
    config.insert("intermediate_size".into(), mlp_width(&saved)?.into());
    let attends: Option<Vec<usize>> = setting(&saved, "full_attn_idxs")?;
    list_layers(config, |index| {
        if attends.as_ref().is_none_or(|all| all.contains(&index)) { FULL } else { CONVOLUTION }
    })
}

fn mlp_width(saved: &Value) -> Result<usize, ConfigError> {
    let stated = setting(saved, "intermediate_size")?;
    check_size("intermediate_size", stated, MAX_WIDTH)?;
    if !setting::<bool>(saved, "block_auto_adjust_ff_dim")? {
        return Ok(stated);
    }
    let width = 2 * stated / 3;
    let Some(multiplier) = setting::<Option<f64>>(saved, "block_ffn_dim_multiplier")? else {
        return Ok(width);
    };
    let step = setting(saved, "block_multiple_of")?;
    check_size("block_multiple_of", step, MAX_WIDTH)?;
    Ok(((multiplier * width as f64) as usize).checked_next_multiple_of(step).unwrap_or(usize::MAX))
}
