//! A model's recipe: the parameters that its file records, and that a later job inherits.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::table::PARAMETERS;
use super::{FeatureRef, Params};
use crate::loss::objective::Objective;
use crate::{Error, Result};

/// The parameters that a recipe leaves out. They say what to report, what the model's file already shows, or what
/// one job is to do.
const NOT_RECORDED: [&str; 6] =
    ["eval_metric", "disable_default_eval_metric", "num_class", "process_type", "updater", "learning_rates"];

/// The parameters that make DART drop trees. A job that refreshes a model inherits them, and must turn them off.
pub(crate) const DART_PARAMETERS: &[&str] =
    &["rate_drop", "one_drop", "skip_drop", "sample_type", "normalize_type"];

impl Params {
    /// Returns the objective, and the other parameters that shape a model and are not at their defaults. Equal
    /// parameters give equal text however they were written, and a feature is referred to by its name.
    pub(crate) fn recipe(&self, objective: Objective, features: &[&str]) -> BTreeMap<String, String> {
        let mut canonical = self.clone();
        canonical.objective = Some(objective);
        canonical.monotone_constraints = self.monotone_constraints.by_name(features, 0);
        canonical.feature_weights = self.feature_weights.by_name(features, 1.0);
        for group in &mut canonical.interaction_constraints {
            *group = group.iter().map(|member| member.by_name(features)).collect();
            group.sort();
            group.dedup();
        }
        canonical.interaction_constraints.sort();
        let default_step = Self { objective: Some(objective), ..Self::new() }.effective_max_delta_step();
        if canonical.effective_max_delta_step() == default_step {
            canonical.max_delta_step = None;
        }
        let defaults = Self::new();
        PARAMETERS
            .iter()
            .filter(|parameter| parameter.changes_model && !NOT_RECORDED.contains(&parameter.name))
            .filter(|parameter| (parameter.show)(&canonical) != (parameter.show)(&defaults))
            .map(|parameter| (parameter.name.into(), (parameter.show)(&canonical)))
            .collect()
    }

    /// Parses the parameters that a model records.
    pub(crate) fn from_recipe(recipe: &BTreeMap<String, String>) -> Result<Self> {
        let mut params = Self::new();
        params.set_all(recipe).map_err(unusable_recipe)?;
        Ok(params)
    }

    /// Renames the features in the constraints and feature weights. `new_names` maps each old name to its new one.
    pub(crate) fn with_renamed_features(mut self, new_names: &HashMap<&str, &str>) -> Self {
        let rename = |name: &str| new_names.get(name).copied().unwrap_or(name).to_owned();
        self.monotone_constraints.rename(rename);
        self.feature_weights.rename(rename);
        for member in self.interaction_constraints.iter_mut().flatten() {
            if let FeatureRef::Name(name) = member {
                *name = rename(name);
            }
        }
        self
    }

    /// Removes the constraints and weights of the features for which `is_kept` is false.
    pub(crate) fn for_features(mut self, is_kept: impl Fn(&str) -> bool) -> Self {
        self.monotone_constraints.retain(&is_kept);
        self.feature_weights.retain(&is_kept);
        for group in &mut self.interaction_constraints {
            group.retain(|member| !matches!(member, FeatureRef::Name(name) if !is_kept(name)));
        }
        self
    }

    /// Whether a constraint or a feature weight names this feature.
    pub(crate) fn names_feature(&self, name: &str) -> bool {
        let is_named = |member: &FeatureRef| matches!(member, FeatureRef::Name(other) if other == name);
        self.monotone_constraints.has_name(name)
            || self.feature_weights.has_name(name)
            || self.interaction_constraints.iter().flatten().any(is_named)
    }

    /// Whether a constraint or a feature weight refers to a feature by its position.
    pub(crate) fn has_positions(&self) -> bool {
        self.monotone_constraints.has_positions()
            || self.feature_weights.has_positions()
            || self.interaction_constraints.iter().flatten().any(|it| matches!(it, FeatureRef::Position(_)))
    }

    /// Takes from `recipe` each parameter that has not been given, unless it would have no effect beside the others.
    pub(crate) fn inherit(&mut self, recipe: &BTreeMap<String, String>) -> Result<()> {
        let inherited: Vec<_> = recipe.iter().filter(|(name, _)| !self.is_given(name)).collect();
        self.set_all(inherited.iter().copied()).map_err(unusable_recipe)?;
        for (name, _) in inherited {
            if self.has_no_effect(name) {
                self.reset(&[name])?;
            }
        }
        Ok(())
    }
}

fn unusable_recipe(error: Error) -> Error {
    error!(
        Model,
        "the model's recipe cannot be used, perhaps because a newer arrowwood wrote it: {}",
        error.message()
    )
}
