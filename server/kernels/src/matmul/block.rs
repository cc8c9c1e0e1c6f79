//! The weights of 32 outputs for one group of 64 inputs: how they are stored, and read as integers.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use half::f16;

use crate::{Matrix, isa::Isa, isa::lanes::LANES, matmul::quantize::GROUP, system::prefetch::CACHE_LINE};

/// Integer dot-product instructions take four neighbouring inputs to a lane.
pub(crate) const QUADS: usize = GROUP / 4;

/// What a 4-bit code stands for. Rotated weights are close to normal, and these are the
/// least-squares (Lloyd-Max) levels for a normal distribution.
pub(crate) const Q4_LEVELS: [i8; 16] =
    [-127, -96, -75, -58, -44, -31, -18, -6, 6, 18, 31, 44, 58, 75, 96, 127];

/// What the high four bits of a weight stand for: the middle of the 16 weights that share them.
const COARSE_LEVELS: [i8; 16] = [8, 24, 40, 56, 72, 88, 104, 120, -120, -104, -88, -72, -56, -40, -24, -8];

/// Sixteen lanes of four bytes. A lane serves one output, or one in each nibble.
pub(crate) type Plane = [u8; 4 * LANES];
/// One scale for each output, in two halves.
pub(crate) type Scales = [[f16; LANES]; 2];
/// The low four bits of a split block's weights.
pub(crate) type Remainders = [Plane; QUADS];

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Block<const PLANES: usize> {
    pub scales: Scales,
    pub planes: [Plane; PLANES],
}

/// Each quad has a plane for each half of the outputs.
pub(crate) type Block8 = Block<{ 2 * QUADS }>;
/// Four quads of a half share three planes. Three quads are a plane each, whose low two bits together also spell the
/// fourth, a multiple of four. So each weight is chosen from 64, and only a quarter of them need unpacking.
pub(crate) type Block6 = Block<{ 3 * QUADS / 2 }>;
/// Each quad has one plane, whose low nibbles serve the first half of the outputs and whose high nibbles the second.
pub(crate) type Block4 = Block<QUADS>;

// SAFETY: both fields are arrays of plain numbers, of even size, so there is no padding.
unsafe impl<const PLANES: usize> Zeroable for Block<PLANES> {}
// SAFETY: as above, and every bit pattern is a valid f16 or u8.
unsafe impl<const PLANES: usize> Pod for Block<PLANES> {}

impl Block8 {
    /// The high four bits of each weight with the scales, and the low four bits.
    pub fn split(&self) -> (Block4, Remainders) {
        let nibbles = |shift: u8| {
            from_fn(|quad| {
                let (first, second) = (&self.planes[2 * quad], &self.planes[2 * quad + 1]);
                from_fn(|at| (first[at] >> shift & 15) | (second[at] >> shift) << 4)
            })
        };
        (Block { scales: self.scales, planes: nibbles(4) }, nibbles(0))
    }
}

/// Signed bytes for 32 outputs and 64 inputs, as [`Isa::dot`] reads them.
pub(crate) trait Weights: Copy {
    /// Whether the steps that they are multiplied by are signed.
    const SIGNED_STEPS: bool = true;

    /// Four weights for each of the 16 outputs in one half, flipped as [`Isa::SIGN_FLIP`] says.
    fn weights<I: Isa>(self, isa: I, quad: usize, half: usize) -> I::Bytes;
}

pub(crate) trait Scaled: Weights {
    fn scales(&self) -> &Scales;
}

/// A way to read a matrix's blocks.
pub(crate) trait Codes<'a>: Scaled {
    fn panel(matrix: &Matrix<'a>, index: usize) -> impl Iterator<Item = Self>;

    /// A panel's blocks in the form that [`Staged`] reads.
    #[inline(always)]
    fn stage<'s, I: Isa>(
        isa: I,
        matrix: &Matrix<'a>,
        index: usize,
        stage: &'s mut Vec<Block8>,
    ) -> &'s [Block8] {
        let groups = matrix.shape.groups();
        // One block more leaves room to start on a cache line.
        stage.resize(stage.len().max(groups + 1), Block8::zeroed());
        let bytes: &mut [u8] = cast_slice_mut(stage);
        let start = bytes.as_ptr().align_offset(CACHE_LINE);
        let staged: &mut [Block8] = cast_slice_mut(&mut bytes[start..][..groups * size_of::<Block8>()]);
        for (staged, block) in staged.iter_mut().zip(Self::panel(matrix, index)) {
            staged.scales = *block.scales();
            for quad in 0..QUADS {
                for half in 0..2 {
                    staged.planes[2 * quad + half] = isa.to_bytes(block.weights(isa, quad, half));
                }
            }
        }
        staged
    }
}

/// Implements the traits that only say where a reader's blocks and scales are.
macro_rules! reads_blocks {
    ($($reader:ident),+) => {$(
        impl Scaled for $reader<'_> {
            #[inline(always)]
            fn scales(&self) -> &Scales {
                &self.0.scales
            }
        }

        impl<'a> Codes<'a> for $reader<'a> {
            #[inline(always)]
            fn panel(matrix: &Matrix<'a>, index: usize) -> impl Iterator<Item = Self> {
                matrix.panel(index).iter().map(Self)
            }
        }
    )+};
}

reads_blocks!(Staged, Q8, Q6, Q4, Coarse);

#[inline(always)]
pub(crate) fn flip<I: Isa>(isa: I, bytes: I::Bytes, bits: u8) -> I::Bytes {
    isa.xor(bytes, isa.load_bytes(&[bits; 4 * LANES]))
}

/// A block that is unpacked and flipped already.
#[derive(Clone, Copy)]
pub(crate) struct Staged<'a>(pub &'a Block8);

impl Weights for Staged<'_> {
    #[inline(always)]
    fn weights<I: Isa>(self, isa: I, quad: usize, half: usize) -> I::Bytes {
        isa.load_bytes(&self.0.planes[2 * quad + half])
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Q8<'a>(&'a Block8);

impl Weights for Q8<'_> {
    #[inline(always)]
    fn weights<I: Isa>(self, isa: I, quad: usize, half: usize) -> I::Bytes {
        flip(isa, Staged(self.0).weights(isa, quad, half), I::SIGN_FLIP)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Q6<'a>(&'a Block6);

impl Weights for Q6<'_> {
    #[inline(always)]
    fn weights<I: Isa>(self, isa: I, quad: usize, half: usize) -> I::Bytes {
        let planes = &self.0.planes.as_chunks::<3>().0[quad / 4 * 2 + half];
        let bytes = match planes.get(quad % 4) {
            Some(plane) => isa.load_bytes(plane),
            None => {
                let mut spelled = isa.load_bytes(&[0; 4 * LANES]);
                for plane in planes {
                    let low_bits = isa.and(isa.load_bytes(plane), isa.load_bytes(&[3; 4 * LANES]));
                    spelled = isa.quadruple(isa.xor(spelled, low_bits));
                }
                spelled
            }
        };
        flip(isa, bytes, I::SIGN_FLIP)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Q4<'a>(&'a Block4);

impl Weights for Q4<'_> {
    #[inline(always)]
    fn weights<I: Isa>(self, isa: I, quad: usize, half: usize) -> I::Bytes {
        isa.look_up(const { flipped::<I>(Q4_LEVELS, 0xff) }, isa.nibbles(&self.0.planes[quad], half))
    }
}

/// The high bits of a split block.
#[derive(Clone, Copy)]
pub(crate) struct Coarse<'a>(&'a Block4);

impl Weights for Coarse<'_> {
    #[inline(always)]
    fn weights<I: Isa>(self, isa: I, quad: usize, half: usize) -> I::Bytes {
        isa.look_up(const { flipped::<I>(COARSE_LEVELS, 0xff) }, isa.nibbles(&self.0.planes[quad], half))
    }
}

/// Both parts of a split block, which give the weights that [`Q8`] would.
#[derive(Clone, Copy)]
pub(crate) struct Split<'a>(&'a Block4, &'a Remainders);

impl Weights for Split<'_> {
    #[inline(always)]
    fn weights<I: Isa>(self, isa: I, quad: usize, half: usize) -> I::Bytes {
        // The mask takes the half step off a coarse level, which leaves the high bits alone.
        let levels = const { flipped::<I>(COARSE_LEVELS, 0xf0) };
        let high = isa.look_up(levels, isa.nibbles(&self.0.planes[quad], half));
        isa.xor(high, isa.nibbles(&self.1[quad], half))
    }
}

impl Scaled for Split<'_> {
    #[inline(always)]
    fn scales(&self) -> &Scales {
        &self.0.scales
    }
}

impl<'a> Codes<'a> for Split<'a> {
    #[inline(always)]
    fn panel(matrix: &Matrix<'a>, index: usize) -> impl Iterator<Item = Self> {
        matrix.panel(index).iter().zip(matrix.remainders(index)).map(|(high, low)| Self(high, low))
    }
}

/// The bits of `levels` that are in `mask`, as [`Isa::dot`] wants them.
const fn flipped<I: Isa>(levels: [i8; 16], mask: u8) -> [u8; 16] {
    let (mut table, mut nibble) = ([0; 16], 0);
    while nibble < table.len() {
        table[nibble] = (levels[nibble] as u8 & mask) ^ I::SIGN_FLIP;
        nibble += 1;
    }
    table
}
