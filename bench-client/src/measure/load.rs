//! Sends requests on schedule, and keeps a raw record of each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::backend::{Client, Failure, Reply, Requests};
use crate::dataset::Prompt;

/// Times count from the start of the schedule.
pub struct Record {
    pub due: Duration,
    pub sent: Duration,
    pub finished: Duration,
    pub reply: Result<Reply, Failure>,
}

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub requests: &'a Requests,
    pub prompts: &'a [Prompt],
    pub due: &'a [Duration],
    /// The most requests in flight.
    pub limit: Option<usize>,
}

impl Batch<'_> {
    /// Returns a record for each prompt, in order. Dropping the future cancels every request.
    pub async fn send(self, client: &Client, progress: &ProgressBar) -> Vec<Record> {
        let bodies: Vec<_> = self.prompts.iter().map(|prompt| self.requests.body(prompt)).collect();
        let shared = Arc::new((client.clone(), self.requests.clone(), progress.clone()));
        let slots = Arc::new(Semaphore::new(self.limit.unwrap_or(bodies.len())));
        let mut tasks = JoinSet::new();
        let start = Instant::now();
        for (index, (body, &due)) in bodies.into_iter().zip(self.due).enumerate() {
            if start.elapsed() < due {
                tokio::time::sleep_until((start + due).into()).await;
            }
            let slot = slots.clone().acquire_owned().await;
            let shared = shared.clone();
            tasks.spawn(async move {
                let (client, requests, progress) = &*shared;
                let (sent, reply) = client.exchange(requests, body).await;
                let record = Record { due, sent: sent - start, finished: start.elapsed(), reply };
                drop(slot);
                progress.inc(1);
                (index, record)
            });
        }
        let mut records = tasks.join_all().await;
        records.sort_by_key(|(index, _)| *index);
        records.into_iter().map(|(_, record)| record).collect()
    }
}
