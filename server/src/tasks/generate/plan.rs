//! Translates a validated request into the engine's sequences.

use std::cmp::Reverse;
use std::iter::repeat_n;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tealight_engine::{Grammar, PromptScoring, Request, SubmitError};

use super::request::{Batch, Input, Options};
use crate::models::LanguageModel;
use crate::request::{Error, check_time, limits};
use crate::tasks::{Prompt, refusal};
use tealight_prompt::{Chat, ChatPrompt, Grid, PromptError, ReplyParser};

/// How often tokens leave the engine when nothing waits on them. A wake-up took 85 µs on a two-core cloud machine.
const UNWATCHED_INTERVAL: Duration = Duration::from_millis(250);

/// One prompt, ready for the engine.
pub struct Plan {
    pub request: Request,
    pub parser: ReplyParser,
    /// The prompt's text, when the answer is to begin with it.
    pub echo: Option<Arc<str>>,
    /// The numbers of the images, as the prompt shows them.
    pub images: Vec<usize>,
}

/// Plans one request's prompts. Blocking: it renders, tokenizes and compiles.
pub struct Planner<'a> {
    model: &'a LanguageModel,
    options: &'a Options,
    context: usize,
    deadline: Instant,
    /// What all the sequences have in common.
    shared: Request,
    /// The log-probabilities that the plans so far can yield.
    logprobs: usize,
}

impl<'a> Planner<'a> {
    pub fn new(model: &'a LanguageModel, options: &'a Options, deadline: Instant) -> Result<Self, Error> {
        model.check_tokens("logit_bias", options.sampling.logit_bias.iter().map(|&(id, _)| id))?;
        model.check_tokens("stop_token_ids", options.stop_tokens.iter().copied())?;
        let (prompter, context) = (&model.prompter, model.engine.max_model_len());
        // A prediction only saves time, so one that is too long to come true is dropped.
        let predicted = |text| prompter.tokenizer().encode_plain(text, context).ok();
        let is_watched = options.streams || !options.stop.is_empty();
        let stream_interval = Duration::from_millis(model.options.stream_interval_ms.into());
        let shared = Request {
            min_tokens: options.min_tokens,
            stop_tokens: if options.ignore_eos { Vec::new() } else { prompter.end_tokens().to_vec() },
            sampling: options.sampling.over(prompter.sampling_defaults()),
            top_logprobs: options.top_logprobs,
            cache_salt: options.cache_salt.clone(),
            prediction: options.prediction.as_deref().and_then(predicted).unwrap_or_default(),
            deadline: Some(deadline),
            token_interval: if is_watched { stream_interval } else { UNWATCHED_INTERVAL },
            ..Request::default()
        };
        Ok(Self { model, options, context, deadline, shared, logprobs: 0 })
    }

    pub fn plan(mut self, input: Input, grids: &[Grid]) -> Result<Vec<Plan>, Error> {
        match input {
            Input::Chat(chat) => {
                Ok(vec![self.plan_chat(&self.model.with_defaults(*chat, self.deadline), grids)?])
            }
            Input::Batch(batch) => self.plan_batch(batch),
        }
    }

    fn plan_chat(&mut self, chat: &Chat, grids: &[Grid]) -> Result<Plan, Error> {
        let prompt = self.model.prompter.chat_with_images(chat, grids, self.context);
        let ChatPrompt { tokens, images, grammar, parser, thinking_budget } =
            prompt.map_err(|error| self.refusal(error))?;
        let mut request = self.request(tokens, grammar, false)?;
        if let Some(budget) = thinking_budget {
            request.grammar =
                Some(Grammar::steered(request.grammar, budget.leaving_room(request.max_tokens)));
        }
        Ok(Plan { request, parser, echo: None, images })
    }

    /// The longest prompt goes first, so that an overflow is found before the others are tokenized.
    fn plan_batch(&mut self, batch: Batch) -> Result<Vec<Plan>, Error> {
        let grammar = self
            .model
            .prompter
            .grammar(&batch.format, self.shared.deadline)
            .map_err(|error| self.refusal(error))?;
        let grammars = repeat_n(grammar, batch.prompts.len());
        let mut prompts: Vec<(usize, Prompt)> = batch.prompts.into_iter().enumerate().collect();
        prompts.sort_by_key(|(_, prompt)| Reverse(prompt.size()));

        let mut plans = Vec::new();
        for ((position, prompt), grammar) in prompts.into_iter().zip(grammars) {
            check_time(self.deadline)?;
            let tokens = self.tokenize(&prompt, batch.add_special_tokens)?;
            let request = self.request(tokens, grammar, batch.echo)?;
            let echo = batch.echo.then(|| self.text_of(prompt).into());
            plans
                .push((position, Plan { request, parser: ReplyParser::default(), echo, images: Vec::new() }));
        }
        plans.sort_by_key(|(position, _)| *position);
        Ok(plans.into_iter().map(|(_, plan)| plan).collect())
    }

    fn tokenize(&self, prompt: &Prompt, add_special_tokens: bool) -> Result<Vec<u32>, Error> {
        let limit = self.context;
        let tokens = match prompt {
            Prompt::Text(text) => self.model.prompter.tokenizer().encode(text, add_special_tokens, limit),
            Prompt::Tokens(ids) if ids.len() <= limit => Ok(ids.clone()),
            Prompt::Tokens(ids) => Err(PromptError::TooLong { limit, tokens: ids.len(), exact: true }),
        };
        tokens.map_err(|error| self.refusal(error))
    }

    fn text_of(&self, prompt: Prompt) -> String {
        match prompt {
            Prompt::Text(text) => text,
            Prompt::Tokens(ids) => self.model.prompter.tokenizer().decode(&ids),
        }
    }

    fn request(&mut self, prompt: Vec<u32>, grammar: Option<Grammar>, echo: bool) -> Result<Request, Error> {
        let max_tokens = self.max_tokens(prompt.len())?;
        self.count_logprobs(if echo { prompt.len() + max_tokens } else { max_tokens })?;
        let scored = self.options.top_logprobs.filter(|_| echo);
        let score_prompt = scored.map(|top_logprobs| PromptScoring { from: 1, top_logprobs });
        let mut request = Request { prompt, max_tokens, score_prompt, grammar, ..self.shared.clone() };
        // A caller's stop token would cut what a grammar promises.
        if request.grammar.is_none() {
            request.stop_tokens.extend(&self.options.stop_tokens);
        }
        Ok(request)
    }

    /// The answer's cap, which must fit the context beside the prompt.
    fn max_tokens(&self, prompt_tokens: usize) -> Result<usize, Error> {
        let room = self.context.saturating_sub(prompt_tokens);
        // At least one token is asked for, so that a prompt that fills the context is an overflow.
        let least = self.options.min_tokens.max(1);
        let max_tokens = match self.options.max_tokens {
            Some(cap) if !self.options.cuts_cap_to_context => cap,
            cap => cap.unwrap_or(self.model.options.default_max_tokens.get()).min(room).max(least),
        };
        if max_tokens > room {
            let overflow = SubmitError::ContextOverflow { limit: self.context, prompt_tokens, max_tokens };
            return Err(refusal::of_submit(overflow, self.options.names));
        }
        Ok(max_tokens)
    }

    fn count_logprobs(&mut self, tokens: usize) -> Result<(), Error> {
        let Some(alternatives) = self.options.top_logprobs else { return Ok(()) };
        self.logprobs += tokens * (1 + alternatives) * self.options.choices();
        let entries = "entries or more (tokens times alternatives times choices)";
        limits::check("logprobs", self.logprobs, limits::LOGPROBS, entries)
    }

    fn refusal(&self, error: PromptError) -> Error {
        refusal::of_prompt(error, self.options.names)
    }
}
