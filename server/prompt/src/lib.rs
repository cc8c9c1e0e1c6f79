//! Everything between text and tokens: the tokenizer, chat templates, tools, grammars and the reply parser.
//!
//! [`Sources`] compiles a model's text files into one prompt pack, and [`Prompter`] maps it, or for an encoder
//! [`Reader`].

mod chat;
mod error;
mod files;
mod grammar;
mod image;
mod reader;
mod reply;
mod template;
#[cfg(test)]
mod tests;
mod tokenizer;

use std::path::Path;
use std::sync::OnceLock;
use std::time::Instant;

use serde_json::Value;
use tealight_engine::{Grammar, Sampling};
use tealight_kernels::MappedFile;

use self::chat::calls::Calls;
pub use self::chat::calls::MAX_TOOLS;
use self::chat::markup::{Thinking, ThoughtTags};
pub use self::chat::reasoning::{EFFORTS, Reasoning};
pub use self::chat::surrogates::mend_surrogates;
pub use self::chat::{Chat, Ending, Format, Message, Role, Tool, ToolCall, ToolChoice, ToolKind};
pub use self::error::{LoadError, Part, PromptError};
pub use self::files::pack::PACK_VERSION;
use self::files::pack::{Pack, Section};
use self::files::settings::Settings;
pub use self::files::sources::{ADDED_TOKENS_FILE, SOURCE_FILES, Sources, TOKENIZER_FILES, VOCAB_FILE};
pub use self::files::{python_json, text};
use self::grammar::Grammars;
pub use self::grammar::{GRAMMAR_BYTES, GrammarMemory};
pub use self::image::{ContentPiece, Detail, Grid, Image, ImageError, ImageFile};
pub use self::reader::{Beginning, Reader, Reading};
pub use self::reply::{Piece, ReplyParser, ThinkingBudget};
pub use self::template::Template;
use self::template::{Input, ToolSupport};
pub use self::tokenizer::{Detokenizer, Tokenizer};

/// One model's way with text.
pub struct Prompter {
    settings: Settings,
    tokenizer: Tokenizer,
    template: Result<Template, String>,
    tool_support: OnceLock<ToolSupport>,
    grammars: Grammars,
}

/// A conversation that is ready for the engine. Each choice needs its own clone of all but the tokens.
pub struct ChatPrompt {
    pub tokens: Vec<u32>,
    /// The numbers of the conversation's images, in the order in which the tokens show them.
    pub images: Vec<usize>,
    pub grammar: Option<Grammar>,
    pub parser: ReplyParser,
    /// Unless the answer cannot begin with reasoning.
    pub thinking_budget: Option<ThinkingBudget>,
}

impl Prompter {
    /// Maps a file that holds the bytes of [`Sources::pack`].
    pub fn open(path: &Path) -> Result<Self, LoadError> {
        Self::new(map(path)?).map_err(|why| LoadError::damaged(path, why))
    }

    /// Reads such a file whole, so that no request waits for the disk.
    pub fn read(path: &Path) -> Result<Self, LoadError> {
        let bytes = std::fs::read(path).map_err(|cause| LoadError::Read { path: path.into(), cause })?;
        Pack::new(bytes).map_err(Into::into).and_then(Self::new).map_err(|why| LoadError::damaged(path, why))
    }

    /// Looks at such a file's header and no further.
    pub fn check(path: &Path) -> Result<(), LoadError> {
        map(path).map(drop)
    }

    /// For bytes that are in no file.
    #[cfg(any(test, fuzzing))]
    pub fn from_bytes(bytes: Vec<u8>) -> tokenizers::Result<Self> {
        Self::new(Pack::new(bytes)?)
    }

    fn new(pack: Pack) -> tokenizers::Result<Self> {
        let settings: Settings = serde_json::from_slice(pack.bytes(Section::Settings))?;
        let tokenizer = Tokenizer::new(pack)?;
        // The first text compiles the pre-tokenizer's patterns. Here that overlaps the loading of weights.
        tokenizer.encode("a", false, usize::MAX)?;
        Ok(Self {
            template: Template::new(&settings.chat, Some(tokenizer.clone())),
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
        self.settings.chat.special_tokens.get(name).map(String::as_str)
    }

    pub fn chat_template(&self) -> Option<&str> {
        self.settings.chat.template.as_deref()
    }

    /// A prompt of more than `limit` tokens is refused, without all of it being tokenized.
    pub fn chat(&self, chat: &Chat, limit: usize) -> Result<ChatPrompt, PromptError> {
        self.chat_with_images(chat, &[], limit)
    }

    /// `grids` has one for each of the conversation's images.
    pub fn chat_with_images(
        &self,
        chat: &Chat,
        grids: &[Grid],
        limit: usize,
    ) -> Result<ChatPrompt, PromptError> {
        let template = self.template.as_ref().map_err(|why| Part::Messages.invalid(why))?;
        self.tokenizer.check_size(chat.text_bytes(), limit)?;
        let support = || *self.tool_support.get_or_init(|| ToolSupport::probe(template));
        let calls = Calls::allowed(chat, support)?;

        let text = render(template, chat, calls.is_some(), support)?;
        let (text, images) =
            match self.settings.chat.image_token.as_ref().filter(|_| grids.len() == chat.images.len()) {
                _ if chat.images.is_empty() => (text, Vec::new()),
                Some(token) => image::marks::expand(&text, token, grids)?,
                None => return Err(Part::Messages.invalid("images cannot be read here")),
            };
        let thinking = self.thinking(chat, &text);
        let spaced = self.tokenizer.adds_space() && chat.ending != Ending::Continue;
        let parser = ReplyParser::new(thinking, calls.as_ref(), chat.format == Format::Text, spaced);
        let budget = || ThinkingBudget::new(chat.thinking_tokens(), parser.clone(), &self.tokenizer);
        Ok(ChatPrompt {
            tokens: self.tokenizer.encode_escaped(&text, limit)?,
            grammar: self
                .grammars
                .answer(thinking, &chat.format, calls.as_ref(), chat.deadline)?
                .map(Grammar::new),
            thinking_budget: (thinking != Thinking::Never).then(budget).transpose()?,
            parser,
            images,
        })
    }

    /// The grammar of a plain completion, unless it is free text.
    pub fn grammar(
        &self,
        format: &Format,
        deadline: Option<Instant>,
    ) -> Result<Option<Grammar>, PromptError> {
        Ok(self.grammars.answer(Thinking::Never, format, None, deadline)?.map(Grammar::new))
    }

    /// The tokens that every conversation with this opening starts with. A last question is kept whole.
    pub fn prefix(&self, opening: &Chat) -> Result<Vec<u32>, PromptError> {
        let tokens = |question| self.chat(&opening.asking(question), usize::MAX).map(|prompt| prompt.tokens);
        // These differ in their first token, and in whether it merges with the template's last one.
        let mut prefix = tokens("the")?;
        for other in [tokens("?")?, tokens("\n")?] {
            prefix.truncate(prefix.iter().zip(&other).take_while(|(a, b)| a == b).count());
        }
        Ok(prefix)
    }

    /// Whether the template asks for the date in a conversation with this opening.
    pub fn reads_clock(&self, opening: &Chat) -> bool {
        let tokens = |chat: &Chat| self.chat(chat, usize::MAX).map(|prompt| prompt.tokens);
        let mut chat = opening.asking("Hi");
        let usual = tokens(&chat);
        // The variable hides the function of that name, so a template that calls it fails on these messages.
        chat.template_kwargs.insert("strftime_now".into(), Value::Null);
        usual.is_err() || tokens(&chat) != usual
    }

    /// A model thinks if its template knows the tags, unless the prompt has already closed them.
    fn thinking(&self, chat: &Chat, prompt: &str) -> Thinking {
        let Some(tags) = self.chat_template().and_then(ThoughtTags::of_template) else {
            return Thinking::Never;
        };
        let prompt = prompt.trim_end();
        match chat.messages.last().filter(|_| chat.ending == Ending::Continue) {
            Some(last) if last.content.rfind(tags.open()) > last.content.rfind(tags.close()) => {
                Thinking::Begun(tags)
            }
            Some(_) => Thinking::Never,
            None if prompt.ends_with(tags.open()) => Thinking::Begun(tags),
            None if prompt.ends_with(tags.close()) => Thinking::Never,
            None => Thinking::Optional(tags),
        }
    }
}

fn map(path: &Path) -> Result<Pack, LoadError> {
    let bytes = MappedFile::open(path).map_err(|cause| LoadError::Read { path: path.into(), cause })?;
    Pack::new(bytes).map_err(|why| LoadError::damaged(path, why))
}

/// Finding out what a template does with tools takes time, so `support` is called only if that matters.
fn render(
    template: &Template,
    chat: &Chat,
    offers_tools: bool,
    support: impl FnOnce() -> ToolSupport,
) -> Result<String, PromptError> {
    let variables = chat.variables();
    let (messages, kwargs) = (&chat.messages[..], Some(&*variables));
    let input = Input {
        messages,
        tools: &[],
        documents: &chat.documents,
        kwargs,
        ending: chat.ending,
        images: chat.images.len(),
        spells_calls: false,
    };
    let has_history = messages.iter().any(|turn| turn.role == Role::Tool || !turn.tool_calls.is_empty());
    if !offers_tools && !has_history {
        return template.render_whole(input, chat.deadline);
    }
    let support = support();
    let (messages, tools) = support.adapt(messages, if offers_tools { &chat.tools } else { &[] });
    template.render_whole(
        Input { messages: &messages, tools, spells_calls: support.spells_python_calls(), ..input },
        chat.deadline,
    )
}
