//! Writes a checkpoint as a pack, one tensor at a time.

use std::{io::Write, ops::Range};

use tealight_kernels::{ColumnEnergy, Cpu, InstructionSet, MatrixPacker, PANEL_OUTPUTS, interleave_gated};

use crate::{
    ModelConfig, PackError, Precision, Weights,
    container::{self, ALIGNMENT},
    engine::available_threads,
    layout::{Gains, Layout, Projection, Section},
    model::{Header, KIND},
};

/// A lone tensor is read this many rows at a time, since an embedding can be most of a model.
const SLICE_ROWS: usize = 64 * PANEL_OUTPUTS;

/// The size in bytes of the file that [`pack`] writes.
pub fn packed_size(config: &ModelConfig, precision: Precision) -> u64 {
    let (mut head, data_len) = (Vec::new(), Layout::new(config, precision).bytes);
    container::write_head(KIND, &Header { config: config.clone(), precision }, data_len, &mut head)
        .expect("a configuration can be written to memory");
    (head.len() + data_len) as u64
}

/// The bytes are the same on every machine.
pub fn pack(
    config: &ModelConfig,
    weights: &dyn Weights,
    precision: Precision,
    out: &mut dyn Write,
) -> Result<(), PackError> {
    let layout = Layout::new(config, precision);
    crate::inventory::check(config, &layout, weights)?;
    container::write_head(KIND, &Header { config: config.clone(), precision }, layout.bytes, out)?;
    let mut cpu = Cpu::new(InstructionSet::fastest(), available_threads())?;
    let checkpoint = Checkpoint { weights, norm_offset: config.norm_offset };
    for section in &layout.sections {
        match section {
            Section::Gains(gains) => {
                let mut values = checkpoint.gains(gains)?;
                values.resize(values.len().next_multiple_of(ALIGNMENT / size_of::<f32>()), 0.0);
                out.write_all(bytemuck::cast_slice(&values))?;
            }
            Section::Projection(projection) => write_projection(&checkpoint, projection, &mut cpu, out)?,
        }
    }
    Ok(out.flush()?)
}

fn write_projection(
    checkpoint: &Checkpoint,
    projection: &Projection,
    cpu: &mut Cpu,
    out: &mut dyn Write,
) -> Result<(), PackError> {
    let Projection { parts, shape, input_norm, .. } = projection;
    let slices: Vec<Option<Range<usize>>> = match parts.len() {
        1 => (0..shape.outputs)
            .step_by(SLICE_ROWS)
            .map(|row| Some(row..shape.outputs.min(row + SLICE_ROWS)))
            .collect(),
        _ => vec![None],
    };
    let read = |slice: &Option<Range<usize>>| checkpoint.joined(projection, "weight", &[shape.inputs], slice);

    let (mut energy, first) = (ColumnEnergy::new(shape.inputs), read(&slices[0])?);
    energy.add(&first);
    for slice in &slices[1..] {
        energy.add(&read(slice)?);
    }
    let gains = input_norm.as_ref().map(|norm| checkpoint.gains(norm)).transpose()?;
    let packer = MatrixPacker::new(*shape, &energy, gains.as_deref());
    out.write_all(&packer.head())?;
    out.write_all(&packer.panels(cpu, &first))?;
    for slice in &slices[1..] {
        out.write_all(&packer.panels(cpu, &read(slice)?))?;
    }
    if shape.bias {
        out.write_all(&packer.bias(&checkpoint.joined(projection, "bias", &[], &None)?))?;
    }
    Ok(())
}

/// Reads tensors, and checks them against the configuration.
struct Checkpoint<'a> {
    weights: &'a dyn Weights,
    norm_offset: f32,
}

impl Checkpoint<'_> {
    fn read(&self, name: &str, shape: &[usize], rows: Range<usize>) -> Result<Vec<f32>, PackError> {
        let found = self.weights.shape(name).ok_or_else(|| PackError::tensor(name, "is missing"))?;
        if found != shape {
            let problem = format!("has shape {found:?}, where the configuration implies {shape:?}");
            return Err(PackError::tensor(name, problem));
        }
        let values = self.weights.rows(name, rows)?;
        if !InstructionSet::fastest().sum(&values).is_finite() {
            return Err(PackError::tensor(name, "holds values that are not finite"));
        }
        Ok(values)
    }

    fn gains(&self, gains: &Gains) -> Result<Vec<f32>, PackError> {
        let stored = self.read(&format!("{}.weight", gains.name), &[gains.len], 0..gains.len)?;
        Ok(stored.iter().map(|gain| gain + self.norm_offset).collect())
    }

    /// The `weight` or `bias` of a projection's parts, in packed order: all rows, or a slice.
    fn joined(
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
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        Ok(match projection.gated {
            true => interleave_gated(&parts[0], &parts[1], row_shape.iter().product()),
            false => parts.concat(),
        })
    }
}
