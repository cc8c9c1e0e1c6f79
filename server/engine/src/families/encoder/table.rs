//! The encoder families, each stated as its differences from BERT.

use serde_json::{Map, Value, json};

use crate::families::{Activation, fill_in};

pub(crate) const OFFSET_BUCKETS: usize = 32;

pub(crate) struct Family {
    pub model_type: &'static str,
    /// What the body's tensors start with, in a checkpoint that has a head too.
    pub prefix: &'static str,
    /// The values that transformers gives to omitted keys, where they are not BERT's.
    defaults: fn() -> Value,
    /// Its own names for BERT's keys.
    keys: &'static [(&'static str, &'static str)],
    pub structure: Structure,
    /// Positions start after the padding token's id.
    pub skips_padding: bool,
    pub has_segments: bool,
    pub names: Names,
    /// The two layers of a classifier. Empty if the family has none.
    pub classifier: &'static [&'static str],
    /// Between them.
    pub classifier_activation: Activation,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Structure {
    /// Learned positions, and a norm after each block.
    Classic,
    /// RoPE, windows, a gated MLP, and a norm before each block but the first.
    Modern,
    /// A decoder's, in which a token sees only those before it.
    Causal,
    /// A tower's: patches in place of tokens, learned positions, and a norm before each block.
    Vision,
}

/// Of the checkpoint's modules.
pub(crate) struct Names {
    pub words: &'static str,
    pub positions: Option<&'static str>,
    pub embedding_norm: Option<&'static str>,
    /// A table of what attention adds for each offset between two tokens.
    pub offsets: Option<&'static str>,
    pub final_norm: Option<&'static str>,
    /// The rest are within one of these.
    pub layers: &'static str,
    /// Three, or one that holds them all.
    pub qkv: &'static [&'static str],
    pub attention_output: &'static str,
    /// One, or a gate and an up projection.
    pub up: &'static [&'static str],
    pub down: &'static str,
    /// Attention's, and the MLP's.
    pub norms: [&'static str; 2],
}

const BERT: Family = Family {
    model_type: "bert",
    prefix: "bert.",
    defaults: || {
        json!({
            "vocab_size": 30_522, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
            "intermediate_size": 3072, "hidden_act": "gelu", "max_position_embeddings": 512, "type_vocab_size": 2,
            "layer_norm_eps": 1e-12,
        })
    },
    keys: &[],
    structure: Structure::Classic,
    skips_padding: false,
    has_segments: true,
    names: Names {
        words: "embeddings.word_embeddings",
        positions: Some("embeddings.position_embeddings"),
        embedding_norm: Some("embeddings.LayerNorm"),
        offsets: None,
        final_norm: None,
        layers: "encoder.layer",
        qkv: &["attention.self.query", "attention.self.key", "attention.self.value"],
        attention_output: "attention.output.dense",
        up: &["intermediate.dense"],
        down: "output.dense",
        norms: ["attention.output.LayerNorm", "output.LayerNorm"],
    },
    classifier: &["pooler.dense", "classifier"],
    classifier_activation: Activation::Tanh,
};

const DISTILBERT: Family = Family {
    model_type: "distilbert",
    prefix: "distilbert.",
    defaults: || json!({"num_hidden_layers": 6}),
    has_segments: false,
    keys: &[
        ("dim", "hidden_size"),
        ("hidden_dim", "intermediate_size"),
        ("n_heads", "num_attention_heads"),
        ("n_layers", "num_hidden_layers"),
        ("activation", "hidden_act"),
    ],
    names: Names {
        layers: "transformer.layer",
        qkv: &["attention.q_lin", "attention.k_lin", "attention.v_lin"],
        attention_output: "attention.out_lin",
        up: &["ffn.lin1"],
        down: "ffn.lin2",
        norms: ["sa_layer_norm", "output_layer_norm"],
        ..BERT.names
    },
    classifier: &["pre_classifier", "classifier"],
    classifier_activation: Activation::Relu,
    ..BERT
};

const ROBERTA: Family = Family {
    model_type: "roberta",
    prefix: "roberta.",
    defaults: || json!({"vocab_size": 50_265}),
    skips_padding: true,
    classifier: &["classifier.dense", "classifier.out_proj"],
    ..BERT
};

const XLM_ROBERTA: Family = Family { model_type: "xlm-roberta", defaults: BERT.defaults, ..ROBERTA };

const MPNET: Family = Family {
    model_type: "mpnet",
    prefix: "mpnet.",
    defaults: || json!({"vocab_size": 30_527}),
    has_segments: false,
    names: Names {
        offsets: Some("encoder.relative_attention_bias"),
        qkv: &["attention.attn.q", "attention.attn.k", "attention.attn.v"],
        attention_output: "attention.attn.o",
        norms: ["attention.LayerNorm", "output.LayerNorm"],
        ..BERT.names
    },
    ..ROBERTA
};

const MODERNBERT: Family = Family {
    model_type: "modernbert",
    prefix: "model.",
    defaults: || {
        json!({
            "vocab_size": 50_368, "num_hidden_layers": 22, "intermediate_size": 1152,
            "max_position_embeddings": 8192, "layer_norm_eps": 1e-5, "global_attn_every_n_layers": 3,
            "local_attention": 128, "global_rope_theta": 160_000, "local_rope_theta": 10_000,
            "classifier_pooling": "cls", "classifier_activation": "gelu",
        })
    },
    keys: &[("norm_eps", "layer_norm_eps"), ("hidden_activation", "hidden_act")],
    structure: Structure::Modern,
    has_segments: false,
    names: Names {
        words: "embeddings.tok_embeddings",
        positions: None,
        embedding_norm: Some("embeddings.norm"),
        offsets: None,
        final_norm: Some("final_norm"),
        layers: "layers",
        qkv: &["attn.Wqkv"],
        attention_output: "attn.Wo",
        up: &["mlp.gate_proj", "mlp.up_proj"],
        down: "mlp.Wo",
        norms: ["attn_norm", "mlp_norm"],
    },
    classifier: &["head.dense", "classifier"],
    ..BERT
};

const QWEN3: Family = Family {
    model_type: "qwen3",
    prefix: "model.",
    structure: Structure::Causal,
    names: Names {
        words: "embed_tokens",
        embedding_norm: None,
        final_norm: Some("norm"),
        qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        attention_output: "self_attn.o_proj",
        down: "mlp.down_proj",
        norms: ["input_layernorm", "post_attention_layernorm"],
        ..MODERNBERT.names
    },
    classifier: &[],
    ..BERT
};

/// It is only ever a part of a language model.
pub(super) static SIGLIP: Family = Family {
    model_type: "siglip",
    prefix: "model.vision_model.",
    defaults: || {
        json!({
            "vocab_size": 1, "hidden_size": 1152, "num_attention_heads": 16, "image_size": 224, "patch_size": 32,
            "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
        })
    },
    structure: Structure::Vision,
    has_segments: false,
    names: Names {
        words: "embeddings.patch_embedding",
        positions: Some("embeddings.position_embedding"),
        final_norm: Some("post_layernorm"),
        layers: "encoder.layers",
        attention_output: "self_attn.out_proj",
        up: &["mlp.fc1"],
        down: "mlp.fc2",
        norms: ["layer_norm1", "layer_norm2"],
        ..QWEN3.names
    },
    classifier: &[],
    ..BERT
};

static FAMILIES: [Family; 7] = [BERT, DISTILBERT, ROBERTA, XLM_ROBERTA, MPNET, MODERNBERT, QWEN3];

impl Family {
    pub fn named(model_type: &str) -> Option<&'static Self> {
        FAMILIES.iter().chain([&SIGLIP]).find(|family| family.model_type.eq_ignore_ascii_case(model_type))
    }

    /// A decoder is an encoder only if sentence-transformers saved it.
    pub fn of(config: &Map<String, Value>, has_modules: bool) -> Option<&'static Self> {
        let family = Self::named(config.get("model_type")?.as_str()?)?;
        (family.structure != Structure::Vision && (has_modules || family.structure != Structure::Causal))
            .then_some(family)
    }

    pub fn names() -> String {
        let note = |family: &Self| {
            if family.structure == Structure::Causal { " (with its modules.json)" } else { "" }
        };
        Vec::from_iter(FAMILIES.iter().map(|family| [family.model_type, note(family)].concat())).join(", ")
    }

    /// The configuration under BERT's keys, with none omitted. A decoder's own family does this for it.
    pub(super) fn restated(&self, mut config: Map<String, Value>) -> Value {
        for (own, berts) in self.keys {
            config.extend(config.get(*own).cloned().map(|value| (berts.to_string(), value)));
        }
        if self.structure != Structure::Causal {
            fill_in(&mut config, [(self.defaults)(), (BERT.defaults)()]);
        }
        config.into()
    }
}

/// Which row of [`Names::offsets`] a key has that lies `offset` after its query. Far ones share rows.
pub(crate) fn offset_bucket(offset: isize) -> usize {
    const SHARED_FROM: [usize; 8] = [8, 12, 16, 23, 32, 46, 64, 91];
    let distance = offset.unsigned_abs();
    let bucket = distance.min(7) + SHARED_FROM.iter().filter(|&&first| first <= distance).count();
    if offset > 0 { bucket + OFFSET_BUCKETS / 2 } else { bucket }
}
