//! Answers closed questions about a conversation from the model's own probabilities, with no sampling.

mod question;
mod tree;

use std::sync::Arc;
use std::time::Instant;

use tealight_engine::{Event, Events, FinishReason, Prefill, Request};

pub use self::question::Question;
use self::tree::Fork;
use crate::app::blocking;
use crate::context::RequestContext;
use crate::error::{ApiError, ParamNames};
use crate::generation::{Timings, Usage};
use crate::loader::{Lease, LoadedModel};
use crate::prompt::{Chat, Ending, Message, PromptError, Role};

const NAMES: ParamNames = ParamNames { input: "input", format: "questions" };
/// Enough to fill the engine's batches, and few enough to leave the queue to others.
const FORKS_AT_ONCE: usize = 32;

pub struct Decided {
    /// For each question, one for each option. They sum to one.
    pub probabilities: Vec<Vec<f64>>,
    pub usage: Usage,
    pub timings: Timings,
}

struct Plan {
    prompt: Vec<u32>,
    forks: Vec<Fork>,
    options: usize,
}

/// Each question follows the input, so that the prefix cache computes the input once.
pub async fn decide(
    lease: Lease,
    cx: &RequestContext,
    input: Vec<Message>,
    questions: Vec<Question>,
    cache_salt: Option<String>,
) -> Result<Decided, ApiError> {
    let (model, input) = (lease.model, Arc::new(input));
    let mut plans = Vec::new();
    for question in questions {
        let (model, input) = (model.clone(), input.clone());
        plans.push(blocking(move || plan(&model, &input, &question)).await??);
    }

    let started = Instant::now();
    let mut weights = Vec::from_iter(plans.iter().map(|plan| vec![1.0; plan.options]));
    let mut first_prefill = None;
    let forks =
        plans.iter().enumerate().flat_map(|(index, plan)| plan.forks.iter().map(move |fork| (index, fork)));
    for wave in Vec::from_iter(forks).chunks(FORKS_AT_ONCE.min(model.options.max_queue.get())) {
        let requests = wave.iter().map(|(question, fork)| Request {
            prompt: [&plans[*question].prompt[..], &fork.path].concat(),
            max_tokens: 1,
            top_logprobs: Some(0),
            candidates: fork.next_tokens(),
            cache_salt: cache_salt.clone(),
            deadline: Some(cx.deadline),
            ..Request::default()
        });
        for ((question, fork), events) in wave.iter().zip(model.submit(requests.collect(), NAMES)?) {
            fork.divide(&logprobs(events, &mut first_prefill).await?, &mut weights[*question]);
        }
    }

    let (cached_tokens, queue) =
        first_prefill.map_or(Default::default(), |first| (first.cached_tokens, first.queued));
    let prompt_tokens = distinct_tokens(&plans);
    let usage = Usage { prompt_tokens, cached_tokens: cached_tokens.min(prompt_tokens), ..Usage::default() };
    let (download, init, prefill) = (lease.download, lease.init, started.elapsed().saturating_sub(queue));
    let timings =
        Timings { download, init, queue, prefill, engine_reused: lease.reused, ..Timings::default() };
    cx.record(&usage, &timings);
    Ok(Decided { probabilities: weights.into_iter().map(normalised).collect(), usage, timings })
}

fn plan(model: &LoadedModel, input: &[Message], question: &Question) -> Result<Plan, ApiError> {
    let mut messages = input.to_vec();
    match messages.last_mut() {
        Some(last) if last.role == Role::User => last.content += &format!("\n\n{}", question.text),
        _ => messages.push(Message::new(Role::User, &question.text)),
    }
    // Continuing an empty turn gets past the opening that a thinking model's template would add.
    messages.push(Message::new(Role::Assistant, ""));
    let template_kwargs = [("enable_thinking".to_owned(), false.into())].into_iter().collect();
    let chat = Chat { messages, template_kwargs, ending: Ending::Continue, ..Chat::default() };

    let limit = model.engine.max_model_len();
    let plan = || {
        let prompt = model.prompter.chat(&chat, limit)?.tokens;
        let answers =
            question.answers.iter().map(|answer| model.prompter.tokenizer().encode_plain(answer, limit));
        let forks = tree::forks(&answers.collect::<Result<Vec<_>, _>>()?);
        let tokens = prompt.len() + forks.iter().map(|fork| fork.path.len() + 1).max().unwrap_or(0);
        if tokens > limit {
            return Err(PromptError::TooLong { limit, tokens, exact: true });
        }
        Ok(Plan { prompt, forks, options: question.answers.len() })
    };
    plan().map_err(|error| ApiError::from_prompt(error, NAMES))
}

async fn logprobs(mut events: Events, first_prefill: &mut Option<Prefill>) -> Result<Vec<f32>, ApiError> {
    while let Some(event) = events.recv().await {
        match event {
            Event::Prefilled(prefill) => drop(first_prefill.get_or_insert(prefill)),
            Event::Token { scores: Some(scores), .. } => {
                return Ok(scores.top.into_iter().map(|(_, logprob)| logprob).collect());
            }
            Event::Finished(finish) if finish.reason == FinishReason::Deadline => {
                let message =
                    "The request's time ran out before every question was answered. Send fewer at once.";
                return Err(ApiError::invalid("questions", message));
            }
            Event::Failed(failure) => return Err(failure.into()),
            _ => {}
        }
    }
    Err(ApiError::unexpected())
}

/// The beginning that the questions share counts once.
fn distinct_tokens(plans: &[Plan]) -> usize {
    let shared =
        |pair: &[Plan]| pair[0].prompt.iter().zip(&pair[1].prompt).take_while(|(a, b)| a == b).count();
    plans.iter().map(|plan| plan.prompt.len()).sum::<usize>() - plans.windows(2).map(shared).sum::<usize>()
}

/// The weights already sum to one, unless two options have the same tokens.
fn normalised(weights: Vec<f64>) -> Vec<f64> {
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}
