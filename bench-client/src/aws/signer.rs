//! Signature Version 4 for Lambda: its Function URLs and its API.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::Request;
use tokio::sync::Mutex;

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(60);

pub struct Signer {
    pub config: SdkConfig,
    pub region: String,
    credentials: Mutex<Credentials>,
}

impl Signer {
    /// Uses the AWS configuration's region unless one is given.
    pub async fn new(region: Option<&str>) -> Result<Self> {
        let mut loader = aws_config::from_env();
        if let Some(region) = region {
            loader = loader.region(Region::new(region.to_owned()));
        }
        let config = loader.load().await;
        let region = config.region().context("no AWS region; set AWS_REGION")?.to_string();
        Ok(Self { credentials: Mutex::new(credentials(&config).await?), config, region })
    }

    pub async fn sign(&self, request: &mut Request) -> Result<()> {
        let now = SystemTime::now();
        let identity = {
            let mut current = self.credentials.lock().await;
            if current.expiry().is_some_and(|expiry| expiry < now + RENEW_BEFORE_EXPIRY) {
                *current = credentials(&self.config).await?;
            }
            current.clone().into()
        };
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let params = SigningParams::builder().identity(&identity).region(&self.region).name("lambda");
        let params = params.time(now).settings(settings).build()?.into();
        let body = SignableBody::Bytes(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
        let signable = SignableRequest::new(
            request.method().as_str(),
            request.url().as_str(),
            std::iter::empty(),
            body,
        )?;
        let (headers, _) = sign(signable, &params)?.into_parts().0.into_parts();
        for header in headers {
            request.headers_mut().insert(header.name(), header.value().parse()?);
        }
        Ok(())
    }
}

async fn credentials(config: &SdkConfig) -> Result<Credentials> {
    const ADVICE: &str =
        "no AWS credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
    config.credentials_provider().context(ADVICE)?.provide_credentials().await.context(ADVICE)
}
