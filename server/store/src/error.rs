//! What can go wrong between a source and its pack.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use indicatif::DecimalBytes;

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

const MAKE_ROOM: &str = "free some space, choose another folder (--cache-dir for the cache), \
                         or on Lambda raise the function's ephemeral storage";

/// Each message is complete: it names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error(
        "no such folder or file: {0:?}. A model is a folder, a manifest file, a GGUF file, \
         a Hub id (owner/name[@revision][:file.gguf]) or s3://bucket/prefix"
    )]
    UnknownSource(String),
    #[error("no such folder or file: {0:?}. If you mean the Hub's model of that name, write {0}@main")]
    NotInFolder(String),
    #[error("{0:?} is neither a path nor a Hub id")]
    NoTokenizer(String),
    #[error("{} is only a part of a model; name its folder", .0.display())]
    PartOfModel(PathBuf),
    #[error("{0:?} is not an S3 location; write s3://bucket/prefix")]
    NotS3(String),
    #[error("{origin} is not a valid manifest: {problem}")]
    Manifest { origin: String, problem: String },
    #[error(
        "{file} does not match its manifest: {problem}. \
         Restore the file or, if it was changed on purpose, make a new manifest or pack"
    )]
    Mismatch { file: String, problem: Mismatch },
    #[error("{model} cannot be served: {problem}")]
    Unusable { model: String, problem: String },
    #[error("{file} was not found: {remedy}")]
    Missing { file: String, remedy: String },
    #[error("access to {file} was denied: {remedy}")]
    Denied { file: String, remedy: String },
    #[error("the transfer of {file} failed: {problem}")]
    Transfer { file: String, problem: String },
    #[error("{0}; try again later")]
    Throttled(String),
    #[error("no space left in {}: {} more are needed; {MAKE_ROOM}", folder.display(), DecimalBytes(*short))]
    NoSpace { folder: PathBuf, short: u64 },
    #[error("cannot write {}: {cause}{}", path.display(), write_remedy(cause))]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} holds other files and is not a pack; choose a new or empty folder", .0.display())]
    Occupied(PathBuf),
    #[error("{0:?} is being downloaded or packed; remove it once that has ended")]
    InUse(String),
    #[error("cannot start {machine}: {problem}")]
    Execution { machine: String, problem: String },
}

#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    #[error("it is missing")]
    Absent,
    #[error("it is not listed")]
    Unlisted,
    #[error("its size is {found} bytes, not {expected}")]
    Size { expected: u64, found: u64 },
    #[error("it is corrupt or altered, with SHA-256 {found}, not {expected}")]
    Hash { expected: String, found: String },
}

impl StoreError {
    pub(crate) fn unusable(model: impl ToString, problem: impl std::fmt::Display) -> Self {
        Self::Unusable { model: model.to_string(), problem: format!("{problem:#}") }
    }

    /// Whether the source could not be heard, as opposed to having refused.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::Transfer { .. } | Self::Throttled(_))
    }
}

fn write_remedy(cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            format!("; {MAKE_ROOM}")
        }
        _ => "; choose a writable folder (--cache-dir for the cache; on Lambda, under /tmp)".into(),
    }
}

pub(crate) trait IoContext<T> {
    fn reading(self, path: &Path) -> Result<T>;
    fn writing(self, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn reading(self, path: &Path) -> Result<T> {
        self.map_err(|cause| StoreError::Read { path: path.into(), cause })
    }

    fn writing(self, path: &Path) -> Result<T> {
        self.map_err(|cause| StoreError::Write { path: path.into(), cause })
    }
}

/// Network errors hide the useful part ("connection refused") at the end of their chain of causes.
pub(crate) fn with_causes(error: impl std::error::Error + Send + Sync + 'static) -> String {
    format!("{:#}", anyhow::Error::new(error))
}
