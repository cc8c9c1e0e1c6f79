//! Qwen3.5: three layers in four follow the gated delta rule, and the fourth is attention with a gated output.

use std::num::NonZeroUsize;

use serde_json::{Map, Value, json};

use super::llama::QWEN3;
use super::transformers::list_layers;
use super::{FULL, Family, Recurrent, Windows, Wrapper};
use crate::families::config::{ConfigError, setting};
use crate::families::rope::PARTIAL;
use crate::families::{Delta, Mixer};

const LINEAR: &str = "linear_attention";

pub(super) const QWEN3_5: Family = Family {
    model_type: "qwen3_5_text",
    class: "Qwen3_5ForCausalLM",
    gguf_architecture: "qwen35",
    defaults: || {
        json!({
            "vocab_size": 248_320, "max_position_embeddings": 32_768, "intermediate_size": 12_288,
            "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256, "partial_rotary_factor": 0.25,
            "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
            "linear_num_key_heads": 16, "linear_num_value_heads": 32, "full_attention_interval": 4,
        })
    },
    windows: Windows::Never,
    norm_offset: 1.0,
    rope_extras: &[PARTIAL],
    recurrent: Some(Recurrent {
        name: LINEAR,
        read: |saved| {
            Ok(Mixer::Delta(Delta {
                taps: setting(saved, "linear_conv_kernel_dim")?,
                key_heads: setting(saved, "linear_num_key_heads")?,
                value_heads: setting(saved, "linear_num_value_heads")?,
                key_dim: setting(saved, "linear_key_head_dim")?,
                value_dim: setting(saved, "linear_value_head_dim")?,
            }))
        },
    }),
    restate,
    refine: |_, model| {
        model.extras.attention_gate = true;
        Ok(())
    },
    wrappers: &[Wrapper { model_type: "qwen3_5", class: "Qwen3_5ForConditionalGeneration" }],
    unused: &["model.visual.", "mtp."],
    ..QWEN3
};

fn restate(config: &mut Map<String, Value>) -> Result<(), ConfigError> {
    // These deal RoPE's pairs out to an image's rows and columns. In text, all follow the position.
    for key in ["rope_parameters", "rope_scaling"] {
        if let Some(Value::Object(rope)) = config.get_mut(key) {
            rope.retain(|key, _| !key.starts_with("mrope_"));
        }
    }
    let period: NonZeroUsize = setting(&Value::Object(config.clone()), "full_attention_interval")?;
    list_layers(config, |index| if (index + 1) % period == 0 { FULL } else { LINEAR })
}
