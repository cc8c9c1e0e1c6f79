//! Look-ups in a prompt pack's tables, which are used where they are mapped.

use crate::files::pack::{Number, Pack, Section, number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Learned,
    /// Added beside the learned tokens, and matched before text is split into words.
    Added,
    /// An added token that controls the model, and is no part of any text.
    Special,
}

impl Kind {
    pub fn is_mergeable(self) -> bool {
        self == Self::Learned
    }
}

#[derive(Clone, Copy)]
pub(super) struct Merge {
    pub rank: u32,
    pub id: u32,
}

pub(super) struct Vocabulary(pub Pack);

impl Vocabulary {
    pub fn size(&self) -> usize {
        self.0.bytes(Section::Kinds).len()
    }

    pub fn kind(&self, id: u32) -> Kind {
        match self.0.bytes(Section::Kinds).get(id as usize) {
            Some(&kind) if kind == Kind::Learned as u8 => Kind::Learned,
            Some(&kind) if kind == Kind::Special as u8 => Kind::Special,
            _ => Kind::Added,
        }
    }

    /// The token as tokenizer.json spells it. An unknown id is empty.
    pub fn text(&self, id: u32) -> &str {
        str::from_utf8(self.text_bytes(id)).unwrap_or_default()
    }

    fn text_bytes(&self, id: u32) -> &[u8] {
        let span = self.0.span(Section::TextStarts, id);
        span.and_then(|span| self.0.bytes(Section::Text).get(span)).unwrap_or_default()
    }

    pub fn id(&self, text: &str) -> Option<u32> {
        let ids = self.0.rows(Section::IdsByText);
        let row = ids.binary_search_by_key(&text.as_bytes(), |[id]| self.text_bytes(number(id))).ok()?;
        Some(number(&ids[row][0]))
    }

    /// The learned tokens that spell `lead` and then a beginning of `text`, the shortest first, each with the length of
    /// that beginning.
    pub fn prefixes(&self, lead: &str, text: &[u8]) -> impl Iterator<Item = (usize, u32)> {
        let (mut ids, lead_len) = (self.0.rows::<1>(Section::IdsByText), lead.len());
        // Each byte narrows the sorted ids to those that go on with it.
        let narrowed = lead.bytes().chain(text.iter().copied()).enumerate().map_while(move |(at, byte)| {
            let byte_of = |[id]: &[Number; 1]| self.text_bytes(number(id)).get(at).copied();
            ids = &ids[ids.partition_point(|id| byte_of(id) < Some(byte))..];
            ids = &ids[..ids.partition_point(|id| byte_of(id) == Some(byte))];
            Some((at + 1, number(&ids.first()?[0])))
        });
        narrowed
            .filter(move |&(length, id)| {
                length > lead_len && self.text_bytes(id).len() == length && self.kind(id).is_mergeable()
            })
            .map(move |(length, id)| (length - lead_len, id))
    }

    /// In a unigram model.
    pub fn score(&self, id: u32) -> f64 {
        self.0
            .bytes(Section::Merges)
            .as_chunks()
            .0
            .get(id as usize)
            .map_or(f64::MIN, |bytes| f64::from_le_bytes(*bytes))
    }

    pub fn character(&self, character: char) -> Option<u32> {
        let rows = self.0.rows(Section::Characters);
        let row = rows.binary_search_by_key(&character.into(), |[character, _]| number(character)).ok()?;
        Some(number(&rows[row][1]))
    }

    pub fn merge(&self, left: u32, right: u32) -> Option<Merge> {
        let rows = self.0.rows(Section::Merges).get(self.0.span(Section::MergeStarts, left)?)?;
        let row = rows.binary_search_by_key(&right, |[right, _, _]| number(right)).ok()?;
        let [_, rank, id] = &rows[row];
        Some(Merge { rank: number(rank), id: number(id) })
    }
}
