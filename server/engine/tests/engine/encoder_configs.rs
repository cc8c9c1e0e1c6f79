//! What an encoder's configuration files mean, and what is refused.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tealight_engine::{Design, EncoderConfig, Role, WeightPrecision::Q4};

const POOLING: &str = "1_Pooling/config.json";
const DENSE: &str = "2_Dense/config.json";
const SENTENCE: &str = "sentence_bert_config.json";

type File = (&'static str, Value);

fn bert(changes: Value) -> File {
    let mut config = json!({"model_type": "bert"});
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    ("config.json", config)
}

fn modules(classes: &[&str]) -> File {
    let module = |class| json!({"type": format!("sentence_transformers.models.{class}")});
    ("modules.json", classes.iter().map(module).collect())
}

fn design(files: &[File]) -> Result<Design, String> {
    let all = [bert(json!({}))].into_iter().chain(files.iter().cloned());
    let texts = BTreeMap::from_iter(all.map(|(name, json)| (name.to_owned(), json.to_string())));
    Design::from_files(&texts).map_err(|error| error.to_string())
}

fn read(files: &[File]) -> EncoderConfig {
    design(files).unwrap().encoder().unwrap().clone()
}

#[test]
fn the_files_decide_the_role() {
    let classifier =
        |labels: Value| bert(json!({"architectures": ["BertForSequenceClassification"], "id2label": labels}));
    let sentence = [modules(&["Transformer", "Pooling"]), (POOLING, json!({"pooling_mode_cls_token": true}))];
    let qwen = bert(json!({"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}));
    for (files, role) in [
        (vec![bert(json!({"architectures": ["BertForMaskedLM"]}))], Role::Embedding),
        (vec![classifier(json!({"0": "score"}))], Role::Rerank),
        (vec![classifier(json!({"0": "score"})), modules(&["Transformer"])], Role::Rerank),
        (vec![classifier(Value::Null)], Role::Classify),
        ([&[classifier(Value::Null)], &sentence[..]].concat(), Role::Embedding),
        (vec![qwen.clone()], Role::Language),
        ([&[qwen], &sentence[..]].concat(), Role::Embedding),
    ] {
        assert_eq!(design(&files).unwrap().role(), role, "{files:?}");
    }
    let labels = Value::from_iter((0..12).map(|id| (id.to_string(), format!("label {id}"))));
    assert_eq!(read(&[classifier(labels)]).labels[10], "label 10");
}

#[test]
fn the_files_decide_the_length_and_the_normalising() {
    let plain = read(&[("tokenizer_config.json", json!({"model_max_length": 1e30}))]);
    assert_eq!((plain.max_tokens, plain.normalises, plain.outputs()), (512, true, 768));
    assert_eq!(
        read(&[bert(json!({"model_type": "roberta", "max_position_embeddings": 514}))]).max_tokens,
        512
    );
    let sentence = read(&[
        modules(&["Transformer", "Pooling", "Dense"]),
        (POOLING, json!({"pooling_mode": "cls"})),
        (DENSE, json!({"out_features": 99})),
        (SENTENCE, json!({"max_seq_length": 128})),
    ]);
    assert_eq!((sentence.max_tokens, sentence.normalises, sentence.outputs()), (128, false, 99));
    assert!(design(&[]).unwrap().check_precision(Q4).unwrap_err().to_string().contains("q8, f32"));
}

#[test]
fn what_would_change_the_result_is_refused_by_name() {
    let elsewhere = json!([{"type": "Transformer", "path": ""}, {"type": "Pooling", "path": "2_Pooling"}]);
    let classifier = |key: &str, value: Value| {
        bert(json!({"architectures": ["BertForSequenceClassification"], key: value}))
    };
    for (file, named) in [
        (bert(json!({"model_type": "deberta-v2"})), "`deberta-v2`"),
        (bert(json!({"model_type": "albert"})), "as encoders: bert, distilbert"),
        (bert(json!({"architectures": ["BertForTokenClassification"]})), "`BertForTokenClassification`"),
        (bert(json!({"is_decoder": true})), "`is_decoder`"),
        (bert(json!({"position_embedding_type": "relative_key"})), "position_embedding_type"),
        (bert(json!({"num_attention_heads": 0})), "num_attention_heads is 0"),
        (bert(json!({"type_vocab_size": 0})), "type_vocab_size is 0"),
        (bert(json!({"hidden_size": 64.5})), "hidden_size"),
        (bert(json!({"hidden_act": "mish"})), "`mish`"),
        (bert(json!({"model_type": "mpnet", "relative_attention_num_buckets": 64})), "num_buckets"),
        (bert(json!({"model_type": "modernbert", "layer_types": ["linear"]})), "`linear`"),
        (classifier("problem_type", json!("regression")), "problem_type"),
        (classifier("id2label", json!({"0": "a", "2": "b"})), "none with the id 1"),
        (modules(&["Transformer", "Pooling"]), "1_Pooling/config.json is missing"),
        (modules(&["MLMTransformer", "SpladePooling"]), "`MLMTransformer`"),
        (modules(&["Transformer"]), "`Pooling`"),
        (("modules.json", elsewhere), "2_Pooling"),
        (("modules.json", json!({})), "not a list"),
        ((POOLING, json!({"pooling_mode_mean_sqrt_len_tokens": true})), "mean_sqrt_len"),
        ((POOLING, json!({"pooling_mode": ["cls", "mean"]})), "cls and mean"),
        ((POOLING, json!({"pooling_mode_mean_tokens": false})), "no pooling"),
        ((SENTENCE, json!({"max_seq_length": "long"})), "max_seq_length"),
        (("config_sentence_transformers.json", json!({"default_prompt_name": "query"})), "default prompt"),
    ] {
        let refusal = design(&[file]).unwrap_err();
        assert!(refusal.contains(named), "{refusal}");
    }
    for (dense, named) in [
        (json!({"out_features": 9, "use_residual": true}), "use_residual"),
        (json!({"out_features": 9, "activation_function": "torch.nn.Softmax"}), "`Softmax`"),
        (json!({"out_features": 9, "module_input_name": "token_embeddings"}), "token_embeddings"),
        (json!({"out_features": 0}), "2_Dense"),
    ] {
        let files = [modules(&["Transformer", "Pooling", "Dense"]), (POOLING, json!({})), (DENSE, dense)];
        assert!(design(&files).unwrap_err().contains(named), "{named}");
    }
}
