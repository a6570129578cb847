//! Each objective's gradient and hessian, with respect to the margin.

use arrowwood_kernels::Simd;
use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::loss::{self, Derivative};
use arrowwood_kernels::math::{exp, ln, sigmoid};
use arrowwood_kernels::sum::ExactSum;

use super::{Objective, Scored, Task};

impl Task {
    /// The gradients of one output. `spread` matters only if the objective needs it.
    pub fn gradients(&self, simd: Simd, all: Scored<'_>, output: usize, spread: f64, out: &mut [Gradient]) {
        let (rows, options) = (all.output(output), &self.options);
        let kernel = |derivative, predictions, out: &mut _| {
            loss::gradients(simd, derivative, predictions, rows.labels, rows.weights, out)
        };
        match self.objective {
            Objective::SquaredError => {
                kernel(Derivative::Squared(options.scale_pos_weight), rows.predictions, out)
            }
            Objective::RegLogistic | Objective::BinaryLogistic => {
                kernel(Derivative::Logistic(options.scale_pos_weight), rows.predictions, out)
            }
            Objective::LogitRaw => {
                let mut probabilities = rows.margins.to_vec();
                loss::logistic(simd, &mut probabilities);
                kernel(Derivative::Logistic(options.scale_pos_weight), &probabilities, out);
            }
            Objective::Softprob | Objective::Softmax => {
                kernel(Derivative::Softmax(output as f32), rows.predictions, out)
            }
            Objective::SquaredLogError => each(rows, out, |m, _, y| {
                let above = (m + 1.0).max(1e-6);
                let error = ln(above / (1.0 + y));
                (error / above, ((1.0 - error) / (above * above)).max(1e-6))
            }),
            Objective::PseudoHuber => each(rows, out, |m, _, y| {
                let relative = (m - y) / f64::from(options.huber_slope);
                let root = (1.0 + relative * relative).sqrt();
                ((m - y) / root, 1.0 / (root * root * root))
            }),
            Objective::AbsoluteError => each(rows, out, |m, _, y| {
                let length = (spread * spread + (m - y) * (m - y)).sqrt();
                let curvature = if length > 0.0 { spread / length } else { 1.0 };
                ((m - y) * curvature, curvature)
            }),
            Objective::Quantile if spread == 0.0 => out.fill(Gradient::default()),
            Objective::Quantile => each(rows, out, |m, _, y| {
                let x = (m - y) / (0.04 * spread);
                let decay = exp(-2.0 * x.abs());
                let tanh = ((1.0 - decay) / (1.0 + decay)).copysign(x);
                let slope = if x.abs() < 1e-5 { 1.0 } else { tanh / x };
                (
                    spread / 2.0 * (tanh + 1.0 - 2.0 * f64::from(options.levels[output])),
                    12.5 * slope.max(3e-4),
                )
            }),
            Objective::Expectile => self.expectile(all, output, out),
            Objective::Aft => {
                for (row, out) in out.iter_mut().enumerate() {
                    let ((lower, upper), weight) = (all.bounds(row), all.weight(row));
                    let (g, h) = options.aft.derivatives(all.margins[row].into(), lower, upper);
                    *out = Gradient { g: g as f32 * weight, h: h as f32 * weight };
                }
            }
            Objective::Cox | Objective::Pairwise | Objective::Ndcg | Objective::Map => {
                unreachable!("it needs whole pages")
            }
            Objective::Hinge => each(rows, out, |m, _, y| {
                let side = 2.0 * y - 1.0;
                if side * m < 1.0 { (-side, 1.0) } else { (0.0, f32::MIN_POSITIVE.into()) }
            }),
            Objective::Poisson => {
                each(rows, out, |m, p, y| (p - y, exp(m + f64::from(options.max_delta_step))))
            }
            Objective::Gamma => each(rows, out, |_, p, y| {
                let factor = if y == 1.0 { options.scale_pos_weight.into() } else { 1.0 };
                (factor * (1.0 - y / p), factor * y / p)
            }),
            Objective::Tweedie => each(rows, out, |m, _, y| {
                let power = f64::from(options.tweedie_power);
                let (a, b) = (y * exp((1.0 - power) * m), exp((2.0 - power) * m));
                (b - a, (power - 1.0) * a + (2.0 - power) * b)
            }),
        }
    }

    /// The loss by which an output's gradients can be [packed](loss::packed).
    pub fn packing(&self, output: usize) -> Option<Derivative> {
        match (self.objective, self.options.scale_pos_weight) {
            (Objective::SquaredError, 1.0) => Some(Derivative::Squared(1.0)),
            (Objective::RegLogistic | Objective::BinaryLogistic, factor) => {
                Some(Derivative::Logistic(factor))
            }
            (Objective::Softprob | Objective::Softmax, _) => Some(Derivative::Softmax(output as f32)),
            _ => None,
        }
    }

    /// Whether rows with these labels and weights allow [`Self::packing`].
    pub fn can_pack(&self, labels: &[f32], weights: Option<&[f32]>) -> bool {
        let binary = || labels.iter().all(|&label| label == 0.0 || label == 1.0);
        weights.is_none() && self.packing(0).is_some() && (!self.objective.is_binary() || binary())
    }

    /// An output's margin moves its own expectile and all the higher ones.
    fn expectile(&self, all: Scored<'_>, output: usize, out: &mut [Gradient]) {
        for (row, out) in out.iter_mut().enumerate() {
            let (mut g, mut h) = (0.0, 0.0);
            for (higher, &level) in self.options.levels.iter().enumerate().skip(output) {
                let residual =
                    f64::from(all.predictions[higher * all.rows + row]) - f64::from(all.labels[row]);
                let side = f64::from(if residual >= 0.0 { 1.0 - level } else { level });
                (g, h) = (g + side * residual, h + side);
            }
            let slope =
                if output == 0 { 1.0 } else { f64::from(sigmoid(all.margins[output * all.rows + row])) };
            let weight = f64::from(all.weight(row));
            *out = Gradient { g: (weight * slope * g) as f32, h: (weight * slope * slope * h) as f32 };
        }
    }

    /// Adds to one sum for each output and, last, to the sum of weights. [`Self::spreads`] finishes them.
    pub fn add_spread(&self, simd: Simd, all: Scored<'_>, sums: &mut [ExactSum]) {
        for (output, sum) in sums.iter_mut().enumerate() {
            let rows = (output < self.outputs).then(|| all.output(output));
            let root = |row: usize| {
                rows.map_or(1.0, |rows| {
                    (f64::from(rows.margins[row]) - f64::from(rows.labels[row])).abs().sqrt()
                })
            };
            sum.add_chunks(simd, all.rows, |start, out| {
                (start..).zip(out).for_each(|(row, out)| *out = f64::from(all.weight(row)) * root(row));
            });
        }
    }

    /// For each output, the square of the mean square root of the residuals' sizes.
    pub fn spreads(&self, sums: &[f64]) -> Vec<f64> {
        sums[..self.outputs]
            .iter()
            .map(|sum| (sum / sums[self.outputs]) * (sum / sums[self.outputs]))
            .collect()
    }
}

/// Weights what `derivatives` makes of each row's margin, prediction and label.
fn each(rows: Scored<'_>, out: &mut [Gradient], derivatives: impl Fn(f64, f64, f64) -> (f64, f64)) {
    for (((out, &margin), &prediction), &label) in
        out.iter_mut().zip(rows.margins).zip(rows.predictions).zip(rows.labels)
    {
        let (g, h) = derivatives(margin.into(), prediction.into(), label.into());
        *out = Gradient { g: g as f32, h: h as f32 };
    }
    for (out, weight) in out.iter_mut().zip(rows.weights.unwrap_or_default()) {
        *out = Gradient { g: out.g * weight, h: out.h * weight };
    }
}
