//! Keys and values in 8 bits: when they are used, and what they cost in accuracy.

use serde_json::{Value, json};
use tealight_engine::*;

use crate::support::*;

fn at(model: Model, precision: KvPrecision) -> Model {
    model.with_kv_precision(precision, &Compute::new(InstructionSet::fastest(), 1).unwrap()).unwrap()
}

fn scores(model: Model, precision: KvPrecision) -> Vec<f32> {
    let engine = Engine::start(at(model, precision), EngineOptions::default()).unwrap();
    logprobs(&engine, &tokens(1, 400))
}

fn cost_of_8_bits(pack: &[u8]) -> f32 {
    let [rounded, exact] =
        [KvPrecision::Q8, KvPrecision::F16].map(|precision| scores(open(pack).unwrap(), precision));
    mean_error(&rounded, &exact)
}

#[test]
fn they_are_the_default_where_weights_are_quantized_and_they_are_smaller() {
    for (sizes, precision, expected) in [
        (WIDE, Q8, KvPrecision::Q8),
        (WIDE, Q4, KvPrecision::Q8),
        (WIDE, F32, KvPrecision::F16),
        (TINY, Q8, KvPrecision::F16),
    ] {
        let model = open(&sizes.packed(precision)).unwrap();
        assert_eq!(model.kv_precision(), expected);
        assert_eq!(model.kv_bytes_per_token(), sizes.config().kv_bytes_per_token_at(expected));
    }
}

#[test]
fn a_pack_that_does_not_know_its_keys_measures_them() {
    let error = cost_of_8_bits(&WIDE.packed(F32));
    assert!(error > 0.0 && error < 0.03, "{error}");
}

/// As in Qwen2.5: the first layer's slowest channels have biases in the hundreds, and the second's have small ones.
#[test]
fn only_a_layer_that_large_biases_would_spoil_stays_in_f16() {
    let mut config: Value = serde_json::from_str(&WIDE.config_json()).unwrap();
    let qwen = json!({"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], "rope_theta": 1e6});
    config.as_object_mut().unwrap().extend(qwen.as_object().unwrap().clone());
    let (config, mut tensors) = (ModelConfig::from_json(&config.to_string()).unwrap(), WIDE.tensors());
    for (layer, sizes) in [[60.0, 200.0, 0.0], [1.0, 3.0, 0.0]].into_iter().enumerate() {
        for ((name, outputs), size) in [("q", 96), ("k", 48), ("v", 48)].into_iter().zip(sizes) {
            let bias = (0..outputs).map(|channel| if channel % 24 > 20 { size } else { 0.1 }).collect();
            tensors
                .0
                .insert(format!("model.layers.{layer}.self_attn.{name}_proj.bias"), (vec![outputs], bias));
        }
    }
    let pack = packed(&config, &tensors, F32).unwrap();
    let model = at(open(&pack).unwrap(), KvPrecision::Q8);
    let [least, most] =
        [KvPrecision::Q8, KvPrecision::F16].map(|precision| config.kv_bytes_per_token_at(precision));
    assert_eq!(model.kv_bytes_per_token(), (least + most) / 2);
    let error = cost_of_8_bits(&pack);
    assert!(error < 0.03, "{error}");
}

#[test]
fn prefixes_that_were_baked_at_the_other_precision_are_computed_again() {
    let (pack, prefixes) = (WIDE.packed(Q8), [tokens(1, 200), [tokens(1, 40), tokens(2, 30)].concat()]);
    let model = |precision| at(open(&pack).unwrap(), precision);
    for [baked_at, served_at] in [[KvPrecision::Q8, KvPrecision::F16], [KvPrecision::F16, KvPrecision::Q8]] {
        let mut baked = Vec::new();
        bake_prefixes(model(baked_at), &prefixes, 1, &mut baked).unwrap();
        let [warm, cold] = with_file(&baked, |path| {
            [Some(path.into()), None].map(|warm_prefixes| {
                let options = EngineOptions { warm_prefixes, ..EngineOptions::default() };
                answer(&Engine::start(model(served_at), options).unwrap(), request(prefixes[1].clone(), 8))
            })
        });
        assert_eq!((warm.cached_tokens, warm.content()), (64, cold.content()));
    }
}
