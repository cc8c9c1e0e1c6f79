//! Decides which tokens go through the model next. It is plain data, and never sees a tensor.

mod admission;
mod limits;
mod sequence;
mod state;

use std::collections::{HashMap, VecDeque};

use tealight_kernels::PAGE_TOKENS;

pub(crate) use self::limits::Limits;
pub(crate) use self::sequence::{Group, Sequence};
use crate::cache::PagePool;

/// A sequence, with whatever its owner keeps beside it.
pub(crate) struct Entry<T> {
    pub sequence: Sequence,
    pub job: T,
}

/// Sequences are admitted in the order of their ranks, and pre-empted in the reverse.
pub(crate) struct Scheduler<T> {
    pub pool: PagePool,
    pub running: Vec<Entry<T>>,
    pub waiting: VecDeque<Entry<T>>,
    /// The pages that the caller must copy, from and to, in this order and before the planned step.
    pub copies: Vec<(u32, u32)>,
    pub preemptions: u64,
    pub limits: Limits,
}

impl<T> Scheduler<T> {
    /// The pool must hold any one sequence at its full length, with its state.
    pub fn new(pool: PagePool, limits: Limits) -> Self {
        Self {
            pool,
            running: Vec::new(),
            waiting: VecDeque::new(),
            copies: Vec::new(),
            preemptions: 0,
            limits,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Gives each running sequence its [`Sequence::step`], and the pages to hold it.
    pub fn plan(&mut self) {
        self.lengthen();
        self.rank();
        self.make_room();
        self.admit();

        let (mut prefills, mut work) = (Vec::new(), self.limits.work_alone);
        let (active, paused) = split_paused(&mut self.running);
        paused.iter_mut().for_each(|entry| entry.sequence.draft.clear());
        for Entry { sequence, .. } in active {
            if sequence.is_stream() {
                work = self.limits.work_beside_streams;
            }
            if sequence.is_decoding() {
                let longest = if sequence.is_long { usize::MAX } else { self.limits.short_context };
                let end = sequence
                    .reserve(longest.min(sequence.tokens.len() + sequence.draft.len()), &mut self.pool);
                sequence.draft.truncate(end - sequence.tokens.len());
                sequence.scheduled = end - sequence.computed;
            } else {
                prefills.push(sequence);
            }
        }

        work = work.min(self.limits.work_before_deadline);

        // Half of the step goes to the shortest prompts, so that none waits for a long one. The
        // rest goes by rank, so that a long one never waits for ever.
        let mut rows = self.limits.prefill_rows;
        let kept = (rows / 2, work / 2.0);
        let mut grant = |sequence: &mut Sequence, kept_rows: usize, kept_work: f64| {
            let token_work = self.limits.token_work(sequence.computed);
            let affordable = (rows - kept_rows).min(((work - kept_work) / token_work).ceil() as usize);
            let granted = affordable.min(sequence.tokens.len() - sequence.step().end);
            sequence.scheduled += granted;
            rows -= granted;
            work -= granted as f64 * token_work;
        };
        let mut by_length: Vec<_> = prefills.iter_mut().collect();
        by_length.sort_by_key(|sequence| sequence.tokens.len() - sequence.computed);
        by_length.into_iter().for_each(|sequence| grant(sequence, kept.0, kept.1));
        prefills.into_iter().for_each(|sequence| grant(sequence, 0, 0.0));

        if self.limits.state_pages > 0 {
            self.running.iter_mut().for_each(|entry| entry.sequence.plan_snapshots(&mut self.pool));
        }
    }

    /// A sequence that outgrows the model's short context is computed again, with other frequencies.
    fn lengthen(&mut self) {
        let short = self.limits.short_context;
        let has_outgrown = |entry: &Entry<T>| !entry.sequence.is_long && entry.sequence.tokens.len() > short;
        while let Some(index) = self.running.iter().position(has_outgrown) {
            self.preempt(index);
        }
        for Entry { sequence, .. } in self.waiting.iter_mut().filter(|entry| has_outgrown(entry)) {
            sequence.is_long = true;
            sequence.chain.lengthen();
            sequence.name_new_pages();
        }
    }

    /// The running sequences that have rows in the next step, unless others arrive.
    pub fn active(&mut self) -> &mut [Entry<T>] {
        split_paused(&mut self.running).0
    }

    /// The work of the planned step.
    pub fn planned_work(&self) -> f64 {
        let sequences = self.running.iter().map(|entry| &entry.sequence);
        sequences.map(|sequence| sequence.scheduled as f64 * self.limits.token_work(sequence.computed)).sum()
    }

    /// Finds pages for the tokens that the last step added, at the cost of those that rank last.
    fn make_room(&mut self) {
        let mut index = 0;
        while let Some(Entry { sequence, .. }) = self.running.get_mut(index) {
            if sequence.reserve(sequence.tokens.len(), &mut self.pool) == sequence.tokens.len() {
                index += 1;
            } else {
                self.preempt_last();
            }
        }
    }

    fn preempt_last(&mut self) {
        self.preempt(self.running.len() - 1);
    }

    /// Sets a running sequence aside, to be computed again from what the prefix cache keeps of it.
    fn preempt(&mut self, index: usize) {
        let mut entry = self.running.remove(index);
        entry.sequence.release(&mut self.pool);
        entry.sequence.computed = 0;
        entry.sequence.draft.clear();
        self.waiting.push_front(entry);
        self.preemptions += 1;
    }

    /// Changes the number of pages, between steps. The caller must copy each page that the result maps.
    pub fn resize(&mut self, pages: usize) -> HashMap<u32, u32> {
        while self.pool.held() > pages {
            self.preempt_last();
        }
        let moves = self.pool.resize(pages);
        for Entry { sequence, .. } in &mut self.running {
            for page in sequence.pages.iter_mut().chain(&mut sequence.state.pages) {
                *page = *moves.get(page).unwrap_or(page);
            }
        }
        moves
    }

    /// Records a step that succeeded, once its sampled tokens have been appended.
    pub fn commit(&mut self) {
        for Entry { sequence, .. } in &mut self.running {
            let full_pages = sequence.computed / PAGE_TOKENS;
            sequence.computed = sequence.kept_end();
            sequence.scheduled = 0;
            sequence.draft.clear();
            sequence.name_new_pages();
            for index in full_pages..sequence.computed / PAGE_TOKENS {
                sequence.publish(index, &mut self.pool);
            }
            sequence.publish_snapshots(&mut self.pool);
        }
    }

    /// Takes out the sequences that `is_over` picks, and frees their pages.
    pub fn remove(&mut self, mut is_over: impl FnMut(&mut Entry<T>) -> bool) -> Vec<T> {
        let mut removed: Vec<_> = self.running.extract_if(.., &mut is_over).collect();
        for _ in 0..self.waiting.len() {
            let Some(mut entry) = self.waiting.pop_front() else { break };
            if is_over(&mut entry) { removed.push(entry) } else { self.waiting.push_back(entry) }
        }
        removed.iter_mut().for_each(|entry| entry.sequence.release(&mut self.pool));
        removed.into_iter().map(|entry| entry.job).collect()
    }
}

/// Sequences in the background keep their pages, but get no rows while any other runs.
fn split_paused<T>(running: &mut [Entry<T>]) -> (&mut [Entry<T>], &mut [Entry<T>]) {
    let foreground = running.partition_point(|entry| !entry.sequence.is_background());
    running.split_at_mut(if foreground > 0 { foreground } else { running.len() })
}

#[cfg(test)]
mod tests;
