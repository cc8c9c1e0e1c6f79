//! A checkpoint with a LoRA adapter merged in, a slice of rows at a time.

mod config;
mod rows;

use std::collections::{BTreeMap, BTreeSet};

pub use self::config::AdapterConfig;
use super::{EMBEDDING, HEAD, Restated, Weights, rows_of};
use crate::families::{Design, ModelConfig};

/// What PEFT puts before the name of each module.
const PREFIX: &str = "base_model.model.";
/// In a checkpoint with towers beside the text model.
const WRAPPED_EMBEDDING: &str = "model.language_model.embed_tokens.weight";
const ANOTHER_MODEL: &str = "was it trained on another model?";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AdapterError(String);

pub struct Merged<'a> {
    base: &'a dyn Weights,
    adapter: &'a dyn Weights,
    config: ModelConfig,
    embedding: &'static str,
    tensors: BTreeMap<&'a str, Tensor<'a>>,
}

/// Where a merged tensor's values come from.
#[derive(Clone, Default)]
struct Tensor<'a> {
    shape: Vec<usize>,
    /// In the base. A tied head's is the embedding.
    stored: &'a str,
    /// The adapter's tensors for it.
    changes: BTreeMap<Role, &'a str>,
    scale: f32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Replacement,
    /// A, from the inputs to the rank.
    Down,
    /// B, from the rank to the outputs.
    Up,
    /// An embedding's A and B, whose product is its transpose.
    TableDown,
    TableUp,
    /// DoRA's length for each row.
    Magnitude,
    /// B's bias.
    Shift,
}

/// The end of an adapter's tensor's name, the tensor of that module that it changes, and how.
const ROLES: [(&str, &str, Role); 11] = [
    (".lora_A.weight", "weight", Role::Down),
    (".lora_B.weight", "weight", Role::Up),
    (".lora_B.bias", "bias", Role::Shift),
    (".lora_embedding_A", "weight", Role::TableDown),
    (".lora_embedding_B", "weight", Role::TableUp),
    (".lora_magnitude_vector", "weight", Role::Magnitude),
    (".lora_magnitude_vector.weight", "weight", Role::Magnitude),
    (".base_layer.weight", "weight", Role::Replacement),
    (".base_layer.bias", "bias", Role::Replacement),
    (".weight", "weight", Role::Replacement),
    (".bias", "bias", Role::Replacement),
];
/// PEFT may save these beside a replacement, and loads neither.
const SPARE_COPIES: [&str; 3] = [".original_module.", ".modules_to_save.default.", ".modules_to_save."];

impl<'a> Merged<'a> {
    /// Checks every shape, and reads no values.
    pub fn new(
        config: &ModelConfig,
        base: &'a dyn Weights,
        adapter: &'a dyn Weights,
        options: &AdapterConfig,
    ) -> Result<Self, AdapterError> {
        let stored =
            |name| Tensor { shape: base.shape(name).unwrap_or_default(), stored: name, ..Tensor::default() };
        let mut tensors = BTreeMap::from_iter(base.names().into_iter().map(|name| (name, stored(name))));
        let embedding = if tensors.contains_key(WRAPPED_EMBEDDING) { WRAPPED_EMBEDDING } else { EMBEDDING };
        if config.tied_head {
            tensors.insert(HEAD, stored(embedding));
        }
        let mut merged = Self { base, adapter, config: config.clone(), embedding, tensors };
        let mut names = adapter.names();
        let is_spare =
            |name: &str, part| name.contains(part) && adapter.shape(&name.replace(part, ".")).is_some();
        names.retain(|name| !SPARE_COPIES.into_iter().any(|part| is_spare(name, part)));
        names.sort_unstable();
        if !names.iter().any(|name| name.contains(".lora_")) {
            return Err(fault("lora_A", "is missing from every module"));
        }
        if names.iter().any(|name| name.contains(".lora_magnitude_vector")) != options.use_dora {
            return Err(fault("lora_magnitude_vector", "must be there if `use_dora` is set, and only then"));
        }
        names.into_iter().try_for_each(|name| merged.assign(name, options))?;
        merged.settle_vocabulary();
        merged.config =
            merged.config.validated().map_err(|error| fault(EMBEDDING, format!("is unfit: {error}")))?;
        merged.tensors.iter().try_for_each(|(name, tensor)| tensor.check(name, adapter))?;
        merged.require_all_layers(options)?;
        Ok(merged)
    }

    /// An adapter may enlarge the vocabulary, and untie the head.
    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    /// What [`Self::config`] will be, told without the base model's weights.
    pub fn forecast(base: &ModelConfig, adapter: &dyn Weights) -> ModelConfig {
        let (mut config, names) = (base.clone(), adapter.names());
        let ends = ["embed_tokens.weight", "embed_tokens.base_layer.weight"];
        let table = names.iter().find(|name| ends.iter().any(|end| name.ends_with(end)));
        config.vocab_size = table.map_or(base.vocab_size, |table| rows_of(adapter, table));
        config.tied_head &=
            !names.iter().any(|name| name.contains("embed_tokens.") || name.contains("lm_head."));
        config.validated().unwrap_or_else(|_| base.clone())
    }

    /// An adapter for a shallower model of the same width fits in every other way.
    fn require_all_layers(&self, options: &AdapterConfig) -> Result<(), AdapterError> {
        let is_adapted = |tensor: &Tensor| tensor.changes.contains_key(&Role::Down);
        let kind = |name: &'a str| name.rsplit('.').nth(1);
        let adapted = self.tensors.iter().filter(|(_, tensor)| is_adapted(tensor));
        let kinds = BTreeSet::from_iter(adapted.map(|(name, _)| kind(name)));
        let others =
            self.tensors.iter().filter(|(name, tensor)| kinds.contains(&kind(name)) && !is_adapted(tensor));
        let mut modules = others.filter_map(|(name, _)| name.strip_suffix(".weight"));
        // PEFT never sees the tensors that transformers drops.
        let base = Restated::new(self.base, &Design::Language(self.config.clone()));
        match modules.find(|module| options.surely_adapts(module) && base.reads(&format!("{module}.weight")))
        {
            Some(module) => {
                Err(fault(&format!("{module}.lora_A.weight"), format!("is missing; {ANOTHER_MODEL}")))
            }
            None => Ok(()),
        }
    }

    fn assign(&mut self, name: &'a str, options: &AdapterConfig) -> Result<(), AdapterError> {
        let path = name.strip_prefix(PREFIX).unwrap_or(name);
        let (module, kind, role) = ROLES
            .iter()
            .find_map(|&(end, kind, role)| Some((path.strip_suffix(end)?, kind, role)))
            .ok_or_else(|| fault(name, "is no part of a LoRA adapter"))?;
        if module.ends_with("norm") && self.config.has_shifted_gains() {
            return Err(fault(
                name,
                "replaces gains that the GGUF file has shifted; use the original base model",
            ));
        }
        let mut target = format!("{module}.{kind}");
        // It may have been trained on the text model alone.
        if self.embedding == WRAPPED_EMBEDDING && !self.tensors.contains_key(target.as_str()) {
            target = target.replacen("model.", "model.language_model.", 1);
        }
        let tensor = self.tensors.get_mut(target.as_str());
        let remedy = "name the model that it was trained on, in safetensors";
        let tensor = tensor
            .ok_or_else(|| fault(name, format!("is for `{target}`, which the base model lacks; {remedy}")))?;
        tensor.changes.insert(role, name);
        let down = match role {
            Role::Down | Role::TableDown => name.to_owned(),
            Role::Shift => name.replace(".lora_B.bias", ".lora_A.weight"),
            Role::Replacement | Role::Up | Role::TableUp | Role::Magnitude => return Ok(()),
        };
        tensor.scale =
            options.scale(module, rows_of(self.adapter, &down)).map_err(|problem| fault(name, problem))?;
        Ok(())
    }

    fn settle_vocabulary(&mut self) {
        let replacement = |name| self.tensors.get(name)?.changes.get(&Role::Replacement).copied();
        let replacements = [self.embedding, HEAD].map(replacement);
        // A base layer is the tied tensor itself, while a saved module is a copy of it.
        let shared = replacements.into_iter().flatten().find(|name| name.contains(".base_layer."));
        let shared = shared.filter(|_| self.config.tied_head);
        if let [Some(table), Some(_)] = replacements.map(|own| own.or(shared)) {
            self.config.vocab_size = rows_of(self.adapter, table);
        }
        let tables = self.tensors.iter_mut().filter(|(name, _)| [self.embedding, HEAD].contains(name));
        for (_, Tensor { shape, changes, .. }) in tables {
            if let Some(shared) = shared {
                changes.entry(Role::Replacement).or_insert(shared);
            }
            if let Some(rows) = shape.first_mut().filter(|_| changes.contains_key(&Role::Replacement)) {
                *rows = self.config.vocab_size;
            }
            self.config.tied_head &= changes.is_empty();
        }
        if self.config.tied_head {
            self.tensors.remove(HEAD);
        }
    }
}

impl Tensor<'_> {
    fn check(&self, name: &str, adapter: &dyn Weights) -> Result<(), AdapterError> {
        let rank_in = |down| self.changes.get(&down).map(|down| rows_of(adapter, down));
        for (role, part) in &self.changes {
            let has = |other| self.changes.contains_key(&other).then_some(());
            let expected = match (role, &self.shape[..]) {
                (Role::Replacement | Role::Shift, shape) => Some(shape.to_vec()),
                (Role::Down, &[_, inputs]) => {
                    has(Role::Up).and(rank_in(Role::Down)).map(|rank| vec![rank, inputs])
                }
                (Role::Up, &[outputs, _]) => rank_in(Role::Down).map(|rank| vec![outputs, rank]),
                (Role::TableDown, &[tokens, _]) => {
                    has(Role::TableUp).and(rank_in(Role::TableDown)).map(|rank| vec![rank, tokens])
                }
                (Role::TableUp, &[_, width]) => rank_in(Role::TableDown).map(|rank| vec![width, rank]),
                (Role::Magnitude, &[outputs, _]) => has(Role::Down).map(|()| vec![outputs]),
                _ => None,
            };
            let expected =
                expected.ok_or_else(|| fault(part, "lacks the lora_A and lora_B of a linear layer"))?;
            let found = adapter.shape(part).unwrap_or_default();
            if found != expected || found.contains(&0) {
                let problem = format!(
                    "has shape {found:?}, where the base model's `{name}` needs {expected:?}; \
                     {ANOTHER_MODEL}"
                );
                return Err(fault(part, problem));
            }
        }
        Ok(())
    }
}

fn fault(tensor: &str, problem: impl std::fmt::Display) -> AdapterError {
    AdapterError(format!("the adapter's tensor `{tensor}` {problem}"))
}
