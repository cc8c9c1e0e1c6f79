//! One model's place in the registry. It loads the model, once, when a request first needs it.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tealight_engine::{Engine, Stats};
use tealight_store::{Prepared, Source, StoreError};
use tokio::sync::OnceCell;

use super::lazy::Lazy;
use super::resources::{Resources, Site};
use crate::request::lanes::SLOW;
use crate::request::{Error, ErrorKind, RequestContext, Timings};

/// How long after a failed load a health check starts another.
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// A kind of model that the server can load.
pub trait Load: Sized + Send + Sync + 'static {
    /// What messages call it.
    const KIND: &str;
    const IS_ENCODER: bool;

    /// Refuses what the files on this machine already show, and claims the model's memory. This runs before the
    /// port opens, so it reads no weights and uses no network.
    fn check(site: &Site) -> impl Future<Output = anyhow::Result<()>> + Send;

    fn fetch(site: &Site) -> impl Future<Output = Result<Prepared, StoreError>> + Send;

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

/// Equal for models that answer alike.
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
    pub fn new(source: Source, name: Option<String>, resources: &Arc<Resources>) -> Arc<Self> {
        let (site, name) = (Site::new(source, resources), OnceCell::new_with(name));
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

    pub async fn check(&self) -> anyhow::Result<()> {
        M::check(&self.site).await
    }

    /// The served name. Finding it loads nothing.
    pub async fn name(&self) -> Result<&str, Error> {
        let name = self.name.get_or_try_init(|| self.site.store.model_name(self.source())).await;
        name.map(String::as_str).map_err(|error| Self::refusal(&self.record_failure(error.into())))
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
            is_encoder: M::IS_ENCODER,
            timings: loaded.as_ref().map(|loaded| loaded.timings),
            engine: loaded.and_then(|loaded| loaded.model.engine().map(Engine::stats)),
        }
    }

    /// A model whose engine has stopped is loaded again.
    pub async fn get(self: &Arc<Self>) -> Result<Lease<M>, Error> {
        self.loaded.forget_if(|loaded| loaded.model.engine().is_some_and(|engine| !engine.is_running()));
        let name = self.name().await?;
        let load = || self.clone().load(name.into());
        let (loaded, reused) = self.loaded.get(load).await.map_err(|error| Self::refusal(&error))?;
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
        if let Some(asked) = asked.filter(|asked| !asked.is_empty()) {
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
            format!("The {} could not be loaded. The log says why.", M::KIND),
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
            M::KIND
        );
        Ok(Lease { model: Arc::new(model), timings: Timings { download, init, ..Timings::default() } })
    }

    /// The model, and how long its download took. Cached files that prove damaged are made again, once.
    async fn fetch_and_open(&self, name: &str) -> anyhow::Result<(M, Duration)> {
        let mut files = M::fetch(&self.site).await?;
        let mut opened = M::open(&self.site, &files, name).await;
        if opened.is_err() && files.discard_if_damaged().await {
            files = M::fetch(&self.site).await?;
            opened = M::open(&self.site, &files, name).await;
        }
        *self.files.lock() = Some((files.clone(), Arc::default()));
        Ok((opened?, files.download_time))
    }

    fn record_failure(&self, error: anyhow::Error) -> anyhow::Error {
        tracing::error!("the {} could not be loaded: {error:#}", M::KIND);
        *self.failed_at.lock() = Some(Instant::now());
        error
    }

    fn refusal(error: &anyhow::Error) -> Error {
        let will_pass = matches!(error.downcast_ref(), Some(StoreError::Throttled(_)));
        let kind = if will_pass { ErrorKind::Loading } else { ErrorKind::LoadFailed };
        Error::new(kind, format!("The {} could not be loaded: {error:#}", M::KIND))
    }
}
