//! Leaf weights, scores and gains under XGBoost's regularised objective.

use super::Children;
use crate::histogram::{GradientSum, Scale};
use crate::math::{greater, power_of_two};

/// Computes leaf weights and gains from sums in fixed point, under XGBoost's regularised objective.
#[derive(Clone, Copy, Debug)]
pub struct Scorer {
    /// The scale of the sums.
    pub scale: Scale,
    /// The L2 penalty.
    pub lambda: f64,
    /// The L1 penalty.
    pub alpha: f64,
    /// The minimum hessian sum of a child.
    pub min_child_weight: f64,
    /// How much hessian a child is credited with for each unit of its gradient sum, first for a negative sum
    /// and then for a positive one.
    ///
    /// The hessian of some losses vanishes far from the labels, so `min_child_weight` and `lambda` would keep
    /// such rows from ever being fitted. For those losses both credits are above 0, and the credit is compared
    /// with the two parameters where the hessian is too small. For other losses they are 0.
    pub credits: [f64; 2],
    /// When categories are put in order, each counts as if it also had this much hessian of its node's average rows.
    pub category_prior: f64,
    /// The gain that a split of sorted categories gives up for each category in its set.
    pub category_cost: f64,
    /// The lower bound of a leaf's weight, which may be infinite.
    pub lower: f64,
    /// The upper bound of a leaf's weight, which may be infinite.
    pub upper: f64,
    /// The monotone constraint: 1 if the right child's weight may not be below the left's, -1 for the reverse,
    /// and 0 for none.
    pub direction: i8,
}

impl Scorer {
    /// Converts a sum from fixed point to its gradient and hessian as floats.
    #[inline(always)]
    pub fn to_real(&self, sum: GradientSum) -> (f64, f64) {
        let [g_unit, h_unit] = self.units();
        (to_f64(sum.g) * g_unit, to_f64(sum.h) * h_unit)
    }

    /// The value of one step of a gradient's and of a hessian's fixed point.
    #[inline(always)]
    pub(super) fn units(&self) -> [f64; 2] {
        [1.0 / f64::from(self.scale.g), 1.0 / f64::from(self.scale.h)]
    }

    /// The optimal weight of a leaf whose rows have this sum.
    pub fn weight(&self, sum: GradientSum) -> f64 {
        self.weight_with(sum, (0.0, 0.0))
    }

    /// The optimal weight of a leaf whose rows have this sum, and that also has the gradient and hessian of `prior`.
    #[inline]
    pub fn weight_with(&self, sum: GradientSum, prior: (f64, f64)) -> f64 {
        let (g, h) = self.to_real(sum);
        // Adding 0.0 turns -0.0 into 0.0.
        match (g + prior.0, h + prior.1) {
            (g, h) if h > 0.0 => self.real_weight(g, h) + 0.0,
            _ => self.real_weight(0.0, 1.0) + 0.0,
        }
    }

    /// The share of a node with this `total` that [`Self::category_prior`] stands for. It is at most 1.
    pub fn prior_share(&self, total: GradientSum) -> f64 {
        let hessian = self.to_real(total).1;
        if hessian > 0.0 { (self.category_prior / hessian).min(1.0) } else { 0.0 }
    }

    /// The score of a leaf, which is twice the loss that its optimal weight removes.
    pub fn score(&self, sum: GradientSum) -> f64 {
        let (g, h) = self.to_real(sum);
        match (h > 0.0, self.is_bounded()) {
            (false, _) => 0.0,
            (true, false) => self.real_score::<false>(g, h),
            (true, true) => self.real_score::<true>(g, h),
        }
    }

    /// The midpoint of two children's weights. Under a monotone constraint, it bounds the weights in both
    /// subtrees.
    pub fn mid_weight(&self, left: GradientSum, right: GradientSum) -> f64 {
        let [left, right] = self.weights(self.to_real(left), self.to_real(right));
        f64::from(((left + right) / 2.0 + 0.0) as f32).clamp(self.lower, self.upper)
    }

    /// The weights of two children. If their own weights break the monotone constraint, both get the weight
    /// that is optimal for them together.
    #[inline(always)]
    fn weights(&self, left: (f64, f64), right: (f64, f64)) -> [f64; 2] {
        let weight_of = |(g, h)| if h > 0.0 { self.real_weight(g, h) } else { self.real_weight(0.0, 1.0) };
        let both = Self { lambda: 2.0 * self.lambda, alpha: 2.0 * self.alpha, ..*self };
        if f64::from(self.direction) * (weight_of(right) - weight_of(left)) >= 0.0 {
            [weight_of(left), weight_of(right)]
        } else {
            [both.real_weight(left.0 + right.0, left.1 + right.1); 2]
        }
    }

    /// One output's contribution to a split. `BOUNDED` must equal [`Self::is_bounded`].
    #[inline(always)]
    pub(super) fn children<const BOUNDED: bool>(&self, [left, right]: [(f64, f64); 2]) -> Children {
        let weights = self.weights(left, right);
        let score = |(g, h), weight| match (h > 0.0, BOUNDED) {
            (false, _) => 0.0,
            (true, false) => self.real_score::<false>(g, h),
            (true, true) => self.score_at(g, h, weight),
        };
        Children {
            score: score(left, weights[0]) + score(right, weights[1]),
            hessians: [self.effective_hessian::<BOUNDED>(left), self.effective_hessian::<BOUNDED>(right)],
            differ: !BOUNDED | (weights[0] != weights[1]),
        }
    }

    /// Whether bounds, a constraint or credits apply, any of which rules out the closed form of the score.
    #[inline(always)]
    pub(super) fn is_bounded(&self) -> bool {
        self.lower.is_finite() || self.upper.is_finite() || self.direction != 0 || self.has_credit()
    }

    /// Whether [`Self::credits`] are in use.
    #[inline(always)]
    pub fn has_credit(&self) -> bool {
        self.credits[0] > 0.0
    }

    #[inline(always)]
    fn credit(&self, g: f64) -> f64 {
        greater(-g * self.credits[0], g * self.credits[1])
    }

    /// The value that is compared with `min_child_weight`: a child's hessian, or its credit if that is larger.
    #[inline(always)]
    fn effective_hessian<const BOUNDED: bool>(&self, (g, h): (f64, f64)) -> f64 {
        if BOUNDED & (h > 0.0) { greater(self.credit(g), h) } else { h }
    }

    /// The hessian plus the L2 penalty. If a child's credit exceeds `lambda`, the penalty is capped at the
    /// hessian, so that it shrinks the weight by half at most.
    #[inline(always)]
    fn curvature(&self, g: f64, h: f64) -> f64 {
        h + if (self.credit(g) > self.lambda) & (h < self.lambda) { h } else { self.lambda }
    }

    /// The magnitude of a gradient after the L1 penalty.
    #[inline(always)]
    fn shrunk(&self, g: f64) -> f64 {
        greater(g.abs() - self.alpha, 0.0)
    }

    #[inline(always)]
    fn real_weight(&self, g: f64, h: f64) -> f64 {
        let free = self.shrunk(g).copysign(-g) / self.curvature(g, h);
        // This clamps to the bounds, without a branch or a test for NaN.
        -greater(-greater(free, self.lower), -self.upper)
    }

    #[inline(always)]
    fn score_at(&self, g: f64, h: f64, weight: f64) -> f64 {
        -(weight * (2.0 * g + self.curvature(g, h) * weight) + 2.0 * self.alpha * weight.abs())
    }

    #[inline(always)]
    fn real_score<const BOUNDED: bool>(&self, g: f64, h: f64) -> f64 {
        if BOUNDED {
            self.score_at(g, h, self.real_weight(g, h))
        } else {
            self.shrunk(g) * self.shrunk(g) / (h + self.lambda)
        }
    }

    /// The most that a child can score under any bounds, if its gradient is no larger than `g` and its hessian no smaller
    /// than `h`.
    #[inline(always)]
    pub(super) fn max_score(&self, g: f64, h: f64) -> f64 {
        let least_penalty = if self.has_credit() & (h < self.lambda) { h } else { self.lambda };
        self.shrunk(g) * self.shrunk(g) / (h + least_penalty)
    }

    /// The fast form of [`gain`] for a node that has one output, and whose score is `parent`.
    #[inline(always)]
    pub(super) fn gain_of<const BOUNDED: bool>(
        &self,
        [(left_g, left_h), (right_g, right_h)]: [(f64, f64); 2],
        parent: f64,
    ) -> f32 {
        let children =
            self.real_score::<BOUNDED>(left_g, left_h) + self.real_score::<BOUNDED>(right_g, right_h);
        let min_hessian = greater(self.min_child_weight, f64::MIN_POSITIVE);
        let mut allowed = (self.effective_hessian::<BOUNDED>((left_g, left_h)) >= min_hessian)
            & (self.effective_hessian::<BOUNDED>((right_g, right_h)) >= min_hessian);
        if BOUNDED {
            let (left, right) = (self.real_weight(left_g, left_h), self.real_weight(right_g, right_h));
            // If both children are clamped to the same bound, any gain is only rounding error.
            allowed &= (f64::from(self.direction) * (right - left) >= 0.0) & (left != right);
        }
        greater(if allowed { children - parent } else { 0.0 }, 0.0) as f32
    }
}

/// Computes `x as f64` in a way that vectorises, because AVX2 has no instruction for that conversion.
#[inline(always)]
fn to_f64(x: i64) -> f64 {
    const LOW: f64 = power_of_two(52);
    const HIGH: f64 = power_of_two(84);
    let low = f64::from_bits(LOW.to_bits() | x as u64 & 0xffff_ffff);
    let high = f64::from_bits((x as u64 >> 32) ^ (HIGH.to_bits() | 1 << 31));
    (high - (HIGH + power_of_two(63) + LOW)) + low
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
