//! Which tensors one layer of a language model has.

use super::sections::{Floats, HeadNorms, Norm, Projection, Sections};
use crate::families::{Delta, Heads, Mixer, ModelConfig};

pub(crate) struct Layer {
    pub mixer_block: Block,
    pub mixer: MixerWeights,
    pub mlp: Block,
    pub input: Option<LayerInput>,
    /// Multiplies the residual stream.
    pub scalar: Option<Floats>,
}

/// The way from the residual stream into a mixer or an MLP, and back.
pub(crate) struct Block {
    pub norm: Norm,
    pub input: Projection,
    pub output: Projection,
    pub output_norm: Option<Norm>,
}

/// Each kind says what the block's input projection gives.
pub(crate) enum MixerWeights {
    /// Queries, their gates if there are any, keys and values.
    Attention(HeadNorms),
    /// The gates before the filter, those after it, and the values.
    Convolution(FilterWeights),
    /// Queries, keys, values, the output's gates, strengths and time steps.
    Delta(DeltaWeights),
}

pub(crate) struct FilterWeights {
    pub taps: Floats,
    pub bias: Option<Floats>,
}

pub(crate) struct DeltaWeights {
    pub sizes: Delta,
    pub filter: FilterWeights,
    /// For each head, how fast it forgets in a unit of time.
    pub log_rates: Floats,
    pub step_bias: Floats,
    pub norm: Norm,
}

/// A vector for the token alone, which the residual stream gates and takes in.
pub(crate) struct LayerInput {
    pub from_embedding: Projection,
    pub gate: Projection,
    pub output: Projection,
    pub norm: Norm,
}

struct Builder<'a> {
    config: &'a ModelConfig,
    index: usize,
    sections: &'a mut Sections,
}

impl Layer {
    pub fn new(config: &ModelConfig, index: usize, sections: &mut Sections) -> Self {
        let (mut builder, wide) = (Builder { config, index, sections }, config.mlp_width(index));
        let norm = builder.norm("input_layernorm");
        let (input, mixer, output) = match config.layers[index].mixer {
            Mixer::Attention | Mixer::SharedAttention { .. } => builder.attention(config.heads(index)),
            Mixer::Convolution { taps, bias } => builder.convolution(taps, bias),
            Mixer::Delta(sizes) => builder.delta(sizes),
        };
        // Checkpoints use one name for whichever norm comes next after attention.
        let next_norm = builder.norm("post_attention_layernorm");
        let (output_norm, mlp_norm) = match config.output_norms {
            true => (Some(next_norm), builder.norm("pre_feedforward_layernorm")),
            false => (None, next_norm),
        };
        Self {
            mixer_block: Block { norm, input, output, output_norm },
            mixer,
            mlp: Block {
                norm: mlp_norm,
                input: builder.reading(
                    &[("mlp.gate_proj", wide), ("mlp.up_proj", wide)],
                    true,
                    config.mlp_bias,
                ),
                output: builder.writing("mlp.down_proj", wide, config.mlp_bias),
                output_norm: config.output_norms.then(|| builder.norm("post_feedforward_layernorm")),
            },
            input: Some(config.extras.layer_input_width).filter(|&width| width > 0).map(|width| LayerInput {
                from_embedding: builder.reading(&[("per_layer_model_projection", width)], false, false),
                gate: builder.reading(&[("per_layer_input_gate", width)], false, false),
                output: builder.writing("per_layer_projection", width, false),
                norm: builder.norm("post_per_layer_input_norm"),
            }),
            scalar: config.extras.layer_scalars.then(|| builder.vector("layer_scalar", 1)),
        }
    }

    pub fn projections(&self) -> impl Iterator<Item = &Projection> {
        let blocks =
            [&self.mixer_block, &self.mlp].into_iter().flat_map(|block| [&block.input, &block.output]);
        blocks.chain(self.input.iter().flat_map(|input| [&input.from_embedding, &input.gate, &input.output]))
    }
}

impl Builder<'_> {
    fn attention(&mut self, heads: Heads) -> (Projection, MixerWeights, Projection) {
        let (config, queries, kv) = (self.config, heads.query_width(), heads.kv_width());
        let mut parts = vec![
            ("self_attn.q_proj", queries),
            ("self_attn.gate_proj", if config.extras.attention_gate { queries } else { 0 }),
            ("self_attn.k_proj", kv),
            ("self_attn.v_proj", kv),
        ];
        parts.retain(|&(_, outputs)| outputs > 0);
        let prefix = self.name("");
        (
            self.reading(&parts, false, config.qkv_bias),
            MixerWeights::Attention(self.sections.head_norms(config, &prefix, heads)),
            self.writing("self_attn.o_proj", queries, config.attention_output_bias),
        )
    }

    fn convolution(&mut self, taps: usize, bias: bool) -> (Projection, MixerWeights, Projection) {
        let channels = self.config.hidden_size;
        (
            self.reading(&[("conv.in_proj", 3 * channels)], false, bias),
            MixerWeights::Convolution(self.filter("conv.conv", channels, taps, bias)),
            self.writing("conv.out_proj", channels, bias),
        )
    }

    fn delta(&mut self, sizes: Delta) -> (Projection, MixerWeights, Projection) {
        let (shape, heads) = (sizes.shape(), sizes.value_heads);
        let parts = [
            ("linear_attn.in_proj_qkv", shape.qkv_width()),
            ("linear_attn.in_proj_z", shape.value_width()),
            ("linear_attn.in_proj_b", heads),
            ("linear_attn.in_proj_a", heads),
        ];
        let input = self.reading(&parts, false, false);
        let weights = DeltaWeights {
            sizes,
            filter: self.filter("linear_attn.conv1d", shape.qkv_width(), sizes.taps, false),
            log_rates: self.vector("linear_attn.A_log", heads),
            step_bias: self.vector("linear_attn.dt_bias", heads),
            // Unlike the other norms' gains, these have no offset.
            norm: Norm {
                gains: self.vector("linear_attn.norm.weight", sizes.value_dim),
                shifts: None,
                centres: false,
                epsilon: self.config.norm_epsilon,
            },
        };
        (
            input,
            MixerWeights::Delta(weights),
            self.writing("linear_attn.out_proj", shape.value_width(), false),
        )
    }

    fn filter(&mut self, module: &str, channels: usize, taps: usize, bias: bool) -> FilterWeights {
        FilterWeights {
            taps: self.sections.taps(self.name(&format!("{module}.weight")), channels, taps),
            bias: bias.then(|| self.vector(&format!("{module}.bias"), channels)),
        }
    }

    fn reading(&mut self, parts: &[(&str, usize)], gated: bool, bias: bool) -> Projection {
        let parts = parts.iter().map(|&(part, outputs)| (self.name(part), outputs)).collect();
        self.sections.projection(parts, gated, self.config.hidden_size, bias)
    }

    fn writing(&mut self, module: &str, inputs: usize, bias: bool) -> Projection {
        self.sections.linear(self.name(module), self.config.hidden_size, inputs, bias)
    }

    fn norm(&mut self, module: &str) -> Norm {
        self.sections.rms_norm(self.config, &self.name(module), self.config.hidden_size)
    }

    fn vector(&mut self, tensor: &str, len: usize) -> Floats {
        self.sections.floats(self.name(tensor), &[len], 0.0)
    }

    fn name(&self, part: &str) -> String {
        format!("model.layers.{}.{part}", self.index)
    }
}
