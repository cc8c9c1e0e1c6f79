//! Finds a source's pack, or makes it in the cache.

mod design;
pub mod export;
pub mod forecast;
pub mod outline;
pub mod plan;
mod preview;
mod progress;
mod recipe;
mod warm;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::TryFutureExt;
use tealight_engine::WeightPrecision;

use self::forecast::Forecast;
use self::plan::Plan;
use self::recipe::Recipe;
use crate::disk::cache::{Claim, Slot, Staging, Stored, require_space};
use crate::disk::task::blocking;
use crate::error::{Result, StoreError};
use crate::manifest::{Check, Manifest, layout};
use crate::remote::Remote;
use crate::sources::fetch::{FILES, Fetched, ONLY_VERSION, RemoteModel};
use crate::sources::folder::Folder;
use crate::sources::locate::Located;
use crate::{Prepared, Source, Store};

impl Store {
    /// With no `precision`, a pack keeps its own and other models get the default.
    ///
    /// `vet` is asked before weights are downloaded and before they are packed, and may refuse the model.
    /// It is then asked about rounding without error feedback, which takes less memory.
    pub async fn prepare<F>(
        &self,
        source: &Source,
        precision: Option<WeightPrecision>,
        vet: impl Fn(Forecast) -> F,
    ) -> Result<Prepared>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let is_refused = AtomicBool::new(false);
        let watched = |forecast| vet(forecast).inspect_err(|_| is_refused.store(true, Relaxed));
        // A function on Lambda packs at each cold start, and has no time for error feedback.
        let may_take_long = self.cache.durable && precision.is_some_and(WeightPrecision::is_below_8_bits);
        match self.prepare_with(source, precision, may_take_long, watched).await {
            Err(_) if may_take_long && is_refused.load(Relaxed) => {
                self.prepare_with(source, precision, false, vet).await
            }
            prepared => prepared,
        }
    }

    async fn prepare_with<F: Future<Output = anyhow::Result<()>>>(
        &self,
        source: &Source,
        precision: Option<WeightPrecision>,
        feedback: bool,
        vet: impl Fn(Forecast) -> F,
    ) -> Result<Prepared> {
        let (located, adapter) = self.locate_parts(source).await?;
        let adapter_time = adapter.as_ref().map_or(Duration::ZERO, |adapter| adapter.download_time);
        let recipe = Recipe::new(precision, adapter, feedback);
        let (name, is_pack) =
            (recipe.name(&located.name()?), located.manifest().is_some_and(layout::is_pack));
        let vet = |forecast| vet(forecast).map_err(|error| StoreError::unusable(&name, error));
        let (stored, download_time) = match located {
            Located::Folder(folder) if is_pack => {
                return folder.check(Check::Sizes).and_then(|()| Prepared::in_place(&folder));
            }
            Located::Remote(remote) if is_pack => {
                let forecast = Forecast::of_remote_pack(&remote.manifest);
                let fetched = remote.fetch(self, Check::Sizes, |_, _| vet(forecast)).await?;
                (fetched.stored, fetched.download_time)
            }
            Located::Folder(folder) => (self.pack_folder(folder, recipe, vet).await?, Duration::ZERO),
            Located::Remote(remote) => self.pack_remote(remote, recipe, vet).await?,
        };
        Ok(Prepared::in_cache(name, stored, adapter_time + download_time))
    }

    /// For a command, which has the time to hash what the cache gives it.
    pub async fn intact_pack(&self, source: &Source, precision: Option<WeightPrecision>) -> Result<Prepared> {
        let prepare = || self.prepare(source, precision, async |_| Ok(()));
        let pack = prepare().await?;
        if pack.discard_if_damaged().await { prepare().await } else { Ok(pack) }
    }

    /// Where a pack may be, the best first. The last is where it is made.
    fn slots_of_folder(&self, folder: &Folder, recipe: &Recipe) -> Result<Vec<Slot>> {
        let (name, place) = (folder.name()?, folder.place());
        Ok(recipe.kinds().iter().map(|kind| self.cache.slot(&name, kind, &place)).collect())
    }

    fn slots_of_remote(&self, remote: &RemoteModel, recipe: &Recipe) -> Vec<Slot> {
        recipe.kinds().iter().map(|kind| remote.slot(&self.cache, kind)).collect()
    }

    async fn claim_pack(&self, slots: Vec<Slot>, version: String) -> Result<Claim> {
        let (own, wanted) = (slots[slots.len() - 1].clone(), version.clone());
        if let Some(stored) = blocking(move || find_pack(&slots, &wanted)).await {
            return Ok(Claim::Stored(stored));
        }
        self.workshop
            .as_ref()
            .map(|folder| own.moved_to(folder))
            .unwrap_or(own)
            .claim(&version, Check::Sizes)
            .await
    }

    async fn pack_folder<F: Future<Output = Result<()>>>(
        &self,
        folder: Folder,
        recipe: Recipe,
        vet: impl Fn(Forecast) -> F,
    ) -> Result<Stored> {
        folder.check(Check::Sizes)?;
        let (name, fingerprint) = (folder.name()?, folder.fingerprint()?);
        let staging = match self
            .claim_pack(self.slots_of_folder(&folder, &recipe)?, recipe.version(&fingerprint))
            .await?
        {
            Claim::Stored(stored) => return Ok(stored),
            Claim::Vacant(staging) => staging,
        };
        let plan = Plan::new(&name, &folder.path, folder.paths()?, &recipe).await?;
        vet(plan.forecast()).await?;
        blocking(move || {
            folder.check(Check::Hashes)?;
            let written = plan.write(&folder.path, staging.path());
            if folder.fingerprint()? != fingerprint {
                let symptom = written.err().map(|error| format!(" ({error})")).unwrap_or_default();
                let problem = format!("its files changed while they were packed{symptom}; try again");
                return Err(StoreError::unusable(name, problem));
            }
            publish(staging, &recipe, &name, folder.revision(), &written?)
        })
        .await
    }

    async fn pack_remote<F: Future<Output = Result<()>>>(
        &self,
        remote: RemoteModel,
        recipe: Recipe,
        vet: impl Fn(Forecast) -> F,
    ) -> Result<(Stored, Duration)> {
        let slots = self.slots_of_remote(&remote, &recipe);
        let staging = match self.claim_pack(slots, recipe.version(ONLY_VERSION)).await? {
            Claim::Stored(stored) => return Ok((stored, Duration::ZERO)),
            Claim::Vacant(staging) => staging,
        };
        layout::require_model(&remote.manifest.model, &remote.manifest.paths())?;
        let (manifest, download) = (remote.manifest.clone(), remote.slot(&self.cache, FILES));
        // A machine that is too small for error feedback comes here at every start, and must not hash the download.
        if recipe.rounding.has_feedback()
            && let Some(files) = remote.cached(&self.cache)
            && let Ok(design) = plan::check(&manifest.model, &files.path, &manifest.paths(), &recipe)
        {
            vet(Forecast::of_unpacked(&design, &recipe.rounding)).await?;
        }
        let look_ahead = |remote, folder| plan_ahead(remote, manifest, folder, staging.path(), &recipe, &vet);
        let Fetched { stored: Stored { path, manifest }, download_time, vetted } =
            remote.fetch(self, Check::Hashes, look_ahead).await?;
        let _reading = download.share();
        let plan = match vetted.flatten() {
            Some(plan) => plan,
            None => Plan::new(&manifest.model, &path, manifest.paths(), &recipe).await?,
        };
        vet(plan.forecast()).await?;
        blocking(move || {
            let written = plan.write(&path, staging.path())?;
            Ok((publish(staging, &recipe, &manifest.model, &manifest.revision, &written)?, download_time))
        })
        .await
    }
}

fn find_pack(slots: &[Slot], version: &str) -> Option<Stored> {
    slots.iter().find_map(|slot| slot.find(version, Check::Sizes))
}

/// Refuses a model whose weights, which `folder` does not have yet, could not be packed into `out`, or served.
async fn plan_ahead<F: Future<Output = Result<()>>>(
    remote: Arc<Remote>,
    manifest: Manifest,
    folder: PathBuf,
    out: &Path,
    recipe: &Recipe,
    vet: &impl Fn(Forecast) -> F,
) -> Result<Option<Plan>> {
    let (forecast, plan) = if layout::lone_gguf(&manifest.paths()).is_some() {
        (Forecast::of_unpacked(&preview::design(&remote, &manifest).await?, &recipe.rounding), None)
    } else {
        let plan = Plan::new(&manifest.model, &folder, manifest.paths(), recipe).await?;
        (plan.forecast(), Some(plan))
    };
    let disk = |path: &Path| path.metadata().ok().map(|found| found.dev());
    let download = if disk(&folder) == disk(out) { manifest.size() } else { 0 };
    require_space(out, download.saturating_add(forecast.weights + forecast.prompt))?;
    vet(forecast).await?;
    Ok(plan)
}

fn publish(
    staging: Staging,
    recipe: &Recipe,
    model: &str,
    revision: &str,
    files: &[String],
) -> Result<Stored> {
    let manifest =
        Manifest::describe(&recipe.name(model), &recipe.revision(revision), staging.path(), files)?;
    staging.publish(manifest)
}
