//! The batches that have not ended. Off Lambda the server runs them itself, the oldest first.

use std::future::pending;
use std::time::Duration;

use futures_util::TryStreamExt;
use tealight_store::Place;

use super::{Batch, BatchStore, Runner};
use crate::request::{Error, ErrorKind, RequestContext};
use crate::tasks::batch::Worker;

/// Tries in a row that save no line, before a batch is given up. Together they take about ten minutes.
const ATTEMPTS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// After the queue itself could not be read or changed.
const STORE_PAUSE: Duration = Duration::from_secs(30);

impl BatchStore {
    pub(super) fn queue_entry(&self, id: &str) -> Place {
        self.queue().join(id)
    }

    /// A batch that still needs `input`.
    pub(super) async fn batch_reading(&self, input: &str) -> Result<Option<String>, Error> {
        let reads = |batch: &Batch| {
            batch.ended_at.is_none() && self.root.within(&batch.input) == self.root.within(input)
        };
        Ok(self.queued().await?.into_iter().find(reads).map(|batch| batch.id))
    }

    /// Never ends. `hire` loads the models, so it is called only when there is a batch.
    pub async fn run_queue<F>(&self, context: impl Fn() -> RequestContext, hire: impl Fn() -> F)
    where
        F: Future<Output = Result<Worker, Error>>,
    {
        let Runner::ThisServer(arrivals) = &self.runner else { return pending().await };
        loop {
            let oldest = async {
                for Batch { id, .. } in self.queued().await?.iter().rev() {
                    match self.see_through(id, &context(), &hire).await {
                        // A later release may have begun it, and can go on with it.
                        Err(error) if error.kind() == ErrorKind::Invalid => {
                            tracing::error!("the batch {id} is passed over: {error}");
                        }
                        outcome => return outcome.map(|()| true),
                    }
                }
                Ok(false)
            };
            match oldest.await {
                Ok(true) => {}
                Ok(false) => arrivals.notified().await,
                Err(error) => {
                    tracing::error!("cannot run the queue of batches: {error}");
                    tokio::time::timeout(STORE_PAUSE, arrivals.notified()).await.ok();
                }
            }
        }
    }

    async fn see_through<F>(&self, id: &str, cx: &RequestContext, hire: impl Fn() -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<Worker, Error>>,
    {
        let (mut failures, mut saved_lines) = (0, 0);
        loop {
            let batch = self.batch(id).await?;
            if batch.ended_at.is_some() {
                return self.close(id, batch.summary, None).await;
            }
            if batch.summary.tally.lines() > saved_lines {
                (failures, saved_lines) = (0, batch.summary.tally.lines());
            }
            tracing::info!("running the batch {id}");
            let run = async { self.job(id).await?.run(&hire().await?, cx, pending()).await };
            let error = match run.await {
                Ok(summary) => return self.close(id, summary.unwrap_or_default(), None).await,
                Err(error) => error,
            };
            failures += 1;
            if error.kind() == ErrorKind::Invalid || failures == ATTEMPTS {
                return self.fail(cx, id, error.to_string()).await;
            }
            tracing::warn!("the batch {id} will be tried again: {error}");
            tokio::time::sleep(FIRST_PAUSE * (1 << (failures - 1))).await;
        }
    }

    /// The newest first.
    async fn queued(&self) -> Result<Vec<Batch>, Error> {
        self.batch_shelf().records(self.queue().list().map_err(Error::from)).try_collect().await
    }

    fn queue(&self) -> Place {
        self.root.join("queue")
    }
}
