//! Finding the best split of one feature's histogram.

mod bound;
mod running;
mod scorer;
mod thresholds;
mod vector_leaves;

use self::running::{CHUNK, ChildSums};
pub use self::scorer::Scorer;
pub use self::thresholds::{FEW_BINS, ThresholdSearch, Thresholds};
use crate::histogram::GradientSum;
use crate::math::greater;
use crate::{Simd, vectorize};

/// The totals of a split's two children, over one output or several.
#[derive(Clone, Copy, Default)]
struct Children {
    score: f64,
    /// The effective hessians of the left and the right child.
    hessians: [f64; 2],
    /// Whether the children's weights differ in any output.
    differ: bool,
}

impl Children {
    #[inline(always)]
    fn add(&mut self, other: Self) {
        self.score += other.score;
        self.hessians = [self.hessians[0] + other.hessians[0], self.hessians[1] + other.hessians[1]];
        self.differ |= other.differ;
    }

    /// The split's gain, or 0 if it is not allowed. `min_child_weight` applies to the mean hessian of the
    /// outputs.
    #[inline(always)]
    fn gain(self, lanes: &[Lane<'_>], parent: f64) -> f32 {
        let min_hessian = greater(lanes[0].scorer.min_child_weight, f64::MIN_POSITIVE);
        let count = lanes.len() as f64;
        let allowed = (self.hessians[0] / count >= min_hessian)
            & (self.hessians[1] / count >= min_hessian)
            & self.differ;
        greater(if allowed { self.score - parent } else { 0.0 }, 0.0) as f32
    }
}

/// One output of a node. A scalar tree has one lane, and a tree with vector leaves has one for each output.
#[derive(Clone, Copy, Debug)]
pub struct Lane<'a> {
    /// The scorer, with this output's scale and bounds.
    pub scorer: Scorer,
    /// The feature's bins. Every lane of a node must have the same number.
    pub bins: &'a [GradientSum],
    /// A sum that goes left whatever the cut, such as that of the missing values.
    pub start: GradientSum,
    /// The sum of the node's rows.
    pub total: GradientSum,
}

fn parent_score(lanes: &[Lane<'_>]) -> f64 {
    lanes.iter().fold(0.0, |sum, lane| sum + lane.scorer.score(lane.total))
}

/// The gain of the split whose left child has the sum `left(lane)` in each lane. Returns 0 if the split gains
/// nothing or is not allowed.
pub fn gain(lanes: &[Lane<'_>], left: impl Fn(&Lane<'_>) -> GradientSum) -> f32 {
    let mut all = Children::default();
    for lane in lanes {
        let children =
            if lane.scorer.is_bounded() { Scorer::children::<true> } else { Scorer::children::<false> };
        let sums = [left(lane), lane.total - left(lane)].map(|sum| lane.scorer.to_real(sum));
        all.add(children(&lane.scorer, sums));
    }
    all.gain(lanes, parent_score(lanes))
}

/// Which of several equal gains wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    /// The cut with the fewest bins on the left.
    First,
    /// The cut with the most bins on the left.
    Last,
}

/// The best cut of a scan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cut {
    /// The number of bins that go left.
    pub bins: usize,
    /// The gain, which is positive.
    pub gain: f32,
}

/// Finds the best cut, or `None` if no cut has a positive gain. For each `n` from 1 to the number of bins, the
/// left child is `start` plus the first `n` bins, and the right child is the rest of `total`.
pub fn scan(simd: Simd, lanes: &[Lane<'_>], tie: Tie) -> Option<Cut> {
    let mut best = Cut { bins: 0, gain: 0.0 };
    vectorize(
        simd,
        #[inline(always)]
        || match lanes {
            [lane] => scan_one(simd, lane, tie, &mut best),
            _ => vector_leaves::scan(simd, lanes, tie, &mut best),
        },
    );
    (best.gain > 0.0).then_some(best)
}

#[inline(always)]
fn scan_one(simd: Simd, lane: &Lane<'_>, tie: Tie, best: &mut Cut) {
    let parent = lane.scorer.score(lane.total);
    let mut left = lane.start;
    let (mut sums, mut gains) = (ChildSums::<CHUNK>::new(), [0.0; CHUNK]);
    for (first, bins) in (0..).step_by(CHUNK).zip(lane.bins.chunks(CHUNK)) {
        sums.fill(simd, lane, bins, &mut left);
        // Work on whole SIMD vectors. The gains past the last bin are computed and then cleared.
        fill_gains(lane.scorer, &sums, parent, &mut gains[..bins.len().next_multiple_of(8)]);
        gains[bins.len()..].fill(0.0);
        keep_best(&gains, first, tie, best);
    }
}

/// Replaces `best` if one of `gains` beats it. Those are the gains of the cuts after the bins from `first` on.
#[inline(always)]
fn keep_best<const N: usize>(gains: &[f32; N], first: usize, tie: Tie, best: &mut Cut) {
    // Gains are not negative, so their bits sort as they do. The place in the low bits settles ties.
    let flip = if tie == Tie::First { u64::from(u32::MAX) } else { 0 };
    let mut top = 0;
    for (at, gain) in gains.iter().enumerate() {
        top = top.max(u64::from(gain.to_bits()) << 32 | (at as u64 ^ flip));
    }
    let gain = f32::from_bits((top >> 32) as u32);
    if gain > best.gain || (gain == best.gain && tie == Tie::Last) {
        *best = Cut { bins: first + (top ^ flip) as u32 as usize + 1, gain };
    }
}

#[inline(always)]
fn fill_gains<const N: usize>(scorer: Scorer, sums: &ChildSums<N>, parent: f64, gains: &mut [f32]) {
    let cuts = gains.iter_mut().zip(sums.cuts());
    if scorer.is_bounded() {
        for (gain, children) in cuts {
            *gain = scorer.gain_of::<true>(children, parent);
        }
    } else {
        for (gain, children) in cuts {
            *gain = scorer.gain_of::<false>(children, parent);
        }
    }
}

/// The scalar twin of [`scan`].
pub fn scan_scalar(lanes: &[Lane<'_>], tie: Tie) -> Option<Cut> {
    let mut lanes = lanes.to_vec();
    let mut best = Cut { bins: 0, gain: 0.0 };
    for at in 0..lanes[0].bins.len() {
        for lane in &mut lanes {
            lane.start = lane.start + lane.bins[at];
        }
        let gain = gain(&lanes, |lane| lane.start);
        if gain > best.gain || (gain == best.gain && tie == Tie::Last) {
            best = Cut { bins: at + 1, gain };
        }
    }
    (best.gain > 0.0).then_some(best)
}
