//! `tealight batch`: runs one job in this process.

mod meter;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::Args;
use parking_lot::Mutex;
use tealight_store::Place;

use self::meter::Meter;
use crate::api::{self, App};
use crate::http::Signals;
use crate::lambda::Function;
use crate::models::{ModelOptions, Registry};
use crate::request::RequestContext;
use crate::tasks::batch::{Job, Worker};

/// 1 is any command's failure, and 2 a mistake in its options.
const SOME_FAILED: u8 = 3;

#[derive(Args)]
#[command(
    after_help = "Exit status: 0 if every line was answered, 3 if some failed, and 1 or 2 if it could not run."
)]
pub struct BatchCommand {
    /// A JSONL file in OpenAI's batch format: a path or s3://bucket/key
    input: Place,
    /// The folder or s3://bucket/prefix for output.jsonl and errors.jsonl. An unfinished job there is resumed
    #[arg(long, env = "TEALIGHT_OUT", value_name = "PLACE")]
    out: Place,
    #[command(flatten)]
    models: ModelOptions,
}

impl BatchCommand {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let job = Job { folder: self.input.folder(), input: self.input, out: self.out, endpoint: None };
        // A slip in the name must not wait for a model's download.
        job.input_size().await?;
        let app = Arc::new(App::new(Registry::new(self.models, Function::from_env().as_ref())));
        app.models.check(true).await?;
        let worker = api::batch_worker(&app).await?;

        let meter = Arc::new(Mutex::new(Meter::new()));
        let shown = meter.clone();
        let worker = Worker { progress: Box::new(move |progress| shown.lock().show(progress)), ..worker };
        let (cx, mut signals) = (RequestContext::unhurried(app.models.budget()), Signals::new()?);
        let outcome = job.run(&worker, &cx, signals.next()).await;
        meter.lock().clear();
        let summary = outcome?.context("stopped, with the answers so far saved; the same command goes on")?;

        for file in [job.output(), job.errors()] {
            let is_there = file.size().await?.is_some();
            ensure!(
                is_there,
                "the job has finished, but {file} is gone; choose another --out to run it again"
            );
        }
        std::io::stdout().write_all(meter.lock().report(&job, &summary).as_bytes())?;
        Ok(if summary.tally.completed == summary.requests { ExitCode::SUCCESS } else { SOME_FAILED.into() })
    }
}
