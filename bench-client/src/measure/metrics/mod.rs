//! vLLM's metrics, derived from raw records. Only successful requests count. Times are seconds.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::Sample;
use super::load::Record;
use crate::aws::Work;
use crate::backend::{Failure, FailureKind};
use crate::dataset::{Prompt, Tokenizer};
use crate::json::{Fields, fields};
use crate::workload::{Limit, Output};

/// The percentiles that the report draws as a box with whiskers.
const SPREAD: [f64; 5] = [1.0, 25.0, 50.0, 75.0, 99.0];

/// One request, with its tokens counted.
pub struct Outcome {
    /// From when it was due until it was sent.
    queued: f64,
    sent: f64,
    finished: f64,
    input_tokens: usize,
    pub answer: Result<Answer, Failure>,
}

pub struct Answer {
    /// From sending. An encoder's answer has none.
    token_times: Vec<f64>,
    e2el: f64,
    output_tokens: usize,
    text: String,
}

impl Outcome {
    /// Takes the server's token counts where it gave them.
    pub fn new(record: Record, prompt: &Prompt, tokenizer: &Tokenizer) -> Result<Self> {
        let usage = record.reply.as_ref().map(|reply| reply.usage).unwrap_or_default();
        let answer = match record.reply {
            Ok(reply) => {
                let output_tokens = match usage.completion_tokens {
                    Some(tokens @ 1..) => tokens as usize,
                    _ if reply.text.is_empty() => 0,
                    _ => tokenizer.encode(&reply.text)?.len(),
                };
                let (seen, asked) = (output_tokens.max(reply.token_times.len()), prompt.output_tokens);
                if reply.ended_unexplained && seen < asked {
                    let why =
                        format!("the stream ended after {seen} of {asked} tokens, with no finish reason");
                    Err(Failure::new(FailureKind::Truncated, why))
                } else {
                    let token_times = reply.token_times.iter().map(|time| time.as_secs_f64()).collect();
                    Ok(Answer { token_times, e2el: reply.end.as_secs_f64(), output_tokens, text: reply.text })
                }
            }
            Err(failure) => Err(failure),
        };
        Ok(Self {
            queued: record.sent.saturating_sub(record.due).as_secs_f64(),
            sent: record.sent.as_secs_f64(),
            finished: record.finished.as_secs_f64(),
            input_tokens: usage
                .prompt_tokens
                .filter(|tokens| *tokens > 0)
                .map_or(prompt.input_tokens, |tokens| tokens as usize),
            answer,
        })
    }
}

impl Answer {
    fn ttft(&self) -> Option<f64> {
        self.token_times.first().copied()
    }

    fn itls(&self) -> impl Iterator<Item = f64> {
        self.token_times.windows(2).map(|pair| pair[1] - pair[0])
    }

    fn tpot(&self) -> Option<f64> {
        let ttft = self.ttft()?;
        (self.output_tokens > 1).then(|| (self.e2el - ttft) / (self.output_tokens - 1) as f64)
    }

    fn meets(&self, limit: &Limit) -> bool {
        match *limit {
            Limit::Ttft(ms) => self.ttft().unwrap_or(self.e2el) <= ms / 1000.0,
            Limit::Tpot(ms) => self.tpot().unwrap_or(0.0) <= ms / 1000.0,
            Limit::E2el(ms) => self.e2el <= ms / 1000.0,
        }
    }
}

fn answered(outcomes: &[Outcome]) -> impl Iterator<Item = (&Outcome, &Answer)> {
    outcomes.iter().filter_map(|outcome| Some((outcome, outcome.answer.as_ref().ok()?)))
}

fn token_totals(outcomes: &[Outcome]) -> (usize, usize) {
    answered(outcomes).fold((0, 0), |(input, output), (outcome, answer)| {
        (input + outcome.input_tokens, output + answer.output_tokens)
    })
}

/// Lambda bills each request for its own time, however many run at once.
pub fn billed(outcomes: &[Outcome]) -> Work {
    let (input_tokens, output_tokens) = token_totals(outcomes);
    let mut work = Work { input_tokens, output_tokens, ..Work::default() };
    for (_, answer) in answered(outcomes) {
        let reading = answer.ttft().unwrap_or(answer.e2el);
        work.requests += 1;
        work.input_seconds += reading;
        work.output_seconds += answer.e2el - reading;
    }
    work
}

/// From the start of the schedule to the last finish.
pub fn duration(outcomes: &[Outcome]) -> f64 {
    outcomes.iter().map(|outcome| outcome.finished).fold(0.0, f64::max)
}

/// How many requests succeeded and failed; the failures by kind, with the first message of each.
pub fn counts(outcomes: &[Outcome]) -> Fields {
    let (mut failures, mut examples) = (BTreeMap::<String, usize>::new(), BTreeMap::new());
    for failure in outcomes.iter().filter_map(|outcome| outcome.answer.as_ref().err()) {
        *failures.entry(failure.kind.to_string()).or_default() += 1;
        examples.entry(failure.kind.to_string()).or_insert(&failure.message);
    }
    let completed = answered(outcomes).count();
    fields! {
        "num_prompts": outcomes.len(), "completed": completed, "failed": outcomes.len() - completed,
        "failures": failures, "failure_examples": examples,
    }
}

/// Answers shorter than asked for: the sign of an engine that does not know `ignore_eos`.
pub fn stopped_early(outcomes: &[Outcome], prompts: &[Prompt]) -> usize {
    let short = |(outcome, prompt): &(&Outcome, &Prompt)| {
        outcome.answer.as_ref().is_ok_and(|answer| answer.output_tokens < prompt.output_tokens)
    };
    outcomes.iter().zip(prompts).filter(short).count()
}

/// With no successful request there are no figures, where vLLM would write zeros.
pub fn serving(outcomes: &[Outcome], output: &Output) -> Fields {
    let duration = duration(outcomes);
    let mut fields = fields! {"duration": duration};
    fields.extend(counts(outcomes));
    let completed = answered(outcomes).count();
    if completed > 0 {
        let (input_tokens, output_tokens) = token_totals(outcomes);
        let good = answered(outcomes)
            .filter(|(_, answer)| output.goodput.iter().all(|limit| answer.meets(limit)))
            .count();
        let per_second = |count: usize| count as f64 / duration;
        let generated = answered(outcomes).any(|(_, answer)| answer.ttft().is_some());
        fields.extend(fields! {
            "total_input_tokens": input_tokens,
            "total_output_tokens": generated.then_some(output_tokens),
            "request_throughput": per_second(completed),
            "request_goodput": (!output.goodput.is_empty()).then(|| per_second(good)),
            "input_throughput": per_second(input_tokens),
            "output_throughput": generated.then(|| per_second(output_tokens)),
            "total_token_throughput": per_second(input_tokens + output_tokens),
            "max_output_tokens_per_s": generated.then(|| peak_tokens_per_second(outcomes)),
            "max_concurrent_requests": peak_concurrency(outcomes),
        });
        fields.extend(latency_statistics(outcomes, &output.metric_percentiles));
    }
    fields.extend(per_request(outcomes, output.save_detailed));
    fields
}

/// The keys of `vllm bench throughput`.
pub fn throughput(outcomes: &[Outcome]) -> Fields {
    let (elapsed, completed) = (duration(outcomes), answered(outcomes).count());
    let (input_tokens, output_tokens) = token_totals(outcomes);
    let per_second = |count: usize| (completed > 0).then(|| count as f64 / elapsed);
    fields! {
        "elapsed_time": elapsed, "num_requests": completed, "total_num_tokens": input_tokens + output_tokens,
        "requests_per_second": per_second(completed),
        "tokens_per_second": per_second(input_tokens + output_tokens),
    }
}

fn latency_statistics(outcomes: &[Outcome], percentiles: &[f64]) -> Fields {
    let each = |seconds: &dyn Fn(&Outcome, &Answer) -> Vec<f64>| {
        let times = answered(outcomes).flat_map(|(outcome, answer)| seconds(outcome, answer));
        Sample::new(times.map(|time| time * 1000.0))
    };
    let samples = [
        ("ttft", each(&|_, answer| Vec::from_iter(answer.ttft()))),
        ("tpot", each(&|_, answer| Vec::from_iter(answer.tpot()))),
        ("itl", each(&|_, answer| answer.itls().collect())),
        ("e2el", each(&|_, answer| vec![answer.e2el])),
        ("client_queue_time", each(&|outcome, _| vec![outcome.queued])),
        ("e2el_including_client_queue", each(&|outcome, answer| vec![outcome.queued + answer.e2el])),
    ];
    let (mut fields, mut spreads) = (Fields::new(), Fields::new());
    for (metric, sample) in samples {
        // An answer of one token has no TPOT and no ITL, and an encoder's has no TTFT either.
        let measured = !sample.is_empty();
        let mut add = |statistic: &str, value: f64| {
            fields.insert(format!("{statistic}_{metric}_ms"), measured.then_some(value).into())
        };
        add("mean", sample.mean());
        add("median", sample.percentile(50.0));
        add("std", sample.std());
        for &percent in percentiles.iter().chain(&[99.0]) {
            add(&format!("p{percent}"), sample.percentile(percent));
        }
        spreads
            .insert(metric.into(), json!(measured.then(|| SPREAD.map(|percent| sample.percentile(percent)))));
    }
    fields.insert("spread_ms".into(), spreads.into());
    fields
}

/// Arrays with a place for every request. As in vLLM, a failed one has zeros.
fn per_request(outcomes: &[Outcome], detailed: bool) -> Fields {
    let of_outcomes = |value: &dyn Fn(&Outcome) -> Value| outcomes.iter().map(value).collect::<Value>();
    let of_answers = |value: fn(&Answer) -> Value, failed: Value| {
        outcomes
            .iter()
            .map(|outcome| outcome.answer.as_ref().map_or(failed.clone(), value))
            .collect::<Value>()
    };
    let mut fields = fields! {
        "latencies": of_answers(|answer| answer.e2el.into(), json!(0.0)),
        "queue_times": of_outcomes(&|outcome| outcome.queued.into()),
    };
    if detailed {
        let error = |outcome: &Outcome| outcome.answer.as_ref().err().map(Failure::to_string);
        fields.extend(fields! {
            "input_lens": of_outcomes(&|outcome| outcome.input_tokens.into()),
            "output_lens": of_answers(|answer| answer.output_tokens.into(), json!(0)),
            "ttfts": of_answers(|answer| answer.ttft().into(), json!(0.0)),
            "itls": of_answers(|answer| answer.itls().collect(), json!([])),
            "start_times": of_outcomes(&|outcome| outcome.sent.into()),
            "generated_texts": of_answers(|answer| answer.text.clone().into(), json!("")),
            "errors": of_outcomes(&|outcome| error(outcome).unwrap_or_default().into()),
        });
    }
    fields
}

/// The fullest whole second of the run. An answer's tokens are shared evenly among its events.
fn peak_tokens_per_second(outcomes: &[Outcome]) -> f64 {
    let mut seconds = BTreeMap::<u64, f64>::new();
    for (outcome, answer) in answered(outcomes) {
        let share = answer.output_tokens as f64 / answer.token_times.len() as f64;
        for time in &answer.token_times {
            *seconds.entry((outcome.sent + time) as u64).or_default() += share;
        }
    }
    seconds.into_values().fold(0.0, f64::max)
}

/// The most requests in flight at one instant, where vLLM counts all that touch the same second.
fn peak_concurrency(outcomes: &[Outcome]) -> i32 {
    let mut changes: Vec<_> = answered(outcomes)
        .flat_map(|(outcome, answer)| [(outcome.sent, 1), (outcome.sent + answer.e2el, -1)])
        .collect();
    changes.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let (mut in_flight, mut peak) = (0, 0);
    for (_, change) in changes {
        in_flight += change;
        peak = peak.max(in_flight);
    }
    peak
}

#[cfg(test)]
mod tests;
