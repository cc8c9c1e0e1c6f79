//! Turns f32 weights into a packed matrix, a slice of outputs at a time.

use std::io::{self, Write};

use bytemuck::{Pod, cast_slice, zeroed_vec};

use crate::{
    Cpu, InputMoments,
    isa::lanes::{Floats, LANES},
    isa::{Isa, with_isa},
    matmul::block::{Block4, Block6, Block8, Remainders},
    matmul::feedback::Feedback,
    matmul::grid::{Grid, TRIES, fit},
    matmul::matrix::{Encoding, MatrixShape, PANEL_OUTPUTS},
    matmul::quantize::{GROUP, rotated},
};

/// How far a channel's balance may stray from the typical one, so that a dead channel does no harm.
const BALANCE_LIMIT: f64 = 16.0;

/// The sum of squares of each input's weights.
pub struct ColumnEnergy {
    sums: Vec<f32>,
    outputs: usize,
}

impl ColumnEnergy {
    pub fn new(inputs: usize) -> Self {
        Self { sums: vec![0.0; inputs], outputs: 0 }
    }

    pub fn add(&mut self, rows: &[f32]) {
        for row in rows.chunks_exact(self.sums.len()) {
            self.sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += weight * weight);
            self.outputs += 1;
        }
    }

    /// What to multiply each input's weights by, and divide the input by.
    ///
    /// Rounding error grows with the product of a group's input and weight lengths, which is least
    /// when each channel is as large on one side as on the other. Where the weights' own rounding outweighs the
    /// inputs', and `has_feedback`, it pays to go only half as far from weights that are all equally large.
    fn balance(&self, input_sizes: Option<&[f32]>, has_feedback: bool) -> Vec<f64> {
        let root_mean = |&sum: &f32| (f64::from(sum) / self.outputs as f64).sqrt() + 1e-12;
        let sizes: Vec<f64> = self.sums.iter().map(root_mean).collect();
        let ideal = input_sizes.map_or(vec![1.0; sizes.len()], |inputs| {
            let inputs: Vec<f64> = inputs.iter().copied().map(f64::from).collect();
            // An input that was quiet when it was measured may not always be.
            let floor = median(&inputs) / 2.0 + 1e-12;
            let factor = |(input, size): (&f64, &f64)| match ((input + floor) / size).sqrt() {
                even if has_feedback => (even / size).sqrt(),
                even => even,
            };
            inputs.iter().zip(&sizes).map(factor).collect()
        });
        let typical = median(&ideal);
        let limited =
            ideal.iter().map(|factor| factor.clamp(typical / BALANCE_LIMIT, typical * BALANCE_LIMIT));
        // Balanced weights have a mean square of one, which keeps the f16 scales in their normal range.
        let energy: f64 = limited.clone().zip(sizes).map(|(factor, size)| (factor * size).powi(2)).sum();
        limited.map(|factor| factor / (energy / ideal.len() as f64).sqrt()).collect()
    }
}

pub(crate) fn median(values: &[f64]) -> f64 {
    *values.to_vec().select_nth_unstable_by(values.len() / 2, f64::total_cmp).1
}

/// The packed matrix is `head()`, then `panels()` of every slice in order, then `write_tail()`.
pub struct MatrixPacker {
    shape: MatrixShape<Encoding>,
    weight_scales: Vec<[f32; GROUP]>,
    /// How many scales are tried for each group.
    tries: usize,
    feedback: Option<Feedback>,
    /// Of a split matrix, which stores them after all of its panels.
    remainders: Vec<Remainders>,
    outputs_left: usize,
}

impl MatrixPacker {
    /// Packs quickly, with more rounding error than there need be. For f32 there is none.
    pub fn plain(shape: MatrixShape<impl Into<Encoding> + Copy>) -> Self {
        let shape = shape.encoded();
        let groups = if shape.format == Encoding::F32 { 0 } else { shape.groups() };
        Self {
            shape,
            weight_scales: vec![[1.0; GROUP]; groups],
            tries: 1,
            feedback: None,
            remainders: Vec::new(),
            outputs_left: shape.outputs,
        }
    }

    /// `energy` has seen all the weights, and `input_sizes` are the inputs' typical magnitudes.
    pub fn balanced(
        shape: MatrixShape<impl Into<Encoding> + Copy>,
        energy: &ColumnEnergy,
        input_sizes: Option<&[f32]>,
    ) -> Self {
        Self::scaled(shape.encoded(), energy, input_sizes, false)
    }

    /// The same, but later weights make up for the rounding of earlier ones, as far as the inputs are correlated.
    pub fn with_feedback(
        cpu: &mut Cpu,
        shape: MatrixShape<Encoding>,
        energy: &ColumnEnergy,
        input_sizes: Option<&[f32]>,
        moments: InputMoments,
    ) -> Self {
        assert!(shape.format != Encoding::F32 && moments.inputs == shape.inputs);
        let packer = Self::scaled(shape, energy, input_sizes, true);
        Self { feedback: Feedback::new(cpu, moments, &packer.weight_scales), ..packer }
    }

    fn scaled(
        shape: MatrixShape<Encoding>,
        energy: &ColumnEnergy,
        input_sizes: Option<&[f32]>,
        has_feedback: bool,
    ) -> Self {
        assert!(
            energy.sums.len() == shape.inputs && input_sizes.is_none_or(|sizes| sizes.len() == shape.inputs)
        );
        let mut packer = Self { tries: TRIES, ..Self::plain(shape) };
        for (scale, factor) in
            packer.weight_scales.as_flattened_mut().iter_mut().zip(energy.balance(input_sizes, has_feedback))
        {
            *scale = factor as f32;
        }
        packer
    }

    pub fn head(&self) -> Vec<u8> {
        // The two rotations together multiply by the group size.
        let input_scales = self.weight_scales.as_flattened().iter().map(|scale| 1.0 / (scale * GROUP as f32));
        input_scales.flat_map(f32::to_le_bytes).collect()
    }

    /// `rows` has an output's weights in each row. Only the last slice may end within a panel.
    pub fn panels(&mut self, cpu: &mut Cpu, rows: &[f32]) -> Vec<u8> {
        let outputs = rows.len() / self.shape.inputs;
        assert_eq!(rows.len(), outputs * self.shape.inputs);
        assert!(
            outputs == self.outputs_left
                || outputs < self.outputs_left && outputs.is_multiple_of(PANEL_OUTPUTS)
        );
        self.outputs_left -= outputs;
        match self.shape.format {
            Encoding::Q8 => cast_slice(&self.blocks::<Block8>(cpu, rows)).to_vec(),
            Encoding::Q6 => cast_slice(&self.blocks::<Block6>(cpu, rows)).to_vec(),
            Encoding::Q4 => cast_slice(&self.blocks::<Block4>(cpu, rows)).to_vec(),
            Encoding::Q8Split => {
                let (high, low): (Vec<_>, Vec<_>) = self.blocks(cpu, rows).iter().map(Block8::split).unzip();
                self.remainders.extend(low);
                cast_slice(&high).to_vec()
            }
            Encoding::F32 => {
                let transpose = |rows: &[f32], panel: &mut [Floats]| self.transpose(rows, panel);
                cast_slice(&self.each_panel(cpu, rows, 2 * self.shape.inputs, transpose)).to_vec()
            }
        }
    }

    /// `bias` is empty for a matrix that has none.
    pub fn write_tail(self, bias: &[f32], out: &mut dyn Write) -> io::Result<()> {
        assert_eq!(self.outputs_left, 0);
        assert_eq!(bias.len(), if self.shape.bias { self.shape.outputs } else { 0 });
        let padding = vec![0.0f32; bias.len().next_multiple_of(PANEL_OUTPUTS) - bias.len()];
        let parts = [cast_slice(&self.remainders), cast_slice(bias), cast_slice(&padding)];
        parts.into_iter().try_for_each(|bytes| out.write_all(bytes))
    }

    fn blocks<B: Grid>(&self, cpu: &mut Cpu, rows: &[f32]) -> Vec<B> {
        if let Some(feedback) = &self.feedback {
            return feedback.round(cpu, rows, self.shape.inputs, &self.weight_scales);
        }
        let set = cpu.set;
        self.each_panel(cpu, rows, self.shape.groups(), |rows, panel| {
            with_isa!(set, |isa| self.quantize(isa, rows, panel));
        })
    }

    /// Has `fill` turn each panel's rows into `len` items, which start as zeros.
    fn each_panel<T: Pod + Send>(
        &self,
        cpu: &mut Cpu,
        rows: &[f32],
        len: usize,
        fill: impl Fn(&[f32], &mut [T]) + Sync,
    ) -> Vec<T> {
        let sources: Vec<&[f32]> = rows.chunks(PANEL_OUTPUTS * self.shape.inputs).collect();
        let mut items = zeroed_vec(sources.len() * len);
        cpu.pool.for_each_chunk(&mut items, len, |index, panel| fill(sources[index], panel));
        items
    }

    fn transpose(&self, rows: &[f32], panel: &mut [Floats]) {
        let inputs = self.shape.inputs;
        for (output, row) in rows.chunks(inputs).enumerate() {
            for (vector, weight) in panel[output / LANES * inputs..].iter_mut().zip(row) {
                vector[output % LANES] = *weight;
            }
        }
    }

    #[inline(always)]
    fn quantize<I: Isa, B: Grid>(&self, isa: I, rows: &[f32], panel: &mut [B]) {
        for (output, row) in rows.chunks(self.shape.inputs).enumerate() {
            for ((block, weights), scales) in panel.iter_mut().zip(row.chunks(GROUP)).zip(&self.weight_scales)
            {
                let (scale, levels) = fit::<B>(&rotated(isa, weights, scales), self.tries);
                block.set(output, scale, &levels);
            }
        }
    }
}

/// Orders the rows of a gate and an up projection so that each panel holds 16 of both.
pub fn interleave_gated(gate: &[f32], up: &[f32], inputs: usize) -> Vec<f32> {
    assert_eq!(gate.len(), up.len());
    let half_panel = LANES * inputs;
    let mut rows = Vec::with_capacity(2 * gate.len().next_multiple_of(half_panel));
    for half in gate.chunks(half_panel).zip(up.chunks(half_panel)).flat_map(<[_; 2]>::from) {
        rows.extend_from_slice(half);
        rows.resize(rows.len().next_multiple_of(half_panel), 0.0);
    }
    rows
}
