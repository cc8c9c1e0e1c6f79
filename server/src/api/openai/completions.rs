//! POST /v1/completions

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::logprobs::LegacyLogprobs;
use super::reply::{self, FinishReason, Reply, Shape, StopReason};
use crate::api::App;
use crate::api::fields::checks::{refuse, within};
use crate::api::fields::foreign::Screened;
use crate::api::fields::parameters::{Parameters, Validated};
use crate::api::fields::prompts::Prompts;
use crate::http::body::JsonPair;
use crate::request::RequestContext;
use crate::request::limits;
use crate::request::{Error, FieldNames};
use crate::tasks::generate::{self, Batch, Choice, Delta, GenerationRequest, Input};
use tealight_prompt::Tokenizer;

#[derive(Deserialize, ToSchema)]
pub struct CompletionRequest {
    /// Special-token text is read as those tokens.
    prompt: Prompts,
    /// Begins the answer with the prompt, which `logprobs` then scores too.
    echo: Option<bool>,
    /// Scores each token, with this many alternatives.
    #[schema(maximum = 20)]
    logprobs: Option<usize>,
    /// Whether a text prompt gets the model's start token. The default is true.
    add_special_tokens: Option<bool>,
    #[schema(ignore)]
    suffix: Option<String>,
    #[schema(ignore)]
    best_of: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct CompletionChoice {
    /// The prompt's position times `n`, plus the choice's.
    index: usize,
    text: String,
    logprobs: Option<LegacyLogprobs>,
    finish_reason: Option<FinishReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stop_reason: Option<StopReason>,
}

impl Shape for CompletionChoice {
    const ID_PREFIX: &str = "cmpl-";
    const WHOLE: &str = "text_completion";
    const CHUNK: &str = "text_completion";

    fn whole(index: usize, choice: Choice, tokenizer: &Tokenizer) -> impl Serialize {
        let logprobs = (!choice.tokens.is_empty()).then(|| LegacyLogprobs::new(choice.tokens, tokenizer));
        Self {
            index,
            text: choice.text,
            logprobs,
            stop_reason: StopReason::of(&choice.finish),
            finish_reason: choice.finish.map(Into::into),
        }
    }

    fn chunk(index: usize, delta: Delta, tokenizer: &Tokenizer) -> impl Serialize {
        Self::whole(index, delta.into(), tokenizer)
    }
}

/// Continue prompts, or score them
#[utoipa::path(post, path = "/v1/completions", operation_id = "createCompletion", request_body = CompletionRequest,
    responses((status = 200, description = "The answers, or their chunks as server-sent events",
        content((Reply<CompletionChoice> = "application/json"), ("text/event-stream")))))]
pub async fn create(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    JsonPair(request, parameters): JsonPair<CompletionRequest, Screened<Parameters>>,
) -> Result<Response, Error> {
    let names = FieldNames { input: "prompt", ..FieldNames::default() };
    let Validated { model, stream, format, mut options } = parameters.accept()?.validate(names, 0)?;
    let has_suffix = request.suffix.is_some_and(|suffix| !suffix.is_empty());
    let picks_best = request.best_of.is_some_and(|best_of| best_of > options.choices.unwrap_or(1));
    refuse("suffix", has_suffix, "put the model's infill tokens in `prompt`")?;
    refuse("best_of", picks_best, "ask for `n` answers with `logprobs`, and choose among them")?;
    options.top_logprobs = within("logprobs", request.logprobs, 0..=limits::TOP_LOGPROBS)?;
    let input = Input::Batch(Batch {
        prompts: request.prompt.into_list("prompt", limits::PROMPTS)?,
        format,
        echo: request.echo.unwrap_or(false),
        add_special_tokens: request.add_special_tokens.unwrap_or(true),
    });

    let lease = app.models.language(&cx, model.as_deref()).await?;
    let generation = generate::start(lease, &cx, GenerationRequest { input, options }).await?;
    reply::respond::<CompletionChoice>(generation, stream).await
}
