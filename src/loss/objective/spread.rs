//! The spread of the residuals: the width over which a loss with a kink is smoothed.
//!
//! Absolute error and the quantile loss have no curvature, and pseudo-Huber has almost none far from zero. Each round
//! rounds their kink off over a width that follows the residuals, so the steps suit labels of any unit. The gaps
//! between several expectiles follow the spread too.

use arrowwood_kernels::math::{exp, ln};
use arrowwood_kernels::sum::ExactSum;
use arrowwood_kernels::{Simd, vectorize};

use super::{LearningTask, MIN_EXPECTILE_GAP, Safeguard, ScoredRows};

/// XGBoost's spread comes from the mean square root of the residuals, which a few gross outliers can decide. A robust
/// spread comes from their mean 16th root. The first is limited to this many times the second.
const MAX_OUTLIER_EFFECT: f64 = 4.0;
/// The smallest robust spread, in [label spreads](Safeguard::label_spread). Rows that are fitted exactly bring the
/// mean 16th root near 0, and so narrow a loss would hold them in place.
const MIN_ROBUST_SPREAD: f64 = 0.2;
/// The largest robust spread, in label spreads. A large share of outliers raises even the mean 16th root.
const MAX_ROBUST_SPREAD: f64 = 3.0;
/// A wide loss learns fast, but under skewed residuals its minimum lies towards their mean. So it narrows once the
/// rounds' learning rates add up to this value, by when most of the signal has been learnt.
const NARROWING_START: f64 = 3.0;
/// Residuals with less [skew](Moments::skew) than this count as symmetric.
const MIN_SKEW: f64 = 0.03;
/// The width falls with a power of the sum of the learning rates. The exponent is this many times the skew.
const POWER_PER_SKEW: f64 = 5.0;
/// The share of the spread at which the narrowing ends.
const MIN_WIDTH: f64 = 0.003;
/// Under normal noise, two expectiles lie about this many spreads apart for each unit between their levels.
const GAP_PER_LEVEL: f64 = 3.0;

/// How an objective turns the residuals into the spread that its gradients take.
#[derive(Clone, Copy)]
pub(super) enum SpreadRule {
    /// XGBoost's spread, with a limit on the effect of outliers.
    Plain,
    /// The plain spread, which narrows in later rounds if the residuals are skewed.
    Narrowing,
    /// The robust spread, which narrows in the same way but never below `huber_slope`.
    NarrowingToHuberSlope,
    /// For each expectile above the first, the gap to expect below it. A single expectile needs no spread.
    ExpectileGaps,
}

impl LearningTask {
    /// Whether each round must measure the spread of all the residuals before it can compute gradients.
    pub fn needs_spread(&self) -> bool {
        match self.objective.definition().spread {
            Some(SpreadRule::ExpectileGaps) => self.outputs > 1,
            rule => rule.is_some(),
        }
    }

    /// The number of sums that [`Self::add_spread`] takes.
    pub fn spread_sums(&self) -> usize {
        if self.needs_spread() { self.moments_per_output() * self.outputs + 1 } else { 0 }
    }

    /// How many of the [`Moments`] are summed. The last two give the skew, which only narrowing needs.
    fn moments_per_output(&self) -> usize {
        match self.objective.definition().spread {
            Some(SpreadRule::Narrowing | SpreadRule::NarrowingToHuberSlope) => 4,
            _ => 2,
        }
    }

    /// Adds rows to `sums`, which holds each output's [`Moments`] and then the total weight.
    pub fn add_spread(&self, simd: Simd, rows: ScoredRows<'_>, sums: &mut [ExactSum]) {
        let Some((total_weight, sums)) = sums.split_last_mut() else { return };
        add_terms(simd, rows.output(0), total_weight, |_| 1.0);
        for (output, sums) in sums.chunks_mut(self.moments_per_output()).enumerate() {
            let rows = rows.output(output);
            add_terms(simd, rows, &mut sums[0], |residual| residual.abs().sqrt());
            add_terms(simd, rows, &mut sums[1], |residual| residual.abs().sqrt().sqrt().sqrt().sqrt());
            if let [_, _, signed_roots, signs] = sums {
                let sign = |residual: f32| if residual == 0.0 { 0.0 } else { residual.signum() };
                add_terms(simd, rows, signed_roots, |residual| residual.abs().sqrt().copysign(residual));
                add_terms(simd, rows, signs, sign);
            }
        }
    }

    /// The spread of each output, from the sums of [`Self::add_spread`] over all the rows. `rate_sum` is the sum of
    /// the earlier rounds' learning rates.
    pub fn spreads(&self, sums: &[f64], rate_sum: f64, safeguards: &[Safeguard]) -> Vec<f64> {
        let total_weight = sums[sums.len() - 1];
        let count = self.moments_per_output();
        let moments = |output: usize| Moments::new(&sums[output * count..][..count], total_weight);
        let limited =
            |output: usize, factor: f64| moments(output).spread(factor, safeguards[output].label_spread);
        let plain = |output: usize| limited(output, MAX_OUTLIER_EFFECT);
        let narrowing = |output: usize| moments(output).narrowing(rate_sum);
        let spread = |output: usize| match self.objective.definition().spread {
            Some(SpreadRule::Narrowing) => narrowing(output) * plain(output),
            Some(SpreadRule::NarrowingToHuberSlope) => {
                (narrowing(output) * limited(output, 1.0)).max(self.options.huber_slope.into())
            }
            Some(SpreadRule::ExpectileGaps) if output > 0 => {
                let level_difference =
                    f64::from(self.options.levels[output] - self.options.levels[output - 1]);
                // Only the first expectile's margin is a prediction, so only its residuals have a spread.
                (GAP_PER_LEVEL * level_difference * plain(0)).max(MIN_EXPECTILE_GAP.into())
            }
            _ => plain(output),
        };
        (0..self.outputs).map(spread).collect()
    }
}

/// Adds each row's weight times `term(residual)` to `sum`.
fn add_terms(simd: Simd, rows: ScoredRows<'_>, sum: &mut ExactSum, term: impl Fn(f32) -> f32) {
    sum.add_chunks(simd, rows.count, |start, out| {
        let each_row = out.iter_mut().zip(&rows.margins[start..]).zip(&rows.labels[start..]);
        vectorize(
            simd,
            #[inline(always)]
            || each_row.for_each(|((out, margin), label)| *out = term(margin - label).into()),
        );
        for (out, &weight) in out.iter_mut().zip(rows.weights.map_or(&[][..], |weights| &weights[start..])) {
            *out *= f64::from(weight);
        }
    });
}

/// Weighted means over one output's residuals.
struct Moments {
    /// The mean square root of a residual's size.
    root: f64,
    /// The mean 16th root of a residual's size.
    root_16: f64,
    /// The mean square root of a residual's size, with the residual's sign.
    signed_root: f64,
    /// The mean sign of a residual.
    sign: f64,
}

impl Moments {
    /// `sums` follows the order of the fields, and may lack the last two.
    fn new(sums: &[f64], total_weight: f64) -> Self {
        let mean = |at: usize| sums.get(at).map_or(0.0, |sum| sum / total_weight);
        Self { root: mean(0), root_16: mean(1), signed_root: mean(2), sign: mean(3) }
    }

    /// XGBoost's spread, or `factor` times the robust spread if that is less.
    fn spread(&self, factor: f64, label_spread: f64) -> f64 {
        let min = MIN_ROBUST_SPREAD * label_spread;
        let max = MAX_ROBUST_SPREAD * label_spread;
        let robust = square(square(square(square(self.root_16)))).max(min);
        square(self.root).min(factor * if max > 0.0 { robust.min(max) } else { robust })
    }

    /// How much the large residuals lean to a different side than most rows do. The skew is 0 for symmetric
    /// residuals, and at most 2.
    fn skew(&self) -> f64 {
        if self.root > 0.0 { (self.signed_root / self.root - self.sign).abs() } else { 0.0 }
    }

    /// The loss's width as a share of the spread, after rounds whose learning rates add up to `rate_sum`.
    fn narrowing(&self, rate_sum: f64) -> f64 {
        let power = POWER_PER_SKEW * (self.skew() - MIN_SKEW);
        if rate_sum <= NARROWING_START || power <= 0.0 {
            return 1.0;
        }
        exp(power * ln(NARROWING_START / rate_sum)).max(MIN_WIDTH)
    }
}

fn square(value: f64) -> f64 {
    value * value
}
