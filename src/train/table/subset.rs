//! The features of a binned table that one job uses. The others stay in the pages, and no tree may split on them.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::BinnedTable;
use crate::Result;
use crate::base::error::{quoted, suggestion};
use crate::base::option_names::{DROP, FEATURES, INIT, OptionName};
use crate::ingest::columns::nested::outer_names;
use crate::train::Settings;
use crate::train::init::check_monotone;
use crate::train::prepare::no_order;
use crate::train::roles::Roles;
use crate::tree::grow::FeatureConstraints;

impl BinnedTable {
    /// The features that a job with these `roles` leaves out.
    pub(in crate::train) fn left_out(&self, roles: &Roles) -> Result<BTreeSet<String>> {
        let all = self.feature_names();
        let mut left_out = self.features_named(DROP, &roles.drop, &all)?;
        if !roles.features.is_empty() {
            let named = self.features_named(FEATURES, &roles.features, &all)?;
            if let Some(name) = named.intersection(&left_out).next() {
                bail!(Usage, "{} is in both `{FEATURES}` and `{DROP}`; take it out of one", quoted(name));
            }
            left_out = all.iter().filter(|name| !named.contains(*name)).cloned().collect();
        }
        if left_out.len() == all.len() {
            bail!(Usage, "no column is left to be a feature; check `{DROP}`");
        }
        let mut earlier = self.settings.init.iter().flat_map(|model| model.feature_names());
        if let Some(name) = earlier.find(|&name| left_out.contains(name)) {
            bail!(
                Usage,
                "the model to continue has the feature {}; keep it, or leave out `{INIT}`",
                quoted(name)
            );
        }
        Ok(left_out)
    }

    /// The features among `all` that `option` names. A struct or a list stands for the features inside it.
    fn features_named(
        &self,
        option: OptionName,
        names: &[String],
        all: &[String],
    ) -> Result<BTreeSet<String>> {
        let is_feature: HashSet<&String> = all.iter().collect();
        let mut features = BTreeSet::new();
        for name in names {
            let parts = self
                .columns
                .nested_columns
                .iter()
                .filter(|part| outer_names(part).any(|outer| outer == name));
            let found: Vec<&String> = match is_feature.get(name) {
                Some(&feature) => vec![feature],
                None => parts.filter(|part| is_feature.contains(part)).collect(),
            };
            if found.is_empty() && !(option == DROP && self.settings.options.drop.contains(name)) {
                let advice = suggestion(name, all.iter().map(String::as_str));
                bail!(
                    Usage,
                    "`{option}` names {}, which is not a feature of the binned table; {advice}",
                    quoted(name)
                );
            }
            features.extend(found.into_iter().cloned());
        }
        Ok(features)
    }

    /// The features that a job leaves out, and the constraints of the others.
    pub(super) fn subset_of(&self, settings: &Settings) -> Result<(BTreeSet<String>, FeatureConstraints)> {
        let left_out = self.left_out(&settings.roles)?;
        let all = self.feature_names();
        let kept = Vec::from_iter(all.iter().filter(|name| !left_out.contains(*name)).map(String::as_str));
        let positions: HashMap<&str, usize> = kept.iter().copied().zip(0..).collect();
        let features = &self.columns.features;
        let positions = Vec::from_iter(features.iter().map(|feature| positions.get(&*feature.name).copied()));
        let mut constraints = FeatureConstraints::new(&settings.params, &kept)?.renumbered(&positions);
        constraints.sample_among(&settings.params, self.columns.cuts.iter().map(|cuts| cuts.density > 0.0));

        for (feature, &direction) in features.iter().zip(&constraints.directions) {
            if feature.is_categorical() && direction != 0 {
                return Err(no_order(&feature.name));
            }
        }
        check_monotone(&self.columns.earlier_trees, &constraints.directions, features)?;
        Ok((left_out, constraints))
    }
}
