//! Single requests for objects, each tried again as `Patience` allows.

use std::ops::Range;

use aws_sdk_s3::error::SdkError;
use bytes::Bytes;
use futures_util::stream::BoxStream;

use super::{Bucket, GET, PUT};
use crate::error::{Result, StoreError};
use crate::remote::patience::Patience;

/// Any object is shorter.
const WHOLE: Range<u64> = 0..1 << 50;

impl Bucket {
    pub async fn size(&self, path: &str) -> Result<Option<u64>> {
        let (bucket, key) = self.address(path);
        let head =
            self.insist(path, GET, || self.client.head_object().bucket(&bucket).key(&key).send()).await;
        Ok(if_present(head)?.map(|head| head.content_length.unwrap_or_default() as u64))
    }

    pub async fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        if_present(self.read_up_to(path, WHOLE).await)
    }

    pub async fn read(&self, path: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let bytes = self.read_up_to(path, range.clone()).await?;
        if bytes.len() as u64 != range.end - range.start {
            let problem = "it is shorter than it was".into();
            return Err(StoreError::Transfer { file: self.url(path), problem });
        }
        Ok(bytes)
    }

    pub(super) async fn read_up_to(&self, path: &str, range: Range<u64>) -> Result<Vec<u8>> {
        Patience::new(&self.url(path), &self.throttling).whole(|| self.open(path, &range)).await
    }

    pub async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        let (bucket, key) = self.address(path);
        let send = || self.client.put_object().bucket(&bucket).key(&key).body(bytes.clone().into()).send();
        self.insist(path, PUT, send).await.map(drop)
    }

    pub async fn put_new(&self, path: &str, bytes: Bytes) -> Result<()> {
        let (bucket, key) = self.address(path);
        let request = || self.client.put_object().bucket(&bucket).key(&key).if_none_match("*");
        let send = || async {
            match request().body(bytes.clone().into()).send().await {
                Err(SdkError::ServiceError(taken)) if taken.raw().status().as_u16() == 412 => Ok(()),
                outcome => outcome.map(drop),
            }
        };
        self.insist(path, PUT, send).await
    }

    pub async fn remove(&self, path: &str) -> Result<()> {
        let (bucket, key) = self.address(path);
        let send = || self.client.delete_object().bucket(&bucket).key(&key).send();
        self.insist(path, "s3:DeleteObject", send).await.map(drop)
    }

    /// The paths that sort after `after`.
    pub fn list(self, after: String) -> BoxStream<'static, Result<String>> {
        let (bucket, prefix) = self.address("");
        let start = (!after.is_empty()).then(|| self.location.key(&after));
        let mut request = self.client.list_objects_v2().bucket(bucket).prefix(&prefix).set_start_after(start);
        Box::pin(async_stream::try_stream! {
            loop {
                let page = self.insist("", "s3:ListBucket", || request.clone().send()).await?;
                for key in page.contents.into_iter().flatten().filter_map(|object| object.key) {
                    yield key.strip_prefix(&prefix).unwrap_or(&key).to_owned();
                }
                let Some(token) = page.next_continuation_token else { break };
                request = request.continuation_token(token);
            }
        })
    }
}

fn if_present<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(StoreError::Missing { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}
