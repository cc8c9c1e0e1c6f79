//! What describes one run. A workload's keys are `vllm bench serve`'s flags, so one parser reads both.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::ArgPredicate;
use reqwest::header::{HeaderName, HeaderValue};
use serde::Serialize;
use serde_json::{Map, Value};

use super::values::{DatasetName, Limit, MAX_COUNT, Ramp, Rate, count, header, object, pair, path, within};
use crate::protocol::Backend;

/// All of a run's prompts are in memory before it starts.
const MAX_RUN_TOKENS: usize = 500_000_000;

#[derive(Args, Clone, Debug, Serialize)]
pub struct Params {
    /// The model [default: the first that the server lists]
    #[arg(long, help_heading = "Requests")]
    pub model: Option<String>,
    /// The model's name in requests, if the server knows it by another
    #[arg(long, value_name = "NAME", help_heading = "Requests")]
    pub served_model_name: Option<String>,
    /// A Hub id, a folder or a tokenizer.json [default: the model]
    #[arg(long, help_heading = "Requests")]
    pub tokenizer: Option<String>,
    /// The server's protocol. It also picks the sections of a nightly file
    #[arg(long, alias = "endpoint-type", default_value = "openai", help_heading = "Requests")]
    pub backend: Backend,
    /// The request path [default: the backend's]
    #[arg(long, value_name = "PATH", value_parser = path, help_heading = "Requests")]
    pub endpoint: Option<String>,
    /// Extra request headers; never written to results
    #[arg(long, value_name = "KEY=VALUE", num_args = 1.., value_parser = header, help_heading = "Requests")]
    #[serde(skip)]
    pub header: Vec<(HeaderName, HeaderValue)>,
    /// Generate the whole output length; implied by the random data set
    #[arg(long, help_heading = "Requests")]
    pub ignore_eos: bool,
    /// A JSON object merged into each request; null removes a field
    #[arg(long, value_name = "JSON", value_parser = object, help_heading = "Requests")]
    pub extra_body: Option<Map<String, Value>>,
    #[command(flatten, next_help_heading = "Sampling (OpenAI backends; the server's default if absent)")]
    #[serde(flatten)]
    pub sampling: Sampling,
    #[command(flatten, next_help_heading = "Data set")]
    #[serde(flatten)]
    pub data: Data,
    #[command(flatten, next_help_heading = "Load")]
    #[serde(flatten)]
    pub load: Load,
    #[command(flatten, next_help_heading = "Results")]
    #[serde(flatten)]
    pub output: Output,
}

#[derive(Args, Clone, Debug, Serialize)]
pub struct Sampling {
    /// 0 is greedy
    #[arg(long)]
    pub temperature: Option<f64>,
    /// Keep the likeliest tokens up to this total probability
    #[arg(long)]
    pub top_p: Option<f64>,
    /// Keep this many of the likeliest tokens
    #[arg(long, allow_negative_numbers = true)]
    pub top_k: Option<i64>,
    /// Drop tokens below this share of the best one's probability
    #[arg(long)]
    pub min_p: Option<f64>,
    /// Penalise tokens by how often they occurred
    #[arg(long, allow_negative_numbers = true)]
    pub frequency_penalty: Option<f64>,
    /// Penalise tokens that occurred
    #[arg(long, allow_negative_numbers = true)]
    pub presence_penalty: Option<f64>,
    /// Divide the scores of tokens that occurred
    #[arg(long)]
    pub repetition_penalty: Option<f64>,
    /// Ask completions for this many log-probabilities per token
    #[arg(long, value_name = "N")]
    #[serde(skip)]
    pub logprobs: Option<u32>,
}

#[derive(Args, Clone, Debug, Serialize)]
pub struct Data {
    /// Where prompts come from; a --dataset-path alone means sharegpt, and vllm-rerank random-rerank
    #[arg(long, value_name = "NAME", default_value = "random")]
    #[arg(default_value_if("dataset_path", ArgPredicate::IsPresent, "sharegpt"))]
    #[arg(default_value_if("backend", "vllm-rerank", "random-rerank"))]
    pub dataset_name: DatasetName,
    /// The file of a sharegpt, sonnet or custom data set
    #[arg(long, alias = "dataset", value_name = "FILE")]
    pub dataset_path: Option<PathBuf>,
    /// Prompts in a run, each a request unless --random-batch-size joins them
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = count(1))]
    pub num_prompts: usize,
    /// Seeds prompts and arrival times
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Prompt tokens of the random and sonnet data sets, over their own flags
    #[arg(long, value_name = "TOKENS", value_parser = count(1))]
    pub input_len: Option<usize>,
    /// Output tokens of any data set, over its own flag
    #[arg(long, value_name = "TOKENS", value_parser = count(1))]
    pub output_len: Option<usize>,
    /// Prompt tokens, without the shared prefix
    #[arg(long, value_name = "TOKENS", default_value_t = 1024, value_parser = count(1))]
    pub random_input_len: usize,
    /// Output tokens
    #[arg(long, value_name = "TOKENS", default_value_t = 128, value_parser = count(1))]
    pub random_output_len: usize,
    /// Extra tokens that all prompts start with
    #[arg(long, value_name = "TOKENS", default_value_t = 0, value_parser = count(0))]
    pub random_prefix_len: usize,
    /// Lengths vary by this share either way; 1, the default of old files, means not at all
    #[arg(long, value_name = "RATIO", default_value_t = 0.0, value_parser = within(0.0, 1.0))]
    pub random_range_ratio: f64,
    /// Texts in an embedding request, or documents in a rerank request
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(1))]
    pub random_batch_size: usize,
    /// The rerank route has an embedding model, which reads the query and the documents apart
    #[arg(long)]
    pub no_reranker: bool,
    /// Output tokens [default: the length of the recorded answer]
    #[arg(long, value_name = "TOKENS", value_parser = count(1))]
    pub sharegpt_output_len: Option<usize>,
    /// Prompt tokens, the shared prefix included
    #[arg(long, value_name = "TOKENS", default_value_t = 550, value_parser = count(1))]
    pub sonnet_input_len: usize,
    /// Output tokens
    #[arg(long, value_name = "TOKENS", default_value_t = 150, value_parser = count(1))]
    pub sonnet_output_len: usize,
    /// Tokens that all prompts start with
    #[arg(long, value_name = "TOKENS", default_value_t = 200, value_parser = count(0))]
    pub sonnet_prefix_len: usize,
    /// Tokens in each shared prefix
    #[arg(long, value_name = "TOKENS", default_value_t = 256, value_parser = count(1))]
    pub prefix_repetition_prefix_len: usize,
    /// Tokens after the prefix
    #[arg(long, value_name = "TOKENS", default_value_t = 256, value_parser = count(0))]
    pub prefix_repetition_suffix_len: usize,
    /// How many prefixes there are
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = count(1))]
    pub prefix_repetition_num_prefixes: usize,
    /// Output tokens
    #[arg(long, value_name = "TOKENS", default_value_t = 128, value_parser = count(1))]
    pub prefix_repetition_output_len: usize,
    /// Output tokens, or -1 for each row's `output_tokens`
    #[arg(long, value_name = "TOKENS", default_value_t = 256, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..=MAX_COUNT as i64))]
    pub custom_output_len: i64,
    /// Send sonnet and custom prompts without the model's chat template
    #[arg(long, alias = "custom-skip-chat-template")]
    pub skip_chat_template: bool,
    /// Take a file's prompts in order
    #[arg(long)]
    pub disable_shuffle: bool,
    /// Send fewer requests when a file has too few prompts, in place of repeating some
    #[arg(long)]
    pub no_oversample: bool,
}

#[derive(Args, Clone, Debug, Serialize)]
pub struct Load {
    /// Requests a second; `inf` sends all at once
    #[arg(long, value_name = "RATE", default_value = "inf")]
    pub request_rate: Rate,
    /// Shape of the gamma distribution of gaps: 1 is Poisson, less is burstier, `inf` is even
    #[arg(long, value_name = "SHAPE", default_value = "1")]
    pub burstiness: Rate,
    /// The most requests in flight
    #[arg(long, value_name = "N", value_parser = count(1))]
    pub max_concurrency: Option<usize>,
    /// Unmeasured requests before the run
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = count(0))]
    pub num_warmups: usize,
    /// Move the rate from --ramp-up-start-rps to --ramp-up-end-rps over the run
    #[arg(long, value_name = "STRATEGY")]
    pub ramp_up_strategy: Option<Ramp>,
    /// The rate of the first request
    #[arg(long, value_name = "RATE", value_parser = within(Rate::MIN, 1e9))]
    pub ramp_up_start_rps: Option<f64>,
    /// The rate of the last request
    #[arg(long, value_name = "RATE", value_parser = within(Rate::MIN, 1e9))]
    pub ramp_up_end_rps: Option<f64>,
}

#[derive(Args, Clone, Debug, Serialize)]
pub struct Output {
    /// The engine's name in results [default: the backend, or a nightly file's section]
    #[arg(long)]
    pub label: Option<String>,
    /// Limits that a request must meet to count as goodput, such as `ttft:500 tpot:50 e2el:5000`
    #[arg(long, value_name = "METRIC:MS", num_args = 1..)]
    pub goodput: Vec<Limit>,
    /// Percentiles to report beside the median and the 99th
    #[arg(long, value_name = "P,P", value_delimiter = ',', value_parser = within(0.0, 100.0))]
    pub metric_percentiles: Vec<f64>,
    /// Extra strings for the result file
    #[arg(long, value_name = "KEY=VALUE", num_args = 1.., value_parser = pair)]
    pub metadata: Vec<(String, String)>,
    /// Also save each request's lengths, times, text and error
    #[arg(long)]
    pub save_detailed: bool,
    /// Accepted as vLLM's flag; results are always saved
    #[arg(long)]
    #[serde(skip)]
    save_result: bool,
    /// Accepted as vLLM's flag; every metric is always reported
    #[arg(long, value_name = "NAMES")]
    #[serde(skip)]
    percentile_metrics: Option<String>,
    /// Accepted as vLLM's flag; no model's code is ever run
    #[arg(long)]
    #[serde(skip)]
    trust_remote_code: bool,
}

impl Params {
    /// Checks what no single flag can.
    pub fn validate(&self) -> Result<()> {
        let load = &self.load;
        ensure!(
            load.ramp_up_strategy.is_none() || load.ramp_up_start_rps.and(load.ramp_up_end_rps).is_some(),
            "`ramp_up_strategy` needs `ramp_up_start_rps` and `ramp_up_end_rps`"
        );
        let tokens =
            self.data.num_prompts * (self.data.lengths().0.unwrap_or(0) + self.data.random_prefix_len);
        ensure!(
            tokens <= MAX_RUN_TOKENS,
            "`num_prompts`: the prompts would have {tokens} tokens, and the limit is {MAX_RUN_TOKENS}"
        );
        ensure!(self.data.custom_output_len != 0, "`custom_output_len` must be positive, or -1");
        Ok(())
    }

    /// How many prompts go in one request.
    pub fn batch_size(&self) -> usize {
        let is_random = matches!(self.data.dataset_name, DatasetName::Random | DatasetName::RandomRerank);
        if is_random && !self.backend.protocol().generates() { self.data.random_batch_size } else { 1 }
    }
}

impl Data {
    /// The input and output lengths asked for, where the data set does not decide them itself.
    pub fn lengths(&self) -> (Option<usize>, Option<usize>) {
        let input = |own| Some(self.input_len.unwrap_or(own));
        let (input, output) = match self.dataset_name {
            DatasetName::Random => (input(self.random_input_len), Some(self.random_output_len)),
            DatasetName::RandomRerank => (input(self.random_input_len), None),
            DatasetName::Sonnet => (input(self.sonnet_input_len), Some(self.sonnet_output_len)),
            DatasetName::Sharegpt => (None, self.sharegpt_output_len),
            DatasetName::Custom => (None, self.custom_output_len.try_into().ok()),
            DatasetName::PrefixRepetition => (
                Some(self.prefix_repetition_prefix_len + self.prefix_repetition_suffix_len),
                Some(self.prefix_repetition_output_len),
            ),
        };
        (input, self.output_len.or(output))
    }
}
