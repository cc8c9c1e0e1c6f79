//! Jobs against routes that only echo, so that they can be stopped and repeated at every point.

use std::fs;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, TryStreamExt};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{Notify, Semaphore};

use super::lines::LINE_BYTES;
use super::*;
use crate::memory::{Budget, Size};
use crate::request::Usage;

struct Scene {
    folder: TempDir,
    job: Job,
    budget: Arc<Budget>,
}

impl Scene {
    fn new(input: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("input"), input).unwrap();
        let root: Place = folder.path().to_str().unwrap().parse().unwrap();
        let job =
            Job { input: root.join("input"), out: root.join("out"), folder: root.clone(), endpoint: None };
        Self { folder, job, budget: Budget::new(Size::of_process(None)) }
    }

    fn cx(&self) -> RequestContext {
        RequestContext::unhurried(&self.budget)
    }

    async fn run(&self) -> Result<Summary, Error> {
        Ok(self.job.run(&echo(), &self.cx(), pending()).await?.unwrap())
    }

    async fn ranges(&self, lines: u64) -> Vec<Range> {
        self.job.plan(&echo(), &self.cx(), Some(lines)).await.unwrap();
        self.job.ranges().await.unwrap().try_collect().await.unwrap()
    }

    /// What `pointer` finds in each line of a result.
    fn column(&self, file: &str, pointer: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.folder.path().join("out").join(file)).unwrap();
        text.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap().pointer(pointer).unwrap().clone())
            .collect()
    }

    #[track_caller]
    fn assert_answered(&self, count: usize) {
        assert_eq!(
            self.column("output.jsonl", "/response/body"),
            (0..count).map(|n| json!({"n": n})).collect::<Vec<_>>()
        );
    }
}

fn line(n: usize) -> String {
    json!({"custom_id": format!("id-{n}"), "method": "POST", "url": "/echo", "body": {"n": n}}).to_string()
}

fn lines(count: usize) -> String {
    (0..count).map(|n| line(n) + "\n").collect()
}

/// `status` sees each line's number, and may take its time.
fn worker<F: Future<Output = u16> + Send + 'static>(
    status: impl Fn(u64) -> F + Send + Sync + 'static,
) -> Worker {
    let routes = move |Call { body, .. }| {
        let status = status(serde_json::from_slice::<Value>(&body).unwrap()["n"].as_u64().unwrap());
        let usage = Usage { prompt_tokens: 2, ..Usage::default() };
        status.map(move |status| Answer { status, request_id: String::new(), body, usage }).boxed()
    };
    Worker { routes: Arc::new(routes), models: Vec::new(), progress: Box::new(|_| {}) }
}

fn echo() -> Worker {
    worker(async |_| 200)
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    let clean = lines(5);
    let joined = format!("{}\u{feff}{}", &clean[..line(0).len() + 1], &clean[line(0).len() + 1..]);
    for text in [
        clean.trim_end().into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("\u{feff}\n \t\n{}", clean.replace('\n', " \r\n\r\n")),
        clean.replace("POST", "post"),
        clean.replace(r#""method":"POST","#, ""),
        joined,
    ] {
        let scene = Scene::new(&text);
        assert_eq!(scene.run().await.unwrap().requests, 5, "{text:?}");
        scene.assert_answered(5);
    }
}

#[tokio::test]
async fn each_bad_line_gives_one_error_with_its_number() {
    let long = format!(r#"{{"custom_id": "{}"}}"#, "a".repeat(LINE_BYTES));
    let bad: [(&[u8], &str); 10] = [
        (b"{\"custom_id\": \"cut", "invalid_json_line"),
        (b"[\"a\", \"POST\", \"/echo\", {}]", "invalid_json_line"),
        (b"{\"custom_id\": \"caf\xe9\"}", "invalid_json_line"),
        (br#"{"url": "/echo", "body": {}}"#, "invalid_request"),
        (br#"{"custom_id": 7, "url": "/echo", "body": {}}"#, "invalid_request"),
        (br#"{"custom_id": "a", "method": "GET", "url": "/echo", "body": {}}"#, "invalid_request"),
        (br#"{"custom_id": "b", "body": {}}"#, "invalid_request"),
        (br#"{"custom_id": "c", "url": "/echo"}"#, "invalid_request"),
        (br#"{"custom_id": "id\u002d0", "url": "/echo", "body": {}}"#, "duplicate_custom_id"),
        (long.as_bytes(), "request_too_large"),
    ];
    let text = bad.iter().enumerate().map(|(n, (bad, _))| [line(n).as_bytes(), b"\n\n", bad, b"\n"].concat());
    let scene = Scene::new(text.collect::<Vec<_>>().concat());
    scene.ranges(3).await;
    assert_eq!(scene.run().await.unwrap().tally.failed, 10);
    scene.assert_answered(10);
    assert_eq!(scene.column("errors.jsonl", "/error/line"), (1..=10).map(|n| 3 * n).collect::<Vec<_>>());
    assert_eq!(scene.column("errors.jsonl", "/error/code"), bad.map(|(_, code)| code));
    assert_eq!(scene.column("errors.jsonl", "/custom_id")[5..9], ["a", "b", "c", "id-0"]);
    assert_eq!(scene.column("errors.jsonl", "/error/message")[8], "Line 1 has the same `custom_id`.");
}

#[tokio::test]
async fn a_job_that_is_stopped_anywhere_answers_each_line_once_and_in_order() {
    const LINES: usize = 300;
    for seed in 0..8 {
        let (scene, mut random) = (Scene::new(lines(LINES)), StdRng::seed_from_u64(seed));
        scene.ranges(random.random_range(1..200)).await;
        let saved = Arc::new(AtomicUsize::new(0));
        let summary = loop {
            let (stop, scramble) = (Arc::new(Notify::new()), random.random::<u64>() | 1);
            let (stopper, counter, stop_at) =
                (stop.clone(), saved.clone(), saved.load(SeqCst) + random.random_range(1..150));
            let progress = Box::new(move |progress: Progress| {
                if matches!(progress, Progress::Answered(_)) && counter.fetch_add(1, SeqCst) + 1 == stop_at {
                    stopper.notify_one();
                }
            });
            let out_of_order = worker(move |n| async move {
                for _ in 0..n.wrapping_mul(scramble) >> 58 {
                    tokio::task::yield_now().await;
                }
                200
            });
            let worker = Worker { progress, ..out_of_order };
            if let Some(summary) = scene.job.run(&worker, &scene.cx(), stop.notified()).await.unwrap() {
                break summary;
            }
        };
        scene.assert_answered(LINES);
        assert_eq!(
            (saved.load(SeqCst), summary.tally.usage.input_tokens),
            (LINES, 2 * LINES as u64),
            "{seed}"
        );
        assert!(!scene.folder.path().join("out/tealight-work").exists());
    }
}

#[tokio::test]
async fn steps_that_run_twice_change_nothing() {
    let (scene, worker) = (Scene::new(lines(50)), echo());
    let (ranges, cx) = (scene.ranges(20).await, scene.cx());
    let work = async |range: &Range| {
        scene.job.work_on(&worker, &cx, range.clone(), &mut Shift::of_width(None)).await.unwrap()
    };
    assert!(scene.job.finish(&cx).await.is_err_and(|error| error.cause().contains("0 of 50 lines")));
    for range in ranges.iter().rev() {
        assert_eq!(tokio::join!(work(range), work(range)), (true, true));
    }
    let (first, second) = tokio::join!(scene.job.finish(&cx), scene.job.finish(&cx));
    assert_eq!([first, second].map(|summary| summary.unwrap().tally.completed), [50, 50]);
    assert!(work(&ranges[0]).await);
    scene.assert_answered(50);
    assert!(!scene.folder.path().join("out/tealight-work").exists());
}

#[tokio::test]
async fn a_line_that_the_server_has_no_room_for_waits() {
    let (scene, room) = (Scene::new(lines(200)), Arc::new(Semaphore::new(3)));
    let crowded = worker(move |_| {
        let place = room.clone().try_acquire_owned();
        tokio::task::yield_now().map(move |()| if place.is_ok() { 200 } else { 429 })
    });
    scene.job.run(&crowded, &scene.cx(), pending()).await.unwrap();
    scene.assert_answered(200);
}

#[tokio::test]
async fn a_line_that_outlasts_a_worker_even_alone_is_given_up() {
    let stuck = worker(async |n| if n == 1 { pending().await } else { 200 });
    let scene = Scene::new(lines(3));
    let (range, mut widths) = (scene.ranges(10).await.remove(0), vec![Shift::of_width(None).width]);
    loop {
        let deadline = Instant::now() + Duration::from_millis(400);
        let cx = RequestContext::new(String::new(), String::new(), deadline, &scene.budget, Arc::new(drop));
        let mut shift = Shift::of_width(widths.last().copied());
        if scene.job.work_on(&stuck, &cx, range.clone(), &mut shift).await.unwrap() {
            break;
        }
        widths.push(shift.width);
    }
    widths.dedup();
    assert_eq!(widths, [96, 12, 1]);
    scene.job.finish(&scene.cx()).await.unwrap();
    assert_eq!(scene.column("output.jsonl", "/custom_id"), ["id-0", "id-2"]);
    assert_eq!(scene.column("errors.jsonl", "/error/code"), ["request_timeout"]);
}

#[tokio::test]
async fn an_input_that_changes_after_the_plan_is_refused() {
    for changed in [lines(4).replace("id-3", "id-9"), lines(3)] {
        let scene = Scene::new(lines(4));
        let range = scene.ranges(2).await.remove(1);
        fs::write(scene.folder.path().join("input"), changed).unwrap();
        let refusal =
            scene.job.work_on(&echo(), &scene.cx(), range, &mut Shift::of_width(None)).await.unwrap_err();
        assert!(refusal.cause().contains("since been changed"), "{refusal}");
    }
}

#[tokio::test]
async fn a_job_that_cannot_begin_says_why_and_writes_nothing() {
    let utf16: Vec<u8> = format!("\u{feff}{}", lines(1)).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (input, cause) in
        [(&b""[..], "no requests"), (b"\r\n\r\n", "no requests"), (&utf16, "Save it as UTF-8")]
    {
        let scene = Scene::new(input);
        assert!(scene.run().await.is_err_and(|error| error.cause().contains(cause)), "{cause}");
        assert!(!scene.folder.path().join("out").exists());
    }
    let scene = Scene::new(lines(1));
    scene.job.output().put("precious".into()).await.unwrap();
    assert!(scene.run().await.is_err_and(|error| error.cause().contains("is not from this job")));
    assert_eq!(scene.job.output().get().await.unwrap().unwrap(), "precious");
}
