//! A server's own tokenizer, through the routes that Tealight, vLLM and llama.cpp have.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::Skip;
use crate::backend::{Client, Requests};
use crate::workload::Params;

pub struct Served {
    client: Client,
    requests: Requests,
    runtime: Handle,
}

impl Served {
    pub fn new(client: &Client, params: &Params, model: &str) -> Self {
        Self { client: client.clone(), requests: Requests::new(params, model), runtime: Handle::current() }
    }

    /// llama.cpp has other names for both fields.
    pub fn encode(&self, text: &str, special: bool) -> Result<Vec<u32>> {
        self.tokenize(
            json!({"prompt": text, "content": text, "add_special_tokens": special, "add_special": special}),
        )
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let reply = self.post("/detokenize", json!({"tokens": ids}))?;
        let text = reply["prompt"].as_str().or(reply["content"].as_str());
        Ok(text.context("/detokenize gave no text")?.into())
    }

    /// The server lists no vocabulary, so these are the tokens of 2,500 made-up words.
    pub fn plain_ids(&self) -> Result<Vec<u32>> {
        let syllables = || {
            "bdlmnprstv"
                .chars()
                .flat_map(|first| "aeiou".chars().map(move |second| format!("{first}{second}")))
        };
        let words = syllables().flat_map(|first| syllables().map(move |second| format!("{first}{second}")));
        self.encode(&Vec::from_iter(words).join(" "), false)
    }

    pub fn apply_template(&self, message: &str) -> Result<String> {
        let ids = self.tokenize(json!({"messages": [{"role": "user", "content": message}]}))?;
        ensure!(
            !ids.is_empty(),
            Skip("/tokenize applies no chat template; pass --skip-chat-template".into())
        );
        self.decode(&ids)
    }

    fn tokenize(&self, body: Value) -> Result<Vec<u32>> {
        serde_json::from_value(self.post("/tokenize", body)?["tokens"].take())
            .context("/tokenize gave no tokens")
    }

    fn post(&self, path: &'static str, mut body: Value) -> Result<Value> {
        body["model"] = self.requests.model.as_str().into();
        let reply = self.client.json(path, &self.requests.headers, Some(body.to_string().into()));
        block_in_place(|| self.runtime.block_on(reply)).context(path)
    }
}
