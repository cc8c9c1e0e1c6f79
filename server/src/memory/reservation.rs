//! The memory that one request has set aside.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Budget, Ledger, MB};

/// A request is ordinary up to these sizes. Large ones cannot starve ordinary ones.
const ORDINARY_INPUT_BYTES: u64 = 128 << 10;
const ORDINARY_BYTES: u64 = MB;
/// What large requests must leave to ordinary ones.
const KEPT_FOR_ORDINARY: u64 = 8 * MB;
/// What all inputs in progress may take beyond their ordinary size, however much memory there is.
const LARGE_INPUT_BYTES: u64 = 128 * MB;
/// The most that a batch's job holds while its lines run. No wait would free it for them.
pub const BATCH_JOB_BYTES: u64 = 13 * MB;
/// After a request of this size, what it freed goes back to the system, since the KV caches may now take it.
const WORTH_RETURNING: u64 = 4 * MB;
/// The next line needs the same memory. Returning it after each line with a schema took 3% of a batch's time.
const WORTH_RETURNING_IN_A_BATCH: u64 = 16 * MB;

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Need {
    /// The body, and what is parsed or compiled from it.
    pub input: u64,
    /// Everything else on the heap: sequences, scores and the reply.
    pub work: u64,
    /// The KV of the longest sequence. A cache need hold only one at a time, so requests share this.
    pub longest_sequence: u64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Shortage {
    #[error("Too many large requests are in progress. Try again.")]
    LargeInputs,
    #[error("The requests in progress leave too little memory for this one. Try again.")]
    ForNow,
    #[error(
        "This request needs {needed_mb} MB of memory, and the server has {room_mb} MB for requests. Ask for fewer \
         tokens, choices, inputs or log-probabilities, or give the server more memory."
    )]
    ForGood { needed_mb: u64, room_mb: u64 },
}

/// Dropping it gives the memory back.
pub struct Reservation {
    budget: Arc<Budget>,
    held: Mutex<Need>,
    pub is_background: bool,
}

/// Part of a reservation that is given back early, when this is dropped.
pub struct Loan {
    reservation: Arc<Reservation>,
    bytes: u64,
}

impl Need {
    pub fn input(bytes: usize) -> Self {
        Self { input: bytes as u64, ..Self::default() }
    }

    pub fn work(bytes: usize) -> Self {
        Self { work: bytes as u64, ..Self::default() }
    }

    fn heap(self) -> u64 {
        self.input + self.work
    }

    fn large_input(self) -> u64 {
        self.input.saturating_sub(ORDINARY_INPUT_BYTES)
    }
}

impl Reservation {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { budget: budget.clone(), held: Mutex::default(), is_background: false }
    }

    /// Together these take at most half of the room, and leave the rest to other requests and the KV caches.
    /// One alone may take more.
    pub fn in_background(budget: &Arc<Budget>) -> Self {
        Self { budget: budget.clone(), held: Mutex::default(), is_background: true }
    }

    /// Returns once the KV caches have made room.
    pub async fn grow(&self, more: Need) -> Result<(), Shortage> {
        let room_made = {
            let (mut held, mut ledger) = (self.held.lock(), self.budget.ledger.lock());
            let wanted = Need {
                input: held.input + more.input,
                work: held.work + more.work,
                longest_sequence: held.longest_sequence.max(more.longest_sequence),
            };
            ledger.remove(*held, self.is_background);
            let outcome = ledger.admit(wanted, self.is_background, self.budget.room(&ledger));
            *held = if outcome.is_ok() { wanted } else { *held };
            ledger.add(*held, self.is_background);
            outcome?;
            self.budget.limit_caches(&ledger)
        };
        room_made.await;
        Ok(())
    }

    /// For work that needs memory only while it runs.
    pub async fn lend(self: &Arc<Self>, bytes: usize) -> Result<Loan, Shortage> {
        self.grow(Need::work(bytes)).await?;
        Ok(Loan { reservation: self.clone(), bytes: bytes as u64 })
    }

    pub fn has_large_input(&self) -> bool {
        self.held.lock().large_input() > 0
    }

    fn give_back(&self, need: Need) {
        if need.heap() > if self.is_background { WORTH_RETURNING_IN_A_BATCH } else { WORTH_RETURNING } {
            tealight_kernels::return_free_memory();
        }
        let mut ledger = self.budget.ledger.lock();
        ledger.remove(need, self.is_background);
        drop(self.budget.limit_caches(&ledger));
        self.budget.given_back.notify_waiters();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let held = *self.held.get_mut();
        self.give_back(held);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.reservation.held.lock().work -= self.bytes;
        self.reservation.give_back(Need { work: self.bytes, ..Need::default() });
    }
}

impl Ledger {
    fn admit(&self, need: Need, is_background: bool, room: u64) -> Result<(), Shortage> {
        let room = room - if need.heap() > ORDINARY_BYTES { KEPT_FOR_ORDINARY } else { 0 };
        let in_all_caches = |bytes: u64| bytes * self.caches.len().max(1) as u64;
        let alone = need.heap() + in_all_caches(need.longest_sequence);
        let longest = self.longest_sequence().max(need.longest_sequence);
        let crowds_out = is_background && self.background > 0 && self.background + need.heap() > room / 2;
        let most = room.saturating_sub(if is_background { BATCH_JOB_BYTES } else { 0 });
        if alone > most {
            Err(Shortage::ForGood { needed_mb: alone.div_ceil(MB), room_mb: most / MB })
        } else if self.large_inputs + need.large_input() > LARGE_INPUT_BYTES {
            Err(Shortage::LargeInputs)
        } else if crowds_out || self.requests + need.heap() + in_all_caches(longest) > room {
            Err(Shortage::ForNow)
        } else {
            Ok(())
        }
    }

    pub(super) fn longest_sequence(&self) -> u64 {
        self.sequences.keys().next_back().map_or(0, |&bytes| bytes)
    }

    fn add(&mut self, need: Need, is_background: bool) {
        self.background += if is_background { need.heap() } else { 0 };
        self.requests += need.heap();
        self.large_inputs += need.large_input();
        if need.longest_sequence > 0 {
            *self.sequences.entry(need.longest_sequence).or_default() += 1;
        }
    }

    fn remove(&mut self, need: Need, is_background: bool) {
        self.background -= if is_background { need.heap() } else { 0 };
        self.requests -= need.heap();
        self.large_inputs -= need.large_input();
        if let Some(others) = self.sequences.remove(&need.longest_sequence).filter(|&count| count > 1) {
            self.sequences.insert(need.longest_sequence, others - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::memory::{Footprint, ModelShare, Size};

    /// Its requests have 220 MB, and large ones 212.
    async fn small_function() -> (Arc<Budget>, ModelShare) {
        let budget = Budget::new(Size { bytes: 512 * MB, is_function: true });
        let model = budget.add_model(Footprint { mapped: 156 * MB, allocated: 0 }).await;
        (budget, model)
    }

    async fn reserve(
        budget: &Arc<Budget>,
        work_mb: u64,
        sequence_mb: u64,
    ) -> Result<Arc<Reservation>, Shortage> {
        let reservation = Arc::new(Reservation::new(budget));
        reservation.grow(Need { input: 0, work: work_mb * MB, longest_sequence: sequence_mb * MB }).await?;
        Ok(reservation)
    }

    #[tokio::test]
    async fn only_what_could_fit_later_is_told_to_try_again() {
        let (budget, _model) = small_function().await;
        let never = Shortage::ForGood { needed_mb: 213, room_mb: 212 };
        assert_eq!(reserve(&budget, 113, 100).await.err(), Some(never));
        let first = reserve(&budget, 212, 0).await.unwrap();
        assert_eq!(reserve(&budget, 2, 0).await.err(), Some(Shortage::ForNow));
        assert!(reserve(&budget, 1, 0).await.is_ok(), "an ordinary request has room beside large ones");
        drop(first);
        assert!(reserve(&budget, 212, 0).await.is_ok());
    }

    #[tokio::test]
    async fn requests_share_the_room_for_the_longest_sequence() {
        let (budget, _model) = small_function().await;
        let both = [reserve(&budget, 10, 180).await.unwrap(), reserve(&budget, 10, 180).await.unwrap()];
        assert_eq!(reserve(&budget, 20, 0).await.err(), Some(Shortage::ForNow));
        drop(both);
        assert!(reserve(&budget, 200, 0).await.is_ok());
    }

    #[tokio::test]
    async fn a_batch_leaves_half_of_the_room_unless_one_line_needs_more() {
        let (budget, _model) = small_function().await;
        let line = async |mb: usize| {
            let reservation = Reservation::in_background(&budget);
            reservation.grow(Need::work(mb << 20)).await.map(|()| reservation)
        };
        let lines = [line(50).await.unwrap(), line(50).await.unwrap()];
        assert_eq!(line(10).await.err(), Some(Shortage::ForNow));
        assert!(reserve(&budget, 100, 0).await.is_ok());
        drop(lines);
        assert!(line(199).await.is_ok());
    }

    #[tokio::test]
    async fn a_loan_ends_before_its_request() {
        let (budget, _model) = small_function().await;
        let request = reserve(&budget, 100, 0).await.unwrap();
        let loan = request.lend(100 << 20).await.unwrap();
        assert_eq!(reserve(&budget, 100, 0).await.err(), Some(Shortage::ForNow));
        drop(loan);
        assert!(reserve(&budget, 100, 0).await.is_ok());
    }

    #[tokio::test]
    async fn a_model_waits_for_the_sequences_that_hold_its_memory() {
        let (budget, _model) = small_function().await;
        let long_answer = reserve(&budget, 0, 180).await.unwrap();
        let mut second = Box::pin(budget.add_model(Footprint { mapped: 0, allocated: 100 * MB }));
        assert!(second.as_mut().now_or_never().is_none());
        drop(long_answer);
        assert!(second.now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_line_that_cannot_fit_beside_its_job_is_not_told_to_wait() {
        let (budget, _model) = small_function().await;
        let _job = reserve(&budget, 12, 0).await.unwrap();
        let line = async |mb| Reservation::in_background(&budget).grow(Need::work((mb * MB) as usize)).await;
        assert_eq!(line(199).await, Ok(()));
        assert_eq!(line(205).await, Err(Shortage::ForGood { needed_mb: 205, room_mb: 199 }));
    }
}
