//! POST /classify, in vLLM's form.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use tealight_engine::Role;
use utoipa::ToSchema;

use super::{InputUsage, reply};
use crate::api::App;
use crate::api::fields::foreign::{Foreign, HasForeign, Screened};
use crate::api::fields::prompts::Prompts;
use crate::api::fields::unsupported;
use crate::http::body::Json;
use crate::request::{Error, RequestContext, Timings, limits, random};
use crate::tasks::encode::{self, Encoded, Outcome};

#[derive(Deserialize, ToSchema)]
pub struct ClassifyRequest {
    model: Option<String>,
    input: Prompts,
    /// Whether an input that is too long is cut, which is the default, or refused.
    truncate: Option<bool>,
}

impl HasForeign for ClassifyRequest {
    const FOREIGN: &[Foreign] = unsupported::IN_ENCODING;
}

#[derive(Serialize, ToSchema)]
pub struct ClassificationList {
    id: String,
    object: &'static str,
    created: i64,
    model: String,
    /// In the order of `probs`.
    labels: Vec<String>,
    data: Vec<Classification>,
    usage: InputUsage,
    timings: Timings,
}

#[derive(Serialize, ToSchema)]
struct Classification {
    index: usize,
    /// The likeliest.
    label: String,
    probs: Vec<f32>,
    num_classes: usize,
    /// Whether the input was too long, so that only its beginning was read.
    truncated: bool,
}

/// Label texts
///
/// The server must have been started with `--classify-model`.
#[utoipa::path(post, path = "/classify", operation_id = "classify", request_body = ClassifyRequest,
    responses((status = 200, description = "Each input's label and probabilities", body = ClassificationList)))]
pub async fn create(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    Json(request): Json<Screened<ClassifyRequest>>,
) -> Result<Response, Error> {
    let request = request.accept()?;
    let inputs = request.input.into_list("input", limits::ENCODER_INPUTS)?;
    let lease = app.models.encoder(Role::Classify, &cx, request.model.as_deref()).await?;
    let encoded = encode::classify(lease, &cx, inputs, request.truncate.unwrap_or(true)).await?;
    reply(encoded.reply_bytes(), move || {
        let Encoded { model, labels, outcomes, usage, timings } = encoded;
        let data = outcomes.into_iter().map(|outcome| Classification::new(outcome, &labels)).collect();
        let (id, created) = (random::id("classify-"), jiff::Timestamp::now().as_second());
        ClassificationList { id, object: "list", created, model, labels, data, usage: usage.into(), timings }
    })
    .await
}

impl Classification {
    fn new(Outcome { index, values: probs, truncated }: Outcome, labels: &[String]) -> Self {
        let best =
            (1..probs.len()).fold(0, |best, class| if probs[class] > probs[best] { class } else { best });
        Self { index, label: labels[best].clone(), num_classes: probs.len(), probs, truncated }
    }
}
