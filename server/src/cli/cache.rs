//! `tealight cache`: the models on this machine.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use indicatif::DecimalBytes;
use jiff::Timestamp;
use tealight_store::{CachedModel, Store};

#[derive(Args, Debug)]
pub struct CacheFolder {
    /// Where downloads and packs are kept [default: the user's cache folder]
    #[arg(long, env = "TEALIGHT_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub enum CacheCommand {
    /// Show each model's size and last use
    List(CacheFolder),
    /// Delete a model's download and packs. A server that has loaded it goes on
    Remove {
        /// As `cache list` shows it
        name: String,
        #[command(flatten)]
        cache: CacheFolder,
    },
}

impl CacheFolder {
    pub fn store(self) -> Store {
        Store::new(self.cache_dir, false)
    }
}

impl CacheCommand {
    pub fn run(self) -> anyhow::Result<String> {
        match self {
            Self::List(cache) => list(&cache.store()),
            Self::Remove { name, cache } => {
                let bytes = cache.store().remove_cached(&name)?;
                Ok(format!("Removed {} ({})\n", name.escape_debug(), DecimalBytes(bytes)))
            }
        }
    }
}

fn list(store: &Store) -> anyhow::Result<String> {
    let models = store.cached_models();
    let total = format!(
        "{} in {}\n",
        DecimalBytes(models.iter().map(|model| model.bytes).sum()),
        store.cache_dir().display()
    );
    if models.is_empty() {
        return Ok(total);
    }
    let mut rows = vec![["Model", "Size", "Last used (UTC)", "Holds"].map(String::from)];
    for CachedModel { name, kinds, bytes, last_used, .. } in models {
        let last_used = Timestamp::try_from(last_used)?.strftime("%F %R").to_string();
        rows.push([
            name.escape_debug().to_string(),
            DecimalBytes(bytes).to_string(),
            last_used,
            kinds.join(", "),
        ]);
    }
    let width = rows.iter().map(|[name, ..]| name.chars().count()).max().unwrap_or_default();
    let line = |[name, size, last_used, kinds]: [String; 4]| {
        format!("{name:width$}  {size:>9}  {last_used:16}  {kinds}\n")
    };
    Ok(rows.into_iter().map(line).chain([total]).collect())
}
