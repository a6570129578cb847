//! Metrics: their names, which objectives they suit, and the sums from which their values follow.
//!
//! # Adding a metric
//!
//! 1. Add a variant to [`Metric`] and its arm to `Metric::definition`, both in `definitions.rs`.
//! 2. If the metric is a mean over rows, write its loss in `rowwise.rs`. [`rowwise::absolute_error`] is the shortest
//!    example. If it follows from several sums, write it in `ratios.rs`.
//!
//! A CUDA card sums such losses itself, so it also needs a case in `kernels/cuda/metric.cu`. The compiler asks for the
//! line of `backend/cuda/rows.rs` that selects it.

mod accumulator;
mod curve;
mod definitions;
mod list;
mod ratios;
mod rowwise;

use std::fmt;
use std::str::FromStr;

use strum::IntoEnumIterator;

pub(crate) use self::accumulator::{MetricAccumulator, complete};
#[cfg(any(feature = "cuda", feature = "datafusion"))]
pub(crate) use self::curve::{ClassWeights, Curves};
use self::definitions::Aggregation;
pub(crate) use self::definitions::Metric;
pub(crate) use self::list::{ListKind, ListMetric};
#[cfg(feature = "cuda")]
pub(crate) use self::ratios::CALIBRATION_BINS;
use crate::Result;
use crate::base::error::{quoted, suggestion};
use crate::base::named::Named;
use crate::base::option_names::GROUP;
use crate::loss::objective::{Objective, ObjectiveOptions};

/// Examples of the names that take a parameter, and the names of the ranking metrics, for help and suggestions.
const EXAMPLE_NAMES: [&str; 13] = [
    "error@0.7",
    "calibration-error@20",
    "tweedie-nloglik@1.5",
    "tweedie-deviance@1.5",
    "ams@0.15",
    "ndcg",
    "ndcg@10",
    "ndcg@10-",
    "map",
    "map@10",
    "map@10-",
    "pre",
    "pre@10",
];

impl Metric {
    /// The name of every metric, with an example value for each parameter.
    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        Self::iter().map(|metric| metric.definition().name).chain(EXAMPLE_NAMES)
    }

    pub fn higher_is_better(self) -> bool {
        self.definition().higher_is_better
    }

    /// Whether the objective's `parameter` changes what the metric measures. `is_default` says that the objective chose it.
    pub fn depends_on(self, parameter: &str, is_default: bool) -> bool {
        match self {
            Self::PseudoHuber => parameter == "huber_slope",
            Self::Aft => parameter.starts_with("aft_"),
            Self::Tweedie(_) => is_default && parameter == "tweedie_variance_power",
            Self::List(_) => {
                parameter == "ndcg_exp_gain"
                    || (is_default && parameter.starts_with("lambdarank_") && parameter.contains("pair"))
            }
            _ => false,
        }
    }

    pub fn needs_binary_labels(self) -> bool {
        self.definition().needs_binary_labels
    }

    /// Whether the metric is measured on whole pages, by [`MetricAccumulator::add_page`].
    pub fn is_by_page(self) -> bool {
        matches!(self.definition().aggregation, Aggregation::ByPage)
    }

    /// Whether the metric follows from the ranking of all the rows, as `auc` does.
    pub fn is_curve(self) -> bool {
        matches!(self.definition().aggregation, Aggregation::Curve(_))
    }

    /// The number of sums over the rows that an accumulator keeps for the metric.
    pub fn sum_count(self, outputs: usize) -> usize {
        let definition = self.definition();
        match definition.aggregation {
            Aggregation::Ratio(ratio) => (ratio.sum_count)(outputs, definition.parameter),
            _ => 1,
        }
    }

    /// The metrics to measure: those in `requested`, each once, or else the objective's default. Refuses a metric that
    /// does not suit the objective.
    pub fn choose(
        requested: &[Self],
        objective: Objective,
        options: &ObjectiveOptions,
        has_groups: bool,
    ) -> Result<Vec<Self>> {
        let default = objective.default_metric(options);
        let requested = if requested.is_empty() { &[default] } else { requested };
        let within_groups = |kind| Self::List(ListMetric { kind, top: None, irrelevant_scores_zero: false });
        let mut chosen = Vec::new();
        for &metric in requested {
            let metric = match metric {
                Self::Auc if has_groups && objective.ranks() => within_groups(ListKind::Auc),
                Self::AucPr if has_groups && objective.ranks() => within_groups(ListKind::AucPr),
                Self::List(_) if !has_groups => bail!(
                    Usage,
                    "the metric `{metric}` is a mean over groups; name their column with `{GROUP}`"
                ),
                other => other,
            };
            if !(metric.definition().suits)(objective) {
                let objective = objective.name();
                bail!(
                    Usage,
                    "the metric `{metric}` does not suit the objective `{objective}`; try `{default}`"
                );
            }
            if !chosen.contains(&metric) {
                chosen.push(metric);
            }
        }
        Ok(chosen)
    }

    /// Parses a name of the form `name@number`.
    fn parse_with_parameter(text: &str) -> Option<Self> {
        let (name, parameter) = text.split_once('@')?;
        let parameter: f32 = parameter.parse().ok()?;
        match name {
            "error" if parameter.is_finite() => Some(Self::Error(Some(parameter))),
            "tweedie-nloglik" if (1.0..2.0).contains(&parameter) => Some(Self::Tweedie(parameter)),
            "tweedie-deviance" if (1.0..2.0).contains(&parameter) => Some(Self::TweedieDeviance(parameter)),
            "calibration-error"
                if (1.0..=ratios::MAX_CALIBRATION_BINS).contains(&parameter) && parameter.fract() == 0.0 =>
            {
                Some(Self::CalibrationError(Some(parameter)))
            }
            "ams" if (0.0..=1.0).contains(&parameter) => Some(Self::Ams(parameter)),
            _ => None,
        }
    }
}

impl FromStr for Metric {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::iter()
            .find(|metric| metric.definition().name == text)
            .or_else(|| Self::parse_with_parameter(text))
            .or_else(|| ListMetric::parse(text).map(Self::List))
            .ok_or_else(|| {
                let remedy = match text.split_once('@') {
                    Some(("tweedie-deviance" | "tweedie-nloglik", _)) => {
                        "give a power from 1 to below 2".into()
                    }
                    Some(("calibration-error", _)) => {
                        format!("give from 1 to {} bins", ratios::MAX_CALIBRATION_BINS)
                    }
                    _ => suggestion(text, Self::names()),
                };
                format!("{} is not a supported metric; {remedy}", quoted(text))
            })
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let definition = self.definition();
        match (self, definition.parameter) {
            (Self::List(list), _) => list.fmt(f),
            (_, Some(parameter)) => write!(f, "{}@{parameter}", definition.name),
            (_, None) => f.write_str(definition.name),
        }
    }
}

/// The value of a metric.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MetricValue {
    pub value: f64,
    /// How far the value can be from the true one. The bound is 0 for an exact metric.
    pub error_bound: f64,
}

impl MetricValue {
    /// A larger error bound than this draws a warning.
    const MAX_QUIET_ERROR: f64 = 0.002;

    const fn exact(value: f64) -> Self {
        Self { value, error_bound: 0.0 }
    }

    /// A warning for the user, if the value is not finite or may be far from the true one.
    pub fn warning(self, metric: Metric, name: &str) -> Option<String> {
        let name = quoted(name);
        if !self.value.is_finite() {
            let value = if self.value.is_nan() { "NaN" } else { "infinite" };
            return Some(match metric.definition().why_not_finite {
                Some(cause) => format!("{name} is {value}, because {cause}"),
                None => format!("{name} is {value}"),
            });
        }
        let bound = self.error_bound;
        (bound > Self::MAX_QUIET_ERROR)
            .then(|| format!("{name} could be off by up to {bound:.4}, because many scores are nearly equal"))
    }
}
