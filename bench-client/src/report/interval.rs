//! How far a figure moves between repeats of a run.

use std::fmt;

use super::RunResult;
use super::table::cell;

/// Student's t for 95% on two sides, by degrees of freedom.
const FIRST_T_VALUES: [f64; 4] = [12.706, 4.303, 3.182, 2.776];

/// A mean, and its 95% confidence interval.
#[derive(Clone, Copy)]
pub struct Interval {
    pub mean: f64,
    /// One run has none.
    margin: Option<f64>,
}

impl Interval {
    /// `None` if no repeat has a number under `key`.
    pub fn of(repeats: &[&RunResult], key: &str) -> Option<Self> {
        Self::new(&Vec::from_iter(repeats.iter().filter_map(|run| run.number(key))))
    }

    fn new(values: &[f64]) -> Option<Self> {
        let (freedom, count) = (values.len().checked_sub(1)?, values.len() as f64);
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let margin = (freedom > 0).then(|| student(freedom) * (squares / freedom as f64 / count).sqrt());
        Some(Self { mean, margin })
    }

    pub fn overlaps(self, other: Self) -> bool {
        (self.mean - other.mean).abs() <= self.margin.into_iter().chain(other.margin).sum()
    }
}

/// Past the table, this series is within half a percent.
fn student(freedom: usize) -> f64 {
    let inverse = 1.0 / freedom as f64;
    FIRST_T_VALUES.get(freedom - 1).copied().unwrap_or(1.96 + 2.37 * inverse + 3.4 * inverse.powi(2))
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&cell(&self.mean.into()))?;
        self.margin.map_or(Ok(()), |margin| write!(f, " ± {}", cell(&margin.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_students() {
        assert_eq!(Interval::new(&[9.0, 10.0, 11.0]).unwrap().to_string(), "10.00 ± 2.48");
        assert_eq!(Interval::new(&[9.0]).unwrap().to_string(), "9.00");
        assert_eq!(Interval::new(&[0.069, 0.07, 0.071]).unwrap().to_string(), "0.0700 ± 0.0025");
        for (freedom, exact) in [(5, 2.571), (9, 2.262), (30, 2.042), (99, 1.984)] {
            assert!((student(freedom) / exact - 1.0).abs() < 0.005, "{freedom}");
        }
    }
}
