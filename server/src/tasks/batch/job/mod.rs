//! A job has three steps: plan, work and finish. One process can take them in turn, or many can share the work.
//!
//! Each step can be killed, repeated or run twice at once. Work only ever adds files, and the finish takes one answer
//! for each line.

mod crew;
mod finish;
mod line;
mod lines;
mod parts;
mod plan;
mod repeats;
mod scan;
#[cfg(test)]
mod tests;
mod work;

use std::pin::pin;

use serde::{Deserialize, Serialize};
use tealight_store::Place;

pub use self::crew::{Answer, Call};
pub use self::finish::Summary;
pub use self::plan::Plan;
pub use self::scan::Range;
pub use self::work::{Progress, Shift, Worker};
use super::record;
use crate::request::{Error, ErrorKind, RequestContext};

const PLAN: &str = "job.json";
const CANCELLATION: &str = "cancel.json";
const SUMMARY: &str = "summary.json";
/// Holds all that the finish clears away, so it has a name that no folder of the user's has.
const WORK: &str = "tealight-work";

pub struct Job {
    pub input: Place,
    pub out: Place,
    /// The lines may name images within it.
    pub folder: Place,
    /// The one route that the lines may name, if there is one.
    pub endpoint: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Cancellation {
    pub at: i64,
}

impl Job {
    /// Takes every step, and goes on from whatever an earlier run saved. Gives `None` if `stop` comes first.
    pub async fn run(
        &self,
        worker: &Worker,
        cx: &RequestContext,
        stop: impl Future<Output = ()>,
    ) -> Result<Option<Summary>, Error> {
        let mut stop = pin!(stop);
        let plan = tokio::select! {
            plan = self.plan(worker, cx, None) => plan?,
            () = &mut stop => return Ok(None),
        };
        if let Some(Plan { requests, .. }) = plan {
            (worker.progress)(Progress::Planned { requests });
            if !self.work(worker, cx, self.ranges().await?, &mut Shift::of_width(None), stop).await? {
                return Ok(None);
            }
        }
        self.finish(cx).await.map(Some)
    }

    /// Workers stop at their next save, and the finish takes what they have.
    pub async fn cancel(&self) -> Result<(), Error> {
        Ok(self.out.join(CANCELLATION).put_new(record::encode(&Cancellation { at: record::now() })).await?)
    }

    pub async fn cancellation(&self) -> Result<Option<Cancellation>, Error> {
        record::read(&self.out.join(CANCELLATION)).await
    }

    pub async fn saved_plan(&self) -> Result<Option<Plan>, Error> {
        record::read(&self.out.join(PLAN)).await
    }

    /// It is written last, so a job that has one is over.
    pub async fn summary(&self) -> Result<Option<Summary>, Error> {
        record::read(&self.out.join(SUMMARY)).await
    }

    pub fn output(&self) -> Place {
        self.out.join("output.jsonl")
    }

    pub fn errors(&self) -> Place {
        self.out.join("errors.jsonl")
    }

    /// A JSON array, with a range on each line.
    pub fn range_list(&self) -> Place {
        self.out.join(WORK).join("ranges.json")
    }

    async fn is_over(&self) -> Result<bool, Error> {
        let (cancellation, summary) = tokio::try_join!(self.cancellation(), self.summary())?;
        Ok(cancellation.is_some() || summary.is_some())
    }
}

/// A fault that another try would meet again.
pub fn job_error(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, cause)
}
