//! A language model: a prompter and a running engine.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use anyhow::anyhow;
use tealight_engine::{Design, Encoder, Engine, EngineOptions, KvPrecision, Model, ModelConfig, StartError};
use tealight_kernels::PAGE_TOKENS;
use tealight_prompt::{Chat, GrammarMemory, Prompter};
use tealight_store::{Forecast, Prepared};
use tokio::task::spawn_blocking;

use super::resources::{Reading, Resources, Site};
use super::slot::Load;
use super::{ModelOptions, Sight};
use crate::memory::{Footprint, MB};
use crate::request::Error;

/// Room for a chat of ordinary length. A model's whole context may take far more than its weights.
pub const USUAL_CONTEXT: usize = 2048;

pub struct LanguageModel {
    pub name: String,
    pub prompter: Prompter,
    pub engine: Arc<Engine>,
    pub sight: Option<Sight>,
    pub options: Arc<ModelOptions>,
}

/// All that the model takes while it serves, but for its KV cache.
pub fn footprint(forecast: &Forecast) -> Footprint {
    let vocab_size = forecast.design.as_ref().map_or(0, Design::vocab_size);
    let allocated = Footprint::of_pack(forecast.weights - forecast.sparse).allocated
        + GrammarMemory::kept(vocab_size) as u64;
    let sight = forecast.design.as_ref().and_then(Design::language).map_or(0, Sight::bytes);
    Footprint { mapped: forecast.mapped_bytes(), allocated: allocated + sight as u64 }
}

/// What one sequence needs. A state counts twice, since a cached prefix is of use only with a snapshot of it.
pub fn kv_bytes(config: &ModelConfig, per_token: usize, tokens: usize) -> u64 {
    let states = 2 * config.state_bytes() as u64;
    (tokens.next_multiple_of(PAGE_TOKENS) as u64).saturating_mul(per_token as u64).saturating_add(states)
}

impl Load for LanguageModel {
    fn needs(site: &Site, forecast: &Forecast) -> anyhow::Result<(Footprint, u64)> {
        let Some(config) = forecast.design.as_ref().and_then(Design::language) else {
            return Ok((footprint(forecast), 0));
        };
        let (asked, limit) =
            (site.resources.options.max_model_len.map(NonZeroUsize::get), config.context_length);
        if let Some(asked) = asked.filter(|&asked| asked > limit) {
            return Err(with_remedy(StartError::ContextTooLong { asked, limit }));
        }
        let per_token = match site.resources.options.kv_precision {
            Some(KvPrecision::F16) => config.kv_bytes_per_token(),
            _ => forecast.kv_bytes_per_token,
        };
        Ok((footprint(forecast), kv_bytes(config, per_token, asked.unwrap_or(USUAL_CONTEXT.min(limit)))))
    }

    async fn open(site: &Site, files: &Prepared, name: &str) -> anyhow::Result<Self> {
        let options = site.resources.options.clone();
        let open_prompter =
            if site.resources.reading() == Reading::AtLoad { Prompter::read } else { Prompter::open };
        let prompt_pack = files.prompt_pack();
        let prompter = spawn_blocking(move || open_prompter(&prompt_pack));
        let (engine, tower) = start_engine(files, &site.resources).await?;
        let sight = tower.and_then(|tower| Sight::new(engine.config(), tower));
        let prompter = prompter.await??;
        if prompter.chat_template().is_none() {
            tracing::warn!("{name} has no chat template, so it takes plain completions and no conversations");
        }
        Ok(Self { name: name.into(), prompter, engine, sight, options })
    }

    fn engine(&self) -> Option<&Engine> {
        Some(&self.engine)
    }
}

impl LanguageModel {
    /// A request's conversation, as this server renders it.
    pub fn with_defaults(&self, chat: Chat, deadline: Instant) -> Chat {
        let reasoning = chat.reasoning.or(self.options.reasoning_effort.unwrap_or_default());
        Chat { reasoning, deadline: Some(deadline), ..chat }
    }

    pub fn check_tokens(&self, field: &str, ids: impl IntoIterator<Item = u32>) -> Result<(), Error> {
        let vocab_size = self.engine.config().vocab_size;
        let Some(id) = ids.into_iter().find(|&id| id as usize >= vocab_size) else { return Ok(()) };
        Err(Error::invalid(field, format!("Token id {id} is outside the vocabulary of {vocab_size}.")))
    }
}

async fn start_engine(
    files: &Prepared,
    resources: &Resources,
) -> anyhow::Result<(Arc<Engine>, Option<Encoder>)> {
    let (options, compute, kv_bytes) =
        (&resources.options, resources.compute().await?, resources.kv_bytes()?);
    let (threads, instruction_set) = (options.threads(), resources.instruction_set());
    let engine_options = EngineOptions {
        threads,
        instruction_set,
        kv_budget_bytes: kv_bytes.try_into()?,
        max_model_len: options.max_model_len.map(NonZeroUsize::get),
        max_queue: options.max_queue.get(),
        warm_prefixes: files.warm_pack(),
        speculate: !options.no_speculation,
    };
    let (weights, reading, asked_kv) = (files.weights_pack(), resources.reading(), options.kv_precision);
    let start = move || {
        let model = Model::open(&weights)?;
        match reading {
            Reading::AtLoad => model.make_resident(),
            Reading::Ahead => model.read_ahead(),
            Reading::OnDemand => {}
        }
        let kv_precision = asked_kv.unwrap_or(model.kv_precision());
        let model = model.with_kv_precision(kv_precision, &compute)?;
        if model.kv_precision() != kv_precision {
            tracing::warn!(
                "keys and values stay in f16, since 8 bits would be no smaller or too coarse here"
            );
        }
        let (precision, kv_precision) = (model.weight_precision(), model.kv_precision());
        if let Some(path) = &engine_options.warm_prefixes
            && Model::kv_precision_of_prefixes(path)? != kv_precision
        {
            tracing::warn!(
                "the warm prefixes are computed again at each start; pack with --warm and --kv-precision {kv_precision}"
            );
        }
        let tower = model.tower()?.map(|tower| Encoder::start_on(compute.clone(), tower)).transpose()?;
        anyhow::Ok((
            precision,
            kv_precision,
            tower,
            Engine::start_on(compute, model, engine_options).map_err(with_remedy)?,
        ))
    };
    let (precision, kv_precision, tower, engine) = spawn_blocking(start).await??;
    tracing::info!(
        %precision,
        %kv_precision,
        kernels = instruction_set.name(),
        threads,
        kv_cache_mb = kv_bytes / MB,
        context = engine.max_model_len(),
        "engine started"
    );
    let engine = Arc::new(engine);
    resources.budget.add_cache(&engine, kv_bytes);
    Ok((engine, tower))
}

fn with_remedy(error: StartError) -> anyhow::Error {
    match error {
        StartError::ContextTooLong { .. } => anyhow!("{error}; lower --max-model-len"),
        StartError::BudgetTooSmall { .. } => anyhow!("{error}; give it more memory or lower --max-model-len"),
        StartError::Resources(_) | StartError::WarmPrefixes(_) => error.into(),
    }
}
