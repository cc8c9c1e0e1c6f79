//! The metrics behind `/metrics`.

use metrics::{counter, gauge, histogram, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use crate::models::Status;
use crate::request::{Report, Work};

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

    pub fn record(&self, reports: &[Report]) {
        with_local_recorder(&self.0, || reports.iter().for_each(measure_request));
        self.0.handle().run_upkeep();
    }

    /// The models' figures are read afresh each time, so none is left behind when a model goes.
    pub fn render(&self, models: &[Status]) -> String {
        let snapshot = PrometheusBuilder::new().build_recorder();
        with_local_recorder(&snapshot, || {
            describe();
            models.iter().for_each(measure_model);
        });
        self.0.handle().render() + &snapshot.handle().render()
    }
}

fn measure_request(report: &Report) {
    let route = report.route.clone();
    counter!("tealight_requests_total", "route" => route.clone(), "outcome" => report.outcome()).increment(1);
    histogram!("tealight_request_duration_seconds", "route" => route).record(report.duration);
    counter!("tealight_image_tiles_total").increment(report.image_tiles as u64);
    let Some(Work { model, usage, timings }) = &report.work else { return };
    let labels = [("model", model.clone())];
    counter!("tealight_prompt_tokens_total", &labels).increment(usage.prompt_tokens as u64);
    counter!("tealight_cached_prompt_tokens_total", &labels).increment(usage.cached_tokens as u64);
    counter!("tealight_generated_tokens_total", &labels).increment(usage.completion_tokens as u64);
    if let Some(wait) = timings.first_token {
        histogram!("tealight_time_to_first_token_seconds", &labels).record(wait);
    }
    if let Some(gap) = timings.per_token {
        histogram!("tealight_time_per_output_token_seconds", &labels).record(gap);
    }
}

/// Models that share a name add up.
fn measure_model(Status { name, is_encoder, timings, engine }: &Status) {
    let labels = [("model", name.clone())];
    let of_load = |figure| format!("tealight_{}_{figure}", if *is_encoder { "encoder" } else { "model" });
    gauge!(of_load("loaded"), &labels).increment(u8::from(timings.is_some()));
    let Some(timings) = timings else { return };
    gauge!(of_load("download_seconds"), &labels).increment(timings.download);
    gauge!(of_load("init_seconds"), &labels).increment(timings.init);
    let Some(stats) = engine else { return };
    gauge!("tealight_sequences_waiting", &labels).increment(stats.waiting as f64);
    gauge!("tealight_sequences_running", &labels).increment(stats.running as f64);
    gauge!("tealight_kv_pages_used", &labels).increment(stats.kv_pages_used as f64);
    gauge!("tealight_kv_pages_cached", &labels).increment(stats.kv_pages_cached as f64);
    gauge!("tealight_kv_pages_capacity", &labels).increment(stats.kv_pages_total as f64);
    counter!("tealight_preemptions_total", &labels).increment(stats.preemptions);
    counter!("tealight_draft_tokens_total", &labels).increment(stats.drafted_tokens);
    counter!("tealight_accepted_draft_tokens_total", &labels).increment(stats.accepted_draft_tokens);
}

fn describe() {
    use metrics::{describe_counter as counter, describe_gauge as gauge, describe_histogram as histogram};
    counter!("tealight_requests_total", "Requests by route and outcome");
    counter!("tealight_prompt_tokens_total", "Prompt tokens, cached ones included");
    counter!("tealight_cached_prompt_tokens_total", "Prompt tokens found in the prefix cache");
    counter!("tealight_generated_tokens_total", "Tokens generated");
    counter!("tealight_image_tiles_total", "Tiles of images that the tower computed");
    counter!("tealight_preemptions_total", "Sequences set aside because the KV cache was full");
    counter!("tealight_draft_tokens_total", "Tokens guessed by speculation");
    counter!("tealight_accepted_draft_tokens_total", "Guessed tokens that were right");
    histogram!("tealight_request_duration_seconds", "From a request's headers to the end of its reply");
    histogram!("tealight_time_to_first_token_seconds", "From a request's headers to its first token");
    histogram!("tealight_time_per_output_token_seconds", "A request's mean time between tokens");
    gauge!("tealight_model_loaded", "1 once the language model is loaded");
    gauge!("tealight_model_download_seconds", "Time spent fetching the model");
    gauge!("tealight_model_init_seconds", "Time spent packing and opening the model");
    gauge!("tealight_encoder_loaded", "1 once the encoder is loaded");
    gauge!("tealight_encoder_download_seconds", "Time spent fetching the encoder");
    gauge!("tealight_encoder_init_seconds", "Time spent opening the encoder");
    gauge!("tealight_sequences_waiting", "Answers in the queue");
    gauge!("tealight_sequences_running", "Answers being computed");
    gauge!("tealight_kv_pages_used", "KV pages held by answers in progress");
    gauge!("tealight_kv_pages_cached", "KV pages kept only as cached prefixes");
    gauge!("tealight_kv_pages_capacity", "KV pages in the budget");
}
