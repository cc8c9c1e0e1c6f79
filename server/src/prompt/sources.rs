//! A model's text files as people save them, and what a prompt pack keeps of them.

use std::{collections::BTreeMap, fs, io, path::Path};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tealight_engine::Sampling;

use super::{
    LoadError,
    pack::{PackWriter, Section},
    template, tokenizer,
};

const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS_MAP: &str = "special_tokens_map.json";
const CHAT_TEMPLATE: &str = "chat_template.jinja";
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";

/// The files that a prompt pack is made from.
pub const SOURCE_FILES: &[&str] = &[
    TOKENIZER,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS_MAP,
    CHAT_TEMPLATE,
    TOOL_TEMPLATE,
    CONFIG,
    GENERATION_CONFIG,
];

/// Keys of generation_config.json that change the text in transformers, and that this server has no use for.
const UNAPPLIED: [&str; 5] =
    ["suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "no_repeat_ngram_size", "sequence_bias"];

/// The text of each of [`SOURCE_FILES`].
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub tokenizer: String,
    pub tokenizer_config: Option<String>,
    pub special_tokens_map: Option<String>,
    pub chat_template: Option<String>,
    pub tool_template: Option<String>,
    pub config: Option<String>,
    pub generation_config: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    pub template: Option<String>,
    /// Takes the place of `template` when a request has tools.
    pub tool_template: Option<String>,
    /// By variable name, such as `bos_token`.
    pub special_tokens: BTreeMap<String, String>,
    pub end_tokens: Vec<u32>,
    pub sampling: SamplingDefaults,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct SamplingDefaults {
    do_sample: Option<bool>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    top_k: Option<i64>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
}

impl SamplingDefaults {
    fn read(text: &Option<String>) -> Result<Self, LoadError> {
        let (defaults, file): (Self, Value) =
            (parse(GENERATION_CONFIG, text)?, parse(GENERATION_CONFIG, text)?);
        for key in UNAPPLIED.into_iter().filter(|key| !file[key].is_null() && file[key] != 0) {
            tracing::warn!("`{key}` in {GENERATION_CONFIG} is not applied");
        }
        for (key, value, range) in [
            ("temperature", defaults.temperature, 0.0..=100.0),
            ("top_p", defaults.top_p, 0.0..=1.0),
            ("min_p", defaults.min_p, 0.0..=1.0),
            ("repetition_penalty", defaults.repetition_penalty, 0.01..=100.0),
        ] {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                let problem =
                    format!("{key} is {value}, and must be from {} to {}", range.start(), range.end());
                return Err(LoadError::unusable(GENERATION_CONFIG, problem));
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

impl Sources {
    pub fn read(folder: &Path) -> Result<Self, LoadError> {
        let required = |name: &str| {
            let path = folder.join(name);
            fs::read_to_string(&path).map_err(|cause| LoadError::Read { path, cause })
        };
        let optional = |name| match required(name) {
            Err(LoadError::Read { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        };
        Ok(Self {
            tokenizer: required(TOKENIZER)?,
            tokenizer_config: optional(TOKENIZER_CONFIG)?,
            special_tokens_map: optional(SPECIAL_TOKENS_MAP)?,
            chat_template: optional(CHAT_TEMPLATE)?,
            tool_template: optional(TOOL_TEMPLATE)?,
            config: optional(CONFIG)?,
            generation_config: optional(GENERATION_CONFIG)?,
        })
    }

    /// The bytes of the file that [`Prompter::open`](super::Prompter::open) maps.
    pub fn pack(&self) -> Result<Vec<u8>, LoadError> {
        let tokenizer_config: Value = parse(TOKENIZER_CONFIG, &self.tokenizer_config)?;
        let token_maps = [&parse(SPECIAL_TOKENS_MAP, &self.special_tokens_map)?, &tokenizer_config];
        let special_tokens: BTreeMap<_, _> = token_maps.into_iter().flat_map(named_tokens).collect();
        let mut specials: Vec<&str> = token_maps.into_iter().flat_map(listed_tokens).collect();
        specials.extend(special_tokens.values().map(String::as_str));

        let mut pack = PackWriter::default();
        let unusable = |reason| LoadError::unusable(TOKENIZER, reason);
        let file =
            tokenizer::TokenizerFile::parse(without_bom(&self.tokenizer), &specials).map_err(unusable)?;
        file.write(&mut pack).map_err(unusable)?;

        let mut end_tokens = Vec::from_iter(special_tokens.get("eos_token").and_then(|text| file.id(text)));
        end_tokens.extend(self.configured_end_tokens()?);
        end_tokens.sort_unstable();
        end_tokens.dedup();
        // The model cannot write a token that it has no row for, so such a one ends nothing.
        let rows = parse::<Value>(CONFIG, &self.config)?["vocab_size"].as_u64();
        end_tokens.retain(|&id| rows.is_none_or(|rows| u64::from(id) < rows));

        let [template, tool_template] = self.templates(&tokenizer_config).map(|t| t.map(template::portable));
        let sampling = SamplingDefaults::read(&self.generation_config)?;
        let settings = Settings { template, tool_template, special_tokens, end_tokens, sampling };
        pack.bytes(Section::Settings, serde_json::json!(settings).to_string());
        Ok(pack.finish())
    }

    fn configured_end_tokens(&self) -> Result<Vec<u32>, LoadError> {
        let config: Value = parse(CONFIG, &self.config)?;
        let generation: Value = parse(GENERATION_CONFIG, &self.generation_config)?;
        let ids = [&config, &config["text_config"], &generation].into_iter().flat_map(|file| {
            let ids = &file["eos_token_id"];
            ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice)
        });
        Ok(ids.filter_map(|id| id.as_u64()?.try_into().ok()).collect())
    }

    /// The usual template, and the one for tools.
    fn templates<'a>(&'a self, tokenizer_config: &'a Value) -> [Option<&'a str>; 2] {
        let configured = &tokenizer_config["chat_template"];
        let named = |name| configured.as_array()?.iter().find(|t| t["name"] == name)?["template"].as_str();
        match self.chat_template.as_deref().map(without_bom).or(configured.as_str()) {
            Some(usual) => [Some(usual), self.tool_template.as_deref().map(without_bom)],
            None => [named("default"), named("tool_use")],
        }
    }
}

fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

fn parse<T: DeserializeOwned + Default>(file: &str, text: &Option<String>) -> Result<T, LoadError> {
    let Some(text) = text else { return Ok(T::default()) };
    serde_json::from_str(without_bom(text)).map_err(|error| LoadError::unusable(file, error))
}

fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

fn named_tokens(file: &Value) -> impl Iterator<Item = (String, String)> {
    let entries = [file, &file["extra_special_tokens"]].into_iter().filter_map(Value::as_object).flatten();
    entries
        .filter(|(name, _)| name.ends_with("_token"))
        .filter_map(|(name, token)| Some((name.clone(), token_text(token)?.to_owned())))
}

fn listed_tokens(file: &Value) -> impl Iterator<Item = &str> {
    let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| file[key].as_array());
    lists.into_iter().flatten().flatten().filter_map(token_text)
}
