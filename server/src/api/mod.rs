//! The routes. A handler parses its wire types, calls a task and renders the result.

mod anthropic;
mod batch_lines;
mod batch_steps;
mod events;
mod fields;
mod openai;
mod openapi;
mod page;
mod routes;
mod status;
mod stream;
mod tokenize;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::{Method, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::MethodRouter;
use axum::{Json, Router};
use jiff::Timestamp;

pub use self::batch_lines::worker as batch_worker;
pub use self::openai::chat::ChatRequest;
use self::routes::Route;
use crate::http::{self, Access, Gate};
use crate::lambda::Function;
use crate::models::Registry;
use crate::request::{Error, ErrorKind};
use crate::tasks::batch::BatchStore;
use crate::telemetry::Telemetry;

/// The state that all routes share.
pub struct App {
    pub models: Registry,
    pub telemetry: Arc<Telemetry>,
    pub batches: Option<BatchStore>,
    pub preloads: bool,
    pub takes_events: bool,
    pub takes_batch_steps: bool,
    pub started: Timestamp,
}

impl App {
    /// With none of the optional routes.
    pub fn new(models: Registry) -> Self {
        Self {
            models,
            telemetry: Arc::new(Telemetry::new(Function::from_env())),
            batches: None,
            preloads: false,
            takes_events: false,
            takes_batch_steps: false,
            started: Timestamp::now(),
        }
    }

    fn batch_store(&self) -> &BatchStore {
        self.batches.as_ref().expect("the routes that use the store exist only with one")
    }
}

pub fn router(app: &Arc<App>, gate: &Arc<Gate>) -> Router {
    let guard = |access| from_fn_with_state((gate.clone(), access), http::guard);
    let unknown = Router::new().fallback(unknown_route).layer(guard(Access::Keyed));
    let mut paths = BTreeMap::<_, (MethodRouter<_>, _)>::new();
    for Route { path, handler, access, .. } in routes::all(app) {
        let (methods, guarded) = paths.entry(path).or_insert_with(|| (MethodRouter::new(), access));
        assert!(*guarded == access, "the routes of one path have one guard");
        *methods = std::mem::take(methods).merge(handler);
    }
    let add = |router: Router<_>, (path, (methods, access)): (String, (MethodRouter<_>, _))| {
        router.route(&path, methods.fallback(wrong_method).layer(guard(access)))
    };
    finish(app, gate, paths.into_iter().fold(unknown, add))
}

/// For a connection past the limit. A busy server is still a healthy one.
pub fn busy_router(app: &Arc<App>, gate: &Arc<Gate>) -> Router {
    let refuse =
        async || Error::new(ErrorKind::Overloaded, "The server has too many connections. Try again.");
    let health = routes::health();
    finish(
        app,
        gate,
        Router::new().route(&health.path, health.handler.fallback(wrong_method)).fallback(refuse),
    )
}

fn finish(app: &Arc<App>, gate: &Arc<Gate>, routes: Router<Arc<App>>) -> Router {
    gate.wrap(http::with_errors_as(routes, envelope).with_state(app.clone()))
}

/// Errors are OpenAI's, unless a path has a dialect of its own.
fn envelope(error: &Error, path: &str) -> Response {
    if anthropic::owns(path) {
        Json(anthropic::ErrorEnvelope::new(error)).into_response()
    } else {
        Json(openai::ErrorEnvelope::new(error)).into_response()
    }
}

async fn unknown_route(method: Method, uri: Uri) -> Error {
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
    Error::new(ErrorKind::NotFound, message)
}

async fn wrong_method(method: Method, uri: Uri) -> Error {
    Error::new(ErrorKind::MethodNotAllowed, format!("{} does not take {method}.", uri.path()))
}
