//! The forward pass of every encoder. It stops for a moment after each slice of rows, so that a long input holds up
//! no other model.

use std::iter::repeat;
use std::ops::Range;

use candle_core::{Device, Result, Tensor};
use tealight_kernels::{Cpu, Epilogue, Excerpt, InputAttention};

use super::buffer::Buffer;
pub(crate) use super::inputs::SLICE_ROWS;
use super::inputs::{self, EncoderInput};
use super::ops::{Ops, Probe, Turns, fused};
use crate::families::{EncoderConfig, Pooling, Structure};
use crate::pack::EncoderModel;
use crate::pack::encoder_layout::{Block, HeadPart};
use crate::pack::sections::Norm;

/// Scratch memory is kept for passes of up to this many rows.
const USUAL_ROWS: usize = 512;

/// Lends a pass the compute threads.
pub(crate) trait Host {
    fn cpu(&mut self) -> &mut Cpu;

    /// Called between slices. An error ends the pass.
    fn pause(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Host for Cpu {
    fn cpu(&mut self) -> &mut Cpu {
        self
    }
}

/// Memory that one pass leaves to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    /// Of all the rows. The others hold one slice.
    qkv: Buffer,
    normed: Buffer,
    inner: Buffer,
    turns: Turns,
}

pub(crate) struct Pass<'a> {
    model: &'a EncoderModel,
    threads: Threads<'a>,
    scratch: &'a mut Scratch,
}

struct Threads<'a> {
    host: &'a mut dyn Host,
    probe: Option<Probe<'a>>,
}

impl Threads<'_> {
    fn ops<'o>(&'o mut self, model: &'o EncoderModel) -> Ops<'o> {
        let probe = self.probe.as_mut().map(|probe| &mut **probe as Probe);
        Ops { pack: &model.container, sections: &model.layout.sections, cpu: self.host.cpu(), probe }
    }
}

impl<'a> Pass<'a> {
    /// With a `probe`, no row is skipped.
    pub fn new(
        model: &'a EncoderModel,
        host: &'a mut dyn Host,
        scratch: &'a mut Scratch,
        probe: Option<Probe<'a>>,
    ) -> Self {
        Self { model, threads: Threads { host, probe }, scratch }
    }

    /// Gives each input's outputs, end to end.
    pub fn run(mut self, inputs: &[EncoderInput]) -> Result<Vec<f32>> {
        let outputs = self.pool(inputs).map(|pooled| self.head(pooled));
        if inputs.iter().map(|input| input.tokens.len()).sum::<usize>() > USUAL_ROWS {
            *self.scratch = Scratch::default();
        }
        outputs
    }

    fn pool(&mut self, inputs: &[EncoderInput]) -> Result<Vec<f32>> {
        let (config, layout, mut spans) = (self.model.config(), &self.model.layout, inputs::spans(inputs));
        let (mut hidden, mut slices) = (self.embed(inputs)?, inputs::slices(&spans));
        for (index, layer) in layout.layers.iter().enumerate() {
            for slice in &slices {
                let first_row = slice.rows.start;
                fused("qkv", &rows(&hidden, &slice.rows)?, |hidden| {
                    self.project_qkv(index, first_row, hidden)
                })?;
                self.threads.host.pause()?;
            }
            // Past the last keys and values, only the rows that are pooled matter.
            let is_last = index + 1 == layout.layers.len() && self.threads.probe.is_none();
            if let Some(kept) = is_last.then(|| inputs::pooled_rows(inputs, &spans, config.pooling)).flatten()
            {
                let ids = kept.excerpts.iter().map(|excerpt| excerpt.queries.start as u32);
                hidden = hidden.index_select(&Tensor::from_iter(ids, &Device::Cpu)?, 0)?;
                (spans, slices) = (kept.rows.clone().map(|row| row..row + 1).collect(), vec![kept]);
            }
            for slice in &slices {
                let hidden = rows(&hidden, &slice.rows)?;
                fused("attention", &hidden, |hidden| self.attend(index, &slice.excerpts, hidden))?;
                fused("mlp", &hidden, |hidden| self.mlp(&layer.mlp, hidden))?;
                self.threads.host.pause()?;
            }
        }
        let (mut pooled, width) = (Vec::new(), config.body.hidden_size);
        fused("pooling", &hidden, |hidden| {
            self.normalize(layout.final_norm.as_ref(), hidden);
            for (input, span) in inputs.iter().zip(&spans) {
                let states = &hidden[span.start * width..span.end * width];
                pooled.extend(match &config.tiling {
                    Some(tiling) => tiling.squares(states),
                    None => pool(config.pooling, states, width, input.unpooled),
                });
            }
        })?;
        Ok(pooled)
    }

    fn embed(&mut self, inputs: &[EncoderInput]) -> Result<Tensor> {
        let EncoderModel { container: pack, layout, .. } = self.model;
        let EncoderConfig { ref body, ref tiling, padding, .. } = *self.model.config();
        let (tokens, width) =
            (Vec::from_iter(inputs.iter().flat_map(|input| input.tokens.iter().copied())), body.hidden_size);
        self.scratch
            .turns
            .fill(body, inputs.iter().flat_map(|input| 0..input.tokens.len()).zip(repeat(false)));
        self.scratch.qkv.sized(tokens.len() * body.usual_heads().qkv_width());

        let mut hidden = vec![0.0; tokens.len() * width];
        if let Some(tiling) = tiling {
            let patches = Vec::from_iter(inputs.iter().flat_map(|input| tiling.patches(&input.pixels)));
            self.threads.ops(self.model).project(&layout.words, &patches, Epilogue::Store, &mut hidden);
        } else {
            self.threads.host.cpu().lookup(&pack.matrix(&layout.words), &tokens, &mut hidden);
        }
        let places = inputs.iter().flat_map(|input| {
            input
                .positions(padding)
                .enumerate()
                .map(|(index, position)| (input.is_in_second_segment(index), position))
        });
        for (row, (is_second, position)) in hidden.chunks_mut(width).zip(places) {
            for (table, index) in [(&layout.segments, usize::from(is_second)), (&layout.positions, position)]
            {
                let Some(table) = table else { continue };
                let added = &pack.floats(table)[index.min(table.shape[0] - 1) * width..];
                row.iter_mut().zip(added).for_each(|(value, added)| *value += added);
            }
        }
        self.normalize(layout.embedding_norm.as_ref(), &mut hidden);
        Tensor::from_vec(hidden, (tokens.len(), width), &Device::Cpu)
    }

    fn normalize(&mut self, norm: Option<&Norm>, rows: &mut [f32]) {
        if let Some(norm) = norm {
            self.threads.ops(self.model).normalize(norm, None, rows);
        }
    }

    fn project_qkv(&mut self, index: usize, first_row: usize, hidden: &[f32]) {
        let (body, layer) = (&self.model.config().body, &self.model.layout.layers[index]);
        let (Scratch { qkv, normed, turns, .. }, mut ops) =
            (&mut *self.scratch, self.threads.ops(self.model));
        let (heads, rows) = (body.usual_heads(), hidden.len() / body.hidden_size);
        let qkv = &mut qkv[first_row * heads.qkv_width()..][..rows * heads.qkv_width()];
        enter(&mut ops, &layer.attention, hidden, normed, Epilogue::Store, qkv);
        let turns = turns.of_layer(body, index, first_row);
        ops.position(heads, &layer.head_norms, turns, qkv, heads.qkv_width());
    }

    fn attend(&mut self, index: usize, excerpts: &[Excerpt], hidden: &mut [f32]) {
        let (config, body) = (self.model.config(), &self.model.config().body);
        let reach = body.layers[index].window.map_or(usize::MAX, |window| window - 1);
        let attention =
            InputAttention::new(body.query_heads, body.kv_heads, body.head_dim, body.attention_scale)
                .reaching(reach, if config.family().structure == Structure::Causal { 0 } else { reach })
                .biased(&self.model.offset_biases);
        let heads =
            self.scratch.inner.sized(hidden.len() / body.hidden_size * body.usual_heads().query_width());
        self.threads.host.cpu().attend_within(attention, excerpts, &self.scratch.qkv, heads);
        leave(&mut self.threads.ops(self.model), &self.model.layout.layers[index].attention, heads, hidden);
    }

    fn mlp(&mut self, block: &Block, hidden: &mut [f32]) {
        let (body, mut ops) = (&self.model.config().body, self.threads.ops(self.model));
        let mode =
            if block.input.gated { Epilogue::Gated } else { Epilogue::Activated }(body.activation.into());
        let units = self.scratch.inner.sized(hidden.len() / body.hidden_size * body.intermediate_size);
        enter(&mut ops, block, hidden, &mut self.scratch.normed, mode, units);
        leave(&mut ops, block, units, hidden);
    }

    fn head(&mut self, mut values: Vec<f32>) -> Vec<f32> {
        let mut ops = self.threads.ops(self.model);
        for part in &self.model.layout.head {
            match part {
                HeadPart::Norm(norm) => ops.normalize(norm, None, &mut values),
                HeadPart::Linear(projection, activation) => {
                    let mut outputs =
                        vec![0.0; values.len() / projection.shape.inputs * projection.shape.outputs];
                    let mode = activation
                        .map_or(Epilogue::Store, |activation| Epilogue::Activated(activation.into()));
                    ops.project(projection, &values, mode, &mut outputs);
                    values = outputs;
                }
            }
        }
        values
    }
}

/// From the residual stream into a block.
fn enter(
    ops: &mut Ops,
    block: &Block,
    hidden: &[f32],
    normed: &mut Buffer,
    mode: Epilogue,
    output: &mut [f32],
) {
    let Some(norm) = &block.norm_before else { return ops.project(&block.input, hidden, mode, output) };
    let normed = normed.sized(hidden.len());
    ops.normalize(norm, Some(hidden), normed);
    ops.project(&block.input, normed, mode, output);
}

/// From a block back into the residual stream.
fn leave(ops: &mut Ops, block: &Block, inner: &[f32], hidden: &mut [f32]) {
    ops.project(&block.output, inner, Epilogue::Add, hidden);
    if let Some(norm) = &block.norm_after {
        ops.normalize(norm, None, hidden);
    }
}

fn rows(hidden: &Tensor, rows: &Range<usize>) -> Result<Tensor> {
    hidden.narrow(0, rows.start, rows.len())
}

/// One vector of an input's states.
fn pool(pooling: Pooling, states: &[f32], width: usize, unpooled: usize) -> Vec<f32> {
    let rest = &states[unpooled.min(states.len() / width - 1) * width..];
    let counted = match pooling {
        Pooling::First => &rest[..width],
        Pooling::Last => &rest[rest.len() - width..],
        _ => rest,
    };
    let mut pooled = counted[..width].to_vec();
    for state in counted[width..].chunks(width) {
        for (pooled, value) in pooled.iter_mut().zip(state) {
            *pooled = if pooling == Pooling::Max { pooled.max(*value) } else { *pooled + value };
        }
    }
    if pooling == Pooling::Mean {
        pooled.iter_mut().for_each(|sum| *sum /= (counted.len() / width) as f32);
    }
    pooled
}

impl EncoderConfig {
    /// The memory that computing takes, with inputs of usual lengths.
    pub fn working_bytes(&self) -> usize {
        let body = &self.body;
        let widest = body.intermediate_size.max(body.usual_heads().query_width());
        // The kernels keep a rounded copy of a projection's input.
        let slice = SLICE_ROWS * (body.hidden_size + 2 * widest);
        slice * size_of::<f32>() + USUAL_ROWS * self.row_bytes()
    }

    /// What an input of this many tokens takes beyond [`Self::working_bytes`], while it is computed.
    pub fn further_bytes(&self, tokens: usize) -> usize {
        tokens.saturating_sub(USUAL_ROWS) * self.row_bytes()
    }

    /// Each thread also copies one head's keys and values, which is counted as if there were one for each head.
    fn row_bytes(&self) -> usize {
        let (body, heads) = (&self.body, self.body.usual_heads());
        (body.hidden_size + heads.qkv_width() + 2 * heads.kv_width() + body.ropes.len() * body.head_dim)
            * size_of::<f32>()
    }
}
