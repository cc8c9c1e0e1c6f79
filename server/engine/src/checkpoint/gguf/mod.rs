//! A GGUF file, as llama.cpp's converter writes it, seen as the checkpoint that it was made from.

mod config;
mod families;
mod header;
mod tensors;

use std::{collections::HashMap, fs::File, ops::Range, path::Path};

use candle_core::{
    Device,
    quantized::{GgmlDType, ggml_file::qtensor_from_ggml, gguf_file::TensorInfo},
};
pub use header::{GgufError, GgufHeader};
use tealight_kernels::MappedFile;

use self::tensors::{Change, Role};
use super::{Weights, read_at};
use crate::families::ModelConfig;
use crate::pack::PackError;

/// What RoPE's scalings become: a divisor for each frequency.
const ROPE_DIVISORS: &str = "rope_freqs.weight";
const SHORT_DIVISORS: &str = "rope_factors_short.weight";
const LONG_DIVISORS: &str = "rope_factors_long.weight";

pub struct Gguf {
    config: ModelConfig,
    file: File,
    tensors: HashMap<String, Stored>,
}

struct Stored {
    offset: u64,
    shape: Vec<usize>,
    dtype: GgmlDType,
    row_len: usize,
    row_bytes: usize,
    role: Role,
}

impl Gguf {
    /// The header holds the vocabulary, so it is handed over and can be dropped before packing.
    pub fn open(path: &Path) -> Result<(GgufHeader, Self), PackError> {
        let map = MappedFile::open(path).map_err(|error| PackError::unusable(path, error))?;
        let header = GgufHeader::parse(&map).map_err(|error| PackError::unusable(path, error))?;
        let (config, family) = (header.outline()?, header.family()?);
        let mut tensors = HashMap::new();
        for (name, info) in &header.tensors {
            let Some(role) = Role::of(name, family, &config) else { continue };
            let stored =
                Stored::locate(info, role, header.data_start..map.len() as u64).ok_or_else(|| {
                    let reason = format!("it is cut short or damaged at the tensor `{name}`; fetch it again");
                    PackError::unusable(path, reason)
                })?;
            tensors.insert(stored.role.name.clone(), stored);
        }
        let mut gguf = Self { config, file: File::open(path)?, tensors };
        for (name, is_long) in [(ROPE_DIVISORS, false), (SHORT_DIVISORS, false), (LONG_DIVISORS, true)] {
            gguf.divide_frequencies(name, is_long)?;
        }
        Ok((header, gguf))
    }

    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    /// Takes a tensor with a divisor for each of RoPE's frequencies out of the weights, and applies it.
    fn divide_frequencies(&mut self, name: &str, is_long: bool) -> Result<(), PackError> {
        let Some(shape) = self.shape(name) else { return Ok(()) };
        let pairs = self.config.ropes[0].frequencies.len();
        if shape != [pairs] {
            return Err(PackError::tensor(name, format!("has shape {shape:?}, not [{pairs}]")));
        }
        let divisors = self.rows(name, 0..pairs)?;
        if !divisors.iter().all(|divisor| divisor.is_normal()) {
            return Err(PackError::tensor(name, "holds a value that cannot divide a frequency"));
        }
        let rope = &mut self.config.ropes[0];
        let frequencies = rope
            .long
            .as_mut()
            .filter(|_| is_long)
            .map_or(&mut rope.frequencies, |long| &mut long.frequencies);
        frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= divisor);
        self.tensors.remove(name);
        Ok(())
    }

    fn read(&self, stored: &Stored, rows: Range<usize>) -> candle_core::Result<Vec<f32>> {
        let mut bytes = vec![0; rows.len() * stored.row_bytes];
        read_at(&self.file, &mut bytes, stored.offset + (rows.start * stored.row_bytes) as u64)?;
        let blocks =
            qtensor_from_ggml(stored.dtype, &bytes, vec![rows.len() * stored.row_len], &Device::Cpu)?;
        blocks.dequantize(&Device::Cpu)?.to_vec1()
    }
}

impl Weights for Gguf {
    fn names(&self) -> Vec<&str> {
        self.tensors.keys().map(String::as_str).collect()
    }

    fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.tensors.get(name).map(|stored| stored.shape.clone())
    }

    fn rows(&self, name: &str, rows: Range<usize>) -> Result<Vec<f32>, PackError> {
        let stored = self.tensors.get(name).ok_or_else(|| PackError::tensor(name, "is missing"))?;
        if !stored.row_len.is_multiple_of(stored.dtype.block_size()) {
            return Err(PackError::tensor(
                name,
                format!("has rows that end within a {:?} block", stored.dtype),
            ));
        }
        let read = |rows| {
            self.read(stored, rows)
                .map_err(|error| PackError::tensor(name, format!("cannot be read: {error}")))
        };
        let Role { row_order, change, .. } = &stored.role;
        let values = match row_order.as_ref().filter(|order| order.len() == stored.shape[0]) {
            // Hardly two rows are neighbours, so all that lies between them is read at once.
            Some(order) => {
                let (own, len) = (&order[rows], stored.row_len);
                let first = own.iter().min().map_or(0, |row| *row);
                let span = read(first..own.iter().max().map_or(0, |row| row + 1))?;
                own.iter().flat_map(|row| &span[(row - first) * len..][..len]).copied().collect()
            }
            None => read(rows)?,
        };
        Ok(match change {
            Change::Columns(order) if order.len() == stored.row_len => {
                values.chunks(order.len()).flat_map(|row| order.iter().map(|&column| row[column])).collect()
            }
            Change::NegatedExponential => values.iter().map(|&value| f64::from(-value).ln() as f32).collect(),
            _ => values,
        })
    }
}

impl Stored {
    /// `None` unless the tensor lies within `data`.
    fn locate(info: &TensorInfo, role: Role, data: Range<u64>) -> Option<Self> {
        let (dtype, mut shape) = (info.ggml_dtype, info.shape.dims().to_vec());
        if role.change == Change::Squeezed && shape.len() == 2 {
            shape.insert(1, 1);
        }
        let (rows, row_shape) = shape.split_first()?;
        let row_len = row_shape.iter().try_fold(1, |len: usize, size| len.checked_mul(*size))?;
        let row_bytes = row_len.checked_mul(dtype.type_size())? / dtype.block_size();
        let offset = data.start.checked_add(info.offset)?;
        let end = offset.checked_add(rows.checked_mul(row_bytes)? as u64)?;
        (end <= data.end).then_some(Self { offset, shape, dtype, row_len, row_bytes, role })
    }
}
