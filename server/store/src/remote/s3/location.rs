//! A place in S3, as a user writes it.

use std::fmt;
use std::str::FromStr;

use crate::error::{Result, StoreError};

#[derive(Clone, Debug, PartialEq)]
pub struct S3Location {
    pub(crate) bucket: String,
    pub(crate) prefix: String,
}

impl S3Location {
    pub fn new(bucket: &str, prefix: &str) -> Result<Self> {
        if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            return Err(StoreError::NotS3(format!("s3://{bucket}/{prefix}")));
        }
        Ok(Self { bucket: bucket.into(), prefix: prefix.trim_end_matches('/').into() })
    }

    pub(crate) fn root(&self) -> Self {
        Self { bucket: self.bucket.clone(), prefix: String::new() }
    }

    pub(crate) fn join(&self, path: &str) -> Self {
        Self { bucket: self.bucket.clone(), prefix: self.key(path) }
    }

    pub(crate) fn key(&self, path: &str) -> String {
        if self.prefix.is_empty() { path.into() } else { format!("{}/{path}", self.prefix) }
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("s3://{}/{}", self.bucket, self.key(path))
    }
}

impl FromStr for S3Location {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self> {
        let rest = text.strip_prefix("s3://").ok_or_else(|| StoreError::NotS3(text.into()))?;
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        Self::new(bucket, prefix)
    }
}

impl fmt::Display for S3Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.url("").trim_end_matches('/'))
    }
}
