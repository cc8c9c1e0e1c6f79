//! What happens to a matmul's products on their way out.

use crate::isa::{Isa, lanes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Epilogue {
    Store,
    /// Added to what is there: a residual connection.
    Add,
    Activated(Nonlinearity),
    /// `nonlinearity(gate) * up`, for a matrix ordered by [`crate::interleave_gated`].
    Gated(Nonlinearity),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Nonlinearity {
    Silu,
    GeluTanh,
    /// `x` times the normal distribution function.
    Gelu,
    Relu,
    Tanh,
}

/// Some of [`Epilogue`], in a type that may be matched in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Store,
    Add,
    Gated(Activation),
}

/// Some of [`Nonlinearity`], in a type that may be matched in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Silu,
    GeluTanh,
}

impl From<Output> for Epilogue {
    fn from(output: Output) -> Self {
        match output {
            Output::Store => Self::Store,
            Output::Add => Self::Add,
            Output::Gated(Activation::Silu) => Self::Gated(Nonlinearity::Silu),
            Output::Gated(Activation::GeluTanh) => Self::Gated(Nonlinearity::GeluTanh),
        }
    }
}

const GELU_TANH_SLOPE: [f32; 2] = [-2.0 * 0.797_884_6 * 0.044_715, -2.0 * 0.797_884_6];
/// A minimax fit, which keeps the result within 4e-6 of the error function's.
const GELU_SLOPE: [f32; 5] = [-2.225_264_3e-6, 6.093_441e-5, 2.509_523_2e-4, -0.072_939_86, -1.595_655_2];

impl Nonlinearity {
    #[inline(always)]
    pub(crate) fn apply<I: Isa>(self, isa: I, x: I::Lanes) -> I::Lanes {
        match self {
            Self::Silu => times_sigmoid(isa, x, x, [-1.0]),
            Self::GeluTanh => times_sigmoid(isa, x, x, GELU_TANH_SLOPE),
            Self::Gelu => times_sigmoid(isa, x, x, GELU_SLOPE),
            Self::Relu => isa.max(isa.splat(0.0), x),
            Self::Tanh => isa.sub(times_sigmoid(isa, isa.splat(2.0), x, [-2.0]), isa.splat(1.0)),
        }
    }
}

/// `factor / (1 + e^(x * slope))`. The slope is a polynomial in the square of `x`, highest term first.
#[inline(always)]
pub(crate) fn times_sigmoid<I: Isa, const TERMS: usize>(
    isa: I,
    factor: I::Lanes,
    x: I::Lanes,
    terms: [f32; TERMS],
) -> I::Lanes {
    let (square, mut slope) = (isa.mul(x, x), isa.splat(terms[0]));
    for term in 1..TERMS {
        slope = isa.mul_add(square, slope, isa.splat(terms[term]));
    }
    let odds = lanes::exp(isa, isa.min(isa.splat(80.0), isa.mul(x, slope)));
    isa.div(factor, isa.add(isa.splat(1.0), odds))
}
