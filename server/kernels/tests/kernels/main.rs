//! Each kernel is checked twice: its scalar twin against a naive f64 formula, and then every
//! instruction set and thread count against the twin, bit for bit.

mod attention;
mod feedback;
mod matmul;
mod pool;
mod recurrent;
mod rows;
mod screen;
mod within;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tealight_kernels::{Cpu, InstructionSet};

fn random(seed: u64, len: usize) -> Vec<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..len).map(|_| random.random_range(-1.0..1.0)).collect()
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn every_cpu() -> impl Iterator<Item = Cpu> {
    InstructionSet::available().flat_map(|set| [1, 3].map(|threads| Cpu::new(set, threads).unwrap()))
}

/// The twin's result, which every other CPU must repeat.
#[track_caller]
fn on_every_cpu(kernel: impl Fn(&mut Cpu) -> Vec<f32>) -> Vec<f32> {
    let twin = kernel(&mut Cpu::new(InstructionSet::SCALAR, 1).unwrap());
    for mut cpu in every_cpu() {
        assert!(
            bits(&kernel(&mut cpu)) == bits(&twin),
            "{} differs from its twin",
            cpu.instruction_set().name()
        );
    }
    twin
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (index, (&found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (f64::from(found) - expected).abs() <= tolerance,
            "at {index}: {found}, not {expected} ± {tolerance}"
        );
    }
}

/// Otherwise the comparisons above would pass with nothing to compare.
#[test]
fn this_machine_has_vector_kernels() {
    assert_ne!(InstructionSet::fastest().name(), "scalar");
}
