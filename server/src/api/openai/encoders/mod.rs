//! The encoders' routes, and what their replies share.

pub mod classify;
pub mod embeddings;
pub mod rerank;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::request::lanes::SLOW;
use crate::request::{Error, Usage};

/// Writing more than this in place would hold up other streams.
const INLINE_BYTES: usize = 128 << 10;

#[derive(Serialize, ToSchema)]
#[schema(as = EmbeddingUsage)]
struct InputUsage {
    prompt_tokens: usize,
    total_tokens: usize,
}

impl From<Usage> for InputUsage {
    fn from(usage: Usage) -> Self {
        Self { prompt_tokens: usage.prompt_tokens, total_tokens: usage.total_tokens() }
    }
}

/// `bytes` is about the most that the reply takes.
async fn reply<T: Serialize>(
    bytes: usize,
    build: impl FnOnce() -> T + Send + 'static,
) -> Result<Response, Error> {
    SLOW.run_if(bytes > INLINE_BYTES, move || {
        // A buffer that grew would hold the reply twice for a moment.
        let mut json = Vec::with_capacity(bytes);
        serde_json::to_writer(&mut json, &build()).map_err(|_| Error::unexpected())?;
        Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
    })
    .await?
}
