//! The forward passes, each over one ragged batch: one for every language model, and one for every encoder.
//!
//! The residual stream is a candle tensor. Each block of a layer is one in-place custom op on it,
//! made of fused kernels that work in scratch memory, so a step allocates next to nothing.

mod batch;
mod buffer;
mod decoder;
pub(crate) mod encoder;
mod head;
mod inputs;
mod mixers;
mod ops;
mod tiles;

pub(crate) use self::batch::{Batch, Place, Room};
pub(crate) use self::decoder::{Decoder, PREFILL_ROWS, Scratch, Stream};
pub(crate) use self::head::{HeadPass, Logits};
pub use self::inputs::EncoderInput;
pub(crate) use self::ops::Probe;
pub(crate) use self::tiles::PlacedTile;
pub use self::tiles::Tile;
