//! The lines that are being answered: enough to keep the engine full, and no more than the memory holds.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tealight_store::Place;
use tokio::task::JoinSet;

use super::line::{Fault, Request};
use super::parts::Entry;
use crate::request::Usage;

/// The engine's 64 sequences, and half as many that are ready to take their places.
pub const WIDTH: usize = 96;
/// No line starts while those in hand have this much.
pub const HELD_BYTES: usize = 4 << 20;
/// After a refusal for lack of room, when no other line is running whose end would make some.
const PAUSE: Duration = Duration::from_millis(100);

/// Answers a line as the server would answer the request.
pub type Routes = Arc<dyn Fn(Call) -> BoxFuture<'static, Answer> + Send + Sync>;

#[derive(Clone)]
pub struct Call {
    pub url: String,
    pub body: Bytes,
    /// Where the files that it names must be.
    pub folder: Option<Place>,
}

pub struct Answer {
    pub status: u16,
    pub request_id: String,
    /// JSON, on one line.
    pub body: Bytes,
    pub usage: Usage,
}

/// Dropping it cancels the lines.
pub struct Crew {
    routes: Routes,
    /// Each gives no entry if the server had no room for it.
    running: JoinSet<(Request, Option<Entry>)>,
    turned_away: VecDeque<Request>,
    bytes: usize,
    /// It falls to what the server has room for, and [`Self::widen`] tries for more.
    width: usize,
    widest: usize,
}

impl Crew {
    pub fn new(routes: Routes, width: usize) -> Self {
        Self { routes, running: JoinSet::new(), turned_away: VecDeque::new(), bytes: 0, width, widest: width }
    }

    pub fn has_room(&self) -> bool {
        self.running.len() + self.turned_away.len() < self.width && self.bytes < HELD_BYTES
    }

    pub fn add(&mut self, request: Request) {
        self.bytes += request.bytes();
        self.start(request, Duration::ZERO);
    }

    pub fn widen(&mut self) {
        self.width = self.widest.min(self.width + self.width.div_ceil(4));
    }

    /// The next line to end, with the first line of its range. `None` if there are no lines. It can be cancelled.
    pub async fn next(&mut self) -> Option<(u64, Entry)> {
        let mut pause = Duration::ZERO;
        loop {
            while self.running.len() < self.width
                && let Some(request) = self.turned_away.pop_front()
            {
                self.start(request, pause);
            }
            let (request, entry) = self.running.join_next().await?.expect("a line's panic is caught");
            if let Some(entry) = entry {
                self.bytes -= request.bytes();
                return Some((request.range, entry));
            }
            self.turned_away.push_back(request);
            self.width = self.running.len().max(1);
            pause = if self.running.is_empty() { PAUSE } else { Duration::ZERO };
        }
    }

    fn start(&mut self, request: Request, pause: Duration) {
        let routes = self.routes.clone();
        self.running.spawn(async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let entry = AssertUnwindSafe(answer(&routes, &request)).catch_unwind().await;
            let entry = entry.unwrap_or_else(|_| Some(request.failed(Fault::unexpected())));
            (request, entry)
        });
    }
}

async fn answer(routes: &Routes, request: &Request) -> Option<Entry> {
    match request.call.clone() {
        Ok(call) => {
            let answer = routes(call).await;
            (!matches!(answer.status, 429 | 503)).then(|| request.answered(&answer))
        }
        Err(fault) => Some(request.failed(fault)),
    }
}
