//! Files that appear whole or not at all, and may be absent. All of this blocks.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{IoContext, Result};

const DRAFT_PREFIX: &str = ".partial-";

/// A file that has yet to get its name. Dropping it removes it.
pub struct Draft {
    file: NamedTempFile,
    target: PathBuf,
}

impl Draft {
    pub fn holding(target: PathBuf, bytes: &[u8]) -> Result<Self> {
        fs::create_dir_all(folder_of(&target)).writing(&target)?;
        // Like any new file, it is left to the umask.
        let mut builder = tempfile::Builder::new();
        builder.prefix(DRAFT_PREFIX).permissions(Permissions::from_mode(0o666));
        Self { file: builder.tempfile_in(folder_of(&target)).writing(&target)?, target }.append(bytes)
    }

    pub fn append(mut self, bytes: &[u8]) -> Result<Self> {
        self.file.write_all(bytes).writing(&self.target)?;
        Ok(self)
    }

    pub fn replace(self) -> Result<()> {
        self.publish(|file, target| Ok(file.persist(target).map(drop)?))
    }

    /// Unless the file exists.
    pub fn add(self) -> Result<()> {
        self.publish(|file, target| match file.persist_noclobber(target) {
            Err(refusal) if refusal.error.kind() != ErrorKind::AlreadyExists => Err(refusal.error),
            _ => Ok(()),
        })
    }

    fn publish(self, rename: impl FnOnce(NamedTempFile, &Path) -> io::Result<()>) -> Result<()> {
        let Self { file, target } = self;
        let renamed = file.as_file().sync_all().and_then(|()| rename(file, &target));
        renamed.and_then(|()| File::open(folder_of(&target))?.sync_all()).writing(&target)
    }
}

/// As in S3, a folder is no file. Nor is a pipe, since it cannot be read twice.
pub fn size(path: &Path) -> Result<Option<u64>> {
    match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotADirectory | ErrorKind::InvalidFilename) => {
            Ok(None)
        }
        found => Ok(if_present(found).reading(path)?.filter(fs::Metadata::is_file).map(|file| file.len())),
    }
}

pub fn get(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path)).reading(path)
}

pub fn list(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in entries(folder)?.filter(|entry| !is_draft(entry)) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            names.extend(list(&entry.path())?.iter().map(|inner| format!("{name}/{inner}")));
        } else {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

pub fn remove(path: &Path) -> Result<()> {
    if_present(fs::remove_file(path)).map(drop).writing(path)
}

pub fn remove_folder(folder: &Path) -> Result<()> {
    if_present(fs::remove_dir_all(folder)).writing(folder)?;
    entries(folder_of(folder))?.filter(is_draft).try_for_each(|draft| remove(&draft.path()))
}

/// Whether no link on the way from `root` to `path` leads elsewhere.
pub fn stays_within(root: &Path, path: &Path) -> bool {
    let existing = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    root.canonicalize().map_or(true, |root| existing.is_some_and(|path| path.starts_with(root)))
}

fn entries(folder: &Path) -> Result<impl Iterator<Item = fs::DirEntry> + use<>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    Ok(if_present(entries).reading(folder)?.into_iter().flatten())
}

fn is_draft(entry: &fs::DirEntry) -> bool {
    entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
