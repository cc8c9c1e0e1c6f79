//! What one layer of a decoder is: how it mixes tokens, and where its sizes are not the model's.

use serde::{Deserialize, Serialize};
use tealight_kernels::{Attention, ConvolutionShape, DeltaShape, StateLayer};

use super::config::{ConfigError, MAX_COUNT, MAX_WIDTH, ModelConfig, check_size, is_default};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LayerConfig {
    /// How many positions a token sees, its own included. `None` is all of them.
    pub window: Option<usize>,
    /// An index into `ropes`, or `None` for a layer without position embedding.
    pub rope: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mixer: Mixer,
    #[serde(default, skip_serializing_if = "is_default")]
    pub heads: Option<Heads>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub intermediate_size: Option<usize>,
}

/// How a token learns of those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mixer {
    #[default]
    Attention,
    /// Over the keys and values of an earlier layer.
    SharedAttention {
        owner: usize,
    },
    Convolution {
        taps: usize,
        bias: bool,
    },
    Delta(Delta),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Delta {
    /// Of the convolution that queries, keys and values go through first.
    pub taps: usize,
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_dim: usize,
    pub value_dim: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Heads {
    pub queries: usize,
    pub kv: usize,
    pub dim: usize,
}

impl Heads {
    pub fn query_width(self) -> usize {
        self.queries * self.dim
    }

    pub fn kv_width(self) -> usize {
        self.kv * self.dim
    }

    pub fn qkv_width(self) -> usize {
        self.query_width() + 2 * self.kv_width()
    }
}

impl Delta {
    pub fn shape(self) -> DeltaShape {
        let Self { key_heads, value_heads, key_dim, value_dim, .. } = self;
        DeltaShape { key_heads, value_heads, key_dim, value_dim }
    }
}

impl ModelConfig {
    pub(crate) fn usual_heads(&self) -> Heads {
        Heads { queries: self.query_heads, kv: self.kv_heads, dim: self.head_dim }
    }

    /// The heads that a layer computes itself.
    pub(crate) fn heads(&self, layer: usize) -> Heads {
        let heads = self.layers[layer].heads.unwrap_or(self.usual_heads());
        match self.layers[layer].mixer {
            Mixer::Attention => heads,
            Mixer::SharedAttention { .. } => Heads { kv: 0, ..heads },
            Mixer::Convolution { .. } | Mixer::Delta(_) => Heads { queries: 0, kv: 0, ..heads },
        }
    }

    pub(crate) fn mlp_width(&self, layer: usize) -> usize {
        self.layers[layer].intermediate_size.unwrap_or(self.intermediate_size)
    }

    pub(crate) fn attention(&self, layer: usize) -> Attention {
        let LayerConfig { window, mixer, .. } = self.layers[layer];
        let owner = if let Mixer::SharedAttention { owner } = mixer { owner } else { layer };
        Attention {
            layer: owner,
            query_heads: self.heads(layer).queries,
            scale: self.attention_scale,
            window,
        }
    }

    pub(crate) fn state(&self, layer: usize) -> StateLayer {
        let convolution = |channels, taps| Some(ConvolutionShape { channels, taps });
        match self.layers[layer].mixer {
            Mixer::Attention | Mixer::SharedAttention { .. } => StateLayer::default(),
            Mixer::Convolution { taps, .. } => {
                StateLayer { convolution: convolution(self.hidden_size, taps), delta: None }
            }
            Mixer::Delta(delta) => StateLayer {
                convolution: convolution(delta.shape().qkv_width(), delta.taps),
                delta: Some(delta.shape()),
            },
        }
    }

    /// The layers after it leave nothing for later tokens.
    pub(crate) fn last_recording_layer(&self) -> usize {
        self.layers
            .iter()
            .rposition(|layer| !matches!(layer.mixer, Mixer::SharedAttention { .. }))
            .unwrap_or(0)
    }

    pub(super) fn check_layer(&self, index: usize) -> Result<(), ConfigError> {
        let layer = &self.layers[index];
        let heads = layer.heads.unwrap_or(self.usual_heads());
        check_size("intermediate_size", self.mlp_width(index), MAX_WIDTH)?;
        let mut counts = vec![
            ("num_attention_heads", heads.queries),
            ("num_key_value_heads", heads.kv),
            ("head_dim", heads.dim),
        ];
        let rope_width = layer.rope.map(|rope| self.ropes.get(rope).map(|rope| rope.width()));
        let mut rules = vec![
            (
                heads.queries.is_multiple_of(heads.kv),
                "num_attention_heads must be a multiple of num_key_value_heads",
            ),
            (rope_width != Some(None), "a layer names a RoPE that does not exist"),
            (
                rope_width.flatten().is_none_or(|width| width == heads.dim),
                "RoPE turns pairs, so head_dim must be even, and alike in layers of one kind",
            ),
            (layer.window != Some(0), "sliding_window must be at least 1"),
        ];
        match layer.mixer {
            Mixer::Attention => {}
            Mixer::SharedAttention { owner } => rules.push((
                owner < index && self.layers[owner].mixer == Mixer::Attention && self.heads(owner) == heads,
                "a layer that shares keys must have the heads of an earlier layer that has its own",
            )),
            Mixer::Convolution { taps, .. } => {
                counts.push(("conv_L_cache", taps));
                rules.push((taps > 1, "conv_L_cache must be at least 2"));
            }
            Mixer::Delta(Delta { taps, key_heads, value_heads, key_dim, value_dim }) => {
                counts.extend([
                    ("linear_conv_kernel_dim", taps),
                    ("linear_num_key_heads", key_heads),
                    ("linear_num_value_heads", value_heads),
                    ("linear_key_head_dim", key_dim),
                    ("linear_value_head_dim", value_dim),
                ]);
                rules.extend([
                    (taps > 1, "linear_conv_kernel_dim must be at least 2"),
                    (
                        value_heads.is_multiple_of(key_heads),
                        "linear_num_value_heads must be a multiple of linear_num_key_heads",
                    ),
                ]);
            }
        }
        counts.into_iter().try_for_each(|(name, count)| check_size(name, count, MAX_COUNT))?;
        ConfigError::unless_all_hold(rules)
    }
}
