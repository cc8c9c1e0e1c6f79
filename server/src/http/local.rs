//! Calls a route from within the process, with no socket.

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::Response;
use tower::ServiceExt;

use super::body::BodyTimeout;
use crate::request::{Error, RequestContext};

pub async fn post(routes: Router, cx: RequestContext, path: &str, body: Bytes) -> Result<Response, Error> {
    let request = Request::post(path).extension(BodyTimeout(cx.deadline - cx.started())).extension(cx);
    let request = request.body(Body::from(body)).map_err(|_| Error::unexpected())?;
    let Ok(response) = routes.oneshot(request).await;
    Ok(response)
}
