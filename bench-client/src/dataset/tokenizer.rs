//! The model's tokenizer and chat template.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use tealight_prompt::{Message, Role, Sources, Template};

use super::Served;
use crate::Skip;

pub struct Tokenizer {
    inner: Inner,
    plain_ids: OnceLock<Vec<u32>>,
}

enum Inner {
    Files {
        /// The stock tokenizer, since a workload may name a model of a kind that Tealight does not serve.
        stock: Box<tokenizers::Tokenizer>,
        /// A template that cannot be read fails only the tests that need it.
        template: Result<Option<Box<Template>>, String>,
    },
    Served(Box<Served>),
}

impl Tokenizer {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(&Sources::around(path)?).with_context(|| path.display().to_string())
    }

    pub fn new(sources: &Sources) -> Result<Self> {
        let mut inner =
            tokenizers::Tokenizer::from_bytes(&sources.tokenizer).map_err(anyhow::Error::from_boxed)?;
        inner.with_padding(None).with_truncation(None).map_err(anyhow::Error::from_boxed)?;
        let template = sources.template().map(|found| found.map(Box::new)).map_err(|error| error.to_string());
        Ok(Self { inner: Inner::Files { stock: inner.into(), template }, plain_ids: OnceLock::new() })
    }

    pub fn of_server(served: Served) -> Result<Self> {
        let plain_ids = served.plain_ids()?.into();
        Ok(Self { inner: Inner::Served(served.into()), plain_ids })
    }

    /// The tokens of `text` alone.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokens(text, false)
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        match &self.inner {
            Inner::Files { stock, .. } => stock.decode(ids, true).map_err(anyhow::Error::from_boxed),
            Inner::Served(served) => served.decode(ids),
        }
    }

    /// The length of `text` as a prompt, with the special tokens that a server adds.
    pub fn prompt_len(&self, text: &str) -> Result<usize> {
        Ok(self.tokens(text, true)?.len())
    }

    fn tokens(&self, text: &str, special: bool) -> Result<Vec<u32>> {
        match &self.inner {
            Inner::Files { stock, .. } => {
                Ok(stock.encode_fast(text, special).map_err(anyhow::Error::from_boxed)?.get_ids().to_vec())
            }
            Inner::Served(served) => served.encode(text, special),
        }
    }

    /// The tokens that stand for whole, printable characters, in order.
    pub fn plain_ids(&self) -> &[u32] {
        self.plain_ids.get_or_init(|| {
            let Inner::Files { stock, .. } = &self.inner else {
                unreachable!("a server's are known from the start")
            };
            let added = stock.get_added_tokens_decoder();
            let printable = |text: String| {
                !text.is_empty() && !text.contains(|c: char| c.is_control() || c == '\u{fffd}')
            };
            let ids = 0..stock.get_vocab_size(false) as u32;
            ids.filter(|id| !added.contains_key(id) && self.decode(&[*id]).is_ok_and(printable)).collect()
        })
    }

    /// `message` as the user's turn of a chat, ready for the assistant's answer.
    pub fn apply_template(&self, message: &str) -> Result<String> {
        const FAILED: &str = "the chat template failed; pass --skip-chat-template";
        let template = match &self.inner {
            Inner::Files { template, .. } => template,
            Inner::Served(served) => return served.apply_template(message),
        };
        match template {
            Ok(Some(template)) => template.prompt(&[Message::new(Role::User, message)]).context(FAILED),
            Ok(None) => bail!(Skip("the tokenizer has no chat template; pass --skip-chat-template".into())),
            Err(why) => bail!("{FAILED}: {why}"),
        }
    }
}
