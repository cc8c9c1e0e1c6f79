//! Reads the command and its options from the arguments and the environment, and runs it.

mod batch;
mod cache;
mod commands;
mod inspect;
mod logging;
mod options;
pub mod serve;
mod warm;

use std::process::ExitCode;

use anyhow::Context;
use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use self::batch::BatchCommand;
use self::commands::StoreCommand;
use self::options::ServeOptions;
use crate::models::{Choice, Given};

/// An OpenAI-compatible LLM server for CPUs and AWS Lambda. With no command, it serves.
#[derive(Parser)]
#[command(name = "tealight", version, args_conflicts_with_subcommands = true, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: ServeOptions,
}

#[derive(Parser)]
#[command(name = "tealight", version, propagate_version = true, max_term_width = 110)]
pub enum Command {
    /// Serve a model through the OpenAI API (the default)
    Serve {
        /// Anything that --model takes, in its place
        #[arg(value_name = "SOURCE")]
        source: Option<Given<Choice>>,
        #[command(flatten)]
        options: Box<ServeOptions>,
    },
    /// Answer a file of requests, and go on where an earlier run stopped
    Batch(Box<BatchCommand>),
    #[command(flatten)]
    Store(Box<StoreCommand>),
}

pub fn run() -> ExitCode {
    let command = Command::from_process();
    logging::init(command.log_level());
    command.execute().inspect_err(logging::fatal).unwrap_or(ExitCode::FAILURE)
}

impl Command {
    /// Ends the process on `--help`, `--version` or a mistake.
    fn from_process() -> Self {
        // A named command is parsed alone, so that a variable meant for serving cannot fail it.
        let first = std::env::args_os().nth(1);
        if first.is_some_and(|word| word.to_str().is_some_and(Self::has_subcommand)) {
            return parse();
        }
        let cli: Cli = parse();
        cli.command.unwrap_or(Self::Serve { source: None, options: Box::new(cli.serve) })
    }

    fn execute(self) -> anyhow::Result<ExitCode> {
        // The engine's threads want every core. One thread carries all the sockets, so a token costs one wake-up.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .context("cannot start the runtime")?;
        let result = match self {
            Self::Serve { source, mut options } => {
                options.models.model = source.or(options.models.model);
                runtime.block_on(serve::serve(*options)).map(|()| ExitCode::SUCCESS)
            }
            Self::Batch(command) => runtime.block_on(command.run()),
            Self::Store(command) => runtime.block_on(command.run()).map(|()| ExitCode::SUCCESS),
        };
        // A load that is still packing must not hold up the exit.
        runtime.shutdown_background();
        result
    }

    fn log_level(&self) -> LevelFilter {
        match self {
            Self::Serve { options, .. } => options.log_level,
            Self::Batch(_) | Self::Store(_) => LevelFilter::INFO,
        }
    }
}

fn parse<P: Parser>() -> P {
    let mut command = adjust_all(P::command());
    let parsed = command
        .try_get_matches_from_mut(std::env::args_os())
        .and_then(|matches| P::from_arg_matches(&matches));
    parsed.unwrap_or_else(|mut error| {
        if let Some(variable) = variable_at_fault(&error) {
            let tip = format!("{variable} is set, and gives this option its value unless the flag does");
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        }
        error.exit()
    })
}

fn adjust_all(command: clap::Command) -> clap::Command {
    command.mut_args(adjust).mut_subcommands(adjust_all)
}

fn adjust(argument: Arg) -> Arg {
    let is_switch = matches!(argument.get_action(), ArgAction::SetTrue);
    skip_blank_variable(if is_switch { argument.value_parser(switch) } else { argument })
}

/// A word that is neither is refused, since guessing could open a route.
fn switch(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err("write true or false"),
    }
}

/// Compose files and templates set a variable to nothing to leave it out. A blank key stays an error.
fn skip_blank_variable(argument: Arg) -> Arg {
    let is_blank = |name| std::env::var(name).is_ok_and(|value| value.trim().is_empty());
    if argument.get_env().is_some_and(is_blank) && !argument.get_id().as_str().starts_with("api_key") {
        argument.env(None)
    } else {
        argument
    }
}

/// clap names only the flag, even for a value such as Kubernetes' own `TEALIGHT_PORT=tcp://...`.
fn variable_at_fault(error: &clap::Error) -> Option<String> {
    let usage = error.get(ContextKind::InvalidArg)?.to_string();
    let flag = usage.strip_prefix("--")?.split(' ').next()?;
    let variable = format!("TEALIGHT_{}", flag.to_uppercase().replace('-', "_"));
    std::env::var_os(&variable).map(|_| variable)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_has_help_and_a_variable_of_the_same_name() {
        Cli::command().debug_assert();
        for command in Command::command().get_subcommands() {
            for flag in command.get_arguments().filter(|argument| !argument.is_positional()) {
                let name = flag.get_long().unwrap();
                let variable = format!("TEALIGHT_{}", name.to_uppercase().replace('-', "_"));
                assert_eq!(flag.get_env(), Some(variable.as_ref()), "{} --{name}", command.get_name());
                assert!(flag.get_help().is_some(), "--{name}");
            }
        }
    }
}
