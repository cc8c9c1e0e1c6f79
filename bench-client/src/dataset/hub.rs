//! Finds a tokenizer's files: on disk, in Hugging Face's cache, in ours, or on the Hub.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::StatusCode;

use crate::text;

pub const TOKENIZER: &str = "tokenizer.json";
pub const CONFIG: &str = "tokenizer_config.json";
pub const TEMPLATE: &str = "chat_template.jinja";
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// The path of `source`'s tokenizer.json. Its other files, if any, lie beside it.
pub async fn locate(source: &str) -> Result<PathBuf> {
    let local = Path::new(source);
    if local.exists() {
        return Ok(if local.is_dir() { local.join(TOKENIZER) } else { local.to_owned() });
    }
    let (repository, revision) = source.split_once('@').unwrap_or((source, "main"));
    let is_name = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let parts: Vec<_> = repository.split('/').collect();
    ensure!(
        parts.len() <= 2 && parts.iter().copied().all(is_name) && is_name(revision),
        "it is neither a path nor a Hub id"
    );
    let folder_name = format!("models--{}", parts.join("--"));
    if let Some(path) = in_hugging_face_cache(&folder_name, revision) {
        return Ok(path);
    }
    let cache =
        dirs::cache_dir().unwrap_or_else(env::temp_dir).join("bench-client").join(folder_name).join(revision);
    if !cache.join(TOKENIZER).exists() {
        download(repository, revision, &cache).await?;
    }
    Ok(cache.join(TOKENIZER))
}

fn in_hugging_face_cache(folder_name: &str, revision: &str) -> Option<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let home = variable("HF_HOME").or(dirs::home_dir().map(|home| home.join(".cache/huggingface")));
    let model = variable("HF_HUB_CACHE").or(home.map(|home| home.join("hub")))?.join(folder_name);
    let commit =
        std::fs::read_to_string(model.join("refs").join(revision)).unwrap_or_else(|_| revision.to_owned());
    let snapshot = model.join("snapshots").join(commit.trim());
    [TOKENIZER, CONFIG].iter().all(|file| snapshot.join(file).exists()).then(|| snapshot.join(TOKENIZER))
}

async fn download(repository: &str, revision: &str, folder: &Path) -> Result<()> {
    let endpoint = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let http = reqwest::Client::builder().read_timeout(READ_TIMEOUT).build()?;
    // The tokenizer comes last, since its presence marks the folder as complete.
    for file in [CONFIG, TEMPLATE, TOKENIZER] {
        let mut request =
            http.get(format!("{}/{repository}/resolve/{revision}/{file}", endpoint.trim_end_matches('/')));
        if let Some(token) = env::var("HF_TOKEN").ok().filter(|token| !token.is_empty()) {
            request = request.bearer_auth(token);
        }
        let response = request.send().await?;
        if response.status() == StatusCode::NOT_FOUND && file != TOKENIZER {
            continue;
        }
        let contents = response.error_for_status()?.bytes().await?;
        std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        text::save(&folder.join(file), contents)?;
    }
    Ok(())
}
