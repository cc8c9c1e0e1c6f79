//! Talks to a server: what to send, and how to read what comes back.

mod client;
mod encoded;
mod event;
mod reply;
mod request;
mod sse;
mod url;

pub use client::{Access, Client};
pub use event::Event;
pub use reply::{Failure, FailureKind, Reply, ReplyReader};
pub use request::Requests;
pub use url::BaseUrl;
