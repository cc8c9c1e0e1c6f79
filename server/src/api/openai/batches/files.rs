//! /v1/files, for the inputs and results of batches.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Serialize;
use utoipa::ToSchema;

use super::page::{Cursor, Id, Page};
use crate::api::App;
use crate::http::body::Form;
use crate::memory::Need;
use crate::request::{Error, RequestContext, check_time, limits};
use crate::tasks::batch::StoredFile;

/// A file's record, and its JSON in a list.
const LISTED_BYTES: usize = 2 << 10;

#[derive(Serialize, ToSchema)]
pub struct FileObject {
    id: String,
    object: &'static str,
    bytes: u64,
    created_at: i64,
    filename: String,
    purpose: String,
    status: &'static str,
}

#[derive(Serialize, ToSchema)]
pub struct FileDeleted {
    id: String,
    object: &'static str,
    deleted: bool,
}

impl From<StoredFile> for FileObject {
    fn from(StoredFile { id, bytes, created_at, filename, purpose, .. }: StoredFile) -> Self {
        Self { id, object: "file", bytes, created_at, filename, purpose, status: "processed" }
    }
}

/// Upload a batch's input
///
/// The form has `file`, and `purpose`, which must be `batch`.
#[utoipa::path(post, path = "/v1/files", request_body(content = Object, content_type = "multipart/form-data"),
    responses((status = 200, description = "The file", body = FileObject)))]
pub async fn create_file(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    mut form: Form,
) -> Result<Json<FileObject>, Error> {
    let store = app.batch_store();
    let (mut upload, mut has_purpose) = (None, false);
    let receive = async {
        while let Some(mut field) = form.next_field().await? {
            match field.name.clone().as_str() {
                "file" if upload.is_none() => {
                    let filename = field.filename.clone().unwrap_or_default();
                    limits::check("file", filename.len(), limits::FILENAME_BYTES, "bytes in its name")?;
                    upload = Some(store.receive(&cx, filename, field.chunks()).await?);
                }
                "purpose" if field.is("batch").await? => has_purpose = true,
                "purpose" => return Err(Error::invalid("purpose", "`purpose` must be `batch`.")),
                name => {
                    return Err(Error::invalid(
                        name,
                        "The form takes one `file` and `purpose`, and nothing else.",
                    ));
                }
            }
        }
        if !has_purpose {
            return Err(Error::missing("purpose"));
        }
        store.keep(upload.ok_or_else(|| Error::missing("file"))?).await
    };
    Ok(Json(cx.in_time(receive).await?.into()))
}

/// List the files
#[utoipa::path(get, path = "/v1/files", params(Cursor),
    responses((status = 200, description = "A page of files", body = Page<FileObject>)))]
pub async fn list_files(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    cursor: Cursor,
) -> Result<Json<Page<FileObject>>, Error> {
    // A page may be shorter than was asked, since it says whether there is more.
    let limit = cursor.limit(limits::LISTED_FILES, 10_000)?.min(limits::LISTED_FILES);
    cx.reserve(Need::work(limit * LISTED_BYTES)).await?;
    let files =
        app.batch_store().files(cursor.purpose.as_deref(), cursor.order, cursor.after.as_deref(), limit + 1);
    Ok(Json(Page::new(cx.in_time(files).await?, limit, |file| &file.id)))
}

/// Describe a file
#[utoipa::path(get, path = "/v1/files/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "The file", body = FileObject)))]
pub async fn get_file(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    Id(id): Id,
) -> Result<Json<FileObject>, Error> {
    Ok(Json(cx.in_time(app.batch_store().file(&id)).await?.into()))
}

/// Download a file
#[utoipa::path(get, path = "/v1/files/{id}/content", params(("id" = String, Path)),
    responses((status = 200, description = "Its bytes", body = String, content_type = "application/octet-stream")))]
pub async fn get_file_content(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    Id(id): Id,
) -> Result<Response, Error> {
    let store = app.batch_store();
    let file = cx.in_time(store.file(&id)).await?;
    let chunks = cx.in_time(store.content(&cx, &file)).await?;
    let in_time = move |chunk| check_time(cx.cutoff()).and(chunk);
    // A browser must never show what a user uploaded as a page.
    let kind = [(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((kind, [(CONTENT_LENGTH, file.bytes)], Body::from_stream(chunks.map(in_time))).into_response())
}

/// Delete a file
#[utoipa::path(delete, path = "/v1/files/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "It is gone", body = FileDeleted)))]
pub async fn delete_file(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    Id(id): Id,
) -> Result<Json<FileDeleted>, Error> {
    cx.in_time(app.batch_store().delete(&id)).await?;
    Ok(Json(FileDeleted { id, object: "file", deleted: true }))
}
