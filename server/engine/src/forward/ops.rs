//! What both forward passes are made of: a pack's tensors, applied on the compute threads.

use std::cell::RefCell;

use candle_core::{CpuStorage, InplaceOp1, Result, Tensor};
use tealight_kernels::{Cpu, Epilogue, Gate, InstructionSet, Strided};

use super::buffer::Buffer;
use crate::families::{Heads, MAX_COUNT, ModelConfig};
use crate::pack::container::Container;
use crate::pack::sections::{HeadNorms, Norm, Projection, Sections};

/// Rows for one task of a row operation. On Zen 4, prefill with 1 or 32 is the same within noise.
const TASK_ROWS: usize = 8;
static ONES: [f32; MAX_COUNT] = [1.0; MAX_COUNT];

/// Sees each projection's input rows.
pub(crate) type Probe<'a> = &'a mut dyn FnMut(&Projection, &[f32]);

pub(super) struct Ops<'a> {
    pub pack: &'a Container,
    pub sections: &'a Sections,
    pub cpu: &'a mut Cpu,
    pub probe: Option<Probe<'a>>,
}

impl Ops<'_> {
    pub fn project(&mut self, projection: &Projection, input: &[f32], mode: Epilogue, output: &mut [f32]) {
        if let Some(probe) = &mut self.probe {
            probe(projection, input);
        }
        if let Some(next) = self.sections.after(projection) {
            self.cpu.announce(&self.pack.matrix(next));
        }
        self.cpu.matmul(&self.pack.matrix(projection), input, mode, output);
    }

    /// Normalises a copy of `source` into `rows`, or with no source, `rows` themselves.
    pub fn normalize(&mut self, norm: &Norm, source: Option<&[f32]>, rows: &mut [f32]) {
        let (set, pack, task_len) = (self.cpu.instruction_set(), self.pack, TASK_ROWS * norm.gains.shape[0]);
        self.cpu.pool().for_each_chunk(rows, task_len, |task, rows| {
            if let Some(source) = source {
                rows.copy_from_slice(&source[task * task_len..][..rows.len()]);
            }
            apply_norm(set, pack, norm, rows);
        });
    }

    /// Normalises each row's heads, and turns its queries and keys by that row of `turns`. A row starts with its
    /// queries, and ends with its keys and values.
    pub fn position(
        &mut self,
        heads: Heads,
        norms: &HeadNorms,
        turns: Option<&[f32]>,
        rows: &mut [f32],
        width: usize,
    ) {
        if norms.queries.is_none() && turns.is_none() {
            return;
        }
        let pack = self.pack;
        self.for_each_row(rows, width, |set, index, row| {
            let (queries, keys) = row.split_at_mut(width - 2 * heads.kv_width());
            let (keys, values) = keys.split_at_mut(heads.kv_width());
            for (part, norm) in [(&mut queries[..heads.query_width()], &norms.queries), (keys, &norms.keys)] {
                if let Some(norm) = norm {
                    apply_norm(set, pack, norm, part);
                }
                if let Some(turns) = turns {
                    set.rope(&turns[index * heads.dim..][..heads.dim], part);
                }
            }
            if let Some(epsilon) = norms.values {
                set.rms_norm(tealight_kernels::Norm { gains: &ONES[..heads.dim], epsilon }, values);
            }
        });
    }

    /// Calls `work` with each row's number and values, in parallel.
    pub fn for_each_row(
        &mut self,
        rows: &mut [f32],
        width: usize,
        work: impl Fn(InstructionSet, usize, &mut [f32]) + Sync,
    ) {
        let set = self.cpu.instruction_set();
        self.cpu.pool().for_each_chunk(rows, TASK_ROWS * width, |task, rows| {
            (task * TASK_ROWS..).zip(rows.chunks_mut(width)).for_each(|(index, row)| work(set, index, row));
        });
    }

    /// Multiplies each row by its gates.
    pub fn gate(&mut self, kind: Gate, gates: Strided, rows: &mut [f32], width: usize) {
        self.for_each_row(rows, width, |set, index, row| {
            set.gate(kind, &gates.values[index * gates.stride..], row)
        });
    }
}

pub(super) fn apply_norm(set: InstructionSet, pack: &Container, norm: &Norm, rows: &mut [f32]) {
    let scaling = tealight_kernels::Norm { gains: pack.floats(&norm.gains), epsilon: norm.epsilon };
    if norm.centres {
        set.layer_norm(scaling, norm.shifts.as_ref().map_or(&[], |shifts| pack.floats(shifts)), rows);
    } else {
        set.rms_norm(scaling, rows);
    }
}

/// For each RoPE, each row's cosines and sines.
#[derive(Default)]
pub(super) struct Turns(Vec<Buffer>);

impl Turns {
    /// With each position, whether its sequence is past the model's short context.
    pub fn fill(&mut self, config: &ModelConfig, positions: impl Iterator<Item = (usize, bool)> + Clone) {
        self.0.resize_with(config.ropes.len(), Buffer::default);
        for (rope, turns) in config.ropes.iter().zip(&mut self.0) {
            let rows = turns.sized(positions.clone().count() * rope.width()).chunks_mut(rope.width());
            positions
                .clone()
                .zip(rows)
                .for_each(|((position, is_long), row)| rope.write_turns(position, is_long, row));
        }
    }

    pub fn of_layer(&self, config: &ModelConfig, layer: usize, first_row: usize) -> Option<&[f32]> {
        config.layers[layer].rope.map(|rope| &self.0[rope][first_row * config.ropes[rope].width()..])
    }
}

/// Runs `block` on the values of `tensor`, as a candle custom op.
pub(super) fn fused(name: &'static str, tensor: &Tensor, block: impl FnMut(&mut [f32])) -> Result<()> {
    struct Op<F>(&'static str, RefCell<F>);

    impl<F: FnMut(&mut [f32])> InplaceOp1 for Op<F> {
        fn name(&self) -> &'static str {
            self.0
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &candle_core::Layout) -> Result<()> {
            let (CpuStorage::F32(values), Some((start, end))) = (storage, layout.contiguous_offsets()) else {
                candle_core::bail!("{} needs a contiguous f32 tensor", self.0)
            };
            self.1.borrow_mut()(&mut values[start..end]);
            Ok(())
        }
    }

    tensor.inplace_op1(&Op(name, RefCell::new(block)))
}
