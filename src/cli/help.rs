//! The example in each subcommand's help, and the scripts that complete the command in a shell.

use clap::{Command, CommandFactory};

use super::args::Cli;
use super::{flags, stdout};
use crate::Result;

/// Each subcommand shows the first of these that runs it.
const EXAMPLES: [&str; 18] = [
    "arrowwood train flights.parquet --label late --auto --holdout 0.2 --model late.ubj",
    "arrowwood tune flights.parquet --label late --holdout 0.2 --trials 20 --model late.ubj",
    "arrowwood predict flights.parquet --model late.ubj --keep carrier,dest --output scores.csv",
    "arrowwood eval flights.parquet --model late.ubj --metric auc --by origin",
    "arrowwood report flights.parquet --model late.ubj --output report.html",
    "arrowwood inspect late.ubj --importance gain",
    "arrowwood export late.ubj --to onnx --output late.onnx",
    "arrowwood describe flights.parquet",
    "arrowwood dataset append rows flights.parquet",
    "arrowwood dataset watch rows incoming --label late --model live.ubj --once",
    "arrowwood dataset info rows",
    "arrowwood dataset segments rows",
    "arrowwood dataset remove rows 1",
    "arrowwood dataset replace rows 1 corrected.parquet",
    "arrowwood dataset models rows --model live.ubj",
    "arrowwood dataset rollback rows --model live.ubj",
    "arrowwood sql \"SELECT origin, count(*) FROM 'flights.parquet' GROUP BY origin\"",
    "arrowwood completions bash > ~/.local/share/bash-completion/completions/arrowwood",
];

/// The whole command, with the flags of its job options and its examples.
pub(super) fn command() -> Command {
    with_examples(flags::add_to(Cli::command()), "")
}

/// `before` has the words that come before the name of `command`.
fn with_examples(command: Command, before: &str) -> Command {
    let words = format!("{before}{} ", command.get_name());
    let example = EXAMPLES.iter().find(|example| example.starts_with(&words));
    let command =
        command.after_help(example.map_or(String::new(), |example| format!("Example:\n  {example}")));
    command.mut_subcommands(|inner| with_examples(inner, &words))
}

pub(super) fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics if a write fails, as it does when the reader of a pipe has gone.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "arrowwood", &mut script);
    stdout::print(&String::from_utf8_lossy(&script))
}
