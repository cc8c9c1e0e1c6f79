//! Reads configurations. `language/` and `encoder/` have what sets each family apart.

mod activation;
mod config;
mod design;
mod encoder;
mod language;
mod layers;
mod rope;

use serde_json::Value;

pub(crate) use self::activation::Activation;
pub use self::config::{ConfigError, ModelConfig};
pub(crate) use self::config::{Folded, MAX_COUNT, shown};
pub use self::design::{Design, DesignError, Role};
pub use self::encoder::{EncoderConfig, Tiling};
pub(crate) use self::encoder::{HeadStep, OFFSET_BUCKETS, Pooling, Structure, offset_bucket};
pub(crate) use self::language::{FULL, Family, Module, SLIDING};
pub(crate) use self::layers::{Delta, Heads, Mixer};
pub(crate) use self::rope::Rope;

/// Gives each key that `config` omits the value of the first of `defaults` that has one.
fn fill_in(config: &mut serde_json::Map<String, Value>, defaults: [Value; 2]) {
    for (key, value) in defaults.iter().filter_map(Value::as_object).flatten() {
        config.entry(key).or_insert_with(|| value.clone());
    }
}
