//! Admits a request, and puts its sequences in the engine's queue.

use std::iter::repeat_n;
use std::sync::Arc;
use std::time::Duration;

use tealight_engine::{Events, Request, Tile};
use tealight_prompt::GrammarMemory;

use super::Generation;
use super::cost::{self, Allowance};
use super::decoder::Decoder;
use super::plan::{Plan, Planner};
use super::request::{GenerationRequest, Input, Options};
use super::stop::StopStrings;
use crate::memory::Need;
use crate::models::{LanguageModel, Lease};
use crate::request::lanes::{QUICK, SLOW};
use crate::request::{Error, ErrorKind, RequestContext, limits};
use crate::tasks::refusal;
use crate::tasks::see::Pictures;

/// Submitting this many tokens takes less time than waking a thread to do it.
const INLINE_TOKENS: usize = 8192;

/// A request's answers, prompt by prompt. They have no events if its time ran out before they were queued.
pub struct Submitted {
    pub answers: Vec<(Decoder, Option<Events>)>,
    pub prompt_tokens: usize,
    pub allowance: Allowance,
    /// The time that its images took.
    pub looking: Duration,
}

/// Returns once the request is in the queue. Every refusal happens here, before a reply begins.
pub async fn start(
    lease: Lease<LanguageModel>,
    cx: &RequestContext,
    GenerationRequest { input, mut options }: GenerationRequest,
) -> Result<Generation, Error> {
    // An answer that ends with `stop` must fit its format.
    if input.has_format() {
        options.stop.clear();
    }
    let (prompts, choices) = (input.prompts(), options.choices());
    let submitted = match prepare(&lease.model, cx, input, Arc::new(options)).await {
        // Wherever the time runs out, the answer ends in the same way.
        Err(error) if error.kind() == ErrorKind::OutOfTime => unstarted(&lease.model, prompts * choices),
        outcome => outcome?,
    };
    Ok(Generation::new(lease, cx, submitted, choices))
}

async fn prepare(
    model: &Arc<LanguageModel>,
    cx: &RequestContext,
    input: Input,
    options: Arc<Options>,
) -> Result<Submitted, Error> {
    let lane = if cx.is_large() || input.may_need_grammar() { &SLOW } else { &QUICK };
    let grammar = input.grammar_memory();
    let (kept, working_bytes) = admit(model, &input, &grammar, &options)?;
    cx.reserve(kept).await?;
    let pictures = Pictures::open(model, cx, input.images()).await?;
    let plan = {
        let (model, options, deadline, grids) =
            (model.clone(), options.clone(), cx.deadline, pictures.grids());
        move || Planner::new(&model, &options, deadline)?.plan(input, &grids)
    };
    let plans = lane.prepare(cx, working_bytes, plan).await?;

    let (need, allowance) = cost::of_plans(&plans, grammar.each_token, &options, model);
    cx.reserve(need).await?;
    let shown = plans.first().map_or(&[][..], |plan| &plan.images);
    let (tiles, looking) = pictures.tiles(model, cx, shown, options.cache_salt.as_deref()).await?;
    let prompt_tokens: usize = plans.iter().map(|plan| plan.request.prompt.len()).sum();
    let has_grammar = plans.iter().any(|plan| plan.request.grammar.is_some());
    let is_costly = prompt_tokens * options.choices() > INLINE_TOKENS || has_grammar && options.choices() > 1;
    let (model, is_background) = (model.clone(), cx.is_background());
    let answers = cx
        .in_time(lane.run_if(is_costly, move || submit(plans, &tiles, &model, &options, is_background)))
        .await??;
    Ok(Submitted { answers, prompt_tokens, allowance, looking })
}

/// Checks a request before anything is made of it. Gives the memory that planning leaves, and that it works in.
fn admit(
    model: &LanguageModel,
    input: &Input,
    grammar: &GrammarMemory,
    options: &Options,
) -> Result<(Need, usize), Error> {
    let sequences = input.prompts() * options.choices();
    let max_queue = model.options.max_queue.get();
    // A request that an empty queue could not hold must not be told to try again.
    if sequences > max_queue {
        let param = if options.choices() > 1 { "n" } else { options.names.input };
        let message =
            format!("This request needs {sequences} answers, and the server's --max-queue is {max_queue}.");
        return Err(Error::invalid(param, message));
    }
    let param = if grammar.format_text >= grammar.tools_text { options.names.format } else { "tools" };
    let copied = (grammar.format_text + grammar.tools_text) * sequences;
    limits::check(param, copied, limits::COPIED_GRAMMAR_BYTES, "bytes, counted once for each answer")?;

    let (tokenizer, context) = (model.prompter.tokenizer(), model.engine.max_model_len());
    let (largest_text, all_prompts) = input.sizes();
    let predicted = options.prediction.as_ref().map_or(0, String::len);
    let tokenizing =
        tokenizer.working_bytes(largest_text, context).max(tokenizer.working_bytes(predicted, context));
    let ids = (all_prompts + predicted * input.prompts()).min(2 * context * input.prompts());
    let plans = ids * size_of::<u32>() + input.echoed_ids() * tokenizer.longest_token_bytes();
    // One more stands for the part that the answers share, which the cache may let go.
    let grammars = Need::work(grammar.each_answer * (sequences + 1));
    Ok((grammars, plans + tokenizing.max(grammar.compiling).max(input.rendering_bytes())))
}

fn submit(
    plans: Vec<Plan>,
    tiles: &[Tile],
    model: &LanguageModel,
    options: &Options,
    is_background: bool,
) -> Result<Vec<(Decoder, Option<Events>)>, Error> {
    let stop_strings = StopStrings::new(&options.stop, options.keep_stop_string);
    let (mut decoders, mut requests) = (Vec::new(), Vec::new());
    for plan in plans {
        let decoder = Decoder::new(&plan, model.prompter.tokenizer(), stop_strings.clone());
        decoders.extend(repeat_n(decoder, options.choices()));
        for (choice, mut request) in (0..).zip(repeat_n(plan.request, options.choices())) {
            request.sampling.choice = choice;
            // Scoring cannot use the prefix cache, so the first choice does it for all.
            request.score_prompt = request.score_prompt.filter(|_| choice == 0);
            requests.push(request);
        }
    }
    let events = model
        .engine
        .submit_with(requests, tiles, is_background)
        .map_err(|error| refusal::of_submit(error, options.names))?;
    Ok(decoders.into_iter().zip(events.into_iter().map(Some)).collect())
}

fn unstarted(model: &LanguageModel, answers: usize) -> Submitted {
    let plan =
        Plan { request: Request::default(), parser: Default::default(), echo: None, images: Vec::new() };
    let decoder = Decoder::new(&plan, model.prompter.tokenizer(), StopStrings::new(&[], false));
    let answers = repeat_n(decoder, answers).map(|decoder| (decoder, None)).collect();
    Submitted { answers, prompt_tokens: 0, allowance: Allowance::default(), looking: Duration::ZERO }
}
