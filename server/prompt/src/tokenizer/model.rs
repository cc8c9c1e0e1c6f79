//! The `model` of tokenizer.json: its vocabulary, and how it splits a word.

use std::collections::HashMap;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::words::{Method, Rules};

/// What a character that is in no token scores, below the rarest token.
const UNKNOWN_PENALTY: f64 = 10.0;

#[derive(Deserialize)]
pub(super) struct Model {
    /// Older files leave it out.
    #[serde(rename = "type")]
    kind: Option<String>,
    pub vocab: Vocab,
    pub merges: Option<Vec<Merge>>,
    unk_token: Option<String>,
    unk_id: Option<u32>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<usize>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
}

#[derive(Default)]
pub(super) struct Vocab {
    pub ids: HashMap<String, u32>,
    /// A unigram model's, by id.
    pub scores: Vec<f64>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Merge {
    Spaced(String),
    Pair(String, String),
}

impl Model {
    pub fn kind(&self) -> &str {
        self.kind.as_deref().unwrap_or(match self {
            Self { merges: Some(_), .. } => "BPE",
            Self { max_input_chars_per_word: Some(_), .. } => "WordPiece",
            _ if self.vocab.scores.is_empty() => "WordLevel",
            _ => "Unigram",
        })
    }

    pub fn method(&self) -> Result<Method, String> {
        let affixes = [&self.continuing_subword_prefix, &self.end_of_word_suffix];
        match self.kind() {
            "BPE" if affixes.into_iter().flatten().any(|affix| !affix.is_empty()) => {
                Err("continuing_subword_prefix and end_of_word_suffix are not supported".into())
            }
            "BPE" if self.merges.is_none() => Err("its model has no `merges`".into()),
            "BPE" => Ok(Method::Bpe),
            "WordPiece" => Ok(Method::WordPiece {
                prefix: self.continuing_subword_prefix.clone().unwrap_or("##".into()),
                longest_word: self.max_input_chars_per_word.unwrap_or(100),
            }),
            "Unigram" => {
                let rarest =
                    self.vocab.scores.iter().copied().reduce(f64::min).ok_or("its tokens have no scores")?;
                Ok(Method::Unigram { unknown_score: rarest - UNKNOWN_PENALTY })
            }
            "WordLevel" => Ok(Method::WholeWords),
            other => Err(format!(
                "its model is {other}, and only BPE, WordPiece, Unigram and WordLevel are supported"
            )),
        }
    }

    /// `id` knows the added tokens too.
    pub fn rules(&self, id: impl Fn(&str) -> Option<u32>) -> Result<Rules, String> {
        let byte_tokens = (0..=u8::MAX).map(|byte| self.vocab.ids.get(&format!("<{byte:#04X}>")).copied());
        Ok(Rules {
            whole_words_first: self.ignore_merges == Some(true),
            byte_tokens: if self.byte_fallback == Some(true) { byte_tokens.collect() } else { Vec::new() },
            unknown: self.unk_id.or_else(|| id(self.unk_token.as_deref()?)),
            fuse_unknown: self.fuse_unk == Some(true) || self.kind() == "Unigram",
            method: self.method()?,
        })
    }
}

/// It is read in one pass, since an untagged enum would first copy a quarter of a million tokens.
impl<'de> Deserialize<'de> for Vocab {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Vocab {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("tokens with their ids or their scores")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((text, id)) = entries.next_entry()? {
            self.ids.insert(text, id);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((text, score)) = entries.next_element()? {
            self.ids.insert(text, self.scores.len() as u32);
            self.scores.push(score);
        }
        Ok(self)
    }
}
