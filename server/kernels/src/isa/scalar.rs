//! The twin of every instruction set in plain Rust: the specification, and the last resort.

use std::array::from_fn;

use half::f16;

use super::{Isa, binary_operations};
use crate::{
    isa::lanes::{Floats, LANES},
    matmul::block::{Plane, QUADS, Weights},
    matmul::quantize::{GROUP_VECTORS, Group},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scalar;

macro_rules! each_lane {
    ($operation:path, $($operand:ident),+) => { from_fn(|lane| $operation($($operand[lane]),+)) };
}

fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

fn lesser(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

/// Long operations are not inlined, which keeps 3 MB out of the binary.
impl Isa for Scalar {
    type Lanes = Floats;
    type Bytes = Plane;

    const ACCUMULATORS: usize = 1;
    const DOT_ROWS: usize = 4;
    const SIGN_FLIP: u8 = 0;

    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    fn splat(self, value: f32) -> Floats {
        [value; LANES]
    }

    fn load(self, values: &Floats) -> Floats {
        *values
    }

    #[inline(never)]
    fn load_f16(self, values: &[f16; LANES]) -> Floats {
        values.map(f16::to_f32)
    }

    fn to_f32(self, a: Floats) -> Floats {
        a
    }

    #[inline(never)]
    fn to_f16(self, a: Floats) -> [f16; LANES] {
        a.map(f16::from_f32)
    }

    binary_operations!(each_lane; add => std::ops::Add::add, sub => std::ops::Sub::sub);
    binary_operations!(each_lane; mul => std::ops::Mul::mul, div => std::ops::Div::div);
    binary_operations!(each_lane; max => greater, min => lesser);

    fn sqrt(self, a: Floats) -> Floats {
        a.map(f32::sqrt)
    }

    #[inline(never)]
    fn mul_add(self, a: Floats, b: Floats, c: Floats) -> Floats {
        each_lane!(f32::mul_add, a, b, c)
    }

    fn shift_to_exponent(self, a: Floats) -> Floats {
        a.map(|value| f32::from_bits(value.to_bits() << 23))
    }

    fn exchange<const DISTANCE: usize>(self, a: Floats) -> Floats {
        from_fn(|lane| a[lane ^ DISTANCE])
    }

    fn load_bytes(self, plane: &Plane) -> Plane {
        *plane
    }

    fn to_bytes(self, a: Plane) -> Plane {
        a
    }

    fn xor(self, a: Plane, b: Plane) -> Plane {
        each_lane!(std::ops::BitXor::bitxor, a, b)
    }

    fn and(self, a: Plane, b: Plane) -> Plane {
        each_lane!(std::ops::BitAnd::bitand, a, b)
    }

    fn quadruple(self, a: Plane) -> Plane {
        a.map(|byte| byte << 2)
    }

    fn nibbles(self, plane: &Plane, half: usize) -> Plane {
        plane.map(|byte| byte >> (4 * half) & 15)
    }

    #[inline(never)]
    fn look_up(self, table: [u8; 16], nibbles: Plane) -> Plane {
        nibbles.map(|nibble| table[usize::from(nibble)])
    }

    #[inline(never)]
    fn to_steps(self, group: [Floats; GROUP_VECTORS]) -> Plane {
        bytemuck::cast(group.map(|vector| vector.map(|value| value as i32 as u8)))
    }

    #[inline(never)]
    fn dot<W: Weights, const ROWS: usize>(self, block: W, rows: &[Group; ROWS]) -> [[Floats; 2]; ROWS] {
        let number = |byte: u8| if W::SIGNED_STEPS { i32::from(byte as i8) } else { i32::from(byte) };
        let mut sums = rows.map(|row| [[row.correction; LANES]; 2]);
        for quad in 0..QUADS {
            for half in 0..2 {
                let weights = block.weights(self, quad, half);
                for (row, sums) in rows.iter().zip(&mut sums) {
                    for (at, weight) in weights.into_iter().enumerate() {
                        sums[half][at / 4] += number(weight) * number(row.steps[4 * quad + at % 4]);
                    }
                }
            }
        }
        sums.map(|row| row.map(|half| half.map(|sum| sum as f32)))
    }
}
