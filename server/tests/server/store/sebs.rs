//! Who may send a SeBS event. acceptance/ checks the rest through the real adapter.

use serde_json::{Value, json};

use super::Scene;
use crate::support::Server;

const KEY: (&str, &str) = ("authorization", "Bearer secret");
const DIRECT: (&str, &str) = ("x-amzn-request-context", "null");
const THROUGH_URL: (&str, &str) = ("x-amzn-request-context", r#"{"http":{}}"#);

async fn event(scene: &Scene) -> Value {
    scene.write_manifest().await;
    let files = scene.read_json("model/manifest.json")["files"].take();
    json!({
        "bucket": "bucket", "model_prefix": "tiny/", "model_id": "../opaque id", "files": files,
        "prompt": "Hi", "max_tokens": 3,
    })
}

async fn send(server: &Server, event: &Value, headers: &[(&str, &str)]) -> (u16, Value) {
    let request = server.client.post(server.url("/events")).json(event);
    let reply = headers
        .iter()
        .fold(request, |request, &(name, value)| request.header(name, value))
        .send()
        .await
        .unwrap();
    (reply.status().as_u16(), reply.json().await.unwrap())
}

#[tokio::test]
async fn only_lambda_can_vouch_for_a_direct_invocation() {
    let scene = Scene::new().await;
    let event = event(&scene).await;
    let mut command = scene.command("--port 0 --sebs --api-key secret");
    let elsewhere = Server::spawn(command.as_std_mut());
    let on_lambda = Server::spawn(command.env("AWS_LAMBDA_FUNCTION_NAME", "f").as_std_mut());
    let without_flag = scene.serve("");
    for (server, headers, status) in [
        (&on_lambda, &[DIRECT][..], 200),
        (&on_lambda, &[], 401),
        (&on_lambda, &[THROUGH_URL, KEY], 403),
        (&elsewhere, &[KEY], 200),
        (&elsewhere, &[DIRECT], 401),
        (&without_flag, &[DIRECT], 404),
    ] {
        assert_eq!(send(server, &event, headers).await.0, status, "{headers:?}");
    }
}

#[tokio::test]
async fn an_event_packs_original_weights_and_a_bad_one_names_its_field() {
    let scene = Scene::new().await;
    let event = event(&scene).await;
    let server = scene.serve("--sebs");
    let escaping = json!([{"path": "../x", "size": 1, "sha256": "0".repeat(64)}]);
    for (field, value) in [("bucket", json!("a/b")), ("max_tokens", json!(0)), ("files", escaping)] {
        let mut bad = event.clone();
        bad[field] = value;
        let (status, refusal) = send(&server, &bad, &[]).await;
        assert_eq!((status, &refusal["error"]["param"]), (400, &json!(field)));
    }
    let (_, wrapper) = send(&server, &event, &[]).await;
    let body: Value = serde_json::from_str(wrapper["body"].as_str().unwrap()).unwrap();
    assert_eq!(body["result"]["result"]["model_id"], "../opaque id");
    assert_eq!(body["result"]["measurement"]["input_tokens"], "user: Hi".len() + 1 + "assistant: ".len());
}
