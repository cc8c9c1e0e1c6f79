//! Files that are named, read and written alike, whether on disk or in S3. Batches are kept in them.
//!
//! A write is whole or not at all, so a reader never sees part of a file, even after a kill.

mod writer;

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

pub use self::writer::Writer;
use crate::disk::task::{blocking, in_parts};
use crate::disk::{blocks, local};
use crate::error::{IoContext, Result, StoreError};
use crate::remote::patience::Throttling;
use crate::remote::s3::Bucket;
use crate::remote::s3::location::S3Location;

const CHUNK_BYTES: u64 = 1 << 20;
/// One connection to S3 is slower than a function's network.
const CHUNKS_AT_ONCE: usize = 6;
const REMOVALS_AT_ONCE: usize = 32;

/// A file or a folder; in S3, a key or a prefix.
#[derive(Clone, Debug, PartialEq)]
pub struct Place(Kind);

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Local(PathBuf),
    S3(S3Location),
}

impl Place {
    /// The most memory that [`Self::chunks`] holds.
    pub const READING_BYTES: usize = (CHUNKS_AT_ONCE + 1) * CHUNK_BYTES as usize;

    /// For the program's own names. A user's go through [`Self::within`].
    pub fn join(&self, name: &str) -> Self {
        Self(match &self.0 {
            Kind::Local(path) => Kind::Local(path.join(name)),
            Kind::S3(location) => Kind::S3(location.join(name)),
        })
    }

    /// The folder that holds this file.
    pub fn folder(&self) -> Self {
        Self(match &self.0 {
            Kind::Local(path) => Kind::Local(
                path.parent()
                    .filter(|parent| parent.components().next().is_some())
                    .unwrap_or(".".as_ref())
                    .into(),
            ),
            Kind::S3(S3Location { bucket, prefix }) => {
                let prefix = prefix.rsplit_once('/').map_or("", |(folder, _)| folder).into();
                Kind::S3(S3Location { bucket: bucket.clone(), prefix })
            }
        })
    }

    /// What `name` stands for, whether it is relative to this folder or written in full. `None` if that is outside.
    pub fn within(&self, name: &str) -> Option<Self> {
        let name = name.strip_prefix(&format!("{self}/")).unwrap_or(name);
        let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(char::is_control);
        let place = name.split(['/', '\\']).all(is_plain).then(|| self.join(name))?;
        match (&self.0, &place.0) {
            (Kind::Local(root), Kind::Local(path)) if !local::stays_within(root, path) => None,
            _ => Some(place),
        }
    }

    pub fn bucket_and_key(&self) -> Option<(&str, &str)> {
        match &self.0 {
            Kind::Local(_) => None,
            Kind::S3(location) => Some((&location.bucket, &location.prefix)),
        }
    }

    /// `None` if there is no such file.
    pub async fn size(&self) -> Result<Option<u64>> {
        match self.0.clone() {
            Kind::Local(path) => blocking(move || local::size(&path)).await,
            Kind::S3(location) => bucket(&location).await.size(&location.prefix).await,
        }
    }

    /// A small file that is not empty. `None` if there is none.
    pub async fn get(&self) -> Result<Option<Bytes>> {
        let bytes = match self.0.clone() {
            Kind::Local(path) => blocking(move || local::get(&path)).await,
            Kind::S3(location) => bucket(&location).await.get(&location.prefix).await,
        };
        Ok(bytes?.map(Bytes::from))
    }

    /// Fails if the file ends before `range` does.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let bytes = match self.0.clone() {
            Kind::Local(path) => blocking(move || blocks::read_part(&path, range)).await,
            Kind::S3(location) => bucket(&location).await.read(&location.prefix, range).await,
        };
        bytes.map(Bytes::from)
    }

    /// The first `size` bytes, in order.
    pub fn chunks(&self, size: u64) -> BoxStream<'static, Result<Bytes>> {
        let file = self.clone();
        let read = move |range| {
            let file = file.clone();
            async move { file.read(range).await }
        };
        in_parts(size, CHUNK_BYTES, CHUNKS_AT_ONCE, read).boxed()
    }

    pub async fn put(&self, bytes: Bytes) -> Result<()> {
        match self.0.clone() {
            Kind::Local(path) => blocking(move || local::Draft::holding(path, &bytes)?.replace()).await,
            Kind::S3(location) => bucket(&location).await.put(&location.prefix, bytes).await,
        }
    }

    /// Leaves a file that is already there as it is. Of several writers at once, one wins.
    pub async fn put_new(&self, bytes: Bytes) -> Result<()> {
        match self.0.clone() {
            Kind::Local(path) => blocking(move || local::Draft::holding(path, &bytes)?.add()).await,
            Kind::S3(location) => bucket(&location).await.put_new(&location.prefix, bytes).await,
        }
    }

    /// The files at any depth under this folder, by their names within it, in ascending order.
    pub fn list(&self) -> BoxStream<'static, Result<String>> {
        self.list_after("")
    }

    pub fn list_after(&self, after: &str) -> BoxStream<'static, Result<String>> {
        let (kind, after) = (self.0.clone(), after.to_owned());
        let names = async move {
            Ok::<_, StoreError>(match kind {
                Kind::Local(path) => {
                    let names = blocking(move || local::list(&path)).await?;
                    stream::iter(names.into_iter().filter(move |name| *name > after).map(Ok)).boxed()
                }
                Kind::S3(location) => Bucket::connect(&location, &Throttling::default()).await.list(after),
            })
        };
        stream::once(names).try_flatten().boxed()
    }

    /// Succeeds if there is no such file.
    pub async fn remove(&self) -> Result<()> {
        match self.0.clone() {
            Kind::Local(path) => blocking(move || local::remove(&path)).await,
            Kind::S3(location) => bucket(&location).await.remove(&location.prefix).await,
        }
    }

    /// Removes this folder, and what killed writers left beside it.
    pub async fn remove_folder(&self) -> Result<()> {
        if let Kind::Local(path) = self.0.clone() {
            return blocking(move || local::remove_folder(&path)).await;
        }
        let remove = |name: String| async move { self.join(&name).remove().await };
        self.list().try_for_each_concurrent(REMOVALS_AT_ONCE, remove).await
    }
}

/// The whole bucket that `location` is in.
async fn bucket(location: &S3Location) -> Bucket {
    Bucket::connect(&location.root(), &Throttling::default()).await
}

impl FromStr for Place {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains("://") {
            return text.parse().map(Kind::S3).map(Self);
        }
        Ok(Self(Kind::Local(std::path::absolute(text).reading(text.as_ref())?.components().collect())))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Kind::Local(path) => path.display().fmt(f),
            Kind::S3(location) => location.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder() -> (tempfile::TempDir, Place) {
        let folder = tempfile::tempdir().unwrap();
        let place = format!("{}/", folder.path().display()).parse().unwrap();
        (folder, place)
    }

    #[test]
    fn a_name_cannot_leave_its_folder() {
        let (folder, local) = folder();
        for store in [local.clone(), "s3://bucket/store".parse().unwrap()] {
            let inside = Some(store.join("in/a b.jsonl"));
            assert_eq!(store.within("in/a b.jsonl"), inside);
            assert_eq!(store.within(&format!("{store}/in/a b.jsonl")), inside);
            let in_full = [format!("{store}/../a"), format!("{store}-other/a"), format!("{store}/")];
            let relative = ["", "..", "a/../../b", "..\\b", "/etc/hosts", "s3://other/a", "a//b", "a\0"];
            for name in in_full.iter().map(String::as_str).chain(relative) {
                assert_eq!(store.within(name), None, "{name}");
            }
        }
        std::os::unix::fs::symlink("/", folder.path().join("link")).unwrap();
        assert_eq!([local.within("link/tmp"), local.within("link/absent")], [None, None]);
    }

    #[tokio::test]
    async fn a_file_appears_whole_or_not_at_all() {
        let (folder, place) = folder();
        let file = place.join("a/b");
        file.put_new("first".into()).await.unwrap();
        file.put_new("second".into()).await.unwrap();
        let mut killed = file.writer().await.unwrap();
        killed.write(&vec![b'x'; 1 << 20]).await.unwrap();
        std::mem::forget(killed);
        assert_eq!(file.get().await.unwrap().unwrap(), "first");
        assert_eq!(place.list().try_collect::<Vec<_>>().await.unwrap(), ["a/b"]);

        place.join("a/work").remove_folder().await.unwrap();
        assert_eq!(folder.path().join("a").read_dir().unwrap().count(), 1);
    }
}
