//! A grammar's progress through one answer.

use llguidance::Matcher;

use crate::request::GenerationError;

/// Cloning copies the position, so one compiled grammar serves many requests.
pub struct Grammar(Matcher);

impl Clone for Grammar {
    fn clone(&self) -> Self {
        Self(self.0.deep_clone())
    }
}

impl Grammar {
    pub fn new(matcher: Matcher) -> Self {
        Self(matcher)
    }

    /// Sets the logit of each token that cannot come next to minus infinity.
    pub(crate) fn mask(&mut self, logits: &mut [f32]) -> Result<(), GenerationError> {
        let allowed = self.0.compute_mask().map_err(|error| GenerationError::Grammar(error.to_string()))?;
        let words = allowed.as_slice().iter().chain(std::iter::repeat(&0));
        for (logits, word) in logits.chunks_mut(32).zip(words).filter(|(_, word)| **word != u32::MAX) {
            for (bit, logit) in logits.iter_mut().enumerate() {
                *logit = if word >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
            }
        }
        Ok(())
    }

    pub(crate) fn accept(&mut self, token: u32) -> Result<(), GenerationError> {
        self.0.consume_token(token).map_err(|error| GenerationError::Grammar(error.to_string()))
    }

    /// The tokens that must come next, whatever the model prefers.
    pub(crate) fn forced_tokens(&mut self) -> Vec<u32> {
        self.0.compute_ff_tokens()
    }

    /// Whether the answer is complete and nothing may follow. A failure is left for the next mask to report.
    pub(crate) fn is_done(&self) -> bool {
        self.0.is_stopped() && !self.0.is_error()
    }
}
