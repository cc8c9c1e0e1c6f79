//! A model's text files as people save them, and what a prompt pack keeps of them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tealight_engine::ModelConfig;

use super::{python_json, text, vocab_txt};
use crate::LoadError;
use crate::files::pack::{PackWriter, Section};
use crate::files::settings::{ChatSettings, SamplingDefaults, Settings};
use crate::reader::PairFrame;
use crate::template::{Template, portable};
use crate::tokenizer::{Tokenizer, TokenizerFile};

const TOKENIZER: &str = "tokenizer.json";
/// An encoder may have this in place of a tokenizer.json.
pub const VOCAB_FILE: &str = "vocab.txt";
/// The tokens that were added to that one.
pub const ADDED_TOKENS_FILE: &str = "added_tokens.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS_MAP: &str = "special_tokens_map.json";
const CHAT_TEMPLATE: &str = "chat_template.jinja";
/// Where a model that reads images had its template, before transformers 5.
const PROCESSOR_TEMPLATE: &str = "chat_template.json";
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
const IMAGE_TOKEN: &str = "<image>";
const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";

/// The files that a tokenizer and its usual chat template are read from. Only the last must exist.
pub const TOKENIZER_FILES: [&str; 4] = [TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP, CHAT_TEMPLATE, TOKENIZER];

/// The files that a prompt pack is made from.
pub const SOURCE_FILES: &[&str] = &[
    TOKENIZER,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS_MAP,
    CHAT_TEMPLATE,
    PROCESSOR_TEMPLATE,
    TOOL_TEMPLATE,
    CONFIG,
    GENERATION_CONFIG,
];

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

impl Sources {
    pub fn read(folder: &Path) -> Result<Self, LoadError> {
        Self::around(&folder.join(TOKENIZER))
    }

    /// For a folder that has a [`VOCAB_FILE`] and no tokenizer.json.
    pub fn read_vocab(folder: &Path) -> Result<Self, LoadError> {
        let sources = Self::with_tokenizer(String::new(), folder)?;
        let config = parse(TOKENIZER_CONFIG, &sources.tokenizer_config)?;
        let added = parse(ADDED_TOKENS_FILE, &optional(folder.join(ADDED_TOKENS_FILE))?)?;
        let tokenizer = vocab_txt::tokenizer_json(&required(folder.join(VOCAB_FILE))?, &config, &added);
        Ok(Self { tokenizer: tokenizer.map_err(|why| LoadError::unusable(VOCAB_FILE, why))?, ..sources })
    }

    /// A tokenizer of any name, and the other files that lie beside it.
    pub fn around(tokenizer: &Path) -> Result<Self, LoadError> {
        Self::with_tokenizer(required(tokenizer.into())?, &tokenizer.with_file_name(""))
    }

    /// Each file that an adapter's folder has takes the place of this model's, except for its configuration.
    /// `vocab_size` is that of the merged model.
    pub fn overlay(self, folder: &Path, vocab_size: usize) -> Result<Self, LoadError> {
        let (base_chat, _) = self.chat_settings()?;
        let tokenizer = optional(folder.join(TOKENIZER))?;
        let keeps_tokenizer = tokenizer.is_none();
        let own = Self::with_tokenizer(tokenizer.unwrap_or(self.tokenizer), folder)?;
        if keeps_tokenizer {
            own.require_added_tokens()?;
        }
        let chat = Some(own.chat_settings()?.0).filter(|chat| chat.template.is_some()).unwrap_or(base_chat);
        let mut config = parse(CONFIG, &self.config)?;
        if let Some(config) = config.as_object_mut() {
            config.insert("vocab_size".into(), vocab_size.into());
        }
        Ok(Self {
            tokenizer: own.tokenizer,
            tokenizer_config: own.tokenizer_config.or(self.tokenizer_config),
            special_tokens_map: own.special_tokens_map.or(self.special_tokens_map),
            chat_template: chat.template,
            tool_template: chat.tool_template,
            config: Some(config.to_string()),
            generation_config: own.generation_config.or(self.generation_config),
        })
    }

    /// A tokenizer that was saved in its slow form lists its new tokens only in its configuration.
    fn require_added_tokens(&self) -> Result<(), LoadError> {
        let config = parse(TOKENIZER_CONFIG, &self.tokenizer_config)?;
        let Some(added) = config["added_tokens_decoder"].as_object() else { return Ok(()) };
        let tokenizer =
            TokenizerFile::parse(&self.tokenizer, &[]).map_err(|why| LoadError::unusable(TOKENIZER, why))?;
        let mut added = added.iter().filter_map(|(id, token)| Some((id.parse().ok(), token_text(token)?)));
        let Some((_, text)) = added.find(|(id, text)| tokenizer.id(text) != *id) else { return Ok(()) };
        let why = format!(
            "it adds the token {text:?}, so the adapter needs its own {TOKENIZER}; save the fast tokenizer"
        );
        Err(LoadError::unusable(TOKENIZER_CONFIG, why))
    }

    fn with_tokenizer(tokenizer: String, folder: &Path) -> Result<Self, LoadError> {
        let optional = |name| optional(folder.join(name));
        let of_processor = parse(PROCESSOR_TEMPLATE, &optional(PROCESSOR_TEMPLATE)?)?;
        Ok(Self {
            tokenizer,
            tokenizer_config: optional(TOKENIZER_CONFIG)?,
            special_tokens_map: optional(SPECIAL_TOKENS_MAP)?,
            chat_template: optional(CHAT_TEMPLATE)?
                .or(of_processor["chat_template"].as_str().map(Into::into)),
            tool_template: optional(TOOL_TEMPLATE)?,
            config: optional(CONFIG)?,
            generation_config: optional(GENERATION_CONFIG)?,
        })
    }

    /// Finds what parsing can find wrong, in a fraction of the time that [`Self::pack`] takes.
    pub fn check(&self) -> Result<(), LoadError> {
        self.parse().map(drop)
    }

    /// The bytes of the file that [`Prompter::open`](crate::Prompter::open) maps.
    pub fn pack(&self) -> Result<Vec<u8>, LoadError> {
        let (tokenizer, settings) = self.parse()?;
        write_pack(&tokenizer, &json!(settings))
    }

    pub fn check_for_encoder(&self) -> Result<(), LoadError> {
        self.parse_for_encoder().map(drop)
    }

    /// The bytes of the file that [`Reader::open`](crate::Reader::open) maps.
    pub fn pack_for_encoder(&self) -> Result<Vec<u8>, LoadError> {
        let (tokenizer, pair) = self.parse_for_encoder()?;
        write_pack(&tokenizer, &json!(pair))
    }

    fn parse_for_encoder(&self) -> Result<(TokenizerFile, PairFrame), LoadError> {
        let inputs = parse(TOKENIZER_CONFIG, &self.tokenizer_config)?["model_input_names"].take();
        let has_segments = inputs.as_array().is_none_or(|names| names.contains(&json!("token_type_ids")));
        let unusable = |why| LoadError::unusable(TOKENIZER, why);
        let tokenizer = TokenizerFile::parse_for_encoder(&self.tokenizer).map_err(unusable)?;
        let pair = tokenizer.pair_frame(has_segments).map_err(unusable)?;
        Ok((tokenizer, pair))
    }

    /// The chat template alone, which works beside a tokenizer of any kind. `None` if the model has none.
    pub fn template(&self) -> Result<Option<Template>, LoadError> {
        let (chat, _) = self.chat_settings()?;
        let compiled = chat.template.is_some().then(|| Template::new(&chat, None));
        compiled.transpose().map_err(|why| LoadError::unusable("the chat template", why))
    }

    fn parse(&self) -> Result<(TokenizerFile, Settings), LoadError> {
        let (mut chat, mut specials) = self.chat_settings()?;
        let config = parse(CONFIG, &self.config)?;
        let tiling =
            ModelConfig::from_json(&config.to_string()).ok().and_then(|model| model.tiling().cloned());
        chat.image_token = tiling.is_some().then(|| IMAGE_TOKEN.into());
        specials.extend(chat.image_token.clone());
        let specials =
            Vec::from_iter(specials.iter().chain(chat.special_tokens.values()).map(String::as_str));
        let tokenizer = TokenizerFile::parse(&self.tokenizer, &specials)
            .map_err(|why| LoadError::unusable(TOKENIZER, why))?;

        if let Some(tiling) = tiling.filter(|tiling| tokenizer.id(IMAGE_TOKEN) != Some(tiling.token)) {
            let why = format!("{IMAGE_TOKEN} must be token {}, as image_token_id says", tiling.token);
            return Err(LoadError::unusable(TOKENIZER, why));
        }

        let generation = parse(GENERATION_CONFIG, &self.generation_config)?;
        let eos_token = chat.special_tokens.get("eos_token").and_then(|text| tokenizer.id(text));
        let end_tokens = end_tokens(eos_token, &config, &generation);
        let sampling =
            SamplingDefaults::new(&generation).map_err(|why| LoadError::unusable(GENERATION_CONFIG, why))?;
        Ok((tokenizer, Settings { chat, end_tokens, sampling }))
    }

    /// With them come the special tokens that have no name.
    fn chat_settings(&self) -> Result<(ChatSettings, Vec<String>), LoadError> {
        let tokenizer_config = parse(TOKENIZER_CONFIG, &self.tokenizer_config)?;
        let token_maps = [&parse(SPECIAL_TOKENS_MAP, &self.special_tokens_map)?, &tokenizer_config];
        let special_tokens = token_maps.into_iter().flat_map(named_tokens).collect();
        let unnamed = token_maps.into_iter().flat_map(listed_tokens).map(String::from).collect();
        let [template, tool_template] = self.templates(&tokenizer_config).map(|source| source.map(portable));
        Ok((ChatSettings { template, tool_template, special_tokens, image_token: None }, unnamed))
    }

    /// The usual template, and the one for tools. A blank one would make every prompt empty.
    fn templates<'a>(&'a self, tokenizer_config: &'a Value) -> [Option<&'a str>; 2] {
        let configured = &tokenizer_config["chat_template"];
        let named = |name| configured.as_array()?.iter().find(|t| t["name"] == name)?["template"].as_str();
        let candidates = [self.chat_template.as_deref(), configured.as_str()];
        match candidates.into_iter().flatten().find(|source| !source.trim().is_empty()) {
            Some(usual) => [Some(usual), self.tool_template.as_deref()],
            None => [named("default"), named("tool_use")],
        }
    }
}

fn write_pack(tokenizer: &TokenizerFile, settings: &Value) -> Result<Vec<u8>, LoadError> {
    let (mut pack, unusable) = (PackWriter::default(), |reason| LoadError::unusable(TOKENIZER, reason));
    tokenizer.write(&mut pack).map_err(unusable)?;
    pack.bytes(Section::Settings, settings.to_string());
    let bytes = pack.finish();
    // A tokenizer that fails only in use is refused now, and not by the server that is given the pack.
    Tokenizer::try_out(bytes.clone()).map_err(|why| unusable(why.to_string()))?;
    Ok(bytes)
}

fn required(path: PathBuf) -> Result<String, LoadError> {
    text::read(&path).map_err(|cause| LoadError::Read { path, cause })
}

fn optional(path: PathBuf) -> Result<Option<String>, LoadError> {
    match required(path) {
        Err(LoadError::Read { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// An absent file reads as an empty one.
fn parse(file: &str, json: &Option<String>) -> Result<Value, LoadError> {
    let json = python_json::standardize(json.as_deref().unwrap_or("{}"));
    serde_json::from_str(&json).map_err(|error| LoadError::unusable(file, error))
}

fn end_tokens(eos_token: Option<u32>, config: &Value, generation: &Value) -> Vec<u32> {
    let configured = [config, &config["text_config"], generation].into_iter().flat_map(|file| {
        let ids = &file["eos_token_id"];
        ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice)
    });
    let mut ids: BTreeSet<u32> = configured.filter_map(|id| id.as_u64()?.try_into().ok()).collect();
    ids.extend(eos_token);
    // The model cannot write a token that it has no row for, so such a one ends nothing.
    let rows = config["vocab_size"].as_u64().unwrap_or(u64::MAX);
    ids.into_iter().filter(|&id| u64::from(id) < rows).collect()
}

pub(super) fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

fn named_tokens(file: &Value) -> impl Iterator<Item = (String, String)> {
    let entries = [file, &file["extra_special_tokens"]].into_iter().filter_map(Value::as_object).flatten();
    entries
        .filter(|(name, _)| name.ends_with("_token"))
        .filter_map(|(name, token)| Some((name.clone(), token_text(token)?.to_owned())))
}

pub(super) fn listed_tokens(file: &Value) -> impl Iterator<Item = &str> {
    let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| file[key].as_array());
    lists.into_iter().flatten().flatten().filter_map(token_text)
}
