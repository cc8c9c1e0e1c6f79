//! Brings a remote model's files into the cache.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::DecimalBytes;

use crate::Store;
use crate::disk::cache::{Cache, Claim, Slot, Stored, require_space};
use crate::disk::task::blocking;
use crate::error::Result;
use crate::manifest::{Check, Entry, Manifest};
use crate::manifest::{hash, layout};
use crate::remote::hub::{Repository, home};
use crate::remote::patience::Throttling;
use crate::remote::s3::Bucket;
use crate::remote::s3::location::S3Location;
use crate::remote::{Remote, download};

/// Remote files never change under one manifest, so their slots need only one version.
pub const ONLY_VERSION: &str = "model";
/// The kind of slot that holds files as they were downloaded.
pub const FILES: &str = "files";
/// How long a start waits for S3 when it has a cached copy to fall back on.
const RECHECK_LIMIT: Duration = Duration::from_secs(3);

/// A manifest, and where its files are. No client is built until a file is needed.
pub struct RemoteModel {
    pub manifest: Manifest,
    place: Place,
}

pub struct Fetched<T> {
    pub stored: Stored,
    pub download_time: Duration,
    /// What the vetting found, if there was a download.
    pub vetted: Option<T>,
}

enum Place {
    Hub,
    S3(S3Location),
}

impl RemoteModel {
    pub fn on_hub(manifest: Manifest) -> Self {
        Self { manifest, place: Place::Hub }
    }

    /// What a Hub id stood for when it was first used, if it has been.
    pub fn recall_hub_id(cache: &Cache, model: &str, revision: &str, gguf: Option<&str>) -> Option<Self> {
        hub_pin(cache, model, revision, gguf).recall().map(Self::on_hub)
    }

    /// A Hub id stays at the commit that it first stood for, so later starts need no network.
    pub async fn pin_hub_id(store: &Store, model: &str, revision: &str, gguf: Option<&str>) -> Result<Self> {
        if let Some(known) = Self::recall_hub_id(&store.cache, model, revision, gguf) {
            return Ok(known);
        }
        let manifest = match Repository::new(model, revision, &store.throttling)?.manifest(gguf).await {
            Ok(manifest) => remember(hub_pin(&store.cache, model, revision, gguf), manifest).await?,
            // It is not pinned, since only the Hub can say that no file is missing.
            Err(error) if error.is_outage() => {
                let (id, revision, gguf) = (model.to_owned(), revision.to_owned(), gguf.map(str::to_owned));
                let cached = blocking(move || home::manifest(&id, &revision, gguf.as_deref())).await;
                cached
                    .inspect(|_| tracing::warn!("Hugging Face's cache is used as it is, since {error}"))
                    .ok_or(error)?
            }
            Err(refusal) => return Err(refusal),
        };
        Ok(Self::on_hub(manifest))
    }

    pub fn in_s3(location: &S3Location, manifest: Manifest) -> Self {
        Self { manifest, place: Place::S3(location.clone()) }
    }

    /// A prefix can be pushed to again, so its manifest is read at each start, if S3 can be reached.
    pub async fn find_in_s3(store: &Store, location: &S3Location) -> Result<Self> {
        let pin = pin_slot(&store.cache, &location.to_string());
        let bucket = Bucket::connect(location, &store.throttling).await;
        let Some(known) = pin.recall() else {
            return Ok(Self::in_s3(location, remember(pin, bucket.manifest().await?).await?));
        };
        let mut recheck = pin!(bucket.manifest());
        let manifest = match tokio::time::timeout(RECHECK_LIMIT, &mut recheck).await {
            Ok(Ok(manifest)) if manifest == known => known,
            Ok(Ok(manifest)) => remember(pin, manifest).await?,
            Ok(Err(refusal)) if !refusal.is_outage() => return Err(refusal),
            outage => {
                let error = outage.ok().and_then(Result::err).map(|error| error.to_string());
                let cause = error.or(store.throttling()).unwrap_or("it does not answer".into());
                tracing::warn!("{location} cannot be reached, so the cached copy is used: {cause}");
                known
            }
        };
        Ok(Self::in_s3(location, manifest))
    }

    pub fn slot(&self, cache: &Cache, kind: &str) -> Slot {
        cache.slot(&self.manifest.model, kind, &self.manifest.content_id())
    }

    /// The files, if they have been downloaded. It looks at sizes alone.
    pub fn cached(&self, cache: &Cache) -> Option<Stored> {
        self.slot(cache, FILES).find(ONLY_VERSION, Check::Sizes)
    }

    /// The files as they are, from the cache if they pass `check` there.
    ///
    /// The weights come last. First `vet` sees the folder with the other files, and may refuse the model.
    pub async fn fetch<T, F: Future<Output = Result<T>>>(
        self,
        store: &Store,
        check: Check,
        vet: impl FnOnce(Arc<Remote>, PathBuf) -> F,
    ) -> Result<Fetched<T>> {
        let (started, manifest) = (Instant::now(), &self.manifest);
        let staging = match self.slot(&store.cache, FILES).claim(ONLY_VERSION, check).await? {
            Claim::Stored(stored) => {
                return Ok(Fetched { stored, download_time: Duration::ZERO, vetted: None });
            }
            Claim::Vacant(staging) => staging,
        };
        require_space(staging.path(), manifest.size())?;
        let remote = self.connect(&store.throttling).await?;
        let (size, cache) = (DecimalBytes(manifest.size()), store.cache_dir().display());
        tracing::info!(model = manifest.model, "downloading {size} to {cache}");
        let is_weights = |entry: &Entry| layout::is_weights(&entry.path) || layout::is_gguf(&entry.path);
        let (weights, others) = manifest.entries().iter().cloned().partition(is_weights);
        download(&remote, others, staging.path()).await?;
        let vetted = Some(vet(remote.clone(), staging.path().into()).await?);
        download(&remote, weights, staging.path()).await?;
        let stored = blocking(move || staging.publish(self.manifest)).await?;
        Ok(Fetched { stored, download_time: started.elapsed(), vetted })
    }

    pub async fn connect(&self, throttling: &Throttling) -> Result<Arc<Remote>> {
        Ok(Arc::new(match &self.place {
            Place::Hub => {
                Remote::Hub(Repository::new(&self.manifest.model, &self.manifest.revision, throttling)?)
            }
            Place::S3(location) => Remote::S3(Bucket::connect(location, throttling).await),
        }))
    }
}

fn hub_pin(cache: &Cache, model: &str, revision: &str, gguf: Option<&str>) -> Slot {
    let file = gguf.map(|file| format!(":{file}")).unwrap_or_default();
    pin_slot(cache, &format!("{model}@{revision}{file}"))
}

fn pin_slot(cache: &Cache, source: &str) -> Slot {
    cache.slot(source, "pin", &hash::short([source]))
}

async fn remember(pin: Slot, manifest: Manifest) -> Result<Manifest> {
    blocking(move || pin.remember(&manifest).map(|()| manifest)).await
}
