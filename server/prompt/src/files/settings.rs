//! What a prompt pack holds beside the tokenizer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tealight_engine::Sampling;

/// Keys of generation_config.json that change the text in transformers, and not here.
const UNAPPLIED: [&str; 5] =
    ["suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "no_repeat_ngram_size", "sequence_bias"];

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    #[serde(flatten)]
    pub chat: ChatSettings,
    pub end_tokens: Vec<u32>,
    pub sampling: SamplingDefaults,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ChatSettings {
    pub template: Option<String>,
    /// Takes the place of `template` when a request has tools.
    pub tool_template: Option<String>,
    /// By variable name, such as `bos_token`.
    pub special_tokens: BTreeMap<String, String>,
    /// What the template writes for an image, if the model reads them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_token: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SamplingDefaults {
    do_sample: Option<bool>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    top_k: Option<i64>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
}

impl SamplingDefaults {
    /// `file` is generation_config.json.
    pub fn new(file: &Value) -> Result<Self, String> {
        let defaults: Self = serde_path_to_error::deserialize(file).map_err(|error| error.to_string())?;
        for key in UNAPPLIED.into_iter().filter(|key| !file[key].is_null() && file[key] != 0) {
            tracing::warn!("`{key}` in generation_config.json is not applied");
        }
        for (key, value, range) in [
            ("temperature", defaults.temperature, 0.0..=100.0),
            ("top_p", defaults.top_p, 0.0..=1.0),
            ("min_p", defaults.min_p, 0.0..=1.0),
            ("repetition_penalty", defaults.repetition_penalty, 0.01..=100.0),
        ] {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                let (least, most) = range.into_inner();
                return Err(format!("{key} is {value}, and must be from {least} to {most}"));
            }
        }
        Ok(defaults)
    }

    pub fn to_sampling(&self) -> Sampling {
        let plain = Sampling::default();
        let greedy = (self.do_sample == Some(false)).then_some(0.0);
        Sampling {
            temperature: greedy.or(self.temperature).unwrap_or(plain.temperature),
            top_p: self.top_p.unwrap_or(plain.top_p),
            top_k: self.top_k.and_then(|k| k.try_into().ok()).unwrap_or(plain.top_k),
            min_p: self.min_p.unwrap_or(plain.min_p),
            repetition_penalty: self.repetition_penalty.unwrap_or(plain.repetition_penalty),
            ..plain
        }
    }
}
