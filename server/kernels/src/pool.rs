//! The compute threads. A token takes about 150 parallel jobs of some microseconds each, so
//! workers spin between jobs, and park only when none has come for a while.

use std::{
    any::Any,
    io,
    marker::PhantomData,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// Longer than the pause between two steps, so that a worker stays awake through an answer.
const PATIENCE: Duration = Duration::from_micros(500);
/// About 5 µs on Zen 4. After that a waiting thread offers its core to others.
const SPINS_BEFORE_YIELDING: usize = 256;

// The gate is one word: the job's number, whether workers may enter, and how many are inside.
const INSIDE: u64 = 0xffff;
const OPEN: u64 = 1 << 16;
const NEXT_JOB: u64 = 1 << 17;

type Task<'a> = &'a (dyn Fn(usize) + Sync);

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

#[repr(align(128))]
struct Shared {
    gate: AtomicU64,
    task: AtomicPtr<Task<'static>>,
    parked: AtomicUsize,
    stopping: AtomicBool,
    shares: Box<[Share]>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// The run of indices that one thread starts on. Neighbouring indices read neighbouring memory.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
}

impl Pool {
    pub(crate) fn new(threads: usize) -> io::Result<Self> {
        let threads = threads.clamp(1, INSIDE as usize);
        let shared = Arc::new(Shared {
            gate: AtomicU64::new(0),
            task: AtomicPtr::default(),
            parked: AtomicUsize::new(0),
            stopping: AtomicBool::new(false),
            shares: (0..threads).map(|_| Share::default()).collect(),
            panic: Mutex::default(),
        });
        let mut pool = Self { shared, workers: Vec::new() };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            pool.workers
                .push(thread::Builder::new().name("compute".into()).spawn(move || shared.serve(index))?);
        }
        Ok(pool)
    }

    pub(crate) fn threads(&self) -> usize {
        self.shared.shares.len()
    }

    /// Calls `task` with the number and contents of each chunk of `items`, in parallel.
    pub fn for_each_chunk<T: Send>(
        &mut self,
        items: &mut [T],
        size: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let count = items.len();
        let items = Disjoint::new(items);
        self.run(count.div_ceil(size), &|index| {
            // SAFETY: `run` passes each index once, and the chunks of two indices do not overlap.
            task(index, unsafe { items.slice(index * size, size.min(count - index * size)) });
        });
    }

    /// Calls `task` once for each index below `count`. A panic in a task resumes here.
    ///
    /// The caller waits only for workers that have begun, so one that the system has paused
    /// between jobs costs nothing but its help.
    pub(crate) fn run(&mut self, count: usize, task: Task) {
        if count < 2 || self.workers.is_empty() {
            return (0..count).for_each(task);
        }
        let (shared, threads) = (&*self.shared, self.threads());
        for (index, share) in shared.shares.iter().enumerate() {
            share.next.store((count * index).div_ceil(threads), Relaxed);
            share.end.store((count * (index + 1)).div_ceil(threads), Relaxed);
        }
        shared.task.store((&raw const task).cast_mut().cast(), Relaxed);
        shared.gate.fetch_add(NEXT_JOB | OPEN, SeqCst);
        if shared.parked.load(SeqCst) > 0 {
            self.wake_workers();
        }

        shared.work(0, task);
        shared.gate.fetch_and(!OPEN, AcqRel);
        while !spin_until(|| shared.gate.load(Acquire) & INSIDE == 0) {
            thread::yield_now();
        }
        let panic = shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(payload) = panic {
            panic::resume_unwind(payload);
        }
    }

    fn wake_workers(&self) {
        self.workers.iter().for_each(|worker| worker.thread().unpark());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        self.shared.gate.fetch_add(NEXT_JOB, SeqCst);
        self.wake_workers();
        for worker in self.workers.drain(..) {
            let _never_panics = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        let mut job = 0;
        while !self.stopping.load(SeqCst) {
            self.wait_for_job_after(job);
            let entry = self.gate.fetch_update(SeqCst, SeqCst, |gate| (gate & OPEN != 0).then_some(gate + 1));
            job = entry.unwrap_or_else(|closed| closed) / NEXT_JOB;
            if entry.is_ok() {
                // SAFETY: the pointer was stored before the gate opened, and `run`, which owns what
                // it points to, neither returns nor unwinds while a worker is inside.
                self.work(index, unsafe { *self.task.load(Relaxed) });
                self.gate.fetch_sub(1, Release);
            }
        }
    }

    fn wait_for_job_after(&self, job: u64) {
        let has_come = || self.gate.load(SeqCst) / NEXT_JOB != job;
        let mut idle_since = None;
        while !spin_until(has_come) {
            if idle_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                thread::yield_now();
                continue;
            }
            self.parked.fetch_add(1, SeqCst);
            if !has_come() {
                thread::park();
            }
            self.parked.fetch_sub(1, SeqCst);
        }
    }

    /// Works through the thread's own share, then helps with the others.
    fn work(&self, thread: usize, task: Task) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            let (before, after) = self.shares.split_at(thread);
            for share in after.iter().chain(before) {
                let end = share.end.load(Relaxed);
                let claims = std::iter::repeat_with(|| share.next.fetch_add(1, Relaxed));
                claims.take_while(|&index| index < end).for_each(task);
            }
        }));
        if let Err(payload) = outcome {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }
}

fn spin_until(condition: impl Fn() -> bool) -> bool {
    (0..SPINS_BEFORE_YIELDING).any(|_| {
        condition() || {
            std::hint::spin_loop();
            false
        }
    })
}

/// A buffer that several tasks write, each in its own part.
pub(crate) struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing it only hands parts of a `&mut [T]` to other threads, which `T: Send` allows.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(items: &'a mut [T]) -> Self {
        Self { start: items.as_mut_ptr(), len: items.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other slice that overlaps this one may be alive.
    #[inline(always)]
    pub unsafe fn slice(&self, start: usize, len: usize) -> &'a mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is inside the borrowed buffer, and the caller keeps it exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}
