//! Text to token ids and back, with no model run.

use std::sync::Arc;

use tealight_prompt::{Chat, GrammarMemory, PromptError};

use super::generate::text_bytes;
use super::refusal;
use super::see::Pictures;
use crate::memory::Need;
use crate::models::LanguageModel;
use crate::request::lanes::SLOW;
use crate::request::{Error, FieldNames, RequestContext, limits};

/// A token in a reply, as a number and as a string, without its text.
const REPLY_TOKEN_BYTES: usize = 96;
/// How much a byte can grow as JSON, or spelled as an escape.
const ESCAPED_BYTES: usize = 6;

pub enum Text {
    Plain { text: String, add_special_tokens: bool },
    Chat(Box<Chat>),
}

/// The text may be longer than the model's context.
pub async fn tokenize(model: Arc<LanguageModel>, cx: &RequestContext, text: Text) -> Result<Vec<u32>, Error> {
    let (limit, deadline) = (limits::TOKENIZED, cx.deadline);
    let (input, bytes, preparing) = match &text {
        Text::Plain { text, .. } => ("prompt", text.len(), 0),
        Text::Chat(chat) => {
            let compiling = GrammarMemory::of(&chat.format, &chat.tools).compiling;
            ("messages", chat.text_bytes(), compiling.max(chat.rendering_bytes()))
        }
    };
    let working_bytes = model.prompter.tokenizer().working_bytes(bytes, limit).max(preparing);
    let images = if let Text::Chat(chat) = &text { &chat.images[..] } else { &[] };
    let grids = Pictures::open(&model, cx, images).await?.grids();
    let encode = move || {
        Ok(match text {
            Text::Plain { text, add_special_tokens } => {
                model.prompter.tokenizer().encode(&text, add_special_tokens, limit)
            }
            Text::Chat(chat) => model
                .prompter
                .chat_with_images(&model.with_defaults(*chat, deadline), &grids, limit)
                .map(|prompt| prompt.tokens),
        })
    };
    let tokens = SLOW.prepare(cx, working_bytes, encode).await?.map_err(|error| match error {
        PromptError::TooLong { .. } => {
            Error::invalid(input, format!("`{input}` is over the limit of {limit} tokens."))
        }
        error => refusal::of_prompt(error, FieldNames { input, ..FieldNames::default() }),
    })?;
    cx.reserve(Need::work(tokens.len() * REPLY_TOKEN_BYTES + bytes * 2 * ESCAPED_BYTES)).await?;
    Ok(tokens)
}

/// Special tokens give their text.
pub async fn detokenize(
    model: Arc<LanguageModel>,
    cx: &RequestContext,
    tokens: Vec<u32>,
) -> Result<String, Error> {
    model.check_tokens("tokens", tokens.iter().copied())?;
    let working_bytes = 3 * tokens.len() * model.prompter.tokenizer().longest_token_bytes();
    let text =
        SLOW.prepare(cx, working_bytes, move || Ok(model.prompter.tokenizer().decode(&tokens))).await?;
    cx.reserve(Need::work(text_bytes(&text))).await?;
    Ok(text)
}
