//! Attention over keys and values in f16, computed in f32.
//!
//! A head's part of a page is a vector of keys for each dimension, with a token to a lane. Then, for each block of
//! 16 dimensions, it has a vector of values for each token.

use std::{array::from_fn, iter::once, ops::Range};

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;

use crate::{
    attention::kv::{Head, PAGE_TOKENS},
    attention::state::{Query, SEGMENT_PAGES, Scores, VALUES, weigh, within},
    isa::lanes::{self, Floats, LANES},
    isa::{Isa, enabled},
    matmul::tile::{Columns, TILE_ROWS, products, with_rows},
};

type Halves = [f16; LANES];

pub(super) fn head_bytes(head_dim: usize) -> usize {
    (head_dim + head_dim.div_ceil(LANES) * PAGE_TOKENS) * size_of::<Halves>()
}

/// Records a token's key and value for one head.
#[inline(always)]
pub(super) fn store<I: Isa>(isa: I, slot: usize, [key, value]: [&[f32]; 2], page: &mut [u8]) {
    let (keys, values) = cast_slice_mut::<u8, Halves>(page).split_at_mut(key.len());
    for (block, keys) in keys.chunks_mut(LANES).enumerate() {
        for (dimension, half) in keys.iter_mut().zip(narrow(isa, &key[block * LANES..])) {
            dimension[slot] = half;
        }
        values[block * PAGE_TOKENS + slot] = narrow(isa, &value[block * LANES..]);
    }
}

/// Saturates, because an infinite value would turn a masked weight of zero into NaN.
#[inline(always)]
fn narrow<I: Isa>(isa: I, values: &[f32]) -> Halves {
    let limit = f16::MAX.to_f32_const();
    isa.to_f16(isa.min(isa.splat(limit), isa.max(isa.splat(-limit), lanes::load_padded(isa, values, 0.0))))
}

/// Adds some segments to the states of `queries`, whose positions ascend.
#[inline(always)]
pub(super) fn attend<I: Isa>(
    isa: I,
    head: Head,
    scale: f32,
    queries: &[Query],
    segments: Range<usize>,
    states: &mut [Floats],
) {
    let state_len = states.len() / queries.len();
    for index in segments {
        let segment = Segment::new(head, queries[0].values.len(), index, scale);
        let tiles = queries.chunks(TILE_ROWS).zip(states.chunks_mut(TILE_ROWS * state_len));
        for (tile, (queries, states)) in tiles.enumerate() {
            with_rows!(queries.len(), |ROWS| enabled!(isa, {
                segment.attend::<I, ROWS>(isa, &queries.as_chunks().0[0], states, tile == 0);
            }));
        }
    }
}

/// One head's keys and values for one segment of a sequence.
struct Segment<'a> {
    index: usize,
    scale: f32,
    keys: [&'a [Halves]; SEGMENT_PAGES],
    values: [&'a [Halves]; SEGMENT_PAGES],
    /// For each page, the keys that are read a segment later.
    next_keys: [*const Halves; SEGMENT_PAGES],
}

impl<'a> Segment<'a> {
    #[inline(always)]
    fn new(head: Head<'a>, head_dim: usize, index: usize, scale: f32) -> Self {
        let page =
            |offset| cast_slice::<u8, Halves>(head.page(index * SEGMENT_PAGES + offset)).split_at(head_dim);
        let own: [_; SEGMENT_PAGES] = from_fn(page);
        Self {
            index,
            scale,
            keys: from_fn(|offset| own[offset].0),
            values: from_fn(|offset| own[offset].1),
            next_keys: from_fn(|offset| page(SEGMENT_PAGES + offset).0.as_ptr()),
        }
    }

    /// Adds this segment to the states of `queries`. `prefetch` is for the first to read it.
    #[inline(always)]
    fn attend<I: Isa, const ROWS: usize>(
        &self,
        isa: I,
        queries: &[Query; ROWS],
        states: &mut [Floats],
        prefetch: bool,
    ) {
        if const { 4 * ROWS <= I::ACCUMULATORS } {
            self.attend_in_tiles::<I, ROWS, 4>(isa, queries, states, prefetch);
        } else if const { 2 * ROWS <= I::ACCUMULATORS } {
            self.attend_in_tiles::<I, ROWS, 2>(isa, queries, states, prefetch);
        } else {
            self.attend_in_tiles::<I, ROWS, 1>(isa, queries, states, prefetch);
        }
    }

    #[inline(always)]
    fn attend_in_tiles<I: Isa, const ROWS: usize, const COLUMNS: usize>(
        &self,
        isa: I,
        queries: &[Query; ROWS],
        states: &mut [Floats],
        prefetch: bool,
    ) {
        let seen = within(self.index, queries[0].visible.start..queries[ROWS - 1].visible.end);
        if seen.is_empty() {
            return;
        }
        let pages = seen.start / PAGE_TOKENS..seen.end.div_ceil(PAGE_TOKENS);
        let state_len = states.len() / ROWS;

        let mut weights = [[[0.0; LANES]; SEGMENT_PAGES]; ROWS];
        self.score::<I, ROWS, COLUMNS>(isa, queries, pages.clone(), &mut weights, prefetch);
        let merges = weigh::<I, ROWS, false>(isa, self.index, queries, &mut weights, [0.0; ROWS], states);

        let blocks = state_len - VALUES;
        for first in (0..blocks).step_by(COLUMNS) {
            let stretches = pages.clone().map(|page| {
                // Slots past the last query may hold anything, even NaN.
                let (values, tokens) = (self.values[page], PAGE_TOKENS.min(seen.end - page * PAGE_TOKENS));
                let block = |column| usize::min(first + column, blocks - 1);
                let vectors = from_fn(|column| &values[block(column) * PAGE_TOKENS..][..tokens]);
                Columns { vectors, ahead: prefetch.then(|| distance(values.as_ptr(), self.next_keys[page])) }
            });
            let rows = from_fn(|row| weights[row][pages.start..].as_flattened());
            let sums = products::<I, _, ROWS, COLUMNS>(isa, rows, stretches);
            for row in 0..ROWS {
                for column in 0..COLUMNS {
                    if first + column < blocks {
                        merges[row].add(
                            isa,
                            &mut states[row * state_len + VALUES + first + column],
                            sums[row][column],
                        );
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn score<I: Isa, const ROWS: usize, const COLUMNS: usize>(
        &self,
        isa: I,
        queries: &[Query; ROWS],
        pages: Range<usize>,
        scores: &mut [Scores; ROWS],
        prefetch: bool,
    ) {
        let ahead = prefetch.then(|| distance(self.keys[0].as_ptr(), self.values[0].as_ptr()));
        for first in (pages.start / COLUMNS * COLUMNS..pages.end).step_by(COLUMNS) {
            let keys = Columns { vectors: from_fn(|column| self.keys[first + column]), ahead };
            let sums = products::<I, _, ROWS, COLUMNS>(isa, from_fn(|row| queries[row].values), once(keys));
            for row in 0..ROWS {
                for column in 0..COLUMNS {
                    scores[row][first + column] =
                        isa.to_f32(isa.mul(sums[row][column], isa.splat(self.scale)));
                }
            }
        }
    }
}

#[inline(always)]
fn distance(from: *const Halves, to: *const Halves) -> isize {
    to.addr().wrapping_sub(from.addr()) as isize
}
