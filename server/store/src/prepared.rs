//! A model's files on the local disk.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::disk::cache::Stored;
use crate::disk::task::blocking;
use crate::error::Result;
use crate::manifest::layout::{PROMPT_PACK, WARM_PACK, WEIGHTS_PACK};
use crate::manifest::{MANIFEST_FILE, Manifest, hash};
use crate::sources::folder::Folder;

#[derive(Clone, Debug)]
pub struct Prepared {
    pub name: String,
    pub folder: PathBuf,
    /// Zero when nothing was downloaded.
    pub download_time: Duration,
    pub(crate) paths: Vec<String>,
    /// Of a folder in the cache, which may be removed while it is served.
    cached: Option<Manifest>,
}

impl Prepared {
    pub(crate) fn in_place(folder: &Folder) -> Result<Self> {
        let (name, paths) = (folder.name()?, folder.paths()?);
        Ok(Self { name, folder: folder.path.clone(), download_time: Duration::ZERO, paths, cached: None })
    }

    pub(crate) fn in_cache(name: String, stored: Stored, download_time: Duration) -> Self {
        Self {
            name,
            folder: stored.path,
            download_time,
            paths: stored.manifest.paths(),
            cached: Some(stored.manifest),
        }
    }

    pub fn weights_pack(&self) -> PathBuf {
        self.folder.join(WEIGHTS_PACK)
    }

    pub fn prompt_pack(&self) -> PathBuf {
        self.folder.join(PROMPT_PACK)
    }

    pub fn warm_pack(&self) -> Option<PathBuf> {
        self.paths.iter().any(|path| path == WARM_PACK).then(|| self.folder.join(WARM_PACK))
    }

    /// Blocking. Tells this model from any that would answer otherwise. Only files with no manifest are read.
    pub fn digest(&self) -> Result<String> {
        let read = || {
            Folder::open(&self.folder)
                .and_then(|folder| folder.manifest.clone().map_or_else(|| folder.verified_manifest(), Ok))
        };
        let manifest = self.cached.clone().map_or_else(read, Ok)?;
        let files = manifest.entries().iter().filter(|entry| entry.path != WARM_PACK);
        Ok(hash::short(files.map(|entry| &entry.sha256)))
    }

    /// For files that could not be opened. If the cache's copy is at fault, the next load makes another.
    pub async fn discard_if_damaged(&self) -> bool {
        let folder = self.folder.clone();
        if self.cached.is_none() || blocking(move || crate::verify(&folder)).await.is_ok() {
            return false;
        }
        tracing::warn!("{} is damaged, so it is made again", self.folder.display());
        fs::remove_file(self.folder.join(MANIFEST_FILE)).ok();
        true
    }
}
