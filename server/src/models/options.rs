//! Which models are served, and how they run.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use tealight_engine::{EngineOptions, InstructionSet, KvPrecision, Role, WeightPrecision};
use tealight_prompt::{EFFORTS, Reasoning};
use tealight_store::Source;

use super::{Choice, Given};
use crate::lambda::Function;

#[derive(Args)]
pub struct ModelOptions {
    /// A Hub id (owner/name[@revision][:file.gguf]), manifest, folder, GGUF file or s3://bucket/prefix, or `none` to serve only
    /// encoders [default: HuggingFaceTB/SmolLM2-135M-Instruct]
    #[arg(long, env = "TEALIGHT_MODEL", value_name = "SOURCE", help_heading = "Model")]
    pub model: Option<Given<Choice>>,
    /// A LoRA adapter to merge into the model, from a folder, the Hub or S3. Alone, it names its own base
    #[arg(long, env = "TEALIGHT_ADAPTER", value_name = "SOURCE", help_heading = "Model")]
    pub adapter: Option<Given<Source>>,
    /// How weights are stored: q8, q6, q4 or f32. Encoders take q6 and q4 as q8 [default: q8, or a packed model's own]
    #[arg(long, env = "TEALIGHT_PRECISION", help_heading = "Model")]
    pub precision: Option<WeightPrecision>,
    /// The name that clients ask for [default: the model's id]
    #[arg(long, env = "TEALIGHT_SERVED_MODEL_NAME", value_name = "NAME", help_heading = "Model")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub served_model_name: Option<String>,
    /// Further names that clients may ask for, separated by commas, or * for any. The route decides which model answers
    #[arg(
        long,
        env = "TEALIGHT_MODEL_ALIAS",
        value_name = "NAMES",
        value_delimiter = ',',
        help_heading = "Model"
    )]
    model_alias: Vec<String>,
    /// An encoder for /v1/embeddings, such as sentence-transformers/all-MiniLM-L6-v2 [default: none]
    #[arg(long, env = "TEALIGHT_EMBEDDING_MODEL", value_name = "SOURCE", help_heading = "Model")]
    embedding_model: Option<Given<Source>>,
    /// A cross-encoder for /v1/rerank, such as cross-encoder/ms-marco-MiniLM-L6-v2 [default: none]
    #[arg(long, env = "TEALIGHT_RERANK_MODEL", value_name = "SOURCE", help_heading = "Model")]
    rerank_model: Option<Given<Source>>,
    /// A sequence classifier for /classify [default: none]
    #[arg(long, env = "TEALIGHT_CLASSIFY_MODEL", value_name = "SOURCE", help_heading = "Model")]
    classify_model: Option<Given<Source>>,
    /// Where downloaded and packed models are kept [default: the user's cache folder]
    #[arg(long, env = "TEALIGHT_CACHE_DIR", value_name = "DIR", help_heading = "Model")]
    pub cache_dir: Option<PathBuf>,

    /// Compute threads [default: all that the CPU quota or the Lambda function's memory allows]
    #[arg(long, env = "TEALIGHT_THREADS", value_name = "N", help_heading = "Engine")]
    pub threads: Option<NonZeroUsize>,
    /// Most tokens in a prompt and its answer [default: the model's context, or what the KV cache holds]
    #[arg(long, env = "TEALIGHT_MAX_MODEL_LEN", value_name = "TOKENS", help_heading = "Engine")]
    pub max_model_len: Option<NonZeroUsize>,
    /// Memory for the KV cache, used on demand [default: 1024, or what memory leaves; on Lambda, what the
    /// function's memory leaves]
    #[arg(long, env = "TEALIGHT_KV_CACHE_MB", value_name = "MB", help_heading = "Engine")]
    pub kv_cache_mb: Option<NonZeroUsize>,
    /// How keys and values are kept: q8 or f16 [default: q8, or f16 with f32 weights or a pack of format 1 or 2]
    #[arg(long, env = "TEALIGHT_KV_PRECISION", help_heading = "Engine")]
    pub kv_precision: Option<KvPrecision>,
    /// The instruction set to compute with: scalar, avx2, avx512 or neon [default: this CPU's fastest]
    #[arg(long, env = "TEALIGHT_KERNELS", value_name = "SET", value_parser = kernels, help_heading = "Engine")]
    pub kernels: Option<InstructionSet>,
    /// Turn off speculative decoding, which changes speed but never output
    #[arg(long, env = "TEALIGHT_NO_SPECULATION", help_heading = "Engine")]
    pub no_speculation: bool,
    /// Tokens that come faster than this share a write, which saves CPU time; 0 writes each at once
    #[arg(long, env = "TEALIGHT_STREAM_INTERVAL_MS", value_name = "MS", help_heading = "Engine")]
    #[arg(default_value = "16", value_parser = clap::value_parser!(u16).range(..=1000))]
    pub stream_interval_ms: u16,

    /// The token cap of a request that sets none
    #[arg(long, env = "TEALIGHT_DEFAULT_MAX_TOKENS", value_name = "TOKENS", help_heading = "Limits")]
    #[arg(default_value = "2048")]
    pub default_max_tokens: NonZeroUsize,
    /// How long a thinking model may think, unless a request says: none, minimal (64 tokens), low (256), medium
    /// (1024) or high (4096) [default: as long as the token cap allows]
    #[arg(long, env = "TEALIGHT_REASONING_EFFORT", value_name = "EFFORT", value_parser = effort)]
    #[arg(help_heading = "Limits")]
    pub reasoning_effort: Option<Reasoning>,
    /// Most answers running or waiting at once, and as many requests for each encoder; further ones get 429
    #[arg(long, env = "TEALIGHT_MAX_QUEUE", value_name = "N", help_heading = "Limits")]
    #[arg(default_value = "256")]
    pub max_queue: NonZeroUsize,
}

impl ModelOptions {
    pub(super) fn language(&self) -> Option<Source> {
        let is_empty = |folder: &Path| folder.read_dir().is_ok_and(|mut files| files.next().is_none());
        let model = match self.model.as_ref().map(|given| &given.value) {
            Some(Choice::Nothing) => return None,
            // An image that was built with no language model still names its folder.
            Some(Choice::Source(Source::Folder(folder)))
                if self.encoders().count() > 0 && is_empty(folder) =>
            {
                return None;
            }
            Some(Choice::Source(source)) => Some(source.clone()),
            None => None,
        };
        Some(Source::of_options(model, self.adapter.clone().map(|given| given.value)))
    }

    pub(super) fn encoders(&self) -> impl Iterator<Item = (Role, &Source)> {
        self.given_encoders().map(|(role, given)| (role, &given.value))
    }

    /// Whether the model of this role answers to `name`, beside its served name.
    pub(super) fn is_alias(&self, role: Role, name: &str) -> bool {
        let language =
            self.model.iter().map(|given| &given.text).chain(self.adapter.iter().map(|given| &given.text));
        let encoders = self.given_encoders().map(|(role, given)| (role, &given.text));
        let mut given = language.map(|text| (Role::Language, text)).chain(encoders);
        given.any(|(own, text)| own == role && text == name)
            || self.model_alias.iter().any(|alias| [name, "*"].contains(&alias.trim()))
    }

    fn given_encoders(&self) -> impl Iterator<Item = (Role, &Given<Source>)> {
        let sources = [&self.embedding_model, &self.rerank_model, &self.classify_model];
        let roles = [Role::Embedding, Role::Rerank, Role::Classify];
        roles.into_iter().zip(sources).filter_map(|(role, source)| Some((role, source.as_ref()?)))
    }

    pub fn threads(&self) -> usize {
        match (self.threads, Function::from_env()) {
            (Some(threads), _) => threads.get(),
            (None, Some(function)) => function.threads(),
            (None, None) => EngineOptions::default().threads,
        }
    }
}

fn effort(name: &str) -> Result<Reasoning, String> {
    let names = EFFORTS.map(|(name, _)| name);
    let known = names.iter().find(|known| known.eq_ignore_ascii_case(name.trim()));
    known.map(|name| Reasoning::of_effort(name)).ok_or_else(|| format!("write one of {}", names.join(", ")))
}

fn kernels(name: &str) -> Result<InstructionSet, String> {
    InstructionSet::available().find(|set| set.name() == name).ok_or_else(|| {
        let names: Vec<&str> = InstructionSet::available().map(|set| set.name()).collect();
        format!("this CPU runs {}", names.join(", "))
    })
}
