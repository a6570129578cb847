//! The settings of one training job: all that decides the model, apart from the rows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::auto::Validation;
use super::checkpoint;
use super::dart::Dropout;
use super::roles::Roles;
use super::split::SplitRule;
use crate::backend::Custom;
use crate::base::error::quoted;
use crate::base::option_names::{AUTO, CV, EARLY_STOPPING, EVAL, HOLDOUT, INIT, LABEL, ORDERED};
use crate::loss::metric::Metric;
use crate::loss::objective::Objective;
use crate::model::RateSpan;
use crate::params::options::{Agreement, JOB_OPTIONS, JobKind, JobOption, JobOptions};
use crate::stages::sketch::Binning;
use crate::{Model, Params, Result};

/// The number of rounds, unless the caller or an earlier model gives another.
const DEFAULT_ROUNDS: usize = 100;
pub(super) const MAX_FOLDS: usize = 1000;

/// What the caller chose, completed from the defaults and from any earlier model.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub params: Params,
    /// The parameters as the model records them. They differ from `params` in a refresh, which turns some off.
    pub recorded_params: Params,
    /// The job options as the caller gave them. Where another field holds the same option, the job follows that field.
    pub options: JobOptions,
    /// The learning rates of the rounds that have been trained already, where they differ from this job's.
    pub earlier_rates: Vec<RateSpan>,
    pub roles: Roles,
    pub rounds: usize,
    /// Whether the job [chooses](super::auto) what the caller has not given.
    pub is_auto: bool,
    /// Whether `auto` must keep columns that look like ids.
    pub keeps_ids: bool,
    /// The parameters that `auto` has chosen before the rows were read, and that therefore count as given.
    pub chosen_early: Vec<&'static str>,
    /// The rows that judge the trials of `auto`, once it has seen the data.
    pub validation: Option<Validation>,
    /// The number of folds of cross-validation.
    pub folds: Option<usize>,
    /// Whether the job only cross-validates, and trains no model of its own.
    pub only_folds: bool,
    /// Whether rows that are sorted must keep a record of their order in the source, for a [`Stepper`](crate::Stepper).
    pub keeps_order: bool,
    /// Whether the caller drives the rounds through a stepper, and so may ask for the margins.
    pub is_stepped: bool,
    /// The share of rows to measure on, which are not trained on.
    pub holdout: Option<f64>,
    /// The number of rounds to wait for an improvement.
    pub early_stopping: Option<usize>,
    /// The checkpoint's folder. In a distributed job, only worker 0 has one.
    pub checkpoint: Option<PathBuf>,
    /// Whether the checkpoint has a log of [format 1](super::format_1).
    pub resumes_format_1: bool,
    /// The folder for the finished rounds of a job that fails without a checkpoint.
    pub rescue_folder: Option<PathBuf>,
    /// The model to continue or refresh.
    pub init: Option<Arc<Model>>,
    /// The files that the caller will write, which must not be inputs.
    pub outputs: Vec<PathBuf>,
    pub custom: Custom,
}

/// A reason why the order of the rows can change the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OrderDependence {
    /// `subsample` draws rows by their number. The set of training rows is the same in any order, so a checkpoint can
    /// only see a change in a hash of that order.
    RowSampling,
    /// `tree_method=sampled` does the same.
    SampledBoosting,
    /// A ranking objective chooses its pairs by the order of each group's rows.
    Groups,
    /// The rows to hold out are drawn by their number.
    Holdout,
    /// The rows of each fold are drawn by their number.
    Folds,
    /// `auto` will choose some of the above.
    Auto,
}

impl OrderDependence {
    /// What the caller asked for, as the subject of a sentence in a warning about a query.
    #[cfg(feature = "datafusion")]
    pub fn cause(self) -> &'static str {
        match self {
            Self::RowSampling => "`subsample`",
            Self::SampledBoosting => "`tree_method=sampled`",
            Self::Groups => "ranking",
            Self::Holdout => "`holdout`",
            Self::Folds => "`cv`",
            Self::Auto => "`auto`",
        }
    }
}

impl Settings {
    /// Makes the settings of a job that has no earlier model and no custom code.
    pub fn new(params: Params, mut options: JobOptions) -> Result<Self> {
        // Workers and checkpoints compare the options, and a switch that is off must equal one that is not given.
        options.auto = options.auto.filter(|&is_on| is_on);
        options.stratify = options.stratify.filter(|&is_on| is_on);
        let mut seen = BTreeSet::new();
        if let Some(list) = options.ordered.iter().find(|list| !seen.insert(&list.name)) {
            bail!(Usage, "{} is in `{ORDERED}` twice; keep one", quoted(&list.name));
        }
        Ok(Self {
            params,
            recorded_params: Params::new(),
            earlier_rates: Vec::new(),
            roles: Roles { split: SplitRule::of(&options)?, ..Roles::new(&options) },
            is_auto: options.auto == Some(true),
            keeps_ids: false,
            chosen_early: Vec::new(),
            validation: None,
            rounds: options.rounds.unwrap_or(DEFAULT_ROUNDS),
            folds: options.cv,
            only_folds: false,
            keeps_order: false,
            is_stepped: false,
            holdout: options.holdout,
            early_stopping: options.early_stopping,
            checkpoint: options.checkpoint.clone(),
            resumes_format_1: false,
            rescue_folder: None,
            init: None,
            outputs: Vec::new(),
            custom: Custom::default(),
            options,
        })
    }

    /// The first reason why the order of the rows can change the model, or `None` if any order gives the same model.
    /// The two kinds of sampling come before the others.
    pub fn order_dependence(&self) -> Option<OrderDependence> {
        let draws_rows = self.roles.split != SplitRule::ByTime;
        if self.params.subsample < 1.0 {
            Some(OrderDependence::RowSampling)
        } else if self.params.samples() {
            Some(OrderDependence::SampledBoosting)
        } else if self.roles.group.is_some() {
            Some(OrderDependence::Groups)
        } else if self.holdout.is_some() && draws_rows {
            Some(OrderDependence::Holdout)
        } else if self.folds.is_some() && draws_rows {
            Some(OrderDependence::Folds)
        } else {
            self.is_auto.then_some(OrderDependence::Auto)
        }
    }

    /// The binning of a job with this `objective`, which is `None` if the number of classes will decide it.
    pub fn binning(&self, objective: Option<Objective>) -> Binning {
        let objective = objective.filter(|_| self.custom.objective.is_none());
        Binning { isolates_heavy_values: !self.resumes_format_1, ..Binning::wanted(&self.params, objective) }
    }

    /// The number of rounds that come before the new ones.
    pub fn first_round(&self) -> usize {
        self.init.as_deref().filter(|_| !self.params.refreshes()).map_or(0, Model::rounds)
    }

    /// The settings that a checkpoint records, and that a run must have in order to resume it.
    pub fn checkpoint_settings(&self) -> BTreeMap<String, String> {
        let mut recorded = self.params_and_custom_code();
        for (option, items) in self.options_with(Agreement::WorkersAndCheckpoint) {
            recorded.insert(checkpoint::key_of(option).into(), items.join(","));
        }
        recorded
    }

    /// The given parameters that can change the model, and a description of any custom objective and metrics.
    /// Checkpoints store these keys and values.
    pub fn params_and_custom_code(&self) -> BTreeMap<String, String> {
        let mut described = self.params.given_for_model();
        if self.custom.objective.is_some() {
            described.insert("the objective".into(), "a custom one".into());
        }
        if !self.custom.metrics.is_empty() {
            described.insert("the custom metrics".into(), format!("{:?}", self.custom));
        }
        described
    }

    /// Each training option that needs this `agreement` and has a value, with the value that the job follows.
    pub fn options_with(&self, agreement: Agreement) -> Vec<(&'static JobOption, Vec<String>)> {
        let options = JobOptions { rounds: Some(self.rounds), ..self.roles.as_options(self.options.clone()) };
        JOB_OPTIONS
            .iter()
            .filter(|option| option.jobs.contains(&JobKind::Train) && option.agreement == agreement)
            .map(|option| (option, option.items(&options)))
            .filter(|(_, items)| !items.is_empty())
            .collect()
    }

    /// Refuses settings that are out of range or contradict each other, for a job with this many evaluation sets.
    pub fn check(&self, eval_sets: usize) -> Result<()> {
        if self.roles.labels_are_bounds && self.roles.labels.len() != 2 {
            bail!(Usage, "`{LABEL}` and the bounds of a time both name the label; keep one");
        }
        Dropout(self).check()?;
        self.check_rates()?;
        super::sampled::check(&self.params)?;
        self.check_held_out_rows()?;
        self.check_split(eval_sets)?;
        self.check_time()?;
        super::exposure::check(self)?;
        if self.is_auto && self.params.refreshes() {
            bail!(
                Usage,
                "`process_type=update` keeps a model's trees, so `{AUTO}` has nothing to choose; leave it out"
            );
        }
        if self.params.updater.is_some() && !self.params.refreshes() {
            bail!(Usage, "`updater` needs `process_type=update`; add that, or leave it out");
        }
        if self.params.refreshes() && self.init.is_none() {
            bail!(Usage, "`process_type=update` needs a model to update; give `{INIT}`");
        }
        self.check_metrics(eval_sets > 0 || self.has_holdout() || self.has_folds() || self.is_auto)
    }

    fn check_held_out_rows(&self) -> Result<()> {
        if let Some(share) = self.holdout
            && !(share > 0.0 && share < 1.0)
        {
            bail!(Usage, "`{HOLDOUT}` is {share}; give a share between 0 and 1, such as 0.2");
        }
        let Some(folds) = self.folds else { return Ok(()) };
        if !(2..=MAX_FOLDS).contains(&folds) {
            bail!(Usage, "`{CV}` is {folds}; give from 2 to {MAX_FOLDS} folds, such as 5");
        }
        if self.holdout.is_some() {
            bail!(Usage, "`{CV}` holds out each fold in turn; leave out `{HOLDOUT}`");
        }
        Ok(())
    }

    /// Checks that early stopping has something to watch, and that any rows to measure on have a metric.
    fn check_metrics(&self, has_rows_to_measure: bool) -> Result<()> {
        let metrics = &self.params.eval_metric;
        let has_custom_metric = !self.custom.metrics.is_empty();
        if let Some(patience) = self.early_stopping {
            if patience == 0 {
                bail!(
                    Usage,
                    "`{EARLY_STOPPING}` is 0; give the rounds to wait for an improvement, 1 or more"
                );
            }
            if !has_custom_metric && metrics.last().is_some_and(|metric| metric.to_string() == "pre") {
                bail!(
                    Usage,
                    "`pre` of a whole group is the same for every model, so early stopping cannot watch it; give a cutoff, such as `pre@10`"
                );
            }
            if !has_rows_to_measure {
                bail!(Usage, "`{EARLY_STOPPING}` needs rows to watch; add `{EVAL}`, `{HOLDOUT}` or `{CV}`");
            }
        }
        let is_watched = (self.early_stopping.is_some() || self.is_auto) && !has_custom_metric;
        if is_watched && metrics.last() == Some(&Metric::Coverage) {
            bail!(
                Usage,
                "`{EARLY_STOPPING}` and `{AUTO}` watch the last metric, and `coverage` is best neither high nor low; put `quantile` or `expectile` after it"
            );
        }
        let has_metric = !self.params.disable_default_eval_metric || !metrics.is_empty() || has_custom_metric;
        if has_rows_to_measure && !has_metric {
            bail!(
                Usage,
                "`{EVAL}`, `{HOLDOUT}`, `{CV}` and `{AUTO}` need a metric to measure; set `eval_metric`"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored checkpoints have these keys and values, so a run can only resume them if it makes the same.
    #[test]
    fn a_checkpoint_records_options_as_its_format_spells_them() {
        let options = JobOptions {
            label: vec!["a".into(), "b".into()],
            weight: Some("w".into()),
            group: Some("g".into()),
            base_margin: vec!["m".into(), "n".into()],
            positive: Some("yes".into()),
            missing_number: Some(0.1),
            holdout: Some(0.25),
            rounds: Some(7),
            drop: vec!["id".into()],
            early_stopping: Some(3),
            missing: Some(vec!["NA".into()]),
            ..JobOptions::default()
        };
        let recorded =
            Settings::new(Params::new().with("eta", "1e-1").unwrap(), options).unwrap().checkpoint_settings();
        let expected = [
            ("--base-margin", "m,n"),
            ("--group", "g"),
            ("--holdout", "0.25"),
            ("--label", "a,b"),
            ("--positive", "yes"),
            ("--weight", "w"),
            ("learning_rate", "1e-1"),
            ("missing", "0.1"),
        ];
        assert_eq!(Vec::from_iter(recorded.iter().map(|(key, value)| (&**key, &**value))), expected);
    }
}
