//! The state that all routes share.

use std::sync::Arc;

use jiff::Timestamp;

use crate::context::RequestContext;
use crate::embedding::EmbeddingModel;
use crate::error::ApiError;
use crate::lambda::Function;
use crate::loader::{Lease, Loader};
use crate::memory;
use crate::model::LanguageModel;
use crate::options::ServeOptions;
use crate::telemetry::Telemetry;

pub struct App {
    pub options: Arc<ServeOptions>,
    pub model: Loader<LanguageModel>,
    pub embedder: Option<Loader<EmbeddingModel>>,
    pub function: Option<Function>,
    pub telemetry: Arc<Telemetry>,
    pub started: Timestamp,
}

impl App {
    /// Does no I/O and builds nothing large: this runs before the port opens.
    pub fn new(options: ServeOptions) -> Self {
        let (options, function) = (Arc::new(options), Function::from_env());
        let source = options.model.clone().unwrap_or_default();
        Self {
            model: Loader::new(source, &options).served_as(options.served_model_name.clone()),
            embedder: options.embedding_model.clone().map(|source| Loader::new(source, &options)),
            telemetry: Arc::new(Telemetry::new(function.clone())),
            started: Timestamp::now(),
            function,
            options,
        }
    }

    /// Refuses what plainly cannot work, so that a mistake shows at start. It loads nothing.
    pub fn check(&self) -> anyhow::Result<()> {
        let options = &self.options;
        options.kv_cache_mb.map_or(Ok(()), |asked| memory::check_kv_cache(asked.get(), memory::total_bytes()))
    }

    /// The language model, for a request that names it or names none.
    pub async fn lease(
        &self,
        cx: &RequestContext,
        asked: Option<&str>,
    ) -> Result<Lease<LanguageModel>, ApiError> {
        cx.before_deadline(self.model.get_named(asked)).await
    }
}
