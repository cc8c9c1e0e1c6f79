//! The encoders' tasks. Each says how its inputs are read and what the outputs mean, and all share the rest.

mod classify;
mod embed;
mod openai_ids;
mod rerank;

use std::time::Instant;

use tealight_engine::{EncodeError, EncoderInput};
use tealight_prompt::{PromptError, Reader, Reading};

pub use self::classify::classify;
pub use self::embed::{EmbeddingRequest, embed};
pub use self::rerank::{RerankRequest, rerank};
use super::{Prompt, refusal};
use crate::memory::Need;
use crate::models::{Lease, TextEncoder};
use crate::request::lanes::{QUICK, SLOW};
use crate::request::{Error, ErrorKind, FieldNames, RequestContext, Timings, Usage, check_time};

/// Reading this much text takes less time than waking a thread for it.
const INLINE_BYTES: usize = 512;
const QUICK_BYTES: usize = 16 << 10;
/// The longest that a number is as text, with its comma: `-0.0000012345678,`.
const TEXT_BYTES_PER_VALUE: usize = 17;
/// What a reply says of an input beside its numbers, and what holds them meanwhile.
const BYTES_PER_INPUT: usize = 256;

pub struct Encoded {
    pub model: String,
    /// A classifier's, in the order of each outcome's values.
    pub labels: Vec<String>,
    pub outcomes: Vec<Outcome>,
    pub usage: Usage,
    pub timings: Timings,
}

pub struct Outcome {
    /// Of the input.
    pub index: usize,
    pub values: Vec<f32>,
    pub truncated: bool,
}

impl Encoded {
    /// The most that the outcomes take as JSON.
    pub fn reply_bytes(&self) -> usize {
        self.outcomes.iter().map(|outcome| reply_bytes(outcome.values.len())).sum()
    }
}

/// What a task is to read.
struct Inputs<F> {
    /// The caller's name for them.
    field: &'static str,
    /// The bytes of text in each.
    sizes: Vec<usize>,
    /// Whether one that is too long is cut, or refused.
    may_truncate: bool,
    /// How that refusal compares it with the model's limit.
    excess: &'static str,
    /// Reads the one with this index.
    read: F,
}

/// Every input is checked before the first is computed. A caller that leaves stops the rest.
async fn encode<F>(
    lease: Lease<TextEncoder>,
    cx: &RequestContext,
    inputs: Inputs<F>,
) -> Result<Encoded, Error>
where
    F: FnMut(&Reader, usize) -> Result<Reading, Error> + Send + 'static,
{
    let (Lease { model, timings }, field, started) = (lease, inputs.field, Instant::now());
    let place = (!cx.is_background()).then(|| model.queue.try_acquire());
    let _place = place.transpose().map_err(|_| Error::queue_full())?;
    let (config, longest) = (model.config(), inputs.sizes.iter().copied().max().unwrap_or_default());
    let tokens: usize = inputs.sizes.iter().map(|&bytes| bytes.min(config.max_tokens)).sum();
    let label_bytes = config.labels.iter().map(String::len).max().unwrap_or_default();
    let each = size_of::<f32>() * config.outputs() + reply_bytes(config.outputs()) + label_bytes;
    cx.reserve(Need::work(tokens * size_of::<u32>() + inputs.sizes.len() * each)).await?;

    let work = async {
        let text_bytes: usize = inputs.sizes.iter().map(|bytes| bytes + 1).sum();
        let (held, deadline) = (model.clone(), cx.deadline);
        let read = move || inputs.read_all(&held, deadline);
        let lane = if text_bytes <= QUICK_BYTES { &QUICK } else { &SLOW };
        let readings = match text_bytes {
            ..=INLINE_BYTES => read()?,
            _ => lane.prepare(cx, model.reader.working_bytes(longest), read).await?,
        };
        compute(&model, cx, field, readings).await
    };
    let (outcomes, usage) = match tokio::time::timeout_at(cx.deadline.into(), work).await {
        Ok(Err(error)) if error.kind() != ErrorKind::OutOfTime => return Err(error),
        Ok(Ok(done)) => done,
        _ => return Err(Error::invalid(field, "The request's time ran out. Send fewer inputs at once.")),
    };
    let timings = Timings { prefill: started.elapsed(), ..timings };
    cx.record_work(&model.name, usage, timings);
    Ok(Encoded { model: model.name.clone(), labels: config.labels.clone(), outcomes, usage, timings })
}

impl<F: FnMut(&Reader, usize) -> Result<Reading, Error>> Inputs<F> {
    fn read_all(mut self, model: &TextEncoder, deadline: Instant) -> Result<Vec<Reading>, Error> {
        let read = |index| {
            check_time(deadline)?;
            let reading = (self.read)(&model.reader, index)?;
            if reading.truncated && !self.may_truncate {
                let (limit, field, excess) = (model.config().max_tokens, self.field, self.excess);
                let cause = format!(
                    "This model's maximum context length is {limit} tokens, and `{field}[{index}]` {excess}."
                );
                return Err(Error::new(ErrorKind::ContextOverflow, cause).about(field));
            }
            Ok(reading)
        };
        (0..self.sizes.len()).map(read).collect()
    }
}

async fn compute(
    model: &TextEncoder,
    cx: &RequestContext,
    field: &str,
    readings: Vec<Reading>,
) -> Result<(Vec<Outcome>, Usage), Error> {
    let (inputs, cut): (Vec<EncoderInput>, Vec<bool>) =
        readings.into_iter().map(|reading| (reading.input, reading.truncated)).unzip();
    let lengths = inputs.iter().map(|input| input.tokens.len());
    let usage = Usage { prompt_tokens: lengths.clone().sum(), ..Usage::default() };
    let _longest = cx.borrow(model.config().further_bytes(lengths.max().unwrap_or_default())).await?;
    let outputs = model.encoder.encode_with(inputs, cx.is_background()).await;
    let outputs = outputs.map_err(|error| match error {
        EncodeError::Length { .. } | EncodeError::UnknownToken { .. } => {
            Error::invalid(field, format!("The {error}."))
        }
        _ => Error::new(ErrorKind::Internal, format!("The input could not be encoded: {error}.")),
    })?;
    let outcome = |(index, (values, truncated))| Outcome { index, values, truncated };
    Ok((outputs.into_iter().zip(cut).enumerate().map(outcome).collect(), usage))
}

/// Texts or token ids, each after `prompt`. The first `unpooled` tokens of each do not count in the pooling.
fn single_texts(
    model: &TextEncoder,
    inputs: Vec<Prompt>,
    (prompt, unpooled): (String, usize),
    may_truncate: bool,
) -> Inputs<impl FnMut(&Reader, usize) -> Result<Reading, Error> + use<>> {
    let size = |input: &Prompt| match input {
        Prompt::Text(text) => prompt.len() + text.len(),
        Prompt::Tokens(_) => model.reader.most_bytes(),
    };
    let sizes = inputs.iter().map(size).collect();
    let read = move |reader: &Reader, index: usize| {
        let text = match &inputs[index] {
            Prompt::Text(text) => text,
            Prompt::Tokens(ids) => match reader.own_ids(ids) {
                Some(reading) => return Ok(reading),
                None => &openai_ids::text(ids, reader.most_bytes() + 1).ok_or_else(|| foreign_ids(index))?,
            },
        };
        let mut reading = reader.text(&prompt, text).map_err(unreadable("input"))?;
        reading.input.unpooled = unpooled;
        Ok(reading)
    };
    Inputs { field: "input", sizes, may_truncate, excess: "is longer", read }
}

fn reply_bytes(values: usize) -> usize {
    BYTES_PER_INPUT + values * TEXT_BYTES_PER_VALUE
}

fn sigmoid(logit: f32) -> f32 {
    (1.0 / (1.0 + f64::from(-logit).exp())) as f32
}

fn unreadable(input: &'static str) -> impl Fn(PromptError) -> Error {
    move |error| refusal::of_prompt(error, FieldNames { input, ..FieldNames::default() })
}

fn foreign_ids(index: usize) -> Error {
    Error::invalid("input", format!("`input[{index}]` has ids that are neither this model's nor OpenAI's."))
}
