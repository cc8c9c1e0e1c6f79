//! Work that would hold up the thread that carries the sockets.

use std::ops::Range;
use std::panic::resume_unwind;

use futures_util::{Stream, StreamExt, stream};
use tokio::task::{JoinError, spawn_blocking};
use tokio_util::task::AbortOnDropHandle;

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(spawn_blocking(work).await)
}

/// Reads `size` bytes in parts, and gives them in order. Each has a task, which goes on while earlier parts are in use.
pub fn in_parts<F: Future<Output: Send> + Send + 'static>(
    size: u64,
    part_bytes: u64,
    at_once: usize,
    read: impl Fn(Range<u64>) -> F,
) -> impl Stream<Item = F::Output> {
    stream::iter((0..size).step_by(part_bytes as usize))
        .map(move |start| AbortOnDropHandle::new(tokio::spawn(read(start..size.min(start + part_bytes)))))
        .buffered(at_once)
        .map(joined)
}

/// Passes a task's panic on to its caller.
pub fn joined<T>(outcome: Result<T, JoinError>) -> T {
    outcome.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => resume_unwind(panic),
        Err(cancelled) => resume_unwind(Box::new(cancelled)),
    })
}
