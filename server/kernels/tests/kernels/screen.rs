use tealight_kernels::*;

use crate::{bits, matmul::Packed, on_every_cpu, random};

const GROUP: usize = 64;
const OUTPUTS: usize = 1000;
const INPUTS: usize = 3 * GROUP;

/// Outputs and groups differ widely in size, as each needs a margin of its own.
fn uneven(seed: u64, rows: usize) -> Vec<f32> {
    let sizes = random(seed + 100, rows * INPUTS / GROUP);
    (0..)
        .zip(random(seed, rows * INPUTS))
        .map(|(at, value)| value * (3.0 * sizes[at / GROUP]).exp())
        .collect()
}

#[test]
fn splitting_changes_no_bit_of_a_product() {
    let (weights, input) = (uneven(1, OUTPUTS), uneven(2, 7));
    let [whole, split] =
        [Encoding::Q8, Encoding::Q8Split].map(|format| Packed::new(format, &weights, INPUTS, None));
    assert_eq!(bits(&split.product(&input)), bits(&whole.product(&input)));
}

#[test]
fn bounds_lie_eight_deviations_above_the_products() {
    let (packed, input) = (Packed::new(Encoding::Q8Split, &uneven(1, OUTPUTS), INPUTS, None), uneven(2, 13));
    let bounds_for = |sign: f32| {
        let input: Vec<f32> = input.iter().map(|value| value * sign).collect();
        on_every_cpu(|cpu| {
            let mut bounds = vec![f32::NAN; 13 * OUTPUTS];
            cpu.screen(&packed.matrix(), &input, &mut bounds);
            bounds
        })
    };
    // Negating the input negates the coarse product and keeps the margin, which tells the two apart.
    let (bounds, mirrored, products) = (bounds_for(1.0), bounds_for(-1.0), packed.product(&input));
    let deviations = (0..products.len()).map(|at| {
        let margin = (bounds[at] + mirrored[at]) / 2.0;
        8.0 * (bounds[at] - margin - products[at]) / margin
    });
    let variance = deviations.clone().map(|deviation| deviation.powi(2)).sum::<f32>() / products.len() as f32;
    assert!((0.9..1.1).contains(&variance), "{variance}");
    assert!(deviations.map(f32::abs).fold(0.0, f32::max) < 5.0);
}

#[test]
fn refining_gives_the_bits_of_the_product() {
    let (packed, input) = (Packed::new(Encoding::Q8Split, &uneven(1, OUTPUTS), INPUTS, None), uneven(2, 1));
    let refined = on_every_cpu(|cpu| {
        let (mut refiner, mut outputs) =
            (Refiner::new(cpu.instruction_set(), packed.matrix(), &input), vec![0.0; OUTPUTS]);
        for (panel, outputs) in outputs.chunks_mut(PANEL_OUTPUTS).enumerate().rev() {
            refiner.refine(panel, outputs);
        }
        outputs
    });
    assert_eq!(bits(&refined), bits(&packed.product(&input)));
}

#[test]
#[should_panic(expected = "cannot be screened")]
fn a_matrix_with_a_padded_group_is_not_screened() {
    let packed = Packed::new(Encoding::Q8Split, &random(1, 2 * (GROUP + 1)), GROUP + 1, None);
    let mut cpu = Cpu::new(InstructionSet::SCALAR, 1).unwrap();
    cpu.screen(&packed.matrix(), &random(2, GROUP + 1), &mut [0.0; 2]);
}
