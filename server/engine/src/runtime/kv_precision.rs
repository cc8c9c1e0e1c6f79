//! Changes how a model keeps its keys and values, before its engine starts.

use super::Compute;
use crate::pack::{KvPrecision, Model, PackError};
use crate::packing::Calibration;

impl Model {
    /// A pack in f32, or of a format version before 3, does not know its keys. For 8 bits they are measured now,
    /// which takes as long as a prompt of 128 tokens.
    pub fn with_kv_precision(mut self, precision: KvPrecision, compute: &Compute) -> Result<Self, PackError> {
        let config = self.config();
        if precision != self.kv_precision()
            && (0..config.layers.len()).any(|layer| config.has_smaller_kv_in_8_bits(layer))
        {
            let frames = match (precision, self.stored_key_frames()) {
                (KvPrecision::F16, _) => Vec::new(),
                (KvPrecision::Q8, []) => Calibration::of_decoder(&self, &mut compute.turn().cpu)?.key_frames,
                (KvPrecision::Q8, stored) => stored.into(),
            };
            self.use_key_frames(frames);
        }
        Ok(self)
    }
}
