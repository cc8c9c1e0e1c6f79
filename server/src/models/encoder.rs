//! An embedding model, a reranker or a classifier: a reader, a running encoder, and the queue in front of them.

use tealight_engine::{Design, Encoder, EncoderConfig, EncoderModel, Engine, Role};
use tealight_prompt::Reader;
use tealight_store::{Forecast, Prepared};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::resources::{Reading, Site};
use super::slot::Load;
use crate::memory::{Footprint, MB};

/// The peak while OpenAI's vocabulary is read, for a client that sends its token ids.
const OPENAI_IDS_BYTES: u64 = 25 * MB;

pub struct TextEncoder {
    pub name: String,
    pub reader: Reader,
    pub encoder: Encoder,
    /// One permit for each request that may be running or waiting.
    pub queue: Semaphore,
}

impl TextEncoder {
    pub fn config(&self) -> &EncoderConfig {
        self.encoder.config()
    }
}

/// All that the model takes while it serves. A very long input sets aside more.
pub fn footprint(forecast: &Forecast) -> Footprint {
    let config = forecast.design.as_ref().and_then(Design::encoder);
    let working = config.map_or(0, EncoderConfig::working_bytes) as u64;
    let takes_ids = config.is_some_and(|config| config.role != Role::Rerank);
    Footprint {
        mapped: forecast.mapped_bytes(),
        allocated: working + if takes_ids { OPENAI_IDS_BYTES } else { 0 },
    }
}

impl Load for TextEncoder {
    fn needs(_: &Site, forecast: &Forecast) -> anyhow::Result<(Footprint, u64)> {
        Ok((footprint(forecast), 0))
    }

    async fn open(site: &Site, files: &Prepared, name: &str) -> anyhow::Result<Self> {
        let (files, compute) = (files.clone(), site.resources.compute().await?);
        let reading = site.resources.reading();
        let start = move || {
            let model = EncoderModel::open(&files.weights_pack())?;
            match reading {
                Reading::AtLoad => model.make_resident(),
                Reading::Ahead => model.read_ahead(),
                Reading::OnDemand => {}
            }
            anyhow::Ok((
                Reader::open(&files.prompt_pack(), model.config())?,
                Encoder::start_on(compute, model)?,
            ))
        };
        let (reader, encoder) = spawn_blocking(start).await??;
        let queue = Semaphore::new(site.resources.options.max_queue.get().min(Semaphore::MAX_PERMITS));
        Ok(Self { name: name.into(), reader, encoder, queue })
    }

    fn engine(&self) -> Option<&Engine> {
        None
    }
}
