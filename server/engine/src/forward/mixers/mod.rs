//! How a token learns of those before it. There is a file for each kind of mixer.
//!
//! A mixer starts from its block's projected rows, and has two steps. It *remembers* all of them, in the cache. Then
//! it *recalls*, perhaps for fewer rows, and leaves the input of the block's last projection.

mod attention;
mod convolution;
mod delta;

use tealight_kernels::{Span, StateSpan};

use super::Decoder;
use crate::pack::decoder_layer::MixerWeights;

impl Decoder<'_> {
    pub(super) fn remember(&mut self, layer: usize, spans: &[Span], states: &[StateSpan]) {
        if let MixerWeights::Attention(norms) = &self.model.layout.layers[layer].mixer {
            return self.store_keys(layer, norms, spans);
        }
        self.note_guesses(layer, states);
        self.advance(layer, states);
    }

    pub(super) fn recall(&mut self, layer: usize, spans: &[Span]) {
        let rows = spans.iter().map(|span| span.positions.len()).sum();
        match &self.model.layout.layers[layer].mixer {
            MixerWeights::Attention(_) => self.attend(layer, spans, rows),
            MixerWeights::Convolution(_) => self.gate_convolution(rows),
            MixerWeights::Delta(weights) => self.gate_delta(layer, weights, rows),
        }
    }

    /// Takes a recurrent layer's states through the projected rows.
    fn advance(&mut self, layer: usize, states: &[StateSpan]) {
        let rows = states.iter().map(|span| span.positions.len()).sum();
        match &self.model.layout.layers[layer].mixer {
            MixerWeights::Attention(_) => {}
            MixerWeights::Convolution(weights) => self.convolve(layer, weights, states, rows),
            MixerWeights::Delta(weights) => self.apply_delta_rule(layer, weights, states, rows),
        }
    }

    /// A state cannot be put back, so guesses leave it alone, and their rows are kept for [`Self::confirm`].
    fn note_guesses(&mut self, layer: usize, states: &[StateSpan]) {
        let (width, mut end) = (self.projected_width(layer), 0);
        self.scratch.guessed.resize(self.model.layout.layers.len(), Vec::new());
        let guessed = &mut self.scratch.guessed[layer];
        guessed.clear();
        for span in states {
            end += span.positions.len() * width;
            guessed.extend(&self.scratch.projected[end - span.guesses * width..end]);
        }
    }

    /// Takes into the states the guesses that proved right. For each sequence of the last batch, in order, there is
    /// how many guesses it made, and a span of the first few of them.
    pub fn confirm<'s>(&mut self, sequences: impl Iterator<Item = (usize, StateSpan<'s>)>) {
        let (mut rows, mut states, mut first) = (Vec::new(), Vec::new(), 0);
        for (made, right) in sequences {
            rows.extend(first..first + right.positions.len());
            states.extend(Some(right).filter(|right| !right.positions.is_empty()));
            first += made;
        }
        for layer in 0..self.scratch.guessed.len() {
            let (width, guessed) = (self.projected_width(layer), &self.scratch.guessed[layer]);
            if !rows.is_empty() && !guessed.is_empty() {
                for (row, target) in rows.iter().zip(self.scratch.projected.chunks_mut(width)) {
                    target.copy_from_slice(&guessed[row * width..][..width]);
                }
                self.advance(layer, &states);
            }
        }
    }

    fn projected_width(&self, layer: usize) -> usize {
        self.model.layout.layers[layer].mixer_block.input.shape.outputs
    }
}
