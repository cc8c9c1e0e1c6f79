//! Rotary position embedding: from its settings in config.json to a frequency for each pair of dimensions.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::config::{ConfigError, MAX_COUNT, is_default, typed};

/// Frequencies that changed with each token, as `dynamic`'s do, would defeat the prefix cache.
const TYPES: [&str; 4] = ["default", "linear", "llama3", "yarn"];
pub(super) const LONG: &str = "longrope";
pub(super) const PROPORTIONAL: &str = "proportional";
pub(super) const PARTIAL: &str = "partial_rotary_factor";

/// It pairs each dimension in a head's first half with one in the second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rope {
    /// Radians per position, for each pair.
    pub frequencies: Vec<f32>,
    /// Multiplies the sines and cosines.
    pub magnitude: f32,
    /// Further pairs, which it leaves alone. A checkpoint has their dimensions last, so packing reorders them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub still_pairs: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub long: Option<LongRope>,
}

/// The frequencies of a sequence with more tokens than `beyond`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LongRope {
    pub beyond: usize,
    pub frequencies: Vec<f32>,
}

impl Rope {
    pub fn width(&self) -> usize {
        self.frequencies.len().saturating_add(self.still_pairs).saturating_mul(2)
    }

    pub fn frequencies(&self, is_long: bool) -> &[f32] {
        self.long.as_ref().filter(|_| is_long).map_or(&self.frequencies, |long| &long.frequencies)
    }

    /// Writes the cosines of a position's angles, and then their sines.
    pub fn write_turns(&self, position: usize, is_long: bool, turns: &mut [f32]) {
        let (cosines, sines) = turns.split_at_mut(self.width() / 2);
        cosines[self.frequencies.len()..].fill(1.0);
        sines[self.frequencies.len()..].fill(0.0);
        for ((frequency, cosine), sine) in self.frequencies(is_long).iter().zip(cosines).zip(sines) {
            // The angle is rounded to f32, as it was in training.
            let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
            (*cosine, *sine) = (cos as f32 * self.magnitude, sin as f32 * self.magnitude);
        }
    }

    /// For each of a head's dimensions, its place in the checkpoint.
    pub fn stored_order(&self) -> impl Iterator<Item = usize> {
        let (turned, still) = (self.frequencies.len(), self.still_pairs);
        (0..2).flat_map(move |half| {
            (half * turned..(half + 1) * turned)
                .chain(2 * turned + half * still..2 * turned + (half + 1) * still)
        })
    }

    pub(super) fn is_usable(&self) -> bool {
        let long = self.frequencies(true);
        (1..=MAX_COUNT).contains(&self.width())
            && long.len() == self.frequencies.len()
            && self.frequencies.iter().chain(long).all(|value| value.is_finite())
    }
}

/// An unknown key may change the mathematics, so it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RopeSettings {
    rope_type: String,
    rope_theta: f64,
    factor: Option<f64>,
    original_max_position_embeddings: f64,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    attention_factor: Option<f64>,
    mscale: Option<f64>,
    mscale_all_dim: Option<f64>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    truncate: Option<bool>,
    partial_rotary_factor: Option<f64>,
    short_factor: Option<Vec<f32>>,
    long_factor: Option<Vec<f32>>,
}

impl RopeSettings {
    /// `saved` is the content of `rope_parameters` or `rope_scaling`. The next two fill its gaps. `extras` are the
    /// family's.
    pub fn new(
        mut saved: Map<String, Value>,
        theta: &Value,
        context: usize,
        extras: &[&str],
    ) -> Result<Self, ConfigError> {
        saved.retain(|key, value| !value.is_null() && key != "finetuned");
        let old_name = saved.remove("type").unwrap_or("default".into());
        let name = saved.entry("rope_type").or_insert(old_name);
        let mut types = TYPES.iter().chain(extras.iter().filter(|&&extra| extra != PARTIAL)).copied();
        let supported = types.clone();
        if !types.any(|known| name == known) {
            return Err(ConfigError::unsupported("RoPE type", super::shown(name), supported));
        }
        let may_be_partial = name == PROPORTIONAL || extras.contains(&PARTIAL);
        let is_taken = |share: f64| share == 1.0 || may_be_partial && (0.0..1.0).contains(&share);
        if let Some(share) = saved.get(PARTIAL).filter(|share| !share.as_f64().is_some_and(is_taken)) {
            return Err(ConfigError::setting(PARTIAL, share));
        }
        saved.entry("rope_theta").or_insert(theta.clone());
        saved.entry("original_max_position_embeddings").or_insert(context.into());
        typed(&saved.into())
    }

    /// YaRN is turned on by adding its settings, and `max_position_embeddings` is often left as it was.
    pub fn extended_context(&self) -> usize {
        let factor = self.factor.filter(|_| self.rope_type == "yarn");
        factor.map_or(0, |factor| (factor * self.original_max_position_embeddings) as usize)
    }

    pub fn rope(&self, head_dim: usize, context: usize) -> Result<Rope, ConfigError> {
        let need = |name: &str, value: Option<f64>| {
            let problem = || format!("RoPE of type {} needs a positive {name}", self.rope_type);
            value.filter(|value| *value > 0.0).ok_or_else(|| ConfigError::Inconsistent(problem()))
        };
        let theta = need("rope_theta", Some(self.rope_theta))?;
        let turned = (self.partial_rotary_factor.unwrap_or(1.0) * head_dim as f64) as usize;
        let (still_pairs, head_dim) =
            if self.rope_type == PROPORTIONAL { (0, head_dim) } else { ((head_dim - turned) / 2, turned) };
        // Rounded to f32 where transformers rounds, since a far position magnifies the last bit.
        let plain = |pair: usize| 1.0 / theta.powf(f64::from((2 * pair) as f32 / head_dim as f32)) as f32;
        // `kept` is the share of a pair's frequency that stays as it is. The rest is slowed by `factor`.
        let blend = |factor: f64, magnitude: f64, kept: &dyn Fn(usize) -> f64| {
            let frequency = |pair| {
                let kept = kept(pair).clamp(0.0, 1.0);
                (f64::from(plain(pair)) * (kept + (1.0 - kept) / factor)) as f32
            };
            let frequencies = (0..head_dim / 2).map(frequency).collect();
            Rope { frequencies, magnitude: magnitude as f32, still_pairs, long: None }
        };
        let original = need("original_max_position_embeddings", Some(self.original_max_position_embeddings))?;
        Ok(match self.rope_type.as_str() {
            "linear" => blend(need("factor", self.factor)?, 1.0, &|_| 0.0),
            "llama3" => {
                let low = need("low_freq_factor", self.low_freq_factor)?;
                let high = need("high_freq_factor", self.high_freq_factor)?;
                let turns = |pair| original * f64::from(plain(pair)) / TAU;
                blend(need("factor", self.factor)?, 1.0, &|pair| (turns(pair) - low) / (high - low))
            }
            "yarn" => {
                let factor = need("factor", self.factor.or(Some(context as f64 / original)))?;
                let (first, last) = self.yarn_ramp(head_dim as f64);
                blend(factor, self.yarn_magnitude(factor), &|pair| (last - pair as f64) / (last - first))
            }
            PROPORTIONAL => {
                let mut rope = blend(need("factor", self.factor.or(Some(1.0)))?, 1.0, &|_| 0.0);
                rope.frequencies[turned / 2..].fill(0.0);
                rope
            }
            LONG => self.long_rope(blend(1.0, 1.0, &|_| 1.0), context)?,
            _ => blend(1.0, 1.0, &|_| 1.0),
        })
    }

    fn long_rope(&self, plain: Rope, context: usize) -> Result<Rope, ConfigError> {
        let (pairs, original) = (plain.frequencies.len(), self.original_max_position_embeddings);
        let slowed = |name: &str, factors: &Option<Vec<f32>>| {
            let problem =
                || ConfigError::Inconsistent(format!("RoPE of type {LONG} needs {pairs} numbers in {name}"));
            let factors = factors.as_ref().filter(|factors| factors.len() == pairs).ok_or_else(problem)?;
            Ok::<_, ConfigError>(
                plain.frequencies.iter().zip(factors).map(|(plain, factor)| plain / factor).collect(),
            )
        };
        let stretch = self.factor.unwrap_or(context as f64 / original).max(1.0);
        Ok(Rope {
            frequencies: slowed("short_factor", &self.short_factor)?,
            long: Some(LongRope {
                beyond: original as usize,
                frequencies: slowed("long_factor", &self.long_factor)?,
            }),
            magnitude: self.attention_factor.unwrap_or((1.0 + stretch.log(original)).sqrt()) as f32,
            still_pairs: plain.still_pairs,
        })
    }

    /// The pairs between which frequencies go from unchanged to fully slowed.
    fn yarn_ramp(&self, head_dim: f64) -> (f64, f64) {
        let pair_that_turns = |times: f64| {
            head_dim / 2.0 * (self.original_max_position_embeddings / (times * TAU)).log(self.rope_theta)
        };
        let mut first = pair_that_turns(nonzero(self.beta_fast).unwrap_or(32.0));
        let mut last = pair_that_turns(nonzero(self.beta_slow).unwrap_or(1.0));
        if self.truncate != Some(false) {
            (first, last) = (first.floor(), last.ceil());
        }
        let (first, last) = (first.max(0.0), last.min(head_dim - 1.0));
        (first, if first == last { last + 0.001 } else { last })
    }

    fn yarn_magnitude(&self, factor: f64) -> f64 {
        let gain = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
        self.attention_factor.unwrap_or(match nonzero(self.mscale).zip(nonzero(self.mscale_all_dim)) {
            Some((rotated, all)) => gain(rotated) / gain(all),
            None => gain(1.0),
        })
    }
}

/// transformers takes a zero in these settings for their absence.
fn nonzero(value: Option<f64>) -> Option<f64> {
    value.filter(|value| *value != 0.0)
}
