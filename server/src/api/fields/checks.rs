//! Checks on single fields. Each error names its field.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use serde::de::IgnoredAny;

use crate::request::Error;
use crate::request::limits;

/// A field that is known, and refused when it is set.
pub type Refused = Option<IgnoredAny>;

/// Refuses an option that cannot be honoured, and says what to do instead.
pub fn refuse(param: &str, is_set: bool, remedy: &str) -> Result<(), Error> {
    if is_set {
        return Err(Error::invalid(param, format!("`{param}` is not supported: {remedy}.")));
    }
    Ok(())
}

pub fn within<T: PartialOrd + Debug>(
    param: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>, Error> {
    match value {
        Some(value) if !range.contains(&value) => {
            let (least, most) = range.into_inner();
            let message = format!("`{param}` must be from {least:?} to {most:?}, not {value:?}.");
            Err(Error::invalid(param, message))
        }
        value => Ok(value),
    }
}

pub fn cache_salt(param: &str, salt: Option<String>) -> Result<Option<String>, Error> {
    limits::check(param, salt.as_ref().map_or(0, String::len), limits::CACHE_SALT_BYTES, "bytes")?;
    Ok(salt)
}
