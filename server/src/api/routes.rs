//! Every route, once. The router and /openapi.json are both made from this list.

use std::sync::Arc;

use axum::handler::Handler;
use axum::routing::{MethodRouter, delete, get, post};
use utoipa::OpenApi;
use utoipa::openapi::HttpMethod;

use super::anthropic::messages;
use super::openai::batches::{self, files};
use super::openai::encoders::{classify, embeddings, rerank};
use super::openai::{chat, completions, decisions, models, responses};
use super::{App, batch_steps, events, openapi, page, status, tokenize};
use crate::http::Access::{self, Invoked, Keyed, Open};

/// A handler's method and path are those of its `#[utoipa::path]`.
macro_rules! route {
    ($access:expr, $module:ident::$handler:ident) => {{
        #[derive(OpenApi)]
        #[openapi(paths($module::$handler))]
        struct Document;
        paste::paste!(Route::new::<$module::[<__path_ $handler>], _>($access, $module::$handler, Document::openapi))
    }};
}

/// The routes that a model answers. A batch's lines may name any of them.
pub fn for_batches() -> Vec<Route> {
    vec![
        route!(Keyed, chat::create),
        route!(Keyed, completions::create),
        route!(Keyed, responses::create),
        route!(Keyed, messages::create),
        route!(Keyed, messages::count_tokens),
        route!(Keyed, decisions::create),
        route!(Keyed, embeddings::create),
        route!(Keyed, rerank::create),
        route!(Keyed, rerank::create).also_at("/v2/rerank"),
        route!(Keyed, rerank::create).also_at("/rerank"),
        route!(Keyed, classify::create),
        route!(Keyed, classify::create).also_at("/v1/classify"),
        route!(Keyed, tokenize::tokenize),
        route!(Keyed, tokenize::detokenize),
    ]
}

pub fn all(app: &App) -> Vec<Route> {
    let mut routes = for_batches();
    routes.extend([
        route!(Keyed, models::list_models),
        route!(Keyed, models::get_model),
        route!(Keyed, tokenize::tokenizer_info),
        route!(Keyed, status::metrics),
        route!(Keyed, openapi::document),
        route!(Open, page::chat_page),
        health(),
    ]);
    if app.batches.is_some() {
        routes.extend([
            route!(Keyed, files::create_file),
            route!(Keyed, files::list_files),
            route!(Keyed, files::get_file),
            route!(Keyed, files::get_file_content),
            route!(Keyed, files::delete_file),
            route!(Keyed, batches::create_batch),
            route!(Keyed, batches::list_batches),
            route!(Keyed, batches::get_batch),
            route!(Keyed, batches::cancel_batch),
        ]);
        routes.extend(app.takes_batch_steps.then(|| route!(Invoked, batch_steps::take)));
    }
    routes.extend(app.takes_events.then(|| route!(Invoked, events::answer)));
    routes
}

pub fn health() -> Route {
    route!(Open, status::health)
}

pub struct Route {
    pub path: String,
    pub access: Access,
    pub handler: MethodRouter<Arc<App>>,
    /// Describes this route alone. A start does not wait for that.
    pub document: fn() -> utoipa::openapi::OpenApi,
}

impl Route {
    fn new<P: utoipa::Path, T: 'static>(
        access: Access,
        handler: impl Handler<T, Arc<App>>,
        document: fn() -> utoipa::openapi::OpenApi,
    ) -> Self {
        let handler = match P::methods()[..] {
            [HttpMethod::Get] => get(handler),
            [HttpMethod::Post] => post(handler),
            [HttpMethod::Delete] => delete(handler),
            _ => unreachable!("every route takes one of GET, POST and DELETE"),
        };
        Self { path: P::path(), access, handler, document }
    }

    /// The document has a route once, under its own path.
    fn also_at(self, path: &str) -> Self {
        Self { path: path.into(), document: Default::default, ..self }
    }
}
