//! An objective that is ready for use, and the view of rows that its gradients and metrics take.

use arrowwood_kernels::Simd;
use arrowwood_kernels::sum::ExactSum;

use super::{Objective, ObjectiveOptions};
use crate::base::targets::Targets;
use crate::loss::metric::Metric;
use crate::{Result, Rows};

/// An objective, together with its number of outputs and its options. XGBoost calls these the learning task.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LearningTask {
    pub objective: Objective,
    /// The number of margins that each row has.
    pub outputs: usize,
    pub options: ObjectiveOptions,
}

impl LearningTask {
    /// The task of one output alone, if the outputs are several labels or levels.
    pub fn of_output(&self, output: usize) -> Option<Self> {
        if self.outputs == 1 || self.objective.is_multiclass() {
            return None;
        }
        let levels = self.options.levels.get(output).copied().into_iter().collect();
        Some(Self {
            objective: self.objective,
            outputs: 1,
            options: ObjectiveOptions { levels, ..self.options },
        })
    }

    /// The number of label columns.
    pub fn label_count(&self) -> usize {
        if self.objective.has_interval_labels() {
            2
        } else if self.objective.is_multiclass() || self.objective.has_levels() {
            1
        } else {
            self.outputs
        }
    }

    /// Refuses a metric that ranks rows if there are several outputs, since it could not choose one to rank by.
    pub fn check_list_metrics(&self, metrics: &[Metric]) -> Result<()> {
        if self.outputs > 1
            && let Some(metric) = metrics.iter().find(|metric| matches!(metric, Metric::List(_)))
        {
            bail!(
                Usage,
                "the metric `{metric}` ranks by one output, and there are {}; choose another",
                self.outputs
            );
        }
        Ok(())
    }

    /// Turns margins into the predictions that a user gets, in place.
    pub fn transform(&self, simd: Simd, values: &mut [f32]) {
        self.objective.link().apply(simd, values, self.outputs);
    }

    /// Turns margins into the predictions that gradients and metrics take, in place.
    pub fn transform_for_loss(&self, simd: Simd, values: &mut [f32]) {
        self.objective.loss_link().apply(simd, values, self.outputs);
    }

    /// The margins that a `base_score` stands for.
    pub fn base_margins(&self, scores: &[f32]) -> Vec<f32> {
        let link = self.objective.link();
        (0..scores.len()).map(|output| link.base_margin(scores, output)).collect()
    }
}

/// Some rows with their margins, predictions, labels and weights.
///
/// The slices are column-major: each holds all the rows of the first output or label, and then of the next.
#[derive(Clone, Copy)]
pub(crate) struct ScoredRows<'a> {
    /// The number of rows.
    pub count: usize,
    pub margins: &'a [f32],
    /// The margins after [`Objective::loss_link`]. Under `multi:softmax` and `binary:logitraw` they are probabilities.
    pub predictions: &'a [f32],
    pub labels: &'a [f32],
    pub weights: Option<&'a [f32]>,
}

impl<'a> ScoredRows<'a> {
    /// The label column of an output. If there is only one label column, all outputs share it.
    pub fn labels_of(&self, output: usize) -> &'a [f32] {
        self.labels.get(output * self.count..(output + 1) * self.count).unwrap_or(self.labels)
    }

    pub fn label(&self, output: usize, row: usize) -> f64 {
        self.labels_of(output)[row].into()
    }

    /// The same rows, with only one output and its label.
    pub fn output(&self, output: usize) -> Self {
        let range = output * self.count..(output + 1) * self.count;
        let labels = self.labels_of(output);
        Self { margins: &self.margins[range.clone()], predictions: &self.predictions[range], labels, ..*self }
    }

    /// A row's lower and upper bounds, under an objective whose labels are intervals.
    pub fn bounds(&self, row: usize) -> (f32, f32) {
        (self.labels[row], self.labels[self.count + row])
    }

    pub fn weight(&self, row: usize) -> f32 {
        self.weights.map_or(1.0, |weights| weights[row])
    }

    /// Adds the weights of all the rows to `sum`.
    pub fn add_weights_to(&self, simd: Simd, sum: &mut ExactSum) {
        let Some(weights) = self.weights else { return sum.add(self.count as f64) };
        sum.add_chunks(simd, self.count, |start, chunk| {
            for (term, &weight) in chunk.iter_mut().zip(&weights[start..]) {
                *term = weight.into();
            }
        });
    }
}

impl<'a> Rows<'a> {
    /// Pairs the rows with the predictions that were computed from their margins.
    pub(crate) fn scored(&self, predictions: &'a [f32]) -> ScoredRows<'a> {
        let Targets { labels, weights, .. } = self.targets;
        ScoredRows { count: self.count, margins: self.margins, predictions, labels, weights }
    }
}

/// For each row of the column-major `values`, the number of the class with the largest value. The first wins a tie.
pub(crate) fn best_classes(values: &[f32], classes: usize) -> Vec<f32> {
    let rows = values.len() / classes;
    let mut best_values = values[..rows].to_vec();
    let mut best_classes = vec![0.0; rows];
    for (class, values) in values.chunks_exact(rows.max(1)).enumerate().skip(1) {
        for ((best_value, best_class), &value) in best_values.iter_mut().zip(&mut best_classes).zip(values) {
            // Storing on both branches lets the compiler vectorise the loop.
            (*best_value, *best_class) =
                if value > *best_value { (value, class as f32) } else { (*best_value, *best_class) };
        }
    }
    best_classes
}
