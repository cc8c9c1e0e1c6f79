//! The CPU kernels. All of the project's `unsafe` code lives here.
//!
//! Each kernel is written once, over vectors of 16 lanes. An instruction set supplies the lane
//! operations and one integer tile; `isa/scalar.rs` supplies them in plain Rust and is the
//! specification. Every sum runs in an order fixed by position, so a result has the same bits for
//! any batch, thread count and instruction set.

#![deny(clippy::undocumented_unsafe_blocks)]
// Register tiles are walked by constant indices, which the compiler unrolls.
#![allow(clippy::needless_range_loop)]

mod attention;
mod isa;
mod matmul;
mod recurrent;
mod rows;
mod system;

pub use attention::Attention;
pub use attention::frame::KeyFrame;
pub use attention::kv::{KvCache, KvLayer, KvShape, PAGE_TOKENS, Span};
pub use attention::within::{Excerpt, InputAttention};
pub use isa::InstructionSet;
use isa::lanes;
pub use matmul::epilogue::{Activation, Epilogue, Nonlinearity, Output};
pub use matmul::matrix::{Encoding, Format, Matrix, MatrixShape, PANEL_OUTPUTS};
pub use matmul::moments::InputMoments;
pub use matmul::pack::{ColumnEnergy, MatrixPacker, interleave_gated};
pub use matmul::screen::Refiner;
pub use recurrent::convolution::{ConvolutionShape, Filter};
pub use recurrent::delta::DeltaShape;
pub use recurrent::layout::{PageLayout, StateLayer};
pub use recurrent::{Snapshot, StateSpan, Strided};
pub use rows::Norm;
pub use rows::gates::Gate;
pub use system::mapped::MappedFile;
pub use system::pool::Pool;
pub use system::process::{return_free_memory, return_large_blocks_at_once};

/// An instruction set, the threads that run it, and the scratch memory that kernels reuse.
pub struct Cpu {
    set: InstructionSet,
    pool: Pool,
    quantized_rows: Vec<matmul::quantize::Group>,
    attention_states: Vec<lanes::Floats>,
}

impl Cpu {
    /// `threads` counts the calling thread.
    pub fn new(set: InstructionSet, threads: usize) -> std::io::Result<Self> {
        Ok(Self { set, pool: Pool::new(threads)?, quantized_rows: Vec::new(), attention_states: Vec::new() })
    }

    pub fn instruction_set(&self) -> InstructionSet {
        self.set
    }

    pub fn pool(&mut self) -> &mut Pool {
        &mut self.pool
    }
}
