//! Reads config.json as transformers 4 and 5 write it.

use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama::LLAMA;
use super::{Biases, Family, Windows};
use crate::families::config::{ConfigError, Extras, MAX_COUNT, ModelConfig, check_size, shown, typed};
use crate::families::layers::LayerConfig;
use crate::families::rope::RopeSettings;
use crate::families::{Activation, Folded, fill_in};

pub(crate) const FULL: &str = "full_attention";
pub(crate) const SLIDING: &str = "sliding_attention";

/// The keys that shape the model, once the family's defaults are filled in.
#[derive(Deserialize)]
struct Saved {
    vocab_size: usize,
    max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    rms_norm_eps: f32,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    layer_types: Option<Vec<String>>,
    sliding_window: Option<usize>,
    use_sliding_window: Option<bool>,
    max_window_layers: Option<usize>,
    sliding_window_pattern: Option<NonZeroUsize>,
    /// Despite its name, 1 marks a layer that has RoPE.
    no_rope_layers: Option<Vec<u8>>,
    no_rope_layer_interval: Option<NonZeroUsize>,
    rope_parameters: Option<Map<String, Value>>,
    rope_scaling: Option<Map<String, Value>>,
}

impl ModelConfig {
    /// Refuses, by name, whatever would make this engine compute something else than transformers does.
    pub fn from_json(config_json: &str) -> Result<Self, ConfigError> {
        let config: Map<String, Value> = serde_json::from_str(config_json)?;
        let family = family_of(&config)?;
        let outer = Value::Object(config.clone());
        let text =
            Self::of_family(family, if family.wrappers.is_empty() { config } else { unwrapped(config)? })?;
        let Some(read_tower) = family.tower else { return Ok(text) };
        Self { tower: Some(Box::new(read_tower(&outer, &text)?)), ..text }.validated()
    }

    pub(crate) fn of_family(family: &Family, mut config: Map<String, Value>) -> Result<Self, ConfigError> {
        fill_in(&mut config, [(family.defaults)(), (LLAMA.defaults)()]);
        (family.restate)(&mut config)?;
        let config = Value::Object(config);
        refuse_other_mathematics(&config)?;
        let saved: Saved = typed(&config)?;
        let head_dim = saved.head_dim.unwrap_or(saved.hidden_size / saved.num_attention_heads.max(1));
        let settings = saved.rope_settings(family, &config)?;
        // These two are checked before they size anything.
        check_size("num_hidden_layers", saved.num_hidden_layers, MAX_COUNT)?;
        check_size("head_dim", head_dim, MAX_COUNT)?;
        let rope = |settings: &RopeSettings| settings.rope(head_dim, saved.max_position_embeddings);
        let layers = (0..saved.num_hidden_layers).map(|index| saved.layer(family, &config, index));
        let is_configured = matches!(family.biases, Biases::Configured | Biases::ConfiguredForAttention);
        let attention_bias = is_configured && saved.attention_bias == Some(true);
        let mut model = Self {
            architecture: family.model_type.into(),
            vocab_size: saved.vocab_size,
            context_length: saved.max_position_embeddings.max(settings[0].extended_context()),
            hidden_size: saved.hidden_size,
            intermediate_size: saved.intermediate_size,
            query_heads: saved.num_attention_heads,
            kv_heads: saved.num_key_value_heads.unwrap_or(saved.num_attention_heads),
            head_dim,
            layers: layers.collect::<Result<_, _>>()?,
            ropes: settings.iter().map(rope).collect::<Result<_, _>>()?,
            norm_epsilon: saved.rms_norm_eps,
            norm_offset: family.norm_offset,
            qk_norm: family.qk_norm,
            output_norms: family.output_norms,
            embedding_scale: 1.0,
            attention_scale: 1.0 / (head_dim as f32).sqrt(),
            activation: Activation::of_decoder(&shown(&config[family.activation_key]))?,
            qkv_bias: attention_bias || family.biases == Biases::Qkv,
            attention_output_bias: attention_bias,
            mlp_bias: family.biases == Biases::Configured && saved.mlp_bias == Some(true),
            tied_head: saved.tie_word_embeddings == Some(true),
            folded: Folded::default(),
            extras: Extras::default(),
            tower: None,
        };
        (family.refine)(&config, &mut model)?;
        model.validated()
    }
}

/// The text model's configuration, if this is that of a model around it.
fn unwrapped(mut config: Map<String, Value>) -> Result<Map<String, Value>, ConfigError> {
    let Some(Value::Object(mut text)) = config.remove("text_config") else { return Ok(config) };
    text.extend(config.remove_entry("tie_word_embeddings"));
    refuse_other_mathematics(&config.into()).map(|()| text)
}

/// Writes `layer_types`, unless the configuration has it.
pub(super) fn list_layers(
    config: &mut Map<String, Value>,
    kind: impl Fn(usize) -> &'static str,
) -> Result<(), ConfigError> {
    let count = config["num_hidden_layers"].as_u64().unwrap_or(1) as usize;
    check_size("num_hidden_layers", count, MAX_COUNT)?;
    if config.get("layer_types").is_none_or(Value::is_null) {
        config.insert("layer_types".into(), (0..count).map(kind).collect());
    }
    Ok(())
}

/// A family's other classes, such as its classifiers, share its `model_type` but generate no text.
fn family_of(config: &Map<String, Value>) -> Result<&'static Family, ConfigError> {
    let class = config.get("architectures").and_then(|classes| classes.get(0)).map(shown);
    let by_class = class.as_ref().map(|class| Family::of_class(class));
    let by_type = config.get("model_type").map(|name| Family::of_type(&shown(name)));
    match (by_type, by_class) {
        (Some(Err(ConfigError::Unsupported { what, name, supported })), Some(Err(_))) => {
            Err(ConfigError::Unsupported {
                what,
                name: format!("{name} ({})", class.unwrap_or_default()),
                supported,
            })
        }
        (Some(Ok(family)), Some(Ok(other))) if family.class != other.class => {
            Err(ConfigError::Inconsistent(format!("{} is not a {} model", other.class, family.model_type)))
        }
        (Some(Ok(_)), Some(family)) | (Some(family), _) | (None, Some(family)) => family,
        (None, None) => Err(ConfigError::Inconsistent("it has no model_type".into())),
    }
}

fn refuse_other_mathematics(config: &Value) -> Result<(), ConfigError> {
    let settings = [
        ("/attn_logit_softcapping", json!(null)),
        ("/final_logit_softcapping", json!(null)),
        ("/use_bidirectional_attention", json!(false)),
        ("/is_causal", json!(true)),
        ("/per_layer_config", json!({})),
        ("/auto_map/AutoModelForCausalLM", json!(null)),
    ];
    refuse_settings(config, settings)
}

/// Refuses quantized weights too. Each of `settings` is harmless when it is null, or has the value there.
pub(crate) fn refuse_settings(
    config: &Value,
    settings: impl IntoIterator<Item = (&'static str, Value)>,
) -> Result<(), ConfigError> {
    let quantization = &config["quantization_config"];
    if !quantization.is_null() {
        let method = quantization.get("quant_method").map_or("quantization_config".into(), shown);
        return Err(ConfigError::Quantized(method));
    }
    for (pointer, harmless) in settings {
        if let Some(value) = config.pointer(pointer).filter(|value| !value.is_null() && **value != harmless) {
            return Err(ConfigError::setting(&pointer[1..].replace('/', "."), value));
        }
    }
    Ok(())
}

impl Saved {
    /// The RoPE of the layers that see every position, and then that of sliding layers if it differs.
    fn rope_settings(&self, family: &Family, config: &Value) -> Result<Vec<RopeSettings>, ConfigError> {
        let settings = |mut saved: Map<String, Value>, theta_key| {
            saved.entry("partial_rotary_factor").or_insert(config["partial_rotary_factor"].clone());
            RopeSettings::new(saved, &config[theta_key], self.max_position_embeddings, family.rope_extras)
        };
        let mut parameters = self.rope_parameters.clone().unwrap_or_default();
        let scaling = self.rope_scaling.clone().unwrap_or_default();
        if family.windows != Windows::Pattern {
            // Scaling that was added to a file from transformers 5 keeps that file's base.
            parameters.retain(|key, _| scaling.is_empty() || key == "rope_theta");
            parameters.extend(scaling);
            if let Some(length) = config.get("original_max_position_embeddings") {
                parameters.insert("original_max_position_embeddings".into(), length.clone());
            }
            return Ok(vec![settings(parameters, "rope_theta")?]);
        }
        let mut of_layers = |kind| typed::<Option<Map<_, _>>>(&parameters.remove(kind).unwrap_or_default());
        let (mut full, sliding) =
            (of_layers(FULL)?.unwrap_or_default(), of_layers(SLIDING)?.unwrap_or_default());
        if let Some(kind) = parameters.keys().next() {
            return Err(ConfigError::unsupported("key of rope_parameters", kind, [FULL, SLIDING]));
        }
        if scaling.contains_key("type") {
            full.remove("rope_type");
        }
        full.extend(scaling);
        Ok(vec![settings(full, "rope_theta")?, settings(sliding, "rope_local_base_freq")?])
    }

    fn layer(&self, family: &Family, config: &Value, index: usize) -> Result<LayerConfig, ConfigError> {
        let is_nth = |period: Option<NonZeroUsize>| period.is_some_and(|period| (index + 1) % period == 0);
        let has_rope = match &self.no_rope_layers {
            _ if !family.skips_rope => true,
            Some(flags) => *entry("no_rope_layers", flags, index)? != 0,
            None => !is_nth(self.no_rope_layer_interval),
        };
        let switched_on = self.use_sliding_window == Some(true);
        let window = self.sliding_window.filter(|_| switched_on || family.windows != Windows::LastLayers);
        let kind = self.layer_types.as_ref().map(|kinds| entry("layer_types", kinds, index)).transpose()?;
        let recurrent = family.recurrent.as_ref();
        if let Some(recurrent) = recurrent.filter(|recurrent| kind.is_some_and(|kind| kind == recurrent.name))
        {
            return Ok(LayerConfig { mixer: (recurrent.read)(config)?, ..LayerConfig::default() });
        }
        let slides = match (kind.map(String::as_str), family.windows) {
            (Some(FULL), _) => false,
            (Some(kind), Windows::Never) => {
                let known = [FULL].into_iter().chain(recurrent.map(|recurrent| recurrent.name));
                return Err(ConfigError::unsupported("layer type", kind, known));
            }
            (Some(SLIDING), _) => true,
            (Some(kind), _) => return Err(ConfigError::unsupported("layer type", kind, [FULL, SLIDING])),
            (None, Windows::Never) => self.refuse_stray_window().map(|()| false)?,
            (None, Windows::All) => window.is_some_and(|window| window < self.max_position_embeddings),
            (None, Windows::LastLayers) => window.is_some() && Some(index) >= self.max_window_layers,
            (None, Windows::WithoutRope) => window.is_some() && switched_on && !has_rope,
            (None, Windows::Pattern) => !is_nth(self.sliding_window_pattern),
        };
        if slides && window.is_none() {
            return Err(ConfigError::Inconsistent(format!(
                "layer {index} slides, but no sliding_window is in use"
            )));
        }
        let rope = usize::from(slides && family.windows == Windows::Pattern);
        Ok(LayerConfig {
            window: window.filter(|_| slides),
            rope: has_rope.then_some(rope),
            ..LayerConfig::default()
        })
    }

    /// A model that was relabelled as a Llama may keep its window, which transformers applies only in part.
    fn refuse_stray_window(&self) -> Result<(), ConfigError> {
        match self.sliding_window.filter(|_| self.use_sliding_window != Some(false)) {
            Some(window) if window < self.max_position_embeddings => {
                Err(ConfigError::setting("sliding_window", &window.into()))
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn entry<'a, T>(key: &str, list: &'a [T], layer: usize) -> Result<&'a T, ConfigError> {
    list.get(layer).ok_or_else(|| ConfigError::Inconsistent(format!("{key} has no entry for layer {layer}")))
}
