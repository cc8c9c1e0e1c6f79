//! The optional embedding model, loaded from the store by the first request that needs it.

mod config;
mod model;

use std::sync::Arc;

use tokio::sync::OnceCell;

pub use self::model::Encoder;
use crate::cli::ServeOptions;
use crate::error::{ApiError, ErrorKind};
use crate::lazy::Lazy;
use crate::store::{Source, Store};

pub struct Embedder {
    source: Source,
    store: Store,
    name: OnceCell<String>,
    encoder: Lazy<Encoder>,
}

impl Embedder {
    pub fn from_options(options: &ServeOptions) -> Option<Self> {
        Some(Self {
            source: options.embedding_model.clone()?,
            store: Store::new(options.cache_dir.clone(), crate::lambda::Function::from_env().is_some()),
            name: OnceCell::new(),
            encoder: Lazy::default(),
        })
    }

    /// The served name. Finding it loads nothing.
    pub async fn name(&self) -> Result<&str, ApiError> {
        let name = self.name.get_or_try_init(|| self.store.model_name(&self.source)).await;
        name.map(String::as_str).map_err(|error| load_failed(&error.into()))
    }

    /// The encoder, and whether it was loaded before this call.
    pub async fn get(&self) -> Result<(Arc<Encoder>, bool), ApiError> {
        let load = || {
            let (store, source) = (self.store.clone(), self.source.clone());
            async move {
                let folder = store.fetch_embedding(&source).await?;
                tokio::task::spawn_blocking(move || Encoder::open(&folder)).await?
            }
        };
        self.encoder.get(load).await.map_err(|error| load_failed(&error))
    }
}

fn load_failed(error: &anyhow::Error) -> ApiError {
    tracing::error!("the embedding model could not be loaded: {error:#}");
    ApiError::new(ErrorKind::LoadFailed, format!("The embedding model could not be loaded: {error:#}"))
}
