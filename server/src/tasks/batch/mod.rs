//! Bulk jobs. A `job` turns a file of requests into files of answers, and the `store` keeps the jobs and files of
//! OpenAI's Batch API. docs/batches.md describes what both write.

mod job;
mod record;
mod store;

pub use self::job::{Answer, Call, Job, Progress, Range, Shift, Summary, Worker, job_error};
pub use self::store::{Batch, BatchOptions, BatchStore, Order, StoredFile, Submission};
