//! The second step: answers the lines that no part has yet, and saves them every few seconds.

use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use super::Job;
use super::crew::{self, Call, Crew, Routes};
use super::line::{Fault, Fields, Request};
use super::lines::{Line, Splitter};
use super::parts::{self, Entry, Tally, Unsaved};
use super::plan::RANGE_BYTES;
use super::scan::{Range, RangeDigest};
use crate::memory::BATCH_JOB_BYTES;
use crate::models::Identity;
use crate::request::{Error, RequestContext};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// Each save is a billed request. At this interval they add a thirtieth to the cost of a 3 GB function.
const S3_SAVE_INTERVAL: Duration = Duration::from_secs(3);
/// How long before its deadline a worker stops, to save.
const CLOSING_TIME: Duration = Duration::from_secs(3);
/// A range, the lines in hand, and a part as it is written.
const WORKING_BYTES: usize = RANGE_BYTES as usize + crew::HELD_BYTES + 2 * parts::PART_BYTES;
const _: () = assert!(WORKING_BYTES < BATCH_JOB_BYTES as usize);
const CHANGED: &str = "an input that has since been changed or removed";

/// What answers the lines.
pub struct Worker {
    pub routes: Routes,
    pub models: Vec<Identity>,
    pub progress: Box<dyn Fn(Progress) + Send + Sync>,
}

pub enum Progress<'a> {
    Planned {
        requests: u64,
    },
    /// An earlier run saved this line.
    Found,
    Answered(&'a Entry),
}

/// One stretch of work.
pub struct Shift {
    /// The most lines that run at once.
    pub width: usize,
    /// Of the ranges that were reached, with what earlier shifts did there.
    pub tally: Tally,
    has_answered: bool,
}

impl Shift {
    /// With no `width`, it keeps the engine full.
    pub fn of_width(width: Option<usize>) -> Self {
        let width = width.unwrap_or(crew::WIDTH).clamp(1, crew::WIDTH);
        Self { width, tally: Tally::default(), has_answered: false }
    }
}

impl Job {
    /// Works on one range until the deadline is near, and gives whether it is done.
    ///
    /// If a shift ends no line, the next runs fewer at once. A line that does not end even alone gets an error.
    pub async fn work_on(
        &self,
        worker: &Worker,
        cx: &RequestContext,
        range: Range,
        shift: &mut Shift,
    ) -> Result<bool, Error> {
        let (time_left, time_spent) =
            (cx.deadline.saturating_duration_since(Instant::now()), cx.started().elapsed());
        let stop = tokio::time::sleep_until((cx.deadline - CLOSING_TIME.min(time_left / 4)).into());
        let is_done = self.work(worker, cx, stream::iter([Ok(range.clone())]), shift, stop).await?;
        // A shift that went mostly to a cold start shows nothing.
        if is_done || shift.has_answered || time_spent > time_left {
            return Ok(is_done);
        }
        if shift.width > 1 {
            shift.width = (shift.width / 8).max(1);
        } else if let Some(request) = self.unanswered(&range, |_| {}).await?.first() {
            let mut unsaved = Unsaved::default();
            unsaved.add(request.range, request.failed(Fault::too_slow()));
            self.save(&mut unsaved).await?;
        }
        Ok(false)
    }

    /// Gives false if `stop` came first. However it ends, the lines that ended are saved.
    pub(super) async fn work(
        &self,
        worker: &Worker,
        cx: &RequestContext,
        ranges: impl Stream<Item = Result<Range, Error>>,
        shift: &mut Shift,
        stop: impl Future<Output = ()>,
    ) -> Result<bool, Error> {
        if self.is_over().await? {
            return Ok(true);
        }
        self.plan_for(worker).await?;
        let (_working, mut unsaved) = (cx.borrow(WORKING_BYTES).await?, Unsaved::default());
        let outcome = tokio::select! {
            outcome = self.answer_all(worker, ranges, shift, &mut unsaved) => outcome.map(|()| true),
            () = stop => Ok(false),
        };
        // If another process has finished the job, it has cleared files that this one was using.
        if self.summary().await?.is_some() {
            return Ok(true);
        }
        self.save(&mut unsaved).await?;
        outcome
    }

    /// The engine goes on with the lines that it has while this reads and saves.
    async fn answer_all(
        &self,
        worker: &Worker,
        ranges: impl Stream<Item = Result<Range, Error>>,
        shift: &mut Shift,
        unsaved: &mut Unsaved,
    ) -> Result<(), Error> {
        let interval = if self.out.bucket_and_key().is_some() { S3_SAVE_INTERVAL } else { SAVE_INTERVAL };
        let (mut crew, mut next_save) =
            (Crew::new(worker.routes.clone(), shift.width), Instant::now() + interval);
        let (mut ranges, mut backlog) = (pin!(ranges.fuse()), Vec::new().into_iter());
        loop {
            while crew.has_room() {
                if let Some(request) = backlog.next() {
                    crew.add(request);
                    continue;
                }
                let Some(range) = ranges.try_next().await? else { break };
                let found = |entry: &Entry| {
                    shift.tally += entry;
                    (worker.progress)(Progress::Found);
                };
                backlog = self.unanswered(&range, found).await?.into_iter();
            }
            if let Ok(ended) = tokio::time::timeout_at(next_save.into(), crew.next()).await {
                let Some((range, entry)) = ended else { return Ok(()) };
                (worker.progress)(Progress::Answered(&entry));
                shift.tally += &entry;
                shift.has_answered = true;
                unsaved.add(range, entry);
            }
            if unsaved.is_full() || Instant::now() >= next_save {
                if self.is_over().await? {
                    return Ok(());
                }
                self.save(unsaved).await?;
                crew.widen();
                next_save = Instant::now() + interval;
            }
        }
    }

    /// The range's lines that no part has. `found` sees the others.
    async fn unanswered(&self, range: &Range, mut found: impl FnMut(&Entry)) -> Result<Vec<Request>, Error> {
        let (mut answered, mut parts) = (HashSet::new(), pin!(self.parts(Some(range.first_line))));
        while let Some(part) = parts.try_next().await? {
            part.iter().filter(|entry| answered.insert(entry.line)).for_each(&mut found);
        }
        if answered.len() as u64 == range.requests {
            return Ok(Vec::new());
        }
        let (mut digest, mut requests) = (RangeDigest::default(), Vec::new());
        let mut take = |line: Line| {
            digest.add(&line);
            requests.extend((!answered.contains(&line.number)).then(|| self.request(range, &line)));
        };
        if range.is_too_long {
            take(Line { number: range.first_line, span: range.start..range.end, text: None });
        } else {
            let mut splitter = Splitter::new(range.first_line);
            splitter.feed(&self.read(range).await?, &mut take);
            splitter.end_line(&mut take);
        }
        if digest.finish() == range.digest { Ok(requests) } else { Err(self.mismatch(CHANGED)) }
    }

    async fn read(&self, range: &Range) -> Result<bytes::Bytes, Error> {
        if range.start >= range.end || self.input.size().await? < Some(range.end) {
            return Err(self.mismatch(CHANGED));
        }
        Ok(self.input.read(range.start..range.end).await?)
    }

    fn request(&self, range: &Range, line: &Line) -> Request {
        let fields = line.text.ok_or_else(Fault::too_long).and_then(Fields::parse);
        let custom_id = fields.as_ref().ok().and_then(Fields::custom_id);
        let call = match range.repeats.binary_search_by_key(&line.number, |&(line, _)| line) {
            Ok(index) => Err(Fault::repeated(range.repeats[index].1)),
            Err(_) => fields.and_then(|fields| fields.call(self.endpoint.as_deref())),
        };
        let call = call.map(|call| Call { folder: Some(self.folder.clone()), ..call });
        Request { line: line.number, range: range.first_line, custom_id, call }
    }
}
