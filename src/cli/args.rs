//! The subcommands, and the arguments that only the command has, such as its input and output files.
//!
//! Doc comments here are the help text. [`super::flags`] adds the job options, which other front ends share.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::ExportFormat;

/// Gradient-boosted trees on data of any size, within a memory budget.
#[derive(Debug, Parser)]
#[command(name = "arrowwood", version)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How to write progress, notes, warnings and errors on standard error
    #[arg(long, global = true, value_enum, default_value = "text", display_order = 1000)]
    pub log: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    /// An object for each event, on a line of its own
    Json,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Train a model, and save it as an XGBoost model file
    Train(Train),
    /// Search parameters and features, and save the best model
    Tune(Tune),
    /// Score rows with a model
    Predict(Predict),
    /// Measure a model on labelled rows
    Eval(Eval),
    /// Write a page on how a model does on labelled rows, for a reviewer
    Report(Report),
    /// Show a model's summary, importances or trees
    Inspect(Inspect),
    /// Write a model for another runtime
    Export(Export),
    /// Show how each column is read
    Describe(Describe),
    /// Keep rows in a folder that grows
    #[command(subcommand)]
    Dataset(DatasetCommand),
    /// Query files, and train and score in SQL; it needs the `datafusion` feature
    Sql(Sql),
    /// Print a script that completes commands and flags in a shell
    Completions(Completions),
}

#[derive(Debug, Subcommand)]
pub(super) enum DatasetCommand {
    /// Add rows, all or none; a file that was added before is left out
    Append(Append),
    /// Add a folder's files as they are completed, and keep a model up to date
    Watch(Watch),
    /// Show the rows, segments and size, and how far the newest segment has drifted
    Info(Info),
    /// List the segments: each appended file, pipe or commit
    Segments(Info),
    /// Remove a segment, or a range of them
    Remove(Remove),
    /// Put the rows of a file in the place of a segment
    Replace(Replace),
    /// List the models that a watch has published or held back
    Models(Models),
    /// Make an earlier model live again, or publish one that was held back
    Rollback(Rollback),
}

/// The rows that a subcommand reads.
#[derive(Debug, Args)]
pub(super) struct Data {
    /// Parquet, Arrow IPC, CSV, TSV, JSON or LibSVM: files, folders, quoted patterns, a dataset, or - for standard input
    #[arg(id = "data", required = true, value_name = "DATA")]
    pub paths: Vec<PathBuf>,
}

/// The flag of every subcommand that shows progress.
#[derive(Debug, Args)]
pub(super) struct Verbosity {
    /// Print only warnings and errors
    #[arg(long, short)]
    pub quiet: bool,
}

/// XGBoost's parameters. A watch only takes them if it publishes a model.
#[derive(Debug, Args)]
#[group(requires = "model")]
pub(super) struct Parameters {
    /// An XGBoost parameter, such as max_depth=8; repeat for more
    #[arg(short = 'p', long = "param", value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub pairs: Vec<(String, String)>,
    /// A JSON object of parameters, which -p overrides
    #[arg(long, value_name = "FILE")]
    pub params: Option<PathBuf>,
}

/// The arguments of the subcommands that train one model at a time.
#[derive(Debug, Args)]
pub(super) struct Training {
    #[command(flatten)]
    pub params: Parameters,
    /// Write rows, sweeps, spilled bytes, times and each round's metrics as JSON
    #[arg(long, value_name = "FILE", requires = "model")]
    pub stats: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(super) struct Train {
    #[command(flatten)]
    pub data: Data,
    /// Where to save the model: a .json or .ubj file
    #[arg(long, value_name = "FILE")]
    pub model: PathBuf,
    #[command(flatten)]
    pub training: Training,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

#[derive(Debug, Args)]
pub(super) struct Tune {
    #[command(flatten)]
    pub data: Data,
    /// Where to save the best model: a .json or .ubj file
    #[arg(long, value_name = "FILE")]
    pub model: PathBuf,
    /// Write the table of trials to a .csv, .tsv, .jsonl, .parquet, .arrow or .arrows file [default: standard output]
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// How to print the table of trials [default: table]
    #[arg(long, value_enum, conflicts_with = "output")]
    pub format: Option<TableFormat>,
    #[command(flatten)]
    pub params: Parameters,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

#[derive(Debug, Args)]
pub(super) struct Report {
    #[command(flatten)]
    pub data: Data,
    /// The model file
    #[arg(long, value_name = "FILE")]
    pub model: PathBuf,
    /// An .html file for the page, or a .json file for its figures; repeat the flag for both
    #[arg(long, value_name = "FILE", required = true)]
    pub output: Vec<PathBuf>,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

#[derive(Debug, Args)]
pub(super) struct Predict {
    #[command(flatten)]
    pub data: Data,
    /// The model file
    #[arg(long, value_name = "FILE")]
    pub model: PathBuf,
    /// A .csv, .tsv, .jsonl, .parquet, .arrow or .arrows file [default: standard output]
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// How to write standard output [default: csv]
    #[arg(long, value_enum, conflicts_with = "output")]
    pub format: Option<StreamFormat>,
    /// Change model between batches of a pipe, whenever the model file changes
    #[arg(long)]
    pub follow: bool,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

/// A format that can be written and read a batch at a time.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum StreamFormat {
    Csv,
    Tsv,
    /// JSON Lines
    Jsonl,
    /// An Arrow stream
    Arrows,
}

#[derive(Debug, Args)]
pub(super) struct Eval {
    #[command(flatten)]
    pub data: Data,
    /// The model file
    #[arg(long, value_name = "FILE")]
    pub model: PathBuf,
    /// How to print the segments of --by [default: table]
    #[arg(long, value_enum)]
    pub format: Option<TableFormat>,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum TableFormat {
    Table,
    Csv,
    Json,
}

#[derive(Debug, Args)]
pub(super) struct Inspect {
    /// The model file
    pub model: PathBuf,
    /// Print every feature's importances as CSV, the greatest by this measure first
    #[arg(long, value_name = "MEASURE", value_enum, num_args = 0..=1, default_missing_value = "total_gain")]
    pub importance: Option<Measure>,
    /// Print this tree, counted from 0
    #[arg(long, value_name = "N", conflicts_with = "importance")]
    pub tree: Option<usize>,
    /// Print the tree in Graphviz's DOT
    #[arg(long, requires = "tree", conflicts_with = "importance")]
    pub dot: bool,
    /// Also write a page with the learning curves, the importances and every tree
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(super) struct Export {
    /// The model file
    pub model: PathBuf,
    /// The format, which is onnx
    #[arg(long, value_name = "FORMAT", default_value = "onnx")]
    pub to: ExportFormat,
    /// Where to write it: an .onnx file
    #[arg(long, value_name = "FILE")]
    pub output: PathBuf,
}

#[derive(Debug, Args)]
pub(super) struct Completions {
    pub shell: clap_complete::Shell,
}

/// A measure of a feature's importance. The variants are in the order of the printed columns.
#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum Measure {
    Weight,
    Gain,
    Cover,
    TotalGain,
    TotalCover,
}

#[derive(Debug, Args)]
pub(super) struct Describe {
    #[command(flatten)]
    pub data: Data,
    /// Print JSON in place of a table
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

#[derive(Debug, Args)]
pub(super) struct Append {
    /// The dataset's folder, which is made if need be
    #[arg(value_name = "DIR")]
    pub dataset: PathBuf,
    /// Parquet, Arrow IPC, CSV, TSV, JSON or LibSVM: files, folders, quoted patterns, or - for standard input
    #[arg(required = true, value_name = "DATA")]
    pub data: Vec<PathBuf>,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

#[derive(Debug, Args)]
pub(super) struct Watch {
    /// The dataset's folder, which is made if need be
    #[arg(value_name = "DIR")]
    pub dataset: PathBuf,
    /// Where files arrive; bad ones are moved to _rejected inside it. Without it, other processes append
    #[arg(required_unless_present = "model")]
    pub folder: Option<PathBuf>,
    /// A file is complete once it has been unchanged for so long, and nobody has it open for writing
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    pub settle: Duration,
    /// Take what is there, publish, and end
    #[arg(long)]
    pub once: bool,
    /// Publish a model here after each batch of arrivals: a .json or .ubj file
    #[arg(long, value_name = "FILE")]
    pub model: Option<PathBuf>,
    /// How each model follows from the last [default: retrain]
    #[arg(long, value_name = "HOW", value_enum, requires = "model")]
    pub update: Option<Update>,
    /// Hold back a model that is more than this many percent worse than the live one on the rows of --eval [default: 1%]
    #[arg(long, value_name = "PERCENT", value_parser = percent, requires = "eval")]
    pub tolerance: Option<f64>,
    /// Hold back a model if a feature or the label has drifted by more than this, from 0 to 1, in the new rows
    #[arg(long, value_name = "SCORE", value_parser = share, requires = "model")]
    pub max_drift: Option<f64>,
    /// Keep copies of this many published models, and of as many that were held back [default: 5]
    #[arg(long, value_name = "N", requires = "model", value_parser = clap::value_parser!(u32).range(1..))]
    pub keep_models: Option<u32>,
    #[command(flatten)]
    pub training: Training,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

/// How a watch makes each model from the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Update {
    /// Train afresh on the dataset
    Retrain,
    /// Add --rounds more rounds
    Continue,
    /// Keep the splits and fit the leaves anew, as process_type=update does
    Refresh,
}

#[derive(Debug, Args)]
pub(super) struct Info {
    /// The dataset's folder
    #[arg(value_name = "DIR")]
    pub dataset: PathBuf,
    /// Print JSON in place of a table
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Args)]
pub(super) struct Remove {
    /// The dataset's folder
    #[arg(value_name = "DIR")]
    pub dataset: PathBuf,
    /// A segment's number, or a range such as 7-12
    #[arg(value_name = "SEGMENTS", value_parser = numbers)]
    pub numbers: RangeInclusive<u64>,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

#[derive(Debug, Args)]
pub(super) struct Replace {
    /// The dataset's folder
    #[arg(value_name = "DIR")]
    pub dataset: PathBuf,
    /// The segment's number
    pub segment: u64,
    /// The file with the new rows, or - for standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

#[derive(Debug, Args)]
pub(super) struct Models {
    #[command(flatten)]
    pub listing: Info,
    /// The file that the watch publishes
    #[arg(long, value_name = "FILE")]
    pub model: PathBuf,
}

#[derive(Debug, Args)]
pub(super) struct Rollback {
    /// The dataset's folder
    #[arg(value_name = "DIR")]
    pub dataset: PathBuf,
    /// The file that the watch publishes
    #[arg(long, value_name = "FILE")]
    pub model: PathBuf,
    /// The number of the model to make live [default: the one that was live before]
    #[arg(long, value_name = "N")]
    pub to: Option<u64>,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

#[derive(Debug, Args)]
pub(super) struct Sql {
    /// Statements, with semicolons between [default: standard input, or on a terminal a prompt]
    pub query: Option<String>,
    /// Read the statements from this file
    #[arg(long, short, value_name = "FILE", conflicts_with = "query")]
    pub file: Option<PathBuf>,
    /// Write the last result to a .csv, .tsv, .jsonl, .parquet, .arrow or .arrows file
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Keep the models in this folder, where later sessions find them
    #[arg(long, value_name = "DIR")]
    pub models: Option<PathBuf>,
    /// Print CSV even on a terminal
    #[arg(long)]
    pub csv: bool,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("give seconds, such as 0.5")
}

/// The sign is required, since `1` could mean 1% or 100%.
fn percent(text: &str) -> Result<f64, &'static str> {
    let number = if text == "0" { Some(text) } else { text.strip_suffix('%') };
    let percent =
        number.and_then(|number| number.trim().parse::<f64>().ok()).filter(|percent| *percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or("give a percentage with its sign, such as 0.5%")
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("give a number from 0 to 1, such as 0.3")
}

fn numbers(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("give a number such as 7, or a range such as 7-12")
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().into(), value.into()))
}
