//! The inference engine: tokens in, events out. It knows no HTTP, wire format or tokenizer.
//!
//! [`pack()`] turns a checkpoint into a file that [`Model::open`] maps. An [`Engine`] owns a thread
//! that schedules, computes and samples for all its requests at once.
//!
//! For embeddings, reranking and classification, [`Design::pack`], [`EncoderModel`] and [`Encoder`] do the same.

mod cache;
mod checkpoint;
mod families;
mod forward;
mod pack;
mod packing;
mod runtime;
mod sample;
mod schedule;

pub use checkpoint::{
    AdapterConfig, AdapterError, Gguf, GgufError, GgufHeader, Merged, Safetensors, Weights,
};
pub use families::{ConfigError, Design, DesignError, EncoderConfig, ModelConfig, Role, Tiling};
pub use forward::{EncoderInput, Tile};
pub use pack::{EncoderModel, KvPrecision, Model, PACK_VERSION, PackError, Precision, WeightPrecision};
pub use packing::{Rounding, bake_prefixes, pack, pack_with_progress, packed_size};
pub use runtime::{
    Compute, EncodeError, Encoder, Engine, EngineOptions, Event, Events, Finish, FinishReason, Prefill,
    PromptScoring, Request, StartError, Stats, SubmitError, Turn,
};
pub use sample::{GenerationError, Grammar, Sampling, Scores, Steering};
pub use tealight_kernels::InstructionSet;
