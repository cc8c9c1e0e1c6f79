//! The small JSON files in which jobs and the store keep their state. Each begins with its format's version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tealight_store::Place;

use crate::request::{Error, ErrorKind};

/// A job's other files have the version of its job.json.
const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct Anything {}

pub fn encode(content: &impl Serialize) -> bytes::Bytes {
    let json = serde_json::to_string_pretty(&Versioned { version: VERSION, content });
    (json.expect("a record is a struct with text keys") + "\n").into()
}

pub async fn read<T: DeserializeOwned>(file: &Place) -> Result<Option<T>, Error> {
    let Some(json) = file.get().await? else { return Ok(None) };
    let Versioned::<Anything> { version, .. } = parse(file, &json)?;
    if version > VERSION {
        let cause = format!(
            "{file} has format version {version}, and this build reads up to {VERSION}. Upgrade Tealight."
        );
        return Err(Error::new(ErrorKind::Invalid, cause));
    }
    parse(file, &json).map(|Versioned { content, .. }| Some(content))
}

pub fn parse<'a, T: Deserialize<'a>>(file: &Place, json: &'a [u8]) -> Result<T, Error> {
    let damaged = |error| format!("{file} is damaged, or is not Tealight's: {error}.");
    serde_json::from_slice(json).map_err(|error| Error::new(ErrorKind::Invalid, damaged(error)))
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
