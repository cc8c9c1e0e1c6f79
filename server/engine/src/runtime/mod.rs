//! The handle that callers hold: it bounds the queue and starts the thread.

mod compute;
mod encoder;
mod job;
mod kv_precision;
mod outbox;
mod request;
mod shared;
mod worker;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use tealight_kernels::{InstructionSet, PAGE_TOKENS, PageLayout};
use tokio::sync::oneshot;

pub use self::compute::{Compute, Turn};
pub use self::encoder::{EncodeError, Encoder};
use self::job::Job;
pub use self::request::{Event, Events, Finish, FinishReason, Prefill, PromptScoring, Request, SubmitError};
pub use self::shared::Stats;
use self::shared::{Message, Shared};
use self::worker::Worker;
use crate::cache::{PagePool, warm};
use crate::families::ModelConfig;
use crate::forward::{PlacedTile, Tile};
use crate::pack::{Model, PackError};
use crate::schedule::Group;

#[derive(Clone, Debug)]
pub struct EngineOptions {
    /// The default follows the affinity mask and the cgroup quota, rounded up so that all of it is used.
    pub threads: usize,
    /// Pages are touched only as they are needed.
    pub kv_budget_bytes: usize,
    /// `None` is the model's context, or what the budget holds if that is less.
    pub max_model_len: Option<usize>,
    /// The most sequences that may be accepted and not yet finished. Those submitted together count as half of it
    /// at most, so that they never keep others out.
    pub max_queue: usize,
    /// A file from [`crate::bake_prefixes`].
    pub warm_prefixes: Option<PathBuf>,
    /// Whether to guess tokens from earlier text. It changes the speed, never the output.
    pub speculate: bool,
    /// Every set gives the same output.
    pub instruction_set: InstructionSet,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            threads: num_cpus::get(),
            kv_budget_bytes: 1 << 30,
            max_model_len: None,
            max_queue: 256,
            warm_prefixes: None,
            speculate: true,
            instruction_set: InstructionSet::fastest(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("a context of {asked} tokens was asked for, but the model has {limit}")]
    ContextTooLong { asked: usize, limit: usize },
    #[error(
        "a context of {tokens} tokens needs {} MB of KV memory, but the budget is {} MB",
        needed_bytes.div_ceil(1 << 20),
        budget_bytes >> 20
    )]
    BudgetTooSmall { tokens: usize, needed_bytes: usize, budget_bytes: usize },
    #[error("the system refused the engine's memory or threads: {0}")]
    Resources(#[from] io::Error),
    #[error(transparent)]
    WarmPrefixes(#[from] PackError),
}

/// Dropping it stops its thread after the current step.
pub struct Engine {
    inbox: mpsc::Sender<Message>,
    thread: JoinHandle<()>,
    shared: Arc<Shared>,
    config: ModelConfig,
    layout: PageLayout,
    max_model_len: usize,
    max_queue: usize,
}

impl Engine {
    /// Starts with compute threads of its own.
    pub fn start(model: Model, options: EngineOptions) -> Result<Self, StartError> {
        let compute = Compute::new(options.instruction_set, options.threads)?;
        Self::start_on(compute, model, options)
    }

    /// Starts on threads that other models may share, in place of those that `options` describes.
    pub fn start_on(compute: Compute, model: Model, options: EngineOptions) -> Result<Self, StartError> {
        let (config, layout) = (model.config().clone(), model.page_layout().clone());
        let pages = (options.kv_budget_bytes / layout.page_bytes()).min(u32::MAX as usize);
        let max_model_len = context_limit(&config, &layout, &options, pages)?;
        let (mut cache, mut pool) = (model.kv_cache(pages)?, PagePool::new(pages));
        if let Some(path) = &options.warm_prefixes {
            warm::restore(path, &model, &mut cache, &mut pool, || compute.turn().cpu)?;
        }

        let worker = Worker::new(model, cache, pool, options.speculate);
        let (shared, (inbox, arrivals)) = (Arc::clone(&worker.shared), mpsc::channel());
        let thread =
            thread::Builder::new().name("engine".into()).spawn(move || worker.run(&arrivals, &compute))?;
        Ok(Self { inbox, thread, shared, config, layout, max_model_len, max_queue: options.max_queue })
    }

    /// A panic in a step fails only that step's requests. Any other stops the engine, and closes the events of
    /// all requests, earlier and later.
    pub fn is_running(&self) -> bool {
        !self.thread.is_finished()
    }

    /// Holds the KV cache to `bytes` from the next step on, so that the host can use the rest. It never grows past
    /// the budget that it started with, nor shrinks below its longest request. Cached prefixes give way first.
    ///
    /// The limit is set by the call. The future ends when the memory is free.
    pub fn limit_kv(&self, bytes: usize) -> impl Future<Output = ()> + use<> {
        let (pages, (sender, freed)) = (bytes / self.layout.page_bytes(), oneshot::channel());
        self.shared.page_limit.store(pages, SeqCst);
        if pages < self.shared.touched_pages.load(SeqCst) {
            self.inbox.send(Message::Shrink(sender)).ok();
        }
        async { freed.await.unwrap_or_default() }
    }

    /// The most tokens that a prompt and its answer may have together.
    pub fn max_model_len(&self) -> usize {
        self.max_model_len
    }

    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    pub fn kv_bytes_per_token(&self) -> usize {
        self.layout.page_bytes() / PAGE_TOKENS
    }

    /// What a sequence of this many tokens holds in the cache, with its state.
    pub fn sequence_bytes(&self, tokens: usize) -> usize {
        self.layout.sequence_pages(tokens) * self.layout.page_bytes()
    }

    pub fn stats(&self) -> Stats {
        let stats = *self.shared.stats.lock();
        Stats { waiting: self.shared.in_flight.load(SeqCst).saturating_sub(stats.running), ..stats }
    }

    /// Accepts all of the requests or none. Those that share a prefix compute it once. Together they get an equal
    /// share of the engine with those of any other call.
    pub fn submit(&self, requests: Vec<Request>) -> Result<Vec<Events>, SubmitError> {
        self.submit_with(requests, &[], false)
    }

    /// As [`Self::submit`], for prompts that show the same images. `tiles` stand in, in order, for each prompt's runs
    /// of the [image token](crate::Tiling::token), if it has any.
    ///
    /// Background requests run only while no others do, and take no place in the queue, so the caller must bound
    /// their number.
    pub fn submit_with(
        &self,
        requests: Vec<Request>,
        tiles: &[Tile],
        is_background: bool,
    ) -> Result<Vec<Events>, SubmitError> {
        requests.iter().try_for_each(|request| request.check(self.max_model_len, self.config.vocab_size))?;
        let placed = requests.iter().map(|request| {
            PlacedTile::all(&self.config, tiles, &request.prompt).ok_or(SubmitError::OutOfRange("tiles"))
        });
        let placed = placed.collect::<Result<Vec<_>, _>>()?;
        let count = requests.len();
        let places = if is_background { 0 } else { count.min(self.max_queue.div_ceil(2)) };
        let enter = |taken: usize| Some(taken + places).filter(|&total| total.max(count) <= self.max_queue);
        self.shared.places.fetch_update(SeqCst, SeqCst, enter).map_err(|_| SubmitError::QueueFull)?;
        self.shared.in_flight.fetch_add(count, SeqCst);
        let group = Group { is_background, number: self.shared.groups.fetch_add(1, SeqCst) };
        // The last hold the places, since they are the last to end.
        let entry = |(index, (request, tiles))| Job::entry(request, tiles, group, index >= count - places);
        let (entries, events) = requests.into_iter().zip(placed).enumerate().map(entry).unzip();
        self.inbox.send(Message::Sequences(entries)).ok();
        Ok(events)
    }
}

fn context_limit(
    config: &ModelConfig,
    layout: &PageLayout,
    options: &EngineOptions,
    pages: usize,
) -> Result<usize, StartError> {
    let (limit, budget_tokens) =
        (config.context_length, pages.saturating_sub(layout.state_pages()) * PAGE_TOKENS);
    let tokens = options.max_model_len.unwrap_or(limit.min(budget_tokens.max(PAGE_TOKENS)));
    if tokens > limit {
        return Err(StartError::ContextTooLong { asked: tokens, limit });
    }
    if tokens.max(1) > budget_tokens {
        let needed_bytes = layout.sequence_pages(tokens) * layout.page_bytes();
        return Err(StartError::BudgetTooSmall {
            tokens,
            needed_bytes,
            budget_bytes: options.kv_budget_bytes,
        });
    }
    Ok(tokens)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::GenerationError;

    fn last_event(mut events: Events) -> Option<Event> {
        std::iter::from_fn(|| events.blocking_recv()).last()
    }

    #[test]
    fn a_panic_fails_the_requests_in_its_step_and_no_others() {
        let model =
            Model::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/packs/v1/q8.pack").as_ref()).unwrap();
        let engine = Engine::start(model, EngineOptions::default()).unwrap();
        // `submit` would refuse this token. The first prompt fills the step, so the second sits it out.
        let (entries, mut events): (Vec<_>, Vec<_>) = [vec![u32::MAX; 300], vec![1; 400]]
            .map(|prompt| {
                Job::entry(
                    Request { prompt, max_tokens: 2, ..Request::default() },
                    Vec::new(),
                    Group::default(),
                    false,
                )
            })
            .into_iter()
            .unzip();
        engine.shared.in_flight.store(2, SeqCst);
        engine.inbox.send(Message::Sequences(entries)).unwrap();

        let failure = GenerationError::Step(format!("there is no output {}", u32::MAX));
        assert_eq!(last_event(events.remove(0)), Some(Event::Failed(failure)));
        assert!(matches!(last_event(events.remove(0)), Some(Event::Finished(_))));
        assert_eq!(engine.stats().kv_pages_used, 0);
    }
}
