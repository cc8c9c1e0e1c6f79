//! The report of `tealight inspect`: what a model is, and what serving it takes.

use std::num::NonZeroUsize;

use anyhow::ensure;
use indicatif::{DecimalBytes, HumanCount};
use tealight_engine::{Design, EncoderConfig, KvPrecision, ModelConfig, Role, Rounding};
use tealight_store::{Forecast, Outline};

use crate::models::{USUAL_CONTEXT, footprint, kv_bytes, naming};

/// What a report says of one kind of model.
#[derive(Default)]
struct Particulars {
    facts: Vec<(&'static str, String)>,
    /// The tokens that each column of memory sizes has room for.
    columns: Vec<usize>,
}

pub fn report(outline: &Outline, max_model_len: Option<NonZeroUsize>) -> anyhow::Result<String> {
    let Outline { name, design, pack } = outline;
    let Particulars { facts, columns } = match design {
        Design::Language(config) => of_language(name, config, max_model_len)?,
        _ => design.encoder().map(of_encoder).unwrap_or_default(),
    };
    let common = [
        ("Model", name.escape_debug().to_string()),
        ("Architecture", design.architecture().into()),
        ("Parameters", count(design.parameters())),
    ];
    let mut lines =
        Vec::from_iter(common.into_iter().chain(facts).map(|(label, value)| format!("{label:25}{value}")));

    lines.extend([String::new(), row("Precision", "Packed size", columns.iter().copied().map(memory_title))]);
    let unpacked = |&precision| (precision, Forecast::of_unpacked(design, &Rounding::new(precision)));
    let choices = || design.precisions().iter().map(unpacked).collect();
    for (precision, forecast) in pack.clone().map_or_else(choices, |only| vec![only]) {
        let settings = columns.iter().map(|&tokens| {
            let beside = match design {
                Design::Language(config) => kv_bytes(config, forecast.kv_bytes_per_token, tokens),
                _ => design.encoder().map_or(0, |config| config.further_bytes(tokens) as u64),
            };
            footprint(&forecast).function_mb(beside).map_or("does not fit".into(), |mb| format!("{mb} MB"))
        });
        lines.push(row(&precision.to_string(), &DecimalBytes(forecast.weights).to_string(), settings));
    }
    Ok(lines.join("\n") + "\n")
}

fn of_language(
    name: &str,
    config: &ModelConfig,
    max_model_len: Option<NonZeroUsize>,
) -> anyhow::Result<Particulars> {
    let longest = config.context_length;
    let mut contexts = max_model_len.map_or(vec![USUAL_CONTEXT.min(longest), longest], |len| vec![len.get()]);
    contexts.dedup();
    ensure!(
        contexts[0] <= longest,
        "--max-model-len is {}, but {name} has a context of {longest}",
        contexts[0]
    );
    let per_1000 = |precision| DecimalBytes(1000 * config.kv_bytes_per_token_at(precision) as u64);
    let kv = format!("{} at q8, {} at f16", per_1000(KvPrecision::Q8), per_1000(KvPrecision::F16));
    let mut facts = vec![("Context", format!("{} tokens", count(longest))), ("Memory per 1,000 tokens", kv)];
    let state = Some(config.state_bytes() as u64).filter(|&bytes| bytes > 0);
    facts.extend(state.map(|bytes| ("State per sequence", DecimalBytes(bytes).to_string())));
    facts.extend(config.tower().map(|_| ("Reads", "text and images".into())));
    Ok(Particulars { facts, columns: contexts })
}

fn of_encoder(config: &EncoderConfig) -> Particulars {
    let list = |names: Vec<&String>| {
        Vec::from_iter(names.iter().map(|name| name.escape_debug().to_string())).join(", ")
    };
    let mut facts = vec![
        ("Kind", format!("{}, for {}", config.role.noun(), naming(config.role).flag)),
        ("Context", format!("{} tokens", count(config.max_tokens))),
    ];
    facts.extend((config.role == Role::Embedding).then(|| ("Dimensions", count(config.outputs()))));
    facts.extend((config.role == Role::Classify).then(|| ("Labels", list(config.labels.iter().collect()))));
    facts.extend((!config.prompts.is_empty()).then(|| ("Prompts", list(config.prompts.keys().collect()))));
    Particulars { facts, columns: vec![config.max_tokens] }
}

fn memory_title(tokens: usize) -> String {
    format!("Lambda memory, {} tokens", count(tokens))
}

fn count(number: usize) -> String {
    HumanCount(number as u64).to_string()
}

fn row(precision: &str, size: &str, settings: impl Iterator<Item = String>) -> String {
    settings.fold(format!("{precision:9}{size:>14}"), |row, setting| format!("{row}{setting:>32}"))
}
