//! `arrowwood predict`, `arrowwood eval` and `arrowwood report`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::args::StreamFormat;
use super::session::{Session, source};
use super::stdout::{print, to_stdout};
use super::table::print_table;
use super::{args, check_distinct, load, log};
use crate::base::error::printable;
use crate::ingest::files::output::OutputFile;
use crate::model::predict::output::OutputFormat;
use crate::params::options::JobOptions;
use crate::runtime::Resources;
use crate::{Evaluator, Measurement, Model, PredictionKind, Predictor, Report, Reporter, Result};

/// The memory that scoring needs for a model, in multiples of its size: the trees, and their compiled form.
const MODEL_COPIES: usize = 2;
/// The same for SHAP values. Their paths grow with the depth of the trees, and take several times a deep model's size.
const MODEL_COPIES_FOR_SHAP: usize = 6;

pub(super) fn predict(args: args::Predict, options: JobOptions) -> Result<()> {
    // A progress bar would be mixed up with predictions on the same terminal.
    let prints_to_terminal = args.output.is_none() && io::stdout().is_terminal();
    let mut session = Session::new(&options, args.verbosity.quiet || (prints_to_terminal && !log::is_json()));
    if args.output.is_some() {
        session = session.cancel_on_signals()?;
    }
    let data = &args.data.paths;
    let kind = match &options.prediction_kind {
        Some(name) => name.parse()?,
        None => PredictionKind::default(),
    };
    let copies = match kind {
        PredictionKind::Contribs | PredictionKind::Interactions | PredictionKind::Reasons => {
            MODEL_COPIES_FOR_SHAP
        }
        _ => MODEL_COPIES,
    };
    let model = load_model(&args.model, data, &options, &session.resources, copies)?;
    let mut predictor = Predictor::new(&model).resources(session.resources).kind(kind).keep(&options.keep);
    if let Some(range) = options.round_range {
        predictor = predictor.rounds(range.start..range.end.unwrap_or(model.rounds()));
    }
    if let Some(top) = options.top {
        predictor = predictor.top(top);
    }
    if let Some(path) = &options.rejects {
        check_distinct(path, data.iter().chain([&args.model]).chain(&args.output))?;
        predictor = predictor.rejects(path);
    }
    if args.follow {
        predictor = predictor.follow(&args.model);
    }
    if options.unescaped == Some(true) {
        predictor = predictor.unescaped();
    }
    let format = match args.format.unwrap_or(StreamFormat::Csv) {
        StreamFormat::Csv => OutputFormat::CSV,
        StreamFormat::Tsv => OutputFormat::TSV,
        StreamFormat::Jsonl => OutputFormat::JsonLines,
        StreamFormat::Arrows if prints_to_terminal => {
            bail!(Usage, "an Arrow stream is not text; send it to a pipe or a file")
        }
        StreamFormat::Arrows => OutputFormat::IpcStream,
    };
    let rows = source(data, &options)?;
    let outcome = match &args.output {
        Some(path) => {
            check_distinct(path, data.iter().chain([&args.model]))?;
            predictor.write(rows, path)
        }
        None => to_stdout(|out| predictor.write_to(rows, format, out, Path::new("/dev/stdout"))),
    };
    session.console.clear();
    outcome
}

pub(super) fn eval(args: args::Eval, options: JobOptions) -> Result<()> {
    if args.format.is_some() && options.by.is_empty() {
        bail!(Usage, "`--format` is for a table of segments; add `--by`, or leave it out");
    }
    let Session { console, resources } = Session::new(&options, args.verbosity.quiet);
    let data = &args.data.paths;
    let model = load_model(&args.model, data, &options, &resources, MODEL_COPIES)?;
    let evaluator = evaluator(&model, &options, resources);
    if !options.by.is_empty() {
        let outcome = evaluator.run_by(source(data, &options)?, &options.by);
        console.clear();
        return print_table(&outcome?, options.by.len(), args.format.unwrap_or(args::TableFormat::Table));
    }
    let outcome = evaluator.run(source(data, &options)?);
    console.clear();
    // A label's name may have a tab or a line break.
    let line = |one: &Measurement| format!("{}\t{}\n", printable(&one.metric), one.value);
    let lines: String = outcome?.iter().flat_map(Measurement::with_outputs).map(line).collect();
    print(&lines)
}

pub(super) fn report(args: args::Report, options: JobOptions) -> Result<()> {
    let data = &args.data.paths;
    for path in &args.output {
        Report::writer_for(path)?;
        check_distinct(path, data.iter().chain([&args.model]))?;
        OutputFile::create(path)?;
    }
    let Session { console, resources } = Session::new(&options, args.verbosity.quiet).cancel_on_signals()?;
    let model = load_model(&args.model, data, &options, &resources, MODEL_COPIES)?;
    let mut reporter = Reporter::new(evaluator(&model, &options, resources)).by(&options.by);
    reporter.outputs = args.output.clone();
    if let Some(rows) = options.sample {
        reporter = reporter.sample(rows);
    }
    if let Some(count) = options.repeats {
        reporter = reporter.repeats(count);
    }
    let outcome = reporter.run(source(data, &options)?);
    console.clear();
    let report = outcome?;
    for path in &args.output {
        report.save(path)?;
        console.note(&format!("saved {}", path.display()));
    }
    Ok(())
}

fn evaluator<'a>(model: &'a Model, options: &JobOptions, resources: Resources) -> Evaluator<'a> {
    let mut evaluator = Evaluator::new(model).resources(resources);
    for column in &options.label {
        evaluator = evaluator.label(column);
    }
    if let Some(column) = &options.weight {
        evaluator = evaluator.weight(column);
    }
    if let Some(column) = &options.group {
        evaluator = evaluator.group(column);
    }
    for name in &options.metric {
        evaluator = evaluator.metric(name);
    }
    evaluator
}

/// Loads the model that will score `data`, of which the job will hold so many `copies`.
fn load_model(
    path: &Path,
    data: &[PathBuf],
    options: &JobOptions,
    resources: &Resources,
    copies: usize,
) -> Result<Model> {
    let model = load::within_budget(path, resources, copies, Some(source(data, options)?))?;
    load::with_given_names(model, options)
}
