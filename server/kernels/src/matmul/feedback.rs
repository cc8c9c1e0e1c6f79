//! Rounding with error feedback (GPTQ, in its LDL form).
//!
//! With the inputs' moments factored as `Uᵀ D U`, a row of errors `e` in the weights costs the sum of `D[k] (U e)[k]²`.
//! `U` is triangular with ones on its diagonal. So if the weights are rounded from last to first, each can aim to
//! cancel what the errors so far add to its term, and only its own rounding is left.

use bytemuck::{Zeroable, zeroed_vec};
use half::f16;

use crate::{
    Cpu, InputMoments, InstructionSet, PANEL_OUTPUTS,
    isa::lanes::{self, Floats, LANES},
    isa::{Isa, with_isa},
    matmul::grid::Grid,
    matmul::quantize::{GROUP, LEAST_PEAK, rotated},
    matmul::square::{Row, Square},
};

/// Added to each input's moment, as a share of the median one, since the sample is small.
const DAMPING: f32 = 0.05;
/// Each scale is judged by the cost that it leads to, feedback included.
const SCALES_TRIED: usize = 32;

pub(crate) struct Feedback {
    /// `Uᵀ`: for each group, the squares that it takes from itself and from each later group.
    bands: Vec<Vec<Square>>,
    /// `D`.
    costs: Vec<Row>,
}

impl Feedback {
    /// The moments are of inputs as they are before balance and rotation. `None` if they are of no use.
    pub fn new(cpu: &mut Cpu, moments: InputMoments, weight_scales: &[Row]) -> Option<Self> {
        let (set, mut bands) = (cpu.set, moments.bands);
        let input_scales = Vec::from_iter(weight_scales.iter().map(|scales| scales.map(f32::recip)));
        cpu.pool.for_each_chunk(&mut bands, 1, |group, band| {
            for (square, later) in band[0].iter_mut().zip(&input_scales[group..]) {
                *square =
                    rotate_rows(set, rotate_rows(set, *square, later).transposed(), &input_scales[group])
                        .transposed();
            }
        });
        let mut diagonal = Vec::from_iter(bands.iter().flat_map(|band| (0..GROUP).map(|at| band[0][at][at])));
        let middle = diagonal.len() / 2;
        let damping = DAMPING * *diagonal.select_nth_unstable_by(middle, f32::total_cmp).1;

        let mut costs = Vec::new();
        for group in 0..bands.len() {
            let (band, later_bands) = bands[group..].split_first_mut()?;
            let (cost, removed) = eliminate(cpu, band, damping);
            cpu.pool.for_each_chunk(later_bands, 1, |later, squares| {
                for (square, factor) in squares[0].iter_mut().zip(&band[later + 1..]) {
                    square.add_product(set, &removed[later + 1], factor);
                }
            });
            band.iter_mut().for_each(|square| *square = square.transposed());
            costs.push(cost);
        }
        let is_finite = |band: &Vec<Square>| set.sum(bytemuck::cast_slice(band)).is_finite();
        (damping.is_normal() && bands.iter().all(is_finite)).then_some(Self { bands, costs })
    }

    /// The blocks of each panel of `rows`.
    pub fn round<B: Grid>(
        &self,
        cpu: &mut Cpu,
        rows: &[f32],
        inputs: usize,
        weight_scales: &[Row],
    ) -> Vec<B> {
        let (set, groups) = (cpu.set, self.bands.len());
        let sources = Vec::from_iter(rows.chunks(GROUP * inputs));
        let mut blocks = zeroed_vec::<B>(rows.len().div_ceil(PANEL_OUTPUTS * inputs) * groups);
        cpu.pool.for_each_chunk(&mut blocks, GROUP / PANEL_OUTPUTS * groups, |task, blocks| {
            // In these squares a row is an input, and a column an output.
            let mut errors = vec![Square::zeroed(); groups];
            for group in (0..groups).rev() {
                let mut weights = Square::zeroed();
                for (weights, row) in weights.iter_mut().zip(sources[task].chunks(inputs)) {
                    let values = &row[group * GROUP..inputs.min((group + 1) * GROUP)];
                    weights[..values.len()].copy_from_slice(values);
                }
                let weights = rotate_rows(set, weights, &weight_scales[group]).transposed();
                let mut aims = weights;
                for (factor, errors) in self.bands[group].iter().zip(&errors[group..]).skip(1) {
                    aims.add_product(set, factor, errors);
                }
                for vector in 0..(sources[task].len() / inputs).div_ceil(LANES) {
                    let lanes_of = |square: &Square| square.map(|row| row.as_chunks().0[vector]);
                    let (weights, aims) = (lanes_of(&weights), lanes_of(&aims));
                    let best = with_isa!(set, |isa| self.search::<_, B>(isa, group, &weights, &aims));
                    for (lane, (scale, levels)) in best.iter().enumerate() {
                        let output = vector * LANES + lane;
                        blocks[output / PANEL_OUTPUTS * groups + group].set(
                            output % PANEL_OUTPUTS,
                            *scale,
                            levels,
                        );
                        for input in 0..GROUP {
                            errors[group][input][output] =
                                weights[input][lane] - scale.to_f32() * levels[input];
                        }
                    }
                }
            }
        });
        blocks
    }

    /// The best scale and levels of one group, for 16 outputs.
    #[inline(always)]
    fn search<I: Isa, B: Grid>(
        &self,
        isa: I,
        group: usize,
        weights: &[Floats; GROUP],
        aims: &[Floats; GROUP],
    ) -> [(f16, Row); LANES] {
        let mut peaks = isa.splat(LEAST_PEAK);
        for aim in aims {
            peaks = isa.max(peaks, lanes::abs(isa, isa.load(aim)));
        }
        let (mut best, mut least_costs) = ([(f16::ZERO, [0.0; GROUP]); LANES], [f32::INFINITY; LANES]);
        for attempt in 0..SCALES_TRIED {
            // Either sign rounds differently at six bits.
            let sign = if attempt % 2 == 0 { 1.0 } else { -1.0 };
            let (lowest, highest) = B::FEEDBACK_PEAKS;
            let peak_level = sign * (lowest + (highest - lowest) * attempt as f32 / SCALES_TRIED as f32);
            let scales = isa.to_f16(isa.div(peaks, isa.splat(peak_level)));
            let (levels, costs) = self.attempt::<I, B>(isa, group, weights, *aims, isa.load_f16(&scales));
            for lane in 0..LANES {
                if costs[lane] < least_costs[lane] {
                    least_costs[lane] = costs[lane];
                    best[lane] = (scales[lane], std::array::from_fn(|input| levels[input][lane]));
                }
            }
        }
        best
    }

    #[inline(always)]
    fn attempt<I: Isa, B: Grid>(
        &self,
        isa: I,
        group: usize,
        weights: &[Floats; GROUP],
        mut aims: [Floats; GROUP],
        scales: I::Lanes,
    ) -> ([Floats; GROUP], Floats) {
        let (mut levels, mut costs) = ([[0.0; LANES]; GROUP], isa.splat(0.0));
        let per_scale = isa.div(isa.splat(1.0), scales);
        for input in (0..GROUP).rev() {
            let aim = isa.load(&aims[input]);
            let (values, mut nearest) = (isa.to_f32(isa.mul(aim, per_scale)), [0.0; LANES]);
            for lane in 0..LANES {
                nearest[lane] = B::nearest(values[lane], input, |later| levels[later][lane]);
            }
            levels[input] = nearest;
            let stored = isa.mul(isa.load(&levels[input]), scales);
            let (miss, error) = (isa.sub(aim, stored), isa.sub(isa.load(&weights[input]), stored));
            costs = isa.mul_add(isa.mul(miss, miss), isa.splat(self.costs[group][input]), costs);
            for (aim, &share) in aims[..input].iter_mut().zip(&self.bands[group][0][input]).rev() {
                *aim = isa.to_f32(isa.mul_add(error, isa.splat(share), isa.load(aim)));
            }
        }
        (levels, isa.to_f32(costs))
    }
}

fn rotate_rows(set: InstructionSet, mut square: Square, scales: &Row) -> Square {
    with_isa!(set, |isa| {
        for row in square.iter_mut() {
            *row = rotated(isa, row, scales);
        }
    });
    square
}

/// Turns a band into its rows of `U`. Returns their part of `D`, and `-D U`.
fn eliminate(cpu: &mut Cpu, band: &mut [Square], damping: f32) -> (Row, Vec<Square>) {
    let (mut own, mut costs) = (band[0], [0.0; GROUP]);
    for pivot in 0..GROUP {
        // Only rounding can take a pivot below the damping.
        costs[pivot] = own[pivot][pivot].max(0.0) + damping;
        let row = own[pivot];
        own[pivot] = row.map(|moment| moment / costs[pivot]);
        for later in pivot + 1..GROUP {
            let share = own[pivot][later];
            subtract(&mut own[later], share, &row);
        }
    }
    let mut pairs = Vec::from_iter(band.iter_mut().map(|square| (square, Square::zeroed())));
    cpu.pool.for_each_chunk(&mut pairs, 1, |_, pair| {
        let (square, removed) = &mut pair[0];
        for pivot in 0..GROUP {
            let row = square[pivot];
            (square[pivot], removed[pivot]) =
                (row.map(|moment| moment / costs[pivot]), row.map(|moment| -moment));
            (pivot + 1..GROUP).for_each(|later| subtract(&mut square[later], own[pivot][later], &row));
        }
    });
    (costs, pairs.into_iter().map(|(_, removed)| removed).collect())
}

fn subtract(target: &mut Row, share: f32, row: &Row) {
    target.iter_mut().zip(row).for_each(|(target, value)| *target -= share * value);
}
