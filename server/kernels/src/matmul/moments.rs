//! How a matrix's inputs vary together, which tells what an error in its weights costs.

use bytemuck::{Zeroable, zeroed_vec};

use crate::{Cpu, matmul::quantize::GROUP, matmul::square::Square};

/// A row counts as no more than this many times as long as a typical one. Models park values on a text's first token
/// that are thousands of times larger. Rounding must preserve those, but in full they would drown the rest in f32.
const LONGEST_ROW: f32 = 16.0;

/// Every later token attends to the first, so its errors count for more.
const FIRST_ROW_WEIGHT: f32 = 6.0;

/// The sums of the products of each two inputs, over all the rows seen.
pub struct InputMoments {
    pub(crate) inputs: usize,
    /// For each group of inputs, its squares with itself and with each later group.
    pub(crate) bands: Vec<Vec<Square>>,
}

impl InputMoments {
    pub fn new(inputs: usize) -> Self {
        let groups = inputs.div_ceil(GROUP);
        Self { inputs, bands: (0..groups).map(|group| zeroed_vec(groups - group)).collect() }
    }

    /// The memory that it takes.
    pub fn bytes(inputs: usize) -> usize {
        let groups = inputs.div_ceil(GROUP);
        groups * (groups + 1) / 2 * size_of::<Square>()
    }

    /// `rows` are the inputs for the tokens of one text.
    pub fn add(&mut self, cpu: &mut Cpu, rows: &[f32]) {
        let rows = Vec::from_iter(rows.chunks_exact(self.inputs));
        let lengths = Vec::from_iter(rows.iter().map(|row| length(row)));
        let longest = LONGEST_ROW * *lengths.clone().select_nth_unstable_by(rows.len() / 2, f32::total_cmp).1;
        let mut columns = vec![vec![Square::zeroed(); rows.len().div_ceil(GROUP)]; self.bands.len()];
        for (index, (row, length)) in rows.iter().zip(lengths).enumerate() {
            let weight = (longest / length).min(if index == 0 { FIRST_ROW_WEIGHT } else { 1.0 });
            for (squares, values) in columns.iter_mut().zip(row.chunks(GROUP)) {
                let target = &mut squares[index / GROUP][index % GROUP];
                target.iter_mut().zip(values).for_each(|(target, value)| *target = weight * value);
            }
        }
        let set = cpu.set;
        cpu.pool.for_each_chunk(&mut self.bands, 1, |group, band| {
            for (sums, later) in band[0].iter_mut().zip(&columns[group..]) {
                columns[group].iter().zip(later).for_each(|(a, b)| sums.add_product(set, a, b));
            }
        });
    }
}

fn length(row: &[f32]) -> f32 {
    row.iter().map(|value| value * value).sum::<f32>().sqrt()
}
