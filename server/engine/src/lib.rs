//! The inference engine: tokens in, events out. It knows no HTTP, wire format or tokenizer.
//!
//! [`pack`] turns a checkpoint into a file that [`Model::open`] maps. An [`Engine`] owns a thread
//! that schedules, computes and samples for all its requests at once.

mod buffer;
mod calibration;
mod config;
mod container;
mod decoder;
mod drafter;
mod engine;
mod gguf;
mod grammar;
mod inventory;
mod job;
mod layout;
mod model;
mod outbox;
mod pack;
mod pages;
mod precision;
mod request;
mod sampler;
mod scheduler;
mod scores;
mod warm;
mod weights;
mod worker;

pub use config::{ConfigError, ModelConfig};
pub use container::{PACK_VERSION, PackError};
pub use engine::{Engine, EngineOptions, Events, StartError, Stats};
pub use gguf::{Gguf, GgufError, GgufHeader};
pub use grammar::Grammar;
pub use model::Model;
pub use pack::{pack, packed_size};
pub use precision::Precision;
pub use request::{
    Event, Finish, FinishReason, GenerationError, Prefill, PromptScoring, Request, Sampling, Scores,
    SubmitError,
};
pub use tealight_kernels::InstructionSet;
pub use warm::bake_prefixes;
pub use weights::{Safetensors, Weights};
