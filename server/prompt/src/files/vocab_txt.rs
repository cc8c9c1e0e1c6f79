//! Makes a tokenizer.json of the list of tokens that older BERT models come with.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use tokenizers::AddedToken;

use super::sources::{listed_tokens, token_text};

const SPECIAL_TOKENS: [(&str, &str); 5] = [
    ("unk_token", "[UNK]"),
    ("cls_token", "[CLS]"),
    ("sep_token", "[SEP]"),
    ("pad_token", "[PAD]"),
    ("mask_token", "[MASK]"),
];
/// Others read the same file, and split text into words in their own ways.
const CLASSES: [&str; 2] = ["BertTokenizer", "DistilBertTokenizer"];

/// `config` is tokenizer_config.json, and `added` is added_tokens.json.
pub fn tokenizer_json(vocab: &str, config: &Value, added: &Value) -> Result<String, String> {
    let class = config["tokenizer_class"].as_str().unwrap_or(CLASSES[0]);
    if !CLASSES.contains(&class.trim_end_matches("Fast")) {
        return Err(format!("it is for a `{class}`; save the model's fast tokenizer, as tokenizer.json"));
    }
    let ids: Map<String, Value> =
        vocab.lines().zip(0..).map(|(token, id)| (token.into(), json!(id))).collect();
    let specials = SPECIAL_TOKENS.map(|(name, usual)| token_text(&config[name]).unwrap_or(usual));
    let numbered =
        |text: &str| ids.get(text).map(|id| json!([text, id])).ok_or(format!("it has no token {text}"));
    let [unknown, first, separator, ..] = specials;
    let known = specials
        .into_iter()
        .chain(listed_tokens(config))
        .filter_map(|text| Some((ids.get(text)?.as_u64()?, json!(AddedToken::from(text, true)))));
    let older = added.as_object().into_iter().flatten().filter_map(|(text, id)| {
        Some((
            id.as_u64()?,
            json!(AddedToken::from(text, listed_tokens(config).any(|special| special == text))),
        ))
    });
    let described = config["added_tokens_decoder"].as_object().into_iter().flatten();
    let described =
        described.filter_map(|(id, token)| Some((id.parse().ok()?, token.as_object()?.clone().into())));
    // A later source says more of a token.
    let mut added_tokens = BTreeMap::<u64, Value>::from_iter(known.chain(older).chain(described));
    added_tokens.iter_mut().for_each(|(id, token)| token["id"] = json!(id));
    let tokenizer = json!({
        "added_tokens": Vec::from_iter(added_tokens.values()),
        "normalizer": {
            "type": "BertNormalizer", "clean_text": true, "strip_accents": config["strip_accents"],
            "handle_chinese_chars": config["tokenize_chinese_chars"] != false,
            "lowercase": config["do_lower_case"] != false,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": numbered(first)?, "sep": numbered(separator)?},
        "model": {
            "type": "WordPiece", "unk_token": unknown, "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": ids,
        },
    });
    Ok(tokenizer.to_string())
}
