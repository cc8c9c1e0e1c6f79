//! A loopback server that offers one folder as a Hub repository and as an S3 prefix, with faults on demand.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Notify;

use super::tiny::WEIGHTS;

pub const HUB_ID: &str = "tests/tiny";
pub const S3_URL: &str = "s3://bucket/tiny";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// How much of a reply is sent before it breaks.
pub const BREAK_AFTER: usize = 1_000_000;

/// What happens to one request for the weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Status(u16),
    Reset,
    Stall,
    IgnoreRange,
    IgnoreRangeAndReset,
    FlipAByte,
    DropAByte,
}

pub struct Origin {
    pub url: String,
    pub stalled: Notify,
    folder: PathBuf,
    faults: Mutex<Vec<Fault>>,
    requests: Mutex<Vec<(String, HeaderMap)>>,
}

impl Origin {
    pub async fn start(folder: PathBuf) -> Arc<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let origin = Arc::new(Self {
            url,
            stalled: Notify::new(),
            folder,
            faults: Mutex::default(),
            requests: Mutex::default(),
        });
        let routes = Router::new()
            .route(&format!("/api/models/{HUB_ID}/revision/main"), get(async || Json(json!({"sha": COMMIT}))))
            .route(&format!("/api/models/{HUB_ID}/tree/{COMMIT}"), get(tree))
            .route(&format!("/{HUB_ID}/resolve/{COMMIT}/{{*path}}"), get(file))
            .route("/bucket/tiny/{*path}", get(file))
            .layer(from_fn_with_state(origin.clone(), record))
            .with_state(origin.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        origin
    }

    /// One for each of the next requests for the weights.
    pub fn inject(&self, faults: &[Fault]) {
        *self.faults.lock().unwrap() = faults.iter().rev().copied().collect();
    }

    /// The headers of each request so far whose path ends so.
    pub fn requests(&self, ending: &str) -> Vec<HeaderMap> {
        let requests = self.requests.lock().unwrap();
        requests
            .iter()
            .filter(|(path, _)| path.ends_with(ending))
            .map(|(_, headers)| headers.clone())
            .collect()
    }
}

async fn record(State(origin): State<Arc<Origin>>, request: Request, next: Next) -> Response {
    origin.requests.lock().unwrap().push((request.uri().path().into(), request.headers().clone()));
    next.run(request).await
}

async fn tree(State(origin): State<Arc<Origin>>) -> Json<Vec<Value>> {
    let describe = |entry: fs::DirEntry| {
        let (path, bytes) = (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
        let lfs = json!({"oid": hex::encode(Sha256::digest(&bytes)), "size": bytes.len()});
        let lfs = (!path.ends_with(".json")).then_some(lfs);
        json!({"type": "file", "size": bytes.len(), "lfs": lfs, "path": path})
    };
    Json(fs::read_dir(&origin.folder).unwrap().flatten().map(describe).collect())
}

async fn file(State(origin): State<Arc<Origin>>, Path(path): Path<String>, headers: HeaderMap) -> Response {
    let Ok(mut bytes) = fs::read(origin.folder.join(&path)) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let fault = (path == WEIGHTS).then(|| origin.faults.lock().unwrap().pop()).flatten();
    match fault {
        Some(Fault::Status(status)) => return StatusCode::from_u16(status).unwrap().into_response(),
        Some(Fault::FlipAByte) => bytes[BREAK_AFTER] ^= 1,
        Some(Fault::DropAByte) => bytes.truncate(bytes.len() - 1),
        _ => {}
    }
    let (mut bytes, mut reply) = (Bytes::from(bytes), Response::builder());
    let honours_range = !matches!(fault, Some(Fault::IgnoreRange | Fault::IgnoreRangeAndReset));
    if let Some(range) = headers.get(header::RANGE).filter(|_| honours_range) {
        let (first, last) = range.to_str().unwrap().trim_start_matches("bytes=").split_once('-').unwrap();
        let (first, last) =
            (first.parse::<usize>().unwrap(), last.parse::<usize>().unwrap().min(bytes.len() - 1));
        reply =
            reply.status(206).header(header::CONTENT_RANGE, format!("bytes {first}-{last}/{}", bytes.len()));
        bytes = bytes.slice(first..=last);
    }
    reply.header(header::CONTENT_LENGTH, bytes.len()).body(body(origin, bytes, fault)).unwrap()
}

fn body(origin: Arc<Origin>, bytes: Bytes, fault: Option<Fault>) -> Body {
    if !matches!(fault, Some(Fault::Reset | Fault::IgnoreRangeAndReset | Fault::Stall)) {
        return bytes.into();
    }
    Body::from_stream(async_stream::stream! {
        yield Ok(bytes.slice(..BREAK_AFTER.min(bytes.len() / 2)));
        // Lets those bytes leave first.
        tokio::time::sleep(Duration::from_millis(50)).await;
        if fault == Some(Fault::Stall) {
            origin.stalled.notify_one();
            std::future::pending::<()>().await;
        }
        yield Err(std::io::Error::other("reset"));
    })
}
