//! A compiled grammar's progress through one answer.

use llguidance::{CancellationHandle, Matcher, toktrie::SimpleVob};

use super::watchdog::watched;
use crate::sample::GenerationError;

/// Each token of a forced run costs as much as the rest of the run, which other streams wait for.
const MAX_FORCED_RUN: usize = 16_384;

pub(super) struct Syntax {
    matcher: Matcher,
    /// The tokens that may come next, once they have been asked for.
    allowed: Option<SimpleVob>,
}

impl Clone for Syntax {
    fn clone(&self) -> Self {
        Self { matcher: self.matcher.deep_clone(), allowed: None }
    }
}

impl Syntax {
    pub fn new(matcher: Matcher) -> Self {
        Self { matcher: matcher.into_cancellable(), allowed: None }
    }

    pub fn check(&mut self) -> Result<(), GenerationError> {
        self.allowed().map(drop)
    }

    pub fn mask(&mut self, logits: &mut [f32]) -> Result<(), GenerationError> {
        let allowed = self.allowed()?;
        let words = allowed.as_slice().iter().chain(std::iter::repeat(&0));
        for (logits, word) in logits.chunks_mut(32).zip(words).filter(|(_, word)| **word != u32::MAX) {
            for (bit, logit) in logits.iter_mut().enumerate() {
                *logit = if word >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
            }
        }
        Ok(())
    }

    pub fn accept(&mut self, token: u32) -> Result<(), GenerationError> {
        self.allowed = None;
        watched(&mut self.matcher, |matcher| matcher.consume_token(token))
            .map_err(|error| self.failure(error))
    }

    pub fn forced_tokens(&mut self) -> Vec<u32> {
        let tokens = watched(&mut self.matcher, Matcher::compute_ff_tokens);
        if tokens.len() <= MAX_FORCED_RUN {
            return tokens;
        }
        self.allowed = None;
        self.matcher.cancellation_handle().inspect(CancellationHandle::cancel);
        Vec::new()
    }

    /// A failure is left for the next mask to report.
    pub fn is_done(&self) -> bool {
        self.matcher.is_stopped() && !self.matcher.is_error()
    }

    pub fn allowed(&mut self) -> Result<&SimpleVob, GenerationError> {
        let allowed = self.allowed.take().map_or_else(|| self.compute_allowed(), Ok)?;
        Ok(self.allowed.insert(allowed))
    }

    fn compute_allowed(&mut self) -> Result<SimpleVob, GenerationError> {
        // This stops a run that is too long. The mask reuses its work.
        self.forced_tokens();
        watched(&mut self.matcher, Matcher::compute_mask).map_err(|error| self.failure(error))
    }

    fn failure(&self, error: impl ToString) -> GenerationError {
        let too_slow =
            self.matcher.is_cancelled().then(|| "it forces too much text, or is too slow".to_owned());
        GenerationError::Grammar(too_slow.unwrap_or_else(|| error.to_string()))
    }
}
