//! What a request would cost on Lambda, at list prices.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

const DOLLARS_PER_REQUEST: f64 = 0.20 / 1e6;

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    #[default]
    #[value(name = "x86_64", alias = "x64")]
    #[serde(alias = "x64")]
    X86_64,
    Arm64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sandbox {
    pub memory_mb: u32,
    pub architecture: Architecture,
}

/// The client's time stands in for the billed time, which only Lambda's logs have.
#[derive(Debug, Serialize)]
pub struct Estimate {
    gb_seconds: f64,
    dollars_per_request: f64,
    /// Of input and output together.
    dollars_per_million_tokens: Option<f64>,
    dollars_per_million_output_tokens: Option<f64>,
}

/// What a run's requests took, added up.
#[derive(Default)]
pub struct Work {
    pub requests: usize,
    pub input_tokens: usize,
    pub output_tokens: usize,
    /// Until each first token.
    pub input_seconds: f64,
    pub output_seconds: f64,
}

/// The prices of input and output add up to that of the requests. Input bears the fee for each.
#[derive(Debug, Serialize)]
pub struct Prices {
    dollars_per_million_input_tokens: Option<f64>,
    dollars_per_million_output_tokens: Option<f64>,
    dollars_per_thousand_requests: f64,
}

impl Sandbox {
    pub fn prices(self, work: &Work) -> Option<Prices> {
        let dollars_per_second = f64::from(self.memory_mb) / 1024.0 * self.dollars_per_gb_second();
        let input = work.input_seconds * dollars_per_second + work.requests as f64 * DOLLARS_PER_REQUEST;
        let output = work.output_seconds * dollars_per_second;
        let each = |dollars: f64, count: usize, unit: f64| (count > 0).then(|| dollars / count as f64 * unit);
        Some(Prices {
            dollars_per_million_input_tokens: each(input, work.input_tokens, 1e6),
            dollars_per_million_output_tokens: each(output, work.output_tokens, 1e6),
            dollars_per_thousand_requests: each(input + output, work.requests, 1e3)?,
        })
    }

    fn dollars_per_gb_second(self) -> f64 {
        match self.architecture {
            Architecture::X86_64 => 0.000_016_666_7,
            Architecture::Arm64 => 0.000_013_333_4,
        }
    }

    /// Of one request.
    pub fn estimate(self, milliseconds: f64, input_tokens: u32, output_tokens: u32) -> Estimate {
        let gb_seconds = milliseconds.ceil() / 1000.0 * f64::from(self.memory_mb) / 1024.0;
        let dollars = gb_seconds * self.dollars_per_gb_second() + DOLLARS_PER_REQUEST;
        let per_million = |tokens: f64| (tokens > 0.0).then(|| dollars / tokens * 1e6);
        Estimate {
            gb_seconds,
            dollars_per_request: dollars,
            dollars_per_million_tokens: per_million(f64::from(input_tokens) + f64::from(output_tokens)),
            dollars_per_million_output_tokens: per_million(output_tokens.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_and_output_share_a_runs_cost_by_their_time() {
        let sandbox = Sandbox { memory_mb: 2048, architecture: Architecture::X86_64 };
        let work = Work {
            requests: 10,
            input_tokens: 1000,
            output_tokens: 500,
            input_seconds: 3.0,
            output_seconds: 6.0,
        };
        let prices = sandbox.prices(&work).unwrap();
        assert!((prices.dollars_per_million_input_tokens.unwrap() - 0.102).abs() < 1e-5);
        assert!((prices.dollars_per_million_output_tokens.unwrap() - 0.4).abs() < 1e-5);
        assert!((prices.dollars_per_thousand_requests - 0.0302).abs() < 1e-6);
        assert!(sandbox.prices(&Work::default()).is_none());
    }

    #[test]
    fn time_is_billed_by_the_started_millisecond() {
        let estimate = |architecture| Sandbox { memory_mb: 4096, architecture }.estimate(1499.2, 60, 40);
        let (x86, arm) = (estimate(Architecture::X86_64), estimate(Architecture::Arm64));
        assert_eq!(x86.gb_seconds, 6.0);
        assert!((x86.dollars_per_million_tokens.unwrap() - 1.002_002).abs() < 1e-9);
        assert!((arm.dollars_per_million_output_tokens.unwrap() - 2.005_01).abs() < 1e-9);
    }
}
