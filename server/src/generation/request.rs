//! A validated request, whichever route it came by, and its translation into the engine's sequences.

use std::iter::repeat_n;
use std::time::Instant;

use tealight_engine::{Grammar, PromptScoring, Request, Sampling};

use crate::context::random_seed;
use crate::error::{ApiError, ParamNames};
use crate::limits;
use crate::loader::LoadedModel;
use crate::prompt::{Chat, Format, PromptError, Prompter, ReplyParser, Tool};

/// Tokens for each wake-up when nothing waits on them. A wake-up took 85 µs on a two-core cloud machine.
const UNWATCHED_BURST: usize = 32;

pub struct GenerationRequest {
    pub input: Input,
    pub options: Options,
}

pub enum Input {
    Chat(Chat),
    Prompts { prompts: Vec<Prompt>, format: Format, echo: bool, add_special_tokens: bool },
}

pub enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
}

/// What is left out takes the model's or the server's default.
#[derive(Default)]
pub struct Options {
    pub max_tokens: Option<usize>,
    pub min_tokens: usize,
    /// Answers for each prompt.
    pub choices: Option<usize>,
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    pub top_k: Option<usize>,
    pub min_p: Option<f32>,
    pub seed: Option<u64>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub logit_bias: Vec<(u32, f32)>,
    pub stop: Vec<String>,
    pub stop_tokens: Vec<u32>,
    pub keep_stop_string: bool,
    pub ignore_eos: bool,
    pub top_logprobs: Option<usize>,
    pub cache_salt: Option<String>,
    pub prediction: Option<String>,
    /// Whether the client reads each token as it comes.
    pub streams: bool,
    pub names: ParamNames,
}

/// One prompt, ready for the engine.
pub(super) struct Plan {
    pub request: Request,
    pub parser: ReplyParser,
    /// The prompt's text, when the answer is to begin with it.
    pub echo: Option<String>,
}

struct Encoded {
    tokens: Vec<u32>,
    grammar: Option<Grammar>,
    parser: ReplyParser,
    echo: Option<String>,
}

impl Input {
    pub(super) fn prompts(&self) -> usize {
        match self {
            Self::Chat(_) => 1,
            Self::Prompts { prompts, .. } => prompts.len(),
        }
    }

    fn format_and_tools(&self) -> (&Format, &[Tool]) {
        match self {
            Self::Chat(chat) => (&chat.format, &chat.tools),
            Self::Prompts { format, .. } => (format, &[]),
        }
    }

    pub(super) fn has_format(&self) -> bool {
        *self.format_and_tools().0 != Format::Text
    }

    pub(super) fn may_need_grammar(&self) -> bool {
        self.has_format() || !self.format_and_tools().1.is_empty()
    }

    /// The text of its schemas, choices and patterns, and the field that has them.
    pub(super) fn grammar_bytes(&self, names: ParamNames) -> (usize, &'static str) {
        let (format, tools) = self.format_and_tools();
        let of_format = match format {
            Format::Text | Format::JsonObject => 0,
            Format::JsonSchema(schema) => schema.to_string().len(),
            Format::Choice(choices) => choices.iter().map(String::len).sum(),
            Format::Regex(pattern) => pattern.len(),
        };
        let of_tools =
            tools.iter().flat_map(|tool| &tool.parameters).map(|schema| schema.to_string().len()).sum();
        (of_format + of_tools, if of_format >= of_tools { names.format } else { "tools" })
    }

    fn encode(self, prompter: &Prompter, context: usize) -> Result<Vec<Encoded>, PromptError> {
        match self {
            Self::Chat(chat) => {
                let chat = prompter.chat(&chat, context)?;
                Ok(vec![Encoded {
                    tokens: chat.tokens,
                    grammar: chat.grammar,
                    parser: chat.parser,
                    echo: None,
                }])
            }
            Self::Prompts { prompts, format, echo, add_special_tokens } => {
                let (tokenizer, grammar) = (prompter.tokenizer(), prompter.grammar(&format)?);
                let grammars = repeat_n(grammar, prompts.len());
                let encode = |(prompt, grammar)| {
                    let (echo, tokens) = match prompt {
                        Prompt::Tokens(tokens) if tokens.len() > context => {
                            return Err(PromptError::TooLong {
                                limit: context,
                                tokens: tokens.len(),
                                exact: true,
                            });
                        }
                        Prompt::Tokens(tokens) => (echo.then(|| tokenizer.decode(&tokens)), tokens),
                        Prompt::Text(text) => {
                            let tokens = tokenizer.encode(&text, add_special_tokens, context)?;
                            (echo.then_some(text), tokens)
                        }
                    };
                    Ok(Encoded { tokens, grammar, parser: ReplyParser::default(), echo })
                };
                prompts.into_iter().zip(grammars).map(encode).collect()
            }
        }
    }
}

/// Blocking: renders, tokenizes and compiles.
pub(super) fn plan(
    model: &LoadedModel,
    input: Input,
    options: &Options,
    deadline: Instant,
) -> Result<Vec<Plan>, ApiError> {
    let context = model.engine.max_model_len();
    let shared = options.shared_request(model, deadline)?;
    let prompts = input
        .encode(&model.prompter, context)
        .map_err(|error| ApiError::from_prompt(error, options.names))?;
    let plan = |prompt: Encoded| {
        // At least one token is asked for, so that a prompt that fills the context is an overflow.
        let room = context.saturating_sub(prompt.tokens.len());
        let default_cap = model.options.default_max_tokens.get().min(room).max(options.min_tokens).max(1);
        let scored = options.top_logprobs.filter(|_| prompt.echo.is_some());
        // A caller's stop token would cut what a grammar promises.
        let own_stops = if prompt.grammar.is_some() { &[] } else { &options.stop_tokens[..] };
        let request = Request {
            prompt: prompt.tokens,
            stop_tokens: [&shared.stop_tokens, own_stops].concat(),
            max_tokens: options.max_tokens.unwrap_or(default_cap),
            score_prompt: scored.map(|top_logprobs| PromptScoring { from: 1, top_logprobs }),
            grammar: prompt.grammar,
            ..shared.clone()
        };
        Plan { request, parser: prompt.parser, echo: prompt.echo }
    };
    let plans: Vec<Plan> = prompts.into_iter().map(plan).collect();
    options.check_logprobs(&plans, context)?;
    Ok(plans)
}

impl Options {
    pub(super) fn choices(&self) -> usize {
        self.choices.unwrap_or(1)
    }

    /// What all the sequences of a request have in common.
    fn shared_request(&self, model: &LoadedModel, deadline: Instant) -> Result<Request, ApiError> {
        let vocab_size = model.engine.config().vocab_size;
        check_tokens("logit_bias", self.logit_bias.iter().map(|&(id, _)| id), vocab_size)?;
        check_tokens("stop_token_ids", self.stop_tokens.iter().copied(), vocab_size)?;
        let end_tokens = if self.ignore_eos { &[] } else { model.prompter.end_tokens() };
        // A prediction only saves time, so one that is too long to come true is dropped.
        let predicted =
            |text| model.prompter.tokenizer().encode_plain(text, model.engine.max_model_len()).ok();
        Ok(Request {
            min_tokens: self.min_tokens,
            stop_tokens: end_tokens.to_vec(),
            sampling: self.sampling(model.prompter.sampling_defaults()),
            top_logprobs: self.top_logprobs,
            cache_salt: self.cache_salt.clone(),
            prediction: self.prediction.as_deref().and_then(predicted).unwrap_or_default(),
            deadline: Some(deadline),
            burst: if self.streams || !self.stop.is_empty() { 1 } else { UNWATCHED_BURST },
            ..Request::default()
        })
    }

    fn sampling(&self, defaults: Sampling) -> Sampling {
        Sampling {
            temperature: self.temperature.unwrap_or(defaults.temperature),
            top_p: self.top_p.unwrap_or(defaults.top_p),
            top_k: self.top_k.unwrap_or(defaults.top_k),
            min_p: self.min_p.unwrap_or(defaults.min_p),
            seed: self.seed.unwrap_or_else(random_seed),
            choice: 0,
            presence_penalty: self.presence_penalty.unwrap_or(defaults.presence_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(defaults.frequency_penalty),
            repetition_penalty: self.repetition_penalty.unwrap_or(defaults.repetition_penalty),
            logit_bias: self.logit_bias.clone(),
        }
    }

    fn check_logprobs(&self, plans: &[Plan], context: usize) -> Result<(), ApiError> {
        let Some(alternatives) = self.top_logprobs else { return Ok(()) };
        let scored = |plan: &Plan| {
            let echoed = plan.echo.as_ref().map_or(0, |_| plan.request.prompt.len());
            echoed + plan.request.max_tokens.min(context)
        };
        let entries = plans.iter().map(scored).sum::<usize>() * self.choices() * (1 + alternatives);
        limits::check(
            "logprobs",
            entries,
            limits::LOGPROBS,
            "entries (tokens times alternatives times choices)",
        )
    }
}

pub fn check_tokens(
    param: &str,
    mut ids: impl Iterator<Item = u32>,
    vocab_size: usize,
) -> Result<(), ApiError> {
    match ids.find(|&id| id as usize >= vocab_size) {
        Some(id) => {
            Err(ApiError::invalid(param, format!("Token id {id} is outside the vocabulary of {vocab_size}.")))
        }
        None => Ok(()),
    }
}
