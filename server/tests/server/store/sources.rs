//! Each kind of source, cold and warm.

use std::fs;

use serde_json::{Value, json};

use super::origin::{COMMIT, HUB_ID, S3_URL};
use super::tiny::{self, WEIGHTS};
use super::{CHAT, Scene, assert_says, edit, question};

#[tokio::test]
async fn every_kind_of_source_gives_the_same_pack() {
    let scene = Scene::new().await;
    let expected = scene.clean_pack().await;
    fs::write(scene.path("pinned.json"), scene.succeeds(&format!("manifest {HUB_ID}")).await).unwrap();
    tiny::write_sharded(&scene.path("sharded"), 1);
    fs::write(scene.path("sharded/model-00001-of-00009.safetensors"), "left from an earlier save").unwrap();
    scene.write_manifest().await;
    for source in [
        HUB_ID,
        "pinned.json",
        S3_URL,
        "model",
        "model/manifest.json",
        "sharded",
        "clean",
        "clean/manifest.json",
    ] {
        fs::remove_dir_all(scene.path("cache")).ok();
        assert_eq!(scene.pack(source).await, expected, "{source}");
    }
}

#[tokio::test]
async fn a_hub_manifest_pins_the_commit_and_fetches_no_weights() {
    let scene = Scene::new().await;
    let from_hub: Value = serde_json::from_str(&scene.succeeds(&format!("manifest {HUB_ID}")).await).unwrap();
    scene.write_manifest().await;
    let files = scene.read_json("model/manifest.json")["files"].take();
    assert_eq!(from_hub, json!({"model": HUB_ID, "revision": COMMIT, "files": files}));
    let paths: Vec<_> = files.as_array().unwrap().iter().map(|file| &file["path"]).collect();
    assert_eq!(paths, ["config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json"]);
    assert!(scene.origin.requests(WEIGHTS).is_empty());
    assert!(scene.origin.requests("").iter().all(|headers| headers["authorization"] == "Bearer a-token"));
}

#[tokio::test]
async fn a_warm_start_needs_no_network() {
    let scene = Scene::new().await;
    let cold = scene.serve("--model tests/tiny").post(CHAT, question()).await;
    assert_eq!(cold["model"], HUB_ID);
    assert!(cold["timings"]["download_ms"].as_f64().unwrap() > 0.0);

    let requests = scene.origin.requests("").len();
    let warm = scene.serve("--model tests/tiny").post(CHAT, question()).await;
    assert_eq!((&warm["choices"], &warm["timings"]["download_ms"]), (&cold["choices"], &json!(0.0)));
    scene.serve("--model tests/tiny --precision f32").post(CHAT, question()).await;
    assert_eq!(scene.origin.requests("").len(), requests);
}

#[tokio::test]
async fn an_unsupported_model_is_refused_before_its_weights_are_fetched() {
    let scene = Scene::new().await;
    let config = json!({"architectures": ["MambaForCausalLM"], "model_type": "mamba"});
    tiny::write_json(&scene.path("model"), "config.json", config);
    let message = scene.fails(&format!("pack --model {HUB_ID} --out out")).await;
    assert_says(&message.to_lowercase(), &[HUB_ID, "mamba"]);
    assert!(scene.origin.requests(WEIGHTS).is_empty());
}

#[tokio::test]
async fn a_folder_is_packed_again_when_its_files_change_and_only_then() {
    let scene = Scene::new().await;
    let first = scene.serve("--model model").post(CHAT, question()).await;
    assert_eq!(first["model"], "model");
    let packed_at = || scene.cached("weights.pack")[0].metadata().unwrap().modified().unwrap();
    let before = packed_at();
    scene.pack("model").await;
    assert_eq!(packed_at(), before);

    // The same size and date, as `cp -p` would leave them.
    let weights = scene.path("model").join(WEIGHTS);
    let date = weights.metadata().unwrap().modified().unwrap();
    tiny::write(&scene.path("other"), 2);
    fs::copy(scene.path("other").join(WEIGHTS), &weights).unwrap();
    fs::File::open(&weights).unwrap().set_modified(date).unwrap();
    assert_ne!(scene.serve("--model model").post(CHAT, question()).await["choices"], first["choices"]);
    assert_eq!(scene.cached("weights.pack").len(), 1);
}

#[tokio::test]
async fn a_folder_with_a_manifest_is_held_to_it() {
    let scene = Scene::new().await;
    scene.write_manifest().await;
    scene.pack("model").await;
    let unlisted = scene.path("model/chat_template.jinja");
    fs::write(&unlisted, "{{ messages }}").unwrap();
    assert_says(&scene.fails("pack --model model --out out").await, &["chat_template.jinja", "not listed"]);
    fs::remove_file(unlisted).unwrap();
    edit(&scene.path("model").join(WEIGHTS), |bytes| bytes[100_000] ^= 1);
    for command in ["pack --model model --out out", "verify model", "push --model model s3://bucket/tiny"] {
        assert_says(&scene.fails(command).await, &[WEIGHTS, "SHA-256"]);
    }
    assert!(scene.origin.requests("").is_empty());
}

#[tokio::test]
async fn a_start_from_s3_reads_the_manifest_once() {
    let scene = Scene::new().await;
    scene.write_manifest().await;
    let mut request = question();
    request["model"] = json!("model");
    scene.serve(&format!("--model {S3_URL}")).post(CHAT, request).await;
    assert_eq!(scene.origin.requests("manifest.json").len(), 1);
}

#[tokio::test]
async fn a_prefix_that_was_pushed_again_is_fetched_again() {
    let scene = Scene::new().await;
    scene.write_manifest().await;
    let first = scene.pack(S3_URL).await;
    fs::remove_file(scene.path("model/manifest.json")).unwrap();
    tiny::write(&scene.path("model"), 2);
    scene.write_manifest().await;
    assert_ne!(scene.pack(S3_URL).await, first);
}

#[tokio::test]
async fn a_manifest_cannot_write_outside_its_folder() {
    let scene = Scene::new().await;
    let files = [json!({"path": "../../../escaped", "size": 0, "sha256": "0".repeat(64)})];
    tiny::write_json(
        &scene.path("model"),
        "manifest.json",
        json!({"model": HUB_ID, "revision": COMMIT, "files": files}),
    );
    for source in ["model/manifest.json", "model", S3_URL] {
        assert_says(
            &scene.fails(&format!("pack --model {source} --out out")).await,
            &["escaped", "stay inside"],
        );
    }
    assert!(!scene.path("escaped").exists());
}

#[tokio::test]
async fn what_is_missing_is_named() {
    let scene = Scene::new().await;
    tiny::write_sharded(&scene.path("sharded"), 1);
    fs::remove_file(scene.path("sharded/model-00002-of-00002.safetensors")).unwrap();
    fs::write(scene.path("model").join(WEIGHTS), "version https://git-lfs.github.com/spec/v1\n").unwrap();
    for (source, parts) in [
        ("model", [WEIGHTS, "git lfs pull"]),
        ("model/config.json", ["config.json", "name its folder"]),
        ("./nowhere", ["no such folder", "./nowhere"]),
        ("tests/other", ["tests/other", "not found"]),
        (S3_URL, ["s3://bucket/tiny/manifest.json", "tealight push"]),
        ("sharded", ["model-00002-of-00002.safetensors", "missing"]),
        ("cache", ["no model files", "--model"]),
    ] {
        assert_says(&scene.fails(&format!("pack --model {source} --out out")).await, &parts);
    }
}
