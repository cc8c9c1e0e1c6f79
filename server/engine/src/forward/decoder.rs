//! The forward pass of every language model.

use candle_core::{Device, Result, Tensor};
use tealight_kernels::{Cpu, Epilogue, Gate, KvCache, Span, Strided};

use super::buffer::Buffer;
use super::ops::{Ops, Probe, Turns, fused};
use super::{Batch, Place};
use crate::pack::Model;
use crate::pack::decoder_layer::{Block, LayerInput};
use crate::pack::sections::{Norm, Projection};

/// Prefill is a fifth faster than with 24 rows, and as fast as with 96 or 384.
pub(crate) const PREFILL_ROWS: usize = 192;

/// Memory that one step leaves to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    pub(super) normed: Buffer,
    /// What a mixer's first projection gives.
    pub(super) projected: Buffer,
    /// Between a mixer's kernels.
    pub(super) mixed: Buffer,
    /// The input of a block's last projection.
    pub(super) inner: Buffer,
    pub(super) turns: Turns,
    pub(super) logits: Buffer,
    /// For each recurrent layer, the projected rows of the last batch's guesses.
    pub(super) guessed: Vec<Vec<f32>>,
}

impl Scratch {
    /// The final hidden states of the last batch's output rows, if it was the largest so far.
    pub fn outputs(&self) -> &[f32] {
        &self.normed
    }

    /// Starts with the last layer's queries, keys and values.
    pub fn projected(&self) -> &[f32] {
        &self.projected
    }
}

/// The rows on their way through the layers.
pub(crate) struct Stream {
    hidden: Tensor,
    tokens: Vec<u32>,
    /// What `hidden` began as, if the layers have inputs of their own.
    embedded: Buffer,
}

/// A model on the compute threads, which it borrows for one step or more.
pub(crate) struct Decoder<'a> {
    pub(super) model: &'a Model,
    pub(super) ops: Ops<'a>,
    pub(super) cache: &'a mut KvCache,
    pub(super) scratch: &'a mut Scratch,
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
        let (mut stream, mut spans) = (self.embed(batch)?, &batch.all.spans);
        let last_recording = self.model.config().last_recording_layer();
        for index in 0..self.model.layout.layers.len() {
            self.record(index, spans, batch, &stream)?;
            // Once later tokens have all that they need, only rows whose logits are wanted matter.
            if index == last_recording && batch.output_rows.len() < batch.tokens.len() {
                if batch.output_rows.is_empty() {
                    return Ok(());
                }
                self.keep_outputs(index, batch, &mut stream)?;
                spans = &batch.outputs.spans;
            }
            self.update(index, spans, &stream)?;
        }
        self.finish(&stream)
    }

    /// One layer of [`Self::forward`], for all the rows of a batch with the positions that were last embedded.
    pub fn layer(&mut self, index: usize, batch: &Batch, stream: &Stream) -> Result<()> {
        self.record(index, &batch.all.spans, batch, stream)?;
        self.update(index, &batch.all.spans, stream)
    }

    /// Records `tokens` from position `start` on in the cache, a chunk at a time.
    pub fn prefill(&mut self, tokens: &[u32], start: usize, place: Place) -> Result<()> {
        for (start, chunk) in (start..).step_by(PREFILL_ROWS).zip(tokens[start..].chunks(PREFILL_ROWS)) {
            let mut batch = Batch::default();
            batch.push(place, start, [chunk, &[]], usize::MAX);
            self.forward(&batch)?;
        }
        Ok(())
    }

    pub fn embed(&mut self, batch: &Batch) -> Result<Stream> {
        let (config, layout) = (self.model.config(), &self.model.layout);
        self.scratch.turns.fill(config, batch.all.positions());
        let mut hidden = vec![0.0; batch.tokens.len() * config.hidden_size];
        self.ops.cpu.lookup(&self.model.container.matrix(&layout.embedding), &batch.tokens, &mut hidden);
        hidden.iter_mut().for_each(|value| *value *= config.embedding_scale);
        for &(row, values) in &batch.image_rows {
            hidden[row * values.len()..][..values.len()].copy_from_slice(values);
        }
        let mut embedded = Buffer::default();
        if layout.layer_inputs.is_some() {
            embedded.sized(hidden.len()).copy_from_slice(&hidden);
        }
        let hidden = Tensor::from_vec(hidden, (batch.tokens.len(), config.hidden_size), &Device::Cpu)?;
        Ok(Stream { hidden, tokens: batch.tokens.clone(), embedded })
    }

    /// The part of a layer that later tokens depend on.
    fn record(&mut self, index: usize, spans: &[Span], batch: &Batch, stream: &Stream) -> Result<()> {
        let Block { norm, input, .. } = &self.model.layout.layers[index].mixer_block;
        fused("record", &stream.hidden, |hidden| {
            self.normalize(norm, hidden);
            let projected = self.scratch.projected.sized(stream.tokens.len() * input.shape.outputs);
            self.ops.project(input, &self.scratch.normed[..hidden.len()], Epilogue::Store, projected);
            self.remember(index, spans, &batch.states);
        })
    }

    fn update(&mut self, index: usize, spans: &[Span], stream: &Stream) -> Result<()> {
        let layer = &self.model.layout.layers[index];
        fused("mixer", &stream.hidden, |hidden| {
            self.recall(index, spans);
            self.add_to_residual(&layer.mixer_block.output, layer.mixer_block.output_norm.as_ref(), hidden);
        })?;
        fused("mlp", &stream.hidden, |hidden| {
            self.mlp(&layer.mlp, hidden);
            if let Some(input) = &layer.input {
                self.add_layer_input(index, input, stream, hidden);
            }
            if let Some(scalar) = layer.scalar.as_ref().map(|scalar| self.ops.pack.floats(scalar)[0]) {
                hidden.iter_mut().for_each(|value| *value *= scalar);
            }
        })
    }

    pub fn finish(&mut self, stream: &Stream) -> Result<()> {
        fused("norm", &stream.hidden, |hidden| self.normalize(&self.model.layout.final_norm, hidden))
    }

    fn keep_outputs(&mut self, index: usize, batch: &Batch, stream: &mut Stream) -> Result<()> {
        let (config, layout, rows) = (self.model.config(), &self.model.layout, &batch.output_rows[..]);
        let Block { input, output, .. } = &layout.layers[index].mixer_block;
        self.scratch.projected.keep_rows(input.shape.outputs, rows);
        if config.state(index).convolution.is_some() {
            self.scratch.inner.keep_rows(output.shape.inputs, rows);
        }
        if index + 1 < layout.layers.len() {
            self.scratch.turns.fill(config, batch.outputs.positions());
        }
        if layout.layer_inputs.is_some() {
            stream.embedded.keep_rows(config.hidden_size, rows);
        }
        stream.tokens = rows.iter().map(|&row| stream.tokens[row as usize]).collect();
        stream.hidden = stream.hidden.index_select(&Tensor::new(rows, &Device::Cpu)?, 0)?;
        Ok(())
    }

    fn normalize(&mut self, norm: &Norm, hidden: &[f32]) {
        self.ops.normalize(norm, Some(hidden), self.scratch.normed.sized(hidden.len()));
    }

    fn mlp(&mut self, block: &Block, hidden: &mut [f32]) {
        let config = self.model.config();
        let gated = Epilogue::Gated(config.activation.into());
        self.normalize(&block.norm, hidden);
        let units = self.scratch.inner.sized(hidden.len() / config.hidden_size * block.output.shape.inputs);
        self.ops.project(&block.input, &self.scratch.normed[..hidden.len()], gated, units);
        self.add_to_residual(&block.output, block.output_norm.as_ref(), hidden);
    }

    /// The input joins two vectors: one from the embedding, and one from a table.
    fn add_layer_input(&mut self, index: usize, input: &LayerInput, stream: &Stream, hidden: &mut [f32]) {
        let (Model { container: pack, layout, .. }, config) = (self.model, self.model.config());
        let (common, width) =
            (layout.layer_inputs.as_ref().expect("the layers have inputs"), input.gate.shape.outputs);
        let (values, tokens) = (self.scratch.mixed.sized(stream.tokens.len() * width), &stream.tokens);
        self.ops.project(&input.from_embedding, &stream.embedded[..hidden.len()], Epilogue::Store, values);
        self.ops.normalize(&common.norm, None, values);
        self.ops.for_each_row(values, width, |_, row, values| {
            pack.add_entry(&common.table, tokens[row], index, (width as f32).sqrt(), values);
            values.iter_mut().for_each(|value| *value *= std::f32::consts::FRAC_1_SQRT_2);
        });
        let gates = self.scratch.inner.sized(values.len());
        self.ops.project(&input.gate, hidden, Epilogue::Activated(config.activation.into()), gates);
        self.ops.gate(Gate::Plain, Strided { values, stride: width }, gates, width);
        self.add_to_residual(&input.output, Some(&input.norm), hidden);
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
