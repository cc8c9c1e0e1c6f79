//! The keys that only one family's GGUF files have.

use serde_json::{Map, Value, json};

use super::{GgufHeader, LONG_DIVISORS};
use crate::families::{ConfigError, FULL, Family, SLIDING};

/// The one Gemma 3 that scales its queries by something else than the head size, which no key records.
const GEMMA_27B_LAYERS: u64 = 62;

/// A file's own keys, which are taken out as they are understood, and the config.json that they become.
pub(super) struct Keys<'a> {
    pub header: &'a GgufHeader,
    pub settings: Map<String, Value>,
    pub config: Map<String, Value>,
}

impl Keys<'_> {
    pub fn restate_own(&mut self, family: &Family) -> Result<(), ConfigError> {
        match family.gguf_architecture {
            "gemma3" => self.gemma3(),
            "granite" | "granitehybrid" => return self.granite(),
            "lfm2" => self.lfm2(),
            "qwen35" => self.qwen3_5(),
            "gemma4" => self.gemma4(),
            "phi3" => self.phi3(),
            _ => {}
        }
        Ok(())
    }

    pub fn rename(&mut self, names: &[(&str, &str)]) {
        self.config
            .extend(names.iter().filter_map(|&(key, name)| Some((name.into(), self.settings.remove(key)?))));
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.config.insert(key.into(), value.into());
    }

    fn number(&self, key: &str) -> u64 {
        self.config.get(key).and_then(Value::as_u64).unwrap_or(0)
    }

    fn take_number(&mut self, key: &str) -> Option<u64> {
        self.settings.remove(key)?.as_u64()
    }

    fn head_dim(&self) -> u64 {
        self.config["head_dim"]
            .as_u64()
            .unwrap_or(self.number("hidden_size") / self.number("num_attention_heads").max(1))
    }

    /// Takes a count of KV heads for each layer, where zero marks one that is not attention.
    fn heads_by_layer(&mut self) -> Option<Vec<Value>> {
        let counts = self.config["num_key_value_heads"].as_array()?.clone();
        let mut own = Vec::from_iter(counts.iter().filter(|count| **count != 0).cloned());
        own.dedup();
        self.set("num_key_value_heads", if own.len() == 1 { own.remove(0) } else { own.into() });
        Some(counts)
    }

    fn partial_rope(&mut self) -> u64 {
        let turned = self.take_number("rope.dimension_count").unwrap_or(self.head_dim());
        // Half a dimension more, since the product is rounded down.
        self.set("partial_rotary_factor", ((turned as f64 + 0.5) / self.head_dim() as f64).min(1.0));
        turned
    }

    fn gemma3(&mut self) {
        let is_27b = self.number("num_hidden_layers") == GEMMA_27B_LAYERS;
        let scalar = self.number("hidden_size") / self.number("num_attention_heads").max(1);
        self.set("query_pre_attn_scalar", is_27b.then_some(scalar));
    }

    /// A dense Granite 4 keeps the keys of a hybrid.
    fn granite(&mut self) -> Result<(), ConfigError> {
        self.settings.retain(|key, _| !key.starts_with("ssm."));
        self.set("attention_multiplier", Value::Null);
        self.rename(&[
            ("embedding_scale", "embedding_multiplier"),
            ("attention.scale", "attention_multiplier"),
            ("residual_scale", "residual_multiplier"),
            ("logit_scale", "logits_scaling"),
            // With no experts beside it, the shared MLP is the whole one.
            ("expert_shared_feed_forward_length", "intermediate_size"),
        ]);
        match self.heads_by_layer().is_some_and(|counts| counts.contains(&json!(0))) {
            true => Err(ConfigError::unsupported("layer type", "mamba", ["attention"])),
            false => Ok(()),
        }
    }

    fn lfm2(&mut self) {
        self.rename(&[("shortconv.l_cache", "conv_L_cache")]);
        self.set("norm_eps", self.config["rms_norm_eps"].clone());
        self.set("block_auto_adjust_ff_dim", false);
        self.set("conv_bias", self.header.tensors.keys().any(|name| name.ends_with("shortconv.conv.bias")));
        let kind = |count: Value| if count == 0 { "conv" } else { FULL };
        let kinds = self.heads_by_layer().map(|counts| Value::from_iter(counts.into_iter().map(kind)));
        self.set("layer_types", kinds);
    }

    fn qwen3_5(&mut self) {
        self.rename(&[
            ("ssm.conv_kernel", "linear_conv_kernel_dim"),
            ("ssm.state_size", "linear_key_head_dim"),
            ("ssm.group_count", "linear_num_key_heads"),
            ("ssm.time_step_rank", "linear_num_value_heads"),
            ("full_attention_interval", "full_attention_interval"),
        ]);
        let values = self.take_number("ssm.inner_size");
        self.set(
            "linear_value_head_dim",
            values.map(|values| values / self.number("linear_num_value_heads").max(1)),
        );
        let guessing = self.take_number("nextn_predict_layers").unwrap_or(0);
        self.set("num_hidden_layers", self.number("num_hidden_layers").saturating_sub(guessing));
        self.settings.remove("rope.dimension_sections");
        self.partial_rope();
    }

    fn gemma4(&mut self) {
        let global_dim = self.config["head_dim"].clone();
        self.rename(&[
            ("attention.key_length_swa", "head_dim"),
            ("attention.shared_kv_layers", "num_kv_shared_layers"),
            ("embedding_length_per_layer_input", "hidden_size_per_layer_input"),
            ("final_logit_softcapping", "final_logit_softcapping"),
        ]);
        let dims = [("", global_dim.clone()), ("_swa", self.config["head_dim"].clone())];
        for (key, (suffix, dim)) in ["attention.value_length", "rope.dimension_count"]
            .iter()
            .flat_map(|key| dims.iter().map(move |dim| (key, dim)))
        {
            self.settings.retain(|other, value| *other != format!("{key}{suffix}") || value != dim);
        }
        self.set("global_head_dim", global_dim);
        self.set("vocab_size_per_layer_input", self.config["vocab_size"].clone());
        // A tensor of divisors stops the pairs that proportional RoPE leaves alone.
        let rope = |key, usual: u32| json!({"rope_theta": self.config.get(key).unwrap_or(&usual.into())});
        self.set(
            "rope_parameters",
            json!({FULL: rope("rope_theta", 1_000_000), SLIDING: rope("rope_local_base_freq", 10_000)}),
        );
        self.heads_by_layer();
        if let Some([first, .., last]) = self.config["intermediate_size"].as_array().cloned().as_deref() {
            self.set("use_double_wide_mlp", first != last);
            self.set("intermediate_size", first.clone());
        }
    }

    fn phi3(&mut self) {
        self.config.remove("layer_types");
        self.config.retain(|key, value| key != "sliding_window" || *value != 0);
        let (rope, turned) = (self.config.remove("rope_scaling").unwrap_or(json!({})), self.partial_rope());
        let original = rope.get("original_max_position_embeddings").cloned();
        self.config.extend(original.map(|length| ("original_max_position_embeddings".into(), length)));
        if self.header.tensors.contains_key(LONG_DIVISORS) {
            // Two tensors hold the real factors.
            let ones = vec![1; turned.min(self.head_dim()).min(u16::MAX.into()) as usize / 2];
            let magnitude = self.settings.remove("rope.scaling.attn_factor");
            let rope = json!({"rope_type": "longrope", "short_factor": ones, "long_factor": ones, "attention_factor": magnitude});
            self.set("rope_scaling", rope);
        }
    }
}
