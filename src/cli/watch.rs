//! `arrowwood dataset watch`: appends files as they arrive, and publishes a model after each batch of them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;

use super::args::{self, Update};
use super::session::{Session, whole_source};
use super::train::Training;
use super::{EXIT_HELD_BACK, EXIT_SUCCESS, dataset, params};
use crate::base::option_names::{EVAL, KEEP_LAST, WHERE};
use crate::dataset::{FolderWatcher, Gate, ModelPublisher};
use crate::params::DART_PARAMETERS;
use crate::params::options::JobOptions;
use crate::{Cancel, Error, ErrorKind, Filter, Model, Params, Result, Source, TextOptions, Trainer};

const DEFAULT_KEPT_MODELS: usize = 5;
/// Retraining on slightly other rows moves a held-out loss by up to about this share, with no fault in them.
const DEFAULT_TOLERANCE: f64 = 0.01;
/// The limits of the pause between two looks at the folder, which is otherwise half the time that a file must settle.
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// How often a pause checks for a signal.
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(25);

/// Returns the exit code.
pub(super) fn run(args: args::Watch, options: JobOptions) -> Result<u8> {
    let mut params = params::read(&args.training.params, &options)?;
    let update = choose_update(args.update, &params)?;
    // The first model has to be grown, so `Publisher::train` decides for each model whether it is a refresh.
    params.reset(&["process_type", "updater"])?;
    let session =
        Session::new(&options, args.verbosity.quiet || params.verbosity == 0).cancel_on_signals()?;
    let mut dataset = dataset::open(&args.dataset, &options, session.resources.clone())?
        .unchecked(options.categorical.iter().chain(&options.drop));
    match (&options.time, &options.keep_last, &args.model) {
        (Some(column), Some(_), _) | (Some(column), _, None) => dataset = dataset.time(column),
        _ => {}
    }
    if args.folder.is_none() && options.keep_last.is_some() {
        bail!(
            Usage,
            "`{KEEP_LAST}` applies when rows are added, so give it to the command that appends them"
        );
    }
    if let Some(condition) = &options.filter {
        condition.parse::<Filter>()?;
        if args.model.is_none() {
            bail!(Usage, "in a watch, `{WHERE}` chooses the rows to train on; give a model, or leave it out");
        }
    }
    let text_options = TextOptions::from_options(&options)?;
    let watch = |folder: &PathBuf| FolderWatcher::new(dataset.clone(), folder, text_options, args.settle);
    let mut watcher = args.folder.as_ref().map(watch).transpose()?;

    let mut publisher = None;
    if let Some(model_path) = &args.model {
        let training = Training { args: &args.training, options: &options, session: &session };
        let kept_count = args.keep_models.map_or(DEFAULT_KEPT_MODELS, |count| count as usize);
        let store = ModelPublisher::new(&dataset, model_path, kept_count)?;
        let ready = Publisher { training, args: &args, params, update, store, model_path, failure: None };
        ready.check_outputs(watcher.as_ref())?;
        publisher = Some(ready);
    }

    let targets = target_columns(&options);
    loop {
        let outcome = poll(watcher.as_mut(), publisher.as_mut(), &targets, args.once);
        session.console.clear();
        let is_settling = outcome?;
        if args.once && !is_settling {
            watcher.as_ref().map_or(Ok(()), FolderWatcher::finish)?;
            return match publisher {
                Some(Publisher { failure: Some(failure), .. }) => Err(failure.error),
                Some(Publisher { store, .. }) if store.held_back()?.is_some() => Ok(EXIT_HELD_BACK),
                _ => Ok(EXIT_SUCCESS),
            };
        }
        pause((args.settle / 2).clamp(MIN_PAUSE, MAX_PAUSE), &session.resources.cancel);
        session.resources.cancel.check()?;
    }
}

/// Reconciles `--update` with the parameter `process_type`, which can also ask for a refresh.
fn choose_update(flag: Option<Update>, params: &Params) -> Result<Update> {
    match flag {
        Some(Update::Retrain | Update::Continue) if params.refreshes() => {
            bail!(Usage, "`process_type=update` means `--update refresh`; keep one")
        }
        Some(update) => Ok(update),
        None if params.refreshes() => Ok(Update::Refresh),
        None => Ok(Update::Retrain),
    }
}

/// The columns that the flags give a role other than that of a feature.
fn target_columns(options: &JobOptions) -> Vec<String> {
    let single = [
        &options.weight,
        &options.group,
        &options.label_lower,
        &options.label_upper,
        &options.exposure,
        &options.time,
    ];
    options.label.iter().chain(&options.base_margin).chain(single.into_iter().flatten()).cloned().collect()
}

/// Appends the files that are complete, and publishes a model if there are new rows. Returns whether any files are
/// still settling.
fn poll(
    watcher: Option<&mut FolderWatcher>,
    publisher: Option<&mut Publisher<'_>>,
    targets: &[String],
    once: bool,
) -> Result<bool> {
    let check = |source| publisher.as_ref().map_or(Ok(()), |publisher| publisher.check_targets(source));
    let is_settling = watcher.map_or(Ok(false), |watcher| watcher.poll(targets, &check))?;
    // Under `--once`, all that is in the folder is one batch, so the model waits for the last file.
    if let Some(publisher) = publisher
        && !(once && is_settling)
    {
        publisher.publish_if_stale()?;
    }
    Ok(is_settling)
}

/// Sleeps for `duration`, or until the job is cancelled.
fn pause(duration: Duration, cancel: &Cancel) {
    let started = Instant::now();
    while started.elapsed() < duration && !cancel.is_cancelled() {
        std::thread::sleep(CANCEL_CHECK_INTERVAL);
    }
}

/// Keeps one model file up to date with the dataset.
struct Publisher<'a> {
    training: Training<'a>,
    params: Params,
    update: Update,
    args: &'a args::Watch,
    store: ModelPublisher<'a>,
    model_path: &'a PathBuf,
    /// Set while the latest attempt to train has failed on the rows.
    failure: Option<Failure>,
}

/// An attempt to train that the rows made fail. It is not repeated until more rows arrive.
struct Failure {
    /// The version of the dataset's rows at the time.
    version: u64,
    error: Error,
}

impl Publisher<'_> {
    /// Checks that the outputs can be written and would not be taken for arrivals. Notes if there is nothing to do yet.
    fn check_outputs(&self, watcher: Option<&FolderWatcher>) -> Result<()> {
        let path = self.model_path;
        self.training.check_outputs(path, [])?;
        if let Some(watcher) = watcher {
            [path]
                .into_iter()
                .chain(&self.training.args.stats)
                .try_for_each(|output| watcher.check_outside(output))?;
        }
        if self.training.options.eval.iter().any(|path| Source::is_pipe(path)) {
            bail!(
                Usage,
                "a watch reads `{EVAL}` for each model, so it cannot be a pipe; save the rows to a file"
            );
        }
        if path.exists() && self.store.stale_version()?.is_none() {
            let state = match self.store.held_back()? {
                Some((number, reason)) => format!("model {number} is still held back: {reason}"),
                None => format!("{} is up to date", path.display()),
            };
            let note = format!("{state}; the flags apply from the next arrival");
            self.training.session.console.note(&note);
        }
        Ok(())
    }

    /// The model whose trees the next one keeps: the published one unless each is retrained, or else that of `--init`.
    fn model_to_continue(&self) -> Option<&Path> {
        if self.update != Update::Retrain && self.model_path.exists() {
            Some(self.model_path)
        } else {
            self.training.options.init.as_deref()
        }
    }

    /// Makes the trainer of the next model. A model that is trained afresh still follows the recipe of the one that it
    /// replaces.
    fn trainer<'t>(&self, training: Training<'t>, params: Params) -> Result<Trainer<'t>> {
        let init = self.model_to_continue();
        let trainer = training.trainer(params, init)?.in_series();
        if init.is_none() && self.model_path.exists() {
            return Ok(trainer.replacing(training.load(self.model_path)?));
        }
        Ok(trainer)
    }

    /// Refuses an arriving file whose targets the next training would refuse.
    fn check_targets(&self, source: Source) -> Result<()> {
        self.trainer(self.training, self.params.clone())?
            .check_targets(source.chosen_by(self.training.options)?)
    }

    /// Publishes a model if the dataset has rows that the published one has not seen. A failure that the rows cause does
    /// not end the watch, because more rows may well put it right.
    fn publish_if_stale(&mut self) -> Result<()> {
        let Some(version) = self.store.stale_version()? else { return Ok(()) };
        if self.failure.as_ref().is_some_and(|failure| failure.version == version) {
            return Ok(());
        }
        let Training { options, session, .. } = self.training;
        let gate = Gate {
            resources: &session.resources,
            evals: &|| options.eval.chunks(1).map(|path| whole_source(path, options)).collect(),
            load: &|path| self.training.load(path),
            tolerance: self.args.tolerance.unwrap_or(DEFAULT_TOLERANCE),
            max_drift: self.args.max_drift,
        };
        match self.store.update(&gate, |rows| self.train(rows)) {
            Ok(()) => self.failure = None,
            Err(error) if error.kind() == ErrorKind::Data => {
                session.console.clear();
                // Under `--once` the command ends with this error, which is printed then.
                if !self.args.once {
                    let message = format!("no new model is published: {}", error.message());
                    session.resources.warn_facts(&message, &json!({"event": "not_trained"}));
                }
                self.failure = Some(Failure { version, error });
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Trains the next model on the dataset's `rows`.
    fn train(&self, rows: Source) -> Result<Model> {
        let mut params = self.params.clone();
        let mut options = self.training.options.clone();
        if self.update == Update::Refresh && self.model_to_continue().is_some() {
            // The rounds and the dropping of trees were meant for the first model, which was grown.
            options.rounds = None;
            params.reset(DART_PARAMETERS)?;
            params.set("process_type", "update")?;
        }
        let training = Training { options: &options, ..self.training };
        let (model, stats) = self
            .trainer(training, params)?
            .output(self.model_path)
            .train_with_stats(rows.chosen_by(&options)?)?;
        training.session.console.clear();
        training.report(&model, &stats, "trained a model").map(|()| model)
    }
}
