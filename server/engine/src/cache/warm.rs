//! The keys and values of chosen prompts, computed at pack time and put in the prefix cache at start.

use std::{
    io::{self, Write},
    ops::DerefMut,
    path::Path,
};

use serde::{Deserialize, Serialize};
use tealight_kernels::{Cpu, KvCache, PAGE_TOKENS};

use super::{HashChain, PagePool};
use crate::forward::{Decoder, Place, Scratch};
use crate::pack::container::{self, Checksum, Container, Kind};
use crate::pack::{KvPrecision, Model, PackError};

const KIND: Kind = *b"TEALWARM";

/// The data is each prefix's pages, in order, and after them those of the state that it leaves.
#[derive(Serialize, Deserialize)]
struct Header {
    /// The fingerprint of the pack that computed them.
    model: Checksum,
    /// Each is a whole number of pages.
    prefixes: Vec<Vec<u32>>,
    /// `None` for pages in f16.
    key_frames: Option<Checksum>,
}

impl Header {
    fn data_len(&self, model: &Model) -> usize {
        let layout = model.page_layout();
        let pages = |tokens: &Vec<u32>| {
            tokens.len() / PAGE_TOKENS + if tokens.is_empty() { 0 } else { layout.state_pages() }
        };
        self.prefixes.iter().map(pages).sum::<usize>() * layout.page_bytes()
    }
}

impl Model {
    /// Checks the header and the size of a file from [`crate::bake_prefixes`].
    pub fn check_prefixes(path: &Path) -> Result<(), PackError> {
        Self::kv_precision_of_prefixes(path).map(drop)
    }

    /// A model that has another computes the prefixes again when its engine starts.
    pub fn kv_precision_of_prefixes(path: &Path) -> Result<KvPrecision, PackError> {
        Ok(Container::open::<Header>(KIND, path)?.0.key_frames.map_or(KvPrecision::F16, |_| KvPrecision::Q8))
    }
}

/// Writes all that comes before the pages of `prefixes`.
pub(crate) fn write_head(model: &Model, prefixes: &[Vec<u32>], out: &mut dyn Write) -> io::Result<()> {
    let key_frames = model.key_frames_checksum();
    let header = Header { model: model.fingerprint(), prefixes: prefixes.to_vec(), key_frames };
    container::write_head(KIND, &header, header.data_len(model), out)
}

/// Fills the prefix cache, as far as it has room. The pages then age like any others.
pub(crate) fn restore<C: DerefMut<Target = Cpu>>(
    path: &Path,
    model: &Model,
    cache: &mut KvCache,
    pool: &mut PagePool,
    borrow_cpu: impl Fn() -> C,
) -> Result<(), PackError> {
    let (header, container) = Container::open::<Header>(KIND, path)?;
    let has_our_pages = header.key_frames == model.key_frames_checksum();
    let is_known = |&token: &u32| (token as usize) < model.config().vocab_size;
    if header.model != model.fingerprint()
        || has_our_pages && header.data_len(model) != container.data().len()
        || !header.prefixes.iter().flatten().all(is_known)
    {
        return Err(PackError::unusable(
            path,
            "it was computed with another model or precision; pack it again",
        ));
    }
    let (layout, mut restored) = (model.page_layout(), Vec::new());
    let mut stored_pages = container.data().chunks(layout.page_bytes());
    for tokens in header.prefixes.iter().filter(|tokens| tokens.len() >= PAGE_TOKENS) {
        let mut chain = HashChain::new(None);
        let is_long = tokens.len() > model.config().short_context();
        if is_long {
            chain.lengthen();
        }
        chain.catch_up(tokens, &[]);
        let kv_pages = chain.hashes.len();
        let state_names = chain.of_state(tokens.len(), layout.state_pages());
        let names = Vec::from_iter(chain.hashes.iter().copied().chain(state_names));
        let stored = Vec::from_iter(stored_pages.by_ref().take(names.len()));
        let mut pages = pool.find(&names);
        let shared = pages.len();
        // Keys and values are of no use without the state.
        if layout.state_pages() > 0 && shared + pool.available() < names.len() {
            continue;
        }
        pages.extend(names[shared..].iter().map_while(|_| pool.allocate()));
        if has_our_pages {
            let new = pages.iter().zip(stored).skip(shared);
            new.for_each(|(&page, stored)| cache.page_mut(page).copy_from_slice(stored));
        } else {
            let (pages, state) = pages.split_at(kv_pages.min(pages.len()));
            let start = if state.is_empty() { shared * PAGE_TOKENS } else { 0 };
            let place = Place { pages, state, is_long, ..Place::default() };
            let tokens = &tokens[..pages.len() * PAGE_TOKENS];
            Decoder::new(model, &mut borrow_cpu(), cache, &mut Scratch::default())
                .prefill(tokens, start, place)?;
        }
        pages.iter().zip(names).skip(shared).for_each(|(&page, name)| pool.publish(page, name));
        restored.extend(&pages[shared..]);
    }
    pool.release(restored.into_iter());
    Ok(())
}
