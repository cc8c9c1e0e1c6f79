//! The register tiles: integers for quantized matmuls, and floats for attention and the f32 matmul.

use half::f16;

use crate::{
    isa::lanes::{Floats, LANES},
    isa::{Isa, enabled},
    matmul::block::Scaled,
    matmul::quantize::Group,
    system::prefetch::prefetch,
};

/// The most rows in any tile.
pub(crate) const TILE_ROWS: usize = 6;

/// Runs `$body` with the constant `$rows` equal to `$count`, which is from 1 to [`TILE_ROWS`].
macro_rules! with_rows {
    ($count:expr, |$rows:ident| $body:expr) => {
        $crate::matmul::tile::with_rows!($count, $rows, $body, 1 2 3 4 5 6)
    };
    ($count:expr, $rows:ident, $body:expr, $($size:literal)+) => {
        match $count {
            $($size => {
                const $rows: usize = $size;
                $body
            })+
            rows => unreachable!("a tile of {rows} rows"),
        }
    };
}

pub(crate) use with_rows;

#[inline(always)]
pub(crate) fn quantized_tile<I: Isa, const ROWS: usize>(
    isa: I,
    blocks: impl Iterator<Item = impl Scaled>,
    groups: &[[Group; ROWS]],
    mut before_block: impl FnMut(),
) -> [[I::Lanes; 2]; ROWS] {
    let mut sums = [[isa.splat(0.0); 2]; ROWS];
    for (block, rows) in blocks.zip(groups) {
        before_block();
        add_block(isa, block, rows, &mut sums);
    }
    sums
}

#[inline(always)]
pub(crate) fn add_block<I: Isa, const ROWS: usize>(
    isa: I,
    block: impl Scaled,
    rows: &[Group; ROWS],
    sums: &mut [[I::Lanes; 2]; ROWS],
) {
    let dots = isa.dot(block, rows);
    for half in 0..2 {
        let weight_scales = isa.load_f16(&block.scales()[half]);
        for row in 0..ROWS {
            let scales = isa.mul(weight_scales, isa.splat(rows[row].scale));
            sums[row][half] = isa.mul_add(dots[row][half], scales, sums[row][half]);
        }
    }
}

/// Sixteen stored numbers.
pub(crate) trait Vector {
    fn load<I: Isa>(&self, isa: I) -> I::Lanes;
}

impl Vector for Floats {
    #[inline(always)]
    fn load<I: Isa>(&self, isa: I) -> I::Lanes {
        isa.load(self)
    }
}

impl Vector for [f16; LANES] {
    #[inline(always)]
    fn load<I: Isa>(&self, isa: I) -> I::Lanes {
        isa.load_f16(self)
    }
}

/// Vectors that are multiplied by the same stretch of each row.
pub(crate) struct Columns<'a, V, const COUNT: usize> {
    /// One vector for each value of the stretch.
    pub vectors: [&'a [V]; COUNT],
    /// Prefetches this many bytes from each vector that is read.
    pub ahead: Option<isize>,
}

/// Sums `rows[r][k] * columns[c][k]` over `k` in order, where the columns come in stretches.
///
/// It is compiled apart from its caller, so that the sums get the registers.
#[inline(always)]
pub(crate) fn products<'a, I: Isa, V: Vector + 'a, const ROWS: usize, const COLUMNS: usize>(
    isa: I,
    rows: [&[f32]; ROWS],
    stretches: impl Iterator<Item = Columns<'a, V, COLUMNS>>,
) -> [[I::Lanes; COLUMNS]; ROWS] {
    enabled!(isa, {
        let (mut sums, mut start) = ([[isa.splat(0.0); COLUMNS]; ROWS], 0);
        let row_len = rows.iter().fold(usize::MAX, |shortest, row| shortest.min(row.len()));
        for Columns { vectors: columns, ahead } in stretches {
            let depth = columns[0].len();
            assert!(start + depth <= row_len && columns.iter().all(|column| column.len() == depth));
            for step in 0..depth {
                let mut vectors = [isa.splat(0.0); COLUMNS];
                for column in 0..COLUMNS {
                    // SAFETY: every column has `depth` vectors, as asserted above.
                    let vector = unsafe { columns[column].get_unchecked(step) };
                    vectors[column] = vector.load(isa);
                    if let Some(bytes) = ahead {
                        prefetch(std::ptr::from_ref(vector).addr().wrapping_add_signed(bytes));
                    }
                }
                for row in 0..ROWS {
                    // SAFETY: every row has at least `start + depth` values, as asserted above.
                    let factor = isa.splat(unsafe { *rows[row].get_unchecked(start + step) });
                    for column in 0..COLUMNS {
                        sums[row][column] = isa.mul_add(factor, vectors[column], sums[row][column]);
                    }
                }
            }
            start += depth;
        }
        sums
    })
}
