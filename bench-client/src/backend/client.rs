//! HTTP to one engine: one connection pool, with its key or signature.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Request, Response, redirect};
use serde::de::DeserializeOwned;

use super::reply::MAX_REPLY_BYTES;
use super::{BaseUrl, Failure, FailureKind, Reply, ReplyReader, Requests, encoded};
use crate::aws::Signer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Reading on to the end of the body returns the connection to the pool.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_JSON_BYTES: usize = 16 << 20;

/// How requests prove who sent them.
pub struct Access<'a> {
    /// The variable that holds a Bearer key, if it is not OpenAI's.
    pub api_key_env: Option<&'a str>,
    pub sigv4: bool,
}

#[derive(Clone)]
pub struct Client {
    pub base_url: BaseUrl,
    http: reqwest::Client,
    signer: Option<Arc<Signer>>,
    read_timeout: Duration,
}

impl Client {
    pub async fn new(base_url: BaseUrl, access: Access<'_>, read_timeout: Duration) -> Result<Self> {
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        let key_name = access.api_key_env.unwrap_or("OPENAI_API_KEY");
        if let Some(key) = std::env::var(key_name).ok().filter(|key| !key.is_empty()) {
            let bearer = format!("Bearer {}", key.trim()).parse();
            headers
                .insert(AUTHORIZATION, bearer.with_context(|| format!("{key_name} cannot go in a header"))?);
        }
        let mut builder = reqwest::Client::builder()
            .default_headers(headers)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if base_url.is_loopback() {
            builder = builder.no_proxy();
        }
        let signer =
            if access.sigv4 { Some(Arc::new(Signer::new(base_url.lambda_region()).await?)) } else { None };
        Ok(Self { base_url, http: builder.build()?, signer, read_timeout })
    }

    /// Sends one measured request. Returns when it was sent, and how it went.
    pub async fn exchange(&self, requests: &Requests, body: Bytes) -> (Instant, Result<Reply, Failure>) {
        let request = self.request(&requests.path, &requests.headers, Some(body)).await;
        let sent = Instant::now();
        let read = async {
            if !requests.protocol.generates() {
                let body = self.whole_body(request?, MAX_REPLY_BYTES).await?;
                return encoded::read(&body, sent.elapsed());
            }
            let mut response = self.in_time(sent, self.send(request?)).await??;
            let mut reader = ReplyReader::new(requests.protocol);
            while let Some(chunk) = self.in_time(sent + reader.last_progress(), response.chunk()).await?? {
                reader.feed(&chunk, sent.elapsed())?;
                if reader.is_done() {
                    let _ = tokio::time::timeout(DRAIN_TIMEOUT, response.chunk()).await;
                    break;
                }
                // A flood of pings leaves no wait that could time out.
                if (sent + reader.last_progress()).elapsed() > self.read_timeout {
                    return Err(self.timed_out());
                }
            }
            reader.finish(sent.elapsed())
        };
        (sent, read.await)
    }

    /// Posts `body`, or gets `path` if there is none, and reads the reply as JSON.
    pub async fn json<T: DeserializeOwned>(
        &self,
        path: &str,
        headers: &HeaderMap,
        body: Option<Bytes>,
    ) -> Result<T, Failure> {
        let reply = self.whole_body(self.request(path, headers, body).await?, MAX_JSON_BYTES).await?;
        serde_json::from_slice(&reply).map_err(|error| Failure::new(FailureKind::Malformed, error))
    }

    async fn whole_body(&self, request: Request, max_bytes: usize) -> Result<Vec<u8>, Failure> {
        let read = async {
            let (mut response, mut reply) = (self.send(request).await?, Vec::new());
            while let Some(chunk) = response.chunk().await? {
                reply.extend_from_slice(&chunk);
                if reply.len() > max_bytes {
                    let why = format!("the reply is longer than {max_bytes} bytes");
                    return Err(Failure::new(FailureKind::Malformed, why));
                }
            }
            Ok(reply)
        };
        self.in_time(Instant::now(), read).await?
    }

    /// Gets `path`, for its status alone.
    pub async fn probe(&self, path: &str) -> Result<(), Failure> {
        let request = self.request(path, &HeaderMap::new(), None).await?;
        self.in_time(Instant::now(), self.send(request)).await?.map(drop)
    }

    /// The HTTP library's own read timeout starts again at every byte, even a ping's.
    async fn in_time<T>(&self, since: Instant, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::time::timeout_at((since + self.read_timeout).into(), work).await.map_err(|_| self.timed_out())
    }

    fn timed_out(&self) -> Failure {
        let seconds = self.read_timeout.as_secs();
        Failure::new(FailureKind::Timeout, format_args!("no progress for {seconds} s; see --read-timeout"))
    }

    async fn request(
        &self,
        path: &str,
        headers: &HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Request, Failure> {
        let url = format!("{}{path}", self.base_url);
        let builder = match body {
            Some(body) => self.http.request(Method::POST, url).body(body),
            None => self.http.request(Method::GET, url),
        };
        let mut request = builder.headers(headers.clone()).build()?;
        if let Some(signer) = &self.signer {
            let signed = signer.sign(&mut request).await;
            signed.map_err(|error| Failure::new(FailureKind::Credentials, format_args!("{error:#}")))?;
        }
        Ok(request)
    }

    async fn send(&self, request: Request) -> Result<Response, Failure> {
        let mut response = self.http.execute(request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let start_of_body =
            response.chunk().await.ok().flatten().unwrap_or_else(|| status.to_string().into());
        Err(Failure::new(FailureKind::Status(status.as_u16()), String::from_utf8_lossy(&start_of_body)))
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let kind = if error.is_connect() || error.is_builder() {
            FailureKind::Connect
        } else if error.is_timeout() {
            FailureKind::Timeout
        } else {
            FailureKind::Truncated
        };
        Self::new(kind, anyhow::Error::from(error).root_cause())
    }
}
