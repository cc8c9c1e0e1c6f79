//! The field in which completions and embeddings take one prompt or many.

use serde::Deserialize;
use utoipa::ToSchema;

use crate::request::Error;
use crate::request::limits;
use crate::tasks::Prompt;

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string, a list of token ids, or a list of either")]
pub enum Prompts {
    Text(String),
    Texts(Vec<String>),
    Tokens(Vec<u32>),
    TokenLists(Vec<Vec<u32>>),
}

impl Prompts {
    /// From one to `limit` prompts. `param` is the field's name.
    pub fn into_list(self, param: &str, limit: usize) -> Result<Vec<Prompt>, Error> {
        let prompts: Vec<Prompt> = match self {
            Self::Text(text) => vec![Prompt::Text(text)],
            Self::Texts(texts) => texts.into_iter().map(Prompt::Text).collect(),
            Self::Tokens(ids) => vec![Prompt::Tokens(ids)],
            Self::TokenLists(lists) => lists.into_iter().map(Prompt::Tokens).collect(),
        };
        limits::check_list(param, prompts.len(), limit)?;
        Ok(prompts)
    }
}
