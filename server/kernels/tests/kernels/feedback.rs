use tealight_kernels::*;

use crate::{
    every_cpu,
    matmul::{Packed, naive},
    random,
};

const INPUTS: usize = 150;
const OUTPUTS: usize = 70;

/// Rows that are mostly mixtures of 20 directions.
fn correlated(seed: u64, rows: usize) -> Vec<f32> {
    let mixed = naive(&random(9, INPUTS * 20), &random(seed, rows * 20), 20);
    mixed
        .iter()
        .zip(random(seed + 1, mixed.len()))
        .map(|(&mixed, noise)| mixed as f32 + 0.2 * noise)
        .collect()
}

fn packed(cpu: &mut Cpu, format: Encoding, weights: &[f32], text: &[f32]) -> Packed {
    let shape = MatrixShape { outputs: OUTPUTS, inputs: INPUTS, format, bias: false };
    let (mut energy, mut moments) = (ColumnEnergy::new(INPUTS), InputMoments::new(INPUTS));
    energy.add(weights);
    text.chunks(100 * INPUTS).for_each(|rows| moments.add(cpu, rows));
    let packer = MatrixPacker::with_feedback(cpu, shape, &energy, None, moments);
    Packed::by(cpu, packer, shape, weights, None)
}

fn fastest() -> Cpu {
    Cpu::new(InstructionSet::fastest(), 1).unwrap()
}

fn error(packed: &Packed, weights: &[f32], input: &[f32]) -> f64 {
    let pairs = packed.product(input).into_iter().zip(naive(weights, input, INPUTS));
    pairs.map(|(found, exact)| (f64::from(found) - exact).powi(2)).sum::<f64>().sqrt()
}

#[test]
fn feedback_lowers_the_error_on_unseen_inputs() {
    let (weights, mut text, unseen) = (random(1, OUTPUTS * INPUTS), correlated(2, 600), correlated(4, 20));
    // As on a text's first token.
    text[7] = 3e4;
    for format in [Encoding::Q6, Encoding::Q4] {
        let nearest = error(&Packed::new(format, &weights, INPUTS, None), &weights, &unseen);
        let fed_back = error(&packed(&mut fastest(), format, &weights, &text), &weights, &unseen);
        assert!(fed_back < 0.75 * nearest, "{format:?}: {fed_back} against {nearest}");
    }
}

#[test]
fn feedback_gives_the_same_bytes_on_every_cpu() {
    let (weights, text) = (random(1, OUTPUTS * INPUTS), correlated(2, 130));
    for format in [Encoding::Q8, Encoding::Q6, Encoding::Q4] {
        let packs =
            Vec::from_iter(every_cpu().map(|mut cpu| packed(&mut cpu, format, &weights, &text).words));
        assert!(packs.iter().all(|pack| *pack == packs[0]), "{format:?}");
    }
}

#[test]
fn moments_of_no_use_leave_rounding_to_the_nearest() {
    let weights = random(1, OUTPUTS * INPUTS);
    let nearest = Packed::new(Encoding::Q6, &weights, INPUTS, None).words;
    for value in [0.0, f32::NAN, f32::INFINITY] {
        assert!(
            packed(&mut fastest(), Encoding::Q6, &weights, &[value; 9 * INPUTS]).words == nearest,
            "{value}"
        );
    }
}
