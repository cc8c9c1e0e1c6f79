//! Passes over a whole vocabulary, for sampling.

use crate::{
    InstructionSet,
    isa::{Isa, with_isa},
    lanes::{self, LANES},
};

impl InstructionSet {
    /// The greatest value, or minus infinity if there is none.
    pub fn peak(self, values: &[f32]) -> f32 {
        with_isa!(self, |isa| {
            let mut peak = isa.splat(f32::NEG_INFINITY);
            for values in values.chunks(LANES) {
                peak = isa.max(peak, lanes::load_padded(isa, values, f32::NEG_INFINITY));
            }
            lanes::first(isa, lanes::greatest(isa, peak))
        })
    }

    /// Not finite if any value is not.
    pub fn sum(self, values: &[f32]) -> f32 {
        with_isa!(self, |isa| {
            let mut sum = isa.splat(0.0);
            for values in values.chunks(LANES) {
                sum = isa.add(sum, lanes::load_padded(isa, values, 0.0));
            }
            lanes::first(isa, lanes::total(isa, sum))
        })
    }

    /// Replaces each logit by `exp((logit - peak) * sharpness)`. No logit may be above `peak`.
    pub fn exponentiate(self, logits: &mut [f32], peak: f32, sharpness: f32) {
        with_isa!(self, |isa| {
            for logits in logits.chunks_mut(LANES) {
                let below_peak = isa.sub(lanes::load_padded(isa, logits, peak), isa.splat(peak));
                lanes::store_trimmed(isa, lanes::exp(isa, isa.mul(below_peak, isa.splat(sharpness))), logits);
            }
        });
    }
}
