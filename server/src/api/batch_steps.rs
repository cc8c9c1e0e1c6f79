//! POST /batch-steps: one step of a job, for the state machine in deploy/batch.asl.json.

use std::sync::Arc;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{App, batch_lines};
use crate::http::body::Json;
use crate::request::{Error, RequestContext};
use crate::tasks::batch::{BatchStore, Job, Range, Shift, job_error};

#[derive(Deserialize)]
#[serde(tag = "step", rename_all = "lowercase")]
pub enum Step {
    Plan { job: Named, range_lines: Option<u64> },
    Work { job: Named, range: Range, width: Option<usize> },
    Finish { job: Named },
    Fail { job: Named, cause: Value },
}

/// An execution's input.
#[derive(Deserialize, Serialize)]
pub struct Named {
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    out: Option<String>,
}

/// Take one step of a batch
#[utoipa::path(post, path = "/batch-steps", operation_id = "take_batch_step", request_body = Object,
    responses((status = 200, description = "What the state machine needs for the next step", body = Object)))]
pub async fn take(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    Json(step): Json<Step>,
) -> Result<axum::Json<Value>, Error> {
    // The adapter may fail the invocation without passing the cause on.
    cx.in_time(step.take(&app, &cx)).await.inspect_err(|error| tracing::warn!("{error}")).map(axum::Json)
}

impl Step {
    async fn take(self, app: &Arc<App>, cx: &RequestContext) -> Result<Value, Error> {
        let store = app.batch_store();
        match self {
            Self::Plan { job, range_lines } => {
                let job = job.open(store).await?;
                let plan = job.plan(&batch_lines::worker(app).await?, cx, range_lines).await?;
                let (requests, ranges) = plan.map_or((0, 0), |plan| (plan.requests, plan.ranges));
                let list = job.range_list();
                let (bucket, key) = list.bucket_and_key().unzip();
                Ok(json!({"bucket": bucket, "key": key, "requests": requests, "ranges": ranges}))
            }
            Self::Work { job, range, width } => {
                let (worker, mut shift) = (batch_lines::worker(app).await?, Shift::of_width(width));
                let done = job.open(store).await?.work_on(&worker, cx, range.clone(), &mut shift).await?;
                let (completed, failed) = (shift.tally.completed, shift.tally.failed);
                Ok(json!({
                    "step": "work", "job": job, "range": range, "width": shift.width,
                    "done": done, "completed": completed, "failed": failed,
                }))
            }
            Self::Finish { job } => {
                let summary = job.open(store).await?.finish(cx).await?;
                if let Some(id) = &job.batch {
                    store.close(id, summary, None).await?;
                }
                Ok(json!(summary))
            }
            Self::Fail { job, cause } => {
                let mut cause = job_error(in_words(&cause)).to_string();
                // Any other job keeps its parts, for a later execution to go on from.
                if let Some(id) = &job.batch {
                    store.fail(cx, id, cause.clone()).await?;
                    cause = store.batch(id).await?.failure.unwrap_or(cause);
                }
                Ok(json!({"cause": cause}))
            }
        }
    }
}

/// A cause is a step's own error, or what Step Functions caught, which may hold Lambda's error as JSON.
fn in_words(cause: &Value) -> String {
    let text = ["message", "errorMessage", "Cause", "Error"].iter().find_map(|&key| cause[key].as_str());
    match text.map(|text| (text, serde_json::from_str(text))) {
        Some((_, Ok(inner @ Value::Object(_)))) => in_words(&inner),
        Some((text, _)) => text.into(),
        None => cause.to_string(),
    }
}

impl Named {
    async fn open(&self, store: &BatchStore) -> Result<Job, Error> {
        match self {
            Self { batch: Some(id), input: None, out: None } => store.job(id).await,
            Self { batch: None, input: Some(input), out: Some(out) } => {
                let out = store.place("out", out.trim_end_matches('/'))?;
                Ok(Job {
                    input: store.place("input", input)?,
                    out,
                    folder: store.root().clone(),
                    endpoint: None,
                })
            }
            _ => Err(Error::invalid(
                "job",
                "An execution's input must have `input` and `out`, or else `batch`.",
            )),
        }
    }
}
