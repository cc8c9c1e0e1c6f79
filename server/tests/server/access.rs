use reqwest::Method;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{CHAT, MESSAGES, Server, ask, error_of, read_until_closed, tealight, text_of};

const KEY: &str = "sk-correct-horse";

#[tokio::test]
async fn every_route_but_health_and_the_page_needs_the_key() {
    let server = Server::start_with_env(&[], &[("TEALIGHT_API_KEY", &format!("{KEY}\r\n"))]);
    let with = |method, path: &str, header: &str| {
        server
            .client
            .request(method, server.url(path))
            .header("authorization", header)
            .json(&ask("Hi", json!({})))
            .send()
    };
    let right = format!("bearer {KEY}");
    let document: serde_json::Value =
        with(Method::GET, "/openapi.json", &right).await.unwrap().json().await.unwrap();
    let paths = document["paths"]
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .filter(|path| !["/", "/health"].contains(path));
    for path in paths.chain(["/openapi.json", "/nothing"]) {
        for wrong in [
            "",
            "Bearer ",
            "Bearer sk-correct-hors",
            "Bearer sk-correct-horsey",
            KEY,
            "Basic sk-correct-horse",
        ] {
            for method in [Method::GET, Method::POST] {
                let response = with(method, path, wrong).await.unwrap();
                assert_eq!(response.headers()["www-authenticate"], "Bearer", "{path}");
                let (key, value) = if path.starts_with(MESSAGES) {
                    ("type", "authentication_error")
                } else {
                    ("code", "invalid_api_key")
                };
                assert_eq!(error_of(response, 401).await[key], value);
            }
        }
    }
    assert_eq!(server.get("/health").await.status(), 200);
    assert!(!server.logs().contains("model ready"), "a refused request built the engine");
    text_of(with(Method::POST, CHAT, &right).await.unwrap(), 200).await;
}

#[tokio::test]
async fn any_key_with_a_listed_digest_is_taken_in_either_header() {
    let [old, new, empty] = ["old", "new", ""].map(|key| hex::encode(Sha256::digest(key)));
    let server = Server::start(&["--api-key-sha256", &format!("{}, {new}  -\n", old.to_uppercase())]);
    for (key, status) in [("old", 200), ("new", 200), ("other", 401), (&*new, 401), ("", 401)] {
        for (header, value) in [("authorization", format!("Bearer {key}")), ("x-api-key", key.into())] {
            text_of(
                server.client.get(server.url("/v1/models")).header(header, value).send().await.unwrap(),
                status,
            )
            .await;
        }
    }
    for digests in ["", " ", "abc", &empty] {
        let output =
            tealight().args(["--model", "none"]).env("TEALIGHT_API_KEY_SHA256", digests).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{digests:?}");
    }
}

#[tokio::test]
async fn the_key_is_checked_before_the_body_is_read() {
    let server = Server::start(&["--api-key", KEY, "--client-timeout", "6000"]);
    let no_body =
        server.connect(&format!("POST {CHAT} HTTP/1.1\r\nhost: test\r\ncontent-length: 100\r\n\r\n")).await;
    assert!(read_until_closed(no_body).await.starts_with("HTTP/1.1 401"));
}

#[tokio::test]
async fn keys_and_prompts_stay_out_of_the_log() {
    let server = Server::start(&["--api-key", KEY, "--log-level", "debug"]);
    let requests = [
        (CHAT, KEY, ask("my secret", json!({}))),
        (CHAT, KEY, ask("Hi", json!({"temperature": "secret"}))),
        (CHAT, "a-secret-key", ask("Hi", json!({}))),
        ("/secret?secret", KEY, json!({})),
    ];
    for (path, key, body) in requests {
        let response =
            server.client.post(server.url(path)).bearer_auth(key).json(&body).send().await.unwrap();
        server.wait_for_log(response.headers()["x-request-id"].to_str().unwrap());
    }
    let logs = server.logs();
    assert!(!logs.contains("secret") && !logs.contains(KEY), "{logs}");
}

#[tokio::test]
async fn only_named_origins_are_let_in() {
    const ALLOWED: &str = "access-control-allow-origin";
    let preflight = |server: &Server, origin| {
        let request = server.client.request(Method::OPTIONS, server.url(CHAT)).header("origin", origin);
        request
            .header("access-control-request-method", "POST")
            .header("access-control-request-headers", "authorization")
            .send()
    };
    let closed = Server::shared();
    assert!(!preflight(&closed, "https://a.test").await.unwrap().headers().contains_key(ALLOWED));

    let server = Server::start(&["--api-key", KEY, "--cors-origins", "https://a.test/, https://b.test"]);
    assert!(!preflight(&server, "https://c.test").await.unwrap().headers().contains_key(ALLOWED));
    let response = preflight(&server, "https://a.test").await.unwrap();
    assert_eq!(response.headers()[ALLOWED], "https://a.test");
    assert_eq!(response.headers()["access-control-allow-headers"], "authorization");
    assert_ne!(text_of(response, 200).await, "", "no reply has an empty body");
    let refused =
        server.client.post(server.url(CHAT)).header("origin", "https://b.test").send().await.unwrap();
    assert!(refused.status() == 401 && refused.headers()[ALLOWED] == "https://b.test");
}
