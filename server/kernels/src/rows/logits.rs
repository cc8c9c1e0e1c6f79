//! Passes over a whole vocabulary, for sampling.

use crate::{
    InstructionSet, PANEL_OUTPUTS,
    isa::lanes::{self, LANES},
    isa::{Isa, with_isa},
};

impl InstructionSet {
    /// The greatest value, or minus infinity if there is none.
    pub fn peak(self, values: &[f32]) -> f32 {
        with_isa!(self, |isa| peak(isa, values))
    }

    /// The greatest of each 32 values.
    pub fn panel_peaks(self, values: &[f32]) -> Vec<f32> {
        let mut peaks = vec![0.0; values.len().div_ceil(PANEL_OUTPUTS)];
        with_isa!(self, |isa| {
            for (greatest, panel) in peaks.iter_mut().zip(values.chunks(PANEL_OUTPUTS)) {
                *greatest = peak(isa, panel);
            }
        });
        peaks
    }

    /// Not finite if any value is not.
    pub fn sum(self, values: &[f32]) -> f32 {
        with_isa!(self, |isa| super::sum(isa, values))
    }

    /// Replaces each logit by `exp((logit - peak) * sharpness)`. No logit may be above `peak`.
    pub fn exponentiate(self, logits: &mut [f32], peak: f32, sharpness: f32) {
        with_isa!(self, |isa| {
            for logits in logits.chunks_mut(LANES) {
                lanes::store_trimmed(isa, weights(isa, logits, peak, sharpness), logits);
            }
        });
    }

    /// For each 32 logits, the sum of what [`Self::exponentiate`] would make of them.
    pub fn panel_weights(self, logits: &[f32], peak: f32, sharpness: f32) -> Vec<f32> {
        let mut sums = vec![0.0; logits.len().div_ceil(PANEL_OUTPUTS)];
        with_isa!(self, |isa| {
            for (sum, panel) in sums.iter_mut().zip(logits.chunks(PANEL_OUTPUTS)) {
                let (low, high) = panel.split_at(LANES.min(panel.len()));
                let both = isa.add(weights(isa, low, peak, sharpness), weights(isa, high, peak, sharpness));
                *sum = lanes::first(isa, lanes::total(isa, both));
            }
        });
        sums
    }
}

#[inline(always)]
fn peak<I: Isa>(isa: I, values: &[f32]) -> f32 {
    let mut peak = isa.splat(f32::NEG_INFINITY);
    for values in values.chunks(LANES) {
        peak = isa.max(peak, lanes::load_padded(isa, values, f32::NEG_INFINITY));
    }
    lanes::first(isa, lanes::greatest(isa, peak))
}

/// Zero in the lanes that `logits` does not fill.
#[inline(always)]
fn weights<I: Isa>(isa: I, logits: &[f32], peak: f32, sharpness: f32) -> I::Lanes {
    let below_peak = isa.sub(lanes::load_padded(isa, logits, f32::NEG_INFINITY), isa.splat(peak));
    lanes::exp(isa, isa.mul(below_peak, isa.splat(sharpness)))
}
