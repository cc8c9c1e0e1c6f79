//! A table with a vector for each token and layer. It can be half of a model, and is only looked up, so a token's
//! row lies in one piece, and the rest need never be read.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice};

use super::container::Container;

const BLOCK_VALUES: usize = 64;

#[derive(Clone)]
pub(crate) struct Table {
    pub tensor: String,
    pub tokens: usize,
    /// How many vectors a token has, and their width.
    pub parts: usize,
    pub width: usize,
    /// As blocks, or else as f32.
    pub quantized: bool,
    pub bytes: Range<usize>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Block {
    scale: f32,
    steps: [i8; BLOCK_VALUES],
}

impl Block {
    fn new(values: &[f32]) -> Self {
        let scale = values.iter().fold(f32::MIN_POSITIVE, |peak, value| peak.max(value.abs() / 127.0));
        let mut steps = [0; BLOCK_VALUES];
        steps
            .iter_mut()
            .zip(values)
            .for_each(|(step, value)| *step = (value / scale + 0.5f32.copysign(*value)) as i8);
        Self { scale, steps }
    }
}

impl Table {
    pub fn part_bytes(&self) -> usize {
        if self.quantized {
            self.width.div_ceil(BLOCK_VALUES) * size_of::<Block>()
        } else {
            self.width * size_of::<f32>()
        }
    }

    /// The bytes of some whole rows.
    pub fn encode(&self, rows: &[f32]) -> Vec<u8> {
        if !self.quantized {
            return cast_slice(rows).to_vec();
        }
        let blocks = rows.chunks(self.width).flat_map(|part| part.chunks(BLOCK_VALUES)).map(Block::new);
        cast_slice(&Vec::from_iter(blocks)).to_vec()
    }
}

impl Container {
    /// Adds a multiple of one of a token's vectors to `row`.
    pub fn add_entry(&self, table: &Table, token: u32, part: usize, factor: f32, row: &mut [f32]) {
        let start = (token as usize * table.parts + part) * table.part_bytes();
        let bytes = &self.data()[table.bytes.clone()][start..][..table.part_bytes()];
        if !table.quantized {
            return row
                .iter_mut()
                .zip(cast_slice::<_, f32>(bytes))
                .for_each(|(sum, value)| *sum += factor * value);
        }
        for (row, Block { scale, steps }) in row.chunks_mut(BLOCK_VALUES).zip(cast_slice(bytes)) {
            row.iter_mut().zip(steps).for_each(|(sum, &step)| *sum += factor * scale * f32::from(step));
        }
    }
}
