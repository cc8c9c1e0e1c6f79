//! The one generation path: a validated request, to tokens, to the engine, to text.

mod decoder;
mod output;
mod request;
mod stop;

use std::future::poll_fn;
use std::iter::repeat_n;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use tealight_engine::{Event, Events, GenerationError, Prefill};

use self::decoder::Decoder;
pub use self::output::{Call, Choice, Delta, Finish, Outcome, ScoredToken, Timings, Update, Usage};
pub use self::request::{GenerationRequest, Input, Options, Prompt, check_tokens};
use self::stop::StopStrings;
use crate::app::{blocking, briefly_blocking};
use crate::context::RequestContext;
use crate::error::ApiError;
use crate::limits;
use crate::loader::{Lease, LoadedModel};
use crate::telemetry::Interruption;

/// Each sequence has its own copy of a compiled grammar, which measured 15 to 21 times the size of its text.
const GRAMMAR_SWELLING: usize = 20;

/// Answers in progress. Dropping it cancels them.
pub struct Generation {
    pub model: Arc<LoadedModel>,
    cx: RequestContext,
    choices: Vec<Sequence>,
    unfinished: usize,
    /// Kept until the updates that came before it have been taken.
    failure: Option<GenerationError>,
    submitted: Instant,
    usage: Usage,
    timings: Timings,
}

struct Sequence {
    /// None once the choice has ended.
    events: Option<Events>,
    decoder: Decoder,
    counts_prompt: bool,
}

/// Returns once the request is in the queue. Every refusal happens here, before a reply begins.
pub async fn start(
    lease: Lease,
    cx: &RequestContext,
    request: GenerationRequest,
) -> Result<Generation, ApiError> {
    let (is_brief, cx) = (cx.is_small() && !request.input.may_need_grammar(), cx.clone());
    let submit = move || Generation::submit(lease, cx, request);
    if is_brief { briefly_blocking(submit).await? } else { blocking(submit).await? }
}

/// Checks what a request's sequences would take, before any of them is made.
fn admit(model: &LoadedModel, cx: &RequestContext, input: &Input, options: &Options) -> Result<(), ApiError> {
    let sequences = input.prompts() * options.choices();
    model.check_sequences(sequences, if options.choices() > 1 { "n" } else { options.names.input })?;
    let (grammar_bytes, param) = input.grammar_bytes(options.names);
    let copied = grammar_bytes * sequences;
    limits::check(param, copied, limits::COPIED_GRAMMAR_BYTES, "bytes, counted once for each answer")?;
    cx.reserve(copied * GRAMMAR_SWELLING)
}

impl Generation {
    fn submit(lease: Lease, cx: RequestContext, request: GenerationRequest) -> Result<Self, ApiError> {
        let (model, GenerationRequest { input, mut options }) = (lease.model, request);
        // An answer that ends with `stop` must fit its format.
        if input.has_format() {
            options.stop.clear();
        }
        admit(&model, &cx, &input, &options)?;
        let plans = request::plan(&model, input, &options, cx.deadline)?;
        let prompt_tokens = plans.iter().map(|plan| plan.request.prompt.len()).sum();

        let stop_strings = StopStrings::new(&options.stop, options.keep_stop_string);
        let (mut requests, mut choices) = (Vec::new(), Vec::new());
        for plan in plans {
            choices.extend((0..options.choices()).map(|choice| Sequence {
                events: None,
                decoder: Decoder::new(&plan, model.prompter.tokenizer(), stop_strings.clone()),
                counts_prompt: choice == 0,
            }));
            for (choice, mut request) in (0..).zip(repeat_n(plan.request, options.choices())) {
                request.sampling.choice = choice;
                requests.push(request);
            }
        }
        let submitted = Instant::now();
        for (choice, events) in choices.iter_mut().zip(model.submit(requests, options.names)?) {
            choice.events = Some(events);
        }
        let (download, init, engine_reused) = (lease.download, lease.init, lease.reused);
        Ok(Self {
            model,
            cx,
            unfinished: choices.len(),
            choices,
            failure: None,
            submitted,
            usage: Usage { prompt_tokens, ..Usage::default() },
            timings: Timings { download, init, engine_reused, ..Timings::default() },
        })
    }

    /// Waits for updates and takes all that are ready, so that a burst costs one wake-up and one write.
    pub async fn next_burst(&mut self) -> Result<Option<Vec<Update>>, ApiError> {
        poll_fn(|task| {
            let burst = self.take_ready(task);
            if !burst.is_empty() {
                Poll::Ready(Ok(Some(burst)))
            } else if let Some(failure) = self.failure.clone() {
                Poll::Ready(Err(failure.into()))
            } else if self.unfinished == 0 {
                Poll::Ready(Ok(None))
            } else {
                Poll::Pending
            }
        })
        .await
    }

    pub async fn collect(mut self) -> Result<Outcome, ApiError> {
        let mut choices: Vec<Choice> = self.choices.iter().map(|_| Choice::default()).collect();
        while let Some(burst) = self.next_burst().await? {
            for update in burst {
                choices[update.choice].add(update.delta);
            }
        }
        Ok(Outcome { choices, usage: self.usage, timings: self.timings })
    }

    fn take_ready(&mut self, task: &mut Context) -> Vec<Update> {
        let mut burst = Vec::new();
        for choice in 0..self.choices.len() {
            while self.failure.is_none()
                && let Some(events) = &mut self.choices[choice].events
                && let Poll::Ready(event) = events.poll_recv(task)
            {
                let lost = || Event::Failed(GenerationError::Step("the engine has stopped".into()));
                if let Some(delta) = self.apply(choice, event.unwrap_or_else(lost)) {
                    burst.push(self.update(choice, delta));
                }
            }
        }
        burst
    }

    fn apply(&mut self, choice: usize, event: Event) -> Option<Delta> {
        let decoder = &mut self.choices[choice].decoder;
        match event {
            Event::PromptScores(scores) => decoder.score_prompt(scores),
            Event::Prefilled(prefill) => self.note_prefill(choice, prefill),
            Event::Token { id, scores } => {
                self.usage.completion_tokens += 1;
                self.timings.first_token.get_or_insert_with(|| self.cx.started.elapsed());
                let delta = decoder.token(id, scores);
                let is_news = delta.is_first || delta.finish.is_some();
                return (is_news || !delta.pieces.is_empty() || !delta.tokens.is_empty()).then_some(delta);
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
            self.usage.reasoning_tokens += self.choices[choice].decoder.reasoning_tokens;
            self.unfinished -= 1;
        }
        let timings = (self.unfinished == 0).then(|| self.close_timings());
        Update { choice, delta, usage: self.usage, timings }
    }

    /// With several choices, the prefill runs from the start of the first to the end of the last.
    fn note_prefill(&mut self, choice: usize, prefill: Prefill) {
        if self.choices[choice].counts_prompt {
            self.usage.cached_tokens += prefill.cached_tokens;
        }
        let timings = &mut self.timings;
        let end = (timings.queue + timings.prefill).max(prefill.queued + prefill.duration);
        timings.queue =
            if timings.prefill.is_zero() { prefill.queued } else { timings.queue.min(prefill.queued) };
        timings.prefill = end - timings.queue;
    }

    fn close_timings(&mut self) -> Timings {
        let timings = &mut self.timings;
        timings.generation = self.submitted.elapsed().saturating_sub(timings.queue + timings.prefill);
        let longest = self.choices.iter().map(|choice| choice.decoder.tokens).max().unwrap_or(0);
        timings.per_token = timings.generation.checked_div(longest.saturating_sub(1) as u32);
        *timings
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if self.unfinished > 0 {
            self.close_timings();
            self.cx.interrupt(if self.failure.is_some() {
                Interruption::Failed
            } else {
                Interruption::Cancelled
            });
        }
        self.cx.record(&self.usage, &self.timings);
    }
}
