//! Metrics of each label or level by itself, beside those of all the outputs together.

use arrowwood_kernels::Simd;

use crate::Result;
use crate::loss::metric::{Metric, MetricAccumulator, MetricValue};
use crate::loss::objective::{LearningTask, ScoredRows};

/// The values of one metric.
pub(super) struct Measured {
    pub all: MetricValue,
    /// Empty unless the model has several labels or levels.
    pub by_output: Vec<MetricValue>,
}

pub(super) struct Accumulators {
    pub all: MetricAccumulator,
    /// Each output's accumulator of the metrics that are [sums](is_summed). `all` already has a curve for each output.
    by_output: Vec<MetricAccumulator>,
}

/// Whether a metric follows from sums over single rows.
fn is_summed(metric: &Metric) -> bool {
    !metric.is_curve() && !metric.is_by_page()
}

fn summed(metrics: &[Metric]) -> Vec<Metric> {
    metrics.iter().copied().filter(is_summed).collect()
}

impl Accumulators {
    pub fn new(metrics: &[Metric], task: &LearningTask) -> Self {
        let tasks = (0..task.outputs).map_while(|output| task.of_output(output));
        Self {
            all: MetricAccumulator::new(metrics, task),
            by_output: tasks.map(|task| MetricAccumulator::new(&summed(metrics), &task)).collect(),
        }
    }

    pub fn max_bytes(metrics: &[Metric], task: &LearningTask) -> usize {
        let separate_outputs = if task.of_output(0).is_some() { task.outputs } else { 0 };
        let output_bytes = size_of::<MetricAccumulator>() + MetricAccumulator::max_bytes(&summed(metrics), 1);
        MetricAccumulator::max_bytes(metrics, task.outputs) + separate_outputs * output_bytes
    }

    /// Whether `metric` gets a value for each output.
    pub fn measures_outputs(metric: Metric, task: &LearningTask) -> bool {
        task.of_output(0).is_some() && !metric.is_by_page()
    }

    pub fn add(&mut self, simd: Simd, rows: ScoredRows<'_>) -> Result<()> {
        for (output, accumulator) in self.by_output.iter_mut().enumerate() {
            accumulator.add(simd, rows.output(output))?;
        }
        self.all.add(simd, rows)
    }

    /// Moves the rows of `other` into these accumulators.
    pub fn absorb(&mut self, other: &mut Self) {
        self.all.absorb(&mut other.all);
        for (own, other) in self.by_output.iter_mut().zip(&mut other.by_output) {
            own.absorb(other);
        }
    }

    /// For each of `metrics`, its value on each output. Call this before `all` is finished.
    pub fn finish_outputs(&mut self, metrics: &[Metric]) -> Vec<Vec<MetricValue>> {
        let mut values = vec![Vec::new(); metrics.len()];
        for (output, accumulator) in self.by_output.iter_mut().enumerate() {
            let mut sums = accumulator.finish().into_iter();
            for (values, metric) in values.iter_mut().zip(metrics) {
                values.extend(if is_summed(metric) {
                    sums.next()
                } else {
                    self.all.curve_of_output(*metric, output)
                });
            }
        }
        values
    }
}
