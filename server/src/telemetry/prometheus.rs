//! The metrics behind `/metrics`.

use metrics::{counter, gauge, histogram, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use super::RequestReport;
use crate::loader::Lease;
use crate::model::LanguageModel;

const BUCKET_SECONDS: [f64; 18] =
    [0.001, 0.0025, 0.005, 0.0075, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 180., 600.];

pub struct Prometheus(PrometheusRecorder);

impl Prometheus {
    pub fn new() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS);
        let recorder = builder.expect("the buckets are not empty").build_recorder();
        with_local_recorder(&recorder, describe);
        Self(recorder)
    }

    pub fn record(&self, reports: &[RequestReport]) {
        with_local_recorder(&self.0, || reports.iter().for_each(measure_request));
        self.0.handle().run_upkeep();
    }

    pub fn render(&self, loaded: Option<&Lease<LanguageModel>>) -> String {
        with_local_recorder(&self.0, || {
            gauge!("tealight_model_loaded").set(u8::from(loaded.is_some()));
            if let Some(loaded) = loaded {
                measure_engine(loaded);
            }
        });
        self.0.handle().render()
    }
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

fn measure_engine(Lease { model, timings }: &Lease<LanguageModel>) {
    let stats = model.engine.stats();
    gauge!("tealight_model_download_seconds").set(timings.download);
    gauge!("tealight_model_init_seconds").set(timings.init);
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
