//! The server's settings. Each flag is also a variable, since Lambda is configured by environment.

use clap::Args;
use tracing::level_filters::LevelFilter;

use crate::http::HttpOptions;
use crate::models::ModelOptions;
use crate::tasks::batch::BatchOptions;

#[derive(Args)]
pub struct ServeOptions {
    #[command(flatten)]
    pub models: ModelOptions,
    #[command(flatten)]
    pub http: HttpOptions,
    /// Load the model at start, not on the first request; /health is 503 until then
    #[arg(long, env = "TEALIGHT_PRELOAD", help_heading = "Model")]
    pub preload: bool,

    /// Answer SeBS benchmark events at POST /events
    #[arg(long, env = "TEALIGHT_SEBS", help_heading = "Server")]
    pub sebs: bool,
    /// off, error, warn, info or debug
    #[arg(long, env = "TEALIGHT_LOG_LEVEL", value_name = "LEVEL", help_heading = "Server")]
    #[arg(default_value = "info")]
    pub log_level: LevelFilter,
    #[command(flatten)]
    pub batches: BatchOptions,
}
