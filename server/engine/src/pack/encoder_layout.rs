//! Which tensors an encoder's pack holds.

use tealight_kernels::Encoding;

use super::WeightPrecision;
use super::sections::{Floats, HeadNorms, Norm, Projection, Sections};
use crate::families::{Activation, EncoderConfig, HeadStep, OFFSET_BUCKETS, Structure};

/// Attention or an MLP: two projections, and a norm on their input or on the sum with their output.
pub(crate) struct Block {
    pub norm_before: Option<Norm>,
    pub input: Projection,
    pub output: Projection,
    pub norm_after: Option<Norm>,
}

pub(crate) struct Layer {
    pub attention: Block,
    pub head_norms: HeadNorms,
    pub mlp: Block,
}

pub(crate) enum HeadPart {
    Linear(Projection, Option<Activation>),
    Norm(Norm),
}

pub(crate) struct Layout {
    /// A table of tokens, or a tower's projection of patches.
    pub words: Projection,
    pub positions: Option<Floats>,
    pub segments: Option<Floats>,
    pub embedding_norm: Option<Norm>,
    /// For each bucket of offsets, a bias for each head.
    pub offsets: Option<Floats>,
    pub layers: Vec<Layer>,
    pub final_norm: Option<Norm>,
    pub head: Vec<HeadPart>,
    pub sections: Sections,
}

impl Layout {
    pub fn new(config: &EncoderConfig, precision: WeightPrecision) -> Self {
        let (family, body, hidden) = (config.family(), &config.body, config.body.hidden_size);
        let format = if precision == WeightPrecision::F32 { Encoding::F32 } else { Encoding::Q8 };
        let mut builder = Builder { config, sections: Sections::new(format) };
        Self {
            words: builder.words(),
            positions: family.names.positions.map(|name| builder.table(name, body.context_length, hidden)),
            segments: (config.segments > 0)
                .then(|| builder.table("embeddings.token_type_embeddings", config.segments, hidden)),
            embedding_norm: family.names.embedding_norm.map(|name| builder.norm(name, hidden)),
            offsets: family.names.offsets.map(|name| builder.table(name, OFFSET_BUCKETS, body.query_heads)),
            layers: (0..body.layers.len()).map(|index| builder.layer(index)).collect(),
            final_norm: family.names.final_norm.map(|name| builder.norm(name, hidden)),
            head: builder.head(),
            sections: builder.sections,
        }
    }
}

struct Builder<'a> {
    config: &'a EncoderConfig,
    sections: Sections,
}

impl Builder<'_> {
    fn words(&mut self) -> Projection {
        let (name, body) = (self.config.family().names.words.into(), &self.config.body);
        let Some(tiling) = &self.config.tiling else {
            return self.sections.linear(name, body.vocab_size, body.hidden_size, false);
        };
        // In 8 bits, faint print would be lost beside the paper's brightness.
        let format = std::mem::replace(&mut self.sections.format, Encoding::F32);
        let patches = self.sections.linear(name, body.hidden_size, tiling.patch_values(), true);
        self.sections.format = format;
        patches
    }

    fn table(&mut self, name: &str, rows: usize, columns: usize) -> Floats {
        self.sections.floats(format!("{name}.weight"), &[rows, columns], 0.0)
    }

    fn norm(&mut self, name: &str, len: usize) -> Norm {
        let norm = self.sections.rms_norm(&self.config.body, name, len);
        let shifts = self.config.norm_bias.then(|| self.sections.floats(format!("{name}.bias"), &[len], 0.0));
        Norm { shifts, centres: self.config.family().structure != Structure::Causal, ..norm }
    }

    fn layer(&mut self, index: usize) -> Layer {
        let (family, body) = (self.config.family(), &self.config.body);
        let (names, hidden, wide) = (&family.names, body.hidden_size, body.intermediate_size);
        let name = |part: &str| format!("{}.{index}.{part}", names.layers);
        let parts = |parts: &[&str], widths: &[usize]| {
            parts.iter().zip(widths).map(|(part, width)| (name(part), *width)).collect()
        };
        let norms_after = family.structure == Structure::Classic;
        // The embedding's norm serves the first block.
        let has_first_norm = !norms_after && (index > 0 || names.embedding_norm.is_none());
        let heads = body.usual_heads();
        let qkv_widths: &[usize] = match names.qkv {
            [_] => &[heads.qkv_width()],
            _ => &[heads.query_width(), heads.kv_width(), heads.kv_width()],
        };
        let (output, queries) = (name(names.attention_output), heads.query_width());
        Layer {
            attention: Block {
                norm_before: has_first_norm.then(|| self.norm(&name(names.norms[0]), hidden)),
                input: self.sections.projection(parts(names.qkv, qkv_widths), false, hidden, body.qkv_bias),
                output: self.sections.linear(output, hidden, queries, body.attention_output_bias),
                norm_after: norms_after.then(|| self.norm(&name(names.norms[0]), hidden)),
            },
            head_norms: self.sections.head_norms(body, &name(""), heads),
            mlp: Block {
                norm_before: (!norms_after).then(|| self.norm(&name(names.norms[1]), hidden)),
                input: self.sections.projection(
                    parts(names.up, &[wide; 2]),
                    names.up.len() == 2,
                    hidden,
                    body.mlp_bias,
                ),
                output: self.sections.linear(name(names.down), hidden, wide, body.mlp_bias),
                norm_after: norms_after.then(|| self.norm(&name(names.norms[1]), hidden)),
            },
        }
    }

    /// A text's runs once for each input, so rounding it would save nothing.
    fn head(&mut self) -> Vec<HeadPart> {
        let (config, mut width) = (self.config, self.config.pooled_width());
        if config.tiling.is_none() {
            self.sections.format = Encoding::F32;
        }
        let part = |step: &HeadStep| match *step {
            HeadStep::Linear { ref name, outputs, bias, activation } => {
                let inputs = std::mem::replace(&mut width, outputs);
                HeadPart::Linear(self.sections.linear(name.clone(), outputs, inputs, bias), activation)
            }
            HeadStep::Norm { ref name } => HeadPart::Norm(self.norm(name, width)),
        };
        config.head.iter().map(part).collect()
    }
}
