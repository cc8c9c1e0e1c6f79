//! Scratch memory for the forward pass.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

const LINE_VALUES: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f32; LINE_VALUES]);

/// Floats that start on a cache line, so that no vector straddles two. It only ever grows.
#[derive(Default)]
pub(crate) struct Buffer(Vec<Line>);

impl Buffer {
    /// The first `len` values.
    pub fn sized(&mut self, len: usize) -> &mut [f32] {
        self.0.resize(self.0.len().max(len.div_ceil(LINE_VALUES)), Line::zeroed());
        &mut self[..len]
    }

    /// Moves the given rows, which ascend, to the front.
    pub fn keep_rows(&mut self, width: usize, rows: &[u32]) {
        for (target, &row) in rows.iter().enumerate() {
            self.copy_within(row as usize * width..(row as usize + 1) * width, target * width);
        }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        cast_slice(&self.0)
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        cast_slice_mut(&mut self.0)
    }
}
