//! Writes a pack to a folder that the user names.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tealight_engine::KvPrecision;
use tealight_prompt::Chat;

use crate::Prepared;
use crate::disk::cache::{flush_to_disk, lock, require_space};
use crate::disk::local;
use crate::error::{IoContext, Result, StoreError};
use crate::manifest::layout::{PROMPT_PACK, WARM_PACK, WEIGHTS_PACK};
use crate::manifest::{Entry, MANIFEST_FILE, Manifest};
use crate::packing::warm::bake;

/// Inside the folder, which may be a mount point and so cannot be renamed into place.
const PARTIAL: &str = ".tealight-partial";

/// A folder that is new, empty or an earlier pack, locked against another `tealight pack`.
pub struct Destination {
    path: PathBuf,
    partial: PathBuf,
    /// The folders that were made for it, innermost first. A failure takes them away again.
    made: Vec<PathBuf>,
    _lock: File,
}

impl Destination {
    pub fn open(path: &Path) -> Result<Self> {
        let made = path.ancestors().take_while(|folder| !folder.exists()).map(Path::to_owned).collect();
        fs::create_dir_all(path).writing(path)?;
        let lock = lock(File::open(path).reading(path)?, path)?;
        if !path.exists() {
            // The process that held the lock had made the folder, and failed.
            return Self::open(path);
        }
        let mut names = fs::read_dir(path).reading(path)?.flatten().map(|entry| entry.file_name());
        if !path.join(WEIGHTS_PACK).exists() && names.any(|name| name != PARTIAL && name != "lost+found") {
            return Err(StoreError::Occupied(path.into()));
        }
        let destination = Self { path: path.into(), partial: path.join(PARTIAL), made, _lock: lock };
        fs::remove_dir_all(&destination.partial).ok();
        fs::create_dir(&destination.partial).writing(&destination.partial)?;
        Ok(destination)
    }

    /// A pack that is made here need not be copied.
    pub fn workshop(&self) -> PathBuf {
        self.partial.join("workshop")
    }

    /// Moves or copies `pack`. Openings, if given, replace those that it has.
    pub fn fill(
        self,
        pack: &Prepared,
        openings: &[Chat],
        kv_precision: Option<KvPrecision>,
    ) -> Result<Manifest> {
        let (model, original) = (&pack.name, Manifest::read(&pack.folder.join(MANIFEST_FILE))?);
        let is_own = pack.folder.starts_with(self.workshop());
        require_space(&self.path, if is_own { 0 } else { original.size() })?;
        let mut entries = original.entries().to_vec();
        entries.retain(|entry| match entry.path.as_str() {
            WEIGHTS_PACK | PROMPT_PACK => true,
            WARM_PACK => openings.is_empty(),
            _ => false,
        });
        for entry in &entries {
            let (from, to) = (pack.folder.join(&entry.path), self.partial.join(&entry.path));
            if is_own { fs::rename(from, &to).writing(&to) } else { entry.copy(&from, &to) }?;
        }
        if !openings.is_empty() {
            bake(model, &self.partial, openings, kv_precision)?;
            entries.push(Entry::describe(&self.partial, WARM_PACK)?);
        }
        let manifest = Manifest::new(model, &original.revision, entries)?;
        manifest.write(&self.partial)?;
        flush_to_disk(&self.partial, &manifest)?;
        self.publish(&manifest)?;
        Ok(manifest)
    }

    /// The old manifest goes first and the new one comes last, so that a mixture of two packs has none.
    fn publish(&self, manifest: &Manifest) -> Result<()> {
        for name in [MANIFEST_FILE, WARM_PACK] {
            local::remove(&self.path.join(name))?;
        }
        for name in [WEIGHTS_PACK, PROMPT_PACK, WARM_PACK, MANIFEST_FILE] {
            if name == MANIFEST_FILE || manifest.lists(name) {
                fs::rename(self.partial.join(name), self.path.join(name)).writing(&self.path)?;
            }
        }
        Ok(())
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.partial).ok();
        // Only an empty folder can be removed, so a finished pack stays.
        self.made.iter().try_for_each(fs::remove_dir).ok();
    }
}
