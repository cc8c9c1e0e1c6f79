//! Ends an answer's reasoning when its tokens are spent.

use tealight_engine::Steering;

use super::ReplyParser;
use crate::{Detokenizer, PromptError, Tokenizer};

/// Half of a token cap is kept for the answer, up to this many tokens.
const ANSWER_ROOM: usize = 512;
/// Under a cap this small, closing a thought would take much of the room that it is meant to leave.
const TINY_CAP: usize = 16;

/// Follows one answer inside the engine, and writes the closing tag for the model.
#[derive(Clone)]
pub struct ThinkingBudget {
    parser: ReplyParser,
    detokenizer: Detokenizer,
    tokens_left: usize,
    closing: Vec<u32>,
    /// How much of `closing` has been written, once that has begun.
    written: Option<usize>,
}

impl ThinkingBudget {
    pub(crate) fn new(
        tokens: usize,
        parser: ReplyParser,
        tokenizer: &Tokenizer,
    ) -> Result<Self, PromptError> {
        let closing = tokenizer.encode(&format!("\n{}", parser.tags.close()), false, usize::MAX)?;
        Ok(Self { parser, detokenizer: tokenizer.detokenizer(), tokens_left: tokens, closing, written: None })
    }

    /// Lowers the budget until an answer fits beside it in `max_tokens`.
    pub fn leaving_room(mut self, max_tokens: usize) -> Self {
        if max_tokens > TINY_CAP {
            self.tokens_left = self.tokens_left.min(max_tokens - ANSWER_ROOM.min(max_tokens / 2));
        }
        self
    }

    /// A character that has begun is finished first.
    fn is_spent(&self) -> bool {
        self.tokens_left <= self.closing.len() && self.parser.is_reasoning() && self.detokenizer.is_whole()
    }

    fn closing_position(&self) -> Option<usize> {
        self.written.or(self.is_spent().then_some(0))
    }
}

impl Steering for ThinkingBudget {
    fn dictated(&self) -> &[u32] {
        self.closing_position().and_then(|written| self.closing.get(written..)).unwrap_or_default()
    }

    fn accept(&mut self, token: u32) {
        self.written = self.closing_position().map(|written| written + 1);
        self.tokens_left = self.tokens_left.saturating_sub(1);
        if self.written.is_none() && self.parser.may_reason() {
            self.parser.push(&self.detokenizer.push(token));
        }
    }

    fn duplicate(&self) -> Box<dyn Steering> {
        Box::new(self.clone())
    }
}
