//! A row of logits in panels of 32, each of which may hold only upper bounds until it is needed.

use rand::Rng;
use tealight_kernels::PANEL_OUTPUTS;

use super::{penalties::Penalties, pick};
use crate::forward::Logits;

pub(super) struct Panels<'a> {
    logits: Logits<'a>,
    penalties: &'a Penalties,
    refined: Vec<bool>,
}

impl<'a> Panels<'a> {
    pub fn new(logits: Logits<'a>, penalties: &'a Penalties) -> Self {
        penalties.apply(0, logits.values);
        let refined = vec![false; logits.values.len().div_ceil(PANEL_OUTPUTS)];
        Self { logits, penalties, refined }
    }

    pub fn values(&mut self) -> &mut [f32] {
        self.logits.values
    }

    /// The greatest logit. No bound is above it afterwards.
    pub fn peak(&mut self) -> f32 {
        let set = self.logits.set;
        if self.logits.refiner.is_none() {
            return set.peak(self.logits.values);
        }
        let mut peaks = set.panel_peaks(self.logits.values);
        self.best_panel(&mut peaks, |_, logits| set.peak(logits))
            .map_or(f32::NEG_INFINITY, |panel| peaks[panel])
    }

    /// Draws a token with a chance in proportion to `exp((logit - peak) * sharpness)`.
    ///
    /// Each panel's weight is divided by a random exponential, and the greatest quotient wins in
    /// that same proportion. A panel that loses even with its bounds never has to be refined.
    pub fn race(&mut self, peak: f32, sharpness: f32, random: &mut impl Rng) -> Option<usize> {
        let set = self.logits.set;
        let mut bounds = set.panel_weights(self.logits.values, peak, sharpness);
        let mut random_bits = vec![0u32; bounds.len()];
        random.fill(&mut random_bits[..]);
        let uniform = |panel: usize| (f64::from(random_bits[panel]) + 0.5) / 2f64.powi(32);
        let exponential = |panel: usize| -(-uniform(panel)).ln_1p();
        // An exponential is never below its uniform, which gives a bound without the logarithm.
        for (panel, bound) in bounds.iter_mut().enumerate() {
            *bound /= uniform(panel) as f32;
        }
        let winner = self.best_panel(&mut bounds, |panel, logits| {
            set.panel_weights(logits, peak, sharpness)[0] / exponential(panel) as f32
        })?;
        let weights = self.logits.values.chunks_mut(PANEL_OUTPUTS).nth(winner)?;
        set.exponentiate(weights, peak, sharpness);
        Some(winner * PANEL_OUTPUTS + pick(weights, random.random())?)
    }

    /// The panel whose exact logits have the greatest `score`. `bounds` has an upper bound on each
    /// score, and gets the true ones that had to be found.
    fn best_panel(&mut self, bounds: &mut [f32], score: impl Fn(usize, &[f32]) -> f32) -> Option<usize> {
        loop {
            let greatest = Some(self.logits.set.peak(bounds)).filter(|&bound| bound > f32::NEG_INFINITY)?;
            let panel = bounds.iter().position(|&bound| bound == greatest)?;
            bounds[panel] = score(panel, self.exact(panel));
            if bounds[panel] >= greatest {
                return Some(panel);
            }
        }
    }

    fn exact(&mut self, panel: usize) -> &[f32] {
        let Logits { set, values, refiner, cap } = &mut self.logits;
        let values = values.chunks_mut(PANEL_OUTPUTS).nth(panel).expect("the panel is one of this row's");
        if let Some(refiner) = refiner.as_mut().filter(|_| !self.refined[panel]) {
            let logits = &mut [0.0; PANEL_OUTPUTS][..values.len()];
            refiner.refine(panel, logits);
            cap.iter().for_each(|&cap| set.soft_cap(cap, 0.0, logits));
            self.penalties.apply(panel * PANEL_OUTPUTS, logits);
            // Tokens that were ruled out stay so.
            for (bound, logit) in
                values.iter_mut().zip(logits).filter(|(bound, _)| **bound > f32::NEG_INFINITY)
            {
                *bound = *logit;
            }
            self.refined[panel] = true;
        }
        values
    }
}
