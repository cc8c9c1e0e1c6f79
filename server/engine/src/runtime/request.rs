//! What a caller asks of the engine, and the events that come back.

use std::time::{Duration, Instant};

use crate::sample::{GenerationError, Grammar, Sampling, Scores};

/// A request's events. It never holds more than the request has tokens. Dropping it cancels.
pub type Events = tokio::sync::mpsc::UnboundedReceiver<Event>;

/// One sequence to continue, or only to score.
#[derive(Clone, Default)]
pub struct Request {
    pub prompt: Vec<u32>,
    /// Zero reads the prompt, which caches and can score it, and generates nothing.
    pub max_tokens: usize,
    /// Stop tokens cannot be drawn until this many tokens exist. A complete grammar still ends it.
    pub min_tokens: usize,
    /// A stop token is sent like any other, and then the sequence ends. Leave empty to ignore them.
    pub stop_tokens: Vec<u32>,
    pub sampling: Sampling,
    /// Scores each generated token, with this many alternatives.
    pub top_logprobs: Option<usize>,
    /// If there are any, a generated token's alternatives are exactly these, in this order.
    pub candidates: Vec<u32>,
    pub score_prompt: Option<PromptScoring>,
    /// Requests share cached prefixes only when their salts are equal.
    pub cache_salt: Option<String>,
    pub grammar: Option<Grammar>,
    /// Tokens that the answer is expected to copy. They change its speed, never its content.
    pub prediction: Vec<u32>,
    /// The sequence ends with [`FinishReason::Deadline`] at the first step after this moment.
    pub deadline: Option<Instant>,
    /// Tokens after the first are sent together, at most this often, until the sequence ends.
    /// Each time the reader wakes, it takes a core from the step.
    pub token_interval: Duration,
}

/// Asks for the score of each prompt token from position `from` on. Position 0 has none.
#[derive(Clone, Copy, Debug)]
pub struct PromptScoring {
    pub from: usize,
    pub top_logprobs: usize,
}

/// A request's events come in the order listed. The last is `Finished` or `Failed`, unless the
/// engine stops first.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Scores of the next prompt tokens, a slice at a time.
    PromptScores(Vec<Scores>),
    /// The prompt has been read. A deadline can end a request before this.
    Prefilled(Prefill),
    Token {
        id: u32,
        scores: Option<Scores>,
    },
    Finished(Finish),
    Failed(GenerationError),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prefill {
    pub cached_tokens: usize,
    /// From submission to the first step.
    pub queued: Duration,
    /// From the first step to the end of the prompt.
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Finish {
    pub reason: FinishReason,
    pub accepted_prediction_tokens: usize,
    pub rejected_prediction_tokens: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    /// A stop token was drawn, or the grammar is complete.
    Stop,
    /// `max_tokens` was reached.
    Length,
    Deadline,
}

/// Why a request was not accepted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SubmitError {
    #[error("the prompt is empty")]
    EmptyPrompt,
    #[error("token id {id} is outside the vocabulary of {vocab_size}")]
    UnknownToken { id: u32, vocab_size: usize },
    #[error("{prompt_tokens} prompt and {max_tokens} output tokens exceed the context of {limit}")]
    ContextOverflow { limit: usize, prompt_tokens: usize, max_tokens: usize },
    #[error("`{0}` is out of range")]
    OutOfRange(&'static str),
    #[error("the queue is full")]
    QueueFull,
}

impl Request {
    /// `limit` is the most tokens in a prompt and its answer.
    pub(super) fn check(&self, limit: usize, vocab_size: usize) -> Result<(), SubmitError> {
        let (prompt_tokens, max_tokens) = (self.prompt.len(), self.max_tokens);
        if prompt_tokens == 0 {
            return Err(SubmitError::EmptyPrompt);
        }
        if prompt_tokens.saturating_add(max_tokens) > limit {
            return Err(SubmitError::ContextOverflow { limit, prompt_tokens, max_tokens });
        }
        if let Some(setting) = self.sampling.out_of_range() {
            return Err(SubmitError::OutOfRange(setting));
        }
        let biased = self.sampling.logit_bias.iter().map(|(token, _)| token);
        let listed = [&self.prompt, &self.stop_tokens, &self.prediction, &self.candidates];
        let mut tokens = listed.into_iter().flatten().chain(biased);
        tokens
            .find(|&&id| id as usize >= vocab_size)
            .map_or(Ok(()), |&id| Err(SubmitError::UnknownToken { id, vocab_size }))
    }
}
