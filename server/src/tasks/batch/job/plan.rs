//! The first step: checks the input, claims the job's folder for it, and lists its ranges.

use std::io;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tealight_store::Place;

use super::lines::{LINE_BYTES, Line, Splitter};
use super::repeats::Ids;
use super::scan::{Range, RangeLimits, Scan, Scanner};
use super::{Job, PLAN, SUMMARY, WORK, Worker, job_error};
use crate::models::Identity;
use crate::request::lanes::SLOW;
use crate::request::{Error, ErrorKind, RequestContext, limits};
use crate::tasks::batch::record;

/// Half a minute of short answers for the default model, beside which a range's own costs are small.
const RANGE_LINES: u64 = 1000;
pub const RANGE_BYTES: u64 = 4 << 20;
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

/// What the answers in a folder are answers to.
#[derive(Deserialize, Serialize)]
pub struct Plan {
    pub started_at: i64,
    pub requests: u64,
    pub ranges: u64,
    input_sha256: String,
    pub models: Vec<Identity>,
    range_limits: RangeLimits,
}

impl Job {
    /// Gives `None` if no work is left, since the job has finished or was cancelled.
    pub async fn plan(
        &self,
        worker: &Worker,
        cx: &RequestContext,
        range_lines: Option<u64>,
    ) -> Result<Option<Plan>, Error> {
        let saved = self.saved_plan().await?;
        if saved.is_none() {
            self.require_vacant().await?;
        }
        let lines = range_lines.unwrap_or(RANGE_LINES).clamp(1, limits::BATCH_RANGE_LINES);
        let asked = RangeLimits { lines, bytes: RANGE_BYTES };
        let range_limits = saved.as_ref().map_or(asked, |plan| plan.range_limits);
        let Scan { sha256, requests, ranges, ids } = self.scan(range_limits, cx).await?;
        let plan = Plan {
            started_at: record::now(),
            requests,
            ranges: ranges.len() as u64,
            input_sha256: sha256,
            models: worker.models.clone(),
            range_limits,
        };
        if saved.is_none() {
            self.out.join(PLAN).put_new(record::encode(&plan)).await?;
        }
        // Another process may have claimed the folder first.
        let claimed = self.plan_for(worker).await?;
        if (&claimed.input_sha256, claimed.range_limits) != (&plan.input_sha256, range_limits) {
            return Err(self.mismatch("another input"));
        }
        if self.is_over().await? {
            return Ok(None);
        }
        self.list_ranges(ranges, ids, requests, cx).await?;
        Ok(Some(claimed))
    }

    /// The saved plan, if it was made for this worker's models.
    pub(super) async fn plan_for(&self, worker: &Worker) -> Result<Plan, Error> {
        let plan = self.saved_plan().await?.ok_or_else(|| job_error(format!("{} has no job.", self.out)))?;
        if plan.models != worker.models {
            let names: Vec<_> = plan.models.iter().map(|model| model.name.as_str()).collect();
            let other =
                format!("another model, or other weights or another precision ({})", names.join(" and "));
            return Err(self.mismatch(&other));
        }
        Ok(plan)
    }

    pub(super) fn mismatch(&self, other: &str) -> Error {
        job_error(format!(
            "The job in {} was begun with {other}. Go on with the same one, or begin a new job in its own place.",
            self.out
        ))
    }

    pub(super) async fn ranges(&self) -> Result<BoxStream<'static, Result<Range, Error>>, Error> {
        let (list, mut splitter) = (self.range_list(), Splitter::new(1));
        let chunks = list.chunks(list.size().await?.unwrap_or_default());
        let ranges_in = move |chunk: bytes::Bytes| {
            let mut ranges = Vec::new();
            splitter.feed(&chunk, |Line { text, .. }| {
                // A bracket or a comma comes first.
                let json = text.and_then(|text| text.get(1..)).filter(|json| !json.is_empty());
                ranges.extend(json.map(|json| record::parse(&list, json)));
            });
            stream::iter(ranges)
        };
        Ok(chunks.map_err(Error::from).map_ok(ranges_in).try_flatten().boxed())
    }

    async fn require_vacant(&self) -> Result<(), Error> {
        let work = self.out.join(WORK);
        let left_over = work.list().try_next().await?.map(|name| work.join(&name));
        for file in [self.output(), self.errors(), self.out.join(SUMMARY)].into_iter().chain(left_over) {
            // Another process may have begun this job meanwhile.
            if file.size().await?.is_some() && self.saved_plan().await?.is_none() {
                return Err(job_error(format!(
                    "{file} exists, and is not from this job. Choose another folder."
                )));
            }
        }
        Ok(())
    }

    pub async fn input_size(&self) -> Result<u64, Error> {
        self.input.size().await?.ok_or_else(|| self.bad_input("does not exist, or is not a regular file"))
    }

    fn bad_input(&self, why: &str) -> Error {
        job_error(format!("The input {} {why}.", self.input))
    }

    async fn scan(&self, range_limits: RangeLimits, cx: &RequestContext) -> Result<Scan, Error> {
        let (size, refuse) = (self.input_size().await?, |why: &str| self.bad_input(why));
        let _reading = cx.borrow((2 * size as usize).min(Place::READING_BYTES + LINE_BYTES)).await?;
        let (mut scanner, mut chunks) = (Scanner::new(range_limits), self.input.chunks(size).enumerate());
        while let Some((index, chunk)) = chunks.next().await {
            let chunk = chunk?;
            if index == 0 && UTF16_MARKS.iter().any(|mark| chunk.starts_with(mark)) {
                return Err(refuse("is UTF-16. Save it as UTF-8"));
            }
            scanner = SLOW.run(move || scanner.feed(&chunk)).await?;
            if scanner.requests() > limits::BATCH_REQUESTS {
                return Err(refuse(&format!("is over the limit of {} requests", limits::BATCH_REQUESTS)));
            }
        }
        let scan = SLOW.run(move || scanner.finish()).await?.map_err(no_scratch_space)?;
        if scan.requests == 0 { Err(refuse("holds no requests")) } else { Ok(scan) }
    }

    async fn list_ranges(
        &self,
        ranges: Vec<Range>,
        ids: Ids,
        requests: u64,
        cx: &RequestContext,
    ) -> Result<(), Error> {
        let list = self.range_list();
        let held = Ids::searching_bytes(requests) + (ranges.len() << 10).min(list.writing_bytes());
        let _listing = cx.borrow(held).await?;
        let repeats = SLOW.run(move || ids.into_repeats(requests)).await?.map_err(no_scratch_space)?;
        let (mut writer, mut before) = (list.writer().await?, 0);
        for mut range in ranges {
            range.repeats = repeats.among(before..before + range.requests).map_err(no_scratch_space)?;
            let (opening, json) = (if before == 0 { '[' } else { ',' }, serde_json::json!(range));
            writer.write(format!("{opening}{json}\n").as_bytes()).await?;
            before += range.requests;
        }
        writer.write(b"]\n").await?;
        Ok(writer.commit().await?)
    }
}

fn no_scratch_space(cause: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::new(ErrorKind::Internal, format!("Cannot use temporary files in {}: {cause}.", folder.display()))
}
