//! Request bodies, as vLLM's client writes them.

use bytes::Bytes;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value, json};

use crate::dataset::Prompt;
use crate::protocol::Protocol;
use crate::workload::{DatasetName, Params};

/// What the requests of one run share.
#[derive(Clone)]
pub struct Requests {
    pub protocol: Protocol,
    pub path: String,
    pub headers: HeaderMap,
    pub model: String,
    pub ignore_eos: bool,
    logprobs: Option<u32>,
    /// Fields that go on top of every body.
    extra: Map<String, Value>,
}

impl Requests {
    pub fn new(params: &Params, model: &str) -> Self {
        let protocol = params.backend.protocol();
        let mut extra = Map::new();
        if let (Protocol::Completions | Protocol::Chat, Value::Object(sampling)) =
            (protocol, json!(params.sampling))
        {
            extra.extend(sampling.into_iter().filter(|(_, value)| !value.is_null()));
            // Engines that know the salt then keep even a repeat of the same command off their cache.
            extra.insert("cache_salt".into(), format!("{:032x}", rand::random::<u128>()).into());
        }
        extra.extend(params.extra_body.clone().unwrap_or_default());
        Self {
            protocol,
            path: params.endpoint.clone().unwrap_or_else(|| protocol.path().to_owned()),
            headers: params.header.iter().cloned().collect(),
            model: params.served_model_name.clone().unwrap_or_else(|| model.to_owned()),
            ignore_eos: protocol.generates()
                && (params.ignore_eos || params.data.dataset_name == DatasetName::Random),
            logprobs: params.sampling.logprobs,
            extra,
        }
    }

    pub fn body(&self, prompt: &Prompt) -> Bytes {
        let mut body = self.plain_body(prompt);
        match self.protocol {
            Protocol::Completions | Protocol::Chat if self.ignore_eos => body["ignore_eos"] = true.into(),
            Protocol::Triton if self.ignore_eos => body["min_length"] = prompt.output_tokens.into(),
            _ => {}
        }
        for (key, value) in &self.extra {
            match body.as_object_mut() {
                Some(fields) if value.is_null() => drop(fields.shift_remove(key)),
                _ => body[key] = value.clone(),
            }
        }
        body.to_string().into()
    }

    fn plain_body(&self, prompt: &Prompt) -> Value {
        let Prompt { text, more, input_tokens, output_tokens } = prompt;
        match self.protocol {
            Protocol::Completions => json!({
                "model": self.model, "prompt": text, "max_tokens": output_tokens,
                "repetition_penalty": 1.0, "logprobs": self.logprobs,
                "stream": true, "stream_options": {"include_usage": true},
            }),
            // Ollama reads only the older of the two names for the limit.
            Protocol::Chat => json!({
                "model": self.model,
                "messages": [{"role": "user", "content": [{"type": "text", "text": text}]}],
                "max_completion_tokens": output_tokens, "max_tokens": output_tokens,
                "stream": true, "stream_options": {"include_usage": true},
            }),
            // TGI refuses a temperature of 0 and a top_p of 1.
            Protocol::Tgi => json!({
                "inputs": text,
                "parameters": {
                    "max_new_tokens": output_tokens, "do_sample": true, "temperature": 0.01, "top_p": 0.99,
                    "truncate": input_tokens, "ignore_eos_token": self.ignore_eos, "details": true,
                },
            }),
            Protocol::Triton => json!({
                "text_input": text, "max_tokens": output_tokens, "accumulate_tokens": true,
                "temperature": 0.0, "top_p": 1.0, "stream": true,
            }),
            // -1 has vLLM cut a text that is too long for the model, and not refuse it.
            Protocol::Embeddings => {
                let all: Vec<_> = std::iter::once(text).chain(more).collect();
                let input = if more.is_empty() { json!(text) } else { json!(all) };
                json!({"model": self.model, "input": input, "truncate_prompt_tokens": -1})
            }
            Protocol::Rerank => {
                json!({"model": self.model, "query": text, "documents": more, "truncate_prompt_tokens": -1})
            }
        }
    }
}
