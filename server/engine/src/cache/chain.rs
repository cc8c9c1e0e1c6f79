//! The names under which the prefix cache keeps pages.

use sha2::{Digest, Sha256};
use tealight_kernels::PAGE_TOKENS;

use crate::forward::PlacedTile;

/// Names a full page by its salt, and every token and tile up to its end.
pub(crate) type PrefixHash = [u8; 32];

/// The hashes of a sequence's full pages.
pub(crate) struct HashChain {
    root: PrefixHash,
    pub hashes: Vec<PrefixHash>,
}

impl HashChain {
    pub fn new(salt: Option<&str>) -> Self {
        // Hashed twice, so that no salt can spell a link of another chain.
        let root = salt.map_or([0; 32], |salt| Sha256::digest(Sha256::digest(salt)).into());
        Self { root, hashes: Vec::new() }
    }

    /// Starts again, for a sequence that is past the model's short context. Its keys are all different.
    pub fn lengthen(&mut self) {
        self.root = Sha256::new_with_prefix(self.root).chain_update("long").finalize().into();
        self.hashes.clear();
    }

    /// `tokens` is the whole sequence, which only ever grows.
    pub fn catch_up(&mut self, tokens: &[u32], tiles: &[PlacedTile]) {
        for (index, page) in tokens.chunks_exact(PAGE_TOKENS).enumerate().skip(self.hashes.len()) {
            let mut link = Sha256::new_with_prefix(self.hashes.last().unwrap_or(&self.root));
            link.update(bytemuck::cast_slice(page));
            let starting = tiles.iter().filter(|placed| placed.positions.start / PAGE_TOKENS == index);
            starting.for_each(|placed| link.update(placed.tile.digest));
            self.hashes.push(link.finalize().into());
        }
    }

    /// The names of the pages of the state that the tokens before `position` leave. A page must end there.
    pub fn of_state(&self, position: usize, pages: usize) -> impl Iterator<Item = PrefixHash> + use<> {
        let prefix = self.hashes[position / PAGE_TOKENS - 1];
        (1..=pages as u64).map(move |number| {
            let mut hash = prefix;
            hash.iter_mut().zip(number.to_le_bytes()).for_each(|(byte, number)| *byte ^= number);
            hash
        })
    }
}
