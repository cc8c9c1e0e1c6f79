//! Text to tokens and back.
//!
//! The `tokenizers` crate finds added tokens, normalises and splits into words. The vocabulary and the
//! merges are ours, and stay in the mapped pack: building that crate's tables would be most of a cold start.

mod bpe;
mod decode;
mod escape;
mod file;
mod guard;
mod model;
mod unigram;
mod vocabulary;
mod wordpiece;
mod words;

use std::borrow::Cow;
use std::sync::Arc;

use tokenizers::{
    AddedToken, AddedVocabulary, Model, NormalizerWrapper, OffsetType, PreTokenizer, PreTokenizerWrapper,
};

pub use self::decode::Detokenizer;
use self::decode::Spelling;
use self::escape::Escaper;
pub(crate) use self::escape::MARK;
use self::file::Stages;
pub(crate) use self::file::TokenizerFile;
use self::guard::guarded;
use self::vocabulary::{Kind, Vocabulary};
use self::words::Words;
use crate::chat::markup::TAGS;
use crate::files::pack::{Pack, Section};
use crate::{Part, PromptError};

/// A text up to this size is counted exactly even when it is too long.
const EXACT_COUNT_BYTES: usize = 64 * 1024;
/// A larger one is first counted a window at a time, so that the work stops near the limit.
const WINDOW_BYTES: usize = 8 * 1024;
/// More tokens than a cut between two windows adds.
const CUT_TOKENS: usize = 32;
/// The tokenizers crate's stages keep an alignment for each byte, and several allocations for each word.
const WORKING_BYTES_PER_BYTE: usize = 128;
const WORKING_BYTES_PER_TOKEN: usize = 500;

#[derive(Clone)]
pub struct Tokenizer(Arc<Parts>);

struct Parts {
    added: AddedVocabulary,
    added_tokens: Vec<AddedToken>,
    escaper: Escaper,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    words: Words,
    spelling: Spelling,
    frame: [Vec<u32>; 2],
    longest_token_bytes: usize,
}

/// Whether a text has been through [`Tokenizer::escape`].
#[derive(Clone, Copy, PartialEq)]
enum Marks {
    Absent,
    Present,
}

impl Tokenizer {
    pub(crate) fn new(pack: Pack) -> tokenizers::Result<Self> {
        let stages: Stages = guarded(|| Ok(serde_json::from_slice(pack.bytes(Section::Stages))?))?;
        let Stages { normalizer, pre_tokenizer, added_tokens, rules, spelling, frame, .. } = stages;
        let words = Words { vocabulary: Vocabulary(pack), rules };
        let mut added = AddedVocabulary::new();
        guarded(|| added.add_tokens(added_tokens.iter().cloned(), &words, normalizer.as_ref()))?;
        Ok(Self(Arc::new(Parts {
            added,
            escaper: Escaper::new(&added_tokens),
            added_tokens,
            normalizer,
            pre_tokenizer,
            words,
            spelling,
            frame,
            longest_token_bytes: stages.longest_token_bytes.max(1),
        })))
    }

    pub(crate) fn try_out(pack: Vec<u8>) -> tokenizers::Result<()> {
        Self::new(Pack::new(pack)?)?.encode("A café, 12\n", true, usize::MAX)?;
        Ok(())
    }

    /// Special-token text becomes that token. `add_special` adds what the model wants around a text, but
    /// no second BOS.
    pub fn encode(&self, text: &str, add_special: bool, limit: usize) -> Result<Vec<u32>, PromptError> {
        let ids = self.encode_within(text, Marks::Absent, limit)?;
        if !add_special {
            return Ok(ids);
        }
        let [before, after] = &self.0.frame;
        within([before, ids.strip_prefix(&before[..]).unwrap_or(&ids), after].concat(), limit)
    }

    /// Special-token text stays text.
    pub fn encode_plain(&self, text: &str, limit: usize) -> Result<Vec<u32>, PromptError> {
        self.check_size(text.len(), limit)?;
        self.encode_escaped(&self.escape(text), limit)
    }

    /// The most memory that encoding a text of this size takes while it runs.
    pub fn working_bytes(&self, text_bytes: usize, limit: usize) -> usize {
        if self.check_size(text_bytes, limit).is_err() {
            return 0;
        }
        let tokens = text_bytes.min(EXACT_COUNT_BYTES.max(limit));
        text_bytes * WORKING_BYTES_PER_BYTE + tokens * WORKING_BYTES_PER_TOKEN
    }

    /// Special tokens give their text, and unknown ids give none.
    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|id| self.token_bytes(*id)).collect();
        let unspaced = bytes.strip_prefix(b" ").filter(|_| self.adds_space());
        String::from_utf8_lossy(unspaced.unwrap_or(&bytes)).into_owned()
    }

    /// These may be only part of a character.
    pub fn token_bytes(&self, id: u32) -> Vec<u8> {
        let vocabulary = &self.0.words.vocabulary;
        self.0.spelling.bytes(vocabulary.text(id), vocabulary.kind(id))
    }

    pub fn longest_token_bytes(&self) -> usize {
        self.0.longest_token_bytes
    }

    pub fn vocab_size(&self) -> usize {
        self.0.words.vocabulary.size()
    }

    pub fn detokenizer(&self) -> Detokenizer {
        Detokenizer::new(self.clone())
    }

    /// Makes a caller's text safe to join to a template's, for [`Self::encode_escaped`].
    pub(crate) fn escape<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.0.escaper.escape(text, &self.0.added_tokens)
    }

    pub(crate) fn encode_escaped(&self, text: &str, limit: usize) -> Result<Vec<u32>, PromptError> {
        self.encode_within(text, Marks::Present, limit)
    }

    /// Refuses a text that would be too long even if it were made of the longest tokens.
    pub(crate) fn check_size(&self, bytes: usize, limit: usize) -> Result<(), PromptError> {
        at_least(bytes / self.0.longest_token_bytes, limit)
    }

    /// Whether an answer shows nothing for this token. Tags show, since the reply parser needs them.
    pub(crate) fn is_silent(&self, id: u32) -> bool {
        let vocabulary = &self.0.words.vocabulary;
        vocabulary.kind(id) == Kind::Special && !TAGS.contains(&vocabulary.text(id))
    }

    pub(crate) fn id(&self, token: &str) -> Option<u32> {
        self.0.words.vocabulary.id(token)
    }

    /// The tokens that the model wants before and after a text.
    pub(crate) fn frame(&self) -> &[Vec<u32>; 2] {
        &self.0.frame
    }

    pub(crate) fn adds_space(&self) -> bool {
        self.0.spelling.adds_space
    }

    fn encode_within(&self, text: &str, marks: Marks, limit: usize) -> Result<Vec<u32>, PromptError> {
        // A mark takes three bytes, and follows at least one.
        self.check_size(if marks == Marks::Present { text.len() / 4 } else { text.len() }, limit)?;
        if text.len() > EXACT_COUNT_BYTES.max(limit) {
            let (mut rest, mut tokens) = (text, 0);
            while !rest.is_empty() {
                let window;
                (window, rest) = rest.split_at(rest.floor_char_boundary(WINDOW_BYTES));
                tokens += self.run_stages(window, marks)?.len().saturating_sub(CUT_TOKENS);
                at_least(tokens, limit)?;
            }
        }
        within(self.run_stages(text, marks)?, limit)
    }

    fn run_stages(&self, text: &str, marks: Marks) -> Result<Vec<u32>, PromptError> {
        let Parts { added, normalizer, pre_tokenizer, words, .. } = &*self.0;
        let run = || {
            let mut runs = added.extract_and_normalize(normalizer.as_ref(), text);
            if marks == Marks::Present {
                runs.normalize(|run| {
                    escape::unescape(run);
                    Ok(())
                })?;
            }
            if let Some(pre_tokenizer) = pre_tokenizer {
                pre_tokenizer.pre_tokenize(&mut runs)?;
            }
            runs.tokenize(|word| words.tokenize(word.get()))?;
            runs.into_encoding(None, 0, OffsetType::None)
        };
        let failed = |error| Part::Messages.invalid(format!("the text cannot be tokenized: {error}"));
        Ok(guarded(run).map_err(failed)?.get_ids().to_vec())
    }
}

fn at_least(tokens: usize, limit: usize) -> Result<(), PromptError> {
    if tokens > limit { Err(PromptError::TooLong { limit, tokens, exact: false }) } else { Ok(()) }
}

fn within(ids: Vec<u32>, limit: usize) -> Result<Vec<u32>, PromptError> {
    if ids.len() > limit {
        Err(PromptError::TooLong { limit, tokens: ids.len(), exact: true })
    } else {
        Ok(ids)
    }
}
