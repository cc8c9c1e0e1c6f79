//! Turns texts into vectors.

use std::sync::Arc;
use std::time::Instant;

use super::Prompt;
use crate::memory::Need;
use crate::models::{EmbeddingModel, Encoder, Lease, Tokens};
use crate::request::{Error, ErrorKind, RequestContext, Timings, Usage};

/// The longest that a number is as text, with its comma: `-0.0000012345678,`.
const TEXT_BYTES_PER_VALUE: usize = 17;
/// What the reply says of an input beside its vector.
const TEXT_BYTES_PER_INPUT: usize = 128;

pub struct EmbeddingRequest {
    pub inputs: Vec<Prompt>,
    pub dimensions: Option<usize>,
    /// Whether an input that is too long is cut, or refused.
    pub may_truncate: bool,
}

pub struct Embeddings {
    pub model: String,
    /// In the order of the inputs.
    pub embedded: Vec<Embedded>,
    pub usage: Usage,
    pub timings: Timings,
}

pub struct Embedded {
    pub vector: Vec<f32>,
    pub truncated: bool,
}

/// The most that one input adds to a reply.
pub fn reply_bytes(dimensions: usize) -> usize {
    TEXT_BYTES_PER_INPUT + dimensions * TEXT_BYTES_PER_VALUE
}

/// Every input is checked before the first is computed. A caller that leaves stops the rest.
pub async fn embed(
    Lease { model, timings }: Lease<EmbeddingModel>,
    cx: &RequestContext,
    request: EmbeddingRequest,
) -> Result<Embeddings, Error> {
    let dimensions = model.encoder.dimensions();
    if request.dimensions.is_some_and(|asked| asked != dimensions) {
        let cause = format!("This model's vectors have {dimensions} dimensions, and cannot be cut.");
        return Err(Error::invalid("dimensions", cause));
    }
    let place = (!cx.is_background()).then(|| model.queue.try_acquire());
    let _place = place.transpose().map_err(|_| Error::queue_full())?;
    let held = size_of::<u32>() * model.encoder.max_tokens() + size_of::<f32>() * dimensions;
    cx.reserve(Need::work(request.inputs.len() * (held + reply_bytes(dimensions)))).await?;

    let (started, mut tokenized) = (Instant::now(), Vec::new());
    for (index, input) in request.inputs.into_iter().enumerate() {
        let tokens = in_turn(&model, cx, move |model| tokenize(&model.encoder, index, input)).await?;
        if tokens.truncated && !request.may_truncate {
            return Err(too_long(index, model.encoder.max_tokens()));
        }
        tokenized.push(tokens);
    }
    let (mut usage, mut embedded) = (Usage::default(), Vec::new());
    for Tokens { ids, truncated } in tokenized {
        usage.prompt_tokens += ids.len();
        let vector = in_turn(&model, cx, move |model| model.embed(&ids).map_err(failed)).await?;
        embedded.push(Embedded { vector, truncated });
    }
    let timings = Timings { prefill: started.elapsed(), ..timings };
    cx.record_work(&model.name, usage, timings);
    Ok(Embeddings { model: model.name.clone(), embedded, usage, timings })
}

async fn in_turn<T: Send + 'static>(
    model: &Arc<EmbeddingModel>,
    cx: &RequestContext,
    work: impl FnOnce(&EmbeddingModel) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let late = || Error::invalid("input", "The request's time ran out. Send fewer inputs at once.");
    if Instant::now() > cx.deadline {
        return Err(late());
    }
    let (_door, held) = (cx.wait_if_background(&model.background).await, model.clone());
    let turn = model.worker.run(move || work(&held));
    // Each request that is ahead has an input to go first.
    tokio::time::timeout_at(cx.deadline.into(), turn).await.map_err(|_| late())??
}

fn tokenize(encoder: &Encoder, index: usize, input: Prompt) -> Result<Tokens, Error> {
    match input {
        Prompt::Tokens(ids) if encoder.is_own(&ids) => Ok(encoder.fit(&ids)),
        Prompt::Tokens(ids) => {
            encoder.tokenize(&encoder.openai_text(&ids).ok_or_else(|| foreign_ids(index))?).map_err(failed)
        }
        Prompt::Text(text) => encoder.tokenize(&text).map_err(failed),
    }
}

fn foreign_ids(index: usize) -> Error {
    Error::invalid("input", format!("`input[{index}]` has ids that are neither this model's nor OpenAI's."))
}

fn too_long(index: usize, limit: usize) -> Error {
    let message =
        format!("This model's maximum context length is {limit} tokens, and `input[{index}]` is longer.");
    Error::new(ErrorKind::ContextOverflow, message).about("input")
}

fn failed(error: anyhow::Error) -> Error {
    Error::new(ErrorKind::Internal, format!("The input could not be embedded: {error:#}"))
}
