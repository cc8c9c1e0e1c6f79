//! An embedding model, and the queue in front of it.

mod config;
mod encoder;
mod footprint;
mod openai_ids;
#[cfg(test)]
mod tests;
mod weights;
mod worker;

use std::path::{Path, PathBuf};

use tealight_engine::{Compute, Engine};
use tealight_store::{Prepared, StoreError};
use tokio::sync::Semaphore;

use self::config::Config;
pub use self::encoder::{Encoder, Tokens};
use self::worker::Worker;
use super::ModelOptions;
use super::resources::Site;
use super::slot::Load;

pub struct EmbeddingModel {
    pub name: String,
    pub encoder: Encoder,
    /// One permit for each request that may be running or waiting.
    pub queue: Semaphore,
    /// Batches' lines hold no place in the queue, and come to the worker one at a time.
    pub background: Semaphore,
    /// Takes one input at a time, since each needs all the threads. Requests take turns, an input each.
    pub worker: Worker,
    compute: Compute,
}

/// candle sizes its threads by a variable alone, and otherwise takes every core of the machine. This must be called
/// before any thread starts.
pub fn size_threads(options: &ModelOptions) {
    const VARIABLE: &str = "RAYON_NUM_THREADS";
    if options.embedding_model.is_some()
        && let Err(error) = tealight_kernels::set_variable(VARIABLE, &options.threads().to_string())
    {
        tracing::warn!("cannot hold the embedding model to --threads: {error}; set {VARIABLE} as well");
    }
}

/// Refuses a model that its text files or the memory rule out, and otherwise claims its memory.
async fn admit(site: &Site, folder: &Path) -> anyhow::Result<Config> {
    let config = Config::read(folder)?;
    let footprint = footprint::of(folder, &config)?;
    site.claim(footprint, 0).await?;
    // Otherwise the allocator keeps freed activations, which is faster and takes up to a tenth more.
    if site.resources.budget.spare_bytes() < footprint.allocated {
        tealight_kernels::return_large_blocks_at_once();
    }
    Ok(config)
}

impl Load for EmbeddingModel {
    const KIND: &str = "embedding model";
    const IS_ENCODER: bool = true;

    async fn check(site: &Site) -> anyhow::Result<()> {
        let Some(files) = site.store.find_originals(&site.source)? else { return Ok(()) };
        let checked =
            admit(site, &files.folder).await.and_then(|_| Ok(files.open_safetensors().map(drop)?));
        if checked.is_err() && files.discard_if_damaged().await { Ok(()) } else { checked }
    }

    async fn fetch(site: &Site) -> Result<Prepared, StoreError> {
        let vet = |folder: PathBuf| async move { admit(site, &folder).await.map(drop) };
        site.store.fetch_originals(&site.source, vet).await
    }

    async fn open(site: &Site, files: &Prepared, name: &str) -> anyhow::Result<Self> {
        let (config, files) = (admit(site, &files.folder).await?, files.clone());
        let encoder = tokio::task::spawn_blocking(move || Encoder::open(&files, config)).await??;
        let queue = Semaphore::new(site.resources.options.max_queue.get().min(Semaphore::MAX_PERMITS));
        let (worker, compute) = (Worker::start()?, site.resources.compute().await?);
        Ok(Self { name: name.into(), encoder, queue, background: Semaphore::new(1), worker, compute })
    }

    fn engine(&self) -> Option<&Engine> {
        None
    }
}

impl EmbeddingModel {
    /// Blocking. candle has threads of its own, and they run only in a turn of the shared ones.
    pub fn embed(&self, ids: &[u32]) -> anyhow::Result<Vec<f32>> {
        let _turn = self.compute.turn();
        self.encoder.embed(ids)
    }
}
