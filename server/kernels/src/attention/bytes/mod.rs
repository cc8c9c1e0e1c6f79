//! Attention over keys and values of 8 bits. Both of its products are the matmul's integer tile.
//!
//! A head's part of a page is its keys' scales, its keys, its values' scales and its values, with a scale for each
//! token. Keys have a token to a lane, and values a dimension. Both are rotated, keys in their [`KeyFrame`]. A
//! query's softmax weights take on the values' scales, and are rounded in groups of 64 positions.

mod store;

use std::{array::from_fn, ops::Range};

use bytemuck::Zeroable;

pub(super) use self::store::store;
use crate::{
    KeyFrame,
    attention::kv::{Head, PAGE_TOKENS},
    attention::state::{Merge, Query, SEGMENT_PAGES, SEGMENT_TOKENS, Scores, VALUES, weigh, within},
    isa::lanes::{self, Floats, LANES},
    isa::{Isa, enabled},
    matmul::block::{Plane, QUADS, Weights, flip},
    matmul::quantize::{GROUP, GROUP_VECTORS, Group, hadamard, rotate},
    matmul::tile::with_rows,
    system::prefetch::prefetch,
};

/// One group of 64 dimensions, for the tokens of a page.
type Planes = [Plane; QUADS];
/// The pages whose weights make one group.
const GROUP_PAGES: usize = GROUP / PAGE_TOKENS;
const PAGE_QUADS: usize = PAGE_TOKENS / 4;

pub(super) fn head_bytes(head_dim: usize) -> usize {
    2 * (size_of::<Floats>() + head_dim.div_ceil(GROUP) * size_of::<Planes>())
}

/// The keys or the values of one head in one page.
#[derive(Clone, Copy)]
struct Part<'a> {
    scales: &'a Floats,
    groups: &'a [Planes],
    /// How many bytes on the same part lies in the page that is read a segment later.
    ahead: usize,
}

impl<'a> Part<'a> {
    #[inline(always)]
    fn new(bytes: &'a [u8], ahead: usize) -> Self {
        let (scales, planes) = bytes.split_at(size_of::<Floats>());
        Self { scales: bytemuck::from_bytes(scales), groups: planes.as_chunks().0.as_chunks().0, ahead }
    }

    #[inline(always)]
    fn scales<I: Isa>(self, isa: I) -> I::Lanes {
        isa.load(read::<_, true>(self.scales, self.ahead))
    }
}

/// Asks for one line of the next segment with each that is read, which keeps memory evenly busy.
#[inline(always)]
fn read<T, const AHEAD: bool>(line: &T, ahead: usize) -> &T {
    if AHEAD {
        prefetch(std::ptr::from_ref(line).addr().wrapping_add(ahead));
    }
    line
}

#[inline(always)]
fn load_group<I: Isa>(isa: I, [a, b, c, d]: &[Floats; GROUP_VECTORS]) -> [I::Lanes; GROUP_VECTORS] {
    [isa.load(a), isa.load(b), isa.load(c), isa.load(d)]
}

/// Undoes the values' rotation in a state's sums.
#[inline(always)]
pub(super) fn restore<I: Isa>(isa: I, sums: &mut [Floats]) {
    for group in sums.as_chunks_mut::<GROUP_VECTORS>().0 {
        let [a, b, c, d] = hadamard(isa, load_group(isa, group));
        *group = [isa.to_f32(a), isa.to_f32(b), isa.to_f32(c), isa.to_f32(d)];
    }
}

/// Adds some segments to the states of `queries`, whose positions ascend.
#[inline(always)]
pub(super) fn attend<I: Isa>(
    isa: I,
    head: Head,
    frame: &KeyFrame,
    scale: f32,
    queries: &[Query],
    segments: Range<usize>,
    states: &mut [Floats],
) {
    let (head_dim, state_len) = (queries[0].values.len(), states.len() / queries.len());
    let groups = head_dim.div_ceil(GROUP);
    let mut rounded = vec![Group::zeroed(); queries.len() * groups];
    for (tile, queries) in rounded.chunks_mut(I::DOT_ROWS * groups).zip(queries.chunks(I::DOT_ROWS)) {
        for (group, scales) in frame.query_scales[head.index * groups..][..groups].iter().enumerate() {
            for (row, query) in queries.iter().enumerate() {
                let steps = Group::signed(isa, rotate(isa, &query.values[group * GROUP..], scales));
                tile[group * queries.len() + row] = Group { scale: steps.scale * scale, ..steps };
            }
        }
    }
    for index in segments {
        let centre = &frame.centres(index)[head.index * head_dim..][..head_dim];
        let segment = Segment::new(head, index, centre, scale, queries[queries.len() - 1].visible.end);
        let tiles = queries.chunks(I::DOT_ROWS).zip(rounded.chunks(I::DOT_ROWS * groups));
        let tiles = tiles.zip(states.chunks_mut(I::DOT_ROWS * state_len));
        for (tile, ((queries, rounded), states)) in tiles.enumerate() {
            // The first tile to read a segment fetches the next.
            if tile > 0 && queries.len() == I::DOT_ROWS {
                with_rows!(I::DOT_ROWS, |ROWS| segment.tile::<I, ROWS, false>(isa, queries, rounded, states));
            } else {
                with_rows!(I::DOT_ROWS.min(queries.len()), |ROWS| segment
                    .tile::<I, ROWS, true>(isa, queries, rounded, states));
            }
        }
    }
}

/// Two pages of keys.
#[derive(Clone, Copy)]
struct Keys<'a, const AHEAD: bool>([(&'a Planes, usize); 2]);

impl<const AHEAD: bool> Weights for Keys<'_, AHEAD> {
    #[inline(always)]
    fn weights<I: Isa>(self, isa: I, quad: usize, half: usize) -> I::Bytes {
        let (planes, ahead) = self.0[half];
        flip(isa, isa.load_bytes(read::<_, AHEAD>(&planes[quad], ahead)), I::SIGN_FLIP)
    }
}

/// For 32 dimensions, the values of four pages.
#[derive(Clone, Copy)]
struct Values<'a, const AHEAD: bool>([(&'a [[Plane; PAGE_QUADS]; 2], usize); GROUP_PAGES]);

impl<const AHEAD: bool> Weights for Values<'_, AHEAD> {
    const SIGNED_STEPS: bool = false;

    #[inline(always)]
    fn weights<I: Isa>(self, isa: I, quad: usize, half: usize) -> I::Bytes {
        let (planes, ahead) = self.0[quad / PAGE_QUADS];
        flip(
            isa,
            isa.load_bytes(read::<_, AHEAD>(&planes[half][quad % PAGE_QUADS], ahead)),
            I::SIGN_FLIP ^ 128,
        )
    }
}

/// One head's keys and values for one segment of a sequence.
struct Segment<'a> {
    index: usize,
    centre: &'a [f32],
    scale: f32,
    keys: [Part<'a>; SEGMENT_PAGES],
    values: [Part<'a>; SEGMENT_PAGES],
    /// The positions that have been stored. Later slots may hold anything, even NaN.
    filled: usize,
}

impl<'a> Segment<'a> {
    #[inline(always)]
    fn new(head: Head<'a>, index: usize, centre: &'a [f32], scale: f32, end: usize) -> Self {
        let parts: [_; SEGMENT_PAGES] = from_fn(|offset| {
            let number = index * SEGMENT_PAGES + offset;
            let (page, ahead) = (head.page(number), head.distance(number, number + SEGMENT_PAGES));
            let (keys, values) = page.split_at(page.len() / 2);
            [Part::new(keys, ahead), Part::new(values, ahead)]
        });
        Self {
            index,
            centre,
            scale,
            keys: from_fn(|offset| parts[offset][0]),
            values: from_fn(|offset| parts[offset][1]),
            filled: within(index, 0..end).end,
        }
    }

    #[inline(always)]
    fn tile<I: Isa, const ROWS: usize, const AHEAD: bool>(
        &self,
        isa: I,
        queries: &[Query],
        rounded: &[Group],
        states: &mut [Floats],
    ) {
        let (queries, rounded) = (&queries.as_chunks().0[0], rounded.as_chunks().0);
        enabled!(isa, self.attend::<I, ROWS, AHEAD>(isa, queries, rounded, states));
    }

    #[inline(always)]
    fn attend<I: Isa, const ROWS: usize, const AHEAD: bool>(
        &self,
        isa: I,
        queries: &[Query; ROWS],
        rounded: &[[Group; ROWS]],
        states: &mut [Floats],
    ) {
        let seen = within(self.index, queries[0].visible.start..queries[ROWS - 1].visible.end);
        if seen.is_empty() {
            return;
        }
        let mut scores = [[[0.0; LANES]; SEGMENT_PAGES]; ROWS];
        enabled!(isa, self.score::<I, ROWS, AHEAD>(isa, rounded, &seen, &mut scores));

        let mut offsets = [0.0; ROWS];
        for row in 0..ROWS {
            offsets[row] = self.scale * lanes::dot(isa, queries[row].values, self.centre);
            if self.index == 0 {
                scores[row][0][0] -= offsets[row];
            }
        }
        let merges = weigh::<I, ROWS, true>(isa, self.index, queries, &mut scores, offsets, states);
        let weights = self.round_weights(isa, &mut scores);
        enabled!(isa, self.gather::<I, ROWS, AHEAD>(isa, &weights, &seen, merges, states));
    }

    #[inline(always)]
    fn score<I: Isa, const ROWS: usize, const AHEAD: bool>(
        &self,
        isa: I,
        rounded: &[[Group; ROWS]],
        seen: &Range<usize>,
        scores: &mut [Scores; ROWS],
    ) {
        for pair in seen.start / (2 * PAGE_TOKENS)..seen.end.div_ceil(2 * PAGE_TOKENS) {
            let [first, second] = self.keys.as_chunks().0[pair];
            let key_scales = [first.scales(isa), second.scales(isa)];
            for (rows, keys) in rounded.iter().zip(first.groups.iter().zip(second.groups)) {
                let dots = isa.dot(Keys::<AHEAD>([(keys.0, first.ahead), (keys.1, second.ahead)]), rows);
                for row in 0..ROWS {
                    for half in 0..2 {
                        let score = &mut scores[row][2 * pair + half];
                        let scales = isa.mul(key_scales[half], isa.splat(rows[row].scale));
                        *score = isa.to_f32(isa.mul_add(dots[row][half], scales, isa.load(score)));
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn round_weights<I: Isa, const ROWS: usize>(
        &self,
        isa: I,
        weights: &mut [Scores; ROWS],
    ) -> [[Group; ROWS]; 2] {
        let (mut peaks, mut groups) = ([[0.0; ROWS]; 2], [[Group::zeroed(); ROWS]; 2]);
        for (row, weights) in weights.iter_mut().enumerate() {
            for (weights, values) in weights.iter_mut().zip(&self.values) {
                *weights = isa.to_f32(isa.mul(isa.load(weights), values.scales(isa)));
            }
            if self.filled < SEGMENT_TOKENS {
                weights.as_flattened_mut()[self.filled..].fill(0.0);
            }
            for (peaks, weights) in peaks.iter_mut().zip(weights.as_chunks().0) {
                peaks[row] = Group::unsigned_peak(isa, load_group(isa, weights));
            }
        }
        for (row, weights) in weights.iter().enumerate() {
            for (group, weights) in weights.as_chunks().0.iter().enumerate() {
                groups[group][row] = Group::unsigned(isa, load_group(isa, weights), peaks[group][row]);
            }
        }
        groups
    }

    #[inline(always)]
    fn gather<I: Isa, const ROWS: usize, const AHEAD: bool>(
        &self,
        isa: I,
        weights: &[[Group; ROWS]; 2],
        seen: &Range<usize>,
        merges: [Merge; ROWS],
        states: &mut [Floats],
    ) {
        let state_len = states.len() / ROWS;
        for block in 0..(state_len - VALUES) / 2 {
            let mut sums = [[isa.splat(0.0); 2]; ROWS];
            for group in seen.start / GROUP..seen.end.div_ceil(GROUP) {
                let values = Values::<AHEAD>(from_fn(|page| {
                    let Part { groups, ahead, .. } = self.values[group * GROUP_PAGES + page];
                    (&groups[block / 2].as_chunks().0.as_chunks().0[block % 2], ahead)
                }));
                let dots = isa.dot(values, &weights[group]);
                for row in 0..ROWS {
                    for half in 0..2 {
                        let scale = isa.splat(weights[group][row].scale);
                        sums[row][half] = isa.mul_add(dots[row][half], scale, sums[row][half]);
                    }
                }
            }
            for row in 0..ROWS {
                for half in 0..2 {
                    merges[row].add(
                        isa,
                        &mut states[row * state_len + VALUES + 2 * block + half],
                        sums[row][half],
                    );
                }
            }
        }
    }
}
