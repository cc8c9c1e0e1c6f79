//! POST /v1/embeddings

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use tealight_engine::Role;
use utoipa::ToSchema;

use super::{InputUsage, reply};
use crate::api::App;
use crate::api::fields::foreign::{Foreign, HasForeign, Screened};
use crate::api::fields::prompts::Prompts;
use crate::api::fields::unsupported;
use crate::http::body::Json;
use crate::request::{Error, RequestContext, Timings, limits};
use crate::tasks::encode::{self, Encoded, Outcome};

#[derive(Deserialize, ToSchema)]
pub struct EmbeddingRequest {
    model: Option<String>,
    /// Token ids are the model's own if they begin and end with its special tokens, and otherwise OpenAI's.
    input: Prompts,
    encoding_format: Option<EncodingFormat>,
    /// One of the model's own prompts, such as `query`, to put before each text.
    prompt_name: Option<String>,
    /// Keeps this many of a vector's first values. If the model normalises its vectors, these are normalised again.
    dimensions: Option<usize>,
    /// Whether an input that is too long is cut, which is the default, or refused.
    truncate: Option<bool>,
}

impl HasForeign for EmbeddingRequest {
    const FOREIGN: &[Foreign] = unsupported::IN_ENCODING;
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum EncodingFormat {
    Float,
    Base64,
}

#[derive(Serialize, ToSchema)]
pub struct EmbeddingList {
    object: &'static str,
    model: String,
    data: Vec<Embedding>,
    usage: InputUsage,
    timings: Timings,
}

#[derive(Serialize, ToSchema)]
struct Embedding {
    object: &'static str,
    index: usize,
    embedding: Vector,
    /// Whether the input was too long, so that only its beginning was read.
    truncated: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = EmbeddingVector)]
enum Vector {
    Floats(Vec<f32>),
    /// Of little-endian 32-bit floats.
    Base64(String),
}

/// Turn texts into vectors
///
/// The server must have been started with `--embedding-model`.
#[utoipa::path(post, path = "/v1/embeddings", operation_id = "create_embeddings", request_body = EmbeddingRequest,
    responses((status = 200, description = "One vector for each input", body = EmbeddingList)))]
pub async fn create(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    Json(request): Json<Screened<EmbeddingRequest>>,
) -> Result<Response, Error> {
    let request = request.accept()?;
    let task = encode::EmbeddingRequest {
        inputs: request.input.into_list("input", limits::ENCODER_INPUTS)?,
        prompt_name: request.prompt_name,
        dimensions: request.dimensions,
        may_truncate: request.truncate.unwrap_or(true),
    };
    let lease = app.models.encoder(Role::Embedding, &cx, request.model.as_deref()).await?;
    let encoded = encode::embed(lease, &cx, task).await?;
    reply(encoded.reply_bytes(), move || {
        let Encoded { model, outcomes, usage, timings, .. } = encoded;
        let data =
            outcomes.into_iter().map(|outcome| Embedding::new(outcome, request.encoding_format)).collect();
        EmbeddingList { object: "list", model, data, usage: usage.into(), timings }
    })
    .await
}

impl Embedding {
    fn new(Outcome { index, values: vector, truncated }: Outcome, format: Option<EncodingFormat>) -> Self {
        let embedding = match format {
            None | Some(EncodingFormat::Float) => Vector::Floats(vector),
            Some(EncodingFormat::Base64) => {
                let bytes: Vec<u8> = vector.into_iter().flat_map(f32::to_le_bytes).collect();
                Vector::Base64(BASE64_STANDARD.encode(bytes))
            }
        };
        Self { object: "embedding", index, embedding, truncated }
    }
}
