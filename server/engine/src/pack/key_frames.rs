//! What a pack knows of each layer's keys, so that they can be kept in 8 bits.
//!
//! The data is, for each layer, a centre and then a balance for each channel of the keys, as f32. A balance of zero
//! keeps the layer in f16.

use tealight_kernels::{KeyFrame, KvLayer, PAGE_TOKENS};

use super::{KvPrecision, WeightPrecision};
use crate::families::{ModelConfig, Rope};

impl ModelConfig {
    /// In f16, which is the most that a model of this configuration takes.
    pub fn kv_bytes_per_token(&self) -> usize {
        self.kv_bytes_per_token_at(KvPrecision::F16)
    }

    /// A pack takes more if it keeps some layers in f16.
    pub fn kv_bytes_per_token_at(&self, precision: KvPrecision) -> usize {
        let layer = self.f16_layer();
        let in_8_bits = precision == KvPrecision::Q8 && self.has_smaller_kv_in_8_bits();
        let page_bytes = if in_8_bits { layer.page_bytes_in_8_bits() } else { layer.page_bytes() };
        self.layers.len() * page_bytes / PAGE_TOKENS
    }

    /// For a pack that has yet to be made. Where queries and keys have biases, any layer may stay in f16.
    pub fn likely_kv_bytes_per_token(&self, weights: WeightPrecision) -> usize {
        let is_in_f16 = weights == WeightPrecision::F32 || self.qkv_bias;
        self.kv_bytes_per_token_at(if is_in_f16 { KvPrecision::F16 } else { KvPrecision::Q8 })
    }

    pub(crate) fn has_smaller_kv_in_8_bits(&self) -> bool {
        self.f16_layer().page_bytes_in_8_bits() < self.f16_layer().page_bytes()
    }

    /// How many floats a layer's frame has.
    pub(crate) fn key_frame_len(&self) -> usize {
        2 * self.kv_width()
    }

    /// With no frames, all are in f16.
    pub(crate) fn kv_layers(&self, frames: &[f32]) -> Vec<KvLayer> {
        let mut frames = frames.chunks(self.key_frame_len());
        (0..self.layers.len()).map(|index| self.kv_layer(index, frames.next())).collect()
    }

    pub(crate) fn kv_layer(&self, index: usize, frame: Option<&[f32]>) -> KvLayer {
        let frame = frame.map(|frame| frame.split_at(self.kv_width()));
        let Some((centre, balance)) = frame.filter(|(_, balance)| balance[0] > 0.0) else {
            return self.f16_layer();
        };
        let turn = self.layers[index].rope.map(|rope| {
            let mut turn = vec![0.0; self.head_dim];
            Rope { magnitude: 1.0, ..self.ropes[rope].clone() }.write_turns(KeyFrame::POSITIONS, &mut turn);
            turn
        });
        self.f16_layer().in_8_bits(KeyFrame::new(self.head_dim, centre, balance, turn))
    }

    fn f16_layer(&self) -> KvLayer {
        KvLayer::new(self.kv_heads, self.head_dim)
    }
}
