//! An image's way into a language model: from a tile's pixels to patches, and from a tower's rows to a prompt's.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::families::{ModelConfig, Tiling};

/// What a tower has made of one tile of an image: a row for each of its tokens. Clones share the rows.
#[derive(Clone, Debug)]
pub struct Tile {
    rows: Arc<[f32]>,
    /// The prefix cache tells images apart by this, since their tokens are all alike.
    pub(crate) digest: [u8; 32],
}

impl Tile {
    pub fn new(rows: Vec<f32>) -> Self {
        Self { digest: Sha256::digest(bytemuck::cast_slice(&rows)).into(), rows: rows.into() }
    }
}

/// A tile, and the positions of a sequence that it stands in for.
#[derive(Clone, Debug)]
pub(crate) struct PlacedTile {
    pub positions: std::ops::Range<usize>,
    pub tile: Tile,
}

impl PlacedTile {
    /// `None` unless the prompt has a place for each tile and no more, or for none.
    pub fn all(config: &ModelConfig, tiles: &[Tile], prompt: &[u32]) -> Option<Vec<Self>> {
        if tiles.is_empty() {
            return Some(Vec::new());
        }
        let tiling = config.tiling()?;
        let places = Vec::from_iter((0..prompt.len()).filter(|&position| prompt[position] == tiling.token));
        let place = |(run, tile): (&[usize], &Tile)| {
            let positions = run[0]..run[run.len() - 1] + 1;
            let fits = positions.len() == run.len() && tile.rows.len() == run.len() * config.hidden_size;
            fits.then(|| Self { positions, tile: tile.clone() })
        };
        [0, tiles.len() * tiling.tokens()].contains(&places.len()).then_some(())?;
        places.chunks(tiling.tokens()).zip(tiles).map(place).collect()
    }

    pub(super) fn row(&self, position: usize) -> &[f32] {
        let width = self.tile.rows.len() / self.positions.len();
        &self.tile.rows[(position - self.positions.start) * width..][..width]
    }
}

impl Tiling {
    /// A row for each patch, with its red values, then its green and its blue.
    pub(super) fn patches(&self, pixels: &[u8]) -> Vec<f32> {
        let (side, across, mut values) =
            (self.patch_side, self.patches_across(), Vec::with_capacity(pixels.len()));
        for (patch, colour) in
            (0..across * across).flat_map(|patch| (0..3).map(move |colour| (patch, colour)))
        {
            for row in patch / across * side..(patch / across + 1) * side {
                let levels =
                    pixels[3 * (row * self.tile_side + patch % across * side) + colour..].iter().step_by(3);
                values.extend(
                    levels.take(side).map(|&level| {
                        (f32::from(level) / 255.0 - self.mean[colour]) / self.deviation[colour]
                    }),
                );
            }
        }
        values
    }

    /// Puts the states of each square of patches one after another.
    pub(super) fn squares(&self, states: &[f32]) -> Vec<f32> {
        let (across, fold) = (self.patches_across(), self.fold);
        let strips = Vec::from_iter(states.chunks(states.len() / across / across * fold));
        let squares = across / fold;
        let strip =
            |index: usize| strips[(index / across * fold + index % fold) * squares + index / fold % squares];
        (0..strips.len()).flat_map(strip).copied().collect()
    }
}
