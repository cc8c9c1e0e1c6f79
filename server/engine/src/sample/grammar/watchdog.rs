//! llguidance limits the work of a mask, but not the text that a grammar forces, and a short pattern such as
//! `(a{9999}){9999}` would hold up every stream. A thread cancels such a step, and ends when none are taken.

use std::{collections::BTreeMap, thread, time::Duration};

use llguidance::{CancellationHandle, Matcher};
use parking_lot::Mutex;

/// Ticks are counted, not time, so that a process that was frozen does not blame its grammar.
const TICK: Duration = Duration::from_millis(100);
const MAX_TICKS: u32 = 10;

struct Watchdog {
    /// The steps under way, by number, with the ticks that each has seen.
    steps: BTreeMap<u64, (Option<CancellationHandle>, u32)>,
    started: u64,
    awake: bool,
}

static WATCHDOG: Mutex<Watchdog> = Mutex::new(Watchdog { steps: BTreeMap::new(), started: 0, awake: false });

pub(super) fn watched<T>(matcher: &mut Matcher, step: impl FnOnce(&mut Matcher) -> T) -> T {
    let mut dog = WATCHDOG.lock();
    dog.started += 1;
    let number = dog.started;
    dog.steps.insert(number, (matcher.cancellation_handle(), 0));
    dog.awake = dog.awake || thread::Builder::new().name("grammar-watch".into()).spawn(keep_watch).is_ok();
    drop(dog);
    let result = step(matcher);
    WATCHDOG.lock().steps.remove(&number);
    result
}

fn keep_watch() {
    let mut seen = 0;
    loop {
        thread::sleep(TICK);
        let mut dog = WATCHDOG.lock();
        if dog.steps.is_empty() && dog.started == seen {
            dog.awake = false;
            return;
        }
        seen = dog.started;
        for (handle, ticks) in dog.steps.values_mut() {
            *ticks += 1;
            if let Some(handle) = handle.as_ref().filter(|_| *ticks >= MAX_TICKS) {
                handle.cancel();
            }
        }
    }
}
