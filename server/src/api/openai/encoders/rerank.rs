//! POST /v1/rerank, in Cohere's and Jina's form.

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use tealight_engine::Role;
use utoipa::ToSchema;

use super::{InputUsage, reply};
use crate::api::App;
use crate::api::fields::foreign::{Foreign, HasForeign, Screened};
use crate::api::fields::unsupported;
use crate::http::body::Json;
use crate::request::{Error, RequestContext, Timings, limits, random};
use crate::tasks::encode::{self, Encoded, Outcome};

#[derive(Deserialize, ToSchema)]
pub struct RerankRequest {
    model: Option<String>,
    query: String,
    documents: Vec<RerankDocument>,
    /// How many of the best to give. With none or 0, all.
    top_n: Option<usize>,
    return_documents: Option<bool>,
    #[schema(value_type = Option<usize>, minimum = 1)]
    max_tokens_per_doc: Option<NonZeroUsize>,
    /// Whether a query and a document that are too long together are cut, which is the default, or refused.
    truncate: Option<bool>,
}

impl HasForeign for RerankRequest {
    const FOREIGN: &[Foreign] = unsupported::IN_ENCODING;
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string, or an object with a `text`")]
enum RerankDocument {
    Plain(String),
    Object(DocumentText),
}

#[derive(Deserialize, Serialize, ToSchema)]
struct DocumentText {
    text: String,
}

#[derive(Serialize, ToSchema)]
pub struct Ranking {
    id: String,
    model: String,
    /// The best first.
    results: Vec<RankedDocument>,
    usage: InputUsage,
    timings: Timings,
}

#[derive(Serialize, ToSchema)]
struct RankedDocument {
    index: usize,
    /// From 0 to 1.
    relevance_score: f32,
    /// Whether only the beginning of the document or of the query was read.
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<DocumentText>,
}

/// Order documents by their relevance to a query
///
/// The server must have been started with `--rerank-model`. `/rerank` and `/v2/rerank` are the same route.
#[utoipa::path(post, path = "/v1/rerank", operation_id = "rerank", request_body = RerankRequest,
    responses((status = 200, description = "The documents' scores", body = Ranking)))]
pub async fn create(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    Json(request): Json<Screened<RerankRequest>>,
) -> Result<Response, Error> {
    let request = request.accept()?;
    limits::check_list("documents", request.documents.len(), limits::ENCODER_INPUTS)?;
    let text = |(RerankDocument::Plain(text) | RerankDocument::Object(DocumentText { text }))| text;
    let documents: Arc<[String]> = request.documents.into_iter().map(text).collect();
    let task = encode::RerankRequest {
        query: request.query,
        documents: documents.clone(),
        document_tokens: request.max_tokens_per_doc.map_or(usize::MAX, NonZeroUsize::get),
        may_truncate: request.truncate.unwrap_or(true),
    };
    let lease = app.models.encoder(Role::Rerank, &cx, request.model.as_deref()).await?;
    let mut encoded = encode::rerank(lease, &cx, task).await?;
    encoded.outcomes.truncate(request.top_n.filter(|&count| count > 0).unwrap_or(usize::MAX));

    // The body's memory was set aside three times, which covers these copies.
    let returned = (request.return_documents == Some(true)).then_some(documents);
    let returned_bytes: usize = returned.iter().flat_map(|all| all.iter().map(String::len)).sum();
    reply(encoded.reply_bytes() + returned_bytes, move || {
        let Encoded { model, outcomes, usage, timings, .. } = encoded;
        let result = |Outcome { index, values, truncated }| {
            let document = returned.as_ref().map(|all| DocumentText { text: all[index].clone() });
            RankedDocument { index, relevance_score: values[0], truncated, document }
        };
        let results = outcomes.into_iter().map(result).collect();
        Ranking { id: random::id("rerank-"), model, results, usage: usage.into(), timings }
    })
    .await
}
