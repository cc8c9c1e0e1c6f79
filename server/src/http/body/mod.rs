//! What handlers take from a request: its context, and a body that is within the limits.

mod form;
mod parse;
mod size;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

pub use self::form::Form;
pub use self::parse::parse;
pub use self::size::measure;
use crate::memory::Need;
use crate::request::lanes::SLOW;
use crate::request::{Error, ErrorKind, RequestContext, limits};
use tealight_prompt::{mend_surrogates, text};

/// Parsing this much takes less time than a token, so it needs no other thread.
const INLINE_BYTES: usize = 64 << 10;
/// Beside the body itself: its strings once parsed, and once more where a reply repeats them.
const TEXT_COPIES: usize = 2;

impl<S: Sync> FromRequestParts<S> for RequestContext {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(tracked(parts))
    }
}

/// How long a client may take to send a body.
#[derive(Clone)]
pub(super) struct BodyTimeout(pub Duration);

fn tracked<T: Clone + Send + Sync + 'static>(parts: &Parts) -> T {
    parts.extensions.get::<T>().expect("`track` wraps every route").clone()
}

pub struct Json<T>(pub T);

/// Two views of one body. `#[serde(flatten)]` would copy the body and lose the names of fields at fault.
pub struct JsonPair<A, B>(pub A, pub B);

impl<S: Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for Json<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        extract(request, |json| parse(json).map(Self)).await
    }
}

impl<S: Sync, A, B> FromRequest<S> for JsonPair<A, B>
where
    A: DeserializeOwned + Send + 'static,
    B: DeserializeOwned + Send + 'static,
{
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        extract(request, |json| Ok(Self(parse(json)?, parse(json)?))).await
    }
}

async fn extract<T: Send + 'static>(
    request: Request,
    parse: fn(&str) -> Result<T, Error>,
) -> Result<T, Error> {
    let (parts, body) = request.into_parts();
    let (cx, BodyTimeout(timeout)): (RequestContext, _) = (tracked(&parts), tracked(&parts));
    let reading = tokio::time::timeout_at(cx.cutoff().min(Instant::now() + timeout).into(), read(body, &cx));
    let body = reading.await.map_err(|_| too_slow())??;
    cx.reserve(Need::work(TEXT_COPIES * body.len())).await?;
    let is_long = body.len() > INLINE_BYTES;
    let measure = move || {
        let json = mend_surrogates(text::decode(&body).map_err(unreadable)?.into_owned());
        size::check(json.as_bytes()).map(|parsed_bytes| (json, parsed_bytes))
    };
    let (json, parsed_bytes) = cx.in_time(SLOW.run_if(is_long, measure)).await??;
    cx.reserve(Need::input(parsed_bytes)).await?;
    cx.in_time(SLOW.run_if(is_long, move || parse(&json))).await?
}

async fn read(body: Body, cx: &RequestContext) -> Result<Vec<u8>, Error> {
    check_length(body.size_hint().lower())?;
    let (mut bytes, mut chunks) = (Vec::new(), body.into_data_stream());
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(unreadable)?;
        check_length((bytes.len() + chunk.len()) as u64)?;
        // Only bytes that have arrived are charged, so a header alone cannot reserve memory.
        cx.reserve(Need::input(chunk.len())).await?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn check_length(bytes: u64) -> Result<(), Error> {
    if bytes > limits::BODY_BYTES as u64 {
        let message = format!("The request's body is over the limit of {} bytes.", limits::BODY_BYTES);
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(())
}

fn too_slow() -> Error {
    Error::new(ErrorKind::OutOfTime, "The request's body did not arrive in time.")
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("The request's body could not be read: {cause}."))
}
