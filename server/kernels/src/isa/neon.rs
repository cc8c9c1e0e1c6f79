//! NEON with dot products: Graviton2 and later. Sixteen lanes take four registers.

use std::{
    arch::{aarch64::*, asm, is_aarch64_feature_detected},
    mem::transmute,
};

use half::f16;

use super::{Isa, binary_operations};
use crate::{
    isa::lanes::{Floats, LANES},
    matmul::block::{Plane, QUADS, Weights},
    matmul::quantize::{GROUP_VECTORS, Group},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

macro_rules! simd {
    ($code:expr) => {
        // SAFETY: `self` proves that the instructions exist. The code touches no memory, and
        // transmutes only between plain numbers.
        unsafe { $code }
    };
}

macro_rules! each_register {
    ($intrinsic:path, $($operand:ident),+) => {
        simd!([
            $intrinsic($($operand[0]),+),
            $intrinsic($($operand[1]),+),
            $intrinsic($($operand[2]),+),
            $intrinsic($($operand[3]),+),
        ])
    };
}

/// Adds to each lane its four weights times quad `QUAD` of `inputs`. The intrinsics are unstable.
#[inline]
#[target_feature(enable = "dotprod")]
fn dot_quad<W: Weights, const QUAD: usize>(
    mut sums: int32x4_t,
    weights: uint8x16_t,
    inputs: uint8x16_t,
) -> int32x4_t {
    macro_rules! accumulate {
        ($instruction:literal) => {
            // SAFETY: the instruction exists under `dotprod`, and touches only these registers.
            unsafe {
                asm!(
                    concat!($instruction, " {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]"),
                    inout(vreg) sums, in(vreg) weights, in(vreg) inputs, const QUAD,
                    options(pure, nomem, nostack, preserves_flags),
                )
            }
        };
    }
    if W::SIGNED_STEPS {
        accumulate!("sdot")
    } else {
        accumulate!("udot")
    }
    sums
}

impl Neon {
    #[inline(always)]
    fn add_quad<W: Weights, const QUAD: usize, const ROWS: usize>(
        self,
        sums: &mut [[int32x4_t; 4]; ROWS],
        weights: [uint8x16_t; 4],
        inputs: &[uint8x16_t; ROWS],
    ) {
        for row in 0..ROWS {
            let (sum, input) = (sums[row], [inputs[row]; 4]);
            sums[row] = each_register!(dot_quad::<W, QUAD>, sum, weights, input);
        }
    }
}

impl Isa for Neon {
    type Lanes = [float32x4_t; 4];
    type Bytes = [uint8x16_t; 4];

    const ACCUMULATORS: usize = 6;
    const DOT_ROWS: usize = 4;
    const SIGN_FLIP: u8 = 0;

    #[inline(always)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "dotprod")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` proves that this feature was detected.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Lanes {
        [simd!(vdupq_n_f32(value)); 4]
    }

    #[inline(always)]
    fn load(self, values: &Floats) -> Self::Lanes {
        simd!(transmute::<Floats, Self::Lanes>(*values))
    }

    #[inline(always)]
    fn load_f16(self, values: &[f16; LANES]) -> Self::Lanes {
        let quarters = simd!(transmute::<[f16; LANES], [float16x4_t; 4]>(*values));
        each_register!(vcvt_f32_f16, quarters)
    }

    #[inline(always)]
    fn to_f32(self, a: Self::Lanes) -> Floats {
        simd!(transmute::<Self::Lanes, Floats>(a))
    }

    #[inline(always)]
    fn to_f16(self, a: Self::Lanes) -> [f16; LANES] {
        let quarters = each_register!(vcvt_f16_f32, a);
        simd!(transmute::<[float16x4_t; 4], [f16; LANES]>(quarters))
    }

    binary_operations!(each_register; add => vaddq_f32, sub => vsubq_f32, mul => vmulq_f32);
    binary_operations!(each_register; div => vdivq_f32, max => vmaxq_f32, min => vminq_f32);

    #[inline(always)]
    fn sqrt(self, a: Self::Lanes) -> Self::Lanes {
        each_register!(vsqrtq_f32, a)
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Lanes, b: Self::Lanes, c: Self::Lanes) -> Self::Lanes {
        each_register!(vfmaq_f32, c, a, b)
    }

    #[inline(always)]
    fn shift_to_exponent(self, a: Self::Lanes) -> Self::Lanes {
        let bits = each_register!(vreinterpretq_u32_f32, a);
        let shifted = each_register!(vshlq_n_u32::<23>, bits);
        each_register!(vreinterpretq_f32_u32, shifted)
    }

    #[inline(always)]
    fn exchange<const DISTANCE: usize>(self, a: Self::Lanes) -> Self::Lanes {
        match DISTANCE {
            1 => each_register!(vrev64q_f32, a),
            2 => each_register!(vextq_f32::<2>, a, a),
            4 => [a[1], a[0], a[3], a[2]],
            _ => [a[2], a[3], a[0], a[1]],
        }
    }

    #[inline(always)]
    fn load_bytes(self, plane: &Plane) -> Self::Bytes {
        simd!(transmute::<Plane, Self::Bytes>(*plane))
    }

    #[inline(always)]
    fn to_bytes(self, a: Self::Bytes) -> Plane {
        simd!(transmute::<Self::Bytes, Plane>(a))
    }

    #[inline(always)]
    fn xor(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes {
        each_register!(veorq_u8, a, b)
    }

    #[inline(always)]
    fn and(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes {
        each_register!(vandq_u8, a, b)
    }

    #[inline(always)]
    fn quadruple(self, a: Self::Bytes) -> Self::Bytes {
        each_register!(vshlq_n_u8::<2>, a)
    }

    #[inline(always)]
    fn nibbles(self, plane: &Plane, half: usize) -> Self::Bytes {
        let (bytes, mask) = (self.load_bytes(plane), [simd!(vdupq_n_u8(15)); 4]);
        if half == 0 { each_register!(vandq_u8, bytes, mask) } else { each_register!(vshrq_n_u8::<4>, bytes) }
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], nibbles: Self::Bytes) -> Self::Bytes {
        let table = [simd!(transmute::<[u8; 16], uint8x16_t>(table)); 4];
        each_register!(vqtbl1q_u8, table, nibbles)
    }

    #[inline(always)]
    fn to_steps(self, group: [Self::Lanes; GROUP_VECTORS]) -> Plane {
        let mut steps = [[0; LANES]; GROUP_VECTORS];
        for (steps, vector) in steps.iter_mut().zip(group) {
            let integers = each_register!(vcvtq_s32_f32, vector);
            let words = each_register!(vmovn_s32, integers);
            *steps = simd!({
                let (low, high) = (vcombine_s16(words[0], words[1]), vcombine_s16(words[2], words[3]));
                transmute::<int8x16_t, [u8; LANES]>(vmovn_high_s16(vmovn_s16(low), high))
            });
        }
        bytemuck::cast(steps)
    }

    /// One load serves four quads of a row, through the by-element form of `sdot`.
    #[inline(always)]
    fn dot<W: Weights, const ROWS: usize>(self, block: W, rows: &[Group; ROWS]) -> [[Self::Lanes; 2]; ROWS] {
        let mut floats = [[self.splat(0.0); 2]; ROWS];
        for half in 0..2 {
            let mut sums = [[simd!(vdupq_n_s32(0)); 4]; ROWS];
            if !W::SIGNED_STEPS {
                for row in 0..ROWS {
                    sums[row] = [simd!(vdupq_n_s32(rows[row].correction)); 4];
                }
            }
            for step in 0..QUADS / 4 {
                let mut inputs = [simd!(vdupq_n_u8(0)); ROWS];
                for row in 0..ROWS {
                    inputs[row] =
                        simd!(transmute::<[u8; 16], uint8x16_t>(rows[row].steps.as_chunks().0[step]));
                }
                self.add_quad::<W, 0, ROWS>(&mut sums, block.weights(self, 4 * step, half), &inputs);
                self.add_quad::<W, 1, ROWS>(&mut sums, block.weights(self, 4 * step + 1, half), &inputs);
                self.add_quad::<W, 2, ROWS>(&mut sums, block.weights(self, 4 * step + 2, half), &inputs);
                self.add_quad::<W, 3, ROWS>(&mut sums, block.weights(self, 4 * step + 3, half), &inputs);
            }
            for row in 0..ROWS {
                let sum = sums[row];
                floats[row][half] = each_register!(vcvtq_f32_s32, sum);
            }
        }
        floats
    }
}
