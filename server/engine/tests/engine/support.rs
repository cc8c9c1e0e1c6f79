//! Tiny seeded models, and a reader of events.

use std::{collections::HashMap, ops::Range, path::Path};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;
pub use tealight_engine::WeightPrecision::{F32, Q4, Q6, Q8};
use tealight_engine::*;

pub const VOCAB: usize = 101;
pub const PRECISIONS: [WeightPrecision; 4] = [Q8, Q6, Q4, F32];

/// The sizes in which the test models differ. The committed packs were made from these models, so
/// they cannot change.
pub struct Sizes {
    hidden: usize,
    pub vocab: usize,
    tied_head: bool,
    heads: usize,
    layers: usize,
}

/// Every dimension is odd for the kernels.
pub const TINY: Sizes = Sizes { hidden: 40, vocab: VOCAB, tied_head: true, heads: 4, layers: 2 };
/// Its rows are whole groups, so its head is split.
pub const SPLIT: Sizes = Sizes { hidden: 64, vocab: 650, ..TINY };
/// Its split head has several groups to a row, and is not its embedding.
pub const UNTIED: Sizes = Sizes { hidden: 192, vocab: 650, tied_head: false, ..TINY };
/// Its heads are wide enough for keys and values in 8 bits.
pub const WIDE: Sizes = Sizes { hidden: 96, heads: 2, ..TINY };
/// Below 8 bits, its first and last layers are finer.
pub const DEEP: Sizes = Sizes { layers: 10, ..TINY };

impl Sizes {
    pub fn config_json(&self) -> String {
        json!({
            "model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": self.vocab,
            "hidden_size": self.hidden, "intermediate_size": 70, "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads, "num_key_value_heads": self.heads / 2,
            "max_position_embeddings": 512,
            "rms_norm_eps": 1e-5, "rope_theta": 10000.0, "tie_word_embeddings": self.tied_head,
        })
        .to_string()
    }

    pub fn config(&self) -> ModelConfig {
        ModelConfig::from_json(&self.config_json()).unwrap()
    }

    pub fn tensors(&self) -> Tensors {
        let Self { hidden, vocab, tied_head, .. } = *self;
        let layer: [(&str, &[usize]); 9] = [
            ("input_layernorm", &[hidden]),
            ("self_attn.q_proj", &[hidden, hidden]),
            ("self_attn.k_proj", &[hidden / 2, hidden]),
            ("self_attn.v_proj", &[hidden / 2, hidden]),
            ("self_attn.o_proj", &[hidden, hidden]),
            ("post_attention_layernorm", &[hidden]),
            ("mlp.gate_proj", &[70, hidden]),
            ("mlp.up_proj", &[70, hidden]),
            ("mlp.down_proj", &[hidden, 70]),
        ];
        let layers = (0..self.layers)
            .flat_map(|index| layer.map(|(name, shape)| (format!("model.layers.{index}.{name}"), shape)));
        let ends: [(String, &[usize]); 3] = [
            ("model.embed_tokens".into(), &[vocab, hidden]),
            ("model.norm".into(), &[hidden]),
            ("lm_head".into(), &[vocab, hidden]),
        ];
        let ends = ends.into_iter().filter(|(name, _)| !tied_head || name != "lm_head");
        let mut random = ChaCha8Rng::seed_from_u64(7);
        let tensors = layers.chain(ends).map(|(name, shape)| {
            let centre = if shape.len() == 1 { 1.0 } else { 0.0 };
            let values =
                (0..shape.iter().product()).map(|_| centre + (random.random::<f32>() - 0.5) / 2.0).collect();
            (format!("{name}.weight"), (shape.to_vec(), values))
        });
        Tensors(tensors.collect())
    }

    pub fn packed(&self, precision: WeightPrecision) -> Vec<u8> {
        packed(&self.config(), &self.tensors(), precision).unwrap()
    }

    pub fn engine(&self, precision: WeightPrecision, options: EngineOptions) -> Engine {
        Engine::start(open(&self.packed(precision)).unwrap(), options).unwrap()
    }
}

pub fn packed(
    config: &ModelConfig,
    weights: &dyn Weights,
    precision: WeightPrecision,
) -> Result<Vec<u8>, PackError> {
    let mut bytes = Vec::new();
    Design::Language(config.clone())
        .pack(weights, &Rounding::new(precision), &mut bytes, &|_| {})
        .map(|()| bytes)
}

/// Each tensor's shape and values.
pub struct Tensors(pub HashMap<String, (Vec<usize>, Vec<f32>)>);

impl Weights for Tensors {
    fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.0.get(name).map(|(shape, _)| shape.clone())
    }

    fn rows(&self, name: &str, rows: Range<usize>) -> Result<Vec<f32>, PackError> {
        let (shape, values) = &self.0[name];
        let row_len = values.len() / shape[0];
        Ok(values[rows.start * row_len..rows.end * row_len].to_vec())
    }
}

pub fn with_file<T>(bytes: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    read(file.path())
}

pub fn open(bytes: &[u8]) -> Result<Model, PackError> {
    with_file(bytes, Model::open)
}

pub fn engine(precision: WeightPrecision, options: EngineOptions) -> Engine {
    TINY.engine(precision, options)
}

pub fn with_budget(tokens: usize) -> EngineOptions {
    EngineOptions { kv_budget_bytes: tokens * TINY.config().kv_bytes_per_token(), ..EngineOptions::default() }
}

pub fn tokens(seed: u64, len: usize) -> Vec<u32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..len).map(|_| random.random::<u32>() % VOCAB as u32).collect()
}

/// Samples with scores, so that equal answers mean equal logits.
pub fn request(prompt: Vec<u32>, max_tokens: usize) -> Request {
    Request { prompt, max_tokens, top_logprobs: Some(2), ..Request::default() }
}

#[derive(Debug)]
pub struct Answer {
    pub prompt_scores: Vec<Scores>,
    pub cached_tokens: usize,
    pub tokens: Vec<u32>,
    pub scores: Vec<Scores>,
    pub end: Result<Finish, GenerationError>,
}

impl Answer {
    pub fn read(mut events: Events) -> Self {
        let (mut prompt_scores, mut cached_tokens, mut tokens, mut scores) = (vec![], 0, vec![], vec![]);
        let end = loop {
            match events.blocking_recv().expect("the last event is Finished or Failed") {
                Event::PromptScores(slice) => prompt_scores.extend(slice),
                Event::Prefilled(prefill) => cached_tokens = prefill.cached_tokens,
                Event::Token { id, scores: scored } => {
                    tokens.push(id);
                    scores.extend(scored);
                }
                Event::Finished(finish) => break Ok(finish),
                Event::Failed(error) => break Err(error),
            }
        };
        Self { prompt_scores, cached_tokens, tokens, scores, end }
    }

    pub fn reason(&self) -> FinishReason {
        self.end.as_ref().unwrap().reason
    }

    /// All that must not depend on how the answer was computed.
    pub fn content(&self) -> (&[Scores], &[u32], &[Scores]) {
        (&self.prompt_scores, &self.tokens, &self.scores)
    }
}

pub fn answer_all(engine: &Engine, requests: Vec<Request>) -> Vec<Answer> {
    engine.submit(requests).unwrap().into_iter().map(Answer::read).collect()
}

pub fn answer(engine: &Engine, request: Request) -> Answer {
    answer_all(engine, vec![request]).remove(0)
}

/// The log-probability of each token after the first.
pub fn logprobs(engine: &Engine, prompt: &[u32]) -> Vec<f32> {
    let score_prompt = Some(PromptScoring { from: 0, top_logprobs: 0 });
    let scored = answer(engine, Request { prompt: prompt.to_vec(), score_prompt, ..Request::default() });
    scored.prompt_scores.iter().map(|scores| scores.logprob).collect()
}

pub fn mean_error(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    found.iter().zip(expected).map(|(found, expected)| (found - expected).abs()).sum::<f32>()
        / found.len() as f32
}
