//! What each request leaves behind: a log line, Prometheus metrics and, on Lambda, CloudWatch metrics.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use metrics::{counter, gauge, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use crate::app::App;
use crate::generation::{Timings, Usage};
use crate::lambda::RequestMetrics;
use crate::loader::LoadedModel;

/// Reports wait for a scrape, or until there are this many.
const BACKLOG: usize = 256;
const BUCKET_SECONDS: [f64; 18] =
    [0.001, 0.0025, 0.005, 0.0075, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 180., 600.];

#[derive(Clone)]
pub struct RequestReport {
    pub id: String,
    pub route: String,
    /// None when the client left before the reply began.
    pub status: Option<u16>,
    pub interruption: Option<Interruption>,
    pub duration: Duration,
    pub work: Option<(Usage, Timings)>,
}

#[derive(Clone, Copy)]
pub enum Interruption {
    Cancelled,
    Failed,
}

impl RequestReport {
    fn outcome(&self) -> &'static str {
        match (self.status, self.interruption) {
            (Some(429), _) => "overloaded",
            (Some(400..500), _) => "refused",
            (Some(500..), _) | (_, Some(Interruption::Failed)) => "failed",
            (None, _) | (_, Some(Interruption::Cancelled)) => "cancelled",
            (Some(_), None) => "ok",
        }
    }
}

pub struct Telemetry {
    backlog: Mutex<Vec<RequestReport>>,
    /// Building a recorder calibrates a clock in a busy loop, which no answer should wait for.
    recorder: LazyLock<PrometheusRecorder>,
}

impl Default for Telemetry {
    fn default() -> Self {
        let recorder = || {
            let builder = PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS);
            let recorder = builder.expect("the buckets are not empty").build_recorder();
            metrics::with_local_recorder(&recorder, describe);
            recorder
        };
        Self { backlog: Mutex::default(), recorder: LazyLock::new(recorder) }
    }
}

impl Telemetry {
    /// Blocking. Prometheus's text format.
    pub fn render(&self, model: Option<&LoadedModel>) -> String {
        self.flush();
        metrics::with_local_recorder(&*self.recorder, || {
            gauge!("tealight_model_loaded").set(u8::from(model.is_some()));
            model.map(measure_engine)
        });
        self.recorder.handle().render()
    }

    fn flush(&self) {
        let recorder = &*self.recorder;
        let reports = std::mem::take(&mut *self.backlog.lock().unwrap_or_else(PoisonError::into_inner));
        metrics::with_local_recorder(recorder, || reports.iter().for_each(measure_request));
        recorder.handle().run_upkeep();
    }
}

pub fn publish(app: &Arc<App>, report: RequestReport) {
    // Probes come every few milliseconds, and would drown the rest.
    if matches!(report.route.as_str(), "/health" | "/metrics") && report.status != Some(401) {
        return;
    }
    log(&report);
    if let (Some(function), Some((usage, timings))) = (&app.function, &report.work) {
        function.emit_metrics(&RequestMetrics {
            request_id: Some(&report.id),
            route: &report.route,
            input_tokens: usage.prompt_tokens,
            cached_tokens: usage.cached_tokens,
            output_tokens: usage.completion_tokens,
            download: timings.download,
            init: timings.init,
            prefill: timings.prefill,
            generation: timings.generation,
            engine_reused: timings.engine_reused,
        });
    }
    let mut backlog = app.telemetry.backlog.lock().unwrap_or_else(PoisonError::into_inner);
    backlog.push(report);
    if backlog.len() == BACKLOG
        && let Ok(runtime) = tokio::runtime::Handle::try_current()
    {
        let app = app.clone();
        runtime.spawn_blocking(move || app.telemetry.flush());
    }
}

fn log(report: &RequestReport) {
    let usage = report.work.map(|(usage, _)| usage);
    tracing::info!(
        request_id = report.id,
        route = report.route,
        status = report.status,
        outcome = report.outcome(),
        ms = report.duration.as_millis() as u64,
        input_tokens = usage.map(|usage| usage.prompt_tokens),
        cached_tokens = usage.map(|usage| usage.cached_tokens),
        output_tokens = usage.map(|usage| usage.completion_tokens),
        "request"
    );
}

fn measure_request(report: &RequestReport) {
    let route = report.route.clone();
    counter!("tealight_requests_total", "route" => route.clone(), "outcome" => report.outcome()).increment(1);
    histogram!("tealight_request_duration_seconds", "route" => route).record(report.duration);
    let Some((usage, timings)) = report.work else { return };
    counter!("tealight_prompt_tokens_total").increment(usage.prompt_tokens as u64);
    counter!("tealight_cached_prompt_tokens_total").increment(usage.cached_tokens as u64);
    counter!("tealight_generated_tokens_total").increment(usage.completion_tokens as u64);
    if let Some(wait) = timings.first_token {
        histogram!("tealight_time_to_first_token_seconds").record(wait);
    }
    if let Some(gap) = timings.per_token {
        histogram!("tealight_time_per_output_token_seconds").record(gap);
    }
}

fn measure_engine(model: &LoadedModel) {
    let stats = model.engine.stats();
    gauge!("tealight_model_download_seconds").set(model.download);
    gauge!("tealight_model_init_seconds").set(model.init);
    gauge!("tealight_sequences_waiting").set(stats.waiting as f64);
    gauge!("tealight_sequences_running").set(stats.running as f64);
    gauge!("tealight_kv_pages_used").set(stats.kv_pages_used as f64);
    gauge!("tealight_kv_pages_cached").set(stats.kv_pages_cached as f64);
    gauge!("tealight_kv_pages_capacity").set(stats.kv_pages_total as f64);
    counter!("tealight_preemptions_total").absolute(stats.preemptions);
    counter!("tealight_draft_tokens_total").absolute(stats.drafted_tokens);
    counter!("tealight_accepted_draft_tokens_total").absolute(stats.accepted_draft_tokens);
}

fn describe() {
    use metrics::{describe_counter as counter, describe_gauge as gauge, describe_histogram as histogram};
    counter!("tealight_requests_total", "Requests by route and outcome");
    counter!("tealight_prompt_tokens_total", "Prompt tokens, cached ones included");
    counter!("tealight_cached_prompt_tokens_total", "Prompt tokens found in the prefix cache");
    counter!("tealight_generated_tokens_total", "Tokens generated");
    counter!("tealight_preemptions_total", "Sequences set aside because the KV cache was full");
    counter!("tealight_draft_tokens_total", "Tokens guessed by speculation");
    counter!("tealight_accepted_draft_tokens_total", "Guessed tokens that were right");
    histogram!("tealight_request_duration_seconds", "From a request's headers to the end of its reply");
    histogram!("tealight_time_to_first_token_seconds", "From a request's headers to its first token");
    histogram!("tealight_time_per_output_token_seconds", "A request's mean time between tokens");
    gauge!("tealight_model_loaded", "1 once the engine is built");
    gauge!("tealight_model_download_seconds", "Time spent fetching the model");
    gauge!("tealight_model_init_seconds", "Time spent packing and opening the model");
    gauge!("tealight_sequences_waiting", "Answers in the queue");
    gauge!("tealight_sequences_running", "Answers being computed");
    gauge!("tealight_kv_pages_used", "KV pages held by answers in progress");
    gauge!("tealight_kv_pages_cached", "KV pages kept only as cached prefixes");
    gauge!("tealight_kv_pages_capacity", "KV pages in the budget");
}
