//! Reads what a model is from its configuration files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use tealight_engine::Design;
use tealight_prompt::{python_json, text};

use crate::error::{IoContext, Result, StoreError};

/// Of the folder's files, only `paths` are the model's.
pub fn read(model: &str, folder: &Path, paths: &[String]) -> Result<Design> {
    let read = |path: &String| Ok((path.clone(), fs::read(folder.join(path)).reading(&folder.join(path))?));
    parse(model, paths.iter().filter(|path| is_read(path)).map(read).collect::<Result<_>>()?)
}

pub fn is_read(path: &str) -> bool {
    Design::FILES.contains(&path)
}

pub fn parse(model: &str, files: Vec<(String, Vec<u8>)>) -> Result<Design> {
    let mut json_by_path = BTreeMap::new();
    for (path, bytes) in files {
        let json =
            text::decode(&bytes).map_err(|error| StoreError::unusable(model, format!("{path}: {error}")))?;
        json_by_path.insert(path, python_json::standardize(&json).into_owned());
    }
    Design::from_files(&json_by_path).map_err(|error| StoreError::unusable(model, error))
}
