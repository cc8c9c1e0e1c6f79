//! The servers that can be measured, and the protocol that each speaks.

use clap::ValueEnum;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Backend {
    Openai,
    OpenaiChat,
    Tealight,
    Vllm,
    Lmdeploy,
    Sglang,
    #[value(name = "llama.cpp")]
    LlamaCpp,
    Ollama,
    Tgi,
    #[value(alias = "trt")]
    TensorrtLlm,
    OpenaiEmbeddings,
    VllmRerank,
}

impl Backend {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn protocol(self) -> Protocol {
        match self {
            Self::OpenaiChat => Protocol::Chat,
            Self::Tgi => Protocol::Tgi,
            Self::TensorrtLlm => Protocol::Triton,
            Self::OpenaiEmbeddings => Protocol::Embeddings,
            Self::VllmRerank => Protocol::Rerank,
            _ => Protocol::Completions,
        }
    }

    /// The prefix of this backend's sections in a nightly file.
    pub fn section(self) -> &'static str {
        match self {
            Self::Lmdeploy => "lmdeploy",
            Self::Sglang => "sglang",
            Self::Tgi => "tgi",
            Self::TensorrtLlm => "trt",
            _ => "vllm",
        }
    }
}

impl Serialize for Backend {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Completions,
    Chat,
    Tgi,
    Triton,
    Embeddings,
    Rerank,
}

impl Protocol {
    pub fn path(self) -> &'static str {
        match self {
            Self::Completions => "/v1/completions",
            Self::Chat => "/v1/chat/completions",
            Self::Tgi => "/generate_stream",
            Self::Triton => "/v2/models/ensemble/generate_stream",
            Self::Embeddings => "/v1/embeddings",
            Self::Rerank => "/v1/rerank",
        }
    }

    /// Whether it streams tokens. An encoder's reply comes whole, and has none.
    pub fn generates(self) -> bool {
        !matches!(self, Self::Embeddings | Self::Rerank)
    }

    pub fn health_path(self) -> &'static str {
        if self == Self::Triton { "/v2/health/ready" } else { "/health" }
    }
}
