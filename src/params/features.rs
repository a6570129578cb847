//! Parameters that refer to features, by position or by name.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::domain::{Domain, List, not_allowed};
use crate::Result;
use crate::base::error::{quoted, suggestion};

/// A feature, as a parameter refers to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum FeatureRef {
    Position(usize),
    Name(String),
}

impl FeatureRef {
    /// Replaces a position by the name that `features` has there, if it has one.
    pub(super) fn by_name(&self, features: &[&str]) -> Self {
        match self {
            Self::Position(position) if *position < features.len() => Self::Name(features[*position].into()),
            other => other.clone(),
        }
    }

    /// The feature's position among `features`. If it is not there, the error names the `parameter` that referred to it.
    pub fn position(&self, parameter: &str, features: &[&str]) -> Result<usize> {
        match self {
            Self::Position(position) if *position < features.len() => Ok(*position),
            Self::Position(position) => {
                bail!(
                    Usage,
                    "`{parameter}` has feature {position}, but there are only {}, counted from 0; use names",
                    features.len()
                )
            }
            Self::Name(name) => features.iter().position(|feature| feature == name).ok_or_else(|| {
                error!(
                    Usage,
                    "`{parameter}` names {}, which is not a feature; {}",
                    quoted(name),
                    suggestion(name, features.iter().copied())
                )
            }),
        }
    }
}

/// A value for each of some features. An empty list in order means that the parameter is not set.
#[derive(Clone, Debug)]
pub(crate) enum PerFeature<T> {
    InOrder(Vec<T>),
    ByName(BTreeMap<String, T>),
}

impl<T: Copy + PartialEq> PerFeature<T> {
    pub(super) fn has_name(&self, name: &str) -> bool {
        matches!(self, Self::ByName(values) if values.contains_key(name))
    }

    pub(super) fn has_positions(&self) -> bool {
        matches!(self, Self::InOrder(values) if !values.is_empty())
    }

    /// Returns the values that are not `default`, keyed by the names in `features`.
    pub(super) fn by_name(&self, features: &[&str], default: T) -> Self {
        let mut values = match self {
            Self::InOrder(values) => {
                features.iter().map(|&name| name.into()).zip(values.iter().copied()).collect()
            }
            Self::ByName(values) => values.clone(),
        };
        values.retain(|_, value| *value != default);
        if values.is_empty() { Self::InOrder(Vec::new()) } else { Self::ByName(values) }
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        if let Self::ByName(values) = self {
            values.retain(|name, _| is_kept(name));
        }
    }

    pub(super) fn rename(&mut self, rename: impl Fn(&str) -> String) {
        if let Self::ByName(values) = self {
            *values = values.iter().map(|(name, &value)| (rename(name), value)).collect();
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::InOrder(values) if values.is_empty())
    }

    /// Returns a value for every one of `features`, with `default` where none is given. A list in order must have an
    /// entry for each feature, unless it `may_be_short`.
    pub fn resolve(
        &self,
        parameter: &str,
        features: &[&str],
        default: T,
        may_be_short: bool,
    ) -> Result<Vec<T>> {
        let mut values = vec![default; features.len()];
        match self {
            Self::InOrder(given)
                if given.is_empty()
                    || given.len() == values.len()
                    || (may_be_short && given.len() < values.len()) =>
            {
                values[..given.len()].copy_from_slice(given);
            }
            Self::InOrder(given) => {
                bail!(
                    Usage,
                    "`{parameter}` has {} entries for {} features; give one for each, or write them as NAME:VALUE",
                    given.len(),
                    values.len()
                )
            }
            Self::ByName(given) => {
                let positions: HashMap<&str, usize> = features.iter().copied().zip(0..).collect();
                for (name, &value) in given {
                    let position = match positions.get(name.as_str()) {
                        Some(&position) => position,
                        // The search fails too, and gives the refusal with a suggestion.
                        None => FeatureRef::Name(name.clone()).position(parameter, features)?,
                    };
                    values[position] = value;
                }
            }
        }
        Ok(values)
    }
}

/// A value of the domain `D` for each feature: a list in order, pairs of `NAME:VALUE`, or a JSON object.
pub(super) struct EachFeature<D>(pub D);

impl<D: Domain + Clone> Domain for EachFeature<D> {
    type Value = PerFeature<D::Value>;

    fn show(&self, value: &Self::Value) -> String {
        match value {
            PerFeature::InOrder(values) => List(self.0.clone()).show(values),
            PerFeature::ByName(values) => {
                let member = |(name, value): (&String, _)| {
                    format!("{}:{}", serde_json::Value::from(name.as_str()), self.0.show(value))
                };
                format!("{{{}}}", Vec::from_iter(values.iter().map(member)).join(","))
            }
        }
    }

    fn parse(&self, text: &str) -> Result<Self::Value, String> {
        if ["none", "()", "[]", "{}"].contains(&text) {
            return Ok(PerFeature::InOrder(Vec::new()));
        }
        if !text.contains(':') {
            return List(self.0.clone()).parse(text).map(PerFeature::InOrder);
        }
        let mut values = BTreeMap::new();
        for (name, value) in named_values(text).ok_or_else(|| not_allowed(self, text))? {
            if values.insert(name.clone(), self.0.parse(&value)?).is_some() {
                return Err(format!("{} is named twice; keep one", quoted(&name)));
            }
        }
        Ok(PerFeature::ByName(values))
    }

    fn describe(&self) -> String {
        format!("for each feature {}: as a list, as `NAME:VALUE,...`, or as a JSON object", self.0.describe())
    }
}

/// Splits a JSON object of numbers, or `NAME:VALUE,...`, into its names and values.
fn named_values(text: &str) -> Option<Vec<(String, String)>> {
    if text.starts_with('{') {
        let object: BTreeMap<String, serde_json::Number> = serde_json::from_str(text).ok()?;
        return Some(object.into_iter().map(|(name, value)| (name, value.to_string())).collect());
    }
    let mut pairs = Vec::new();
    for pair in text.split(',') {
        // A feature's name may itself hold a colon.
        let (name, value) = pair.rsplit_once(':')?;
        pairs.push((name.trim().into(), value.trim().into()));
    }
    Some(pairs)
}

/// Groups of features, as JSON lists of names or positions.
pub(super) struct FeatureGroups;

impl Domain for FeatureGroups {
    type Value = Vec<Vec<FeatureRef>>;

    fn show(&self, groups: &Self::Value) -> String {
        if groups.is_empty() { "none".into() } else { serde_json::json!(groups).to_string() }
    }

    fn parse(&self, text: &str) -> Result<Self::Value, String> {
        serde_json::from_str(if text == "none" { "[]" } else { text }).map_err(|_| not_allowed(self, text))
    }

    fn describe(&self) -> String {
        "JSON lists of names or positions, such as `[[\"a\", \"b\"], [2, 3]]`".into()
    }
}
