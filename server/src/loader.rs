//! Builds the tokenizer and the engine, once, when a request first needs them.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use tealight_engine::{Engine, EngineOptions, Events, Model, Request};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::cli::ServeOptions;
use crate::error::{ApiError, ErrorKind, ParamNames};
use crate::lambda::Function;
use crate::lazy::Lazy;
use crate::memory;
use crate::prompt::Prompter;
use crate::store::{Prepared, Source, Store};

pub struct ModelLoader {
    source: Source,
    store: Store,
    options: Arc<ServeOptions>,
    name: OnceCell<String>,
    model: Lazy<LoadedModel>,
}

pub struct LoadedModel {
    pub name: String,
    pub prompter: Prompter,
    pub engine: Engine,
    pub options: Arc<ServeOptions>,
    pub download: Duration,
    pub init: Duration,
}

/// The model, and what loading it cost this request.
pub struct Lease {
    pub model: Arc<LoadedModel>,
    pub reused: bool,
    pub download: Duration,
    pub init: Duration,
}

impl ModelLoader {
    pub fn new(source: Source, options: &ServeOptions) -> Self {
        Self {
            source,
            store: Store::new(options.cache_dir.clone(), Function::from_env().is_some()),
            name: OnceCell::new_with(options.served_model_name.clone()),
            options: Arc::new(options.clone()),
            model: Lazy::default(),
        }
    }

    /// The served name. Finding it loads nothing.
    pub async fn name(&self) -> Result<&str, ApiError> {
        let name = self.name.get_or_try_init(|| self.store.model_name(&self.source)).await;
        name.map(String::as_str).map_err(|error| load_failed(&error.into()))
    }

    pub fn ready(&self) -> Option<Arc<LoadedModel>> {
        self.model.ready()
    }

    pub async fn get(&self) -> Result<Lease, ApiError> {
        let build = || {
            load(self.store.clone(), self.source.clone(), self.options.clone())
                .inspect_err(|error| tracing::error!("the model could not be loaded: {error:#}"))
        };
        let (model, reused) = self.model.get(build).await.map_err(|error| load_failed(&error))?;
        let (download, init) = if reused { Default::default() } else { (model.download, model.init) };
        Ok(Lease { model, reused, download, init })
    }
}

impl LoadedModel {
    /// Queues all of the sequences or none.
    pub fn submit(&self, requests: Vec<Request>, names: ParamNames) -> Result<Vec<Events>, ApiError> {
        self.check_sequences(requests.len(), names.input)?;
        self.engine.submit(requests).map_err(|error| ApiError::from_submit(error, names))
    }

    /// A request that an empty queue could not hold must not be told to try again.
    pub fn check_sequences(&self, sequences: usize, param: &str) -> Result<(), ApiError> {
        let limit = self.options.max_queue.get();
        if sequences <= limit {
            return Ok(());
        }
        let message =
            format!("This request needs {sequences} answers, and the server's --max-queue is {limit}.");
        Err(ApiError::invalid(param, message))
    }
}

fn load_failed(error: &anyhow::Error) -> ApiError {
    ApiError::new(ErrorKind::LoadFailed, format!("The model could not be loaded: {error:#}"))
}

async fn load(store: Store, source: Source, options: Arc<ServeOptions>) -> anyhow::Result<LoadedModel> {
    let started = Instant::now();
    let prepared = store.prepare(&source, options.precision).await?;
    let name = options.served_model_name.clone().unwrap_or_else(|| prepared.name.clone());
    let (download, prompt_pack) = (prepared.download_time, prepared.prompt.clone());

    let prompter = spawn_blocking(move || Prompter::open(&prompt_pack));
    let engine = spawn_blocking({
        let options = options.clone();
        move || start_engine(prepared, &options)
    });
    let (engine, prompter) = (engine.await??, prompter.await??);

    let init = started.elapsed().saturating_sub(download);
    tracing::info!(
        model = name,
        context = engine.max_model_len(),
        download_ms = download.as_millis() as u64,
        init_ms = init.as_millis() as u64,
        "model ready"
    );
    Ok(LoadedModel { name, prompter, engine, options, download, init })
}

fn start_engine(prepared: Prepared, options: &ServeOptions) -> anyhow::Result<Engine> {
    let model = Model::open(&prepared.weights)?;
    let weights_bytes = prepared.weights.metadata()?.len();
    let function = Function::from_env();
    let kv_budget_bytes = match (options.kv_cache_mb.map(NonZeroUsize::get), &function) {
        (None, Some(function)) => function.kv_budget_bytes(weights_bytes),
        (asked_mb, _) => memory::kv_budget_bytes(asked_mb, weights_bytes, memory::total_bytes())?,
    };
    let threads = options.threads.map(NonZeroUsize::get).or(function.map(|function| function.threads()));
    let defaults = EngineOptions::default();
    let engine_options = EngineOptions {
        threads: threads.unwrap_or(defaults.threads),
        instruction_set: options.kernels.unwrap_or(defaults.instruction_set),
        kv_budget_bytes,
        max_model_len: options.max_model_len.map(NonZeroUsize::get),
        max_queue: options.max_queue.get(),
        warm_prefixes: prepared.warm_prefixes,
        speculate: !options.no_speculation,
    };
    tracing::info!(
        precision = %model.precision(),
        kernels = engine_options.instruction_set.name(),
        threads = engine_options.threads,
        kv_cache_mb = kv_budget_bytes >> 20,
        "starting the engine"
    );
    Ok(Engine::start(model, engine_options)?)
}
