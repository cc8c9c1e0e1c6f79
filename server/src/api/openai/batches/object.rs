//! A batch, as OpenAI describes one.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::tasks::batch::{Batch, Submission, Summary};

#[derive(Serialize, ToSchema)]
pub struct BatchObject {
    id: String,
    object: &'static str,
    endpoint: String,
    input_file_id: String,
    completion_window: &'static str,
    status: BatchStatus,
    /// Why the batch as a whole failed. A line's own error is in the error file.
    errors: Option<Value>,
    output_file_id: Option<String>,
    error_file_id: Option<String>,
    created_at: i64,
    in_progress_at: Option<i64>,
    completed_at: Option<i64>,
    failed_at: Option<i64>,
    cancelling_at: Option<i64>,
    cancelled_at: Option<i64>,
    request_counts: RequestCounts,
    /// Once the batch has ended.
    usage: Option<Value>,
    metadata: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum BatchStatus {
    Validating,
    InProgress,
    Finalizing,
    Completed,
    Failed,
    Cancelling,
    Cancelled,
}

#[derive(Serialize, ToSchema)]
struct RequestCounts {
    total: u64,
    completed: u64,
    failed: u64,
}

impl BatchStatus {
    fn of(batch: &Batch) -> Self {
        match batch {
            Batch { failure: Some(_), .. } => Self::Failed,
            Batch { ended_at: Some(_), cancelling_at: Some(_), .. } => Self::Cancelled,
            Batch { ended_at: Some(_), .. } => Self::Completed,
            Batch { cancelling_at: Some(_), .. } => Self::Cancelling,
            Batch { started_at: None, .. } => Self::Validating,
            Batch { summary, .. } if summary.tally.lines() == summary.requests => Self::Finalizing,
            _ => Self::InProgress,
        }
    }
}

impl From<Batch> for BatchObject {
    fn from(batch: Batch) -> Self {
        let (status, Summary { requests, tally }) = (BatchStatus::of(&batch), batch.summary);
        let Submission { input_file_id, endpoint, metadata } = batch.submission;
        let ended_as = |end| batch.ended_at.filter(|_| status == end);
        let usage = json!({
            "input_tokens": tally.usage.input_tokens,
            "input_tokens_details": {"cached_tokens": tally.usage.cached_tokens},
            "output_tokens": tally.usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": tally.usage.reasoning_tokens},
            "total_tokens": tally.usage.input_tokens + tally.usage.output_tokens,
        });
        let errors = |cause| json!({"object": "list", "data": [{"code": "batch_failed", "message": cause}]});
        Self {
            id: batch.id,
            object: "batch",
            endpoint,
            input_file_id,
            completion_window: "24h",
            status,
            errors: batch.failure.map(errors),
            output_file_id: batch.output_file_id,
            error_file_id: batch.error_file_id,
            created_at: batch.created_at,
            in_progress_at: batch.started_at,
            completed_at: ended_as(BatchStatus::Completed),
            failed_at: ended_as(BatchStatus::Failed),
            cancelling_at: batch.cancelling_at,
            cancelled_at: ended_as(BatchStatus::Cancelled),
            request_counts: RequestCounts {
                total: requests,
                completed: tally.completed,
                failed: tally.failed,
            },
            usage: batch.ended_at.map(|_| usage),
            metadata,
        }
    }
}
