//! A random Llama with a byte tokenizer: quick to pack, yet large enough to be read from S3 in parts.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use candle_core::{Device, Tensor};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

const VOCAB: usize = 257;
const HIDDEN: usize = 256;
const INTERMEDIATE: usize = 768;
const LAYERS: usize = 2;

pub const WEIGHTS: &str = "model.safetensors";

pub fn write(folder: &Path, seed: u64) {
    write_all_but_weights(folder);
    candle_core::safetensors::save(&tensors(seed), folder.join(WEIGHTS)).unwrap();
}

pub fn write_sharded(folder: &Path, seed: u64) {
    write_all_but_weights(folder);
    let (first, second): (HashMap<_, _>, _) =
        tensors(seed).into_iter().partition(|(name, _)| name.contains("mlp"));
    let mut index = Map::new();
    for (number, shard) in [(1, first), (2, second)] {
        let file = format!("model-0000{number}-of-00002.safetensors");
        candle_core::safetensors::save(&shard, folder.join(&file)).unwrap();
        index.extend(shard.into_keys().map(|name| (name, json!(file))));
    }
    write_json(folder, "model.safetensors.index.json", json!({"weight_map": index}));
}

pub fn config() -> Value {
    json!({
        "architectures": ["LlamaForCausalLM"], "model_type": "llama", "hidden_act": "silu",
        "vocab_size": VOCAB, "hidden_size": HIDDEN, "intermediate_size": INTERMEDIATE,
        "num_hidden_layers": LAYERS, "num_attention_heads": 4, "num_key_value_heads": 4,
        "max_position_embeddings": 1024,
        "rms_norm_eps": 1e-5, "rope_theta": 10000.0, "tie_word_embeddings": true, "eos_token_id": 256,
    })
}

pub fn write_json(folder: &Path, name: &str, value: Value) {
    fs::write(folder.join(name), value.to_string()).unwrap();
}

fn write_all_but_weights(folder: &Path) {
    let mut alphabet: Vec<char> = ByteLevel::alphabet().into_iter().collect();
    alphabet.sort();
    let vocab: Map<_, _> =
        alphabet.iter().zip(0..).map(|(letter, id)| (letter.to_string(), json!(id))).collect();
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    let end = json!({
        "id": 256, "content": "<|end|>", "special": true,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    });
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [end], "pre_tokenizer": bytes, "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    });
    let template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}\
                    {% if add_generation_prompt %}assistant: {% endif %}";
    fs::create_dir_all(folder).unwrap();
    write_json(folder, "config.json", config());
    write_json(folder, "tokenizer.json", tokenizer);
    write_json(folder, "tokenizer_config.json", json!({"eos_token": "<|end|>", "chat_template": template}));
    fs::write(folder.join("README.md"), "Not needed to serve.").unwrap();
}

pub fn tensors(seed: u64) -> HashMap<String, Tensor> {
    let mut shapes =
        vec![("embed_tokens".to_owned(), vec![VOCAB, HIDDEN]), ("norm".to_owned(), vec![HIDDEN])];
    for layer in 0..LAYERS {
        let mut add =
            |name: &str, shape: &[usize]| shapes.push((format!("layers.{layer}.{name}"), shape.to_vec()));
        for name in ["q", "k", "v", "o"] {
            add(&format!("self_attn.{name}_proj"), &[HIDDEN, HIDDEN]);
        }
        add("mlp.gate_proj", &[INTERMEDIATE, HIDDEN]);
        add("mlp.up_proj", &[INTERMEDIATE, HIDDEN]);
        add("mlp.down_proj", &[HIDDEN, INTERMEDIATE]);
        add("input_layernorm", &[HIDDEN]);
        add("post_attention_layernorm", &[HIDDEN]);
    }
    let mut rng = StdRng::seed_from_u64(seed);
    let tensor = |(name, shape): (String, Vec<usize>)| {
        let mut bytes = vec![0u8; shape.iter().product()];
        rng.fill(&mut bytes[..]);
        let values =
            Tensor::from_vec(bytes, shape, &Device::Cpu).unwrap().to_dtype(candle_core::DType::F32).unwrap();
        (format!("model.{name}.weight"), values.affine(1.0 / 512.0, -0.25).unwrap())
    };
    shapes.into_iter().map(tensor).collect()
}
