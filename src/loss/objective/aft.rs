//! The accelerated failure time (AFT) model: the logarithm of a survival time is the margin plus scaled noise.
//!
//! A label is a pair of bounds. They are equal for an event that was seen; a lower bound of 0 or an
//! infinite upper one means that the time is censored on that side.
//!
//! Probabilities are kept as logarithms, so the loss and its derivatives stay right far into the tails.

use std::ops::Range;

use arrowwood_kernels::math::{exp, ln, ln_1p};
use arrowwood_kernels::{Simd, vectorize};
use strum::VariantArray;

use super::ScoredRows;
use crate::base::named::Named;

/// The distribution of the noise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
pub(crate) enum Distribution {
    #[strum(serialize = "normal")]
    Normal,
    #[strum(serialize = "logistic")]
    Logistic,
    #[strum(serialize = "extreme")]
    Extreme,
}

impl Named for Distribution {}

/// The AFT loss, with its two parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Aft {
    pub distribution: Distribution,
    pub scale: f32,
}

/// The negative logarithm of a density or a probability, with its first two derivatives with respect to the noise `z`.
#[derive(Clone, Copy, Default)]
struct NegativeLog {
    value: f64,
    slope: f64,
    curvature: f64,
}

/// Rows are grouped by their kind of censoring this many at a time.
const CHUNK: usize = 256;
/// The logarithm of √(2π).
const LN_ROOT_TAU: f64 = 0.918_938_533_204_672_8;
/// The extreme distribution's noise is capped at this value, so that the square of `exp(z)` is finite.
const MAX_EXTREME_Z: f64 = 300.0;
/// Above this curvature both derivatives are scaled down, which keeps the Newton step and fits 32 bits.
const MAX_CURVATURE: f64 = 1e12;
/// The floor that keeps a hessian above zero far into a tail.
const MIN_CURVATURE: f64 = 1e-16;

impl Distribution {
    /// The density of the noise at `z`.
    #[inline(always)]
    fn density(self, z: f64) -> NegativeLog {
        match self {
            Self::Normal => NegativeLog { value: z * z / 2.0 + LN_ROOT_TAU, slope: z, curvature: 1.0 },
            Self::Logistic => {
                let decay = exp(-z.abs());
                NegativeLog {
                    value: z.abs() + 2.0 * ln_1p(decay),
                    slope: ((1.0 - decay) / (1.0 + decay)).copysign(z),
                    curvature: 2.0 * decay / ((1.0 + decay) * (1.0 + decay)),
                }
            }
            Self::Extreme => {
                let w = exp(z.min(MAX_EXTREME_Z));
                NegativeLog { value: w - z, slope: w - 1.0, curvature: w }
            }
        }
    }

    /// The probability that the noise is above `z`.
    #[inline(always)]
    fn above(self, z: f64) -> NegativeLog {
        match self {
            Self::Normal => {
                let neg_log_density = z * z / 2.0 + LN_ROOT_TAU;
                let excess = normal_excess(z.abs());
                if z >= 0.0 {
                    let hazard = z + excess;
                    return NegativeLog {
                        value: neg_log_density + ln(hazard),
                        slope: hazard,
                        curvature: hazard * excess,
                    };
                }
                let density = exp(-neg_log_density);
                let below = density / (excess - z);
                let hazard = density / (1.0 - below);
                NegativeLog { value: -ln_1p(-below), slope: hazard, curvature: hazard * (hazard - z) }
            }
            Self::Logistic => {
                let decay = exp(-z.abs());
                NegativeLog {
                    value: z.max(0.0) + ln_1p(decay),
                    slope: if z > 0.0 { 1.0 } else { decay } / (1.0 + decay),
                    curvature: decay / ((1.0 + decay) * (1.0 + decay)),
                }
            }
            Self::Extreme => {
                let w = exp(z.min(MAX_EXTREME_Z));
                NegativeLog { value: w, slope: w, curvature: w }
            }
        }
    }

    /// The probability that the noise is below `z`.
    #[inline(always)]
    fn below(self, z: f64) -> NegativeLog {
        // The normal and logistic distributions are symmetric.
        if self != Self::Extreme {
            let mirrored = self.above(-z);
            return NegativeLog { slope: -mirrored.slope, ..mirrored };
        }
        let w = exp(z.min(MAX_EXTREME_Z));
        // For a small `w`, `1 - exp(-w)` would lose its precision, so its series is used.
        if w < 1e-5 {
            return NegativeLog { value: w / 2.0 - z, slope: w / 2.0 - 1.0, curvature: w / 2.0 };
        }
        let survival = if w < 700.0 { exp(-w) } else { 0.0 };
        let rate = w * survival / (1.0 - survival);
        NegativeLog { value: -ln_1p(-survival), slope: -rate, curvature: rate * (rate + w - 1.0) }
    }
}

/// How far the normal distribution's hazard, which is its density over its mass above `z`, exceeds a `z` of 0 or more.
/// The relative error is below 1e-13.
#[inline(always)]
fn normal_excess(z: f64) -> f64 {
    /// The polynomial in `u` that interpolates the excess over `t` at 24 Chebyshev nodes, from the lowest power up.
    const COEFFICIENTS: [[f64; 4]; 6] = [
        [0.4512142889789382, 0.29555112537981854, 0.10048917595268829, -0.01687948198029785],
        [-0.0345561229237629, -0.008425916932422015, 0.007914132884963265, 0.0052001139380842215],
        [-0.0011221573115865586, -0.001990356319466503, -9.33398988447084e-05, 0.000621468610569604],
        [0.00014850675288127167, -0.00016645033867306402, -7.182035359461313e-05, 3.777181206804268e-05],
        [2.540140098935555e-05, -6.716523542139422e-06, -7.029211667091185e-06, 7.240934647280633e-07],
        [1.3880842931071742e-06, 1.081462526550906e-08, -1.439538682687203e-07, -1.2152797079344178e-08],
    ];
    let t = 4.0 / (4.0 + z);
    let u = 2.0 * t - 1.0;
    let square = u * u;
    // Four terms at a time make a shorter chain of dependent operations than Horner's rule alone.
    let add_four = |higher: f64, [a, b, c, d]: &[f64; 4]| {
        higher * (square * square) + ((a + b * u) + square * (c + d * u))
    };
    t * COEFFICIENTS.iter().rev().fold(0.0, add_four)
}

/// The probability of an interval: that of the tail `outer` minus that of the tail `inner`, which lies within it.
#[inline(always)]
fn between(outer: NegativeLog, inner: NegativeLog) -> NegativeLog {
    let ratio = exp(outer.value - inner.value);
    let rest = (1.0 - ratio).max(1e-15);
    let odds = ratio / rest;
    let change = inner.slope - outer.slope;
    NegativeLog {
        value: outer.value - ln(rest),
        slope: outer.slope - odds * change,
        curvature: outer.curvature - odds * (inner.curvature - outer.curvature)
            + odds * (1.0 + odds) * change * change,
    }
}

/// What a label says about the time.
#[derive(Clone, Copy, strum::VariantArray)]
enum Censoring {
    Exact,
    /// There is only a lower bound.
    Right,
    /// There is only an upper bound.
    Left,
    Interval,
    /// There is neither bound.
    Unknown,
}

impl Censoring {
    /// A lower bound of 0 or an infinite upper bound is absent. The kinds come in no order, so a table replaces branches.
    #[inline(always)]
    fn of(lower: f32, upper: f32) -> Self {
        let both = std::hint::select_unpredictable(lower == upper, Self::Exact, Self::Interval);
        [[Self::Unknown, Self::Left], [Self::Right, both]][usize::from(lower > 0.0)]
            [usize::from(upper.is_finite())]
    }
}

/// A row's margin and label.
#[derive(Clone, Copy)]
struct Row {
    margin: f64,
    lower: f32,
    upper: f32,
    censoring: Censoring,
}

impl Aft {
    /// The likelihood of a label on the scale of the noise.
    ///
    /// All of this is inlined, so that the loss and its derivatives each compute only their own part.
    #[inline(always)]
    fn likelihood(self, Row { margin, lower, upper, censoring }: Row) -> NegativeLog {
        let noise = self.distribution;
        let [low, high] = [
            (ln(lower.into()) - margin) / f64::from(self.scale),
            (ln(upper.into()) - margin) / f64::from(self.scale),
        ];
        match censoring {
            Censoring::Unknown => NegativeLog::default(),
            Censoring::Right => noise.above(low),
            Censoring::Left => noise.below(high),
            Censoring::Exact => noise.density(low),
            // An interval is the difference of two tails, which is more precise on the side where they are small.
            Censoring::Interval if low > 0.0 => between(noise.above(low), noise.above(high)),
            Censoring::Interval => between(noise.below(high), noise.below(low)),
        }
    }

    #[inline(always)]
    fn loss_of(self, row: Row) -> f64 {
        let change_of_variable = match row.censoring {
            Censoring::Exact => ln(f64::from(self.scale) * f64::from(row.lower)),
            _ => 0.0,
        };
        self.likelihood(row).value + change_of_variable
    }

    #[inline(always)]
    fn derivatives_of(self, row: Row) -> [f64; 2] {
        let NegativeLog { slope, curvature, .. } = self.likelihood(row);
        let scale = f64::from(self.scale);
        let slope = if curvature > MAX_CURVATURE { slope / curvature * MAX_CURVATURE } else { slope };
        [-slope / scale, curvature.clamp(MIN_CURVATURE, MAX_CURVATURE) / (scale * scale)]
    }

    /// The loss's first and second derivatives with respect to the margin.
    pub fn derivatives(self, margin: f64, lower: f32, upper: f32) -> [f64; 2] {
        self.derivatives_of(Row { margin, lower, upper, censoring: Censoring::of(lower, upper) })
    }

    /// Calls `each(row, derivatives)` for all the `rows`, in any order.
    pub fn for_each_derivatives(self, simd: Simd, rows: ScoredRows<'_>, each: impl FnMut(usize, [f64; 2])) {
        self.map_rows(
            simd,
            rows,
            0..rows.count,
            #[inline(always)]
            |aft, row| aft.derivatives_of(row),
            each,
        );
    }

    /// Writes the negative logarithm of the likelihood of each row from `start` on.
    pub fn losses(self, simd: Simd, rows: ScoredRows<'_>, start: usize, out: &mut [f64]) {
        let range = start..start + out.len();
        self.map_rows(
            simd,
            rows,
            range,
            #[inline(always)]
            |aft, row| aft.loss_of(row),
            |row, loss| out[row - start] = loss,
        );
    }

    /// Calls `each(row, formula(row))` for a `range` of rows. The rows are taken one kind of censoring at a time, so that
    /// each kind has a loop that vectorises.
    #[inline(always)]
    fn map_rows<T: Copy + Default>(
        self,
        simd: Simd,
        rows: ScoredRows<'_>,
        range: Range<usize>,
        formula: impl Fn(Self, Row) -> T + Copy,
        mut each: impl FnMut(usize, T),
    ) {
        let mut groups = [const { RowGroup::EMPTY }; Censoring::VARIANTS.len()];
        let mut results = [T::default(); CHUNK];
        for start in range.clone().step_by(CHUNK) {
            for row in start..range.end.min(start + CHUNK) {
                let (lower, upper) = rows.bounds(row);
                groups[Censoring::of(lower, upper) as usize].push(row, [rows.margins[row], lower, upper]);
            }
            for (group, &censoring) in groups.iter_mut().zip(Censoring::VARIANTS) {
                let results = &mut results[..std::mem::take(&mut group.len)];
                vectorize(
                    simd,
                    #[inline(always)]
                    // Each arm passes its distribution as a constant, so that its loops have only that one's formulas.
                    || match self.distribution {
                        Distribution::Normal => group.map(
                            Self { distribution: Distribution::Normal, ..self },
                            censoring,
                            formula,
                            results,
                        ),
                        Distribution::Logistic => group.map(
                            Self { distribution: Distribution::Logistic, ..self },
                            censoring,
                            formula,
                            results,
                        ),
                        Distribution::Extreme => group.map(
                            Self { distribution: Distribution::Extreme, ..self },
                            censoring,
                            formula,
                            results,
                        ),
                    },
                );
                group.rows.iter().zip(results).for_each(|(&row, result)| each(row, *result));
            }
        }
    }
}

/// The rows of one chunk that have the same kind of censoring.
struct RowGroup {
    len: usize,
    rows: [usize; CHUNK],
    /// The margins, the lower bounds and the upper bounds.
    columns: [[f32; CHUNK]; 3],
}

impl RowGroup {
    const EMPTY: Self = Self { len: 0, rows: [0; CHUNK], columns: [[0.0; CHUNK]; 3] };

    #[inline(always)]
    fn push(&mut self, row: usize, values: [f32; 3]) {
        self.rows[self.len] = row;
        for (column, value) in self.columns.iter_mut().zip(values) {
            column[self.len] = value;
        }
        self.len += 1;
    }

    /// Applies `formula` to as many rows as `out` has. Each kind of censoring gets a loop without the others.
    #[inline(always)]
    fn map<T>(&self, aft: Aft, censoring: Censoring, formula: impl Fn(Aft, Row) -> T, out: &mut [T]) {
        match censoring {
            Censoring::Exact => self.map_as(aft, Censoring::Exact, formula, out),
            Censoring::Right => self.map_as(aft, Censoring::Right, formula, out),
            Censoring::Left => self.map_as(aft, Censoring::Left, formula, out),
            Censoring::Interval => self.map_as(aft, Censoring::Interval, formula, out),
            Censoring::Unknown => self.map_as(aft, Censoring::Unknown, formula, out),
        }
    }

    #[inline(always)]
    fn map_as<T>(&self, aft: Aft, censoring: Censoring, formula: impl Fn(Aft, Row) -> T, out: &mut [T]) {
        let [margins, lowers, uppers] = &self.columns;
        for (((out, &margin), &lower), &upper) in out.iter_mut().zip(margins).zip(lowers).zip(uppers) {
            *out = formula(aft, Row { margin: margin.into(), lower, upper, censoring });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_normal_hazard_is_that_of_a_series_and_of_a_continued_fraction() {
        for z in (0..400).map(|step| f64::from(step) / 100.0).chain([7.0, 30.0, 1e3, 1e9]) {
            let excess = if z < 1.5 {
                let mass_over_density =
                    z * (1..=60).rev().fold(1.0, |sum, n| 1.0 + sum * z * z / f64::from(2 * n + 1));
                1.0 / (0.5 * (z * z / 2.0 + LN_ROOT_TAU).exp() - mass_over_density) - z
            } else {
                1.0 / (2..=2000).rev().fold(z, |rest, n| z + f64::from(n) / rest)
            };
            assert!((normal_excess(z) / excess - 1.0).abs() < 1e-13, "{z}");
        }
    }

    #[test]
    fn rows_that_are_grouped_by_censoring_get_the_bits_of_single_rows() {
        let kinds = [(3.0, 3.0), (0.0, 3.0), (3.0, f32::INFINITY), (2.0, 5.0), (0.0, f32::INFINITY)];
        let count = 2 * CHUNK + 9;
        let (lowers, uppers): (Vec<f32>, Vec<f32>) =
            (0..count).map(|row| kinds[row * row / 7 % kinds.len()]).unzip();
        let margins = Vec::from_iter((0..count).map(|row| (row % 41) as f32 - 20.0));
        let labels = [lowers, uppers].concat();
        let rows =
            ScoredRows { count, margins: &margins, predictions: &margins, labels: &labels, weights: None };
        for (simd, &distribution) in Simd::available()
            .into_iter()
            .flat_map(|simd| Distribution::VARIANTS.iter().map(move |it| (simd, it)))
        {
            let aft = Aft { distribution, scale: 0.8 };
            let (mut losses, mut derivatives) = (vec![f64::NAN; count], vec![[f64::NAN; 2]; count]);
            aft.losses(simd, rows, 1, &mut losses[1..]);
            aft.for_each_derivatives(simd, rows, |row, pair| derivatives[row] = pair);
            for at in 1..count {
                let (lower, upper) = rows.bounds(at);
                let row =
                    Row { margin: margins[at].into(), lower, upper, censoring: Censoring::of(lower, upper) };
                assert_eq!(
                    (losses[at], derivatives[at]),
                    (aft.loss_of(row), aft.derivatives_of(row)),
                    "{at}"
                );
            }
        }
    }

    #[test]
    fn derivatives_are_those_of_the_loss() {
        for (_, distribution) in Distribution::names() {
            let aft = Aft { distribution, scale: 0.8 };
            for (lower, upper) in [(3.0, 3.0), (0.0, 3.0), (3.0, f32::INFINITY), (2.0, 5.0), (3.0, 3.01)] {
                for margin in [-15.0, -3.0, -0.1, 1.0, 2.5, 3.6, 12.0, 60.0] {
                    let [before, here, after] = [-1e-3, 0.0, 1e-3].map(|step| {
                        aft.loss_of(Row {
                            margin: margin + step,
                            lower,
                            upper,
                            censoring: Censoring::of(lower, upper),
                        })
                    });
                    let [g, h] = aft.derivatives(margin, lower, upper);
                    let case = format!("{distribution:?} {lower} {upper} {margin}");
                    assert!((g - (after - before) / 2e-3).abs() < 1e-4 * g.abs().max(1.0), "{case}");
                    assert!((h - (after - 2.0 * here + before) / 1e-6).abs() < 1e-3 * h.max(1.0), "{case}");
                }
            }
        }
    }
}
