//! Streams a generation as server-sent events.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::error::ApiError;
use crate::generation::{Generation, Update};

/// A route's wire shape for a stream.
pub trait Encoder: Send + 'static {
    fn begin(&mut self, _frames: &mut Frames) {}
    fn update(&mut self, update: Update, frames: &mut Frames);
    fn fail(&mut self, error: ApiError, frames: &mut Frames);
}

/// Events that leave in one write.
#[derive(Default)]
pub struct Frames(Vec<u8>);

impl Frames {
    pub fn data(&mut self, payload: &impl Serialize) {
        self.0.extend(b"data: ");
        serde_json::to_writer(&mut self.0, payload).expect("wire types have only string keys");
        self.0.extend(b"\n\n");
    }

    pub fn named(&mut self, name: &str, payload: &impl Serialize) {
        self.0.extend(["event: ", name, "\n"].iter().flat_map(|part| part.bytes()));
        self.data(payload);
    }

    pub fn done(&mut self) {
        self.0.extend(b"data: [DONE]\n\n");
    }
}

/// The body is polled only as fast as the client reads, and dropping it cancels the generation.
pub fn respond(mut generation: Generation, mut encoder: impl Encoder) -> Response {
    let stream = async_stream::stream! {
        let mut frames = Frames::default();
        encoder.begin(&mut frames);
        loop {
            if !frames.0.is_empty() {
                yield Ok::<_, Infallible>(std::mem::take(&mut frames.0));
            }
            match generation.next_burst().await {
                Ok(Some(burst)) => burst.into_iter().for_each(|update| encoder.update(update, &mut frames)),
                Ok(None) => break,
                Err(error) => {
                    encoder.fail(error, &mut frames);
                    yield Ok(frames.0);
                    break;
                }
            }
        }
    };
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-cache"),
        // nginx would otherwise hold the events back.
        (header::HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(stream)).into_response()
}
