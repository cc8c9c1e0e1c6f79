//! AVX-512 with VNNI: Cascade Lake, Zen 4 and later.

use std::{arch::x86_64::*, mem::transmute};

use half::f16;

use super::{Isa, binary_operations, each_quad};
use crate::{
    isa::lanes::{Floats, LANES},
    matmul::block::{Plane, QUADS, Weights},
    matmul::quantize::{GROUP_VECTORS, Group},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let detected = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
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

macro_rules! call {
    ($intrinsic:path, $($operand:ident),+) => { simd!($intrinsic($($operand),+)) };
}

impl Isa for Avx512 {
    type Lanes = __m512;
    type Bytes = __m512i;

    const ACCUMULATORS: usize = 24;
    const DOT_ROWS: usize = 6;
    const SIGN_FLIP: u8 = 128;

    /// One strand decodes a fifth faster on Zen 4, and a tenth slower on Ice Lake. Only AMD has SSE4a.
    fn braids(self) -> bool {
        !is_x86_feature_detected!("sse4a")
    }

    #[inline(always)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` proves that these features were detected.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        simd!(_mm512_set1_ps(value))
    }

    #[inline(always)]
    fn load(self, values: &Floats) -> __m512 {
        simd!(transmute::<Floats, __m512>(*values))
    }

    #[inline(always)]
    fn load_f16(self, values: &[f16; LANES]) -> __m512 {
        simd!(_mm512_cvtph_ps(transmute::<[f16; LANES], __m256i>(*values)))
    }

    #[inline(always)]
    fn to_f32(self, a: __m512) -> Floats {
        simd!(transmute::<__m512, Floats>(a))
    }

    #[inline(always)]
    fn to_f16(self, a: __m512) -> [f16; LANES] {
        simd!(transmute::<__m256i, [f16; LANES]>(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a)))
    }

    binary_operations!(call; add => _mm512_add_ps, sub => _mm512_sub_ps, mul => _mm512_mul_ps);
    binary_operations!(call; div => _mm512_div_ps, max => _mm512_max_ps, min => _mm512_min_ps);

    #[inline(always)]
    fn sqrt(self, a: __m512) -> __m512 {
        call!(_mm512_sqrt_ps, a)
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        call!(_mm512_fmadd_ps, a, b, c)
    }

    #[inline(always)]
    fn shift_to_exponent(self, a: __m512) -> __m512 {
        simd!(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a))))
    }

    #[inline(always)]
    fn exchange<const DISTANCE: usize>(self, a: __m512) -> __m512 {
        simd!(match DISTANCE {
            1 => _mm512_permute_ps::<0b10_11_00_01>(a),
            2 => _mm512_permute_ps::<0b01_00_11_10>(a),
            4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(a, a),
            _ => _mm512_shuffle_f32x4::<0b01_00_11_10>(a, a),
        })
    }

    #[inline(always)]
    fn load_bytes(self, plane: &Plane) -> __m512i {
        simd!(transmute::<Plane, __m512i>(*plane))
    }

    #[inline(always)]
    fn to_bytes(self, a: __m512i) -> Plane {
        simd!(transmute::<__m512i, Plane>(a))
    }

    #[inline(always)]
    fn xor(self, a: __m512i, b: __m512i) -> __m512i {
        call!(_mm512_xor_si512, a, b)
    }

    #[inline(always)]
    fn and(self, a: __m512i, b: __m512i) -> __m512i {
        call!(_mm512_and_si512, a, b)
    }

    #[inline(always)]
    fn quadruple(self, a: __m512i) -> __m512i {
        call!(_mm512_slli_epi16::<2>, a)
    }

    #[inline(always)]
    fn nibbles(self, plane: &Plane, half: usize) -> __m512i {
        let bytes = self.load_bytes(plane);
        let shifted = if half == 0 { bytes } else { call!(_mm512_srli_epi16::<4>, bytes) };
        simd!(_mm512_and_si512(shifted, _mm512_set1_epi8(15)))
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], nibbles: __m512i) -> __m512i {
        simd!(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(transmute::<[u8; 16], __m128i>(table)), nibbles))
    }

    #[inline(always)]
    fn to_steps(self, group: [__m512; GROUP_VECTORS]) -> Plane {
        let mut steps = [[0; LANES]; GROUP_VECTORS];
        for vector in 0..GROUP_VECTORS {
            let bytes = simd!(_mm512_cvtepi32_epi8(_mm512_cvtps_epi32(group[vector])));
            steps[vector] = simd!(transmute::<__m128i, [u8; LANES]>(bytes));
        }
        bytemuck::cast(steps)
    }

    #[inline(always)]
    fn dot<W: Weights, const ROWS: usize>(self, block: W, rows: &[Group; ROWS]) -> [[__m512; 2]; ROWS] {
        let mut sums = [[simd!(_mm512_setzero_si512()); 2]; ROWS];
        for row in 0..ROWS {
            sums[row] = [simd!(_mm512_set1_epi32(rows[row].correction)); 2];
        }
        each_quad!(|quad| {
            let weights = [block.weights(self, quad, 0), block.weights(self, quad, 1)];
            for row in 0..ROWS {
                let inputs = simd!(_mm512_set1_epi32(rows[row].quad(quad)));
                for half in 0..2 {
                    let (unsigned, signed) =
                        if W::SIGNED_STEPS { (weights[half], inputs) } else { (inputs, weights[half]) };
                    sums[row][half] = simd!(_mm512_dpbusd_epi32(sums[row][half], unsigned, signed));
                }
            }
        });
        let mut floats = [[self.splat(0.0); 2]; ROWS];
        for row in 0..ROWS {
            floats[row] = simd!([_mm512_cvtepi32_ps(sums[row][0]), _mm512_cvtepi32_ps(sums[row][1])]);
        }
        floats
    }
}
