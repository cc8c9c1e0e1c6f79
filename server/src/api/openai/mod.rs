//! OpenAI's dialect, with vLLM's additions.

pub mod batches;
pub mod chat;
pub mod completions;
pub mod decisions;
pub mod encoders;
mod error;
pub mod logprobs;
pub mod models;
mod reply;
pub mod responses;

pub use self::error::ErrorEnvelope;
