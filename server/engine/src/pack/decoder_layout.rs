//! Which tensors a language model's pack holds.

use std::ops::Range;

use tealight_kernels::{Encoding, MatrixShape};

use super::WeightPrecision;
use super::container::PACK_VERSION;
use super::decoder_layer::Layer;
use super::sections::{Norm, Projection, Sections};
use super::table::Table;
use crate::families::{Design, ModelConfig};

const EMBEDDING: &str = "model.embed_tokens";
/// Earlier packs store the head whole.
const FIRST_SPLIT_VERSION: u32 = 2;
/// Earlier packs know nothing of their keys, and round all layers alike.
const FIRST_FRAMED_VERSION: u32 = 3;
/// One layer in this many, from the first on, and the last layer get two more bits, if they have fewer than eight.
/// Their errors count up to four times as much as the others', in SmolLM2 and in Granite.
const LAYERS_PER_FINER: usize = 10;

pub(crate) struct Layout {
    pub key_frames: Range<usize>,
    pub layers: Vec<Layer>,
    pub final_norm: Norm,
    pub head: Projection,
    /// The same bytes as `head` in a tied model.
    pub embedding: Projection,
    pub layer_inputs: Option<LayerInputs>,
    pub tower: Option<Range<usize>>,
    pub sections: Sections,
}

/// What all the layers' [own inputs](super::decoder_layer::LayerInput) have in common.
pub(crate) struct LayerInputs {
    pub norm: Norm,
    pub table: Table,
}

impl Layout {
    pub fn new(config: &ModelConfig, precision: WeightPrecision) -> Self {
        Self::of_version(config, precision, PACK_VERSION)
    }

    pub fn of_version(config: &ModelConfig, precision: WeightPrecision, version: u32) -> Self {
        let is_quantized = precision != WeightPrecision::F32;
        let vocabulary_format = if is_quantized { Encoding::Q8 } else { Encoding::F32 };
        let mut sections = Sections::new(precision.encoding());
        let key_frames =
            if is_quantized && version >= FIRST_FRAMED_VERSION { sections.key_frames(config) } else { 0..0 };
        let depth = config.layers.len();
        let finer = if version >= FIRST_FRAMED_VERSION { depth / LAYERS_PER_FINER } else { 0 };
        let layer = |index| {
            let is_finer = index < finer || finer > 0 && index + 1 == depth;
            sections.format = if is_finer { precision.finer() } else { precision }.encoding();
            Layer::new(config, index, &mut sections)
        };
        let layers = (0..depth).map(layer).collect();

        let (outputs, inputs) = (config.vocab_size, config.hidden_size);
        let whole_head = MatrixShape { outputs, inputs, format: vocabulary_format, bias: false };
        let split = version >= FIRST_SPLIT_VERSION && whole_head.can_be_screened();
        let head_format = if split { Encoding::Q8Split } else { vocabulary_format };
        let final_norm = sections.rms_norm(config, "model.norm", config.hidden_size);
        let mut table = |name: &str, format| {
            sections.format = format;
            sections.linear(name.into(), outputs, inputs, false)
        };
        let head = table(if config.tied_head { EMBEDDING } else { "lm_head" }, head_format);
        let embedding = if config.tied_head { head.clone() } else { table(EMBEDDING, vocabulary_format) };
        let width = config.extras.layer_input_width;
        let layer_inputs = (width > 0).then(|| LayerInputs {
            // This stands for dividing the norm's input by the root of the hidden size.
            norm: Norm {
                epsilon: config.norm_epsilon * config.hidden_size as f32,
                ..sections.rms_norm(config, "model.per_layer_projection_norm", width)
            },
            table: sections.table(Table {
                tensor: "model.embed_tokens_per_layer.weight".into(),
                tokens: config.vocab_size,
                parts: depth,
                width,
                quantized: is_quantized,
                bytes: 0..0,
            }),
        });
        let tower_precision = if is_quantized { WeightPrecision::Q8 } else { precision };
        let tower =
            config.tower().map(|tower| sections.tower(Design::Encoder(tower.clone()), tower_precision));
        Self { key_frames, layers, final_norm, head, embedding, layer_inputs, tower, sections }
    }

    /// The bytes of which a request reads only its own tokens' rows.
    pub fn sparse_bytes(&self) -> Range<usize> {
        let nothing = self.sections.bytes..self.sections.bytes;
        self.layer_inputs.as_ref().map_or(nothing, |inputs| inputs.table.bytes.clone())
    }

    /// For one token, in all the layers' matrices.
    pub fn multiply_adds(&self) -> usize {
        let projections = self.layers.iter().flat_map(Layer::projections);
        projections.map(|projection| projection.shape.inputs * projection.shape.outputs).sum()
    }

    /// All but an embedding that is only looked up, in the order in which a first step needs it.
    pub fn working_set(&self) -> [Range<usize>; 2] {
        let (layers, head) = (0..self.head.bytes.start, self.head.bytes.clone());
        if self.embedding.index == self.head.index { [head, layers] } else { [layers, head] }
    }

    pub fn has_split_head(&self) -> bool {
        self.head.shape.format == Encoding::Q8Split
    }
}

impl ModelConfig {
    /// A tied head counts once.
    pub fn parameters(&self) -> usize {
        Layout::new(self, WeightPrecision::F32).sections.parameters()
    }
}
