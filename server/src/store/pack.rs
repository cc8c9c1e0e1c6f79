//! Turns a model's files into the ones that a server maps.

use std::fs;
use std::io::Write;
use std::path::Path;

use tealight_engine::{Model, ModelConfig, PackError, Precision, Safetensors};

use super::blocks::BlockWriter;
use super::cache::require_space;
use super::error::{IoContext, Result, StoreError};
use super::layout::{self, CONFIG, PROMPT_PACK, WARM_PACK, WEIGHTS_PACK};
use crate::prompt::{self, Prompter};

/// Tells apart packs of the same files, so that builds with different formats can share a cache.
pub fn kind(precision: Precision) -> String {
    format!("{precision}-v{}.{}", tealight_engine::PACK_VERSION, prompt::PACK_VERSION)
}

/// All that can be settled without the weights, so that a model is refused before they are fetched.
pub struct Plan {
    model: String,
    config: ModelConfig,
    prompt: Vec<u8>,
    weights: Vec<String>,
    precision: Precision,
}

impl Plan {
    /// `paths` are the model's files in `folder`, of which the weights need not be there yet.
    pub fn new(model: &str, folder: &Path, paths: &[String], precision: Precision) -> Result<Self> {
        layout::require_essentials(model, paths)?;
        let config = folder.join(CONFIG);
        let config =
            ModelConfig::from_json(super::without_bom(&fs::read_to_string(&config).reading(&config)?))
                .map_err(|error| StoreError::unusable(model, format!("{CONFIG}: {error}")))?;
        let prompt = prompt::Sources::read(folder)
            .and_then(|sources| sources.pack())
            .map_err(|error| StoreError::unusable(model, error))?;
        let weights = layout::weight_files(model, folder, paths)?;
        Ok(Self { model: model.into(), config, prompt, weights, precision })
    }

    pub fn packed_size(&self) -> u64 {
        tealight_engine::packed_size(&self.config, self.precision) + self.prompt.len() as u64
    }

    /// Packs the weights in `folder`, and returns the names of the files written to `out`.
    pub fn write(&self, folder: &Path, out: &Path) -> Result<Vec<String>> {
        let files: Vec<_> = self.weights.iter().map(|name| folder.join(name)).collect();
        let weights = Safetensors::open(&files).map_err(|error| StoreError::unusable(&self.model, error))?;
        require_space(out, self.packed_size())?;
        tracing::info!("packing {} at {}", self.model, self.precision);
        write_file(&self.model, &out.join(WEIGHTS_PACK), |file| {
            tealight_engine::pack(&self.config, &weights, self.precision, file)
        })?;
        let prompt = out.join(PROMPT_PACK);
        fs::write(&prompt, &self.prompt).writing(&prompt)?;
        Ok(vec![PROMPT_PACK.into(), WEIGHTS_PACK.into()])
    }
}

fn open_model(pack: &Path) -> Result<Model> {
    Model::open(&pack.join(WEIGHTS_PACK)).map_err(|error| StoreError::unusable(pack.display(), error))
}

/// A pack cannot be converted, and serving another precision than the one asked for would mislead.
pub fn require_precision(pack: &Path, wanted: Precision) -> Result<()> {
    match open_model(pack)?.precision() {
        packed if packed == wanted => Ok(()),
        packed => Err(StoreError::unusable(
            pack.display(),
            format!(
                "it is packed at {packed}, not {wanted}; leave out --precision, or pack the original again"
            ),
        )),
    }
}

/// Adds the KV state of each system prompt to the pack in `pack`.
pub fn bake(model: &str, pack: &Path, system_prompts: &[String]) -> Result<()> {
    let prompter =
        Prompter::open(&pack.join(PROMPT_PACK)).map_err(|error| StoreError::unusable(model, error))?;
    let tokenize = |(number, text): (usize, &String)| {
        prompter.system_prefix(text).map_err(|error| {
            StoreError::unusable(model, format!("system prompt {number} of --warm: {error}"))
        })
    };
    let prefixes = (1..).zip(system_prompts).map(tokenize).collect::<Result<Vec<_>>>()?;
    let (weights, threads) = (open_model(pack)?, tealight_engine::EngineOptions::default().threads);
    write_file(model, &pack.join(WARM_PACK), |file| {
        tealight_engine::bake_prefixes(weights, &prefixes, threads, file)
    })
}

fn write_file(
    model: &str,
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<(), PackError>,
) -> Result<()> {
    let mut file = BlockWriter::create(path).writing(path)?;
    match fill(&mut file) {
        Ok(()) => file.flush().writing(path),
        Err(PackError::Io(cause)) => Err(cause).writing(path),
        Err(error) => Err(StoreError::unusable(model, error)),
    }
}
