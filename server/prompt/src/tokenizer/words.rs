//! Splits one word into tokens, over a mapped vocabulary.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokenizers::Token;
use tokenizers::models::bpe::BpeTrainer;

use super::vocabulary::Vocabulary;

#[derive(Serialize, Deserialize)]
pub(super) struct Rules {
    /// A word that is itself a token is never split, whatever the merges say.
    pub whole_words_first: bool,
    /// The token of each byte, for characters outside the vocabulary. Empty if there is no such fallback.
    pub byte_tokens: Vec<Option<u32>>,
    pub unknown: Option<u32>,
    /// A run of unknown characters becomes one token.
    pub fuse_unknown: bool,
    #[serde(default, skip_serializing_if = "Method::is_bpe")]
    pub method: Method,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Method {
    #[default]
    Bpe,
    /// A word of more characters than `longest_word` is unknown.
    WordPiece {
        prefix: String,
        longest_word: usize,
    },
    Unigram {
        unknown_score: f64,
    },
    WholeWords,
}

impl Method {
    fn is_bpe(&self) -> bool {
        matches!(self, Self::Bpe)
    }
}

pub(super) struct Words {
    pub vocabulary: Vocabulary,
    pub rules: Rules,
}

impl Words {
    fn encode(&self, word: &str) -> Vec<u32> {
        let ids = match &self.rules.method {
            Method::Bpe => Some(self.merged_pieces(word)),
            Method::Unigram { unknown_score } => Some(self.likeliest_pieces(word, *unknown_score)),
            Method::WordPiece { longest_word, .. } if word.chars().count() > *longest_word => None,
            Method::WordPiece { prefix, .. } => self.longest_pieces(word, prefix),
            Method::WholeWords => self.whole(word).map(|id| vec![id]),
        };
        ids.unwrap_or_else(|| Vec::from_iter(self.rules.unknown))
    }

    pub fn whole(&self, word: &str) -> Option<u32> {
        self.vocabulary.id(word).filter(|id| self.vocabulary.kind(*id).is_mergeable())
    }

    /// For a character that is in no token.
    pub fn push_unknown(&self, character: char, ids: &mut Vec<u32>) {
        let token = |byte| *self.rules.byte_tokens.get(usize::from(byte))?;
        if let Some(bytes) = character.encode_utf8(&mut [0; 4]).bytes().map(token).collect::<Option<Vec<_>>>()
        {
            ids.extend(bytes);
        } else if !(self.rules.fuse_unknown && ids.last() == self.rules.unknown.as_ref()) {
            ids.extend(self.rules.unknown);
        }
    }
}

/// Lets the `tokenizers` crate run its other stages around this one. Only ids are filled in.
impl tokenizers::Model for Words {
    type Trainer = BpeTrainer;

    fn tokenize(&self, word: &str) -> tokenizers::Result<Vec<Token>> {
        Ok(self.encode(word).into_iter().map(|id| Token::new(id, String::new(), (0, 0))).collect())
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        self.vocabulary.id(token)
    }

    fn id_to_token(&self, id: u32) -> Option<String> {
        Some(self.vocabulary.text(id).to_owned()).filter(|text| !text.is_empty())
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        (0..self.vocabulary.size() as u32).filter_map(|id| Some((self.id_to_token(id)?, id))).collect()
    }

    fn get_vocab_size(&self) -> usize {
        self.vocabulary.size()
    }

    fn save(&self, _: &Path, _: Option<&str>) -> tokenizers::Result<Vec<PathBuf>> {
        Err("a packed vocabulary is read-only".into())
    }

    fn get_trainer(&self) -> BpeTrainer {
        BpeTrainer::default()
    }
}
