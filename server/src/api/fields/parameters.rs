//! The fields that every route that generates shares.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Number, Value};
use utoipa::ToSchema;

use super::checks::{self, refuse, within};
use super::foreign::{Foreign, HasForeign};
use super::format::{self, NamedFormat, ResponseFormat, StructuredOutputs};
use super::unsupported;
use crate::request::limits;
use crate::request::{Error, FieldNames};
use crate::tasks::generate::{Options, SamplingOptions};
use tealight_prompt::Format;

/// Null means absent, and unknown fields are ignored. Sampling defaults come from the model.
#[derive(Deserialize, ToSchema)]
pub struct Parameters {
    /// The served model. It may be left out.
    model: Option<String>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    max_tokens: Option<usize>,
    /// Wins over `max_tokens`.
    max_completion_tokens: Option<usize>,
    /// Wins over both other caps.
    max_output_tokens: Option<usize>,
    min_tokens: Option<usize>,
    #[schema(minimum = 1, maximum = 128)]
    n: Option<usize>,
    #[schema(minimum = 0, maximum = 2)]
    temperature: Option<f32>,
    #[schema(minimum = 0, maximum = 1)]
    top_p: Option<f32>,
    /// Zero and -1 keep every token.
    top_k: Option<i64>,
    #[schema(minimum = 0, maximum = 1)]
    min_p: Option<f32>,
    #[schema(value_type = Option<i64>)]
    seed: Option<Number>,
    #[schema(minimum = -2, maximum = 2)]
    presence_penalty: Option<f32>,
    #[schema(minimum = -2, maximum = 2)]
    frequency_penalty: Option<f32>,
    #[schema(minimum = 0.01, maximum = 100)]
    repetition_penalty: Option<f32>,
    /// From token ids to biases between -100 and 100.
    logit_bias: Option<BTreeMap<String, f32>>,
    stop: Option<Stop>,
    stop_token_ids: Option<Vec<u32>>,
    include_stop_str_in_output: Option<bool>,
    ignore_eos: Option<bool>,
    /// Requests share cached prefixes only when their salts are equal.
    cache_salt: Option<String>,
    response_format: Option<ResponseFormat>,
    structured_outputs: Option<StructuredOutputs>,
    guided_choice: Option<Vec<String>>,
    guided_regex: Option<String>,
    /// A JSON schema, or its text.
    guided_json: Option<Value>,
    /// llama.cpp's and SGLang's name for `guided_json`.
    json_schema: Option<Value>,
    /// SGLang's name for `guided_regex`.
    regex: Option<String>,
    /// Ollama's: `json`, or a JSON schema.
    format: Option<Value>,

    // Other servers' names. Where both are set, ours wins.
    #[schema(ignore)]
    max_new_tokens: Option<usize>,
    #[schema(ignore)]
    n_predict: Option<i64>,
    #[schema(ignore)]
    repeat_penalty: Option<f32>,
    #[schema(ignore)]
    repeat_last_n: Option<i64>,
    #[schema(ignore)]
    no_stop_trim: Option<bool>,
}

impl HasForeign for Parameters {
    const FOREIGN: &[Foreign] = unsupported::IN_GENERATION;
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
pub struct StreamOptions {
    /// Ends the stream with a chunk that has usage and no choices.
    pub include_usage: Option<bool>,
    /// With `include_usage`, puts the usage so far in every chunk.
    pub continuous_usage_stats: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stop {
    One(String),
    Many(Vec<String>),
}

/// The shared fields, checked.
pub struct Validated {
    pub model: Option<String>,
    /// Some when the reply is to be streamed.
    pub stream: Option<StreamOptions>,
    pub format: Format,
    pub options: Options,
}

impl Parameters {
    /// `least_tokens` is the lowest cap that the route takes.
    pub fn validate(mut self, names: FieldNames, least_tokens: usize) -> Result<Validated, Error> {
        let max_tokens = self.max_tokens(least_tokens)?;
        let min_tokens = within("min_tokens", self.min_tokens, 0..=max_tokens.unwrap_or(usize::MAX))?;
        let (format_name, format) = self.take_format()?.unwrap_or((names.format, Format::Text));
        let options = Options {
            max_tokens,
            min_tokens: min_tokens.unwrap_or(0),
            choices: within("n", self.n, 1..=limits::CHOICES)?,
            sampling: self.sampling()?,
            stop: stop_strings(self.stop)?,
            stop_tokens: self.stop_token_ids.unwrap_or_default(),
            keep_stop_string: self.include_stop_str_in_output.or(self.no_stop_trim) == Some(true),
            ignore_eos: self.ignore_eos == Some(true),
            cache_salt: checks::cache_salt("cache_salt", self.cache_salt)?,
            streams: self.stream == Some(true),
            names: FieldNames { format: format_name, ..names },
            ..Options::default()
        };
        limits::check("stop_token_ids", options.stop_tokens.len(), limits::STOPS, "entries")?;
        let stream = options.streams.then(|| self.stream_options.unwrap_or_default());
        Ok(Validated { model: self.model, stream, format, options })
    }

    fn take_format(&mut self) -> Result<Option<NamedFormat>, Error> {
        let openai = self.response_format.take().map(|format| format.resolve("response_format"));
        let vllm = self.structured_outputs.take().map(StructuredOutputs::resolve);
        let schema = |param, json: Option<Value>| json.map(|json| format::schema(param, json)).transpose();
        format::at_most_one([
            ("response_format", openai.transpose()?),
            ("structured_outputs", vllm.transpose()?),
            ("guided_choice", self.guided_choice.take().map(Format::Choice)),
            ("guided_regex", self.guided_regex.take().map(Format::Regex)),
            ("guided_json", schema("guided_json", self.guided_json.take())?),
            ("json_schema", schema("json_schema", self.json_schema.take().filter(|json| json != ""))?),
            ("regex", self.regex.take().filter(|regex| !regex.is_empty()).map(Format::Regex)),
            ("format", self.format.take().map(format::json_or_schema).transpose()?),
        ])
    }

    fn sampling(&self) -> Result<SamplingOptions, Error> {
        Ok(SamplingOptions {
            temperature: within("temperature", self.temperature, 0.0..=2.0)?,
            top_p: within("top_p", self.top_p, 0.0..=1.0)?,
            top_k: self.top_k.map(top_k).transpose()?,
            min_p: within("min_p", self.min_p, 0.0..=1.0)?,
            seed: self.seed.as_ref().map(seed).transpose()?,
            presence_penalty: within("presence_penalty", self.presence_penalty, -2.0..=2.0)?,
            frequency_penalty: within("frequency_penalty", self.frequency_penalty, -2.0..=2.0)?,
            repetition_penalty: self.repetition_penalty()?,
            logit_bias: self.logit_bias.as_ref().map_or(Ok(Vec::new()), logit_bias)?,
        })
    }

    fn max_tokens(&self, least: usize) -> Result<Option<usize>, Error> {
        let caps = [
            ("max_output_tokens", self.max_output_tokens),
            ("max_completion_tokens", self.max_completion_tokens),
            ("max_tokens", self.max_tokens),
            ("max_new_tokens", self.max_new_tokens),
            // A negative number sets no cap.
            ("n_predict", self.n_predict.and_then(|cap| cap.try_into().ok())),
        ];
        match caps.into_iter().find(|(_, cap)| cap.is_some()) {
            Some((param, Some(cap))) if cap < least => {
                Err(Error::invalid(param, format!("`{param}` must be at least {least}.")))
            }
            winner => Ok(winner.and_then(|(_, cap)| cap)),
        }
    }

    fn repetition_penalty(&self) -> Result<Option<f32>, Error> {
        let own = within("repetition_penalty", self.repetition_penalty, 0.01..=100.0)?;
        let penalty = own.or(within("repeat_penalty", self.repeat_penalty, 0.01..=100.0)?);
        let has_window = self.repeat_last_n.is_some_and(|tokens| tokens >= 0);
        let penalises = penalty.is_some_and(|penalty| penalty != 1.0);
        refuse("repeat_last_n", has_window && penalises, "the penalty counts every token, which is -1")?;
        Ok(penalty)
    }
}

fn top_k(top_k: i64) -> Result<usize, Error> {
    match top_k {
        -1 => Ok(0),
        _ => top_k.try_into().map_err(|_| Error::invalid("top_k", "`top_k` must be -1 or more.")),
    }
}

/// Clients draw seeds from signed and unsigned ranges alike.
fn seed(number: &Number) -> Result<u64, Error> {
    let bits = number.as_u64().or(number.as_i64().map(i64::cast_unsigned));
    bits.ok_or_else(|| Error::invalid("seed", "`seed` must be a 64-bit integer."))
}

fn logit_bias(biases: &BTreeMap<String, f32>) -> Result<Vec<(u32, f32)>, Error> {
    limits::check("logit_bias", biases.len(), limits::LOGIT_BIASES, "entries")?;
    let entry = |(token, &bias): (&String, &f32)| {
        let not_an_id = |_| Error::invalid("logit_bias", format!("The key `{token}` is not a token id."));
        within("logit_bias", Some(bias), -100.0..=100.0)?;
        Ok((token.parse().map_err(not_an_id)?, bias))
    };
    biases.iter().map(entry).collect()
}

fn stop_strings(stop: Option<Stop>) -> Result<Vec<String>, Error> {
    let stops = match stop {
        None => Vec::new(),
        Some(Stop::One(stop)) => vec![stop],
        Some(Stop::Many(stops)) => stops,
    };
    check_stops("stop", &stops).map(|()| stops)
}

pub fn check_stops(param: &str, stops: &[String]) -> Result<(), Error> {
    limits::check(param, stops.len(), limits::STOPS, "strings")?;
    let longest = stops.iter().map(String::len).max().unwrap_or(0);
    limits::check(param, longest, limits::STOP_BYTES, "bytes in one string")
}
