//! Runs CPU-bound work away from the one thread that carries the streams.

use tokio::sync::Semaphore;

use super::{Error, RequestContext, check_time};

/// Large bodies, schemas and replies.
pub static SLOW: Lane = Lane::new(3);
/// Work that is sure to take only milliseconds, so that it never waits behind the slow kind.
pub static QUICK: Lane = Lane::new(2);

/// Jobs that run a few at a time, in the order of their arrival.
pub struct Lane {
    turns: Semaphore,
    background: Semaphore,
}

impl Lane {
    pub const fn new(jobs_at_once: usize) -> Self {
        Self { turns: Semaphore::const_new(jobs_at_once), background: Semaphore::const_new(1) }
    }

    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        spawn(self.turns.acquire().await, work).await
    }

    /// Runs a step towards a request's answer: within its time, and with `working_bytes` set aside meanwhile.
    pub async fn prepare<T: Send + 'static>(
        &'static self,
        cx: &RequestContext,
        working_bytes: usize,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        cx.in_time(async {
            let turn = (cx.wait_if_background(&self.background).await, self.turns.acquire().await);
            check_time(cx.deadline)?;
            spawn((turn, cx.borrow(working_bytes).await?), work).await?
        })
        .await
    }

    /// Work that is not costly runs in place, since it takes less time than waking a thread.
    pub async fn run_if<T: Send + 'static>(
        &'static self,
        is_costly: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        if is_costly { self.run(work).await } else { Ok(work()) }
    }
}

/// `held` lasts as long as the work, which goes on even if its request is dropped.
async fn spawn<T: Send + 'static>(
    held: impl Send + 'static,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let job = tokio::task::spawn_blocking(move || {
        let _held = held;
        work()
    });
    job.await.map_err(|_| Error::unexpected())
}
