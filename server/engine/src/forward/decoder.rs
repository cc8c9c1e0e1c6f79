//! The forward pass of every language model.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};
use tealight_kernels::{Cpu, Epilogue, InstructionSet, KvCache, Pool, Refiner, Span};

use super::Batch;
use super::buffer::Buffer;
use super::ops::{Ops, Probe, Turns, fused};
use crate::families::ModelConfig;
use crate::pack::Model;
use crate::pack::decoder_layout::Layer;
use crate::pack::sections::{Norm, Projection};

/// Prefill is a fifth faster than with 24 rows, and as fast as with 96 or 384.
pub(crate) const PREFILL_ROWS: usize = 192;

/// Memory that one step leaves to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    normed: Buffer,
    qkv: Buffer,
    /// The input of a block's last projection: attention's heads, or the MLP's gated units.
    inner: Buffer,
    turns: Turns,
    logits: Buffer,
}

impl Scratch {
    /// The final hidden states of the last batch's output rows, if it was the largest so far.
    pub fn outputs(&self) -> &[f32] {
        &self.normed
    }

    /// Starts with the last layer's queries, keys and values.
    pub fn qkv(&self) -> &[f32] {
        &self.qkv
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

/// A model on the compute threads, which it borrows for one step or more.
pub(crate) struct Decoder<'a> {
    model: &'a Model,
    ops: Ops<'a>,
    cache: &'a mut KvCache,
    scratch: &'a mut Scratch,
}

impl<'a> Decoder<'a> {
    pub fn new(model: &'a Model, cpu: &'a mut Cpu, cache: &'a mut KvCache, scratch: &'a mut Scratch) -> Self {
        let ops = Ops { pack: &model.container, sections: &model.layout.sections, cpu, probe: None };
        Self { model, ops, cache, scratch }
    }

    pub fn probed_by(self, probe: Probe<'a>) -> Self {
        Self { ops: Ops { probe: Some(probe), ..self.ops }, ..self }
    }

    /// Records the batch in the cache, and leaves its output rows ready for [`Self::logits`].
    pub fn forward(&mut self, batch: &Batch) -> Result<()> {
        let (layout, mut spans) = (&self.model.layout, &batch.spans);
        let mut hidden = self.embed(batch)?;
        for index in 0..layout.layers.len() {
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
            self.update(index, spans, &hidden)?;
        }
        self.finish(&hidden)
    }

    /// One layer of [`Self::forward`], for all the rows of a span with the positions that were last embedded.
    pub fn layer(&mut self, index: usize, span: &Span, hidden: &Tensor) -> Result<()> {
        let spans = std::slice::from_ref(span);
        fused("qkv", hidden, |hidden| self.project_qkv(index, spans, hidden))?;
        self.update(index, spans, hidden)
    }

    fn update(&mut self, index: usize, spans: &[Span], hidden: &Tensor) -> Result<()> {
        fused("attention", hidden, |hidden| self.attend(index, spans, hidden))?;
        fused("mlp", hidden, |hidden| self.mlp(&self.model.layout.layers[index], hidden))
    }

    pub fn finish(&mut self, hidden: &Tensor) -> Result<()> {
        fused("norm", hidden, |hidden| self.normalize(&self.model.layout.final_norm, hidden))
    }

    /// Records `tokens` from position `start` on in the cache, a chunk at a time.
    pub fn prefill(&mut self, tokens: &[u32], start: usize, pages: &[u32]) -> Result<()> {
        for (start, chunk) in (start..).step_by(PREFILL_ROWS).zip(tokens[start..].chunks(PREFILL_ROWS)) {
            let mut batch = Batch::default();
            batch.push(
                Span { positions: start..start + chunk.len(), pages },
                chunk.iter().copied(),
                usize::MAX,
            );
            self.forward(&batch)?;
        }
        Ok(())
    }

    /// The logits of some of the last batch's output rows, with the threads to sample them on.
    pub fn logits(&mut self, rows: Range<usize>, pass: HeadPass) -> (Vec<Logits<'_>>, &mut Pool) {
        let ModelConfig { hidden_size, vocab_size, .. } = *self.model.config();
        let (cpu, head) = (&mut self.ops.cpu, self.model.container.matrix(&self.model.layout.head));
        let input = &self.scratch.normed[rows.start * hidden_size..rows.end * hidden_size];
        let output = self.scratch.logits.sized(rows.len() * vocab_size);
        cpu.announce(&self.model.container.matrix(&self.model.layout.layers[0].qkv));
        let set = cpu.instruction_set();
        match pass {
            HeadPass::Nothing => cpu.pool().for_each_chunk(output, vocab_size, |row, bounds| {
                let is_finite = set.sum(&input[row * hidden_size..][..hidden_size]).is_finite();
                bounds.fill(if is_finite { LOOSEST_BOUND } else { f32::NAN });
            }),
            HeadPass::HighBits => cpu.screen(&head, input, output),
            HeadPass::Whole => cpu.matmul(&head, input, Epilogue::Store, output),
        }
        let logits = output.chunks_mut(vocab_size).zip(input.chunks(hidden_size)).map(|(values, row)| {
            Logits { set, values, refiner: (pass != HeadPass::Whole).then(|| Refiner::new(set, head, row)) }
        });
        (logits.collect(), cpu.pool())
    }

    pub fn embed(&mut self, batch: &Batch) -> Result<Tensor> {
        let config = self.model.config();
        self.scratch.turns.fill(config, batch.spans.iter().flat_map(|span| span.positions.clone()));
        let mut hidden = vec![0.0; batch.tokens.len() * config.hidden_size];
        self.ops.cpu.lookup(
            &self.model.container.matrix(&self.model.layout.embedding),
            &batch.tokens,
            &mut hidden,
        );
        hidden.iter_mut().for_each(|value| *value *= config.embedding_scale);
        Tensor::from_vec(hidden, (batch.tokens.len(), config.hidden_size), &Device::Cpu)
    }

    fn normalize(&mut self, norm: &Norm, hidden: &[f32]) {
        self.ops.normalize(norm, Some(hidden), self.scratch.normed.sized(hidden.len()));
    }

    fn project_qkv(&mut self, index: usize, spans: &[Span], hidden: &[f32]) {
        let (config, layer) = (self.model.config(), &self.model.layout.layers[index]);
        self.normalize(&layer.attention_norm, hidden);
        let qkv = self.scratch.qkv.sized(hidden.len() / config.hidden_size * config.qkv_width());
        self.ops.project(&layer.qkv, &self.scratch.normed[..hidden.len()], Epilogue::Store, qkv);
        self.ops.position(
            config,
            layer.qk_norms.as_ref(),
            self.scratch.turns.of_layer(config, index, 0),
            qkv,
        );
        self.ops.cpu.store_kv(self.cache, index, spans, qkv, config.qkv_width());
    }

    fn attend(&mut self, index: usize, spans: &[Span], hidden: &mut [f32]) {
        let (config, layer) = (self.model.config(), &self.model.layout.layers[index]);
        let rows = hidden.len() / config.hidden_size;
        let (qkv, heads) = (&self.scratch.qkv[..rows * config.qkv_width()], rows * config.query_width());
        self.ops.cpu.attend(config.attention(index), self.cache, spans, qkv, self.scratch.inner.sized(heads));
        self.add_to_residual(&layer.attention_output, layer.attention_output_norm.as_ref(), hidden);
    }

    fn mlp(&mut self, layer: &Layer, hidden: &mut [f32]) {
        let config = self.model.config();
        let gated = Epilogue::Gated(config.activation.into());
        self.normalize(&layer.mlp_norm, hidden);
        let units = self.scratch.inner.sized(hidden.len() / config.hidden_size * config.intermediate_size);
        self.ops.project(&layer.gate_up, &self.scratch.normed[..hidden.len()], gated, units);
        self.add_to_residual(&layer.down, layer.mlp_output_norm.as_ref(), hidden);
    }

    fn add_to_residual(&mut self, projection: &Projection, norm: Option<&Norm>, hidden: &mut [f32]) {
        let shape = projection.shape;
        let inner = &self.scratch.inner[..hidden.len() / shape.outputs * shape.inputs];
        let Some(norm) = norm else {
            return self.ops.project(projection, inner, Epilogue::Add, hidden);
        };
        let update = self.scratch.normed.sized(hidden.len());
        self.ops.project(projection, inner, Epilogue::Store, update);
        self.ops.normalize(norm, None, update);
        hidden.iter_mut().zip(update).for_each(|(value, update)| *value += *update);
    }
}

/// Moves the given rows, which ascend, to the front.
fn keep_rows(buffer: &mut [f32], width: usize, rows: &[u32]) {
    for (target, &row) in rows.iter().enumerate() {
        buffer.copy_within(row as usize * width..(row as usize + 1) * width, target * width);
    }
}
