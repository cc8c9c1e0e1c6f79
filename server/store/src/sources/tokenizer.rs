//! A tokenizer and its chat template, without the model that they belong to.

use std::path::{Path, PathBuf};

use tealight_prompt::TOKENIZER_FILES;

use super::is_name;
use crate::disk::local::Draft;
use crate::error::{Result, StoreError};
use crate::remote::hub::{Repository, home};
use crate::remote::patience::Throttling;

/// The path of the tokenizer.json that `source` names. Its other files, if any, lie beside it.
///
/// `source` is that file, its folder or a Hub id. An id is looked for in Hugging Face's own cache, and then in
/// `cache`, where a download is kept.
pub async fn locate_tokenizer(source: &str, cache: &Path) -> Result<PathBuf> {
    let [config, .., tokenizer] = TOKENIZER_FILES;
    let local = Path::new(source);
    if local.exists() {
        return Ok(if local.is_dir() { local.join(tokenizer) } else { local.to_owned() });
    }
    let (model, revision) = source.split_once('@').unwrap_or((source, "main"));
    if !model.splitn(2, '/').chain([revision]).all(is_name) {
        return Err(StoreError::NoTokenizer(source.into()));
    }
    let is_whole = |folder: &PathBuf| [config, tokenizer].iter().all(|file| folder.join(file).exists());
    if let Some(snapshot) = home::snapshot(model, revision).filter(is_whole) {
        return Ok(snapshot.join(tokenizer));
    }
    let folder = cache.join(home::folder_name(model)).join(revision);
    if !folder.join(tokenizer).exists() {
        download(&Repository::new(model, revision, &Throttling::default())?, &folder).await?;
    }
    Ok(folder.join(tokenizer))
}

/// The tokenizer comes last, so its presence marks the folder as complete.
async fn download(repository: &Repository, folder: &Path) -> Result<()> {
    let [.., tokenizer] = TOKENIZER_FILES;
    for name in TOKENIZER_FILES {
        let bytes = match repository.file(name).await {
            Err(StoreError::Missing { .. }) if name != tokenizer => continue,
            bytes => bytes?,
        };
        Draft::holding(folder.join(name), &bytes)?.replace()?;
    }
    Ok(())
}
