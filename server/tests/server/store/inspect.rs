//! `tealight inspect`, against what packing and serving then do.

use std::fs;

use serde_json::json;

use super::origin::{HUB_ID, S3_URL};
use super::tiny::{self, WEIGHTS};
use super::{Scene, assert_says};

/// The report with each run of spaces made one.
async fn inspect(scene: &Scene, arguments: &str) -> String {
    let report = scene.succeeds(&format!("inspect {arguments}")).await;
    report.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
}

#[tokio::test]
async fn the_report_needs_no_weights_and_foretells_the_pack() {
    let scene = Scene::new().await;
    scene.write_manifest().await;
    let size = scene.clean_pack().await[1]["size"].as_u64().unwrap();
    let row = format!("\nq8 {} ", indicatif::DecimalBytes(size));
    for source in [HUB_ID, S3_URL, "model", "clean"] {
        let report = inspect(&scene, source).await;
        let facts = "Architecture llama\nParameters 1,771,008\nContext 1,024 tokens\n\
                     Memory per 1,000 tokens 1.09 MB at q8, 2.05 MB at f16\n";
        assert_says(&report, &[facts, &row]);
        assert_eq!(report.contains("\nf32 "), source != "clean", "{report}");
    }
    assert!(scene.origin.requests(WEIGHTS).is_empty() && scene.cached("weights.pack").is_empty());
}

#[tokio::test]
async fn a_configuration_alone_gives_the_lambda_memory() {
    let scene = Scene::new().await;
    fs::create_dir(scene.path("bare")).unwrap();
    let config = json!({"model_type": "smollm3", "max_position_embeddings": 65_536});
    tiny::write_json(&scene.path("bare"), "config.json", config);
    let report = inspect(&scene, "bare").await;
    assert_says(&report, &["Parameters 3,075,098,624", "2,048 tokens Lambda memory, 65,536 tokens"]);
    assert_says(&report, &["\nf32 12.30 GB does not fit does not fit\n"]);

    // 2,048 more tokens take 74.25 MiB.
    let mut settings = Vec::new();
    for tokens in [2048, 4096] {
        let report = inspect(&scene, &format!("bare --max-model-len {tokens}")).await;
        let row = report.lines().find(|line| line.starts_with("q4")).unwrap();
        settings.push(row.split(' ').nth(3).unwrap().parse::<u32>().unwrap());
    }
    assert!((74..=75).contains(&(settings[1] - settings[0])), "{settings:?}");
    assert_says(&scene.fails("inspect bare --max-model-len 70000").await, &["70000", "65536"]);

    tiny::write_json(&scene.path("bare"), "config.json", json!({"model_type": "gpt2"}));
    assert_says(&scene.fails("inspect bare").await, &["`gpt2`", "llama, qwen2"]);
}
