//! An input that is rendered and tokenized once, however many questions follow it.

use std::sync::Arc;

use crate::models::LanguageModel;
use tealight_prompt::{Chat, ChatPrompt, Ending, Grid, Image, Message, PromptError, Reasoning, Role};

/// Far more of the input's end than a question's first token could merge with.
const TAIL_BYTES: usize = 256;

/// What the questions are about.
pub struct Conversation {
    pub messages: Vec<Message>,
    pub images: Vec<Image>,
    pub grids: Vec<Grid>,
}

/// A question's prompt is the first question's, with the ending changed. The change is found by putting both
/// questions after the input's tail alone.
pub struct Input {
    model: Arc<LanguageModel>,
    whole: Conversation,
    tail: Conversation,
    /// The numbers of the images, as the prompts show them.
    pub images: Vec<usize>,
    first: Vec<u32>,
    first_after_tail: Vec<u32>,
}

impl Input {
    pub fn new(
        model: Arc<LanguageModel>,
        whole: Conversation,
        first_question: &str,
    ) -> Result<Self, PromptError> {
        let last_user = whole.messages.last().filter(|last| last.role == Role::User);
        let tail = Conversation::of_text(Vec::from_iter(last_user.map(tail_of)));
        let ChatPrompt { tokens: first, images, .. } = whole.asking(&model, first_question)?;
        let first_after_tail =
            tail.asking(&model, first_question).map(|prompt| prompt.tokens).unwrap_or_default();
        Ok(Self { model, whole, tail, images, first, first_after_tail })
    }

    /// The prompt up to where the answer starts.
    pub fn prompt(&self, question: &str) -> Result<Vec<u32>, PromptError> {
        self.splice(question).map_or_else(|| Ok(self.whole.asking(&self.model, question)?.tokens), Ok)
    }

    /// None if the template treats the tail differently from the whole.
    fn splice(&self, question: &str) -> Option<Vec<u32>> {
        let after_tail = self.tail.asking(&self.model, question).ok()?.tokens;
        let shared = shared_tokens(&after_tail, &self.first_after_tail);
        if shared == 0 {
            return None;
        }
        let before_question = self.first.strip_suffix(&self.first_after_tail[shared..])?;
        Some([before_question, &after_tail[shared..]].concat())
    }
}

fn tail_of(Message { role, content, .. }: &Message) -> Message {
    let start = content.floor_char_boundary(content.len().saturating_sub(TAIL_BYTES));
    Message::new(*role, &content[start..])
}

pub fn shared_tokens(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(a, b)| a == b).count()
}

impl Conversation {
    pub fn of_text(messages: Vec<Message>) -> Self {
        Self { messages, images: Vec::new(), grids: Vec::new() }
    }

    fn asking(&self, model: &LanguageModel, question: &str) -> Result<ChatPrompt, PromptError> {
        let mut messages = self.messages.clone();
        match messages.last_mut() {
            Some(last) if last.role == Role::User => last.content += &format!("\n\n{question}"),
            _ => messages.push(Message::new(Role::User, question)),
        }
        // Continuing an empty turn gets past the opening that a thinking model's template would add.
        messages.push(Message::new(Role::Assistant, ""));
        let (images, reasoning) = (self.images.clone(), Reasoning::of_budget(0));
        let chat = Chat { messages, images, reasoning, ending: Ending::Continue, ..Chat::default() };
        model.prompter.chat_with_images(&chat, &self.grids, model.engine.max_model_len())
    }
}
