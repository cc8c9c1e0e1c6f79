//! Finding the greatest outputs of a split matrix while reading only half of it.
//!
//! The high four bits of the weights give each product to within a known spread, and so a bound on
//! it. The low four bits are then read only for the few panels whose bounds could matter.

use crate::{
    Cpu, Encoding, Epilogue, InstructionSet, Matrix, MatrixShape, PANEL_OUTPUTS,
    isa::lanes::{self, LANES},
    isa::{Isa, with_isa},
    matmul::Product,
    matmul::block::{Coarse, Codes, Scaled, Split},
    matmul::quantize::{GROUP, Group, groups_in, quantize_tile},
    matmul::tile::quantized_tile,
};

/// A bound lies this many standard deviations above the coarse product. If the low bits are
/// independent of the input, the true product passes it less than once in 10^14. They are not where
/// one weight is nearly all of its group and meets an input that is nearly all of its row.
const DEVIATIONS: f32 = 8.0;
/// Of a weight's distance from its coarse level, which is any of -8 to 7.
const REMAINDER_MEAN_SQUARE: f32 = 21.5;

impl<F: Into<Encoding> + Copy> MatrixShape<F> {
    /// Whether bounds would hold if this matrix were split. The rotation repeats the weights of a
    /// group that is mostly padding, so its low bits are not independent.
    pub fn can_be_screened(&self) -> bool {
        self.format.into() != Encoding::F32 && self.inputs.is_multiple_of(GROUP) && !self.bias
    }
}

impl MatrixShape<Encoding> {
    fn assert_screened(&self) {
        assert!(self.format == Encoding::Q8Split && self.can_be_screened(), "{self:?} cannot be screened");
    }
}

impl Cpu {
    /// Like [`Self::matmul`], but each output is an upper bound, which a [`Refiner`] makes exact.
    pub fn screen(&mut self, matrix: &Matrix, input: &[f32], bounds: &mut [f32]) {
        matrix.shape.assert_screened();
        let Some(product) = Product::new(matrix, input, Epilogue::Store, bounds) else { return };
        let squares = squared_spreads(matrix, input);
        let (pool, scratch) = (&mut self.pool, &mut self.quantized_rows);
        with_isa!(self.set, |isa| product.run_quantized::<_, Coarse>(
            isa,
            pool,
            input,
            scratch,
            Some(&squares)
        ));
    }
}

/// For each group of each row, the square of the margin that it needs at a weight scale of one.
fn squared_spreads(matrix: &Matrix, input: &[f32]) -> Vec<f32> {
    let groups = input.chunks(matrix.shape.inputs).flat_map(|row| row.chunks(GROUP).zip(matrix.input_scales));
    let energy = |(values, scales): (&[f32], &[f32; GROUP])| {
        // The rotation multiplies the energy by the group's size.
        GROUP as f32 * values.iter().zip(scales).map(|(value, scale)| (value * scale).powi(2)).sum::<f32>()
    };
    groups.map(|group| DEVIATIONS * DEVIATIONS * REMAINDER_MEAN_SQUARE * energy(group)).collect()
}

/// Turns one row's coarse products for a panel into bounds.
#[inline(always)]
pub(crate) fn add_margins<I: Isa>(
    isa: I,
    blocks: impl Iterator<Item = impl Scaled>,
    squared_spreads: &[f32],
    sums: &mut [I::Lanes; 2],
) {
    let mut squares = [isa.splat(0.0); 2];
    for (block, &spread) in blocks.zip(squared_spreads) {
        for half in 0..2 {
            let scales = isa.load_f16(&block.scales()[half]);
            squares[half] = isa.mul_add(isa.mul(scales, scales), isa.splat(spread), squares[half]);
        }
    }
    for half in 0..2 {
        sums[half] = isa.add(sums[half], isa.sqrt(squares[half]));
    }
}

/// One row of input, ready to be multiplied by single panels of a split matrix.
pub struct Refiner<'a> {
    set: InstructionSet,
    matrix: Matrix<'a>,
    quantized: Vec<Group>,
}

impl<'a> Refiner<'a> {
    pub fn new(set: InstructionSet, matrix: Matrix<'a>, row: &[f32]) -> Self {
        matrix.shape.assert_screened();
        assert_eq!(row.len(), matrix.shape.inputs);
        let mut refiner = Self { set, matrix, quantized: Vec::new() };
        with_isa!(set, |isa| refiner.quantize(isa, row));
        refiner
    }

    /// Writes the bits that [`Cpu::matmul`] gives for one panel's outputs.
    pub fn refine(&mut self, panel: usize, outputs: &mut [f32]) {
        assert_eq!(outputs.len(), PANEL_OUTPUTS.min(self.matrix.shape.outputs - panel * PANEL_OUTPUTS));
        with_isa!(self.set, |isa| self.multiply(isa, panel, outputs));
    }

    #[inline(always)]
    fn quantize<I: Isa>(&mut self, isa: I, row: &[f32]) {
        quantize_tile(isa, &self.matrix, row, groups_in(&mut self.quantized, self.matrix.shape.groups()));
    }

    #[inline(always)]
    fn multiply<I: Isa>(&mut self, isa: I, panel: usize, outputs: &mut [f32]) {
        let groups = groups_in(&mut self.quantized, self.matrix.shape.groups());
        let [sums] = quantized_tile(isa, Split::panel(&self.matrix, panel), groups.as_chunks::<1>().0, || ());
        for (sum, outputs) in sums.into_iter().zip(outputs.chunks_mut(LANES)) {
            lanes::store_trimmed(isa, sum, outputs);
        }
    }
}
