//! Carries out one run, and gives its figures under vLLM's keys.

mod arrivals;
mod cold;
mod load;
mod metrics;
mod stats;

use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use serde_json::json;

use load::Batch;
use metrics::Outcome;
use stats::Sample;

use crate::aws::Sandbox;
use crate::backend::Requests;
use crate::dataset::{Library, Prompt, Source, Variant};
use crate::engine::Server;
use crate::json::{Fields, fields};
use crate::run::Run;
use crate::workload::Kind;
use crate::{Skip, text};

pub async fn run(
    run: &Run,
    server: &mut Server<'_>,
    library: &mut Library,
    progress: &ProgressBar,
) -> Result<Fields> {
    match run.kind {
        Kind::ColdStart { profile, rounds } => cold::profile(run, server, profile, rounds, progress).await,
        Kind::Startup { cold, warmups, warm } => {
            cold::startup(run, server, [cold, warmups, warm], progress).await
        }
        Kind::Latency { batch_size, warmups } => {
            Session::open(run, server, library, progress).await?.latency(batch_size, warmups).await
        }
        Kind::Nightly | Kind::Serving | Kind::Throughput => {
            Session::open(run, server, library, progress).await?.serving().await
        }
    }
}

/// A run whose engine is up and whose data set is loaded.
struct Session<'a> {
    run: &'a Run,
    server: &'a Server<'a>,
    model: String,
    source: Source,
    sandbox: Option<Sandbox>,
    progress: &'a ProgressBar,
}

impl<'a> Session<'a> {
    async fn open(
        run: &'a Run,
        server: &'a mut Server<'_>,
        library: &mut Library,
        progress: &'a ProgressBar,
    ) -> Result<Self> {
        // A launch can take minutes, so first find out whether the test has to be skipped.
        let doubt = if server.can_restart() { library.check(&run.params).await? } else { None };
        // A model that cannot be had explains a failure only if the engine was given it.
        let doubt = doubt.filter(|_| server.engine.launches_with("model"));
        let launched = server.prepare(run).await.map_err(|error| match doubt {
            Some(doubt) if doubt.is::<Skip>() => {
                Skip(format!("{doubt}. The engine failed too: {error:#}")).into()
            }
            _ => error,
        })?;
        let model = server.model(run).await?;
        let source = library.open(&run.params, &model, &server.client).await?;
        let sandbox = server.sandbox().await.unwrap_or_else(|error| {
            text::note(format_args!("warning: the run gets no cost: {error:#}"));
            None
        });
        let session = Self { run, server, model, source, sandbox, progress };
        if launched {
            // Some engines are ready before they have loaded their model.
            session.warm_up(&[cold::first_token_prompt()], None).await;
        }
        Ok(session)
    }

    async fn serving(&self) -> Result<Fields> {
        let params = &self.run.params;
        let prompts = self.prompts(self.run.variant, params.data.num_prompts).await?;
        if params.load.num_warmups > 0 {
            let warmup = self.prompts(self.run.variant.warmup(), params.batch_size()).await?.remove(0);
            self.warm_up(&vec![warmup; params.load.num_warmups], params.load.max_concurrency).await;
        }
        let due = arrivals::schedule(&params.load, prompts.len(), params.data.seed);
        self.progress.set_length(prompts.len() as u64);
        let requests = Requests::new(params, &self.model);
        let batch =
            Batch { requests: &requests, prompts: &prompts, due: &due, limit: params.load.max_concurrency };
        let outcomes = self.measure(batch).await?;
        let mut fields = fields! {"model_id": self.model};
        fields.extend(metrics::serving(&outcomes, &params.output));
        if params.batch_size() > 1 {
            // As in vLLM, this counts texts, and `completed` counts requests.
            fields["num_prompts"] = params.data.num_prompts.into();
        }
        if requests.ignore_eos {
            fields.insert("stopped_early".into(), metrics::stopped_early(&outcomes, &prompts).into());
        }
        if self.run.kind == Kind::Throughput {
            fields.extend(metrics::throughput(&outcomes));
        }
        fields.extend(self.cost(&outcomes));
        Ok(fields)
    }

    /// Each iteration sends a batch at once, and lasts until its last answer ends.
    async fn latency(&self, batch_size: usize, warmups: usize) -> Result<Fields> {
        let params = &self.run.params;
        let count = params.data.num_prompts.next_multiple_of(batch_size);
        let prompts = self.prompts(self.run.variant, count).await?;
        let warmup = self.prompts(self.run.variant.warmup(), batch_size).await?;
        for _ in 0..warmups {
            self.warm_up(&warmup, None).await;
        }
        self.progress.set_length(prompts.len() as u64);
        let requests = Requests::new(params, &self.model);
        let (mut all, mut latencies) = (Vec::new(), Vec::new());
        for prompts in prompts.chunks(batch_size) {
            let due = vec![Duration::ZERO; prompts.len()];
            let outcomes =
                self.measure(Batch { requests: &requests, prompts, due: &due, limit: None }).await?;
            if outcomes.iter().all(|outcome| outcome.answer.is_ok()) {
                latencies.push(metrics::duration(&outcomes));
            }
            all.extend(outcomes);
        }
        let mut fields = fields! {"model_id": self.model, "batch_size": batch_size};
        fields.extend(metrics::counts(&all));
        fields.extend(self.cost(&all));
        if latencies.is_empty() {
            // No batch was whole, so nothing was measured.
            fields["completed"] = json!(0);
        } else {
            let sample = Sample::new(latencies.iter().copied());
            fields.extend(fields! {
                "avg_latency": sample.mean(), "latencies": latencies,
                "percentiles": sample.offline_percentiles(),
            });
        }
        Ok(fields)
    }

    fn cost(&self, outcomes: &[Outcome]) -> Fields {
        let priced = |sandbox: Sandbox| fields! {"sandbox": sandbox, "cost_estimate": sandbox.prices(&metrics::billed(outcomes))};
        self.sandbox.map(priced).unwrap_or_default()
    }

    /// Writing prompts can take many seconds, during which a signal must still be heard.
    async fn prompts(&self, variant: Variant, count: usize) -> Result<Vec<Prompt>> {
        let (source, params) = (self.source.clone(), self.run.params.clone());
        tokio::task::spawn_blocking(move || source.prompts(&params, variant, count)).await?
    }

    async fn measure(&self, batch: Batch<'_>) -> Result<Vec<Outcome>> {
        let records = batch.send(&self.server.client, self.progress).await;
        let counted = records.into_iter().zip(batch.prompts);
        counted.map(|(record, prompt)| Outcome::new(record, prompt, &self.source.tokenizer)).collect()
    }

    /// Failures here are left for the measured requests to meet and count.
    async fn warm_up(&self, prompts: &[Prompt], limit: Option<usize>) {
        let requests = Requests::new(&self.run.params, &self.model);
        let batch = Batch { requests: &requests, prompts, due: &vec![Duration::ZERO; prompts.len()], limit };
        batch.send(&self.server.client, &ProgressBar::hidden()).await;
    }
}
