//! Which files make up a model, in the Hugging Face layout and in a pack.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;

use crate::error::{IoContext, Result, StoreError};
use crate::manifest::Manifest;
use tealight_engine::Design;
use tealight_prompt::{ADDED_TOKENS_FILE, SOURCE_FILES, VOCAB_FILE, text};

pub const WEIGHTS_PACK: &str = "weights.pack";
pub const PROMPT_PACK: &str = "prompt.pack";
pub const WARM_PACK: &str = "warm.pack";

pub const CONFIG: &str = "config.json";
/// The only folders within a model that hold files to serve from.
pub const SUBFOLDERS: [&str; 4] = ["1_Pooling", "2_Dense", "3_Dense", "additional_chat_templates"];
pub const ADAPTER_CONFIG: &str = "adapter_config.json";
pub const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
pub const TOKENIZER: &str = "tokenizer.json";
pub const SINGLE_WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";
const OTHER_FILES: [&str; 3] = [SHARD_INDEX, "2_Dense/model.safetensors", "3_Dense/model.safetensors"];

pub fn is_pack(manifest: &Manifest) -> bool {
    manifest.lists(WEIGHTS_PACK)
}

pub fn is_weights(path: &str) -> bool {
    has_extension(path, "safetensors") && !path.contains('/')
}

pub fn is_gguf(path: &str) -> bool {
    has_extension(path, "gguf")
}

/// In any letter case.
pub fn has_extension(path: impl AsRef<Path>, wanted: &str) -> bool {
    path.as_ref().extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// A GGUF file is a whole model, so it is listed alone.
pub fn lone_gguf(paths: &[String]) -> Option<&str> {
    paths.first().map(String::as_str).filter(|path| paths.len() == 1 && is_gguf(path))
}

/// Lists the GGUF files among `paths`, for a user who must name one.
pub fn gguf_choices(paths: &[String]) -> String {
    let mut files: Vec<_> = paths.iter().map(String::as_str).filter(|path| is_gguf(path)).collect();
    files.sort_unstable();
    files.join(", ")
}

/// The files of a repository or folder that serving needs.
pub fn select(model: &str, mut paths: Vec<String>) -> Result<Vec<String>> {
    if paths.iter().any(|path| is_gguf(path)) && !paths.iter().any(|path| is_weights(path)) {
        let choices = gguf_choices(&paths);
        let problem =
            format!("name one of its GGUF files, by its path or as owner/name:file.gguf: {choices}");
        return Err(StoreError::unusable(model, problem));
    }
    if paths.iter().any(|path| path == ADAPTER_CONFIG) {
        return select_adapter(model, paths);
    }
    // Other safetensors beside these are the same weights under other tensor names.
    let has_standard = paths.iter().any(|path| is_standard(path));
    let needs_vocab = !paths.iter().any(|path| path == TOKENIZER);
    paths.retain(|path| {
        let path = path.as_str();
        let weights = if has_standard { is_standard(path) } else { is_weights(path) };
        let is_listed =
            [&OTHER_FILES[..], Design::FILES, SOURCE_FILES].iter().any(|list| list.contains(&path));
        weights || is_listed || needs_vocab && [VOCAB_FILE, ADDED_TOKENS_FILE].contains(&path)
    });
    paths.sort();
    require_essentials(model, &paths)?;
    Ok(paths)
}

fn is_standard(path: &str) -> bool {
    is_weights(path) && path.starts_with("model")
}

fn select_adapter(model: &str, mut paths: Vec<String>) -> Result<Vec<String>> {
    if paths.iter().any(|path| is_standard(path)) {
        let problem = format!(
            "it has both a model's weights and an {ADAPTER_CONFIG}; \
             keep the merged model without that file, or the adapter in a folder of its own"
        );
        return Err(StoreError::unusable(model, problem));
    }
    if !paths.iter().any(|path| path == ADAPTER_WEIGHTS) {
        let problem = format!("it has no {ADAPTER_WEIGHTS}; save the adapter with safe_serialization=True");
        return Err(StoreError::unusable(model, problem));
    }
    let needed = [&[ADAPTER_CONFIG, ADAPTER_WEIGHTS], SOURCE_FILES].concat();
    paths.retain(|path| needed.contains(&path.as_str()));
    paths.sort();
    Ok(paths)
}

/// A GGUF file, or the essentials of the Hugging Face layout.
pub fn require_model(model: &str, paths: &[String]) -> Result<()> {
    if lone_gguf(paths).is_some() { Ok(()) } else { require_essentials(model, paths) }
}

pub fn require_essentials(model: &str, paths: &[String]) -> Result<()> {
    let lacks = |what| Err(StoreError::unusable(model, format!("it has no {what}")));
    if paths.is_empty() {
        return lacks("model files; name a model with --model or TEALIGHT_MODEL");
    }
    if paths.iter().any(|path| path == ADAPTER_CONFIG) {
        return lacks("weights of its own: it is an adapter, where a whole model is needed");
    }
    let has = |name: &str| paths.iter().any(|path| path == name);
    if !has(CONFIG) {
        return lacks(CONFIG);
    }
    if !has(TOKENIZER) && !has(VOCAB_FILE) {
        return lacks(TOKENIZER);
    }
    if !paths.iter().any(|path| is_weights(path)) {
        return lacks(".safetensors weights");
    }
    Ok(())
}

/// As in transformers, a single file wins over an index, and an index over whatever shards lie about.
pub fn weight_files(model: &str, folder: &Path, paths: &[String]) -> Result<Vec<String>> {
    let has = |name: &str| paths.iter().any(|path| path == name);
    let names: BTreeSet<String> = if has(SINGLE_WEIGHTS) {
        [SINGLE_WEIGHTS.into()].into()
    } else if has(SHARD_INDEX) {
        indexed_shards(model, &folder.join(SHARD_INDEX))?
    } else {
        paths.iter().filter(|path| is_weights(path)).cloned().collect()
    };
    match names.iter().find(|name| !has(name)) {
        Some(name) => {
            Err(StoreError::unusable(model, format!("{SHARD_INDEX} names {name:?}, which is missing")))
        }
        None => Ok(names.into_iter().collect()),
    }
}

fn indexed_shards(model: &str, index: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let index: Index = serde_json::from_str(&text::read(index).reading(index)?)
        .map_err(|error| StoreError::unusable(model, format!("{SHARD_INDEX}: {error}")))?;
    Ok(index.weight_map.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(paths: &str) -> Result<String> {
        select("m", paths.split(' ').map(String::from).collect()).map(|paths| paths.join(" "))
    }

    #[test]
    fn only_what_serving_needs_is_selected() {
        let repository = "README.md config.json consolidated.safetensors model-1.safetensors \
                          model-2.safetensors onnx/model.safetensors pytorch_model.bin \
                          tokenizer.json vocab.json";
        let needed = "config.json model-1.safetensors model-2.safetensors tokenizer.json";
        assert_eq!(selected(repository).unwrap(), needed);
        let renamed = "config.json mine.SafeTensors tokenizer.json";
        assert_eq!(selected(renamed).unwrap(), renamed);
        let encoder = "2_Dense/config.json 2_Dense/model.safetensors config.json model.safetensors vocab.txt";
        assert_eq!(selected(encoder).unwrap(), encoder);
        assert!(!selected(&format!("{encoder} tokenizer.json")).unwrap().contains("vocab.txt"));
    }

    #[test]
    fn what_is_lacking_is_named() {
        for (paths, lack) in [
            ("config.json tokenizer.json pytorch_model.bin", ".safetensors"),
            ("config.json tokenizer.model model.safetensors", "tokenizer.json"),
            ("README.md", "--model"),
            ("adapter_config.json config.json model.safetensors tokenizer.json", "merged model"),
            ("adapter_config.json adapter_model.bin", "adapter_model.safetensors"),
            ("config.json b.gguf a.gguf", "a.gguf, b.gguf"),
        ] {
            assert!(selected(paths).unwrap_err().to_string().contains(lack), "{paths}");
        }
    }
}
