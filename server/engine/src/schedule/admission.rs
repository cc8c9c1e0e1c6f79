//! Who runs. Groups take turns, so that one with many sequences uses all the room only while no other wants it.

use std::collections::HashMap;

use tealight_kernels::PAGE_TOKENS;

use super::sequence::Rank;
use super::{Entry, Scheduler, Sequence};
use crate::cache::PrefixHash;

enum Admission {
    /// Once all but `staying` running sequences have made way.
    Now { cached: Cached, staying: usize },
    /// A running sequence is about to compute the first `tokens` of it.
    Behind { leader: usize, tokens: usize },
    /// Others may go first. They make way when its time comes, so it does not wait for ever.
    Later,
}

/// What the prefix cache has of a sequence.
struct Cached {
    pages: Vec<u32>,
    /// How many tokens need no computing. With a state, that is only up to its snapshot.
    tokens: usize,
    snapshot: Vec<u32>,
}

impl<T> Scheduler<T> {
    /// Ranks each group's running sequences before its waiting ones, and sorts both lists.
    pub(super) fn rank(&mut self) {
        let mut counts = HashMap::new();
        for entry in self.running.iter_mut().chain(&mut self.waiting) {
            let Rank { place, group, .. } = &mut entry.sequence.rank;
            *place = *counts.entry(*group).and_modify(|count| *count += 1).or_insert(0);
        }
        self.running.sort_by_key(|entry| entry.sequence.rank);
        self.waiting.make_contiguous().sort_by_key(|entry| entry.sequence.rank);
    }

    pub(super) fn admit(&mut self) {
        let mut index = 0;
        while let Some(Entry { sequence, .. }) = self.waiting.get(index) {
            // Those of its group that still wait have no claim on the places before it.
            let group = sequence.rank.group;
            let place = self.running.iter().filter(|other| other.sequence.rank.group == group).count();
            let rank = Rank { place, ..sequence.rank };
            let ahead = self.running.partition_point(|other| other.sequence.rank <= rank);
            let admission = self.admission(sequence, ahead);
            if let Admission::Behind { leader, tokens } = admission {
                self.running[leader].sequence.state.mark_awaited(tokens);
            }
            let Admission::Now { cached, staying } = admission else {
                index += 1;
                continue;
            };
            let mut entry = self.waiting.remove(index).expect("it was just seen");
            cached.pages.iter().chain(&cached.snapshot).for_each(|&page| self.pool.hold(page));
            while self.running.len() > staying {
                self.preempt_last();
                index += 1;
            }
            entry.sequence.rank = rank;
            self.start(&mut entry.sequence, cached);
            self.running.insert(ahead, entry);
        }
    }

    fn start(&mut self, sequence: &mut Sequence, Cached { pages, tokens, snapshot }: Cached) {
        sequence.computed = tokens;
        sequence.cached_tokens.get_or_insert(tokens);
        // Two prompts part here, so a third may too.
        sequence.state.mark(pages.len() * PAGE_TOKENS);
        sequence.pages = pages;
        let sequel = self.sequel_for(sequence);
        sequence.reserve(sequence.tokens.len(), &mut self.pool);
        self.copies.extend(sequence.start_state(snapshot, self.limits.state_pages, &mut self.pool));
        if let Some((page, tokens)) = sequel {
            self.copies.push((page, sequence.pages[sequence.computed / PAGE_TOKENS]));
            sequence.computed += tokens;
        }
    }

    /// A batch's lines share their prefix to the token, by copying the page in which they part. Other requests do
    /// not, since their timing would then give away a cached prompt a token at a time.
    fn sequel_for(&self, sequence: &Sequence) -> Option<(u32, usize)> {
        let may_share = sequence.is_background()
            && self.limits.state_pages == 0
            && !sequence.starts_tile_in(sequence.pages.len());
        let parent = sequence.chain.hashes[..sequence.pages.len()].last().filter(|_| may_share)?;
        self.pool.find_sequel(parent, &sequence.tokens[sequence.computed..sequence.first_output()])
    }

    /// `ahead` running sequences outrank it, and the rest may be pre-empted for it.
    fn admission(&self, sequence: &Sequence, ahead: usize) -> Admission {
        if ahead >= self.limits.running {
            return Admission::Later;
        }
        let reusable = &sequence.chain.hashes[..sequence.first_output() / PAGE_TOKENS];
        let cached = self.cached(sequence, reusable);
        for (leader, Entry { sequence: other, .. }) in self.running.iter().enumerate() {
            let pairs = reusable.iter().zip(&other.chain.hashes).skip(cached.tokens / PAGE_TOKENS);
            let tokens =
                cached.tokens + PAGE_TOKENS * pairs.take_while(|(own, others)| own == others).count();
            if tokens > cached.tokens.max(other.computed)
                && (sequence.is_background() || !other.is_background())
            {
                return Admission::Behind { leader, tokens };
            }
        }
        let staying = self.room_beside(sequence, &cached).min(self.limits.running - 1);
        if staying < ahead { Admission::Later } else { Admission::Now { cached, staying } }
    }

    fn cached(&self, sequence: &Sequence, reusable: &[PrefixHash]) -> Cached {
        let (pages, size) = (self.pool.find(reusable), self.limits.state_pages);
        if size == 0 {
            return Cached { tokens: pages.len() * PAGE_TOKENS, pages, snapshot: Vec::new() };
        }
        let can_copy = sequence.tokens.len().div_ceil(PAGE_TOKENS) + 2 * size <= self.pool.capacity();
        let mut positions = (1..=pages.len()).rev().map(|pages| pages * PAGE_TOKENS).take_while(|_| can_copy);
        let found = positions
            .find_map(|position| Some((position, sequence.find_snapshot(position, size, &self.pool)?)));
        let (tokens, snapshot) = found.unwrap_or_default();
        Cached { pages, tokens, snapshot }
    }

    /// How many running sequences, from the first on, fit in the pool together with this one.
    fn room_beside(&self, sequence: &Sequence, cached: &Cached) -> usize {
        let mut is_counted = vec![false; self.pool.touched()];
        cached.pages.iter().for_each(|&page| is_counted[page as usize] = true);
        let state = self.limits.state_pages;
        let mut pages = sequence.tokens.len().div_ceil(PAGE_TOKENS) + state + cached.snapshot.len();
        let fits = |other: &&Entry<T>| {
            let is_new = |page: &&u32| !std::mem::replace(&mut is_counted[**page as usize], true);
            // A spare page for each keeps the newcomer from being pre-empted at once.
            pages += other.sequence.pages.iter().filter(is_new).count() + state + 1;
            pages <= self.pool.capacity()
        };
        self.running.iter().take_while(fits).count()
    }
}
