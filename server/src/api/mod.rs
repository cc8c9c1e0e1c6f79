//! The routes: thin translations between wire JSON and the generation path.

mod chat;
mod completions;
mod conversation;
mod decisions;
mod embeddings;
pub mod extract;
mod format;
mod logprobs;
mod openapi;
mod page;
mod parameters;
mod reply;
mod responses;
mod shape;
mod sse;
pub mod status;
mod text_or_list;
mod tokenize;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, Uri};
use axum::routing::{get, post};

use crate::app::App;
use crate::error::{ApiError, ErrorKind};

/// The routes that need no API key.
pub fn open_routes() -> Router<Arc<App>> {
    Router::new().route("/", get(page::chat_page)).route("/health", get(status::health))
}

pub fn keyed_routes() -> Router<Arc<App>> {
    Router::new()
        .route("/v1/chat/completions", post(chat::create))
        .route("/v1/completions", post(completions::create))
        .route("/v1/responses", post(responses::create))
        .route("/v1/decisions", post(decisions::create))
        .route("/v1/embeddings", post(embeddings::create))
        .route("/v1/models", get(status::list_models))
        .route("/v1/models/{*id}", get(status::get_model))
        .route("/tokenize", post(tokenize::tokenize))
        .route("/detokenize", post(tokenize::detokenize))
        .route("/tokenizer_info", get(tokenize::tokenizer_info))
        .route("/metrics", get(status::metrics))
        .route("/openapi.json", get(openapi::document))
}

pub async fn unknown_route(method: Method, uri: Uri) -> ApiError {
    let path = uri.path();
    // A Function URL ends in a slash, which makes this slip an easy one.
    let advice = if path.contains("//") {
        "It has a doubled slash."
    } else {
        "The base URL ends in /v1; see /openapi.json."
    };
    let message = format!("There is no route {method} {path}. {advice}");
    ApiError::new(ErrorKind::NotFound, message)
}

pub async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(ErrorKind::MethodNotAllowed, format!("{} does not take {method}.", uri.path()))
}
