//! config.json as it is really saved, and what is refused.

use std::fs;

use serde_json::{Value, json};
use tealight_engine::{Gguf, ModelConfig, PackError, Precision, Safetensors, Weights, pack};

use crate::families::{config_of, fixture};

fn parse(config: Value) -> ModelConfig {
    ModelConfig::from_json(&config.to_string()).unwrap()
}

#[test]
fn omitted_keys_take_the_defaults_of_transformers() {
    for family in ["llama", "qwen2", "qwen3", "smollm3", "gemma3_text"] {
        for version in [4, 5] {
            let saved = fs::read_to_string(fixture(&format!("defaults/{family}-{version}.json"))).unwrap();
            assert_eq!(parse(json!({"model_type": family})), ModelConfig::from_json(&saved).unwrap());
        }
    }
    for family in ["granite", "lfm2", "qwen3_5_text", "gemma4_text", "phi3"] {
        let saved = fs::read_to_string(fixture(&format!("defaults/{family}-5.json"))).unwrap();
        assert_eq!(parse(json!({"model_type": family})), ModelConfig::from_json(&saved).unwrap());
    }
}

#[test]
fn published_shapes_give_the_published_parameter_counts() {
    let keys = [
        "vocab_size",
        "hidden_size",
        "intermediate_size",
        "num_hidden_layers",
        "num_attention_heads",
        "num_key_value_heads",
        "head_dim",
    ];
    for (class, sizes, parameters) in [
        ("LlamaForCausalLM", [128_256, 2048, 8192, 16, 32, 8, 64], 1_235_814_400),
        ("Qwen2ForCausalLM", [151_936, 896, 4864, 24, 14, 2, 64], 494_032_768),
        ("Qwen3ForCausalLM", [151_936, 1024, 3072, 28, 16, 8, 128], 596_049_920),
        ("SmolLM3ForCausalLM", [128_256, 2048, 11_008, 36, 16, 4, 128], 3_075_098_624),
        ("Gemma3ForCausalLM", [262_144, 640, 2048, 18, 4, 1, 256], 268_098_176),
    ] {
        let mut config = json!({"architectures": [class], "tie_word_embeddings": true});
        keys.into_iter().zip(sizes).for_each(|(key, size)| config[key] = size.into());
        assert_eq!(parse(config).parameters(), parameters, "{class}");
    }
}

#[test]
fn other_spellings_mean_the_same() {
    let yarn =
        json!({"type": "yarn", "factor": 4, "original_max_position_embeddings": 128, "finetuned": true});
    let gemma_4 = json!({
        "rope_parameters": null, "rope_theta": 900, "rope_local_base_freq": 30,
        "rope_scaling": {"type": "linear", "factor": 8},
    });
    for (case, change) in [
        ("qwen2.5-yarn", json!({"rope_scaling": yarn, "max_position_embeddings": 128})),
        (
            "qwen2.5-yarn",
            json!({"rope_scaling": yarn, "rope_theta": 5, "rope_parameters": {"rope_theta": 1e3}}),
        ),
        ("qwen2.5-yarn", json!({"layer_types": null, "sliding_window": 9})),
        ("qwen2.5-window", json!({"layer_types": null})),
        ("smollm3", json!({"layer_types": null, "no_rope_layers": null})),
        ("smollm3-window", json!({"layer_types": null})),
        ("gemma3", json!({"layer_types": null, "sliding_window_pattern": 6, "hidden_act": "relu"})),
        ("gemma3-scaled", gemma_4),
        ("lfm2", json!({"layer_types": null, "block_ff_dim": 37, "intermediate_size": 1})),
        ("qwen3.5", json!({"layer_types": null, "full_attention_interval": 3})),
        (
            "gemma4",
            json!({"per_layer_config": null, "global_head_dim": 48, "use_bidirectional_attention": "vision"}),
        ),
        (
            "phi4-long",
            json!({"auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}, "sliding_window": 262_144}),
        ),
        ("granite-4", json!({"layer_types": ["attention", "full_attention"], "intermediate_size": 5})),
        ("llama-3.2", json!({"architectures": ["LLaMAForCausalLM"], "sliding_window": 512})),
        (
            "llama-3.2",
            json!({"partial_rotary_factor": 1, "quantization_config": null, "hidden_act": "swish"}),
        ),
    ] {
        assert_eq!(config_of(case, change.clone()).unwrap(), config_of(case, json!({})).unwrap(), "{change}");
    }
}

#[test]
fn what_would_change_the_mathematics_is_refused_by_name() {
    let mamba = json!({"model_type": "mamba", "architectures": ["MambaForCausalLM"]});
    let longrope = json!({"rope_scaling": {"type": "longrope", "long_factor": [1.0]}});
    for (case, change, words) in [
        (
            "qwen3",
            mamba,
            "`mamba (MambaForCausalLM)` is not supported; supported: llama, qwen2, qwen3, smollm3, gem",
        ),
        ("qwen3", json!({"model_type": "qwen3_moe"}), "`qwen3_moe` is not supported"),
        (
            "qwen3",
            json!({"architectures": ["Qwen3Model"]}),
            "`Qwen3Model` is not supported; supported: LlamaFor",
        ),
        ("qwen3", json!({"architectures": ["LlamaForCausalLM"]}), "LlamaForCausalLM is not a qwen3 model"),
        ("qwen3", longrope, "`longrope` is not supported; supported: default, linear, llama3, yarn"),
        ("qwen3", json!({"rope_parameters": {"rope_type": "dynamic", "factor": 2}}), "`dynamic`"),
        ("qwen3", json!({"rope_parameters": {"mrope_section": [1, 2]}}), "`mrope_section`"),
        (
            "qwen3",
            json!({"rope_parameters": {"partial_rotary_factor": 0.5}}),
            "`partial_rotary_factor` = 0.5",
        ),
        ("qwen3", json!({"partial_rotary_factor": 0.5}), "`partial_rotary_factor` = 0.5"),
        ("qwen3", json!({"hidden_act": "gelu"}), "activation `gelu` is not supported; supported: silu"),
        ("qwen3", json!({"quantization_config": {"quant_method": "awq"}}), "`awq`"),
        ("qwen3", json!({"layer_types": ["linear_attention"]}), "`linear_attention`"),
        ("qwen3", json!({"per_layer_config": {"1": {"head_dim": 2}}}), "`per_layer_config`"),
        ("qwen3", json!({"auto_map": {"AutoModelForCausalLM": "mine.Model"}}), "mine.Model"),
        ("granite-4", json!({"layer_types": ["attention", "mamba"]}), "layer type `mamba`"),
        ("granite-4", json!({"layer_types": ["linear_attention"]}), "layer type `mamba`"),
        ("granite-4", json!({"layer_types": null}), "layer type `mamba`"),
        ("granite-4", json!({"num_local_experts": 64}), "`64 experts`"),
        ("granite", json!({"logits_scaling": 0}), "logits_scaling"),
        ("lfm2", json!({"model_type": "lfm2_moe"}), "`lfm2_moe` is not supported"),
        (
            "lfm2",
            json!({"layer_types": ["conv", "mamba"]}),
            "`mamba` is not supported; supported: full_attention, conv",
        ),
        ("lfm2", json!({"conv_L_cache": 1}), "conv_L_cache must be at least 2"),
        (
            "qwen3.5",
            json!({"layer_types": ["sliding_attention"]}),
            "supported: full_attention, linear_attention",
        ),
        ("qwen3.5", json!({"linear_num_value_heads": 3}), "multiple of linear_num_key_heads"),
        ("gemma4", json!({"enable_moe_block": true}), "`experts`"),
        ("gemma4", json!({"attention_k_eq_v": true}), "`attention_k_eq_v`"),
        ("gemma4", json!({"use_bidirectional_attention": "all"}), "`use_bidirectional_attention`"),
        ("gemma4", json!({"per_layer_config": {"1": {"sliding_window": 2}}}), "`sliding_window`"),
        ("gemma4", json!({"num_kv_shared_layers": 4}), "num_kv_shared_layers"),
        ("gemma4", json!({"vocab_size_per_layer_input": 5}), "`vocab_size_per_layer_input`"),
        (
            "phi4-long",
            json!({"rope_parameters": {"type": "su", "short_factor": [1]}}),
            "numbers in short_factor",
        ),
        ("phi4-long", json!({"auto_map": {"AutoModelForCausalLM": "mine.Model"}}), "mine.Model"),
        ("llama-3.2", json!({"sliding_window": 8}), "`sliding_window` = 8"),
        ("llama-3.2", json!({"is_causal": false}), "`is_causal`"),
        ("gemma3", json!({"final_logit_softcapping": 30.0}), "`final_logit_softcapping`"),
        ("gemma3", json!({"attn_logit_softcapping": 50.0}), "`attn_logit_softcapping`"),
        ("gemma3", json!({"use_bidirectional_attention": true}), "`use_bidirectional_attention`"),
        ("gemma3", json!({"rope_parameters": {"rope_theta": 5}}), "`rope_theta`"),
    ] {
        let refusal = config_of(case, change).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn an_impossible_value_is_refused_with_its_key() {
    for (key, value, words) in [
        ("hidden_size", json!("20"), "hidden_size: invalid type"),
        ("num_hidden_layers", json!(u64::MAX), "num_hidden_layers is"),
        ("num_attention_heads", json!(0), "num_attention_heads is 0"),
        ("num_key_value_heads", json!(3), "multiple of num_key_value_heads"),
        ("head_dim", json!(13), "head_dim must be even"),
        ("rms_norm_eps", json!(-1), "rms_norm_eps"),
        ("rope_theta", json!(0), "positive rope_theta"),
        ("rope_scaling", json!({"type": "llama3", "factor": 8}), "low_freq_factor"),
        ("query_pre_attn_scalar", json!(0), "query_pre_attn_scalar"),
        ("sliding_window", json!(null), "no sliding_window"),
        ("sliding_window_pattern", json!(0), "sliding_window_pattern"),
        ("layer_types", json!(["full_attention"]), "layer_types has no entry for layer 1"),
    ] {
        let refusal = config_of("gemma3", json!({key: value})).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_checkpoint_that_is_cut_during_packing_is_not_taken_for_a_failed_write() {
    let folder = tempfile::tempdir().unwrap();
    let copies = ["model.safetensors", "model.gguf"].map(|name| {
        fs::copy(fixture("llama-3.2").join(name), folder.path().join(name)).unwrap();
        folder.path().join(name)
    });
    let (original, (_, gguf)) = (Safetensors::open(&copies[..1]).unwrap(), Gguf::open(&copies[1]).unwrap());
    let config = config_of("llama-3.2", json!({})).unwrap();
    for (weights, file) in [&original as &dyn Weights, &gguf].into_iter().zip(copies) {
        fs::write(file, "").unwrap();
        let error = pack(&config, weights, Precision::F32, &mut Vec::new()).unwrap_err();
        assert!(
            matches!(error, PackError::Tensor { .. }) && error.to_string().contains("cut short"),
            "{error}"
        );
    }
}
