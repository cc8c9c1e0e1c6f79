//! SentencePiece's unigram model: the split of one word whose tokens' scores add up to the most.

use super::words::Words;

/// The best split of a word's beginning.
#[derive(Clone, Copy)]
struct Split {
    score: f64,
    /// Where its last piece starts.
    start: usize,
    /// `None` for a character that is in no token.
    id: Option<u32>,
}

impl Words {
    pub(super) fn likeliest_pieces(&self, word: &str, unknown_score: f64) -> Vec<u32> {
        let mut best: Vec<Option<Split>> = vec![None; word.len() + 1];
        for (start, character) in word.char_indices() {
            let before = best[start].map_or(0.0, |split| split.score);
            let mut offer = |length: usize, id: Option<u32>| {
                let score = before + id.map_or(unknown_score, |id| self.vocabulary.score(id));
                if best[start + length].is_none_or(|split| score > split.score) {
                    best[start + length] = Some(Split { score, start, id });
                }
            };
            let mut is_known = false;
            for (length, id) in self.vocabulary.prefixes("", &word.as_bytes()[start..]) {
                is_known |= length == character.len_utf8();
                offer(length, Some(id));
            }
            if !is_known {
                offer(character.len_utf8(), None);
            }
        }
        let pieces = Vec::from_iter(std::iter::successors(best[word.len()], |split| best[split.start]));
        let mut ids = Vec::with_capacity(pieces.len());
        for Split { start, id, .. } in pieces.into_iter().rev() {
            match id {
                Some(id) => ids.push(id),
                None => {
                    word[start..].chars().take(1).for_each(|character| self.push_unknown(character, &mut ids))
                }
            }
        }
        ids
    }
}
