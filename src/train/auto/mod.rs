//! `auto`: chooses whatever the caller has not given. `docs/auto.md` states the rules for users.
//!
//! 1. Once the rows are read, their [`Shape`] decides the objective, the sampling, the smoothing and how to validate.
//! 2. Once they are sketched, columns that are nearly all different ids are left out.
//! 3. Once they are binned, a few quick [`trials`] choose `cat_penalty`, the depth, the learning rate and the rounds.
//!
//! Each step replaces the job's [`Settings`] by more complete ones. The model is then trained as if the caller had given
//! those, so the [`AutoChoice`] that is reported gives the same bytes.

mod rules;
mod shape;
mod trials;

use std::collections::BTreeMap;

pub(super) use self::rules::{
    CHOSEN_PARAMETERS, MAX_ROUNDS, Validation, choose_before_reading, choose_by_shape,
};
pub(super) use self::shape::Shape;
pub(super) use self::trials::choose_by_trials;
use super::Settings;
use super::job::Job;
use super::split::SplitRule;
use crate::base::error::{as_shell_argument, quoted};
use crate::base::feature::Feature;
use crate::base::option_names::{
    AUTO, CV, DROP, EARLY_STOPPING, FEATURES, HOLDOUT, PARAMETER, ROUNDS, SEPARATOR, STRATIFY,
};
use crate::runtime::Context;
use crate::stages::sketch::{BinKind, FeatureCuts};

/// What [`auto`](crate::Trainer::auto) has chosen, of all that the caller did not give. Giving these in its place trains the
/// same model.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct AutoChoice {
    /// The parameters, in the form that [`Params::set`](crate::Params::set) takes.
    pub params: BTreeMap<String, String>,
    /// The number of rounds, which with early stopping is the most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<usize>,
    /// The rounds that the job waited for an improvement, if it stopped early.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub early_stopping: Option<usize>,
    /// The share of the rows that the model was not trained on, if any were drawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holdout: Option<f64>,
    /// The number of [folds](crate::Trainer::cv), if the caller's early stopping or rule for held-out rows needs them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folds: Option<usize>,
    /// Whether the holdout or the folds were drawn class by class.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stratify: bool,
    /// The columns of ids that were left out, if there are any, after those that the caller dropped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drop: Vec<String>,
}

/// Empties the features that are nearly all different ids, and returns their indices. Empty features change no tree, and
/// the model leaves these out. A feature that the caller has named stays, and so does the only one. If the caller refers to
/// features by position, all of them stay.
pub(super) fn leave_out_ids(
    context: &Context,
    settings: &Settings,
    features: &[Feature],
    cuts: &mut [FeatureCuts],
) -> Vec<usize> {
    let Settings { roles, params, init, .. } = settings;
    let are_fixed = init.is_some() || !roles.features.is_empty() || params.has_positions();
    if !settings.is_auto || settings.keeps_ids || are_fixed {
        return Vec::new();
    }
    let is_id = |&index: &usize| {
        let name = &features[index].name;
        matches!(cuts[index].kind, BinKind::Categorical { is_nearly_unique: true, .. })
            && !roles.categorical.contains(name)
            && !params.names_feature(name)
    };
    let ids = Vec::from_iter((0..features.len()).filter(is_id));
    if ids.len() == features.len() {
        return Vec::new();
    }
    for &index in &ids {
        let kind = BinKind::Categorical { ranks: Vec::new(), pooled_share: 1.0, is_nearly_unique: false };
        cuts[index] = FeatureCuts { kind, count: 0, density: 0.0 };
        context.note(&format!(
            "{} is left out, since nearly all its values are different ids; `{FEATURES}` can name it",
            quoted(&features[index].name)
        ));
    }
    ids
}

/// Tells the user what the job's final settings have that the `given` ones lack, and returns it.
pub(super) fn report(job: &Job<'_>, given: &Settings) -> AutoChoice {
    let settings = job.settings;
    let mut params = settings.params.given_for_model();
    params.retain(|name, _| !given.params.is_given(name) || given.chosen_early.contains(&name.as_str()));
    let has_rule = given.roles.split != SplitRule::Random;
    let folds = match settings.validation {
        Some(Validation::Folds { count, .. }) if has_rule || settings.folds.is_some() => Some(count),
        _ => None,
    };
    let folds = folds.filter(|_| !given.has_folds());
    let holdout = settings.holdout.filter(|_| given.holdout.is_none());
    let is_drawn = holdout.is_some() || folds.is_some();
    let ids = job
        .columns
        .features
        .iter()
        .map(|feature| feature.name.clone())
        .filter(|name| job.left_out.contains(name));
    let dropped = if job.left_out.is_empty() { &[][..] } else { &given.roles.drop };
    let choice = AutoChoice {
        params,
        rounds: Some(settings.rounds).filter(|_| given.options.rounds.is_none()),
        early_stopping: settings.early_stopping.filter(|_| given.early_stopping.is_none()),
        holdout,
        folds,
        stratify: is_drawn && !has_rule && settings.roles.split == SplitRule::Stratified,
        drop: dropped.iter().cloned().chain(ids).collect(),
    };

    let mut words = Vec::from_iter(
        choice.params.iter().map(|(name, value)| PARAMETER.with(format!("{name}={value}")).to_string()),
    );
    words.extend(choice.rounds.map(|rounds| ROUNDS.with(rounds).to_string()));
    words.extend(choice.early_stopping.map(|rounds| EARLY_STOPPING.with(rounds).to_string()));
    words.extend(choice.holdout.map(|share| HOLDOUT.with(share).to_string()));
    words.extend(choice.stratify.then(|| STRATIFY.to_string()));
    words.extend(choice.folds.map(|count| CV.with(count).to_string()));
    if !choice.drop.is_empty() {
        words.push(DROP.with(as_shell_argument(choice.drop.iter().map(String::as_str))).to_string());
    }
    job.context.note(&format!(
        "`{AUTO}` chose these, which give the same model in its place: {}",
        words.join(&format!("{SEPARATOR} "))
    ));
    choice
}
