//! What serving a model will take, known before its weights are fetched, packed or read.

use std::path::Path;
use std::time::Duration;

use tealight_engine::{Design, Model, Rounding, WeightPrecision};
use tealight_prompt::Prompter;

use super::recipe::Recipe;
use super::{find_pack, plan};
use crate::error::{IoContext, Result, StoreError};
use crate::manifest::layout::{self, PROMPT_PACK, WARM_PACK, WEIGHTS_PACK};
use crate::manifest::{Check, Manifest};
use crate::sources::fetch::ONLY_VERSION;
use crate::sources::locate::Located;
use crate::{Prepared, Source, Store};

/// A bound on a prompt pack's size.
const PROMPT_PACK_BYTES_PER_TOKEN: u64 = 64;

/// Sizes are of the packs, in bytes.
#[derive(Clone, Debug, Default)]
pub struct Forecast {
    /// `None` for a remote pack, whose configuration lies among its weights.
    pub design: Option<Design>,
    pub weights: u64,
    /// The part of `weights` that need not be in memory.
    pub sparse: u64,
    /// Zero until it has been made.
    pub prompt: u64,
    pub warm: u64,
    /// The memory that calibration takes, if the pack has still to be made.
    pub calibration: u64,
    /// At the pack's own KV precision. Zero for a remote pack, and for an encoder.
    pub kv_bytes_per_token: usize,
}

impl Forecast {
    pub fn of_unpacked(design: &Design, rounding: &Rounding) -> Self {
        Self {
            design: Some(design.clone()),
            weights: design.packed_size(rounding.precision),
            sparse: design.sparse_bytes(rounding.precision),
            calibration: design.calibration_bytes(rounding),
            kv_bytes_per_token: design
                .language()
                .map_or(0, |config| config.likely_kv_bytes_per_token(rounding.precision)),
            ..Self::default()
        }
    }

    /// What its packs keep in memory, the same before and after they are made.
    pub fn mapped_bytes(&self) -> u64 {
        let vocab_size = self.design.as_ref().map_or(0, Design::vocab_size);
        let prompt = self.prompt.max(vocab_size as u64 * PROMPT_PACK_BYTES_PER_TOKEN);
        (self.weights - self.sparse).saturating_add(prompt).saturating_add(self.warm)
    }

    pub(super) fn of_remote_pack(manifest: &Manifest) -> Self {
        let size =
            |name| manifest.entries().iter().find(|entry| entry.path == name).map_or(0, |entry| entry.size);
        Self {
            weights: size(WEIGHTS_PACK),
            prompt: size(PROMPT_PACK),
            warm: size(WARM_PACK),
            ..Self::default()
        }
    }
}

impl Prepared {
    pub(super) fn design(&self) -> Result<(Design, WeightPrecision)> {
        Design::of_pack(&self.weights_pack())
            .map_err(|error| StoreError::unusable(self.folder.display(), error))
    }

    /// Checks the header of each pack. A pack cannot be converted, so another precision than `wanted` is refused.
    pub fn forecast(&self, wanted: Option<WeightPrecision>) -> Result<Forecast> {
        let unusable = |error: &dyn std::fmt::Display| StoreError::unusable(self.folder.display(), error);
        let ((design, precision), warm) = (self.design()?, self.warm_pack());
        if let Some(wanted) = wanted.filter(|wanted| *wanted != precision) {
            return Err(unusable(&format!(
                "it is packed at {precision}, not {wanted}; leave out --precision, or pack the original again"
            )));
        }
        Prompter::check(&self.prompt_pack()).map_err(|error| unusable(&error))?;
        warm.as_deref().map_or(Ok(()), Model::check_prefixes).map_err(|error| unusable(&error))?;
        let size = |file: &Path| file.metadata().map(|metadata| metadata.len()).reading(file);
        Ok(Forecast {
            sparse: design.sparse_bytes(precision),
            design: Some(design),
            weights: size(&self.weights_pack())?,
            prompt: size(&self.prompt_pack())?,
            warm: warm.as_deref().map_or(Ok(0), size)?,
            calibration: 0,
            kv_bytes_per_token: Model::open(&self.weights_pack())
                .map_or(0, |model| model.kv_bytes_per_token()),
        })
    }
}

impl Store {
    /// Refuses local files that no load could serve. It reads no weights and uses no network, so it can run at
    /// start. `None` if the model has yet to be downloaded, or its place in the cache needs mending.
    pub fn forecast(&self, source: &Source, precision: Option<WeightPrecision>) -> Result<Option<Forecast>> {
        let Some((located, adapter)) = self.locate_parts_offline(source)? else { return Ok(None) };
        let (name, is_pack) = (located.name()?, located.manifest().is_some_and(layout::is_pack));
        let of_cached =
            |stored| Prepared::in_cache(name.clone(), stored, Duration::ZERO).forecast(precision).ok();
        let recipe = Recipe::new(precision, adapter, self.cache.durable);
        match located {
            Located::Remote(remote) if is_pack => Ok(remote.cached(&self.cache).and_then(of_cached)),
            Located::Remote(remote) => {
                let slots = self.slots_of_remote(&remote, &recipe);
                Ok(find_pack(&slots, &recipe.version(ONLY_VERSION)).and_then(of_cached))
            }
            Located::Folder(folder) => {
                folder.check(Check::Sizes)?;
                if is_pack {
                    return Prepared::in_place(&folder)?.forecast(precision).map(Some);
                }
                let version = recipe.version(&folder.fingerprint()?);
                let cached = find_pack(&self.slots_of_folder(&folder, &recipe)?, &version);
                if let Some(forecast) = cached.and_then(of_cached) {
                    return Ok(Some(forecast));
                }
                let design = plan::check(&name, &folder.path, &folder.paths()?, &recipe)?;
                // A load falls back to this, so only this can rule the model out.
                Ok(Some(Forecast::of_unpacked(&design, &Recipe::new(precision, None, false).rounding)))
            }
        }
    }
}
