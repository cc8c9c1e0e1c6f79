//! Rows of activations times a packed matrix. A task is one panel of 32 outputs, for all the rows.

use bytemuck::Zeroable;

use crate::{
    Cpu,
    isa::{Isa, enabled, with_isa},
    lanes::{self, Floats, LANES},
    matrix::{Block, Format, Matrix, MatrixShape, PANEL_OUTPUTS},
    pool::Disjoint,
    quantize::{GROUP, Group, quantize},
    tile::{TILE_ROWS, accumulate, with_rows},
};

const CACHE_LINE: usize = 64;
/// How far ahead a single pass over the weights prefetches. Measured on Zen 4.
const STREAM_AHEAD_BYTES: usize = 4096;

/// What happens to the products on their way out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Store,
    /// Added to what is there: a residual connection.
    Add,
    /// `activation(gate) * up`, for a matrix ordered by [`crate::interleave_gated`].
    Gated(Activation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Silu,
    GeluTanh,
}

impl Activation {
    /// Both are `x` times a sigmoid.
    #[inline(always)]
    fn apply<I: Isa>(self, isa: I, x: I::Lanes) -> I::Lanes {
        const GELU: f32 = -2.0 * 0.797_884_6;
        let slope = match self {
            Self::Silu => isa.splat(-1.0),
            Self::GeluTanh => isa.mul_add(isa.mul(x, x), isa.splat(GELU * 0.044_715), isa.splat(GELU)),
        };
        let odds = lanes::exp(isa, isa.min(isa.splat(80.0), isa.mul(x, slope)));
        isa.div(x, isa.add(isa.splat(1.0), odds))
    }
}

impl Cpu {
    /// Multiplies each row of `input` by the matrix, into the same row of `output`.
    pub fn matmul(&mut self, matrix: &Matrix, input: &[f32], mode: Output, output: &mut [f32]) {
        let MatrixShape { inputs, outputs, format, .. } = matrix.shape;
        let rows = input.len() / inputs;
        let width = output.len().checked_div(rows).unwrap_or(0);
        assert!(input.len() == rows * inputs && output.len() == rows * width, "ragged rows");
        if rows == 0 {
            return;
        }
        let gated = matches!(mode, Output::Gated(_));
        assert_eq!(outputs, if gated { MatrixShape::gated_outputs(width) } else { width });

        if format != Format::F32 {
            self.quantize_rows(matrix, input);
        }
        let (set, quantized) = (self.set, &self.quantized_rows);
        let product = Product { matrix, rows, mode, width, output: Disjoint::new(output) };
        self.pool.run(matrix.shape.panels(), &|panel| match format {
            Format::Q8 => with_isa!(set, |isa| product.quantized_panel::<_, 2>(isa, panel, quantized)),
            Format::Q4 => with_isa!(set, |isa| product.quantized_panel::<_, 1>(isa, panel, quantized)),
            Format::F32 => with_isa!(set, |isa| product.float_panel(isa, panel, input)),
        });
    }

    /// Stores the rows a tile at a time, and within a tile group by group, as `dot` reads them.
    fn quantize_rows(&mut self, matrix: &Matrix, input: &[f32]) {
        fn dot_rows<I: Isa>(_: I) -> usize {
            I::DOT_ROWS
        }
        let (set, inputs, groups) = (self.set, matrix.shape.inputs, matrix.shape.groups());
        let (tile_rows, needed) = (with_isa!(set, |isa| dot_rows(isa)), input.len() / inputs * groups);
        if self.quantized_rows.len() < needed {
            self.quantized_rows.resize(needed, Group::zeroed());
        }
        self.pool.for_each_chunk(&mut self.quantized_rows[..needed], tile_rows * groups, |index, tile| {
            let rows = tile.len() / groups;
            with_isa!(set, |isa| {
                for (row, values) in input[index * tile_rows * inputs..].chunks(inputs).take(rows).enumerate()
                {
                    for (group, (values, scales)) in values.chunks(GROUP).zip(matrix.input_scales).enumerate()
                    {
                        tile[group * rows + row] = quantize(isa, values, scales);
                    }
                }
            });
        });
    }
}

struct Product<'a> {
    matrix: &'a Matrix<'a>,
    rows: usize,
    mode: Output,
    width: usize,
    output: Disjoint<'a, f32>,
}

impl Product<'_> {
    #[inline(always)]
    fn quantized_panel<I: Isa, const PLANES: usize>(&self, isa: I, panel: usize, quantized: &[Group]) {
        let blocks = self.matrix.panel::<Block<PLANES>>(panel);
        let mut prefetch = Prefetch::new(blocks, self.rows.div_ceil(I::DOT_ROWS));
        let tiles = quantized[..self.rows * blocks.len()].chunks(I::DOT_ROWS * blocks.len());
        for (first_row, tile) in (0..self.rows).step_by(I::DOT_ROWS).zip(tiles) {
            with_rows!(I::DOT_ROWS.min(self.rows - first_row), |ROWS| enabled!(isa, {
                let sums = quantized_tile::<I, ROWS, PLANES>(isa, blocks, tile.as_chunks().0, &mut prefetch);
                self.write(isa, panel, first_row, &sums);
            }));
        }
    }

    #[inline(always)]
    fn float_panel<I: Isa>(&self, isa: I, panel: usize, input: &[f32]) {
        let inputs = self.matrix.shape.inputs;
        let halves = self.matrix.panel::<Floats>(panel).split_at(inputs).into();
        for (first_row, tile) in (0..self.rows).step_by(TILE_ROWS).zip(input.chunks(TILE_ROWS * inputs)) {
            let ahead = (first_row == 0).then_some(STREAM_AHEAD_BYTES as isize);
            with_rows!(tile.len() / inputs, |ROWS| enabled!(isa, {
                let rows = std::array::from_fn(|row| &tile[row * inputs..]);
                self.write(isa, panel, first_row, &float_tile::<I, ROWS>(isa, halves, rows, ahead));
            }));
        }
    }

    #[inline(always)]
    fn write<I: Isa>(&self, isa: I, panel: usize, first_row: usize, sums: &[[I::Lanes; 2]]) {
        let panel_width = if matches!(self.mode, Output::Gated(_)) { LANES } else { PANEL_OUTPUTS };
        let columns = panel * panel_width..self.width.min((panel + 1) * panel_width);
        for (row, &(mut sums)) in (first_row..).zip(sums) {
            if let Some(bias) = self.matrix.bias.get(panel) {
                sums = [isa.add(sums[0], isa.load(&bias[0])), isa.add(sums[1], isa.load(&bias[1]))];
            }
            // SAFETY: these columns belong to this panel, which one task computes, and no two
            // slices of them are alive at once.
            let output = unsafe { self.output.slice(row * self.width + columns.start, columns.len()) };
            for (half, output) in output.chunks_mut(LANES).enumerate() {
                let values = match self.mode {
                    Output::Store => sums[half],
                    Output::Add => isa.add(sums[half], lanes::load_padded(isa, output, 0.0)),
                    Output::Gated(activation) => isa.mul(activation.apply(isa, sums[0]), sums[1]),
                };
                lanes::store_trimmed(isa, values, output);
            }
        }
    }
}

#[inline(always)]
fn quantized_tile<I: Isa, const ROWS: usize, const PLANES: usize>(
    isa: I,
    blocks: &[Block<PLANES>],
    groups: &[[Group; ROWS]],
    prefetch: &mut Prefetch,
) -> [[I::Lanes; 2]; ROWS] {
    let mut sums = [[isa.splat(0.0); 2]; ROWS];
    for (block, rows) in blocks.iter().zip(groups) {
        prefetch.step(isa);
        let products = isa.dot(block, rows);
        for half in 0..2 {
            let weight_scales = isa.load_f16(&block.scales[half]);
            for row in 0..ROWS {
                let scales = isa.mul(weight_scales, isa.splat(rows[row].scale));
                sums[row][half] = isa.mul_add(products[row][half], scales, sums[row][half]);
            }
        }
    }
    sums
}

#[inline(always)]
fn float_tile<I: Isa, const ROWS: usize>(
    isa: I,
    halves: [&[Floats]; 2],
    rows: [&[f32]; ROWS],
    ahead: Option<isize>,
) -> [[I::Lanes; 2]; ROWS] {
    let mut sums = [[isa.splat(0.0); 2]; ROWS];
    if 2 * ROWS <= I::ACCUMULATORS {
        accumulate(isa, &mut sums, rows, halves, ahead);
        return sums;
    }
    for half in 0..2 {
        let mut half_sums = [[isa.splat(0.0)]; ROWS];
        accumulate(isa, &mut half_sums, rows, [halves[half]], ahead);
        for row in 0..ROWS {
            sums[row][half] = half_sums[row][0];
        }
    }
    sums
}

/// Fetches the weights that come next, evenly over the work on one panel.
struct Prefetch {
    next: *const u8,
    lines_per_block: usize,
}

impl Prefetch {
    #[inline(always)]
    fn new<T>(panel: &[T], passes: usize) -> Self {
        let distance = if passes == 1 { STREAM_AHEAD_BYTES } else { size_of_val(panel) };
        let next = panel.as_ptr().cast::<u8>().wrapping_add(distance);
        Self { next, lines_per_block: (size_of::<T>() / CACHE_LINE).div_ceil(passes) }
    }

    #[inline(always)]
    fn step<I: Isa>(&mut self, isa: I) {
        for _ in 0..self.lines_per_block {
            isa.prefetch(self.next);
            self.next = self.next.wrapping_add(CACHE_LINE);
        }
    }
}
