//! A causal convolution of each channel by itself. A cell is the last few inputs of some channels.

use std::ops::Range;

use super::{StateSpan, Strided, row_count};
use crate::{
    Cpu, KvCache, Nonlinearity,
    isa::lanes::{self, Floats, LANES},
    isa::{Isa, with_isa},
    system::disjoint::Disjoint,
};

const CELL_CHANNELS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct ConvolutionShape {
    pub channels: usize,
    /// At least two.
    pub taps: usize,
}

impl ConvolutionShape {
    /// How many, and the vectors of each.
    pub(super) fn cells(self) -> (usize, usize) {
        (
            self.channels.div_ceil(CELL_CHANNELS),
            self.channels.min(CELL_CHANNELS).div_ceil(LANES) * (self.taps - 1),
        )
    }
}

#[derive(Clone, Copy)]
pub struct Filter<'a> {
    /// A row of channels for each tap, from the oldest input to the newest.
    pub weights: &'a [f32],
    /// Empty without one.
    pub bias: &'a [f32],
    pub activation: Option<Nonlinearity>,
}

struct Batch<'a> {
    shape: ConvolutionShape,
    filter: Filter<'a>,
    input: Strided<'a>,
    output: Disjoint<'a, f32>,
}

impl Cpu {
    /// Gives a row of channels for each row of `input`.
    pub fn convolve(
        &mut self,
        filter: Filter,
        cache: &mut KvCache,
        layer: usize,
        spans: &[StateSpan],
        input: Strided,
        output: &mut [f32],
    ) {
        let (shape, cells) = cache.layout.convolutions[layer].expect("the layer has a convolution");
        assert_eq!(filter.weights.len(), shape.taps * shape.channels);
        assert_eq!(output.len(), row_count(spans) * shape.channels);
        let (set, batch) = (self.set, Batch { shape, filter, input, output: Disjoint::new(output) });
        self.for_each_cell(cache, cells, spans, |cell, rows, history| {
            with_isa!(set, |isa| batch.advance(isa, cell, rows, history));
        });
    }
}

impl Batch<'_> {
    #[inline(always)]
    fn advance<I: Isa>(&self, isa: I, cell: usize, rows: Range<usize>, history: &mut [Floats]) {
        let (ConvolutionShape { channels, taps }, Filter { weights, bias, activation }) =
            (self.shape, self.filter);
        let own = cell * CELL_CHANNELS..channels.min((cell + 1) * CELL_CHANNELS);
        for row in rows {
            // SAFETY: these channels are this cell's, and each cell gets each row once.
            let output = unsafe { self.output.slice(row * channels + own.start, own.len()) };
            let inputs = self.input.row(row)[own.clone()].chunks(LANES).zip(history.chunks_mut(taps - 1));
            for ((channel, output), (input, history)) in
                own.clone().step_by(LANES).zip(output.chunks_mut(LANES)).zip(inputs)
            {
                let mut sum = isa.splat(0.0);
                if !bias.is_empty() {
                    sum = lanes::load_padded(isa, &bias[channel..], 0.0);
                }
                // From the newest input back, each moving into the place of the next older one.
                let mut value = lanes::load_padded(isa, input, 0.0);
                for (tap, slot) in history.iter_mut().enumerate().rev() {
                    let weights = lanes::load_padded(isa, &weights[(tap + 1) * channels + channel..], 0.0);
                    sum = isa.mul_add(weights, value, sum);
                    (value, *slot) = (isa.load(slot), isa.to_f32(value));
                }
                sum = isa.mul_add(lanes::load_padded(isa, &weights[channel..], 0.0), value, sum);
                if let Some(activation) = activation {
                    sum = activation.apply(isa, sum);
                }
                lanes::store_trimmed(isa, sum, output);
            }
        }
    }
}
