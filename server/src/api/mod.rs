//! The routes: thin translations between wire JSON and the generation path.

mod auth;
mod chat;
mod checks;
mod completions;
mod conversation;
mod decisions;
mod embeddings;
mod extract;
mod format;
mod logprobs;
mod openapi;
mod page;
mod parameters;
mod prompts;
mod reply;
mod responses;
mod sebs;
mod sse;
mod status;
mod text_or_list;
mod tokenize;
mod tools;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, Uri};
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};

use crate::app::App;
use crate::error::{ApiError, ErrorKind};

pub fn routes(app: &Arc<App>) -> Router<Arc<App>> {
    let keyed = keyed_routes()
        .fallback(unknown_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(app.clone(), auth::require_key));
    let mut open = Router::new().route("/", get(page::chat_page)).route("/health", get(status::health));
    if app.options.sebs {
        open = open.merge(sebs::routes(app));
    }
    open.method_not_allowed_fallback(wrong_method).merge(keyed)
}

/// For a connection past the limit. A busy server is still a healthy one.
pub fn busy_routes() -> Router<Arc<App>> {
    let refuse =
        async || ApiError::new(ErrorKind::Overloaded, "The server has too many connections. Try again.");
    let routes = Router::new().route("/health", get(status::health));
    routes.fallback(refuse).method_not_allowed_fallback(wrong_method)
}

fn keyed_routes() -> Router<Arc<App>> {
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

async fn unknown_route(method: Method, uri: Uri) -> ApiError {
    let path = uri.path();
    // A Function URL ends in a slash, which makes this slip an easy one.
    let advice = if path.contains("//") {
        "It has a doubled slash."
    } else if path.ends_with('/') {
        "No route ends in a slash."
    } else {
        "The base URL ends in /v1; see /openapi.json."
    };
    let message = format!("There is no route {method} {path}. {advice}");
    ApiError::new(ErrorKind::NotFound, message)
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(ErrorKind::MethodNotAllowed, format!("{} does not take {method}.", uri.path()))
}
