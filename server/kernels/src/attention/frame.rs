//! The coordinates in which a layer's keys are rounded to 8 bits.
//!
//! Keys share a large mean, which would take most of their range, so it is taken off. RoPE turns that mean with
//! position, so each segment has a centre of its own, and a query's product with it is added in float. What is left
//! is balanced against the queries, channel by channel, and rotated like a matmul's input.

use crate::{
    InstructionSet, attention::state::SEGMENT_TOKENS, matmul::pack::median, matmul::quantize::GROUP,
};

/// Any finite numbers, with a positive balance, give the same attention but for rounding.
#[derive(Clone, Debug)]
pub struct KeyFrame {
    /// For each head, what its keys' channels are multiplied by. Its queries' are divided.
    pub(super) key_scales: Vec<[f32; GROUP]>,
    pub(super) query_scales: Vec<[f32; GROUP]>,
    /// For each segment that has been reached, all the heads' centres.
    centres: Vec<Vec<f32>>,
    turn: Option<Vec<f32>>,
}

impl KeyFrame {
    /// How many positions share a centre.
    pub const POSITIONS: usize = SEGMENT_TOKENS;

    /// `centre` and `balance` are from [`Self::measure`]. `turn` is RoPE's turn for [`Self::POSITIONS`], at a
    /// magnitude of one.
    pub fn new(head_dim: usize, centre: &[f32], balance: &[f32], turn: Option<Vec<f32>>) -> Self {
        assert_eq!(centre.len(), balance.len());
        let padded = |values: &[f32]| std::array::from_fn(|at| values.get(at).copied().unwrap_or(1.0));
        let key_scales: Vec<[f32; GROUP]> =
            balance.chunks(head_dim).flat_map(|head| head.chunks(GROUP)).map(padded).collect();
        let query_scales = key_scales.iter().map(|scales| scales.map(f32::recip)).collect();
        Self { key_scales, query_scales, centres: vec![centre.into()], turn }
    }

    /// The centre and the balance of each channel of the keys, from a text's first [`Self::POSITIONS`] rows.
    /// Each starts with its queries, and ends with its keys and values.
    pub fn measure(
        query_heads: usize,
        heads: usize,
        head_dim: usize,
        qkv: &[f32],
        width: usize,
    ) -> [Vec<f32>; 2] {
        // The first token's key is unlike the others, and is never centred.
        let rows = Vec::from_iter(qkv.chunks(width).skip(1));
        let mean = |channel: usize, of: &dyn Fn(f64) -> f64| {
            rows.iter().map(|row| of(row[channel].into())).sum::<f64>() / rows.len() as f64
        };
        let (keys, group) = (width - 2 * heads * head_dim, query_heads / heads);
        let centre = Vec::from_iter((0..heads * head_dim).map(|channel| mean(keys + channel, &|key| key)));
        let balance = (0..heads).flat_map(|head| {
            let key_sizes = sizes(head_dim, |channel| {
                let channel = head * head_dim + channel;
                mean(keys + channel, &|key| (key - centre[channel]).powi(2))
            });
            let query_sizes = sizes(head_dim, |channel| {
                let readers = head * group..(head + 1) * group;
                readers.map(|reader| mean(reader * head_dim + channel, &|query| query * query)).sum()
            });
            query_sizes.into_iter().zip(key_sizes).map(|(query, key)| (query / key).sqrt() as f32)
        });
        [centre.iter().map(|&mean| mean as f32).collect(), balance.collect()]
    }

    /// Makes the centres of the positions before `end`.
    pub(super) fn reach(&mut self, set: InstructionSet, end: usize) {
        let Some(turn) = &self.turn else { return };
        for segment in self.centres.len()..end.div_ceil(SEGMENT_TOKENS) {
            let mut centre = self.centres[segment - 1].clone();
            set.rope(turn, &mut centre);
            self.centres.push(centre);
        }
    }

    #[inline(always)]
    pub(super) fn centres(&self, segment: usize) -> &[f32] {
        &self.centres[if self.turn.is_some() { segment } else { 0 }]
    }
}

/// The typical size of each of a head's channels. RoPE moves values between two channels, so they share theirs.
fn sizes(head_dim: usize, energy: impl Fn(usize) -> f64) -> Vec<f64> {
    let energy = Vec::from_iter((0..head_dim).map(energy));
    let size = |channel: usize| (energy[channel] + energy[(channel + head_dim / 2) % head_dim]).sqrt();
    let sizes = Vec::from_iter((0..head_dim).map(size));
    // A channel that was quiet when it was measured may not always be.
    let floor = median(&sizes) / 2.0 + 1e-12;
    sizes.iter().map(|size| size + floor).collect()
}
