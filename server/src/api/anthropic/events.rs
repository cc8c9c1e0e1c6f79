//! An answer as Anthropic streams it.

use std::mem::{Discriminant, discriminant};

use serde_json::{Map, Value, json};
use tealight_prompt::Piece;

use super::ErrorEnvelope;
use super::reply::{Block, Reply, Stop, Usage};
use crate::api::stream::Encoder;
use crate::http::sse::Frames;
use crate::request::Error;
use crate::tasks::generate::Update;

pub struct Events {
    /// Waits for the first token, when the cache's share of the prompt is known.
    opening: Option<Reply>,
    open_block: Option<Discriminant<Block>>,
    index: usize,
}

impl Events {
    pub fn new(opening: Reply) -> Self {
        Self { opening: Some(opening), open_block: None, index: 0 }
    }

    fn add(&mut self, piece: Piece, frames: &mut Frames) {
        let delta = match piece {
            Piece::Reasoning(text) => {
                self.enter(Block::thinking(String::new()), frames);
                json!({"type": "thinking_delta", "thinking": text})
            }
            Piece::Content(text) => {
                self.enter(Block::Text { text: String::new() }, frames);
                json!({"type": "text_delta", "text": text})
            }
            Piece::Call { name, .. } => {
                self.close(frames);
                return self.enter(Block::call(name, Map::new()), frames);
            }
            Piece::Arguments { text, .. } => json!({"type": "input_json_delta", "partial_json": text}),
        };
        send("content_block_delta", json!({"index": self.index, "delta": delta}), frames);
    }

    /// Opens `block`, unless one of its kind is open.
    fn enter(&mut self, block: Block, frames: &mut Frames) {
        let kind = Some(discriminant(&block));
        if self.open_block != kind {
            self.close(frames);
            self.open_block = kind;
            send("content_block_start", json!({"index": self.index, "content_block": block}), frames);
        }
    }

    fn close(&mut self, frames: &mut Frames) {
        if self.open_block.take().is_some() {
            send("content_block_stop", json!({"index": self.index}), frames);
            self.index += 1;
        }
    }
}

impl Encoder for Events {
    fn update(&mut self, Update { delta, usage, timings, .. }: Update, frames: &mut Frames) {
        if let Some(mut message) = self.opening.take() {
            message.usage = usage.into();
            send("message_start", json!({"message": message}), frames);
        }
        delta.pieces.into_iter().for_each(|piece| self.add(piece, frames));
        if let Some(finish) = delta.finish {
            self.close(frames);
            let end = json!({"delta": Stop::from(finish), "usage": Usage::from(usage), "timings": timings});
            send("message_delta", end, frames);
            send("message_stop", json!({}), frames);
        }
    }

    fn fail(&mut self, error: Error, frames: &mut Frames) {
        frames.named("error", &ErrorEnvelope::new(&error));
    }

    fn is_costly(&self, _: &[Update]) -> bool {
        false
    }
}

fn send(name: &str, mut event: Value, frames: &mut Frames) {
    event["type"] = name.into();
    frames.named(name, &event);
}
