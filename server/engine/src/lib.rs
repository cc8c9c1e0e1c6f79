//! The inference engine: tokens in, events out.

pub mod grammar;
pub mod request;
