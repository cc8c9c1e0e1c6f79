//! Cold starts: SeBS's profiles, and vLLM's startup tests.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Sample;
use crate::aws::Sandbox;
use crate::backend::{Event, Requests};
use crate::dataset::Prompt;
use crate::engine::{Cache, Server};
use crate::json::{Fields, fields};
use crate::protocol::Protocol;
use crate::run::Run;
use crate::workload::Profile;
use crate::{Skip, text};

#[derive(Deserialize)]
struct ChatReply {
    #[serde(default)]
    choices: Vec<Value>,
    timings: Option<Timings>,
}

/// Tealight's timings. llama.cpp has the last two, under other names.
#[derive(Default, Deserialize)]
struct Timings {
    engine_reused: Option<bool>,
    download_ms: Option<f64>,
    init_ms: Option<f64>,
    #[serde(alias = "prompt_ms")]
    prefill_ms: Option<f64>,
    #[serde(alias = "predicted_ms")]
    generation_ms: Option<f64>,
}

/// One request. Its parts add up to the total; a part that the engine does not report is `None`.
#[derive(Clone, Serialize)]
struct Invocation {
    total_ms: f64,
    /// From launch to readiness.
    start_ms: Option<f64>,
    download_ms: Option<f64>,
    init_ms: Option<f64>,
    /// With the prompt's prefill, as SeBS counts it.
    generation_ms: Option<f64>,
    other_ms: f64,
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    engine_reused: Option<bool>,
    /// Of a launched engine's process, since its start.
    peak_rss_mb: Option<f64>,
}

/// Each round is a cold request and a warm one. As in SeBS, a first round is discarded: it pays for
/// reading the image or the binary.
pub async fn profile(
    run: &Run,
    server: &mut Server<'_>,
    profile: Profile,
    rounds: usize,
    progress: &ProgressBar,
) -> Result<Fields> {
    let protocol = run.params.backend.protocol();
    if protocol == Protocol::Triton || !protocol.generates() {
        bail!(Skip("the profiles need a chat route, which Triton and encoders lack".into()));
    }
    if !server.can_restart() {
        text::note("Only warm requests are measured: cold ones need a launch command or --lambda-function.");
    }
    let requests = connect(run, server).await?;
    progress.set_length(rounds as u64 + 1);
    let (mut cold, mut warm) = (Vec::new(), Vec::new());
    for round in 0..=rounds {
        let mut first = None;
        if server.can_restart() {
            let start = server.restart(run, Cache::Empty).await?;
            first = Some(invoke(server, &requests, profile, start).await?);
        }
        let second = invoke(server, &requests, profile, None).await?;
        if round > 0 {
            cold.extend(first);
            warm.push(second);
        }
        progress.inc(1);
    }
    let sandbox = server.sandbox().await?;
    Ok(fields! {
        "model_id": run.params.model.as_ref().unwrap_or(&requests.model), "profile": profile.name(),
        "max_tokens": profile.max_tokens(),
        "completed": cold.len() + warm.len(), "failed": 0, "sandbox": sandbox,
        "cold": summary(cold, sandbox), "warm": summary(warm, sandbox),
    })
}

/// The time from launch to a first token: with empty caches, and then with the caches kept.
pub async fn startup(
    run: &Run,
    server: &mut Server<'_>,
    [cold, warmups, warm]: [usize; 3],
    progress: &ProgressBar,
) -> Result<Fields> {
    if !server.can_restart() {
        bail!(Skip(Server::CANNOT_RESTART.into()));
    }
    let requests = connect(run, server).await?;
    progress.set_length((cold + warmups + warm) as u64);
    let mut times = Vec::new();
    for round in 0..cold + warmups + warm {
        let start = server.restart(run, if round < cold { Cache::Empty } else { Cache::Kept }).await?;
        let (_, reply) = server.client.exchange(&requests, requests.body(&first_token_prompt())).await;
        let reply = reply.context("the first request")?;
        let first_token = reply.token_times.first().copied().unwrap_or(reply.end);
        times.push((start.unwrap_or_default() + first_token).as_secs_f64());
        progress.inc(1);
    }
    let mut fields = fields! {
        "model_id": run.params.model.as_ref().unwrap_or(&requests.model), "completed": cold + warm,
        "failed": 0,
    };
    for (phase, times) in [("cold", &times[..cold]), ("warm", &times[cold + warmups..])] {
        let sample = Sample::new(times.iter().copied());
        fields.insert(format!("avg_{phase}_startup_time"), sample.mean().into());
        fields.insert(format!("{phase}_startup_times"), times.into());
        fields.insert(format!("{phase}_startup_percentiles"), sample.offline_percentiles().into());
    }
    Ok(fields)
}

/// The least work that shows a model to be loaded. A reranker needs a document.
pub fn first_token_prompt() -> Prompt {
    Prompt { text: "Hello".into(), more: vec!["Hello".into()], input_tokens: 2, output_tokens: 1 }
}

async fn connect(run: &Run, server: &mut Server<'_>) -> Result<Requests> {
    server.prepare(run).await?;
    Ok(Requests::new(&run.params, &server.model(run).await?))
}

async fn invoke(
    server: &Server<'_>,
    requests: &Requests,
    profile: Profile,
    start: Option<Duration>,
) -> Result<Invocation> {
    let body = json!({
        "model": requests.model, "messages": [{"role": "user", "content": Profile::PROMPT}],
        "temperature": 0, "max_tokens": profile.max_tokens(),
    });
    let sent = Instant::now();
    let reply: Value =
        server.client.json(Protocol::Chat.path(), &requests.headers, Some(body.to_string().into())).await?;
    let milliseconds = |time: Duration| time.as_secs_f64() * 1000.0;
    let total_ms = milliseconds(start.unwrap_or_default() + sent.elapsed());
    let (event, reply) = (Event::deserialize(&reply)?, ChatReply::deserialize(&reply)?);
    event.finish()?;
    let (timings, usage) = (reply.timings.unwrap_or_default(), event.usage().unwrap_or_default());
    ensure!(!reply.choices.is_empty(), "the chat reply has no choices");
    ensure!(usage.completion_tokens != Some(0), "the chat reply has no token");
    let start_ms = start.map(milliseconds);
    let generation_ms = timings.generation_ms.map(|decode| decode + timings.prefill_ms.unwrap_or_default());
    let known: f64 =
        [start_ms, timings.download_ms, timings.init_ms, generation_ms].into_iter().flatten().sum();
    Ok(Invocation {
        total_ms,
        start_ms,
        download_ms: timings.download_ms,
        init_ms: timings.init_ms,
        generation_ms,
        other_ms: (total_ms - known).max(0.0),
        input_tokens: usage.prompt_tokens,
        output_tokens: usage.completion_tokens,
        engine_reused: timings.engine_reused,
        peak_rss_mb: server.peak_rss_mb(),
    })
}

/// The request with the median total, so that the parts still add up; then its cost, and all requests.
fn summary(invocations: Vec<Invocation>, sandbox: Option<Sandbox>) -> Option<Value> {
    let mut sorted = invocations.clone();
    sorted.sort_by(|a, b| a.total_ms.total_cmp(&b.total_ms));
    let median = sorted.get(sorted.len() / 2)?;
    let mut summary = json!(median);
    let [input, output] = [median.input_tokens, median.output_tokens].map(Option::unwrap_or_default);
    summary["cost_estimate"] = json!(sandbox.map(|sandbox| sandbox.estimate(median.total_ms, input, output)));
    summary["requests"] = json!(invocations);
    Some(summary)
}
