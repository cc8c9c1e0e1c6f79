//! The engine through its public API, on tiny random models, so that emulators can run it too.

mod adapters;
mod configs;
mod encoder_configs;
mod encoders;
mod families;
mod kv_precision;
mod mixers;
mod oracle;
mod packs;
mod requests;
mod same_bits;
mod screening;
mod sharing;
mod support;
