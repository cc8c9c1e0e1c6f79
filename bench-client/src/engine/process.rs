//! An engine as a child process.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use regex::{Captures, Regex};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use tokio::process::{Child, Command};

use crate::host;
use crate::run::Run;

const PLACEHOLDERS: [&str; 5] = ["port", "model", "tp", "server_args", "cache_dir"];
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// `${name}` is matched so that it can be left alone, for a command that starts a shell.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$?\{([a-z_]+)\}").expect("a valid pattern"));

/// A launch command, split into words before anything is filled in. No shell sees a workload's text.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Vec<String>);

impl TryFrom<String> for Template {
    type Error = anyhow::Error;

    fn try_from(command: String) -> Result<Self> {
        for found in PLACEHOLDER.captures_iter(&command).filter(|found| !found[0].starts_with('$')) {
            ensure!(
                PLACEHOLDERS.contains(&&found[1]),
                "unknown placeholder {}; there are {PLACEHOLDERS:?}",
                &found[0]
            );
        }
        let words =
            shlex::split(&command).filter(|words| words.first().is_some_and(|word| word != "{server_args}"));
        words.map(Self).context("expected a program and its arguments, with every quote closed")
    }
}

impl Template {
    pub fn uses(&self, placeholder: &str) -> bool {
        self.0.iter().any(|word| word.contains(&format!("{{{placeholder}}}")))
    }

    pub fn fill(
        &self,
        env: &BTreeMap<String, String>,
        run: &Run,
        port: u16,
        cache_dir: &Path,
    ) -> Result<Launch> {
        let model = run.params.model.as_deref();
        ensure!(model.is_some() || !self.uses("model"), "the launch command needs a model; pass --model");
        let fill = |text: &String| {
            let value = |found: &Captures| match &found[0] {
                "{port}" => port.to_string(),
                "{model}" => model.unwrap_or_default().to_owned(),
                "{tp}" => run.server.tensor_parallel.unwrap_or(1).to_string(),
                "{cache_dir}" => cache_dir.display().to_string(),
                other => other.to_owned(),
            };
            PLACEHOLDER.replace_all(text, value).into_owned()
        };
        let words = self.0.iter().flat_map(|word| match word.as_str() {
            "{server_args}" => run.server.flags.words(),
            _ => vec![fill(word)],
        });
        let mut variables = if self.uses("server_args") { run.server.env.clone() } else { BTreeMap::new() };
        variables.extend(env.iter().map(|(name, value)| (name.clone(), fill(value))));
        Ok(Launch { words: words.collect(), env: variables })
    }
}

#[derive(PartialEq)]
pub struct Launch {
    pub words: Vec<String>,
    env: BTreeMap<String, String>,
}

/// A running engine, in a process group of its own. Dropping it kills the whole group.
pub struct Process {
    pub launch: Launch,
    pub port: u16,
    child: Child,
    group: Pid,
}

impl Process {
    pub fn spawn(launch: Launch, port: u16, log: &Path) -> Result<Self> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(log)
            .with_context(|| format!("cannot write {}", log.display()))?;
        let program = &launch.words[0];
        let child = Command::new(program)
            .args(&launch.words[1..])
            .envs(&launch.env)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {program}"))?;
        let group = child
            .id()
            .and_then(|id| Pid::from_raw(id.cast_signed()))
            .context("the engine has no process id")?;
        Ok(Self { launch, port, child, group })
    }

    /// Mapped files count, and the process's children do not.
    pub fn peak_rss_mb(&self) -> Option<f64> {
        Some(host::proc_kilobytes(&format!("{}/status", self.child.id()?), "VmHWM")? as f64 / 1024.0)
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub async fn stop(mut self) {
        self.signal(Signal::TERM);
        if tokio::time::timeout(STOP_TIMEOUT, self.child.wait()).await.is_err() {
            let _ = self.child.kill().await;
        }
    }

    fn signal(&self, signal: Signal) {
        // This fails only when the group has already gone.
        let _ = kill_process_group(self.group, signal);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
