//! Causal attention for a ragged batch over paged keys and values: how the work is divided.

mod bytes;
pub(crate) mod frame;
mod halves;
pub(crate) mod kv;
mod state;
pub(crate) mod within;

use std::ops::Range;

use crate::{
    Cpu,
    attention::kv::{KvCache, KvLayer, Span},
    attention::state::{Query, SEGMENT_TOKENS, VALUES, WEIGHTS},
    isa::lanes::{self, Floats, LANES},
    isa::{Isa, enabled, with_isa},
    system::disjoint::Disjoint,
};

/// Queries that read a segment one after another, while it is in the first-level cache.
const BUNDLE_QUERIES: usize = 48;
/// With fewer tasks than this for each thread, contexts are split by segment to even the load.
const TASKS_PER_THREAD: usize = 4;
/// Reading fewer key values than this takes less time than calling on another core.
const MIN_SHARED_WORK: usize = 24_000;
/// The same for the states of segments, when they are merged.
const MIN_SHARED_MERGES: usize = 12;

#[derive(Clone, Copy, Debug)]
pub struct Attention {
    pub layer: usize,
    pub query_heads: usize,
    /// Multiplies each score.
    pub scale: f32,
    /// How many positions a token sees, its own included. `None` is all of them.
    pub window: Option<usize>,
}

impl Attention {
    fn visible(&self, position: usize) -> Range<usize> {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window))..position + 1
    }
}

/// The queries of a few tokens that share one key and value head.
struct Bundle<'a> {
    span: Span<'a>,
    first_row: usize,
    head: usize,
    segments: Range<usize>,
    /// Its share of the tasks: a single one, or one for each segment.
    tasks: Range<usize>,
}

struct Task {
    bundle: usize,
    segments: Range<usize>,
    /// Where the states of its queries lie.
    states: Range<usize>,
}

struct Batch<'a> {
    attention: Attention,
    cache: &'a KvCache,
    layer: &'a KvLayer,
    qkv: &'a [f32],
    width: usize,
    /// Query heads for each key and value head.
    group: usize,
    state_len: usize,
}

impl Cpu {
    /// Each row of `qkv` starts with a token's queries. The keys and values are read from the cache, so
    /// [`Cpu::store_kv`] comes first.
    pub fn attend(
        &mut self,
        attention: Attention,
        cache: &KvCache,
        spans: &[Span],
        qkv: &[f32],
        output: &mut [f32],
    ) {
        let layer @ &KvLayer { heads, head_dim, .. } = &cache.layout.layers[attention.layer];
        let rows: usize = spans.iter().map(|span| span.positions.len()).sum();
        assert!(attention.query_heads.is_multiple_of(heads));
        let width = qkv.len().checked_div(rows).unwrap_or(0);
        assert!(qkv.len() == rows * width && qkv.len() >= output.len());
        assert_eq!(output.len(), rows * attention.query_heads * head_dim);

        let (group, state_len) = (attention.query_heads / heads, VALUES + layer.value_blocks());
        let batch = Batch { attention, cache, layer, qkv, width, group, state_len };
        let mut bundles = batch.bundles(spans);
        let seen = bundles.iter().map(|bundle| bundle.span.positions.len() * bundle.span.positions.end);
        let shared = self.pool.threads() > 1 && seen.sum::<usize>() * head_dim >= MIN_SHARED_WORK;
        let split = shared && bundles.len() < TASKS_PER_THREAD * self.pool.threads();
        let tasks = batch.tasks(&mut bundles, split);
        let needed = tasks.last().map_or(0, |task| task.states.end);
        if self.attention_states.len() < needed {
            self.attention_states.resize(needed, [0.0; LANES]);
        }

        let (set, states, output) =
            (self.set, Disjoint::new(&mut self.attention_states), Disjoint::new(output));
        // SAFETY: no two tasks have overlapping states, and each job below reaches a task once.
        let states_of = |task: &Task| unsafe { states.slice(task.states.start, task.states.len()) };
        self.pool.run_if(shared, tasks.len(), |index| {
            let (task, states) = (&tasks[index], states_of(&tasks[index]));
            with_isa!(set, |isa| batch.run(isa, &bundles[task.bundle], task.segments.clone(), states));
            if !split {
                with_isa!(set, |isa| batch.finish(isa, &bundles[task.bundle], states, &output));
            }
        });
        if split {
            self.pool.run_if(rows > 1 || tasks.len() >= MIN_SHARED_MERGES, bundles.len(), |index| {
                let mut parts = tasks[bundles[index].tasks.clone()].iter().map(states_of);
                let states = parts.next().expect("a query sees at least its own segment");
                with_isa!(set, |isa| {
                    for part in parts {
                        for (state, later) in states.chunks_mut(state_len).zip(part.chunks(state_len)) {
                            state::merge(isa, state, later);
                        }
                    }
                    batch.finish(isa, &bundles[index], states, &output);
                });
            });
        }
    }
}

impl Batch<'_> {
    /// Head by head, so that a thread's run of tasks keeps reading the same keys and values.
    fn bundles<'a>(&self, spans: &[Span<'a>]) -> Vec<Bundle<'a>> {
        let tokens = BUNDLE_QUERIES.div_ceil(self.group);
        let mut bundles = Vec::new();
        for head in 0..self.layer.heads {
            let mut first_row = 0;
            for span in spans {
                for start in span.positions.clone().step_by(tokens) {
                    let end = span.positions.end.min(start + tokens);
                    let segments =
                        self.attention.visible(start).start / SEGMENT_TOKENS..end.div_ceil(SEGMENT_TOKENS);
                    let span = Span {
                        positions: start..end,
                        pages: &span.pages[..end.div_ceil(crate::PAGE_TOKENS)],
                    };
                    bundles.push(Bundle { span, first_row, head, segments, tasks: 0..0 });
                    first_row += end - start;
                }
            }
        }
        bundles
    }

    fn tasks(&self, bundles: &mut [Bundle], split: bool) -> Vec<Task> {
        let (mut tasks, mut used) = (Vec::with_capacity(bundles.len()), 0);
        for (index, bundle) in bundles.iter_mut().enumerate() {
            let size = bundle.span.positions.len() * self.group * self.state_len;
            let step = if split { 1 } else { bundle.segments.len() };
            let first_task = tasks.len();
            for first in bundle.segments.clone().step_by(step) {
                tasks.push(Task { bundle: index, segments: first..first + step, states: used..used + size });
                used += size;
            }
            bundle.tasks = first_task..tasks.len();
        }
        tasks
    }

    /// The row and query head of one of a bundle's queries.
    #[inline(always)]
    fn locate(&self, bundle: &Bundle, query: usize) -> (usize, usize) {
        (bundle.first_row + query / self.group, bundle.head * self.group + query % self.group)
    }

    #[inline(always)]
    fn query(&self, bundle: &Bundle, query: usize) -> Query<'_> {
        let ((row, head), head_dim) = (self.locate(bundle, query), self.layer.head_dim);
        Query {
            values: &self.qkv[row * self.width + head * head_dim..][..head_dim],
            visible: self.attention.visible(bundle.span.positions.start + row - bundle.first_row),
        }
    }

    #[inline(always)]
    fn run<I: Isa>(&self, isa: I, bundle: &Bundle, segments: Range<usize>, states: &mut [Floats]) {
        states.chunks_mut(self.state_len).for_each(state::clear);
        let Attention { layer, scale, .. } = self.attention;
        let head = self.cache.head(layer, bundle.head, bundle.span.pages);
        let queries =
            Vec::from_iter((0..states.len() / self.state_len).map(|query| self.query(bundle, query)));
        match &self.layer.frame {
            Some(frame) => enabled!(isa, bytes::attend(isa, head, frame, scale, &queries, segments, states)),
            None => enabled!(isa, halves::attend(isa, head, scale, &queries, segments, states)),
        }
    }

    /// Writes each query's weighted mean of values.
    #[inline(always)]
    fn finish<I: Isa>(&self, isa: I, bundle: &Bundle, states: &mut [Floats], output: &Disjoint<f32>) {
        let head_dim = self.layer.head_dim;
        for (query, state) in states.chunks_mut(self.state_len).enumerate() {
            if self.layer.is_in_8_bits() {
                bytes::restore(isa, &mut state[VALUES..]);
            }
            let (row, head) = self.locate(bundle, query);
            // SAFETY: each head of each row is in one bundle, and each bundle is finished once.
            let output =
                unsafe { output.slice((row * self.attention.query_heads + head) * head_dim, head_dim) };
            let share = isa.div(isa.splat(1.0), lanes::total(isa, isa.load(&state[WEIGHTS])));
            for (sum, output) in state[VALUES..].iter().zip(output.chunks_mut(LANES)) {
                lanes::store_trimmed(isa, isa.mul(isa.load(sum), share), output);
            }
        }
    }
}
