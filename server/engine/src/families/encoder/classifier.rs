//! The head of a model for sequence classification. With one label, it is a reranker.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{EncoderConfig, Family, HeadStep, Pooling, Structure};
use crate::families::config::{check_size, typed};
use crate::families::{Activation, ConfigError, Role, shown};

const MAX_LABELS: usize = 1 << 16;

#[derive(Deserialize)]
struct Saved {
    id2label: Option<BTreeMap<String, Value>>,
    num_labels: Option<usize>,
    problem_type: Option<String>,
}

pub fn read(encoder: &mut EncoderConfig, family: &Family, config: &Value) -> Result<(), ConfigError> {
    let saved: Saved = typed(config)?;
    encoder.labels = saved.labels()?;
    encoder.role = if encoder.labels.len() == 1 { Role::Rerank } else { Role::Classify };
    encoder.is_multi_label = saved.problem_type.as_deref() == Some("multi_label_classification");
    if encoder.role == Role::Classify && saved.problem_type.as_deref() == Some("regression") {
        return Err(ConfigError::setting("problem_type", &config["problem_type"]));
    }

    let linear = |index: usize, outputs, bias, activation| {
        let name = family.classifier[index].into();
        HeadStep::Linear { name, outputs, bias, activation }
    };
    let width = encoder.body.hidden_size;
    (encoder.pooling, encoder.head) = if family.structure == Structure::Modern {
        let pooling = match shown(&config["classifier_pooling"]).as_str() {
            "cls" => Pooling::First,
            "mean" => Pooling::Mean,
            other => return Err(ConfigError::unsupported("classifier_pooling", other, ["cls", "mean"])),
        };
        let activation = Activation::of_encoder(&shown(&config["classifier_activation"]))?;
        let dense = linear(0, width, config["classifier_bias"] == true, Some(activation));
        (pooling, vec![dense, HeadStep::Norm { name: "head.norm".into() }])
    } else {
        (Pooling::First, vec![linear(0, width, true, Some(family.classifier_activation))])
    };
    encoder.head.push(linear(1, encoder.labels.len(), true, None));
    Ok(())
}

impl Saved {
    fn labels(&self) -> Result<Vec<String>, ConfigError> {
        let count = self.id2label.as_ref().map(BTreeMap::len).or(self.num_labels).unwrap_or(2);
        check_size("num_labels", count, MAX_LABELS)?;
        let label = |id: usize| match &self.id2label {
            Some(labels) => labels.get(&id.to_string()).map(shown).ok_or_else(|| {
                ConfigError::Inconsistent(format!("id2label has {count} labels, and none with the id {id}"))
            }),
            None => Ok(format!("LABEL_{id}")),
        };
        (0..count).map(label).collect()
    }
}
