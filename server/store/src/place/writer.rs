//! Writes a file of any size to a place.

use std::mem::take;

use super::{Kind, Place, bucket};
use crate::disk::local::Draft;
use crate::disk::task::blocking;
use crate::error::Result;
use crate::remote::s3::upload::{PART_BYTES, Upload};

const LOCAL_BUFFER_BYTES: usize = 256 << 10;

/// The file appears at [`Self::commit`]. Dropping the writer leaves nothing.
pub struct Writer(Target);

enum Target {
    /// The draft is away while it is written to.
    Local {
        draft: Option<Draft>,
        buffer: Vec<u8>,
    },
    S3(Box<Upload>),
}

impl Place {
    pub async fn writer(&self) -> Result<Writer> {
        Ok(Writer(match self.0.clone() {
            Kind::Local(path) => {
                let draft = blocking(move || Draft::holding(path, &[])).await?;
                Target::Local { draft: Some(draft), buffer: Vec::new() }
            }
            Kind::S3(location) => {
                Target::S3(Upload::new(bucket(&location).await, &location.prefix, 1).into())
            }
        }))
    }

    /// The most memory that a writer here holds.
    pub fn writing_bytes(&self) -> usize {
        2 * if matches!(self.0, Kind::Local(_)) { LOCAL_BUFFER_BYTES } else { PART_BYTES }
    }
}

impl Writer {
    /// After a failure the writer must not be used again.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.0 {
            Target::Local { draft, buffer } => {
                buffer.extend_from_slice(bytes);
                if buffer.len() >= LOCAL_BUFFER_BYTES {
                    *draft = Some(append(draft.take(), take(buffer)).await?);
                }
                Ok(())
            }
            Target::S3(upload) => upload.write(bytes).await,
        }
    }

    pub async fn commit(self) -> Result<()> {
        match self.0 {
            Target::Local { draft, buffer } => {
                let draft = append(draft, buffer).await?;
                blocking(move || draft.replace()).await
            }
            Target::S3(mut upload) => upload.complete().await,
        }
    }
}

async fn append(draft: Option<Draft>, bytes: Vec<u8>) -> Result<Draft> {
    let draft = draft.expect("no earlier write failed");
    blocking(move || draft.append(&bytes)).await
}
