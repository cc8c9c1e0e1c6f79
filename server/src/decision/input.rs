//! An input that is rendered and tokenized once, however many questions follow it.

use std::sync::Arc;

use crate::loader::LoadedModel;
use crate::prompt::{Chat, Ending, Message, PromptError, Role};

/// Far more of the input's end than a question's first token could merge with.
const TAIL_BYTES: usize = 256;

/// A question's prompt is the first question's, with the ending changed. The change is found by putting both
/// questions after the input's tail alone.
pub struct Input {
    model: Arc<LoadedModel>,
    messages: Vec<Message>,
    tail: Vec<Message>,
    first: Vec<u32>,
    first_after_tail: Vec<u32>,
}

impl Input {
    pub fn new(
        model: Arc<LoadedModel>,
        messages: Vec<Message>,
        first_question: &str,
    ) -> Result<Self, PromptError> {
        let tail = Vec::from_iter(messages.last().filter(|last| last.role == Role::User).map(|last| {
            let start = last.content.floor_char_boundary(last.content.len().saturating_sub(TAIL_BYTES));
            Message::new(Role::User, &last.content[start..])
        }));
        let first = tokens(&model, &messages, first_question)?;
        let first_after_tail = tokens(&model, &tail, first_question).unwrap_or_default();
        Ok(Self { model, messages, tail, first, first_after_tail })
    }

    /// The prompt up to where the answer starts.
    pub fn prompt(&self, question: &str) -> Result<Vec<u32>, PromptError> {
        self.splice(question).map_or_else(|| tokens(&self.model, &self.messages, question), Ok)
    }

    /// None if the template treats the tail differently from the whole.
    fn splice(&self, question: &str) -> Option<Vec<u32>> {
        let after_tail = tokens(&self.model, &self.tail, question).ok()?;
        let shared = Some(shared_tokens(&after_tail, &self.first_after_tail)).filter(|shared| *shared > 0)?;
        Some([self.first.strip_suffix(&self.first_after_tail[shared..])?, &after_tail[shared..]].concat())
    }
}

pub fn shared_tokens(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(a, b)| a == b).count()
}

fn tokens(model: &LoadedModel, input: &[Message], question: &str) -> Result<Vec<u32>, PromptError> {
    let mut messages = input.to_vec();
    match messages.last_mut() {
        Some(last) if last.role == Role::User => last.content += &format!("\n\n{question}"),
        _ => messages.push(Message::new(Role::User, question)),
    }
    // Continuing an empty turn gets past the opening that a thinking model's template would add.
    messages.push(Message::new(Role::Assistant, ""));
    let template_kwargs = [("enable_thinking".to_owned(), false.into())].into_iter().collect();
    let chat = Chat { messages, template_kwargs, ending: Ending::Continue, ..Chat::default() };
    Ok(model.prompter.chat(&chat, model.engine.max_model_len())?.tokens)
}
