//! Orders documents by how well each answers a query.

use std::sync::Arc;

use tealight_prompt::Reader;

use super::{Encoded, Inputs, encode, sigmoid, unreadable};
use crate::models::{Lease, TextEncoder};
use crate::request::{Error, RequestContext};

pub struct RerankRequest {
    pub query: String,
    pub documents: Arc<[String]>,
    /// The most tokens of each document that count.
    pub document_tokens: usize,
    /// Whether a pair that is too long is cut, or refused.
    pub may_truncate: bool,
}

/// Each outcome has one value, from 0 to 1. The best comes first, and equals keep their order.
pub async fn rerank(
    lease: Lease<TextEncoder>,
    cx: &RequestContext,
    request: RerankRequest,
) -> Result<Encoded, Error> {
    let RerankRequest { query, documents, document_tokens, may_truncate } = request;
    let query = [lease.model.config().usual_prompt(), &query].concat();
    let (sizes, mut first) = (documents.iter().map(|document| query.len() + document.len()).collect(), None);
    let read = move |reader: &Reader, index: usize| {
        let first = first.get_or_insert_with(|| reader.first_of_pairs(&query).map_err(unreadable("query")));
        let first = first.as_ref().map_err(Error::clone)?;
        reader.pair(first, &documents[index], document_tokens).map_err(unreadable("documents"))
    };
    let excess = "is longer with the query, or is past `max_tokens_per_doc`";
    let mut encoded =
        encode(lease, cx, Inputs { field: "documents", sizes, may_truncate, excess, read }).await?;
    // Logits still differ where scores have rounded to one.
    encoded.outcomes.sort_by(|one, other| other.values[0].total_cmp(&one.values[0]));
    encoded.outcomes.iter_mut().for_each(|outcome| outcome.values[0] = sigmoid(outcome.values[0]));
    Ok(encoded)
}
