//! The files and batches of OpenAI's Batch API. All of their state is in one place, so any instance can answer for any.

mod batches;
mod files;
mod ids;
mod queue;

use clap::Args;
use tealight_store::{Place, StateMachine};
use tokio::sync::Notify;

pub use self::batches::{Batch, Submission};
pub use self::files::{Order, StoredFile};
use crate::request::Error;

#[derive(Args)]
#[command(next_help_heading = "Batches")]
pub struct BatchOptions {
    /// Turn on /v1/files and /v1/batches, and keep them in this folder or s3://bucket/prefix
    #[arg(long, env = "TEALIGHT_BATCH_STORE", value_name = "PLACE")]
    pub batch_store: Option<Place>,
    /// The Step Functions state machine that runs batches [default: this server runs them, unless it is on Lambda]
    #[arg(long, env = "TEALIGHT_BATCH_STATE_MACHINE", value_name = "ARN", requires = "batch_store")]
    pub batch_state_machine: Option<StateMachine>,
    /// Take that state machine's steps at POST /batch-steps
    #[arg(long, env = "TEALIGHT_BATCH_WORKER")]
    pub batch_worker: bool,
}

pub struct BatchStore {
    root: Place,
    runner: Runner,
}

enum Runner {
    /// It is told when the queue has a new batch.
    ThisServer(Notify),
    StateMachine(StateMachine),
    /// A function is frozen between requests.
    Nobody,
}

impl BatchStore {
    pub fn new(options: &BatchOptions, is_on_lambda: bool) -> Option<Self> {
        let runner = match options.batch_state_machine.clone() {
            Some(machine) => Runner::StateMachine(machine),
            None if is_on_lambda || options.batch_worker => Runner::Nobody,
            None => Runner::ThisServer(Notify::new()),
        };
        Some(Self { root: options.batch_store.clone()?, runner })
    }

    pub fn root(&self) -> &Place {
        &self.root
    }

    /// What a caller names in `field`. Nothing outside the store can be named.
    pub fn place(&self, field: &str, name: &str) -> Result<Place, Error> {
        let outside =
            || Error::invalid(field, format!("`{field}` must name something inside the batch store."));
        self.root.within(name).ok_or_else(outside)
    }
}
