//! How a weight matrix lies in memory. The layout is the same for every instruction set.
//!
//! A matrix is its input scales (unless it is f32), its panels, their remainders (if it is split)
//! and its bias (if it has one).
//! A panel holds all the weights of 32 outputs, with each lane of a vector serving one output.

use bytemuck::{Pod, cast_slice};

use crate::{
    Cpu,
    isa::lanes::{self, Floats, LANES},
    isa::{Isa, with_isa},
    matmul::block::{Block4, Block6, Block8, Codes, Q4, Q6, Q8, QUADS, Remainders, Split},
    matmul::quantize::{GROUP, rotate},
};

pub const PANEL_OUTPUTS: usize = 2 * LANES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// 8.25 bits a weight.
    Q8,
    /// Q8 with the high and the low four bits of the weights stored apart, for [`Cpu::screen`].
    Q8Split,
    /// 6.25 bits a weight.
    Q6,
    /// 4.25 bits a weight.
    Q4,
    F32,
}

/// A closed set of [`Encoding`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Q8,
    Q8Split,
    Q4,
    F32,
}

impl From<Format> for Encoding {
    fn from(format: Format) -> Self {
        match format {
            Format::Q8 => Self::Q8,
            Format::Q8Split => Self::Q8Split,
            Format::Q4 => Self::Q4,
            Format::F32 => Self::F32,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixShape<F = Format> {
    pub outputs: usize,
    pub inputs: usize,
    pub format: F,
    pub bias: bool,
}

impl MatrixShape {
    /// The outputs of a matrix that [`crate::interleave_gated`] makes from two of `width` each.
    pub fn gated_outputs(width: usize) -> usize {
        width.div_ceil(LANES) * PANEL_OUTPUTS
    }
}

impl<F: Into<Encoding> + Copy> MatrixShape<F> {
    /// The packed size, always a whole number of cache lines.
    pub fn bytes(&self) -> usize {
        let (shape, bias_bytes) = (self.encoded(), usize::from(self.bias) * PANEL_OUTPUTS * size_of::<f32>());
        shape.scale_bytes() + shape.panels() * (shape.panel_bytes() + shape.remainder_bytes() + bias_bytes)
    }

    pub(crate) fn encoded(&self) -> MatrixShape<Encoding> {
        let Self { outputs, inputs, format, bias } = *self;
        MatrixShape { outputs, inputs, format: format.into(), bias }
    }
}

impl MatrixShape<Encoding> {
    pub(crate) fn groups(&self) -> usize {
        self.inputs.div_ceil(GROUP)
    }

    pub(crate) fn panels(&self) -> usize {
        self.outputs.div_ceil(PANEL_OUTPUTS)
    }

    fn scale_bytes(&self) -> usize {
        if self.format == Encoding::F32 { 0 } else { self.groups() * GROUP * size_of::<f32>() }
    }

    pub(crate) fn panel_bytes(&self) -> usize {
        match self.format {
            Encoding::Q8 => self.groups() * size_of::<Block8>(),
            Encoding::Q6 => self.groups() * size_of::<Block6>(),
            Encoding::Q4 | Encoding::Q8Split => self.groups() * size_of::<Block4>(),
            Encoding::F32 => self.inputs * PANEL_OUTPUTS * size_of::<f32>(),
        }
    }

    fn remainder_bytes(&self) -> usize {
        if self.format == Encoding::Q8Split { self.groups() * size_of::<Remainders>() } else { 0 }
    }
}

/// A view of a packed matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub(crate) shape: MatrixShape<Encoding>,
    /// What each input is multiplied by before it is rotated. The weights carry the inverse.
    pub(crate) input_scales: &'a [[f32; GROUP]],
    panels: &'a [u8],
    remainders: &'a [Remainders],
    /// Empty without a bias.
    pub(crate) bias: &'a [[Floats; 2]],
}

impl<'a> Matrix<'a> {
    /// `bytes` must be what a [`crate::MatrixPacker`] of this shape wrote, aligned to four.
    pub fn new(shape: MatrixShape<impl Into<Encoding> + Copy>, bytes: &'a [u8]) -> Self {
        let shape = shape.encoded();
        assert!(shape.inputs > 0 && shape.outputs > 0, "{shape:?} is empty");
        assert_eq!(bytes.len(), shape.bytes(), "wrong size for {shape:?}");
        let (scales, rest) = bytes.split_at(shape.scale_bytes());
        let (panels, rest) = rest.split_at(shape.panels() * shape.panel_bytes());
        let (remainders, bias) = rest.split_at(shape.panels() * shape.remainder_bytes());
        Self {
            shape,
            input_scales: cast_slice(scales),
            panels,
            remainders: cast_slice(remainders),
            bias: cast_slice(bias),
        }
    }

    /// Blocks for a quantized matrix. For f32, a vector per input, for each half in turn.
    #[inline(always)]
    pub(crate) fn panel<T: Pod>(&self, index: usize) -> &'a [T] {
        let bytes = self.shape.panel_bytes();
        cast_slice(&self.panels[index * bytes..][..bytes])
    }

    #[inline(always)]
    pub(crate) fn remainders(&self, panel: usize) -> &'a [Remainders] {
        &self.remainders[panel * self.shape.groups()..][..self.shape.groups()]
    }

    #[inline(always)]
    fn restore_row<I: Isa, C: Codes<'a>>(&self, isa: I, output: usize, row: &mut [f32]) {
        let (blocks, half, lane) =
            (C::panel(self, output / PANEL_OUTPUTS), output / LANES % 2, output % LANES);
        for ((block, scales), row) in blocks.zip(self.input_scales).zip(row.chunks_mut(GROUP)) {
            let mut codes = [[0; 4]; QUADS];
            for quad in 0..QUADS {
                codes[quad] = isa.to_bytes(block.weights(isa, quad, half)).as_chunks().0[lane];
            }
            let mut steps = [0.0; GROUP];
            for (step, code) in steps.iter_mut().zip(codes.as_flattened()) {
                *step = f32::from((code ^ I::SIGN_FLIP) as i8);
            }
            let weights = rotate(isa, &steps, &[block.scales()[half][lane].to_f32(); GROUP]);
            for ((weights, scales), row) in
                weights.iter().zip(scales.as_chunks().0).zip(row.chunks_mut(LANES))
            {
                lanes::store_trimmed(isa, isa.mul(*weights, isa.load(scales)), row);
            }
        }
    }
}

impl Cpu {
    /// Unpacks the weights of the given outputs, one to a row: an embedding lookup.
    pub fn lookup(&mut self, matrix: &Matrix, outputs: &[u32], rows: &mut [f32]) {
        let MatrixShape { inputs, format, .. } = matrix.shape;
        assert_eq!(rows.len(), outputs.len() * inputs);
        let set = self.set;
        self.pool.for_each_chunk(rows, inputs, |index, row| {
            let output = outputs[index] as usize;
            assert!(output < matrix.shape.outputs, "there is no output {output}");
            match format {
                Encoding::Q8 => with_isa!(set, |isa| matrix.restore_row::<_, Q8>(isa, output, row)),
                Encoding::Q8Split => with_isa!(set, |isa| matrix.restore_row::<_, Split>(isa, output, row)),
                Encoding::Q6 => with_isa!(set, |isa| matrix.restore_row::<_, Q6>(isa, output, row)),
                Encoding::Q4 => with_isa!(set, |isa| matrix.restore_row::<_, Q4>(isa, output, row)),
                Encoding::F32 => {
                    let half = &matrix.panel::<Floats>(output / PANEL_OUTPUTS)[output / LANES % 2 * inputs..];
                    row.iter_mut().zip(half).for_each(|(value, weights)| *value = weights[output % LANES]);
                }
            }
        });
    }
}
