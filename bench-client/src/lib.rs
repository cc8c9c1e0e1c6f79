//! Replays vLLM's benchmark workloads against any LLM server, and reports the results.
//!
//! Data flows one way: workload file → planned runs → prompts → raw records of each request →
//! result files → tables and plots. The command line is the interface; this library has no other.

mod aws;
mod backend;
mod cli;
mod compare;
mod dataset;
mod engine;
#[cfg(fuzzing)]
pub mod fuzz;
mod host;
mod json;
mod matrix;
mod measure;
mod plan;
mod protocol;
mod report;
mod run;
mod sweep;
mod text;
mod workload;

use std::process::ExitCode;

use cli::{Cli, Command};

/// How the program ended, as its exit status.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Status {
    Success = 0,
    /// A run failed, nothing could run, or `compare` found a regression.
    Failure = 1,
    BadInput = 2,
    Interrupted = 130,
}

/// An error that says why a test cannot run here, and is not a fault of the engine.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
struct Skip(String);

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let status = execute(Cli::from_process()).unwrap_or_else(|error| {
        text::note(format_args!("error: {error:#}"));
        Status::BadInput
    });
    ExitCode::from(status as u8)
}

fn execute(cli: Cli) -> anyhow::Result<Status> {
    match &cli.command {
        Some(Command::Compare(options)) => compare::run(options),
        Some(Command::Matrix(options)) => matrix::run(options),
        Some(Command::Report { folder }) => report::write_summaries(folder).map(|()| Status::Success),
        None => sweep::run(&cli),
    }
}

/// Property tests draw the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
