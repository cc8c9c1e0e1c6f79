//! Tests on small tokenizers and templates that are made here.

mod collection;
mod conversations;
pub(super) mod fixtures;
mod gguf;
mod grammars;
mod habits;
mod notations;
mod readers;
mod replies;
mod schemas;
mod sources;
mod templates;
mod tokenizers;
mod validity;
mod walk;

use proptest::test_runner::{Config, RngSeed};

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
