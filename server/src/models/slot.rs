//! One model's place in the registry. It loads the model, once, when a request first needs it.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tealight_engine::{Engine, Role, Stats};
use tealight_store::{Forecast, Prepared, Source, StoreError};
use tokio::sync::OnceCell;

use super::lazy::Lazy;
use super::resources::{Resources, Site};
use super::roles::{self, naming};
use crate::memory::Footprint;
use crate::request::lanes::SLOW;
use crate::request::{Error, ErrorKind, RequestContext, Timings};

/// How long after a failed load a health check starts another.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// How long a start waits for the Hub to say what kind a model is.
const LOOK_AHEAD: Duration = Duration::from_secs(3);

/// A kind of model that the server can load.
pub trait Load: Sized + Send + Sync + 'static {
    /// The model's memory, and that of the KV cache that it usually wants. It refuses what the options rule out.
    fn needs(site: &Site, forecast: &Forecast) -> anyhow::Result<(Footprint, u64)>;

    fn open(site: &Site, files: &Prepared, name: &str) -> impl Future<Output = anyhow::Result<Self>> + Send;

    fn engine(&self) -> Option<&Engine>;
}

pub struct Slot<M> {
    site: Site,
    name: OnceCell<String>,
    loaded: Lazy<Lease<M>>,
    /// What the model was loaded from, and their digest once it has been asked for.
    files: Mutex<Option<(Prepared, Arc<OnceCell<String>>)>>,
    /// Set from a failure until a load succeeds.
    failed_at: Mutex<Option<Instant>>,
}

/// A model, and what loading it cost its holder.
pub struct Lease<M> {
    pub model: Arc<M>,
    pub timings: Timings,
}

/// Equal for models with the same weights and tokenizer.
#[derive(Clone, Deserialize, Serialize, PartialEq)]
pub struct Identity {
    pub name: String,
    pub digest: String,
}

pub struct Status {
    pub name: String,
    pub is_encoder: bool,
    /// Of the load, once it has ended.
    pub timings: Option<Timings>,
    pub engine: Option<Stats>,
}

impl<M: Load> Slot<M> {
    /// With no `name`, the model goes by its own.
    pub fn new(role: Role, source: Source, name: Option<String>, resources: &Arc<Resources>) -> Arc<Self> {
        let (site, name) = (Site::new(role, source, resources), OnceCell::new_with(name));
        Arc::new(Self {
            site,
            name,
            loaded: Lazy::default(),
            files: Mutex::default(),
            failed_at: Mutex::default(),
        })
    }

    pub fn source(&self) -> &Source {
        &self.site.source
    }

    pub fn role(&self) -> Role {
        self.site.role
    }

    /// Refuses what the files on this machine already show, and claims the model's memory. This runs before the
    /// port opens, so it reads no weights.
    pub async fn check(&self) -> anyhow::Result<()> {
        let checked = async {
            match self.site.store.forecast(self.source(), self.site.precision())? {
                Some(forecast) => self.admit(forecast).await,
                None => self.look_ahead().await,
            }
        };
        checked.await.with_context(|| format!("cannot use {}", naming(self.role()).flag))
    }

    /// Asks the Hub about a model that has never been loaded here, in case it was given to the wrong flag. Any
    /// other trouble is left for the load to report.
    async fn look_ahead(&self) -> anyhow::Result<()> {
        if matches!(self.source(), Source::Hub { gguf: None, .. })
            && let Ok(Ok(outline)) =
                tokio::time::timeout(LOOK_AHEAD, self.site.store.outline(self.source())).await
        {
            roles::require(self.role(), outline.design.role())?;
        }
        Ok(())
    }

    /// Refuses a model that its kind, the options or the memory rule out, and otherwise claims its memory.
    async fn admit(&self, forecast: Forecast) -> anyhow::Result<()> {
        forecast.design.iter().try_for_each(|design| roles::require(self.role(), design.role()))?;
        let (footprint, kv_bytes) = M::needs(&self.site, &forecast)?;
        if forecast.calibration > 0 {
            let claimed = self.site.claim(footprint.while_packing(forecast.calibration), kv_bytes).await;
            return claimed
                .context("it cannot be packed here, though `tealight pack` on a larger machine can");
        }
        self.site.claim(footprint, kv_bytes).await
    }

    /// The served name. Finding it loads nothing.
    pub async fn name(&self) -> Result<&str, Error> {
        let name = self.name.get_or_try_init(|| self.site.store.model_name(self.source())).await;
        name.map(String::as_str).map_err(|error| self.refusal(&self.record_failure(error.into())))
    }

    /// The model if it is loaded, with the timings of its load.
    pub fn ready(&self) -> Option<Arc<Lease<M>>> {
        self.loaded.ready()
    }

    /// A model in S3 goes by its location until its manifest has been read.
    pub fn status(&self) -> Status {
        let (name, loaded) = (self.name.get().cloned().or_else(|| self.source().name()), self.ready());
        Status {
            name: name.unwrap_or_else(|| self.source().to_string()),
            is_encoder: self.role() != Role::Language,
            timings: loaded.as_ref().map(|loaded| loaded.timings),
            engine: loaded.and_then(|loaded| loaded.model.engine().map(Engine::stats)),
        }
    }

    /// A model whose engine has stopped is loaded again.
    pub async fn get(self: &Arc<Self>) -> Result<Lease<M>, Error> {
        self.loaded.forget_if(|loaded| loaded.model.engine().is_some_and(|engine| !engine.is_running()));
        let name = self.name().await?;
        let load = || self.clone().load(name.into());
        let (loaded, reused) = self.loaded.get(load).await.map_err(|error| self.refusal(&error))?;
        let timings =
            if reused { Timings { engine_reused: true, ..Timings::default() } } else { loaded.timings };
        Ok(Lease { model: loaded.model.clone(), timings })
    }

    /// Loads the model.
    pub async fn identity(self: &Arc<Self>) -> Result<Identity, Error> {
        self.get().await?;
        let (files, digest) = self.files.lock().clone().expect("the model is loaded");
        let digest =
            digest.get_or_try_init(async || Ok::<_, Error>(SLOW.run(move || files.digest()).await??)).await?;
        Ok(Identity { name: self.name().await?.into(), digest: digest.clone() })
    }

    /// A request that names another model is refused without a load.
    pub async fn get_named(self: &Arc<Self>, asked: Option<&str>) -> Result<Lease<M>, Error> {
        if let Some(asked) = asked
            .filter(|asked| !asked.is_empty() && !self.site.resources.options.is_alias(self.role(), asked))
        {
            let served = self.name().await?;
            if asked != served {
                return Err(Error::model_not_found(asked, served));
            }
        }
        self.get().await
    }

    /// Waits for `work` on this slot until the deadline, and then says what is holding it up.
    pub async fn in_time<T>(
        &self,
        cx: &RequestContext,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut work = pin!(work);
        let outcome = cx.before_deadline(async { Ok(work.as_mut().await) }).await;
        outcome.unwrap_or_else(|late| match self.site.store.throttling() {
            Some(notice) => {
                let cause = format!("The request's time ran out, since {notice}. Try again.");
                Err(Error::new(ErrorKind::Loading, cause))
            }
            None => Err(late),
        })
    }

    /// A server that is out of service gets no request that would load the model again, so this does.
    pub fn health(self: &Arc<Self>) -> Result<(), Error> {
        let mut failure = self.failed_at.lock();
        let Some(failed_at) = failure.as_mut() else { return Ok(()) };
        if failed_at.elapsed() >= RETRY_AFTER {
            *failed_at = Instant::now();
            let slot = self.clone();
            tokio::spawn(async move { slot.get().await.map(drop) });
        }
        // The cause names files and buckets, and anyone may ask.
        Err(Error::new(
            ErrorKind::LoadFailed,
            format!("The {} could not be loaded. The log says why.", naming(self.role()).kind),
        ))
    }

    async fn load(self: Arc<Self>, name: String) -> anyhow::Result<Lease<M>> {
        let started = Instant::now();
        let (model, download) =
            self.fetch_and_open(&name).await.map_err(|error| self.record_failure(error))?;
        *self.failed_at.lock() = None;
        let init = started.elapsed().saturating_sub(download);
        tracing::info!(
            source = self.source().to_string(),
            download_ms = download.as_millis() as u64,
            init_ms = init.as_millis() as u64,
            "{} ready",
            naming(self.role()).kind
        );
        Ok(Lease { model: Arc::new(model), timings: Timings { download, init, ..Timings::default() } })
    }

    /// The model, and how long its download took. Cached files that prove damaged are made again, once.
    async fn fetch_and_open(&self, name: &str) -> anyhow::Result<(M, Duration)> {
        let Site { store, source, .. } = &self.site;
        let fetch = || store.prepare(source, self.site.precision(), |forecast| self.admit(forecast));
        let mut files = fetch().await?;
        let mut opened = self.open(&files, name).await;
        if opened.is_err() && files.discard_if_damaged().await {
            files = fetch().await?;
            opened = self.open(&files, name).await;
        }
        *self.files.lock() = Some((files.clone(), Arc::default()));
        Ok((opened?, files.download_time))
    }

    async fn open(&self, files: &Prepared, name: &str) -> anyhow::Result<M> {
        self.admit(files.forecast(self.site.precision())?).await?;
        M::open(&self.site, files, name).await
    }

    fn record_failure(&self, error: anyhow::Error) -> anyhow::Error {
        tracing::error!("the {} could not be loaded: {error:#}", naming(self.role()).kind);
        *self.failed_at.lock() = Some(Instant::now());
        error
    }

    fn refusal(&self, error: &anyhow::Error) -> Error {
        let will_pass = matches!(error.downcast_ref(), Some(StoreError::Throttled(_)));
        let kind = if will_pass { ErrorKind::Loading } else { ErrorKind::LoadFailed };
        Error::new(kind, format!("The {} could not be loaded: {error:#}", naming(self.role()).kind))
    }
}
