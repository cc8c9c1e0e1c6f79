//! Models against the memory of a Lambda function.

use std::fs;

use regex::Regex;
use serde_json::{Value, json};
use tokio::process::Command;

use super::origin::HUB_ID;
use super::tiny::{self, WEIGHTS};
use super::{CHAT, Scene, assert_says, question, refusal_to_start};
use crate::support::Server;

fn function(scene: &Scene, memory_mb: u64, arguments: &str) -> Command {
    let mut command = scene.command(&format!("serve --port 0 {arguments}"));
    command
        .env("AWS_LAMBDA_FUNCTION_NAME", "f")
        .env("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", memory_mb.to_string());
    command
}

#[track_caller]
fn number(pattern: &str, text: &str) -> u64 {
    let found = Regex::new(pattern).unwrap().captures(text);
    found.unwrap_or_else(|| panic!("no {pattern} in: {text}"))[1].parse().unwrap()
}

/// The shape of xlm-roberta-large.
fn large_embedder() -> Value {
    json!({
        "model_type": "bert", "architectures": ["BertModel"], "vocab_size": 250_037, "hidden_size": 1024,
        "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096, "hidden_act": "gelu",
        "hidden_dropout_prob": 0.1, "max_position_embeddings": 512, "type_vocab_size": 2,
        "initializer_range": 0.02, "layer_norm_eps": 1e-12, "pad_token_id": 0,
    })
}

#[tokio::test]
async fn local_models_that_cannot_fit_stop_the_start_and_name_a_size_that_can() {
    let scene = Scene::new().await;
    tiny::write(&scene.path("embedder"), 1);
    tiny::write_json(&scene.path("embedder"), "config.json", large_embedder());
    let both = "--model model --embedding-model embedder";
    let refusal = refusal_to_start(function(&scene, 512, both)).await;
    assert_says(&refusal, &["--embedding-model", "too little memory"]);
    let server = Server::spawn(function(&scene, number(r"needs (\d+) MB", &refusal), both).as_std_mut());
    assert!(!server.logs().contains("resident"), "{}", server.logs());

    assert_says(&refusal_to_start(function(&scene, 128, "--model model")).await, &["too little memory"]);
}

#[tokio::test]
async fn a_remote_model_that_cannot_fit_is_refused_before_its_weights_are_fetched() {
    for (flag, config, route, request, cause) in [
        ("--embedding-model", large_embedder(), "/v1/embeddings", json!({"input": "a"}), "needs"),
        ("--model", json!({"num_hidden_layers": 600}), CHAT, question(), "tealight pack"),
    ] {
        let scene = Scene::new().await;
        scene.configure(config);
        let server = Server::spawn(function(&scene, 512, &format!("{flag} {HUB_ID}")).as_std_mut());
        let refusal = server.refusal(route, request, 500).await;
        assert_says(&refusal["message"].to_string(), &["too little memory", cause]);
        assert!(scene.origin.requests(WEIGHTS).is_empty());
    }
}

#[tokio::test]
async fn a_function_packs_without_error_feedback_unless_it_has_such_a_pack() {
    let scene = Scene::new().await;
    let server = Server::spawn(function(&scene, 512, "--model model --precision q6").as_std_mut());
    server.post(CHAT, question()).await;
    server.wait_for_log("with error feedback");
    scene.succeeds("pull model --precision q6").await;
    let packs = Vec::from_iter(scene.cached("weights.pack").iter().map(|pack| fs::read(pack).unwrap()));
    assert!(packs.len() == 2 && packs[0] != packs[1]);

    scene.succeeds("pull model --precision q4").await;
    let server = Server::spawn(function(&scene, 512, "--model model --precision q4").as_std_mut());
    server.post(CHAT, question()).await;
    assert_eq!(scene.cached("weights.pack").len(), 3);
}

#[tokio::test]
async fn weights_that_cannot_stay_resident_get_a_warning_with_inspects_figure() {
    let scene = Scene::new().await;
    scene.configure(json!({"num_hidden_layers": 200, "max_position_embeddings": 4096}));
    let advised = number(r"\nf32 +\S+ MB +(\d+) MB", &scene.succeeds("inspect model").await);
    let server = Server::spawn(function(&scene, 512, "--model model --precision f32").as_std_mut());
    assert_eq!(number(r"allow (\d+) MB", &server.wait_for_log("cannot stay resident")), advised);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn preloading_makes_the_weights_resident() {
    let scene = Scene::new().await;
    scene.succeeds("pack --model model --precision f32 --out out").await;
    let server = scene.serve("--model out --preload");
    server.wait_for_log("model ready");
    let resident_kb = number(r"(?s)weights\.pack\n.*?Rss: +(\d+) kB", &server.proc_file("smaps"));
    assert!(resident_kb << 10 >= fs::metadata(scene.path("out/weights.pack")).unwrap().len());
}
