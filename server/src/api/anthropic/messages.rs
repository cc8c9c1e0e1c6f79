//! POST /v1/messages and /v1/messages/count_tokens

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::events::Events;
use super::reply::Reply;
use super::request::MessagesRequest;
use crate::api::fields::checks::refuse;
use crate::api::fields::foreign::Screened;
use crate::api::fields::parameters::{Parameters, Validated};
use crate::api::{App, stream};
use crate::http::body::JsonPair;
use crate::request::{Error, FieldNames, RequestContext};
use crate::tasks::generate::{self, GenerationRequest, Input};
use crate::tasks::tokenize::{Text, tokenize};

/// Answer a conversation, in Anthropic's shapes
#[utoipa::path(post, path = "/v1/messages", operation_id = "createMessage", request_body = MessagesRequest,
    responses((status = 200, description = "The message, or its server-sent events",
        content((Reply = "application/json"), ("text/event-stream")))))]
pub async fn create(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    JsonPair(mut request, parameters): JsonPair<MessagesRequest, Screened<Parameters>>,
) -> Result<Response, Error> {
    let Validated { model, stream, format, mut options } = validate(parameters)?;
    refuse("n", options.choices > Some(1), "a message holds one answer")?;
    request.take_options(&mut options)?;
    let input = Input::Chat(request.into_chat((options.names.format, format))?.into());

    let lease = app.models.language(&cx, model.as_deref()).await?;
    let reply = Reply::new(&lease.model.name);
    let generation = generate::start(lease, &cx, GenerationRequest { input, options }).await?;
    Ok(match stream {
        Some(_) => stream::respond(generation, Events::new(reply)),
        None => Json(reply.with(generation.collect().await?)).into_response(),
    })
}

#[derive(Serialize, ToSchema)]
pub struct TokenCount {
    input_tokens: usize,
}

/// Count the tokens that a conversation would take
#[utoipa::path(post, path = "/v1/messages/count_tokens", request_body = MessagesRequest,
    responses((status = 200, description = "The count", body = TokenCount)))]
pub async fn count_tokens(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    JsonPair(request, parameters): JsonPair<MessagesRequest, Screened<Parameters>>,
) -> Result<Json<TokenCount>, Error> {
    let Validated { model, format, options, .. } = validate(parameters)?;
    let text = Text::Chat(request.into_chat((options.names.format, format))?.into());
    let model = app.models.language(&cx, model.as_deref()).await?.model;
    Ok(Json(TokenCount { input_tokens: tokenize(model, &cx, text).await?.len() }))
}

fn validate(parameters: Screened<Parameters>) -> Result<Validated, Error> {
    let names = FieldNames { input: "messages", format: "output_config.format" };
    parameters.accept_with(Some("stop_sequences"))?.validate(names, 1)
}
