//! The losses of the metrics that are means over rows.
//!
//! In the formulas, `p` is a prediction and `y` is its label.

use arrowwood_kernels::Simd;
use arrowwood_kernels::loss::{self, Loss};
use arrowwood_kernels::math::{self, exp};
use arrowwood_kernels::sum::ExactSum;

use crate::loss::objective::{LearningTask, Objective, ScoredRows, best_classes, expectile_weight};

/// Adds each row's weighted loss to a sum: one loss for all of a row's classes, and otherwise one for each output.
pub(super) type AddLosses = fn(LossInput<'_>, &mut ExactSum);

/// What the losses of some rows are computed from.
#[derive(Clone, Copy)]
pub(super) struct LossInput<'a> {
    pub task: &'a LearningTask,
    pub simd: Simd,
    pub rows: ScoredRows<'a>,
    /// The number after the `@` in the metric's name.
    pub parameter: Option<f32>,
}

impl LossInput<'_> {
    /// Adds `loss(output, p, y)` for each output of each row.
    pub fn add_each(self, sum: &mut ExactSum, loss: impl Fn(usize, f64, f64) -> f64) {
        for output in 0..self.task.outputs {
            self.add_output(sum, output, |p, y| loss(output, p, y));
        }
    }

    /// Adds `loss(p, y)` for one output of each row.
    pub fn add_output(self, sum: &mut ExactSum, output: usize, loss: impl Fn(f64, f64) -> f64) {
        let rows = self.rows.output(output);
        self.add_rows(sum, |row| loss(rows.predictions[row].into(), rows.labels[row].into()));
    }

    /// Adds `loss(row)` for each row.
    fn add_rows(self, sum: &mut ExactSum, loss: impl Fn(usize) -> f64) {
        self.add_chunks(sum, |start, out| (start..).zip(out).for_each(|(row, out)| *out = loss(row)));
    }

    /// Adds the losses that `fill(start, out)` writes for the rows from `start` on.
    fn add_chunks(self, sum: &mut ExactSum, fill: impl Fn(usize, &mut [f64])) {
        sum.add_chunks(self.simd, self.rows.count, |start, out| {
            fill(start, out);
            for (out, &weight) in
                out.iter_mut().zip(self.rows.weights.map_or(&[][..], |weights| &weights[start..]))
            {
                // A row of zero weight counts for nothing, even if its loss is not finite.
                *out = if weight > 0.0 { f64::from(weight) * *out } else { 0.0 };
            }
        });
    }

    /// Adds a SIMD kernel's loss for each output of each row.
    fn add_each_by_kernel(self, sum: &mut ExactSum, loss: Loss) {
        for output in 0..self.task.outputs {
            let rows = self.rows.output(output);
            self.add_by_kernel(sum, loss, rows.predictions, rows.labels);
        }
    }

    /// Adds a SIMD kernel's loss for one value of each row.
    fn add_by_kernel(self, sum: &mut ExactSum, loss: Loss, values: &[f32], labels: &[f32]) {
        sum.add_chunks(self.simd, self.rows.count, |start, out| {
            let range = start..start + out.len();
            let weights = self.rows.weights.map(|weights| &weights[range.clone()]);
            loss::losses(self.simd, loss, &values[range.clone()], &labels[range], weights, out);
        });
    }
}

pub(super) fn absolute_error(input: LossInput<'_>, sum: &mut ExactSum) {
    input.add_each(sum, |_, p, y| (p - y).abs());
}

pub(super) fn relative_error(input: LossInput<'_>, sum: &mut ExactSum) {
    input.add_each(sum, |_, p, y| ((p - y) / y).abs());
}

pub(super) fn squared_error(input: LossInput<'_>, sum: &mut ExactSum) {
    input.add_each_by_kernel(sum, Loss::Squared);
}

pub(super) fn squared_log_error(input: LossInput<'_>, sum: &mut ExactSum) {
    // A model of `reg:squaredlogerror` can predict -1 or less for a new row. That row should cost a lot, but should not
    // make the whole metric NaN.
    let clamps = input.task.objective == Objective::SquaredLogError;
    input.add_each(sum, |_, p, y| {
        let p = if clamps && p <= -1.0 { 1e-6 - 1.0 } else { p };
        let error = ln_1p(p) - ln_1p(y);
        error * error
    });
}

pub(super) fn pseudo_huber(input: LossInput<'_>, sum: &mut ExactSum) {
    let slope = f64::from(input.task.options.huber_slope);
    input.add_each(sum, |_, p, y| {
        // The textbook form subtracts 1 from the root, which rounds small residuals away.
        let relative = (p - y) / slope;
        (p - y) * (p - y) / ((1.0 + relative * relative).sqrt() + 1.0)
    });
}

pub(super) fn poisson(input: LossInput<'_>, sum: &mut ExactSum) {
    input.add_each(sum, |_, p, y| {
        // Another objective may predict 0 or less. Such a prediction costs what it does in XGBoost.
        let mean = if p > 0.0 { p } else { 1e-16 };
        ln_gamma(y + 1.0) + mean - y * ln(mean)
    });
}

pub(super) fn gamma(input: LossInput<'_>, sum: &mut ExactSum) {
    input.add_each(sum, |_, p, y| {
        // As in `poisson`, a prediction of 0 or less costs what it does in XGBoost.
        let mean = if p > 0.0 { p } else { 1e-6 };
        y / mean + ln(mean)
    });
}

pub(super) fn gamma_deviance(input: LossInput<'_>, sum: &mut ExactSum) {
    input.add_each(sum, |_, p, y| 2.0 * (y / p - 1.0 - ln(y / p)));
}

pub(super) fn tweedie(input: LossInput<'_>, sum: &mut ExactSum) {
    let power = f64::from(input.parameter.unwrap_or(1.0));
    // At a power of 1 the formula would divide by zero, and the distribution is Poisson's.
    if power == 1.0 {
        return poisson(input, sum);
    }
    input.add_each(sum, |_, p, y| {
        let term = |exponent: f64| exp(exponent * ln(p)) / exponent;
        term(2.0 - power) - y * term(1.0 - power)
    });
}

pub(super) fn tweedie_deviance(input: LossInput<'_>, sum: &mut ExactSum) {
    let power = f64::from(input.parameter.unwrap_or(1.0));
    let (first, second) = (2.0 - power, 1.0 - power);
    input.add_each(sum, |_, p, y| {
        if !(p > 0.0 && y >= 0.0) {
            return f64::NAN;
        }
        // At a power of 1 the distribution is Poisson's.
        if power == 1.0 {
            return 2.0 * (if y > 0.0 { y * ln(y / p) } else { 0.0 } - y + p);
        }
        let of_label = if y > 0.0 { exp(first * ln(y)) / (first * second) } else { 0.0 };
        2.0 * (of_label - y * (exp(second * ln(p)) / second) + exp(first * ln(p)) / first)
    });
}

/// The squared error of a probability, which with several classes is summed over them.
pub(super) fn brier(input: LossInput<'_>, sum: &mut ExactSum) {
    if !input.task.objective.is_multiclass() {
        return squared_error(input, sum);
    }
    let rows = input.rows;
    input.add_rows(sum, |row| {
        let error = |class: usize| {
            f64::from(rows.predictions[class * rows.count + row])
                - f64::from(rows.labels[row] == class as f32)
        };
        (0..input.task.outputs).map(|class| error(class) * error(class)).sum()
    });
}

pub(super) fn quantile(input: LossInput<'_>, sum: &mut ExactSum) {
    input.add_each(sum, |output, p, y| {
        let level = f64::from(input.task.options.levels[output]);
        (level * (y - p)).max((level - 1.0) * (y - p))
    });
}

pub(super) fn expectile(input: LossInput<'_>, sum: &mut ExactSum) {
    let levels = &input.task.options.levels;
    input.add_each(sum, |output, p, y| expectile_weight(levels[output], p - y) * (p - y) * (p - y));
}

pub(super) fn log_loss(input: LossInput<'_>, sum: &mut ExactSum) {
    input.add_each_by_kernel(sum, Loss::Log);
}

pub(super) fn binary_error(input: LossInput<'_>, sum: &mut ExactSum) {
    input.add_each_by_kernel(sum, Loss::Error(input.parameter.unwrap_or(0.5)));
}

pub(super) fn multiclass_log_loss(input: LossInput<'_>, sum: &mut ExactSum) {
    let rows = input.rows;
    let probability_of_label =
        |(row, &class): (usize, &f32)| rows.predictions[class as usize * rows.count + row];
    let probabilities: Vec<f32> = rows.labels.iter().enumerate().map(probability_of_label).collect();
    input.add_by_kernel(sum, Loss::NegativeLog, &probabilities, rows.labels);
}

pub(super) fn multiclass_error(input: LossInput<'_>, sum: &mut ExactSum) {
    let predicted = best_classes(input.rows.predictions, input.task.outputs);
    input.add_by_kernel(sum, Loss::Mismatch, &predicted, input.rows.labels);
}

pub(super) fn aft(input: LossInput<'_>, sum: &mut ExactSum) {
    let aft = input.task.options.aft;
    input.add_chunks(sum, |start, out| aft.losses(input.simd, input.rows, start, out));
}

pub(super) fn interval_accuracy(input: LossInput<'_>, sum: &mut ExactSum) {
    input.add_rows(sum, |row| {
        let (lower, upper) = input.rows.bounds(row);
        (lower..=upper).contains(&input.rows.predictions[row]).into()
    });
}

/// The logarithm of any number. The kernels' own takes only finite, normal, positive ones.
fn ln(x: f64) -> f64 {
    match x {
        f64::MIN_POSITIVE..=f64::MAX => math::ln(x),
        f64::INFINITY => x,
        0.0.. => f64::NEG_INFINITY,
        _ => f64::NAN,
    }
}

/// The logarithm of one plus any number.
fn ln_1p(x: f64) -> f64 {
    if x.abs() < 0.5 { math::ln_1p(x) } else { ln(1.0 + x) }
}

/// The logarithm of the gamma function, by three terms of Stirling's series.
fn ln_gamma(x: f64) -> f64 {
    /// The series is too coarse for a small `x`, which is first raised by this many steps of Γ(x + 1) = x Γ(x).
    const STEPS: u8 = 8;
    let steps = if x < 100.0 { STEPS } else { 0 };
    let product = (0..steps).map(|step| x + f64::from(step)).product();
    let z = x + f64::from(steps);
    let series = (1.0 / 12.0 - (1.0 / 360.0 - 1.0 / (1260.0 * z * z)) / (z * z)) / z;
    (z - 0.5) * ln(z) - z + 0.5 * ln(std::f64::consts::TAU) + series - ln(product)
}
