//! `tealight pack` and `verify`, and serving what they made.

use std::fs;

use serde_json::json;

use super::{CHAT, Scene, assert_says, edit, question, tiny};

const PRELOAD: &str = "--model out --port 0 --preload";

#[tokio::test]
async fn a_pack_is_served_in_place_at_its_own_precision() {
    let scene = Scene::new().await;
    scene.succeeds("pack --model model --precision f32 --out out --cache-dir elsewhere").await;
    let packed = scene.serve("--model out").post(CHAT, question()).await;
    assert!(scene.cached("").is_empty());
    let original = scene.serve("--model model --precision f32");
    assert_eq!(packed["choices"], original.post(CHAT, question()).await["choices"]);
    assert_eq!(packed["model"], "model");
    assert_says(&scene.fails(&format!("{PRELOAD} --precision q8")).await, &["packed at f32, not q8"]);
}

#[tokio::test]
async fn pack_replaces_an_earlier_pack_and_nothing_else() {
    let scene = Scene::new().await;
    let q8 = scene.pack("model").await;
    fs::write(scene.path("out/notes.txt"), "mine").unwrap();
    scene.fails("pack --model tests/other --out out").await;
    assert_eq!(scene.pack("out").await, q8);
    scene.succeeds("pack --model model --precision f32 --out out").await;
    assert_ne!(scene.pack("out").await, q8);
    assert_eq!(fs::read_to_string(scene.path("out/notes.txt")).unwrap(), "mine");

    let files = super::files_under(&scene.path("model"));
    assert_says(&scene.fails("pack --model model --out model").await, &["model", "new or empty folder"]);
    assert_eq!(super::files_under(&scene.path("model")), files);
}

#[tokio::test]
async fn a_cut_or_incomplete_pack_is_refused_at_start() {
    let scene = Scene::new().await;
    for file in ["weights.pack", "prompt.pack"] {
        scene.pack("model").await;
        edit(&scene.path("out").join(file), |bytes| bytes.truncate(bytes.len() - 1));
        assert_says(&scene.fails(PRELOAD).await, &[file, "its size is"]);
        assert_says(&scene.fails("verify out").await, &[file, "its size is"]);
    }
    for file in ["prompt.pack", "manifest.json"] {
        scene.pack("model").await;
        fs::remove_file(scene.path("out").join(file)).unwrap();
        assert_says(&scene.fails(PRELOAD).await, &[file]);
        assert_says(&scene.fails("verify out").await, &[file]);
    }
}

#[tokio::test]
async fn an_altered_header_is_refused_at_start() {
    let scene = Scene::new().await;
    for file in ["weights.pack", "prompt.pack"] {
        scene.pack("model").await;
        edit(&scene.path("out").join(file), |bytes| bytes[0] ^= 1);
        assert_says(&scene.fails(PRELOAD).await, &[file]);
    }
}

#[tokio::test]
async fn altered_weights_fail_verification_and_crash_nothing() {
    let scene = Scene::new().await;
    for filler in [0xff, 0x7f, 0x80] {
        scene.pack("model").await;
        edit(&scene.path("out/weights.pack"), |bytes| bytes[100_000..].fill(filler));
        assert_says(&scene.fails("verify out").await, &["weights.pack", "SHA-256"]);
        let server = scene.serve("--model out");
        for _ in 0..2 {
            let reply: serde_json::Value = server.send(CHAT, question()).await.json().await.unwrap();
            assert!(reply["choices"].is_array() || reply["error"]["message"].is_string(), "{reply}");
        }
    }
}

#[tokio::test]
async fn warm_prompts_skip_prefill_and_change_no_output() {
    let scene = Scene::new().await;
    let prompts = ["Answer in verse. ".repeat(12), "Answer in Latin. ".repeat(12)];
    tiny::write_json(&scene.path(""), "prompts.json", json!(prompts));
    scene.succeeds("pack --model model --out warm --warm prompts.json").await;
    scene.succeeds("verify warm").await;
    scene.pack("model").await;
    let (warm, plain) = (scene.serve("--model warm"), scene.serve("--model out"));
    for prompt in prompts {
        let mut request = question();
        request["messages"].as_array_mut().unwrap().insert(0, json!({"role": "system", "content": prompt}));
        let (warm, plain) = (warm.post(CHAT, request.clone()).await, plain.post(CHAT, request).await);
        assert_eq!(warm["choices"], plain["choices"]);
        let cached =
            |reply: &serde_json::Value| reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64();
        assert!(cached(&warm) >= Some(prompt.len() as u64) && cached(&plain) < Some(32), "{warm}");
    }
    scene.succeeds("pack --model model --out warm").await;
    assert!(!scene.path("warm/warm.pack").exists());
}

#[tokio::test]
async fn a_warm_prompt_past_the_context_is_refused() {
    let scene = Scene::new().await;
    fs::write(scene.path("long.txt"), "word ".repeat(1000)).unwrap();
    assert_says(&scene.fails("pack --model model --out out --warm long.txt").await, &["1024"]);
    assert!(super::files_under(&scene.path("out")).is_empty());
}
