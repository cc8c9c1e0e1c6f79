//! What the routes of files and batches share: ids in paths, and lists that come a page at a time.

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::api::fields::checks::within;
use crate::request::{Error, ErrorKind};
use crate::tasks::batch::Order;

pub struct Id(pub String);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Cursor {
    /// The last id of the page before.
    pub after: Option<String>,
    limit: Option<usize>,
    /// For files: `desc`, which is the newest first, or `asc`.
    #[serde(default)]
    #[param(value_type = Option<String>)]
    pub order: Order,
    /// For files: `batch` or `batch_output`.
    pub purpose: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    object: &'static str,
    data: Vec<T>,
    first_id: Option<String>,
    last_id: Option<String>,
    has_more: bool,
}

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let id = Path::from_request_parts(parts, state).await;
        id.map(|Path(id)| Self(id))
            .map_err(|rejection| Error::new(ErrorKind::NotFound, rejection.body_text()))
    }
}

impl<S: Sync> FromRequestParts<S> for Cursor {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let cursor = Query::try_from_uri(&parts.uri);
        cursor
            .map(|Query(cursor)| cursor)
            .map_err(|rejection| Error::new(ErrorKind::Invalid, rejection.body_text()))
    }
}

impl Cursor {
    pub fn limit(&self, default: usize, most: usize) -> Result<usize, Error> {
        Ok(within("limit", self.limit, 1..=most)?.unwrap_or(default))
    }
}

impl<T> Page<T> {
    /// `items` has one more than `limit` if there is a further page.
    pub fn new<R: Into<T>>(mut items: Vec<R>, limit: usize, id: fn(&R) -> &String) -> Self {
        let has_more = items.len() > limit;
        items.truncate(limit);
        let (first_id, last_id) = (items.first().map(id).cloned(), items.last().map(id).cloned());
        Self {
            object: "list",
            data: items.into_iter().map(Into::into).collect(),
            first_id,
            last_id,
            has_more,
        }
    }
}
