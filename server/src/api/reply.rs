//! The frame that chat and completions put around their choices, whole or streamed.

use std::marker::PhantomData;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::parameters::StreamOptions;
use super::sse::{self, Encoder, Frames};
use crate::app::blocking;
use crate::context::{random_id, unix_time};
use crate::error::{ApiError, ErrorEnvelope};
use crate::generation::{Choice, Delta, Generation, Timings, Update, Usage};
use crate::prompt::Tokenizer;

/// What differs between the two routes.
pub trait Shape: Send + 'static {
    const ID_PREFIX: &str;
    const WHOLE: &str;
    const CHUNK: &str;

    fn whole(index: usize, choice: Choice, tokenizer: &Tokenizer) -> impl Serialize;
    fn chunk(index: usize, delta: Delta, tokenizer: &Tokenizer) -> impl Serialize;
}

#[derive(Serialize, ToSchema)]
pub struct Reply<C> {
    id: String,
    object: &'static str,
    created: u64,
    model: String,
    choices: Vec<C>,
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
            total_tokens: usage.prompt_tokens + usage.completion_tokens,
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
) -> Result<Response, ApiError> {
    let writer = Writer::<S> {
        id: random_id(S::ID_PREFIX),
        created: unix_time(),
        model: generation.model.name.clone(),
        tokenizer: generation.model.prompter.tokenizer().clone(),
        stream: stream.unwrap_or_default(),
        shape: PhantomData,
    };
    if stream.is_some() {
        return Ok(sse::respond(generation, writer));
    }
    let outcome = generation.collect().await?;
    let has_logprobs = outcome.choices.iter().any(|choice| !choice.tokens.is_empty());
    let write = move || {
        let choices = outcome.choices.into_iter().enumerate();
        let choices = choices.map(|(index, choice)| S::whole(index, choice, &writer.tokenizer)).collect();
        Json(writer.reply(S::WHOLE, choices, Some(outcome.usage), Some(outcome.timings))).into_response()
    };
    // Log-probabilities can run to megabytes.
    if has_logprobs { blocking(write).await } else { Ok(write()) }
}

struct Writer<S> {
    id: String,
    created: u64,
    model: String,
    tokenizer: Tokenizer,
    stream: StreamOptions,
    shape: PhantomData<S>,
}

impl<S> Writer<S> {
    fn reply<C>(
        &self,
        object: &'static str,
        choices: Vec<C>,
        usage: Option<Usage>,
        timings: Option<Timings>,
    ) -> Reply<C> {
        let (id, model) = (self.id.clone(), self.model.clone());
        Reply { id, object, created: self.created, model, choices, usage: usage.map(Into::into), timings }
    }
}

impl<S: Shape> Encoder for Writer<S> {
    fn update(&mut self, update: Update, frames: &mut Frames) {
        let usage_chunk = self.stream.include_usage == Some(true);
        let usage = (usage_chunk && self.stream.continuous_usage_stats == Some(true)).then_some(update.usage);
        let choice = S::chunk(update.choice, update.delta, &self.tokenizer);
        frames.data(&self.reply(S::CHUNK, vec![choice], usage, update.timings.filter(|_| !usage_chunk)));
        if update.timings.is_some() {
            if usage_chunk {
                frames.data(&self.reply::<()>(S::CHUNK, Vec::new(), Some(update.usage), update.timings));
            }
            frames.done();
        }
    }

    fn fail(&mut self, error: ApiError, frames: &mut Frames) {
        frames.data(&ErrorEnvelope { error });
        frames.done();
    }
}
