//! What the client adds to the times of a server whose tokens come on a script.
//!
//! The server runs in this process, on the same cores, so its own lateness counts against the client.

#[path = "../tests/client/scripted.rs"]
mod scripted;
#[expect(dead_code, reason = "shared with the tests, which use the rest")]
#[path = "../tests/client/support.rs"]
mod support;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const FIRST_TOKEN_MS: u64 = 500;
const MAX_ADDED_MS: f64 = 1.0;

fn main() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    println!("streams  at once  failed  gap, ms  median ITL  p99 ITL  median TTFT - script");
    for (streams, gap_ms, tokens) in [(1, 20, 100), (100, 20, 200), (1000, 50, 100)] {
        let bench = support::Bench::timed(FIRST_TOKEN_MS, gap_ms);
        let result = bench.single(&format!("--num-prompts {streams} --output-len {tokens}"));
        let [held, failed, median, p99, ttft] =
            ["max_concurrent_requests", "failed", "median_itl_ms", "p99_itl_ms", "median_ttft_ms"]
                .map(|key| result[key].as_f64().unwrap());
        let late = ttft - FIRST_TOKEN_MS as f64;
        println!("{streams:7}  {held:7}  {failed:6}  {gap_ms:7}  {median:10.3}  {p99:7.2}  {late:20.2}");
        assert_eq!(held, f64::from(streams), "the client did not hold every stream at once");
        assert!(streams > 100 || median - (gap_ms as f64) < MAX_ADDED_MS, "the client adds too much to ITL");
    }
}
