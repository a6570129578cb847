//! Accelerated failure times: the logarithm of a time is the margin plus scaled noise.
//!
//! A label is a pair of bounds. They are equal for an event that was seen; a lower bound of 0 or an
//! infinite upper one means that the time is censored on that side.

use arrowwood_kernels::math::{exp, ln};

use crate::named::Named;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Distribution {
    Normal,
    Logistic,
    Extreme,
}

impl Named for Distribution {
    const NAMES: &'static [(&'static str, Self)] =
        &[("normal", Self::Normal), ("logistic", Self::Logistic), ("extreme", Self::Extreme)];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Aft {
    pub distribution: Distribution,
    pub scale: f32,
}

/// The noise that a time implies, with the distribution there, its density, and the density's slope.
#[derive(Default)]
struct Point {
    z: f64,
    cumulative: f64,
    density: f64,
    slope: f64,
}

/// Derivatives are clipped to this size.
const MOST: f64 = 15.0;

/// The normal distribution's mass above `x`, by a series or else by Laplace's continued fraction.
fn normal_tail(x: f64, density: f64) -> f64 {
    if x < 3.0 {
        0.5 - density * x * (1..=32).rev().fold(1.0, |sum, n| 1.0 + sum * (x * x / f64::from(2 * n + 1)))
    } else {
        density / (1..=48).rev().fold(x, |rest, n| x + f64::from(n) / rest)
    }
}

impl Aft {
    fn point(self, margin: f64, time: f32) -> Point {
        if time == 0.0 || time.is_infinite() {
            return Point { cumulative: f64::from(time > 0.0), ..Point::default() };
        }
        let z = (ln(time.into()) - margin) / f64::from(self.scale);
        match (self.distribution, exp(z)) {
            (Distribution::Normal, _) => {
                let density = exp(-z * z / 2.0) * 0.398_942_280_401_432_7;
                // By way of the error function, so that the far tails round away where XGBoost's do.
                let erf = (1.0 - 2.0 * normal_tail(z.abs(), density)).copysign(z);
                Point { z, cumulative: 0.5 * (1.0 + erf), density, slope: -z * density }
            }
            (Distribution::Logistic, w) => {
                let density = w / (1.0 + w) / (1.0 + w);
                Point { z, cumulative: w / (1.0 + w), density, slope: density * ((1.0 - w) / (1.0 + w)) }
            }
            (Distribution::Extreme, w) => {
                let survival = if w < 708.0 { exp(-w) } else { 0.0 };
                Point {
                    z,
                    cumulative: 1.0 - survival,
                    density: w * survival,
                    slope: (1.0 - w) * (w * survival),
                }
            }
        }
    }

    /// The negative logarithm of the likelihood.
    pub fn loss(self, margin: f64, lower: f32, upper: f32) -> f64 {
        let low = self.point(margin, lower);
        let likelihood = match lower == upper {
            true => low.density / (f64::from(self.scale) * f64::from(lower)),
            false => self.point(margin, upper).cumulative - low.cumulative,
        };
        -ln(likelihood.max(1e-12))
    }

    /// The loss's first and second derivatives.
    pub fn derivatives(self, margin: f64, lower: f32, upper: f32) -> (f64, f64) {
        let (low, scale) = (self.point(margin, lower), f64::from(self.scale));
        let (g, h) = if lower == upper {
            let (g, h) = match (self.distribution, exp(low.z)) {
                (Distribution::Normal, _) => (-low.z, 1.0),
                (Distribution::Logistic, w) => ((1.0 - w) / (1.0 + w), 2.0 * low.density),
                (Distribution::Extreme, w) => (1.0 - w, w),
            };
            (g / scale, h / (scale * scale))
        } else {
            let high = self.point(margin, upper);
            let (mass, change) = (high.cumulative - low.cumulative, high.density - low.density);
            let g = change / (scale * mass);
            let h = (change * change - mass * (high.slope - low.slope)) / (scale * mass * (scale * mass));
            let early = low.z > 0.0 || high.z > 0.0;
            let limits = self.limits(early, if early { lower == 0.0 } else { upper.is_infinite() });
            (if g.is_finite() { g } else { limits.0 }, if h.is_finite() { h } else { limits.1 })
        };
        (g.clamp(-MOST, MOST), h.clamp(1e-16, MOST))
    }

    /// What the derivatives tend to as a prediction gets far too `early` or late, perhaps on a `censored` side.
    fn limits(self, early: bool, censored: bool) -> (f64, f64) {
        let scale = f64::from(self.scale);
        match (self.distribution, early) {
            _ if censored => (0.0, 0.0),
            (Distribution::Normal, _) => (if early { -MOST } else { MOST }, 1.0 / (scale * scale)),
            (Distribution::Logistic, true) => (-1.0 / scale, 0.0),
            (Distribution::Extreme, true) => (-MOST, MOST),
            (_, false) => (1.0 / scale, 0.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derivatives_are_those_of_the_loss() {
        for &(_, distribution) in Distribution::NAMES {
            let aft = Aft { distribution, scale: 0.8 };
            for (lower, upper) in [(3.0, 3.0), (0.0, 3.0), (3.0, f32::INFINITY), (2.0, 5.0)] {
                for margin in [-0.1, 1.0, 2.5, 3.6] {
                    let [before, here, after] =
                        [-1e-3, 0.0, 1e-3].map(|step| aft.loss(margin + step, lower, upper));
                    let (g, h) = aft.derivatives(margin, lower, upper);
                    assert!(
                        (g - (after - before) / 2e-3).abs() < 1e-4,
                        "{distribution:?} {lower} {upper} {margin}"
                    );
                    assert!(
                        (h - (after - 2.0 * here + before) / 1e-6).abs() < 1e-3,
                        "{distribution:?} {lower} {upper} {margin}"
                    );
                }
            }
        }
    }
}
