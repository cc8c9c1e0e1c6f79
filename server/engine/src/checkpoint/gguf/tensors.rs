//! What llama.cpp's converter has done to each tensor.

use crate::families::{Delta, Family, Mixer, ModelConfig};

const MODULES: [(&str, &str); 7] = [
    ("token_embd", "model.embed_tokens"),
    ("output_norm", "model.norm"),
    ("token_embd_norm", "model.embedding_norm"),
    ("output", "lm_head"),
    ("per_layer_token_embd", "model.embed_tokens_per_layer"),
    ("per_layer_model_proj", "model.per_layer_model_projection"),
    ("per_layer_proj_norm", "model.per_layer_projection_norm"),
];

#[derive(Clone)]
pub(super) struct Role {
    /// In transformers. A tensor that no supported model has keeps its own.
    pub name: String,
    /// For each row in transformers' order, its place in the file.
    pub row_order: Option<Vec<usize>>,
    pub change: Change,
}

#[derive(Clone, PartialEq)]
pub(super) enum Change {
    Nothing,
    /// It has lost a middle dimension of one.
    Squeezed,
    NegatedExponential,
    /// For each column in transformers' order, its place in the file.
    Columns(Vec<usize>),
}

impl Role {
    /// `None` for the layers after the last, which only guess tokens.
    pub fn of(name: &str, family: &Family, config: &ModelConfig) -> Option<Self> {
        let plain = |name: String| Some(Self { name, row_order: None, change: Change::Nothing });
        let in_layer = name.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
        let Some((Ok(layer), tensor)) = in_layer.map(|(layer, tensor)| (layer.parse::<usize>(), tensor))
        else {
            let known = name
                .rsplit_once('.')
                .and_then(|(own, kind)| Some((MODULES.iter().find(|pair| pair.0 == own)?.1, kind)));
            return plain(known.map_or(name.into(), |(module, kind)| format!("{module}.{kind}")));
        };
        let mixer = match config.layers.get(layer) {
            Some(layer) => layer.mixer,
            None if family.unused.contains(&"mtp.") => return None,
            None => return plain(name.into()),
        };
        let Some(own) = transformers_name(tensor, family, mixer) else { return plain(name.into()) };
        let mut role = plain(format!("model.layers.{layer}.{own}"))?;
        let (module, heads) = (tensor.split('.').next()?, config.heads(layer));
        if family.gguf_interleaves_heads && ["attn_q", "attn_k"].contains(&module) {
            // Within each head, row `i` of one half is followed by row `i` of the other.
            let (rows, half) =
                (if module == "attn_q" { heads.query_width() } else { heads.kv_width() }, heads.dim / 2);
            let place = |row: usize| row / heads.dim * heads.dim + 2 * (row % half) + row % heads.dim / half;
            role.row_order = Some((0..rows).map(place).collect());
        }
        if let Mixer::Delta(delta) = mixer {
            role.undo_tiling(module, delta);
        }
        if own.ends_with("conv1d.weight") || own == "conv.conv.weight" {
            role.change = Change::Squeezed;
        }
        Some(role)
    }

    /// The file has each key head's first value head, then each one's second, and so on.
    fn undo_tiling(&mut self, module: &str, delta: Delta) {
        let group = delta.value_heads / delta.key_heads;
        let order = |first: usize, dim: usize| {
            let heads = (0..delta.value_heads).map(|head| head % group * delta.key_heads + head / group);
            Vec::from_iter(
                (0..first).chain(heads.flat_map(|head| first + head * dim..first + (head + 1) * dim)),
            )
        };
        self.row_order = match module {
            "attn_qkv" | "ssm_conv1d" => Some(order(2 * delta.shape().key_width(), delta.value_dim)),
            "attn_gate" => Some(order(0, delta.value_dim)),
            "ssm_alpha" | "ssm_beta" | "ssm_a" | "ssm_dt" => Some(order(0, 1)),
            _ => None,
        };
        self.change = match module {
            "ssm_out" => Change::Columns(order(0, delta.value_dim)),
            "ssm_a" => Change::NegatedExponential,
            _ => Change::Nothing,
        };
    }
}

/// Within a layer.
fn transformers_name(tensor: &str, family: &Family, mixer: Mixer) -> Option<String> {
    let bare = [
        ("ssm_a", "linear_attn.A_log"),
        ("ssm_dt.bias", "linear_attn.dt_bias"),
        ("layer_output_scale.weight", "layer_scalar"),
    ];
    if let Some((_, name)) = bare.iter().find(|(own, _)| *own == tensor) {
        return Some((*name).into());
    }
    let (module, kind) = tensor.rsplit_once('.')?;
    let is_fused = family.modules.iter().any(|(module, _)| *module == "mlp.gate_up_proj");
    let module = match module {
        "attn_norm" => "input_layernorm",
        "attn_q" => "self_attn.q_proj",
        "attn_k" => "self_attn.k_proj",
        "attn_v" => "self_attn.v_proj",
        "attn_qkv" if mixer == Mixer::Attention => "self_attn.qkv_proj",
        "attn_q_norm" => "self_attn.q_norm",
        "attn_k_norm" => "self_attn.k_norm",
        "attn_output" => "self_attn.o_proj",
        "ffn_norm" if family.output_norms => "pre_feedforward_layernorm",
        "ffn_norm" | "post_attention_norm" => "post_attention_layernorm",
        "ffn_gate" => "mlp.gate_proj",
        "ffn_up" if is_fused => "mlp.gate_up_proj",
        "ffn_up" => "mlp.up_proj",
        "ffn_down" => "mlp.down_proj",
        "post_ffw_norm" => "post_feedforward_layernorm",
        "shortconv.in_proj" => "conv.in_proj",
        "shortconv.conv" => "conv.conv",
        "shortconv.out_proj" => "conv.out_proj",
        "attn_qkv" => "linear_attn.in_proj_qkv",
        "attn_gate" => "linear_attn.in_proj_z",
        "ssm_beta" => "linear_attn.in_proj_b",
        "ssm_alpha" => "linear_attn.in_proj_a",
        "ssm_conv1d" => "linear_attn.conv1d",
        "ssm_norm" => "linear_attn.norm",
        "ssm_out" => "linear_attn.out_proj",
        "inp_gate" => "per_layer_input_gate",
        "proj" => "per_layer_projection",
        "post_norm" => "post_per_layer_input_norm",
        _ => return None,
    };
    Some(format!("{module}.{kind}"))
}
