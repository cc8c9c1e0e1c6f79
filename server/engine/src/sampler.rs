//! Draws a token from a row of logits. Top-k and top-p sort only the tokens that are likely enough.

use std::collections::{BTreeMap, BTreeSet};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tealight_kernels::InstructionSet;

use crate::{GenerationError, Sampling};

/// Below this a temperature is greedy in effect, and its reciprocal could overflow.
const GREEDY_TEMPERATURE: f32 = 1e-5;
/// A draw first picks a block of this many tokens by its vectorised sum.
const BLOCK: usize = 256;
/// Weights, relative to the best, above which the candidates for top-k and top-p are sought in turn.
const FLOORS: [f32; 5] = [1e-2, 3e-4, 1e-5, 1e-8, f32::MIN_POSITIVE];

pub(crate) struct Sampler {
    sampling: Sampling,
    /// Every token so far, if repetition is penalised.
    seen: BTreeSet<u32>,
    generated_counts: BTreeMap<u32, u32>,
}

impl Sampler {
    pub fn new(sampling: Sampling, prompt: &[u32]) -> Self {
        let seen = if sampling.repetition_penalty == 1.0 {
            BTreeSet::new()
        } else {
            prompt.iter().copied().collect()
        };
        Self { sampling, seen, generated_counts: BTreeMap::new() }
    }

    pub fn record(&mut self, token: u32) {
        if self.sampling.repetition_penalty != 1.0 {
            self.seen.insert(token);
        }
        if self.sampling.presence_penalty != 0.0 || self.sampling.frequency_penalty != 0.0 {
            *self.generated_counts.entry(token).or_default() += 1;
        }
    }

    /// Applies the bias and the penalties.
    pub fn adjust(&self, logits: &mut [f32]) {
        let Sampling { repetition_penalty, presence_penalty, frequency_penalty, .. } = self.sampling;
        for &(token, bias) in &self.sampling.logit_bias {
            logits[token as usize] += bias;
        }
        for &token in &self.seen {
            let logit = &mut logits[token as usize];
            *logit = if *logit > 0.0 { *logit / repetition_penalty } else { *logit * repetition_penalty };
        }
        for (&token, &count) in &self.generated_counts {
            logits[token as usize] -= presence_penalty + frequency_penalty * count as f32;
        }
    }

    /// Draws the token at `position`. The logits are used up.
    pub fn draw(
        &self,
        set: InstructionSet,
        logits: &mut [f32],
        position: usize,
    ) -> Result<u32, GenerationError> {
        let Sampling { temperature, top_k, top_p, min_p, seed, choice, .. } = self.sampling;
        let peak = set.peak(logits);
        if peak == f32::NEG_INFINITY {
            return Err(GenerationError::NoTokenAllowed);
        }
        if temperature < GREEDY_TEMPERATURE || peak == f32::INFINITY {
            let best = logits.iter().position(|&logit| logit == peak);
            return best.map(|token| token as u32).ok_or(GenerationError::NotANumber);
        }

        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(choice.into());
        random.set_word_pos(2 * position as u128);
        let fraction: f64 = random.random();

        set.exponentiate(logits, peak, 1.0 / temperature);
        let weights = logits;
        let token = if (1..weights.len()).contains(&top_k) || top_p < 1.0 {
            let (tokens, weights): (Vec<_>, Vec<_>) = self.likeliest(set, weights).into_iter().unzip();
            pick(&weights, fraction).map(|(index, _)| tokens[index])
        } else {
            if min_p > 0.0 {
                weights.iter_mut().for_each(|weight| *weight = if *weight < min_p { 0.0 } else { *weight });
            }
            let blocks: Vec<f32> = weights.chunks(BLOCK).map(|block| set.sum(block)).collect();
            pick(&blocks, fraction).and_then(|(block, fraction)| {
                let (index, _) = pick(weights.chunks(BLOCK).nth(block)?, fraction)?;
                Some((block * BLOCK + index) as u32)
            })
        };
        token.ok_or(GenerationError::NotANumber)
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
            if top_k.map_or(mass(&candidates) >= f64::from(top_p) * total, |count| candidates.len() >= count)
            {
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

/// The index at `fraction` of the total weight, and how far into its own weight that point lies.
fn pick(weights: &[f32], fraction: f64) -> Option<(usize, f64)> {
    let mut remaining = fraction * weights.iter().copied().map(f64::from).sum::<f64>();
    let mut picked = None;
    for (index, weight) in
        weights.iter().copied().map(f64::from).enumerate().filter(|&(_, weight)| weight > 0.0)
    {
        picked = Some((index, remaining / weight));
        remaining -= weight;
        if remaining < 0.0 {
            break;
        }
    }
    picked
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Far apart, so that the draw crosses blocks.
    const TOKENS: [usize; 4] = [700, 3, 256, 999];
    const CHANCES: [f32; 4] = [0.5, 0.3, 0.15, 0.05];

    #[track_caller]
    fn assert_draws(sampling: Sampling, weights: [f32; 4]) {
        let (sampler, mut logits, mut counts) =
            (Sampler::new(sampling, &[]), [f32::NEG_INFINITY; 1000], [0.0; 1000]);
        TOKENS.iter().zip(CHANCES).for_each(|(&token, chance)| logits[token] = chance.ln());
        for position in 0..4000 {
            counts
                [sampler.draw(InstructionSet::fastest(), &mut logits.clone(), position).unwrap() as usize] +=
                1.0;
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
    fn penalties_count_what_they_should() {
        let sampling = Sampling {
            presence_penalty: 0.5,
            frequency_penalty: 0.25,
            repetition_penalty: 2.0,
            logit_bias: vec![(3, -1.0)],
            ..Sampling::default()
        };
        let (mut sampler, mut logits) = (Sampler::new(sampling, &[0, 1]), [4.0, -4.0, 4.0, 4.0]);
        sampler.record(2);
        sampler.record(2);
        sampler.adjust(&mut logits);
        assert_eq!(logits, [2.0, -8.0, 1.0, 3.0]);
    }

    #[test]
    fn a_row_with_nothing_allowed_is_an_error() {
        let drawn = Sampler::new(Sampling::default(), &[]).draw(
            InstructionSet::fastest(),
            &mut [f32::NEG_INFINITY; 9],
            0,
        );
        assert_eq!(drawn, Err(GenerationError::NoTokenAllowed));
    }
}
