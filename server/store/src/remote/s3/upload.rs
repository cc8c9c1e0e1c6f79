//! Sends an object of unknown size: in one request if it is small, and otherwise in parts.

use std::collections::VecDeque;
use std::mem::take;

use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use super::{Bucket, PUT};
use crate::disk::task::joined;
use crate::error::Result;

/// S3 takes 10,000 parts, so an object may have 78 GB.
pub const PART_BYTES: usize = 8 << 20;

pub struct Upload {
    bucket: Bucket,
    path: String,
    parts_at_once: usize,
    /// Set while S3 holds parts of an object that is not complete.
    id: Option<String>,
    buffer: Vec<u8>,
    sending: VecDeque<AbortOnDropHandle<Result<CompletedPart>>>,
    sent: Vec<CompletedPart>,
}

impl Upload {
    pub fn new(bucket: Bucket, path: &str, parts_at_once: usize) -> Self {
        let (buffer, sending, sent) = Default::default();
        Self { bucket, path: path.into(), parts_at_once, id: None, buffer, sending, sent }
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.buffer.len() == PART_BYTES {
                self.send_part().await?;
            }
            let (fitting, rest) = bytes.split_at(bytes.len().min(PART_BYTES - self.buffer.len()));
            self.buffer.extend_from_slice(fitting);
            bytes = rest;
        }
        Ok(())
    }

    pub async fn complete(&mut self) -> Result<()> {
        if self.id.is_none() {
            return self.bucket.put(&self.path, take(&mut self.buffer).into()).await;
        }
        self.send_part().await?;
        self.wait_until_sending(0).await?;
        let parts = CompletedMultipartUpload::builder().set_parts(Some(take(&mut self.sent))).build();
        let (bucket, key) = self.bucket.address(&self.path);
        let request = self.bucket.client.complete_multipart_upload().bucket(bucket).key(key);
        let request = request.set_upload_id(self.id.clone()).multipart_upload(parts);
        self.bucket.insist(&self.path, PUT, || request.clone().send()).await?;
        self.id = None;
        Ok(())
    }

    /// S3 bills for the parts of an unfinished upload. A drop does this too, if the process lives long enough.
    pub fn abort(&mut self) -> impl Future<Output = ()> + use<> {
        let (bucket, key) = self.bucket.address(&self.path);
        let request = self.bucket.client.abort_multipart_upload().bucket(bucket).key(key);
        let request = self.id.take().map(|id| request.upload_id(id));
        async {
            if let Some(request) = request {
                request.send().await.ok();
            }
        }
    }

    async fn send_part(&mut self) -> Result<()> {
        let (client, (bucket, key)) = (self.bucket.client.clone(), self.bucket.address(&self.path));
        if self.id.is_none() {
            let create = || client.create_multipart_upload().bucket(&bucket).key(&key).send();
            self.id = Some(self.bucket.insist(&self.path, PUT, create).await?.upload_id.unwrap_or_default());
        }
        self.wait_until_sending(self.parts_at_once - 1).await?;
        let number = (self.sent.len() + self.sending.len() + 1) as i32;
        let (sender, path, id) = (self.bucket.clone(), self.path.clone(), self.id.clone());
        let bytes = Bytes::from(take(&mut self.buffer));
        self.sending.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
            let request = || client.upload_part().bucket(&bucket).key(&key).set_upload_id(id.clone());
            let send = || request().part_number(number).body(bytes.clone().into()).send();
            let e_tag = sender.insist(&path, PUT, send).await?.e_tag;
            Ok(CompletedPart::builder().part_number(number).set_e_tag(e_tag).build())
        })));
        Ok(())
    }

    async fn wait_until_sending(&mut self, parts: usize) -> Result<()> {
        while self.sending.len() > parts
            && let Some(oldest) = self.sending.pop_front()
        {
            self.sent.push(joined(oldest.await)?);
        }
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(_), Ok(runtime)) = (&self.id, tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.abort());
        }
    }
}
