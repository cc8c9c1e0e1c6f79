//! The engine's thread. A step is four calls: plan, forward, sample, commit.

use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Instant;

use tealight_kernels::{Cpu, KvCache, Pool};

use super::compute::Compute;
use super::job::Job;
use super::shared::{Message, Shared, Stats};
use crate::cache::PagePool;
use crate::forward::{Batch, Decoder, HeadPass, Logits, Scratch};
use crate::pack::Model;
use crate::sample::GenerationError;
use crate::schedule::{Entry, Limits, Scheduler};

/// Logits are computed for this many rows at a time, which bounds their memory. On Zen 4, scoring a prompt is as
/// fast as with 96.
const LOGIT_ROWS: usize = 24;
/// Guesses fill a step up to this many rows. On Zen 4, with SmolLM2-135M, a step of 1 row takes 5.5 ms, of 12 rows
/// 11 ms, and of 24 rows 17 ms.
const SPECULATION_ROWS: usize = 12;
/// Forced tokens that are to be scored are certain, so they may fill a step further. There, 48 rows take 30 ms.
const FORCED_ROWS: usize = 48;

pub(super) struct Worker {
    model: Model,
    cache: KvCache,
    /// How many pages `cache` has room for.
    most_pages: usize,
    scratch: Scratch,
    scheduler: Scheduler<Job>,
    pub shared: Arc<Shared>,
    speculate: bool,
    stats: Stats,
}

impl Worker {
    pub fn new(model: Model, cache: KvCache, pool: PagePool, speculate: bool) -> Self {
        let most_pages = pool.capacity();
        let worker = Self {
            scheduler: Scheduler::new(pool, Limits::new(&model)),
            shared: Arc::new(Shared { page_limit: most_pages.into(), ..Shared::default() }),
            scratch: Scratch::default(),
            stats: Stats::default(),
            model,
            cache,
            most_pages,
            speculate,
        };
        worker.publish_stats();
        worker
    }

    /// Returns when the engine has been dropped.
    pub fn run(mut self, inbox: &Receiver<Message>, compute: &Compute) {
        let mut turn = None;
        loop {
            let arrival = if self.scheduler.is_idle() {
                turn = None;
                inbox.recv().map_err(Into::into)
            } else {
                inbox.try_recv()
            };
            match arrival {
                Ok(Message::Sequences(entries)) => self.scheduler.waiting.extend(entries),
                Ok(Message::Shrink(_waiter)) => self.fit_cache(),
                Err(TryRecvError::Empty) => {
                    let turn = turn.get_or_insert_with(|| compute.turn());
                    self.fit_cache();
                    self.step(&mut turn.cpu);
                    turn.offer();
                }
                Err(TryRecvError::Disconnected) => return,
            }
        }
    }

    /// Follows the host's limit, as far as every request can still finish.
    fn fit_cache(&mut self) {
        let Scheduler { running, waiting, pool, .. } = &self.scheduler;
        let needs = running
            .iter()
            .chain(waiting)
            .map(|entry| self.model.page_layout().sequence_pages(entry.job.full_len()));
        let least = needs.max().unwrap_or(0);
        let pages = self.shared.page_limit.load(SeqCst).clamp(least, self.most_pages);
        let frees_memory = pages < pool.touched();
        if pages != pool.capacity() {
            self.scheduler.resize(pages).into_iter().for_each(|(from, to)| self.cache.copy_page(from, to));
            self.publish_stats();
        }
        if frees_memory {
            self.cache.release_beyond(pages);
        }
    }

    fn step(&mut self, cpu: &mut Cpu) {
        let start = Instant::now();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            self.draft();
            self.heed_deadlines(start);
            self.scheduler.plan();
            self.publish_stats();
            self.compute(cpu).map_err(|error| error.to_string())
        }));
        match outcome.unwrap_or_else(|payload| Err(panic_message(&*payload))) {
            Ok(()) => {
                self.scheduler.limits.pace(self.scheduler.planned_work(), start.elapsed());
                self.commit();
            }
            Err(message) => self.fail_step(&message),
        }
        self.retire();
        self.release_tokens();
    }

    fn heed_deadlines(&mut self, now: Instant) {
        let Scheduler { running, waiting, limits, .. } = &mut self.scheduler;
        let nearest = running.iter().chain(&*waiting).filter_map(|entry| entry.job.deadline).min();
        limits.end_within(nearest.map(|deadline| deadline.saturating_duration_since(now)));
    }

    fn draft(&mut self) {
        // Recurrent layers keep every guessed row until it is confirmed.
        let forced_rows = if self.scheduler.limits.state_pages > 0 { SPECULATION_ROWS } else { FORCED_ROWS };
        let running = self.scheduler.active();
        let spare = |rows: usize| (rows / running.len().max(1)).saturating_sub(1);
        let (max_forced, max_guesses) =
            (spare(forced_rows), if self.speculate { spare(SPECULATION_ROWS) } else { 0 });
        for Entry { sequence, job } in running.iter_mut().filter(|entry| entry.sequence.is_decoding()) {
            sequence.draft = job.draft(sequence, max_forced, max_guesses);
            // A grammar's vocabulary can be larger than the model's.
            let known =
                sequence.draft.iter().take_while(|&&token| (token as usize) < self.model.config().vocab_size);
            sequence.draft.truncate(known.count());
        }
    }

    fn compute(&mut self, cpu: &mut Cpu) -> candle_core::Result<()> {
        let (model, now) = (&self.model, Instant::now());
        self.scheduler.copies.drain(..).for_each(|(from, to)| self.cache.copy_page(from, to));
        let planned = self.scheduler.running.iter_mut().filter(|entry| !entry.sequence.step().is_empty());
        let mut all: Vec<_> = planned.map(|entry| Outputs::new(entry, model)).collect();
        // Each kind of row is multiplied by the head apart, so it must be one run.
        all.sort_by_key(|outputs| outputs.pass);
        let mut batch = Batch::default();
        for Outputs { entry: Entry { sequence, job }, positions, .. } in &mut all {
            job.start(now);
            *positions = sequence.join(&mut batch);
        }
        let mut decoder = Decoder::new(model, cpu, &mut self.cache, &mut self.scratch);
        decoder.forward(&batch)?;

        let mut end = 0;
        for outputs in all.chunk_by_mut(|a, b| a.pass == b.pass) {
            let (start, pass) = (end, outputs[0].pass);
            end += outputs.iter().map(|outputs| outputs.positions.len()).sum::<usize>();
            for first in (start..end).step_by(LOGIT_ROWS) {
                let (logits, pool) = decoder.logits(first..end.min(first + LOGIT_ROWS), pass);
                observe(pool, outputs, logits);
            }
        }
        let sequences = all.iter().map(|outputs| &outputs.entry.sequence);
        decoder.confirm(sequences.map(|sequence| (sequence.draft.len(), sequence.right_guesses())));
        Ok(())
    }

    fn commit(&mut self) {
        for Entry { sequence, job } in
            self.scheduler.running.iter_mut().filter(|entry| !entry.sequence.draft.is_empty())
        {
            if let Some(accepted) = job.settle_draft(sequence) {
                self.stats.drafted_tokens += sequence.draft.len() as u64;
                self.stats.accepted_draft_tokens += accepted as u64;
            }
        }
        self.scheduler.commit();
    }

    /// Nothing of the step is committed, so no page that it half wrote reaches the prefix cache.
    fn fail_step(&mut self, message: &str) {
        let running = &mut self.scheduler.running;
        let planned = running.iter().any(|entry| !entry.sequence.step().is_empty());
        for entry in running.iter_mut().filter(|entry| !planned || !entry.sequence.step().is_empty()) {
            entry.job.fail(GenerationError::Step(message.into()));
        }
    }

    /// Pages and queue places are free by the time that a caller sees its last event.
    fn retire(&mut self) {
        let now = Instant::now();
        let over = self.scheduler.remove(|entry| entry.job.is_over(now));
        self.shared.leave(&over);
        self.publish_stats();
        over.into_iter().for_each(Job::send_last_event);
    }

    /// A request that was pre-empted may hold tokens too.
    fn release_tokens(&mut self) {
        let (Scheduler { running, waiting, .. }, now) = (&mut self.scheduler, Instant::now());
        running.iter_mut().chain(waiting).for_each(|entry| entry.job.outbox.release_if_due(now));
    }

    fn publish_stats(&self) {
        let Scheduler { pool, running, preemptions, .. } = &self.scheduler;
        self.shared.touched_pages.store(pool.touched(), SeqCst);
        *self.shared.stats.lock() = Stats {
            running: running.len(),
            kv_pages_used: pool.held(),
            kv_pages_cached: pool.idle(),
            kv_pages_total: pool.capacity(),
            preemptions: *preemptions,
            ..self.stats
        };
    }
}

/// A running request, and the positions of this step whose logits it has yet to see.
struct Outputs<'a> {
    entry: &'a mut Entry<Job>,
    positions: Range<usize>,
    pass: HeadPass,
}

impl<'a> Outputs<'a> {
    fn new(entry: &'a mut Entry<Job>, model: &Model) -> Self {
        let pass = if model.layout.has_split_head() {
            entry.job.head_pass(&entry.sequence)
        } else {
            HeadPass::Whole
        };
        Self { entry, positions: 0..0, pass }
    }
}

/// Deals the next rows of logits to their requests, which take them in parallel.
fn observe(pool: &mut Pool, outputs: &mut [Outputs], logits: Vec<Logits>) {
    let (mut logits, mut tasks) = (logits.into_iter(), Vec::new());
    for Outputs { entry, positions, .. } in outputs {
        let (first, rows) = (positions.start, logits.by_ref().take(positions.len()).collect::<Vec<_>>());
        positions.start += rows.len();
        if !rows.is_empty() {
            tasks.push((entry, first, rows));
        }
    }
    pool.for_each_chunk(&mut tasks, 1, |_, task| {
        let (Entry { sequence, job }, first, rows) = &mut task[0];
        job.observe(sequence, *first, rows.drain(..));
    });
}

fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text =
        payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic without a message").into()
}
