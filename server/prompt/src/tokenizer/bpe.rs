//! Byte-pair encoding of one word.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::words::Words;

/// A link in the chain of a word's tokens. A link that was merged away has no `next`.
struct Link {
    id: u32,
    previous: Option<usize>,
    next: Option<usize>,
}

impl Words {
    pub(super) fn merged_pieces(&self, word: &str) -> Vec<u32> {
        match self.rules.whole_words_first.then(|| self.whole(word)).flatten() {
            Some(id) => vec![id],
            None => self.merge(&self.characters(word)),
        }
    }

    fn characters(&self, word: &str) -> Vec<u32> {
        let mut ids = Vec::with_capacity(word.len());
        for character in word.chars() {
            match self.vocabulary.character(character) {
                Some(id) => ids.push(id),
                None => self.push_unknown(character, &mut ids),
            }
        }
        ids
    }

    /// Applies the lowest-ranked merge, leftmost first, until none is left. A heap keeps long words cheap,
    /// which matters because SentencePiece models treat a whole text as one word.
    fn merge(&self, ids: &[u32]) -> Vec<u32> {
        let link = |(at, &id): (usize, &u32)| Link {
            id,
            previous: at.checked_sub(1),
            next: Some(at + 1).filter(|next| *next < ids.len()),
        };
        let mut chain: Vec<Link> = ids.iter().enumerate().map(link).collect();
        let candidate = |chain: &[Link], left: usize| {
            let right = chain[left].next?;
            let merge = self.vocabulary.merge(chain[left].id, chain[right].id)?;
            Some(Reverse((merge.rank, left, right, merge.id)))
        };
        let mut queue: BinaryHeap<_> = (0..chain.len()).filter_map(|left| candidate(&chain, left)).collect();
        while let Some(best @ Reverse((_, left, right, id))) = queue.pop() {
            if candidate(&chain, left) != Some(best) {
                continue;
            }
            let next = chain[right].next.take();
            (chain[left].id, chain[left].next) = (id, next);
            if let Some(next) = next {
                chain[next].previous = Some(left);
            }
            let changed = [chain[left].previous, Some(left)];
            queue.extend(changed.into_iter().filter_map(|left| candidate(&chain, left?)));
        }
        std::iter::successors(chain.first(), |link| chain.get(link.next?)).map(|link| link.id).collect()
    }
}
