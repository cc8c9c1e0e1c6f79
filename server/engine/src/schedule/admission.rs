//! Who runs. Groups take turns, so that one with many sequences uses all the room only while no other wants it.

use std::collections::HashMap;

use tealight_kernels::PAGE_TOKENS;

use super::sequence::Rank;
use super::{Entry, Scheduler, Sequence};

enum Admission {
    /// With the pages that the cache supplies, once all but `staying` running sequences have made way.
    Now { cached: Vec<u32>, staying: usize },
    /// Others may go first. They make way when its time comes, so it does not wait for ever.
    Later,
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
            let Admission::Now { cached, staying } = self.admission(sequence, ahead) else {
                index += 1;
                continue;
            };
            let mut entry = self.waiting.remove(index).expect("it was just seen");
            cached.iter().for_each(|&page| self.pool.hold(page));
            while self.running.len() > staying {
                self.preempt_last();
                index += 1;
            }
            let sequence = &mut entry.sequence;
            sequence.rank = rank;
            sequence.computed = cached.len() * PAGE_TOKENS;
            sequence.cached_tokens.get_or_insert(sequence.computed);
            sequence.pages = cached;
            let sequel = self.sequel_for(sequence);
            sequence.reserve(sequence.tokens.len(), &mut self.pool);
            if let Some((page, tokens)) = sequel {
                self.copies.push((page, sequence.pages[sequence.computed / PAGE_TOKENS]));
                sequence.computed += tokens;
            }
            self.running.insert(ahead, entry);
        }
    }

    /// A batch's lines share their prefix to the token, by copying the page in which they part. Other requests do
    /// not, since their timing would then give away a cached prompt a token at a time.
    fn sequel_for(&self, sequence: &Sequence) -> Option<(u32, usize)> {
        let parent =
            sequence.chain.hashes[..sequence.pages.len()].last().filter(|_| sequence.is_background())?;
        self.pool.find_sequel(parent, &sequence.tokens[sequence.computed..sequence.first_output()])
    }

    /// `ahead` running sequences outrank it, and the rest may be pre-empted for it.
    fn admission(&self, sequence: &Sequence, ahead: usize) -> Admission {
        if ahead >= self.limits.running {
            return Admission::Later;
        }
        let reusable = &sequence.chain.hashes[..sequence.first_output() / PAGE_TOKENS];
        let cached = self.pool.find(reusable);

        let next = cached.len();
        let is_about_to_fill_next = |other: &Entry<T>| {
            (sequence.is_background() || !other.sequence.is_background())
                && other.sequence.computed / PAGE_TOKENS <= next
                && other.sequence.chain.hashes.get(next) == reusable.get(next)
        };
        if next < reusable.len() && self.running.iter().any(is_about_to_fill_next) {
            return Admission::Later;
        }
        let staying = self.room_beside(sequence, &cached).min(self.limits.running - 1);
        if staying < ahead { Admission::Later } else { Admission::Now { cached, staying } }
    }

    /// How many running sequences, from the first on, fit in the pool together with this one.
    fn room_beside(&self, sequence: &Sequence, cached: &[u32]) -> usize {
        let mut is_counted = vec![false; self.pool.touched()];
        cached.iter().for_each(|&page| is_counted[page as usize] = true);
        let mut pages = sequence.tokens.len().div_ceil(PAGE_TOKENS);
        let fits = |other: &&Entry<T>| {
            let is_new = |page: &&u32| !std::mem::replace(&mut is_counted[**page as usize], true);
            // A spare page for each keeps the newcomer from being pre-empted at once.
            pages += other.sequence.pages.iter().filter(is_new).count() + 1;
            pages <= self.pool.capacity()
        };
        self.running.iter().take_while(fits).count()
    }
}
