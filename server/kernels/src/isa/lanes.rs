//! Small operations that are built from an instruction set's lane operations.

use crate::isa::Isa;

pub(crate) const LANES: usize = 16;
pub(crate) type Floats = [f32; LANES];

/// Adding this to a small float leaves the nearest whole number in the lowest mantissa bits.
pub(crate) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// The first 16 values, with `padding` where there are fewer.
#[inline(always)]
pub(crate) fn load_padded<I: Isa>(isa: I, values: &[f32], padding: f32) -> I::Lanes {
    match values.first_chunk() {
        Some(whole) => isa.load(whole),
        None => isa.load(&pad(values, padding)),
    }
}

#[cold]
fn pad(values: &[f32], padding: f32) -> Floats {
    let mut padded = [padding; LANES];
    padded[..values.len()].copy_from_slice(values);
    padded
}

/// Writes as many lanes as `values` has room for.
#[inline(always)]
pub(crate) fn store_trimmed<I: Isa>(isa: I, a: I::Lanes, values: &mut [f32]) {
    match values.first_chunk_mut() {
        Some(whole) => *whole = isa.to_f32(a),
        None => trim(isa.to_f32(a), values),
    }
}

#[cold]
fn trim(whole: Floats, values: &mut [f32]) {
    values.copy_from_slice(&whole[..values.len()]);
}

#[inline(always)]
pub(crate) fn first<I: Isa>(isa: I, a: I::Lanes) -> f32 {
    isa.to_f32(a)[0]
}

#[inline(always)]
pub(crate) fn abs<I: Isa>(isa: I, a: I::Lanes) -> I::Lanes {
    isa.max(isa.sub(isa.splat(0.0), a), a)
}

/// The sum of the lanes, in every lane.
#[inline(always)]
pub(crate) fn total<I: Isa>(isa: I, a: I::Lanes) -> I::Lanes {
    let a = isa.add(a, isa.exchange::<8>(a));
    let a = isa.add(a, isa.exchange::<4>(a));
    let a = isa.add(a, isa.exchange::<2>(a));
    isa.add(a, isa.exchange::<1>(a))
}

#[inline(always)]
pub(crate) fn dot<I: Isa>(isa: I, a: &[f32], b: &[f32]) -> f32 {
    let mut sum = isa.splat(0.0);
    for (a, b) in a.chunks(LANES).zip(b.chunks(LANES)) {
        sum = isa.mul_add(load_padded(isa, a, 0.0), load_padded(isa, b, 0.0), sum);
    }
    first(isa, total(isa, sum))
}

/// The greatest lane, in every lane.
#[inline(always)]
pub(crate) fn greatest<I: Isa>(isa: I, a: I::Lanes) -> I::Lanes {
    let a = isa.max(a, isa.exchange::<8>(a));
    let a = isa.max(a, isa.exchange::<4>(a));
    let a = isa.max(a, isa.exchange::<2>(a));
    isa.max(a, isa.exchange::<1>(a))
}

/// `e^x` for `x` up to 88, to about two units in the last place. Exactly 1 at zero, and exactly 0
/// from -88 down, which masks rely on.
#[inline(always)]
pub(crate) fn exp<I: Isa>(isa: I, x: I::Lanes) -> I::Lanes {
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - std::f32::consts::LN_2 as f64) as f32;
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    // e^x = 2^n × e^r, with n whole and r within half of ln 2.
    let x = isa.max(isa.splat(-88.0), x);
    let exponent_bias = isa.splat(ROUNDER + 127.0);
    let biased = isa.mul_add(x, isa.splat(std::f32::consts::LOG2_E), exponent_bias);
    let n = isa.sub(biased, exponent_bias);
    let r = isa.mul_add(n, isa.splat(-std::f32::consts::LN_2), x);
    let r = isa.mul_add(n, isa.splat(-LN_2_LOW), r);
    let mut series = isa.splat(TAYLOR[0]);
    for term in 1..TAYLOR.len() {
        series = isa.mul_add(series, r, isa.splat(TAYLOR[term]));
    }
    isa.mul(series, isa.shift_to_exponent(biased))
}

/// The same to one part in 10,000, for weights that are rounded to 8 bits next.
#[inline(always)]
pub(crate) fn rough_exp<I: Isa>(isa: I, x: I::Lanes) -> I::Lanes {
    /// The cubic that is nearest to `2^f` from -0.5 to 0.5, of those that are 1 at zero.
    const CUBIC: [f32; 4] = [0.055_008_9, 0.242_211, 0.693_283, 1.0];

    let x = isa.max(isa.splat(-88.0), x);
    let (exponent_bias, log2_e) = (isa.splat(ROUNDER + 127.0), isa.splat(std::f32::consts::LOG2_E));
    let biased = isa.mul_add(x, log2_e, exponent_bias);
    let fraction = isa.mul_add(x, log2_e, isa.sub(exponent_bias, biased));
    let mut power = isa.splat(CUBIC[0]);
    for term in 1..CUBIC.len() {
        power = isa.mul_add(power, fraction, isa.splat(CUBIC[term]));
    }
    isa.mul(power, isa.shift_to_exponent(biased))
}
