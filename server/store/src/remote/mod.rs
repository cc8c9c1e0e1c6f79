//! Copies a manifest's files from the Hub or S3, hashing them on the way and resuming after a break.

mod aws;
pub mod hub;
pub mod patience;
pub mod s3;
pub mod state_machine;
pub mod transfer;

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

use crate::disk::blocks::{self, BlockWriter};
use crate::disk::task::{blocking, in_parts, joined};
use crate::error::{IoContext, Result, StoreError};
use crate::manifest::{Entry, total_size};
use crate::remote::hub::Repository;
use crate::remote::patience::{Patience, Setback, Throttling};
use crate::remote::s3::Bucket;
use crate::remote::transfer::{Body, progress_bar};

/// One connection to S3 is slower than a function's network, so a large object is read in parts at once.
const S3_PART_BYTES: u64 = 4 << 20;
const S3_PARTS_AT_ONCE: usize = 8;
const FILES_AT_ONCE: usize = 4;

pub enum Remote {
    Hub(Repository),
    S3(Bucket),
}

impl Remote {
    fn url(&self, path: &str) -> String {
        match self {
            Self::Hub(repository) => repository.url(path),
            Self::S3(bucket) => bucket.url(path),
        }
    }

    fn throttling(&self) -> &Throttling {
        match self {
            Self::Hub(repository) => &repository.throttling,
            Self::S3(bucket) => &bucket.throttling,
        }
    }

    async fn open(&self, path: &str, range: &Range<u64>) -> Result<Body, Setback> {
        match self {
            Self::Hub(repository) => repository.open(path, range).await,
            Self::S3(bucket) => bucket.open(path, range).await,
        }
    }

    fn cached(&self, entry: &Entry) -> Option<PathBuf> {
        match self {
            Self::Hub(repository) => repository.cached(entry),
            Self::S3(_) => None,
        }
    }

    /// Exactly the bytes of `range`, in order, over as many connections as that takes.
    fn read(self: Arc<Self>, entry: Entry, mut range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        let file = self.url(&entry.path);
        let mut patience = Patience::new(&file, self.throttling());
        Box::pin(async_stream::try_stream! {
            while !range.is_empty() {
                let mut body = patience.insist(|| self.open(&entry.path, &range)).await?;
                entry.check_size(&file, body.file_size.unwrap_or(entry.size))?;
                let setback = loop {
                    let chunk = match patience.next_chunk(&mut body).await {
                        _ if body.offset > range.start => {
                            break Some(Setback::Broken("the reply starts too late".into()));
                        }
                        Ok(Some(chunk)) => chunk,
                        Err(setback) => break Some(setback),
                        Ok(None) => {
                            let (read, size) = (body.offset, entry.size);
                            let problem = format!("the reply ended after {read} of {size} bytes");
                            break Some(Setback::Broken(problem));
                        }
                    };
                    let wanted = overlap(&chunk, body.offset, &range);
                    body.offset += chunk.len() as u64;
                    if !wanted.is_empty() {
                        range.start += wanted.len() as u64;
                        patience.advanced();
                        yield wanted;
                    }
                    if range.is_empty() {
                        break None;
                    }
                };
                if let Some(setback) = setback {
                    patience.bear(setback).await?;
                }
            }
        })
    }

    /// A small part of a file. A part cannot be checked against the hash, so it is not for serving from.
    pub async fn bytes(self: &Arc<Self>, entry: &Entry, range: Range<u64>) -> Result<Vec<u8>> {
        if let Some(bytes) = self.cached(entry).and_then(|file| blocks::read_part(&file, range.clone()).ok())
        {
            return Ok(bytes);
        }
        self.clone().read(entry.clone(), range).map_ok(Vec::from).try_concat().await
    }

    fn read_file(self: Arc<Self>, entry: Entry) -> BoxStream<'static, Result<Bytes>> {
        let size = entry.size;
        if matches!(*self, Self::Hub(_)) {
            return self.read(entry, 0..size);
        }
        let read = move |range| self.clone().read(entry.clone(), range).try_collect::<Vec<_>>();
        in_parts(size, S3_PART_BYTES, S3_PARTS_AT_ONCE, read)
            .map_ok(|chunks| stream::iter(chunks).map(Ok))
            .try_flatten()
            .boxed()
    }
}

/// The part of `chunk`, which lies at `offset` in its file, that is inside `range`.
fn overlap(chunk: &Bytes, offset: u64, range: &Range<u64>) -> Bytes {
    let index = |position: u64| position.saturating_sub(offset).min(chunk.len() as u64) as usize;
    chunk.slice(index(range.start)..index(range.end))
}

pub async fn download(remote: &Arc<Remote>, entries: Vec<Entry>, folder: &Path) -> Result<()> {
    let progress = progress_bar("Downloading", total_size(&entries));
    stream::iter(entries)
        .map(Ok)
        .try_for_each_concurrent(FILES_AT_ONCE, |entry| {
            download_file(remote.clone(), entry, folder, &progress)
        })
        .await
}

async fn download_file(
    remote: Arc<Remote>,
    entry: Entry,
    folder: &Path,
    progress: &ProgressBar,
) -> Result<()> {
    let path = folder.join(&entry.path);
    fs::create_dir_all(path.parent().unwrap_or(folder)).writing(&path)?;
    if let Some(cached) = remote.cached(&entry) {
        let (wanted, copy) = (entry.clone(), path.clone());
        match blocking(move || wanted.copy(&cached, &copy)).await {
            Ok(()) => {
                progress.inc(entry.size);
                return Ok(());
            }
            Err(error @ StoreError::Write { .. }) => return Err(error),
            Err(_) => {
                tracing::warn!("Hugging Face's cache has a damaged {}, so it is downloaded", entry.path)
            }
        }
    }
    let file = BlockWriter::create(&path).writing(&path)?;
    let (sender, receiver) = mpsc::channel(16);
    let writer = tokio::task::spawn_blocking(move || write_and_hash(file, receiver));

    let mut chunks = remote.clone().read_file(entry.clone());
    while let Some(chunk) = chunks.try_next().await? {
        progress.inc(chunk.len() as u64);
        if sender.send(chunk).await.is_err() {
            break;
        }
    }
    drop(sender);
    let sha256 = joined(writer.await).writing(&path)?;
    entry.check_hash(&remote.url(&entry.path), sha256)
}

fn write_and_hash(mut file: BlockWriter, mut chunks: mpsc::Receiver<Bytes>) -> std::io::Result<String> {
    let mut hasher = Sha256::new();
    while let Some(chunk) = chunks.blocking_recv() {
        hasher.update(&chunk);
        file.write_all(&chunk)?;
    }
    file.flush()?;
    Ok(hex::encode(hasher.finalize()))
}
