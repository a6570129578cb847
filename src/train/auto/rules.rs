//! The choices that follow from the shape of the data alone. Their constants were tuned on `TUNING` in
//! `benches/tables.py`, and on the workloads of `benches/workloads.py`.

use std::fmt::Display;

use super::Shape;
use crate::Result;
use crate::base::named::Named;
use crate::loss::objective::Objective;
use crate::runtime::Context;
use crate::train::roles::classifies;
use crate::train::split::SplitRule;
use crate::train::{Settings, sampled};

/// The most rounds of a model, unless the caller gives the rounds or a low learning rate.
pub(in crate::train) const MAX_ROUNDS: usize = 1000;
/// The parameters that may be chosen, besides the objective. A job that retrains a model chooses them afresh.
pub(in crate::train) const CHOSEN_PARAMETERS: &[&str] = &[
    "learning_rate",
    "max_depth",
    "tree_method",
    "subsample",
    "colsample_bynode",
    "max_delta_step",
    "cat_smooth",
    "cat_penalty",
    "min_cat_rows",
    "max_categories",
];
/// The `colsample_bynode` of every job that has enough features.
const COLUMN_SHARE: f64 = 0.6;
/// This keeps a feature's dictionary and its histograms to a few megabytes each.
const MAX_CATEGORIES: usize = 1 << 16;

/// With fewer rows, too few could be held out to choose anything by.
const MIN_VALIDATED_ROWS: u64 = 40;
/// From this many rows on, trials and a second fit would cost much more time than they are worth.
const HUGE_ROWS: u64 = 4_000_000;
/// The most rows that a huge table holds out.
const MAX_HELD_OUT_ROWS: u64 = 500_000;
/// Trials use as many folds as it takes to hold out this many rows in all.
const ENOUGH_HELD_OUT_ROWS: f64 = 6000.0;
/// With rare classes, each of their rows tells about as much as this many rows of a balanced table.
const ROWS_PER_RARE_ROW: f64 = 10.0;

/// If the classes beside the largest have less than this share of the rows, they are rare. Their hessians are then
/// small, so a leaf or a category of a few rows would get an extreme weight.
const RARE_SHARE: f64 = 0.05;
/// A table pools the categories of one row from this size on. In smaller ones, even those can be worth their noise.
const POOLING_ROWS: u64 = 50_000;
/// Beyond that, `min_cat_rows` rises by one for so many rows, up to its limit.
const ROWS_PER_MIN_CAT_ROW: u64 = 200_000;
const MAX_MIN_CAT_ROWS: u64 = 20;

/// How the trials get the rows that judge them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::train) enum Validation {
    /// The job's last evaluation set, on which the model then stops early.
    EvaluationSet,
    /// All the folds that the caller has asked for.
    GivenFolds,
    /// The first `tried` of `count` folds. The model is then trained on all the rows.
    Folds { count: usize, tried: usize },
    /// The table is too large for trials. Unless the rounds are given, the model stops early on the last evaluation set.
    TooLarge,
    /// There are too few rows to hold any out.
    TooSmall,
}

impl Settings {
    /// Sets a parameter, unless it has been given.
    pub(super) fn choose(&mut self, name: &str, value: impl Display) -> Result<()> {
        assert!(name == "objective" || CHOSEN_PARAMETERS.contains(&name));
        if !self.params.is_given(name) {
            self.params.set(name, &value)?;
            self.recorded_params.set(name, &value)?;
        }
        Ok(())
    }
}

/// Chooses what must be known before any row is read.
pub(in crate::train) fn choose_before_reading(settings: &mut Settings) -> Result<()> {
    let given = settings.params.clone();
    settings.choose("max_categories", MAX_CATEGORIES)?;
    if !given.feature_weights.is_empty() {
        settings.choose("colsample_bynode", COLUMN_SHARE)?;
    }
    let is_new = |name: &&str| settings.params.is_given(name) && !given.is_given(name);
    settings.chosen_early = CHOSEN_PARAMETERS.iter().copied().filter(is_new).collect();
    Ok(())
}

/// Completes the `given` settings with all that needs no trial.
pub(in crate::train) fn choose_by_shape(
    context: &Context,
    given: &Settings,
    shape: &Shape,
) -> Result<Settings> {
    let mut settings = given.clone();
    if settings.params.objective.is_none()
        && let Some(objective) = objective(given, shape)
    {
        settings.choose("objective", objective.name())?;
    }
    let objective = settings.params.objective;
    let has_classes = settings.custom.objective.is_none() && objective.map_or(shape.has_names, classifies);
    let minority_share = shape.minority_share().filter(|_| has_classes);
    let has_rare_classes = minority_share.is_some_and(|share| share < RARE_SHARE);

    let params = &settings.params;
    let may_sample = sampled::is_possible(params) && !objective.is_some_and(Objective::ranks);
    if shape.rows >= sampled::WORTHWHILE_ROWS && may_sample {
        settings.choose("tree_method", "sampled")?;
    }
    if !settings.params.samples() && shape.rows >= MIN_VALIDATED_ROWS {
        settings.choose("subsample", 0.8)?;
    }
    if shape.features > 3 {
        settings.choose("colsample_bynode", COLUMN_SHARE)?;
    }
    if has_rare_classes {
        settings.choose("max_delta_step", 1)?;
    }
    if shape.has_categories {
        settings
            .choose("cat_smooth", if has_rare_classes || settings.params.samples() { 100 } else { 20 })?;
        if shape.rows >= POOLING_ROWS {
            settings
                .choose("min_cat_rows", (shape.rows / ROWS_PER_MIN_CAT_ROW).clamp(2, MAX_MIN_CAT_ROWS))?;
        }
    }

    let informative_rows =
        shape.rows as f64 * minority_share.map_or(1.0, |share| (ROWS_PER_RARE_ROW * share).min(1.0));
    let may_stratify = has_classes && settings.roles.labels.len() == 1 && settings.roles.group.is_none();
    choose_validation(context, &mut settings, shape, informative_rows, may_stratify);
    Ok(settings)
}

/// The objective that the labels call for, if that is not the one that their type gives.
fn objective(given: &Settings, shape: &Shape) -> Option<Objective> {
    if given.custom.objective.is_some() || given.roles.labels_are_bounds || shape.has_names {
        return None;
    }
    if given.roles.group.is_some() && given.roles.labels.len() == 1 && shape.class_rows.len() > 1 {
        return Some(Objective::Ndcg);
    }
    shape.has_binary_numbers().then_some(Objective::BinaryLogistic)
}

/// Uses the rows that the caller holds out, or else holds out some.
fn choose_validation(
    context: &Context,
    settings: &mut Settings,
    shape: &Shape,
    informative_rows: f64,
    may_stratify: bool,
) {
    let is_huge = shape.rows >= HUGE_ROWS;
    let has_rule = settings.roles.split != SplitRule::Random;
    let needs_held_out_rows = has_rule || settings.early_stopping.is_some();
    let on_evaluation_set = if is_huge { Validation::TooLarge } else { Validation::EvaluationSet };
    settings.validation = Some(if settings.has_folds() {
        Validation::GivenFolds
    } else if shape.has_evaluation_set || settings.has_holdout() {
        on_evaluation_set
    } else if is_huge && settings.options.rounds.is_some() && !needs_held_out_rows {
        // Held-out rows would have nothing to decide.
        Validation::TooLarge
    } else if shape.rows < MIN_VALIDATED_ROWS && !needs_held_out_rows {
        Validation::TooSmall
    } else {
        if may_stratify && !has_rule {
            settings.roles.split = SplitRule::Stratified;
        }
        // A tenth of a table that is worth sampling is enough to hold out.
        let count = if shape.rows >= sampled::WORTHWHILE_ROWS { 10 } else { shape.rows.clamp(2, 5) as usize };
        // Folds are not distributed.
        if is_huge || !context.communicator().is_alone() {
            settings.holdout = Some(1.0 / (shape.rows / MAX_HELD_OUT_ROWS).max(count as u64) as f64);
            on_evaluation_set
        } else {
            if settings.early_stopping.is_some() {
                settings.folds = Some(count);
            }
            let tried = (ENOUGH_HELD_OUT_ROWS * count as f64 / informative_rows).ceil() as usize;
            Validation::Folds { count, tried: tried.clamp(1, count) }
        }
    });
}
