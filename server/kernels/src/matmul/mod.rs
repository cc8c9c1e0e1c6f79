//! Rows of activations times a packed matrix. A task is one panel of 32 outputs, or a braid of them, for
//! all the rows.

pub(crate) mod block;
mod braid;
pub(crate) mod epilogue;
mod feedback;
mod grid;
pub(crate) mod matrix;
pub(crate) mod moments;
pub(crate) mod pack;
pub(crate) mod quantize;
pub(crate) mod screen;
mod square;
pub(crate) mod tile;

use std::{array::from_fn, cell::Cell, iter::once, ops::Range};

use crate::{
    Cpu, Pool,
    isa::lanes::{self, Floats, LANES},
    isa::{Isa, enabled, with_isa},
    matmul::block::{Block8, Codes, Q4, Q6, Q8, Scaled, Split, Staged},
    matmul::braid::{Braid, Braids},
    matmul::epilogue::Epilogue,
    matmul::matrix::{Encoding, Matrix, MatrixShape, PANEL_OUTPUTS},
    matmul::quantize::{Group, groups_in, quantize_tile},
    matmul::screen::add_margins,
    matmul::tile::{Columns, TILE_ROWS, products, quantized_tile, with_rows},
    system::disjoint::Disjoint,
    system::prefetch::{CACHE_LINE, Prefetcher, prefetch},
};

/// With fewer, unpacking a panel apart from its arithmetic costs more than it saves: a sixth at 16 rows, on Zen 3.
const LEAST_STAGED_ROWS: usize = 96;

thread_local! {
    /// The panel that a thread is multiplying by many rows, unpacked once for all of them.
    static STAGE: Cell<Vec<Block8>> = const { Cell::new(Vec::new()) };
}

impl Cpu {
    /// Names the matrix that comes after the next [`Self::matmul`]. Threads that have to wait for
    /// one another meanwhile start to read it, which keeps memory busy between jobs.
    pub fn announce(&mut self, matrix: &Matrix) {
        self.pool.announce(
            matrix.panel::<u8>(0).as_ptr().addr(),
            matrix.shape.panel_bytes(),
            matrix.shape.panels(),
        );
    }

    /// Multiplies each row of `input` by the matrix, into the same row of `output`.
    pub fn matmul(&mut self, matrix: &Matrix, input: &[f32], mode: impl Into<Epilogue>, output: &mut [f32]) {
        self.multiply(matrix, input, mode.into(), output);
    }

    /// It is not generic, so the kernels are compiled once, in this crate.
    fn multiply(&mut self, matrix: &Matrix, input: &[f32], mode: Epilogue, output: &mut [f32]) {
        let Some(product) = Product::new(matrix, input, mode, output) else { return };
        let (pool, scratch) = (&mut self.pool, &mut self.quantized_rows);
        with_isa!(self.set, |isa| match matrix.shape.format {
            Encoding::Q8 => product.run_quantized::<_, Q8>(isa, pool, input, scratch, None),
            Encoding::Q8Split => product.run_quantized::<_, Split>(isa, pool, input, scratch, None),
            Encoding::Q6 => product.run_quantized::<_, Q6>(isa, pool, input, scratch, None),
            Encoding::Q4 => product.run_quantized::<_, Q4>(isa, pool, input, scratch, None),
            Encoding::F32 =>
                pool.run(matrix.shape.panels(), move |panel| product.float_panel(isa, panel, input)),
        });
    }
}

pub(crate) struct Product<'a> {
    matrix: Matrix<'a>,
    rows: usize,
    mode: Epilogue,
    width: usize,
    output: Disjoint<'a, f32>,
}

impl<'a> Product<'a> {
    /// Checks the shapes. `None` if there are no rows.
    pub fn new(matrix: &Matrix<'a>, input: &[f32], mode: Epilogue, output: &'a mut [f32]) -> Option<Self> {
        let MatrixShape { inputs, outputs, .. } = matrix.shape;
        let rows = input.len() / inputs;
        let width = output.len().checked_div(rows).unwrap_or(0);
        assert!(input.len() == rows * inputs && output.len() == rows * width, "ragged rows");
        let gated = matches!(mode, Epilogue::Gated(_));
        assert!(rows == 0 || outputs == if gated { MatrixShape::gated_outputs(width) } else { width });
        (rows > 0).then(|| Self { matrix: *matrix, rows, mode, width, output: Disjoint::new(output) })
    }

    /// With `squared_spreads`, the products become bounds.
    pub fn run_quantized<I: Isa, C: Codes<'a>>(
        self,
        isa: I,
        pool: &mut Pool,
        input: &[f32],
        scratch: &mut Vec<Group>,
        squared_spreads: Option<&[f32]>,
    ) {
        let (matrix, groups) = (self.matrix, self.matrix.shape.groups());
        let quantized = groups_in(scratch, self.rows * groups);
        pool.for_each_chunk(quantized, I::DOT_ROWS * groups, move |index, tile| {
            let input = &input[index * I::DOT_ROWS * matrix.shape.inputs..];
            enabled!(isa, quantize_tile(isa, &matrix, input, tile));
        });
        let quantized = &*quantized;
        if self.rows <= I::DOT_ROWS {
            let braids = Braids::new(matrix.shape.panels(), pool.threads(), isa.braids());
            pool.run(braids.tasks(), move |task| {
                if let Some(braid) = braids.get(task) {
                    self.quantized_braid::<I, C>(isa, braid, quantized, squared_spreads);
                }
            });
        } else if self.rows < LEAST_STAGED_ROWS || I::SIGN_FLIP == 0 && matrix.shape.format == Encoding::Q8 {
            pool.run(matrix.shape.panels(), move |panel| {
                self.quantized_panel(isa, panel, || C::panel(&matrix, panel), quantized, squared_spreads);
            });
        } else {
            pool.run(matrix.shape.panels(), move |panel| {
                let mut stage = STAGE.take();
                let blocks = enabled!(isa, C::stage(isa, &matrix, panel, &mut stage));
                self.staged_panel(isa, panel, blocks, quantized, squared_spreads);
                STAGE.set(stage);
            });
        }
    }

    fn quantized_braid<I: Isa, C: Codes<'a>>(
        &self,
        isa: I,
        braid: Braid,
        quantized: &[Group],
        squared_spreads: Option<&[f32]>,
    ) {
        with_rows!(I::DOT_ROWS.min(self.rows), |ROWS| enabled!(isa, {
            let mut sums = braid.multiply::<I, C, ROWS>(isa, &self.matrix, quantized.as_chunks().0);
            for (panel, sums) in braid.panels().zip(&mut sums) {
                self.finish(isa, panel, || C::panel(&self.matrix, panel), 0, sums, squared_spreads);
            }
        }));
    }

    /// It is not generic over the encoding, so all share its code.
    fn staged_panel<I: Isa>(
        &self,
        isa: I,
        panel: usize,
        blocks: &[Block8],
        quantized: &[Group],
        squared_spreads: Option<&[f32]>,
    ) {
        self.quantized_panel(isa, panel, || blocks.iter().map(Staged), quantized, squared_spreads);
    }

    fn quantized_panel<I: Isa, B: Iterator<Item: Scaled>>(
        &self,
        isa: I,
        panel: usize,
        blocks: impl Fn() -> B + Copy,
        quantized: &[Group],
        squared_spreads: Option<&[f32]>,
    ) {
        let (bytes, groups) = (self.matrix.panel::<u8>(panel), self.matrix.shape.groups());
        // The next panel is fetched evenly over this one's passes.
        let (passes, next) = (self.rows.div_ceil(I::DOT_ROWS), bytes.as_ptr_range().end.addr());
        let lines = bytes.len().div_ceil(CACHE_LINE * groups * passes);
        let mut next_panel = Prefetcher(next..next + bytes.len());
        let tiles = quantized.chunks(I::DOT_ROWS * groups);
        for (first_row, tile) in (0..self.rows).step_by(I::DOT_ROWS).zip(tiles) {
            with_rows!(I::DOT_ROWS.min(self.rows - first_row), |ROWS| enabled!(isa, {
                self.prefetch_output(panel, first_row..first_row + ROWS);
                let mut sums =
                    quantized_tile(isa, blocks(), tile.as_chunks::<ROWS>().0, || next_panel.fetch(lines));
                self.finish(isa, panel, blocks, first_row, &mut sums, squared_spreads);
            }));
        }
    }

    #[inline(always)]
    fn finish<I: Isa, B: Iterator<Item: Scaled>>(
        &self,
        isa: I,
        panel: usize,
        blocks: impl Fn() -> B,
        first_row: usize,
        sums: &mut [[I::Lanes; 2]],
        squared_spreads: Option<&[f32]>,
    ) {
        if let Some(squares) = squared_spreads {
            for (row, sums) in (first_row..).zip(&mut *sums) {
                add_margins(isa, blocks(), &squares[row * self.matrix.shape.groups()..], sums);
            }
        }
        self.write(isa, panel, first_row, sums);
    }

    fn float_panel<I: Isa>(&self, isa: I, panel: usize, input: &[f32]) {
        let inputs = self.matrix.shape.inputs;
        let halves = self.matrix.panel::<Floats>(panel).split_at(inputs).into();
        for (first_row, tile) in (0..self.rows).step_by(TILE_ROWS).zip(input.chunks(TILE_ROWS * inputs)) {
            with_rows!(tile.len() / inputs, |ROWS| enabled!(isa, {
                let rows = from_fn(|row| &tile[row * inputs..]);
                self.write(isa, panel, first_row, &float_tile::<I, ROWS>(isa, halves, rows));
            }));
        }
    }

    #[inline(always)]
    fn columns(&self, panel: usize) -> Range<usize> {
        let panel_width = if matches!(self.mode, Epilogue::Gated(_)) { LANES } else { PANEL_OUTPUTS };
        panel * panel_width..self.width.min((panel + 1) * panel_width)
    }

    /// Rows lie too far apart for the hardware to foresee. This makes prefill 3% faster on Zen 4.
    #[inline(always)]
    fn prefetch_output(&self, panel: usize, rows: Range<usize>) {
        let Range { start, end } = self.columns(panel);
        for row in rows {
            prefetch(self.output.address(row * self.width + start));
            prefetch(self.output.address(row * self.width + end - 1));
        }
    }

    #[inline(always)]
    fn write<I: Isa>(&self, isa: I, panel: usize, first_row: usize, sums: &[[I::Lanes; 2]]) {
        let columns = self.columns(panel);
        for (row, &(mut sums)) in (first_row..).zip(sums) {
            if let Some(bias) = self.matrix.bias.get(panel) {
                sums = [isa.add(sums[0], isa.load(&bias[0])), isa.add(sums[1], isa.load(&bias[1]))];
            }
            // SAFETY: these columns belong to this panel, which one task computes, and no two
            // slices of them are alive at once.
            let output = unsafe { self.output.slice(row * self.width + columns.start, columns.len()) };
            for (half, output) in output.chunks_mut(LANES).enumerate() {
                let values = match self.mode {
                    Epilogue::Store => sums[half],
                    Epilogue::Add => isa.add(sums[half], lanes::load_padded(isa, output, 0.0)),
                    Epilogue::Activated(nonlinearity) => nonlinearity.apply(isa, sums[half]),
                    Epilogue::Gated(nonlinearity) => isa.mul(nonlinearity.apply(isa, sums[0]), sums[1]),
                };
                lanes::store_trimmed(isa, values, output);
            }
        }
    }
}

#[inline(always)]
fn float_tile<I: Isa, const ROWS: usize>(
    isa: I,
    halves: [&[Floats]; 2],
    rows: [&[f32]; ROWS],
) -> [[I::Lanes; 2]; ROWS] {
    if const { 2 * ROWS <= I::ACCUMULATORS } {
        return products(isa, rows, once(Columns { vectors: halves, ahead: None }));
    }
    let [low, high] = halves.map(|half| products(isa, rows, once(Columns { vectors: [half], ahead: None })));
    from_fn(|row| [low[row][0], high[row][0]])
}
