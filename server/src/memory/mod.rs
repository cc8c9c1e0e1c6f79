//! The one memory budget. Models and requests draw on it, and the KV caches get what they leave.

mod machine;
mod reservation;
mod size;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use anyhow::ensure;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tealight_engine::Engine;
use tokio::sync::Notify;

pub use self::reservation::{BATCH_JOB_BYTES, Loan, Need, Reservation, Shortage};
pub use self::size::{Footprint, MB, Size};

/// The part of the server's own share that requests use up before a KV cache gives way.
const REQUEST_ALLOWANCE: u64 = 24 * MB;

pub struct Budget {
    size: Size,
    ledger: Mutex<Ledger>,
    given_back: Notify,
}

#[derive(Default)]
struct Ledger {
    models: Footprint,
    requests: u64,
    /// The part of `requests` that is large inputs.
    large_inputs: u64,
    /// The part of `requests` that is batches' lines.
    background: u64,
    /// How many requests have a longest sequence of each size, in bytes of KV.
    sequences: BTreeMap<u64, usize>,
    caches: Vec<Weak<Engine>>,
}

/// A model's part of the budget. Dropping it gives the memory back.
pub struct ModelShare {
    budget: Arc<Budget>,
    footprint: Footprint,
}

impl Budget {
    pub fn new(size: Size) -> Arc<Self> {
        Arc::new(Self { size, ledger: Mutex::default(), given_back: Notify::new() })
    }

    /// Refuses a model that must be held whole, if it does not fit beside what the others must hold.
    pub fn check(&self, model: Footprint) -> anyhow::Result<()> {
        let all = self.with(model);
        ensure!(
            self.size.holds(all),
            "too little memory: the model takes {} MB, so the server needs {} MB, and has {}; allow more memory, \
             or choose a smaller model",
            model.allocated.saturating_add(model.mapped).div_ceil(MB),
            self.size.needed(all).div_ceil(MB),
            self.size.bytes / MB
        );
        Ok(())
    }

    /// Returns once the requests in progress and the KV caches have made room.
    pub async fn add_model(self: &Arc<Self>, footprint: Footprint) -> ModelShare {
        let share = ModelShare { budget: self.clone(), footprint };
        {
            let models = &mut self.ledger.lock().models;
            models.mapped += footprint.mapped;
            models.allocated += footprint.allocated;
        }
        self.make_room().await;
        share
    }

    /// Only requests with sequences are waited for, since the others may be waiting for the model.
    async fn make_room(&self) {
        loop {
            let given_back = self.given_back.notified();
            let (caches_shrunk, is_overdrawn) = {
                let ledger = self.ledger.lock();
                let longest = ledger.longest_sequence();
                (self.limit_caches(&ledger), longest > 0 && ledger.requests + longest > self.room(&ledger))
            };
            if !is_overdrawn {
                return caches_shrunk.await;
            }
            given_back.await;
        }
    }

    /// If the models cannot stay resident: the memory, in MB, that would hold them beside `kv_bytes`.
    pub fn wanted_mb(&self, kv_bytes: u64) -> Option<u64> {
        let models = self.ledger.lock().models;
        (self.size.needed(models) > self.size.bytes).then(|| models.resident_mb(kv_bytes))
    }

    /// The most that a new KV cache may take.
    pub fn kv_bytes(&self, asked_mb: Option<usize>) -> anyhow::Result<u64> {
        self.size.kv_bytes(asked_mb, self.ledger.lock().models)
    }

    /// From now on the engine's KV cache shrinks and grows with what is left.
    pub fn add_cache(&self, engine: &Arc<Engine>, kv_bytes: u64) {
        let mut ledger = self.ledger.lock();
        if kv_bytes + MB > self.size.spare(ledger.models) / 2 {
            tealight_kernels::return_large_blocks_at_once();
        }
        ledger.caches.retain(|cache| cache.strong_count() > 0);
        ledger.caches.push(Arc::downgrade(engine));
        drop(self.limit_caches(&ledger));
    }

    fn with(&self, model: Footprint) -> Footprint {
        let others = self.ledger.lock().models;
        Footprint { mapped: others.mapped + model.mapped, allocated: others.allocated + model.allocated }
    }

    /// What requests and KV caches share. Until a model is loaded, most of the memory is kept for it.
    fn room(&self, ledger: &Ledger) -> u64 {
        let (spare, has_model) = (self.size.spare(ledger.models), ledger.models != Footprint::default());
        if has_model { spare } else { spare / 4 }.saturating_add(REQUEST_ALLOWANCE)
    }

    /// The limits hold from the call on. The future ends when the caches are within them.
    fn limit_caches(&self, ledger: &Ledger) -> impl Future<Output = ()> + use<> {
        let each = self.room(ledger).saturating_sub(ledger.requests) / ledger.caches.len().max(1) as u64;
        let engines = ledger.caches.iter().filter_map(Weak::upgrade);
        let freed = join_all(engines.map(|engine| engine.limit_kv(each as usize)).collect::<Vec<_>>());
        async { drop(freed.await) }
    }
}

impl Drop for ModelShare {
    fn drop(&mut self) {
        let mut ledger = self.budget.ledger.lock();
        ledger.models.mapped -= self.footprint.mapped;
        ledger.models.allocated -= self.footprint.allocated;
        drop(self.budget.limit_caches(&ledger));
    }
}
