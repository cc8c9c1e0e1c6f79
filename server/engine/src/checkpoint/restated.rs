//! Shows a checkpoint under the names that layouts use. One that stores its gate and up projections as one tensor
//! appears to have both.

use std::collections::HashMap;
use std::ops::Range;

use super::{Weights, rows_of};
use crate::pack::PackError;

/// What a stored module holds, in the order of its rows.
const MODULES: [(&str, &[&str]); 5] = [
    ("shared_mlp.input_linear", &["mlp.gate_proj", "mlp.up_proj"]),
    ("shared_mlp.output_linear", &["mlp.down_proj"]),
    ("mlp.Wi", &["mlp.gate_proj", "mlp.up_proj"]),
    ("LayerNorm.gamma", &["LayerNorm.weight"]),
    ("LayerNorm.beta", &["LayerNorm.bias"]),
];

pub(crate) struct Unfused<'a> {
    stored: &'a dyn Weights,
    parts: HashMap<String, Part<'a>>,
}

/// One of `count` equal runs of a stored tensor's rows.
struct Part<'a> {
    tensor: &'a str,
    index: usize,
    count: usize,
}

impl<'a> Unfused<'a> {
    /// Names lose `prefix`, if they have it.
    pub fn new(stored: &'a dyn Weights, prefix: &str) -> Self {
        let mut parts = HashMap::new();
        for tensor in stored.names() {
            let name = tensor.strip_prefix(prefix).unwrap_or(tensor);
            let names = match MODULES.iter().find(|(module, _)| name.contains(module)) {
                Some((module, held)) => held.iter().map(|part| name.replace(module, part)).collect(),
                None => vec![name.to_owned()],
            };
            let count = names.len();
            parts.extend(
                names.into_iter().zip(0..).map(|(name, index)| (name, Part { tensor, index, count })),
            );
        }
        Self { stored, parts }
    }
}

impl Weights for Unfused<'_> {
    fn names(&self) -> Vec<&str> {
        self.parts.keys().map(String::as_str).collect()
    }

    fn shape(&self, name: &str) -> Option<Vec<usize>> {
        let part = self.parts.get(name)?;
        let mut shape = self.stored.shape(part.tensor)?;
        if let Some(rows) = shape.first_mut().filter(|rows| rows.is_multiple_of(part.count)) {
            *rows /= part.count;
        }
        Some(shape)
    }

    fn rows(&self, name: &str, rows: Range<usize>) -> Result<Vec<f32>, PackError> {
        let part = self.parts.get(name).ok_or_else(|| PackError::tensor(name, "is missing"))?;
        let start = part.index * rows_of(self, name);
        self.stored.rows(part.tensor, start + rows.start..start + rows.end)
    }
}
