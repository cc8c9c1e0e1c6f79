//! Answers closed questions about a conversation from the model's own probabilities, with no sampling.

mod input;
mod question;
mod tree;

use std::sync::Arc;
use std::time::Instant;

use tealight_engine::{Event, Events, FinishReason, Prefill, Request};

use self::input::{Input, shared_tokens};
pub use self::question::{Label, Options, Question};
use self::tree::Fork;
use crate::app::blocking;
use crate::context::RequestContext;
use crate::error::{ApiError, ParamNames};
use crate::generation::{Timings, Usage};
use crate::loader::{Lease, LoadedModel};
use crate::prompt::{Message, PromptError, Role};

const NAMES: ParamNames = ParamNames { input: "input", format: "questions" };
/// Enough to fill the engine's batches, and few enough to leave the queue to others.
const FORKS_AT_ONCE: usize = 32;
/// A smaller model copies from a list of options whatever the input, and favours some words. So it is shown
/// no list, and what it answers to an empty input is divided out. On 33 trial choices that took SmolLM2-135M
/// from 12 right to 24, and 360M from 18 to 27, while 1.7B had all 33 without it.
const CAPABLE_PARAMETERS: usize = 400_000_000;
const EMPTY_INPUT: &str = "N/A";
/// As a share of an even split. It keeps the division from lifting an option that is merely a rare word.
const BIAS_FLOOR: f64 = 0.15;

pub struct Decided {
    /// For each question, one for each option. They sum to one.
    pub probabilities: Vec<Vec<f64>>,
    pub usage: Usage,
    pub timings: Timings,
}

/// One question about one input.
struct Plan {
    prompt: Vec<u32>,
    forks: Vec<Fork>,
    /// The option that each answer means.
    options: Vec<usize>,
}

/// Each question follows the input, so that the prefix cache computes the input once.
pub async fn decide(
    lease: Lease,
    cx: &RequestContext,
    input: Vec<Message>,
    questions: Vec<Question>,
    cache_salt: Option<String>,
) -> Result<Decided, ApiError> {
    let (model, questions) = (&lease.model, Vec::from_iter(questions.into_iter().map(Arc::new)));
    let mut plans = plan_all(model, input, &questions).await?;
    let prompt_tokens = distinct_tokens(&plans);
    if !is_capable(model) {
        plans.extend(plan_all(model, vec![Message::new(Role::User, EMPTY_INPUT)], &questions).await?);
    }

    let started = Instant::now();
    let request = Request { cache_salt, deadline: Some(cx.deadline), ..Request::default() };
    let (mut weights, first) = weigh(model, &plans, &request).await?;
    let biases = weights.split_off(questions.len());
    for (weights, biases) in weights.iter_mut().zip(biases) {
        let floor = BIAS_FLOOR / biases.len() as f64;
        weights.iter_mut().zip(biases).for_each(|(weight, bias)| *weight /= bias + floor);
    }

    let (cached_tokens, queue) =
        first.map_or(Default::default(), |first| (first.cached_tokens, first.queued));
    let usage = Usage { prompt_tokens, cached_tokens: cached_tokens.min(prompt_tokens), ..Usage::default() };
    let (download, init, prefill) = (lease.download, lease.init, started.elapsed().saturating_sub(queue));
    let timings =
        Timings { download, init, queue, prefill, engine_reused: lease.reused, ..Timings::default() };
    cx.record(&usage, &timings);
    Ok(Decided { probabilities: weights.into_iter().map(normalised).collect(), usage, timings })
}

fn is_capable(model: &LoadedModel) -> bool {
    model.engine.config().parameters() >= CAPABLE_PARAMETERS
}

async fn plan_all(
    model: &Arc<LoadedModel>,
    input: Vec<Message>,
    questions: &[Arc<Question>],
) -> Result<Vec<Plan>, ApiError> {
    let (encoding, first) = (model.clone(), questions.first().cloned().ok_or_else(ApiError::unexpected)?);
    let input =
        blocking(move || Input::new(encoding.clone(), input, &first.wording(is_capable(&encoding)).0))
            .await?;
    let (input, mut plans) =
        (Arc::new(input.map_err(|error| ApiError::from_prompt(error, NAMES))?), Vec::new());
    for question in questions {
        let (model, input, question) = (model.clone(), input.clone(), question.clone());
        let plan = blocking(move || plan(&model, &input, &question)).await?;
        plans.push(plan.map_err(|error| ApiError::from_prompt(error, NAMES))?);
    }
    Ok(plans)
}

fn plan(model: &LoadedModel, input: &Input, question: &Question) -> Result<Plan, PromptError> {
    let (text, answers) = question.wording(is_capable(model));
    let (prompter, limit) = (&model.prompter, model.engine.max_model_len());
    let prompt = input.prompt(&text)?;
    let encoded = answers.iter().map(|(answer, _)| prompter.tokenizer().encode_plain(answer, limit));
    let forks = tree::forks(&encoded.collect::<Result<Vec<_>, _>>()?);
    let tokens = prompt.len() + forks.iter().map(|fork| fork.path.len() + 1).max().unwrap_or(0);
    if tokens > limit {
        return Err(PromptError::TooLong { limit, tokens, exact: true });
    }
    Ok(Plan { prompt, forks, options: answers.iter().map(|(_, option)| *option).collect() })
}

/// Each option's weight in each plan, and how the first prompt was read.
async fn weigh(
    model: &LoadedModel,
    plans: &[Plan],
    base: &Request,
) -> Result<(Vec<Vec<f64>>, Option<Prefill>), ApiError> {
    let mut weights = Vec::from_iter(plans.iter().map(|plan| vec![1.0; plan.options.len()]));
    let mut first_prefill = None;
    let forks =
        plans.iter().zip(0..).flat_map(|(plan, index)| plan.forks.iter().map(move |fork| (index, fork)));
    let forks: Vec<(usize, &Fork)> = forks.collect();
    for wave in forks.chunks(FORKS_AT_ONCE.min(model.options.max_queue.get())) {
        let requests = wave.iter().map(|(plan, fork)| Request {
            prompt: [&plans[*plan].prompt[..], &fork.path].concat(),
            max_tokens: 1,
            top_logprobs: Some(0),
            candidates: fork.next_tokens(),
            ..base.clone()
        });
        for ((plan, fork), events) in wave.iter().zip(model.submit(requests.collect(), NAMES)?) {
            fork.divide(&logprobs(events, &mut first_prefill).await?, &mut weights[*plan]);
        }
    }
    Ok((plans.iter().zip(weights).map(|(plan, weights)| by_option(plan, weights)).collect(), first_prefill))
}

fn by_option(plan: &Plan, answer_weights: Vec<f64>) -> Vec<f64> {
    let mut weights = vec![0.0; plan.options.last().map_or(0, |last| last + 1)];
    plan.options.iter().zip(answer_weights).for_each(|(option, weight)| weights[*option] += weight);
    weights
}

/// Waits for the sequence's end, which is when its place in the queue is free for the next wave.
async fn logprobs(mut events: Events, first_prefill: &mut Option<Prefill>) -> Result<Vec<f32>, ApiError> {
    let mut logprobs = Err(ApiError::unexpected());
    while let Some(event) = events.recv().await {
        match event {
            Event::Prefilled(prefill) => *first_prefill = first_prefill.or(Some(prefill)),
            Event::Token { scores: Some(scores), .. } => {
                logprobs = Ok(scores.top.into_iter().map(|(_, logprob)| logprob).collect());
            }
            Event::Finished(finish) if finish.reason == FinishReason::Deadline => {
                let message = "The request's time ran out before the last answer. Send fewer questions.";
                return Err(ApiError::invalid("questions", message));
            }
            Event::Failed(failure) => return Err(failure.into()),
            _ => {}
        }
    }
    logprobs
}

/// The beginning that the questions share counts once.
fn distinct_tokens(plans: &[Plan]) -> usize {
    let shared = |pair: &[Plan]| shared_tokens(&pair[0].prompt, &pair[1].prompt);
    plans.iter().map(|plan| plan.prompt.len()).sum::<usize>() - plans.windows(2).map(shared).sum::<usize>()
}

fn normalised(weights: Vec<f64>) -> Vec<f64> {
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}
