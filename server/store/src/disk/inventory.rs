//! What the cache holds, model by model, and how one is taken out of it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::cache::{Cache, LOCK, PARTIAL, label};
use crate::error::{IoContext, Result, StoreError};
use crate::manifest::{MANIFEST_FILE, Manifest};

/// All that the cache holds under one name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CachedModel {
    pub name: String,
    /// `files` for a download, and a precision for each pack.
    pub kinds: Vec<String>,
    pub bytes: u64,
    pub last_used: SystemTime,
}

/// A folder with a manifest: a finished one, or the slot of a pin.
struct Holding {
    slot: PathBuf,
    folder: PathBuf,
    manifest: Manifest,
}

impl Cache {
    /// By name.
    pub fn models(&self) -> Vec<CachedModel> {
        let mut models = BTreeMap::new();
        for Holding { slot, manifest, .. } in self.holdings().filter(|holding| !holding.is_pin()) {
            let last_used =
                fs::metadata(&slot).and_then(|slot| slot.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
            let name = manifest.model.clone();
            let model = models.entry(name.clone()).or_insert(CachedModel {
                name,
                kinds: Vec::new(),
                bytes: 0,
                last_used,
            });
            model.kinds.extend(file_name(&slot).split('-').next().map(String::from));
            model.kinds.sort();
            model.bytes += manifest.size();
            model.last_used = model.last_used.max(last_used);
        }
        models.into_values().collect()
    }

    /// Returns the bytes removed. A process that serves the model has it mapped, and keeps its copy.
    pub fn remove(&self, name: &str) -> Result<u64> {
        let is_named = |holding: &Holding| holding.manifest.model.eq_ignore_ascii_case(name);
        let holdings: Vec<_> = self.holdings().filter(is_named).collect();
        let Some(first) = holdings.first() else {
            self.sweep();
            let (file, remedy) = (format!("{name:?}"), "`tealight cache list` shows the names".into());
            return Err(StoreError::Missing { file, remedy });
        };
        // A pack in the making has no manifest yet, and reads the download.
        let mark = format!("--{}--", label(&first.manifest.model));
        let is_affected = |slot: &PathBuf| {
            file_name(slot).contains(&mark) || holdings.iter().any(|holding| holding.slot == *slot)
        };
        let hold = |slot: PathBuf| {
            let lock = File::options().write(true).open(slot.join(LOCK)).writing(&slot)?;
            lock.try_lock().map(|()| lock).map_err(|_| StoreError::InUse(name.into()))
        };
        let locks: Vec<_> = self.slots().filter(is_affected).map(hold).collect::<Result<_>>()?;
        for holding @ Holding { slot, folder, .. } in &holdings {
            if holding.is_pin() {
                fs::remove_file(folder.join(MANIFEST_FILE)).writing(folder)?;
            } else {
                fs::remove_dir_all(slot.join(PARTIAL)).ok();
                fs::rename(folder, slot.join(PARTIAL)).writing(folder)?;
            }
        }
        // They go as what killed processes left does. Lock files stay, since a process may be waiting for one.
        drop(locks);
        self.sweep();
        Ok(holdings.iter().filter(|holding| !holding.is_pin()).map(|holding| holding.manifest.size()).sum())
    }

    fn holdings(&self) -> impl Iterator<Item = Holding> {
        self.slots().flat_map(|slot| {
            let versions = fs::read_dir(&slot).into_iter().flatten().flatten().map(|entry| entry.path());
            let folders = versions.filter(|folder| !folder.ends_with(PARTIAL)).chain([slot.clone()]);
            folders.filter_map(move |folder| {
                let manifest = Manifest::read(&folder.join(MANIFEST_FILE)).ok()?;
                Some(Holding { slot: slot.clone(), folder, manifest })
            })
        })
    }
}

impl Holding {
    fn is_pin(&self) -> bool {
        self.folder == self.slot
    }
}

fn file_name(slot: &Path) -> &str {
    slot.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
