//! Answers a batch's lines through the server's own handlers, so a line gets what a request would.

use std::sync::Arc;

use axum::Router;
use axum::body::to_bytes;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;

use super::{App, routes};
use crate::http;
use crate::request::{Error, RequestContext};
use crate::tasks::batch::{Answer, Call, Worker};

struct Lines {
    app: Arc<App>,
    router: Router,
    paths: Vec<String>,
}

/// Loads every model, since a job is bound to them all.
pub async fn worker(app: &Arc<App>) -> Result<Worker, Error> {
    let models = app.models.identities().await?;
    let add = |router: Router<_>, route: routes::Route| router.route(&route.path, route.handler);
    let router = routes::for_batches().into_iter().fold(Router::new(), add);
    let router = http::with_errors_as(router, super::envelope).with_state(app.clone());
    let lines = Arc::new(Lines { app: app.clone(), router, paths: paths() });
    Ok(Worker {
        routes: Arc::new(move |call| lines.clone().answer(call).boxed()),
        models,
        progress: Box::new(|_| {}),
    })
}

/// Refuses a route that a line cannot name.
pub fn check_route(field: &str, path: &str) -> Result<(), Error> {
    check_among(&paths(), field, path)
}

fn paths() -> Vec<String> {
    routes::for_batches().into_iter().map(|route| route.path).collect()
}

fn check_among(paths: &[String], field: &str, path: &str) -> Result<(), Error> {
    if paths.iter().any(|known| known == path) {
        return Ok(());
    }
    Err(Error::invalid(field, format!("`{field}` must be one of {}.", paths.join(", "))))
}

impl Lines {
    async fn answer(self: Arc<Self>, call: Call) -> Answer {
        let cx = RequestContext::of_batch_line(self.app.models.budget(), call.folder.clone());
        let path = call.url.clone();
        let response = self.respond(&cx, call).await.unwrap_or_else(|error| {
            let envelope = super::envelope(&error, &path);
            (error.into_response().status(), envelope).into_response()
        });
        let status = response.status().as_u16();
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
        Answer { status, body, usage: cx.usage(), request_id: cx.id }
    }

    async fn respond(&self, cx: &RequestContext, Call { url, body, .. }: Call) -> Result<Response, Error> {
        check_among(&self.paths, "url", &url)?;
        let response = http::post_locally(self.router.clone(), cx.clone(), &url, body).await?;
        if response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
            return Err(Error::invalid("stream", "A batch gives whole answers. Leave out `stream`."));
        }
        Ok(response)
    }
}
