//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::engine::{ColdStarts, Engine, Target};
use crate::plan::{Plan, Selection};
use crate::workload::{Flags, Kind, Params};
use crate::{compare, matrix};

const AFTER_HELP: &str = "\
Examples:
  bench-client --workload nightly-tests.json
  bench-client --workload serving-tests.json --engines engines.toml --cold-start
  bench-client --dataset-name random --input-len 128 --num-prompts 16 --request-rate 2

Environment:
  OPENAI_API_KEY                    Sent as a Bearer key
  SAVE_TO_PYTORCH_BENCHMARK_FORMAT  If not empty, also write PyTorch dashboard records
  HF_TOKEN, HF_ENDPOINT, HF_HOME    Where tokenizers come from
  AWS_*                             Credentials and region for --sigv4 and --lambda-function

Exit status: 0 success, 1 a run failed or regressed, 2 bad input, 130 interrupted.";

/// Replays vLLM's benchmark workloads against any LLM server, and reports the results.
///
/// With --workload, every flag that describes a run overrides the file. Without it, those flags
/// describe one run, as they do for `vllm bench serve`.
#[derive(Parser)]
#[command(name = "bench-client", version, after_help = AFTER_HELP)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// A vLLM nightly, serving, latency, throughput or startup file. `nightly-tests.json` and
    /// `serving-tests.json` are built in, and used when the current folder has no such file
    #[arg(long, value_name = "FILE")]
    pub workload: Option<PathBuf>,
    /// List the runs, one a line, and contact nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Where results, tables and the report go. A result never replaces another
    #[arg(long, value_name = "DIR", default_value = "results")]
    pub result_dir: PathBuf,
    /// File name for the result of a run given by flags
    #[arg(long, value_name = "NAME", conflicts_with = "workload")]
    pub result_filename: Option<String>,
    /// Make every run this many times, with the engines in turns, and give each figure an interval
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=100))]
    pub repeat: u16,
    /// Show no progress bar
    #[arg(long, alias = "disable-tqdm")]
    pub no_progress: bool,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten, next_help_heading = "Server")]
    pub target: Target,
    #[command(flatten, next_help_heading = "Cold starts")]
    pub cold: ColdStarts,
    /// Declared for parsing and help. Runs read `flags`, which leaves the defaults out.
    #[command(flatten)]
    _params: Params,
    #[arg(skip)]
    pub flags: Flags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Compare two results, or two folders of them; exit with 1 on a regression
    Compare(compare::Options),
    /// Print the GitHub Actions matrix of runners and models for per-platform workload folders
    Matrix(matrix::Options),
    /// Write the tables and the HTML report again from a folder of results
    Report {
        /// A folder that earlier runs wrote to
        #[arg(default_value = "results")]
        folder: PathBuf,
    },
}

impl Cli {
    pub fn from_process() -> Self {
        let matches = Self::command().get_matches_from(std::env::args_os().map(hyphenate));
        let cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        Self { flags: Flags::typed_in(&matches), ..cli }
    }

    /// A warning for each option that the planned runs have no use for.
    pub fn ignored_options(&self, engines: &[Engine], plans: &[Plan]) -> Vec<String> {
        let Self { cold, selection, .. } = self;
        let (no_file, no_profile) = (self.workload.is_none(), cold.profiles.is_empty());
        let mut runs = plans.iter().flat_map(|plan| &plan.runs);
        let only_startups = runs.all(|run| matches!(run.kind, Kind::Startup { .. }));
        let no_price = !engines.iter().any(Engine::has_price);
        let options = [
            ("--select or TEST_SELECTOR", selection.select.is_some() && no_file, "it needs --workload"),
            ("--select-model", selection.select_model.is_some() && no_file, "it needs --workload"),
            ("--result-filename", self.result_filename.is_some() && !no_profile, "profiles name their files"),
            ("--cold-rounds", cold.cold_rounds.is_some() && no_profile, "it needs --cold-start"),
            ("--memory-mb", cold.memory_mb.is_some() && only_startups, "a startup test has no cost"),
            ("--architecture", cold.architecture.is_some() && no_price, "it needs --memory-mb"),
        ];
        let ignored = options.into_iter().filter(|(_, is_ignored, _)| *is_ignored);
        ignored.map(|(option, _, why)| format!("warning: {option} is ignored: {why}")).collect()
    }
}

/// vLLM takes `--num_prompts` for `--num-prompts`.
fn hyphenate(word: OsString) -> OsString {
    let Some(flag) = word.to_str().filter(|word| word.starts_with("--")) else { return word };
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    (name.replace('_', "-") + value).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_help() {
        let command = Cli::command();
        let all =
            command.get_arguments().chain(command.get_subcommands().flat_map(|sub| sub.get_arguments()));
        let bare: Vec<_> = all.filter(|arg| arg.get_help().is_none()).map(|arg| arg.get_id()).collect();
        assert!(bare.is_empty(), "{bare:?}");
    }
}
