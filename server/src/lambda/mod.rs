//! What changes on AWS Lambda, behind the Web Adapter.

mod emf;
mod invocation;

pub use self::invocation::{Invocation, Trigger};
use crate::memory::{self, MB};

/// Lambda gives a function one CPU's time for each of these, however many cores it shows.
const MEMORY_MB_PER_CPU: u64 = 1769;
/// The adapter shares the function's memory, and holds several copies of each request.
const ADAPTER_BYTES: u64 = 64 * MB;
/// Mapped weights can be paged out, so a function that is too small for them is slow but still answers.
const MIN_KV_BYTES: u64 = 64 * MB;
/// What Lambda gives a function whose memory is not set.
const DEFAULT_MEMORY_MB: u64 = 128;
const MAX_MEMORY_MB: u64 = 10_240;

/// The function that this process runs in.
#[derive(Clone, Debug)]
pub struct Function {
    name: String,
    memory_mb: u64,
}

impl Function {
    /// `None` off Lambda.
    pub fn from_env() -> Option<Self> {
        let name = std::env::var("AWS_LAMBDA_FUNCTION_NAME").ok().filter(|name| !name.is_empty())?;
        let memory_mb = std::env::var("AWS_LAMBDA_FUNCTION_MEMORY_SIZE").ok().and_then(|mb| mb.parse().ok());
        Some(Self { name, memory_mb: memory_mb.unwrap_or(DEFAULT_MEMORY_MB) })
    }

    pub fn threads(&self) -> usize {
        self.paid_threads().min(tealight_engine::EngineOptions::default().threads)
    }

    /// A thread with less than a quarter of a CPU to run on would mostly keep the others waiting.
    fn paid_threads(&self) -> usize {
        self.memory_mb.saturating_sub(MEMORY_MB_PER_CPU / 4).div_ceil(MEMORY_MB_PER_CPU).max(1) as usize
    }

    pub fn kv_budget_bytes(&self, weights_bytes: u64) -> usize {
        let memory = self.memory_mb.saturating_mul(MB);
        memory.saturating_sub(bytes_beside_kv(weights_bytes)).max(MIN_KV_BYTES) as usize
    }

    /// The least memory that keeps the weights resident and leaves `kv_bytes`, if Lambda offers that much.
    pub fn smallest_memory_mb(weights_bytes: u64, kv_bytes: u64) -> Option<u64> {
        let bytes = bytes_beside_kv(weights_bytes).saturating_add(kv_bytes.max(MIN_KV_BYTES));
        Some(bytes.div_ceil(MB)).filter(|mb| *mb <= MAX_MEMORY_MB)
    }
}

fn bytes_beside_kv(weights_bytes: u64) -> u64 {
    memory::bytes_beside_kv(weights_bytes) + ADAPTER_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn function(memory_mb: u64) -> Function {
        Function { name: "chat".into(), memory_mb }
    }

    #[test]
    fn threads_follow_the_memory() {
        let sizes = [128, 512, 1769, 2048, 3008, 3538, 4096, 5307, 10_240];
        assert_eq!(sizes.map(|mb| function(mb).paid_threads()), [1, 1, 1, 1, 2, 2, 3, 3, 6]);
    }

    #[test]
    fn the_kv_budget_is_what_the_weights_leave() {
        let budget_mb = |mb, weights_mb| function(mb).kv_budget_bytes(weights_mb * MB) as u64 / MB;
        assert_eq!(budget_mb(512, 144), 199);
        assert_eq!(budget_mb(3008, 1760), 978);
        assert_eq!(budget_mb(128, 144), 64);
    }

    #[test]
    fn the_smallest_memory_is_the_first_whose_budget_suffices() {
        let (weights, kv) = (1_300_000_000, 250_000_000);
        let mb = Function::smallest_memory_mb(weights, kv).unwrap();
        let suffices = |mb| function(mb).kv_budget_bytes(weights) as u64 >= kv;
        assert!(suffices(mb) && !suffices(mb - 1));
        assert_eq!(Function::smallest_memory_mb(weights, 40 * kv), None);
    }
}
