//! POST /v1/responses

mod events;
mod output;
mod request;

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};

use self::events::Builder;
use self::output::ResponseObject;
pub use self::output::ResponseUsage;
pub use self::request::{Input as ResponseInput, ResponseRequest};
use super::extract::JsonPair;
use super::format;
use super::parameters::{Parameters, Validated, refuse};
use super::sse::{self, Encoder, Frames};
use crate::app::App;
use crate::context::RequestContext;
use crate::error::{ApiError, ParamNames};
use crate::generation::{self, GenerationRequest, Input};
use crate::prompt::{Chat, Format};

/// Answer a list of items
///
/// Nothing is stored, so each request carries the whole conversation.
#[utoipa::path(post, path = "/v1/responses", operation_id = "createResponse", request_body = ResponseRequest,
    responses((status = 200, description = "The response, or its server-sent events",
        content((ResponseObject = "application/json"), ("text/event-stream")))))]
pub async fn create(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    JsonPair(request, parameters): JsonPair<ResponseRequest, Parameters>,
) -> Result<Response, ApiError> {
    let names = ParamNames { input: "input", format: "text.format" };
    let Validated { model, stream, format, mut options } = parameters.validate(names, 1)?;
    refuse(&[("n", options.choices > Some(1), "a response holds one answer")])?;
    options.top_logprobs = request.top_logprobs()?;
    let text_format = request.text.clone().and_then(|text| text.format);
    let text_format = text_format.map(|format| format.resolve(names.format)).transpose()?;
    let format = format::at_most_one([(names.format, text_format), (options.names.format, Some(format))])?;
    let mut response = ResponseObject::new(&request, &options);
    let input = Input::Chat(Chat {
        format: format.map_or(Format::Text, |(_, format)| format),
        ..request.into_chat()?
    });

    let lease = app.lease(&cx, model.as_deref()).await?;
    let mut generation = generation::start(lease, &cx, GenerationRequest { input, options }).await?;
    response.model.clone_from(&generation.model.name);
    let mut builder = Builder::new(response, generation.model.prompter.tokenizer().clone(), stream.is_some());
    if stream.is_some() {
        return Ok(sse::respond(generation, builder));
    }
    while let Some(burst) = generation.next_burst().await? {
        burst.into_iter().for_each(|update| builder.update(update, &mut Frames::default()));
    }
    Ok(Json(builder.response).into_response())
}
