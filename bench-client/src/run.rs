//! What a plan hands to the engines, the measurements and the reports.

use serde_json::{Map, Value};

use crate::dataset::Variant;
use crate::workload::{Flags, Kind, Params, ServerSettings};

/// One measurement, and one result file.
#[derive(Clone, Debug)]
pub struct Run {
    pub name: String,
    pub test: String,
    /// The engine's name in results.
    pub engine: String,
    pub kind: Kind,
    pub params: Params,
    /// The flags that `params` was read from.
    pub flags: Flags,
    pub server: ServerSettings,
    /// Each key that the user overrode, with the workload's value and the one used.
    pub overrides: Map<String, Value>,
    pub variant: Variant,
}
