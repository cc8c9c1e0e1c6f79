//! The commands that fetch, make, inspect, check and upload models.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use indicatif::DecimalBytes;
use tealight_engine::{KvPrecision, WeightPrecision};
use tealight_store::{self as store, Manifest, S3Location, Source};

use super::cache::{CacheCommand, CacheFolder};

#[derive(Debug, clap::Subcommand)]
pub enum StoreCommand {
    /// Download and pack a model now, so that its first start is quick and needs no network
    Pull {
        /// Anything that --model takes [default: SmolLM2-135M-Instruct]
        #[arg(env = "TEALIGHT_MODEL")]
        source: Option<Source>,
        /// A LoRA adapter to merge into the model. Alone, it names its own base
        #[arg(long, env = "TEALIGHT_ADAPTER", value_name = "SOURCE")]
        adapter: Option<Source>,
        /// The --precision that it will be served at. Encoders take q6 and q4 as q8 [default: q8]
        #[arg(long, env = "TEALIGHT_PRECISION")]
        precision: Option<WeightPrecision>,
        #[command(flatten)]
        cache: CacheFolder,
    },
    /// List or remove the models on this machine
    #[command(subcommand)]
    Cache(CacheCommand),
    /// Write a ready-to-map model, with its manifest, to a folder
    Pack {
        /// A manifest file, a Hub id (owner/name[@revision]), a folder, a GGUF file or s3://bucket/prefix
        /// [default: SmolLM2-135M-Instruct]
        #[arg(long, env = "TEALIGHT_MODEL", value_name = "SOURCE")]
        model: Option<Source>,
        /// A LoRA adapter to merge into the model. Alone, it names its own base
        #[arg(long, env = "TEALIGHT_ADAPTER", value_name = "SOURCE")]
        adapter: Option<Source>,
        /// A new or empty folder, or an earlier pack to replace
        #[arg(long, env = "TEALIGHT_OUT", value_name = "DIR")]
        out: PathBuf,
        /// How weights are stored: q8, q6, q4 or f32. Encoders have no q6 or q4 [default: q8]
        #[arg(long, env = "TEALIGHT_PRECISION")]
        precision: Option<WeightPrecision>,
        /// Openings whose prefill is stored in the pack: a text file with one system prompt, or a .json or .jsonl file
        /// of system prompts and chat requests
        #[arg(long, env = "TEALIGHT_WARM", value_name = "FILE")]
        warm: Option<PathBuf>,
        /// The --kv-precision that the pack will be served with, for --warm [default: q8, or f16 with f32 weights]
        #[arg(long, env = "TEALIGHT_KV_PRECISION")]
        kv_precision: Option<KvPrecision>,
        #[command(flatten)]
        cache: CacheFolder,
    },
    /// Show a model's architecture, its size and the memory that serving it takes
    Inspect {
        /// Anything that --model takes [default: SmolLM2-135M-Instruct]
        #[arg(env = "TEALIGHT_MODEL")]
        source: Option<Source>,
        /// The context to size Lambda's memory for [default: both 2048 and the model's own]
        #[arg(long, env = "TEALIGHT_MAX_MODEL_LEN", value_name = "TOKENS")]
        max_model_len: Option<NonZeroUsize>,
        #[command(flatten)]
        cache: CacheFolder,
    },
    /// Print a manifest that pins a model's files
    Manifest {
        /// A Hub id (owner/name[@revision][:file.gguf]), a folder, a GGUF file or s3://bucket/prefix
        source: Source,
    },
    /// Check a folder's files against its manifest
    Verify {
        /// A folder with a manifest.json
        dir: PathBuf,
    },
    /// Verify a model and upload it to S3
    Push {
        /// A pack, a model or an adapter in the Hugging Face layout, or a GGUF file
        #[arg(long, env = "TEALIGHT_MODEL", value_name = "DIR")]
        model: PathBuf,
        /// Where it goes
        #[arg(value_name = "s3://BUCKET/PREFIX")]
        destination: S3Location,
    },
}

impl StoreCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        let output = match self {
            Self::Pull { source, adapter, mut precision, cache } => {
                let (store, source) = (cache.store(), Source::of_options(source, adapter));
                if precision.is_some_and(WeightPrecision::is_below_8_bits)
                    && store.outline(&source).await?.design.encoder().is_some()
                {
                    precision = None;
                }
                let pack = store.intact_pack(&source, precision).await?;
                pack.forecast(precision)?;
                format!("{} is ready in {}\n", pack.name.escape_debug(), pack.folder.display())
            }
            Self::Cache(command) => command.run()?,
            Self::Pack { model, adapter, out, precision, warm, kv_precision, cache } => {
                let openings = warm.as_deref().map(super::warm::read).transpose()?.unwrap_or_default();
                let (store, source) = (cache.store(), Source::of_options(model, adapter));
                let manifest = store.export(&source, precision, openings, kv_precision, out.clone()).await?;
                format!("Packed {} into {}\n", summary(&manifest), out.display())
            }
            Self::Inspect { source, max_model_len, cache } => {
                let outline = cache.store().outline(&source.unwrap_or_default()).await?;
                super::inspect::report(&outline, max_model_len)?
            }
            Self::Manifest { source } => store::manifest(source).await?.to_json(),
            Self::Verify { dir } => format!("Verified {}\n", summary(&store::verify(&dir)?)),
            Self::Push { model, destination } => {
                format!("Pushed {} to {destination}\n", summary(&store::push(&model, &destination).await?))
            }
        };
        Ok(std::io::stdout().write_all(output.as_bytes())?)
    }
}

fn summary(manifest: &Manifest) -> String {
    format!("{} ({} files, {})", manifest.model, manifest.entries().len(), DecimalBytes(manifest.size()))
}
