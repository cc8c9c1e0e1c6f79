//! The tokenizers' stages that a GGUF file knows only by name.

use serde_json::{Value, json};

/// How text is cut before it is merged.
#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    Gpt2,
    SmolLm,
    Llama3,
    /// Llama 3's words, without its short cut past the merges.
    Cl100k,
    Qwen,
    /// Qwen's, with combining marks counted as letters.
    Qwen3_5,
    O200k,
    SentencePiece,
    /// SentencePiece's tokens, with a list of merges.
    Gemma4,
}

pub const PRE_TOKENIZERS: [(&str, Scheme); 14] = [
    ("gpt-2", Scheme::Gpt2),
    ("smollm", Scheme::SmolLm),
    ("llama-bpe", Scheme::Llama3),
    ("llama3", Scheme::Llama3),
    ("llama-v3", Scheme::Llama3),
    // What the converter calls SmolLM3's, which is Llama 3's without the BOS.
    ("smaug-bpe", Scheme::Llama3),
    // Granite 4's, and then Granite 3's.
    ("dbrx", Scheme::Cl100k),
    ("refact", Scheme::SmolLm),
    ("starcoder", Scheme::SmolLm),
    ("qwen2", Scheme::Qwen),
    ("deepseek-r1-qwen", Scheme::Qwen),
    ("qwen35", Scheme::Qwen3_5),
    ("lfm2", Scheme::Llama3),
    ("gpt-4o", Scheme::O200k),
];

impl Scheme {
    /// The normalizer, pre-tokenizer and decoder.
    pub fn stages(self, add_space_prefix: Option<bool>) -> [Value; 3] {
        let digits = json!({"type": "Digits", "individual_digits": true});
        match self {
            Self::Gpt2 => [Value::Null, byte_level(true), byte_level(true)],
            Self::SmolLm => [Value::Null, then_byte_level(digits, true), byte_level(true)],
            Self::Llama3 | Self::Cl100k => [Value::Null, words(r"\p{L}", r"\p{N}{1,3}"), byte_level(true)],
            Self::Qwen => [json!({"type": "NFC"}), words(r"\p{L}", r"\p{N}"), byte_level(true)],
            Self::Qwen3_5 => [json!({"type": "NFC"}), words(r"\p{L}\p{M}", r"\p{N}"), byte_level(true)],
            Self::O200k => [Value::Null, cased_words(), byte_level(true)],
            Self::Gemma4 => sentence_piece_stages(false),
            Self::SentencePiece => sentence_piece_stages(add_space_prefix.unwrap_or(true)),
        }
    }
}

fn byte_level(split_as_gpt2: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": split_as_gpt2})
}

fn then_byte_level(first: Value, split_as_gpt2: bool) -> Value {
    json!({"type": "Sequence", "pretokenizers": [first, byte_level(split_as_gpt2)]})
}

const CONTRACTION: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const BEFORE_WORD: &str = r"[^\r\n\p{L}\p{N}]?";

/// Llama 3 and Qwen differ only in their classes of `letters` and their pattern for `digits`.
fn words(letters: &str, digits: &str) -> Value {
    let word = if letters == r"\p{L}" { letters.into() } else { format!("[{letters}]") };
    split(&format!(r"{CONTRACTION}|{BEFORE_WORD}{word}+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*"))
}

/// A capital after a small letter begins a word.
fn cased_words() -> Value {
    let (upper, lower) = (r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]");
    let words =
        format!("{BEFORE_WORD}{upper}*{lower}+{CONTRACTION}?|{BEFORE_WORD}{upper}+{lower}*{CONTRACTION}?");
    split(&format!(r"{words}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*"))
}

/// Into these pieces, and runs of whitespace.
fn split(pieces: &str) -> Value {
    let pattern = json!({"Regex": format!(r"{pieces}|\s*[\r\n]+|\s+(?!\S)|\s+")});
    then_byte_level(
        json!({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false}),
        false,
    )
}

fn sentence_piece_stages(add_space_prefix: bool) -> [Value; 3] {
    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let mut normalizers = vec![replace(" ", "▁")];
    let mut decoders = vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
    if add_space_prefix {
        normalizers.push(json!({"type": "Prepend", "prepend": "▁"}));
        decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
    }
    let normalizer = json!({"type": "Sequence", "normalizers": normalizers});
    [normalizer, Value::Null, json!({"type": "Sequence", "decoders": decoders})]
}
