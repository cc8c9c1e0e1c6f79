//! Talks to a server: what to send, and how to read what comes back.

mod client;
mod reply;
mod request;
mod sse;
mod url;

pub use client::{Access, Client};
pub use reply::{Failure, FailureKind, Reply, ReplyReader, Usage};
pub use request::Requests;
pub use url::BaseUrl;
