//! A model's weights as they are published.

mod gguf;
mod lora;
mod restated;
mod safetensors;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub use self::gguf::{Gguf, GgufError, GgufHeader};
pub use self::lora::{AdapterConfig, AdapterError, Merged};
pub(crate) use self::restated::Restated;
pub use self::safetensors::Safetensors;
use crate::pack::PackError;

pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(crate) const HEAD: &str = "lm_head.weight";

/// A checkpoint's tensors, under the names and in the row order that transformers uses.
pub trait Weights {
    fn names(&self) -> Vec<&str>;

    /// `None` if there is no such tensor.
    fn shape(&self, name: &str) -> Option<Vec<usize>>;

    /// A slice along the first dimension. Reading in slices bounds the memory that packing takes.
    fn rows(&self, name: &str, rows: Range<usize>) -> Result<Vec<f32>, PackError>;
}

fn rows_of(weights: &dyn Weights, name: &str) -> usize {
    weights.shape(name).and_then(|shape| shape.first().copied()).unwrap_or(0)
}

/// The rows with these numbers, which `read` gives a run at a time.
fn gather<E>(rows: &[usize], read: impl Fn(Range<usize>) -> Result<Vec<f32>, E>) -> Result<Vec<f32>, E> {
    let mut runs = rows.chunk_by(|row, next| row + 1 == *next).map(|run| read(run[0]..run[0] + run.len()));
    let first = runs.next().transpose()?.unwrap_or_default();
    runs.try_fold(first, |mut values, run| {
        values.extend(run?);
        Ok(values)
    })
}

/// Every tensor lay within its file when that was opened.
fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(bytes, offset).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => io::Error::other("its file has been cut short since it was opened"),
        _ => error,
    })
}
