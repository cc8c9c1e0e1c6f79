//! What a pack knows of each layer's keys, so that they can be kept in 8 bits, and what the cache then takes.
//!
//! The data is, for each layer, a centre and then a balance for each channel of its keys, as f32. A balance of zero
//! keeps the layer in f16.

use tealight_kernels::{KeyFrame, KvLayer, PAGE_TOKENS, PageLayout, StateLayer};

use super::{KvPrecision, WeightPrecision};
use crate::families::{ModelConfig, Rope};

impl ModelConfig {
    /// In f16, which is the most that a model of this configuration takes.
    pub fn kv_bytes_per_token(&self) -> usize {
        self.kv_bytes_per_token_at(KvPrecision::F16)
    }

    /// A pack takes more if it keeps some layers in f16.
    pub fn kv_bytes_per_token_at(&self, precision: KvPrecision) -> usize {
        let page_bytes = |layer: KvLayer| match precision {
            KvPrecision::Q8 => layer.page_bytes().min(layer.page_bytes_in_8_bits()),
            KvPrecision::F16 => layer.page_bytes(),
        };
        let kv_bytes: usize = (0..self.layers.len()).map(|index| page_bytes(self.kv_layer(index, &[]))).sum();
        kv_bytes.max(PageLayout::new(Vec::new(), &self.states()).page_bytes()) / PAGE_TOKENS
    }

    /// For a pack that has yet to be made. Where queries and keys have biases, any layer may stay in f16.
    pub fn likely_kv_bytes_per_token(&self, weights: WeightPrecision) -> usize {
        let is_in_f16 = weights == WeightPrecision::F32 || self.qkv_bias;
        self.kv_bytes_per_token_at(if is_in_f16 { KvPrecision::F16 } else { KvPrecision::Q8 })
    }

    /// About what a sequence takes in the cache whatever its length. Zero unless some layers are recurrent.
    pub fn state_bytes(&self) -> usize {
        let layout = self.page_layout(&[]);
        layout.state_pages() * layout.page_bytes()
    }

    pub(crate) fn has_smaller_kv_in_8_bits(&self, layer: usize) -> bool {
        let layer = self.kv_layer(layer, &[]);
        layer.page_bytes_in_8_bits() < layer.page_bytes()
    }

    /// How many floats a layer's frame has.
    pub(crate) fn key_frame_len(&self, layer: usize) -> usize {
        2 * self.heads(layer).kv_width()
    }

    /// With no frames, all layers are in f16.
    pub(crate) fn page_layout(&self, mut frames: &[f32]) -> PageLayout {
        let layer =
            |index| self.kv_layer(index, frames.split_off(..self.key_frame_len(index)).unwrap_or_default());
        PageLayout::new((0..self.layers.len()).map(layer).collect(), &self.states())
    }

    pub(crate) fn kv_layer(&self, index: usize, frame: &[f32]) -> KvLayer {
        let (heads, (centre, balance)) = (self.heads(index), frame.split_at(frame.len() / 2));
        let layer = KvLayer::new(heads.kv, heads.dim);
        if balance.first().is_none_or(|&balance| balance == 0.0) {
            return layer;
        }
        let turn = self.layers[index].rope.map(|rope| {
            let mut turn = vec![0.0; heads.dim];
            Rope { magnitude: 1.0, ..self.ropes[rope].clone() }.write_turns(
                KeyFrame::POSITIONS,
                false,
                &mut turn,
            );
            turn
        });
        layer.in_8_bits(KeyFrame::new(heads.dim, centre, balance, turn))
    }

    fn states(&self) -> Vec<StateLayer> {
        (0..self.layers.len()).map(|layer| self.state(layer)).collect()
    }
}
