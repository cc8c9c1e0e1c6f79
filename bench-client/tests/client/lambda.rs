//! Cold starts of a mock Lambda function: its configuration API and its URL, on one port.

use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, request::Parts};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::scripted::{chat_reply, serve};
use crate::support::{Bench, Finished, interrupt};

#[derive(Default)]
struct Function {
    environment: Value,
    /// An update under way. Requests see the old environment until its status has been read once.
    pending: Option<Value>,
    revision: u32,
    /// The environment that the running sandbox started with.
    sandbox: Value,
    /// A colleague adds a variable between our read and our write of this revision.
    race_at: Option<u32>,
    iam: bool,
}

type Shared = Arc<Mutex<Function>>;
type Answer = Result<Json<Value>, StatusCode>;

/// Signs what arrived, as AWS does, and compares.
fn is_signed(request: &Parts, body: &[u8]) -> bool {
    let header =
        |name: &str| request.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let Ok(time) = header("x-amz-date").parse::<jiff::Timestamp>() else { return false };
    let identity = Credentials::new("dummy", "dummy", None, None, "test").into();
    let params = SigningParams::builder()
        .identity(&identity)
        .region("eu-west-1")
        .name("lambda")
        .time(UNIX_EPOCH + Duration::from_secs(time.as_second().unsigned_abs()));
    let params = params.settings(SigningSettings::default()).build().unwrap().into();
    let url = format!("http://{}{}", header("host"), request.uri);
    let signed_headers = std::iter::once(("x-amz-content-sha256", header("x-amz-content-sha256")));
    let signable =
        SignableRequest::new(request.method.as_str(), url, signed_headers, SignableBody::Bytes(body))
            .unwrap();
    header("authorization").ends_with(sign(signable, &params).unwrap().signature())
}

async fn read(State(function): State<Shared>, request: Parts) -> Answer {
    let mut function = function.lock().unwrap();
    let status = if function.pending.is_some() { "InProgress" } else { "Successful" };
    let configuration = json!({
        "Environment": function.environment, "RevisionId": function.revision.to_string(), "State": "Active",
        "LastUpdateStatus": status, "MemorySize": 4096, "Architectures": ["arm64"],
    });
    if let Some(updated) = function.pending.take() {
        function.environment = updated;
    }
    is_signed(&request, b"").then_some(Json(configuration)).ok_or(StatusCode::FORBIDDEN)
}

async fn update(State(function): State<Shared>, request: Parts, body: Bytes) -> Answer {
    let mut function = function.lock().unwrap();
    if function.race_at == Some(function.revision) {
        function.environment["Variables"]["COLLEAGUE"] = json!("was here");
        function.revision += 1;
    }
    let update: Value = serde_json::from_slice(&body).unwrap();
    match () {
        () if !is_signed(&request, &body) => Err(StatusCode::FORBIDDEN),
        () if function.pending.is_some() => Err(StatusCode::CONFLICT),
        () if update["RevisionId"].as_str().is_some_and(|id| id != function.revision.to_string()) => {
            Err(StatusCode::PRECONDITION_FAILED)
        }
        () => {
            function.pending = Some(update["Environment"].clone());
            function.revision += 1;
            Ok(Json(json!({"LastUpdateStatus": "InProgress"})))
        }
    }
}

async fn invoke(State(function): State<Shared>, request: Parts, body: Bytes) -> Answer {
    let mut function = function.lock().unwrap();
    let bearer =
        format!("Bearer {}", function.environment["Variables"]["API_KEY"].as_str().unwrap_or("lost"));
    let allowed =
        if function.iam { is_signed(&request, &body) } else { request.headers["authorization"] == bearer };
    let reused = function.sandbox == function.environment;
    function.sandbox = function.environment.clone();
    allowed
        .then(|| Json(chat_reply(&serde_json::from_slice(&body).unwrap(), reused)))
        .ok_or(StatusCode::FORBIDDEN)
}

/// Runs the `test` profile against `function`, and presses Ctrl-C if it reaches the revision `stop_at`.
fn cold_start(bench: &Bench, function: Function, flags: &str, stop_at: Option<u32>) -> (Finished, Function) {
    let function = Arc::new(Mutex::new(function));
    let router = Router::new()
        .route("/2015-03-31/functions/llm/configuration", get(read).put(update))
        .route("/v1/chat/completions", post(invoke))
        .with_state(function.clone());
    let aws = serve(router, 0);
    let mut command = bench.command(&format!(
        "--base-url {} --lambda-function llm --model m --cold-start test {flags}",
        aws.url
    ));
    command.env("AWS_ENDPOINT_URL", &aws.url).env("OPENAI_API_KEY", "key");
    let finished = match stop_at {
        Some(revision) => interrupt(command, || function.lock().unwrap().revision >= revision),
        None => command.output().unwrap().into(),
    };
    (finished, std::mem::take(&mut function.lock().unwrap()))
}

fn with_variables(variables: Value) -> Function {
    Function { environment: json!({"Variables": variables}), ..Function::default() }
}

#[test]
fn each_round_is_cold_then_warm_and_the_environment_survives() {
    let bench = Bench::new();
    let function = Function { race_at: Some(1), ..with_variables(json!({"API_KEY": "key"})) };
    let (finished, function) = cold_start(&bench, function, "--cold-rounds 2", None);
    finished.expect(0);
    assert_eq!(function.environment, json!({"Variables": {"API_KEY": "key", "COLLEAGUE": "was here"}}));
    let result = bench.json("results/cold_start_test.json");
    let reused = |phase: &str| {
        result[phase]["requests"]
            .as_array()
            .unwrap()
            .iter()
            .map(|request| request["engine_reused"].clone())
            .collect::<Value>()
    };
    assert_eq!((reused("cold"), reused("warm")), (json!([false, false]), json!([true, true])));
    let parts = ["download_ms", "init_ms", "generation_ms"].map(|key| result["cold"][key].as_f64().unwrap());
    assert_eq!(parts, [0.03, 0.02, 0.01]);
    assert_eq!(result["sandbox"], json!({"memory_mb": 4096, "architecture": "arm64"}));
    assert!(bench.read("results/benchmark_results.md").contains("| GB-s (est.) | $/M tokens (est.) |"));
    assert!(bench.read("results/report.html").contains("Initialisation"));
}

#[test]
fn ctrl_c_in_the_middle_of_an_update_restores_the_environment() {
    let variables = json!({"API_KEY": "key", "ForceColdStart": "theirs"});
    let (finished, function) =
        cold_start(&Bench::new(), with_variables(variables.clone()), "--cold-rounds 50", Some(2));
    finished.expect(130);
    assert_eq!((function.environment, function.pending), (json!({"Variables": variables}), None));
}

#[test]
fn variables_that_cannot_be_read_are_not_replaced() {
    let function = Function {
        environment: json!({"Error": {"ErrorCode": "KMSAccessDeniedException"}}),
        ..Function::default()
    };
    let (finished, function) = cold_start(&Bench::new(), function, "", None);
    assert!(finished.expect(1).stderr.contains("an update would erase them"));
    assert_eq!(function.revision, 0);
}

#[test]
fn a_url_with_iam_needs_a_signature() {
    let status = |flags| {
        cold_start(&Bench::new(), Function { iam: true, ..with_variables(json!({})) }, flags, None).0.status
    };
    assert_eq!((status("--cold-rounds 1 --sigv4"), status("--cold-rounds 1")), (0, 1));
}
