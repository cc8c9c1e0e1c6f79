//! Whatever breaks, the next start succeeds or says why, and a bad file is never served.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;

use super::origin::Fault::{self, *};
use super::origin::{HUB_ID, S3_URL};
use super::tiny::{self, WEIGHTS};
use super::{BINARY, CHAT, Scene, assert_says, edit, failure, question, success};

const PACK_FROM_HUB: &str = "pack --model tests/tiny --out out";
const ALWAYS: usize = 100;

/// Returns where each request for the weights started.
pub async fn survives(source: &str, faults: &[Fault]) -> Vec<u64> {
    let scene = Scene::new().await;
    scene.write_manifest().await;
    scene.origin.inject(faults);
    let mut pack = scene.command(&format!("pack --model {source} --out out"));
    if faults.contains(&Stall) {
        pack.env("HF_HUB_DOWNLOAD_TIMEOUT", "3");
    }
    success(pack.output().await.unwrap());
    assert_eq!(scene.read_json("out/manifest.json")["files"], scene.clean_pack().await);
    let start = |range: &str| range["bytes=".len()..range.find('-').unwrap()].parse().unwrap();
    scene.origin.requests(WEIGHTS).iter().map(|headers| start(headers["range"].to_str().unwrap())).collect()
}

#[tokio::test]
async fn a_download_resumes_after_any_number_of_resets() {
    let starts = survives(HUB_ID, &[Reset; 6]).await;
    assert_eq!(starts.len(), 7);
    assert!(starts.is_sorted() && starts[6] > 0, "{starts:?}");
    assert_eq!(survives(S3_URL, &[Reset; 3]).await.len(), 2 + 3);
}

#[tokio::test]
async fn a_download_resumes_after_a_stall() {
    let (hub, s3) = tokio::join!(survives(HUB_ID, &[Stall]), survives(S3_URL, &[Stall]));
    assert!(hub.len() >= 2 && s3.len() >= 3, "{hub:?} {s3:?}");
}

#[tokio::test]
async fn a_reply_that_drips_is_abandoned() {
    let (hub, s3) = tokio::join!(survives(HUB_ID, &[Drip]), survives(S3_URL, &[Drip]));
    assert!(hub.len() == 2 && hub[1] > 0 && s3.len() == 2 + 1, "{hub:?} {s3:?}");
}

#[tokio::test]
async fn a_busy_source_is_tried_again() {
    assert_eq!(survives(HUB_ID, &[Status(503), Status(429)]).await, [0, 0, 0]);
    assert_eq!(survives(S3_URL, &[Status(503), Status(500)]).await.len(), 2 + 2);
}

#[tokio::test]
async fn a_source_may_ignore_ranges() {
    assert!(survives(HUB_ID, &[Reset, IgnoreRange]).await[1] > 0);
    assert_eq!(survives(S3_URL, &[IgnoreRange; ALWAYS]).await.len(), 2);
}

async fn gives_up(source: &str, fault: Fault, cause: &str) {
    let scene = Scene::new().await;
    scene.write_manifest().await;
    scene.origin.inject(&[fault; ALWAYS]);
    let log = scene.fails(&format!("pack --model {source} --out out")).await;
    assert_says(log.lines().last().unwrap(), &[WEIGHTS, cause]);
    assert_eq!((scene.cached(WEIGHTS), scene.cached(".pack")), (vec![], vec![]));
    scene.origin.inject(&[]);
    assert_eq!(scene.pack(source).await, scene.clean_pack().await);
}

#[tokio::test]
async fn a_source_that_stays_broken_is_reported() {
    tokio::join!(
        gives_up(HUB_ID, IgnoreRangeAndReset, "times in a row"),
        gives_up(HUB_ID, Status(503), "503"),
        gives_up(HUB_ID, Status(401), "HF_TOKEN"),
        gives_up(S3_URL, Status(500), "S3 answered 500, 5 times in a row; try again later"),
        gives_up(S3_URL, Status(403), "grant s3:GetObject"),
    );
}

#[tokio::test]
async fn altered_weights_are_caught_at_download() {
    for source in [HUB_ID, S3_URL] {
        tokio::join!(gives_up(source, FlipAByte, "SHA-256"), gives_up(source, DropAByte, "its size is"));
    }
}

#[tokio::test]
async fn a_server_tries_a_failed_load_again() {
    let scene = Scene::new().await;
    scene.origin.inject(&[FlipAByte]);
    let server = scene.serve("--model tests/tiny");
    let refusal = server.send(CHAT, question()).await;
    assert!(refusal.status().is_server_error());
    assert_says(&refusal.text().await.unwrap(), &[WEIGHTS, "SHA-256"]);
    server.post(CHAT, question()).await;
}

#[tokio::test]
async fn a_damaged_cache_mends_itself() {
    let scene = Scene::new().await;
    let expected = scene.pull_and_pack(HUB_ID).await;
    edit(&scene.cached("weights.pack")[0], |bytes| bytes.truncate(1000));
    edit(&scene.cached(WEIGHTS)[0], |bytes| bytes[100_000] ^= 1);
    assert_eq!(scene.pack(HUB_ID).await, expected);
}

/// Changes a byte as a failing disk would, with no trace in the file's date.
fn rot(file: &Path, index: usize) {
    let date = file.metadata().unwrap().modified().unwrap();
    edit(file, |bytes| bytes[index] ^= 0x80);
    fs::File::open(file).unwrap().set_modified(date).unwrap();
}

#[tokio::test]
async fn a_server_makes_a_damaged_cached_pack_again() {
    let scene = Scene::new().await;
    let answer = async |source| {
        scene.serve(&format!("--model {source} --precision q8")).post(CHAT, question()).await["choices"]
            .take()
    };
    for source in ["model", HUB_ID] {
        fs::remove_dir_all(scene.path("cache")).unwrap();
        let expected = answer(source).await;
        for (file, index) in [("weights.pack", 70), ("prompt.pack", 0), ("prompt.pack", 60)] {
            rot(&scene.cached(file)[0], index);
            assert_eq!(answer(source).await, expected, "{source}: {file} at {index}");
        }
        edit(&scene.cached("weights.pack")[0], |bytes| bytes[100_000..].fill(0));
        assert_eq!(answer(source).await, expected, "{source}");
    }
    assert_eq!(scene.origin.requests(WEIGHTS).len(), 1);
}

#[tokio::test]
async fn a_damaged_copy_of_a_pack_in_s3_is_fetched_again() {
    let scene = Scene::new().await;
    fs::write(scene.path("system.txt"), "Answer in verse. ".repeat(12)).unwrap();
    scene.succeeds("pack --model model --out packed --warm system.txt --cache-dir elsewhere").await;
    fs::remove_dir_all(scene.path("model")).unwrap();
    fs::rename(scene.path("packed"), scene.path("model")).unwrap();
    let expected = scene.pack(S3_URL).await;

    rot(&scene.cached("warm.pack")[0], 70);
    scene.serve(&format!("--model {S3_URL}")).post(CHAT, question()).await;
    rot(&scene.cached("weights.pack")[0], 100_000);
    assert_eq!(scene.pack(S3_URL).await, expected);
    assert_eq!(scene.origin.requests("warm.pack").len(), 3);
}

#[tokio::test]
async fn leftovers_of_a_killed_download_are_cleared_by_any_later_one() {
    let scene = Scene::new().await;
    scene.origin.inject(&[Stall]);
    let mut child = scene.command(PACK_FROM_HUB).spawn().unwrap();
    scene.origin.stalled.notified().await;
    child.kill().await.unwrap();
    assert_eq!(scene.cached(&format!("partial/{WEIGHTS}")).len(), 1);
    let expected = scene.pull_and_pack("model").await;
    assert!(scene.cached("partial").is_empty());
    assert_eq!(scene.pack(HUB_ID).await, expected);
}

#[tokio::test]
async fn a_kill_at_any_point_leaves_nothing_wrong() {
    const POINTS: u32 = 16;
    let scene = Scene::new().await;
    let started = Instant::now();
    scene.succeeds(PACK_FROM_HUB).await;
    let whole = started.elapsed().min(Duration::from_secs(2));
    let expected = scene.clean_pack().await;
    for point in 0..POINTS {
        fs::remove_dir_all(scene.path("cache")).unwrap();
        fs::remove_dir_all(scene.path("out")).unwrap();
        let mut child = scene.command(PACK_FROM_HUB).spawn().unwrap();
        tokio::time::sleep(whole * point / POINTS).await;
        child.kill().await.unwrap();
        if scene.path("out/manifest.json").exists() {
            scene.succeeds("verify out").await;
        }
        assert_eq!(scene.pack(HUB_ID).await, expected, "killed at {point}/{POINTS}");
        assert_eq!(super::files_under(&scene.path("out")).len(), 3);
        assert!(scene.cached("partial").is_empty());
    }
}

#[tokio::test]
async fn processes_that_share_a_cache_download_once() {
    let scene = Scene::new().await;
    // The pauses before the retries keep the first download open while the others arrive.
    scene.origin.inject(&[Status(503); 2]);
    let commands = ["a", "b", "b"].map(|out| format!("pack --model {HUB_ID} --out {out}"));
    futures_util::future::join_all(commands.iter().map(|command| scene.succeeds(command))).await;
    assert_eq!(scene.origin.requests(WEIGHTS).len(), 3);
    assert_eq!(scene.succeeds("verify a").await, scene.succeeds("verify b").await);
    assert_eq!(scene.read_json("a/manifest.json")["files"], scene.clean_pack().await);
}

#[tokio::test]
async fn a_model_too_large_for_the_disk_is_refused_at_once() {
    let scene = Scene::new().await;
    scene.write_manifest().await;
    let mut manifest = scene.read_json("model/manifest.json");
    manifest["files"][1]["size"] = json!(u64::MAX);
    tiny::write_json(&scene.path("model"), "manifest.json", manifest);
    let message = scene.fails(&format!("pack --model {S3_URL} --out out")).await;
    assert_says(&message, &["no space left", "--cache-dir", "ephemeral storage"]);
    assert!(scene.origin.requests(WEIGHTS).is_empty());
}

/// A limit on file size fails a write midway as a full disk does, and needs no privileges.
#[tokio::test]
async fn a_disk_that_fills_midway_is_reported_and_left_clean() {
    for (source, file) in [(HUB_ID, WEIGHTS), ("model", "weights.pack")] {
        let scene = Scene::new().await;
        let script = format!("trap '' XFSZ; ulimit -f 1000; exec \"$0\" pack --model {source} --out out");
        let message = failure(scene.launch("/bin/sh").args(["-c", &script, BINARY]).output().await.unwrap());
        assert_says(&message, &["cannot write", file, "free some space"]);
        assert!(scene.cached("partial").is_empty());
        assert_eq!(scene.pack(source).await, scene.clean_pack().await);
    }
}

#[tokio::test]
async fn a_read_only_cache_gives_what_it_has_and_says_why_it_cannot_take_more() {
    const NOBODY: u32 = 65534;
    let scene = Scene::new().await;
    let expected = scene.pull_and_pack(HUB_ID).await;
    // Permissions do not bind root, and another user may be unable to reach the build folder.
    let is_root = rustix::process::geteuid().is_root();
    let program = if is_root { scene.path("tealight") } else { BINARY.into() };
    let run = async |program: &str, arguments: &[&str]| {
        success(scene.launch(program).args(arguments).output().await.unwrap());
    };
    run("/bin/cp", &[BINARY, "tealight"]).await;
    run("/bin/chmod", &["-R", "a=rX", "cache"]).await;
    fs::set_permissions(scene.folder.path(), Permissions::from_mode(0o777)).unwrap();
    let attempt = async |arguments: String| {
        let mut command = scene.launch(&program);
        if is_root {
            command.uid(NOBODY);
        }
        command.args(arguments.split(' ')).output().await.unwrap()
    };
    let cached = attempt(format!("pack --model {HUB_ID} --out q8")).await;
    let uncached = attempt(format!("pull {HUB_ID} --precision f32")).await;
    run("/bin/chmod", &["-R", "u+w", "."]).await;
    success(cached);
    assert_eq!(scene.read_json("q8/manifest.json")["files"], expected);
    assert_says(&failure(uncached), &["cannot write", "--cache-dir"]);
}
