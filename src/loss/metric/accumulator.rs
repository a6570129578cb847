//! The running sums of a job's metrics.
//!
//! All sums are exact, so the values do not depend on the order of the rows or on how they are split into batches,
//! threads and workers.

use std::sync::Arc;

use arrowwood_kernels::Simd;
use arrowwood_kernels::sum::ExactSum;

use super::curve::Curves;
use super::ratios::Weights;
use super::rowwise::LossInput;
use super::{Aggregation, Metric, MetricValue};
use crate::base::error::quoted;
use crate::loss::objective::{LearningTask, PageScan, ScoredRows, cox_loss};
use crate::runtime::Communicator;
use crate::{CustomMetric, Result, Rows};

/// Accumulates several metrics over one set of rows.
#[derive(Clone, Debug)]
pub(crate) struct MetricAccumulator {
    metrics: Vec<Metric>,
    task: LearningTask,
    /// The total weight of the rows.
    weight: ExactSum,
    /// For each metric, the weighted sum of its losses, or else its several sums.
    losses: Vec<Vec<ExactSum>>,
    /// For each metric that is measured by page, the weight of the groups or rows that counted.
    page_weights: Vec<ExactSum>,
    /// The distribution of the scores, if a metric needs it.
    curves: Option<Curves>,
}

impl MetricAccumulator {
    pub fn new(metrics: &[Metric], task: &LearningTask) -> Self {
        Self {
            metrics: metrics.into(),
            task: task.clone(),
            weight: ExactSum::default(),
            losses: metrics
                .iter()
                .map(|metric| vec![ExactSum::default(); metric.sum_count(task.outputs)])
                .collect(),
            page_weights: vec![ExactSum::default(); metrics.len()],
            curves: metrics.iter().any(|metric| metric.is_curve()).then(|| Curves::new(task.outputs)),
        }
    }

    /// The most memory that one accumulator takes.
    pub fn max_bytes(metrics: &[Metric], outputs: usize) -> usize {
        let has_curves = metrics.iter().any(|metric| metric.is_curve());
        let curve_bytes = if has_curves { Curves::max_bytes(outputs) } else { 0 };
        (Self::sum_count(metrics, outputs) + metrics.len()) * size_of::<ExactSum>() + curve_bytes
    }

    /// The number of sums that [`Self::add_sums`] takes, with the weight.
    pub fn sum_count(metrics: &[Metric], outputs: usize) -> usize {
        1 + metrics.iter().map(|metric| metric.sum_count(outputs)).sum::<usize>()
    }

    /// Adds rows to the metrics that are means over rows or areas under curves.
    pub fn add(&mut self, simd: Simd, rows: ScoredRows<'_>) -> Result<()> {
        rows.add_weights_to(simd, &mut self.weight);
        for (metric, sums) in self.metrics.iter().zip(&mut self.losses) {
            let definition = metric.definition();
            let input = LossInput { task: &self.task, simd, rows, parameter: definition.parameter };
            match definition.aggregation {
                Aggregation::Mean(add_losses) | Aggregation::RootMean(add_losses) => {
                    add_losses(input, &mut sums[0])
                }
                Aggregation::Ratio(ratio) => (ratio.add)(input, sums),
                Aggregation::Curve(_) | Aggregation::ByPage | Aggregation::RiskSets => {}
            }
        }
        match &mut self.curves {
            Some(curves) => curves.add(rows, self.task.objective.is_multiclass()),
            None => Ok(()),
        }
    }

    /// Adds a page to the metrics that need whole pages: those over groups, and the custom ones.
    pub fn add_page(&mut self, rows: Rows<'_>, custom: &[Arc<dyn CustomMetric>]) -> Result<()> {
        for ((metric, sums), weights) in self.metrics.iter().zip(&mut self.losses).zip(&mut self.page_weights)
        {
            let mut add = |value: f64, row: usize| {
                let weight = f64::from(rows.weight(row));
                sums[0].add(value * weight);
                weights.add(weight);
            };
            match *metric {
                Metric::List(list) => {
                    for group in rows.groups() {
                        if let Some(score) = list.score_group(self.task.options.rank, rows, group.clone())? {
                            // Each row carries the weight of its group.
                            add(score, group.start);
                        }
                    }
                }
                Metric::Custom(index, _) => {
                    let mut values = vec![0.0; rows.count()];
                    custom[index].values(rows, &mut values).map_err(|cause| {
                        error!(Callback, "the metric {} failed: {cause}", quoted(&custom[index].name()))
                    })?;
                    for (row, value) in values.into_iter().enumerate() {
                        add(value, row);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The curves, if a metric needs them. A CUDA device adds to these and calls [`Self::add_sums`], in place of [`Self::add`].
    #[cfg(feature = "cuda")]
    pub fn curves(&mut self) -> Option<&mut Curves> {
        self.curves.as_mut()
    }

    /// Adds the weight and each metric's losses of rows that were summed elsewhere.
    pub fn add_sums<'a>(&mut self, weight: &ExactSum, losses: impl IntoIterator<Item = &'a ExactSum>) {
        self.weight.merge(weight);
        for (sum, other) in self.losses.iter_mut().flatten().zip(losses) {
            sum.merge(other);
        }
    }

    /// Moves the rows of `other` into this accumulator, and leaves `other` empty.
    pub fn absorb(&mut self, other: &mut Self) {
        let other = other.take();
        self.add_sums(&other.weight, other.losses.iter().flatten());
        for (sum, other) in self.page_weights.iter_mut().zip(&other.page_weights) {
            sum.merge(other);
        }
        if let (Some(curves), Some(other)) = (&mut self.curves, other.curves) {
            curves.merge(other);
        }
    }

    /// Adds the other workers' rows, and then does what [`Self::finish`] does.
    pub fn allreduce_and_finish(&mut self, communicator: &Communicator) -> Result<Vec<MetricValue>> {
        let sums = self.losses.iter_mut().flatten().chain(&mut self.page_weights).chain([&mut self.weight]);
        communicator.allreduce_exact(sums)?;
        if let Some(curves) = &mut self.curves {
            curves.allreduce(communicator)?;
        }
        Ok(self.finish())
    }

    /// Returns the value of each metric, and leaves the accumulator empty. The values of Cox's loss and of custom
    /// metrics still need [`complete`].
    pub fn finish(&mut self) -> Vec<MetricValue> {
        let full = self.take();
        (0..full.metrics.len()).map(|index| full.value(index)).collect()
    }

    /// The value of a metric that is an area under a curve, on one output alone.
    pub fn curve_of_output(&self, metric: Metric, output: usize) -> Option<MetricValue> {
        let definition = metric.definition();
        let Aggregation::Curve(value) = definition.aggregation else { return None };
        Some(value(&self.curves.as_ref()?.of_output(output), false, definition.parameter))
    }

    fn take(&mut self) -> Self {
        let empty = Self::new(&self.metrics, &self.task);
        std::mem::replace(self, empty)
    }

    fn value(&self, index: usize) -> MetricValue {
        let definition = self.metrics[index].definition();
        let is_multiclass = self.task.objective.is_multiclass();
        // A row has one loss for all its classes, but one for each of its other outputs.
        let losses_per_row = if is_multiclass { 1.0 } else { self.task.outputs as f64 };
        let weights =
            Weights { of_rows: self.weight.value(), of_losses: self.weight.value() * losses_per_row };
        let sums = Vec::from_iter(self.losses[index].iter().map(ExactSum::value));
        let loss = sums[0];
        let mean = loss / weights.of_losses;
        match (definition.aggregation, &self.curves) {
            (Aggregation::Curve(value), Some(curves)) => value(curves, is_multiclass, definition.parameter),
            (Aggregation::ByPage, _) => MetricValue::exact(loss / self.page_weights[index].value()),
            (Aggregation::Ratio(ratio), _) => MetricValue::exact((ratio.value)(&sums, weights)),
            (Aggregation::RootMean(_), _) => MetricValue::exact(mean.sqrt()),
            _ => MetricValue::exact(mean),
        }
    }
}

/// Completes the values that an accumulator cannot finish alone: Cox's loss, which takes a pass with `scan`, and the
/// custom metrics, which have a last step of their own.
pub(crate) fn complete(
    simd: Simd,
    metrics: &[Metric],
    custom: &[Arc<dyn CustomMetric>],
    scan: PageScan<'_>,
    mut values: Vec<MetricValue>,
) -> Result<Vec<MetricValue>> {
    for (metric, MetricValue { value, .. }) in metrics.iter().zip(&mut values) {
        match *metric {
            Metric::Cox => *value = cox_loss(simd, scan)?,
            Metric::Custom(index, _) => *value = custom[index].finish(*value),
            _ => {}
        }
    }
    Ok(values)
}
