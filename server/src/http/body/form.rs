//! A multipart form, whose file is passed on as it arrives and never held whole.

use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::multipart::{self, MultipartError};
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use axum::http::StatusCode;
use futures_util::{Stream, stream};

use super::{BodyTimeout, too_slow, tracked, unreadable};
use crate::request::{Error, ErrorKind, limits};

/// The file, and room for the other fields.
const FORM_BYTES: usize = limits::UPLOAD_BYTES + limits::HEADER_BYTES;

pub struct Form {
    fields: Multipart,
    /// How long the client may stay silent.
    patience: Duration,
}

pub struct Field<'a> {
    pub name: String,
    pub filename: Option<String>,
    content: multipart::Field<'a>,
    patience: Duration,
}

impl<S: Send + Sync> FromRequest<S> for Form {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self, Error> {
        if request.body().size_hint().lower() > FORM_BYTES as u64 {
            return Err(too_large());
        }
        let (parts, body) = request.into_parts();
        let (BodyTimeout(patience), mut request) = (tracked(&parts), Request::from_parts(parts, body));
        DefaultBodyLimit::max(FORM_BYTES).apply(&mut request);
        let not_a_form =
            |_| Error::new(ErrorKind::Invalid, "The body must be multipart/form-data, with a boundary.");
        Ok(Self { fields: Multipart::from_request(request, state).await.map_err(not_a_form)?, patience })
    }
}

impl Form {
    pub async fn next_field(&mut self) -> Result<Option<Field<'_>>, Error> {
        Ok(arrival(self.patience, self.fields.next_field()).await?.map(|content| Field {
            name: content.name().unwrap_or_default().into(),
            filename: content.file_name().map(Into::into),
            content,
            patience: self.patience,
        }))
    }
}

impl Field<'_> {
    pub fn chunks(self) -> impl Stream<Item = Result<Bytes, Error>> {
        stream::try_unfold(self, |mut field| async move {
            Ok(arrival(field.patience, field.content.chunk()).await?.map(|chunk| (chunk, field)))
        })
    }

    /// Reads no further than it must.
    pub async fn is(&mut self, text: &str) -> Result<bool, Error> {
        let mut rest = Some(text.as_bytes());
        while let Some(expected) = rest
            && let Some(chunk) = arrival(self.patience, self.content.chunk()).await?
        {
            rest = expected.strip_prefix(&chunk[..]);
        }
        Ok(rest.is_some_and(<[u8]>::is_empty))
    }
}

async fn arrival<T>(
    patience: Duration,
    next: impl Future<Output = Result<T, MultipartError>>,
) -> Result<T, Error> {
    let arrived = tokio::time::timeout(patience, next).await.map_err(|_| too_slow())?;
    arrived.map_err(|error| match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(),
        _ => unreadable(error.body_text()),
    })
}

fn too_large() -> Error {
    let limit = limits::UPLOAD_BYTES;
    let cause =
        format!("The file is over the limit of {limit} bytes. Put it in the batch store, and name it.");
    Error::new(ErrorKind::TooLarge, cause)
}
