//! The state of a model's recurrent layers: its pages, and the snapshots from which other sequences can start.
//!
//! Cached keys and values serve only up to a snapshot. One can be as large as thousands of tokens' keys, so they are
//! taken only where a later prompt is likely to part from this one.

use tealight_kernels::{PAGE_TOKENS, Snapshot};

use super::Sequence;
use crate::cache::PagePool;

/// The most tokens that a template puts after a conversation's last turn.
const LONGEST_OPENING: usize = 32;

#[derive(Default)]
pub(super) struct State {
    pub pages: Vec<u32>,
    /// The positions at which snapshots are wanted.
    marks: Vec<usize>,
    /// Those that this step takes.
    pub snapshots: Vec<Snapshot>,
    /// The marks at which other sequences wait.
    awaited: Vec<usize>,
    /// How many of its snapshots are in the cache.
    cached: usize,
    /// The position of the newest snapshot within the answer. Each replaces the last.
    trail: Option<usize>,
}

impl State {
    pub fn mark(&mut self, position: usize) {
        let position = position / PAGE_TOKENS * PAGE_TOKENS;
        if let Err(index) = self.marks.binary_search(&position) {
            self.marks.insert(index, position);
        }
    }

    pub fn mark_awaited(&mut self, position: usize) {
        self.mark(position);
        let position = position / PAGE_TOKENS * PAGE_TOKENS;
        if !self.awaited.contains(&position) {
            self.awaited.push(position);
        }
    }

    pub fn release(&mut self, pool: &mut PagePool) {
        pool.release(
            self.snapshots.drain(..).flat_map(|snapshot| snapshot.pages).chain(self.pages.drain(..)),
        );
    }
}

impl Sequence {
    /// Wants snapshots at the end of the first turn, which may be a system prompt, and at the end of the last. The
    /// next prompt may well spell what follows that differently.
    pub fn mark_turns(&mut self, end_tokens: &[u32]) {
        if self.is_background() {
            return;
        }
        let (ends_turn, last) = (|token: &u32| end_tokens.contains(token), self.tokens.len() - 1);
        let last_end = self.tokens.iter().rposition(ends_turn).filter(|end| end + LONGEST_OPENING > last);
        for end in self.tokens.iter().position(ends_turn).into_iter().chain(last_end.or(Some(last))) {
            self.state.mark(last.min(end + 1));
        }
    }

    /// The pages of the cached snapshot at `position`, if it is whole.
    pub(super) fn find_snapshot(&self, position: usize, size: usize, pool: &PagePool) -> Option<Vec<u32>> {
        Some(pool.find(self.chain.of_state(position, size))).filter(|pages| pages.len() == size)
    }

    /// Gets `size` pages for its state, and returns the copies that fill them from a held `snapshot`.
    pub(super) fn start_state(
        &mut self,
        snapshot: Vec<u32>,
        size: usize,
        pool: &mut PagePool,
    ) -> Vec<(u32, u32)> {
        self.state.pages = allocate(size, pool);
        self.state.cached = usize::from(!snapshot.is_empty());
        pool.release(snapshot.iter().copied());
        snapshot.into_iter().zip(self.state.pages.clone()).collect()
    }

    /// Finds pages for the snapshots within the planned step. Only one that others wait for may drive out
    /// the sequence's earlier ones, which more prompts share.
    pub(super) fn plan_snapshots(&mut self, pool: &mut PagePool) {
        let (size, step) = (self.state.pages.len(), self.step());
        let last = step.end / PAGE_TOKENS * PAGE_TOKENS;
        let trail = Some(last).filter(|last| self.is_trail(*last) && !self.is_background());
        for position in self.state.marks.clone().into_iter().chain(trail) {
            let is_known = position / PAGE_TOKENS <= self.chain.hashes.len();
            let kept = if self.state.awaited.contains(&position) { 0 } else { self.state.cached };
            if (step.start + 1..=step.end).contains(&position)
                && pool.available() >= (kept + 1) * size
                && !(is_known && self.find_snapshot(position, size, pool).is_some())
            {
                self.state.snapshots.push(Snapshot { position, pages: allocate(size, pool) });
            }
        }
    }

    /// Offers the snapshots that the step reached for reuse, and frees the others.
    pub(super) fn publish_snapshots(&mut self, pool: &mut PagePool) {
        for Snapshot { position, pages } in std::mem::take(&mut self.state.snapshots) {
            if position <= self.computed {
                for (&page, name) in pages.iter().zip(self.chain.of_state(position, pages.len())) {
                    pool.publish(page, name);
                    if self.is_background() {
                        pool.doubt(page);
                    }
                }
                match self.is_trail(position).then(|| self.state.trail.replace(position)).flatten() {
                    Some(earlier) if earlier != position => {
                        self.chain.of_state(earlier, pages.len()).for_each(|name| pool.forget(&name));
                    }
                    _ => self.state.cached += 1,
                }
            }
            pool.release(pages.into_iter());
        }
    }

    fn is_trail(&self, position: usize) -> bool {
        position >= self.prompt_len && !self.state.marks.contains(&position)
    }
}

fn allocate(count: usize, pool: &mut PagePool) -> Vec<u32> {
    (0..count).map(|_| pool.allocate().expect("the pages were counted")).collect()
}
