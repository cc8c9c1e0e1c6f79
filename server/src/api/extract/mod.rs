//! Reads a JSON body within the limits, and names the field at fault.

use std::sync::Arc;

use axum::RequestExt;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

use super::shape;
use crate::app::{App, blocking};
use crate::context::RequestContext;
use crate::error::{ApiError, ErrorKind};
use crate::limits;

/// Parsing this much takes less time than a token, so it needs no other thread.
const INLINE_BYTES: usize = 64 << 10;

pub struct Json<T>(pub T);

/// Two views of one body. `#[serde(flatten)]` would copy the whole body and lose the names of fields at fault.
pub struct JsonPair<A, B>(pub A, pub B);

impl<T: DeserializeOwned + Send + 'static> FromRequest<Arc<App>> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, ApiError> {
        extract(request, app, |json| parse(json).map(Self)).await
    }
}

impl<A, B> FromRequest<Arc<App>> for JsonPair<A, B>
where
    A: DeserializeOwned + Send + 'static,
    B: DeserializeOwned + Send + 'static,
{
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, ApiError> {
        extract(request, app, |json| Ok(Self(parse(json)?, parse(json)?))).await
    }
}

async fn extract<T: Send + 'static>(
    mut request: Request,
    app: &App,
    parse: fn(&[u8]) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    let Ok(cx) = request.extract_parts::<RequestContext>().await;
    let too_slow = || ApiError::new(ErrorKind::SlowBody, "The request's body did not arrive in time.");
    let reading = tokio::time::timeout(app.options.client_timeout, read(request.into_body(), &cx));
    let body = reading.await.map_err(|_| too_slow())??;
    let is_small = body.len() <= INLINE_BYTES;
    let check_and_parse = move || {
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        cx.reserve(shape::check(json)?)?;
        parse(json)
    };
    if is_small { check_and_parse() } else { blocking(check_and_parse).await? }
}

async fn read(body: Body, cx: &RequestContext) -> Result<Vec<u8>, ApiError> {
    let check_length = |length: u64| {
        let message = || format!("The request's body is over the limit of {} bytes.", limits::BODY_BYTES);
        if length <= limits::BODY_BYTES as u64 {
            Ok(())
        } else {
            Err(ApiError::new(ErrorKind::TooLarge, message()))
        }
    };
    check_length(body.size_hint().lower())?;
    let (mut bytes, mut chunks) = (Vec::new(), body.into_data_stream());
    while let Some(chunk) = chunks.next().await {
        let chunk =
            chunk.map_err(|error| invalid(format!("The request's body could not be read: {error}.")))?;
        check_length((bytes.len() + chunk.len()) as u64)?;
        // Only bytes that have arrived are charged, so a header alone cannot reserve memory.
        cx.reserve(chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, ApiError> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| field_error(&error))?;
    reader.end().map_err(|error| broken(&error))?;
    Ok(value)
}

fn broken(error: &serde_json::Error) -> ApiError {
    invalid(format!("The JSON is not valid: {error}."))
}

fn field_error(error: &serde_path_to_error::Error<serde_json::Error>) -> ApiError {
    let text = error.inner().to_string();
    let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
    let path = error
        .path()
        .iter()
        .next_back()
        .filter(|last| !matches!(last, Segment::Unknown))
        .map(|_| error.path().to_string());
    let missing = cause.strip_prefix("missing field `").and_then(|field| field.strip_suffix('`'));
    match (path, missing) {
        (Some(path), _) if error.inner().is_syntax() => broken(error.inner()).about(path),
        _ if !error.inner().is_data() => broken(error.inner()),
        (path, Some(field)) => {
            missing_field(&path.map_or(field.to_owned(), |path| format!("{path}.{field}")))
        }
        (Some(path), None) => {
            ApiError::invalid(&path, format!("Invalid `{path}`: {}.", in_json_terms(cause)))
        }
        (None, None) => invalid(format!("Invalid request: {cause}.")),
    }
}

/// serde names what it expected by its Rust type.
fn in_json_terms(cause: &str) -> String {
    let Some((found, expected)) = cause.rsplit_once(", expected ") else { return cause.to_owned() };
    let expected = match expected {
        "usize" | "u32" | "u64" => "a whole number, 0 or more",
        "i64" => "a whole number",
        "f32" | "f64" => "a number",
        "a sequence" => "a list",
        _ if expected == "a map" || expected.starts_with("struct ") => "an object",
        _ => expected,
    };
    format!("{found}, expected {expected}")
}

pub fn missing_field(param: &str) -> ApiError {
    ApiError::invalid(param, format!("`{param}` is required."))
}

fn invalid(message: String) -> ApiError {
    ApiError::new(ErrorKind::Invalid, message)
}
