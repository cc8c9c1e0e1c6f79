//! A checkpoint in transformers' own format.

use std::{
    collections::HashMap,
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
};

use candle_core::{DType, Device, Tensor, safetensors::SliceSafetensors};
use tealight_kernels::MappedFile;

use super::{Weights, read_at};
use crate::pack::PackError;

/// One or more safetensors files.
pub struct Safetensors {
    files: Vec<File>,
    tensors: HashMap<String, Stored>,
}

struct Stored {
    file: usize,
    offset: usize,
    shape: Vec<usize>,
    /// The name of a type that is no float is kept for the error, in case the tensor is needed.
    dtype: Result<DType, String>,
}

impl Safetensors {
    pub fn open(paths: &[PathBuf]) -> Result<Self, PackError> {
        let mut checkpoint = Self { files: Vec::new(), tensors: HashMap::new() };
        for path in paths {
            checkpoint.add(path, "").map_err(|error| PackError::unusable(path, error))?;
        }
        Ok(checkpoint)
    }

    /// Adds the file of a module that is saved in a folder of its own. Its tensors' names follow the folder's.
    pub fn with_module(mut self, folder: &str, path: &Path) -> Result<Self, PackError> {
        self.add(path, &format!("{folder}.")).map_err(|error| PackError::unusable(path, error))?;
        Ok(self)
    }

    /// The map serves only the index. Tensors are read, so that they do not stay resident.
    fn add(&mut self, path: &Path, prefix: &str) -> candle_core::Result<()> {
        let map = MappedFile::open(path)?;
        for (name, view) in SliceSafetensors::new(&map)?.tensors() {
            let float = DType::try_from(view.dtype())
                .ok()
                .filter(|dtype| dtype.is_float() && dtype.size_in_bytes() > 1);
            let stored = Stored {
                file: self.files.len(),
                offset: view.data().as_ptr().addr() - map.as_ptr().addr(),
                shape: view.shape().to_vec(),
                dtype: float.ok_or_else(|| format!("{:?}", view.dtype())),
            };
            if self.tensors.insert(format!("{prefix}{name}"), stored).is_some() {
                candle_core::bail!("its tensor `{name}` is in another shard too");
            }
        }
        self.files.push(File::open(path)?);
        Ok(())
    }
}

impl Weights for Safetensors {
    fn names(&self) -> Vec<&str> {
        self.tensors.keys().map(String::as_str).collect()
    }

    fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.tensors.get(name).map(|stored| stored.shape.clone())
    }

    fn rows(&self, name: &str, rows: Range<usize>) -> Result<Vec<f32>, PackError> {
        let stored = self.tensors.get(name).ok_or_else(|| PackError::tensor(name, "is missing"))?;
        let dtype = *stored
            .dtype
            .as_ref()
            .map_err(|dtype| PackError::tensor(name, format!("is {dtype}; supported: BF16, F16, F32")))?;
        let row_len: usize = stored.shape.iter().skip(1).product();
        let row_bytes = row_len * dtype.size_in_bytes();
        let mut bytes = vec![0; rows.len() * row_bytes];
        let offset = (stored.offset + rows.start * row_bytes) as u64;
        let read = read_at(&self.files[stored.file], &mut bytes, offset);
        read.map_err(|error| PackError::tensor(name, format!("cannot be read: {error}")))?;
        Tensor::from_raw_buffer(&bytes, dtype, &[rows.len() * row_len], &Device::Cpu)
            .and_then(|tensor| tensor.to_dtype(DType::F32)?.to_vec1())
            .map_err(|error| PackError::tensor(name, format!("cannot be converted: {error}")))
    }
}
