//! Ids, which sort from the newest to the oldest. A listing is then in the order that clients expect.

use futures_util::{Stream, TryStreamExt};
use serde::de::DeserializeOwned;
use tealight_store::Place;

use crate::request::{Error, ErrorKind, random};
use crate::tasks::batch::record;

const LONGEST_ID: usize = 64;
const READS_AT_ONCE: usize = 16;

/// A folder with a record for each id.
pub struct Shelf {
    pub folder: Place,
    /// What its ids begin with, and what messages call a record.
    pub kind: &'static str,
}

pub fn new(prefix: &str) -> String {
    let age = (1 << 56) - jiff::Timestamp::now().as_microsecond();
    format!("{prefix}{age:014x}{}", &random::id("")[..12])
}

impl Shelf {
    pub fn place(&self, id: &str) -> Place {
        self.folder.join(&format!("{id}.json"))
    }

    /// `id` may be any text.
    pub async fn find<T: DeserializeOwned>(&self, id: &str) -> Result<Option<T>, Error> {
        let is_id =
            id.len() <= LONGEST_ID && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if is_id { record::read(&self.place(id)).await } else { Ok(None) }
    }

    pub async fn get<T: DeserializeOwned>(&self, id: &str) -> Result<T, Error> {
        let missing = || Error::new(ErrorKind::NotFound, format!("There is no {} `{id}`.", self.kind));
        self.find(id).await?.ok_or_else(missing)
    }

    /// The newest first. Whatever else a user has put in the folder is passed over.
    pub fn ids(&self, after: Option<&str>) -> impl Stream<Item = Result<String, Error>> + use<> {
        let names = self.folder.list_after(&after.map(|id| format!("{id}.json")).unwrap_or_default());
        let kind = self.kind;
        let id = move |name: String| {
            name.strip_suffix(".json").filter(|id| id.starts_with(kind)).map(String::from)
        };
        names.map_err(Error::from).try_filter_map(move |name| std::future::ready(Ok(id(name))))
    }

    /// The records that still exist. One that cannot be understood is passed over, so that it holds up no other.
    pub fn records<T: DeserializeOwned>(
        &self,
        ids: impl Stream<Item = Result<String, Error>>,
    ) -> impl Stream<Item = Result<T, Error>> {
        let read = move |id: String| async move {
            match self.find(&id).await {
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    tracing::warn!("{error}");
                    Ok(None)
                }
                found => found,
            }
        };
        let found = ids.map_ok(read).try_buffered(READS_AT_ONCE);
        found.try_filter_map(|record| std::future::ready(Ok(record)))
    }
}
