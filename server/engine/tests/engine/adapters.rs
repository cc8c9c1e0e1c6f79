//! LoRA adapters against PEFT, on those that tests/families/make_adapters.py writes.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use serde_json::{Value, json};
use tealight_engine::WeightPrecision::F32;
use tealight_engine::*;

use crate::families::{checkpoint, config_of, error, fixture, tolerance};

/// The error at f32, with `changes` laid over the adapter's configuration.
fn merged_error(name: &str, changes: Value) -> Result<f32, String> {
    let case = format!("adapters/{name}");
    let saved = fs::read(fixture(&case).join("adapter_config.json")).unwrap();
    let mut options: Value = serde_json::from_slice(&saved).unwrap();
    options.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let options = AdapterConfig::from_json(&options.to_string()).map_err(|error| error.to_string())?;
    let base = options.base_model.as_deref().unwrap();
    let (config, weights, adapter) =
        (config_of(base, json!({})).unwrap(), checkpoint(base), checkpoint(&case));
    let merged = Merged::new(&config, &weights, &adapter, &options).map_err(|error| error.to_string())?;
    assert_eq!(&Merged::forecast(&config, &adapter), merged.config());
    Ok(error(&case, merged.config(), &merged, F32))
}

#[test]
fn every_adapter_matches_peft() {
    for name in ["plain", "patterns", "dora", "biases", "tied-tables", "new-tokens"] {
        let error = merged_error(name, json!({})).unwrap();
        assert!(error < tolerance(F32), "{name} is off by {error}");
    }
}

#[test]
fn the_references_notice_another_scale() {
    for (name, change) in [
        ("plain", json!({"lora_alpha": 4})),
        ("patterns", json!({"use_rslora": false})),
        ("patterns", json!({"alpha_pattern": {}})),
        ("dora", json!({"lora_alpha": 3})),
        ("tied-tables", json!({"lora_alpha": 3})),
    ] {
        let error = merged_error(name, change.clone()).unwrap();
        assert!(error > 3.0 * tolerance(F32), "{name} with {change} is off by only {error}");
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (name, change, words) in [
        ("plain", json!({"peft_type": "IA3"}), "`peft_type` is \"IA3\""),
        ("plain", json!({"task_type": "SEQ_CLS"}), "`task_type`"),
        ("plain", json!({"init_lora_weights": "pissa"}), "`init_lora_weights`"),
        ("plain", json!({"layer_replication": [[0, 2], [1, 2]]}), "`layer_replication`"),
        ("plain", json!({"alora_invocation_tokens": [3]}), "`alora_invocation_tokens`"),
        ("plain", json!({"an_option_to_come": true}), "`an_option_to_come`"),
        ("plain", json!({"lora_alpha": "high"}), "`lora_alpha`"),
        ("plain", json!({"use_dora": true}), "`use_dora`"),
        ("plain", json!({"r": 4}), "has rank 3"),
        ("plain", json!({"layers_to_transform": 1}), "`layers_to_transform` leaves out"),
        ("plain", json!({"target_modules": ["q_proj"]}), "`target_modules` leaves out"),
        ("plain", json!({"exclude_modules": ".*v_proj"}), "`exclude_modules` leaves out"),
        (
            "plain",
            json!({"base_model_name_or_path": "gemma3"}),
            "layers.0.self_attn.q_proj.lora_B.weight` has shape",
        ),
        ("patterns", json!({"layers_to_transform": null}), "layers.0.mlp.up_proj.lora_A.weight` is missing"),
        ("dora", json!({"base_model_name_or_path": "granite"}), "which the base model lacks"),
    ] {
        let refusal = merged_error(name, change).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

/// Tensors with no values.
struct Shapes(BTreeMap<String, Vec<usize>>);

impl Weights for Shapes {
    fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.0.get(name).cloned()
    }

    fn rows(&self, _: &str, _: Range<usize>) -> Result<Vec<f32>, PackError> {
        unreachable!("only shapes are checked")
    }
}

#[test]
fn tensors_that_transformers_drops_need_no_adapting() {
    let options = r#"{"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["v_proj"]}"#;
    let options = AdapterConfig::from_json(options).unwrap();
    for (family, dropped) in [("qwen3.5", "mtp.layers.0"), ("gemma4", "model.language_model.layers.3")] {
        let (stored, mut base, mut adapter) = (checkpoint(family), BTreeMap::new(), BTreeMap::new());
        for name in stored.names() {
            let shape = stored.shape(name).unwrap();
            if let Some(layer) = name.strip_suffix(".self_attn.v_proj.weight") {
                adapter.insert(format!("{layer}.self_attn.v_proj.lora_A.weight"), vec![2, shape[1]]);
                adapter.insert(format!("{layer}.self_attn.v_proj.lora_B.weight"), vec![shape[0], 2]);
            }
            base.insert(name.to_owned(), shape);
        }
        assert_eq!(base.insert(format!("{dropped}.self_attn.v_proj.weight"), vec![8, 8]), None);
        let config = config_of(family, json!({})).unwrap();
        Merged::new(&config, &Shapes(base), &Shapes(adapter), &options).unwrap();
    }
}
