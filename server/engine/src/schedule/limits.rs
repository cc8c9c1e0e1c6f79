//! How much a step may hold, and how that follows the machine's speed.
//!
//! Figures are for SmolLM2-135M's shape at q8, on two vCPUs of Zen 4.

use std::time::Duration;

use crate::forward::PREFILL_ROWS;
use crate::pack::Model;

/// Decoding is a tenth faster than with 16 sequences, and no faster with 128.
const RUNNING: usize = 64;
/// A float multiply-add in attention, in integer ones of a matmul. Prompts of 384 and 3,072 tokens give about
/// three. Guessing high only shortens a chunk.
const ATTENTION_COST: usize = 4;
/// Keeps a step deep in a context to about 0.7 s, which is what a new request waits. It is not tuned.
const WORK_ALONE: f64 = 1024.0;
/// How long a step may take when it holds a chunk of prefill and streams are waiting for it. It is chosen for
/// readers, and not tuned.
const STREAM_PAUSE: Duration = Duration::from_millis(80);
/// Smaller chunks waste their time on reading the weights: a row takes 0.73 ms among 24, and 1.4 ms among 6.
const LEAST_WORK: f64 = 24.0;
/// In a second, until a step has been timed: one busy core with AVX2 did 35 to 85 billion.
const ASSUMED_MULTIPLY_ADDS: f64 = 30e9;

/// Work is counted in tokens at the start of a context.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub running: usize,
    pub prefill_rows: usize,
    /// What a sequence holds beside its keys and values.
    pub state_pages: usize,
    /// The length past which a sequence's keys all change.
    pub short_context: usize,
    /// What a token costs in addition for each position that it attends to.
    pub work_per_position: f64,
    /// The prefill work of a step that no stream is waiting for.
    pub work_alone: f64,
    /// The prefill work of a step that streams are waiting for.
    pub work_beside_streams: f64,
    /// The prefill work that ends by the nearest deadline.
    pub work_before_deadline: f64,
    pub work_per_second: f64,
}

impl Limits {
    pub fn new(model: &Model) -> Self {
        let (config, matmuls) = (model.config(), model.layout.multiply_adds());
        let queries: usize = (0..config.layers.len()).map(|layer| config.heads(layer).query_width()).sum();
        let attention = ATTENTION_COST * 2 * queries;
        Self {
            running: RUNNING,
            prefill_rows: PREFILL_ROWS,
            state_pages: model.page_layout().state_pages(),
            short_context: config.short_context(),
            work_per_position: attention as f64 / matmuls as f64,
            work_alone: WORK_ALONE,
            work_beside_streams: LEAST_WORK,
            work_before_deadline: f64::INFINITY,
            work_per_second: ASSUMED_MULTIPLY_ADDS
                / (matmuls + config.vocab_size * config.hidden_size) as f64,
        }
    }

    pub(super) fn token_work(&self, position: usize) -> f64 {
        1.0 + position as f64 * self.work_per_position
    }

    /// A step cannot be interrupted, so it shrinks as a deadline comes near.
    pub fn end_within(&mut self, time_left: Option<Duration>) {
        self.work_before_deadline = time_left.map_or(f64::INFINITY, |time| self.work_within(time));
    }

    fn work_within(&self, time: Duration) -> f64 {
        (self.work_per_second * time.as_secs_f64()).max(LEAST_WORK)
    }

    /// Sizes chunks of prefill by the speed that this model really has on this machine.
    pub fn pace(&mut self, work: f64, elapsed: Duration) {
        if work >= LEAST_WORK {
            self.work_per_second = work / elapsed.as_secs_f64();
            // It falls at once and at most doubles, since a stall is worse than a small chunk.
            let affordable = self.work_within(STREAM_PAUSE);
            self.work_beside_streams = affordable.min(2.0 * self.work_beside_streams);
        }
    }
}
