//! `arrowwood dataset watch`: appends files as they arrive, and publishes a model after each batch of them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::args::{self, Update};
use super::console::say_error;
use super::session::Session;
use super::train::Training;
use super::{dataset, params};
use crate::dataset::FolderWatcher;
use crate::params::DART_PARAMETERS;
use crate::params::options::JobOptions;
use crate::{Cancel, Error, ErrorKind, Params, Result, Source, TextOptions, Trainer};

/// The limits of the pause between two looks at the folder, which is otherwise half the time that a file must settle.
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// How often a pause checks for a signal.
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(25);

pub(super) fn run(args: args::Watch, options: JobOptions) -> Result<()> {
    let mut params = params::read(&args.training.params, &options)?;
    let update = choose_update(args.update, &params)?;
    // The first model has to be grown, so `Publisher::publish` decides for each model whether it is a refresh.
    params.reset(&["process_type", "updater"])?;
    let session =
        Session::new(&options, args.verbosity.quiet || params.verbosity == 0).cancel_on_signals()?;
    let dataset = dataset::open(&args.dataset, &options, session.resources.clone())?
        .unchecked(options.categorical.iter().chain(&options.drop));
    let mut watcher =
        FolderWatcher::new(dataset, &args.folder, TextOptions::from_options(&options)?, args.settle)?;

    let mut publisher = None;
    if let Some(model_path) = &args.model {
        let training = Training { args: &args.training, options: &options, session: &session };
        let ready = Publisher { training, params, update, dataset: &args.dataset, model_path, failure: None };
        ready.check_outputs(&mut watcher)?;
        publisher = Some(ready);
    }

    let targets = target_columns(&options);
    loop {
        let outcome = poll(&mut watcher, publisher.as_mut(), &targets, args.once);
        session.console.clear();
        let is_settling = outcome?;
        if args.once && !is_settling {
            watcher.finish()?;
            return match publisher.and_then(|publisher| publisher.failure) {
                Some(failure) => Err(failure.error),
                None => Ok(()),
            };
        }
        pause((args.settle / 2).clamp(MIN_PAUSE, MAX_PAUSE), &session.resources.cancel);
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
    watcher: &mut FolderWatcher,
    publisher: Option<&mut Publisher<'_>>,
    targets: &[String],
    once: bool,
) -> Result<bool> {
    let Some(publisher) = publisher else { return watcher.poll(targets, &|_| Ok(())) };
    let is_settling = watcher.poll(targets, &|source| publisher.check_targets(source))?;
    // Under `--once`, all that is in the folder is one batch, so the model waits for the last file.
    if !(once && is_settling) {
        publisher.publish_if_stale(watcher, once)?;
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
    dataset: &'a Path,
    model_path: &'a PathBuf,
    /// Set while the latest attempt to train has failed on the rows.
    failure: Option<Failure>,
}

/// An attempt to train that the rows made fail. It is not repeated until more rows arrive.
struct Failure {
    /// The dataset's newest segment at the time.
    segment: u64,
    error: Error,
}

impl Publisher<'_> {
    /// Checks that the outputs can be written and would not be taken for arrivals. Notes if there is nothing to do yet.
    fn check_outputs(&self, watcher: &mut FolderWatcher) -> Result<()> {
        let path = self.model_path;
        self.training.check_outputs(path, [])?;
        watcher.check_outside(path)?;
        if let Some(stats) = &self.training.args.stats {
            watcher.check_outside(stats)?;
        }
        if path.exists() && watcher.unpublished(path)?.is_none() {
            let note = format!("{} is up to date; the flags apply from the next arrival", path.display());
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
        self.trainer(self.training, self.params.clone())?.check_targets(source)
    }

    /// Publishes a model if the dataset has rows that the published one has not seen. A failure that the rows cause does
    /// not end the watch, because more rows may well put it right.
    fn publish_if_stale(&mut self, watcher: &mut FolderWatcher, once: bool) -> Result<()> {
        let Some(segment) = watcher.unpublished(self.model_path)? else { return Ok(()) };
        if self.failure.as_ref().is_some_and(|failure| failure.segment == segment) {
            return Ok(());
        }
        match self.publish(watcher, segment) {
            Ok(()) => self.failure = None,
            Err(error) if error.kind() == ErrorKind::Data => {
                self.training.session.console.clear();
                // Under `--once` the command ends with this error, which is printed then.
                if !once {
                    say_error("warning: no new model is published: ", &error);
                }
                self.failure = Some(Failure { segment, error });
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Trains on the dataset, whose newest segment is `segment`, and replaces the model file.
    fn publish(&self, watcher: &mut FolderWatcher, segment: u64) -> Result<()> {
        let mut params = self.params.clone();
        let mut options = self.training.options.clone();
        if self.update == Update::Refresh && self.model_to_continue().is_some() {
            // The rounds and the dropping of trees were meant for the first model, which was grown.
            options.rounds = None;
            params.reset(DART_PARAMETERS)?;
            params.set("process_type", "update")?;
        }
        let training = Training { options: &options, ..self.training };
        let (model, stats) =
            self.trainer(training, params)?.output(self.model_path).train_with_stats(self.dataset)?;
        training.session.console.clear();
        watcher.publish(&model, self.model_path, segment)?;
        training.report(&model, &stats, self.model_path)
    }
}
