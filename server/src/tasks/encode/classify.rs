//! Gives each text a probability for each of a classifier's labels.

use super::{Encoded, Outcome, encode, sigmoid, single_texts};
use crate::models::{Lease, TextEncoder};
use crate::request::{Error, RequestContext};
use crate::tasks::Prompt;

pub async fn classify(
    lease: Lease<TextEncoder>,
    cx: &RequestContext,
    inputs: Vec<Prompt>,
    may_truncate: bool,
) -> Result<Encoded, Error> {
    let is_multi_label = lease.model.config().is_multi_label;
    let inputs =
        single_texts(&lease.model, inputs, (lease.model.config().usual_prompt().into(), 0), may_truncate);
    let mut encoded = encode(lease, cx, inputs).await?;
    for Outcome { values, .. } in &mut encoded.outcomes {
        *values =
            if is_multi_label { values.iter().copied().map(sigmoid).collect() } else { softmax(values) };
    }
    Ok(encoded)
}

fn softmax(logits: &[f32]) -> Vec<f32> {
    let peak = logits.iter().copied().fold(f32::MIN, f32::max);
    let weights = logits.iter().map(|logit| f64::from(logit - peak).exp());
    let total: f64 = weights.clone().sum();
    weights.map(|weight| (weight / total) as f32).collect()
}
