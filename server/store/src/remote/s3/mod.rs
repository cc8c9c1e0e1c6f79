//! S3, and services that speak its protocol.

mod failure;
pub mod location;
mod objects;
pub mod upload;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::error::SdkError;
use aws_sdk_s3::operation::get_object::GetObjectOutput;
use futures_util::{StreamExt, TryFutureExt, stream};
use indicatif::ProgressBar;
use tokio::sync::OnceCell;

use self::failure::{S3Error, setback};
use self::location::S3Location;
use self::upload::{PART_BYTES, Upload};
use super::aws;
use crate::disk::blocks;
use crate::disk::task::blocking;
use crate::error::{Result, with_causes};
use crate::manifest::{MANIFEST_FILE, MAX_MANIFEST_BYTES, Manifest};
use crate::remote::patience::{Patience, Setback, Throttling};
use crate::remote::transfer::{Body, progress_bar, range_header};

const STALL_LIMIT: Duration = Duration::from_secs(10);
/// For one request, whose reply begins only when its bytes have crossed a link that it shares.
const UPLOAD_LIMIT: Duration = Duration::from_secs(10 * 60);
const UPLOAD_PARTS_AT_ONCE: usize = 8;
const GET: &str = "s3:GetObject";
const PUT: &str = "s3:PutObject";

/// One prefix in a bucket.
#[derive(Clone)]
pub struct Bucket {
    client: Client,
    location: S3Location,
    pub(super) throttling: Throttling,
}

async fn client() -> Client {
    let shared = aws::config().await;
    let custom_endpoint =
        shared.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
    let config = aws_sdk_s3::config::Builder::from(shared)
        // `Patience` retries, and tells throttling from failure.
        .retry_config(RetryConfig::disabled())
        // Other services seldom have a host name for each bucket.
        .force_path_style(custom_endpoint)
        // Models and a batch's input have hashes of their own, from end to end.
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    Client::from_conf(config.build())
}

impl Bucket {
    pub async fn connect(location: &S3Location, throttling: &Throttling) -> Self {
        // One for the process, so that its credentials and connections are reused.
        static CLIENT: OnceCell<Client> = OnceCell::const_new();
        let client = CLIENT.get_or_init(client).await.clone();
        Self { client, location: location.clone(), throttling: throttling.clone() }
    }

    pub fn url(&self, path: &str) -> String {
        self.location.url(path)
    }

    pub async fn manifest(&self) -> Result<Manifest> {
        let bytes = self.read_up_to(MANIFEST_FILE, 0..MAX_MANIFEST_BYTES + 1).await?;
        Manifest::parse(&bytes, self.url(MANIFEST_FILE))
    }

    pub async fn open(&self, path: &str, range: &Range<u64>) -> Result<Body, Setback> {
        // Set for reads alone: this limit runs until the reply starts, which a slow upload delays.
        let timeouts = TimeoutConfig::builder().read_timeout(STALL_LIMIT).build();
        let request = self.client.get_object().bucket(&self.location.bucket).key(self.location.key(path));
        let request = request.range(range_header(range)).customize();
        let reply =
            request.config_override(aws_sdk_s3::Config::builder().timeout_config(timeouts)).send().await;
        let GetObjectOutput { body, content_range, content_length, .. } =
            reply.map_err(|error| setback(error, self.url(path), GET))?;
        let chunks = stream::unfold(body, |mut body| async move {
            let chunk = match tokio::time::timeout(STALL_LIMIT, body.next()).await {
                Ok(chunk) => chunk?.map_err(with_causes),
                Err(_) => Err("the reply stalled".into()),
            };
            Some((chunk, body))
        });
        let content_length = content_length.and_then(|length| length.try_into().ok());
        Ok(Body::new(content_range.as_deref(), content_length, chunks.boxed()))
    }

    /// The manifest goes last, so that a new prefix has none until its files are there.
    pub async fn upload(&self, folder: &Path, manifest: &Manifest) -> Result<()> {
        let progress = progress_bar("Uploading", manifest.size());
        for entry in manifest.entries() {
            let mut upload = Upload::new(self.clone(), &entry.path, UPLOAD_PARTS_AT_ONCE);
            let outcome = send_file(&mut upload, folder.join(&entry.path), entry.size, &progress).await;
            upload.abort().await;
            outcome?;
        }
        self.put(MANIFEST_FILE, manifest.to_json().into()).await
    }

    /// The bucket's name, and the key.
    fn address(&self, path: &str) -> (String, String) {
        (self.location.bucket.clone(), self.location.key(path))
    }

    /// `action` is the permission that the request needs.
    async fn insist<T, E: S3Error, F>(&self, path: &str, action: &str, send: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let file = self.url(path);
        let limit = if action == PUT { UPLOAD_LIMIT } else { STALL_LIMIT };
        let attempt = || {
            tokio::time::timeout(
                limit,
                Box::pin(send()).map_err(|error| setback(error, file.clone(), action)),
            )
            .unwrap_or_else(|_| Err(Setback::Broken("no reply came".into())))
        };
        Patience::new(&file, &self.throttling).insist(attempt).await
    }
}

async fn send_file(upload: &mut Upload, file: PathBuf, size: u64, progress: &ProgressBar) -> Result<()> {
    for start in (0..size).step_by(PART_BYTES) {
        let (file, end) = (file.clone(), size.min(start + PART_BYTES as u64));
        upload.write(&blocking(move || blocks::read_part(&file, start..end)).await?).await?;
        progress.inc(end - start);
    }
    upload.complete().await
}
