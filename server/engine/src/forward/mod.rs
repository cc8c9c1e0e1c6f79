//! The forward pass of every supported model, over one ragged batch.
//!
//! The residual stream is a candle tensor. Each block of a layer is one in-place custom op on it,
//! made of fused kernels that work in scratch memory, so a step allocates next to nothing.

mod batch;
mod buffer;

use std::{cell::RefCell, ops::Range};

use candle_core::{CpuStorage, Device, InplaceOp1, Result, Tensor};
use tealight_kernels::{Attention, Cpu, InstructionSet, KvCache, Output, Pool, Refiner, Span};

pub(crate) use self::batch::Batch;
use self::buffer::Buffer;
use crate::families::{Activation, ModelConfig};
use crate::pack::Model;
use crate::pack::layout::{Gains, Layer, Projection};

/// Rows for one task of a row operation. On Zen 4, prefill with 1 or 32 is the same within noise.
const TASK_ROWS: usize = 8;

/// Memory that one step leaves to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    normed: Buffer,
    qkv: Buffer,
    /// The input of a block's last projection: attention's heads, or the MLP's gated units.
    inner: Buffer,
    /// For each RoPE, each row's cosines and sines.
    turns: Vec<Buffer>,
    logits: Buffer,
}

impl Scratch {
    /// The final hidden states of the last batch's output rows, if it was the largest so far.
    pub fn outputs(&self) -> &[f32] {
        &self.normed
    }
}

/// The model's logits for one position.
pub(crate) struct Logits<'a> {
    pub set: InstructionSet,
    pub values: &'a mut [f32],
    /// If there is one, the values are upper bounds.
    pub refiner: Option<Refiner<'a>>,
}

/// How much of the output head a row is multiplied by at first. All but the whole need a split head, and give upper
/// bounds that can be refined.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HeadPass {
    /// For a row in which few tokens are allowed.
    Nothing,
    HighBits,
    Whole,
}

/// Above any logit, and small enough that a vocabulary's sum of them is finite.
const LOOSEST_BOUND: f32 = 1e30;

/// Sees each projection's input rows.
pub(crate) type Probe<'a> = &'a mut dyn FnMut(&Projection, &[f32]);

/// Multiplies by the model's matrices.
struct Projector<'a> {
    model: &'a Model,
    cpu: &'a mut Cpu,
    probe: Option<Probe<'a>>,
}

impl Projector<'_> {
    fn apply(&mut self, projection: &Projection, input: &[f32], mode: Output, output: &mut [f32]) {
        if let Some(probe) = &mut self.probe {
            probe(projection, input);
        }
        self.cpu.announce(&self.model.matrix(self.model.layout.after(projection)));
        self.cpu.matmul(&self.model.matrix(projection), input, mode, output);
    }
}

/// A model on the compute threads, which it borrows for one step or more.
pub(crate) struct Decoder<'a> {
    model: &'a Model,
    projector: Projector<'a>,
    cache: &'a mut KvCache,
    scratch: &'a mut Scratch,
}

impl<'a> Decoder<'a> {
    pub fn new(model: &'a Model, cpu: &'a mut Cpu, cache: &'a mut KvCache, scratch: &'a mut Scratch) -> Self {
        Self { model, projector: Projector { model, cpu, probe: None }, cache, scratch }
    }

    pub fn probed_by(self, probe: Probe<'a>) -> Self {
        Self { projector: Projector { probe: Some(probe), ..self.projector }, ..self }
    }

    /// Records the batch in the cache, and leaves its output rows ready for [`Self::logits`].
    pub fn forward(&mut self, batch: &Batch) -> Result<()> {
        let (layout, mut spans) = (&self.model.layout, &batch.spans);
        let mut hidden = self.embed(batch)?;
        for (index, layer) in layout.layers.iter().enumerate() {
            fused("qkv", &hidden, |hidden| self.project_qkv(index, spans, hidden))?;
            // Past the last keys and values, only rows whose logits are wanted matter.
            if index + 1 == layout.layers.len() && batch.output_rows.len() < batch.tokens.len() {
                if batch.output_rows.is_empty() {
                    return Ok(());
                }
                hidden = hidden.index_select(&Tensor::new(&batch.output_rows[..], &Device::Cpu)?, 0)?;
                keep_rows(&mut self.scratch.qkv, self.model.config().qkv_width(), &batch.output_rows);
                spans = &batch.output_spans;
            }
            fused("attention", &hidden, |hidden| self.attend(index, spans, hidden))?;
            fused("mlp", &hidden, |hidden| self.mlp(layer, hidden))?;
        }
        fused("norm", &hidden, |hidden| self.normalize(&layout.final_norm, hidden))
    }

    /// The logits of some of the last batch's output rows, with the threads to sample them on.
    pub fn logits(&mut self, rows: Range<usize>, pass: HeadPass) -> (Vec<Logits<'_>>, &mut Pool) {
        let ModelConfig { hidden_size, vocab_size, .. } = *self.model.config();
        let (cpu, head) = (&mut self.projector.cpu, self.model.matrix(&self.model.layout.head));
        let input = &self.scratch.normed[rows.start * hidden_size..rows.end * hidden_size];
        let output = self.scratch.logits.sized(rows.len() * vocab_size);
        cpu.announce(&self.model.matrix(&self.model.layout.layers[0].qkv));
        let set = cpu.instruction_set();
        match pass {
            HeadPass::Nothing => cpu.pool().for_each_chunk(output, vocab_size, |row, bounds| {
                let is_finite = set.sum(&input[row * hidden_size..][..hidden_size]).is_finite();
                bounds.fill(if is_finite { LOOSEST_BOUND } else { f32::NAN });
            }),
            HeadPass::HighBits => cpu.screen(&head, input, output),
            HeadPass::Whole => cpu.matmul(&head, input, Output::Store, output),
        }
        let logits = output.chunks_mut(vocab_size).zip(input.chunks(hidden_size)).map(|(values, row)| {
            Logits { set, values, refiner: (pass != HeadPass::Whole).then(|| Refiner::new(set, head, row)) }
        });
        (logits.collect(), cpu.pool())
    }

    fn embed(&mut self, batch: &Batch) -> Result<Tensor> {
        let config = self.model.config();
        self.scratch.turns.resize_with(config.ropes.len(), Buffer::default);
        for (rope, turns) in config.ropes.iter().zip(&mut self.scratch.turns) {
            let positions = batch.spans.iter().flat_map(|span| span.positions.clone());
            for (position, row) in
                positions.zip(turns.sized(batch.tokens.len() * config.head_dim).chunks_mut(config.head_dim))
            {
                rope.write_turns(position, row);
            }
        }
        let mut hidden = vec![0.0; batch.tokens.len() * config.hidden_size];
        self.projector.cpu.lookup(
            &self.model.matrix(&self.model.layout.embedding),
            &batch.tokens,
            &mut hidden,
        );
        hidden.iter_mut().for_each(|value| *value *= config.embedding_scale);
        Tensor::from_vec(hidden, (batch.tokens.len(), config.hidden_size), &Device::Cpu)
    }

    fn normalize(&mut self, gains: &Gains, hidden: &[f32]) {
        let (set, norm, task_len) =
            (self.projector.cpu.instruction_set(), self.model.norm(gains), TASK_ROWS * gains.len);
        self.projector.cpu.pool().for_each_chunk(
            self.scratch.normed.sized(hidden.len()),
            task_len,
            |task, rows| {
                rows.copy_from_slice(&hidden[task * task_len..][..rows.len()]);
                set.rms_norm(norm, rows);
            },
        );
    }

    fn project_qkv(&mut self, index: usize, spans: &[Span], hidden: &[f32]) {
        let (config, layer) = (self.model.config(), &self.model.layout.layers[index]);
        let (rows, width, set) =
            (hidden.len() / config.hidden_size, config.qkv_width(), self.projector.cpu.instruction_set());
        self.normalize(&layer.attention_norm, hidden);
        let qkv = self.scratch.qkv.sized(rows * width);
        self.projector.apply(&layer.qkv, &self.scratch.normed[..hidden.len()], Output::Store, qkv);

        let turns = config.layers[index].rope.map(|rope| &self.scratch.turns[rope]);
        self.projector.cpu.pool().for_each_chunk(qkv, TASK_ROWS * width, |task, rows| {
            for (row, qkv) in (task * TASK_ROWS..).zip(rows.chunks_mut(width)) {
                let queries_and_keys = &mut qkv[..width - config.kv_width()];
                if let Some([query_norm, key_norm]) = &layer.qk_norms {
                    let (queries, keys) = queries_and_keys.split_at_mut(config.query_width());
                    set.rms_norm(self.model.norm(query_norm), queries);
                    set.rms_norm(self.model.norm(key_norm), keys);
                }
                if let Some(turns) = turns {
                    set.rope(&turns[row * config.head_dim..][..config.head_dim], queries_and_keys);
                }
            }
        });
        self.projector.cpu.store_kv(self.cache, index, spans, qkv, width);
    }

    fn attend(&mut self, index: usize, spans: &[Span], hidden: &mut [f32]) {
        let (config, layer) = (self.model.config(), &self.model.layout.layers[index]);
        let rows = hidden.len() / config.hidden_size;
        let attention = Attention {
            layer: index,
            query_heads: config.query_heads,
            scale: config.attention_scale,
            window: config.layers[index].window,
        };
        let (qkv, heads) = (&self.scratch.qkv[..rows * config.qkv_width()], rows * config.query_width());
        self.projector.cpu.attend(attention, self.cache, spans, qkv, self.scratch.inner.sized(heads));
        self.add_to_residual(&layer.attention_output, layer.attention_output_norm.as_ref(), hidden);
    }

    fn mlp(&mut self, layer: &Layer, hidden: &mut [f32]) {
        let config = self.model.config();
        let gated = Output::Gated(match config.activation {
            Activation::Silu => tealight_kernels::Activation::Silu,
            Activation::GeluTanh => tealight_kernels::Activation::GeluTanh,
        });
        self.normalize(&layer.mlp_norm, hidden);
        let units = self.scratch.inner.sized(hidden.len() / config.hidden_size * config.intermediate_size);
        self.projector.apply(&layer.gate_up, &self.scratch.normed[..hidden.len()], gated, units);
        self.add_to_residual(&layer.down, layer.mlp_output_norm.as_ref(), hidden);
    }

    fn add_to_residual(&mut self, projection: &Projection, norm: Option<&Gains>, hidden: &mut [f32]) {
        let shape = projection.shape;
        let inner = &self.scratch.inner[..hidden.len() / shape.outputs * shape.inputs];
        let Some(norm) = norm else {
            return self.projector.apply(projection, inner, Output::Add, hidden);
        };
        let update = self.scratch.normed.sized(hidden.len());
        self.projector.apply(projection, inner, Output::Store, update);
        self.projector.cpu.instruction_set().rms_norm(self.model.norm(norm), update);
        hidden.iter_mut().zip(update).for_each(|(value, update)| *value += *update);
    }
}

/// Moves the given rows, which ascend, to the front.
fn keep_rows(buffer: &mut [f32], width: usize, rows: &[u32]) {
    for (target, &row) in rows.iter().enumerate() {
        buffer.copy_within(row as usize * width..(row as usize + 1) * width, target * width);
    }
}

/// Runs `block` on the values of `tensor`, as a candle custom op.
fn fused(name: &'static str, tensor: &Tensor, block: impl FnMut(&mut [f32])) -> Result<()> {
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
