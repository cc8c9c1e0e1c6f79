//! AVX2 with FMA and F16C: the x64 baseline on Lambda. Sixteen lanes take two registers.

use std::{arch::x86_64::*, mem::transmute};

use half::f16;

use super::{Isa, binary_operations, each_quad};
use crate::{
    isa::lanes::{Floats, LANES},
    matmul::block::{Plane, QUADS, Weights},
    matmul::quantize::{GROUP_VECTORS, Group},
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
    /// `vpmaddubsw` sums two products in 16 bits. With the steps that a [`Group`] allows, that cannot saturate.
    #[inline(always)]
    fn dot_halves<W: Weights, const ROWS: usize, const HALVES: usize>(
        self,
        block: W,
        rows: &[Group; ROWS],
        first_half: usize,
        floats: &mut [[[__m256; 2]; 2]; ROWS],
    ) {
        let ones = [simd!(_mm256_set1_epi16(1)); 2];
        let mut sums = [[ones; HALVES]; ROWS];
        for row in 0..ROWS {
            sums[row] = [[simd!(_mm256_set1_epi32(rows[row].correction)); 2]; HALVES];
        }
        each_quad!(|quad| {
            for half in 0..HALVES {
                let weights = block.weights(self, quad, first_half + half);
                for row in 0..ROWS {
                    let inputs = [simd!(_mm256_set1_epi32(rows[row].quad(quad))); 2];
                    let (unsigned, signed) =
                        if W::SIGNED_STEPS { (weights, inputs) } else { (inputs, weights) };
                    let pairs = each_register!(_mm256_maddubs_epi16, unsigned, signed);
                    let (sum, quads) = (sums[row][half], each_register!(_mm256_madd_epi16, pairs, ones));
                    sums[row][half] = each_register!(_mm256_add_epi32, sum, quads);
                }
            }
        });
        for row in 0..ROWS {
            for half in 0..HALVES {
                let sum = sums[row][half];
                floats[row][first_half + half] = each_register!(_mm256_cvtepi32_ps, sum);
            }
        }
    }
}

impl Isa for Avx2 {
    type Lanes = [__m256; 2];
    type Bytes = [__m256i; 2];

    const ACCUMULATORS: usize = 6;
    const DOT_ROWS: usize = 4;
    const SIGN_FLIP: u8 = 128;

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
    fn sqrt(self, a: Self::Lanes) -> Self::Lanes {
        each_register!(_mm256_sqrt_ps, a)
    }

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
    fn load_bytes(self, plane: &Plane) -> Self::Bytes {
        simd!(transmute::<Plane, Self::Bytes>(*plane))
    }

    #[inline(always)]
    fn to_bytes(self, a: Self::Bytes) -> Plane {
        simd!(transmute::<Self::Bytes, Plane>(a))
    }

    #[inline(always)]
    fn xor(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes {
        each_register!(_mm256_xor_si256, a, b)
    }

    #[inline(always)]
    fn and(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes {
        each_register!(_mm256_and_si256, a, b)
    }

    #[inline(always)]
    fn quadruple(self, a: Self::Bytes) -> Self::Bytes {
        each_register!(_mm256_slli_epi16::<2>, a)
    }

    #[inline(always)]
    fn nibbles(self, plane: &Plane, half: usize) -> Self::Bytes {
        let (bytes, mask) = (self.load_bytes(plane), [simd!(_mm256_set1_epi8(15)); 2]);
        let shifted = if half == 0 { bytes } else { each_register!(_mm256_srli_epi16::<4>, bytes) };
        each_register!(_mm256_and_si256, shifted, mask)
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], nibbles: Self::Bytes) -> Self::Bytes {
        let table = [simd!(_mm256_broadcastsi128_si256(transmute::<[u8; 16], __m128i>(table))); 2];
        each_register!(_mm256_shuffle_epi8, table, nibbles)
    }

    #[inline(always)]
    fn to_steps(self, group: [Self::Lanes; GROUP_VECTORS]) -> Plane {
        let mut halves = self.load_bytes(&[0; 4 * LANES]);
        for (half, &[first, second]) in halves.iter_mut().zip(group.as_chunks().0) {
            let [a, b] = each_register!(_mm256_cvtps_epi32, first);
            let [c, d] = each_register!(_mm256_cvtps_epi32, second);
            let words = simd!([_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d)]);
            let [low, high] = self.and(words, [simd!(_mm256_set1_epi16(255)); 2]);
            // Packing works within 128-bit halves; the permutation restores the order of the quads.
            let order = simd!(_mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
            *half = simd!(_mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), order));
        }
        self.to_bytes(halves)
    }

    #[inline(always)]
    fn dot<W: Weights, const ROWS: usize>(self, block: W, rows: &[Group; ROWS]) -> [[Self::Lanes; 2]; ROWS] {
        let mut floats = [[self.splat(0.0); 2]; ROWS];
        // Few rows wait on memory, which is fastest read in order. More rows need the registers.
        if const { ROWS <= 2 } {
            self.dot_halves::<W, ROWS, 2>(block, rows, 0, &mut floats);
        } else {
            self.dot_halves::<W, ROWS, 1>(block, rows, 0, &mut floats);
            // This puts the first half in memory. Otherwise the second half's sums go there, in the inner loop.
            std::hint::black_box(&mut floats);
            self.dot_halves::<W, ROWS, 1>(block, rows, 1, &mut floats);
        }
        floats
    }
}
