//! Each family against transformers, on the tiny random models that the scripts in tests/families write.

use std::{
    fs,
    path::{Path, PathBuf},
};

use candle_core::{DType, Device};
use serde_json::{Value, json};
use tealight_engine::*;

use crate::support::*;

/// The references hold every token's log-probability at each of this many positions.
const STRIDE: usize = 13;
const CASES: [&str; 22] = [
    "llama-3.2",
    "llama-biases",
    "llama-blocks",
    "qwen2.5-yarn",
    "qwen2.5-window",
    "qwen3",
    "qwen3-yarn",
    "smollm3",
    "smollm3-window",
    "gemma3",
    "gemma3-scaled",
    "granite",
    "granite-4",
    "granite-4-nope",
    "lfm2",
    "lfm2-biases",
    "qwen3.5",
    "qwen3.5-biases",
    "gemma4",
    "gemma4-plain",
    "phi4-short",
    "phi4-long",
];
const GGUF_CASES: [&str; 14] = [
    "llama-3.2",
    "llama-biases",
    "llama-blocks",
    "qwen2.5-yarn",
    "qwen3",
    "smollm3",
    "gemma3",
    "granite",
    "granite-4",
    "lfm2",
    "qwen3.5",
    "gemma4",
    "phi4-short",
    "phi4-long",
];

/// The mean error in nats. In f32 it comes from keys and values, which are stored as f16.
pub fn tolerance(precision: WeightPrecision) -> f32 {
    match precision {
        F32 => 0.001,
        Q8 => 0.06,
        Q6 => 0.18,
        _ => 0.7,
    }
}

/// These multiply several projections together, or have unscaled scores, so the same rounding shows more.
fn leeway(case: &str) -> f32 {
    if ["qwen3.5", "gemma4", "phi4"].iter().any(|family| case.starts_with(family)) { 2.0 } else { 1.0 }
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/families").join(name)
}

/// A case's config.json, with `changes` laid over its text model's.
pub fn config_of(case: &str, changes: Value) -> Result<ModelConfig, ConfigError> {
    let mut config: Value =
        serde_json::from_slice(&fs::read(fixture(case).join("config.json")).unwrap()).unwrap();
    let text = if config["text_config"].is_object() { &mut config["text_config"] } else { &mut config };
    text.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    ModelConfig::from_json(&config.to_string())
}

fn shards(case: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(fixture(case)).unwrap().map(|entry| entry.unwrap().path());
    let is_shard = |file: &PathBuf| {
        file.extension().unwrap() == "safetensors" && !file.ends_with("reference.safetensors")
    };
    files.filter(is_shard).collect()
}

pub fn checkpoint(case: &str) -> Safetensors {
    Safetensors::open(&shards(case)).unwrap()
}

pub fn error(case: &str, config: &ModelConfig, weights: &dyn Weights, precision: WeightPrecision) -> f32 {
    let reference =
        candle_core::safetensors::load(fixture(case).join("reference.safetensors"), &Device::Cpu).unwrap();
    let prompt = reference["tokens"].to_dtype(DType::U32).unwrap().to_vec1().unwrap();
    let model = open(&packed(config, weights, precision).unwrap()).unwrap();
    let engine =
        Engine::start(model, EngineOptions { kv_budget_bytes: 1 << 22, ..EngineOptions::default() }).unwrap();
    let score_prompt = Some(PromptScoring { from: 0, top_logprobs: config.vocab_size });
    let scores = answer(&engine, Request { prompt, score_prompt, ..Request::default() }).prompt_scores;
    let found = scores.into_iter().step_by(STRIDE).flat_map(|Scores { mut top, .. }| {
        top.sort_by_key(|(id, _)| *id);
        top.into_iter().map(|(_, logprob)| logprob)
    });
    mean_error(&Vec::from_iter(found), &reference["logprobs"].flatten_all().unwrap().to_vec1().unwrap())
}

#[test]
fn every_family_matches_transformers_at_every_precision() {
    for (case, precision) in CASES.iter().flat_map(|case| PRECISIONS.map(|precision| (case, precision))) {
        let error = error(case, &config_of(case, json!({})).unwrap(), &checkpoint(case), precision);
        println!("{case} at {precision}: {error:.5}");
        assert!(error < leeway(case) * tolerance(precision), "{case} at {precision} is off by {error}");
    }
}

#[test]
fn every_family_matches_transformers_from_gguf() {
    for case in GGUF_CASES {
        let (_, gguf) = Gguf::open(&fixture(case).join("model.gguf")).unwrap();
        let error = error(case, gguf.config(), &gguf, F32);
        assert!(error < leeway(case) * tolerance(F32), "{case} is off by {error}");
        assert_eq!(gguf.config().parameters(), config_of(case, json!({})).unwrap().parameters());
    }
}

#[test]
fn the_references_notice_a_small_change() {
    for (case, change) in [
        ("llama-3.2", json!({"rope_scaling": null})),
        ("llama-biases", json!({"rms_norm_eps": 1e-6})),
        ("qwen2.5-yarn", json!({"rope_scaling": {"type": "linear", "factor": 4.0}})),
        ("qwen2.5-window", json!({"sliding_window": 22})),
        ("qwen3", json!({"hidden_act": "gelu_new"})),
        ("smollm3", json!({"no_rope_layers": [1, 1, 1, 1, 1]})),
        ("smollm3-window", json!({"sliding_window": 4})),
        ("gemma3", json!({"sliding_window": 18})),
        ("gemma3", json!({"rope_theta": 10_000})),
        ("gemma3-scaled", json!({"query_pre_attn_scalar": 6})),
        ("granite", json!({"embedding_multiplier": 2.8})),
        ("granite", json!({"attention_multiplier": 0.4})),
        ("granite", json!({"residual_multiplier": 0.55})),
        ("granite", json!({"logits_scaling": 1.4})),
        ("granite-4", json!({"position_embedding_type": "nope"})),
        ("lfm2", json!({"norm_eps": 1e-5})),
        ("qwen3.5", json!({"rope_parameters": {"partial_rotary_factor": 0.5, "rope_theta": 400}})),
        ("qwen3.5", json!({"hidden_act": "gelu_new"})),
        ("gemma4", json!({"final_logit_softcapping": 2.5})),
        ("gemma4", json!({"sliding_window": 18})),
        (
            "gemma4",
            json!({"rope_parameters": {"full_attention": {"rope_theta": 1e6}, "sliding_attention": {"rope_theta": 1e4}}}),
        ),
        ("phi4-short", json!({"original_max_position_embeddings": 299})),
        ("phi4-short", json!({"sliding_window": 24})),
        ("phi4-long", json!({"max_position_embeddings": 1024})),
    ] {
        let error = error(case, &config_of(case, change.clone()).unwrap(), &checkpoint(case), F32);
        assert!(error > 3.0 * tolerance(F32), "{case} with {change} is off by only {error}");
    }
}

#[test]
fn tensors_that_the_configuration_does_not_explain_are_refused() {
    for (case, change, words) in [
        ("llama-biases", json!({"mlp_bias": false}), "`model.layers.0.mlp.down_proj.bias` has no place"),
        ("smollm3", json!({"num_hidden_layers": 4}), "`model.layers.4.input_layernorm.weight` has no place"),
        ("qwen3", json!({"model_type": "llama", "architectures": null}), "k_norm.weight` has no place"),
        ("qwen3", json!({"attention_bias": true}), "q_proj.bias` is missing"),
        (
            "qwen3",
            json!({"tie_word_embeddings": false}),
            "`lm_head.weight` is missing, and tie_word_embeddings",
        ),
        ("qwen3-yarn", json!({"tie_word_embeddings": true}), "`lm_head.weight` differs"),
        ("gemma3", json!({"intermediate_size": 38}), "has shape [37, 20]"),
    ] {
        let refusal = packed(&config_of(case, change).unwrap(), &checkpoint(case), Q8).unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
    let twice = [shards("gemma3"), shards("gemma3")].concat();
    assert!(Safetensors::open(&twice).err().unwrap().to_string().contains("in another shard too"));
}

#[test]
fn a_saved_copy_of_a_tied_head_and_saved_frequencies_change_nothing() {
    let mut tensors = TINY.tensors();
    tensors.0.insert("lm_head.weight".into(), tensors.0["model.embed_tokens.weight"].clone());
    tensors.0.insert("model.layers.0.self_attn.rotary_emb.inv_freq".into(), (vec![1], vec![1.0]));
    let bytes = packed(&TINY.config(), &tensors, Q8).unwrap();
    assert!(bytes == TINY.packed(Q8));
}

fn gguf_refusal(bytes: &[u8]) -> Option<String> {
    let packed = with_file(bytes, |path| {
        let (_, gguf) = Gguf::open(path)?;
        packed(gguf.config(), &gguf, F32)
    });
    packed.err().map(|error| error.to_string())
}

#[test]
fn what_a_gguf_file_cannot_give_is_refused_by_name() {
    let file = fs::read(fixture("llama-blocks/model.gguf")).unwrap();
    let patched = |marker: &str, distance: usize, patch: &[u8]| {
        let start =
            file.windows(marker.len()).position(|bytes| bytes == marker.as_bytes()).unwrap() + distance;
        [&file[..start], patch, &file[start + patch.len()..]].concat()
    };
    let embedding_type = "token_embd.weight".len() + 4 + 2 * 8;
    for (bytes, words) in [
        (
            patched("llama", 0, b"mamba"),
            "`mamba` is not supported; supported: llama, qwen2, qwen3, smollm3, gemma3",
        ),
        (patched("linear", 0, b"cursed"), "RoPE type `cursed`"),
        (patched("rope.freq_base", 0, b"expert_count__"), "`llama.expert_count__`"),
        (patched("block_count", 0, b"clock"), "no llama.block_count"),
        (patched("blk.1.ffn_up", 0, b"blk.1.ffn_no"), "up_proj.weight` is missing"),
        (patched("token_embd.weight", embedding_type, &[23]), "tensor type `IQ4_XS`"),
        (patched("token_embd.weight", embedding_type, &[39]), "tensor type `MXFP4`"),
        (patched("token_embd.weight", embedding_type, &[200]), "tensor type `number 200`"),
        (patched("token_embd.weight", embedding_type, &[12]), "within a Q4K block"),
        (patched("GGUF", 0, b"GGML"), "not a GGUF file"),
        (file[..300].to_vec(), "cut short"),
        (file[..file.len() - 40].to_vec(), "cut short"),
    ] {
        let refusal = gguf_refusal(&bytes).unwrap();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn no_damage_to_a_gguf_header_causes_a_panic() {
    let file = fs::read(fixture("llama-3.2/model.gguf")).unwrap();
    let damaged = (0..900).step_by(3).map(|index| {
        let mut bytes = file.clone();
        bytes[index] ^= 0x81;
        bytes
    });
    assert!(damaged.filter_map(|bytes| gguf_refusal(&bytes)).count() > 250);
}
