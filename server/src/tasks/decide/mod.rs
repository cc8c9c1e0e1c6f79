//! Answers closed questions about a conversation from the model's own probabilities, with no sampling.

mod input;
mod plan;
mod question;
mod tree;

use std::sync::Arc;
use std::time::Instant;

use tealight_engine::{Event, Events, FinishReason, Prefill, Request, Tile};

use self::input::Conversation;
use self::plan::{Plan, distinct_tokens, plan_all};
pub use self::question::{Label, Options, Question};
use super::generate::sequence_bytes;
use super::refusal;
use super::see::Pictures;
use crate::memory::Need;
use crate::models::LanguageModel;
use crate::models::Lease;
use crate::request::RequestContext;
use crate::request::{Error, ErrorKind, FieldNames};
use crate::request::{Timings, Usage};
use tealight_prompt::{Image, Message, Role};

const NAMES: FieldNames = FieldNames { input: "input", format: "questions" };
/// Enough to fill the engine's batches, and few enough to leave the queue to others.
const FORKS_AT_ONCE: usize = 32;
/// A smaller model copies from a list of options whatever the input, and favours some words. So it is shown
/// no list, and what it answers to an empty input is divided out. On 33 trial choices that took SmolLM2-135M
/// from 12 right to 24, and 360M from 18 to 27, while 1.7B had all 33 without it.
const CAPABLE_PARAMETERS: usize = 400_000_000;
const EMPTY_INPUT: &str = "N/A";
/// As a share of an even split. It keeps the division from lifting an option that is merely a rare word.
const BIAS_FLOOR: f64 = 0.15;

pub struct DecisionRequest {
    pub input: Vec<Message>,
    pub images: Vec<Image>,
    pub questions: Vec<Question>,
    pub cache_salt: Option<String>,
}

pub struct Decided {
    pub model: String,
    /// For each question, one for each option. They sum to one.
    pub probabilities: Vec<Vec<f64>>,
    pub usage: Usage,
    pub timings: Timings,
}

pub async fn decide(
    lease: Lease<LanguageModel>,
    cx: &RequestContext,
    request: DecisionRequest,
) -> Result<Decided, Error> {
    let late = "The request's time ran out before the last answer. Send fewer questions.";
    let decided = cx.in_time(ask(lease, cx, request)).await;
    decided.map_err(|error| {
        if error.kind() == ErrorKind::OutOfTime { Error::invalid("questions", late) } else { error }
    })
}

/// Each question follows the input, so that the prefix cache computes the input once.
async fn ask(
    Lease { model, mut timings }: Lease<LanguageModel>,
    cx: &RequestContext,
    DecisionRequest { input, images, questions, cache_salt }: DecisionRequest,
) -> Result<Decided, Error> {
    let questions: Vec<_> = questions.into_iter().map(Arc::new).collect();
    let pictures = Pictures::open(&model, cx, &images).await?;
    let conversation = Conversation { messages: input, images, grids: pictures.grids() };
    let (mut plans, shown) = plan_all(&model, cx, conversation, &questions).await?;
    let mut usage = Usage { prompt_tokens: distinct_tokens(&plans), ..Usage::default() };
    if !is_capable(&model) {
        let empty = Conversation::of_text(vec![Message::new(Role::User, EMPTY_INPUT)]);
        plans.extend(plan_all(&model, cx, empty, &questions).await?.0);
    }

    let longest = plans.iter().map(Plan::longest).max().unwrap_or(0);
    let longest_sequence = model.engine.sequence_bytes(longest) as u64;
    cx.reserve(Need { longest_sequence, ..Need::work(FORKS_AT_ONCE * sequence_bytes(longest)) }).await?;

    let tiles;
    (tiles, timings.images) = pictures.tiles(&model, cx, &shown, cache_salt.as_deref()).await?;
    let started = Instant::now();
    let request = Request { cache_salt, deadline: Some(cx.deadline), ..Request::default() };
    let (mut weights, first_prefill) = weigh(&model, cx, &plans, &tiles, &request).await?;
    let biases = weights.split_off(questions.len());
    for (weights, biases) in weights.iter_mut().zip(biases) {
        remove_bias(weights, &biases);
    }

    if let Some(prefill) = first_prefill {
        usage.cached_tokens = prefill.cached_tokens.min(usage.prompt_tokens);
        timings.queue = prefill.queued;
    }
    timings.prefill = started.elapsed().saturating_sub(timings.queue);
    cx.record_work(&model.name, usage, timings);
    let probabilities = weights.into_iter().map(normalised).collect();
    Ok(Decided { model: model.name.clone(), probabilities, usage, timings })
}

fn is_capable(model: &LanguageModel) -> bool {
    model.engine.config().parameters() >= CAPABLE_PARAMETERS
}

/// Each option's weight in each plan, and how the first prompt was read.
async fn weigh(
    model: &LanguageModel,
    cx: &RequestContext,
    plans: &[Plan],
    tiles: &[Tile],
    base: &Request,
) -> Result<(Vec<Vec<f64>>, Option<Prefill>), Error> {
    let mut weights: Vec<_> = plans.iter().map(|plan| vec![1.0; plan.options.len()]).collect();
    let mut first_prefill = None;
    let mut forks = Vec::new();
    for (index, plan) in plans.iter().enumerate() {
        forks.extend(plan.forks.iter().map(|fork| (index, fork)));
    }
    for wave in forks.chunks(FORKS_AT_ONCE.min(model.options.max_queue.get())) {
        let requests = wave.iter().map(|&(index, fork)| Request {
            prompt: [&plans[index].prompt[..], &fork.path].concat(),
            max_tokens: 1,
            top_logprobs: Some(0),
            candidates: fork.next_tokens(),
            ..base.clone()
        });
        let events = model
            .engine
            .submit_with(requests.collect(), tiles, cx.is_background())
            .map_err(|error| refusal::of_submit(error, NAMES))?;
        for (&(index, fork), events) in wave.iter().zip(events) {
            fork.divide(&logprobs(events, &mut first_prefill).await?, &mut weights[index]);
        }
    }
    let weights = plans.iter().zip(weights).map(|(plan, weights)| plan.by_option(weights));
    Ok((weights.collect(), first_prefill))
}

/// Waits for the sequence's end, which is when its place in the queue is free for the next wave.
async fn logprobs(mut events: Events, first_prefill: &mut Option<Prefill>) -> Result<Vec<f32>, Error> {
    let mut logprobs = Err(Error::unexpected());
    while let Some(event) = events.recv().await {
        match event {
            Event::Prefilled(prefill) => *first_prefill = first_prefill.or(Some(prefill)),
            Event::Token { scores: Some(scores), .. } => {
                logprobs = Ok(scores.top.into_iter().map(|(_, logprob)| logprob).collect());
            }
            Event::Finished(finish) if finish.reason == FinishReason::Deadline => {
                return Err(Error::out_of_time());
            }
            Event::Failed(failure) => return Err(refusal::of_generation(failure)),
            _ => {}
        }
    }
    logprobs
}

fn remove_bias(weights: &mut [f64], biases: &[f64]) {
    let floor = BIAS_FLOOR / biases.len() as f64;
    for (weight, bias) in weights.iter_mut().zip(biases) {
        *weight /= bias + floor;
    }
}

fn normalised(weights: Vec<f64>) -> Vec<f64> {
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}
