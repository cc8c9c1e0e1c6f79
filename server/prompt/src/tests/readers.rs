//! An encoder's tokens and their cutting, against the `tokenizers` crate on random vocabularies.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use tokenizers::{Encoding, TruncationParams};

use crate::files::pack::Pack;
use crate::{Reader, Reading, Sources};

const MAX_TOKENS: usize = 24;
const LETTERS: [char; 6] = ['a', 'b', 'c', 'é', '日', '#'];
const SPECIALS: [&str; 4] = ["[UNK]", "[CLS]", "[SEP]", "[PAD]"];

fn word(random: &mut StdRng, letters: &[char], longest: usize) -> String {
    (0..random.random_range(1..=longest)).map(|_| *letters.choose(random).unwrap()).collect()
}

/// Some of its letters are in no token.
fn text(random: &mut StdRng, most_words: usize) -> String {
    let letters = [&LETTERS[..], &LETTERS, &['B', 'z', '!']].concat();
    let words = (0..random.random_range(0..=most_words)).map(|_| match random.random_range(0..30) {
        0 => "[SEP]".into(),
        1 => "a".repeat(101),
        _ => word(random, &letters, 6),
    });
    Vec::from_iter(words).join(" ")
}

fn tokens(random: &mut StdRng, marker: &str) -> Vec<String> {
    let mut token = |index| [if index % 2 == 0 { marker } else { "" }, &word(random, &LETTERS, 3)].concat();
    let learned = BTreeSet::from_iter((0..150).map(&mut token));
    SPECIALS.map(String::from).into_iter().chain(learned).collect()
}

fn wordpiece(random: &mut StdRng) -> Sources {
    let folder = tempfile::tempdir().unwrap();
    let lines = format!("\u{feff}{}\r\n", tokens(random, "##").join("\r\n"));
    std::fs::write(folder.path().join("vocab.txt"), lines).unwrap();
    Sources::read_vocab(folder.path()).unwrap()
}

fn unigram(random: &mut StdRng) -> Sources {
    let mut file: Value = serde_json::from_str(&wordpiece(random).tokenizer).unwrap();
    // Whole scores make ties.
    let vocab = Vec::from_iter(
        tokens(random, "▁").into_iter().map(|token| json!([token, -random.random_range(1..6)])),
    );
    file["model"] = json!({"type": "Unigram", "unk_id": 0, "vocab": vocab});
    file["normalizer"] = Value::Null;
    file["pre_tokenizer"] = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"});
    file["post_processor"] = json!({"type": "RobertaProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2],
        "trim_offsets": true, "add_prefix_space": true});
    Sources { tokenizer: file.to_string(), ..Sources::default() }
}

fn both(sources: &Sources) -> (Reader, tokenizers::Tokenizer) {
    let mut oracle: tokenizers::Tokenizer = sources.tokenizer.parse().unwrap();
    oracle
        .with_truncation(Some(TruncationParams { max_length: MAX_TOKENS, ..TruncationParams::default() }))
        .unwrap();
    (Reader::new(Pack::new(sources.pack_for_encoder().unwrap()).unwrap(), MAX_TOKENS, false).unwrap(), oracle)
}

#[track_caller]
fn assert_same(Reading { input, truncated }: Reading, expected: &Encoding, texts: [&str; 2]) {
    let second_segment = expected.get_type_ids().iter().position(|&segment| segment == 1);
    let expected = (expected.get_ids(), second_segment, !expected.get_overflowing().is_empty());
    assert_eq!((&input.tokens[..], input.second_segment, truncated), expected, "{texts:?}");
}

#[test]
fn texts_and_pairs_are_split_and_cut_as_transformers_does() {
    let random = &mut StdRng::seed_from_u64(0);
    for make in [wordpiece, unigram, wordpiece, unigram] {
        let sources = make(random);
        let ((reader, oracle), whole) =
            (both(&sources), sources.tokenizer.parse::<tokenizers::Tokenizer>().unwrap());
        for most_words in [3, 8, 20].into_iter().cycle().take(150) {
            let (first, second) = (&*text(random, most_words), &*text(random, most_words));
            assert_same(reader.text("", first).unwrap(), &oracle.encode(first, true).unwrap(), [first, ""]);
            let pair = reader.pair(&reader.first_of_pairs(first).unwrap(), second, usize::MAX).unwrap();
            // Each is read whole, since this version stops early and may then mistake which is longer.
            let [one, other] = [first, second].map(|text| whole.encode(text, false).unwrap());
            assert_same(pair, &oracle.post_process(one, Some(other), true).unwrap(), [first, second]);
        }
        for gap in [0, 1300, 2600] {
            let long = &*(" ".repeat(gap) + &text(random, 9).repeat(200) + &" abc".repeat(999));
            assert_same(reader.text("", long).unwrap(), &oracle.encode(long, true).unwrap(), ["long", ""]);
        }
    }
}

#[test]
fn a_vocabulary_for_another_way_of_splitting_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("vocab.txt"), "[UNK]\n[CLS]\n").unwrap();
    let refusal = || Sources::read_vocab(folder.path()).unwrap_err().to_string();
    assert!(refusal().contains("no token [SEP]"));
    std::fs::write(
        folder.path().join("tokenizer_config.json"),
        r#"{"tokenizer_class": "BertJapaneseTokenizer"}"#,
    )
    .unwrap();
    assert!(refusal().contains("BertJapaneseTokenizer"));
}

#[test]
fn tokens_that_were_added_to_a_vocabulary_stay_whole() {
    let folder = tempfile::tempdir().unwrap();
    let described = json!({"6": tokenizers::AddedToken::from("<c>", false)});
    for (name, text) in [
        ("vocab.txt", "[UNK]\n[CLS]\n[SEP]\nx\n<a>\n".into()),
        ("added_tokens.json", json!({"<b>": 5}).to_string()),
        (
            "tokenizer_config.json",
            json!({"additional_special_tokens": ["<a>"], "added_tokens_decoder": described}).to_string(),
        ),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let (reader, _) = both(&Sources::read_vocab(folder.path()).unwrap());
    assert_eq!(reader.text("", "X <a><b> <c>").unwrap().input.tokens, [1, 3, 4, 5, 6, 2]);
}
