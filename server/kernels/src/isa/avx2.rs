//! AVX2 with FMA and F16C: the x64 baseline on Lambda. Sixteen lanes take two registers.

use std::{arch::x86_64::*, mem::transmute};

use half::f16;

use super::{Isa, binary_operations};
use crate::{
    lanes::{Floats, LANES},
    matrix::{Block, Q4_LEVELS, QUADS},
    quantize::Group,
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
}

impl Isa for Avx2 {
    type Lanes = [__m256; 2];

    const ACCUMULATORS: usize = 6;
    const DOT_ROWS: usize = 4;

    #[inline(always)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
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

    #[inline(always)]
    fn to_i8(self, a: Self::Lanes) -> [i8; LANES] {
        let [low, high] = each_register!(_mm256_cvtps_epi32, a);
        simd!({
            // Packing works within 128-bit halves; the permutation restores the order.
            let words = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(low, high));
            let bytes = _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words));
            transmute::<__m128i, [i8; LANES]>(bytes)
        })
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

    /// `vpmaddubsw` wants one side unsigned and saturates at 16 bits. With the weight's sign moved
    /// to the input, a pair of products is at most 2 × 128 × 127, which fits.
    #[inline(always)]
    fn dot<const ROWS: usize, const PLANES: usize>(
        self,
        block: &Block<PLANES>,
        rows: &[Group; ROWS],
    ) -> [[Self::Lanes; 2]; ROWS] {
        let ones = [simd!(_mm256_set1_epi16(1)); 2];
        let mut floats = [[self.splat(0.0); 2]; ROWS];
        for half in 0..2 {
            let mut sums = [[simd!(_mm256_setzero_si256()); 2]; ROWS];
            for quad in 0..QUADS {
                let weights = self.weights(&block.codes[quad], half);
                let magnitudes = each_register!(_mm256_abs_epi8, weights);
                for row in 0..ROWS {
                    let inputs = [simd!(_mm256_set1_epi32(rows[row].quad(quad))); 2];
                    let signed = each_register!(_mm256_sign_epi8, inputs, weights);
                    let pairs = each_register!(_mm256_maddubs_epi16, magnitudes, signed);
                    let (sum, quads) = (sums[row], each_register!(_mm256_madd_epi16, pairs, ones));
                    sums[row] = each_register!(_mm256_add_epi32, sum, quads);
                }
            }
            for row in 0..ROWS {
                let sum = sums[row];
                floats[row][half] = each_register!(_mm256_cvtepi32_ps, sum);
            }
        }
        floats
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        simd!(_mm_prefetch::<_MM_HINT_T0>(address.cast()));
    }
}
