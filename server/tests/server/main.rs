//! Tests of the `tealight` binary, against the real default model. One test binary, because each costs a link.

mod access;
mod chat;
mod completions;
mod decisions;
mod embeddings;
mod lifecycle;
mod limits;
mod overload;
mod prompts;
mod refusals;
mod responses;
mod status;
mod store;
mod structured;
mod support;
mod thinking;
