//! The registry of models. Each is loaded when it is first needed, onto one compute pool and one memory budget.

mod encoder;
mod given;
mod language;
mod lazy;
mod options;
mod resources;
mod roles;
mod sight;
mod slot;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::ensure;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tealight_engine::{Design, Role};
use tealight_store::{Forecast, Source};

pub use self::encoder::TextEncoder;
pub use self::given::{Choice, Given};
pub use self::language::{LanguageModel, USUAL_CONTEXT, kv_bytes};
pub use self::options::ModelOptions;
use self::resources::Resources;
pub use self::roles::naming;
pub use self::sight::{ImageKey, Sight};
pub use self::slot::{Identity, Lease, Status};
use self::slot::{Load, Slot};
use crate::lambda::Function;
use crate::memory::{Budget, Footprint};
use crate::request::{Error, RequestContext};

const NOTHING_TO_SERVE: &str =
    "with --model none, name a model with --embedding-model, --rerank-model or --classify-model";

pub struct Registry {
    resources: Arc<Resources>,
    language: Option<Arc<Slot<LanguageModel>>>,
    encoders: Vec<Arc<Slot<TextEncoder>>>,
    /// A language model that a request brought with it.
    guest: Mutex<Option<Arc<Slot<LanguageModel>>>>,
    /// Held while a guest is chosen and loaded.
    guest_door: tokio::sync::Mutex<()>,
}

/// A model that clients can ask for.
pub struct Served {
    pub name: String,
    role: Role,
    /// Known once it is loaded.
    pub context: Option<usize>,
}

impl Served {
    async fn of(slot: &Slot<impl Load>, cx: &RequestContext, context: Option<usize>) -> Result<Self, Error> {
        Ok(Self { name: slot.in_time(cx, slot.name()).await?.into(), role: slot.role(), context })
    }
}

impl Registry {
    pub fn new(options: ModelOptions, function: Option<&Function>) -> Self {
        let resources = Arc::new(Resources::new(options, function));
        let (language, mut name) =
            (resources.options.language(), resources.options.served_model_name.clone());
        Self {
            // The name goes to the first model.
            language: language.map(|source| Slot::new(Role::Language, source, name.take(), &resources)),
            encoders: (resources.options.encoders())
                .map(|(role, source)| Slot::new(role, source.clone(), name.take(), &resources))
                .collect(),
            guest: Mutex::default(),
            guest_door: tokio::sync::Mutex::default(),
            resources,
        }
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.resources.budget
    }

    /// Refuses what plainly cannot work, so that a mistake shows at start. It loads nothing.
    ///
    /// Unless `needs_own`, requests bring their models, and the language model is left alone.
    pub async fn check(&self, needs_own: bool) -> anyhow::Result<()> {
        match &self.language {
            Some(slot) if needs_own => slot.check().await?,
            Some(_) => {}
            None => {
                ensure!(
                    self.resources.options.adapter.is_none(),
                    "--adapter needs a language model, and there is none"
                );
                ensure!(!(needs_own && self.encoders.is_empty()), "{NOTHING_TO_SERVE}");
            }
        }
        try_join_all(self.encoders.iter().map(|slot| slot.check())).await?;
        self.resources.kv_bytes().map(drop)
    }

    /// The language model comes last, since its KV cache takes what the others leave.
    pub async fn preload(&self) -> Result<(), Error> {
        self.resources.preloads.store(true, Relaxed);
        for slot in &self.encoders {
            slot.get().await?;
        }
        if let Some(slot) = &self.language {
            slot.get().await?;
        }
        Ok(())
    }

    /// Loads every model.
    pub async fn identities(&self) -> Result<Vec<Identity>, Error> {
        let mut identities = Vec::new();
        if let Some(slot) = &self.language {
            identities.push(slot.identity().await?);
        }
        for slot in &self.encoders {
            identities.push(slot.identity().await?);
        }
        Ok(identities)
    }

    pub fn is_loaded(&self) -> bool {
        self.language.iter().all(|slot| slot.ready().is_some())
            && self.encoders.iter().all(|slot| slot.ready().is_some())
    }

    /// Fails from a failed load until one succeeds.
    pub fn health(&self) -> Result<(), Error> {
        // Each is asked, since that also retries its load.
        let each = self.language.iter().map(Slot::health).chain(self.encoders.iter().map(Slot::health));
        Vec::from_iter(each).into_iter().collect()
    }

    /// The language model, for a request that names it or names none.
    pub async fn language(
        &self,
        cx: &RequestContext,
        asked: Option<&str>,
    ) -> Result<Lease<LanguageModel>, Error> {
        let slot =
            self.language.as_ref().ok_or_else(|| Error::invalid("model", roles::absence(Role::Language)))?;
        slot.in_time(cx, slot.get_named(asked)).await
    }

    pub async fn encoder(
        &self,
        role: Role,
        cx: &RequestContext,
        asked: Option<&str>,
    ) -> Result<Lease<TextEncoder>, Error> {
        let slot = self.encoders.iter().find(|slot| slot.role() == role);
        let slot = slot.ok_or_else(|| Error::invalid("model", roles::absence(role)))?;
        slot.in_time(cx, slot.get_named(asked)).await
    }

    /// The first guest that loads is kept for good; one that failed makes way for the next request's.
    pub async fn guest(
        &self,
        cx: &RequestContext,
        name: &str,
        source: Source,
    ) -> Result<Lease<LanguageModel>, Error> {
        let _door = cx.before_deadline(async { Ok(self.guest_door.lock().await) }).await?;
        let slot = {
            let mut guest = self.guest.lock();
            guest.take_if(|slot| slot.ready().is_none() && *slot.source() != source);
            guest
                .get_or_insert_with(|| Slot::new(Role::Language, source, Some(name.into()), &self.resources))
                .clone()
        };
        match slot.name().await? {
            held if held == name => slot.in_time(cx, slot.get()).await,
            held => {
                let cause = format!("This instance holds the model {held:?}. Start a new one for another.");
                Err(Error::invalid("model_id", cause))
            }
        }
    }

    /// The language model, and then the others. It loads nothing.
    pub async fn served(&self, cx: &RequestContext) -> Result<Vec<Served>, Error> {
        let mut served = Vec::new();
        if let Some(slot) = &self.language {
            let context = slot.ready().map(|loaded| loaded.model.engine.max_model_len());
            served.push(Served::of(slot, cx, context).await?);
        }
        for slot in &self.encoders {
            let context = slot.ready().map(|loaded| loaded.model.config().max_tokens);
            served.push(Served::of(slot, cx, context).await?);
        }
        Ok(served)
    }

    /// The model of that name, or else the first that answers to it.
    pub async fn find(&self, cx: &RequestContext, name: &str) -> Result<Served, Error> {
        let mut served = self.served(cx).await?;
        let not_found = Error::model_not_found(name, served.first().map_or("none", |model| &model.name));
        let by_alias = || served.iter().position(|model| self.resources.options.is_alias(model.role, name));
        let place = served.iter().position(|model| model.name == name).or_else(by_alias);
        Ok(served.swap_remove(place.ok_or(not_found)?))
    }

    /// Of every model, without a load or the network.
    pub fn statuses(&self) -> Vec<Status> {
        let (guest, encoders) = (self.guest.lock().as_deref().map(Slot::status), self.encoders.iter());
        self.language
            .as_deref()
            .map(Slot::status)
            .into_iter()
            .chain(encoders.map(|slot| slot.status()))
            .chain(guest)
            .collect()
    }
}

/// All that a model takes while it serves, but for a KV cache.
pub fn footprint(forecast: &Forecast) -> Footprint {
    match &forecast.design {
        Some(Design::Encoder(_)) => encoder::footprint(forecast),
        _ => language::footprint(forecast),
    }
}
