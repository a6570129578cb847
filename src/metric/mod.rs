//! Metrics. A [`Tally`] takes rows in any order and grouping, and always gives the same values.

mod curve;

use std::fmt;

use arrowwood_kernels::Simd;
use arrowwood_kernels::loss::{self, Loss};
use arrowwood_kernels::sum::ExactSum;

use self::curve::Curves;
use crate::Result;
use crate::error::{quoted, suggestion};
use crate::objective::{Objective, Scored, best_classes};
use crate::params::Named;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Metric {
    Rmse,
    LogLoss,
    /// With its threshold, if one was written.
    Error(Option<f32>),
    MultiLogLoss,
    MultiError,
    Auc,
    AucPr,
}

const PLAIN: [(&str, Metric); 7] = [
    ("rmse", Metric::Rmse),
    ("logloss", Metric::LogLoss),
    ("error", Metric::Error(None)),
    ("mlogloss", Metric::MultiLogLoss),
    ("merror", Metric::MultiError),
    ("auc", Metric::Auc),
    ("aucpr", Metric::AucPr),
];

impl Metric {
    pub const NAMES: [&str; 8] =
        ["rmse", "logloss", "error", "error@t", "mlogloss", "merror", "auc", "aucpr"];

    pub fn higher_is_better(self) -> bool {
        self.is_curve()
    }

    pub fn needs_binary_labels(self) -> bool {
        matches!(self, Self::LogLoss | Self::Error(_)) || self.is_curve()
    }

    fn is_curve(self) -> bool {
        matches!(self, Self::Auc | Self::AucPr)
    }

    /// The metrics asked for, each once, or else the objective's own.
    pub fn choose(asked: &[Self], objective: Objective) -> Result<Vec<Self>> {
        let mut chosen = Vec::new();
        for &metric in asked {
            let multiclass = matches!(metric, Self::MultiLogLoss | Self::MultiError);
            if !metric.is_curve() && multiclass != objective.is_multiclass() {
                let (objective, usual) = (objective.name(), objective.default_metric());
                bail!(
                    Usage,
                    "the metric `{metric}` does not suit the objective `{objective}`; try `{usual}`"
                );
            }
            if !chosen.contains(&metric) {
                chosen.push(metric);
            }
        }
        Ok(if chosen.is_empty() { vec![objective.default_metric()] } else { chosen })
    }
}

impl std::str::FromStr for Metric {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let threshold = text.strip_prefix("error@").and_then(|number| number.parse::<f32>().ok());
        let plain = PLAIN.iter().find(|(name, _)| *name == text).map(|&(_, metric)| metric);
        plain
            .or(threshold
                .filter(|threshold| threshold.is_finite())
                .map(|threshold| Self::Error(Some(threshold))))
            .ok_or_else(|| {
                format!(
                    "{} is not a supported metric; {}",
                    quoted(text),
                    suggestion(text, PLAIN.map(|known| known.0))
                )
            })
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(Some(threshold)) => write!(f, "error@{threshold}"),
            _ => f.write_str(PLAIN.iter().find(|(_, metric)| metric == self).map_or("", |(name, _)| name)),
        }
    }
}

/// A metric's value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Measure {
    pub value: f64,
    /// How far that can be from the true value; 0 for an exact metric.
    pub error_bound: f64,
}

impl Measure {
    /// What to tell the user, if the value deserves less trust than usual.
    pub fn caveat(self, metric: Metric) -> Option<String> {
        if self.value.is_nan() && metric.is_curve() {
            return Some(format!("`{metric}` is NaN, because it needs rows of every class"));
        }
        (self.error_bound > 0.002).then(|| {
            format!(
                "`{metric}` could be off by up to {:.4}, because many scores are nearly equal",
                self.error_bound
            )
        })
    }
}

/// The running sums of several metrics.
#[derive(Clone, Debug)]
pub(crate) struct Tally {
    metrics: Vec<Metric>,
    outputs: usize,
    weight: ExactSum,
    losses: Vec<ExactSum>,
    curves: Option<Curves>,
}

impl Tally {
    pub fn new(metrics: &[Metric], outputs: usize) -> Self {
        Self {
            metrics: metrics.into(),
            outputs,
            weight: ExactSum::default(),
            losses: vec![ExactSum::default(); metrics.len()],
            curves: metrics.iter().any(|metric| metric.is_curve()).then(|| Curves::new(outputs)),
        }
    }

    /// The most memory that a tally takes.
    pub fn size(metrics: &[Metric], outputs: usize) -> usize {
        let curves = if metrics.iter().any(|metric| metric.is_curve()) { Curves::size(outputs) } else { 0 };
        (metrics.len() + 1) * size_of::<ExactSum>() + curves
    }

    pub fn add(&mut self, simd: Simd, rows: Scored<'_>) -> Result<()> {
        let count = rows.labels.len();
        match rows.weights {
            Some(weights) => self.weight.add_chunks(simd, count, |start, out| {
                out.iter_mut().zip(&weights[start..]).for_each(|(out, &weight)| *out = weight.into());
            }),
            None => self.weight.add(count as f64),
        }
        for (metric, sum) in self.metrics.iter().zip(&mut self.losses) {
            let picked: Vec<f32>;
            let (loss, values) = match *metric {
                Metric::Rmse => (Loss::Squared, rows.predictions),
                Metric::LogLoss => (Loss::Log, rows.predictions),
                Metric::Error(threshold) => (Loss::Error(threshold.unwrap_or(0.5)), rows.predictions),
                Metric::MultiLogLoss => {
                    let labels = rows.labels.iter().enumerate();
                    picked =
                        labels.map(|(row, &class)| rows.predictions[class as usize * count + row]).collect();
                    (Loss::NegativeLog, &picked[..])
                }
                Metric::MultiError => {
                    picked = best_classes(rows.predictions, self.outputs);
                    (Loss::Mismatch, &picked[..])
                }
                Metric::Auc | Metric::AucPr => continue,
            };
            sum.add_chunks(simd, count, |start, out| {
                let range = start..start + out.len();
                let weights = rows.weights.map(|weights| &weights[range.clone()]);
                loss::losses(simd, loss, &values[range.clone()], &rows.labels[range], weights, out);
            });
        }
        self.curves.as_mut().map_or(Ok(()), |curves| curves.add(rows))
    }

    /// Moves the rows of `other` into this tally.
    pub fn absorb(&mut self, other: &mut Self) {
        let other = std::mem::replace(other, Self::new(&self.metrics, self.outputs));
        self.weight.merge(&other.weight);
        self.losses.iter_mut().zip(&other.losses).for_each(|(sum, other)| sum.merge(other));
        if let (Some(curves), Some(other)) = (&mut self.curves, other.curves) {
            curves.merge(other);
        }
    }

    /// The value of each metric, after which the tally is empty.
    pub fn finish(&mut self) -> Vec<Measure> {
        let full = std::mem::replace(self, Self::new(&self.metrics, self.outputs));
        let measure = |(&metric, sum): (&Metric, &ExactSum)| {
            let mean = sum.value() / full.weight.value();
            match (metric, &full.curves) {
                (Metric::Auc, Some(curves)) => curves.area(curve::roc, true),
                (Metric::AucPr, Some(curves)) => curves.area(curve::precision_recall, false),
                (Metric::Rmse, _) => Measure { value: mean.sqrt(), error_bound: 0.0 },
                _ => Measure { value: mean, error_bound: 0.0 },
            }
        };
        full.metrics.iter().zip(&full.losses).map(measure).collect()
    }
}
