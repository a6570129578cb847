//! The `arrowwood` command.
//!
//! [`args`] declares each subcommand with the arguments that only the command has, and [`flags`] adds a flag for each
//! of its job options. Each subcommand then has a module that runs it.

mod args;
mod console;
mod dataset;
mod describe;
mod flags;
mod help;
mod inspect;
mod load;
mod log;
mod params;
#[cfg(test)]
mod reference;
mod score;
mod session;
mod signals;
#[cfg(feature = "datafusion")]
mod sql;
mod stdout;
mod table;
mod train;
mod tune;
mod watch;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use arrowwood_spill::system::limit_resident_code;
use clap::{ArgMatches, FromArgMatches};

use self::args::{Cli, Command, DatasetCommand, LogFormat};
use self::console::say_error;
use crate::base::atomic::resolved_path;
use crate::base::error::{catch_panic, internal};
use crate::{ErrorKind, Result};

const EXIT_SUCCESS: u8 = 0;
const EXIT_FAILURE: u8 = 1;
/// The code for a bad flag or parameter, which clap also uses.
const EXIT_USAGE: u8 = 2;
/// `dataset watch --once` has trained a model, and has held it back.
const EXIT_HELD_BACK: u8 = 3;
/// The code for a fault that may pass, which sysexits.h calls `EX_TEMPFAIL`.
const EXIT_RETRY: u8 = 75;
/// The code that shells give a process that Ctrl-C has ended: 128 and the number of SIGINT.
const EXIT_INTERRUPTED: u8 = 130;

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    hush_panics();
    limit_resident_code();
    run(std::env::args_os().collect()).into()
}

/// Runs the command inside another program, whose memory counts towards the budget. Returns the exit code.
pub fn run_hosted(arguments: Vec<OsString>) -> u8 {
    limit_resident_code();
    session::record_host_memory();
    run(arguments)
}

/// Stops panics from printing, unless `ARROWWOOD_DEBUG` is set. A panic is caught and reported as an error, and its
/// cause is often just a damaged file.
pub fn hush_panics() {
    if std::env::var_os("ARROWWOOD_DEBUG").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
}

/// Runs the command, prints the error that ends it, and returns the exit code.
fn run(arguments: Vec<OsString>) -> u8 {
    let matches = help::command().get_matches_from(arguments);
    let Cli { command, log } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    log::use_json(log == LogFormat::Json);
    let error = match catch_panic(|| run_subcommand(command, &matches), internal) {
        Ok(code) => return code,
        Err(error) => error,
    };
    let (prefix, code) = match error.kind() {
        ErrorKind::Cancelled => ("", EXIT_INTERRUPTED),
        ErrorKind::Usage => ("error: ", EXIT_USAGE),
        _ if error.is_worth_retrying() => ("error: ", EXIT_RETRY),
        _ => ("error: ", EXIT_FAILURE),
    };
    say_error(prefix, &error);
    code
}

/// Returns the exit code, unless the command fails.
fn run_subcommand(command: Command, matches: &ArgMatches) -> Result<u8> {
    let options = flags::read(matches)?;
    let outcome = match command {
        Command::Train(args) => {
            flags::check_eval_patterns(matches)?;
            train::run(args, options)
        }
        Command::Tune(args) => {
            flags::check_eval_patterns(matches)?;
            tune::run(args, options)
        }
        Command::Report(args) => score::report(args, options),
        Command::Predict(args) => score::predict(args, options),
        Command::Eval(args) => score::eval(args, options),
        Command::Inspect(args) => inspect::run(args, options),
        Command::Export(args) => inspect::export(args, options),
        Command::Completions(args) => help::print_completions(args.shell),
        Command::Describe(args) => describe::run(args, options),
        Command::Dataset(DatasetCommand::Append(args)) => dataset::append(args, options),
        Command::Dataset(DatasetCommand::Watch(args)) => return watch::run(args, options),
        Command::Dataset(DatasetCommand::Info(args)) => dataset::info(args, options),
        Command::Dataset(DatasetCommand::Segments(args)) => dataset::segments(args, options),
        Command::Dataset(DatasetCommand::Remove(args)) => dataset::remove(args, options),
        Command::Dataset(DatasetCommand::Replace(args)) => dataset::replace(args, options),
        Command::Dataset(DatasetCommand::Models(args)) => dataset::models(args, options),
        Command::Dataset(DatasetCommand::Rollback(args)) => dataset::rollback(args, options),
        #[cfg(feature = "datafusion")]
        Command::Sql(args) => sql::run(args, options),
        #[cfg(not(feature = "datafusion"))]
        Command::Sql(_) => bail!(Usage, "this build has no SQL; build it with `--features datafusion`"),
    };
    outcome.map(|()| EXIT_SUCCESS)
}

/// Refuses an `output` that is also one of the `others` that the command reads or writes.
fn check_distinct<'a>(output: &Path, others: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    if others.into_iter().any(|other| resolved_path(other) == resolved_path(output)) {
        bail!(
            Usage,
            "{} is named twice, and would be overwritten; choose another name for the output",
            output.display()
        );
    }
    Ok(())
}
