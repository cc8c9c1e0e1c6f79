//! What both forward passes are made of: a pack's tensors, applied on the compute threads.

use std::cell::RefCell;

use candle_core::{CpuStorage, InplaceOp1, Result, Tensor};
use tealight_kernels::{Cpu, Epilogue, InstructionSet};

use super::buffer::Buffer;
use crate::families::ModelConfig;
use crate::pack::container::Container;
use crate::pack::sections::{Norm, Projection, Sections};

/// Rows for one task of a row operation. On Zen 4, prefill with 1 or 32 is the same within noise.
const TASK_ROWS: usize = 8;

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

    /// Normalises each row's queries and keys, and turns them by that row of `turns`.
    pub fn position(
        &mut self,
        config: &ModelConfig,
        norms: Option<&[Norm; 2]>,
        turns: Option<&[f32]>,
        qkv: &mut [f32],
    ) {
        if norms.is_none() && turns.is_none() {
            return;
        }
        let (set, pack, width) = (self.cpu.instruction_set(), self.pack, config.qkv_width());
        self.cpu.pool().for_each_chunk(qkv, TASK_ROWS * width, |task, rows| {
            for (row, qkv) in (task * TASK_ROWS..).zip(rows.chunks_mut(width)) {
                let queries_and_keys = &mut qkv[..width - config.kv_width()];
                if let Some([query_norm, key_norm]) = norms {
                    let (queries, keys) = queries_and_keys.split_at_mut(config.query_width());
                    apply_norm(set, pack, query_norm, queries);
                    apply_norm(set, pack, key_norm, keys);
                }
                if let Some(turns) = turns {
                    set.rope(&turns[row * config.head_dim..][..config.head_dim], queries_and_keys);
                }
            }
        });
    }
}

fn apply_norm(set: InstructionSet, pack: &Container, norm: &Norm, rows: &mut [f32]) {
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
    pub fn fill(&mut self, config: &ModelConfig, positions: impl Iterator<Item = usize> + Clone) {
        self.0.resize_with(config.ropes.len(), Buffer::default);
        for (rope, turns) in config.ropes.iter().zip(&mut self.0) {
            let rows = turns.sized(positions.clone().count() * config.head_dim).chunks_mut(config.head_dim);
            positions.clone().zip(rows).for_each(|(position, row)| rope.write_turns(position, row));
        }
    }

    pub fn of_layer(&self, config: &ModelConfig, layer: usize, first_row: usize) -> Option<&[f32]> {
        config.layers[layer].rope.map(|rope| &self.0[rope][first_row * config.head_dim..])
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
