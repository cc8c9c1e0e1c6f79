//! Reads the input once, to count its requests, to hash it and to cut it into ranges at line ends.

use std::io;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::line::Fields;
use super::lines::{Line, Splitter};
use super::repeats::Ids;

/// A worker's share of the input.
#[derive(Clone, Deserialize, Serialize)]
pub struct Range {
    pub first_line: u64,
    pub start: u64,
    pub end: u64,
    pub requests: u64,
    /// Shows a worker that the input is the one that was planned.
    pub digest: String,
    /// The range is one line, which is too long to read.
    pub is_too_long: bool,
    /// Each line that repeats a `custom_id`, and the first that has it.
    pub repeats: Vec<(u64, u64)>,
}

/// The most that a range may have. A single line can have more bytes.
#[derive(Clone, Copy, Deserialize, Serialize, PartialEq)]
pub struct RangeLimits {
    pub lines: u64,
    pub bytes: u64,
}

pub struct Scanner {
    splitter: Splitter,
    hasher: Sha256,
    cutter: Cutter,
}

pub struct Scan {
    pub sha256: String,
    pub requests: u64,
    /// Their repeats are yet to be filled in.
    pub ranges: Vec<Range>,
    pub ids: Ids,
}

struct Cutter {
    limits: RangeLimits,
    ranges: Vec<Range>,
    /// Of the last range.
    digest: RangeDigest,
    requests: u64,
    ids: io::Result<Ids>,
}

/// Covers a range's requests and their line numbers.
#[derive(Default)]
pub struct RangeDigest(Sha256);

impl RangeDigest {
    pub fn add(&mut self, line: &Line) {
        self.0.update(line.number.to_le_bytes());
        self.0.update(line.text.unwrap_or_default());
    }

    pub fn finish(self) -> String {
        hex::encode(&self.0.finalize()[..16])
    }
}

/// All of this blocks.
impl Scanner {
    pub fn new(limits: RangeLimits) -> Self {
        let cutter = Cutter {
            limits,
            ranges: Vec::new(),
            digest: RangeDigest::default(),
            requests: 0,
            ids: Ids::new(),
        };
        Self { splitter: Splitter::new(1), hasher: Sha256::new(), cutter }
    }

    pub fn feed(mut self, chunk: &[u8]) -> Self {
        self.hasher.update(chunk);
        self.splitter.feed(chunk, |line| self.cutter.add(&line));
        self
    }

    pub fn requests(&self) -> u64 {
        self.cutter.requests
    }

    pub fn finish(mut self) -> io::Result<Scan> {
        self.splitter.end_line(|line| self.cutter.add(&line));
        self.cutter.close_range();
        let Cutter { ranges, requests, ids, .. } = self.cutter;
        Ok(Scan { sha256: hex::encode(self.hasher.finalize()), requests, ranges, ids: ids? })
    }
}

impl Cutter {
    fn add(&mut self, line: &Line) {
        let RangeLimits { lines, bytes } = self.limits;
        let has_room = |range: &&mut Range| range.requests < lines && line.span.end - range.start <= bytes;
        match self.ranges.last_mut().filter(has_room) {
            Some(range) => (range.end, range.requests) = (line.span.end, range.requests + 1),
            None => self.open_range(line),
        }
        self.digest.add(line);
        let id = line.text.and_then(|text| Fields::parse(text).ok()?.custom_id());
        if let (Some(id), Ok(ids)) = (id, &mut self.ids)
            && let Err(error) = ids.add(&id, self.requests, line.number)
        {
            self.ids = Err(error);
        }
        self.requests += 1;
    }

    /// A line that is too long is over any range's limit, so it is alone in its own.
    fn open_range(&mut self, line: &Line) {
        self.close_range();
        self.ranges.push(Range {
            first_line: line.number,
            start: line.span.start,
            end: line.span.end,
            requests: 1,
            digest: String::new(),
            is_too_long: line.text.is_none(),
            repeats: Vec::new(),
        });
    }

    fn close_range(&mut self) {
        if let Some(range) = self.ranges.last_mut() {
            range.digest = std::mem::take(&mut self.digest).finish();
        }
    }
}
