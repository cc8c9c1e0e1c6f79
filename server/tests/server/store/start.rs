//! What stops a start, what is refused before a download, and what a server says of a load that failed.

use std::fs;

use serde_json::json;

use super::origin::Fault::FlipAByte;
use super::origin::HUB_ID;
use super::tiny::{self, WEIGHTS};
use super::{CHAT, Scene, assert_says, edit, question};
use crate::support::{COMPLETIONS, error_of};

#[tokio::test]
async fn what_a_folders_files_show_stops_the_start() {
    let scene = Scene::new().await;
    for (file, content, cause) in [
        ("config.json", r#"{"model_type": "mamba"}"#, "`mamba`"),
        (
            "config.json",
            r#"{"model_type": "llama", "quantization_config": {"quant_method": "awq"}}"#,
            "`awq`",
        ),
        ("generation_config.json", r#"{"top_p": 7}"#, "top_p"),
        ("tokenizer.json", r#"{"model": {"type": "WordPiece", "vocab": {}}}"#, "WordPiece"),
        (WEIGHTS, "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (WEIGHTS, "cut", WEIGHTS),
    ] {
        fs::remove_dir_all(scene.path("model")).unwrap();
        tiny::write(&scene.path("model"), 1);
        fs::write(scene.path("model").join(file), content).unwrap();
        assert_says(&scene.refuses_to_start("--model model").await, &["--model", cause]);
    }
}

#[tokio::test]
async fn options_that_a_local_or_cached_model_cannot_meet_stop_the_start() {
    let scene = Scene::new().await;
    scene.pull_and_pack(HUB_ID).await;
    for source in ["model", "out", HUB_ID] {
        let refusal = scene.refuses_to_start(&format!("--model {source} --max-model-len 2000")).await;
        assert_says(&refusal, &["2000", "1024", "--max-model-len"]);
    }
}

#[tokio::test]
async fn a_size_in_config_json_may_be_a_whole_float() {
    let scene = Scene::new().await;
    let expected = scene.clean_pack().await;
    let mut config = tiny::config();
    let sizes = config.as_object_mut().unwrap().values_mut().filter(|value| value.is_u64());
    sizes.for_each(|size| *size = json!(size.as_f64()));
    assert_says(&config.to_string(), &[r#""hidden_size":256.0"#, r#""eos_token_id":256.0"#]);
    scene.configure(config);
    assert_eq!(scene.pack("model").await, expected);
}

#[tokio::test]
async fn an_unsupported_embedding_model_is_refused_before_its_weights_are_fetched() {
    let scene = Scene::new().await;
    scene.configure(json!({"model_type": "albert"}));
    let server = scene.serve(&format!("--embedding-model {HUB_ID}"));
    let refusal = server.refusal("/v1/embeddings", json!({"input": "a"}), 500).await;
    assert_says(&refusal["message"].to_string(), &[HUB_ID, "`albert"]);
    assert!(scene.origin.requests(WEIGHTS).is_empty());
    assert_eq!(server.get("/health").await.status(), 503);
}

#[tokio::test]
async fn a_hub_model_of_the_wrong_kind_stops_the_start_before_its_weights_are_fetched() {
    let scene = Scene::new().await;
    assert_says(
        &scene.refuses_to_start(&format!("--rerank-model {HUB_ID}")).await,
        &["name it with --model"],
    );
    let scene = Scene::new().await;
    scene.configure(json!({"model_type": "bert", "architectures": ["BertModel"]}));
    assert_says(
        &scene.refuses_to_start(&format!("--model {HUB_ID}")).await,
        &["name it with --embedding-model"],
    );
    assert!(scene.origin.requests(WEIGHTS).is_empty());
}

#[tokio::test]
async fn a_server_is_unhealthy_from_a_failed_load_until_one_succeeds() {
    let scene = Scene::new().await;
    scene.origin.inject(&[FlipAByte]);
    let server = scene.serve(&format!("--model {HUB_ID}"));
    assert_eq!(server.get("/health").await.status(), 200);
    server.refusal(CHAT, question(), 500).await;
    let health = error_of(server.get("/health").await, 503).await;
    assert!(health["code"] == "model_load_failed" && !health.to_string().contains(WEIGHTS), "{health}");
    server.post(CHAT, question()).await;
    assert_eq!(server.get("/health").await.status(), 200);
}

#[tokio::test]
async fn a_model_without_a_chat_template_says_so_as_it_loads() {
    let scene = Scene::new().await;
    edit(&scene.path("model/tokenizer_config.json"), |bytes| *bytes = b"{}".into());
    let server = scene.serve("--model model");
    server.post(COMPLETIONS, json!({"prompt": "a", "max_tokens": 1})).await;
    assert_says(&server.wait_for_log("no chat template"), &["WARN"]);
}
