//! Turns a text or a pair of texts into an encoder's input, cut as transformers cuts it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use tealight_engine::{EncoderConfig, EncoderInput};

use crate::files::pack::{Pack, Section};
use crate::{LoadError, PromptError, Tokenizer};

/// A long text is read in a window, which doubles until it holds enough tokens.
const FIRST_WINDOW_BYTES_PER_TOKEN: usize = 8;
/// More tokens than the word that a window cuts can have.
const CUT_TOKENS: usize = 128;
/// What the tokenizer's stages take for each byte. Punctuation costs the most, since each mark is a word.
const WORKING_BYTES_PER_BYTE: usize = 600;

/// One encoder's way with text. Special-token text becomes that token, as it does in transformers.
pub struct Reader {
    tokenizer: Tokenizer,
    pair: PairFrame,
    max_tokens: usize,
    lowercase: bool,
}

/// An encoder's prompt pack has this for its settings.
#[derive(Serialize, Deserialize)]
pub(crate) struct PairFrame {
    /// The tokens before, between and after the two texts.
    pub parts: [Vec<u32>; 3],
    /// How many of those between them belong to the first segment, if the second text has a segment of its own.
    pub first_segment_ends: Option<usize>,
}

pub struct Reading {
    pub input: EncoderInput,
    /// Whether some of the text was left out.
    pub truncated: bool,
}

/// The beginning of a text, without special tokens.
pub struct Beginning {
    ids: Vec<u32>,
    is_whole: bool,
}

impl Reader {
    /// Maps a file that holds the bytes of [`Sources::pack_for_encoder`](crate::Sources::pack_for_encoder).
    pub fn open(path: &Path, config: &EncoderConfig) -> Result<Self, LoadError> {
        Self::new(crate::map(path)?, config.max_tokens, config.lowercase)
            .map_err(|why| LoadError::damaged(path, why))
    }

    pub(crate) fn new(pack: Pack, max_tokens: usize, lowercase: bool) -> tokenizers::Result<Self> {
        let pair = serde_json::from_slice(pack.bytes(Section::Settings))?;
        Ok(Self { tokenizer: Tokenizer::new(pack)?, pair, max_tokens, lowercase })
    }

    /// No more of a text than this is ever read.
    pub fn most_bytes(&self) -> usize {
        (128 * self.max_tokens).min((16 * self.max_tokens).max(64 << 10))
    }

    /// The most memory that reading a text of this size takes while it runs.
    pub fn working_bytes(&self, text_bytes: usize) -> usize {
        text_bytes.min(self.most_bytes()) * WORKING_BYTES_PER_BYTE
    }

    /// `prompt` goes before the text, and is tokenized with it.
    pub fn text(&self, prompt: &str, text: &str) -> Result<Reading, PromptError> {
        let read = &text[..text.ceil_char_boundary(self.most_bytes() + 1)];
        let Beginning { ids, is_whole } = self.beginning(&[prompt, read].concat(), self.max_tokens)?;
        Ok(self.framed(&ids, is_whole))
    }

    /// How many tokens of such an input come before the text's own.
    pub fn prompt_tokens(&self, prompt: &str) -> Result<usize, PromptError> {
        let own = self.beginning(prompt, self.max_tokens)?.ids.len();
        Ok(if prompt.is_empty() { 0 } else { self.tokenizer.frame()[0].len() + own })
    }

    /// `None` unless the ids are this tokenizer's, and begin and end with its special tokens.
    pub fn own_ids(&self, ids: &[u32]) -> Option<Reading> {
        let [before, after] = self.tokenizer.frame();
        let inner = ids
            .strip_prefix(&before[..])?
            .strip_suffix(&after[..])
            .filter(|inner| inner.len() < ids.len())?;
        inner.iter().all(|id| (*id as usize) < self.tokenizer.vocab_size()).then(|| self.framed(inner, true))
    }

    /// The first text of many pairs. It is read far, since which text is longer decides how a pair is cut.
    pub fn first_of_pairs(&self, text: &str) -> Result<Beginning, PromptError> {
        self.beginning(text, self.most_bytes())
    }

    /// No more than `second_limit` tokens of the second text count. Then the longer text loses tokens first.
    pub fn pair(&self, first: &Beginning, second: &str, second_limit: usize) -> Result<Reading, PromptError> {
        let second = self.beginning(second, self.max_tokens.max(first.ids.len()).min(second_limit))?;
        let [before, between, after] = &self.pair.parts;
        let room = self.max_tokens.saturating_sub(before.len() + between.len() + after.len());
        let kept = longest_first([first.ids.len(), second.ids.len().min(second_limit)], room);
        let tokens = [before, &first.ids[..kept[0]], between, &second.ids[..kept[1]], after].concat();
        let mut input = EncoderInput::new(tokens);
        input.second_segment = self.pair.first_segment_ends.map(|tokens| before.len() + kept[0] + tokens);
        let is_whole = first.is_whole && second.is_whole && kept == [first.ids.len(), second.ids.len()];
        Ok(Reading { input, truncated: !is_whole })
    }

    fn framed(&self, ids: &[u32], is_whole: bool) -> Reading {
        let [before, after] = self.tokenizer.frame();
        let kept = ids.len().min(self.max_tokens.saturating_sub(before.len() + after.len()));
        let input = EncoderInput::new([before, &ids[..kept], after].concat());
        Reading { input, truncated: !is_whole || kept < ids.len() }
    }

    /// All of the text's tokens, or more than `wanted` of them, unless [`Self::most_bytes`] hold fewer.
    fn beginning(&self, text: &str, wanted: usize) -> Result<Beginning, PromptError> {
        let mut window = (wanted + CUT_TOKENS) * FIRST_WINDOW_BYTES_PER_TOKEN;
        loop {
            let read = &text[..text.floor_char_boundary(window.min(self.most_bytes()))];
            let ids = match self.lowercase {
                true => self.tokenizer.encode(&read.to_lowercase(), false, usize::MAX)?,
                false => self.tokenizer.encode(read, false, usize::MAX)?,
            };
            let is_whole = read.len() == text.len();
            if is_whole || ids.len() > wanted + CUT_TOKENS || window >= self.most_bytes() {
                return Ok(Beginning { ids, is_whole });
            }
            window *= 2;
        }
    }
}

/// How much of two texts fits. If both must be cut, an odd token goes to the longer, and among equals to the second.
fn longest_first([first, second]: [usize; 2], room: usize) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    let longer = first.max(second).min(room - shorter);
    if first > second { [longer, shorter] } else { [shorter, longer] }
}
