//! The tokenizer, as llguidance needs to see it.

use llguidance::toktrie::{TokRxInfo, TokTrie, TokenizerEnv};

use crate::Tokenizer;

/// A longer run of forced text is cut into the longest tokens, which is far cheaper.
const MAX_EXACT_TOKENS: usize = 1024;

pub(super) struct GrammarVocabulary {
    trie: TokTrie,
    tokenizer: Tokenizer,
}

impl GrammarVocabulary {
    pub fn new(tokenizer: &Tokenizer, end_tokens: &[u32]) -> Result<Self, String> {
        let size = tokenizer.vocab_size() as u32;
        let ends: Vec<u32> = end_tokens.iter().copied().filter(|id| *id < size).collect();
        let first_end = *ends.first().ok_or("this model names no end token, so an answer could not end")?;
        let spell = |id| match tokenizer.token_bytes(id) {
            bytes if tokenizer.is_silent(id) || ends.contains(&id) => {
                [&[TokTrie::SPECIAL_TOKEN_MARKER], &bytes[..]].concat()
            }
            // This byte is in no UTF-8 text, and would be taken for the marker.
            bytes if bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER) => Vec::new(),
            bytes => bytes,
        };
        let trie = TokTrie::from(&TokRxInfo::new(size, first_end), &Vec::from_iter((0..size).map(spell)));
        Ok(Self { trie: trie.with_eos_tokens(&ends), tokenizer: tokenizer.clone() })
    }
}

impl TokenizerEnv for GrammarVocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// Forced text must come out byte for byte, so where the tokenizer would alter it (by normalising it,
    /// by adding a space, or by finding a special token that is no tag) the longest tokens are taken instead.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| {
            let ids = self.tokenizer.encode(text, false, MAX_EXACT_TOKENS).unwrap_or_default();
            let exact = self.trie.decode_raw(&ids) == text.as_bytes();
            if exact { ids } else { self.trie.greedy_tokenize(text.as_bytes()) }
        })
    }
}
