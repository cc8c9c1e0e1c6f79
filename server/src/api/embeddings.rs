//! POST /v1/embeddings.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::extract::Json;
use crate::app::{App, blocking};
use crate::context::RequestContext;
use crate::embedding::Encoder;
use crate::error::{ApiError, ErrorKind};
use crate::generation::{Prompt, Timings, Usage};
use crate::limits;

/// OpenAI's own limit.
const MAX_INPUTS: usize = 2048;
const TURNED_OFF: &str = "This server has no embedding model. Start it with `--embedding-model \
    sentence-transformers/all-MiniLM-L6-v2`, or set TEALIGHT_EMBEDDING_MODEL.";

#[derive(Deserialize, ToSchema)]
pub struct EmbeddingRequest {
    model: Option<String>,
    input: Input,
    encoding_format: Option<EncodingFormat>,
    /// Only the model's own width is accepted.
    dimensions: Option<usize>,
    /// Whether an input that is too long is cut, which is the default, or refused.
    truncate: Option<bool>,
}

/// Token ids are the model's own if they begin and end with its special tokens, and otherwise OpenAI's.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string, a list of token ids, or a list of either")]
#[schema(as = EmbeddingInput)]
enum Input {
    Text(String),
    Texts(Vec<String>),
    Tokens(Vec<u32>),
    TokenLists(Vec<Vec<u32>>),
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
    usage: EmbeddingUsage,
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

#[derive(Serialize, ToSchema)]
struct EmbeddingUsage {
    prompt_tokens: usize,
    total_tokens: usize,
}

/// Turn texts into vectors
///
/// The server must have been started with `--embedding-model`.
#[utoipa::path(post, path = "/v1/embeddings", operation_id = "create_embeddings", request_body = EmbeddingRequest,
    responses((status = 200, description = "One vector for each input", body = EmbeddingList)))]
pub async fn create(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    Json(request): Json<EmbeddingRequest>,
) -> Result<Response, ApiError> {
    let embedder = app.embedder.as_ref().ok_or_else(|| ApiError::invalid("model", TURNED_OFF))?;
    let inputs = request.input.into_prompts()?;
    let model = cx.before_deadline(embedder.name()).await?.to_owned();
    if let Some(asked) = request.model.filter(|asked| !asked.is_empty() && *asked != model) {
        return Err(ApiError::model_not_found(&asked, &model));
    }
    let loading = Instant::now();
    let (encoder, engine_reused) = cx.before_deadline(embedder.get()).await?;
    let (init, started) =
        (if engine_reused { Default::default() } else { loading.elapsed() }, Instant::now());
    if request.dimensions.is_some_and(|asked| asked != encoder.dimensions()) {
        let message =
            format!("This model's vectors have {} dimensions, and cannot be cut.", encoder.dimensions());
        return Err(ApiError::invalid("dimensions", message));
    }

    // One input a job, so that other requests get their turn and a client that leaves stops the rest.
    let (mut data, mut prompt_tokens) = (Vec::new(), 0);
    for (index, input) in inputs.into_iter().enumerate() {
        if Instant::now() > cx.deadline {
            return Err(ApiError::invalid("input", "The request's time ran out. Send fewer inputs at once."));
        }
        let (encoder, may_cut) = (encoder.clone(), request.truncate != Some(false));
        let (vector, tokens, truncated) = blocking(move || embed(&encoder, index, input, may_cut)).await??;
        let embedding = Vector::new(vector, request.encoding_format);
        data.push(Embedding { object: "embedding", index, embedding, truncated });
        prompt_tokens += tokens;
    }
    let timings = Timings { init, prefill: started.elapsed(), engine_reused, ..Timings::default() };
    cx.record(&Usage { prompt_tokens, ..Usage::default() }, &timings);
    let usage = EmbeddingUsage { prompt_tokens, total_tokens: prompt_tokens };
    blocking(move || {
        axum::Json(EmbeddingList { object: "list", model, data, usage, timings }).into_response()
    })
    .await
}

/// The vector, how many tokens it was made from, and whether those were fewer than the input's.
fn embed(
    encoder: &Encoder,
    index: usize,
    input: Prompt,
    may_cut: bool,
) -> Result<(Vec<f32>, usize, bool), ApiError> {
    let failed =
        |error| ApiError::new(ErrorKind::Internal, format!("The input could not be embedded: {error:#}"));
    let (ids, whole) = match input {
        Prompt::Tokens(ids) if encoder.is_own(&ids) => (ids, true),
        Prompt::Tokens(ids) => encoder.tokenize(&openai_text(index, &ids)?).map_err(failed)?,
        Prompt::Text(text) => encoder.tokenize(&text).map_err(failed)?,
    };
    let limit = encoder.max_tokens();
    let truncated = !whole || ids.len() > limit;
    if truncated && !may_cut {
        let message =
            format!("This model's maximum context length is {limit} tokens, and `input[{index}]` is longer.");
        return Err(ApiError::new(ErrorKind::ContextOverflow, message).about("input"));
    }
    Ok((encoder.embed(&ids).map_err(failed)?, ids.len().min(limit), truncated))
}

/// LangChain sends text as the ids of OpenAI's embedding models, whatever model it is asking.
fn openai_text(index: usize, ids: &[u32]) -> Result<String, ApiError> {
    let bytes = tiktoken_rs::cl100k_base_singleton().decode_bytes(ids).map_err(|_| {
        ApiError::invalid(
            "input",
            format!("`input[{index}]` has ids that are neither this model's nor OpenAI's."),
        )
    })?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Input {
    fn into_prompts(self) -> Result<Vec<Prompt>, ApiError> {
        let prompts: Vec<Prompt> = match self {
            Self::Text(text) => vec![Prompt::Text(text)],
            Self::Texts(texts) => texts.into_iter().map(Prompt::Text).collect(),
            Self::Tokens(ids) => vec![Prompt::Tokens(ids)],
            Self::TokenLists(lists) => lists.into_iter().map(Prompt::Tokens).collect(),
        };
        limits::check("input", prompts.len(), MAX_INPUTS, "inputs")?;
        if prompts.is_empty() { Err(ApiError::invalid("input", "`input` is empty.")) } else { Ok(prompts) }
    }
}

impl Vector {
    fn new(values: Vec<f32>, format: Option<EncodingFormat>) -> Self {
        match format {
            None | Some(EncodingFormat::Float) => Self::Floats(values),
            Some(EncodingFormat::Base64) => Self::Base64(
                BASE64_STANDARD.encode(Vec::from_iter(values.into_iter().flat_map(f32::to_le_bytes))),
            ),
        }
    }
}
