//! What sentence-transformers' files say about reading a text, and about making one vector of its tokens' states.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{EncoderConfig, HeadStep, Pooling};
use crate::families::Activation;
use crate::families::design::{DesignError, Files};

pub const MODULES: &str = "modules.json";
pub const POOLING: &str = "1_Pooling/config.json";
pub const SENTENCE_CONFIG: &str = "sentence_bert_config.json";
pub const PROMPTS: &str = "config_sentence_transformers.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
/// After its folder's name, what a `Dense` module's tensors are called.
pub const DENSE_MODULE: &str = ".linear";

const POOLINGS: [(&str, Pooling); 4] =
    [("mean", Pooling::Mean), ("cls", Pooling::First), ("max", Pooling::Max), ("lasttoken", Pooling::Last)];
const DENSE_ACTIVATIONS: [(&str, Option<Activation>); 5] = [
    ("Identity", None),
    ("Tanh", Some(Activation::Tanh)),
    ("ReLU", Some(Activation::Relu)),
    ("GELU", Some(Activation::Gelu)),
    ("SiLU", Some(Activation::Silu)),
];

/// The classes that modules.json lists.
pub struct Modules(Vec<String>);

#[derive(Deserialize)]
struct Dense {
    out_features: usize,
    bias: Option<bool>,
    activation_function: Option<String>,
    use_residual: Option<bool>,
    module_input_name: Option<String>,
    module_output_name: Option<String>,
}

#[derive(Deserialize)]
struct Prompts {
    prompts: Option<BTreeMap<String, Option<String>>>,
    default_prompt_name: Option<String>,
}

/// Refuses a module that is unknown, or is not in its usual folder.
pub fn modules(files: Files) -> Result<Option<Modules>, DesignError> {
    let refuse = |problem: String| Err(DesignError::new(MODULES, problem));
    let list = match files.json(MODULES)? {
        Value::Null => return Ok(None),
        Value::Array(list) => list,
        _ => return refuse("it is not a list".into()),
    };
    let mut classes = Vec::new();
    for (index, module) in list.iter().enumerate() {
        let class = last_name(module["type"].as_str().unwrap_or_default());
        classes.push(class.to_owned());
        let usual = match class {
            "Transformer" => String::new(),
            "Pooling" | "Dense" => format!("{index}_{class}"),
            "Normalize" => continue,
            _ => return refuse(format!("its `{class}` module is not supported")),
        };
        if let Some(path) = module["path"].as_str().filter(|path| path.trim_end_matches('/') != usual) {
            return refuse(format!("its `{class}` module is in {path:?}, and is read only from {usual:?}"));
        }
    }
    Ok(Some(Modules(classes)))
}

impl Modules {
    pub fn pools(&self) -> bool {
        self.0.iter().any(|class| class == "Pooling")
    }

    pub fn require_transformer_alone(self) -> Result<(), DesignError> {
        if self.0 == ["Transformer"] { Ok(()) } else { Err(self.unexpected("`Transformer` alone")) }
    }

    /// How many are `Dense`, and whether the last normalises.
    fn after_pooling(&self) -> Result<(usize, bool), DesignError> {
        let classes = Vec::from_iter(self.0.iter().map(String::as_str));
        let rest = classes.strip_prefix(&["Transformer", "Pooling"]);
        match rest.map(|rest| rest.strip_suffix(&["Normalize"]).map_or((rest, false), |dense| (dense, true)))
        {
            Some((dense @ ([] | ["Dense"] | ["Dense", "Dense"]), normalises)) => {
                Ok((dense.len(), normalises))
            }
            _ => Err(self.unexpected("`Transformer`, `Pooling`, up to two `Dense` and perhaps `Normalize`")),
        }
    }

    fn unexpected(&self, expected: &str) -> DesignError {
        DesignError::new(MODULES, format!("it lists {:?}, not {expected}", self.0))
    }
}

pub fn read_embedding(
    encoder: &mut EncoderConfig,
    modules: Option<Modules>,
    files: Files,
) -> Result<(), DesignError> {
    if let Some(modules) = modules {
        let dense_count;
        (dense_count, encoder.normalises) = modules.after_pooling()?;
        module_config::<Value>(files, POOLING)?;
        encoder.head = (2..2 + dense_count).map(|index| dense(files, index)).collect::<Result<_, _>>()?;
    }
    let config = files.json(POOLING)?;
    encoder.pooling = pooling(&config).map_err(|problem| DesignError::new(POOLING, problem))?;
    encoder.pools_prompt = config["include_prompt"] != false;
    Ok(())
}

fn read_prompts(encoder: &mut EncoderConfig, files: Files) -> Result<(), DesignError> {
    let Some(Prompts { prompts, default_prompt_name }) = typed(PROMPTS, &files.json(PROMPTS)?)? else {
        return Ok(());
    };
    encoder.prompts =
        prompts.into_iter().flatten().map(|(name, text)| (name, text.unwrap_or_default())).collect();
    if let Some(name) = default_prompt_name.as_ref().filter(|name| !encoder.prompts.contains_key(*name)) {
        return Err(DesignError::new(
            PROMPTS,
            format!("its default prompt {name:?} is not among its prompts"),
        ));
    }
    encoder.default_prompt = default_prompt_name;
    Ok(())
}

pub fn read_text_settings(encoder: &mut EncoderConfig, files: Files) -> Result<(), DesignError> {
    read_prompts(encoder, files)?;
    let (config, refuse) =
        (files.json(SENTENCE_CONFIG)?, |problem| DesignError::new(SENTENCE_CONFIG, problem));
    let stated = match &config["max_seq_length"] {
        // A tokenizer with no limit states a huge float.
        Value::Null => files.json(TOKENIZER_CONFIG)?["model_max_length"].as_u64().unwrap_or(u64::MAX),
        tokens => tokens
            .as_u64()
            .ok_or_else(|| refuse(format!("max_seq_length is {tokens}, not a whole number")))?,
    };
    encoder.max_tokens = stated.min(encoder.longest_input() as u64) as usize;
    encoder.lowercase = config["do_lower_case"] == true;
    if encoder.max_tokens > 2 { Ok(()) } else { Err(refuse("max_seq_length leaves no room for text".into())) }
}

/// Older files have a flag for each mode, and newer ones name it.
fn pooling(config: &Value) -> Result<Pooling, String> {
    let flags = config.as_object().into_iter().flatten().filter(|(_, value)| **value == true || **value == 1);
    let mut modes: Vec<&str> = flags.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).collect();
    match &config["pooling_mode"] {
        Value::Null => {}
        Value::Array(names) => modes.extend(names.iter().map(|name| name.as_str().unwrap_or("?"))),
        name => modes.push(name.as_str().unwrap_or("?")),
    }
    let advice = format!("use one of {}", POOLINGS.map(|(name, _)| name).join(", "));
    let known = match modes[..] {
        [] if config["pooling_mode_mean_tokens"].is_null() => return Ok(Pooling::Mean),
        [] => return Err(format!("it chooses no pooling: {advice}")),
        [mode] => POOLINGS
            .iter()
            .find(|(name, _)| matches!(mode.strip_prefix(name), Some("" | "_token" | "_tokens"))),
        _ => None,
    };
    known
        .map(|(_, pooling)| *pooling)
        .ok_or(format!("pooling by {} is not supported: {advice}", modes.join(" and ")))
}

fn dense(files: Files, index: usize) -> Result<HeadStep, DesignError> {
    let file = format!("{index}_Dense/config.json");
    let dense: Dense = module_config(files, &file)?;
    let refuse = |what: &str| DesignError::new(&file, format!("{what} is not supported"));
    let mut features = [&dense.module_input_name, &dense.module_output_name].into_iter().flatten();
    if let Some(name) = features.find(|name| *name != "sentence_embedding") {
        return Err(refuse(&format!("a layer on `{name}`")));
    }
    if dense.use_residual == Some(true) {
        return Err(refuse("`use_residual`"));
    }
    let function = dense.activation_function.as_deref().map_or("Tanh", last_name);
    let known = DENSE_ACTIVATIONS.iter().find(|(name, _)| *name == function);
    Ok(HeadStep::Linear {
        name: format!("{index}_Dense{DENSE_MODULE}"),
        outputs: dense.out_features,
        bias: dense.bias != Some(false),
        activation: known.ok_or_else(|| refuse(&format!("the activation `{function}`")))?.1,
    })
}

fn module_config<T: DeserializeOwned>(files: Files, file: &str) -> Result<T, DesignError> {
    let missing = || DesignError::new(MODULES, format!("{file} is missing; copy the model's subfolders too"));
    typed::<Option<T>>(file, &files.json(file)?)?.ok_or_else(missing)
}

fn typed<T: DeserializeOwned>(file: &str, json: &Value) -> Result<T, DesignError> {
    serde_path_to_error::deserialize(json).map_err(|error| DesignError::new(file, error))
}

/// Of a Python class, without its package.
fn last_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or_default()
}
