//! Objectives: what labels may be, how margins become predictions, and the gradients between them.

use std::sync::Arc;

use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::loss::{self, Derivative};
use arrowwood_kernels::{Simd, math};

use crate::ingest::Check;
use crate::metric::Metric;
use crate::params::Named;

pub(crate) const MOST_CLASSES: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Objective {
    SquaredError,
    RegLogistic,
    BinaryLogistic,
    LogitRaw,
    Softprob,
    Softmax,
}

impl Named for Objective {
    const NAMES: &'static [(&'static str, Self)] = &[
        ("reg:squarederror", Self::SquaredError),
        ("reg:linear", Self::SquaredError),
        ("reg:logistic", Self::RegLogistic),
        ("binary:logistic", Self::BinaryLogistic),
        ("binary:logitraw", Self::LogitRaw),
        ("multi:softprob", Self::Softprob),
        ("multi:softmax", Self::Softmax),
    ];
}

impl Objective {
    pub fn is_multiclass(self) -> bool {
        matches!(self, Self::Softprob | Self::Softmax)
    }

    /// Whether its loss is the log loss of one probability.
    pub fn is_logistic(self) -> bool {
        matches!(self, Self::RegLogistic | Self::BinaryLogistic | Self::LogitRaw)
    }

    /// Whether its predictions are probabilities of one class.
    pub fn predicts_probability(self) -> bool {
        matches!(self, Self::RegLogistic | Self::BinaryLogistic)
    }

    pub fn default_metric(self) -> Metric {
        match self {
            Self::SquaredError | Self::RegLogistic => Metric::Rmse,
            Self::BinaryLogistic | Self::LogitRaw => Metric::LogLoss,
            Self::Softprob | Self::Softmax => Metric::MultiLogLoss,
        }
    }

    /// What a numeric label must be, for this objective and these metrics.
    pub fn label_check(self, classes: Option<usize>, metrics: &[Metric]) -> Check {
        let check =
            |allows: Arc<dyn Fn(f32) -> bool + Send + Sync>, rule| Check { role: "label", allows, rule };
        let advice = "correct the row, or name the label in `--categorical` to use its values as class names";
        if self.is_multiclass() {
            let classes = classes.unwrap_or(MOST_CLASSES);
            let rule = format!("`{}` needs whole numbers from 0 to {}; {advice}", self.name(), classes - 1);
            return check(Arc::new(move |y| y >= 0.0 && y < classes as f32 && y.fract() == 0.0), rule);
        }
        let binary_metric = metrics.iter().find(|metric| metric.needs_binary_labels()).map(Metric::to_string);
        match self.is_logistic().then(|| self.name().into()).or(binary_metric) {
            Some(name) => check(
                Arc::new(|y| (0.0..=1.0).contains(&y)),
                format!("`{name}` needs labels from 0 to 1; {advice}"),
            ),
            None => check(Arc::new(|_| true), "labels must be finite in 32 bits; correct the row".into()),
        }
    }
}

/// Sums over the training labels, each exact.
#[derive(Clone, Debug, Default)]
pub(crate) struct LabelSums {
    pub weight: f64,
    pub weighted_labels: f64,
    pub weighted_sizes: f64,
    /// The weight of the rows labelled 0, 1, 2 and so on; for other than classes, of 0 and 1 only.
    pub class_weights: Vec<f64>,
}

/// An objective with everything that it needs to work.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Task {
    pub objective: Objective,
    pub outputs: usize,
    pub scale_pos_weight: f32,
}

/// Some rows' margins and predictions, output after output, and their labels.
#[derive(Clone, Copy)]
pub(crate) struct Scored<'a> {
    pub margins: &'a [f32],
    /// What metrics see: for `multi:softmax`, still probabilities.
    pub predictions: &'a [f32],
    pub labels: &'a [f32],
    pub weights: Option<&'a [f32]>,
}

impl Task {
    /// Turns margins into predictions, in place.
    pub fn transform(&self, simd: Simd, values: &mut [f32]) {
        if self.objective.is_multiclass() {
            loss::softmax(simd, values, self.outputs);
        } else if self.objective.predicts_probability() {
            loss::logistic(simd, values);
        }
    }

    /// The gradients of one output.
    pub fn gradients(&self, simd: Simd, rows: Scored<'_>, output: usize, out: &mut [Gradient]) {
        let predictions = &rows.predictions[output * out.len()..][..out.len()];
        let derivative = match self.objective {
            Objective::SquaredError => Derivative::Squared(self.scale_pos_weight),
            Objective::Softprob | Objective::Softmax => Derivative::Softmax(output as f32),
            _ => Derivative::Logistic(self.scale_pos_weight),
        };
        if self.objective == Objective::LogitRaw {
            let mut probabilities = predictions.to_vec();
            loss::logistic(simd, &mut probabilities);
            return loss::gradients(simd, derivative, &probabilities, rows.labels, rows.weights, out);
        }
        loss::gradients(simd, derivative, predictions, rows.labels, rows.weights, out);
    }

    /// The best constant prediction, as `base_score` stores it.
    pub fn intercept(&self, sums: &LabelSums) -> Vec<f32> {
        if self.objective.is_multiclass() {
            let share = |class| sums.class_weights.get(class).map_or(0.0, |weight| weight / sums.weight);
            let logs: Vec<f64> = (0..self.outputs).map(|class| math::ln(share(class) + 1e-6)).collect();
            let mean = logs.iter().sum::<f64>() / self.outputs as f64;
            return logs.iter().map(|log| (log - mean) as f32).collect();
        }
        if self.scale_pos_weight == 1.0 {
            return vec![(sums.weighted_labels / sums.weight) as f32];
        }
        // One Newton step from a margin of zero.
        let extra = self.extra_weight(sums);
        let (labels, weight) = (sums.weighted_labels + extra, sums.weight + extra);
        let mut step = vec![if self.objective.is_logistic() {
            ((labels - 0.5 * weight) / (0.25 * weight).max(1e-6)) as f32
        } else {
            (labels / weight.max(1e-6)) as f32
        }];
        self.transform(Simd::BASELINE, &mut step);
        step
    }

    /// The margin that an entry of `base_score` stands for.
    pub fn base_margin(&self, score: f32) -> f32 {
        if !self.objective.predicts_probability() {
            return score;
        }
        let odds_against = 1.0 / score.clamp(1e-6, 1.0 - 1e-6) - 1.0;
        -math::ln(odds_against.into()) as f32
    }

    /// Upper bounds on the first round's sum of gradient sizes and sum of hessians.
    pub fn first_bounds(&self, sums: &LabelSums, margin: f32) -> [f64; 2] {
        let extra = self.extra_weight(sums).max(0.0);
        let weight = sums.weight + extra;
        match self.objective {
            Objective::SquaredError => {
                [sums.weighted_sizes + extra + weight * f64::from(margin.abs()), weight]
            }
            _ => [weight, weight / 2.0],
        }
    }

    fn extra_weight(&self, sums: &LabelSums) -> f64 {
        (f64::from(self.scale_pos_weight) - 1.0) * sums.class_weights.get(1).unwrap_or(&0.0)
    }
}

/// The first largest of `outputs` runs of values, for each row.
pub(crate) fn best_classes(values: &[f32], outputs: usize) -> Vec<f32> {
    let rows = values.len() / outputs;
    let (mut top, mut best) = (values[..rows].to_vec(), vec![0.0; rows]);
    for (class, values) in values.chunks_exact(rows.max(1)).enumerate().skip(1) {
        for ((top, best), &value) in top.iter_mut().zip(&mut best).zip(values) {
            (*top, *best) = if value > *top { (value, class as f32) } else { (*top, *best) };
        }
    }
    best
}
