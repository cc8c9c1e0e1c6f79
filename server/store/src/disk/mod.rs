//! Writing to the local disk: the cache, and what keeps that quick and safe.

pub mod blocks;
pub mod cache;
pub mod inventory;
pub mod local;
pub mod task;
