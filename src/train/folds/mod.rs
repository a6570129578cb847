//! Cross-validation. One fold at a time has pages and trees in memory, so the cost is linear in the folds.

mod assignment;

use std::path::{Path, PathBuf};

use arrowwood_spill::{Blob, Reservation, Tier};

pub(super) use self::assignment::{Assignment, FoldRows};
use super::checkpoint::{self, Checkpoint, Identity};
use super::job::{BoostRequest, Job};
use super::state::{BestRound, BoostingState};
use super::{FoldCurve, Stats};
use crate::Result;
use crate::loss::metric::MetricValue;
use crate::runtime::Context;

/// The names of a fold's row sets.
pub(super) const FOLD_SETS: [&str; 2] = ["train", "holdout"];
/// A fold's rounds are stored in blobs of about this many bytes.
const BLOB_BYTES: usize = 256 << 10;

/// The rows to cross-validate on, and the state of each fold.
pub(super) struct Folds {
    assignment: Assignment,
    /// The [digest](Assignment::digest) of the folds, for their checkpoints.
    digest: u64,
    folds: Vec<Fold>,
    /// The memory of the folds' metrics.
    memory: Reservation,
}

/// What is kept of a fold while the others are trained.
#[derive(Default)]
struct Fold {
    /// For each curve, the value after each round.
    values: Vec<Vec<f64>>,
    /// For each curve, the number of its leading values that may be estimates.
    estimated_rounds: Vec<usize>,
    /// The watched metric of the model that the job starts from.
    starting_score: Option<f64>,
    /// The fold's rounds as length-prefixed checkpoint records. A job that has a checkpoint keeps them there instead.
    stored: Vec<Blob>,
    stored_rounds: usize,
}

impl Folds {
    pub fn new(context: &Context, assignment: Assignment) -> Result<Self> {
        Ok(Self {
            folds: (0..assignment.count).map(|_| Fold::default()).collect(),
            digest: assignment.digest()?,
            assignment,
            memory: context.store.budget().empty_reservation(),
        })
    }

    /// Trains every fold. With early stopping, returns the best round of the mean over the folds.
    ///
    /// Early stopping needs every fold's score, but only one fold is in memory. So the folds are trained in stages: each
    /// in turn resumes and goes on at least to the first round at which the mean could stall.
    pub fn run(
        &mut self,
        job: &Job<'_>,
        identity: &Identity,
        stats: &mut Stats,
    ) -> Result<Option<BestRound>> {
        let started = std::time::Instant::now();
        let max_rounds = job.settings.rounds;
        let mut stopping = job.early_stopping(None);
        let mut done = 0;
        while done < max_rounds && stopping.is_none_or(|stopping| !stopping.has_stalled()) {
            // A stage adds at least a quarter more rounds, since resuming a fold replays all of its trees.
            let rounds = stopping
                .map_or(max_rounds, |stopping| stopping.deadline().max(done + done / 4).min(max_rounds));
            for fold_index in 0..self.folds.len() {
                job.context.note(&format!(
                    "fold {} of {}, to round {rounds}",
                    fold_index + 1,
                    self.folds.len()
                ));
                self.train_fold(job, identity, fold_index, rounds)?;
            }
            stats.cv = self.curves(job, rounds);
            let Some(stopping) = &mut stopping else {
                done = rounds;
                break;
            };
            if done == 0 {
                *stopping = job.early_stopping(self.mean_starting_score()).unwrap_or(*stopping);
            }
            let watched = watched_means(job, &stats.cv)?;
            while done < rounds && !stopping.has_stalled() {
                *stopping = stopping.after(watched[done]);
                done += 1;
            }
        }
        let choice = stopping.and_then(|stopping| stopping.choice());
        let shown = choice.filter(|_| job.settings.only_folds).map_or(done, |best| best.rounds);
        for curve in &mut stats.cv {
            for values in [&mut curve.mean, &mut curve.deviation].into_iter().chain(&mut curve.folds) {
                values.truncate(shown);
            }
        }
        self.assignment.release();
        job.context.store.release_unused(Tier::Page);
        stats.seconds.insert("cv", started.elapsed().as_secs_f64());
        Ok(choice)
    }

    /// The mean of the folds' starting scores, which are known once every fold has been through a stage.
    fn mean_starting_score(&self) -> Option<f64> {
        let sum: Option<f64> = self.folds.iter().map(|fold| fold.starting_score).sum();
        sum.map(|sum| sum / self.folds.len() as f64)
    }

    /// Resumes one fold, trains it until it has `rounds` rounds, and keeps what its next stage needs.
    fn train_fold(
        &mut self,
        job: &Job<'_>,
        identity: &Identity,
        fold_index: usize,
        rounds: usize,
    ) -> Result<()> {
        let Job { context, settings, .. } = *job;
        let is_first_stage = self.folds[fold_index].values.is_empty();
        context.store.release_unused(Tier::Page);
        let rows = self.assignment.rows_of(context, fold_index)?;
        let base_score = job.base_score(&rows.sets[0])?;
        if is_first_stage {
            self.folds[fold_index].starting_score = job.starting_score(&rows, &base_score)?;
        }
        let mut state = self.folds[fold_index].restore(job)?;
        let mut checkpoint = None;
        if let Some(folder) = &settings.checkpoint {
            let log =
                checkpoint.insert(self.open_log(job, identity, folder, fold_index, rounds, &mut state)?);
            if is_first_stage {
                job.check_resumed(&rows, &base_score, &mut state)
                    .map_err(|error| log.complete_refusal(error))?;
            }
        }
        let request = BoostRequest { rows, rounds, checkpoint: checkpoint.as_mut(), on_round: None };
        let outcome = job.boost(request, &base_score, &mut state, &mut Stats::default());
        // The finished rounds are kept even if boosting has failed.
        let fold = &mut self.folds[fold_index];
        let kept = match &mut checkpoint {
            Some(log) => log.sync(),
            None if settings.early_stopping.is_some() || settings.rescue_folder.is_some() => {
                fold.store(job, &state)
            }
            None => Ok(()),
        };
        let earlier_rounds = fold.finished_rounds();
        fold.estimated_rounds = state.curves.iter().map(|curve| curve.estimated_rounds).collect();
        fold.values = state.curves.into_iter().map(|curve| curve.values).collect();
        let new_values = fold.values.iter().map(|values| &values[earlier_rounds.min(values.len())..]);
        let added_bytes = new_values.map(|values| 2 * size_of_val(values)).sum();
        outcome.and(kept)?;
        self.memory.absorb(context.store.reserve("the folds' metrics", added_bytes)?);
        Ok(())
    }

    /// Opens a fold's log inside a checkpoint's `folder`, and reads at most `rounds` rounds into `state`.
    fn open_log(
        &self,
        job: &Job<'_>,
        identity: &Identity,
        folder: &Path,
        fold_index: usize,
        rounds: usize,
        state: &mut BoostingState,
    ) -> Result<Checkpoint> {
        let folder: PathBuf = folder.join(format!("fold-{}-of-{}", fold_index + 1, self.folds.len()));
        let mut identity = identity.clone();
        identity.data.insert("folds, which follow the rows' order,".into(), format!("{:016x}", self.digest));
        let mut log = Checkpoint::open(&folder, &identity.settings)?;
        log.resume(job.context, &identity, &job.columns.features, job.estimate.round(), rounds, state)?;
        Ok(log)
    }

    /// The rounds that the folds have finished, added up.
    pub fn finished_rounds(&self) -> usize {
        self.folds.iter().map(Fold::finished_rounds).sum()
    }

    /// Writes the stored rounds of each fold to a new checkpoint in `folder`.
    pub fn rescue(&self, job: &Job<'_>, identity: &Identity, folder: &Path) -> Result<()> {
        for (fold_index, fold) in self.folds.iter().enumerate().filter(|(_, fold)| fold.stored_rounds > 0) {
            let mut log =
                self.open_log(job, identity, folder, fold_index, 0, &mut job.initial_state(&FOLD_SETS))?;
            fold.for_each_record(job.context, |record| log.append_round(record))?;
            log.sync()?;
        }
        Ok(())
    }

    /// The mean and the standard deviation over the folds of each curve's first `rounds` values.
    fn curves(&self, job: &Job<'_>, rounds: usize) -> Vec<FoldCurve> {
        let curve = |(index, crate::Curve { set, metric, .. }): (usize, _)| {
            let average = |round: usize, term: &dyn Fn(f64) -> f64| {
                self.folds.iter().map(|fold| term(fold.values[index][round])).sum::<f64>()
                    / self.folds.len() as f64
            };
            let mean: Vec<f64> = (0..rounds).map(|round| average(round, &|value| value)).collect();
            let deviation = (0..rounds)
                .map(|round| average(round, &|value| (value - mean[round]).powi(2)).sqrt())
                .collect();
            let estimated_rounds =
                self.folds.iter().map(|fold| fold.estimated_rounds[index]).fold(0, usize::max);
            let folds = self.folds.iter().map(|fold| fold.values[index][..rounds].into()).collect();
            FoldCurve { set, metric, mean, deviation, folds, estimated_rounds }
        };
        job.initial_state(&FOLD_SETS).curves.into_iter().enumerate().map(curve).collect()
    }
}

/// The mean of the watched metric after each round. Fails if the metric is undefined on some fold.
fn watched_means<'a>(job: &Job<'_>, curves: &'a [FoldCurve]) -> Result<&'a [f64]> {
    let Some(curve) = curves.last() else { return Ok(&[]) };
    if let Some(&metric) = job.estimate.metrics.last()
        && let Some(&value) = curve.mean.iter().find(|value| !value.is_finite())
        && let Some(caveat) = (MetricValue { value, error_bound: 0.0 }).warning(metric, &curve.metric)
    {
        bail!(Data, "on a fold, {caveat}; early stopping needs fewer folds or another metric");
    }
    Ok(&curve.mean)
}

impl Fold {
    fn finished_rounds(&self) -> usize {
        self.values.first().map_or(0, Vec::len)
    }

    /// Adds the new rounds of `state` to the store, which spills them if it must.
    fn store(&mut self, job: &Job<'_>, state: &BoostingState) -> Result<()> {
        let store = &job.context.store;
        let _memory = store.reserve("the folds' trees", 2 * BLOB_BYTES)?;
        let mut records = Vec::new();
        for round in self.stored_rounds..state.rounds() {
            let record = checkpoint::encode(state, round, job.columns.features.len())?;
            records.extend_from_slice(&(record.len() as u64).to_le_bytes());
            records.extend(record);
            if records.len() >= BLOB_BYTES || round + 1 == state.rounds() {
                self.stored.push(store.put(Tier::Record, &std::mem::take(&mut records), 1)?);
                self.stored_rounds = round + 1;
            }
        }
        Ok(())
    }

    /// Decodes the stored rounds.
    fn restore(&self, job: &Job<'_>) -> Result<BoostingState> {
        let mut state = job.initial_state(&FOLD_SETS);
        self.for_each_record(job.context, |record| {
            checkpoint::decode_into(
                job.context,
                record,
                &job.columns.features,
                job.estimate.round(),
                &mut state,
            )
        })?;
        Ok(state)
    }

    fn for_each_record(&self, context: &Context, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        for blob in &self.stored {
            let _memory = context.store.reserve("the folds' trees", blob.size())?;
            let bytes = blob.read()?;
            let mut rest = &bytes[..];
            while let Some((len, after)) = rest.split_first_chunk() {
                let (record, later) = after.split_at(u64::from_le_bytes(*len) as usize);
                each(record)?;
                rest = later;
            }
        }
        Ok(())
    }
}
