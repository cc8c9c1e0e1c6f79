//! A short convolution between two gates: `after ⊙ filter(before ⊙ values)`.

use tealight_kernels::{Filter, Gate, Nonlinearity, StateSpan, Strided};

use crate::forward::Decoder;
use crate::pack::container::Container;
use crate::pack::decoder_layer::FilterWeights;

impl Decoder<'_> {
    pub(super) fn convolve(
        &mut self,
        layer: usize,
        weights: &FilterWeights,
        states: &[StateSpan],
        rows: usize,
    ) {
        let channels = self.model.config().hidden_size;
        let projected = &mut self.scratch.projected[..rows * 3 * channels];
        self.ops.for_each_row(projected, 3 * channels, |set, _, row| {
            let (gates, values) = row.split_at_mut(2 * channels);
            set.gate(Gate::Plain, gates, values);
        });
        let input = Strided { values: &projected[2 * channels..], stride: 3 * channels };
        let output = self.scratch.inner.sized(rows * channels);
        self.ops.cpu.convolve(filter(self.ops.pack, weights, None), self.cache, layer, states, input, output);
    }

    pub(super) fn gate_convolution(&mut self, rows: usize) {
        let channels = self.model.config().hidden_size;
        let gates = Strided { values: &self.scratch.projected[channels..], stride: 3 * channels };
        self.ops.gate(Gate::Plain, gates, &mut self.scratch.inner[..rows * channels], channels);
    }
}

pub(super) fn filter<'a>(
    pack: &'a Container,
    weights: &FilterWeights,
    activation: Option<Nonlinearity>,
) -> Filter<'a> {
    let bias = weights.bias.as_ref().map_or(&[][..], |bias| pack.floats(bias));
    Filter { weights: pack.floats(&weights.taps), bias, activation }
}
