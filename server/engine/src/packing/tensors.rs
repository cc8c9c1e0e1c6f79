//! Reads a checkpoint's tensors as a pack's sections want them, and checks them against the configuration.

use std::ops::Range;

use tealight_kernels::{InstructionSet, interleave_gated};

use crate::checkpoint::Weights;
use crate::families::ModelConfig;
use crate::pack::PackError;
use crate::pack::sections::{Floats, Projection};

pub(super) struct Checkpoint<'a> {
    pub weights: &'a dyn Weights,
    pub config: &'a ModelConfig,
}

impl Checkpoint<'_> {
    pub fn read(&self, name: &str, shape: &[usize], rows: Range<usize>) -> Result<Vec<f32>, PackError> {
        let found = self.weights.shape(name).ok_or_else(|| PackError::tensor(name, "is missing"))?;
        if found != shape {
            let problem = format!("has shape {found:?}, where the configuration implies {shape:?}");
            return Err(PackError::tensor(name, problem));
        }
        let (mut values, factor) = (self.weights.rows(name, rows)?, self.config.folded.factor(name));
        if factor != 1.0 {
            values.iter_mut().for_each(|value| *value *= factor);
        }
        if !InstructionSet::fastest().sum(&values).is_finite() {
            return Err(PackError::tensor(name, "holds values that are not finite"));
        }
        Ok(values)
    }

    pub fn floats(&self, floats: &Floats) -> Result<Vec<f32>, PackError> {
        let stored = self.read(&floats.tensor, &floats.shape, 0..floats.shape[0])?;
        let columns = if floats.transposed { stored.len() / floats.shape[0] } else { 1 };
        let values = (0..columns).flat_map(|column| stored[column..].iter().step_by(columns));
        Ok(values.map(|value| value + floats.offset).collect())
    }

    /// The `weight` or `bias` of a projection's parts, in packed order: all rows, or a slice.
    pub fn joined(
        &self,
        projection: &Projection,
        tensor: &str,
        row_shape: &[usize],
        slice: &Option<Range<usize>>,
    ) -> Result<Vec<f32>, PackError> {
        let parts = projection.parts.iter().map(|&(ref name, outputs)| {
            let shape = [&[outputs], row_shape].concat();
            self.read(&format!("{name}.{tensor}"), &shape, slice.clone().unwrap_or(0..outputs))
        });
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        Ok(match projection.gated {
            true => interleave_gated(&parts[0], &parts[1], row_shape.iter().product()),
            false if parts.len() == 1 => parts.swap_remove(0),
            false => parts.concat(),
        })
    }
}
