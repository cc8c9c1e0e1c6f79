//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, value_parser};

use crate::engine::BaseUrl;
use crate::measure::{Architecture, Profile};
use crate::workload::{Flags, Params, Selection};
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
    /// Where results, tables and the report go
    #[arg(long, value_name = "DIR", default_value = "results")]
    pub result_dir: PathBuf,
    /// File name for the result of a run given by flags
    #[arg(long, value_name = "NAME", conflicts_with = "workload")]
    pub result_filename: Option<String>,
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

#[derive(Args)]
pub struct Target {
    /// The server to measure [default: http://127.0.0.1:8080]
    #[arg(long, value_name = "URL", conflicts_with_all = ["host", "port"])]
    pub base_url: Option<BaseUrl>,
    /// The server's host, in place of --base-url
    #[arg(long)]
    pub host: Option<String>,
    /// The server's port, in place of --base-url
    #[arg(long)]
    pub port: Option<u16>,
    /// A TOML file of engines to measure in turn, each with a URL or a launch command
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["base_url", "host", "port", "sigv4", "lambda_function", "label"])]
    pub engines: Option<PathBuf>,
    /// Sign requests with AWS credentials, for a Function URL that uses IAM
    #[arg(long)]
    pub sigv4: bool,
    /// Give up on a request after this long without a byte
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub read_timeout: u32,
    /// How long to wait for a server to come up [default: 600 for a launched engine, else 0]
    #[arg(long, value_name = "SECONDS")]
    pub ready_check_timeout_sec: Option<u32>,
}

#[derive(Args)]
pub struct ColdStarts {
    /// Run SeBS's profiles cold and warm: all three, or those named
    #[arg(long = "cold-start", value_name = "PROFILE", num_args = 0.., value_delimiter = ',')]
    #[arg(default_missing_values = ["test", "small", "large"])]
    pub profiles: Vec<Profile>,
    /// Measured rounds of each profile; one more is run first and discarded
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    pub cold_rounds: u16,
    /// Name or ARN of the Lambda function behind the URL. Cold starts are forced by changing its
    /// ForceColdStart variable, which is put back afterwards
    #[arg(long, value_name = "NAME", requires = "base_url")]
    pub lambda_function: Option<String>,
    /// Function memory for the cost estimate [default: the Lambda function's]
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(1..))]
    pub memory_mb: Option<u32>,
    /// Function architecture for the cost estimate [default: the Lambda function's, else x86_64]
    #[arg(long)]
    pub architecture: Option<Architecture>,
}

impl Cli {
    pub fn from_process() -> Self {
        let matches = Self::command().get_matches_from(std::env::args_os().map(hyphenate));
        let cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        Self { flags: Flags::typed_in(&matches), ..cli }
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
