//! An encoder's attention: each token looks at its own input, whose keys and values are rows of the batch.
//!
//! Sums run in the order of positions, and a key that is out of reach has a weight of exactly zero. So a
//! query's result does not depend on which others are computed with it.

use std::{array::from_fn, cell::RefCell, iter::once, ops::Range};

use crate::{
    Cpu,
    isa::lanes::{self, Floats, LANES},
    isa::{Isa, enabled, with_isa},
    matmul::tile::{Columns, TILE_ROWS, products, with_rows},
    system::disjoint::Disjoint,
};

#[derive(Clone, Copy, Debug)]
pub struct InputAttention<'a> {
    query_heads: usize,
    kv_heads: usize,
    head_dim: usize,
    scale: f32,
    before: usize,
    after: usize,
    bias: &'a [f32],
}

impl<'a> InputAttention<'a> {
    /// Every token sees the whole of its input. `scale` multiplies each score.
    pub fn new(query_heads: usize, kv_heads: usize, head_dim: usize, scale: f32) -> Self {
        assert!(query_heads.is_multiple_of(kv_heads));
        Self { query_heads, kv_heads, head_dim, scale, before: usize::MAX, after: usize::MAX, bias: &[] }
    }

    /// A token sees itself, and this many positions on each side.
    pub fn reaching(self, before: usize, after: usize) -> Self {
        Self { before, after, ..self }
    }

    /// Adds to each score a value for the key's offset from the query. Each head has an equal run of `bias`,
    /// with the offset of zero in its middle.
    pub fn biased(self, bias: &'a [f32]) -> Self {
        Self { bias, ..self }
    }

    fn width(&self) -> usize {
        (self.query_heads + 2 * self.kv_heads) * self.head_dim
    }

    /// What any of `queries` sees of an input of `len` tokens.
    #[inline(always)]
    fn visible(&self, queries: Range<usize>, len: usize) -> Range<usize> {
        queries.start.saturating_sub(self.before)..queries.end.saturating_add(self.after).min(len)
    }
}

/// Some tokens of one input, as rows of a batch.
#[derive(Clone, Debug)]
pub struct Excerpt {
    pub input: Range<usize>,
    pub queries: Range<usize>,
}

thread_local! {
    /// A head's keys and values, and a tile's scores and sums.
    static SCRATCH: RefCell<Vec<Floats>> = RefCell::default();
}

impl Cpu {
    /// Each row of `qkv` is a token's queries, keys and values. `output` has a row for each query, in order.
    pub fn attend_within(
        &mut self,
        attention: InputAttention,
        excerpts: &[Excerpt],
        qkv: &[f32],
        output: &mut [f32],
    ) {
        let (heads, width) = (attention.query_heads, attention.width());
        let mut first_rows = vec![0];
        for Excerpt { input, queries } in excerpts {
            assert!(input.start <= queries.start && queries.start < queries.end && queries.end <= input.end);
            first_rows.push(first_rows[first_rows.len() - 1] + queries.len());
        }
        assert_eq!(output.len(), first_rows[excerpts.len()] * heads * attention.head_dim);
        let (set, output) = (self.set, Disjoint::new(output));
        // Head by head, so that each thread's share has inputs of every length.
        self.pool.run(heads * excerpts.len(), |task| {
            let (index, excerpt) = (task / excerpts.len(), task % excerpts.len());
            let Excerpt { input, queries } = &excerpts[excerpt];
            let head = Head { attention, index, qkv: &qkv[input.start * width..input.end * width] };
            let queries = queries.start - input.start..queries.end - input.start;
            SCRATCH.with_borrow_mut(|scratch| {
                with_isa!(set, |isa| head.attend(isa, queries, scratch, &output, first_rows[excerpt]));
            });
        });
    }
}

/// One query head of one input.
struct Head<'a> {
    attention: InputAttention<'a>,
    index: usize,
    qkv: &'a [f32],
}

/// The keys and values of a run of positions that starts at a multiple of 16.
struct Memory<'a> {
    positions: Range<usize>,
    /// For each 16 positions, a vector for each dimension.
    keys: &'a [Floats],
    /// For each 16 dimensions, a vector for each position.
    values: &'a [Floats],
}

impl Head<'_> {
    #[inline(always)]
    fn len(&self) -> usize {
        self.qkv.len() / self.attention.width()
    }

    /// `slot` counts the heads of a row: queries, then keys, then values.
    #[inline(always)]
    fn at(&self, position: usize, slot: usize) -> &[f32] {
        let head_dim = self.attention.head_dim;
        &self.qkv[position * self.attention.width() + slot * head_dim..][..head_dim]
    }

    #[inline(always)]
    fn attend<I: Isa>(
        &self,
        isa: I,
        queries: Range<usize>,
        scratch: &mut Vec<Floats>,
        output: &Disjoint<f32>,
        first_row: usize,
    ) {
        let InputAttention { query_heads, head_dim, .. } = self.attention;
        let seen = self.attention.visible(queries.clone(), self.len());
        let positions = seen.start / LANES * LANES..seen.end;
        let (pages, blocks) = (positions.len().div_ceil(LANES), head_dim.div_ceil(LANES));
        let held = pages * head_dim + blocks * positions.len();
        // One more vector leaves room to start on a cache line.
        scratch.resize(scratch.len().max(held + TILE_ROWS * (pages + blocks) + 1), [0.0; LANES]);
        let floats = scratch.as_flattened_mut();
        let aligned = floats.as_ptr().align_offset(size_of::<Floats>());
        let (memory, working) = floats[aligned..].as_chunks_mut().0.split_at_mut(held);
        let memory = self.gather(isa, positions, memory);
        let (scores, sums) = working.split_at_mut(TILE_ROWS * pages);

        for first in queries.clone().step_by(TILE_ROWS) {
            with_rows!(TILE_ROWS.min(queries.end - first), |ROWS| enabled!(isa, {
                let shares = self.tile::<I, ROWS>(isa, &memory, first, scores, sums);
                for row in 0..ROWS {
                    let slot = (first_row + first - queries.start + row) * query_heads + self.index;
                    // SAFETY: each head of each output row belongs to one task, which writes it once.
                    let output = unsafe { output.slice(slot * head_dim, head_dim) };
                    for (sum, output) in sums[row * blocks..].iter().zip(output.chunks_mut(LANES)) {
                        lanes::store_trimmed(isa, isa.mul(isa.load(sum), shares[row]), output);
                    }
                }
            }));
        }
    }

    #[inline(always)]
    fn gather<'m, I: Isa>(&self, isa: I, positions: Range<usize>, memory: &'m mut [Floats]) -> Memory<'m> {
        let InputAttention { query_heads, kv_heads, head_dim, .. } = self.attention;
        let key_slot = query_heads + self.index / (query_heads / kv_heads);
        let (keys, values) = memory.split_at_mut(positions.len().div_ceil(LANES) * head_dim);
        for (offset, position) in positions.clone().enumerate() {
            let page = &mut keys[offset / LANES * head_dim..];
            for (dimension, key) in page.iter_mut().zip(self.at(position, key_slot)) {
                dimension[offset % LANES] = *key;
            }
            for (block, value) in self.at(position, key_slot + kv_heads).chunks(LANES).enumerate() {
                values[block * positions.len() + offset] = isa.to_f32(lanes::load_padded(isa, value, 0.0));
            }
        }
        Memory { positions, keys, values }
    }

    /// Leaves each query's weighted sum of values in `sums`, and gives what turns it into a mean.
    #[inline(always)]
    fn tile<I: Isa, const ROWS: usize>(
        &self,
        isa: I,
        memory: &Memory,
        first: usize,
        scores: &mut [Floats],
        sums: &mut [Floats],
    ) -> [I::Lanes; ROWS] {
        let (head_dim, seen) =
            (self.attention.head_dim, self.attention.visible(first..first + ROWS, self.len()));
        let start = seen.start / LANES * LANES;
        let (skipped, pages) = (start - memory.positions.start, (seen.end - start).div_ceil(LANES));
        let keys =
            Strided { vectors: &memory.keys[skipped / LANES * head_dim..], stride: head_dim, count: pages };
        keys.multiply::<I, ROWS>(isa, from_fn(|row| self.at(first + row, self.index)), scores);

        let mut shares = [isa.splat(0.0); ROWS];
        for row in 0..ROWS {
            shares[row] = self.weigh(isa, first + row, start, &mut scores[row * pages..][..pages]);
        }
        let (stride, count) = (memory.positions.len(), head_dim.div_ceil(LANES));
        let weights = from_fn(|row| &scores[row * pages..].as_flattened()[..seen.end - start]);
        Strided { vectors: &memory.values[skipped..], stride, count }.multiply::<I, ROWS>(isa, weights, sums);
        shares
    }

    /// Turns the scores of positions from `start` on into weights, and gives the inverse of their sum.
    #[inline(always)]
    fn weigh<I: Isa>(&self, isa: I, query: usize, start: usize, scores: &mut [Floats]) -> I::Lanes {
        let InputAttention { query_heads, bias, mut scale, .. } = self.attention;
        let (visible, flat) =
            (self.attention.visible(query..query + 1, self.len()), scores.as_flattened_mut());
        if !bias.is_empty() {
            let run = bias.len() / query_heads;
            let bias = &bias[self.index * run..][..run][run / 2 + visible.start - query..][..visible.len()];
            for (score, bias) in flat[visible.start - start..].iter_mut().zip(bias) {
                *score = *score * scale + bias;
            }
            scale = 1.0;
        }
        flat[..visible.start - start].fill(f32::NEG_INFINITY);
        flat[visible.end - start..].fill(f32::NEG_INFINITY);

        let mut peak = isa.splat(f32::MIN);
        for page in &*scores {
            peak = isa.max(peak, isa.load(page));
        }
        let (peak, mut sum) = (lanes::greatest(isa, peak), isa.splat(0.0));
        for page in scores {
            let weights = lanes::exp(isa, isa.mul(isa.sub(isa.load(page), peak), isa.splat(scale)));
            *page = isa.to_f32(weights);
            sum = isa.add(sum, weights);
        }
        isa.div(isa.splat(1.0), lanes::total(isa, sum))
    }
}

/// `count` columns of vectors, `stride` apart.
struct Strided<'a> {
    vectors: &'a [Floats],
    stride: usize,
    count: usize,
}

impl Strided<'_> {
    /// Writes each row's products with all the columns, as many at a time as the registers hold.
    #[inline(always)]
    fn multiply<I: Isa, const ROWS: usize>(&self, isa: I, rows: [&[f32]; ROWS], output: &mut [Floats]) {
        let done = self.in_tiles::<I, ROWS, 4>(isa, rows, 0, output);
        let done = self.in_tiles::<I, ROWS, 2>(isa, rows, done, output);
        self.in_tiles::<I, ROWS, 1>(isa, rows, done, output);
    }

    #[inline(always)]
    fn in_tiles<I: Isa, const ROWS: usize, const COLUMNS: usize>(
        &self,
        isa: I,
        rows: [&[f32]; ROWS],
        mut first: usize,
        output: &mut [Floats],
    ) -> usize {
        if const { COLUMNS > 1 && COLUMNS * ROWS > I::ACCUMULATORS } {
            return first;
        }
        while first + COLUMNS <= self.count {
            let vectors = from_fn(|column| &self.vectors[(first + column) * self.stride..][..rows[0].len()]);
            let sums = products::<I, _, ROWS, COLUMNS>(isa, rows, once(Columns { vectors, ahead: None }));
            for row in 0..ROWS {
                for column in 0..COLUMNS {
                    output[row * self.count + first + column] = isa.to_f32(sums[row][column]);
                }
            }
            first += COLUMNS;
        }
        first
    }
}
