//! Rounding activations to 8 bits, in groups of 64.
//!
//! A few channels of a transformer are far larger than the rest, and would take the whole 8-bit
//! range. So each group is first turned by a Hadamard rotation, which spreads every channel over
//! all 64. The weights were turned the same way when they were packed, so products do not change.

use bytemuck::{Pod, Zeroable};

use crate::{
    Matrix,
    isa::Isa,
    isa::lanes::{self, Floats, LANES, ROUNDER},
    matmul::block::Plane,
};

/// How many inputs share a scale.
pub(crate) const GROUP: usize = 64;
pub(crate) const GROUP_VECTORS: usize = GROUP / LANES;
/// Keeps the division by a peak finite for a group of zeros.
pub(crate) const LEAST_PEAK: f32 = 1e-30;

/// 64 numbers of one row, as whole steps of `scale`.
///
/// AVX2 sums the products of two neighbours in 16 bits. So signed steps keep each pair's sum within ±128, and
/// unsigned ones within 256.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Group {
    pub steps: Plane,
    /// Undoes the 128 that is added to each weight to make it unsigned, where one is.
    pub correction: i32,
    pub scale: f32,
}

impl Group {
    #[inline(always)]
    pub fn signed<I: Isa>(isa: I, values: [I::Lanes; GROUP_VECTORS]) -> Self {
        let mut peak = isa.splat(LEAST_PEAK);
        for vector in values {
            peak = isa.max(peak, lanes::abs(isa, vector));
            peak = isa.max(peak, lanes::abs(isa, isa.add(vector, isa.exchange::<1>(vector))));
        }
        Self::new(isa, values, lanes::first(isa, lanes::greatest(isa, peak)), 127.0, I::SIGN_FLIP != 0)
    }

    /// No value may be negative.
    #[inline(always)]
    pub fn unsigned_peak<I: Isa>(isa: I, values: [I::Lanes; GROUP_VECTORS]) -> f32 {
        let mut peak = isa.splat(LEAST_PEAK);
        for vector in values {
            peak = isa.max(peak, isa.add(vector, isa.exchange::<1>(vector)));
        }
        lanes::first(isa, lanes::greatest(isa, peak))
    }

    #[inline(always)]
    pub fn unsigned<I: Isa>(isa: I, values: [I::Lanes; GROUP_VECTORS], peak: f32) -> Self {
        Self::new(isa, values, peak, 255.0, I::SIGN_FLIP == 0)
    }

    #[inline(always)]
    fn new<I: Isa>(isa: I, values: [I::Lanes; GROUP_VECTORS], peak: f32, top: f32, corrects: bool) -> Self {
        let steps @ [a, b, c, d] = round(isa, values, top / peak);
        let sum = lanes::first(isa, lanes::total(isa, isa.add(isa.add(a, b), isa.add(c, d))));
        let correction = if corrects { (sum as i32).wrapping_mul(-128) } else { 0 };
        Self { steps: isa.to_steps(steps), correction, scale: peak * (1.0 / top) }
    }

    /// Four steps as a word, ready to broadcast.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn quad(&self, index: usize) -> i32 {
        i32::from_le_bytes(self.steps.as_chunks().0[index])
    }
}

/// Views the start of `scratch`, which only ever grows, as `count` groups.
pub(crate) fn groups_in(scratch: &mut Vec<Group>, count: usize) -> &mut [Group] {
    scratch.resize(scratch.len().max(count), Group::zeroed());
    &mut scratch[..count]
}

/// The whole numbers that are nearest to `values` times `factor`.
#[inline(always)]
pub(crate) fn round<I: Isa>(
    isa: I,
    mut values: [I::Lanes; GROUP_VECTORS],
    factor: f32,
) -> [I::Lanes; GROUP_VECTORS] {
    for vector in &mut values {
        *vector = isa.sub(isa.mul_add(*vector, isa.splat(factor), isa.splat(ROUNDER)), isa.splat(ROUNDER));
    }
    values
}

/// The Hadamard transform of size 64. Applied twice, it multiplies by 64.
#[inline(always)]
pub(crate) fn hadamard<I: Isa>(isa: I, mut group: [I::Lanes; GROUP_VECTORS]) -> [I::Lanes; GROUP_VECTORS] {
    for vector in &mut group {
        let within_four = butterfly::<I, 2>(isa, butterfly::<I, 1>(isa, *vector));
        *vector = butterfly::<I, 8>(isa, butterfly::<I, 4>(isa, within_four));
    }
    let [a, b, c, d] = group;
    let [a, b, c, d] = [isa.add(a, b), isa.sub(a, b), isa.add(c, d), isa.sub(c, d)];
    [isa.add(a, c), isa.add(b, d), isa.sub(a, c), isa.sub(b, d)]
}

/// Replaces each pair of lanes `DISTANCE` apart by their sum and difference.
#[inline(always)]
fn butterfly<I: Isa, const DISTANCE: usize>(isa: I, a: I::Lanes) -> I::Lanes {
    let signs: Floats = const {
        let (mut signs, mut lane) = ([1.0; LANES], 0);
        while lane < LANES {
            signs[lane | DISTANCE] = -1.0;
            lane += 1;
        }
        signs
    };
    isa.mul_add(a, isa.load(&signs), isa.exchange::<DISTANCE>(a))
}

/// Scales the first 64 of `values`, padded with zeros, channel by channel and then rotates them.
#[inline(always)]
pub(crate) fn rotate<I: Isa>(isa: I, values: &[f32], scales: &[f32; GROUP]) -> [I::Lanes; GROUP_VECTORS] {
    let mut group = [isa.splat(0.0); GROUP_VECTORS];
    for vector in 0..GROUP_VECTORS {
        let values = lanes::load_padded(isa, values.get(vector * LANES..).unwrap_or_default(), 0.0);
        group[vector] = isa.mul(values, isa.load(&scales.as_chunks().0[vector]));
    }
    hadamard(isa, group)
}

/// The same as [`rotate`], in memory.
#[inline(always)]
pub(crate) fn rotated<I: Isa>(isa: I, values: &[f32], scales: &[f32; GROUP]) -> [f32; GROUP] {
    let mut rotated = [[0.0; LANES]; GROUP_VECTORS];
    for (floats, vector) in rotated.iter_mut().zip(rotate(isa, values, scales)) {
        *floats = isa.to_f32(vector);
    }
    bytemuck::cast(rotated)
}

/// Fills `tile` from the first rows of `input`: group by group, as [`Isa::dot`] reads them.
#[inline(always)]
pub(crate) fn quantize_tile<I: Isa>(isa: I, matrix: &Matrix, input: &[f32], tile: &mut [Group]) {
    let rows = tile.len() / matrix.shape.groups();
    for (row, values) in input.chunks(matrix.shape.inputs).take(rows).enumerate() {
        for (group, (values, scales)) in values.chunks(GROUP).zip(matrix.input_scales).enumerate() {
            tile[group * rows + row] = Group::signed(isa, rotate(isa, values, scales));
        }
    }
}
