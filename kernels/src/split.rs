//! The scan for the best place to cut a run of bins in two.

use crate::histogram::{Bin, Scale};
use crate::math::{greater, power_of_two};

/// XGBoost's regularised objective, on sums in fixed point.
#[derive(Clone, Copy, Debug)]
pub struct Scorer {
    /// The scale of the sums.
    pub scale: Scale,
    /// The L2 penalty.
    pub lambda: f64,
    /// The L1 penalty.
    pub alpha: f64,
    /// The least hessian sum of a child.
    pub min_child_weight: f64,
    /// The least weight; it may be infinite.
    pub lower: f64,
    /// The greatest weight; it may be infinite.
    pub upper: f64,
    /// 1 if the right child may not weigh less than the left, -1 for the reverse, or 0.
    pub direction: i8,
}

impl Scorer {
    /// The gradient and hessian sums as real numbers.
    #[inline(always)]
    pub fn real(&self, sum: Bin) -> (f64, f64) {
        let (g_unit, h_unit) = (1.0 / f64::from(self.scale.g), 1.0 / f64::from(self.scale.h));
        (to_f64(sum.g) * g_unit, to_f64(sum.h) * h_unit)
    }

    /// The best weight for a leaf of these rows.
    pub fn weight(&self, sum: Bin) -> f64 {
        match self.real(sum) {
            (g, h) if h > 0.0 => self.real_weight(g, h) + 0.0,
            _ => self.real_weight(0.0, 1.0) + 0.0,
        }
    }

    /// Twice the loss that the best weight removes.
    pub fn score(&self, sum: Bin) -> f64 {
        let (g, h) = self.real(sum);
        match (h > 0.0, self.is_bounded()) {
            (false, _) => 0.0,
            (true, false) => self.real_score::<false>(g, h),
            (true, true) => self.real_score::<true>(g, h),
        }
    }

    /// The gain of splitting a node of score `parent`; 0 if there is none or the split is not allowed.
    pub fn gain(&self, left: Bin, right: Bin, parent: f64) -> f32 {
        if self.is_bounded() {
            self.gain_of::<true>(left, right, parent)
        } else {
            self.gain_of::<false>(left, right, parent)
        }
    }

    #[inline(always)]
    fn is_bounded(&self) -> bool {
        self.lower.is_finite() || self.upper.is_finite() || self.direction != 0
    }

    #[inline(always)]
    fn shrunk(&self, g: f64) -> f64 {
        greater(g.abs() - self.alpha, 0.0)
    }

    #[inline(always)]
    fn real_weight(&self, g: f64, h: f64) -> f64 {
        let free = self.shrunk(g).copysign(-g) / (h + self.lambda);
        -greater(-greater(free, self.lower), -self.upper)
    }

    #[inline(always)]
    fn real_score<const BOUNDED: bool>(&self, g: f64, h: f64) -> f64 {
        if BOUNDED {
            let weight = self.real_weight(g, h);
            -(weight * (2.0 * g + (h + self.lambda) * weight) + 2.0 * self.alpha * weight.abs())
        } else {
            self.shrunk(g) * self.shrunk(g) / (h + self.lambda)
        }
    }

    #[inline(always)]
    fn gain_of<const BOUNDED: bool>(&self, left: Bin, right: Bin, parent: f64) -> f32 {
        let ((left_g, left_h), (right_g, right_h)) = (self.real(left), self.real(right));
        let children =
            self.real_score::<BOUNDED>(left_g, left_h) + self.real_score::<BOUNDED>(right_g, right_h);
        let least = greater(self.min_child_weight, f64::MIN_POSITIVE);
        let mut allowed = (left_h >= least) & (right_h >= least);
        if BOUNDED {
            let (left, right) = (self.real_weight(left_g, left_h), self.real_weight(right_g, right_h));
            // Two children held at one bound gain only rounding error.
            allowed &= (f64::from(self.direction) * (right - left) >= 0.0) & (left != right);
        }
        greater(if allowed { children - parent } else { 0.0 }, 0.0) as f32
    }
}

/// `x as f64`, from operations that AVX2 has.
#[inline(always)]
fn to_f64(x: i64) -> f64 {
    const LOW: f64 = power_of_two(52);
    const HIGH: f64 = power_of_two(84);
    let low = f64::from_bits(LOW.to_bits() | x as u64 & 0xffff_ffff);
    let high = f64::from_bits((x as u64 >> 32) ^ (HIGH.to_bits() | 1 << 31));
    (high - (HIGH + power_of_two(63) + LOW)) + low
}

/// Which of several equal gains wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    /// The one with the fewest bins on the left.
    First,
    /// The one with the most.
    Last,
}

/// The best cut of a scan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cut {
    /// How many bins go left.
    pub bins: usize,
    /// The gain, which is positive.
    pub gain: f32,
}

multiversion! {
    /// Tries `start` with the first one, two, and up to all of `bins` on the left, and the rest of
    /// `total` on the right.
    pub fn scan(scorer: &Scorer, bins: &[Bin], start: Bin, total: Bin, tie: Tie) -> Option<Cut> {
        const CHUNK: usize = 64;
        let parent = scorer.score(total);
        let (mut left, mut best) = (start, Cut { bins: 0, gain: 0.0 });
        let (mut g, mut h, mut gains) = ([0; CHUNK], [0; CHUNK], [0.0; CHUNK]);
        for (chunk, bins) in bins.chunks(CHUNK).enumerate() {
            for ((&bin, g), h) in bins.iter().zip(&mut g).zip(&mut h) {
                left = left + bin;
                (*g, *h) = (left.g, left.h);
            }
            // Whole vectors: what lies past the last bin is computed and ignored.
            let padded = &mut gains[..bins.len().next_multiple_of(8)];
            if scorer.is_bounded() {
                fill_gains::<true>(scorer, &g, &h, total, parent, padded);
            } else {
                fill_gains::<false>(scorer, &g, &h, total, parent, padded);
            }
            // Gains are not negative, so their bits sort as they do.
            let gains = &gains[..bins.len()];
            let top = f32::from_bits(gains.iter().fold(0, |top, gain| gain.to_bits().max(top)));
            let at = match tie {
                Tie::First if top > best.gain => gains.iter().position(|&gain| gain == top),
                Tie::Last if top >= best.gain => gains.iter().rposition(|&gain| gain == top),
                _ => None,
            };
            if let Some(at) = at {
                best = Cut { bins: chunk * CHUNK + at + 1, gain: top };
            }
        }
        (best.gain > 0.0).then_some(best)
    }
}

#[inline(always)]
fn fill_gains<const BOUNDED: bool>(
    scorer: &Scorer,
    g: &[i64],
    h: &[i64],
    total: Bin,
    parent: f64,
    gains: &mut [f32],
) {
    let scorer = *scorer;
    for ((gain, &g), &h) in gains.iter_mut().zip(g).zip(h) {
        *gain = scorer.gain_of::<BOUNDED>(Bin { g, h }, total - Bin { g, h }, parent);
    }
}

/// The twin of [`scan`].
pub fn scan_scalar(scorer: &Scorer, bins: &[Bin], start: Bin, total: Bin, tie: Tie) -> Option<Cut> {
    let parent = scorer.score(total);
    let (mut left, mut best) = (start, Cut { bins: 0, gain: 0.0 });
    for (at, &bin) in bins.iter().enumerate() {
        left = left + bin;
        let gain = scorer.gain(left, total - left, parent);
        if gain > best.gain || (gain == best.gain && tie == Tie::Last) {
            best = Cut { bins: at + 1, gain };
        }
    }
    (best.gain > 0.0).then_some(best)
}

#[cfg(test)]
mod tests {
    #[test]
    fn conversion_rounds_as_a_cast_does() {
        for shift in 0..64 {
            for x in [i64::MAX >> shift, i64::MIN >> shift, 0x5555_5555_5555_5601 >> shift] {
                assert_eq!(super::to_f64(x), x as f64);
            }
        }
    }
}
