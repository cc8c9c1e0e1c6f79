//! AVX2 with FMA and F16C: the x64 baseline on Lambda. Sixteen lanes take two registers.

use std::{arch::x86_64::*, mem::transmute};

use half::f16;

use super::{Isa, binary_operations};
use crate::{
    lanes::{Floats, LANES},
    matrix::{Block, Q4_LEVELS, QUADS},
    quantize::{GROUP_VECTORS, Group},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let detected = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        detected.then_some(Self(()))
    }
}

/// For each quad, its even and its odd steps as a pair of 16-bit numbers, ready to broadcast.
type Steps = [[i32; 2]; QUADS];

macro_rules! simd {
    ($code:expr) => {
        // SAFETY: `self` proves that the instructions exist. The code touches no memory, and
        // transmutes only between plain numbers.
        unsafe { $code }
    };
}

macro_rules! each_register {
    ($intrinsic:path, $($operand:ident),+) => {
        simd!([$intrinsic($($operand[0]),+), $intrinsic($($operand[1]),+)])
    };
}

impl Avx2 {
    /// Four weights for each of 16 outputs.
    #[inline(always)]
    fn weights<const PLANES: usize>(self, quad: &[[u8; 64]; PLANES], half: usize) -> [__m256i; 2] {
        let codes = simd!(transmute::<[u8; 64], [__m256i; 2]>(quad[half % PLANES]));
        if PLANES == 2 {
            return codes;
        }
        let levels = [simd!(_mm256_broadcastsi128_si256(transmute::<[i8; 16], __m128i>(Q4_LEVELS))); 2];
        let mask = [simd!(_mm256_set1_epi8(15)); 2];
        let shifted = if half == 0 { codes } else { each_register!(_mm256_srli_epi16::<4>, codes) };
        let nibbles = each_register!(_mm256_and_si256, shifted, mask);
        each_register!(_mm256_shuffle_epi8, levels, nibbles)
    }

    /// Multiplies in 16 bits, with each weight in the high byte. On Zen 4 that is a fifth faster
    /// than `vpmaddubsw`, whose sign handling competes for the multipliers.
    #[inline(always)]
    fn dot_halves<const ROWS: usize, const PLANES: usize, const HALVES: usize>(
        self,
        block: &Block<PLANES>,
        rows: &[Group<Steps>; ROWS],
        first_half: usize,
        floats: &mut [[[__m256; 2]; 2]; ROWS],
    ) {
        let high_bytes = [simd!(_mm256_set1_epi16(-256)); 2];
        let mut sums = [[[simd!(_mm256_setzero_si256()); 2]; HALVES]; ROWS];
        for quad in 0..QUADS {
            for half in 0..HALVES {
                let bytes = self.weights(&block.codes[quad], first_half + half);
                let even = each_register!(_mm256_slli_epi16::<8>, bytes);
                let odd = each_register!(_mm256_and_si256, bytes, high_bytes);
                for (parity, weights) in [even, odd].into_iter().enumerate() {
                    for row in 0..ROWS {
                        let inputs = [simd!(_mm256_set1_epi32(rows[row].steps[quad][parity])); 2];
                        let (sum, pairs) =
                            (sums[row][half], each_register!(_mm256_madd_epi16, weights, inputs));
                        sums[row][half] = each_register!(_mm256_add_epi32, sum, pairs);
                    }
                }
            }
        }
        for row in 0..ROWS {
            for half in 0..HALVES {
                let scaled = sums[row][half];
                let exact = each_register!(_mm256_srai_epi32::<8>, scaled);
                floats[row][first_half + half] = each_register!(_mm256_cvtepi32_ps, exact);
            }
        }
    }
}

impl Isa for Avx2 {
    type Lanes = [__m256; 2];
    type Steps = Steps;

    const ACCUMULATORS: usize = 6;
    const DOT_ROWS: usize = 4;

    #[inline(always)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` proves that these features were detected.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Lanes {
        [simd!(_mm256_set1_ps(value)); 2]
    }

    #[inline(always)]
    fn load(self, values: &Floats) -> Self::Lanes {
        simd!(transmute::<Floats, Self::Lanes>(*values))
    }

    #[inline(always)]
    fn load_f16(self, values: &[f16; LANES]) -> Self::Lanes {
        let halves = simd!(transmute::<[f16; LANES], [__m128i; 2]>(*values));
        each_register!(_mm256_cvtph_ps, halves)
    }

    #[inline(always)]
    fn to_f32(self, a: Self::Lanes) -> Floats {
        simd!(transmute::<Self::Lanes, Floats>(a))
    }

    #[inline(always)]
    fn to_f16(self, a: Self::Lanes) -> [f16; LANES] {
        let halves = each_register!(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, a);
        simd!(transmute::<[__m128i; 2], [f16; LANES]>(halves))
    }

    binary_operations!(each_register; add => _mm256_add_ps, sub => _mm256_sub_ps, mul => _mm256_mul_ps);
    binary_operations!(each_register; div => _mm256_div_ps, max => _mm256_max_ps, min => _mm256_min_ps);

    #[inline(always)]
    fn mul_add(self, a: Self::Lanes, b: Self::Lanes, c: Self::Lanes) -> Self::Lanes {
        each_register!(_mm256_fmadd_ps, a, b, c)
    }

    #[inline(always)]
    fn shift_to_exponent(self, a: Self::Lanes) -> Self::Lanes {
        let bits = each_register!(_mm256_castps_si256, a);
        let shifted = each_register!(_mm256_slli_epi32::<23>, bits);
        each_register!(_mm256_castsi256_ps, shifted)
    }

    #[inline(always)]
    fn exchange<const DISTANCE: usize>(self, a: Self::Lanes) -> Self::Lanes {
        match DISTANCE {
            1 => each_register!(_mm256_permute_ps::<0b10_11_00_01>, a),
            2 => each_register!(_mm256_permute_ps::<0b01_00_11_10>, a),
            4 => each_register!(_mm256_permute2f128_ps::<1>, a, a),
            _ => [a[1], a[0]],
        }
    }

    #[inline(always)]
    fn to_steps(self, group: [Self::Lanes; GROUP_VECTORS]) -> Self::Steps {
        let mut steps = [[[0; 2]; 4]; GROUP_VECTORS];
        for (steps, vector) in steps.iter_mut().zip(group) {
            let integers = each_register!(_mm256_cvtps_epi32, vector);
            let [low, high] = each_register!(_mm256_shuffle_epi32::<0b11_01_10_00>, integers);
            // Packing works within 128-bit halves; the permutation restores the order of the quads.
            let words = simd!(_mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(low, high)));
            *steps = simd!(transmute::<__m256i, [[i32; 2]; 4]>(words));
        }
        bytemuck::cast(steps)
    }

    #[inline(always)]
    fn dot<const ROWS: usize, const PLANES: usize>(
        self,
        block: &Block<PLANES>,
        rows: &[Group<Self::Steps>; ROWS],
    ) -> [[Self::Lanes; 2]; ROWS] {
        let mut floats = [[self.splat(0.0); 2]; ROWS];
        // Few rows wait on memory, which is fastest read in order. More rows need the registers.
        if const { ROWS <= 2 } {
            self.dot_halves::<ROWS, PLANES, 2>(block, rows, 0, &mut floats);
        } else {
            self.dot_halves::<ROWS, PLANES, 1>(block, rows, 0, &mut floats);
            self.dot_halves::<ROWS, PLANES, 1>(block, rows, 1, &mut floats);
        }
        floats
    }
}
