//! The model store: from what a user names to verified files that are ready to map.
//!
//! A [`Source`] is located (a [`Folder`], or a [`RemoteModel`] with its manifest), fetched if it is remote
//! and packed unless it is a pack. Both results stay in the [`Cache`], so a later start only looks at sizes.

mod blocks;
mod cache;
mod download;
mod error;
mod export;
mod fetch;
mod folder;
mod hub;
mod layout;
mod manifest;
mod outline;
mod pack;
mod preview;
mod s3;
mod source;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tealight_engine::Precision;
use tokio::sync::Mutex;

use cache::{Cache, Claim, Staging, Stored};
use error::Result;
pub use error::StoreError;
use fetch::{ONLY_VERSION, RemoteModel};
use folder::Folder;
use layout::{PROMPT_PACK, WARM_PACK, WEIGHTS_PACK};
use manifest::{Check, MANIFEST_FILE};
pub use manifest::{Files, Manifest};
pub use outline::Outline;
use pack::Plan;
pub use source::{S3Location, Source};

#[derive(Clone, Debug)]
pub struct Store {
    cache: Cache,
    /// The S3 manifest that was read for a name, kept for the load that follows. A retry reads it again.
    named: Arc<Mutex<Option<(Source, Manifest)>>>,
}

/// A model's files, ready to map.
#[derive(Debug)]
pub struct Prepared {
    pub name: String,
    pub weights: PathBuf,
    pub prompt: PathBuf,
    pub warm_prefixes: Option<PathBuf>,
    /// Zero when nothing was downloaded.
    pub download_time: Duration,
}

enum Located {
    Folder(Folder),
    Remote(RemoteModel),
}

struct Pack {
    name: String,
    stored: Stored,
    download_time: Duration,
}

impl Store {
    /// An `ephemeral` machine, such as a Lambda instance, has no home folder and keeps nothing past a restart.
    pub fn new(cache_dir: Option<PathBuf>, ephemeral: bool) -> Self {
        let parent = || dirs::cache_dir().filter(|_| !ephemeral).unwrap_or_else(std::env::temp_dir);
        let root = cache_dir.unwrap_or_else(|| parent().join("tealight"));
        Self { cache: Cache { root, durable: !ephemeral }, named: Arc::default() }
    }

    /// Needs the network only for S3, where the name is in the manifest.
    pub async fn model_name(&self, source: &Source) -> Result<String> {
        match source {
            Source::Hub { model, .. } => Ok(model.clone()),
            _ => {
                let located = self.locate(source).await?;
                if let (Source::S3 { .. }, Located::Remote(remote)) = (source, &located) {
                    *self.named.lock().await = Some((source.clone(), remote.manifest.clone()));
                }
                located.name()
            }
        }
    }

    /// With no `precision`, a pack keeps its own and other models get the default.
    pub async fn prepare(&self, source: &Source, precision: Option<Precision>) -> Result<Prepared> {
        let Pack { name, stored: Stored { path, manifest }, download_time } =
            self.pack(source, precision).await?;
        Ok(Prepared {
            name,
            weights: path.join(WEIGHTS_PACK),
            prompt: path.join(PROMPT_PACK),
            warm_prefixes: manifest.lists(WARM_PACK).then(|| path.join(WARM_PACK)),
            download_time,
        })
    }

    /// A folder in the Hugging Face layout, for models that run from their original files.
    pub async fn fetch_embedding(&self, source: &Source) -> Result<PathBuf> {
        match self.locate(source).await? {
            Located::Folder(folder) => {
                layout::require_essentials(&folder.name()?, &folder.paths()?)?;
                blocking(move || folder.check(Check::Hashes).map(|()| folder.path)).await
            }
            Located::Remote(remote) => Ok(remote.fetch(&self.cache, Check::Sizes, None).await?.stored.path),
        }
    }

    /// Writes a pack to `out`, with the KV state of `system_prompts`.
    pub async fn export(
        &self,
        source: &Source,
        precision: Option<Precision>,
        system_prompts: Vec<String>,
        out: PathBuf,
    ) -> Result<Manifest> {
        let destination = blocking(move || export::Destination::open(&out)).await?;
        let pack = self.pack(source, precision).await?;
        blocking(move || destination.fill(&pack.stored, &pack.name, &system_prompts)).await
    }

    async fn locate(&self, source: &Source) -> Result<Located> {
        Ok(Located::Remote(match source {
            Source::Folder(path) => return Folder::open(path).map(Located::Folder),
            Source::Pinned(manifest) => RemoteModel::on_hub(manifest.clone()),
            Source::Hub { model, revision, gguf } => {
                RemoteModel::pin_hub_id(&self.cache, model, revision, gguf.as_deref()).await?
            }
            Source::S3 { location, manifest: Some(manifest) } => {
                RemoteModel::in_s3(location, manifest.clone())
            }
            Source::S3 { location, manifest: None } => {
                let named = self.named.lock().await.take_if(|(named, _)| named == source);
                match named {
                    Some((_, manifest)) => RemoteModel::in_s3(location, manifest),
                    None => RemoteModel::find_in_s3(&self.cache, location).await?,
                }
            }
        }))
    }

    async fn pack(&self, source: &Source, precision: Option<Precision>) -> Result<Pack> {
        let located = self.locate(source).await?;
        let name = located.name()?;
        let (stored, download_time) = match located {
            Located::Folder(Folder { path, manifest: Some(manifest), .. }) if layout::is_pack(&manifest) => {
                manifest.check(&path, Check::Sizes)?;
                (Stored { path, manifest }, Duration::ZERO)
            }
            Located::Remote(remote) if layout::is_pack(&remote.manifest) => {
                let fetched = remote.fetch(&self.cache, Check::Sizes, None).await?;
                (fetched.stored, fetched.download_time)
            }
            Located::Folder(folder) => {
                (self.pack_folder(folder, precision.unwrap_or_default()).await?, Duration::ZERO)
            }
            Located::Remote(remote) => self.pack_remote(remote, precision.unwrap_or_default()).await?,
        };
        if let Some(precision) = precision {
            pack::require_precision(&stored.path, precision)?;
        }
        Ok(Pack { name, stored, download_time })
    }

    async fn pack_folder(&self, folder: Folder, precision: Precision) -> Result<Stored> {
        folder.check(Check::Sizes)?;
        let (name, fingerprint) = (folder.name()?, folder.fingerprint()?);
        let slot = self.cache.slot(
            &name,
            &pack::kind(precision),
            &short_hash([folder.location().to_string_lossy()]),
        );
        let staging = match slot.claim(&fingerprint, Check::Sizes).await? {
            Claim::Stored(stored) => return Ok(stored),
            Claim::Vacant(staging) => staging,
        };
        blocking(move || {
            folder.check(Check::Hashes)?;
            let plan = Plan::new(&name, &folder.path, &folder.paths()?, precision)?;
            let written = plan.write(&folder.path, staging.path())?;
            if folder.fingerprint()? != fingerprint {
                return Err(StoreError::unusable(
                    name,
                    "its files changed while they were packed; try again",
                ));
            }
            publish(staging, &name, folder.revision(), &written)
        })
        .await
    }

    async fn pack_remote(&self, remote: RemoteModel, precision: Precision) -> Result<(Stored, Duration)> {
        let staging =
            match remote.slot(&self.cache, &pack::kind(precision)).claim(ONLY_VERSION, Check::Sizes).await? {
                Claim::Stored(stored) => return Ok((stored, Duration::ZERO)),
                Claim::Vacant(staging) => staging,
            };
        let paths = remote.manifest.paths();
        if layout::lone_gguf(&paths).is_none() {
            layout::require_essentials(&remote.manifest.model, &paths)?;
        }
        let fetched = remote.fetch(&self.cache, Check::Hashes, Some(precision)).await?;
        blocking(move || {
            let Stored { path, manifest } = fetched.stored;
            let plan = fetched
                .plan
                .map_or_else(|| Plan::new(&manifest.model, &path, &manifest.paths(), precision), Ok)?;
            let written = plan.write(&path, staging.path())?;
            Ok((publish(staging, &manifest.model, &manifest.revision, &written)?, fetched.download_time))
        })
        .await
    }
}

impl Located {
    fn name(&self) -> Result<String> {
        match self {
            Self::Folder(folder) => folder.name(),
            Self::Remote(remote) => Ok(remote.manifest.model.clone()),
        }
    }
}

fn publish(staging: Staging, model: &str, revision: &str, files: &[String]) -> Result<Stored> {
    let manifest = Manifest::describe(model, revision, staging.path(), files)?;
    staging.publish(manifest)
}

/// What `source` stands for at this moment, whatever the cache remembers.
pub async fn manifest(source: Source) -> Result<Manifest> {
    match source {
        Source::Pinned(manifest) | Source::S3 { manifest: Some(manifest), .. } => Ok(manifest),
        Source::Hub { model, revision, gguf } => {
            hub::Repository::new(&model, &revision)?.manifest(gguf.as_deref()).await
        }
        Source::S3 { location, .. } => s3::Bucket::connect(&location).await.manifest().await,
        Source::Folder(path) => blocking(move || Folder::open(&path)?.verified_manifest()).await,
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
    s3::Bucket::connect(location).await.upload(&Folder::open(folder)?.path, &manifest).await?;
    Ok(manifest)
}

pub(crate) fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Names a list of lines in a path: 128 bits of their SHA-256.
fn short_hash(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let hasher = lines
        .into_iter()
        .fold(Sha256::new(), |hasher, line| hasher.chain_update(line.as_ref()).chain_update("\n"));
    hex::encode(&hasher.finalize()[..16])
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await)
}

/// Passes a task's panic on to its caller.
fn joined<T>(outcome: Result<T, tokio::task::JoinError>) -> T {
    outcome.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(error) => std::panic::resume_unwind(Box::new(error)),
    })
}
