//! POST /v1/chat/completions

mod request;

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;

pub use self::request::ChatRequest;
use super::logprobs::TokenLogprob;
use super::reply::{self, FinishReason, Reply, Shape, StopReason};
use crate::api::App;
use crate::api::fields::foreign::Screened;
use crate::api::fields::parameters::{Parameters, Validated};
use crate::http::body::JsonPair;
use crate::request::RequestContext;
use crate::request::{Error, FieldNames};
use crate::tasks::generate::{self, Call, Choice, Delta, GenerationRequest, Input, ScoredToken};
use tealight_prompt::{Chat, Tokenizer, ToolKind};

/// Answer a conversation
#[utoipa::path(post, path = "/v1/chat/completions", operation_id = "createChatCompletion", request_body = ChatRequest,
    responses((status = 200, description = "The answers, or their chunks as server-sent events",
        content((Reply<ChatChoice> = "application/json"), ("text/event-stream")))))]
pub async fn create(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    JsonPair(mut request, parameters): JsonPair<ChatRequest, Screened<Parameters>>,
) -> Result<Response, Error> {
    let Validated { model, stream, format, mut options } =
        parameters.accept()?.validate(FieldNames::default(), 1)?;
    request.take_options(&mut options)?;
    let input = Input::Chat(Chat { format, ..request.into_chat()? }.into());

    let lease = app.models.language(&cx, model.as_deref()).await?;
    let generation = generate::start(lease, &cx, GenerationRequest { input, options }).await?;
    reply::respond::<ChatChoice>(generation, stream).await
}

#[derive(Serialize, ToSchema)]
pub struct ChatChoice {
    index: usize,
    message: Answer,
    logprobs: Option<ChatLogprobs>,
    finish_reason: Option<FinishReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stop_reason: Option<StopReason>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ChatAnswer)]
struct Answer {
    role: &'static str,
    /// Null when the answer is only tool calls.
    content: Option<String>,
    refusal: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall>,
}

#[derive(Serialize)]
struct ChunkChoice {
    index: usize,
    delta: AnswerDelta,
    logprobs: Option<ChatLogprobs>,
    finish_reason: Option<FinishReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stop_reason: Option<StopReason>,
}

#[derive(Serialize)]
struct AnswerDelta {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall>,
}

/// A stream gives a call's id, type and name once, and its arguments in pieces.
#[derive(Serialize, ToSchema)]
struct ToolCall {
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<CalledFunction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    custom: Option<CalledCustom>,
}

#[derive(Serialize, ToSchema)]
struct CalledCustom {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    input: String,
}

#[derive(Serialize, ToSchema)]
struct CalledFunction {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    arguments: String,
}

#[derive(Serialize, ToSchema)]
struct ChatLogprobs {
    content: Vec<TokenLogprob>,
    refusal: Option<Vec<TokenLogprob>>,
}

impl Shape for ChatChoice {
    const ID_PREFIX: &str = "chatcmpl-";
    const WHOLE: &str = "chat.completion";
    const CHUNK: &str = "chat.completion.chunk";

    fn whole(index: usize, choice: Choice, tokenizer: &Tokenizer) -> impl Serialize {
        let unindexed = |call: Call| ToolCall { index: None, ..call.into() };
        let message = Answer {
            role: "assistant",
            content: Some(choice.text).filter(|text| !text.is_empty() || choice.calls.is_empty()),
            refusal: None,
            reasoning_content: choice.reasoning,
            tool_calls: choice.calls.into_iter().map(unindexed).collect(),
        };
        Self {
            index,
            message,
            logprobs: logprobs(choice.tokens, tokenizer),
            stop_reason: StopReason::of(&choice.finish),
            finish_reason: choice.finish.map(Into::into),
        }
    }

    fn chunk(index: usize, delta: Delta, tokenizer: &Tokenizer) -> impl Serialize {
        let is_first = delta.is_first;
        let choice = Choice::from(delta);
        let delta = AnswerDelta {
            role: is_first.then_some("assistant"),
            content: Some(choice.text).filter(|text| is_first || !text.is_empty()),
            reasoning_content: choice.reasoning,
            tool_calls: choice.calls.into_iter().map(Into::into).collect(),
        };
        ChunkChoice {
            index,
            delta,
            logprobs: logprobs(choice.tokens, tokenizer),
            stop_reason: StopReason::of(&choice.finish),
            finish_reason: choice.finish.map(Into::into),
        }
    }
}

impl From<Call> for ToolCall {
    fn from(Call { index, id, name, kind, arguments }: Call) -> Self {
        let (r#type, function, custom) = match kind {
            ToolKind::Function => ("function", Some(CalledFunction { name, arguments }), None),
            ToolKind::Custom => ("custom", None, Some(CalledCustom { name, input: arguments })),
        };
        Self { index: Some(index), r#type: id.is_some().then_some(r#type), id, function, custom }
    }
}

fn logprobs(tokens: Vec<ScoredToken>, tokenizer: &Tokenizer) -> Option<ChatLogprobs> {
    (!tokens.is_empty())
        .then(|| ChatLogprobs { content: TokenLogprob::list(tokens, tokenizer), refusal: None })
}
