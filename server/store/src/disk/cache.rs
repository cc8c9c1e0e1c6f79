//! The cache, which several processes may share and any of them may leave at any moment.
//!
//! Each thing cached has a slot. `SLOT/VERSION/` is a finished folder with a manifest: it appears by a
//! rename, never changes and is read with no lock. `SLOT/partial/` belongs to whoever holds `SLOT/lock`.
//! The slot's own date is that of its last use.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::disk::task::blocking;
use crate::error::{IoContext, Result, StoreError};
use crate::manifest::{Check, MANIFEST_FILE, Manifest};

pub(super) const LOCK: &str = "lock";
pub(super) const PARTIAL: &str = "partial";
const MAX_LABEL_CHARS: usize = 64;

#[derive(Clone, Debug)]
pub struct Cache {
    pub root: PathBuf,
    /// Whether the files outlive a power cut, and so must reach the disk before they are published.
    pub durable: bool,
}

#[derive(Clone)]
pub struct Slot {
    cache: Cache,
    path: PathBuf,
}

/// A finished folder.
#[derive(Clone)]
pub struct Stored {
    pub path: PathBuf,
    pub manifest: Manifest,
}

pub enum Claim {
    Stored(Stored),
    Vacant(Staging),
}

/// The sole right to fill a slot. Dropping it discards whatever was not published.
pub struct Staging {
    path: PathBuf,
    target: PathBuf,
    durable: bool,
    _lock: File,
}

impl Cache {
    /// `name` is for people who look at the cache; `kind` and `id` tell slots apart.
    pub fn slot(&self, name: &str, kind: &str, id: &str) -> Slot {
        Slot { cache: self.clone(), path: self.root.join(format!("{kind}--{}--{id}", label(name))) }
    }

    /// Each is checked, because the cache may have been pointed at a folder of other things.
    pub(super) fn slots(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let named = entries.filter(|entry| entry.file_name().to_string_lossy().matches("--").count() >= 2);
        named.map(|entry| entry.path()).filter(|slot| slot.join(LOCK).exists())
    }

    /// Clears what killed processes left, in every slot that nobody is filling.
    pub(super) fn sweep(&self) {
        for slot in self.slots() {
            if slot.join(PARTIAL).exists()
                && let Ok(lock) = File::options().write(true).open(slot.join(LOCK))
                && lock.try_lock().is_ok()
            {
                fs::remove_dir_all(slot.join(PARTIAL)).ok();
            }
        }
    }
}

impl Slot {
    /// The finished folder, unless it is absent or damaged.
    ///
    /// The manifest is written last, so a file with a later date has been touched, and everything is hashed.
    pub fn find(&self, version: &str, check: Check) -> Option<Stored> {
        let path = self.path.join(version);
        let manifest = Manifest::read(&path.join(MANIFEST_FILE)).ok()?;
        let date = |name: &str| fs::metadata(path.join(name)).and_then(|file| file.modified()).ok();
        let was_touched =
            manifest.entries().iter().map(|entry| date(&entry.path)).max()? > date(MANIFEST_FILE);
        manifest.check(&path, if was_touched { Check::Hashes } else { check }).ok()?;
        if was_touched {
            // This spares the next start, unless the cache is read-only.
            File::open(path.join(MANIFEST_FILE)).and_then(|file| file.set_modified(SystemTime::now())).ok();
        }
        File::open(&self.path).and_then(|slot| slot.set_modified(SystemTime::now())).ok();
        Some(Stored { path, manifest })
    }

    /// Keeps `cache remove` away for as long as it is held.
    pub fn share(&self) -> Option<File> {
        File::open(self.path.join(LOCK)).ok().filter(|lock| lock.try_lock_shared().is_ok())
    }

    /// The slot of this name in another folder, which is not kept.
    pub fn moved_to(&self, root: &Path) -> Self {
        let path = root.join(self.path.file_name().unwrap_or_default());
        Self { cache: Cache { root: root.into(), durable: false }, path }
    }

    /// Waits for any other process that is filling the slot, then yields its work or the right to do it.
    pub async fn claim(&self, version: &str, check: Check) -> Result<Claim> {
        let (slot, version) = (self.clone(), version.to_owned());
        blocking(move || slot.claim_blocking(&version, check)).await
    }

    fn claim_blocking(&self, version: &str, check: Check) -> Result<Claim> {
        if let Some(stored) = self.find(version, check) {
            return Ok(Claim::Stored(stored));
        }
        let lock = self.lock()?;
        if let Some(stored) = self.find(version, check) {
            return Ok(Claim::Stored(stored));
        }
        self.cache.sweep();
        // Older versions go too. A process that is serving one has it mapped, and keeps its copy.
        for entry in fs::read_dir(&self.path).reading(&self.path)?.flatten() {
            if entry.path().is_dir() {
                fs::remove_dir_all(entry.path()).writing(&entry.path())?;
            }
        }
        let path = self.path.join(PARTIAL);
        fs::create_dir(&path).writing(&path)?;
        let target = self.path.join(version);
        Ok(Claim::Vacant(Staging { path, target, durable: self.cache.durable, _lock: lock }))
    }

    /// The manifest that a Hub id or an S3 prefix last stood for.
    pub fn recall(&self) -> Option<Manifest> {
        Manifest::read(&self.path.join(MANIFEST_FILE)).ok()
    }

    pub fn remember(&self, manifest: &Manifest) -> Result<()> {
        let _lock = self.lock()?;
        let partial = self.path.join(PARTIAL);
        fs::create_dir_all(&partial).writing(&partial)?;
        manifest.write(&partial)?;
        fs::rename(partial.join(MANIFEST_FILE), self.path.join(MANIFEST_FILE)).writing(&self.path)?;
        fs::remove_dir(&partial).writing(&partial)
    }

    fn lock(&self) -> Result<File> {
        fs::create_dir_all(&self.path).writing(&self.path)?;
        let path = self.path.join(LOCK);
        lock(File::create(&path).writing(&path)?, &self.path)
    }
}

pub(super) fn label(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
    name.chars().map(plain).take(MAX_LABEL_CHARS).collect()
}

/// The system releases the lock when the file is closed or its process dies.
pub fn lock(file: File, folder: &Path) -> Result<File> {
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            tracing::info!("waiting for another process that is writing {}", folder.display());
            file.lock().writing(folder)?;
        }
        Err(TryLockError::Error(cause)) => return Err(cause).writing(folder),
    }
    Ok(file)
}

/// Refuses at once what would otherwise fail after minutes of work.
pub fn require_space(folder: &Path, bytes: u64) -> Result<()> {
    // Some network file systems report no size at all.
    let Some(disk) = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0) else { return Ok(()) };
    match bytes.saturating_sub(disk.f_bavail.saturating_mul(disk.f_frsize)) {
        0 => Ok(()),
        short => Err(StoreError::NoSpace { folder: folder.into(), short }),
    }
}

pub fn flush_to_disk(folder: &Path, manifest: &Manifest) -> Result<()> {
    manifest.paths().iter().map(String::as_str).chain([MANIFEST_FILE]).try_for_each(|path| {
        let file = folder.join(path);
        File::open(&file).and_then(|file| file.sync_all()).writing(&file)
    })
}

impl Staging {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn publish(self, manifest: Manifest) -> Result<Stored> {
        manifest.write(&self.path)?;
        if self.durable {
            flush_to_disk(&self.path, &manifest)?;
        }
        fs::rename(&self.path, &self.target).writing(&self.target)?;
        Ok(Stored { path: self.target.clone(), manifest })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.path).ok();
    }
}
