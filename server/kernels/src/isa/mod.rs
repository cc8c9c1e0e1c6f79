//! What a kernel needs from an instruction set, and the choice of one at run time.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub(crate) mod lanes;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;

use half::f16;

use crate::{
    isa::lanes::{Floats, LANES},
    matmul::block::{Plane, Weights},
    matmul::quantize::{GROUP_VECTORS, Group},
};

/// A value of an implementing type proves that the CPU has the instructions.
///
/// Every method must give the bits that [`scalar::Scalar`] gives, NaN aside. Code that is generic
/// over this trait is `#[inline(always)]`, so that it is compiled inside [`Isa::enable`].
pub(crate) trait Isa: Copy + Send + Sync {
    /// Sixteen `f32`, in as many registers as that takes.
    type Lanes: Copy;
    /// Sixteen lanes of four bytes.
    type Bytes: Copy;

    /// How many `Lanes` a float tile can keep in registers.
    const ACCUMULATORS: usize;
    /// The most rows that [`Isa::dot`] takes at once.
    const DOT_ROWS: usize;
    /// 128 where [`Isa::dot`] wants unsigned weights for signed steps, and signed ones for unsigned steps. It is 0
    /// where it wants both alike. Flipping a weight's top bit makes it unsigned.
    const SIGN_FLIP: u8;

    /// Whether this CPU reads a matrix faster in several [strands](crate::matmul::braid) than in one.
    fn braids(self) -> bool {
        true
    }

    /// Runs `work` in a function that is compiled for this instruction set.
    fn enable<T>(self, work: impl FnOnce() -> T) -> T;

    fn splat(self, value: f32) -> Self::Lanes;
    fn load(self, values: &Floats) -> Self::Lanes;
    fn load_f16(self, values: &[f16; LANES]) -> Self::Lanes;
    fn to_f32(self, a: Self::Lanes) -> Floats;
    fn to_f16(self, a: Self::Lanes) -> [f16; LANES];

    fn add(self, a: Self::Lanes, b: Self::Lanes) -> Self::Lanes;
    fn sub(self, a: Self::Lanes, b: Self::Lanes) -> Self::Lanes;
    fn mul(self, a: Self::Lanes, b: Self::Lanes) -> Self::Lanes;
    fn div(self, a: Self::Lanes, b: Self::Lanes) -> Self::Lanes;
    fn sqrt(self, a: Self::Lanes) -> Self::Lanes;
    /// `a * b + c`, rounded once.
    fn mul_add(self, a: Self::Lanes, b: Self::Lanes, c: Self::Lanes) -> Self::Lanes;
    /// A NaN in `b` is kept.
    fn max(self, a: Self::Lanes, b: Self::Lanes) -> Self::Lanes;
    /// A NaN in `b` is kept.
    fn min(self, a: Self::Lanes, b: Self::Lanes) -> Self::Lanes;
    /// Moves each lane's lowest bits into the exponent field.
    fn shift_to_exponent(self, a: Self::Lanes) -> Self::Lanes;
    /// Swaps lane `i` with lane `i ^ DISTANCE`, for a distance of 1, 2, 4 or 8.
    fn exchange<const DISTANCE: usize>(self, a: Self::Lanes) -> Self::Lanes;

    fn load_bytes(self, plane: &Plane) -> Self::Bytes;
    fn to_bytes(self, a: Self::Bytes) -> Plane;
    fn xor(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;
    fn and(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;
    /// Each byte must be below 64.
    fn quadruple(self, a: Self::Bytes) -> Self::Bytes;
    /// The low four bits of each byte for half 0, and the high four for half 1.
    fn nibbles(self, plane: &Plane, half: usize) -> Self::Bytes;
    fn look_up(self, table: [u8; 16], nibbles: Self::Bytes) -> Self::Bytes;

    /// The lowest byte of each lane, which must hold a whole number from -128 to 255.
    fn to_steps(self, group: [Self::Lanes; GROUP_VECTORS]) -> Plane;

    /// The exact integer products of each row with the block's 32 outputs, before any scale.
    fn dot<W: Weights, const ROWS: usize>(self, block: W, rows: &[Group; ROWS]) -> [[Self::Lanes; 2]; ROWS];
}

/// A set of kernels that this CPU can run.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet(pub(crate) Detected);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Detected {
    Scalar(scalar::Scalar),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
}

impl InstructionSet {
    pub const SCALAR: Self = Self(Detected::Scalar(scalar::Scalar));

    /// Every set that this CPU runs, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Detected::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Detected::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Detected::Neon),
            Some(Self::SCALAR.0),
        ];
        sets.into_iter().flatten().map(Self)
    }

    pub fn fastest() -> Self {
        Self::available().next().unwrap_or(Self::SCALAR)
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Detected::Scalar(_) => "scalar",
            #[cfg(target_arch = "x86_64")]
            Detected::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Detected::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Detected::Neon(_) => "neon",
        }
    }
}

/// Compiles `$body` once for each instruction set, and runs the copy that `$set` names.
macro_rules! with_isa {
    ($set:expr, |$isa:ident| $body:expr) => {
        match $set.0 {
            $crate::isa::Detected::Scalar($isa) => $crate::isa::enabled!($isa, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Detected::Avx2($isa) => $crate::isa::enabled!($isa, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Detected::Avx512($isa) => $crate::isa::enabled!($isa, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Detected::Neon($isa) => $crate::isa::enabled!($isa, $body),
        }
    };
}

/// Compiles `$body` as a function of its own, with the instructions of `$isa`.
macro_rules! enabled {
    ($isa:ident, $body:expr) => {
        $crate::isa::Isa::enable(
            $isa,
            #[inline(always)]
            || $body,
        )
    };
}

/// Runs `$body` for each quad of a block. It is unrolled by four, so that what depends on `$quad % 4` is constant.
#[cfg(target_arch = "x86_64")]
macro_rules! each_quad {
    (|$quad:ident| $body:block) => {
        for first in (0..QUADS / 4).map(|step| 4 * step) {
            each_quad!(first, $quad, $body, 0 1 2 3);
        }
    };
    ($first:ident, $quad:ident, $body:block, $($offset:literal)+) => {$({
        let $quad = $first | $offset;
        $body
    })+};
}

/// Defines the lane-wise operations of two operands from one intrinsic each, applied by `$apply!`.
macro_rules! binary_operations {
    ($apply:ident; $($name:ident => $intrinsic:path),+) => {$(
        #[inline(always)]
        fn $name(self, a: Self::Lanes, b: Self::Lanes) -> Self::Lanes {
            $apply!($intrinsic, a, b)
        }
    )+};
}

use binary_operations;
#[cfg(target_arch = "x86_64")]
use each_quad;
pub(crate) use {enabled, with_isa};
