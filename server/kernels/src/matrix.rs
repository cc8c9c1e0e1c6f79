//! How a weight matrix lies in memory. The layout is the same for every instruction set.
//!
//! A matrix is its input scales (unless it is f32), then its panels, then its bias if it has one.
//! A panel holds all the weights of 32 outputs, with each lane of a vector serving one output.

use bytemuck::{Pod, Zeroable, cast_slice};
use half::f16;

use crate::{
    Cpu,
    isa::{Isa, with_isa},
    lanes::{self, Floats, LANES},
    quantize::{GROUP, rotate},
};

pub const PANEL_OUTPUTS: usize = 2 * LANES;
/// Integer dot-product instructions take four neighbouring inputs to a lane.
pub(crate) const QUADS: usize = GROUP / 4;

/// What a 4-bit code stands for. Rotated weights are close to normal, and these are the
/// least-squares (Lloyd-Max) levels for a normal distribution.
pub(crate) const Q4_LEVELS: [i8; 16] =
    [-127, -96, -75, -58, -44, -31, -18, -6, 6, 18, 31, 44, 58, 75, 96, 127];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// 8.25 bits a weight.
    Q8,
    /// 4.25 bits a weight.
    Q4,
    F32,
}

/// The weights of 32 outputs for one group of inputs, with one scale for each output.
///
/// A plane is 16 lanes of four bytes. Q8 has a plane for each half of the outputs. Q4 has one
/// plane, whose low nibbles serve the first half and whose high nibbles serve the second.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Block<const PLANES: usize> {
    pub scales: [[f16; LANES]; 2],
    pub codes: [[[u8; 64]; PLANES]; QUADS],
}

// SAFETY: both fields are arrays of plain numbers, of even size, so there is no padding.
unsafe impl<const PLANES: usize> Zeroable for Block<PLANES> {}
// SAFETY: as above, and every bit pattern is a valid f16 or u8.
unsafe impl<const PLANES: usize> Pod for Block<PLANES> {}

impl<const PLANES: usize> Block<PLANES> {
    /// The integer weights of one of the 32 outputs.
    pub fn weights(&self, output: usize) -> [i8; GROUP] {
        let (half, lane) = (output / LANES, output % LANES);
        std::array::from_fn(|input| {
            let code = self.codes[input / 4][half % PLANES][lane * 4 + input % 4];
            if PLANES == 2 { code as i8 } else { Q4_LEVELS[usize::from(code >> (4 * half) & 15)] }
        })
    }

    /// Fills in one output of a zeroed block.
    #[inline(always)]
    pub fn set(&mut self, output: usize, scale: f16, codes: &[u8; GROUP]) {
        let (half, lane) = (output / LANES, output % LANES);
        self.scales[half][lane] = scale;
        let shift = if PLANES == 2 { 0 } else { 4 * half };
        for (input, code) in codes.iter().enumerate() {
            self.codes[input / 4][half % PLANES][lane * 4 + input % 4] |= code << shift;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixShape {
    pub outputs: usize,
    pub inputs: usize,
    pub format: Format,
    pub bias: bool,
}

impl MatrixShape {
    /// The packed size, always a whole number of cache lines.
    pub fn bytes(&self) -> usize {
        let bias_bytes = usize::from(self.bias) * PANEL_OUTPUTS * size_of::<f32>();
        self.scale_bytes() + self.panels() * (self.panel_bytes() + bias_bytes)
    }

    /// The outputs of a matrix that [`crate::interleave_gated`] makes from two of `width` each.
    pub fn gated_outputs(width: usize) -> usize {
        width.div_ceil(LANES) * PANEL_OUTPUTS
    }

    pub(crate) fn groups(&self) -> usize {
        self.inputs.div_ceil(GROUP)
    }

    pub(crate) fn panels(&self) -> usize {
        self.outputs.div_ceil(PANEL_OUTPUTS)
    }

    fn scale_bytes(&self) -> usize {
        if self.format == Format::F32 { 0 } else { self.groups() * GROUP * size_of::<f32>() }
    }

    pub(crate) fn panel_bytes(&self) -> usize {
        match self.format {
            Format::Q8 => self.groups() * size_of::<Block<2>>(),
            Format::Q4 => self.groups() * size_of::<Block<1>>(),
            Format::F32 => self.inputs * PANEL_OUTPUTS * size_of::<f32>(),
        }
    }
}

/// A view of a packed matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub(crate) shape: MatrixShape,
    /// What each input is multiplied by before it is rotated. The weights carry the inverse.
    pub(crate) input_scales: &'a [[f32; GROUP]],
    panels: &'a [u8],
    /// Empty without a bias.
    pub(crate) bias: &'a [[Floats; 2]],
}

impl<'a> Matrix<'a> {
    /// `bytes` must be what a [`crate::MatrixPacker`] of this shape wrote, aligned to four.
    pub fn new(shape: MatrixShape, bytes: &'a [u8]) -> Self {
        assert!(shape.inputs > 0 && shape.outputs > 0, "{shape:?} is empty");
        assert_eq!(bytes.len(), shape.bytes(), "wrong size for {shape:?}");
        let (scales, rest) = bytes.split_at(shape.scale_bytes());
        let (panels, bias) = rest.split_at(shape.panels() * shape.panel_bytes());
        Self { shape, input_scales: cast_slice(scales), panels, bias: cast_slice(bias) }
    }

    /// Blocks for a quantized matrix. For f32, a vector per input, for each half in turn.
    #[inline(always)]
    pub(crate) fn panel<T: Pod>(&self, index: usize) -> &'a [T] {
        let bytes = self.shape.panel_bytes();
        cast_slice(&self.panels[index * bytes..][..bytes])
    }

    #[inline(always)]
    fn restore_row<I: Isa, const PLANES: usize>(&self, isa: I, output: usize, row: &mut [f32]) {
        let (blocks, output) = (self.panel::<Block<PLANES>>(output / PANEL_OUTPUTS), output % PANEL_OUTPUTS);
        for ((block, scales), row) in blocks.iter().zip(self.input_scales).zip(row.chunks_mut(GROUP)) {
            let scale = block.scales[output / LANES][output % LANES].to_f32();
            let weights = rotate(isa, &block.weights(output).map(f32::from), &[scale; GROUP]);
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
                Format::Q8 => with_isa!(set, |isa| matrix.restore_row::<_, 2>(isa, output, row)),
                Format::Q4 => with_isa!(set, |isa| matrix.restore_row::<_, 1>(isa, output, row)),
                Format::F32 => {
                    let half = &matrix.panel::<Floats>(output / PANEL_OUTPUTS)[output / LANES % 2 * inputs..];
                    row.iter_mut().zip(half).for_each(|(value, weights)| *value = weights[output % LANES]);
                }
            }
        });
    }
}
