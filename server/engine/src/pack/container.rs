//! The envelope of the engine's files, which lets a cut, altered or foreign one be refused.
//!
//! | bytes | little-endian |
//! |---|---|
//! | 8 | what kind of file it is |
//! | 4 | format version |
//! | 4 | length of the header |
//! | 8 | length of the data |
//! | 32 | SHA-256 of the 24 bytes above and the header |
//! | | the header: JSON, padded with spaces so that the data starts on a cache line |
//! | | the data |

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytemuck::{Pod, Zeroable};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use tealight_kernels::MappedFile;

use crate::families::ConfigError;

pub const PACK_VERSION: u32 = 3;
pub(crate) const ALIGNMENT: usize = 64;

const _: () = assert!(cfg!(target_endian = "little"), "packs are mapped as they are stored");

pub(crate) type Kind = [u8; 8];
pub(crate) type Checksum = [u8; 32];

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{} cannot be used: {reason}", path.display())]
    Unusable { path: PathBuf, reason: String },
    #[error("the checkpoint's tensor `{name}` {problem}")]
    Tensor { name: String, problem: String },
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("the model cannot be run: {0}")]
    Forward(#[from] candle_core::Error),
    #[error("the prefixes cannot be computed: {0}")]
    Prefixes(String),
}

impl PackError {
    pub(crate) fn unusable(path: &Path, reason: impl ToString) -> Self {
        Self::Unusable { path: path.into(), reason: reason.to_string() }
    }

    pub(crate) fn tensor(name: &str, problem: impl ToString) -> Self {
        Self::Tensor { name: name.into(), problem: problem.to_string() }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Preamble {
    kind: Kind,
    version: u32,
    header_len: u32,
    data_len: u64,
    checksum: Checksum,
}

impl Preamble {
    fn expected_checksum(&self, header: &[u8]) -> Checksum {
        let fields = &bytemuck::bytes_of(self)[..std::mem::offset_of!(Self, checksum)];
        Sha256::new().chain_update(fields).chain_update(header).finalize().into()
    }
}

/// Writes everything that comes before the data.
pub(crate) fn write_head(
    kind: Kind,
    header: &impl Serialize,
    data_len: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut json = serde_json::to_vec(header)?;
    let data_start = (size_of::<Preamble>() + json.len()).next_multiple_of(ALIGNMENT);
    json.resize(data_start - size_of::<Preamble>(), b' ');
    let header_len = u32::try_from(json.len()).map_err(io::Error::other)?;
    let mut preamble =
        Preamble { kind, version: PACK_VERSION, header_len, data_len: data_len as u64, checksum: [0; 32] };
    preamble.checksum = preamble.expected_checksum(&json);
    out.write_all(bytemuck::bytes_of(&preamble))?;
    out.write_all(&json)
}

pub(crate) struct Container {
    pub file: Arc<MappedFile>,
    pub version: u32,
    pub checksum: Checksum,
    pub(super) data_start: usize,
}

impl Container {
    pub fn open<H: DeserializeOwned>(kind: Kind, path: &Path) -> Result<(H, Self), PackError> {
        Self::read(kind, MappedFile::open(path).map_err(|error| PackError::unusable(path, error))?, path)
    }

    /// `path` is for errors.
    pub fn read<H: DeserializeOwned>(
        kind: Kind,
        file: MappedFile,
        path: &Path,
    ) -> Result<(H, Self), PackError> {
        Self::at(kind, file.into(), 0, path)
    }

    /// The file with which this one's data ends, from byte `start` of it.
    pub fn inner<H: DeserializeOwned>(
        &self,
        kind: Kind,
        start: usize,
        path: &Path,
    ) -> Result<(H, Self), PackError> {
        Self::at(kind, Arc::clone(&self.file), self.data_start + start, path)
    }

    fn at<H: DeserializeOwned>(
        kind: Kind,
        file: Arc<MappedFile>,
        start: usize,
        path: &Path,
    ) -> Result<(H, Self), PackError> {
        let (preamble, header) =
            check(kind, &file[start..]).map_err(|reason| PackError::unusable(path, reason))?;
        let data_start = start + size_of::<Preamble>() + header.len();
        let header = serde_json::from_slice(header)
            .map_err(|error| PackError::unusable(path, format!("its header cannot be read: {error}")))?;
        Ok((header, Self { file, version: preamble.version, checksum: preamble.checksum, data_start }))
    }

    pub fn data(&self) -> &[u8] {
        &self.file[self.data_start..]
    }

    /// For a model whose configuration implies `data_len` bytes of weights.
    pub fn prepare_for(&self, data_len: usize, path: &Path) -> Result<(), PackError> {
        if data_len != self.data().len() {
            return Err(PackError::unusable(path, "its data does not fit its configuration; pack it again"));
        }
        self.file.prefer_huge_pages();
        Ok(())
    }
}

fn check(kind: Kind, bytes: &[u8]) -> Result<(Preamble, &[u8]), String> {
    let Some((preamble, rest)) =
        bytes.split_at_checked(size_of::<Preamble>()).filter(|_| bytes.starts_with(&kind))
    else {
        return Err("it is not a file of this kind that Tealight packed".into());
    };
    let preamble: Preamble = bytemuck::pod_read_unaligned(preamble);
    if preamble.version > PACK_VERSION {
        let version = preamble.version;
        return Err(format!(
            "it has format version {version}, and this build reads up to {PACK_VERSION}; upgrade Tealight"
        ));
    }
    let Some((header, data)) = rest.split_at_checked(preamble.header_len as usize) else {
        return Err("it is cut short within its header; fetch or pack it again".into());
    };
    let aligned = (size_of::<Preamble>() + header.len()).is_multiple_of(ALIGNMENT);
    if !aligned || preamble.checksum != preamble.expected_checksum(header) {
        return Err("its header has been altered; fetch or pack it again".into());
    }
    if data.len() as u64 != preamble.data_len {
        let (found, expected) = (data.len(), preamble.data_len);
        let fault = if (found as u64) < expected { "cut short" } else { "too long" };
        return Err(format!(
            "it is {fault}, with {found} bytes of data for {expected}; fetch or pack it again"
        ));
    }
    Ok((preamble, header))
}
