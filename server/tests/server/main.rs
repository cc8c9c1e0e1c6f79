//! Tests of the `tealight` binary, against the real default model. One test binary, because each costs a link.

mod access;
mod batches;
mod chat;
mod completions;
mod decisions;
mod embeddings;
mod encoders;
mod images;
mod layers;
mod lifecycle;
mod limits;
mod memory;
mod messages;
mod overload;
mod parity;
mod prompts;
mod refusals;
mod released;
mod responses;
mod status;
mod store;
mod structured;
mod support;
mod thinking;
