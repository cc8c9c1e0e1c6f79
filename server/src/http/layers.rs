//! Wraps the routes in what every request passes through: its context and CORS.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::{HeaderValue, Method, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::Gate;
use super::track::{REQUEST_ID, track};

impl Gate {
    pub fn wrap(self: &Arc<Self>, mut routes: Router) -> Router {
        if !self.options.cors_origins.is_empty() {
            routes = routes.layer(cors(&self.options.cors_origins)).layer(map_response(fill_empty_body));
        }
        routes.layer(from_fn_with_state(self.clone(), track))
    }
}

fn cors(origins: &[HeaderValue]) -> CorsLayer {
    let any = origins.iter().any(|origin| origin == "*");
    CorsLayer::new()
        .allow_origin(if any { AllowOrigin::any() } else { AllowOrigin::list(origins.to_vec()) })
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([header::RETRY_AFTER, REQUEST_ID])
        .max_age(Duration::from_secs(3600))
}

/// An empty reply, such as a preflight's, can hang a client of a streaming Function URL.
async fn fill_empty_body(method: Method, mut response: Response) -> Response {
    if method == Method::OPTIONS && response.body().is_end_stream() {
        response.headers_mut().remove(header::CONTENT_LENGTH);
        *response.body_mut() = Body::from("ok");
    }
    response
}
