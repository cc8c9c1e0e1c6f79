//! Operations on one row at a time: norms, gates and rotary position embedding.

pub(crate) mod gates;
mod logits;

use crate::{
    InstructionSet,
    isa::lanes::{self, LANES},
    isa::{Isa, with_isa},
};

/// An RMS norm over as many values as it has gains.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    pub gains: &'a [f32],
    pub epsilon: f32,
}

impl Norm<'_> {
    #[inline(always)]
    fn apply<I: Isa>(&self, isa: I, row: &mut [f32]) {
        let mut squares = isa.splat(0.0);
        for values in row.chunks(LANES) {
            let values = lanes::load_padded(isa, values, 0.0);
            squares = isa.mul_add(values, values, squares);
        }
        let mean_square = lanes::first(isa, lanes::total(isa, squares)) / row.len() as f32;
        let scale = 1.0 / (mean_square + self.epsilon).sqrt();
        for (value, gain) in row.iter_mut().zip(self.gains) {
            *value = *value * scale * gain;
        }
    }
}

#[inline(always)]
fn sum<I: Isa>(isa: I, values: &[f32]) -> f32 {
    let mut sum = isa.splat(0.0);
    for values in values.chunks(LANES) {
        sum = isa.add(sum, lanes::load_padded(isa, values, 0.0));
    }
    lanes::first(isa, lanes::total(isa, sum))
}

impl InstructionSet {
    /// Normalises each row in place.
    pub fn rms_norm(self, norm: Norm, rows: &mut [f32]) {
        assert!(rows.len().is_multiple_of(norm.gains.len()));
        with_isa!(self, |isa| {
            for row in rows.chunks_mut(norm.gains.len()) {
                norm.apply(isa, row);
            }
        });
    }

    /// The same after taking each row's mean off. `shifts` are added last, unless there are none.
    pub fn layer_norm(self, norm: Norm, shifts: &[f32], rows: &mut [f32]) {
        assert!(rows.len().is_multiple_of(norm.gains.len()));
        assert!(shifts.is_empty() || shifts.len() == norm.gains.len());
        with_isa!(self, |isa| {
            for row in rows.chunks_mut(norm.gains.len()) {
                let mean = sum(isa, row) / row.len() as f32;
                for value in &mut *row {
                    *value -= mean;
                }
                norm.apply(isa, row);
                for (value, shift) in row.iter_mut().zip(shifts) {
                    *value += shift;
                }
            }
        });
    }

    /// Rotates each head of one token, pairing its two halves. `turns` is the cosines of the
    /// token's angles and then their sines, and is as long as a head.
    pub fn rope(self, turns: &[f32], heads: &mut [f32]) {
        assert!(turns.len().is_multiple_of(2) && heads.len().is_multiple_of(turns.len()));
        let (cosines, sines) = turns.split_at(turns.len() / 2);
        with_isa!(self, |isa| {
            for head in heads.chunks_mut(turns.len()) {
                let (firsts, seconds) = head.split_at_mut(cosines.len());
                for at in (0..cosines.len()).step_by(LANES) {
                    let (cos, sin) = (
                        lanes::load_padded(isa, &cosines[at..], 0.0),
                        lanes::load_padded(isa, &sines[at..], 0.0),
                    );
                    let (x, y) = (
                        lanes::load_padded(isa, &firsts[at..], 0.0),
                        lanes::load_padded(isa, &seconds[at..], 0.0),
                    );
                    lanes::store_trimmed(isa, isa.sub(isa.mul(x, cos), isa.mul(y, sin)), &mut firsts[at..]);
                    lanes::store_trimmed(isa, isa.add(isa.mul(y, cos), isa.mul(x, sin)), &mut seconds[at..]);
                }
            }
        });
    }
}
