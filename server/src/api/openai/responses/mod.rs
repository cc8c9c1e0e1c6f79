//! POST /v1/responses

mod builder;
mod draft;
mod events;
mod input;
mod namespaces;
mod output;
mod request;

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};

use self::builder::Builder;
pub use self::input::Input as ResponseInput;
use self::output::ResponseObject;
pub use self::output::ResponseUsage;
use self::request::ResponseRequest;
use super::logprobs;
use crate::api::App;
use crate::api::fields::checks::refuse;
use crate::api::fields::foreign::Screened;
use crate::api::fields::parameters::{Parameters, Validated};
use crate::api::stream;
use crate::http::body::JsonPair;
use crate::memory::Need;
use crate::request::RequestContext;
use crate::request::lanes::SLOW;
use crate::request::{Error, FieldNames};
use crate::tasks::generate::{self, Generation, GenerationRequest, Input};
use tealight_prompt::Chat;

/// Each of these repeats the whole answer.
const CLOSING_EVENTS: usize = 4;
/// For an entry's copy in the response, and in the three events that hold all of that.
const ECHOED_ENTRY_BYTES: usize = 512;

/// Answer a list of items
///
/// Nothing is stored, so each request carries the whole conversation.
#[utoipa::path(post, path = "/v1/responses", operation_id = "createResponse", request_body = ResponseRequest,
    responses((status = 200, description = "The response, or its server-sent events",
        content((ResponseObject = "application/json"), ("text/event-stream")))))]
pub async fn create(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    JsonPair(request, parameters): JsonPair<ResponseRequest, Screened<Parameters>>,
) -> Result<Response, Error> {
    let names = FieldNames { input: "input", format: "text.format" };
    let Validated { model, stream, format, mut options } = parameters.accept()?.validate(names, 1)?;
    refuse("n", options.choices > Some(1), "a response holds one answer")?;
    options.top_logprobs = request.top_logprobs()?;
    options.repeats = if stream.is_some() { CLOSING_EVENTS } else { 1 };
    let format = request.format_or((options.names.format, format))?;
    cx.reserve(Need::work(request.echoed_entries() * ECHOED_ENTRY_BYTES)).await?;
    let mut response = ResponseObject::new(&request, &options);
    let input = Input::Chat(Chat { format, ..request.into_chat()? }.into());

    let lease = app.models.language(&cx, model.as_deref()).await?;
    response.model.clone_from(&lease.model.name);
    let tokenizer = lease.model.prompter.tokenizer().clone();
    let generation = generate::start(lease, &cx, GenerationRequest { input, options }).await?;
    let builder = Builder::new(response, tokenizer, stream.is_some());
    if stream.is_some() { Ok(stream::respond(generation, builder)) } else { whole(generation, builder).await }
}

async fn whole(mut generation: Generation, mut builder: Builder) -> Result<Response, Error> {
    while let Some(burst) = generation.next_burst().await? {
        builder.take(burst);
    }
    SLOW.run_if(logprobs::are_many(builder.scored), move || Json(builder.response).into_response()).await
}
