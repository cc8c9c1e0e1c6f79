//! An engine in use: brought up, made cold, and left as it was found.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tempfile::TempDir;

use super::process::Process;
use super::{Engine, Target, Template};
use crate::aws::{Function, Sandbox};
use crate::backend::{Access, BaseUrl, Client, Failure, FailureKind};
use crate::run::Run;
use crate::{Skip, host, text};

const LAUNCH_TIMEOUT_SECONDS: u32 = 600;

/// The engine does not answer, so its other runs would fail too.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Down(String);

/// What a restarted engine finds in its `{cache_dir}`.
#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    Empty,
    Kept,
}

pub struct Server<'a> {
    pub engine: &'a Engine,
    pub client: Client,
    process: Option<Process>,
    function: Option<Function>,
    cache: TempDir,
    log: PathBuf,
    ready_timeout: Duration,
}

impl<'a> Server<'a> {
    pub const CANNOT_RESTART: &'static str =
        "it restarts the engine, so it needs a launch command or --lambda-function";

    pub async fn new(engine: &'a Engine, target: &Target, result_dir: &Path) -> Result<Self> {
        let access = Access { api_key_env: engine.api_key_env.as_deref(), sigv4: engine.sigv4 };
        let read_timeout = Duration::from_secs(target.read_timeout.into());
        let client = Client::new(engine.url.clone().unwrap_or_default(), access, read_timeout).await?;
        let function = match &engine.lambda_function {
            Some(name) => Some(Function::new(name, client.base_url.lambda_region()).await?),
            None => None,
        };
        let default_timeout = if engine.command.is_some() { LAUNCH_TIMEOUT_SECONDS } else { 0 };
        Ok(Self {
            engine,
            client,
            process: None,
            function,
            cache: TempDir::new()?,
            log: result_dir.join(text::file_stem(engine.name.as_deref().unwrap_or_default()) + ".log"),
            ready_timeout: Duration::from_secs(
                target.ready_check_timeout_sec.unwrap_or(default_timeout).into(),
            ),
        })
    }

    /// Has the engine up as `run` needs it. Returns whether that took a launch.
    pub async fn prepare(&mut self, run: &Run) -> Result<bool> {
        let Some(template) = &self.engine.command else {
            return self.wait_until_ready(run).await.map(|()| false);
        };
        if let Some(process) = &mut self.process
            && process.exit_status().is_none()
            && process.launch == template.fill(&self.engine.env, run, process.port, self.cache.path())?
        {
            return Ok(false);
        }
        self.launch(template, run, Cache::Kept).await.map(|_| true)
    }

    pub fn can_restart(&self) -> bool {
        self.engine.command.is_some() || self.function.is_some()
    }

    /// Makes the next request a cold one. Returns the time from launch to readiness; Lambda has
    /// none, since it starts a sandbox inside the request.
    pub async fn restart(&mut self, run: &Run, cache: Cache) -> Result<Option<Duration>> {
        match (&self.engine.command, &mut self.function) {
            (Some(template), _) => self.launch(template, run, cache).await.map(Some),
            (None, Some(function)) => function.force_cold_start().await.map(|()| None),
            (None, None) => bail!(Skip(Self::CANNOT_RESTART.into())),
        }
    }

    /// The run's model, else the first that the server lists.
    pub async fn model(&self, run: &Run) -> Result<String> {
        if let Some(model) = &run.params.model {
            return Ok(model.clone());
        }
        const ADVICE: &str = "the server lists no model; pass --model";
        let headers = run.params.header.iter().cloned().collect();
        let models: Value = self.client.json("/v1/models", &headers, None).await.context(ADVICE)?;
        Ok(models["data"][0]["id"].as_str().context(ADVICE)?.to_owned())
    }

    /// The memory and architecture to estimate cost for, if they are known.
    pub async fn sandbox(&self) -> Result<Option<Sandbox>> {
        let deployed = match &self.function {
            Some(function) => function.sandbox().await?,
            None => None,
        };
        let architecture =
            self.engine.architecture.or(deployed.map(|sandbox| sandbox.architecture)).unwrap_or_default();
        let memory_mb = self.engine.memory_mb.or(deployed.map(|sandbox| sandbox.memory_mb));
        Ok(memory_mb.map(|memory_mb| Sandbox { memory_mb, architecture }))
    }

    /// The words that launched the engine, if we did.
    pub fn command(&self) -> Option<&[String]> {
        self.process.as_ref().map(|process| &*process.launch.words)
    }

    pub fn peak_rss_mb(&self) -> Option<f64> {
        self.process.as_ref()?.peak_rss_mb()
    }

    pub async fn close(mut self) -> Result<()> {
        self.stop().await;
        match &mut self.function {
            Some(function) => function.restore().await,
            None => Ok(()),
        }
    }

    async fn stop(&mut self) {
        if let Some(process) = self.process.take() {
            process.stop().await;
        }
    }

    async fn launch(&mut self, template: &Template, run: &Run, cache: Cache) -> Result<Duration> {
        let needed = run.server.tensor_parallel.unwrap_or(1) * run.server.pipeline_parallel.unwrap_or(1);
        let devices = self.engine.devices.unwrap_or_else(host::numa_nodes);
        if needed > devices && (template.uses("tp") || template.uses("server_args")) {
            bail!(Skip(format!("it needs {needed} devices or NUMA nodes, and the engine has {devices}")));
        }
        self.stop().await;
        if cache == Cache::Empty {
            self.cache = TempDir::new()?;
        }
        let port = TcpListener::bind((BaseUrl::DEFAULT_HOST, 0))?.local_addr()?.port();
        let launch = template.fill(&self.engine.env, run, port, self.cache.path())?;
        self.client.base_url = BaseUrl::local(port);
        let started = Instant::now();
        self.process =
            Some(Process::spawn(launch, port, &self.log).map_err(|error| Down(format!("{error:#}")))?);
        if let Err(error) = self.wait_until_ready(run).await {
            self.stop().await;
            return Err(error);
        }
        Ok(started.elapsed())
    }

    async fn wait_until_ready(&mut self, run: &Run) -> Result<()> {
        let started = Instant::now();
        while let Err(failure) = self.probe(run).await {
            let log = self.log.display();
            if let Some(status) = self.process.as_mut().and_then(Process::exit_status) {
                bail!(Down(format!("the engine ended before it was ready ({status}); see {log}")));
            }
            if started.elapsed() >= self.ready_timeout {
                let advice = match self.process {
                    Some(_) => format!("see {log}"),
                    None => "start it, or pass --base-url".into(),
                };
                bail!(Down(format!("no server is ready at {} ({failure}); {advice}", self.client.base_url)));
            }
            // The wait is part of a measured cold start: look often enough to be within 2% of it.
            let pause = (started.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(250));
            tokio::time::sleep(pause).await;
        }
        Ok(())
    }

    /// Any answer but a server error counts, since not every engine has a health route.
    async fn probe(&self, run: &Run) -> Result<(), Failure> {
        let probe = self.client.probe(run.params.backend.protocol().health_path());
        let answer = match self.ready_timeout {
            Duration::ZERO => probe.await,
            limit => tokio::time::timeout(limit, probe)
                .await
                .unwrap_or_else(|late| Err(Failure::new(FailureKind::Timeout, late))),
        };
        match answer {
            Err(Failure { kind: FailureKind::Status(..500), .. }) => Ok(()),
            // With no time to wait, only a closed door is final; the run will count other failures.
            Err(failure) if self.ready_timeout.is_zero() && failure.kind != FailureKind::Connect => Ok(()),
            answer => answer,
        }
    }
}
