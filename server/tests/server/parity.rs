//! The default model against what transformers computes for it in float32.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{CHAT, COMPLETIONS, Server};

#[derive(Deserialize)]
struct Reference {
    greedy: Vec<Greedy>,
    scored: Vec<Scored>,
}

#[derive(Deserialize)]
struct Greedy {
    messages: Value,
    prompt_ids: Vec<u32>,
    max_tokens: usize,
    text: String,
}

#[derive(Deserialize)]
struct Scored {
    ids: Vec<u32>,
    logprobs: Vec<f64>,
}

fn reference() -> Reference {
    serde_json::from_str(include_str!("../fixtures/smollm2-135m.json")).unwrap()
}

/// The mean absolute difference in log-probability, in nats.
async fn error(server: &Server) -> f64 {
    let mut differences = Vec::new();
    for Scored { ids, logprobs } in reference().scored {
        let body = json!({"prompt": ids, "echo": true, "logprobs": 0, "max_tokens": 0});
        let reply = server.post(COMPLETIONS, body).await;
        let found = &reply["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap()[1..];
        assert_eq!(found.len(), logprobs.len());
        differences.extend(
            found.iter().zip(logprobs).map(|(found, wanted)| (found.as_f64().unwrap() - wanted).abs()),
        );
    }
    differences.iter().sum::<f64>() / differences.len() as f64
}

#[tokio::test]
async fn f32_gives_the_same_prompts_texts_and_scores() {
    let server = Server::start(&["--precision", "f32"]);
    for Greedy { messages, prompt_ids, max_tokens, text } in reference().greedy {
        let body = json!({"messages": messages, "max_tokens": max_tokens, "temperature": 0});
        assert_eq!(server.post("/tokenize", body.clone()).await["tokens"], json!(prompt_ids));
        let reply = server.post(CHAT, body).await;
        // A character that the cap cuts may be dropped or replaced.
        let answer = reply["choices"][0]["message"]["content"].as_str().unwrap();
        assert_eq!(answer.trim_end_matches('\u{fffd}'), text.trim_end_matches('\u{fffd}'));
    }
    let error = error(&server).await;
    assert!(error <= 0.002, "{error}");
}

/// llama.cpp's Q8_0 has 0.060, and its Q4_0 has 0.516.
#[tokio::test]
async fn quantized_weights_stay_closer_than_llama_cpps() {
    for (precision, limit) in [("q8", 0.04), ("q4", 0.21)] {
        let error = error(&Server::start(&["--precision", precision])).await;
        assert!(error <= limit, "{precision}: {error}");
    }
}
