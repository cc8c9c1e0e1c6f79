//! What is done to a model's files to make its pack, and so what tells one of its packs from another.

use tealight_engine::{Design, Rounding, WeightPrecision, Weights};

use crate::error::Result;
use crate::manifest::hash;
use crate::sources::adapter::Adapter;

#[derive(Clone)]
pub struct Recipe {
    pub rounding: Rounding,
    pub adapter: Option<Adapter>,
}

impl Recipe {
    pub fn new(precision: Option<WeightPrecision>, adapter: Option<Adapter>, feedback: bool) -> Self {
        let mut rounding = Rounding::new(precision.unwrap_or_default());
        rounding.feedback &= feedback;
        Self { rounding, adapter }
    }

    pub fn is_hurried(&self) -> bool {
        self.rounding.precision.is_below_8_bits() && !self.rounding.has_feedback()
    }

    /// Gives `work` the model that is to be packed.
    pub fn apply<T>(
        &self,
        design: &Design,
        base: &dyn Weights,
        work: impl FnOnce(&Design, &dyn Weights) -> Result<T>,
    ) -> Result<T> {
        let Some(adapter) = &self.adapter else { return work(design, base) };
        let merged = adapter.merge(design, base)?;
        let outcome = work(&Design::Language(merged.config().clone()), &merged);
        adapter.require_unchanged().and(outcome)
    }

    /// The kinds of cache slot whose packs will do, the best first and its own last. They have the formats'
    /// versions, so that different builds can share a cache.
    pub fn kinds(&self) -> Vec<String> {
        let (weights, prompt) = (tealight_engine::PACK_VERSION, tealight_prompt::PACK_VERSION);
        let adapter = self.adapter.as_ref().map(|adapter| format!("-{}", adapter.id)).unwrap_or_default();
        let kind = |haste| format!("{}{haste}-v{weights}.{prompt}{adapter}", self.rounding.precision);
        if self.is_hurried() { vec![kind(""), kind("-hurried")] } else { vec![kind("")] }
    }

    /// The version within that slot, given that of the model's files.
    pub fn version(&self, base: &str) -> String {
        let with_adapter = |adapter: &Adapter| hash::short([format!("{base} {}", adapter.version)]);
        self.adapter.as_ref().map_or(base.into(), with_adapter)
    }

    /// A fine-tuned model goes by its adapter's name.
    pub fn name(&self, base: &str) -> String {
        self.adapter.as_ref().map_or(base, |adapter| &adapter.name).into()
    }

    pub fn revision(&self, base: &str) -> String {
        self.adapter.as_ref().map_or(base, |adapter| adapter.folder.revision()).into()
    }
}
