//! Float matrices of 64 by 64, which the statistics of packing are cut into.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

use crate::{
    InstructionSet,
    isa::lanes::LANES,
    isa::{Isa, with_isa},
    matmul::quantize::{GROUP, GROUP_VECTORS},
};

pub(crate) type Row = [f32; GROUP];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Square([Row; GROUP]);

impl Deref for Square {
    type Target = [Row; GROUP];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Square {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Square {
    pub fn transposed(&self) -> Self {
        Self(std::array::from_fn(|row| std::array::from_fn(|column| self[column][row])))
    }

    /// Adds the transpose of `a`, times `b`.
    pub fn add_product(&mut self, set: InstructionSet, a: &Self, b: &Self) {
        with_isa!(set, |isa| self.add_in_widest_tiles(isa, a, b));
    }

    #[inline(always)]
    fn add_in_widest_tiles<I: Isa>(&mut self, isa: I, a: &Self, b: &Self) {
        if const { I::ACCUMULATORS >= 4 * GROUP_VECTORS } {
            self.add_in_tiles::<I, GROUP_VECTORS>(isa, a, b);
        } else {
            self.add_in_tiles::<I, 1>(isa, a, b);
        }
    }

    #[inline(always)]
    fn add_in_tiles<I: Isa, const COLUMNS: usize>(&mut self, isa: I, a: &Self, b: &Self) {
        const ROWS: usize = 4;
        for first in (0..GROUP_VECTORS).step_by(COLUMNS) {
            for (tile, rows) in self.as_chunks_mut::<ROWS>().0.iter_mut().enumerate() {
                let mut sums = [[isa.splat(0.0); COLUMNS]; ROWS];
                for (a, b) in a.iter().zip(b.iter()) {
                    for column in 0..COLUMNS {
                        let vector = isa.load(&b.as_chunks().0[first + column]);
                        for row in 0..ROWS {
                            let factor = isa.splat(a[tile * ROWS + row]);
                            sums[row][column] = isa.mul_add(factor, vector, sums[row][column]);
                        }
                    }
                }
                for row in 0..ROWS {
                    for column in 0..COLUMNS {
                        let target = &mut rows[row].as_chunks_mut::<LANES>().0[first + column];
                        *target = isa.to_f32(isa.add(isa.load(target), sums[row][column]));
                    }
                }
            }
        }
    }
}
