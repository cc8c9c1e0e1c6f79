//! Nothing can scrape a function, so each request logs its figures in CloudWatch's embedded metric format.

use std::io::Write;
use std::time::Duration;

use serde_json::{Value, json};

use super::Function;

pub struct RequestMetrics<'a> {
    pub request_id: Option<&'a str>,
    pub route: &'a str,
    pub input_tokens: usize,
    pub cached_tokens: usize,
    pub output_tokens: usize,
    pub download: Duration,
    pub init: Duration,
    pub prefill: Duration,
    pub generation: Duration,
    pub engine_reused: bool,
}

impl Function {
    pub fn emit_metrics(&self, metrics: &RequestMetrics) {
        // One write, so that the line does not mix with the adapter's.
        std::io::stdout().write_all(format!("{}\n", self.record(metrics)).as_bytes()).ok();
    }

    fn record(&self, metrics: &RequestMetrics) -> Value {
        let count = |name, count: usize| (name, "Count", json!(count));
        let time = |name, time: Duration| (name, "Milliseconds", json!(time.as_micros() as f64 / 1000.0));
        let mut figures = vec![
            count("InputTokens", metrics.input_tokens),
            count("CachedTokens", metrics.cached_tokens),
            count("OutputTokens", metrics.output_tokens),
            time("PrefillTime", metrics.prefill),
            time("GenerationTime", metrics.generation),
        ];
        // Zeros from warm requests would hide the cold starts in every average.
        if !metrics.engine_reused {
            figures.extend([time("DownloadTime", metrics.download), time("InitTime", metrics.init)]);
        }
        let declared: Vec<_> =
            figures.iter().map(|(name, unit, _)| json!({"Name": name, "Unit": unit})).collect();
        let mut record = json!({
            "_aws": {
                "Timestamp": jiff::Timestamp::now().as_millisecond(),
                "CloudWatchMetrics": [{"Namespace": "Tealight", "Dimensions": [["FunctionName"]], "Metrics": declared}],
            },
            "FunctionName": self.name,
            "request_id": metrics.request_id,
            "route": metrics.route,
            "engine_reused": metrics.engine_reused,
        });
        for (name, _, value) in figures {
            record[name] = value;
        }
        record
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_declared_name_has_a_value() {
        for (engine_reused, declared) in [(false, 7), (true, 5)] {
            let record = super::super::tests::function(512).record(&RequestMetrics {
                request_id: Some("r1"),
                route: "/v1/completions",
                input_tokens: 30,
                cached_tokens: 16,
                output_tokens: 8,
                download: Duration::ZERO,
                init: Duration::from_millis(3),
                prefill: Duration::from_micros(1500),
                generation: Duration::from_millis(40),
                engine_reused,
            });
            let directive = &record["_aws"]["CloudWatchMetrics"][0];
            let metrics = directive["Metrics"].as_array().unwrap();
            assert_eq!(metrics.len(), declared);
            assert!(metrics.iter().all(|metric| record[metric["Name"].as_str().unwrap()].is_number()));
            assert_eq!(record[directive["Dimensions"][0][0].as_str().unwrap()], "chat");
            assert_eq!((&record["OutputTokens"], &record["PrefillTime"]), (&json!(8), &json!(1.5)));
        }
    }
}
