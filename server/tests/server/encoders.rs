//! Reranking, classification and sentence-transformers' modules, on the engine's tiny random encoders.

use std::fs;

use serde_json::{Value, json};

use crate::support::{CHAT, Server, ask, files_under, merged, tealight};

const EMBEDDINGS: &str = "/v1/embeddings";
const RERANK: &str = "/v1/rerank";
const CLASSIFY: &str = "/classify";
const FLAGS: [(&str, &str); 3] = [
    ("--embedding-model", "bert-dense"),
    ("--rerank-model", "bert-reranker"),
    ("--classify-model", "distilbert-classifier"),
];

pub fn tiny_encoder(name: &str) -> String {
    format!("{}/engine/tests/encoders/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// A flag for each kind of encoder.
pub fn all_kinds() -> [String; 3] {
    FLAGS.map(|(flag, name)| format!("{flag}={}", tiny_encoder(name)))
}

fn reference(name: &str) -> Value {
    serde_json::from_str(&fs::read_to_string(tiny_encoder(name) + "/reference.json").unwrap()).unwrap()
}

fn serve(flag: &str, name: &str) -> Server {
    Server::start(&["--model=none", "--precision=f32", flag, &tiny_encoder(name)])
}

/// One field of each item, in the order of the inputs.
fn column(items: &Value, field: &str) -> Value {
    let mut items = items.as_array().unwrap().clone();
    items.sort_by_key(|item| item["index"].as_u64());
    items.iter().map(|item| item[field].clone()).collect()
}

fn numbers(value: &Value) -> Vec<f64> {
    value
        .as_array()
        .map_or_else(|| vec![value.as_f64().unwrap()], |items| items.iter().flat_map(numbers).collect())
}

#[track_caller]
fn assert_close(ours: &Value, theirs: &Value, limit: f64) {
    let (ours, theirs) = (numbers(ours), numbers(theirs));
    let is_close = ours.iter().zip(&theirs).all(|(ours, theirs)| (ours - theirs).abs() < limit);
    assert!(ours.len() == theirs.len() && is_close, "{ours:?} is not {theirs:?}");
}

fn token_count(reference: &Value) -> usize {
    numbers(&reference["tokens"]).len()
}

#[tokio::test]
async fn embeddings_follow_the_modules_and_the_prompts() {
    for name in ["bert-dense", "xlm-roberta", "mpnet", "modernbert", "qwen3"] {
        let (server, reference) = (serve("--embedding-model", name), reference(name));
        for (prompt_name, expected) in [(Value::Null, "outputs"), (json!("query"), "as_queries")] {
            let reply = server
                .post(EMBEDDINGS, json!({"input": reference["texts"], "prompt_name": prompt_name}))
                .await;
            assert_close(&column(&reply["data"], "embedding"), &reference[expected], 1e-4);
            assert_eq!(column(&reply["data"], "truncated"), json!([false, false, false, true]));
        }
        let refusal = server.refusal(EMBEDDINGS, json!({"input": "w1", "prompt_name": "title"}), 400).await;
        assert!(refusal["message"].to_string().contains("`document`, `query`"), "{refusal}");

        let cut = server.post(EMBEDDINGS, json!({"input": "", "dimensions": 4})).await;
        let kept = &numbers(&reference["outputs"][0])[..4];
        let length = if name == "xlm-roberta" { 1.0 } else { kept.iter().map(|x| x * x).sum::<f64>().sqrt() };
        assert_close(&cut["data"][0]["embedding"], &kept.iter().map(|x| x / length).collect(), 1e-4);
    }
}

#[tokio::test]
async fn documents_are_scored_and_the_best_comes_first() {
    for name in ["bert-reranker", "modernbert-reranker"] {
        let (server, reference) = (serve("--rerank-model", name), reference(name));
        let request = json!({"query": reference["query"], "documents": reference["texts"]});
        let reply = server.post(RERANK, request.clone()).await;
        let results = reply["results"].as_array().unwrap();
        assert_close(&column(&reply["results"], "relevance_score"), &reference["probabilities"], 1e-5);
        assert_eq!(column(&reply["results"], "truncated"), json!([false, false, false, true]));
        assert_eq!(reply["usage"]["total_tokens"], token_count(&reference));
        assert!(results.iter().map(|result| -result["relevance_score"].as_f64().unwrap()).is_sorted());

        let objects =
            Value::from_iter(reference["texts"].as_array().unwrap().iter().map(|text| json!({"text": text})));
        let best = merged(
            results[0].clone(),
            json!({"document": objects[results[0]["index"].as_u64().unwrap() as usize]}),
        );
        for path in ["/rerank", "/v2/rerank"] {
            let options = json!({"documents": objects, "top_n": 1, "return_documents": true});
            assert_eq!(server.post(path, merged(request.clone(), options)).await["results"], json!([best]));
        }
        let limited = json!({"query": "w1", "documents": ["w2 w3 w4", "w2 w3"], "max_tokens_per_doc": 2});
        let limited = &server.post(RERANK, limited).await["results"];
        assert_eq!(limited[0], merged(limited[1].clone(), json!({"index": 0, "truncated": true})));
    }
}

#[tokio::test]
async fn a_rerankers_default_prompt_goes_before_the_query() {
    let (folder, plain) = (tempfile::tempdir().unwrap(), serve("--rerank-model", "bert-reranker"));
    for file in files_under(tiny_encoder("bert-reranker").as_ref()) {
        fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
    }
    let prompts = json!({"prompts": {"q": "w7 w8 "}, "default_prompt_name": "q"});
    fs::write(folder.path().join("config_sentence_transformers.json"), prompts.to_string()).unwrap();
    let prompted = Server::start(&[
        "--model=none",
        "--precision=f32",
        "--rerank-model",
        folder.path().to_str().unwrap(),
    ]);
    let request = |query| json!({"query": query, "documents": ["w2"]});
    assert_eq!(
        prompted.post(RERANK, request("w1")).await["results"],
        plain.post(RERANK, request("w7 w8 w1")).await["results"]
    );
}

#[tokio::test]
async fn texts_get_their_labels_and_probabilities() {
    for name in ["distilbert-classifier", "roberta-labels"] {
        let (server, reference) = (serve("--classify-model", name), reference(name));
        let reply = server.post(CLASSIFY, json!({"input": reference["texts"]})).await;
        assert_close(&column(&reply["data"], "probs"), &reference["probabilities"], 1e-5);
        assert_eq!(reply["labels"], json!(["cold", "mild", "hot"]));
        assert_eq!(reply["usage"]["prompt_tokens"], token_count(&reference));
        for (index, item) in reply["data"].as_array().unwrap().iter().enumerate() {
            let logits = numbers(&reference["outputs"][index]);
            let best = (0..3).max_by(|&one, &other| logits[one].total_cmp(&logits[other])).unwrap();
            assert_eq!(item["label"], reply["labels"][best]);
        }
    }
}

#[tokio::test]
async fn a_server_may_have_only_encoders_and_its_refusals_name_their_field() {
    let empty = tempfile::tempdir().unwrap();
    let server = Server::spawn(
        tealight().args(all_kinds()).args(["--precision=q4", "--preload", "--model"]).arg(empty.path()),
    );
    server.wait_for_log("classifier ready");
    let models: Value = server.get("/v1/models").await.json().await.unwrap();
    assert_eq!(column(&models["data"], "id"), json!(FLAGS.map(|(_, name)| name)));
    assert!(
        server.refusal(CHAT, ask("Hi", json!({})), 400).await["message"].to_string().contains("`--model ")
    );

    let (long, rerank) =
        ("w1 ".repeat(400), |options| merged(json!({"query": "w1", "documents": ["w2"]}), options));
    for (path, body, status, param) in [
        (RERANK, rerank(json!({"model": "bert-dense"})), 404, "model"),
        (RERANK, rerank(json!({"documents": []})), 400, "documents"),
        (RERANK, rerank(json!({"documents": vec![""; 2049]})), 400, "documents"),
        (RERANK, rerank(json!({"documents": [{"title": "w1"}]})), 400, "documents[0]"),
        (RERANK, rerank(json!({"query": long, "truncate": false})), 400, "documents"),
        (RERANK, rerank(json!({"rank_fields": ["title"]})), 400, "rank_fields"),
        (RERANK, rerank(json!({"max_tokens_per_doc": 0})), 400, "max_tokens_per_doc"),
        (CLASSIFY, json!({"input": long, "truncate": false}), 400, "input"),
        (CLASSIFY, json!({"input": "w1", "use_activation": false}), 400, "use_activation"),
        (EMBEDDINGS, json!({"input": "w1", "dimensions": 0}), 400, "dimensions"),
    ] {
        assert_eq!(server.refusal(path, body, status).await["param"], param);
    }
}

#[test]
fn a_model_of_the_wrong_kind_stops_the_start_and_names_its_flag() {
    let complaint =
        |arguments: &[&str]| String::from_utf8(tealight().args(arguments).output().unwrap().stderr).unwrap();
    for (right, name) in FLAGS {
        for wrong in FLAGS.map(|(flag, _)| flag).into_iter().chain(["--model"]).filter(|&flag| flag != right)
        {
            let complaint = complaint(&[wrong, &tiny_encoder(name)]);
            assert!(complaint.contains(&format!("cannot use {wrong}")), "{complaint}");
            assert!(complaint.contains(&format!("name it with {right}")), "{complaint}");
        }
    }
    assert!(complaint(&["--model=none"]).contains("--rerank-model"));
}

#[tokio::test]
async fn a_pack_is_made_inspected_and_served_and_so_is_a_released_one() {
    let (folder, reference) = (tempfile::tempdir().unwrap(), reference("bert-dense"));
    let (new, source) = (folder.path().join("pack").display().to_string(), tiny_encoder("bert-dense"));
    let run = |arguments: &[&str]| {
        let output = tealight().args(arguments).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    fs::write(folder.path().join("warm.txt"), "Be brief.").unwrap();
    let warm = format!("--warm={}/warm.txt", folder.path().display());
    for (option, words) in
        [("--precision=q4", "q8, f32"), (&warm, "for language models"), ("--precision=q8", "Packed")]
    {
        assert!(run(&["pack", "--model", &source, "--out", &new, option]).contains(words), "{option}");
    }
    let cache = format!("--cache-dir={}/cache", folder.path().display());
    assert!(run(&["pull", &source, "--precision=q4", &cache]).contains("/q8-"));
    assert!(run(&["pull", &new, "--precision=f32", &cache]).contains("packed at q8"));
    for pack in [new, format!("{}/tests/fixtures/packs/encoder-v2", env!("CARGO_MANIFEST_DIR"))] {
        assert!(run(&["verify", &pack]).contains("Verified bert-dense (2 files"));
        let report = run(&["inspect", &pack]);
        assert!(
            ["--embedding-model", "300 tokens", "document, query"].iter().all(|fact| report.contains(fact)),
            "{report}"
        );
        let server = Server::start(&["--model=none", "--embedding-model", &pack]);
        let reply =
            server.post(EMBEDDINGS, json!({"input": reference["texts"], "prompt_name": "query"})).await;
        assert_close(&column(&reply["data"], "embedding"), &reference["as_queries"], 0.03);
    }
}
