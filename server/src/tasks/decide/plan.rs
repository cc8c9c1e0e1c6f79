//! Turns each question into a prompt, and its answers into a tree of tokens.

use std::sync::Arc;
use std::time::Instant;

use super::input::{Conversation, Input, shared_tokens};
use super::question::{Question, Wording};
use super::tree::{self, Fork};
use super::{NAMES, is_capable};
use crate::memory::Need;
use crate::models::LanguageModel;
use crate::request::lanes::SLOW;
use crate::request::{Error, RequestContext, check_time};
use crate::tasks::refusal;
use tealight_prompt::PromptError;

/// An option is put in two letter cases, as text, as ids and as a fork's path.
const PLANNING_BYTES_PER_BYTE: usize = 20;
/// An option's weights, and its entry in the reply.
const OPTION_BYTES: usize = 128;

/// One question about one input.
pub struct Plan {
    pub prompt: Vec<u32>,
    pub forks: Vec<Fork>,
    /// The option that each answer means.
    pub options: Vec<usize>,
}

/// One job for each question, so that other requests get their turn. With the plans come the numbers of the images,
/// as they show them.
pub async fn plan_all(
    model: &Arc<LanguageModel>,
    cx: &RequestContext,
    conversation: Conversation,
    questions: &[Arc<Question>],
) -> Result<(Vec<Plan>, Vec<usize>), Error> {
    let Some(first) = questions.first().cloned() else { return Ok(Default::default()) };
    let (always_list, deadline) = (is_capable(model), cx.deadline);
    let input_bytes: usize = conversation.messages.iter().map(|message| message.content.len()).sum();
    let working_bytes = |question: &Question| {
        let (tokenizer, asked) = (model.prompter.tokenizer(), question.text_bytes());
        let longest = tokenizer.longest_token_bytes().saturating_mul(model.engine.max_model_len());
        let read = (input_bytes + asked).min(longest);
        tokenizer.working_bytes(read, model.engine.max_model_len()) + asked * PLANNING_BYTES_PER_BYTE
    };
    let input = {
        let (model, bytes) = (model.clone(), working_bytes(&first));
        let read = move || Input::new(model, conversation, &first.wording(always_list).text).map_err(refused);
        Arc::new(SLOW.prepare(cx, bytes, read).await?)
    };
    let mut plans = Vec::new();
    for question in questions {
        let bytes = working_bytes(question);
        let (model, input, question) = (model.clone(), input.clone(), question.clone());
        let plan = move || Plan::new(&model, &input, question.wording(always_list), deadline);
        let plan = SLOW.prepare(cx, bytes, plan).await?;
        cx.reserve(Need::work(plan.bytes())).await?;
        plans.push(plan);
    }
    Ok((plans, input.images.clone()))
}

fn refused(error: PromptError) -> Error {
    refusal::of_prompt(error, NAMES)
}

impl Plan {
    fn new(model: &LanguageModel, input: &Input, wording: Wording, deadline: Instant) -> Result<Self, Error> {
        let (tokenizer, limit) = (model.prompter.tokenizer(), model.engine.max_model_len());
        let prompt = input.prompt(&wording.text).map_err(refused)?;
        let (answers, options): (Vec<_>, Vec<_>) = wording.answers.into_iter().unzip();
        let encode = |answer: &String| {
            check_time(deadline)?;
            tokenizer.encode_plain(answer, limit).map_err(refused)
        };
        let plan = Self {
            prompt,
            forks: tree::forks(&answers.iter().map(encode).collect::<Result<Vec<_>, _>>()?),
            options,
        };
        if plan.longest() > limit {
            return Err(refused(PromptError::TooLong { limit, tokens: plan.longest(), exact: true }));
        }
        Ok(plan)
    }

    /// The tokens of its longest sequence.
    pub fn longest(&self) -> usize {
        self.prompt.len() + self.forks.iter().map(|fork| fork.path.len() + 1).max().unwrap_or(0)
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.prompt[..])
            + self.options.len() * OPTION_BYTES
            + self.forks.iter().map(Fork::bytes).sum::<usize>()
    }

    /// Adds up the weights of the answers that mean the same option.
    pub fn by_option(&self, answer_weights: Vec<f64>) -> Vec<f64> {
        let mut weights = vec![0.0; self.options.last().map_or(0, |last| last + 1)];
        for (&option, weight) in self.options.iter().zip(answer_weights) {
            weights[option] += weight;
        }
        weights
    }
}

/// The beginning that the questions share counts once.
pub fn distinct_tokens(plans: &[Plan]) -> usize {
    let all: usize = plans.iter().map(|plan| plan.prompt.len()).sum();
    let shared: usize = plans.windows(2).map(|pair| shared_tokens(&pair[0].prompt, &pair[1].prompt)).sum();
    all - shared
}
