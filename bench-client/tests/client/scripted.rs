//! A server whose tokens come at scripted times, in each protocol as its specification has it.
//! A prompt that holds a fault's name gets that fault.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep_until};

/// What the server claims for every prompt.
pub const PROMPT_TOKENS: u64 = 11;

#[derive(Default)]
pub struct Script {
    pub first_token: Duration,
    pub gap: Duration,
    pub seen: Mutex<Vec<(HeaderMap, Value)>>,
}

/// Serves `router` on loopback until it is dropped.
pub struct Running {
    pub url: String,
    _runtime: Runtime,
}

pub fn serve(router: Router, port: u16) -> Running {
    const BACKLOG: u32 = 4096;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let _context = runtime.enter();
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], port).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let listener = socket.listen(BACKLOG).unwrap().tap_io(|connection| connection.set_nodelay(true).unwrap());
    runtime.spawn(axum::serve(listener, router).into_future());
    Running { url, _runtime: runtime }
}

pub fn router(script: Arc<Script>) -> Router {
    Router::new()
        .route("/v1/models", get(async || Json(json!({"data": [{"id": "listed"}]}))))
        .route("/v1/completions", post(generate))
        .route("/v1/chat/completions", post(generate))
        .route("/generate_stream", post(generate))
        .route("/v2/models/ensemble/generate_stream", post(generate))
        .route("/v1/embeddings", post(generate))
        .route("/v1/rerank", post(generate))
        .route("/tokenize", post(tokenize))
        .route("/detokenize", post(detokenize))
        .with_state(script)
}

/// The listed model has a token for each byte.
async fn tokenize(Json(body): Json<Value>) -> Result<Json<Value>, StatusCode> {
    let text = body["prompt"].as_str().filter(|_| body["model"] == "listed").ok_or(StatusCode::NOT_FOUND)?;
    Ok(Json(json!({"tokens": text.as_bytes()})))
}

async fn detokenize(Json(mut body): Json<Value>) -> Json<Value> {
    Json(
        json!({"prompt": String::from_utf8(serde_json::from_value(body["tokens"].take()).unwrap()).unwrap()}),
    )
}

/// An event's data, and the number of the token that it comes with; `None` is at once.
type Events = Vec<(Option<u64>, String)>;

async fn generate(
    State(script): State<Arc<Script>>,
    uri: Uri,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let start = Instant::now();
    script.seen.lock().unwrap().push((headers, body.clone()));
    let has = |fault| body.to_string().contains(fault);
    if has("fault_busy") {
        return (StatusCode::TOO_MANY_REQUESTS, "<b>busy</b>\u{1b}[2J").into_response();
    }
    if has("fault_ping") {
        return drip(if body["stream"] == true { ": ping\n\n" } else { " " });
    }
    let events = match uri.path() {
        "/v1/chat/completions" if body["stream"] != true => {
            let mut reply = chat_reply(&body, true);
            reply["choices"][0]["finish_reason"] = json!(if has("fault_abort") { "abort" } else { "length" });
            return Json(reply).into_response();
        }
        "/v1/embeddings" | "/v1/rerank" => {
            sleep_until(start + script.first_token).await;
            return encoded(&body).into_response();
        }
        "/generate_stream" => tgi(&body),
        path if path.starts_with("/v2") => triton(&body),
        _ => openai(&body),
    };
    let Some(mut events) = events else {
        return (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({"error": "Input validation error"})))
            .into_response();
    };
    if has("fault_cut") || has("fault_error") {
        events.truncate(1);
        events.extend(has("fault_error").then(|| (None, json!({"error": "out of memory"}).to_string())));
    }
    if has("fault_abort") || has("fault_done") {
        let abort = has("fault_abort").then(|| json!({"choices": [{"finish_reason": "abort"}]}).to_string());
        events.truncate(2);
        events.extend(abort.into_iter().chain(["[DONE]".into()]).map(|data| (None, data)));
    }
    let first_token = if has("fault_stall") { Duration::from_secs(60) } else { script.first_token };
    let gap = script.gap;
    let chunks = stream::iter(events).then(move |(token, data)| async move {
        if let Some(token) = token {
            sleep_until(start + first_token + gap * token as u32).await;
        }
        Ok::<_, Infallible>(Bytes::from(format!("data:{data}\n\n")))
    });
    ([("content-type", "text/event-stream")], Body::from_stream(chunks)).into_response()
}

/// Keeps the connection busy for a minute, and never answers.
fn drip(filler: &'static str) -> Response {
    let chunks = stream::iter(0..600).then(move |_| async move {
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok::<_, Infallible>(filler)
    });
    Body::from_stream(chunks).into_response()
}

pub fn chat_reply(body: &Value, engine_reused: bool) -> Value {
    let (download_ms, init_ms) = if engine_reused { (0.0, 0.0) } else { (0.03, 0.02) };
    json!({
        "choices": [{"message": {"role": "assistant", "content": "w"}}],
        "usage": {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": body["max_tokens"]},
        "timings": {
            "download_ms": download_ms, "init_ms": init_ms, "prefill_ms": 0.005, "generation_ms": 0.005,
            "engine_reused": engine_reused,
        },
    })
}

fn encoded(body: &Value) -> String {
    let has = |fault: &str| body.to_string().contains(fault);
    let (list, texts, item) = match body.get("query") {
        Some(_) => ("results", &body["documents"], json!({"relevance_score": 0.5})),
        None => ("data", &body["input"], json!({"embedding": [0.6, 0.8]})),
    };
    let count = if has("fault_done") { 0 } else { texts.as_array().map_or(1, Vec::len) };
    let mut reply = json!({"usage": {"prompt_tokens": PROMPT_TOKENS}});
    reply[list] = vec![item; count].into();
    if has("fault_error") {
        reply = json!({"error": "out of memory"});
    }
    let mut reply = reply.to_string();
    if has("fault_cut") {
        reply.pop();
    }
    reply
}

fn openai(body: &Value) -> Option<Events> {
    let (count, chat) = (body["max_tokens"].as_u64()?, body.get("messages").is_some());
    let choice = |choice: Value| json!({"choices": [choice]}).to_string();
    let token = choice(if chat { json!({"delta": {"content": " w"}}) } else { json!({"text": " w"}) });
    let role = chat.then(|| (None, choice(json!({"delta": {"role": "assistant", "content": ""}}))));
    let usage = json!({"choices": [], "usage": {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": count}});
    let end = [choice(json!({"finish_reason": "length"})), usage.to_string(), "[DONE]".into()]
        .map(|data| (None, data));
    Some(role.into_iter().chain((0..count).map(|index| (Some(index), token.clone()))).chain(end).collect())
}

/// TGI's validation and `StreamResponse`: an event for each token, the last with the whole text.
fn tgi(body: &Value) -> Option<Events> {
    let parameters = &body["parameters"];
    let valid = !body["inputs"].as_str()?.is_empty()
        && parameters["temperature"].as_f64()? > 0.0
        && parameters["top_p"].as_f64()? < 1.0
        && parameters["truncate"].as_u64()? > 0;
    let count = parameters["max_new_tokens"].as_u64().filter(|_| valid)?;
    let event = |index: u64| {
        let last = index + 1 == count;
        let details = json!({
            "finish_reason": "length", "generated_tokens": count, "input_length": PROMPT_TOKENS, "seed": 1,
        });
        json!({
            "index": index + 1, "token": {"id": 1, "text": " w", "logprob": -0.5, "special": false},
            "generated_text": last.then(|| " w".repeat(count as usize)),
            "details": (last && parameters["details"] == true).then_some(details),
        })
    };
    Some((0..count).map(|index| (Some(index), event(index).to_string())).collect())
}

/// Triton's generate extension: inputs are top-level scalars, and the stream has no counts or end mark.
fn triton(body: &Value) -> Option<Events> {
    let flat = body.as_object()?.values().all(|value| !value.is_object() && !value.is_null());
    let count = body["max_tokens"]
        .as_u64()
        .filter(|_| flat && body["text_input"].is_string() && body["stream"] == true)?;
    let event =
        json!({"model_name": "ensemble", "model_version": "1", "sequence_end": false, "text_output": " w"});
    Some((0..count).map(|index| (Some(index), event.to_string())).collect())
}
