//! Adds to a pack the KV state of the ways in which its conversations start.

use std::path::Path;

use tealight_engine::{Compute, EngineOptions, KvPrecision, bake_prefixes};
use tealight_prompt::{Chat, Prompter};

use super::plan::{open_model, write_file};
use crate::error::{Result, StoreError};
use crate::manifest::layout::{PROMPT_PACK, WARM_PACK};

pub fn bake(model: &str, pack: &Path, openings: &[Chat], kv_precision: Option<KvPrecision>) -> Result<()> {
    let prompter =
        Prompter::open(&pack.join(PROMPT_PACK)).map_err(|error| StoreError::unusable(model, error))?;
    let tokenize = |(number, opening): (usize, &Chat)| {
        let unusable = |error| StoreError::unusable(model, format!("entry {number} of --warm: {error}"));
        prompter.prefix(opening).map_err(unusable)
    };
    let prefixes = (1..).zip(openings).map(tokenize).collect::<Result<Vec<_>>>()?;
    if openings.iter().any(|opening| prompter.reads_clock(opening)) {
        tracing::warn!(
            "the chat template prints the date, so --warm helps only until that changes; \
             pack each day, or put a fixed date in place of strftime_now in the template"
        );
    }
    let (weights, EngineOptions { threads, instruction_set, .. }) =
        (open_model(pack)?, EngineOptions::default());
    write_file(model, &pack.join(WARM_PACK), |file| {
        let kv_precision = kv_precision.unwrap_or(weights.kv_precision());
        let weights = weights.with_kv_precision(kv_precision, &Compute::new(instruction_set, threads)?)?;
        bake_prefixes(weights, &prefixes, threads, file)
    })
}
