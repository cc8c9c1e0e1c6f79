//! What holds an answer to its shape: a compiled grammar, its host's steering, or both.

mod syntax;
mod watchdog;

use llguidance::Matcher;
use llguidance::toktrie::SimpleVob;

use self::syntax::Syntax;
use super::GenerationError;

/// A panel alone reads twice the bytes of screening it, and on one thread. It is not tuned.
const FEW_PANELS_PART: usize = 8;

/// Follows an answer, and may dictate a part of it. What it dictates must fit the grammar, if there is one.
pub trait Steering: Send + Sync {
    /// The tokens that must come next. Usually there are none.
    fn dictated(&self) -> &[u32];

    fn accept(&mut self, token: u32);

    fn duplicate(&self) -> Box<dyn Steering>;
}

/// Cloning copies the position, so one compiled grammar serves many requests.
#[derive(Clone)]
pub struct Grammar {
    syntax: Option<Syntax>,
    steering: Option<Box<dyn Steering>>,
}

impl Clone for Box<dyn Steering> {
    fn clone(&self) -> Self {
        self.duplicate()
    }
}

impl Grammar {
    pub fn new(matcher: Matcher) -> Self {
        Self { syntax: Some(Syntax::new(matcher)), steering: None }
    }

    /// With no `grammar`, the answer is otherwise free.
    pub fn steered(grammar: Option<Self>, steering: impl Steering + 'static) -> Self {
        Self { syntax: grammar.and_then(|grammar| grammar.syntax), steering: Some(Box::new(steering)) }
    }

    /// Fails if no token can come next, or if finding out costs too much.
    pub fn check(&mut self) -> Result<(), GenerationError> {
        self.syntax.as_mut().map_or(Ok(()), Syntax::check)
    }

    /// Sets the logit of each token that cannot come next to minus infinity.
    pub(crate) fn mask(&mut self, logits: &mut [f32]) -> Result<(), GenerationError> {
        let Some(&dictated) = self.dictated().first() else {
            return self.syntax.as_mut().map_or(Ok(()), |syntax| syntax.mask(logits));
        };
        let others = logits.iter_mut().zip(0..).filter(|&(_, id)| id != dictated);
        others.for_each(|(logit, _)| *logit = f32::NEG_INFINITY);
        Ok(())
    }

    pub(crate) fn accept(&mut self, token: u32) -> Result<(), GenerationError> {
        self.steering.iter_mut().for_each(|steering| steering.accept(token));
        self.syntax.as_mut().map_or(Ok(()), |syntax| syntax.accept(token))
    }

    /// The next token, if there is no other. A failure is left for the next mask to report.
    pub(crate) fn only_token(&mut self) -> Option<u32> {
        if let Some(&dictated) = self.dictated().first() {
            return Some(dictated);
        }
        let allowed = self.syntax.as_mut()?.allowed().ok().filter(|allowed| allowed.num_set() == 1)?;
        allowed.first_bit_set().map(|token| token as u32)
    }

    /// Whether the tokens that may come next lie in so few panels that those are best computed one by one.
    pub(crate) fn allows_few(&mut self) -> bool {
        let is_few = |allowed: &SimpleVob| {
            let panels = allowed.as_slice();
            panels.iter().filter(|&&tokens| tokens != 0).count() <= panels.len() / FEW_PANELS_PART
        };
        !self.dictated().is_empty()
            || self.syntax.as_mut().is_some_and(|syntax| syntax.allowed().is_ok_and(is_few))
    }

    /// The tokens that must come next, whatever the model prefers.
    pub(crate) fn forced_tokens(&mut self) -> Vec<u32> {
        match self.dictated() {
            [] => self.syntax.as_mut().map(Syntax::forced_tokens).unwrap_or_default(),
            dictated => dictated.to_vec(),
        }
    }

    /// Whether the answer is complete and nothing may follow.
    pub(crate) fn is_done(&self) -> bool {
        self.syntax.as_ref().is_some_and(Syntax::is_done)
    }

    fn dictated(&self) -> &[u32] {
        self.steering.as_ref().map_or(&[], |steering| steering.dictated())
    }
}
