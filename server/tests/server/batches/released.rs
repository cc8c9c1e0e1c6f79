//! tests/fixtures/batch-stores has a store of each format version, with a finished batch and one that was killed.

use super::*;
use crate::support::error_of;

fn copy_of(version: &str) -> tempfile::TempDir {
    let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/batch-stores").join(version);
    let store = tempfile::tempdir().unwrap();
    for file in files_under(&original) {
        let copy = store.path().join(file.strip_prefix(&original).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
    store
}

#[tokio::test]
async fn a_store_of_version_1_opens_whole_and_its_batch_goes_on() {
    let store = copy_of("v1");
    let saved: Vec<Value> = serde_json::from_slice(&fs::read(&parts(store.path())[0]).unwrap()).unwrap();
    let server = server_on(store.path(), &[&tiny_model("v2")]);
    let batches = server.get_json(BATCHES).await;
    let (resumed, finished) = (server.ended(&batches["data"][0]).await, &batches["data"][1]);
    assert_eq!(finished["metadata"], json!({"run": "first"}));
    for batch in [&resumed, finished] {
        assert_eq!(batch["request_counts"], json!({"total": 4, "completed": 3, "failed": 1}), "{batch}");
        assert_eq!(server.lines_of(&batch["input_file_id"]).await.len(), 4);
        assert_eq!(server.lines_of(&batch["error_file_id"]).await[0]["error"]["code"], "duplicate_custom_id");
    }
    assert_eq!(server.lines_of(&resumed["output_file_id"]).await[0], saved[0]["output"]);
    assert_eq!(server.get_json("/v1/files").await["data"].as_array().unwrap().len(), 5);
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    let store = copy_of("v1");
    fs::write(store.path().join("files/file-a.json"), r#"{"version": 2}"#).unwrap();
    let server = server_on(store.path(), &[&tiny_model("v2")]);
    let refusal = error_of(server.get("/v1/files/file-a").await, 400).await;
    assert!(refusal["message"].to_string().contains("format version 2"), "{refusal}");
}
