//! Layers that carry a state from token to token, in place of keys and values.
//!
//! A state is cut into cells, which lie in pages of the KV cache and change independently. A task takes one cell
//! through a span's tokens in order, so the bits do not depend on where spans begin and end.

pub(crate) mod convolution;
pub(crate) mod delta;
pub(crate) mod layout;

use std::ops::Range;

use self::layout::Cells;
use crate::{Cpu, KvCache, isa::lanes::Floats, system::disjoint::Disjoint};

/// Consecutive tokens of one sequence. A batch is the rows of its spans, in order.
#[derive(Clone, Debug)]
pub struct StateSpan<'a> {
    pub positions: Range<usize>,
    /// The pages of the state that the tokens before these left. At position 0 they may hold anything.
    pub pages: &'a [u32],
    /// How many of the last tokens leave the state as it was.
    pub guesses: usize,
    /// In order. Only those that the other tokens reach are taken.
    pub snapshots: &'a [Snapshot],
}

/// A copy of the state that the tokens before `position` leave.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub position: usize,
    pub pages: Vec<u32>,
}

/// Some columns of wider rows. `values` starts at the first of them.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub values: &'a [f32],
    pub stride: usize,
}

impl<'a> Strided<'a> {
    #[inline(always)]
    fn row(self, row: usize) -> &'a [f32] {
        &self.values[row * self.stride..]
    }
}

impl StateSpan<'_> {
    fn certain_end(&self) -> usize {
        self.positions.end - self.guesses
    }

    fn taken(&self) -> impl Iterator<Item = &Snapshot> {
        let reached = self.positions.start + 1..=self.certain_end();
        self.snapshots.iter().filter(move |snapshot| reached.contains(&snapshot.position))
    }
}

fn row_count(spans: &[StateSpan]) -> usize {
    spans.iter().map(|span| span.positions.len()).sum()
}

impl Cpu {
    /// Calls `advance` with a cell's number, the next rows of the batch that it is to see, and its values. Each
    /// cell gets each row once.
    fn for_each_cell(
        &mut self,
        cache: &mut KvCache,
        cells: Cells,
        spans: &[StateSpan],
        advance: impl Fn(usize, Range<usize>, &mut [Floats]) + Sync,
    ) {
        let states =
            spans.iter().flat_map(|span| span.taken().map(|copy| &copy.pages[..]).chain([span.pages]));
        let mut pages = Vec::from_iter(states.flat_map(|pages| &pages[cells.pages()]));
        pages.sort_unstable();
        assert!(pages.windows(2).all(|pair| pair[0] != pair[1]), "two states share a page");

        let (page_bytes, memory) = (cache.layout.page_bytes(), Disjoint::new(&mut cache.memory));
        let first_rows = Vec::from_iter((0..spans.len()).map(|index| row_count(&spans[..index])));
        self.pool.run(spans.len() * cells.count, |task| {
            let (span, first_row, cell) =
                (&spans[task / cells.count], first_rows[task / cells.count], task % cells.count);
            let (page, offset) = cells.locate(cell);
            let values_in = |pages: &[u32]| -> &mut [Floats] {
                let start = pages[page] as usize * page_bytes + offset;
                // SAFETY: states share no page and cells do not overlap, and this task alone has this span's cell.
                bytemuck::cast_slice_mut(unsafe { memory.slice(start, cells.bytes) })
            };
            let mut done = first_row;
            let mut advance_to = |position: usize, state: &mut [Floats]| {
                let end = first_row + position - span.positions.start;
                if done < end {
                    advance(cell, std::mem::replace(&mut done, end)..end, state);
                }
            };
            let state = values_in(span.pages);
            if span.positions.start == 0 {
                state.fill(Floats::default());
            }
            for snapshot in span.taken() {
                advance_to(snapshot.position, state);
                values_in(&snapshot.pages).copy_from_slice(state);
            }
            advance_to(span.certain_end(), state);
            if span.guesses > 0 {
                advance_to(span.positions.end, &mut state.to_owned());
            }
        });
    }
}
