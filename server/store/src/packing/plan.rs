//! Turns a model's files into the ones that a server maps.

use std::fs;
use std::io::Write;
use std::path::Path;

use tealight_engine::{Design, EncoderConfig, Gguf, GgufHeader, Model, PackError, Safetensors, Weights};

use super::forecast::Forecast;
use super::recipe::Recipe;
use super::{design, progress};
use crate::disk::blocks::BlockWriter;
use crate::disk::cache::require_space;
use crate::disk::task::blocking;
use crate::error::{IoContext, Result, StoreError};
use crate::manifest::Check;
use crate::manifest::layout::{self, PROMPT_PACK, SINGLE_WEIGHTS, TOKENIZER, WEIGHTS_PACK};
use tealight_prompt::{Chat, Prompter, Sources};

/// All that can be settled without the weights, so that a model is refused before they are fetched.
pub struct Plan {
    model: String,
    design: Design,
    prompt: Vec<u8>,
    weights: Checkpoint,
    recipe: Recipe,
}

enum Checkpoint {
    Shards { shards: Vec<String>, modules: Vec<(String, String)> },
    Gguf(Gguf),
}

impl Checkpoint {
    fn open<T>(&self, model: &str, folder: &Path, work: impl FnOnce(&dyn Weights) -> Result<T>) -> Result<T> {
        match self {
            Self::Gguf(gguf) => work(gguf),
            Self::Shards { shards, modules } => {
                let add = |all: Safetensors, (module, file): &(String, String)| {
                    all.with_module(module, &folder.join(file))
                };
                let all = modules.iter().try_fold(open_shards(model, folder, shards)?, add);
                work(&all.map_err(|error| StoreError::unusable(model, error))?)
            }
        }
    }
}

impl Plan {
    /// `paths` are the model's files in `folder`, of which safetensors need not be there yet.
    pub async fn new(model: &str, folder: &Path, paths: Vec<String>, recipe: &Recipe) -> Result<Self> {
        let (model, folder, recipe) = (model.to_owned(), folder.to_owned(), recipe.clone());
        blocking(move || {
            let (design, sources, weights) = read(&model, &folder, &paths, &recipe)?;
            let prompt = if design.encoder().is_some() { sources.pack_for_encoder() } else { sources.pack() };
            let prompt = prompt.map_err(|error| StoreError::unusable(recipe.name(&model), error))?;
            Ok(Self { model, design, prompt, weights, recipe })
        })
        .await
    }

    pub fn forecast(&self) -> Forecast {
        let merged = self.recipe.adapter.as_ref().map(|adapter| adapter.forecast(&self.design));
        Forecast {
            prompt: self.prompt.len() as u64,
            ..Forecast::of_unpacked(merged.as_ref().unwrap_or(&self.design), &self.recipe.rounding)
        }
    }

    /// Packs the weights in `folder`, and returns the names of the files written to `out`.
    pub fn write(&self, folder: &Path, out: &Path) -> Result<Vec<String>> {
        let (name, Recipe { mut rounding, adapter }) = (self.recipe.name(&self.model), self.recipe.clone());
        let precision = rounding.precision;
        if self.recipe.is_hurried() {
            tracing::warn!(
                "there is no time or memory here to pack {precision} with error feedback; `tealight pack` is more accurate"
            );
        }
        if matches!(self.weights, Checkpoint::Gguf(_)) && precision.is_below_8_bits() {
            tracing::warn!("{precision} rounds a quantized GGUF file a second time; q8 is more accurate");
        }
        adapter.iter().try_for_each(|adapter| adapter.folder.check(Check::Hashes))?;
        require_space(out, self.forecast().weights + self.prompt.len() as u64)?;
        let prompt = out.join(PROMPT_PACK);
        fs::write(&prompt, &self.prompt).writing(&prompt)?;
        if rounding.has_feedback() {
            rounding.opening =
                opening(&Prompter::open(&prompt).map_err(|error| StoreError::unusable(&name, error))?);
        }
        let pack = |design: &Design, weights: &dyn Weights| {
            tracing::info!("packing {name} at {precision}");
            write_file(&name, &out.join(WEIGHTS_PACK), |file| {
                design.pack(weights, &rounding, file, &progress::reporter(&name))
            })
        };
        self.weights.open(&self.model, folder, |weights| self.recipe.apply(&self.design, weights, pack))?;
        Ok(vec![PROMPT_PACK.into(), WEIGHTS_PACK.into()])
    }
}

/// The tokens that the model's conversations begin with, if it has a template.
fn opening(prompter: &Prompter) -> Vec<u32> {
    let mut tokens = prompter.prefix(&Chat::default()).unwrap_or_default();
    if prompter.reads_clock(&Chat::default()) {
        // A pack must not depend on the day.
        tokens.truncate(1);
    }
    tokens
}

fn read(
    model: &str,
    folder: &Path,
    paths: &[String],
    recipe: &Recipe,
) -> Result<(Design, Sources, Checkpoint)> {
    let (design, sources, weights) = if let Some(file) = layout::lone_gguf(paths) {
        let (header, gguf) = open_gguf(model, &folder.join(file))?;
        (
            Design::Language(gguf.config().clone()),
            Sources::from_gguf(&header.metadata),
            Checkpoint::Gguf(gguf),
        )
    } else {
        layout::require_essentials(model, paths)?;
        let design = design::read(model, folder, paths)?;
        let shards = layout::weight_files(model, folder, paths)?;
        let checkpoint = Checkpoint::Shards { shards, modules: module_files(model, &design, paths)? };
        let has_tokenizer = design.encoder().is_none() || paths.iter().any(|path| path == TOKENIZER);
        (design, if has_tokenizer { Sources::read(folder) } else { Sources::read_vocab(folder) }, checkpoint)
    };
    design.check_precision(recipe.rounding.precision).map_err(|error| StoreError::unusable(model, error))?;
    let mut sources = sources.map_err(|error| StoreError::unusable(model, error))?;
    if let Some(adapter) = &recipe.adapter {
        sources = adapter.overlay(sources, &design)?;
    }
    Ok((design, sources, weights))
}

/// Each folder that holds a part of an encoder's weights, and its file.
fn module_files(model: &str, design: &Design, paths: &[String]) -> Result<Vec<(String, String)>> {
    let file = |module: &str| match format!("{module}/{SINGLE_WEIGHTS}") {
        file if paths.contains(&file) => Ok((module.into(), file)),
        file => Err(StoreError::unusable(model, format!("it has no {file}"))),
    };
    design.encoder().into_iter().flat_map(EncoderConfig::module_folders).map(file).collect()
}

/// Refuses what the text files and the weights' headers show, and compiles nothing.
pub fn check(model: &str, folder: &Path, paths: &[String], recipe: &Recipe) -> Result<Design> {
    let (design, sources, weights) = read(model, folder, paths, recipe)?;
    let checked = if design.encoder().is_some() { sources.check_for_encoder() } else { sources.check() };
    checked.map_err(|error| StoreError::unusable(recipe.name(model), error))?;
    weights.open(model, folder, |weights| recipe.apply(&design, weights, |design, _| Ok(design.clone())))
}

pub fn open_shards(model: &str, folder: &Path, names: &[String]) -> Result<Safetensors> {
    let files: Vec<_> = names.iter().map(|name| folder.join(name)).collect();
    if let Some(file) = files.iter().find(|file| is_lfs_pointer(file)) {
        let problem = format!("{} is a Git LFS pointer; run `git lfs pull`", file.display());
        return Err(StoreError::unusable(model, problem));
    }
    Safetensors::open(&files).map_err(|error| StoreError::unusable(model, error))
}

/// What a clone made without Git LFS has in place of each large file.
fn is_lfs_pointer(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.len() < 1024)
        && fs::read(file).is_ok_and(|bytes| bytes.starts_with(b"version https://git-lfs"))
}

pub fn open_gguf(model: &str, path: &Path) -> Result<(GgufHeader, Gguf)> {
    Gguf::open(path).map_err(|error| match error {
        PackError::Unusable { reason, .. } => StoreError::unusable(model, reason),
        error => StoreError::unusable(model, error),
    })
}

pub fn open_model(pack: &Path) -> Result<Model> {
    Model::open(&pack.join(WEIGHTS_PACK)).map_err(|error| StoreError::unusable(pack.display(), error))
}

pub fn write_file(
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
