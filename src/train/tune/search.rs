//! The loop of a search: it resumes any earlier trials, runs new ones, and ends with the best model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use arrowwood_spill::Reservation;

use super::propose::{Proposal, Proposer};
use super::space::Space;
use super::trial::{TrialRecord, TrialRunner};
use super::{Limits, Trial, Tuning};
use crate::base::error::{as_shell_argument, internal};
use crate::base::option_names::{
    CHECKPOINT, DROP, EARLY_STOPPING, FEATURES, HOLDOUT, INIT, PARAMETER, ROUNDS, SEPARATOR, SPACE,
};
use crate::base::random::{Purpose, RandomStream};
use crate::params::options::{JobOptions, NamedList};
use crate::runtime::Context;
use crate::train::checkpoint::{Checkpoint, Identity};
use crate::train::rescue::claim_folder;
use crate::train::table::TablePart;
use crate::train::{BinnedTable, Trainer, job};
use crate::{Error, ErrorKind, Model, Result};

/// The folder of a search's log, inside a checkpoint's folder. Its records are trials, where those of training are rounds.
const LOG_FOLDER: &str = "trials";
/// The memory for a trial's record and its row of the result, besides its losses.
const TRIAL_BYTES: usize = 4096;

/// A search in progress.
pub(super) struct Search<'a> {
    context: &'a Context,
    runner: TrialRunner<'a>,
    space: Space,
    metric: String,
    identity: Identity,
    log: Option<Checkpoint>,
    records: Vec<TrialRecord>,
    /// The index of the best record.
    best: Option<usize>,
    /// The model of the best trial, if this run has trained it.
    best_model: Option<(Model, Reservation)>,
    memory: Reservation,
}

impl<'a> Search<'a> {
    /// Starts a search of the space that the caller has `given`, in which each trial changes `base`.
    pub fn new(
        context: &'a Context,
        table: &'a BinnedTable,
        base: &'a Trainer<'a>,
        given: &[NamedList],
    ) -> Result<Self> {
        let mut runner = TrialRunner { table, base, sign: 1.0 };
        let settings = table.settings_of(&mut runner.trainer(&Proposal::default())?)?;
        let space = Space::new(given, table, &settings)?;
        let prepared = table.prepared(context, &settings)?;
        let metrics = &prepared.job.estimate.metrics;
        let watched = prepared.job.initial_state(&["train"]).curves.pop().zip(metrics.last());
        let (curve, watched) = watched.ok_or_else(|| internal("a search has no metric"))?;
        runner.sign = if watched.higher_is_better() { -1.0 } else { 1.0 };
        for dimension in &space.dimensions {
            if watched.depends_on(dimension.name, settings.params.eval_metric.is_empty()) {
                bail!(
                    Usage,
                    "`{}` in `{SPACE}` changes what `{watched}` measures, so trials could not be compared; set another `eval_metric`",
                    dimension.name
                );
            }
        }

        if !given.is_empty() {
            for params in space.corners() {
                let shown = Vec::from_iter(params.iter().map(|(name, value)| format!("{name}={value}")))
                    .join(" with ");
                let check =
                    || table.settings_of(&mut runner.trainer(&Proposal { params, drop: Vec::new() })?);
                check().map_err(|error| error.at(format_args!("`{SPACE}` allows `{shown}`")))?;
            }
        }

        let mut identity = job::identity(&prepared);
        let described = |list: &NamedList| format!("{}={}", list.name, list.members.join(","));
        let space_text = Vec::from_iter(given.iter().map(described)).join(" ");
        identity.settings.extend((!given.is_empty()).then(|| (SPACE.0.into(), space_text)));
        identity.settings.insert(ROUNDS.0.into(), settings.rounds.to_string());
        identity.settings.insert(EARLY_STOPPING.0.into(), settings.early_stopping.unwrap_or(0).to_string());
        if let Some(folds) = &table.folds {
            identity.data.insert("folds".into(), format!("{} {:016x}", folds.count, folds.digest()?));
        }
        if let Some(model) = &settings.init {
            identity
                .data
                .insert("first trees".into(), format!("{:032x}", model.checksum(crate::ModelFormat::Ubjson)));
        }
        let memory = context.store.budget().empty_reservation();
        let metric = curve.metric;
        Ok(Self {
            context,
            runner,
            space,
            metric,
            identity,
            log: None,
            records: Vec::new(),
            best: None,
            best_model: None,
            memory,
        })
    }

    /// Reads up to so many `trials` from the log in `folder`, which then gets each new one.
    pub fn resume(&mut self, folder: &Path, trials: usize) -> Result<()> {
        let mut log = self.open_log(folder)?;
        while self.records.len() < trials
            && let Some(bytes) = log.next_record(self.context)?
        {
            let record = serde_json::from_slice(&bytes)
                .map_err(|_| log.complete_refusal(error!(Checkpoint, "is damaged")))?;
            self.add(record, None)?;
        }
        if !self.records.is_empty() {
            self.context.note(&format!("resuming after trial {}", self.records.len()));
        }
        self.log = Some(log);
        Ok(())
    }

    fn open_log(&self, folder: &Path) -> Result<Checkpoint> {
        let mut log = Checkpoint::open(&folder.join(LOG_FOLDER), &self.identity.settings)?;
        log.begin(&self.identity)?;
        Ok(log)
    }

    /// Runs trials until a limit is reached or the space has no new ones. The first trial is always finished.
    pub fn run_trials(&mut self, limits: Limits) -> Result<()> {
        let settings = self.runner.table.settings_of(&mut self.runner.trainer(&Proposal::default())?)?;
        let features =
            self.runner.table.feature_names().len() - self.runner.table.left_out(&settings.roles)?.len();
        let draws = RandomStream::new(settings.params.seed, Purpose::Trials);
        while self.records.len() < limits.trials {
            let best = self.best.map(|index| &self.records[index]);
            let deadline = limits.deadline.filter(|_| best.is_some());
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                break;
            }
            let proposer = Proposer { space: &self.space, draws, max_dropped: features - 1 };
            let Some(proposal) = proposer.next(&self.trials(), best.map(|best| &best.trial)) else {
                self.context.note("the space has no further trials");
                break;
            };
            let number = self.records.len() + 1;
            let outcome = self.runner.run(number, proposal, best, deadline);
            let Some((record, model)) = outcome.map_err(|error| error.at(format_args!("trial {number}")))?
            else {
                break;
            };
            if let Some(log) = &mut self.log {
                append(log, &record)?;
            }
            self.add(record, model)?;
            self.note_last_trial();
        }
        Ok(())
    }

    fn trials(&self) -> Vec<Trial> {
        self.records.iter().map(|record| record.trial.clone()).collect()
    }

    fn add(&mut self, mut record: TrialRecord, model: Option<Model>) -> Result<()> {
        let store = &self.context.store;
        let is_best = !record.trial.is_stopped
            && self.best.is_none_or(|best| record.loss() < self.records[best].loss());
        if is_best {
            self.best = Some(self.records.len());
            self.best_model = None;
        } else {
            record.losses = Vec::new();
        }
        let bytes = TRIAL_BYTES + size_of_val(&record.losses[..]);
        self.records.push(record);
        self.memory.absorb(store.reserve("the trials", bytes)?);
        // A model that would crowd the later trials is dropped, and trained again at the end.
        if let Some(model) = model.filter(|model| is_best && model.scoring_bytes() < store.reservable() / 8) {
            let memory = store.reserve("the best model", model.scoring_bytes())?;
            self.best_model = Some((model, memory));
        }
        Ok(())
    }

    fn note_last_trial(&self) {
        let Some(TrialRecord { trial, .. }) = self.records.last() else { return };
        let verdict = match trial.is_stopped {
            true => ", and was stopped",
            false if self.best == Some(self.records.len() - 1) => ", the best so far",
            false => "",
        };
        let Trial { number, score, rounds, .. } = trial;
        let Some(score) = score else {
            return self.context.note(&format!("trial {number} fell behind, and was stopped"));
        };
        self.context
            .note(&format!("trial {number}: {} {score:.6} after {rounds} rounds{verdict}", self.metric));
    }

    /// Returns the best trial's model. With folds, that is trained on all the rows, for the folds' mean best rounds.
    pub fn finish(&mut self) -> Result<Tuning> {
        let best = self.best.ok_or_else(|| internal("a search has no best trial"))?;
        let Trial { params, drop, rounds, .. } = self.records[best].trial.clone();
        let mut trainer = self.runner.trainer(&Proposal { params: params.clone(), drop })?;
        if self.runner.table.folds.is_some() {
            trainer.options.rounds = Some(rounds);
            trainer.options.early_stopping = None;
            trainer.has_no_early_stopping = true;
        }
        let options = trainer.options.clone();
        let model = match self.best_model.take() {
            Some((model, _memory)) => model,
            None => self.runner.table.train(trainer, Some(TablePart::AllRows))?.0,
        };
        self.context.note(&format!(
            "trial {} is the best: {}",
            best + 1,
            self.as_options(&params, &options, &model)
        ));
        if rounds == 0 {
            self.context
                .warn(&format!("no trial improved on the model in `{INIT}`, so that is kept as it was"));
        }
        Ok(Tuning {
            model,
            metric: self.metric.clone(),
            trials: self.trials(),
            best,
            space: self.space.clone(),
        })
    }

    /// The options that train the best `model` again, when they are added to those of the search. Its job had `options`.
    fn as_options(&self, params: &BTreeMap<String, String>, options: &JobOptions, model: &Model) -> String {
        let table = &self.runner.table.settings;
        let mut words = Vec::from_iter(
            params.iter().map(|(name, value)| PARAMETER.with(format!("{name}={value}")).to_string()),
        );
        words.extend(options.rounds.map(|rounds| ROUNDS.with(rounds).to_string()));
        words.extend(options.early_stopping.map(|rounds| EARLY_STOPPING.with(rounds).to_string()));
        words.extend(table.holdout.map(|share| HOLDOUT.with(share).to_string()));
        match (options.drop.is_empty(), table.options.features.is_empty()) {
            (true, _) => {}
            (false, true) => {
                words.push(DROP.with(as_shell_argument(options.drop.iter().map(String::as_str))).to_string())
            }
            (false, false) => words.push(FEATURES.with(as_shell_argument(model.feature_names())).to_string()),
        }
        words.join(&format!("{SEPARATOR} "))
    }

    /// Makes sure that the finished trials outlive `error`, and adds to its message how to resume from them.
    pub fn rescue(&self, error: Error, checkpoint: Option<PathBuf>, rescue_folder: Option<PathBuf>) -> Error {
        if self.records.is_empty() || error.kind() == ErrorKind::Checkpoint {
            return error;
        }
        let write = |wanted: PathBuf| {
            let folder = claim_folder(&wanted)?;
            let mut log = self.open_log(&folder)?;
            self.records.iter().try_for_each(|record| append(&mut log, record))?;
            Ok::<_, Error>(folder)
        };
        match checkpoint.map(Ok).or_else(|| rescue_folder.map(write)) {
            Some(Ok(folder)) => error.and(format_args!(
                "the finished trials, {} in all, are kept in {1}; to go on, run the command with `{2}`",
                self.records.len(),
                folder.display(),
                CHECKPOINT.with(folder.display())
            )),
            Some(Err(second)) => {
                error.and(format_args!("the finished trials could not be kept: {}", second.message()))
            }
            None => error,
        }
    }
}

fn append(log: &mut Checkpoint, record: &TrialRecord) -> Result<()> {
    log.append_round(&serde_json::to_vec(record).map_err(|cause| internal(&cause.to_string()))?)?;
    log.sync()
}
