//! The intercept: for each output, the constant prediction that minimises the weighted loss before any tree.
//!
//! Each objective declares an [`InterceptRule`], and this module applies it to the training labels.

use arrowwood_kernels::math::{exp, from_ordered_bits, ln, ln_1p, ordered_bits};

use super::label_sums::LabelSums;
use crate::Result;
use crate::base::named::Named;
use crate::loss::objective::{InterceptRule, Link, MIN_EXPECTILE_GAP, ScoredRows, expectile_weight};

/// The share that stands in for a class with no rows, whose best margin would be infinite.
const ABSENT_SHARE: f64 = 1e-6;
/// A bound on the absolute logarithm of a normal 32-bit float.
const MAX_LOG: f32 = 87.0;

impl LabelSums<'_> {
    /// Checks the `base_score` parameter, and returns one value for each output. Returns `None` if it is not set.
    pub fn given_base_score(&self, given: &[f32]) -> Result<Option<Vec<f32>>> {
        let objective = self.task.objective;
        let outputs = self.task.outputs;
        for &score in given {
            let needs = match objective.link() {
                Link::Logistic if score > 0.0 && score < 1.0 => continue,
                Link::Logistic => "a probability between 0 and 1",
                Link::Exponential if score > 0.0 => continue,
                Link::Exponential => "a number above 0",
                _ => continue,
            };
            bail!(Usage, "`base_score` is {score}, but `{}` needs {needs}", objective.name());
        }
        match given.len() {
            0 => Ok(None),
            1 => Ok(Some(vec![given[0]; outputs])),
            count if count == outputs => Ok(Some(given.into())),
            count => bail!(
                Usage,
                "`base_score` has {count} numbers; give one, or one for each of the {outputs} outputs"
            ),
        }
    }

    /// The intercept of each output, in the form of `base_score`.
    pub fn base_score(&self) -> Result<Vec<f32>> {
        let options = &self.task.options;
        let scores = match self.task.objective.intercept_rule() {
            InterceptRule::Constant(score) => vec![score],
            InterceptRule::Mean => self.label_means()?,
            InterceptRule::MeanOfLog1p => {
                self.means(|_, label| ln_1p(label))?.into_iter().map(exp_m1).collect()
            }
            InterceptRule::Median => self.medians()?,
            InterceptRule::Quantiles => {
                let levels: Vec<f64> = options.levels.iter().copied().map(f64::from).collect();
                self.quantiles(&levels)?
            }
            InterceptRule::Expectiles => self.expectiles()?,
            InterceptRule::PositiveShare => self.positive_shares()?,
            InterceptRule::PositiveLogOdds => self.positive_shares()?.into_iter().map(log_odds).collect(),
            InterceptRule::HeavierClass => {
                self.means(|_, label| 2.0 * label - 1.0)?.into_iter().map(sign).collect()
            }
            InterceptRule::LogClassShares => {
                self.log_class_shares(|share| if share > 0.0 { share } else { ABSENT_SHARE })?
            }
            InterceptRule::NewtonFromMedian(derivatives) => {
                self.minimise(self.medians()?, f32::MAX, |rows, output, row, margin| {
                    derivatives(options, margin - rows.label(output, row))
                })?
            }
            InterceptRule::SurvivalTime => vec![exp(self.log_survival_time()?)],
        };
        Ok(scores.into_iter().map(|score| score as f32).collect())
    }

    /// For each output, the positive class's share of the weight, with `scale_pos_weight` counted.
    pub fn positive_shares(&self) -> Result<Vec<f64>> {
        let factor = f64::from(self.task.options.scale_pos_weight);
        let scaled = |share: f64| {
            if factor == 1.0 || share == 1.0 {
                share
            } else {
                factor * share / (factor * share + (1.0 - share))
            }
        };
        Ok(self.label_means()?.into_iter().map(scaled).collect())
    }

    /// The logarithms of the classes' shares, centred on zero. `adjust` must keep each share above zero.
    pub fn log_class_shares(&self, adjust: fn(f64) -> f64) -> Result<Vec<f64>> {
        let shares = self.means(|class, label| (label == class as f64).into())?;
        let logs: Vec<f64> = shares.into_iter().map(|share| ln(adjust(share))).collect();
        let mean = logs.iter().sum::<f64>() / logs.len() as f64;
        Ok(logs.iter().map(|log| log - mean).collect())
    }

    fn medians(&self) -> Result<Vec<f64>> {
        self.quantiles(&vec![0.5; self.task.outputs])
    }

    /// For each output, the label at which the cumulative weight passes the output's level.
    ///
    /// If the level falls exactly between two labels, every value between them has the same loss. The result then lies
    /// `level` of the way from the lower to the higher. To find both, the rank is moved down and up by a rounding error.
    fn quantiles(&self, levels: &[f64]) -> Result<Vec<f64>> {
        let total = self.total_weight()?;
        let rounding = f64::from(f32::EPSILON);
        let ranks_around = |(output, level): (usize, &f64)| {
            [1.0 - rounding, 1.0 + rounding].map(|factor| (output, level * total * factor))
        };
        let labels = self.select(levels.iter().enumerate().flat_map(ranks_around).collect())?;
        let interpolate = |(level, &[low, high]): (&f64, &[f64; 2])| low + level * (high - low);
        Ok(levels.iter().zip(labels.as_chunks().0).map(interpolate).collect())
    }

    fn expectiles(&self) -> Result<Vec<f64>> {
        let levels = &self.task.options.levels;
        let expectiles = self.minimise(self.label_means()?, f32::MAX, |rows, output, row, margin| {
            let residual = margin - rows.label(output, row);
            let weight = expectile_weight(levels[output], residual);
            [weight * residual, weight]
        })?;
        let range = expectiles[levels.len() - 1] - expectiles[0];
        if range > 0.0 && range < 10.0 * f64::from(MIN_EXPECTILE_GAP) * (levels.len() - 1) as f64 {
            bail!(
                Data,
                "the labels' expectiles lie within {range:.1e} of each other, but a model keeps them at least {MIN_EXPECTILE_GAP:e} apart; scale the labels up, or train a model for each level"
            );
        }
        Ok(expectiles)
    }

    /// The best constant margin under `survival:aft`. The search starts from the mean logarithm of the bounds.
    fn log_survival_time(&self) -> Result<f64> {
        let [log_bounds, share_with_lower, share_with_upper] = self.means_of(|rows, _, row| {
            let (lower, upper) = rows.bounds(row);
            let logs = [lower, upper].map(|time| (time > 0.0 && time.is_finite()).then(|| ln(time.into())));
            [logs.iter().flatten().sum(), logs[0].is_some().into(), logs[1].is_some().into()]
        })?[0];
        let mean = log_bounds / (share_with_lower + share_with_upper).max(f64::MIN_POSITIVE);
        // If every time is censored on the same side, the loss has no minimum.
        if share_with_lower == 0.0 || share_with_upper == 0.0 {
            return Ok(mean);
        }
        let margins = self.minimise(vec![mean], MAX_LOG, |rows, _, row, margin| {
            let (lower, upper) = rows.bounds(row);
            self.task.options.aft.derivatives(margin, lower, upper)
        })?;
        Ok(margins[0])
    }

    /// Finds the minimum of each output's convex loss, within `bound` of zero. Each step is a pass over the labels.
    ///
    /// `derivatives(rows, output, row, margin)` gives the first two derivatives of one row's loss.
    fn minimise(
        &self,
        starts: Vec<f64>,
        bound: f32,
        derivatives: impl Fn(&ScoredRows<'_>, usize, usize, f64) -> [f64; 2] + Sync,
    ) -> Result<Vec<f64>> {
        let mut searches: Vec<_> =
            starts.into_iter().map(|start| RootSearch::new(start as f32, bound)).collect();
        while searches.iter().any(|search| !search.is_done) {
            let means = self.means_of(|rows, output, row| {
                derivatives(rows, output, row, searches[output].guess.into())
            })?;
            for (search, [slope, curvature]) in searches.iter_mut().zip(means) {
                if !search.is_done {
                    search.step(slope, curvature);
                }
            }
        }
        Ok(searches.into_iter().map(|search| search.guess.into()).collect())
    }
}

/// Finds the zero of a rising slope by Newton's method, and falls back on bisection.
struct RootSearch {
    guess: f32,
    /// The zero lies between `low` and `high`.
    low: f32,
    high: f32,
    steps: u32,
    is_done: bool,
}

impl RootSearch {
    /// After this many steps only bisection is used, which ends within 32 more.
    const MAX_NEWTON_STEPS: u32 = 16;

    fn new(start: f32, bound: f32) -> Self {
        Self { guess: start.clamp(-bound, bound), low: -bound, high: bound, steps: 0, is_done: false }
    }

    /// Takes the loss's derivatives at the current guess, and chooses the next guess.
    fn step(&mut self, slope: f64, curvature: f64) {
        if slope > 0.0 {
            self.high = self.guess;
        } else {
            self.low = self.guess;
        }
        self.steps += 1;
        let newton = (f64::from(self.guess) - slope / curvature) as f32;
        // Bisecting the floats' bits, and not their distance, finds a root of any size equally fast.
        let middle = from_ordered_bits(ordered_bits(self.low).midpoint(ordered_bits(self.high)));
        self.is_done = slope == 0.0 || newton == self.guess || middle == self.low || middle == self.high;
        if !self.is_done {
            let uses_newton = self.low < newton && newton < self.high && self.steps <= Self::MAX_NEWTON_STEPS;
            self.guess = if uses_newton { newton } else { middle };
        }
    }
}

fn log_odds(share: f64) -> f64 {
    let share =
        if share > 0.0 && share < 1.0 { share } else { share.clamp(ABSENT_SHARE, 1.0 - ABSENT_SHARE) };
    ln(share / (1.0 - share))
}

fn sign(value: f64) -> f64 {
    if value == 0.0 { 0.0 } else { value.signum() }
}

/// Computes `exp(x) - 1` without losing precision where `x` is small.
fn exp_m1(x: f64) -> f64 {
    if x.abs() < 1e-6 { x + x * x / 2.0 } else { exp(x) - 1.0 }
}
