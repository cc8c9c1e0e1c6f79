//! Makes a tokenizer.json of the list of tokens that older BERT models come with.

use serde_json::{Map, Value, json};
use tokenizers::AddedToken;

const SPECIAL_TOKENS: [(&str, &str); 5] = [
    ("unk_token", "[UNK]"),
    ("cls_token", "[CLS]"),
    ("sep_token", "[SEP]"),
    ("pad_token", "[PAD]"),
    ("mask_token", "[MASK]"),
];
/// Others read the same file, and split text into words in their own ways.
const CLASSES: [&str; 2] = ["BertTokenizer", "DistilBertTokenizer"];

/// `config` is tokenizer_config.json.
pub fn tokenizer_json(vocab: &str, config: &Value) -> Result<String, String> {
    let class = config["tokenizer_class"].as_str().unwrap_or(CLASSES[0]);
    if !CLASSES.contains(&class.trim_end_matches("Fast")) {
        return Err(format!("it is for a `{class}`; save the model's fast tokenizer, as tokenizer.json"));
    }
    let ids: Map<String, Value> =
        vocab.lines().zip(0..).map(|(token, id)| (token.into(), json!(id))).collect();
    let mut added = config["added_tokens_decoder"].as_object().into_iter().flatten();
    if let Some((_, token)) =
        added.find(|(_, token)| token["content"].as_str().is_some_and(|text| !ids.contains_key(text)))
    {
        return Err(format!(
            "it lacks the added token {}; save the fast tokenizer, as tokenizer.json",
            token["content"]
        ));
    }
    let specials =
        SPECIAL_TOKENS.map(|(name, usual)| super::sources::token_text(&config[name]).unwrap_or(usual));
    let numbered =
        |text: &str| ids.get(text).map(|id| json!([text, id])).ok_or(format!("it has no token {text}"));
    let [unknown, first, separator, ..] = specials;
    let special = |text: &&str| {
        let mut token = json!(AddedToken::from(*text, true));
        token["id"] = ids.get(*text)?.clone();
        Some(token)
    };
    let tokenizer = json!({
        "added_tokens": Vec::from_iter(specials.iter().filter_map(special)),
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
