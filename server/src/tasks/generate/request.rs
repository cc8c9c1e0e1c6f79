//! A validated request, whichever route it came by.

use tealight_engine::Sampling;

use crate::request::FieldNames;
use crate::request::random;
use crate::tasks::Prompt;
use tealight_prompt::{Chat, Format, GrammarMemory, Image, Tool};

pub struct GenerationRequest {
    pub input: Input,
    pub options: Options,
}

pub enum Input {
    Chat(Box<Chat>),
    Batch(Batch),
}

/// Texts to continue as they are, with no chat template.
pub struct Batch {
    pub prompts: Vec<Prompt>,
    pub format: Format,
    pub echo: bool,
    pub add_special_tokens: bool,
}

/// What is left out takes the model's or the server's default.
#[derive(Default)]
pub struct Options {
    pub max_tokens: Option<usize>,
    /// Whether a `max_tokens` past the context is lowered, and not refused.
    pub cuts_cap_to_context: bool,
    pub min_tokens: usize,
    /// Answers for each prompt.
    pub choices: Option<usize>,
    pub sampling: SamplingOptions,
    pub stop: Vec<String>,
    pub stop_tokens: Vec<u32>,
    pub keep_stop_string: bool,
    pub ignore_eos: bool,
    pub top_logprobs: Option<usize>,
    pub cache_salt: Option<String>,
    pub prediction: Option<String>,
    /// Whether the client reads each token as it comes.
    pub streams: bool,
    /// How many more times the reply gives each answer, as the events that close a stream may.
    pub repeats: usize,
    pub names: FieldNames,
}

#[derive(Default)]
pub struct SamplingOptions {
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    pub top_k: Option<usize>,
    pub min_p: Option<f32>,
    pub seed: Option<u64>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub logit_bias: Vec<(u32, f32)>,
}

impl Input {
    pub(super) fn prompts(&self) -> usize {
        match self {
            Self::Chat(_) => 1,
            Self::Batch(batch) => batch.prompts.len(),
        }
    }

    /// The size of the largest text, which is tokenized at one time, and of all the prompts.
    pub(super) fn sizes(&self) -> (usize, usize) {
        match self {
            Self::Chat(chat) => <(_, _)>::from([chat.text_bytes(); 2]),
            Self::Batch(Batch { prompts, .. }) => {
                let texts = prompts.iter().filter(|prompt| matches!(prompt, Prompt::Text(_)));
                (texts.map(Prompt::size).max().unwrap_or(0), prompts.iter().map(Prompt::size).sum())
            }
        }
    }

    pub(super) fn images(&self) -> &[Image] {
        if let Self::Chat(chat) = self { &chat.images } else { &[] }
    }

    pub(super) fn rendering_bytes(&self) -> usize {
        if let Self::Chat(chat) = self { chat.rendering_bytes() } else { 0 }
    }

    /// How many ids are to be echoed as text.
    pub(super) fn echoed_ids(&self) -> usize {
        let Self::Batch(Batch { prompts, echo: true, .. }) = self else { return 0 };
        prompts.iter().filter(|prompt| matches!(prompt, Prompt::Tokens(_))).map(Prompt::size).sum()
    }

    fn format_and_tools(&self) -> (&Format, &[Tool]) {
        match self {
            Self::Chat(chat) => (&chat.format, &chat.tools),
            Self::Batch(batch) => (&batch.format, &[]),
        }
    }

    pub(super) fn has_format(&self) -> bool {
        *self.format_and_tools().0 != Format::Text
    }

    pub(super) fn may_need_grammar(&self) -> bool {
        self.has_format() || !self.format_and_tools().1.is_empty()
    }

    pub(super) fn grammar_memory(&self) -> GrammarMemory {
        let (format, tools) = self.format_and_tools();
        GrammarMemory::of(format, tools)
    }
}

impl Options {
    pub(super) fn choices(&self) -> usize {
        self.choices.unwrap_or(1)
    }
}

impl SamplingOptions {
    pub(super) fn over(&self, defaults: Sampling) -> Sampling {
        Sampling {
            temperature: self.temperature.unwrap_or(defaults.temperature),
            top_p: self.top_p.unwrap_or(defaults.top_p),
            top_k: self.top_k.unwrap_or(defaults.top_k),
            min_p: self.min_p.unwrap_or(defaults.min_p),
            seed: self.seed.unwrap_or_else(random::seed),
            choice: 0,
            presence_penalty: self.presence_penalty.unwrap_or(defaults.presence_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(defaults.frequency_penalty),
            repetition_penalty: self.repetition_penalty.unwrap_or(defaults.repetition_penalty),
            logit_bias: self.logit_bias.clone(),
        }
    }
}
