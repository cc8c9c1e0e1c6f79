//! Which KV page holds what: the prefix cache, and the prefixes that a pack brings for it.

mod chain;
mod pages;
pub mod warm;

pub(crate) use self::chain::{HashChain, PrefixHash};
pub(crate) use self::pages::PagePool;
