//! Turns texts into vectors.

use tealight_engine::EncoderConfig;

use super::{Encoded, Outcome, encode, single_texts, unreadable};
use crate::models::{Lease, TextEncoder};
use crate::request::{Error, RequestContext};
use crate::tasks::Prompt;

pub struct EmbeddingRequest {
    pub inputs: Vec<Prompt>,
    pub prompt_name: Option<String>,
    pub dimensions: Option<usize>,
    /// Whether an input that is too long is cut, or refused.
    pub may_truncate: bool,
}

pub async fn embed(
    lease: Lease<TextEncoder>,
    cx: &RequestContext,
    request: EmbeddingRequest,
) -> Result<Encoded, Error> {
    let (model, config) = (&lease.model, lease.model.config());
    let (width, normalises) = (config.outputs(), config.normalises);
    let dimensions = request.dimensions.unwrap_or(width);
    if !(1..=width).contains(&dimensions) {
        return Err(Error::invalid(
            "dimensions",
            format!("`dimensions` must be from 1 to this model's {width}."),
        ));
    }
    let prompt = prompt(config, request.prompt_name.as_deref())?;
    let unpooled = if config.pools_prompt {
        0
    } else {
        model.reader.prompt_tokens(prompt).map_err(unreadable("prompt_name"))?
    };
    let inputs = single_texts(model, request.inputs, (prompt.into(), unpooled), request.may_truncate);

    let mut encoded = encode(lease, cx, inputs).await?;
    for Outcome { values, .. } in &mut encoded.outcomes {
        values.truncate(dimensions);
        if normalises {
            let length = values.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12);
            values.iter_mut().for_each(|value| *value /= length);
        }
    }
    Ok(encoded)
}

fn prompt<'a>(config: &'a EncoderConfig, name: Option<&str>) -> Result<&'a str, Error> {
    let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(config.usual_prompt()) };
    config.prompts.get(name).map(String::as_str).ok_or_else(|| {
        let known = Vec::from_iter(config.prompts.keys().map(|name| format!("`{name}`"))).join(", ");
        let known = if known.is_empty() { "none, so put a prompt's text before the input" } else { &known };
        Error::invalid("prompt_name", format!("This model has no prompt `{name}`. It has {known}."))
    })
}
