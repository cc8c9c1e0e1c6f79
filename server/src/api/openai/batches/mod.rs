//! /v1/batches. These routes exist only with `--batch-store`.

pub mod files;
mod object;
mod page;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use self::object::BatchObject;
use self::page::{Cursor, Id, Page};
use crate::api::{App, batch_lines};
use crate::http::body::Json;
use crate::request::{Error, RequestContext, limits};
use crate::tasks::batch::Submission;

#[derive(Deserialize, ToSchema)]
pub struct BatchRequest {
    /// An uploaded file's id, or the name of a file that was put in the batch store.
    input_file_id: String,
    /// The route of every line.
    endpoint: String,
    /// Only `24h`. A batch that takes longer goes on.
    completion_window: Option<String>,
    metadata: Option<BTreeMap<String, String>>,
    /// Not supported: files stay until they are deleted.
    output_expires_after: Option<Value>,
}

impl BatchRequest {
    fn validate(self) -> Result<Submission, Error> {
        let Self { input_file_id, endpoint, completion_window, metadata, output_expires_after } = self;
        batch_lines::check_route("endpoint", &endpoint)?;
        limits::check("input_file_id", input_file_id.len(), limits::FILENAME_BYTES, "bytes")?;
        if completion_window.is_some_and(|window| window != "24h") {
            return Err(Error::invalid("completion_window", "`completion_window` must be `24h`."));
        }
        if output_expires_after.is_some() {
            return Err(Error::invalid(
                "output_expires_after",
                "Files do not expire here. Delete them instead.",
            ));
        }
        let pairs = metadata.iter().flatten();
        limits::check("metadata", pairs.clone().count(), limits::METADATA_PAIRS, "pairs")?;
        for text in pairs.flat_map(|(key, value)| [key, value]) {
            limits::check(
                "metadata",
                text.chars().count(),
                limits::METADATA_CHARS,
                "characters in one text",
            )?;
        }
        Ok(Submission { input_file_id, endpoint, metadata })
    }
}

type Reply<T> = Result<axum::Json<T>, Error>;

/// Start a batch
#[utoipa::path(post, path = "/v1/batches", request_body = BatchRequest,
    responses((status = 200, description = "The batch", body = BatchObject)))]
pub async fn create_batch(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    Json(request): Json<BatchRequest>,
) -> Reply<BatchObject> {
    let submission = request.validate()?;
    // A caller that leaves must not leave a batch that is recorded and never started.
    let created = tokio::spawn(async move { app.batch_store().create(submission).await });
    Ok(axum::Json(cx.in_time(async { created.await.map_err(|_| Error::unexpected())? }).await?.into()))
}

/// List the batches, the newest first
#[utoipa::path(get, path = "/v1/batches", params(Cursor),
    responses((status = 200, description = "A page of batches", body = Page<BatchObject>)))]
pub async fn list_batches(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    cursor: Cursor,
) -> Reply<Page<BatchObject>> {
    let limit = cursor.limit(20, limits::LISTED_BATCHES)?;
    let batches = cx.in_time(app.batch_store().batches(cursor.after.as_deref(), limit + 1)).await?;
    Ok(axum::Json(Page::new(batches, limit, |batch| &batch.id)))
}

/// See how a batch stands
#[utoipa::path(get, path = "/v1/batches/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "The batch", body = BatchObject)))]
pub async fn get_batch(State(app): State<Arc<App>>, cx: RequestContext, Id(id): Id) -> Reply<BatchObject> {
    Ok(axum::Json(cx.in_time(app.batch_store().batch(&id)).await?.into()))
}

/// Cancel a batch
///
/// It keeps the answers that it has.
#[utoipa::path(post, path = "/v1/batches/{id}/cancel", params(("id" = String, Path)),
    responses((status = 200, description = "The batch", body = BatchObject)))]
pub async fn cancel_batch(State(app): State<Arc<App>>, cx: RequestContext, Id(id): Id) -> Reply<BatchObject> {
    Ok(axum::Json(cx.in_time(app.batch_store().cancel(&id)).await?.into()))
}
