//! How much memory the process has, and what that leaves for the KV cache.

use anyhow::ensure;

use super::machine::machine_bytes;
use crate::lambda::{Function, MAX_MEMORY_MB};

pub const MB: u64 = 1 << 20;
/// The program, the tokenizer and ordinary requests.
const SERVER_BYTES: u64 = 96 * MB;
/// The Web Adapter shares a function's memory, and holds several copies of each request.
const ADAPTER_BYTES: u64 = 64 * MB;
const DEFAULT_KV_BYTES: u64 = 1024 * MB;
const LEAST_KV_BYTES: u64 = 8 * MB;
/// Mapped weights can be paged out for this much, so a server that is too small for them is slow but answers.
const ASSURED_KV_BYTES: u64 = 64 * MB;

/// What models take.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Footprint {
    /// The system can page these out, and read them again.
    pub mapped: u64,
    pub allocated: u64,
}

impl Footprint {
    /// A pack's weights and one step's activations, which grow with the model as its weights do.
    pub fn of_pack(weights_bytes: u64) -> Self {
        Self { mapped: weights_bytes, allocated: weights_bytes / 16 }
    }

    /// Packing holds `calibration` bytes that cannot be paged out, partly in the room of the KV cache to come.
    pub fn while_packing(self, calibration: u64) -> Self {
        let held = calibration.saturating_sub(ASSURED_KV_BYTES);
        Self { mapped: self.mapped.saturating_sub(held), allocated: self.allocated + held }
    }

    fn with_server(self) -> u64 {
        SERVER_BYTES.saturating_add(self.mapped).saturating_add(self.allocated)
    }

    /// The least memory of a function that keeps this resident beside `kv_bytes`, if Lambda offers that much.
    pub fn function_mb(self, kv_bytes: u64) -> Option<u64> {
        Some(self.resident_mb(kv_bytes)).filter(|mb| *mb <= MAX_MEMORY_MB)
    }

    pub(super) fn resident_mb(self, kv_bytes: u64) -> u64 {
        (self.with_server() + ADAPTER_BYTES).saturating_add(kv_bytes.max(ASSURED_KV_BYTES)).div_ceil(MB)
    }
}

/// The memory of a function, a container or a machine.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub bytes: u64,
    pub is_function: bool,
}

impl Size {
    pub fn of_process(function: Option<&Function>) -> Self {
        let bytes = function.map_or_else(machine_bytes, |function| function.memory_mb.saturating_mul(MB));
        Self { bytes, is_function: function.is_some() }
    }

    /// What is taken before any request comes.
    fn taken(self, models: Footprint) -> u64 {
        models.with_server() + if self.is_function { ADAPTER_BYTES } else { 0 }
    }

    /// The least size that keeps `models` resident.
    pub(super) fn needed(self, models: Footprint) -> u64 {
        self.taken(models) + if self.is_function { ASSURED_KV_BYTES / 2 } else { LEAST_KV_BYTES }
    }

    /// Whether `models` can run at all, with their mapped weights paged out.
    pub(super) fn holds(self, models: Footprint) -> bool {
        self.beside_allocated(models) >= LEAST_KV_BYTES
    }

    fn beside_allocated(self, models: Footprint) -> u64 {
        self.bytes.saturating_sub(self.taken(Footprint { mapped: 0, ..models }))
    }

    /// What `models` leave.
    pub(super) fn spare(self, models: Footprint) -> u64 {
        if self.needed(models) <= self.bytes {
            return self.bytes - self.taken(models);
        }
        self.beside_allocated(models).min(ASSURED_KV_BYTES)
    }

    /// The most that a KV cache may take: what was asked for, or else the default, lowered to what fits.
    pub fn kv_bytes(self, asked_mb: Option<usize>, models: Footprint) -> anyhow::Result<u64> {
        let spare = self.spare(models);
        let Some(asked_mb) = asked_mb else {
            return Ok(if self.is_function { spare } else { spare.min(DEFAULT_KV_BYTES) });
        };
        ensure!(
            asked_mb as u64 <= spare / MB,
            "too little memory: {asked_mb} MB of KV cache and {} MB for the server and its models do not fit in \
             {} MB; allow more memory, lower --kv-cache-mb, or choose a smaller model or --precision",
            self.taken(models).div_ceil(MB),
            self.bytes / MB
        );
        Ok(asked_mb as u64 * MB)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kv_mb(
        asked_mb: Option<usize>,
        weights_mb: u64,
        memory_mb: u64,
        is_function: bool,
    ) -> anyhow::Result<u64> {
        let size = Size { bytes: memory_mb * MB, is_function };
        Ok(size.kv_bytes(asked_mb, Footprint::of_pack(weights_mb * MB))? / MB)
    }

    #[test]
    fn the_default_shrinks_to_fit_a_container() {
        for (weights_mb, memory_mb, kv) in
            [(144, 8192, 1024), (144, 512, 263), (137, 256, 14), (1800, 512, 64)]
        {
            assert_eq!(kv_mb(None, weights_mb, memory_mb, false).unwrap(), kv);
        }
    }

    #[test]
    fn a_function_gives_all_that_the_weights_leave() {
        for (weights_mb, memory_mb, kv) in
            [(144, 512, 199), (1760, 3008, 978), (144, 360, 47), (144, 256, 64), (144, 200, 31)]
        {
            assert_eq!(kv_mb(None, weights_mb, memory_mb, true).unwrap(), kv);
        }
    }

    #[test]
    fn what_cannot_fit_is_refused_with_the_figures() {
        let error = kv_mb(Some(4096), 144, 2048, false).unwrap_err().to_string();
        assert!(error.contains("4096 MB of KV cache and 249 MB") && error.contains("in 2048 MB"), "{error}");
    }

    #[test]
    fn the_smallest_function_is_the_first_whose_budget_suffices() {
        let (weights, kv) = (Footprint::of_pack(1_300_000_000), 250_000_000);
        let mb = weights.function_mb(kv).unwrap();
        let suffices = |mb| Size { bytes: mb * MB, is_function: true }.spare(weights) >= kv;
        assert!(suffices(mb) && !suffices(mb - 1));
        assert_eq!(weights.function_mb(40 * kv), None);
    }
}
