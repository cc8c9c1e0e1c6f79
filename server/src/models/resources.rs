//! What a model is loaded with: what all models share, and its own part of the store and of the budget.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tealight_engine::{Compute, InstructionSet, Role, WeightPrecision};
use tealight_store::{Source, Store};
use tokio::sync::OnceCell;

use super::ModelOptions;
use crate::lambda::Function;
use crate::memory::{Budget, Footprint, ModelShare, Size};

/// When mapped weights are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    AtLoad,
    /// In the background, while the first request runs.
    Ahead,
    /// They do not all fit, so reading some early would only push others out.
    OnDemand,
}

/// What all models share.
pub struct Resources {
    pub options: Arc<ModelOptions>,
    pub budget: Arc<Budget>,
    pub preloads: AtomicBool,
    is_on_lambda: bool,
    compute: OnceCell<Compute>,
    /// The largest memory size that a warning has advised.
    advised_mb: AtomicU64,
}

impl Resources {
    pub fn new(options: ModelOptions, function: Option<&Function>) -> Self {
        Self {
            options: Arc::new(options),
            budget: Budget::new(Size::of_process(function)),
            preloads: AtomicBool::default(),
            is_on_lambda: function.is_some(),
            compute: OnceCell::new(),
            advised_mb: AtomicU64::default(),
        }
    }

    pub fn instruction_set(&self) -> InstructionSet {
        self.options.kernels.unwrap_or_else(InstructionSet::fastest)
    }

    /// The first model to load starts the threads.
    pub async fn compute(&self) -> io::Result<Compute> {
        let start = async || Compute::new(self.instruction_set(), self.options.threads());
        self.compute.get_or_try_init(start).await.cloned()
    }

    pub fn kv_bytes(&self) -> anyhow::Result<u64> {
        self.budget.kv_bytes(self.options.kv_cache_mb.map(NonZeroUsize::get))
    }

    pub fn reading(&self) -> Reading {
        match self.budget.wanted_mb(0) {
            Some(_) => Reading::OnDemand,
            None if self.preloads.load(Relaxed) => Reading::AtLoad,
            None => Reading::Ahead,
        }
    }
}

/// What one model has to itself, from before its first load.
pub struct Site {
    pub role: Role,
    pub source: Source,
    pub store: Store,
    pub resources: Arc<Resources>,
    memory: Mutex<Option<ModelShare>>,
}

impl Site {
    pub fn new(role: Role, source: Source, resources: &Arc<Resources>) -> Self {
        let store = Store::new(resources.options.cache_dir.clone(), resources.is_on_lambda);
        Self { role, source, store, resources: resources.clone(), memory: Mutex::default() }
    }

    /// An encoder has nothing below 8 bits, so it takes that as if no precision were asked for.
    pub fn precision(&self) -> Option<WeightPrecision> {
        self.resources
            .options
            .precision
            .filter(|&asked| self.role == Role::Language || !asked.is_below_8_bits())
    }

    /// Sets the model's memory aside as soon as its size is known, so that the other models are judged beside it.
    /// This takes the place of any earlier claim. A warning advises a size that holds `kv_bytes` too.
    pub async fn claim(&self, footprint: Footprint, kv_bytes: u64) -> anyhow::Result<()> {
        let Resources { budget, advised_mb, .. } = &*self.resources;
        drop(self.memory.lock().take());
        budget.check(footprint)?;
        let share = budget.add_model(footprint).await;
        *self.memory.lock() = Some(share);
        if let Some(mb) = budget.wanted_mb(kv_bytes).filter(|&mb| advised_mb.fetch_max(mb, Relaxed) < mb) {
            tracing::warn!(
                "the weights cannot stay resident, so answers may be very slow; allow {mb} MB of memory"
            );
        }
        Ok(())
    }
}
