//! Parameters that speak of features, by position or by name.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::value::{Domain, List};
use crate::Result;
use crate::error::{quoted, suggestion};

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub(crate) enum FeatureRef {
    Position(usize),
    Name(String),
}

impl FeatureRef {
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

/// A value for each of some features.
#[derive(Clone, Debug)]
pub(crate) enum PerFeature<T> {
    InOrder(Vec<T>),
    ByName(BTreeMap<String, T>),
}

impl<T: Copy> PerFeature<T> {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::InOrder(none) if none.is_empty())
    }

    /// A value for every feature. A list in order may be `short` of some.
    pub fn resolve(&self, parameter: &str, features: &[&str], default: T, short: bool) -> Result<Vec<T>> {
        let mut values = vec![default; features.len()];
        match self {
            Self::InOrder(given)
                if given.is_empty()
                    || given.len() == values.len()
                    || (short && given.len() < values.len()) =>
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
                for (name, &value) in given {
                    values[FeatureRef::Name(name.clone()).position(parameter, features)?] = value;
                }
            }
        }
        Ok(values)
    }
}

pub(super) struct EachFeature<D>(pub D);

impl<D: Domain + Clone> Domain for EachFeature<D> {
    type Value = PerFeature<D::Value>;

    fn parse(&self, text: &str) -> Result<Self::Value, String> {
        if ["none", "()", "[]", "{}"].contains(&text) {
            return Ok(PerFeature::InOrder(Vec::new()));
        }
        if !text.contains(':') {
            return List(self.0.clone()).parse(text).map(PerFeature::InOrder);
        }
        let pairs: Option<Vec<(String, String)>> = if text.starts_with('{') {
            let object = serde_json::from_str::<BTreeMap<String, serde_json::Number>>(text).ok();
            object.map(|object| object.into_iter().map(|(name, value)| (name, value.to_string())).collect())
        } else {
            text.split(',')
                .map(|pair| {
                    pair.rsplit_once(':').map(|(name, value)| (name.trim().into(), value.trim().into()))
                })
                .collect()
        };
        let mut values = BTreeMap::new();
        for (name, value) in
            pairs.ok_or_else(|| format!("{} is not allowed; give {}", quoted(text), self.describe()))?
        {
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

pub(super) struct FeatureGroups;

impl Domain for FeatureGroups {
    type Value = Vec<Vec<FeatureRef>>;

    fn parse(&self, text: &str) -> Result<Self::Value, String> {
        serde_json::from_str(if text == "none" { "[]" } else { text })
            .map_err(|_| format!("{} is not allowed; give {}", quoted(text), self.describe()))
    }

    fn describe(&self) -> String {
        "JSON lists of names or positions, such as `[[\"a\", \"b\"], [2, 3]]`".into()
    }
}
