//! The frame that chat and completions put around their choices, whole or streamed.

use std::marker::PhantomData;
use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::ErrorEnvelope;
use super::logprobs;
use crate::api::fields::parameters::StreamOptions;
use crate::api::stream::{self, Encoder};
use crate::http::sse::Frames;
use crate::models::LanguageModel;
use crate::request::Error;
use crate::request::lanes::SLOW;
use crate::request::random;
use crate::request::{Timings, Usage};
use crate::tasks::generate::{Choice, Delta, Finish, Generation, Outcome, Update};
use tealight_prompt::Tokenizer;

/// Writing this much in place does not hold up other streams.
const INLINE_TEXT_BYTES: usize = 1 << 20;

/// What differs between the two routes.
pub trait Shape: Send + 'static {
    const ID_PREFIX: &str;
    const WHOLE: &str;
    const CHUNK: &str;

    fn whole(index: usize, choice: Choice, tokenizer: &Tokenizer) -> impl Serialize;
    fn chunk(index: usize, delta: Delta, tokenizer: &Tokenizer) -> impl Serialize;
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
    ToolCalls,
}

impl From<Finish> for FinishReason {
    fn from(finish: Finish) -> Self {
        match finish {
            Finish::End | Finish::StopString(_) => Self::Stop,
            Finish::TokenCap | Finish::Deadline => Self::Length,
            Finish::ToolCalls => Self::ToolCalls,
        }
    }
}

/// Tells a time-out from a token cap, since both have the `finish_reason` "length".
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Deadline,
}

impl StopReason {
    pub fn of(finish: &Option<Finish>) -> Option<Self> {
        (*finish == Some(Finish::Deadline)).then_some(Self::Deadline)
    }
}

#[derive(Serialize, ToSchema)]
pub struct Reply<'a, C> {
    id: &'a str,
    object: &'static str,
    created: i64,
    model: &'a str,
    choices: &'a [C],
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<CompletionUsage>,
    /// On a whole reply, and on a stream's last chunk.
    #[serde(skip_serializing_if = "Option::is_none")]
    timings: Option<Timings>,
}

#[derive(Serialize, ToSchema)]
struct CompletionUsage {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
    prompt_tokens_details: PromptTokensDetails,
    completion_tokens_details: CompletionTokensDetails,
}

#[derive(Serialize, ToSchema)]
struct PromptTokensDetails {
    cached_tokens: usize,
}

#[derive(Serialize, ToSchema)]
struct CompletionTokensDetails {
    reasoning_tokens: usize,
    accepted_prediction_tokens: usize,
    rejected_prediction_tokens: usize,
}

impl From<Usage> for CompletionUsage {
    fn from(usage: Usage) -> Self {
        Self {
            prompt_tokens: usage.prompt_tokens,
            completion_tokens: usage.completion_tokens,
            total_tokens: usage.total_tokens(),
            prompt_tokens_details: PromptTokensDetails { cached_tokens: usage.cached_tokens },
            completion_tokens_details: CompletionTokensDetails {
                reasoning_tokens: usage.reasoning_tokens,
                accepted_prediction_tokens: usage.accepted_prediction_tokens,
                rejected_prediction_tokens: usage.rejected_prediction_tokens,
            },
        }
    }
}

pub async fn respond<S: Shape>(
    generation: Generation,
    stream: Option<StreamOptions>,
) -> Result<Response, Error> {
    let writer = Writer::<S> {
        id: random::id(S::ID_PREFIX),
        created: Timestamp::now().as_second(),
        model: generation.model.clone(),
        stream: stream.unwrap_or_default(),
        shape: PhantomData,
    };
    if stream.is_some() {
        return Ok(stream::respond(generation, writer));
    }
    let outcome = generation.collect().await?;
    let scored = outcome.choices.iter().map(|choice| choice.tokens.len()).sum();
    let text_bytes: usize = outcome.choices.iter().map(|choice| choice.text.len()).sum();
    SLOW.run_if(logprobs::are_many(scored) || text_bytes > INLINE_TEXT_BYTES, move || writer.whole(outcome))
        .await
}

struct Writer<S> {
    id: String,
    created: i64,
    model: Arc<LanguageModel>,
    stream: StreamOptions,
    shape: PhantomData<S>,
}

impl<S: Shape> Writer<S> {
    fn whole(&self, Outcome { choices, usage, timings }: Outcome) -> Response {
        let whole = |(index, choice)| S::whole(index, choice, self.model.prompter.tokenizer());
        let choices: Vec<_> = choices.into_iter().enumerate().map(whole).collect();
        let reply = self.chunk(&choices, Some(usage), Some(timings));
        Json(Reply { object: S::WHOLE, ..reply }).into_response()
    }

    fn chunk<'a, C>(
        &'a self,
        choices: &'a [C],
        usage: Option<Usage>,
        timings: Option<Timings>,
    ) -> Reply<'a, C> {
        let (id, model, usage) = (&self.id, &self.model.name, usage.map(Into::into));
        Reply { id, object: S::CHUNK, created: self.created, model, choices, usage, timings }
    }
}

impl<S: Shape> Encoder for Writer<S> {
    fn update(&mut self, Update { choice, delta, usage, timings }: Update, frames: &mut Frames) {
        let ends_with_usage = self.stream.include_usage == Some(true);
        let always_has_usage = ends_with_usage && self.stream.continuous_usage_stats == Some(true);
        let choices = [S::chunk(choice, delta, self.model.prompter.tokenizer())];
        let usage_so_far = always_has_usage.then_some(usage);
        frames.data(&self.chunk(&choices, usage_so_far, timings.filter(|_| !ends_with_usage)));
        if timings.is_some() {
            if ends_with_usage {
                frames.data(&self.chunk::<()>(&[], Some(usage), timings));
            }
            frames.done();
        }
    }

    /// An echoed prompt comes in one chunk, with the scores of all its tokens.
    fn is_costly(&self, burst: &[Update]) -> bool {
        logprobs::are_many(burst.iter().map(|update| update.delta.tokens.len()).sum())
    }

    fn fail(&mut self, error: Error, frames: &mut Frames) {
        frames.data(&ErrorEnvelope::new(&error));
        frames.done();
    }
}
