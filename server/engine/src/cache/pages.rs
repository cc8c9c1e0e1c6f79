//! Who holds which KV page, and which pages hold a prefix that a later request may reuse.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};

use tealight_kernels::PAGE_TOKENS;

use super::PrefixHash;

#[derive(Default)]
struct Page {
    holders: usize,
    prefix: Option<PrefixHash>,
    standing: Standing,
}

/// A page's key in `idle`. The lowest is given up first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Standing {
    /// False for a page of a batch's line, until a second sequence has used it.
    is_proven: bool,
    released_at: u64,
}

/// The page that last followed a prefix in a batch.
struct Sequel {
    hash: PrefixHash,
    tokens: [u32; PAGE_TOKENS],
}

/// Unproven pages are reused once they take this part of the cache, so a long batch neither fills the memory nor
/// drives out other prefixes.
const UNPROVEN_PART: usize = 8;

pub(crate) struct PagePool {
    capacity: usize,
    /// Grows on demand, so memory is touched only when no used page is free.
    pages: Vec<Page>,
    free: Vec<u32>,
    by_prefix: HashMap<PrefixHash, u32>,
    sequels: HashMap<PrefixHash, Sequel>,
    /// Cached pages that nobody holds.
    idle: BTreeMap<Standing, u32>,
    idle_unproven: usize,
    clock: u64,
}

impl PagePool {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            pages: Vec::new(),
            free: Vec::new(),
            by_prefix: HashMap::new(),
            sequels: HashMap::new(),
            idle: BTreeMap::new(),
            idle_unproven: 0,
            clock: 0,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn held(&self) -> usize {
        self.pages.len() - self.free.len() - self.idle.len()
    }

    /// How many more can be allocated.
    pub fn available(&self) -> usize {
        self.capacity - self.held()
    }

    pub fn idle(&self) -> usize {
        self.idle.len()
    }

    /// How many pages have ever been written, and so take memory.
    pub fn touched(&self) -> usize {
        self.pages.len()
    }

    /// Sets the capacity, which must cover the held pages. Cached prefixes give way, the longest unused first.
    /// Pages that lie beyond it get new places: the result maps each old one to its new one.
    pub fn resize(&mut self, capacity: usize) -> HashMap<u32, u32> {
        self.capacity = capacity;
        while self.pages.len() - self.free.len() > capacity {
            let evicted = self.evict().expect("the held pages fit");
            self.free.push(evicted);
        }
        self.free.retain(|&id| (id as usize) < capacity);
        let beyond = (capacity as u32..).zip(self.pages.split_off(capacity.min(self.pages.len())));
        let in_use = beyond.filter(|(_, page)| page.holders > 0 || page.prefix.is_some());
        in_use.map(|(from, page)| (from, self.settle(page))).collect()
    }

    fn settle(&mut self, page: Page) -> u32 {
        let id = self.free.pop().expect("the pages in use fit");
        self.by_prefix.extend(page.prefix.map(|hash| (hash, id)));
        if page.holders == 0 {
            self.idle.insert(page.standing, id);
        }
        self.pages[id as usize] = page;
        id
    }

    /// A page to write in. A proven prefix is given up only when there is no other.
    pub fn allocate(&mut self) -> Option<u32> {
        let id = self.free.pop().or_else(|| self.untouched()).or_else(|| self.evict())?;
        let standing = Standing { is_proven: true, released_at: 0 };
        self.pages[id as usize] = Page { holders: 1, prefix: None, standing };
        Some(id)
    }

    fn untouched(&mut self) -> Option<u32> {
        (self.pages.len() < self.capacity && self.idle_unproven <= self.capacity / UNPROVEN_PART).then(|| {
            self.pages.push(Page::default());
            self.pages.len() as u32 - 1
        })
    }

    fn evict(&mut self) -> Option<u32> {
        self.drop_idle(*self.idle.first_key_value()?.0)
    }

    fn drop_idle(&mut self, standing: Standing) -> Option<u32> {
        let id = self.idle.remove(&standing)?;
        self.idle_unproven -= usize::from(!standing.is_proven);
        let hash = self.pages[id as usize].prefix.take()?;
        self.by_prefix.remove(&hash);
        self.sequels.remove(&hash);
        Some(id)
    }

    /// The pages of the longest cached run of `hashes`.
    pub fn find(&self, hashes: impl IntoIterator<Item: Borrow<PrefixHash>>) -> Vec<u32> {
        hashes.into_iter().map_while(|hash| self.by_prefix.get(hash.borrow()).copied()).collect()
    }

    /// Frees a cached page, unless it is held.
    pub fn forget(&mut self, hash: &PrefixHash) {
        let page = self.by_prefix.get(hash).map(|&id| &self.pages[id as usize]);
        if let Some(standing) = page.filter(|page| page.holders == 0).map(|page| page.standing) {
            let id = self.drop_idle(standing);
            self.free.extend(id);
        }
    }

    /// Takes a share in a page that [`Self::find`] returned.
    pub fn hold(&mut self, id: u32) {
        let page = &mut self.pages[id as usize];
        if page.holders == 0 {
            self.idle.remove(&page.standing);
            self.idle_unproven -= usize::from(!page.standing.is_proven);
        }
        page.standing.is_proven = true;
        page.holders += 1;
    }

    /// Offers a full page for reuse, unless another already holds the same prefix.
    pub fn publish(&mut self, id: u32, hash: PrefixHash) {
        if *self.by_prefix.entry(hash).or_insert(id) == id {
            self.pages[id as usize].prefix = Some(hash);
        }
    }

    /// Publishes a page of a batch's line. It has `tokens`, and follows the prefix `parent`.
    pub fn publish_unproven(
        &mut self,
        id: u32,
        hash: PrefixHash,
        parent: Option<PrefixHash>,
        tokens: [u32; PAGE_TOKENS],
    ) {
        self.publish(id, hash);
        self.doubt(id);
        let parent = parent.filter(|parent| self.by_prefix.contains_key(parent));
        self.sequels.extend(parent.map(|parent| (parent, Sequel { hash, tokens })));
    }

    /// Has a held page given up early, unless a second sequence comes to use it.
    pub fn doubt(&mut self, id: u32) {
        self.pages[id as usize].standing.is_proven = false;
    }

    /// A page of a batch that follows `parent`, and how many of `tokens` it begins with.
    pub fn find_sequel(&self, parent: &PrefixHash, tokens: &[u32]) -> Option<(u32, usize)> {
        let sequel = self.sequels.get(parent)?;
        let common = sequel.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count();
        Some((*self.by_prefix.get(&sequel.hash)?, common)).filter(|_| common > 0)
    }

    /// The last page goes first, so that a prefix outlives what follows it.
    pub fn release(&mut self, ids: impl DoubleEndedIterator<Item = u32>) {
        for id in ids.rev() {
            let page = &mut self.pages[id as usize];
            page.holders -= 1;
            if page.holders == 0 && page.prefix.is_some() {
                self.clock += 1;
                page.standing.released_at = self.clock;
                self.idle.insert(page.standing, id);
                self.idle_unproven += usize::from(!page.standing.is_proven);
            } else if page.holders == 0 {
                self.free.push(id);
            }
        }
    }
}
