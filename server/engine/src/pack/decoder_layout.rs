//! Which tensors a language model's pack holds.

use std::ops::Range;

use tealight_kernels::{Encoding, MatrixShape};

use super::WeightPrecision;
use super::container::PACK_VERSION;
use super::sections::{Norm, Projection, Sections};
use crate::families::ModelConfig;

const EMBEDDING: &str = "model.embed_tokens";
/// Earlier packs store the head whole.
const FIRST_SPLIT_VERSION: u32 = 2;
/// Earlier packs know nothing of their keys, and round all layers alike.
const FIRST_FRAMED_VERSION: u32 = 3;
/// One layer in this many, from the first on, and the last layer get two more bits, if they have fewer than eight.
/// Their errors count up to four times as much as the others', in SmolLM2 and in Granite.
const LAYERS_PER_FINER: usize = 10;

pub(crate) struct Layer {
    pub attention_norm: Norm,
    pub qkv: Projection,
    pub qk_norms: Option<[Norm; 2]>,
    pub attention_output: Projection,
    pub attention_output_norm: Option<Norm>,
    pub mlp_norm: Norm,
    pub gate_up: Projection,
    pub down: Projection,
    pub mlp_output_norm: Option<Norm>,
}

pub(crate) struct Layout {
    pub key_frames: Range<usize>,
    pub layers: Vec<Layer>,
    pub final_norm: Norm,
    pub head: Projection,
    /// The same bytes as `head` in a tied model.
    pub embedding: Projection,
    pub sections: Sections,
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
        Self { key_frames, layers, final_norm, head, embedding, sections }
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

impl Layer {
    fn new(config: &ModelConfig, index: usize, sections: &mut Sections) -> Self {
        let ModelConfig { hidden_size: hidden, intermediate_size: wide, output_norms, mlp_bias, .. } =
            *config;
        let (queries, kv) = (config.query_width(), config.kv_width());
        let name = |part: &str| format!("model.layers.{index}.{part}");
        let parts =
            |parts: &[(&str, usize)]| parts.iter().map(|&(part, outputs)| (name(part), outputs)).collect();
        let norm = |sections: &mut Sections, part| sections.rms_norm(config, &name(part), hidden);

        let attention_norm = norm(sections, "input_layernorm");
        let qkv = parts(&[("self_attn.q_proj", queries), ("self_attn.k_proj", kv), ("self_attn.v_proj", kv)]);
        let qkv = sections.projection(qkv, false, hidden, config.qkv_bias);
        let qk_norms = sections.qk_norms(config, &name(""));
        let attention_output =
            sections.linear(name("self_attn.o_proj"), hidden, queries, config.attention_output_bias);

        // Checkpoints use one name for whichever norm comes next after attention.
        let next_norm = norm(sections, "post_attention_layernorm");
        let (attention_output_norm, mlp_norm) = match output_norms {
            true => (Some(next_norm), norm(sections, "pre_feedforward_layernorm")),
            false => (None, next_norm),
        };
        let gate_up = parts(&[("mlp.gate_proj", wide), ("mlp.up_proj", wide)]);
        Self {
            gate_up: sections.projection(gate_up, true, hidden, mlp_bias),
            down: sections.linear(name("mlp.down_proj"), hidden, wide, mlp_bias),
            mlp_output_norm: output_norms.then(|| norm(sections, "post_feedforward_layernorm")),
            attention_norm,
            qkv,
            qk_norms,
            attention_output,
            attention_output_norm,
            mlp_norm,
        }
    }
}
