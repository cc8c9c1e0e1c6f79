//! Batches. A record is written when one is created and again when it has ended. In between, its job's files tell
//! how it stands, so no two writers ever race for one file.

use std::collections::BTreeMap;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tealight_store::Place;

use super::ids::{self, Shelf};
use super::{BatchStore, Runner, StoredFile};
use crate::request::{Error, ErrorKind, RequestContext};
use crate::tasks::batch::{Job, Summary, record};

#[derive(Clone, Deserialize, Serialize)]
pub struct Submission {
    /// An uploaded file's id, or the name of anything else in the store.
    pub input_file_id: String,
    pub endpoint: String,
    pub metadata: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Batch {
    pub id: String,
    pub created_at: i64,
    pub submission: Submission,
    /// Within the store.
    pub(super) input: String,
    pub started_at: Option<i64>,
    pub cancelling_at: Option<i64>,
    pub summary: Summary,
    pub ended_at: Option<i64>,
    pub failure: Option<String>,
    pub output_file_id: Option<String>,
    pub error_file_id: Option<String>,
}

impl BatchStore {
    pub(super) fn batch_shelf(&self) -> Shelf {
        Shelf { folder: self.root.join("batches"), kind: "batch" }
    }

    pub async fn create(&self, submission: Submission) -> Result<Batch, Error> {
        if let Runner::Nobody = self.runner {
            let cause = "This function cannot run a batch between requests. Give it --batch-state-machine.";
            return Err(Error::invalid("endpoint", cause));
        }
        let batch = Batch {
            id: ids::new("batch_"),
            created_at: record::now(),
            input: self.input_named(&submission.input_file_id).await?,
            submission,
            started_at: None,
            cancelling_at: None,
            summary: Summary::default(),
            ended_at: None,
            failure: None,
            output_file_id: None,
            error_file_id: None,
        };
        self.queue_entry(&batch.id).put("\n".into()).await?;
        self.batch_shelf().place(&batch.id).put(record::encode(&batch)).await?;
        if let Err(error) = self.start(&batch.id, &batch.id).await {
            // The caller will try again, and must not find a batch that nothing runs.
            self.batch_shelf().place(&batch.id).remove().await?;
            self.queue_entry(&batch.id).remove().await?;
            return Err(error);
        }
        Ok(batch)
    }

    pub async fn batch(&self, id: &str) -> Result<Batch, Error> {
        self.refreshed(self.batch_shelf().get(id).await?).await
    }

    /// Up to `count`, the newest first. One whose job cannot be understood is listed as it was created.
    pub async fn batches(&self, after: Option<&str>, count: usize) -> Result<Vec<Batch>, Error> {
        let shelf = self.batch_shelf();
        let listed = |batch: Batch| async move {
            match self.refreshed(batch.clone()).await {
                Err(error) if error.kind() == ErrorKind::Invalid => Ok(batch),
                refreshed => refreshed,
            }
        };
        shelf.records(shelf.ids(after)).take(count).and_then(listed).try_collect().await
    }

    pub async fn cancel(&self, id: &str) -> Result<Batch, Error> {
        let batch: Batch = self.batch_shelf().get(id).await?;
        match (batch.ended_at, batch.cancelling_at) {
            (Some(_), Some(_)) => return Ok(batch),
            (Some(_), None) => return Err(Error::invalid("batch_id", "The batch has already ended.")),
            (None, _) => {}
        }
        let job = self.job_of(&batch);
        job.cancel().await?;
        if job.saved_plan().await?.is_none() {
            // A worker looks for the cancellation after the plan, so none will answer a line.
            self.close(id, Summary::default(), None).await?;
        } else if !self.start(id, id).await? {
            // Its execution was stopped by hand, so another must finish it.
            self.start(id, &format!("{id}-cancel")).await?;
        }
        self.batch(id).await
    }

    pub async fn job(&self, id: &str) -> Result<Job, Error> {
        let batch: Batch = self.batch_shelf().get(id).await?;
        Ok(Job { input: self.place("input_file_id", &batch.input)?, ..self.job_of(&batch) })
    }

    /// Records a batch's end, and makes files of its results. A second call changes nothing.
    pub async fn close(&self, id: &str, summary: Summary, failure: Option<String>) -> Result<(), Error> {
        let batch = self.batch(id).await?;
        if batch.ended_at.is_none() {
            let job = self.job_of(&batch);
            let (output_file_id, error_file_id) = (
                self.publish(id, "output", &job.output()).await?,
                self.publish(id, "errors", &job.errors()).await?,
            );
            let ended = Batch {
                summary,
                failure,
                output_file_id,
                error_file_id,
                ended_at: Some(record::now()),
                ..batch
            };
            self.batch_shelf().place(id).put(record::encode(&ended)).await?;
        }
        Ok(self.queue_entry(id).remove().await?)
    }

    /// Ends a batch that cannot go on, with the answers that it has if half of the time left can join them.
    /// The first cause stands, and a cancellation is one.
    pub async fn fail(&self, cx: &RequestContext, id: &str, cause: String) -> Result<(), Error> {
        let batch = self.batch(id).await?;
        if batch.ended_at.is_some() {
            return Ok(());
        }
        tracing::error!("the batch {id} failed: {cause:?}");
        let (job, time_left) = (self.job_of(&batch), cx.deadline.saturating_duration_since(Instant::now()));
        let summary = tokio::time::timeout(time_left / 2, job.cut_short(cx)).await.ok().and_then(Result::ok);
        let nothing = Summary { requests: batch.summary.requests, ..Summary::default() };
        // Callers know files by their names within the store.
        let cause = cause.replace(&format!("{}/", self.root.to_string().trim_end_matches('/')), "");
        self.close(id, summary.unwrap_or(nothing), batch.cancelling_at.is_none().then_some(cause)).await
    }

    async fn input_named(&self, name: &str) -> Result<String, Error> {
        let uploaded: Option<StoredFile> = self.file_shelf().find(name).await?;
        let input = uploaded.map_or(name.into(), |file| file.content);
        if self.place("input_file_id", &input)?.size().await?.is_none() {
            let cause = format!("There is no file `{name}`, either uploaded or in the batch store.");
            return Err(Error::invalid("input_file_id", cause));
        }
        Ok(input)
    }

    /// Gives false if an execution of this name has come and gone.
    async fn start(&self, id: &str, execution: &str) -> Result<bool, Error> {
        match &self.runner {
            Runner::StateMachine(machine) => {
                return Ok(machine.start(execution, &json!({"batch": id})).await?);
            }
            Runner::ThisServer(arrivals) => arrivals.notify_one(),
            Runner::Nobody => {}
        }
        Ok(true)
    }

    /// Its input has not been checked again, and must not be read.
    fn job_of(&self, batch: &Batch) -> Job {
        let (input, out) = (self.root.join(&batch.input), self.root.join(&job_folder(&batch.id)));
        Job { input, out, folder: self.root.clone(), endpoint: Some(batch.submission.endpoint.clone()) }
    }

    async fn refreshed(&self, mut batch: Batch) -> Result<Batch, Error> {
        if batch.ended_at.is_some() {
            return Ok(batch);
        }
        let job = self.job_of(&batch);
        let (plan, cancellation, mut tally) =
            tokio::try_join!(job.saved_plan(), job.cancellation(), job.counts_so_far())?;
        batch.cancelling_at = cancellation.map(|cancellation| cancellation.at);
        if let Some(plan) = plan {
            tally.failed = tally.failed.min(plan.requests);
            tally.completed = tally.completed.min(plan.requests - tally.failed);
            // The parts go once there is a summary, so that is read after them.
            batch.summary = job.summary().await?.unwrap_or(Summary { requests: plan.requests, tally });
            batch.started_at = Some(plan.started_at);
        }
        Ok(batch)
    }

    /// An empty result gets no file.
    async fn publish(&self, batch: &str, name: &str, result: &Place) -> Result<Option<String>, Error> {
        let Some(bytes) = result.size().await?.filter(|&bytes| bytes > 0) else { return Ok(None) };
        let file = StoredFile {
            id: format!("{}-{name}", batch.replace("batch_", "file-")),
            filename: format!("{batch}_{name}.jsonl"),
            purpose: "batch_output".into(),
            bytes,
            created_at: record::now(),
            content: format!("{}/{name}.jsonl", job_folder(batch)),
        };
        self.add_file(&file).await?;
        Ok(Some(file.id))
    }
}

fn job_folder(batch: &str) -> String {
    format!("jobs/{batch}")
}
