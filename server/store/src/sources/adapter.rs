//! A LoRA adapter, and the model that it is for.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tealight_engine::{AdapterConfig, Design, Merged, ModelConfig, Safetensors, Weights};
use tealight_prompt::{Sources, python_json, text};

use super::folder::Folder;
use super::from_hub_id;
use super::locate::Located;
use crate::error::{IoContext, Result, StoreError};
use crate::manifest::layout::{self, ADAPTER_CONFIG, ADAPTER_WEIGHTS};
use crate::manifest::{Check, Manifest};
use crate::packing::plan::open_shards;
use crate::{Source, Store};

const NAME_THE_BASE: &str = "name it with --model, and the adapter with --adapter";

/// Its files are on this machine.
#[derive(Clone)]
pub struct Adapter {
    pub name: String,
    pub folder: Folder,
    /// Tells it from other adapters.
    pub id: String,
    /// Changes with its files.
    pub version: String,
    pub download_time: Duration,
    config: AdapterConfig,
    tensors: Arc<Safetensors>,
}

impl Store {
    /// Where a source's base model is, and its adapter if it has one.
    pub(crate) async fn locate_parts(&self, source: &Source) -> Result<(Located, Option<Adapter>)> {
        let located = self.locate(source).await?;
        if !is_adapter(source, &located)? {
            return Ok((located, None));
        }
        let adapter = match located {
            Located::Folder(folder) => Adapter::open(folder)?,
            Located::Remote(remote) => {
                let name = remote.manifest.model.clone();
                let vet = |_, folder: std::path::PathBuf| async move { read_config(&name, &folder) };
                let fetched = remote.fetch(self, Check::Sizes, vet).await?;
                let adapter = Adapter::open(Folder::open(&fetched.stored.path)?)?;
                Adapter { download_time: fetched.download_time, ..adapter }
            }
        };
        match self.locate(&adapter.base(source)?).await {
            Err(error @ StoreError::Missing { .. }) if !matches!(source, Source::Adapted { .. }) => {
                Err(adapter.unusable(format!("its base model cannot be found ({error}); {NAME_THE_BASE}")))
            }
            base => adapter.onto(base?),
        }
    }

    /// `None` if only the network can tell.
    pub(crate) fn locate_parts_offline(&self, source: &Source) -> Result<Option<(Located, Option<Adapter>)>> {
        let Some(located) = self.locate_offline(source)? else { return Ok(None) };
        if !is_adapter(source, &located)? {
            return Ok(Some((located, None)));
        }
        let adapter = Adapter::open(match located {
            Located::Folder(folder) => folder,
            Located::Remote(remote) => match remote.cached(&self.cache) {
                Some(stored) => Folder::open(&stored.path)?,
                None => return Ok(None),
            },
        })?;
        self.locate_offline(&adapter.base(source)?)?.map(|base| adapter.onto(base)).transpose()
    }
}

fn is_adapter(source: &Source, located: &Located) -> Result<bool> {
    let has_config = match located {
        Located::Folder(folder @ Folder { manifest: None, .. }) => {
            folder.location().join(ADAPTER_CONFIG).exists()
        }
        _ => located.manifest().is_some_and(|manifest| manifest.lists(ADAPTER_CONFIG)),
    };
    if !has_config && matches!(source, Source::Adapted { .. }) {
        let problem = format!("it has no {ADAPTER_CONFIG}, so it is not an adapter that PEFT saved");
        return Err(StoreError::unusable(located.name()?, problem));
    }
    Ok(has_config)
}

impl Adapter {
    fn open(folder: Folder) -> Result<Self> {
        folder.check(Check::Sizes)?;
        let (name, version) = (folder.name()?, version(&folder)?);
        let id = folder.manifest.as_ref().map_or_else(|| folder.place(), Manifest::content_id);
        let config = read_config(&name, &folder.path)?;
        let tensors = open_shards(&name, &folder.path, &[ADAPTER_WEIGHTS.into()])?.into();
        Ok(Self { name, folder, id, version, download_time: Duration::ZERO, config, tensors })
    }

    /// The base that `source` names, or else the adapter's own. Only a local adapter may name local files.
    fn base(&self, source: &Source) -> Result<Source> {
        if let Source::Adapted { base, .. } = source {
            return Ok(*base.clone());
        }
        let named = self.config.base_model.as_deref().unwrap_or_default();
        if matches!(source, Source::Folder(_)) && Path::new(named).exists() {
            return named.parse();
        }
        let revision = self.config.base_revision.as_deref().unwrap_or("main");
        from_hub_id(&format!("{named}@{revision}")).ok_or_else(|| {
            self.unusable(format!("its base model {named:?} cannot be found; {NAME_THE_BASE}"))
        })
    }

    fn onto(self, base: Located) -> Result<(Located, Option<Self>)> {
        if base.manifest().is_some_and(layout::is_pack) {
            let problem =
                format!("its base {} is a pack, and merging needs the original files", base.name()?);
            return Err(self.unusable(problem));
        }
        Ok((base, Some(self)))
    }

    /// The merged model. An encoder stays as it is, and is refused when it is to be merged.
    pub fn forecast(&self, base: &Design) -> Design {
        base.language().map_or(base.clone(), |base| Design::Language(Merged::forecast(base, &*self.tensors)))
    }

    /// The base model's text files, with those that the adapter brings in their place.
    pub fn overlay(&self, base: Sources, design: &Design) -> Result<Sources> {
        let merged = Merged::forecast(self.language(design)?, &*self.tensors);
        base.overlay(&self.folder.path, merged.vocab_size).map_err(|error| self.unusable(error))
    }

    /// Its rows are computed as they are read.
    pub fn merge<'a>(&'a self, design: &Design, base: &'a dyn Weights) -> Result<Merged<'a>> {
        Merged::new(self.language(design)?, base, &*self.tensors, &self.config)
            .map_err(|error| self.unusable(error))
    }

    fn language<'a>(&self, base: &'a Design) -> Result<&'a ModelConfig> {
        let problem =
            "its base is an encoder, and only a language model takes an adapter; merge it with PEFT";
        base.language().ok_or_else(|| self.unusable(problem))
    }

    pub fn require_unchanged(&self) -> Result<()> {
        if version(&self.folder)? != self.version {
            return Err(self.unusable("its files changed while they were packed; try again"));
        }
        Ok(())
    }

    fn unusable(&self, problem: impl std::fmt::Display) -> StoreError {
        StoreError::unusable(&self.name, problem)
    }
}

fn version(folder: &Folder) -> Result<String> {
    folder.manifest.as_ref().map_or_else(|| folder.fingerprint(), |manifest| Ok(manifest.content_id()))
}

fn read_config(name: &str, folder: &Path) -> Result<AdapterConfig> {
    let path = folder.join(ADAPTER_CONFIG);
    AdapterConfig::from_json(&python_json::standardize(&text::read(&path).reading(&path)?))
        .map_err(|error| StoreError::unusable(name, format!("{ADAPTER_CONFIG}: {error}")))
}
