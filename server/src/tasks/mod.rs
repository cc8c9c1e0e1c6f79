//! What the models can be asked to do. A task takes a typed request and gives a typed result, and knows no HTTP.

pub mod batch;
pub mod decide;
pub mod encode;
pub mod generate;
mod refusal;
mod see;
#[cfg(test)]
mod tests;
pub mod tokenize;

/// A text, as the caller gave it.
pub enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
}

impl Prompt {
    /// In bytes of text, or in ids.
    fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Tokens(ids) => ids.len(),
        }
    }
}
