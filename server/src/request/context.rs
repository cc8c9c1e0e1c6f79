//! One request's identity, deadline and account, from its first header to the end of its reply.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tealight_store::Place;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Error, ErrorKind, Interruption, Report, Timings, Usage, Work, random};
use crate::memory::{Budget, Loan, Need, Reservation};

/// How long past its deadline a request waits for work that is about to stop by itself.
const GRACE: Duration = Duration::from_millis(150);
const NO_LIMIT: Duration = Duration::from_hours(365 * 24);

/// Is told of each request once it has ended.
pub type Observer = Arc<dyn Fn(Report) + Send + Sync>;

#[derive(Clone)]
pub struct RequestContext {
    pub id: String,
    /// The request's time limit, or just before Lambda's if that is sooner.
    pub deadline: Instant,
    batch_folder: Option<Place>,
    account: Arc<Account>,
}

/// Reports the request when the last holder lets go, which for a stream is after its handler returned.
struct Account {
    observer: Observer,
    started: Instant,
    report: Mutex<Report>,
    memory: Arc<Reservation>,
}

impl RequestContext {
    pub fn new(
        id: String,
        route: String,
        deadline: Instant,
        budget: &Arc<Budget>,
        observer: Observer,
    ) -> Self {
        Self::open(id, route, deadline, Reservation::new(budget), observer)
    }

    /// For work that no client waits for. It has no time limit, and leaves no log line.
    pub fn unhurried(budget: &Arc<Budget>) -> Self {
        Self::unobserved(Reservation::new(budget))
    }

    /// It is unhurried, and goes behind other requests for the models, the lanes and the memory.
    pub fn of_batch_line(budget: &Arc<Budget>, folder: Option<Place>) -> Self {
        Self { batch_folder: folder, ..Self::unobserved(Reservation::in_background(budget)) }
    }

    fn unobserved(memory: Reservation) -> Self {
        Self::open(random::id("req_"), String::new(), Instant::now() + NO_LIMIT, memory, Arc::new(drop))
    }

    fn open(id: String, route: String, deadline: Instant, memory: Reservation, observer: Observer) -> Self {
        let report = Mutex::new(Report { id: id.clone(), route, ..Report::default() });
        let account = Account { observer, started: Instant::now(), report, memory: Arc::new(memory) };
        Self { id, deadline, batch_folder: None, account: Arc::new(account) }
    }

    pub fn is_background(&self) -> bool {
        self.account.memory.is_background
    }

    /// For a batch's line, where the files that it names must be.
    pub fn batch_folder(&self) -> Option<&Place> {
        self.batch_folder.as_ref()
    }

    /// Lets few background requests at a time through `door`, so that another request waits for no more.
    pub async fn wait_if_background<'a>(&self, door: &'a Semaphore) -> Option<SemaphorePermit<'a>> {
        if self.is_background() { door.acquire().await.ok() } else { None }
    }

    /// What the models have done for the request so far.
    pub fn usage(&self) -> Usage {
        self.account.report.lock().work.as_ref().map(|work| work.usage).unwrap_or_default()
    }

    pub fn started(&self) -> Instant {
        self.account.started
    }

    pub fn record_status(&self, status: u16) {
        self.account.report.lock().status = Some(status);
    }

    pub fn record_work(&self, model: &str, usage: Usage, timings: Timings) {
        self.account.report.lock().work = Some(Work { model: model.into(), usage, timings });
    }

    pub fn record_tiles(&self, computed: usize) {
        self.account.report.lock().image_tiles += computed;
    }

    pub fn record_interruption(&self, interruption: Interruption) {
        self.account.report.lock().interruption.get_or_insert(interruption);
    }

    /// Sets memory aside until the request ends.
    pub async fn reserve(&self, need: Need) -> Result<(), Error> {
        self.in_time(async { Ok(self.account.memory.grow(need).await?) }).await
    }

    /// Sets memory aside until the loan is dropped.
    pub async fn borrow(&self, bytes: usize) -> Result<Loan, Error> {
        Ok(self.account.memory.lend(bytes).await?)
    }

    /// Keeps the request's memory set aside for as long as it is held.
    pub fn memory(&self) -> Arc<Reservation> {
        self.account.memory.clone()
    }

    /// When the request stops waiting for work that cannot be interrupted.
    pub fn cutoff(&self) -> Instant {
        self.deadline + GRACE
    }

    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::time::timeout_at(self.cutoff().into(), work).await.map_err(|_| Error::out_of_time())?
    }

    pub fn is_large(&self) -> bool {
        self.account.memory.has_large_input()
    }

    /// Waits for a model to load, but answers before the deadline whatever happens.
    pub async fn before_deadline<T>(&self, load: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let message = "The request's time ran out while the model loaded. Try again.";
        let outcome = tokio::time::timeout_at(self.deadline.into(), load).await;
        outcome.map_err(|_| Error::new(ErrorKind::Loading, message))?
    }
}

/// Blocking work calls this between its steps.
pub fn check_time(deadline: Instant) -> Result<(), Error> {
    if Instant::now() < deadline { Ok(()) } else { Err(Error::out_of_time()) }
}

impl Drop for Account {
    fn drop(&mut self) {
        let report = std::mem::take(self.report.get_mut());
        (self.observer)(Report { duration: self.started.elapsed(), ..report });
    }
}
