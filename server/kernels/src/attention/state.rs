//! What a query keeps while it reads its context, one segment of 128 positions at a time.
//!
//! Segments begin at multiples of 128 and are merged in order. That fixes the order of every sum
//! by position alone, and still lets threads share the context of a single query.

use std::ops::Range;

use crate::{
    attention::kv::PAGE_TOKENS,
    isa::Isa,
    isa::lanes::{self, Floats, LANES},
};

pub(super) const SEGMENT_PAGES: usize = 8;
pub(super) const SEGMENT_TOKENS: usize = SEGMENT_PAGES * PAGE_TOKENS;

// A query's state is a run of vectors: its highest score so far, the sum of its weights lane by
// lane, and the weighted sum of values. Weights are relative to that highest score.
const PEAK: usize = 0;
pub(super) const WEIGHTS: usize = 1;
pub(super) const VALUES: usize = 2;

/// One number for each position of a segment.
pub(super) type Scores = [Floats; SEGMENT_PAGES];

pub(super) struct Query<'a> {
    pub values: &'a [f32],
    /// The positions that it may look at.
    pub visible: Range<usize>,
}

/// The part of `positions` that is in a segment, counted from its start.
#[inline(always)]
pub(super) fn within(segment: usize, positions: Range<usize>) -> Range<usize> {
    let offset = |position: usize| position.saturating_sub(segment * SEGMENT_TOKENS).min(SEGMENT_TOKENS);
    offset(positions.start)..offset(positions.end)
}

/// Makes `state` that of a query which has seen nothing. Merging with it changes no bit.
#[inline(always)]
pub(super) fn clear(state: &mut [Floats]) {
    state.fill([0.0; LANES]);
    state[PEAK] = [f32::MIN; LANES];
}

/// Brings a state and a later part of the context to their common peak.
#[derive(Clone, Copy, Default)]
pub(super) struct Merge {
    earlier: f32,
    later: f32,
}

impl Merge {
    #[inline(always)]
    fn new<I: Isa>(isa: I, state: &mut [Floats], later_peak: f32) -> Self {
        let earlier_peak = state[PEAK][0];
        let lesser = lanes::first(isa, lanes::exp(isa, isa.splat(-(later_peak - earlier_peak).abs())));
        if later_peak > earlier_peak {
            state[PEAK] = [later_peak; LANES];
            Self { earlier: lesser, later: 1.0 }
        } else {
            Self { earlier: 1.0, later: lesser }
        }
    }

    #[inline(always)]
    pub fn add<I: Isa>(self, isa: I, sum: &mut Floats, later: I::Lanes) {
        let earlier = isa.mul(isa.load(sum), isa.splat(self.earlier));
        *sum = isa.to_f32(isa.mul_add(later, isa.splat(self.later), earlier));
    }
}

/// Adds the state of the next segment, which another task computed.
#[inline(always)]
pub(super) fn merge<I: Isa>(isa: I, state: &mut [Floats], later: &[Floats]) {
    let merge = Merge::new(isa, state, later[PEAK][0]);
    for (sum, later) in state[WEIGHTS..].iter_mut().zip(&later[WEIGHTS..]) {
        merge.add(isa, sum, isa.load(later));
    }
}

/// Turns the scores of a few queries into weights, zero where they may not look, and adds them to their states. All
/// of a query's scores lack its offset.
///
/// Each stage is done for all the queries before the next, so that one's latency hides behind another's work.
#[inline(always)]
pub(super) fn weigh<I: Isa, const ROWS: usize, const ROUGHLY: bool>(
    isa: I,
    segment: usize,
    queries: &[Query; ROWS],
    scores: &mut [Scores; ROWS],
    offsets: [f32; ROWS],
    states: &mut [Floats],
) -> [Merge; ROWS] {
    let (mut peaks, mut merges) = ([0.0; ROWS], [Merge::default(); ROWS]);
    for row in 0..ROWS {
        let visible = within(segment, queries[row].visible.clone());
        if visible.len() < SEGMENT_TOKENS {
            scores[row].as_flattened_mut()[..visible.start].fill(f32::NEG_INFINITY);
            scores[row].as_flattened_mut()[visible.end..].fill(f32::NEG_INFINITY);
        }
        let mut peak = isa.splat(f32::MIN);
        for page in &scores[row] {
            peak = isa.max(peak, isa.load(page));
        }
        peaks[row] = lanes::first(isa, lanes::greatest(isa, peak));
    }
    let state_len = states.len() / ROWS;
    for row in 0..ROWS {
        merges[row] = Merge::new(isa, &mut states[row * state_len..], peaks[row] + offsets[row]);
    }
    for row in 0..ROWS {
        let mut sum = isa.splat(0.0);
        for page in &mut scores[row] {
            let below_peak = isa.sub(isa.load(page), isa.splat(peaks[row]));
            let weights =
                if ROUGHLY { lanes::rough_exp(isa, below_peak) } else { lanes::exp(isa, below_peak) };
            *page = isa.to_f32(weights);
            sum = isa.add(sum, weights);
        }
        merges[row].add(isa, &mut states[row * state_len + WEIGHTS], sum);
    }
    merges
}
