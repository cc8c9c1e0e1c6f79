//! BERT's way with one word: the longest token that fits, again and again.

use super::words::Words;

impl Words {
    /// `None` if some part of the word is in no token. All pieces but the first are spelled with `prefix`.
    pub(super) fn longest_pieces(&self, word: &str, prefix: &str) -> Option<Vec<u32>> {
        let (mut rest, mut ids) = (word.as_bytes(), Vec::new());
        while !rest.is_empty() {
            let lead = if ids.is_empty() { "" } else { prefix };
            let (length, id) = self.vocabulary.prefixes(lead, rest).last()?;
            ids.push(id);
            rest = &rest[length..];
        }
        Some(ids)
    }
}
