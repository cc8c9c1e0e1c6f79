//! The container of a prompt pack: a header, then sections that are read in place.
//!
//! The header is the magic bytes, the version and each section's length. Numbers are little-endian `u32`s.

use std::ops::{Deref, Range};

pub const PACK_VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"TEALTEXT";
const SECTIONS: usize = Section::Merges as usize + 1;

#[derive(Clone, Copy)]
pub(crate) enum Section {
    /// JSON: the template, end tokens and sampling defaults. For an encoder, what goes around a pair of texts.
    Settings,
    /// JSON: the tokenizer's stages around its vocabulary.
    Stages,
    /// Every token's text, in id order.
    Text,
    /// Where each token starts in `Text`, and where the last one ends.
    TextStarts,
    /// One byte a token: see `Kind`.
    Kinds,
    /// Ids, sorted by their text.
    IdsByText,
    /// Sorted rows of character and id, for the tokens that are one character long.
    Characters,
    /// Where each left token's rows start in `Merges`, and where the last one's end.
    MergeStarts,
    /// Rows of right token, rank and merged token, sorted by left and then right token. For a unigram model,
    /// each token's score as an `f64`.
    Merges,
}

#[derive(Default)]
pub(crate) struct PackWriter([Vec<u8>; SECTIONS]);

impl PackWriter {
    pub fn bytes(&mut self, section: Section, bytes: impl Into<Vec<u8>>) {
        self.0[section as usize] = bytes.into();
    }

    pub fn numbers(&mut self, section: Section, numbers: impl IntoIterator<Item = u32>) {
        self.0[section as usize] = numbers.into_iter().flat_map(u32::to_le_bytes).collect();
    }

    pub fn finish(self) -> Vec<u8> {
        let mut pack = [MAGIC.as_slice(), &PACK_VERSION.to_le_bytes()].concat();
        pack.extend(self.0.iter().flat_map(|section| (section.len() as u32).to_le_bytes()));
        self.0.iter().for_each(|section| pack.extend_from_slice(section));
        pack
    }
}

pub(crate) struct Pack {
    bytes: Box<dyn Deref<Target = [u8]> + Send + Sync>,
    sections: [Range<usize>; SECTIONS],
}

impl Pack {
    /// Checks the header alone, so that no other page is touched. Readers treat every index as untrusted.
    pub fn new(bytes: impl Deref<Target = [u8]> + Send + Sync + 'static) -> Result<Self, String> {
        let numbers = bytes.strip_prefix(MAGIC).ok_or("it is not a prompt pack")?.as_chunks().0;
        let header: &[[u8; 4]; 1 + SECTIONS] = numbers.first_chunk().ok_or("its header is cut short")?;
        let [version, lengths @ ..] = header.map(u32::from_le_bytes);
        if version != PACK_VERSION {
            return Err(format!("it has format version {version}, and this build reads {PACK_VERSION}"));
        }
        let mut end = MAGIC.len() + size_of_val(header);
        let sections = lengths.map(|length| {
            end += length as usize;
            end - length as usize..end
        });
        if end != bytes.len() {
            return Err(format!("it has {} bytes, and its header says {end}", bytes.len()));
        }
        Ok(Self { bytes: Box::new(bytes), sections })
    }

    pub fn bytes(&self, section: Section) -> &[u8] {
        &self.bytes[self.sections[section as usize].clone()]
    }

    pub fn rows<const COLUMNS: usize>(&self, section: Section) -> &[[Number; COLUMNS]] {
        self.bytes(section).as_chunks().0.as_chunks().0
    }

    /// From entry `index` of a section of starts to the entry after it.
    pub fn span(&self, starts: Section, index: u32) -> Option<Range<usize>> {
        let [[start], [end]] = self.rows(starts).get(index as usize..)?.first_chunk()?;
        Some(number(start) as usize..number(end) as usize)
    }
}

pub(crate) type Number = [u8; 4];

pub(crate) fn number(bytes: &Number) -> u32 {
    u32::from_le_bytes(*bytes)
}
