//! Writes a checkpoint as a pack, one tensor at a time.

mod calibration;
mod inventory;
mod warm;

use std::{
    io::{self, Write},
    ops::Range,
};

use tealight_kernels::{
    ColumnEnergy, Cpu, Format, InstructionSet, MappedFile, MatrixPacker, PANEL_OUTPUTS, interleave_gated,
};

use self::calibration::InputSizes;
pub use self::warm::bake_prefixes;
use crate::checkpoint::{Unfused, Weights};
use crate::families::{ConfigError, Design, ModelConfig};
use crate::pack::container::ALIGNMENT;
use crate::pack::sections::{Floats, Projection, Section, Sections};
use crate::pack::{PackError, Precision};

/// A lone tensor is read this many rows at a time, since an embedding can be most of a model.
const SLICE_ROWS: usize = 64 * PANEL_OUTPUTS;
/// The rough pack's share of the time. With this, SmolLM3-3B's 4.5 minutes were foretold within a minute throughout.
const ROUGH_SHARE: f64 = 0.35;

/// The size in bytes of the file that [`pack`] writes.
pub fn packed_size(config: &ModelConfig, precision: Precision) -> u64 {
    Design::Language(config.clone()).packed_size(precision)
}

/// The bytes are the same on every machine.
///
/// A quantized model is packed twice: first roughly and in memory, to measure its activations.
pub fn pack(
    config: &ModelConfig,
    weights: &dyn Weights,
    precision: Precision,
    out: &mut dyn Write,
) -> Result<(), PackError> {
    pack_with_progress(config, weights, precision, out, &|_| {})
}

/// The same as [`pack`]. `progress` is told how much of the work is done, from 0 to 1.
pub fn pack_with_progress(
    config: &ModelConfig,
    weights: &dyn Weights,
    precision: Precision,
    out: &mut dyn Write,
    progress: &dyn Fn(f64),
) -> Result<(), PackError> {
    Design::Language(config.clone()).pack(weights, precision, out, progress)
}

impl Design {
    /// The size in bytes of the file that [`Self::pack`] writes.
    pub fn packed_size(&self, precision: Precision) -> u64 {
        let data_len = self.sections(precision).bytes;
        (self.pack_head(precision, data_len).len() + data_len) as u64
    }

    pub fn check_precision(&self, precision: Precision) -> Result<(), ConfigError> {
        if self.precisions().contains(&precision) {
            return Ok(());
        }
        let supported = Vec::from_iter(self.precisions().iter().map(Precision::to_string));
        Err(ConfigError::unsupported(
            "encoder precision",
            precision.to_string(),
            supported.iter().map(String::as_str),
        ))
    }

    /// As [`pack_with_progress`], for a model of any kind.
    pub fn pack(
        &self,
        weights: &dyn Weights,
        precision: Precision,
        out: &mut dyn Write,
        progress: &dyn Fn(f64),
    ) -> Result<(), PackError> {
        self.check_precision(precision)?;
        let prefix = self.encoder().map_or("", |config| config.family().prefix);
        let checkpoint = Checkpoint { weights: &Unfused::new(weights, prefix), config: self.body() };
        let sections = self.sections(precision);
        inventory::check(self, &sections, checkpoint.weights)?;
        let head = self.pack_head(precision, sections.bytes);
        let write = |input_sizes: Option<&InputSizes>, out: &mut dyn Write, progress: &dyn Fn(f64)| {
            out.write_all(&head)?;
            write_sections(&sections, &checkpoint, input_sizes, out, progress)
        };
        if precision == Precision::F32 {
            return write(None, out, progress);
        }
        let rough = MappedFile::in_memory(head.len() + sections.bytes, |mut memory| {
            write(None, &mut memory, &|done| progress(done * ROUGH_SHARE))
        })?;
        let input_sizes = InputSizes::measure(self, rough, fastest_cpu()?)?;
        write(Some(&input_sizes), out, &|done| progress(1.0 - (1.0 - done) * (1.0 - ROUGH_SHARE)))
    }
}

fn fastest_cpu() -> io::Result<Cpu> {
    Cpu::new(InstructionSet::fastest(), num_cpus::get())
}

fn write_sections(
    sections: &Sections,
    checkpoint: &Checkpoint,
    input_sizes: Option<&InputSizes>,
    out: &mut dyn Write,
    progress: &dyn Fn(f64),
) -> Result<(), PackError> {
    let mut cpu = fastest_cpu()?;
    for section in &sections.all {
        match section {
            Section::Floats(floats) => {
                let mut values = checkpoint.floats(floats)?;
                values.resize(values.len().next_multiple_of(ALIGNMENT / size_of::<f32>()), 0.0);
                out.write_all(bytemuck::cast_slice(&values))?;
            }
            Section::Projection(projection) => {
                write_projection(checkpoint, projection, input_sizes, &mut cpu, out)?;
                progress(projection.bytes.end as f64 / sections.bytes as f64);
            }
        }
    }
    Ok(out.flush()?)
}

fn write_projection(
    checkpoint: &Checkpoint,
    projection: &Projection,
    input_sizes: Option<&InputSizes>,
    cpu: &mut Cpu,
    out: &mut dyn Write,
) -> Result<(), PackError> {
    let Projection { parts, shape, .. } = projection;
    let slice = |row| Some(row..shape.outputs.min(row + SLICE_ROWS));
    let slices = if parts.len() == 1 {
        (0..shape.outputs).step_by(SLICE_ROWS).map(slice).collect()
    } else {
        vec![None]
    };
    let read = |slice: &Option<Range<usize>>| checkpoint.joined(projection, "weight", &[shape.inputs], slice);

    let first = read(&slices[0])?;
    let mut packer = match input_sizes.filter(|_| shape.format != Format::F32) {
        None => MatrixPacker::plain(*shape),
        Some(input_sizes) => {
            let mut energy = ColumnEnergy::new(shape.inputs);
            energy.add(&first);
            slices[1..].iter().try_for_each(|slice| read(slice).map(|rows| energy.add(&rows)))?;
            MatrixPacker::balanced(*shape, &energy, input_sizes.of(projection))
        }
    };
    out.write_all(&packer.head())?;
    out.write_all(&packer.panels(cpu, &first))?;
    for slice in &slices[1..] {
        out.write_all(&packer.panels(cpu, &read(slice)?))?;
    }
    let bias = if shape.bias { checkpoint.joined(projection, "bias", &[], &None)? } else { Vec::new() };
    Ok(packer.write_tail(&bias, out)?)
}

/// Reads tensors, and checks them against the configuration.
struct Checkpoint<'a> {
    weights: &'a dyn Weights,
    config: &'a ModelConfig,
}

impl Checkpoint<'_> {
    fn read(&self, name: &str, shape: &[usize], rows: Range<usize>) -> Result<Vec<f32>, PackError> {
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

    fn floats(&self, floats: &Floats) -> Result<Vec<f32>, PackError> {
        let stored = self.read(&floats.tensor, &floats.shape, 0..floats.shape[0])?;
        Ok(stored.iter().map(|value| value + floats.offset).collect())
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
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        Ok(match projection.gated {
            true => interleave_gated(&parts[0], &parts[1], row_shape.iter().product()),
            false if parts.len() == 1 => parts.swap_remove(0),
            false => parts.concat(),
        })
    }
}
