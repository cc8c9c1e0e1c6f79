//! The model store: from what a user names to verified files that are ready to map.
//!
//! A [`Source`] is located (a folder, or a remote model with its manifest), fetched if it is remote
//! and packed unless it is a pack. Both results stay in the cache, so a later start only looks at sizes.
//! A [`Place`] holds other files, on disk or in S3.

mod disk;
mod error;
mod manifest;
mod packing;
mod place;
mod prepared;
mod remote;
mod sources;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tealight_engine::{KvPrecision, WeightPrecision};
use tealight_prompt::Chat;

use self::disk::cache::Cache;
pub use self::disk::inventory::CachedModel;
use self::disk::task::blocking;
use self::error::Result;
pub use self::error::StoreError;
use self::manifest::{Check, MANIFEST_FILE};
pub use self::manifest::{Entry, Files, Manifest};
use self::packing::export::Destination;
pub use self::packing::forecast::Forecast;
pub use self::packing::outline::Outline;
pub use self::place::{Place, Writer};
pub use self::prepared::Prepared;
use self::remote::patience::Throttling;
pub use self::remote::s3::location::S3Location;
pub use self::remote::state_machine::StateMachine;
use self::remote::{hub, s3};
pub use self::sources::Source;
use self::sources::folder::Folder;
use self::sources::locate::Located;
pub use self::sources::tokenizer::locate_tokenizer;

#[derive(Clone, Debug)]
pub struct Store {
    cache: Cache,
    /// The S3 manifests that were read for a name, kept for the load that follows. A retry reads one again.
    named: Arc<Mutex<HashMap<String, Manifest>>>,
    throttling: Throttling,
    /// Where a pack that the cache lacks is made, if it is not to stay in the cache.
    workshop: Option<PathBuf>,
}

impl Store {
    /// An `ephemeral` machine, such as Lambda's, has no home folder and keeps nothing past a restart.
    pub fn new(cache_dir: Option<PathBuf>, ephemeral: bool) -> Self {
        let parent = || dirs::cache_dir().filter(|_| !ephemeral).unwrap_or_else(std::env::temp_dir);
        let root = cache_dir.unwrap_or_else(|| parent().join("tealight"));
        Self {
            cache: Cache { root, durable: !ephemeral },
            named: Arc::default(),
            throttling: Throttling::default(),
            workshop: None,
        }
    }

    pub fn cache_dir(&self) -> &Path {
        &self.cache.root
    }

    pub fn cached_models(&self) -> Vec<CachedModel> {
        self.cache.models()
    }

    /// Deletes a model's download and packs, and forgets its revision. Returns their size.
    pub fn remove_cached(&self, name: &str) -> Result<u64> {
        self.cache.remove(name)
    }

    /// Needs the network only for S3, where the name is in the manifest.
    pub async fn model_name(&self, source: &Source) -> Result<String> {
        if let Some(name) = source.name() {
            return Ok(name);
        }
        let located = self.locate(source).await?;
        if let (Source::S3 { .. }, Located::Remote(remote)) = (source, &located) {
            self.named.lock().insert(source.to_string(), remote.manifest.clone());
        }
        located.name()
    }

    /// While a transfer is waiting because its source throttles it: what the source said.
    pub fn throttling(&self) -> Option<String> {
        self.throttling.notice()
    }

    /// Writes a pack to `out`, with the KV state of each of `openings`. The cache gains no copy of it.
    pub async fn export(
        &self,
        source: &Source,
        precision: Option<WeightPrecision>,
        openings: Vec<Chat>,
        kv_precision: Option<KvPrecision>,
        out: PathBuf,
    ) -> Result<Manifest> {
        let destination = blocking(move || Destination::open(&out)).await?;
        let store = Self { workshop: Some(destination.workshop()), ..self.clone() };
        let pack = store.intact_pack(source, precision).await?;
        let is_encoder = pack.forecast(precision)?.design.is_some_and(|design| design.encoder().is_some());
        if is_encoder && !openings.is_empty() {
            return Err(StoreError::unusable(
                &pack.name,
                "it is an encoder, and --warm is for language models",
            ));
        }
        blocking(move || destination.fill(&pack, &openings, kv_precision)).await
    }
}

/// What `source` stands for at this moment, whatever the cache remembers.
pub async fn manifest(source: Source) -> Result<Manifest> {
    let throttling = &Throttling::default();
    match source {
        Source::Pinned(manifest) | Source::S3 { manifest: Some(manifest), .. } => Ok(manifest),
        Source::Hub { model, revision, gguf } => {
            hub::Repository::new(&model, &revision, throttling)?.manifest(gguf.as_deref()).await
        }
        Source::S3 { location, .. } => s3::Bucket::connect(&location, throttling).await.manifest().await,
        Source::Folder(path) => blocking(move || Folder::open(&path)?.verified_manifest()).await,
        Source::Adapted { adapter, .. } => Box::pin(manifest(*adapter)).await,
    }
}

/// Hashes every file that the folder's manifest lists.
pub fn verify(folder: &Path) -> Result<Manifest> {
    let file = folder.join(MANIFEST_FILE);
    if !file.exists() {
        let remedy =
            "`tealight pack` writes one, and `tealight manifest` prints one for other folders".into();
        return Err(StoreError::Missing { file: file.display().to_string(), remedy });
    }
    let manifest = Manifest::read(&file)?;
    manifest.check(folder, Check::Hashes)?;
    Ok(manifest)
}

pub async fn push(folder: &Path, location: &S3Location) -> Result<Manifest> {
    let manifest = manifest(Source::Folder(folder.into())).await?;
    s3::Bucket::connect(location, &Throttling::default())
        .await
        .upload(&Folder::open(folder)?.path, &manifest)
        .await?;
    Ok(manifest)
}
