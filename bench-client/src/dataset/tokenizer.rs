//! The model's tokenizer and chat template.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Value, json};

use super::hub;
use crate::{Skip, json, text};

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// tokenizer_config.json, with the template from its own file if there is one.
    config: Value,
    plain_ids: OnceLock<Vec<u32>>,
}

impl Tokenizer {
    pub fn open(path: &Path) -> Result<Self> {
        let config_path = path.with_file_name(hub::CONFIG);
        let mut config: serde_json::Map<_, _> =
            if config_path.exists() { json::load(&config_path)? } else { Default::default() };
        let template_path = path.with_file_name(hub::TEMPLATE);
        if template_path.exists() {
            config
                .insert("chat_template".into(), text::load(&template_path, |template| Ok(template.into()))?);
        }
        text::load(path, |tokenizer| Self::new(tokenizer, config.into()))
    }

    pub fn new(json: &str, config: Value) -> Result<Self> {
        let mut inner = tokenizers::Tokenizer::from_bytes(json).map_err(anyhow::Error::from_boxed)?;
        inner.with_padding(None).with_truncation(None).map_err(anyhow::Error::from_boxed)?;
        Ok(Self { inner, config, plain_ids: OnceLock::new() })
    }

    /// The tokens of `text` alone.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, false).map_err(anyhow::Error::from_boxed)?.get_ids().to_vec())
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, true).map_err(anyhow::Error::from_boxed)
    }

    /// The length of `text` as a prompt, with the special tokens that a server adds.
    pub fn prompt_len(&self, text: &str) -> Result<usize> {
        Ok(self.inner.encode_fast(text, true).map_err(anyhow::Error::from_boxed)?.len())
    }

    /// The tokens that stand for whole, printable characters, in order.
    pub fn plain_ids(&self) -> &[u32] {
        self.plain_ids.get_or_init(|| {
            let added = self.inner.get_added_tokens_decoder();
            let printable = |text: String| {
                !text.is_empty() && !text.contains(|c: char| c.is_control() || c == '\u{fffd}')
            };
            let ids = 0..self.inner.get_vocab_size(false) as u32;
            ids.filter(|id| !added.contains_key(id) && self.decode(&[*id]).is_ok_and(printable)).collect()
        })
    }

    /// `message` as the user's turn of a chat, ready for the assistant's answer.
    pub fn apply_template(&self, message: &str) -> Result<String> {
        let templates = &self.config["chat_template"];
        let named =
            || templates.as_array()?.iter().find(|entry| entry["name"] == "default")?["template"].as_str();
        let Some(template) = templates.as_str().or_else(named) else {
            bail!(Skip("the tokenizer has no chat template; pass --skip-chat-template".into()));
        };
        let token = |name: &str| {
            self.config[name].as_str().or(self.config[name]["content"].as_str()).unwrap_or_default()
        };
        let context = json!({
            "messages": [{"role": "user", "content": message}],
            "add_generation_prompt": true,
            "bos_token": token("bos_token"),
            "eos_token": token("eos_token"),
        });
        let rendered = template_environment()?.render_str(template, Serde(&context));
        rendered
            .map_err(|error| anyhow!("{error}"))
            .context("the chat template failed; pass --skip-chat-template")
    }
}

/// Jinja as transformers sets it up.
fn template_environment() -> Result<Environment<'static>> {
    const MAX_STEPS: u64 = 1_000_000;
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| -> Result<String, _> {
        Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).unwrap_or_default()
    });
    Ok(environment)
}
