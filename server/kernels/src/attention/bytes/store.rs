//! Rounds a token's key and value to 8 bits, and writes them into its page.

use bytemuck::cast_slice_mut;

use super::{PAGE_QUADS, Planes};
use crate::{
    KeyFrame,
    attention::kv::PAGE_TOKENS,
    attention::state::SEGMENT_TOKENS,
    isa::Isa,
    isa::lanes::{self, Floats, LANES},
    matmul::block::Plane,
    matmul::quantize::{GROUP, GROUP_VECTORS, LEAST_PEAK, rotate, round},
};

/// Records a token's key and value for one head.
#[inline(always)]
pub fn store<I: Isa>(
    isa: I,
    frame: &KeyFrame,
    head: usize,
    position: usize,
    [key, value]: [&[f32]; 2],
    page: &mut [u8],
) {
    let (slot, groups) = (position % PAGE_TOKENS, key.len().div_ceil(GROUP));
    let (keys, values) = page.split_at_mut(page.len() / 2);
    let centre = if position == 0 {
        &[]
    } else {
        &frame.centres(position / SEGMENT_TOKENS)[head * key.len()..][..key.len()]
    };
    let key_scales = &frame.key_scales[head * groups..][..groups];
    store_part(isa, [key, centre], Some(key_scales), slot, keys, |planes, steps| {
        for (plane, quad) in planes.iter_mut().zip(steps.as_chunks::<4>().0) {
            plane.as_chunks_mut().0[slot] = *quad;
        }
    });
    store_part(isa, [value, &[]], None, slot, values, |planes, steps| {
        for (dimension, &step) in steps.iter().enumerate() {
            planes[dimension / LANES * PAGE_QUADS + slot / 4][dimension % LANES * 4 + slot % 4] = step;
        }
    });
}

#[inline(always)]
fn store_part<I: Isa>(
    isa: I,
    values_and_centre: [&[f32]; 2],
    balance: Option<&[[f32; GROUP]]>,
    slot: usize,
    part: &mut [u8],
    place: impl Fn(&mut Planes, Plane),
) {
    let (scales, planes) = part.split_at_mut(size_of::<Floats>());
    let planes: &mut [Planes] = cast_slice_mut(planes);
    let mut peak = isa.splat(LEAST_PEAK);
    for group in 0..planes.len() {
        for vector in framed(isa, values_and_centre, balance, group) {
            peak = isa.max(peak, lanes::abs(isa, vector));
        }
    }
    let peak = lanes::first(isa, lanes::greatest(isa, peak));
    // The two rotations together multiply by the group's size.
    cast_slice_mut(scales)[slot] = peak * (1.0 / (127.0 * GROUP as f32));
    for (group, planes) in planes.iter_mut().enumerate() {
        place(planes, isa.to_steps(round(isa, framed(isa, values_and_centre, balance, group), 127.0 / peak)));
    }
}

#[inline(always)]
fn framed<I: Isa>(
    isa: I,
    [values, centre]: [&[f32]; 2],
    balance: Option<&[[f32; GROUP]]>,
    group: usize,
) -> [I::Lanes; GROUP_VECTORS] {
    let mut centred = [[0.0; LANES]; GROUP_VECTORS];
    for vector in 0..GROUP_VECTORS {
        let start = group * GROUP + vector * LANES;
        let mut lanes = lanes::load_padded(isa, values.get(start..).unwrap_or_default(), 0.0);
        if start < centre.len() {
            lanes = isa.sub(lanes, lanes::load_padded(isa, &centre[start..], 0.0));
        }
        centred[vector] = isa.to_f32(lanes);
    }
    rotate(isa, centred.as_flattened(), balance.map_or(&[1.0; GROUP], |balance| &balance[group]))
}
