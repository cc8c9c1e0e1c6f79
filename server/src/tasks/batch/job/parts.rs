//! What workers save: small files of finished lines, in a folder for each range. A part is never changed.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tealight_store::Place;

use super::{Job, WORK};
use crate::request::{Error, Usage, random};
use crate::tasks::batch::record;

/// A part is saved once it has this much.
pub const PART_BYTES: usize = 2 << 20;
const PARTS_AT_ONCE: usize = 4;
pub const READING_BYTES: usize = (PARTS_AT_ONCE + 1) * PART_BYTES;

/// A finished line.
#[derive(Deserialize, Serialize)]
pub struct Entry {
    pub line: u64,
    /// Why it belongs with the errors.
    pub failure: Option<String>,
    pub usage: Tokens,
    pub output: Box<RawValue>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Tokens {
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Tally {
    pub completed: u64,
    pub failed: u64,
    pub usage: Tokens,
}

/// Finished lines that a kill would lose.
#[derive(Default)]
pub struct Unsaved {
    /// By the first lines of their ranges.
    ranges: BTreeMap<u64, Vec<Entry>>,
    bytes: usize,
}

impl Unsaved {
    pub fn add(&mut self, range: u64, entry: Entry) {
        self.bytes += entry.output.get().len();
        self.ranges.entry(range).or_default().push(entry);
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= PART_BYTES
    }
}

impl Job {
    /// Lines are let go only once they are saved, so a save that is cut short can be repeated.
    pub(super) async fn save(&self, unsaved: &mut Unsaved) -> Result<(), Error> {
        while let Some(mut range) = unsaved.ranges.first_entry() {
            range.get_mut().sort_by_key(|entry| entry.line);
            let (entries, mut tally) = (range.get(), Tally::default());
            entries.iter().for_each(|entry| tally += entry);
            let name =
                format!("{:012}-{}-{}-{}", entries[0].line, tally.completed, tally.failed, random::id(""));
            let json = serde_json::to_vec(entries).expect("an entry is a struct with text keys");
            self.parts_of(*range.key()).join(&name).put(json.into()).await?;
            range.remove();
        }
        unsaved.bytes = 0;
        Ok(())
    }

    /// The parts of one range or of all, in the order of their first lines. Each is sorted, and two may have the
    /// same line.
    pub(super) fn parts(&self, range: Option<u64>) -> impl Stream<Item = Result<Vec<Entry>, Error>> + use<> {
        let folder = range.map_or(self.all_parts(), |range| self.parts_of(range));
        let names = folder.list().map_err(Error::from);
        let read = async |part: Place| record::parse(&part, part.get().await?.as_deref().unwrap_or(b"[]"));
        names.map_ok(move |name| read(folder.join(&name))).try_buffered(PARTS_AT_ONCE).boxed()
    }

    /// How far the work has come, by the parts' names alone. A line that two workers answered counts twice.
    pub async fn counts_so_far(&self) -> Result<Tally, Error> {
        let count = async |mut tally: Tally, name: String| {
            let mut counts = name.split('-').skip(1).map(|count| count.parse().unwrap_or(0));
            tally.completed += counts.next().unwrap_or(0);
            tally.failed += counts.next().unwrap_or(0);
            Ok(tally)
        };
        Ok(self.all_parts().list().try_fold(Tally::default(), count).await?)
    }

    fn parts_of(&self, range: u64) -> Place {
        self.all_parts().join(&format!("{range:012}"))
    }

    fn all_parts(&self) -> Place {
        self.out.join(WORK).join("parts")
    }
}

impl Tally {
    pub fn lines(&self) -> u64 {
        self.completed + self.failed
    }
}

impl AddAssign<&Entry> for Tally {
    fn add_assign(&mut self, Entry { failure, usage, .. }: &Entry) {
        *if failure.is_some() { &mut self.failed } else { &mut self.completed } += 1;
        self.usage.input_tokens += usage.input_tokens;
        self.usage.cached_tokens += usage.cached_tokens;
        self.usage.output_tokens += usage.output_tokens;
        self.usage.reasoning_tokens += usage.reasoning_tokens;
    }
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.prompt_tokens as u64,
            cached_tokens: usage.cached_tokens as u64,
            output_tokens: usage.completion_tokens as u64,
            reasoning_tokens: usage.reasoning_tokens as u64,
        }
    }
}
