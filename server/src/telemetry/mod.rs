//! What each request leaves behind: a log line, Prometheus metrics and, on Lambda, CloudWatch metrics.

mod prometheus;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;

use self::prometheus::Prometheus;
use crate::lambda::Function;
use crate::loader::Lease;
use crate::model::LanguageModel;
use crate::usage::{Timings, Usage};

/// Reports wait for a scrape, or until there are this many.
const BACKLOG: usize = 256;

#[derive(Default)]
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
    /// A stream's error, with the status that it would have had before the headers.
    Error(u16),
}

impl RequestReport {
    /// Probes come every few milliseconds, and would drown the rest.
    fn is_probe(&self) -> bool {
        matches!(self.route.as_str(), "/health" | "/metrics") && self.status != Some(401)
    }

    fn outcome(&self) -> &'static str {
        let status = match self.interruption {
            Some(Interruption::Error(status)) => Some(status),
            _ => self.status,
        };
        match (status, self.interruption) {
            (Some(429), _) => "overloaded",
            (Some(400..500), _) => "refused",
            (Some(500..), _) => "failed",
            (None, _) | (_, Some(_)) => "cancelled",
            (Some(_), None) => "ok",
        }
    }
}

pub struct Telemetry {
    function: Option<Function>,
    backlog: Mutex<Vec<RequestReport>>,
    /// Building a recorder calibrates a clock in a busy loop, which no answer should wait for.
    prometheus: LazyLock<Prometheus>,
}

impl Telemetry {
    pub fn new(function: Option<Function>) -> Self {
        Self { function, backlog: Mutex::default(), prometheus: LazyLock::new(Prometheus::new) }
    }

    pub fn publish(self: &Arc<Self>, report: RequestReport) {
        if report.is_probe() {
            return;
        }
        log(&report);
        if let (Some(function), Some((usage, timings))) = (&self.function, &report.work) {
            function.emit_metrics(&report.id, &report.route, usage, timings);
        }
        let mut backlog = self.backlog.lock();
        backlog.push(report);
        if backlog.len() == BACKLOG
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let telemetry = self.clone();
            runtime.spawn_blocking(move || telemetry.flush());
        }
    }

    /// Blocking. Prometheus's text format.
    pub fn render(&self, loaded: Option<&Lease<LanguageModel>>) -> String {
        self.flush();
        self.prometheus.render(loaded)
    }

    fn flush(&self) {
        let prometheus = LazyLock::force(&self.prometheus);
        let reports = std::mem::take(&mut *self.backlog.lock());
        prometheus.record(&reports);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_has_one_outcome_before_and_after_the_headers() {
        let outcome =
            |status, interruption| RequestReport { status, interruption, ..Default::default() }.outcome();
        for (status, expected) in [(400, "refused"), (429, "overloaded"), (500, "failed")] {
            assert_eq!(outcome(Some(status), Some(Interruption::Cancelled)), expected);
            assert_eq!(outcome(Some(200), Some(Interruption::Error(status))), expected);
        }
        assert_eq!(outcome(Some(200), Some(Interruption::Cancelled)), "cancelled");
    }
}
