//! Files: uploaded inputs, and the outputs of batches. Each has a record that says where its content is.

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tealight_store::{Place, Writer};

use super::BatchStore;
use super::ids::{self, Shelf};
use crate::memory::Need;
use crate::request::{Error, ErrorKind, RequestContext};
use crate::tasks::batch::record;

#[derive(Deserialize, Serialize)]
pub struct StoredFile {
    pub id: String,
    pub filename: String,
    pub purpose: String,
    pub bytes: u64,
    pub created_at: i64,
    /// Relative to the store.
    pub(super) content: String,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Asc,
    #[default]
    Desc,
}

/// A file that has been received, and does not exist until it is kept.
pub struct Upload {
    file: StoredFile,
    writer: Writer,
}

impl BatchStore {
    pub(super) fn file_shelf(&self) -> Shelf {
        Shelf { folder: self.root.join("files"), kind: "file" }
    }

    pub async fn receive(
        &self,
        cx: &RequestContext,
        filename: String,
        chunks: impl Stream<Item = Result<Bytes, Error>>,
    ) -> Result<Upload, Error> {
        let id = ids::new("file-");
        let (content, mut chunks, mut bytes) = (format!("uploads/{id}.jsonl"), std::pin::pin!(chunks), 0);
        let mut writer = self.root.join(&content).writer().await?;
        while let Some(chunk) = chunks.try_next().await? {
            let not_yet_held = self.root.writing_bytes().saturating_sub(bytes);
            cx.reserve(Need::work(chunk.len().min(not_yet_held))).await?;
            bytes += chunk.len();
            writer.write(&chunk).await?;
        }
        if bytes == 0 {
            return Err(Error::invalid("file", "The file is empty."));
        }
        let (purpose, bytes) = ("batch".into(), bytes as u64);
        Ok(Upload {
            file: StoredFile { id, filename, purpose, bytes, created_at: record::now(), content },
            writer,
        })
    }

    pub async fn keep(&self, Upload { file, writer }: Upload) -> Result<StoredFile, Error> {
        writer.commit().await?;
        self.add_file(&file).await?;
        Ok(file)
    }

    pub(super) async fn add_file(&self, file: &StoredFile) -> Result<(), Error> {
        Ok(self.file_shelf().place(&file.id).put_new(record::encode(file)).await?)
    }

    pub async fn file(&self, id: &str) -> Result<StoredFile, Error> {
        self.file_shelf().get(id).await
    }

    /// Up to `count` files, from the one after `after` on.
    pub async fn files(
        &self,
        purpose: Option<&str>,
        order: Order,
        after: Option<&str>,
        count: usize,
    ) -> Result<Vec<StoredFile>, Error> {
        let shelf = self.file_shelf();
        let ids = match order {
            Order::Desc => shelf.ids(after).boxed(),
            Order::Asc => {
                let is_newer =
                    |id: &String| std::future::ready(Ok(after.is_none_or(|after| id.as_str() < after)));
                let newer: Vec<_> = shelf.ids(None).try_take_while(is_newer).try_collect().await?;
                stream::iter(newer.into_iter().rev().map(Ok)).boxed()
            }
        };
        let is_wanted =
            |file: &StoredFile| std::future::ready(purpose.is_none_or(|wanted| wanted == file.purpose));
        shelf.records(ids).try_filter(is_wanted).take(count).try_collect().await
    }

    pub async fn content(
        &self,
        cx: &RequestContext,
        file: &StoredFile,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        let content = self.place("file_id", &file.content)?;
        if content.size().await? != Some(file.bytes) {
            let cause = format!("The content of `{}` was changed or removed in the batch store.", file.id);
            return Err(Error::new(ErrorKind::NotFound, cause));
        }
        cx.reserve(Need::work(Place::READING_BYTES.min(file.bytes as usize))).await?;
        Ok(content.chunks(file.bytes).map_err(Error::from).boxed())
    }

    pub async fn delete(&self, id: &str) -> Result<(), Error> {
        let file = self.file(id).await?;
        if let Some(batch) = self.batch_reading(&file.content).await? {
            let cause = format!("The batch `{batch}` is reading this file. Wait for its end, or cancel it.");
            return Err(Error::invalid("file_id", cause));
        }
        // The record goes last, so that a delete which was cut short can be repeated.
        self.place("file_id", &file.content)?.remove().await?;
        Ok(self.file_shelf().place(id).remove().await?)
    }
}
