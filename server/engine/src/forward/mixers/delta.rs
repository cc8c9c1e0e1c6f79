//! The gated delta rule, on queries, keys and values that have been through a short convolution.

use tealight_kernels::{Gate, Norm, StateSpan, Strided};

use super::convolution::filter;
use crate::forward::Decoder;
use crate::forward::ops::apply_norm;
use crate::pack::decoder_layer::DeltaWeights;

/// Under the root of a query's or a key's squared length.
const LENGTH_EPSILON: f32 = 1e-6;
/// Smaller decays change nothing, and would give subnormal products, which are slow.
const LEAST_LOG_DECAY: f64 = -30.0;

impl Decoder<'_> {
    pub(super) fn apply_delta_rule(
        &mut self,
        layer: usize,
        weights: &DeltaWeights,
        states: &[StateSpan],
        rows: usize,
    ) {
        let (shape, pack, stride) = (weights.sizes.shape(), self.ops.pack, self.projected_width(layer));
        let (projected, first_rate) =
            (&mut self.scratch.projected[..rows * stride], stride - 2 * shape.value_heads);
        let (log_rates, step_bias) = (pack.floats(&weights.log_rates), pack.floats(&weights.step_bias));
        self.ops.for_each_row(projected, stride, |_, _, row| {
            let (strengths, steps) = row[first_rate..].split_at_mut(shape.value_heads);
            strengths.iter_mut().for_each(|strength| *strength = sigmoid(*strength));
            for (step, (&log_rate, bias)) in steps.iter_mut().zip(log_rates.iter().zip(step_bias)) {
                *step = decay(log_rate, *step + bias);
            }
        });

        let qkv = self.scratch.mixed.sized(rows * shape.qkv_width());
        let filter = filter(pack, &weights.filter, Some(self.model.config().activation.into()));
        self.ops.cpu.convolve(filter, self.cache, layer, states, Strided { values: projected, stride }, qkv);
        // Keys get a length of one, and queries that over the root of their width.
        let width = shape.key_dim as f32;
        let gains = [width.recip(), width.sqrt().recip()].map(|gain| vec![gain; shape.key_dim]);
        self.ops.for_each_row(qkv, shape.qkv_width(), |set, _, row| {
            for (heads, gains) in row.chunks_mut(shape.key_width()).zip(&gains) {
                set.rms_norm(Norm { gains, epsilon: LENGTH_EPSILON / width }, heads);
            }
        });

        let (rates, output) = (
            Strided { values: &projected[first_rate..], stride },
            self.scratch.inner.sized(rows * shape.value_width()),
        );
        self.ops.cpu.delta_rule(self.cache, layer, states, qkv, rates, output);
    }

    pub(super) fn gate_delta(&mut self, layer: usize, weights: &DeltaWeights, rows: usize) {
        let (shape, stride) = (weights.sizes.shape(), self.projected_width(layer));
        let pack = self.ops.pack;
        let (gates, output) = (
            &self.scratch.projected[shape.qkv_width()..],
            &mut self.scratch.inner[..rows * shape.value_width()],
        );
        self.ops.for_each_row(output, shape.value_width(), |set, index, row| {
            apply_norm(set, pack, &weights.norm, row);
            set.gate(Gate::Silu, &gates[index * stride..], row);
        });
    }
}

// These two work in f64, so that no library's last digit shows.
fn sigmoid(value: f32) -> f32 {
    (1.0 + f64::from(-value).exp()).recip() as f32
}

fn decay(log_rate: f32, step: f32) -> f32 {
    let time = f64::from(step.max(0.0)) + f64::from(-step.abs()).exp().ln_1p();
    (-f64::from(log_rate).exp() * time).max(LEAST_LOG_DECAY).exp() as f32
}
