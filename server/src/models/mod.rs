//! The registry of models. Each is loaded when it is first needed, onto one compute pool and one memory budget.

mod embedding;
mod language;
mod lazy;
mod options;
mod resources;
mod slot;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use parking_lot::Mutex;
use tealight_store::Source;

pub use self::embedding::{EmbeddingModel, Encoder, Tokens, size_threads};
pub use self::language::{LanguageModel, USUAL_CONTEXT, footprint, kv_bytes};
pub use self::options::ModelOptions;
use self::resources::Resources;
use self::slot::Slot;
pub use self::slot::{Identity, Lease, Status};
use crate::lambda::Function;
use crate::memory::Budget;
use crate::request::{Error, RequestContext};

const NO_EMBEDDER: &str = "This server has no embedding model. Start it with `--embedding-model \
    sentence-transformers/all-MiniLM-L6-v2`, or set TEALIGHT_EMBEDDING_MODEL.";

pub struct Registry {
    resources: Arc<Resources>,
    language: Arc<Slot<LanguageModel>>,
    embedding: Option<Arc<Slot<EmbeddingModel>>>,
    /// A language model that a request brought with it.
    guest: Mutex<Option<Arc<Slot<LanguageModel>>>>,
    /// Held while a guest is chosen and loaded.
    guest_door: tokio::sync::Mutex<()>,
}

/// A model that clients can ask for.
pub struct Served {
    pub name: String,
    /// Known once a language model is loaded.
    pub context: Option<usize>,
}

impl Registry {
    pub fn new(options: ModelOptions, function: Option<&Function>) -> Self {
        let resources = Arc::new(Resources::new(options, function));
        let ModelOptions { model, adapter, served_model_name, embedding_model, .. } = &*resources.options;
        let source = Source::of_options(model.clone(), adapter.clone());
        Self {
            language: Slot::new(source, served_model_name.clone(), &resources),
            embedding: embedding_model.clone().map(|source| Slot::new(source, None, &resources)),
            guest: Mutex::default(),
            guest_door: tokio::sync::Mutex::default(),
            resources,
        }
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.resources.budget
    }

    /// Refuses what plainly cannot work, so that a mistake shows at start. It loads nothing.
    pub async fn check(&self, needs_language: bool) -> anyhow::Result<()> {
        if needs_language {
            self.language.check().await.context("cannot use --model")?;
        }
        if let Some(slot) = &self.embedding {
            slot.check().await.context("cannot use --embedding-model")?;
        }
        self.resources.kv_bytes().map(drop)
    }

    /// The language model comes last, so that [`Self::is_loaded`] covers the others.
    pub async fn preload(&self) -> Result<(), Error> {
        self.resources.preloads.store(true, Relaxed);
        if let Some(slot) = &self.embedding {
            slot.get().await?;
        }
        self.language.get().await.map(drop)
    }

    /// Loads every model.
    pub async fn identities(&self) -> Result<Vec<Identity>, Error> {
        let mut identities = vec![self.language.identity().await?];
        if let Some(slot) = &self.embedding {
            identities.push(slot.identity().await?);
        }
        Ok(identities)
    }

    pub fn is_loaded(&self) -> bool {
        self.language.ready().is_some()
    }

    /// Fails from a failed load until one succeeds.
    pub fn health(&self) -> Result<(), Error> {
        self.language.health().and(self.embedding.as_ref().map_or(Ok(()), Slot::health))
    }

    /// The language model, for a request that names it or names none.
    pub async fn language(
        &self,
        cx: &RequestContext,
        asked: Option<&str>,
    ) -> Result<Lease<LanguageModel>, Error> {
        self.language.in_time(cx, self.language.get_named(asked)).await
    }

    pub async fn embedding(
        &self,
        cx: &RequestContext,
        asked: Option<&str>,
    ) -> Result<Lease<EmbeddingModel>, Error> {
        let slot = self.embedding.as_ref().ok_or_else(|| Error::invalid("model", NO_EMBEDDER))?;
        slot.in_time(cx, slot.get_named(asked)).await
    }

    /// The first guest that loads is kept for good; one that failed makes way for the next request's.
    pub async fn guest(
        &self,
        cx: &RequestContext,
        name: &str,
        source: Source,
    ) -> Result<Lease<LanguageModel>, Error> {
        let _door = cx.before_deadline(async { Ok(self.guest_door.lock().await) }).await?;
        let slot = {
            let mut guest = self.guest.lock();
            guest.take_if(|slot| slot.ready().is_none() && *slot.source() != source);
            guest.get_or_insert_with(|| Slot::new(source, Some(name.into()), &self.resources)).clone()
        };
        match slot.name().await? {
            held if held == name => slot.in_time(cx, slot.get()).await,
            held => {
                let cause = format!("This instance holds the model {held:?}. Start a new one for another.");
                Err(Error::invalid("model_id", cause))
            }
        }
    }

    /// The language model, and then the others. It loads nothing.
    pub async fn served(&self, cx: &RequestContext) -> Result<Vec<Served>, Error> {
        let context = self.language.ready().map(|loaded| loaded.model.engine.max_model_len());
        let name = self.language.in_time(cx, self.language.name()).await?;
        let mut served = vec![Served { name: name.into(), context }];
        if let Some(slot) = &self.embedding {
            served.push(Served { name: slot.in_time(cx, slot.name()).await?.into(), context: None });
        }
        Ok(served)
    }

    /// Of every model, without a load or the network.
    pub fn statuses(&self) -> Vec<Status> {
        let guest = self.guest.lock().as_deref().map(Slot::status);
        [Some(self.language.status()), self.embedding.as_deref().map(Slot::status), guest]
            .into_iter()
            .flatten()
            .collect()
    }
}
