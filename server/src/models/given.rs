//! A model as an option names it.

use std::path::Path;
use std::str::FromStr;

use tealight_store::{Source, StoreError};

/// An option's value, with the words that gave it. Clients may call the model by them.
#[derive(Clone)]
pub struct Given<T> {
    pub(super) text: String,
    pub(super) value: T,
}

impl<T: FromStr> FromStr for Given<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        Ok(Self { text: text.into(), value: text.parse()? })
    }
}

/// What `--model` names.
#[derive(Clone)]
pub enum Choice {
    Source(Source),
    Nothing,
}

impl FromStr for Choice {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self, StoreError> {
        let is_nothing = text.eq_ignore_ascii_case("none") && !Path::new(text).exists();
        if is_nothing { Ok(Self::Nothing) } else { text.parse().map(Self::Source) }
    }
}
