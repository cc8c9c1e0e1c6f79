//! The levels that each kind of block can store, and the scale at which a group of weights is nearest to them.

use bytemuck::Pod;
use half::f16;

use crate::{
    isa::lanes::{LANES, ROUNDER},
    matmul::block::{Block4, Block6, Block8, Q4_LEVELS},
    matmul::quantize::{GROUP, LEAST_PEAK},
};

pub(crate) const TRIES: usize = 8;

/// A block, as packing sees it. Its levels are whole numbers that fit a signed byte.
pub(crate) trait Grid: Pod + Send {
    /// The levels at which a group's largest weight is tried. The best fit of these has about a sixth less squared
    /// error than any fixed choice.
    const PEAKS: [f32; TRIES];
    /// The range of those levels with error feedback, which moves weights after the scale is chosen.
    const FEEDBACK_PEAKS: (f32, f32);

    /// Inputs are rounded from last to first, and `later` gives the level of a later one.
    fn nearest(value: f32, input: usize, later: impl Fn(usize) -> f32) -> f32;

    /// Fills in one output of a zeroed block.
    fn set(&mut self, output: usize, scale: f16, levels: &[f32; GROUP]);
}

#[inline(always)]
fn byte(level: f32) -> u8 {
    (level + ROUNDER).to_bits() as u8
}

impl Grid for Block8 {
    const PEAKS: [f32; TRIES] = [127.4, 126.9, 126.4, 125.9, 125.4, 124.9, 124.4, 123.9];
    const FEEDBACK_PEAKS: (f32, f32) = (116.0, 132.0);

    #[inline(always)]
    fn nearest(value: f32, _: usize, _: impl Fn(usize) -> f32) -> f32 {
        value.clamp(-127.0, 127.0) + ROUNDER - ROUNDER
    }

    #[inline(always)]
    fn set(&mut self, output: usize, scale: f16, levels: &[f32; GROUP]) {
        let (half, lane) = (output / LANES, output % LANES);
        self.scales[half][lane] = scale;
        for (input, &level) in levels.iter().enumerate() {
            self.planes[input / 4 * 2 + half][lane * 4 + input % 4] = byte(level);
        }
    }
}

impl Grid for Block6 {
    const PEAKS: [f32; TRIES] = [125.0, 123.5, 126.5, 122.0, 128.0, 120.5, 129.5, 119.0];
    const FEEDBACK_PEAKS: (f32, f32) = (114.0, 138.0);

    #[inline(always)]
    fn nearest(value: f32, input: usize, later: impl Fn(usize) -> f32) -> f32 {
        let low_bits = match input / 4 % 4 {
            3 => 0.0,
            plane => (((later(input | 12) + ROUNDER).to_bits() >> (6 - 2 * plane)) & 3) as i32 as f32,
        };
        (value - low_bits).clamp(-128.0, 124.0) + 4.0 * ROUNDER - 4.0 * ROUNDER + low_bits
    }

    #[inline(always)]
    fn set(&mut self, output: usize, scale: f16, levels: &[f32; GROUP]) {
        let (half, lane) = (output / LANES, output % LANES);
        self.scales[half][lane] = scale;
        for (input, &level) in levels.iter().enumerate() {
            let (quad, planes) = (input / 4, self.planes.as_chunks_mut::<3>().0);
            if let Some(plane) = planes[quad / 4 * 2 + half].get_mut(quad % 4) {
                plane[lane * 4 + input % 4] = byte(level);
            }
        }
    }
}

impl Grid for Block4 {
    const PEAKS: [f32; TRIES] = [123.0, 116.0, 130.0, 109.0, 138.0, 102.0, 148.0, 95.0];
    const FEEDBACK_PEAKS: (f32, f32) = (90.0, 150.0);

    #[inline(always)]
    fn nearest(value: f32, _: usize, _: impl Fn(usize) -> f32) -> f32 {
        let mut level = f32::from(Q4_LEVELS[8]);
        for index in 9..Q4_LEVELS.len() {
            let (below, above) = (f32::from(Q4_LEVELS[index - 1]), f32::from(Q4_LEVELS[index]));
            level = if value.abs() > (below + above) / 2.0 { above } else { level };
        }
        level.copysign(value)
    }

    #[inline(always)]
    fn set(&mut self, output: usize, scale: f16, levels: &[f32; GROUP]) {
        let (half, lane) = (output / LANES, output % LANES);
        self.scales[half][lane] = scale;
        for (input, &level) in levels.iter().enumerate() {
            let code: u8 = Q4_LEVELS.iter().map(|&other| u8::from(other < byte(level) as i8)).sum();
            self.planes[input / 4][lane * 4 + input % 4] |= code << (4 * half);
        }
    }
}

/// The scale and levels that come closest to a group of weights.
#[inline(always)]
pub(crate) fn fit<B: Grid>(weights: &[f32; GROUP], tries: usize) -> (f16, [f32; GROUP]) {
    // Magnitudes order as their bits do, and an integer maximum vectorises.
    let peak = weights.iter().fold(0, |peak, weight| peak.max(weight.abs().to_bits()));
    let peak = f32::from_bits(peak).max(LEAST_PEAK);
    let mut best = (f32::INFINITY, 0.0, [0.0; GROUP]);
    for &peak_level in &B::PEAKS[..tries] {
        let (mut levels, mut misses) = ([0.0; GROUP], [0.0; GROUP]);
        for input in (0..GROUP).rev() {
            levels[input] = B::nearest(weights[input] * (peak_level / peak), input, |later| levels[later]);
        }
        let scale = dot(weights, &levels) / dot(&levels, &levels).max(1.0);
        for input in 0..GROUP {
            misses[input] = weights[input] - scale * levels[input];
        }
        let error = dot(&misses, &misses);
        if error < best.0 {
            best = (error, scale, levels);
        }
    }
    (f16::from_f32(best.1), best.2)
}

#[inline(always)]
fn dot(a: &[f32; GROUP], b: &[f32; GROUP]) -> f32 {
    let mut sums = [0.0; LANES];
    for input in 0..GROUP {
        sums[input % LANES] += a[input] * b[input];
    }
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            sums[lane] += sums[lane + width];
        }
    }
    sums[0]
}
