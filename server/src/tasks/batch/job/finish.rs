//! The last step: joins the parts into the output and the errors, in the input's order.

use std::collections::BTreeMap;
use std::pin::pin;

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tealight_store::Writer;

use super::parts::{self, Entry, Tally};
use super::{Job, SUMMARY, WORK, job_error};
use crate::request::{Error, RequestContext};
use crate::tasks::batch::record;

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Summary {
    /// More than the tally has, if the job was cut short.
    pub requests: u64,
    #[serde(flatten)]
    pub tally: Tally,
}

struct Joiner {
    output: Writer,
    errors: Writer,
    /// Lines that were read ahead of an earlier one.
    early: BTreeMap<u64, Entry>,
    tally: Tally,
}

impl Job {
    /// Every line must have been answered, unless the job was cancelled.
    pub async fn finish(&self, cx: &RequestContext) -> Result<Summary, Error> {
        self.finish_with(cx, self.cancellation().await?.is_some()).await
    }

    /// Ends the job with the lines that it has.
    pub async fn cut_short(&self, cx: &RequestContext) -> Result<Summary, Error> {
        self.finish_with(cx, true).await
    }

    async fn finish_with(&self, cx: &RequestContext, may_lack_lines: bool) -> Result<Summary, Error> {
        let joined = match self.summary().await? {
            Some(_) => Ok(()),
            None => self.join(cx, may_lack_lines).await,
        };
        // If another process finished first, its summary stands, and a failure here is only for lack of the parts.
        let Some(summary) = self.summary().await? else {
            return Err(joined.err().unwrap_or_else(Error::unexpected));
        };
        if let Err(error) = cx.in_time(async { Ok(self.out.join(WORK).remove_folder().await?) }).await {
            tracing::warn!("the job is finished, but its parts remain: {error}");
        }
        Ok(summary)
    }

    async fn join(&self, cx: &RequestContext, may_lack_lines: bool) -> Result<(), Error> {
        let _joining = cx.borrow(parts::READING_BYTES + 2 * self.out.writing_bytes()).await?;
        let requests = self.saved_plan().await?.map_or(0, |plan| plan.requests);
        let (output, errors) = (self.output().writer().await?, self.errors().writer().await?);
        let mut joiner = Joiner { output, errors, early: BTreeMap::new(), tally: Tally::default() };
        let mut parts = pin!(self.parts(None));
        while let Some(part) = parts.try_next().await? {
            joiner.write_before(part.first().map_or(0, |entry| entry.line)).await?;
            for entry in part {
                joiner.early.entry(entry.line).or_insert(entry);
            }
        }
        joiner.write_before(u64::MAX).await?;

        let Joiner { output, errors, tally, .. } = joiner;
        if !may_lack_lines && (tally.lines() != requests || requests == 0) {
            let (out, lines) = (&self.out, tally.lines());
            return Err(job_error(format!(
                "The job in {out} has {lines} of {requests} lines. Run it again."
            )));
        }
        // Parts are cleared only after the summary, so with none yet they were all there to be read.
        if self.summary().await?.is_none() {
            tokio::try_join!(output.commit(), errors.commit())?;
            self.out.join(SUMMARY).put_new(record::encode(&Summary { requests, tally })).await?;
        }
        Ok(())
    }
}

impl Joiner {
    /// No later part has a line before this one.
    async fn write_before(&mut self, line: u64) -> Result<(), Error> {
        while let Some(first) = self.early.first_entry().filter(|first| *first.key() < line) {
            let entry = first.remove();
            let file = if entry.failure.is_some() { &mut self.errors } else { &mut self.output };
            file.write(entry.output.get().as_bytes()).await?;
            file.write(b"\n").await?;
            self.tally += &entry;
        }
        Ok(())
    }
}
