//! Reads one test of any of vLLM's formats into one shape.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde_json::Value;

use super::{Entry, Flags, MAX_COUNT, Profile, Rate};
use crate::json::word;
use crate::protocol::Backend;

/// Keys of an offline test that describe the requests. The others configure the engine.
const OFFLINE_CLIENT_KEYS: [&str; 8] = [
    "tokenizer",
    "seed",
    "num_prompts",
    "input_len",
    "output_len",
    "dataset_name",
    "dataset_path",
    "skip_chat_template",
];
const DATASET_KEY_PREFIXES: [&str; 5] = ["random_", "sonnet_", "sharegpt_", "prefix_repetition_", "custom_"];
/// genai-perf's default length of a synthetic prompt.
const GENAI_PERF_INPUT_TOKENS: usize = 550;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Nightly,
    Serving,
    Throughput,
    Latency { batch_size: usize, warmups: usize },
    Startup { cold: usize, warmups: usize, warm: usize },
    ColdStart { profile: Profile, rounds: usize },
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nightly => "nightly",
            Self::Serving => "serving",
            Self::Throughput => "throughput",
            Self::Latency { .. } => "latency",
            Self::Startup { .. } => "startup",
            Self::ColdStart { .. } => "cold_start",
        }
    }
}

/// How the workload would have its server started.
#[derive(Clone, Debug, Default)]
pub struct ServerSettings {
    pub model: Option<String>,
    pub tensor_parallel: Option<usize>,
    pub pipeline_parallel: Option<usize>,
    /// Every flag but the model.
    pub flags: Flags,
    pub env: BTreeMap<String, String>,
}

impl ServerSettings {
    fn new(mut flags: Flags, env: Flags) -> Result<Self> {
        let size =
            |keys: &[&str]| keys.iter().find_map(|key| Some(count(key, flags.get(key)?, 1))).transpose();
        Ok(Self {
            tensor_parallel: size(&["tensor_parallel_size", "tp", "tp_size"])?,
            pipeline_parallel: size(&["pipeline_parallel_size", "pp", "pp_size"])?,
            model: flags.take("model").or(flags.take("model_path")).as_ref().map(word),
            env: env.iter().map(|(name, value)| (name.to_owned(), word(value))).collect(),
            flags,
        })
    }
}

pub struct Test {
    pub kind: Kind,
    pub rates: Vec<Rate>,
    pub concurrencies: Option<Vec<usize>>,
    pub client: Flags,
    pub server: ServerSettings,
}

impl Test {
    pub fn model(&self) -> Option<String> {
        self.server.model.clone().or(self.client.text("model"))
    }
}

impl Entry {
    /// Reads the test as the engine with the nightly sections `section` sees it.
    pub fn test(&self, section: &str) -> Result<Test> {
        if self.fields.contains_key("common_parameters") {
            self.nightly(section)
        } else if self.fields.contains_key("client_parameters") {
            self.serving()
        } else if self.fields.contains_key("parameters") {
            self.offline()
        } else {
            bail!("it needs `common_parameters`, `client_parameters` or `parameters`")
        }
    }

    /// Keys that no format defines, and so are likely misspelt.
    pub fn unknown_keys(&self) -> impl Iterator<Item = &String> {
        const ENDINGS: [&str; 4] =
            ["parameters", "environment_variables", "qps_list", "max_concurrency_list"];
        self.fields.keys().filter(|key| !ENDINGS.iter().any(|ending| key.ends_with(ending)))
    }

    fn nightly(&self, section: &str) -> Result<Test> {
        let mut client = self.flags("common_parameters")?;
        let tp = client.take("tp").map(|tp| count("tp", &tp, 1)).transpose()?;
        client = client.merged(&self.flags(&format!("{section}_client_parameters"))?);
        client.set_default("ignore_eos", true);
        if self.fields.contains_key("genai_perf_input_parameters") {
            client.set_default("backend", "openai-chat");
            client.set_default("random_input_len", GENAI_PERF_INPUT_TOKENS);
        }
        client.set_default("backend", Backend::from_str(section, false).map(Backend::name).ok());
        let server_flags = self.flags(&format!("{section}_server_parameters"))?;
        let mut server = ServerSettings::new(server_flags, self.flags("server_environment_variables")?)?;
        server.tensor_parallel = server.tensor_parallel.or(tp);
        self.online(Kind::Nightly, client, server)
    }

    fn serving(&self) -> Result<Test> {
        ensure!(self.name.starts_with("serving_"), "`test_name`: a serving test's must start with serving_");
        let env = self.flags("server_environment_variables")?;
        let server = ServerSettings::new(self.flags("server_parameters")?, env)?;
        self.online(Kind::Serving, self.flags("client_parameters")?, server)
    }

    fn online(&self, kind: Kind, client: Flags, server: ServerSettings) -> Result<Test> {
        let rate =
            |key: &str, value: &Value| word(value).parse().with_context(|| format!("`{key}`: {value}"));
        let rates = self.list("qps_list", rate)?.context("`qps_list`: it is missing")?;
        let concurrencies = self.list("max_concurrency_list", |key, value| count(key, value, 1))?;
        Ok(Test { kind, rates, concurrencies, client, server })
    }

    fn offline(&self) -> Result<Test> {
        let mut flags = self.flags("parameters")?;
        let mut client = flags.split_off(|key| {
            OFFLINE_CLIENT_KEYS.contains(&key)
                || DATASET_KEY_PREFIXES.iter().any(|start| key.starts_with(start))
        });
        client.set("model", flags.text("model"));
        client.set("ignore_eos", true);
        // Here `backend` names a Python library, not a protocol.
        flags.take("backend");
        let kind = match self.name.split_once('_') {
            Some(("latency", _)) => latency(&mut flags, &mut client)?,
            Some(("throughput", _)) => throughput(&mut flags, &mut client),
            Some(("startup", _)) => Kind::Startup {
                cold: take_count(&mut flags, "num_iters_cold", 1, 3)?,
                warmups: take_count(&mut flags, "num_iters_warmup", 0, 1)?,
                warm: take_count(&mut flags, "num_iters_warm", 1, 3)?,
            },
            _ => bail!("`test_name`: with `parameters` it must start with latency_, throughput_ or startup_"),
        };
        let server = ServerSettings::new(flags, self.flags("environment_variables")?)?;
        Ok(Test { kind, rates: Vec::new(), concurrencies: None, client, server })
    }

    fn flags(&self, key: &str) -> Result<Flags> {
        match self.fields.get(key) {
            None => Ok(Flags::default()),
            Some(Value::Object(map)) => Ok(map.clone().into()),
            Some(other) => bail!("`{key}`: expected an object, found {other}"),
        }
    }

    fn list<T>(&self, key: &str, item: impl Fn(&str, &Value) -> Result<T>) -> Result<Option<Vec<T>>> {
        const MAX_ITEMS: usize = 100;
        let Some(list) = self.fields.get(key) else { return Ok(None) };
        let items = list.as_array().filter(|items| (1..=MAX_ITEMS).contains(&items.len()));
        let items = items.with_context(|| format!("`{key}`: expected a list of 1 to {MAX_ITEMS} values"))?;
        items.iter().map(|value| item(key, value)).collect::<Result<_>>().map(Some)
    }
}

fn latency(flags: &mut Flags, client: &mut Flags) -> Result<Kind> {
    let batch_size = take_count(flags, "batch_size", 1, 8)?;
    client.set("num_prompts", batch_size * take_count(flags, "num_iters", 1, 30)?);
    client.set_default("input_len", 32);
    client.set_default("output_len", 128);
    Ok(Kind::Latency { batch_size, warmups: take_count(flags, "num_iters_warmup", 0, 10)? })
}

fn throughput(flags: &mut Flags, client: &mut Flags) -> Kind {
    if let Some(path) = flags.take("dataset") {
        client.set_default("dataset_path", path);
    }
    Kind::Throughput
}

fn take_count(flags: &mut Flags, key: &str, least: u64, default: usize) -> Result<usize> {
    flags.take(key).map_or(Ok(default), |value| count(key, &value, least))
}

fn count(key: &str, value: &Value, least: u64) -> Result<usize> {
    let number = word(value).parse().ok().filter(|number| (least..=MAX_COUNT).contains(number));
    let expected = || format!("`{key}`: expected a whole number from {least} to {MAX_COUNT}, found {value}");
    Ok(number.with_context(expected)? as usize)
}
