//! A language model's tower, and what it has lately made of images.

use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use tealight_engine::{Encoder, ModelConfig, Tile, Tiling};
use tealight_prompt::Grid;
use tokio::sync::{OnceCell, Semaphore};

/// While one of a batch's images is in the tower, the next is decoded.
const BACKGROUND_IMAGES: usize = 2;

/// The digest of a cache salt and a file, and how the image is cut.
pub type ImageKey = ([u8; 32], Grid);
/// Requests that come while one is filling it wait for that one.
pub type Tiles = Arc<OnceCell<Vec<Tile>>>;

pub struct Sight {
    pub tower: Encoder,
    pub tiling: Tiling,
    pub background: Semaphore,
    seen: Mutex<LruCache<ImageKey, Tiles>>,
    most_tiles: usize,
}

/// The tiles that are kept fill one context, so no conversation's next turn has an image computed again.
fn most_tiles(config: &ModelConfig, tiling: &Tiling) -> usize {
    config.context_length.div_ceil(tiling.tokens())
}

impl Sight {
    /// `None` unless the model reads images.
    pub fn new(config: &ModelConfig, tower: Encoder) -> Option<Self> {
        let tiling = config.tiling()?.clone();
        let (background, seen) = (Semaphore::new(BACKGROUND_IMAGES), Mutex::new(LruCache::unbounded()));
        Some(Self { most_tiles: most_tiles(config, &tiling), tower, tiling, background, seen })
    }

    /// What the tower works in, and the tiles that are kept.
    pub fn bytes(config: &ModelConfig) -> usize {
        config.tower().zip(config.tiling()).map_or(0, |(tower, tiling)| {
            let kept = most_tiles(config, tiling) * tower.outputs() * size_of::<f32>();
            let patches = 2 * tiling.tile_bytes() * size_of::<f32>();
            tower.working_bytes() + tower.further_bytes(tower.max_tokens) + patches + kept
        })
    }

    /// Empty if the image is new.
    pub fn tiles(&self, key: ImageKey) -> Tiles {
        let mut seen = self.seen.lock();
        let tiles = seen.get_or_insert(key, Tiles::default).clone();
        while seen.iter().map(|((_, grid), _)| grid.tiles()).sum::<usize>() > self.most_tiles {
            seen.pop_lru();
        }
        tiles
    }
}
