//! Setting parameters from text, and comparing the text that they were given as.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::Params;
use super::table::{PARAMETERS, Parameter};
use crate::base::error::{closest_match, quoted};
use crate::base::option_names::{EARLY_STOPPING, OptionName, ROUNDS};
use crate::loss::metric::Metric;
use crate::{Error, Result};

/// Names that XGBoost's users give as parameters, each with the job option that does the same here.
const REPLACED_BY_OPTION: &[(&[&str], OptionName)] = &[
    (&["n_estimators", "num_round", "num_boost_round", "nrounds", "rounds"], ROUNDS),
    (&["early_stopping_rounds"], EARLY_STOPPING),
];

/// Names that XGBoost's users give as parameters, each with the reason why it is not needed here.
const NOT_NEEDED: &[(&str, &str)] = &[
    ("enable_categorical", "leave it out, since text and dictionary columns are always categorical"),
    ("missing", "leave it out, and write missing values as null or NaN"),
    ("validate_parameters", "leave it out, since parameters are always checked"),
];

/// XGBoost's parameters that are not implemented, each with its default, which is the only value that is accepted.
pub(super) const UNSUPPORTED: &[(&str, &str)] = &[("refresh_leaf", "1")];

/// The result of setting one parameter.
struct Assigned {
    /// The parameter's own name, even if an alias was given.
    name: &'static str,
    /// The value, as text that is the same for equal values.
    value: String,
}

impl Params {
    /// Returns the default parameters.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a parameter by its name or an alias. A list is written with commas.
    pub fn set(&mut self, name: &str, value: impl Display) -> Result<()> {
        self.assign(name, value.to_string().trim())?;
        Ok(())
    }

    /// Sets a parameter as [`Self::set`] does, and returns the parameters for chaining.
    pub fn with(mut self, name: &str, value: impl Display) -> Result<Self> {
        self.set(name, value)?;
        Ok(self)
    }

    /// Sets several parameters at once. Naming one twice with different values is an error, except that
    /// `eval_metric` collects its values.
    pub fn set_all(
        &mut self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>,
    ) -> Result<()> {
        // Each parameter's value so far, with the pair that gave it.
        let mut earlier: BTreeMap<&str, (String, String)> = BTreeMap::new();
        let mut metrics = Vec::new();
        for (name, text) in pairs {
            let (name, text) = (name.as_ref(), text.to_string());
            let assigned = self.assign(name, text.trim())?;
            if assigned.name == "eval_metric" && !self.eval_metric.is_empty() {
                metrics.extend(self.eval_metric.iter().map(Metric::to_string));
                self.assign(name, &metrics.join(","))?;
                continue;
            }
            let pair = format!("{name}={text}");
            if let Some((value, earlier_pair)) = earlier.get(assigned.name)
                && *value != assigned.value
            {
                bail!(Usage, "`{earlier_pair}` and `{pair}` contradict each other; keep one");
            }
            earlier.insert(assigned.name, (assigned.value, pair));
        }
        Ok(())
    }

    /// Gives each of the named parameters its default.
    pub(crate) fn reset(&mut self, names: &[&str]) -> Result<()> {
        self.set_all(names.iter().filter_map(|&name| Some((name, Self::default_of(name)?))))
    }

    /// Whether the parameter has been given, even at its default.
    pub(crate) fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// The parameters that have been given and can change the model, as they were written.
    pub(crate) fn given_for_model(&self) -> BTreeMap<String, String> {
        PARAMETERS
            .iter()
            .filter(|parameter| parameter.changes_model)
            .filter_map(|parameter| Some((parameter.name.into(), self.given.get(parameter.name)?.clone())))
            .collect()
    }

    /// All the parameters that have been given, as they were written.
    pub(crate) fn given_text(&self) -> BTreeMap<String, String> {
        self.given.iter().map(|(&name, text)| (name.into(), text.clone())).collect()
    }

    /// Takes each parameter that `other` has been given. One of its own that then has no effect returns to its default.
    pub(crate) fn override_with(&mut self, other: &Self) -> Result<()> {
        self.set_all(&other.given)?;
        let own = self.given.keys().copied().filter(|name| !other.is_given(name) && self.has_no_effect(name));
        self.reset(&Vec::from_iter(own))
    }

    /// The own name of the parameter that has `name` as its name or as an alias.
    pub(crate) fn name_of(name: &str) -> Result<&'static str> {
        Parameter::find(name).map(|parameter| parameter.name).ok_or_else(|| unknown_parameter(name))
    }

    /// Whether `name` is a parameter that can change the model.
    pub(crate) fn changes_model(name: &str) -> bool {
        Parameter::find(name).is_some_and(|parameter| parameter.changes_model)
    }

    /// Whether `name` is the name or an alias of a parameter.
    #[cfg(any(test, feature = "datafusion"))]
    pub(crate) fn is_known(name: &str) -> bool {
        Parameter::find(name).is_some()
    }

    /// The name, the aliases and the default of every parameter.
    pub(crate) fn all() -> impl Iterator<Item = (&'static str, &'static [&'static str], &'static str)> {
        let unsupported = UNSUPPORTED.iter().map(|&(name, default)| (name, &[][..], default));
        PARAMETERS
            .iter()
            .map(|parameter| (parameter.name, parameter.aliases, parameter.default))
            .chain(unsupported)
    }

    /// The default of a parameter, as a user would write it.
    pub(crate) fn default_of(name: &str) -> Option<&'static str> {
        Parameter::find(name).map(|parameter| parameter.default)
    }

    /// Whether two texts give the setting `name` the same value, as `0.1` and `1e-1` do. `None` stands for the default.
    /// A setting that is not a parameter is compared as text.
    pub(crate) fn is_same_value(name: &str, first: Option<&String>, second: Option<&String>) -> bool {
        let Some(parameter) = Parameter::find(name) else { return first == second };
        let canonical = |text: Option<&String>| {
            let mut params = Self::new();
            (parameter.assign)(&mut params, text.map_or(parameter.default, String::as_str)).ok()?;
            Some((parameter.show)(&params))
        };
        canonical(first).is_some_and(|first| Some(first) == canonical(second))
    }

    fn assign(&mut self, name: &str, text: &str) -> Result<Assigned> {
        if let Some(parameter) = Parameter::find(name) {
            (parameter.assign)(self, text).map_err(|cause| {
                error!(Usage, "parameter `{name}` (default {}): {cause}", parameter.default)
            })?;
            self.given.insert(parameter.name, text.into());
            return Ok(Assigned { name: parameter.name, value: (parameter.show)(self) });
        }
        let Some(&(name, default)) = UNSUPPORTED.iter().find(|(known, _)| *known == name) else {
            return Err(unknown_parameter(name));
        };
        if text.strip_suffix(".0").unwrap_or(text) != default {
            bail!(
                Usage,
                "parameter `{name}` is not supported yet, except at its default of {default}; leave it out"
            );
        }
        Ok(Assigned { name, value: default.into() })
    }
}

/// The refusal of a name that is no parameter, with the best advice that there is.
fn unknown_parameter(name: &str) -> Error {
    if let Some((_, option)) = REPLACED_BY_OPTION.iter().find(|(names, _)| names.contains(&name)) {
        return error!(Usage, "`{name}` is not a parameter here; use `{option}`");
    }
    if let Some((_, advice)) = NOT_NEEDED.iter().find(|(known, _)| *known == name) {
        return error!(Usage, "`{name}` is not a parameter here; {advice}");
    }
    let names = PARAMETERS.iter().flat_map(|known| known.aliases.iter().copied().chain([known.name]));
    match closest_match(name, names.chain(UNSUPPORTED.iter().map(|&(known, _)| known))) {
        Some(meant) => error!(Usage, "unknown parameter {}; did you mean `{meant}`?", quoted(name)),
        None => error!(Usage, "unknown parameter {}; docs/parameters.md lists them all", quoted(name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_and_spellings_give_the_same_parameters() {
        let mut params = Params::new();
        params
            .set_all([("eta", "0.10"), ("learning_rate", "1e-1"), ("max_depth", "6.0"), ("n_jobs", "3")])
            .unwrap();
        params.set_all([("eval_metric", "auc"), ("eval_metric", "[\"error@0.7\", \"rmse\"]")]).unwrap();
        let given = params.given_for_model();
        let differing = given.iter().filter(|(name, text)| !Params::is_same_value(name, Some(text), None));
        assert_eq!(differing.map(|(name, _)| name).collect::<Vec<_>>(), ["eval_metric", "learning_rate"]);
        assert_eq!(
            params.eval_metric.iter().map(Metric::to_string).collect::<Vec<_>>(),
            ["auc", "error@0.7", "rmse"]
        );
    }
}
