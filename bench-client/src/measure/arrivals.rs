//! When each request is due.

use std::time::Duration;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Gamma};

use crate::workload::{Load, Ramp};

/// Times from the start of the run, in order. Even the first request waits one gap.
pub fn schedule(load: &Load, count: usize, seed: u64) -> Vec<Duration> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let shape = load.burstiness.0;
    // A mean of 1, to be divided by the rate. An infinite shape has no spread.
    let spread = Gamma::new(shape, 1.0 / shape).ok().filter(|_| shape.is_finite());
    let mut clock = 0.0;
    let mut next = |index| {
        clock += spread.map_or(1.0, |gamma| gamma.sample(&mut rng)) / rate(load, index, count);
        clock
    };
    let times: Vec<f64> = (0..count).map(&mut next).collect();
    // At a steady rate, chance must not change the length of the run.
    let steady = load.ramp_up_strategy.is_none() && clock > 0.0;
    let stretch = |time: f64| if steady { time / clock * count as f64 / load.request_rate.0 } else { time };
    times.into_iter().map(stretch).map(Duration::from_secs_f64).collect()
}

fn rate(load: &Load, index: usize, count: usize) -> f64 {
    let progress = index as f64 / (count - 1).max(1) as f64;
    match (load.ramp_up_strategy, load.ramp_up_start_rps.zip(load.ramp_up_end_rps)) {
        (Some(Ramp::Linear), Some((start, end))) => start + (end - start) * progress,
        (Some(Ramp::Exponential), Some((start, end))) => start * (end / start).powf(progress),
        _ => load.request_rate.0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::measure::Sample;
    use crate::workload::Flags;

    fn seconds(flags: Value, count: usize, seed: u64) -> Vec<f64> {
        let load = serde_json::from_value::<Flags>(flags).unwrap().params().unwrap().load;
        schedule(&load, count, seed).iter().map(Duration::as_secs_f64).collect()
    }

    #[test]
    fn even_and_infinite_rates() {
        assert_eq!(seconds(json!({"request_rate": 4, "burstiness": "inf"}), 3, 0), [0.25, 0.5, 0.75]);
        assert_eq!(seconds(json!({"request_rate": "inf"}), 3, 0), [0.0; 3]);
    }

    #[test]
    fn gamma_gaps_have_their_spread_and_end_on_time() {
        for shape in [0.25, 1.0, 4.0] {
            let times = seconds(json!({"request_rate": 10, "burstiness": shape}), 20_000, 7);
            let gaps = Sample::new(times.windows(2).map(|pair| pair[1] - pair[0]));
            assert_eq!(times[19_999], 2000.0);
            assert!((gaps.std() / gaps.mean() * f64::sqrt(shape) - 1.0).abs() < 0.05, "shape {shape}");
        }
    }

    #[test]
    fn the_seed_decides_the_times() {
        let times = |seed| seconds(json!({"request_rate": 1}), 5, seed);
        assert_eq!(times(1), times(1));
        assert_ne!(times(1), times(2));
    }

    #[test]
    fn ramps_move_the_rate() {
        let ramp = |strategy, start, end| {
            let flags = json!({
                "ramp_up_strategy": strategy, "ramp_up_start_rps": start, "ramp_up_end_rps": end,
                "burstiness": "inf",
            });
            seconds(flags, 3, 0)
        };
        assert_eq!(ramp("linear", 2, 8), [0.5, 0.7, 0.825]);
        assert_eq!(ramp("exponential", 2, 8), [0.5, 0.75, 0.875]);
    }
}
