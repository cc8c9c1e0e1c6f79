//! `tealight pack` and `verify`, and serving what they made.

use std::fs;

use serde_json::json;

use super::origin::HUB_ID;
use super::{CHAT, Scene, assert_says, edit, question, success, tiny};

const PACKS: [&str; 3] = ["weights.pack", "prompt.pack", "warm.pack"];

async fn pack_warm(scene: &Scene) {
    fs::write(scene.path("system.txt"), "Answer in verse. ".repeat(12)).unwrap();
    scene.succeeds("pack --model model --out out --warm system.txt").await;
}

#[tokio::test]
async fn a_pack_is_served_in_place_at_its_own_precision() {
    let scene = Scene::new().await;
    scene.succeeds("pack --model model --precision f32 --out out --cache-dir elsewhere").await;
    let packed = scene.serve("--model out").post(CHAT, question()).await;
    assert!(scene.cached("").is_empty());
    let original = scene.serve("--model model --precision f32");
    assert_eq!(packed["choices"], original.post(CHAT, question()).await["choices"]);
    assert_eq!(packed["model"], "model");
    assert_says(&scene.refuses_to_start("--model out --precision q8").await, &["packed at f32, not q8"]);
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
    for file in PACKS {
        pack_warm(&scene).await;
        edit(&scene.path("out").join(file), |bytes| bytes.truncate(bytes.len() - 1));
        assert_says(&scene.refuses_to_start("--model out").await, &[file, "its size is"]);
        assert_says(&scene.fails("verify out").await, &[file, "its size is"]);
    }
    for file in ["prompt.pack", "manifest.json"] {
        scene.pack("model").await;
        fs::remove_file(scene.path("out").join(file)).unwrap();
        assert_says(&scene.refuses_to_start("--model out").await, &[file]);
        assert_says(&scene.fails("verify out").await, &[file]);
    }
}

#[tokio::test]
async fn an_altered_header_is_refused_at_start() {
    let scene = Scene::new().await;
    for file in PACKS {
        pack_warm(&scene).await;
        edit(&scene.path("out").join(file), |bytes| bytes[0] ^= 1);
        assert_says(&scene.refuses_to_start("--model out").await, &[file]);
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
async fn a_warm_request_covers_its_tools_and_example_turns() {
    let scene = Scene::new().await;
    scene.configure(json!({"max_position_embeddings": 4096}));
    let turn = |role, text: &str| json!({"role": role, "content": text.repeat(9)});
    let mut request = json!({
        "messages": [turn("user", "Lost card. "), turn("assistant", "Urgent. ")],
        "tools": [{"type": "function", "function": {"name": "block_card"}}],
        "max_tokens": 2, "temperature": 0, "logprobs": true,
    });
    tiny::write_json(&scene.path(""), "openings.jsonl", request.clone());
    scene.succeeds("pack --model model --out warm --warm openings.jsonl").await;
    request["messages"].as_array_mut().unwrap().push(json!({"role": "user", "content": "Hi"}));
    let warm = scene.serve("--model warm").post(CHAT, request.clone()).await;
    assert_eq!(warm["choices"], scene.serve("--model model").post(CHAT, request).await["choices"]);
    let count = |pointer| warm["usage"].pointer(pointer).unwrap().as_u64().unwrap();
    assert!(count("/prompt_tokens") - count("/prompt_tokens_details/cached_tokens") < 32, "{warm}");
}

#[tokio::test]
async fn a_warm_prompt_past_the_context_is_refused() {
    let scene = Scene::new().await;
    fs::write(scene.path("long.txt"), "word ".repeat(1000)).unwrap();
    assert_says(&scene.fails("pack --model model --out out --warm long.txt").await, &["1024"]);
    assert!(!scene.path("out").exists());
}

#[tokio::test]
async fn a_failed_pack_removes_the_folders_that_it_made_and_no_others() {
    let scene = Scene::new().await;
    fs::create_dir(scene.path("mine")).unwrap();
    for out in ["mine", "mine/new/out", "new/out"] {
        scene.fails(&format!("pack --model {HUB_ID}-typo --out {out}")).await;
    }
    assert_eq!(fs::read_dir(scene.path("mine")).unwrap().count(), 0);
    assert!(!scene.path("new").exists());
}

#[tokio::test]
async fn warming_a_template_that_prints_the_date_warns() {
    let scene = Scene::new().await;
    fs::write(scene.path("system.txt"), "Be brief.").unwrap();
    for (start, warns) in [("{{ strftime_now('%d %b') }}", true), ("26 Jul", false)] {
        fs::write(scene.path("model/chat_template.jinja"), format!("{start}{{{{ messages }}}}")).unwrap();
        let output = scene.command("pack --model model --out out --warm system.txt").output().await.unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("prints the date"), warns);
        success(output);
    }
}

#[tokio::test]
async fn pythons_infinity_and_nan_are_taken_in_every_configuration_file() {
    let scene = Scene::new().await;
    let clean = scene.clean_pack().await;
    for file in ["generation_config.json", "special_tokens_map.json"] {
        fs::write(scene.path("model").join(file), r#"{"max_time": Infinity}"#).unwrap();
    }
    for file in ["config.json", "tokenizer_config.json"] {
        let entries = br#""model_max_length": Infinity, "loss": [NaN, -Infinity], "#;
        edit(&scene.path("model").join(file), |bytes| *bytes = [b"{", &entries[..], &bytes[1..]].concat());
    }
    assert_eq!(scene.pack("model").await, clean);
}

/// A release's `tealight pack --warm` wrote each folder on x64, from a random Llama. Never make one again.
/// The expected values are for that model's original files in f32.
#[tokio::test]
async fn a_folder_of_each_format_version_is_still_served() {
    for (version, text, prompt_tokens, logprobs) in [
        ("v1", "F5+)", 76, [-2.578, -1.127, -2.370, -2.572]),
        ("v2", "4KKK", 88, [-1.700, -1.740, -0.498, -0.884]),
        ("v3", "rrrr", 89, [-1.295, -1.298, -1.045, -0.615]),
    ] {
        let scene = Scene::new().await;
        let released = format!("{}/tests/fixtures/packs/{version}", env!("CARGO_MANIFEST_DIR"));
        std::os::unix::fs::symlink(released, scene.path("old")).unwrap();
        assert_says(&scene.succeeds("verify old").await, &["Verified tiny (3 files"]);
        assert_eq!(scene.pack("old").await, scene.read_json("old/manifest.json")["files"]);

        let messages = json!([
            {"role": "system", "content": "Answer in verse, and keep the answer short."},
            {"role": "user", "content": "Is the cafe\u{301} open?"},
        ]);
        // The pack's own default makes this greedy.
        let request = json!({"messages": messages, "max_tokens": 4, "logprobs": true});
        let reply = scene.serve("--model old").post(CHAT, request).await;
        let (choice, usage) = (&reply["choices"][0], &reply["usage"]);
        assert_eq!(reply["model"], "tiny");
        assert_eq!(choice["message"]["content"], text);
        assert_eq!(usage["prompt_tokens"], prompt_tokens);
        assert_eq!(usage["prompt_tokens_details"]["cached_tokens"], 48);
        for (index, expected) in logprobs.into_iter().enumerate() {
            let found = choice["logprobs"]["content"][index]["logprob"].as_f64().unwrap();
            assert!((found - expected).abs() < 0.25, "{version}: token {index} has {found}, not {expected}");
        }
    }
}
