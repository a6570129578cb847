//! The search space: the values that trials may give each parameter, and the features that they may leave out.

use std::collections::{BTreeMap, BTreeSet};

use arrowwood_kernels::math::{exp, ln};

use crate::base::error::quoted;
use crate::base::option_names::{DROP, SPACE};
use crate::params::options::NamedList;
use crate::stages::sketch::BinKind;
use crate::train::roles::Roles;
use crate::train::table::FIXED_PARAMETERS;
use crate::train::{BinnedTable, Settings, sampled};
use crate::{Params, Result};

/// A value from a range of real numbers has this many significant digits, so that it is easy to type again.
const DIGITS: usize = 3;

/// One parameter of the space. A *position* from 0 to 1 stands for each of its values.
#[derive(Clone, Debug)]
pub(super) struct Dimension {
    pub name: &'static str,
    pub values: Values,
    /// The value of the first trial.
    pub start: String,
}

#[derive(Clone, Debug)]
pub(super) enum Values {
    Range { low: f64, high: f64, is_log: bool, is_whole: bool },
    Choices(Vec<String>),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Space {
    pub dimensions: Vec<Dimension>,
    /// The features that trials may leave out, in the order in which they try that.
    pub optional: Vec<String>,
}

impl Dimension {
    /// Reads `LOW:HIGH`, `LOW:HIGH:log`, or a list of values.
    fn parse(NamedList { name, members }: &NamedList) -> Result<Self> {
        let refuse = |cause: &str| error!(Usage, "{} in `{SPACE}` {cause}", quoted(name));
        let name = Params::name_of(name)?;
        if FIXED_PARAMETERS.contains(&name) || name == "eval_metric" {
            return Err(refuse(
                "is the same in all the trials, which share their pages and metric; give it as a parameter",
            ));
        }
        if !Params::changes_model(name) {
            return Err(refuse("does not change the model; take it out"));
        }
        let is_allowed = |value: &dyn std::fmt::Display| Params::new().set(name, value);
        let parts = Vec::from_iter(members.iter().flat_map(|member| member.split(':')).map(str::trim));
        let values = match (&members[..], &parts[..]) {
            ([], _) => {
                return Err(refuse("has no values; give a range such as 3:10, or a list such as 4,6,8"));
            }
            ([_], [low, high, scale @ ..])
                if let (Ok(low), Ok(high)) = (low.parse::<f64>(), high.parse::<f64>()) =>
            {
                is_allowed(&low).and(is_allowed(&high))?;
                let is_log = scale == ["log"];
                if !(low < high && high.is_finite()) || !(is_log || scale.is_empty()) {
                    return Err(refuse("is no range; write LOW:HIGH, or LOW:HIGH:log"));
                }
                if is_log && low <= 0.0 {
                    return Err(refuse("is on a log scale, so it must start above 0"));
                }
                let is_whole = is_allowed(&(low + (high - low).min(1.0) / 2.0)).is_err();
                Values::Range { low, high, is_log, is_whole }
            }
            _ => {
                members.iter().try_for_each(|member| is_allowed(member))?;
                Values::Choices(members.clone())
            }
        };
        let mut dimension = Self { name, values, start: String::new() };
        let default = Params::default_of(name).unwrap_or_default();
        dimension.start = dimension.value_at(dimension.position_of(default).unwrap_or(0.5));
        Ok(dimension)
    }

    pub fn value_at(&self, position: f64) -> String {
        let position = position.clamp(0.0, 1.0);
        match self.values {
            Values::Choices(ref choices) => {
                choices[((position * choices.len() as f64) as usize).min(choices.len() - 1)].clone()
            }
            Values::Range { low, high, is_log, is_whole } => {
                let [first, last] = self.scaled_ends();
                let scaled = first + position * (last - first);
                let value = if is_log { exp(scaled) } else { scaled };
                // A narrow range needs more digits, or it would have only a few values.
                let digits = DIGITS + ((high.abs() / (high - low)) as u32).max(1).ilog10() as usize;
                let rounded = if is_whole {
                    value.round()
                } else {
                    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
                };
                rounded.clamp(low, high).to_string()
            }
        }
    }

    /// The position of a value, or of the nearest one in a range.
    pub fn position_of(&self, value: &str) -> Option<f64> {
        match self.values {
            Values::Choices(ref choices) => {
                let is_same =
                    |choice: &String| Params::is_same_value(self.name, Some(choice), Some(&value.into()));
                Some((choices.iter().position(is_same)? as f64 + 0.5) / choices.len() as f64)
            }
            Values::Range { low, high, is_log, .. } => {
                let value = value.parse::<f64>().ok()?.clamp(low, high);
                let [first, last] = self.scaled_ends();
                Some(((if is_log { ln(value) } else { value }) - first) / (last - first))
            }
        }
    }

    /// The ends of a range on its scale. Those of whole numbers are widened, so that each number is equally likely.
    fn scaled_ends(&self) -> [f64; 2] {
        let Values::Range { low, high, is_log, is_whole } = self.values else { return [0.0, 1.0] };
        let margin = if is_whole { 0.5 } else { 0.0 };
        [low - margin, high + margin].map(|end| if is_log { ln(end) } else { end })
    }
}

impl Space {
    /// Reads the parameters of the space that the caller has `given`. None may also be among the `fixed` ones.
    pub fn parse_dimensions(given: &[NamedList], fixed: &Params) -> Result<Vec<Dimension>> {
        let mut names = BTreeSet::new();
        let mut dimensions = Vec::new();
        for list in given {
            let dimension = (list.name != DROP.0).then(|| Dimension::parse(list)).transpose()?;
            let name = dimension.as_ref().map_or(DROP.0, |dimension| dimension.name);
            if !names.insert(name) {
                bail!(Usage, "`{name}` is in `{SPACE}` twice; keep one");
            }
            if fixed.is_given(name) {
                bail!(Usage, "`{name}` is both given as a parameter and in `{SPACE}`; keep one");
            }
            dimensions.extend(dimension);
        }
        Ok(dimensions)
    }

    /// Each end of a range and each choice, with each one of any other dimension. A trial that would be refused has two such values.
    pub fn corners(&self) -> Vec<BTreeMap<String, String>> {
        /// A longer list is of numbers, whose later members are like its first.
        const MAX_CHOICES: usize = 8;
        let mut ends = Vec::new();
        for dimension in &self.dimensions {
            let values = match &dimension.values {
                Values::Choices(choices) => choices.iter().take(MAX_CHOICES).cloned().collect(),
                Values::Range { .. } => vec![dimension.value_at(0.0), dimension.value_at(1.0)],
            };
            ends.extend(values.into_iter().map(|value| (dimension.name.to_owned(), value)));
        }
        let starts = || self.dimensions.iter().map(|it| (it.name.to_owned(), it.start.clone()));
        let pairs = ends
            .iter()
            .enumerate()
            .flat_map(|(index, one)| ends[index..].iter().map(move |other| [one, other]));
        pairs.map(|pair| starts().chain(pair.map(Clone::clone)).collect()).collect()
    }

    /// The space that the caller has `given`, or else the default one, for trials that start from `settings`.
    pub fn new(given: &[NamedList], table: &BinnedTable, settings: &Settings) -> Result<Self> {
        if given.is_empty() {
            let optional = optional_features(table, settings, &[])?;
            return Ok(Self { dimensions: default_dimensions(table, settings)?, optional });
        }
        let optional = match given.iter().find(|list| list.name == DROP.0) {
            Some(list) => optional_features(table, settings, &list.members)?,
            None => Vec::new(),
        };
        Ok(Self { dimensions: Self::parse_dimensions(given, &Params::new())?, optional })
    }
}

/// The dimensions of the default space, less the parameters that the caller has given. `docs/tuning.md` lists them.
fn default_dimensions(
    table: &BinnedTable,
    Settings { params, roles, .. }: &Settings,
) -> Result<Vec<Dimension>> {
    let may_sample = sampled::is_possible(params) && !params.is_given("tree_method") && roles.group.is_none();
    let samples = params.samples() || (may_sample && table.rows() >= sampled::WORTHWHILE_ROWS);
    let has_sets = table.columns.cuts.iter().any(|cuts| {
        matches!(cuts.kind, BinKind::Categorical { .. }) && cuts.count >= params.max_cat_to_onehot
    });
    // Each row is a parameter, its values, its first value, and whether it applies.
    let rows = [
        ("tree_method", "sampled", "sampled", samples),
        ("learning_rate", "0.1", "0.1", true),
        ("max_depth", "3:10", "6", !params.is_given("max_leaves")),
        ("min_child_weight", "0.1:100:log", "1", true),
        ("reg_lambda", "0.1:100:log", "1", true),
        ("subsample", "0.5:1", "0.8", !samples),
        ("colsample_bynode", "0.2:1", "0.6", table.columns.features.len() > 1),
        ("cat_smooth", "2:200:log", "20", has_sets),
        ("cat_penalty", "0.5:64:log", "2", has_sets),
    ];
    let open = rows.into_iter().filter(|&(name, .., applies)| applies && !params.is_given(name));
    open.map(|(name, values, start, _)| {
        Ok(Dimension { start: start.into(), ..Dimension::parse(&NamedList::new(name, [values]))? })
    })
    .collect()
}

/// The `named` features, or if there are none, all that nothing else depends on.
///
/// Those with the most bins come first, since trees learn noise from ids and from times most easily.
fn optional_features(table: &BinnedTable, settings: &Settings, named: &[String]) -> Result<Vec<String>> {
    let left_out = table.left_out(&settings.roles)?;
    let is_needed = |name: &str| {
        settings.params.has_positions()
            || settings.params.names_feature(name)
            || settings.init.as_deref().is_some_and(|model| model.feature_names().any(|other| other == name))
    };
    let mut wanted = BTreeSet::new();
    for name in named {
        wanted.extend(table.left_out(&Roles { drop: vec![name.clone()], ..Roles::default() })?);
    }
    if let Some(name) = wanted.iter().find(|name| is_needed(name)) {
        bail!(
            Usage,
            "trials cannot leave out {}, since a constraint or a feature weight refers to it; take it out of `{SPACE}`",
            quoted(name)
        );
    }
    let mut features =
        Vec::from_iter(table.columns.features.iter().zip(&table.columns.cuts).filter(|(feature, cuts)| {
            let name = &feature.name;
            cuts.total_bins() > 1
                && !left_out.contains(name)
                && !is_needed(name)
                && (named.is_empty() || wanted.contains(name))
        }));
    features.sort_by_key(|(feature, cuts)| std::cmp::Reverse((cuts.count, feature.is_categorical())));
    Ok(features.into_iter().map(|(feature, _)| feature.name.clone()).collect())
}
