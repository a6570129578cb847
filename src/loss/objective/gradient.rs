//! The gradient and the hessian of each row-wise objective, with respect to the margin.
//!
//! Where a loss's second derivative would make Newton's step overshoot, the hessian is a larger curvature.

use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::loss::{self, Derivative};
use arrowwood_kernels::math::{exp, ln_1p, sigmoid};
use arrowwood_kernels::{Simd, vectorize};

use super::{LearningTask, ObjectiveOptions, ScoredRows};

/// The floor under a hessian that would be 0 for a quantile or an expectile at level 0 or 1.
const MIN_HESSIAN: f64 = 1e-30;

/// How an objective computes its gradients.
#[derive(Clone, Copy)]
pub(super) enum Gradients {
    /// A SIMD kernel computes them. The function chooses the kernel's loss, given the output.
    Kernel(fn(&ObjectiveOptions, usize) -> Derivative),
    /// A function of this file computes them. It is called once for many rows, so its loop is compiled for its own loss.
    RowWise(fn(GradientInput<'_>, &mut [Gradient])),
    /// A row's gradient depends on other rows, so [`Ranker`](super::Ranker) or [`RiskSets`](super::RiskSets) computes
    /// it from whole pages.
    ByPage,
}

/// What the gradients of one output are computed from.
#[derive(Clone, Copy)]
pub(super) struct GradientInput<'a> {
    simd: Simd,
    options: &'a ObjectiveOptions,
    /// The rows, with all their outputs.
    rows: ScoredRows<'a>,
    output: usize,
    /// The round's [spread](super::spread) for this output, if the objective has one.
    spread: f64,
}

impl GradientInput<'_> {
    /// Fills `out` with the weighted gradients. `derivatives(margin, prediction, label)` gives a row's gradient and
    /// hessian before its weight.
    fn fill(self, out: &mut [Gradient], derivatives: impl Fn(f64, f64, f64) -> (f64, f64)) {
        let rows = self.rows.output(self.output);
        let each_row = out.iter_mut().zip(rows.margins).zip(rows.predictions).zip(rows.labels);
        vectorize(
            self.simd,
            #[inline(always)]
            move || {
                for (((out, &margin), &prediction), &label) in each_row {
                    let (g, h) = derivatives(margin.into(), prediction.into(), label.into());
                    *out = Gradient { g: g as f32, h: h as f32 };
                }
            },
        );
        for (out, weight) in out.iter_mut().zip(rows.weights.unwrap_or_default()) {
            *out = Gradient { g: out.g * weight, h: out.h * weight };
        }
    }
}

impl LearningTask {
    /// Computes the weighted gradients of one output. `spread` matters only if the task [needs one](Self::needs_spread).
    pub fn gradients(
        &self,
        simd: Simd,
        rows: ScoredRows<'_>,
        output: usize,
        spread: f64,
        out: &mut [Gradient],
    ) {
        let options = &self.options;
        match self.objective.definition().gradients {
            Gradients::Kernel(derivative) => {
                let ScoredRows { predictions, labels, weights, .. } = rows.output(output);
                loss::gradients(simd, derivative(options, output), predictions, labels, weights, out);
            }
            Gradients::RowWise(compute) => {
                compute(GradientInput { simd, options, rows, output, spread }, out)
            }
            Gradients::ByPage => unreachable!("it needs whole pages"),
        }
    }

    /// The kernel's loss for an output, if the objective has one. Such gradients can be [packed](loss::packed) into
    /// one float for each row.
    pub fn packed_derivative(&self, output: usize) -> Option<Derivative> {
        match self.objective.definition().gradients {
            Gradients::Kernel(derivative) => Some(derivative(&self.options, output)),
            Gradients::RowWise(_) | Gradients::ByPage => None,
        }
    }

    /// Whether the gradients of these rows can be packed. A packed gradient has no space for a weight, or for a binary
    /// label that lies between 0 and 1.
    pub fn can_pack(&self, labels: &[f32], weights: Option<&[f32]>) -> bool {
        if weights.is_some() || self.packed_derivative(0).is_none() {
            return false;
        }
        !self.objective.is_binary() || labels.iter().all(|&label| label == 0.0 || label == 1.0)
    }
}

pub(super) fn gamma(input: GradientInput<'_>, out: &mut [Gradient]) {
    input.fill(out, |_, prediction, label| (1.0 - label / prediction, label / prediction));
}

pub(super) fn poisson(input: GradientInput<'_>, out: &mut [Gradient]) {
    let max_delta_step = f64::from(input.options.max_delta_step);
    input.fill(out, |margin, prediction, label| (prediction - label, exp(margin + max_delta_step)));
}

pub(super) fn tweedie(input: GradientInput<'_>, out: &mut [Gradient]) {
    let power = f64::from(input.options.tweedie_power);
    input.fill(out, |margin, _, label| {
        let label_term = label * exp((1.0 - power) * margin);
        let mean_term = exp((2.0 - power) * margin);
        (mean_term - label_term, (power - 1.0) * label_term + (2.0 - power) * mean_term)
    });
}

pub(super) fn hinge(input: GradientInput<'_>, out: &mut [Gradient]) {
    input.fill(out, |margin, _, label| {
        let sign = 2.0 * label - 1.0;
        if sign * margin < 1.0 { (-sign, 1.0) } else { (0.0, f32::MIN_POSITIVE.into()) }
    });
}

/// Squared log error is not convex, and is not defined for a margin of -1 or less.
pub(super) fn squared_log_error(input: GradientInput<'_>, out: &mut [Gradient]) {
    input.fill(out, |margin, _, label| {
        // Near -1 and below it, the loss is continued as a straight line, whose step leads back into the domain.
        let clamped = margin.max((1.0 + label).min(1.0) / 8.0 - 1.0);
        let distance_to_edge = 1.0 + clamped;
        let error = ln_1p((clamped - label) / (1.0 + label));
        // The second derivative has `1 - error`. The other term keeps a step within four fifths of the way to -1.
        let curvature = (1.0 - error).max(1.25 * error);
        (error / distance_to_edge, curvature / (distance_to_edge * (distance_to_edge + (clamped - margin))))
    });
}

/// Absolute error and pseudo-Huber both train on the pseudo-Huber loss whose slope parameter is the round's spread.
pub(super) fn smooth_absolute_error(input: GradientInput<'_>, out: &mut [Gradient]) {
    input.fill(out, |margin, _, label| smooth_absolute_derivatives(input.spread, margin - label).into());
}

/// The gradient and the curvature of absolute error whose kink is rounded off over the width `spread`.
///
/// The curvature is that of the parabola which touches the loss at the residual and has its minimum at the label. So
/// no step passes the labels.
#[inline]
pub(crate) fn smooth_absolute_derivatives(spread: f64, residual: f64) -> [f64; 2] {
    let length = (spread * spread + residual * residual).sqrt();
    let curvature = if length > 0.0 { spread / length } else { 1.0 };
    [residual * curvature, curvature]
}

/// The true first and second derivatives of the pseudo-Huber loss at `huber_slope`, from which the intercept is found.
pub(crate) fn pseudo_huber_derivatives(options: &ObjectiveOptions, residual: f64) -> [f64; 2] {
    let relative = residual / f64::from(options.huber_slope);
    let root = (1.0 + relative * relative).sqrt();
    [residual / root, 1.0 / (root * root * root)]
}

/// The quantile loss, with a hyperbolic tangent in place of the step in its gradient.
pub(super) fn quantile(input: GradientInput<'_>, out: &mut [Gradient]) {
    /// The width over which the kink is rounded off, as a share of the spread.
    const WIDTH: f64 = 0.04;
    /// The curvature at a residual of 0, which is `1 / (2 * WIDTH)`.
    const PEAK_CURVATURE: f64 = 12.5;
    /// A row is far from its quantile beyond this many widths, which is eight spreads.
    const FAR: f64 = 200.0;

    let spread = input.spread;
    if spread == 0.0 {
        return out.fill(Gradient::default());
    }
    let level = f64::from(input.options.levels[input.output]);
    input.fill(
        out,
        #[inline(always)]
        move |margin, _, label| {
            let x = (margin - label) / (WIDTH * spread);
            let decay = exp(-2.0 * x.abs());
            let tanh = ((1.0 - decay) / (1.0 + decay)).copysign(x);
            let g = spread / 2.0 * (tanh + 1.0 - 2.0 * level);
            let h = match x.abs() {
                ..1e-5 => PEAK_CURVATURE,
                // A far row's step leads to its label. With the usual curvature it would creep on the loss's flatter side.
                FAR.. => (g / (margin - label)).max(MIN_HESSIAN),
                _ => PEAK_CURVATURE * (tanh / x),
            };
            (g, h)
        },
    );
}

pub(super) fn expectile(input: GradientInput<'_>, out: &mut [Gradient]) {
    if input.output > 0 {
        return expectile_gap(input, out);
    }
    let level = input.options.levels[0];
    input.fill(out, |margin, _, label| {
        let weight = expectile_weight(level, margin - label);
        (weight * (margin - label), weight.max(MIN_HESSIAN))
    });
}

/// The gradients of an expectile above the first, whose margin is its gap to the one below, before softplus.
///
/// The gap's step is this expectile's step minus that of the one below. Otherwise all the outputs would correct the
/// same error.
fn expectile_gap(input: GradientInput<'_>, out: &mut [Gradient]) {
    let GradientInput { options, rows, output, spread: expected_gap, .. } = input;
    let levels = &options.levels;
    // Dividing a gradient by its level's typical curvature turns it into a step.
    let typical_curvature =
        |output: usize| f64::from((levels[output] * (1.0 - levels[output])).max(1e-6)).sqrt();
    let lower_typical = typical_curvature(output - 1);
    let upper_typical = typical_curvature(output);
    for (row, out) in out.iter_mut().enumerate() {
        let step_and_curvature = |output: usize, typical: f64| {
            let residual =
                f64::from(rows.predictions[output * rows.count + row]) - f64::from(rows.labels[row]);
            let curvature = expectile_weight(levels[output], residual) / typical;
            (curvature * residual, curvature)
        };
        let (lower_step, lower_curvature) = step_and_curvature(output - 1, lower_typical);
        let (upper_step, upper_curvature) = step_and_curvature(output, upper_typical);
        // Softplus is flat where a gap has closed. Without a floor under its slope, the gap would never open again.
        let slope =
            f64::from(sigmoid(rows.margins[output * rows.count + row])).max(expected_gap.min(1.0) / 2.0);
        let g = slope * (upper_step - lower_step);
        let h = slope * slope * upper_curvature.max(lower_curvature);
        let weight = rows.weight(row);
        *out = Gradient { g: g as f32 * weight, h: h.max(MIN_HESSIAN) as f32 * weight };
    }
}

/// The factor by which the expectile loss multiplies a squared residual.
pub(crate) fn expectile_weight(level: f32, residual: f64) -> f64 {
    if residual >= 0.0 { 1.0 - f64::from(level) } else { level.into() }
}

pub(super) fn aft(input: GradientInput<'_>, out: &mut [Gradient]) {
    input.options.aft.for_each_derivatives(input.simd, input.rows, |row, [g, h]| {
        let weight = input.rows.weight(row);
        out[row] = Gradient { g: g as f32 * weight, h: h as f32 * weight };
    });
}
