//! `arrowwood train`, and the steps of training that `arrowwood dataset watch` shares.

use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::console::format_metrics;
use super::session::{Session, source, whole_source};
use super::stdout::print;
use super::{args, check_distinct, load, log, params};
use crate::ingest::files::address::is_remote;
use crate::ingest::files::output::OutputFile;
use crate::params::options::JobOptions;
use crate::train::checkpoint_file;
use crate::{Error, Model, ModelFormat, Params, Result, RoundMetric, Stats, Trainer};

/// The memory that training needs for an earlier model, in multiples of its size. Training holds the model twice, and
/// the new trees are likely to take as much again.
const MODEL_COPIES: usize = 5;

pub(super) fn run(args: args::Train, options: JobOptions) -> Result<()> {
    let params = params::read(&args.training.params, &options)?;
    let session =
        Session::new(&options, args.verbosity.quiet || params.verbosity == 0).cancel_on_signals()?;
    let training = Training { args: &args.training, options: &options, session: &session };

    let data = &args.data.paths;
    let log = options.checkpoint.as_deref().map(checkpoint_file);
    training.check_outputs(&args.model, data.iter().chain(&log))?;
    check_one_pipe(data, &options)?;

    let outcome = training
        .trainer(params, options.init.as_deref())?
        .output(&args.model)
        .checkpoint_on_failure(rescue_folder(&args.model))
        .train_with_stats(source(data, &options)?);
    session.console.clear();
    let (model, stats) = outcome?;
    save(&model, &args.model)?;
    training.report(&model, &stats, &format!("saved {}", args.model.display()))
}

/// Where the rounds of a failed job are kept: beside its model, or in the working folder if that goes to a bucket.
pub(super) fn rescue_folder(model: &Path) -> PathBuf {
    let local = model.file_name().filter(|_| is_remote(model)).map_or(model, Path::new);
    local.with_added_extension("checkpoint")
}

pub(super) fn check_one_pipe(data: &[PathBuf], options: &JobOptions) -> Result<()> {
    if data.iter().chain(&options.eval).filter(|path| *path == Path::new("-")).count() > 1 {
        bail!(
            Usage,
            "standard input is named twice, and can be read only once; save one of the sets to a file"
        );
    }
    Ok(())
}

/// What the command line says about training.
#[derive(Clone, Copy)]
pub(super) struct Training<'a> {
    pub args: &'a args::Training,
    pub options: &'a JobOptions,
    pub session: &'a Session,
}

impl<'a> Training<'a> {
    /// Checks that the model and the statistics can be written, and would replace no input. It is better to learn that
    /// now than after the last round.
    pub fn check_outputs(
        self,
        model: &'a PathBuf,
        data: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<()> {
        ModelFormat::of(model)?;
        let inputs: Vec<_> =
            data.into_iter().chain(&self.options.eval).chain(&self.args.params.params).collect();
        // The model may replace the one that it continues, so that file is not among its inputs.
        check_distinct(model, inputs.iter().copied())?;
        OutputFile::create(model)?;
        if let Some(stats) = &self.args.stats {
            check_distinct(stats, inputs.into_iter().chain([model]).chain(&self.options.init))?;
            OutputFile::create(stats)?;
        }
        Ok(())
    }

    /// Loads a model to continue or to replace.
    pub fn load(self, path: &Path) -> Result<Model> {
        load::within_budget(path, &self.session.resources, MODEL_COPIES, None)
    }

    /// Makes a trainer that continues the model at `init`, if there is one, and shows each round on the console.
    pub fn trainer(self, params: Params, init: Option<&Path>) -> Result<Trainer<'a>> {
        let console = &self.session.console;
        Ok(self.silent_trainer(params, init)?.on_round(move |round| {
            console.round(round);
            ControlFlow::Continue(())
        }))
    }

    /// Does what [`Self::trainer`] does, and shows no rounds.
    pub fn silent_trainer(self, params: Params, init: Option<&Path>) -> Result<Trainer<'a>> {
        let mut trainer =
            Trainer::new(params).resources(self.session.resources.clone()).options(self.options.clone());
        if let Some(path) = init {
            trainer = trainer.init(self.load(path)?);
        }
        if let Some(path) = &self.args.stats {
            trainer = trainer.output(path);
        }
        for path in &self.options.eval {
            trainer = trainer.eval(whole_source(std::slice::from_ref(path), self.options)?);
        }
        Ok(trainer)
    }

    /// Reports on a model, says what has been `done` with it, and writes any file of statistics.
    pub fn report(self, model: &Model, stats: &Stats, done: &str) -> Result<()> {
        let console = &self.session.console;
        let rounds = model.used_rounds();
        if rounds > 0 {
            let which = if model.best_rounds().is_some() { "best round" } else { "round" };
            let trained = model.metrics().first().map_or(model.rounds(), |curve| curve.values.len());
            console.note(&format!("{which} {rounds}/{trained}  {}", format_metrics(model.final_metrics())));
        }
        let seconds = stats.seconds["total"];
        let metrics = log::metrics(model.final_metrics());
        let facts = json!({"event": "trained", "rows": stats.rows, "rounds": rounds, "seconds": seconds, "metrics": metrics});
        self.session.resources.note_facts(&format!("{done} after {seconds:.1} s"), &facts);
        if let Some(path) = &self.args.stats {
            write_stats(path, stats)?;
        }
        // The figures of cross-validation are a result and not progress, so they go to standard output.
        let lines = stats.final_folds().map(|fold_metric| {
            let RoundMetric { set, metric, value, is_estimate } = fold_metric.mean;
            let mark = if is_estimate { "\testimated" } else { "" };
            format!("cv-{set}-{metric}\t{value}\t{}{mark}\n", fold_metric.deviation)
        });
        print(&lines.chain(backtest_lines(stats)).collect::<String>())
    }
}

/// A line for each backtest and metric, with its value at the model's last round and the start of its period.
fn backtest_lines(stats: &Stats) -> Vec<String> {
    let Some(last_round) = stats.metrics.first().and_then(|curve| curve.values.len().checked_sub(1)) else {
        return Vec::new();
    };
    let mut lines = Vec::new();
    for curve in stats.cv.iter().filter(|curve| curve.set == "holdout") {
        for ((number, period), values) in (1..).zip(&stats.periods).zip(&curve.folds) {
            let line = |value| format!("backtest-{number}-{}\t{value}\t{}\n", curve.metric, period.start);
            lines.extend(values.get(last_round).map(line));
        }
    }
    lines
}

/// Saves a model. If that fails, it tries the temporary folder so that the training is not lost, and the error says where
/// the model is.
pub(super) fn save(model: &Model, path: &Path) -> Result<()> {
    model.save(path).map_err(|error| save_elsewhere(model, error))
}

fn save_elsewhere(model: &Model, error: Error) -> Error {
    let Ok(file) = tempfile::Builder::new().prefix("arrowwood-").suffix(".ubj").tempfile() else {
        return error;
    };
    if model.save(file.path()).is_ok()
        && let Ok(path) = file.into_temp_path().keep()
    {
        return error.and(format_args!("the model was saved as {} instead", path.display()));
    }
    error
}

fn write_stats(path: &Path, stats: &Stats) -> Result<()> {
    /// The statistics, with the one figure that only makes sense for a job that owns its process.
    #[derive(serde::Serialize)]
    struct Report<'a> {
        peak_memory_bytes: Option<u64>,
        #[serde(flatten)]
        stats: &'a Stats,
    }
    let report = Report { peak_memory_bytes: arrowwood_spill::system::peak_resident_memory(), stats };
    let mut file = OutputFile::create(path)?;
    let text = serde_json::to_string_pretty(&report).map_err(|cause| Error::io("write", path, cause))?;
    writeln!(file, "{text}").map_err(|cause| Error::io("write", path, cause))?;
    file.commit()
}
