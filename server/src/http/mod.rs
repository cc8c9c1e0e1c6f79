//! The HTTP server around the routes: start-up, guards, connections and shutdown.

pub mod auth;
mod connections;

use std::sync::Arc;

use anyhow::{Context, bail};
use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::{HeaderName, HeaderValue, Method, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::app::App;
use crate::cli::ServeOptions;
use crate::error::{ApiError, ErrorKind};
use crate::{api, context, lambda};

/// Serves until a signal has been heard and the requests in progress have ended.
pub async fn serve(options: ServeOptions) -> anyhow::Result<()> {
    let listener = connections::listen(&options.host, options.port)?;
    let stopping = CancellationToken::new();
    let signals = stop_on_signals(stopping.clone())?;
    let app = Arc::new(App::new(options));

    let address = listener.local_addr()?;
    tracing::info!("listening on http://{address}");
    if !address.ip().is_loopback() && app.options.api_key.is_none() {
        tracing::warn!("anyone who can reach this address can use the model; set --api-key to require a key");
    }
    tokio::select! {
        () = connections::serve(listener, &app, stopping) => Ok(()),
        result = signals => result,
        Err(error) = preload(&app) => bail!("{}", error.message()),
    }
}

async fn preload(app: &App) -> Result<(), ApiError> {
    if app.options.preload {
        // First, so that /health, which waits for the language model, covers it too.
        if let Some(embedder) = &app.embedder {
            embedder.get().await?;
        }
        app.model.get().await?;
    }
    Ok(())
}

/// The first signal drains. The future ends at the second.
fn stop_on_signals(stopping: CancellationToken) -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        let mut next_signal =
            async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };
        next_signal().await;
        tracing::info!("finishing the requests in progress; signal again to stop at once");
        stopping.cancel();
        next_signal().await;
        bail!("stopped before the requests in progress had ended")
    })
}

fn router(app: &Arc<App>) -> Router {
    let keyed = api::keyed_routes()
        .fallback(api::unknown_route)
        .method_not_allowed_fallback(api::wrong_method)
        .layer(from_fn_with_state(app.clone(), auth::require_key));
    let mut open = api::open_routes();
    if app.options.sebs {
        open = open.merge(lambda::sebs::router(app));
    }
    with_guards(open.method_not_allowed_fallback(api::wrong_method).merge(keyed), app)
}

/// Serves the connections past the limit. A busy server is still a healthy one.
fn overflow_router(app: &Arc<App>) -> Router {
    let refuse =
        async || ApiError::new(ErrorKind::Overloaded, "The server has too many connections. Try again.");
    let routes = Router::new().route("/health", get(api::status::health));
    with_guards(routes.fallback(refuse).method_not_allowed_fallback(api::wrong_method), app)
}

fn with_guards(routes: Router<Arc<App>>, app: &Arc<App>) -> Router {
    let mut routes = routes.layer(CatchPanicLayer::custom(|_| ApiError::unexpected().into_response()));
    if !app.options.cors_origins.is_empty() {
        routes = routes.layer(cors(&app.options.cors_origins)).layer(map_response(fill_empty_body));
    }
    routes.layer(from_fn_with_state(app.clone(), context::track)).with_state(app.clone())
}

fn cors(origins: &[HeaderValue]) -> CorsLayer {
    let any = origins.iter().any(|origin| origin == "*");
    CorsLayer::new()
        .allow_origin(if any { AllowOrigin::any() } else { AllowOrigin::list(origins.to_vec()) })
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([header::RETRY_AFTER, HeaderName::from_static("x-request-id")])
        .max_age(std::time::Duration::from_secs(3600))
}

/// An empty reply, such as a preflight's, can hang a client of a streaming Function URL.
async fn fill_empty_body(method: Method, mut response: Response) -> Response {
    if method == Method::OPTIONS && response.body().is_end_stream() {
        response.headers_mut().remove(header::CONTENT_LENGTH);
        *response.body_mut() = Body::from("ok");
    }
    response
}
