//! Reads tokenizer.json, and compiles it into the sections of a prompt pack.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokenizers::{
    AddedToken, Encoding, NormalizerWrapper, PostProcessor, PostProcessorWrapper, PreTokenizerWrapper, Token,
};

use super::decode::Spelling;
use super::guard::guarded;
use super::model::{Merge, Model};
use super::vocabulary::Kind;
use super::words::Rules;
use crate::files::pack::{PackWriter, Section};
use crate::reader::PairFrame;

/// Sixteen times Gemma's vocabulary, which is the largest in use.
const MAX_ID: u32 = 1 << 22;
const STAND_IN: u32 = u32::MAX;

/// For each pair of tokens, its rank and the token that it makes.
type Merges = BTreeMap<[u32; 2], [u32; 2]>;

/// All that a tokenizer needs beside its tables.
#[derive(Serialize, Deserialize)]
pub(super) struct Stages {
    pub normalizer: Option<NormalizerWrapper>,
    pub pre_tokenizer: Option<PreTokenizerWrapper>,
    pub added_tokens: Vec<AddedToken>,
    pub rules: Rules,
    pub spelling: Spelling,
    /// The tokens that the model wants before and after a text, such as a BOS.
    pub frame: [Vec<u32>; 2],
    pub longest_token_bytes: usize,
}

#[derive(Deserialize)]
pub(crate) struct TokenizerFile {
    #[serde(default)]
    added_tokens: Vec<NumberedToken>,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    post_processor: Option<PostProcessorWrapper>,
    #[serde(default)]
    decoder: Value,
    model: Model,
}

#[derive(Deserialize)]
struct NumberedToken {
    id: u32,
    #[serde(flatten)]
    token: AddedToken,
}

impl TokenizerFile {
    /// A language model's. `specials` are the tokens that the model's other files call special.
    pub fn parse(json: &str, specials: &[&str]) -> Result<Self, String> {
        let mut file = Self::parse_any(json)?;
        if file.model.kind() != "BPE" {
            return Err(format!("its model is {}, and only BPE is supported", file.model.kind()));
        }
        for &text in specials {
            if let Some(added) = file.added_tokens.iter_mut().find(|added| added.token.content == text) {
                added.token.special = true;
            } else if let Some(&id) = file.model.vocab.ids.get(text) {
                file.added_tokens.push(NumberedToken { id, token: AddedToken::from(text, true) });
            }
        }
        Ok(file)
    }

    /// An encoder's, whose tokens are never turned back into text.
    pub fn parse_for_encoder(json: &str) -> Result<Self, String> {
        Ok(Self { decoder: json!({"decoders": []}), ..Self::parse_any(json)? })
    }

    fn parse_any(json: &str) -> Result<Self, String> {
        let file: Self = guarded(|| Ok(serde_json::from_str(json)?)).map_err(|error| error.to_string())?;
        file.model.method()?;
        Ok(file)
    }

    pub fn id(&self, text: &str) -> Option<u32> {
        let added = self.added_tokens.iter().find(|added| added.token.content == text);
        added.map(|added| added.id).or_else(|| self.model.vocab.ids.get(text).copied())
    }

    pub fn write(&self, pack: &mut PackWriter) -> Result<(), String> {
        let tokens = self.tokens()?;
        write_tokens(&tokens, pack);
        match &self.model.vocab.scores[..] {
            [] => write_merges(&self.merges()?, tokens.len(), pack),
            scores => pack
                .bytes(Section::Merges, Vec::from_iter(scores.iter().flat_map(|score| score.to_le_bytes()))),
        }
        let stages = serde_json::to_string(&self.stages(&tokens)?).map_err(|error| error.to_string())?;
        pack.bytes(Section::Stages, stages);
        Ok(())
    }

    /// Each id's text and kind. An id that the file skips is empty.
    fn tokens(&self) -> Result<Vec<(&str, Kind)>, String> {
        let ids = self.model.vocab.ids.values().chain(self.added_tokens.iter().map(|added| &added.id));
        let last = *ids.max().ok_or("its vocabulary is empty")?;
        if last > MAX_ID {
            return Err(format!("it has token id {last}, and the limit is {MAX_ID}"));
        }
        let mut tokens = vec![("", Kind::Added); last as usize + 1];
        for (text, id) in &self.model.vocab.ids {
            tokens[*id as usize] = (text, Kind::Learned);
        }
        for NumberedToken { id, token } in &self.added_tokens {
            let slot = &mut tokens[*id as usize];
            if token.special {
                *slot = (&token.content, Kind::Special);
            } else if slot.0 != token.content {
                *slot = (&token.content, Kind::Added);
            }
        }
        Ok(tokens)
    }

    /// Merges that would spell a special token out of text are left out.
    fn merges(&self) -> Result<Merges, String> {
        let specials: HashSet<_> =
            self.added_tokens.iter().filter(|a| a.token.special).map(|a| a.id).collect();
        let id = |text: &str| {
            let id = self.model.vocab.ids.get(text).copied();
            id.ok_or_else(|| format!("a merge needs {text:?}, which is not in the vocabulary"))
        };
        let mut merges = BTreeMap::new();
        for (merge, rank) in self.model.merges.iter().flatten().zip(0..) {
            let (left, right) = match merge {
                Merge::Pair(left, right) => (left.as_str(), right.as_str()),
                Merge::Spaced(pair) if pair.starts_with("#version") => continue,
                Merge::Spaced(pair) => pair.split_once(' ').ok_or_else(|| format!("{pair:?} is no merge"))?,
            };
            let merged = id(&[left, right].concat())?;
            if !specials.contains(&merged) {
                merges.insert([id(left)?, id(right)?], [rank, merged]);
            }
        }
        Ok(merges)
    }

    fn stages(&self, tokens: &[(&str, Kind)]) -> Result<Stages, String> {
        let spelling = Spelling::of_decoder(&self.decoder)?;
        let lengths = tokens.iter().map(|(text, kind)| spelling.bytes(text, *kind).len());
        Ok(Stages {
            normalizer: self.normalizer.clone(),
            pre_tokenizer: self.pre_tokenizer.clone(),
            added_tokens: self.added_tokens.iter().map(|added| added.token.clone()).collect(),
            rules: self.model.rules(|text| self.id(text))?,
            frame: self.frame()?,
            longest_token_bytes: lengths.fold(1, usize::max),
            spelling,
        })
    }

    fn frame(&self) -> Result<[Vec<u32>; 2], String> {
        Ok(around_stand_ins(&self.processed(false)?))
    }

    /// Without `has_segments`, the model is given no segment ids.
    pub fn pair_frame(&self, has_segments: bool) -> Result<PairFrame, String> {
        let pair = self.processed(true)?;
        let parts: [Vec<u32>; 3] = around_stand_ins(&pair);
        let first_segment_ends =
            pair.get_type_ids().iter().skip(parts[0].len() + 1).position(|&segment| segment > 0);
        Ok(PairFrame { parts, first_segment_ends: first_segment_ends.filter(|_| has_segments) })
    }

    /// Shows the post-processor a stand-in token for each text.
    fn processed(&self, is_pair: bool) -> Result<Encoding, String> {
        let text = |segment| Encoding::from_tokens(vec![Token::new(STAND_IN, "x".into(), (0, 1))], segment);
        let (first, second) = (text(0), is_pair.then(|| text(1)));
        match &self.post_processor {
            Some(processor) => {
                guarded(|| processor.process(first, second, true)).map_err(|error| error.to_string())
            }
            None => Ok(Encoding::merge([first].into_iter().chain(second), false)),
        }
    }
}

fn around_stand_ins<const PARTS: usize>(processed: &Encoding) -> [Vec<u32>; PARTS] {
    let mut parts = processed.get_ids().split(|id| *id == STAND_IN);
    std::array::from_fn(|_| parts.next().unwrap_or_default().to_vec())
}

fn write_tokens(tokens: &[(&str, Kind)], pack: &mut PackWriter) {
    let texts = || tokens.iter().map(|(text, _)| *text);
    pack.bytes(Section::Text, texts().collect::<String>());
    pack.numbers(Section::TextStarts, starts(texts().map(str::len)));
    pack.bytes(Section::Kinds, Vec::from_iter(tokens.iter().map(|(_, kind)| *kind as u8)));

    let mut by_text: Vec<(&str, u32)> = texts().zip(0..).filter(|(text, _)| !text.is_empty()).collect();
    by_text.sort_unstable();
    pack.numbers(Section::IdsByText, by_text.iter().map(|(_, id)| *id));
    // UTF-8 sorts as code points do, so these rows are in order too.
    let characters = by_text.iter().filter(|(_, id)| tokens[*id as usize].1.is_mergeable());
    let characters = characters.filter_map(|(text, id)| Some([text.parse::<char>().ok()?.into(), *id]));
    pack.numbers(Section::Characters, characters.flatten());
}

fn write_merges(merges: &Merges, vocab_size: usize, pack: &mut PackWriter) {
    let mut counts = vec![0; vocab_size];
    for [left, _] in merges.keys() {
        counts[*left as usize] += 1;
    }
    pack.numbers(Section::MergeStarts, starts(counts));
    pack.numbers(Section::Merges, merges.iter().flat_map(|([_, right], [rank, id])| [*right, *rank, *id]));
}

/// Where each of several runs starts when they are laid end to end, and where the last one ends.
fn starts(lengths: impl IntoIterator<Item = usize>) -> impl Iterator<Item = u32> {
    std::iter::once(0).chain(lengths).scan(0, |end, length| {
        *end += length as u32;
        Some(*end)
    })
}
