//! Anthropic's dialect: the Messages API.

mod content;
mod error;
mod events;
pub mod messages;
mod reply;
mod request;

pub use self::error::ErrorEnvelope;

pub fn owns(path: &str) -> bool {
    path.starts_with("/v1/messages")
}
