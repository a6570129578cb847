//! The metrics that follow from several sums over the rows, and are no plain mean.
//!
//! In the formulas, `p` is a prediction and `y` is its label.

use arrowwood_kernels::sum::ExactSum;

use super::rowwise::{self, LossInput};
use crate::loss::objective::best_classes;

/// The bins of `calibration-error`, unless its name gives their number.
pub(crate) const CALIBRATION_BINS: f32 = 10.0;
/// A CUDA card reads the rows once for each bin.
pub(super) const MAX_CALIBRATION_BINS: f32 = 100.0;

/// How a metric follows from its sums.
#[derive(Clone, Copy)]
pub(super) struct Ratio {
    /// The number of sums, given the number of outputs and the metric's parameter.
    pub sum_count: fn(usize, Option<f32>) -> usize,
    pub add: fn(LossInput<'_>, &mut [ExactSum]),
    /// The value, given the sums and the totals of the weights.
    pub value: fn(&[f64], Weights) -> f64,
}

#[derive(Clone, Copy)]
pub(super) struct Weights {
    pub of_rows: f64,
    /// The same with each row counted once for each of its losses: one for all its classes, or else one for each output.
    pub of_losses: f64,
}

/// The sum of `|p - y|` over that of `|y|`.
pub(super) const WAPE: Ratio = Ratio {
    sum_count: |_, _| 2,
    add: |input, sums| {
        rowwise::absolute_error(input, &mut sums[0]);
        input.add_each(&mut sums[1], |_, _, y| y.abs());
    },
    value: |sums, _| sums[0] / sums[1],
};

/// The mean over the outputs of R². Each output has the sums of `(p - y)²`, of `y` and of `y²`.
pub(super) const R_SQUARED: Ratio = Ratio {
    sum_count: |outputs, _| 3 * outputs,
    add: |input, sums| {
        for (output, sums) in sums.chunks_exact_mut(3).enumerate() {
            input.add_output(&mut sums[0], output, |p, y| (p - y) * (p - y));
            input.add_output(&mut sums[1], output, |_, y| y);
            input.add_output(&mut sums[2], output, |_, y| y * y);
        }
    },
    value: |sums, weights| {
        let of_output = |sums: &[f64]| {
            let variation = sums[2] - sums[1] * sums[1] / weights.of_rows;
            // Rounding leaves equal labels a few units in the last place.
            if variation > 4.0 * f64::EPSILON * sums[2] { 1.0 - sums[0] / variation } else { f64::NAN }
        };
        sums.chunks_exact(3).map(of_output).sum::<f64>() / (sums.len() / 3) as f64
    },
};

/// The mean of `|p - y|`, where rows in the same bin of probability may cancel. Each bin has the sum of `p - y`. With
/// several classes, `p` is that of the likeliest, and `y` says whether it is the right one.
pub(super) const CALIBRATION_ERROR: Ratio = Ratio {
    sum_count: |_, bins| bins.unwrap_or(CALIBRATION_BINS) as usize,
    add: |LossInput { task, rows, .. }, sums| {
        let mut add = |row: usize, p: f32, y: f64| {
            // A bin includes its upper edge, as in scikit-learn.
            let bin = ((f64::from(p) * sums.len() as f64).ceil() as usize).clamp(1, sums.len()) - 1;
            sums[bin].add((f64::from(p) - y) * f64::from(rows.weight(row)));
        };
        if task.objective.is_multiclass() {
            for (row, class) in best_classes(rows.predictions, task.outputs).into_iter().enumerate() {
                add(
                    row,
                    rows.predictions[class as usize * rows.count + row],
                    (rows.labels[row] == class).into(),
                );
            }
            return;
        }
        for output in 0..task.outputs {
            for (row, &p) in rows.output(output).predictions.iter().enumerate() {
                add(row, p, rows.label(output, row));
            }
        }
    },
    value: |sums, weights| sums.iter().map(|sum| sum.abs()).sum::<f64>() / weights.of_losses,
};

/// The share of the labels between the lowest and the highest prediction of their row. A single prediction has no lower end.
pub(super) const COVERAGE: Ratio = Ratio {
    sum_count: |_, _| 1,
    add: |LossInput { task, rows, .. }, sums| {
        for (row, &y) in rows.labels.iter().enumerate() {
            let mut predictions = rows.predictions[row..].iter().step_by(rows.count);
            let is_above_lowest = task.outputs == 1 || predictions.clone().any(|&p| p <= y);
            if is_above_lowest && predictions.any(|&p| y <= p) {
                sums[0].add(rows.weight(row).into());
            }
        }
    },
    value: |sums, weights| sums[0] / weights.of_rows,
};
