//! Writes a pack, one tensor at a time, rounding with whatever has been measured.

use std::{io::Write, ops::Range};

use tealight_kernels::{ColumnEnergy, Cpu, Encoding, MatrixPacker, PANEL_OUTPUTS};

use super::{Calibration, Checkpoint, Rehearsal, Rounding};
use crate::checkpoint::Weights;
use crate::families::Design;
use crate::pack::container::ALIGNMENT;
use crate::pack::sections::{Projection, Section};
use crate::pack::table::Table;
use crate::pack::{PackError, WeightPrecision};

/// A lone tensor is read this many rows at a time, since an embedding can be most of a model.
const SLICE_ROWS: usize = 64 * PANEL_OUTPUTS;
const TABLE_ROWS: usize = 256;

pub(super) struct Writer<'a> {
    pub stored: &'a dyn Weights,
    pub checkpoint: Checkpoint<'a>,
    pub cpu: Cpu,
    pub calibration: Option<Calibration>,
    pub rehearsal: Option<Rehearsal>,
}

impl Writer<'_> {
    pub fn write(
        &mut self,
        design: &Design,
        precision: WeightPrecision,
        out: &mut dyn Write,
        progress: &dyn Fn(f64),
    ) -> Result<(), PackError> {
        let sections = design.sections(precision);
        out.write_all(&design.pack_head(precision, sections.bytes))?;
        for section in &sections.all {
            let mut floats = match section {
                Section::Floats(floats) => self.checkpoint.floats(floats)?,
                Section::KeyFrames(len) => {
                    self.calibration.as_ref().map_or(vec![0.0; *len], |measured| measured.key_frames.clone())
                }
                Section::Tower(tower, precision) => {
                    self.rehearsal = None;
                    let share = tower.packed_size(*precision) as f64 / sections.bytes as f64;
                    tower.pack(self.stored, &Rounding::new(*precision), out, &|done| {
                        progress(1.0 - (1.0 - done) * share)
                    })?;
                    continue;
                }
                Section::Table(table) => {
                    self.write_table(table, out, &|end| progress(end as f64 / sections.bytes as f64))?;
                    continue;
                }
                Section::Projection(projection) => {
                    self.write_projection(projection, out)?;
                    progress(projection.bytes.end as f64 / sections.bytes as f64);
                    continue;
                }
            };
            floats.resize(floats.len().next_multiple_of(ALIGNMENT / size_of::<f32>()), 0.0);
            out.write_all(bytemuck::cast_slice(&floats))?;
        }
        Ok(out.flush()?)
    }

    /// `written` is told how far into the pack's data it has come.
    fn write_table(
        &self,
        table: &Table,
        out: &mut dyn Write,
        written: &dyn Fn(usize),
    ) -> Result<(), PackError> {
        let (shape, mut end) = ([table.tokens, table.parts * table.width], table.bytes.start);
        for first in (0..table.tokens).step_by(TABLE_ROWS) {
            let bytes = table.encode(&self.checkpoint.read(
                &table.tensor,
                &shape,
                first..table.tokens.min(first + TABLE_ROWS),
            )?);
            out.write_all(&bytes)?;
            end += bytes.len();
            written(end);
        }
        written(end.next_multiple_of(ALIGNMENT));
        Ok(out.write_all(&vec![0; end.next_multiple_of(ALIGNMENT) - end])?)
    }

    fn write_projection(&mut self, projection: &Projection, out: &mut dyn Write) -> Result<(), PackError> {
        let (Self { checkpoint, cpu, calibration, rehearsal, .. }, Projection { parts, shape, .. }) =
            (self, projection);
        let slice = |row| Some(row..shape.outputs.min(row + SLICE_ROWS));
        let slices = if parts.len() == 1 {
            (0..shape.outputs).step_by(SLICE_ROWS).map(slice).collect()
        } else {
            vec![None]
        };
        let read =
            |slice: &Option<Range<usize>>| checkpoint.joined(projection, "weight", &[shape.inputs], slice);

        let first = read(&slices[0])?;
        let mut packer = match calibration.as_ref().filter(|_| shape.format != Encoding::F32) {
            None => MatrixPacker::plain(*shape),
            Some(calibration) => {
                let mut energy = ColumnEnergy::new(shape.inputs);
                energy.add(&first);
                slices[1..].iter().try_for_each(|slice| read(slice).map(|rows| energy.add(&rows)))?;
                let sizes = calibration.input_sizes(projection);
                match rehearsal.as_mut().map_or(Ok(None), |rehearsal| rehearsal.moments(projection, cpu))? {
                    Some(moments) => MatrixPacker::with_feedback(cpu, *shape, &energy, sizes, moments),
                    None => MatrixPacker::balanced(*shape, &energy, sizes),
                }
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
}
