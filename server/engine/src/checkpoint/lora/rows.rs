//! The arithmetic of a merge.

use std::ops::Range;

use super::{Merged, Role, Tensor};
use crate::checkpoint::{Weights, rows_of};
use crate::pack::PackError;

impl Merged<'_> {
    fn whole(&self, name: &str) -> Result<Vec<f32>, PackError> {
        self.adapter.rows(name, 0..rows_of(self.adapter, name))
    }

    /// Two matrices whose product is the change to these rows, before it is scaled.
    fn factors(&self, tensor: &Tensor, rows: Range<usize>) -> Result<Option<[Vec<f32>; 2]>, PackError> {
        let part = |role| tensor.changes.get(&role).copied();
        if let (Some(down), Some(up)) = (part(Role::Down), part(Role::Up)) {
            return Ok(Some([self.adapter.rows(up, rows)?, self.whole(down)?]));
        }
        let (Some(down), Some(up)) = (part(Role::TableDown), part(Role::TableUp)) else { return Ok(None) };
        let rank = rows_of(self.adapter, down);
        Ok(Some([
            columns(&self.whole(down)?, tensor.shape[0], rows),
            columns(&self.whole(up)?, rank, 0..rank),
        ]))
    }
}

impl Weights for Merged<'_> {
    fn names(&self) -> Vec<&str> {
        self.tensors.keys().copied().collect()
    }

    fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.tensors.get(name).map(|tensor| tensor.shape.clone())
    }

    /// Sums run in a fixed order, so that every machine gets the same bits.
    fn rows(&self, name: &str, rows: Range<usize>) -> Result<Vec<f32>, PackError> {
        let tensor = self.tensors.get(name).ok_or_else(|| PackError::tensor(name, "is missing"))?;
        let read =
            |role| tensor.changes.get(&role).map(|part| self.adapter.rows(part, rows.clone())).transpose();
        let mut values = match read(Role::Replacement)? {
            Some(values) => values,
            None => self.base.rows(tensor.stored, rows.clone())?,
        };
        if let Some(shift) = read(Role::Shift)? {
            add_scaled(&mut values, tensor.scale, &shift);
        }
        let Some([left, right]) = self.factors(tensor, rows.clone())? else { return Ok(values) };
        let width = tensor.shape[1];
        for (row, factors) in values.chunks_mut(width).zip(left.chunks(right.len() / width)) {
            for (factor, change) in factors.iter().zip(right.chunks(width)) {
                add_scaled(row, tensor.scale * factor, change);
            }
        }
        for (row, magnitude) in values.chunks_mut(width).zip(read(Role::Magnitude)?.unwrap_or_default()) {
            let length = row.iter().map(|&value| f64::from(value * value)).sum::<f64>().sqrt() as f32;
            row.iter_mut().for_each(|value| *value *= magnitude / length);
        }
        Ok(values)
    }
}

fn add_scaled(values: &mut [f32], factor: f32, others: &[f32]) {
    values.iter_mut().zip(others).for_each(|(value, other)| *value += factor * other);
}

/// Some of a matrix's columns, as rows.
fn columns(matrix: &[f32], width: usize, wanted: Range<usize>) -> Vec<f32> {
    wanted.flat_map(|column| matrix[column..].iter().step_by(width)).copied().collect()
}
