//! A job whose data has been binned, and the sessions that train on it.

mod baseline;
mod resume;
mod run;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

pub(super) use self::baseline::Baseline;
pub(super) use self::resume::identity;
pub(super) use self::run::{Start, open_checkpoint, open_source, run, train};
use super::absent::AbsentFeatures;
use super::backend::{Hardware, SessionParts};
use super::boost::RoundParams;
use super::checkpoint::Checkpoint;
use super::dart::Dropout;
use super::label_sums::LabelSums;
use super::labels::Labels;
use super::plan::MemoryEstimate;
use super::round_loop::RoundLoop;
use super::sampled::{SizeRule, boost_on_samples};
use super::state::{BoostingState, EarlyStopping};
use super::{RoundCallback, Settings, Stats, exposure};
use crate::Result;
use crate::base::feature::Feature;
use crate::base::rows::GroupStats;
use crate::ingest::Encoder;
use crate::loss::metric::Metric;
use crate::model::{Curve, Tree};
use crate::runtime::Context;
use crate::stages::pages::PageSet;
use crate::stages::sketch::FeatureCuts;
use crate::tree::grow::FeatureConstraints;

/// All that is known about a job once its data has been binned, apart from the rows. The model's own rows and each fold's
/// are trained under the same job.
pub(super) struct Job<'a> {
    pub context: &'a Context,
    pub settings: &'a Settings,
    pub hardware: Arc<Hardware>,
    pub estimate: MemoryEstimate,
    pub columns: Arc<BinnedColumns>,
    /// The features that no tree may use and that the model lacks. `auto` chooses them, or a job on a binned table does.
    pub left_out: BTreeSet<String>,
    pub constraints: FeatureConstraints,
    pub labels: Labels,
}

/// What binning has found out about the columns. All the jobs on one table share it.
pub(super) struct BinnedColumns {
    pub features: Vec<Feature>,
    /// The features of a sparse source that no training row has, and that training therefore leaves out.
    pub absent: Option<AbsentFeatures>,
    /// The cuts of each feature.
    pub cuts: Vec<FeatureCuts>,
    /// The trees of the model that is being continued or refreshed.
    pub earlier_trees: Vec<Tree>,
    /// The columns that are inside a struct or a list, whether or not they are features.
    pub nested_columns: Vec<String>,
    /// How the text was read. Its `counts_from_one` says only that the features may have been numbered so.
    pub text: crate::ingest::TextRecord,
    /// The reservations for the cuts and the categories.
    pub _memory: (arrowwood_spill::Reservation, Encoder),
}

impl BinnedColumns {
    /// The names of the features of a model that leaves none out.
    pub fn model_feature_names(&self) -> Vec<String> {
        match &self.absent {
            Some(absent) => absent.model_feature_names().collect(),
            None => self.features.iter().map(|feature| feature.name.clone()).collect(),
        }
    }
}

/// The rows of the model, or of one fold.
pub(super) struct PageSets {
    /// The training set, and then each evaluation set.
    pub sets: Vec<PageSet>,
    /// The groups of the training set.
    pub groups: GroupStats,
}

impl PageSets {
    /// Another handle on the same pages.
    pub fn share(&self) -> Self {
        Self { sets: self.sets.iter().map(PageSet::share).collect(), groups: self.groups.clone() }
    }
}

/// A request for some rounds on some rows.
pub(super) struct BoostRequest<'a, 'c> {
    pub rows: PageSets,
    /// The number of rounds to end with.
    pub rounds: usize,
    pub checkpoint: Option<&'a mut Checkpoint>,
    pub on_round: Option<RoundCallback<'c>>,
}

impl<'a> Job<'a> {
    /// Goes on with other `settings`, which must give the same pages, and checks the budget against them.
    pub fn set_settings(&mut self, settings: &'a Settings) -> Result<()> {
        self.settings = settings;
        self.estimate.set_settings(settings);
        self.estimate.check(self.context)
    }

    /// The number of rounds that come before the new ones.
    pub fn first_round(&self) -> usize {
        self.settings.first_round()
    }

    /// The parameters of a round, counted from the model's first.
    pub fn round_params(&self, round: usize) -> RoundParams<'_> {
        RoundParams::of(self.settings, round)
    }

    /// A state with no rounds, and an empty curve for each metric on each of `sets`.
    pub fn initial_state(&self, sets: &[&str]) -> BoostingState {
        let name = |metric: &Metric| match metric {
            Metric::Custom(index, _) => self.settings.custom.metrics[*index].name(),
            _ => metric.to_string(),
        };
        let curve = |set: &str, metric| Curve {
            set: set.into(),
            metric: name(metric),
            values: Vec::new(),
            estimated_rounds: 0,
        };
        let curves =
            sets.iter().flat_map(|set| self.estimate.metrics.iter().map(|metric| curve(set, metric)));
        BoostingState::new(self.context, curves.collect(), self.estimate.scoring_bytes())
    }

    /// The rule for stopping early, if the job has one. `start` is the result of [`Self::starting_score`].
    pub fn early_stopping(&self, start: Option<f64>) -> Option<EarlyStopping> {
        let (patience, metric) = self.settings.early_stopping.zip(self.estimate.metrics.last())?;
        Some(EarlyStopping::new(patience, metric.higher_is_better(), start, self.settings.params.refreshes()))
    }

    /// The watched metric of the model that the job starts from, if early stopping could keep that model.
    pub fn starting_score(&self, rows: &PageSets, base_score: &[f32]) -> Result<Option<f64>> {
        let Some(model) = self.settings.init.as_deref().filter(|_| self.settings.early_stopping.is_some())
        else {
            return Ok(None);
        };
        // The trees of a model that is being continued are already in the rows' starting margins.
        let count = if self.settings.params.refreshes() { model.first_tree(model.used_rounds()) } else { 0 };
        Ok(self.measure(rows, base_score, &[&self.columns.earlier_trees[..count]])?.pop())
    }

    /// The watched metric after each of `steps`, which add trees to the starting margins.
    pub fn measure(&self, rows: &PageSets, base_score: &[f32], steps: &[&[Tree]]) -> Result<Vec<f64>> {
        let parts = self.session_parts(rows.share(), base_score, 0)?;
        let mut session = self.hardware.open_session(parts)?;
        let mut scores = Vec::new();
        for trees in steps {
            scores.extend(session.add_and_measure(trees)?.last().map(|measure| measure.value));
        }
        Ok(scores)
    }

    /// The model's intercepts: those of the model that is continued, those that the user gave, or else the best constants.
    pub fn base_score(&self, training: &PageSet) -> Result<Vec<f32>> {
        let (Settings { init, custom, params, .. }, task) = (self.settings, &self.labels.task);
        let base_score = match init {
            Some(model) => model.base_score.clone(),
            None if custom.objective.is_some() && params.base_score.is_empty() => vec![0.5; task.outputs],
            None => {
                let sums = LabelSums { context: self.context, task, pages: &training.pages };
                match sums.given_base_score(&params.base_score)? {
                    Some(given) => given,
                    None if self.settings.roles.is_exposure => vec![sums.rate()?],
                    None if self.settings.resumes_format_1 => sums.base_score_of_format_1()?,
                    None => sums.base_score()?,
                }
            }
        };
        if !base_score.iter().all(|score| score.is_finite()) {
            bail!(
                Data,
                "the intercept is too large for a model file; set `base_score`, or scale the labels down"
            );
        }
        Ok(base_score)
    }

    /// The rule that sizes samples of these rows.
    pub fn size_rule(&self, rows: &PageSets) -> Result<SizeRule> {
        let all_rows = self.context.communicator().allreduce_count(rows.sets[0].rows())?;
        let leaves = self.estimate.max_leaves();
        Ok(SizeRule::new(&self.settings.params, all_rows, rows.groups.count, leaves, self.first_round()))
    }

    /// Adds rounds to `state`, and records in `stats` where the time went. Under `tree_method=sampled` the rounds grow on
    /// samples for as long as those are enough. All others grow on all the rows.
    pub fn boost(
        &self,
        request: BoostRequest<'_, '_>,
        base_score: &[f32],
        state: &mut BoostingState,
        stats: &mut Stats,
    ) -> Result<()> {
        let BoostRequest { rows, rounds, checkpoint, on_round } = request;
        let rule = self.settings.params.samples().then(|| self.size_rule(&rows)).transpose()?;
        let mut parts = self.session_parts(rows, base_score, state.bytes())?;
        self.hardware.wait(self.context, stats)?;
        self.context.set_tasks_are_tiny(self.estimate.has_tiny_rounds());
        // A checkpoint does not store the weights that DART gave its trees.
        Dropout(self.settings).restore(&mut state.trees, self.first_round(), self.estimate.round().trees());

        let started = Instant::now();
        let mut rounds = RoundLoop::new(self.context, rounds, checkpoint, on_round);
        if let Some(rule) = rule.filter(|_| rounds.wants_round(state)) {
            rounds.report_progress(state);
            boost_on_samples(&parts, rule, &mut rounds, state, stats)?;
            parts.free_bytes = self.context.store.reservable() + state.bytes();
        }
        if rule.is_none() || rounds.wants_round(state) {
            self.boost_on_all_rows(parts, &mut rounds, state, stats)?;
        }
        stats.seconds.insert("boosting", started.elapsed().as_secs_f64());
        Ok(())
    }

    fn boost_on_all_rows(
        &self,
        parts: SessionParts<'_>,
        rounds: &mut RoundLoop<'_, '_>,
        state: &mut BoostingState,
        stats: &mut Stats,
    ) -> Result<()> {
        let started = Instant::now();
        let mut session = self.hardware.open_session(parts)?;
        let opening_seconds = started.elapsed().as_secs_f64();
        if rounds.wants_round(state) {
            rounds.report_progress(state);
        }
        let has_callback = rounds.has_callback();
        let mut run_rounds = || -> Result<()> {
            while rounds.wants_round(state) {
                let round = self.first_round() + state.rounds();
                let next = rounds.goes_beyond(state.rounds() + 1).then(|| self.round_params(round + 1));
                session.step(state, self.round_params(round), next)?;
                rounds.end_round(state)?;
            }
            Ok(())
        };
        // Entering the pool for each round costs as much as a small tree. But a callback must run on the caller's thread.
        if has_callback { run_rounds() } else { self.context.pool().install(run_rounds) }?;
        stats.add_session(&*session, session.timings().sweeps);
        if stats.device.is_some() {
            stats.seconds.insert("upload", opening_seconds);
        }
        Ok(())
    }

    /// `tree_bytes` is the memory of the finished rounds. The plan sets memory aside for all the trees, those included.
    pub fn session_parts(
        &self,
        mut rows: PageSets,
        base_score: &[f32],
        tree_bytes: usize,
    ) -> Result<SessionParts<'_>> {
        // The intercept of a model that is continued was known before the rows were read, and is in their margins.
        if self.settings.roles.is_exposure && self.settings.init.is_none() {
            exposure::add_intercept(
                self.context,
                &mut rows.sets,
                self.labels.task.base_margins(base_score)[0],
            )?;
        }
        let (learner, baseline) = Baseline::measure(self, &rows, base_score)?;
        let free_bytes = self.context.store.reservable() + tree_bytes;
        Ok(SessionParts {
            job: self,
            estimate: self.estimate.clone(),
            learner,
            baseline,
            sets: rows.sets,
            free_bytes,
        })
    }
}
