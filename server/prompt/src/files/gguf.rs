//! Restates the text half of a GGUF file's metadata as the files that it was converted from.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::schemes::{PRE_TOKENIZERS, Scheme};
use crate::{LoadError, Sources};

const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;

/// A file has room for one end token of each kind, and often omits the one that ends a turn.
const END_TOKENS: [&str; 10] = [
    "<|im_end|>",
    "<|endoftext|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<end_of_turn>",
    "<eos>",
    "<|end|>",
    "<turn|>",
    "<|tool_response>",
];
/// Gemma 4's special tokens that the converter calls ordinary, so that llama.cpp prints them.
const SHOWN_TOKENS: [&str; 6] =
    ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", "<|\"|>"];

const SAMPLING_KEYS: [(&str, &str); 5] = [
    ("temp", "temperature"),
    ("top_k", "top_k"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("penalty_repeat", "repetition_penalty"),
];

struct Metadata<'a>(&'a Map<String, Value>);

struct Token<'a> {
    id: usize,
    text: &'a str,
    kind: i32,
}

/// tokenizer.json. Its tables borrow from the metadata, since they have hundreds of thousands of entries.
#[derive(Serialize)]
struct TokenizerJson<'a> {
    added_tokens: Vec<Value>,
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Value,
    decoder: Value,
    model: Bpe<'a>,
}

#[derive(Serialize)]
struct Bpe<'a> {
    vocab: HashMap<&'a str, usize>,
    merges: Vec<(&'a str, &'a str)>,
    unk_token: Option<&'a str>,
    byte_fallback: bool,
    ignore_merges: bool,
}

impl Sources {
    pub fn from_gguf(metadata: &Map<String, Value>) -> Result<Self, LoadError> {
        Metadata(metadata).sources().map_err(|why| LoadError::unusable("the GGUF file's tokenizer", why))
    }
}

impl<'a> Metadata<'a> {
    fn optional<T: Deserialize<'a>>(&self, key: &str) -> Result<Option<T>, String> {
        let value = self.0.get(&format!("tokenizer.{key}"));
        value.map(T::deserialize).transpose().map_err(|error| format!("tokenizer.{key}: {error}"))
    }

    fn required<T: Deserialize<'a>>(&self, key: &str) -> Result<T, String> {
        self.optional(key)?.ok_or_else(|| format!("it has no tokenizer.{key}"))
    }

    fn sources(&self) -> Result<Sources, String> {
        let (scheme, tokens) = (self.scheme()?, self.tokens()?);
        let mut tokenizer_config = Map::new();
        for (role, name) in [("bos", "bos"), ("eos", "eos"), ("unknown", "unk"), ("padding", "pad")] {
            let token = self.named(role, &tokens)?;
            tokenizer_config.extend(token.map(|token| (format!("{name}_token"), token.text.into())));
        }
        let mut templates = Vec::new();
        for (name, key) in [("default", "chat_template"), ("tool_use", "chat_template.tool_use")] {
            templates.extend(self.optional::<&str>(key)?.map(|text| json!({"name": name, "template": text})));
        }
        tokenizer_config.insert("chat_template".into(), templates.into());

        let mut ends = Vec::from_iter(tokens.iter().filter(|token| END_TOKENS.contains(&token.text)));
        ends.extend([self.named("eot", &tokens)?, self.named("eom", &tokens)?].into_iter().flatten());
        let mut generation_config = json!({"eos_token_id": Value::from_iter(ends.iter().map(|end| end.id))});
        for (key, name) in SAMPLING_KEYS {
            generation_config[name] = json!(self.0.get(&format!("general.sampling.{key}")));
        }
        Ok(Sources {
            tokenizer: serde_json::to_string(&self.tokenizer(scheme, &tokens)?).map_err(|e| e.to_string())?,
            tokenizer_config: Some(Value::from(tokenizer_config).to_string()),
            generation_config: Some(generation_config.to_string()),
            ..Sources::default()
        })
    }

    fn scheme(&self) -> Result<Scheme, String> {
        match self.required("ggml.model")? {
            "llama" => Ok(Scheme::SentencePiece),
            "gemma4" => Ok(Scheme::Gemma4),
            "gpt2" => {
                let name: &str = self.required("ggml.pre")?;
                let known = PRE_TOKENIZERS.iter().find(|(known, _)| *known == name);
                known.map(|(_, scheme)| *scheme).ok_or_else(|| {
                    let supported = PRE_TOKENIZERS.map(|(name, _)| name).join(", ");
                    format!("the pre-tokenizer `{name}` is not supported; supported: {supported}")
                })
            }
            other => Err(format!("the model `{other}` is not supported; supported: gpt2, llama, gemma4")),
        }
    }

    /// Leaves out the fillers that bring the list to the embedding's length.
    fn tokens(&self) -> Result<Vec<Token<'a>>, String> {
        let texts: Vec<&str> = self.required("ggml.tokens")?;
        let kinds: Vec<i32> = self.optional("ggml.token_type")?.unwrap_or_default();
        let tokens = texts.into_iter().enumerate().map(|(id, text)| {
            let kind = if END_TOKENS.contains(&text) || SHOWN_TOKENS.contains(&text) {
                Some(&CONTROL)
            } else {
                kinds.get(id)
            };
            Token { id, text, kind: *kind.unwrap_or(&NORMAL) }
        });
        Ok(tokens.filter(|token| token.kind != UNUSED && !token.text.is_empty()).collect())
    }

    fn named<'t>(&self, role: &str, tokens: &'t [Token<'a>]) -> Result<Option<&'t Token<'a>>, String> {
        let id = self.optional::<i64>(&format!("ggml.{role}_token_id"))?;
        Ok(id.and_then(|id| tokens.iter().find(|token| token.id as i64 == id)))
    }

    fn tokenizer(&self, scheme: Scheme, tokens: &[Token<'a>]) -> Result<TokenizerJson<'a>, String> {
        let is_pieces = matches!(scheme, Scheme::SentencePiece | Scheme::Gemma4);
        // An added token is plain text, which only in ASCII reads the same as a byte-level token.
        let is_learned = |token: &&Token| token.kind != USER_DEFINED || is_pieces || token.text.is_ascii();
        let vocab = tokens.iter().rev().filter(is_learned).map(|token| (token.text, token.id)).collect();
        let added = tokens.iter().filter(|token| matches!(token.kind, UNKNOWN | CONTROL | USER_DEFINED));
        let added_tokens = added.map(|token| {
            json!({
                "id": token.id, "content": token.text, "special": token.kind != USER_DEFINED,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            })
        });
        let merges = if scheme == Scheme::SentencePiece {
            self.merges_by_score(tokens, &vocab)?
        } else {
            self.listed_merges()?
        };
        let unk_token = self.named("unknown", tokens)?.map(|token| token.text);
        let [normalizer, pre_tokenizer, decoder] = scheme.stages(self.optional("ggml.add_space_prefix")?);
        Ok(TokenizerJson {
            added_tokens: added_tokens.collect(),
            normalizer,
            pre_tokenizer,
            post_processor: self.post_processor(scheme, tokens)?,
            decoder,
            model: Bpe {
                vocab,
                merges,
                unk_token,
                byte_fallback: is_pieces,
                ignore_merges: scheme == Scheme::Llama3,
            },
        })
    }

    fn listed_merges(&self) -> Result<Vec<(&'a str, &'a str)>, String> {
        let pair = |merge: &'a str| merge.split_once(' ').ok_or_else(|| format!("{merge:?} is no merge"));
        self.required::<Vec<&str>>("ggml.merges")?.into_iter().map(pair).collect()
    }

    /// SentencePiece joins the two neighbours that make the piece with the best score.
    fn merges_by_score(
        &self,
        tokens: &[Token<'a>],
        vocab: &HashMap<&str, usize>,
    ) -> Result<Vec<(&'a str, &'a str)>, String> {
        let scores: Vec<f32> = self.required("ggml.scores")?;
        let score = |token: &Token| scores.get(token.id).copied().unwrap_or(f32::MIN);
        let mut pieces = Vec::from_iter(tokens.iter().filter(|token| token.kind == NORMAL));
        pieces.sort_by(|a, b| score(b).total_cmp(&score(a)).then(b.text.len().cmp(&a.text.len())));
        let cuts = pieces
            .iter()
            .flat_map(|piece| piece.text.char_indices().rev().map(|(at, _)| piece.text.split_at(at)));
        Ok(cuts.filter(|(left, right)| vocab.contains_key(left) && vocab.contains_key(right)).collect())
    }

    /// Puts a BOS before a text and an EOS after it, if the file says so.
    fn post_processor(&self, scheme: Scheme, tokens: &[Token<'a>]) -> Result<Value, String> {
        let is_llama3 = scheme == Scheme::Llama3 && self.optional("ggml.pre")? != Some("smaug-bpe");
        let (mut pieces, mut special_tokens) =
            (vec![json!({"Sequence": {"id": "A", "type_id": 0}})], Map::new());
        for (role, by_default) in [("bos", is_llama3 || scheme == Scheme::SentencePiece), ("eos", false)] {
            let wanted = self.optional(&format!("ggml.add_{role}_token"))?.unwrap_or(by_default);
            if let Some(token) = self.named(role, tokens)?.filter(|_| wanted) {
                let at = if role == "bos" { 0 } else { pieces.len() };
                pieces.insert(at, json!({"SpecialToken": {"id": role, "type_id": 0}}));
                special_tokens
                    .insert(role.into(), json!({"id": role, "ids": [token.id], "tokens": [token.text]}));
            }
        }
        Ok(json!({
            "type": "TemplateProcessing", "single": pieces, "pair": pieces, "special_tokens": special_tokens,
        }))
    }
}
