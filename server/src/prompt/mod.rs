//! Everything between text and tokens: the tokenizer, chat templates, tools, grammars and the reply parser.
//!
//! [`Sources`] compiles a model's text files into one prompt pack, and [`Prompter`] maps it.

mod chat;
mod error;
mod gguf;
mod grammar;
mod pack;
mod reply;
mod sources;
mod template;
#[cfg(test)]
mod tests;
mod tokenizer;
mod tools;

use std::{ops::Deref, path::Path, sync::OnceLock};

use tealight_engine::{Grammar, Sampling};
use tealight_kernels::MappedFile;

pub use self::{
    chat::{Chat, Ending, Format, Message, Role, Tool, ToolCall, ToolChoice},
    error::{LoadError, Part, PromptError},
    pack::PACK_VERSION,
    reply::{Piece, ReplyParser},
    sources::{SOURCE_FILES, Sources},
    tokenizer::{Detokenizer, Tokenizer},
};
use self::{
    grammar::Grammars,
    pack::{Pack, Section},
    reply::Thinking,
    sources::Settings,
    template::{Input, Template},
    tools::{Calls, ToolSupport},
};

const THINK_OPEN: &str = "<think>";
const THINK_CLOSE: &str = "</think>";
const CALL_OPEN: &str = "<tool_call>";
const CALL_CLOSE: &str = "</tool_call>";
/// These give an answer its structure, whether a vocabulary has tokens for them or not.
const TAGS: [&str; 4] = [THINK_OPEN, THINK_CLOSE, CALL_OPEN, CALL_CLOSE];

/// One model's way with text.
pub struct Prompter {
    settings: Settings,
    tokenizer: Tokenizer,
    template: Result<Template, String>,
    tool_support: OnceLock<ToolSupport>,
    grammars: Grammars,
}

/// A conversation that is ready for the engine. Each choice needs its own clone of the last two.
pub struct ChatPrompt {
    pub tokens: Vec<u32>,
    pub grammar: Option<Grammar>,
    pub parser: ReplyParser,
}

impl Prompter {
    /// Maps a file that holds the bytes of [`Sources::pack`].
    pub fn open(pack: &Path) -> Result<Self, LoadError> {
        let bytes = MappedFile::open(pack).map_err(|cause| LoadError::Read { path: pack.into(), cause })?;
        Self::new(bytes).map_err(|why| LoadError::unusable(pack.display(), format!("{why}; pack it again")))
    }

    fn new(bytes: impl Deref<Target = [u8]> + Send + Sync + 'static) -> tokenizers::Result<Self> {
        let pack = Pack::new(bytes)?;
        let settings: Settings = serde_json::from_slice(pack.bytes(Section::Settings))?;
        let tokenizer = Tokenizer::new(pack)?;
        // The first text compiles the pre-tokenizer's patterns. Here that overlaps the loading of weights.
        tokenizer.encode("a", false, usize::MAX)?;
        Ok(Self {
            template: Template::new(&settings, tokenizer.clone()),
            tool_support: OnceLock::new(),
            grammars: Grammars::new(tokenizer.clone(), settings.end_tokens.clone()),
            settings,
            tokenizer,
        })
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// Every token that the model's files say ends an answer.
    pub fn end_tokens(&self) -> &[u32] {
        &self.settings.end_tokens
    }

    /// What generation_config.json recommends.
    pub fn sampling_defaults(&self) -> Sampling {
        self.settings.sampling.to_sampling()
    }

    /// By its name in tokenizer_config.json, such as `eos_token`.
    pub fn special_token(&self, name: &str) -> Option<&str> {
        self.settings.special_tokens.get(name).map(String::as_str)
    }

    pub fn chat_template(&self) -> Option<&str> {
        self.settings.template.as_deref()
    }

    /// A prompt of more than `limit` tokens is refused, without all of it being tokenized.
    pub fn chat(&self, chat: &Chat, limit: usize) -> Result<ChatPrompt, PromptError> {
        let template = self.template.as_ref().map_err(|why| Part::Messages.invalid(why))?;
        self.tokenizer.check_size(chat.text_bytes(), limit)?;
        let support = || *self.tool_support.get_or_init(|| ToolSupport::probe(template));
        let calls = Calls::allowed(chat, support)?;

        let (messages, kwargs) = (&chat.messages[..], Some(&chat.template_kwargs));
        let input = Input { messages, tools: &[], kwargs, ending: chat.ending };
        let has_history = messages.iter().any(|turn| turn.role == Role::Tool || !turn.tool_calls.is_empty());
        let text = if calls.is_some() || has_history {
            let (messages, tools) =
                support().adapt(messages, if calls.is_some() { &chat.tools } else { &[] });
            template.render(Input { messages: &messages, tools, ..input })?
        } else {
            template.render(input)?
        };

        let thinking = self.thinking(chat, &text);
        let spaced = self.tokenizer.adds_space() && chat.ending != Ending::Continue;
        Ok(ChatPrompt {
            tokens: self.tokenizer.encode_escaped(&text, limit)?,
            grammar: self.grammars.answer(thinking, &chat.format, calls.as_ref())?.map(Grammar::new),
            parser: ReplyParser::new(thinking, calls.as_ref(), chat.format == Format::Text, spaced),
        })
    }

    /// The grammar of a plain completion, unless it is free text.
    pub fn grammar(&self, format: &Format) -> Result<Option<Grammar>, PromptError> {
        Ok(self.grammars.answer(Thinking::Never, format, None)?.map(Grammar::new))
    }

    /// The tokens that every conversation with this system prompt starts with.
    pub fn system_prefix(&self, system: &str) -> Result<Vec<u32>, PromptError> {
        let tokens = |question| {
            let messages = vec![Message::new(Role::System, system), Message::new(Role::User, question)];
            self.chat(&Chat { messages, ..Chat::default() }, usize::MAX).map(|prompt| prompt.tokens)
        };
        // These differ in their first token, and in whether it merges with the template's last one.
        let mut prefix = tokens("the")?;
        for other in [tokens("?")?, tokens("\n")?] {
            prefix.truncate(prefix.iter().zip(&other).take_while(|(a, b)| a == b).count());
        }
        Ok(prefix)
    }

    /// A model thinks if its template knows the tags, unless the prompt has already closed them.
    fn thinking(&self, chat: &Chat, prompt: &str) -> Thinking {
        let knows_tags = self.chat_template().is_some_and(|source| source.contains("think>"));
        let prompt = prompt.trim_end();
        match chat.messages.last().filter(|_| chat.ending == Ending::Continue) {
            _ if !knows_tags => Thinking::Never,
            Some(last) if last.content.rfind(THINK_OPEN) > last.content.rfind(THINK_CLOSE) => Thinking::Begun,
            Some(_) => Thinking::Never,
            None if prompt.ends_with(THINK_OPEN) => Thinking::Begun,
            None if prompt.ends_with(THINK_CLOSE) => Thinking::Never,
            None => Thinking::Optional,
        }
    }
}
