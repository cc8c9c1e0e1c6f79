//! Copies a manifest's files from the Hub or S3, hashing them on the way and resuming after a break.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::blocks::BlockWriter;
use super::error::{IoContext, Result, StoreError};
use super::hub::Repository;
use super::manifest::Entry;
use super::s3::Bucket;

/// Tries in a row that bring no new byte, before a transfer is given up.
pub const ATTEMPTS: u32 = 5;
pub const FIRST_BACKOFF: Duration = Duration::from_millis(200);
/// One connection to S3 is slower than a function's network, so a large object is read in parts at once.
const S3_PART_BYTES: u64 = 4 << 20;
const S3_PARTS_AT_ONCE: usize = 8;
const FILES_AT_ONCE: usize = 4;

pub enum Remote {
    Hub(Repository),
    S3(Bucket),
}

/// A reply to a request for a range, which the server is free to ignore.
pub struct Body {
    /// Where in the file the bytes start.
    pub offset: u64,
    pub file_size: Option<u64>,
    pub chunks: BoxStream<'static, Result<Bytes, String>>,
}

impl Body {
    pub fn new(
        content_range: Option<&str>,
        content_length: Option<u64>,
        chunks: BoxStream<'static, Result<Bytes, String>>,
    ) -> Self {
        let parsed = content_range.and_then(|range| {
            let (span, size) = range.strip_prefix("bytes ")?.split_once('/')?;
            Some((span.split_once('-')?.0.parse().ok()?, size.parse().ok()))
        });
        let (offset, file_size) = parsed.unwrap_or((0, content_length));
        Self { offset, file_size, chunks }
    }
}

pub fn range_header(range: &Range<u64>) -> String {
    format!("bytes={}-{}", range.start, range.end - 1)
}

/// Waits longer after each failure, and gives up after the last.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub async fn after(&mut self, file: &str, problem: String) -> Result<()> {
        self.failures += 1;
        if self.failures == ATTEMPTS {
            let problem = format!("{problem}, {ATTEMPTS} times in a row; check the network and start again");
            return Err(StoreError::Transfer { file: file.into(), problem });
        }
        tracing::warn!("retrying {file}: {problem}");
        tokio::time::sleep(FIRST_BACKOFF * (1 << (self.failures - 1))).await;
        Ok(())
    }
}

impl Remote {
    fn url(&self, path: &str) -> String {
        match self {
            Self::Hub(repository) => repository.url(path),
            Self::S3(bucket) => bucket.url(path),
        }
    }

    async fn open(&self, path: &str, range: &Range<u64>) -> Result<Body> {
        match self {
            Self::Hub(repository) => repository.open(path, range).await,
            Self::S3(bucket) => bucket.open(path, range).await,
        }
    }

    /// Exactly the bytes of `range`, in order, over as many connections as that takes.
    fn read(self: Arc<Self>, entry: Entry, mut range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        let file = self.url(&entry.path);
        let mut backoff = Backoff::default();
        Box::pin(async_stream::try_stream! {
            while !range.is_empty() {
                let mut body = self.open(&entry.path, &range).await?;
                entry.check_size(&file, body.file_size.unwrap_or(entry.size))?;
                let broken = loop {
                    let chunk = match body.chunks.next().await {
                        _ if body.offset > range.start => break Some("the reply starts too late".into()),
                        Some(Ok(chunk)) => chunk,
                        Some(Err(problem)) => break Some(problem),
                        None => break Some(format!("the reply ended after {} of {} bytes", body.offset, entry.size)),
                    };
                    let wanted = overlap(&chunk, body.offset, &range);
                    body.offset += chunk.len() as u64;
                    if !wanted.is_empty() {
                        range.start += wanted.len() as u64;
                        backoff = Backoff::default();
                        yield wanted;
                    }
                    if range.is_empty() {
                        break None;
                    }
                };
                if let Some(problem) = broken {
                    backoff.after(&file, problem).await?;
                }
            }
        })
    }

    /// A small part of a file. A part cannot be checked against the hash, so it is not for serving from.
    pub async fn bytes(self: &Arc<Self>, entry: &Entry, range: Range<u64>) -> Result<Vec<u8>> {
        self.clone().read(entry.clone(), range).map_ok(Vec::from).try_concat().await
    }

    fn read_file(self: Arc<Self>, entry: Entry) -> BoxStream<'static, Result<Bytes>> {
        let size = entry.size;
        if matches!(*self, Self::Hub(_)) {
            return self.read(entry, 0..size);
        }
        stream::iter((0..size).step_by(S3_PART_BYTES as usize))
            .map(move |start| {
                let part = self.clone().read(entry.clone(), start..size.min(start + S3_PART_BYTES));
                // A task of its own goes on receiving while earlier parts are being written.
                AbortOnDropHandle::new(tokio::spawn(part.try_collect::<Vec<_>>()))
            })
            .buffered(S3_PARTS_AT_ONCE)
            .map(|part| super::joined(part).map(|chunks| stream::iter(chunks).map(Ok)))
            .try_flatten()
            .boxed()
    }
}

/// The part of `chunk`, which lies at `offset` in its file, that is inside `range`.
fn overlap(chunk: &Bytes, offset: u64, range: &Range<u64>) -> Bytes {
    let index = |position: u64| position.saturating_sub(offset).min(chunk.len() as u64) as usize;
    chunk.slice(index(range.start)..index(range.end))
}

/// Drawn only on a terminal.
pub fn progress_bar(verb: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {eta}");
    ProgressBar::new(bytes)
        .with_style(style.expect("the template is valid"))
        .with_message(verb)
        .with_finish(ProgressFinish::AndClear)
}

pub async fn download(remote: &Arc<Remote>, entries: Vec<Entry>, folder: &Path) -> Result<()> {
    let progress =
        progress_bar("Downloading", entries.iter().fold(0, |sum, entry| sum.saturating_add(entry.size)));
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
    let sha256 = super::joined(writer.await).writing(&path)?;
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
