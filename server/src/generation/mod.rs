//! The one generation path: a validated request, to tokens, to the engine, to text.

mod decoder;
mod output;
mod plan;
mod request;
mod stop;

use std::future::poll_fn;
use std::iter::{repeat_n, repeat_with};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use tealight_engine::{Event, Events, GenerationError, Prefill, Request};

use self::decoder::Decoder;
pub use self::output::{Call, Choice, Delta, Finish, Outcome, ScoredToken, Update};
use self::plan::{Plan, Planner};
pub use self::request::{GenerationRequest, Input, Options, Prompt, Prompts, SamplingOptions};
use self::stop::StopStrings;
use crate::blocking::{QUICK, SLOW};
use crate::context::RequestContext;
use crate::error::ApiError;
use crate::limits;
use crate::loader::Lease;
use crate::model::LanguageModel;
use crate::telemetry::Interruption;
use crate::usage::{Timings, Usage};

/// Each sequence has its own copy of a compiled grammar, which measured 15 to 21 times the size of its text.
const GRAMMAR_SWELLING: usize = 20;

/// Answers in progress. Dropping it cancels them.
pub struct Generation {
    pub model: Arc<LanguageModel>,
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
    lease: Lease<LanguageModel>,
    cx: &RequestContext,
    request: GenerationRequest,
) -> Result<Generation, ApiError> {
    let lane = if cx.is_large() || request.input.may_need_grammar() { &SLOW } else { &QUICK };
    let cx = cx.clone();
    lane.run(move || Generation::submit(lease, cx, request)).await?
}

/// Checks what a request's sequences would take, before any of them is made.
fn admit(
    model: &LanguageModel,
    cx: &RequestContext,
    input: &Input,
    options: &Options,
) -> Result<(), ApiError> {
    let sequences = input.prompts() * options.choices();
    let max_queue = model.options.max_queue.get();
    // A request that an empty queue could not hold must not be told to try again.
    if sequences > max_queue {
        let param = if options.choices() > 1 { "n" } else { options.names.input };
        let message =
            format!("This request needs {sequences} answers, and the server's --max-queue is {max_queue}.");
        return Err(ApiError::invalid(param, message));
    }
    let (grammar_bytes, param) = input.grammar_bytes(options.names);
    let copied = grammar_bytes * sequences;
    limits::check(param, copied, limits::COPIED_GRAMMAR_BYTES, "bytes, counted once for each answer")?;
    cx.reserve(copied * GRAMMAR_SWELLING)
}

/// One decoder and one request for each answer, prompt by prompt.
fn expand(plans: Vec<Plan>, model: &LanguageModel, options: &Options) -> (Vec<Decoder>, Vec<Request>) {
    let stop_strings = StopStrings::new(&options.stop, options.keep_stop_string);
    let (mut decoders, mut requests) = (Vec::new(), Vec::new());
    for plan in plans {
        let decoder = || Decoder::new(&plan, model.prompter.tokenizer(), stop_strings.clone());
        decoders.extend(repeat_with(decoder).take(options.choices()));
        for (choice, mut request) in (0..).zip(repeat_n(plan.request, options.choices())) {
            request.sampling.choice = choice;
            requests.push(request);
        }
    }
    (decoders, requests)
}

impl Generation {
    fn submit(
        lease: Lease<LanguageModel>,
        cx: RequestContext,
        request: GenerationRequest,
    ) -> Result<Self, ApiError> {
        let Lease { model, timings } = lease;
        let GenerationRequest { input, mut options } = request;
        // An answer that ends with `stop` must fit its format.
        if input.has_format() {
            options.stop.clear();
        }
        admit(&model, &cx, &input, &options)?;
        let plans = Planner::new(&model, &options, cx.deadline)?.plan(input)?;
        let prompt_tokens = plans.iter().map(|plan| plan.request.prompt.len()).sum();
        let (decoders, requests) = expand(plans, &model, &options);

        let submitted = Instant::now();
        let events = model.submit(requests, options.names)?;
        let sequence = |(index, (decoder, events))| Sequence {
            events: Some(events),
            decoder,
            counts_prompt: index % options.choices() == 0,
        };
        let choices: Vec<Sequence> = decoders.into_iter().zip(events).enumerate().map(sequence).collect();
        let usage = Usage { prompt_tokens, ..Usage::default() };
        Ok(Self { model, cx, unfinished: choices.len(), choices, failure: None, submitted, usage, timings })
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
            self.usage.reasoning_tokens += self.choices[choice].decoder.reasoning_tokens;
            self.unfinished -= 1;
        }
        let timings = (self.unfinished == 0).then(|| self.close_timings());
        Update { choice, delta, usage: self.usage, timings }
    }

    fn note_prefill(&mut self, choice: usize, prefill: Prefill) {
        if self.choices[choice].counts_prompt {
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

impl Drop for Generation {
    fn drop(&mut self) {
        if self.unfinished > 0 {
            self.close_timings();
            let has_failed = self.failure.is_some();
            self.cx.record_interruption(if has_failed {
                Interruption::Failed
            } else {
                Interruption::Cancelled
            });
        }
        self.cx.record_work(self.usage, self.timings);
    }
}
