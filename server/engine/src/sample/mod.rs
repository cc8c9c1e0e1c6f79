//! Draws a token from a row of logits. Top-k and top-p sort only the tokens that are likely enough.

mod drafter;
mod grammar;
mod panels;
mod penalties;
mod scores;
mod settings;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tealight_kernels::InstructionSet;

pub(crate) use self::drafter::Drafter;
pub use self::grammar::{Grammar, Steering};
use self::panels::Panels;
use self::penalties::Penalties;
pub use self::scores::Scores;
pub(crate) use self::scores::score;
pub use self::settings::Sampling;
use crate::forward::Logits;

/// Below this a temperature is greedy in effect, and its reciprocal could overflow.
const GREEDY_TEMPERATURE: f32 = 1e-5;
/// Weights, relative to the best, above which the candidates for top-k and top-p are sought in turn. They
/// change only the speed, and are not tuned.
const FLOORS: [f32; 5] = [1e-2, 3e-4, 1e-5, 1e-8, f32::MIN_POSITIVE];

/// Why a request that had been accepted did not finish.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum GenerationError {
    #[error("the model produced logits that are not numbers")]
    NotANumber,
    #[error("no token is allowed here: the grammar, logit_bias and min_tokens exclude each other")]
    NoTokenAllowed,
    #[error("the grammar could not be followed: {0}")]
    Grammar(String),
    #[error("the engine failed while computing this request: {0}")]
    Step(String),
}

pub(crate) struct Sampler {
    sampling: Sampling,
    penalties: Penalties,
}

impl Sampler {
    pub fn new(sampling: Sampling, prompt: &[u32]) -> Self {
        Self { penalties: Penalties::new(&sampling, prompt), sampling }
    }

    /// Whether a draw can start from upper bounds on the logits. Cutting off the tail needs too
    /// many exact ones.
    pub fn takes_bounds(&self) -> bool {
        self.is_greedy() || !self.truncates()
    }

    fn is_greedy(&self) -> bool {
        self.sampling.temperature < GREEDY_TEMPERATURE
    }

    fn truncates(&self) -> bool {
        let Sampling { top_k, top_p, min_p, .. } = self.sampling;
        top_k > 0 || top_p < 1.0 || min_p > 0.0
    }

    /// Whether a bias rules the token out.
    pub fn bans(&self, token: u32) -> bool {
        let mut logit = [0.0];
        self.penalties.apply(token as usize, &mut logit);
        logit == [f32::NEG_INFINITY]
    }

    pub fn record(&mut self, token: u32) {
        self.penalties.record(token);
    }

    /// Draws the token at `position`. A logit of minus infinity rules its token out.
    pub fn draw(&self, logits: Logits, position: usize) -> Result<u32, GenerationError> {
        assert!(logits.refiner.is_none() || self.takes_bounds());
        let Sampling { temperature, seed, choice, .. } = self.sampling;
        let (set, mut panels) = (logits.set, Panels::new(logits, &self.penalties));
        let peak = panels.peak();
        if peak == f32::NEG_INFINITY {
            return Err(GenerationError::NoTokenAllowed);
        }

        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(choice.into());
        random.set_word_pos((position as u128) << 32);
        let token = if self.is_greedy() || peak == f32::INFINITY {
            panels.values().iter().position(|&logit| logit == peak)
        } else if self.truncates() {
            set.exponentiate(panels.values(), peak, 1.0 / temperature);
            let (tokens, weights): (Vec<_>, Vec<_>) =
                self.likeliest(set, panels.values()).into_iter().unzip();
            pick(&weights, random.random()).map(|index| tokens[index] as usize)
        } else {
            panels.race(peak, 1.0 / temperature, &mut random)
        };
        token.map(|token| token as u32).ok_or(GenerationError::NotANumber)
    }

    /// The tokens that top-k, then top-p, then min-p leave, best first. The best weight is one.
    fn likeliest(&self, set: InstructionSet, weights: &[f32]) -> Vec<(u32, f32)> {
        let Sampling { top_k, top_p, min_p, .. } = self.sampling;
        let top_k = Some(top_k).filter(|count| (1..weights.len()).contains(count));
        let mass =
            |candidates: &[(u32, f32)]| candidates.iter().map(|&(_, weight)| f64::from(weight)).sum::<f64>();
        let mut total = f64::from(set.sum(weights));

        let mut candidates = Vec::new();
        for floor in FLOORS {
            candidates.clear();
            candidates.extend((0..).zip(weights.iter().copied()).filter(|&(_, weight)| weight >= floor));
            let enough = match top_k {
                Some(count) => candidates.len() >= count,
                None => floor <= min_p || mass(&candidates) >= f64::from(top_p) * total,
            };
            if enough {
                break;
            }
        }
        candidates.sort_by(|a, b| b.1.total_cmp(&a.1));
        if let Some(count) = top_k {
            candidates.truncate(count);
            total = mass(&candidates);
        }
        let mut before = 0.0;
        let kept = candidates.iter().take_while(|&&(_, weight)| {
            let wanted = before < f64::from(top_p) * total && weight >= min_p;
            before += f64::from(weight);
            wanted
        });
        candidates.truncate(kept.count().max(1));
        candidates
    }
}

/// The index at `fraction` of the total weight.
fn pick(weights: &[f32], fraction: f64) -> Option<usize> {
    let mut remaining = fraction * weights.iter().copied().map(f64::from).sum::<f64>();
    let mut picked = None;
    for (index, &weight) in weights.iter().enumerate().filter(|&(_, &weight)| weight > 0.0) {
        picked = Some(index);
        remaining -= f64::from(weight);
        if remaining < 0.0 {
            break;
        }
    }
    picked
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two share a panel, and one is in the last, which is not full.
    const TOKENS: [usize; 4] = [700, 3, 701, 999];
    const CHANCES: [f32; 4] = [0.5, 0.3, 0.15, 0.05];

    fn draw(sampler: &Sampler, logits: &[f32], position: usize) -> Result<u32, GenerationError> {
        sampler.draw(
            Logits { set: InstructionSet::fastest(), values: &mut logits.to_vec(), refiner: None, cap: None },
            position,
        )
    }

    #[track_caller]
    fn assert_draws(sampling: Sampling, weights: [f32; 4]) {
        let (sampler, mut logits, mut counts) =
            (Sampler::new(sampling, &[]), [f32::NEG_INFINITY; 1000], [0.0; 1000]);
        TOKENS.iter().zip(CHANCES).for_each(|(&token, chance)| logits[token] = chance.ln());
        for position in 0..4000 {
            counts[draw(&sampler, &logits, position).unwrap() as usize] += 1.0;
        }
        assert_eq!(TOKENS.iter().map(|&token| counts[token]).sum::<f32>(), 4000.0);
        for (token, weight) in TOKENS.into_iter().zip(weights) {
            let (found, expected) = (counts[token] / 4000.0, weight / weights.iter().sum::<f32>());
            assert!((found - expected).abs() <= 0.06 * expected.sqrt(), "{token}: {found}, not {expected}");
        }
    }

    #[test]
    fn draws_follow_the_distribution() {
        let plain = Sampling::default;
        assert_draws(plain(), CHANCES);
        assert_draws(Sampling { temperature: 0.5, ..plain() }, CHANCES.map(|chance| chance * chance));
        assert_draws(Sampling { temperature: 1e-30, ..plain() }, [1.0, 0.0, 0.0, 0.0]);
        assert_draws(Sampling { top_k: 2, ..plain() }, [0.5, 0.3, 0.0, 0.0]);
        assert_draws(Sampling { top_k: 500, ..plain() }, CHANCES);
        assert_draws(Sampling { top_p: 0.9, ..plain() }, [0.5, 0.3, 0.15, 0.0]);
        assert_draws(Sampling { top_p: 0.0, ..plain() }, [1.0, 0.0, 0.0, 0.0]);
        assert_draws(Sampling { top_k: 2, top_p: 0.6, ..plain() }, [1.0, 0.0, 0.0, 0.0]);
        assert_draws(Sampling { min_p: 0.2, ..plain() }, [0.5, 0.3, 0.15, 0.0]);
        assert_draws(Sampling { min_p: 0.5, top_k: 3, ..plain() }, [0.5, 0.3, 0.0, 0.0]);
    }

    #[test]
    fn draws_from_many_panels_pass_a_chi_squared_test() {
        const DRAWS: usize = 40_000;
        // Both the panels and the tokens within each differ in weight.
        let logits: Vec<f32> =
            (0..200).map(|token| (token % 7) as f32 / 4.0 + (token / 32 % 3) as f32).collect();
        let (sampler, mut counts) = (Sampler::new(Sampling::default(), &[]), [0.0; 200]);
        (0..DRAWS).for_each(|position| counts[draw(&sampler, &logits, position).unwrap() as usize] += 1.0);
        let total: f32 = logits.iter().map(|logit| logit.exp()).sum();
        let expected = logits.iter().map(|logit| DRAWS as f32 * logit.exp() / total);
        let statistic: f32 =
            expected.zip(counts).map(|(expected, count)| (count - expected).powi(2) / expected).sum();
        // Three standard deviations either side of the 199 degrees of freedom.
        assert!((139.0..259.0).contains(&statistic), "{statistic}");
    }

    #[test]
    fn a_row_with_nothing_allowed_is_an_error() {
        let drawn = draw(&Sampler::new(Sampling::default(), &[]), &[f32::NEG_INFINITY; 9], 0);
        assert_eq!(drawn, Err(GenerationError::NoTokenAllowed));
    }
}
