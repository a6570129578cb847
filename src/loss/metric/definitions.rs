//! The table of metrics. Each arm of [`Metric::definition`] declares all the facts about one metric.

use super::curve::{self, Curves};
use super::ratios::{self, Ratio};
use super::rowwise::{self, AddLosses};
use super::{ListKind, ListMetric, MetricValue};
use crate::loss::objective::Objective;

/// A metric. Iterating over the enum gives the metrics whose names need no parameter.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumIter)]
pub(crate) enum Metric {
    Rmse,
    Rmsle,
    Mae,
    Mape,
    Wape,
    RSquared,
    PseudoHuber,
    Poisson,
    PoissonDeviance,
    Gamma,
    GammaDeviance,
    /// The Tweedie loss at this variance power.
    #[strum(disabled)]
    Tweedie(f32),
    #[strum(disabled)]
    TweedieDeviance(f32),
    Quantile,
    Coverage,
    Expectile,
    LogLoss,
    Brier,
    /// The calibration error in this many bins, if the name gave a number.
    CalibrationError(Option<f32>),
    /// The error rate at this threshold, or at 0.5 if the name gave none.
    Error(Option<f32>),
    MultiLogLoss,
    MultiError,
    Aft,
    IntervalAccuracy,
    Cox,
    Auc,
    AucPr,
    /// The approximate median significance of this share of the rows. A share of 0 asks for the best share.
    #[strum(disabled)]
    Ams(f32),
    #[strum(disabled)]
    List(ListMetric),
    /// A custom metric: its index among the job's custom metrics, and whether higher is better.
    #[strum(disabled)]
    Custom(usize, bool),
}

/// The facts about one metric.
#[derive(Clone, Copy)]
pub(super) struct Definition {
    /// XGBoost's name for the metric, up to any `@`.
    pub name: &'static str,
    /// The number after the `@`.
    pub parameter: Option<f32>,
    pub aggregation: Aggregation,
    pub higher_is_better: bool,
    /// Whether labels must lie between 0 and 1.
    pub needs_binary_labels: bool,
    /// Whether the metric can measure the predictions of an objective.
    pub suits: fn(Objective) -> bool,
    /// The likely reason for a value that is NaN or infinite.
    pub why_not_finite: Option<&'static str>,
}

/// How the rows combine into a metric's value.
#[derive(Clone, Copy)]
pub(super) enum Aggregation {
    /// The weighted mean of a loss for each row.
    Mean(AddLosses),
    /// The square root of such a mean.
    RootMean(AddLosses),
    /// A function of several sums over the rows.
    Ratio(Ratio),
    /// A function of the scores' distribution in each class. It also takes whether the objective is multiclass, and the
    /// metric's parameter.
    Curve(fn(&Curves, bool, Option<f32>) -> MetricValue),
    /// The weighted mean of values that need a whole page, such as a score for each group.
    ByPage,
    /// Cox's loss, which takes its own pass over the sorted pages.
    RiskSets,
}

impl Definition {
    /// A metric for which lower is better, and which compares each prediction with one label.
    fn new(name: &'static str, aggregation: Aggregation) -> Self {
        Self {
            name,
            parameter: None,
            aggregation,
            higher_is_better: false,
            needs_binary_labels: false,
            suits: has_label_per_prediction,
            why_not_finite: Some("it needs labels and predictions in its range"),
        }
    }

    fn mean(name: &'static str, losses: AddLosses) -> Self {
        Self::new(name, Aggregation::Mean(losses))
    }

    fn curve(name: &'static str, value: fn(&Curves, bool, Option<f32>) -> MetricValue) -> Self {
        Self {
            higher_is_better: true,
            needs_binary_labels: true,
            why_not_finite: Some("it needs rows of every class"),
            ..Self::new(name, Aggregation::Curve(value))
        }
    }

    fn only_for(self, suits: fn(Objective) -> bool) -> Self {
        Self { suits, ..self }
    }
}

fn has_label_per_prediction(objective: Objective) -> bool {
    !objective.has_interval_labels() && !objective.is_multiclass()
}

fn has_probabilities(objective: Objective) -> bool {
    objective.is_logistic() || objective.is_multiclass()
}

fn has_class_scores(objective: Objective) -> bool {
    !objective.has_interval_labels() && !objective.has_levels()
}

impl Metric {
    pub(super) fn definition(self) -> Definition {
        match self {
            Self::Rmse => Definition::new("rmse", Aggregation::RootMean(rowwise::squared_error)),
            Self::Rmsle => Definition::new("rmsle", Aggregation::RootMean(rowwise::squared_log_error)),
            Self::Mae => Definition::mean("mae", rowwise::absolute_error),
            Self::Mape => Definition {
                why_not_finite: Some("it divides by the labels, and one is 0"),
                ..Definition::mean("mape", rowwise::relative_error)
            },
            Self::Wape => Definition {
                why_not_finite: Some("it divides by the sum of the labels' sizes, which is 0"),
                ..Definition::new("wape", Aggregation::Ratio(ratios::WAPE))
            },
            Self::RSquared => Definition {
                higher_is_better: true,
                why_not_finite: Some("it needs labels that differ"),
                ..Definition::new("r2", Aggregation::Ratio(ratios::R_SQUARED))
            },
            Self::PoissonDeviance => Definition::mean("poisson-deviance", rowwise::tweedie_deviance),
            Self::TweedieDeviance(power) => Definition {
                parameter: Some(power),
                ..Definition::mean("tweedie-deviance", rowwise::tweedie_deviance)
            },
            Self::Coverage => Definition::new("coverage", Aggregation::Ratio(ratios::COVERAGE))
                .only_for(Objective::has_levels),
            Self::Brier => Definition {
                needs_binary_labels: true,
                ..Definition::mean("brier", rowwise::brier).only_for(has_probabilities)
            },
            Self::CalibrationError(bins) => Definition {
                parameter: bins,
                needs_binary_labels: true,
                suits: has_probabilities,
                ..Definition::new("calibration-error", Aggregation::Ratio(ratios::CALIBRATION_ERROR))
            },
            Self::PseudoHuber => Definition::mean("mphe", rowwise::pseudo_huber),
            Self::Poisson => Definition::mean("poisson-nloglik", rowwise::poisson),
            Self::Gamma => Definition::mean("gamma-nloglik", rowwise::gamma),
            Self::GammaDeviance => Definition::mean("gamma-deviance", rowwise::gamma_deviance),
            Self::Tweedie(power) => {
                Definition { parameter: Some(power), ..Definition::mean("tweedie-nloglik", rowwise::tweedie) }
            }
            Self::Quantile => Definition::mean("quantile", rowwise::quantile)
                .only_for(|objective| objective == Objective::Quantile),
            Self::Expectile => Definition::mean("expectile", rowwise::expectile)
                .only_for(|objective| objective == Objective::Expectile),
            Self::LogLoss => {
                Definition { needs_binary_labels: true, ..Definition::mean("logloss", rowwise::log_loss) }
            }
            Self::Error(threshold) => Definition {
                parameter: threshold,
                needs_binary_labels: true,
                ..Definition::mean("error", rowwise::binary_error)
            },
            Self::MultiLogLoss => {
                Definition::mean("mlogloss", rowwise::multiclass_log_loss).only_for(Objective::is_multiclass)
            }
            Self::MultiError => {
                Definition::mean("merror", rowwise::multiclass_error).only_for(Objective::is_multiclass)
            }
            Self::Aft => {
                Definition::mean("aft-nloglik", rowwise::aft).only_for(Objective::has_interval_labels)
            }
            Self::IntervalAccuracy => Definition {
                higher_is_better: true,
                suits: Objective::has_interval_labels,
                ..Definition::mean("interval-regression-accuracy", rowwise::interval_accuracy)
            },
            Self::Cox => Definition {
                suits: |objective| objective == Objective::Cox,
                why_not_finite: Some("it needs an event"),
                ..Definition::new("cox-nloglik", Aggregation::RiskSets)
            },
            // As in XGBoost, `auc` weighs each class by its rows, and `aucpr` takes the plain mean of the classes.
            Self::Auc => {
                Definition::curve("auc", |curves, multiclass, _| curves.area(curve::roc, multiclass))
                    .only_for(has_class_scores)
            }
            Self::AucPr => {
                Definition::curve("aucpr", |curves, _, _| curves.area(curve::precision_recall, false))
                    .only_for(has_class_scores)
            }
            Self::Ams(share) => Definition {
                parameter: Some(share),
                ..Definition::curve("ams", |curves, _, share| curves.significance(share.unwrap_or(0.0)))
            },
            Self::List(list) => Definition {
                higher_is_better: true,
                needs_binary_labels: !matches!(list.kind, ListKind::Ndcg | ListKind::Auc),
                suits: |objective| has_label_per_prediction(objective) && !objective.has_levels(),
                why_not_finite: Some("it needs a group whose labels differ"),
                ..Definition::new(list.kind.name(), Aggregation::ByPage)
            },
            Self::Custom(_, higher_is_better) => Definition {
                higher_is_better,
                why_not_finite: None,
                ..Definition::new("custom", Aggregation::ByPage)
            },
        }
    }
}
