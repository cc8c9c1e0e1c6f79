//! One request's identity, deadline and account, from its first header to the end of its reply.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use axum::extract::{FromRequestParts, MatchedPath, Request, State};
use axum::http::HeaderValue;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use rand::rngs::OsRng;
use rand::{Rng, TryRngCore};
use tracing::Instrument;

use crate::app::App;
use crate::error::{ApiError, ErrorKind};
use crate::generation::{Timings, Usage};
use crate::lambda::Invocation;
use crate::limits;
use crate::telemetry::{self, Interruption, RequestReport};

#[derive(Clone)]
pub struct RequestContext {
    pub id: String,
    pub started: Instant,
    /// The request's time limit, or just before Lambda's if that is sooner.
    pub deadline: Instant,
    account: Arc<Account>,
}

/// Reports the request when the last holder lets go, which for a stream is after its handler returned.
struct Account {
    app: Arc<App>,
    started: Instant,
    report: Mutex<RequestReport>,
    reserved_bytes: Mutex<usize>,
}

impl RequestContext {
    fn new(app: Arc<App>, request: &Request) -> Self {
        let started = Instant::now();
        let invocation = app.function.as_ref().and_then(|_| Invocation::from_headers(request.headers()));
        let time_limit = started + app.options.request_timeout;
        let (id, deadline) = match invocation {
            Some(invocation) => {
                (invocation.request_id, invocation.stop_at.unwrap_or(time_limit).min(time_limit))
            }
            None => (random_id("req_"), time_limit),
        };
        // The pattern, never the path, which is the client's text.
        let route = request.extensions().get().map_or("unknown", MatchedPath::as_str).to_owned();
        let report = RequestReport {
            id: id.clone(),
            route,
            status: None,
            interruption: None,
            duration: Duration::ZERO,
            work: None,
        };
        let account = Account { app, started, report: Mutex::new(report), reserved_bytes: Mutex::new(0) };
        Self { id, started, deadline, account: Arc::new(account) }
    }

    pub fn record(&self, usage: &Usage, timings: &Timings) {
        lock(&self.account.report).work = Some((*usage, *timings));
    }

    /// Notes a bad end that the status line cannot show.
    pub fn interrupt(&self, interruption: Interruption) {
        lock(&self.account.report).interruption.get_or_insert(interruption);
    }

    /// Sets memory aside until the request ends.
    pub fn reserve(&self, bytes: usize) -> Result<(), ApiError> {
        let busy =
            |_| ApiError::new(ErrorKind::Overloaded, "Too many large requests are in progress. Try again.");
        let mut reserved = lock(&self.account.reserved_bytes);
        let more = shared_part(*reserved + bytes) - shared_part(*reserved);
        self.account.app.shared_memory.try_acquire_many(more as u32).map_err(busy)?.forget();
        *reserved += bytes;
        Ok(())
    }

    pub fn is_small(&self) -> bool {
        shared_part(*lock(&self.account.reserved_bytes)) == 0
    }

    /// Waits for a model to load, but answers before the deadline whatever happens.
    pub async fn before_deadline<T>(
        &self,
        load: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        tokio::time::timeout_at(self.deadline.into(), load).await.unwrap_or_else(|_| {
            Err(ApiError::new(
                ErrorKind::Loading,
                "The request's time ran out while the model loaded. Try again.",
            ))
        })
    }
}

impl<S: Sync> FromRequestParts<S> for RequestContext {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(parts.extensions.get::<Self>().expect("`track` wraps every route").clone())
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.app.shared_memory.add_permits(shared_part(*lock(&self.reserved_bytes)));
        let report = RequestReport { duration: self.started.elapsed(), ..lock(&self.report).clone() };
        telemetry::publish(&self.app, report);
    }
}

/// The outermost middleware: gives each request its context.
pub async fn track(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let cx = RequestContext::new(app, &request);
    request.extensions_mut().insert(cx.clone());
    let mut response =
        next.run(request).instrument(tracing::error_span!("request", request_id = cx.id)).await;
    lock(&cx.account.report).status = Some(response.status().as_u16());
    if let Ok(id) = HeaderValue::from_str(&cx.id) {
        response.headers_mut().insert("x-request-id", id);
    }
    response
}

fn shared_part(reserved_bytes: usize) -> usize {
    reserved_bytes.saturating_sub(limits::OWN_MEMORY_BYTES)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Drawn from the system each time, because every copy of a SnapStart snapshot shares its generators.
pub fn random_seed() -> u64 {
    OsRng.unwrap_err().random()
}

pub fn random_id(prefix: &str) -> String {
    format!("{prefix}{:016x}{:08x}", random_seed(), random_seed() as u32)
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
