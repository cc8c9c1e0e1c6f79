//! Prompts for a run, with lengths counted by the model's tokenizer.

mod corpus;
mod records;
mod synthetic;
mod tokenizer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use corpus::Corpus;
pub use tokenizer::Tokenizer;

use crate::Skip;
use crate::protocol::Protocol;
use crate::workload::{Data, DatasetName, Params};

/// What one request sends.
#[derive(Clone, Debug, PartialEq)]
pub struct Prompt {
    pub text: String,
    /// For encoders: the rest of a batch, or the documents for which `text` is the query.
    pub more: Vec<String>,
    pub input_tokens: usize,
    pub output_tokens: usize,
}

/// A run's place in its workload. Runs with one seed draw the same lengths and rows, so that they
/// can be compared, but differ in their first tokens, so that none finds another's in a prefix cache.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Variant {
    test: usize,
    run: usize,
    warmup: bool,
}

impl Variant {
    pub fn new(test: usize, run: usize) -> Self {
        Self { test, run, warmup: false }
    }

    pub fn warmup(self) -> Self {
        Self { warmup: true, ..self }
    }

    /// What prompts from a file start with. The first run sends them as they are.
    fn mark(self) -> String {
        match self {
            Self { test: 0, run: 0, warmup: false } => String::new(),
            Self { test, run, warmup } => format!("{}{run}.{test} ", if warmup { "w" } else { "" }),
        }
    }

    /// Random numbers that no other variant draws.
    fn rng(self, seed: u64) -> ChaCha8Rng {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(1 << 63 | (self.test as u64) << 32 | (self.run as u64) << 1 | u64::from(self.warmup));
        rng
    }
}

/// Everything that decides a run's prompts.
struct Sampler<'a> {
    data: &'a Data,
    tokenizer: &'a Tokenizer,
    variant: Variant,
    count: usize,
    /// How many of them go in one request.
    batch_size: usize,
    /// The server applies the chat template.
    chat: bool,
}

impl Sampler<'_> {
    /// Random numbers that every variant draws alike.
    fn shared_rng(&self) -> ChaCha8Rng {
        ChaCha8Rng::seed_from_u64(self.data.seed)
    }
}

/// Keeps tokenizers, and the last data set file, from one run to the next.
#[derive(Default)]
pub struct Library {
    tokenizers: HashMap<String, Arc<Tokenizer>>,
    corpus: Option<(DatasetName, Option<PathBuf>, Arc<Corpus>)>,
}

/// A run's data set and tokenizer, loaded.
#[derive(Clone)]
pub struct Source {
    pub tokenizer: Arc<Tokenizer>,
    corpus: Option<Arc<Corpus>>,
}

impl Library {
    pub async fn open(&mut self, params: &Params, model: &str) -> Result<Source> {
        let corpus = match params.data.dataset_name {
            DatasetName::Random | DatasetName::RandomRerank | DatasetName::PrefixRepetition => None,
            _ => Some(self.corpus(&params.data)?),
        };
        Ok(Source { corpus, tokenizer: self.tokenizer(params.tokenizer.as_deref().unwrap_or(model)).await? })
    }

    fn corpus(&mut self, data: &Data) -> Result<Arc<Corpus>> {
        let corpus = match self.corpus.take() {
            Some((name, path, corpus)) if name == data.dataset_name && path == data.dataset_path => corpus,
            _ => Arc::new(Corpus::open(data)?),
        };
        self.corpus = Some((data.dataset_name, data.dataset_path.clone(), corpus.clone()));
        Ok(corpus)
    }

    async fn tokenizer(&mut self, source: &str) -> Result<Arc<Tokenizer>> {
        if !self.tokenizers.contains_key(source) {
            let cache = dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("bench-client");
            let path = tealight_store::locate_tokenizer(source, &cache).await.map_err(|error| {
                Skip(format!(
                    "no tokenizer for {source} ({error:#}); pass --model or --tokenizer, or set HF_TOKEN"
                ))
            })?;
            self.tokenizers.insert(source.to_owned(), Arc::new(Tokenizer::open(&path)?));
        }
        Ok(self.tokenizers[source].clone())
    }
}

impl Source {
    pub fn prompts(&self, params: &Params, variant: Variant, count: usize) -> Result<Vec<Prompt>> {
        let chat = params.backend.protocol() == Protocol::Chat;
        let (data, batch_size) = (&params.data, params.batch_size());
        let sampler = Sampler { data, tokenizer: &self.tokenizer, variant, count, batch_size, chat };
        match (&self.corpus, data.dataset_name) {
            (Some(corpus), _) => corpus.sample(&sampler),
            (None, DatasetName::Random) => synthetic::random(&sampler),
            (None, DatasetName::RandomRerank) => synthetic::random_rerank(&sampler),
            (None, _) => synthetic::prefix_repetition(&sampler),
        }
    }
}

#[cfg(test)]
mod tests;
