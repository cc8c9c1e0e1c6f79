//! What a request used: tokens and time.

use std::time::Duration;

use serde::{Serialize, Serializer};
use utoipa::ToSchema;

/// A prompt counts once, however many choices it has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub completion_tokens: usize,
    pub reasoning_tokens: usize,
    pub accepted_prediction_tokens: usize,
    pub rejected_prediction_tokens: usize,
}

impl Usage {
    pub fn total_tokens(&self) -> usize {
        self.prompt_tokens + self.completion_tokens
    }
}

/// Where a request's time went. Download and initialisation are zero when the engine was reused.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct Timings {
    #[serde(rename = "download_ms", serialize_with = "as_milliseconds")]
    #[schema(value_type = f64)]
    pub download: Duration,
    #[serde(rename = "init_ms", serialize_with = "as_milliseconds")]
    #[schema(value_type = f64)]
    pub init: Duration,
    /// Only for a request with images.
    #[serde(
        rename = "images_ms",
        serialize_with = "as_milliseconds",
        skip_serializing_if = "Duration::is_zero"
    )]
    #[schema(value_type = Option<f64>)]
    pub images: Duration,
    #[serde(rename = "queue_ms", serialize_with = "as_milliseconds")]
    #[schema(value_type = f64)]
    pub queue: Duration,
    #[serde(rename = "prefill_ms", serialize_with = "as_milliseconds")]
    #[schema(value_type = f64)]
    pub prefill: Duration,
    #[serde(rename = "generation_ms", serialize_with = "as_milliseconds")]
    #[schema(value_type = f64)]
    pub generation: Duration,
    pub engine_reused: bool,
    #[serde(skip)]
    pub first_token: Option<Duration>,
    #[serde(skip)]
    pub per_token: Option<Duration>,
}

impl Timings {
    /// With several choices, the prefill runs from the start of the first to the end of the last.
    pub fn add_prefill(&mut self, queued: Duration, duration: Duration) {
        let end = (self.queue + self.prefill).max(queued + duration);
        self.queue = if self.prefill.is_zero() { queued } else { self.queue.min(queued) };
        self.prefill = end - self.queue;
    }
}

/// To the microsecond.
pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}

fn as_milliseconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(milliseconds(*duration))
}
