//! The one generation path: a validated request, to tokens, to the engine, to text.

mod cost;
mod decoder;
mod output;
mod plan;
mod request;
mod start;
mod stop;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use tealight_engine::{Event, Events, FinishReason, GenerationError, Prefill};
use tokio::time::{Sleep, sleep_until};

use self::cost::{Allowance, BURST_BYTES, Weight};
pub(super) use self::cost::{sequence_bytes, text_bytes};
use self::decoder::Decoder;
pub use self::output::{Call, Choice, Delta, Finish, Outcome, ScoredToken, Update};
pub use self::request::{Batch, GenerationRequest, Input, Options, SamplingOptions};
use self::start::Submitted;
pub use self::start::start;
use super::refusal;
use crate::models::{LanguageModel, Lease};
use crate::request::{Error, Interruption, RequestContext, Timings, Usage};

/// Answers in progress. Dropping it cancels them.
pub struct Generation {
    pub model: Arc<LanguageModel>,
    cx: RequestContext,
    choices: Vec<Sequence>,
    choices_per_prompt: usize,
    unfinished: usize,
    /// Kept until the updates that came before it have been taken.
    failure: Option<GenerationError>,
    /// The engine ends a late sequence only between steps, and a step of a large model can be long.
    cutoff: Pin<Box<Sleep>>,
    allowance: Allowance,
    submitted: Instant,
    usage: Usage,
    timings: Timings,
}

struct Sequence {
    /// Dropping it stops the engine's work.
    events: Option<Events>,
    decoder: Decoder,
    has_ended: bool,
}

impl Generation {
    fn new(
        lease: Lease<LanguageModel>,
        cx: &RequestContext,
        submitted: Submitted,
        choices_per_prompt: usize,
    ) -> Self {
        let Submitted { answers, prompt_tokens, allowance, looking } = submitted;
        let sequence = |(decoder, events)| Sequence { events, decoder, has_ended: false };
        Self {
            model: lease.model,
            cx: cx.clone(),
            unfinished: answers.len(),
            choices: answers.into_iter().map(sequence).collect(),
            choices_per_prompt,
            failure: None,
            cutoff: Box::pin(sleep_until(cx.cutoff().into())),
            allowance,
            submitted: Instant::now(),
            usage: Usage { prompt_tokens, ..Usage::default() },
            timings: Timings { images: looking, ..lease.timings },
        }
    }

    /// Waits for updates and takes all that are ready, so that a burst costs one wake-up and one write.
    pub async fn next_burst(&mut self) -> Result<Option<Vec<Update>>, Error> {
        let mut weight = Weight::default();
        let burst = poll_fn(|task| {
            let burst = self.take_ready(task, &mut weight);
            if !burst.is_empty() {
                Poll::Ready(Ok(Some(burst)))
            } else if let Some(failure) = self.failure.clone() {
                Poll::Ready(Err(refusal::of_generation(failure)))
            } else if self.unfinished == 0 {
                Poll::Ready(Ok(None))
            } else {
                Poll::Pending
            }
        })
        .await?;
        self.allowance.cover(&weight, &self.cx).await?;
        Ok(burst)
    }

    pub async fn collect(mut self) -> Result<Outcome, Error> {
        let mut choices: Vec<Choice> = self.choices.iter().map(|_| Choice::default()).collect();
        while let Some(burst) = self.next_burst().await? {
            for update in burst {
                choices[update.choice].add(update.delta);
            }
        }
        Ok(Outcome { choices, usage: self.usage, timings: self.timings })
    }

    /// Notes an error that came too late for the status line.
    pub fn record_error(&self, error: &Error) {
        self.cx.record_interruption(Interruption::Failed(error.kind()));
    }

    fn take_ready(&mut self, task: &mut Context, weight: &mut Weight) -> Vec<Update> {
        let (mut burst, is_late) = (Vec::new(), self.cutoff.as_mut().poll(task).is_ready());
        for choice in 0..self.choices.len() {
            while weight.bytes() < BURST_BYTES
                && self.is_due(choice)
                && let Poll::Ready(event) = self.choices[choice].poll(task, is_late)
            {
                let delta = match event {
                    Some(event) => self.apply(choice, event),
                    None => Some(self.choices[choice].decoder.finish(FinishReason::Deadline)),
                };
                if let Some(delta) = delta {
                    weight.add(&delta, self.model.prompter.tokenizer());
                    burst.push(self.update(choice, delta));
                }
            }
        }
        burst
    }

    /// A choice that echoes its prompt's scores waits until the prompt's first choice has brought them all.
    fn is_due(&self, choice: usize) -> bool {
        let first = choice - choice % self.choices_per_prompt;
        let lacks_scores = first != choice && self.choices[first].decoder.awaits_scores();
        self.failure.is_none() && !self.choices[choice].has_ended && !lacks_scores
    }

    fn apply(&mut self, choice: usize, event: Event) -> Option<Delta> {
        let decoder = &mut self.choices[choice].decoder;
        match event {
            Event::PromptScores(scores) => {
                for sequence in &mut self.choices[choice..][..self.choices_per_prompt] {
                    sequence.decoder.score_prompt(&scores);
                }
            }
            Event::Prefilled(prefill) => self.note_prefill(choice, prefill),
            Event::Token { id, scores } => {
                self.usage.completion_tokens += 1;
                self.timings.first_token.get_or_insert_with(|| self.cx.started().elapsed());
                return Some(decoder.token(id, scores)).filter(|delta| !delta.is_empty());
            }
            Event::Finished(finish) => {
                self.usage.accepted_prediction_tokens += finish.accepted_prediction_tokens;
                self.usage.rejected_prediction_tokens += finish.rejected_prediction_tokens;
                return Some(decoder.finish(finish.reason));
            }
            Event::Failed(failure) => self.failure = Some(failure),
        }
        None
    }

    fn update(&mut self, choice: usize, delta: Delta) -> Update {
        if delta.finish.is_some() {
            // After a stop string the engine is still generating, and this is what stops it.
            self.choices[choice].events = None;
            self.choices[choice].has_ended = true;
            self.usage.reasoning_tokens += self.choices[choice].decoder.reasoning_tokens;
            self.unfinished -= 1;
        }
        let timings = (self.unfinished == 0).then(|| self.close_timings());
        Update { choice, delta, usage: self.usage, timings }
    }

    fn note_prefill(&mut self, choice: usize, prefill: Prefill) {
        if choice.is_multiple_of(self.choices_per_prompt) {
            self.usage.cached_tokens += prefill.cached_tokens;
        }
        self.timings.add_prefill(prefill.queued, prefill.duration);
    }

    fn close_timings(&mut self) -> Timings {
        let timings = &mut self.timings;
        timings.generation = self.submitted.elapsed().saturating_sub(timings.queue + timings.prefill);
        let longest = self.choices.iter().map(|choice| choice.decoder.tokens).max().unwrap_or(0);
        timings.per_token = timings.generation.checked_div(longest.saturating_sub(1) as u32);
        *timings
    }
}

impl Sequence {
    /// Ready with no event if the time is up, and the engine has yet to say so.
    fn poll(&mut self, task: &mut Context, is_late: bool) -> Poll<Option<Event>> {
        let lost = || Event::Failed(GenerationError::Step("the engine has stopped".into()));
        match &mut self.events {
            Some(events) if is_late => Poll::Ready(events.try_recv().ok()),
            Some(events) => events.poll_recv(task).map(|event| Some(event.unwrap_or_else(lost))),
            None => Poll::Ready(None),
        }
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if self.unfinished > 0 {
            self.close_timings();
            self.cx.record_interruption(Interruption::Cancelled);
        }
        self.cx.record_work(&self.model.name, self.usage, self.timings);
    }
}
