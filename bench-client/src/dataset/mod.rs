//! Prompts for a run, with lengths counted by the model's tokenizer.

mod corpus;
mod records;
mod served;
mod synthetic;
mod tokenizer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use corpus::Corpus;
use served::Served;
pub use tokenizer::Tokenizer;

use crate::Skip;
use crate::backend::Client;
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

    /// For a repeat of the whole sweep, counted from 0.
    pub fn in_round(self, round: u16) -> Self {
        /// A hundred rates by a hundred concurrencies.
        const MOST_RUNS: usize = 10_000;
        Self { run: self.run + usize::from(round) * MOST_RUNS, ..self }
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
    tokenizers: HashMap<String, Result<Arc<Tokenizer>, Skip>>,
    corpus: Option<(DatasetName, Option<PathBuf>, Arc<Corpus>)>,
}

/// A run's data set and tokenizer, loaded.
#[derive(Clone)]
pub struct Source {
    pub tokenizer: Arc<Tokenizer>,
    corpus: Option<Arc<Corpus>>,
}

impl Library {
    /// Finds what is missing, as far as that needs no server. It returns a lack that the server may make up for.
    pub async fn check(&mut self, params: &Params) -> Result<Option<anyhow::Error>> {
        self.corpus_if_any(&params.data)?;
        match (&params.tokenizer, &params.model) {
            (Some(source), _) => self.tokenizer(source).await.map(|_| None),
            (None, Some(model)) => Ok(self.tokenizer(model).await.err()),
            (None, None) => Ok(None),
        }
    }

    /// Unless a tokenizer is named, the server's stands in for one that cannot be had.
    pub async fn open(&mut self, params: &Params, model: &str, client: &Client) -> Result<Source> {
        let corpus = self.corpus_if_any(&params.data)?;
        let tokenizer = match self.tokenizer(params.tokenizer.as_deref().unwrap_or(model)).await {
            Err(absent) if absent.is::<Skip>() && params.tokenizer.is_none() => {
                let served = Served::new(client, params, model);
                let served = tokio::task::spawn_blocking(|| Tokenizer::of_server(served)).await?;
                served.map_err(|error| Skip(format!("{absent}. The server's failed too: {error:#}")))?.into()
            }
            own => own?,
        };
        Ok(Source { corpus, tokenizer })
    }

    fn corpus_if_any(&mut self, data: &Data) -> Result<Option<Arc<Corpus>>> {
        match data.dataset_name {
            DatasetName::Random | DatasetName::RandomRerank | DatasetName::PrefixRepetition => Ok(None),
            _ => self.corpus(data).map(Some),
        }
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
            let found = match tealight_store::locate_tokenizer(source, &cache).await {
                Ok(path) => Ok(Arc::new(Tokenizer::open(&path)?)),
                Err(error) => Err(Skip(format!(
                    "no tokenizer for {source} ({error:#}); pass --model or --tokenizer, or set HF_TOKEN"
                ))),
            };
            self.tokenizers.insert(source.to_owned(), found);
        }
        Ok(self.tokenizers[source].clone()?)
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
