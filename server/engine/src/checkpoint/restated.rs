//! Shows a checkpoint as layouts want it: under Llama's names, with fused tensors apart, and with the dimensions
//! that RoPE pairs half a head apart.

use std::collections::HashMap;
use std::ops::Range;

use super::{Weights, gather, rows_of};
use crate::families::{Design, Mixer, ModelConfig, Module};
use crate::pack::PackError;

const ENCODER_MODULES: &[Module] = &[
    ("mlp.Wi", &["mlp.gate_proj", "mlp.up_proj"]),
    ("LayerNorm.gamma", &["LayerNorm.weight"]),
    ("LayerNorm.beta", &["LayerNorm.bias"]),
];
/// Where a model with towers keeps its text model.
const TEXT_MODEL: &str = "model.language_model.";
const ALL_LAYER_INPUTS: &str = "model.per_layer_model_projection.weight";

pub(crate) struct Restated<'a> {
    stored: &'a dyn Weights,
    parts: HashMap<String, Part<'a>>,
}

#[derive(Clone)]
struct Part<'a> {
    tensor: &'a str,
    /// Which of its rows. `None` is all, and also stands where they do not fit, so that the shape is refused.
    rows: Option<Vec<usize>>,
}

impl<'a> Restated<'a> {
    pub fn new(stored: &'a dyn Weights, design: &Design) -> Self {
        let (config, mut this) = (design.body(), Self { stored, parts: HashMap::new() });
        let family = design.language().and_then(ModelConfig::family);
        let unused = family.map_or(&[][..], |family| family.unused);
        let modules = family.map_or(ENCODER_MODULES, |family| family.modules);
        for tensor in
            stored.names().into_iter().filter(|name| !unused.iter().any(|start| name.starts_with(start)))
        {
            let name = match design.encoder() {
                Some(encoder) => tensor.strip_prefix(encoder.family().prefix).unwrap_or(tensor).to_owned(),
                None => tensor.replacen(TEXT_MODEL, "model.", 1),
            };
            let names = match modules.iter().find(|(module, _)| name.contains(module)) {
                Some((module, held)) => held.iter().map(|part| name.replace(module, part)).collect(),
                None if name == ALL_LAYER_INPUTS => {
                    let own = |layer| name.replacen("model.", &format!("model.layers.{layer}."), 1);
                    (0..config.layers.len()).map(own).collect()
                }
                None => vec![name],
            };
            this.split(tensor, names, config);
        }
        if family.is_some() {
            (0..config.layers.len()).for_each(|layer| this.arrange_heads(config, layer));
        }
        this
    }

    pub fn reads(&self, tensor: &str) -> bool {
        self.parts.values().any(|part| part.tensor == tensor)
    }

    /// Parts are of one size, except that there may be fewer keys and values than queries.
    fn split(&mut self, tensor: &'a str, names: Vec<String>, config: &ModelConfig) {
        let share = |name: &String| match name.contains("q_proj") && names.len() > 1 {
            true => config.query_heads / config.kv_heads,
            false => 1,
        };
        let (shares, total) = (names.iter().map(share).sum::<usize>(), rows_of(self.stored, tensor));
        let mut rows = 0..total;
        for name in &names {
            let own = (shares > 1 && total.is_multiple_of(shares))
                .then(|| rows.by_ref().take(total / shares * share(name)).collect());
            self.parts.insert(name.clone(), Part { tensor, rows: own });
        }
    }

    fn arrange_heads(&mut self, config: &ModelConfig, layer: usize) {
        let (dim, name) =
            (config.heads(layer).dim, |part: &str| format!("model.layers.{layer}.self_attn.{part}"));
        let rope =
            config.layers[layer].rope.map(|rope| &config.ropes[rope]).filter(|rope| rope.still_pairs > 0);
        let pair_halves = rope.map(|rope| Vec::from_iter(rope.stored_order()));
        for kind in ["weight", "bias"] {
            let name = |module: &str| name(&format!("{module}.{kind}"));
            // Each head's queries are followed by its gates.
            if let Some(both) = self.parts.get(&name("q_proj")).filter(|_| config.extras.attention_gate) {
                self.parts.insert(name("gate_proj"), both.clone());
                self.pick(&name("q_proj"), 2 * dim, &Vec::from_iter(0..dim));
                self.pick(&name("gate_proj"), 2 * dim, &Vec::from_iter(dim..2 * dim));
            }
            for (order, module) in pair_halves
                .iter()
                .flat_map(|order| ["q_proj", "k_proj", "q_norm", "k_norm"].map(|module| (order, module)))
            {
                self.pick(&name(module), dim, order);
            }
            // Published checkpoints have these, and transformers drops them.
            if matches!(config.layers[layer].mixer, Mixer::SharedAttention { .. }) {
                ["k_proj", "v_proj", "k_norm"]
                    .map(name)
                    .iter()
                    .for_each(|name| drop(self.parts.remove(name)));
            }
        }
    }

    /// Keeps these of each `period` rows of a part, if there is one.
    fn pick(&mut self, name: &str, period: usize, kept: &[usize]) {
        let Some(part) = self.parts.get_mut(name) else { return };
        let rows = part.rows.clone().unwrap_or_else(|| (0..rows_of(self.stored, part.tensor)).collect());
        if rows.len().is_multiple_of(period) {
            part.rows =
                Some(rows.chunks(period).flat_map(|rows| kept.iter().map(|&index| rows[index])).collect());
        }
    }
}

impl Weights for Restated<'_> {
    fn names(&self) -> Vec<&str> {
        self.parts.keys().map(String::as_str).collect()
    }

    fn shape(&self, name: &str) -> Option<Vec<usize>> {
        let part = self.parts.get(name)?;
        let mut shape = self.stored.shape(part.tensor)?;
        // A convolution over whole patches is a linear layer.
        if let [outputs, colours, height, width] = shape[..] {
            shape = vec![outputs, colours * height * width];
        }
        if let Some((count, rows)) = shape.first_mut().zip(part.rows.as_ref()) {
            *count = rows.len();
        }
        Some(shape)
    }

    fn rows(&self, name: &str, rows: Range<usize>) -> Result<Vec<f32>, PackError> {
        let part = self.parts.get(name).ok_or_else(|| PackError::tensor(name, "is missing"))?;
        let read = |rows| self.stored.rows(part.tensor, rows);
        match &part.rows {
            Some(own) => gather(&own[rows], read),
            None => read(rows),
        }
    }
}
