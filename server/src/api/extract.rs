//! Reads a JSON body within the limits, and names the field at fault.

use std::sync::Arc;

use axum::RequestExt;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;

use crate::app::{App, blocking};
use crate::context::RequestContext;
use crate::error::{ApiError, ErrorKind};
use crate::limits;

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
    let reading = tokio::time::timeout(app.options.client_timeout, read(request.into_body(), app));
    let (body, share) = reading.await.map_err(|_| too_slow())??;
    let is_small = share.is_none();
    cx.hold(share);
    let check_and_parse = move || {
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        check_shape(json)?;
        parse(json)
    };
    if is_small { check_and_parse() } else { blocking(check_and_parse).await? }
}

async fn read(body: Body, app: &App) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), ApiError> {
    let too_large = || {
        let message = format!("The request's body is over the limit of {} bytes.", limits::BODY_BYTES);
        ApiError::new(ErrorKind::TooLarge, message)
    };
    if body.size_hint().lower() > limits::BODY_BYTES as u64 {
        return Err(too_large());
    }
    let (mut bytes, mut share) = (Vec::new(), None::<OwnedSemaphorePermit>);
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk =
            chunk.map_err(|error| invalid(format!("The request's body could not be read: {error}.")))?;
        let length = bytes.len() + chunk.len();
        if length > limits::BODY_BYTES {
            return Err(too_large());
        }
        // Only bytes that have arrived are charged, so a header alone cannot reserve memory.
        if length > limits::SMALL_BODY_BYTES {
            let busy = |_| {
                ApiError::new(ErrorKind::Overloaded, "Too many large requests are in progress. Try again.")
            };
            let more = app.body_budget.clone().try_acquire_many_owned(chunk.len() as u32).map_err(busy)?;
            match &mut share {
                Some(share) => share.merge(more),
                None => share = Some(more),
            }
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes, share))
}

/// For JSON that a request carries as a string, to which the same limits apply.
pub fn parse_object(json: &[u8]) -> Result<serde_json::Value, ApiError> {
    check_shape(json)?;
    parse(json)
}

/// Bounds what parsing can allocate. Whether the text is JSON at all is left to the parser.
fn check_shape(json: &[u8]) -> Result<(), ApiError> {
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(invalid("Expected a JSON object.".into()));
    }
    let (mut depth, mut deepest, mut containers, mut commas) = (0usize, 0, 0, 0);
    let mut rest = json;
    while let [byte, after @ ..] = rest {
        rest = after;
        match byte {
            b'"' => rest = after_string(rest),
            b',' => commas += 1,
            b'[' | b'{' => {
                depth += 1;
                containers += 1;
                deepest = deepest.max(depth);
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    let counts = [
        (deepest, limits::JSON_DEPTH, "levels of nesting"),
        (containers, limits::JSON_CONTAINERS, "objects and arrays"),
        (containers + commas, limits::JSON_VALUES, "values"),
    ];
    match counts.into_iter().find(|(count, limit, _)| count > limit) {
        Some((count, limit, what)) => {
            Err(invalid(format!("The JSON has {count} {what}, and the limit is {limit}.")))
        }
        None => Ok(()),
    }
}

fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, ApiError> {
    let broken = |error: &serde_json::Error| invalid(format!("The JSON is not valid: {error}."));
    let mut reader = serde_json::Deserializer::from_slice(json);
    let value = serde_path_to_error::deserialize(&mut reader)
        .map_err(|error| if error.inner().is_data() { field_error(&error) } else { broken(error.inner()) })?;
    reader.end().map_err(|error| broken(&error))?;
    Ok(value)
}

fn field_error(error: &serde_path_to_error::Error<serde_json::Error>) -> ApiError {
    let text = error.inner().to_string();
    let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
    let path = error.path().iter().next().map(|_| error.path().to_string());
    let missing = cause.strip_prefix("missing field `").and_then(|field| field.strip_suffix('`'));
    match (path, missing) {
        (path, Some(field)) => {
            missing_field(&path.map_or(field.to_owned(), |path| format!("{path}.{field}")))
        }
        (Some(path), None) => ApiError::invalid(&path, format!("Invalid `{path}`: {cause}.")),
        (None, None) => invalid(format!("Invalid request: {cause}.")),
    }
}

pub fn missing_field(param: &str) -> ApiError {
    ApiError::invalid(param, format!("`{param}` is required."))
}

fn invalid(message: String) -> ApiError {
    ApiError::new(ErrorKind::Invalid, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_and_escapes_inside_strings_are_not_structure() {
        let text = format!(r#"{{"a": "\"{}\\", "b": "{}"}}"#, "[".repeat(100), "{".repeat(100));
        assert!(check_shape(text.as_bytes()).is_ok());
        assert!(check_shape(br#"{"cut": "\"#).is_ok());
    }

    #[test]
    fn depth_is_allowed_up_to_the_limit() {
        let nested =
            |depth: usize| format!(r#"{{"a\\":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        assert!(check_shape(nested(limits::JSON_DEPTH).as_bytes()).is_ok());
        assert!(
            check_shape(nested(limits::JSON_DEPTH + 1).as_bytes())
                .unwrap_err()
                .message()
                .contains("65 levels")
        );
    }
}
