use tealight_kernels::*;

use crate::{assert_close, bits, every_cpu, on_every_cpu, random};

/// With each format's worst error, as a share of the two vectors' lengths over the root of their size.
const FORMATS: [(Encoding, f64); 5] = [
    (Encoding::Q8, 0.05),
    (Encoding::Q8Split, 0.05),
    (Encoding::Q6, 0.13),
    (Encoding::Q4, 0.5),
    (Encoding::F32, 1e-5),
];
const SHAPES: [(usize, usize); 6] = [(1, 1), (15, 7), (32, 64), (33, 65), (70, 200), (97, 129)];

pub struct Packed {
    shape: MatrixShape<Encoding>,
    pub words: Vec<u32>,
}

impl Packed {
    fn on(cpu: &mut Cpu, format: Encoding, weights: &[f32], inputs: usize, bias: Option<&[f32]>) -> Self {
        let shape = MatrixShape { outputs: weights.len() / inputs, inputs, format, bias: bias.is_some() };
        let mut energy = ColumnEnergy::new(inputs);
        energy.add(weights);
        Self::by(cpu, MatrixPacker::balanced(shape, &energy, None), shape, weights, bias)
    }

    pub fn by(
        cpu: &mut Cpu,
        mut packer: MatrixPacker,
        shape: MatrixShape<Encoding>,
        weights: &[f32],
        bias: Option<&[f32]>,
    ) -> Self {
        let mut bytes = [packer.head(), packer.panels(cpu, weights)].concat();
        packer.write_tail(bias.unwrap_or_default(), &mut bytes).unwrap();
        Self { shape, words: bytemuck::pod_collect_to_vec(&bytes) }
    }

    pub fn new(format: Encoding, weights: &[f32], inputs: usize, bias: Option<&[f32]>) -> Self {
        Self::on(&mut Cpu::new(InstructionSet::SCALAR, 1).unwrap(), format, weights, inputs, bias)
    }

    pub fn matrix(&self) -> Matrix<'_> {
        Matrix::new(self.shape, bytemuck::cast_slice(&self.words))
    }

    fn times(&self, input: &[f32], mode: impl Into<Epilogue> + Copy, start: &[f32]) -> Vec<f32> {
        on_every_cpu(|cpu| {
            let mut output = start.to_vec();
            cpu.matmul(&self.matrix(), input, mode, &mut output);
            output
        })
    }

    pub fn product(&self, input: &[f32]) -> Vec<f32> {
        self.times(
            input,
            Output::Store,
            &vec![f32::NAN; input.len() / self.shape.inputs * self.shape.outputs],
        )
    }
}

pub fn naive(weights: &[f32], input: &[f32], inputs: usize) -> Vec<f64> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
    input
        .chunks(inputs)
        .flat_map(|row| weights.chunks(inputs).map(move |weights| dot(row, weights)))
        .collect()
}

fn typical_product(weights: &[f32], input: &[f32], inputs: usize) -> f64 {
    let length = |row: &[f32]| row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    let longest = |rows: &[f32]| rows.chunks(inputs).map(length).fold(0.0, f64::max);
    longest(weights) * longest(input) / (inputs as f64).sqrt()
}

#[test]
fn products_match_on_odd_shapes() {
    for (format, error) in FORMATS {
        for (outputs, inputs) in SHAPES {
            let (weights, input) = (random(1, outputs * inputs), random(2, 13 * inputs));
            let found = Packed::new(format, &weights, inputs, None).product(&input);
            assert_close(
                &found,
                &naive(&weights, &input, inputs),
                error * typical_product(&weights, &input, inputs),
            );
        }
    }
}

/// So many rows have each panel unpacked beforehand.
#[test]
fn a_row_has_the_same_bits_in_a_long_prompt() {
    for (format, _) in FORMATS {
        let (packed, input) = (Packed::new(format, &random(1, 40 * 70), 70, None), random(2, 101 * 70));
        assert_eq!(bits(&packed.product(&input)[98 * 40..]), bits(&packed.product(&input[98 * 70..])));
    }
}

#[test]
fn a_row_has_the_same_bits_in_any_batch() {
    // Ten panels and a part: several braids, of unequal widths.
    const OUTPUTS: usize = 330;
    for (format, _) in FORMATS {
        let (packed, input) =
            (Packed::new(format, &random(1, OUTPUTS * 130), 130, None), random(2, 14 * 130));
        let whole = packed.product(&input);
        for rows in 1..14 {
            assert_eq!(
                bits(&packed.product(&input[(14 - rows) * 130..])),
                bits(&whole[(14 - rows) * OUTPUTS..])
            );
        }
    }
}

#[test]
fn extreme_values_keep_their_relative_accuracy() {
    // A lone spike rotates into 64 values at the limit of the grid, where 16-bit sums would saturate.
    let spike = |height: f32| (0..128).map(move |index| if index % 64 == 0 { height } else { 0.0 });
    let scaled = |scale: f32| random(3, 128).into_iter().map(move |value| value * scale);
    for (format, error) in FORMATS {
        for size in [1e-9, 1.0, 1e9] {
            let weights: Vec<f32> =
                spike(size).chain(spike(-size)).chain(scaled(size)).chain(scaled(0.0)).collect();
            let packed = Packed::new(format, &weights, 128, None);
            let inputs: [Vec<f32>; 6] = [
                spike(1.0).skip(63).chain(spike(0.0)).take(128).collect(),
                spike(3e4).collect(),
                spike(-1.0).collect(),
                scaled(1e-15).collect(),
                scaled(1e15).collect(),
                vec![0.0; 128],
            ];
            for input in inputs {
                let tolerance = 4.0 * error * typical_product(&weights, &input, 128);
                assert_close(&packed.product(&input), &naive(&weights, &input, 128), tolerance);
            }
        }
    }
}

#[test]
fn an_input_that_is_not_finite_spoils_its_own_row_only() {
    for (format, _) in FORMATS {
        let packed = Packed::new(format, &random(1, 20 * 70), 70, None);
        for (mut cpu, poison) in every_cpu().zip([f32::NAN, f32::INFINITY].into_iter().cycle()) {
            let (mut input, mut output) = (random(2, 2 * 70), [0.0; 2 * 20]);
            input[5] = poison;
            cpu.matmul(&packed.matrix(), &input, Output::Store, &mut output);
            assert!(output[..20].iter().all(|value| !value.is_finite()));
            assert!(output[20..].iter().all(|value| value.is_finite()));
        }
    }
}

#[test]
fn bias_and_residual_are_added() {
    for (format, _) in FORMATS {
        let (weights, bias, input, residual) =
            (random(1, 37 * 9), random(2, 37), random(3, 2 * 9), random(4, 2 * 37));
        let plain = Packed::new(format, &weights, 9, None).product(&input);
        let expected: Vec<f32> = (0..2 * 37).map(|at| plain[at] + bias[at % 37] + residual[at]).collect();
        assert_eq!(
            Packed::new(format, &weights, 9, Some(&bias)).times(&input, Output::Add, &residual),
            expected
        );
    }
}

#[test]
fn gates_apply_their_activation() {
    let silu = |x: f64| x / (1.0 + (-x).exp());
    let gelu =
        |x: f64| 0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh());
    for (activation, formula) in [(Activation::Silu, silu as fn(f64) -> f64), (Activation::GeluTanh, gelu)] {
        let gate: Vec<f32> =
            random(1, 17).iter().map(|gate| gate * 6.0).chain([0.0, 200.0, -200.0, -1e6]).collect();
        let up = random(2, 21);
        let packed = Packed::new(Encoding::F32, &interleave_gated(&gate, &up, 1), 1, None);
        let expected: Vec<f64> =
            gate.iter().zip(&up).map(|(&gate, &up)| formula(gate.into()) * f64::from(up)).collect();
        assert_close(&packed.times(&[1.0], Output::Gated(activation), &[0.0; 21]), &expected, 2e-5);
    }
}

#[test]
fn ungated_outputs_apply_their_nonlinearity() {
    let gelu = |x: f64| {
        let (step, density) = (x.clamp(-9.0, 9.0) / 4000.0, |t: f64| (-t * t / 2.0).exp());
        let area: f64 = (0..4000).map(|at| step * density((f64::from(at) + 0.5) * step)).sum();
        x * (0.5 + area / std::f64::consts::TAU.sqrt())
    };
    let inputs: Vec<f32> = (-70..70).map(|step| step as f32 / 10.0).chain([200.0, -200.0, -1e12]).collect();
    let packed = Packed::new(Encoding::F32, &inputs, 1, None);
    for (nonlinearity, formula) in [
        (Nonlinearity::Gelu, gelu as fn(f64) -> f64),
        (Nonlinearity::Relu, |x| x.max(0.0)),
        (Nonlinearity::Tanh, f64::tanh),
    ] {
        let found = packed.times(&[1.0], Epilogue::Activated(nonlinearity), &inputs);
        let errors = found.iter().zip(&inputs).map(|(&found, &x)| (f64::from(found) - formula(x.into()), x));
        let relative: Vec<f32> = errors.map(|(error, x)| error as f32 / x.abs().max(1.0)).collect();
        assert_close(&relative, &vec![0.0; inputs.len()], 5e-6);
    }
}

#[test]
fn lookup_returns_the_weights() {
    for (format, error) in FORMATS {
        let weights = random(1, 45 * 77);
        let packed = Packed::new(format, &weights, 77, None);
        let found = on_every_cpu(|cpu| {
            let mut rows = vec![0.0; 3 * 77];
            cpu.lookup(&packed.matrix(), &[44, 0, 17], &mut rows);
            rows
        });
        let expected = [44, 0, 17].iter().flat_map(|row| &weights[row * 77..][..77]);
        assert_close(&found, &expected.copied().map(f64::from).collect::<Vec<_>>(), error / 2.0);
    }
}

#[test]
fn every_cpu_packs_the_same_bytes() {
    for (format, _) in FORMATS {
        on_every_cpu(|cpu| {
            bytemuck::cast_vec(Packed::on(cpu, format, &random(1, 70 * 100), 100, None).words)
        });
    }
}

#[test]
fn any_bytes_are_safe_to_multiply() {
    for (format, _) in FORMATS {
        let mut packed = Packed::new(format, &random(1, 33 * 65), 65, None);
        packed.words.fill(0x8080_8080);
        assert_eq!(packed.product(&random(2, 7 * 65)).len(), 7 * 33);
    }
}

#[test]
#[should_panic = "assertion"]
fn an_output_of_the_wrong_size_is_refused() {
    Packed::new(Encoding::Q8, &random(1, 33 * 8), 8, None).times(&[0.0; 8], Output::Store, &[0.0; 32]);
}
