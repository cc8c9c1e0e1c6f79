//! An error's status and headers. Its body is left to the route's dialect.

use axum::Router;
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use tower_http::catch_panic::CatchPanicLayer;

use crate::request::{Error, ErrorKind};

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = status(self.kind()).into_response();
        response.extensions_mut().insert(self);
        response
    }
}

/// Gives the errors and panics of `routes` the body that `envelope` makes for their path.
pub fn with_errors_as<S>(routes: Router<S>, envelope: fn(&Error, &str) -> Response) -> Router<S>
where
    S: Clone + Send + Sync + 'static,
{
    let render = move |uri: Uri, mut response: Response| async move {
        let Some(error) = response.extensions_mut().remove::<Error>() else { return response };
        let mut rendered = (response.status(), envelope(&error, uri.path())).into_response();
        rendered.headers_mut().extend(advice(response.status()));
        rendered
    };
    routes.layer(CatchPanicLayer::custom(|_| Error::unexpected().into_response())).layer(map_response(render))
}

fn status(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::Invalid | ErrorKind::ContextOverflow => StatusCode::BAD_REQUEST,
        ErrorKind::Unauthorized => StatusCode::UNAUTHORIZED,
        ErrorKind::Forbidden => StatusCode::FORBIDDEN,
        ErrorKind::NotFound | ErrorKind::ModelNotFound => StatusCode::NOT_FOUND,
        ErrorKind::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        ErrorKind::OutOfTime => StatusCode::REQUEST_TIMEOUT,
        ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::Overloaded => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Loading => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::LoadFailed | ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

fn advice(status: StatusCode) -> Option<(header::HeaderName, HeaderValue)> {
    let (name, value) = match status {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
        StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
        // The body was left unread, so the connection cannot carry another request.
        StatusCode::PAYLOAD_TOO_LARGE | StatusCode::REQUEST_TIMEOUT => (header::CONNECTION, "close"),
        _ => return None,
    };
    Some((name, HeaderValue::from_static(value)))
}
