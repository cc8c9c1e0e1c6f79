//! Values that are scaled or bounded one by one.

use crate::{
    InstructionSet, Nonlinearity,
    isa::lanes::{self, LANES},
    isa::{Isa, with_isa},
    matmul::epilogue::times_sigmoid,
};

/// What a gate's value goes through before it multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gate {
    Plain,
    Sigmoid,
    Silu,
}

impl InstructionSet {
    /// Multiplies each value by its gate. There may be more gates than values.
    pub fn gate(self, kind: Gate, gates: &[f32], values: &mut [f32]) {
        let gates = &gates[..values.len()];
        with_isa!(self, |isa| {
            for (gates, values) in gates.chunks(LANES).zip(values.chunks_mut(LANES)) {
                let (gate, value) =
                    (lanes::load_padded(isa, gates, 0.0), lanes::load_padded(isa, values, 0.0));
                let gated = match kind {
                    Gate::Plain => isa.mul(value, gate),
                    Gate::Sigmoid => times_sigmoid(isa, value, gate, [-1.0]),
                    Gate::Silu => times_sigmoid(isa, isa.mul(value, gate), gate, [-1.0]),
                };
                lanes::store_trimmed(isa, gated, values);
            }
        });
    }

    /// Replaces each value by `cap * tanh(value / cap) + shift`.
    pub fn soft_cap(self, cap: f32, shift: f32, values: &mut [f32]) {
        with_isa!(self, |isa| {
            for values in values.chunks_mut(LANES) {
                let scaled = isa.mul(lanes::load_padded(isa, values, 0.0), isa.splat(cap.recip()));
                let capped =
                    isa.mul_add(Nonlinearity::Tanh.apply(isa, scaled), isa.splat(cap), isa.splat(shift));
                lanes::store_trimmed(isa, capped, values);
            }
        });
    }
}
