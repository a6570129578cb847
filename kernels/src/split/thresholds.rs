//! Finding the best thresholds of a numeric feature, for a node with one output. Only the cuts that a
//! [bound](super::bound) cannot rule out are scored.

use super::bound::{GainBound, SPAN_BINS, SPANS, Spans};
use super::running::ChildSums;
use super::{Cut, Lane, Scorer, Tie, fill_gains, keep_best};
use crate::histogram::{GradientSum, total};
use crate::math::greater;
use crate::{Simd, vectorize};

/// With no more bins than this, it is quicker to bound each cut by itself than to bound spans.
pub const FEW_BINS: usize = 8;

/// The best cuts of one feature.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    /// The sum of the rows that lack the feature.
    pub missing: GradientSum,
    /// The best cut with those rows on the right, where the first of equal cuts wins.
    pub missing_right: Option<Cut>,
    /// If there are such rows, the best cut with them on the left, where the last of equal cuts wins.
    pub missing_left: Option<Cut>,
}

/// The search of one node's numeric features.
#[derive(Clone, Copy, Debug)]
pub struct ThresholdSearch(GainBound);

impl ThresholdSearch {
    /// The search of a node whose rows sum to `total`.
    pub fn new(scorer: Scorer, total: GradientSum) -> Self {
        Self(GainBound::new(scorer, total))
    }

    /// Whether a cut of a few `bins` may have a positive gain of at least `wanted`.
    #[inline(always)]
    pub fn may_gain(&self, bins: &[GradientSum], wanted: f32) -> bool {
        // Flags and one-hot columns come by the thousand, so their lengths are passed as constants, which unrolls the loops.
        let bound = match *bins {
            [only] => self.0.of_few_bins(&[only]),
            [low, high] => self.0.of_few_bins(&[low, high]),
            _ => self.0.of_few_bins(bins),
        };
        bound >= above_zero(wanted)
    }

    /// Finds what a [`scan`](super::scan) of the first `cuts` of `bins` would in each direction, under the monotone
    /// constraint `direction`. It may miss cuts that gain less than `wanted`, and returns `None` if all do.
    #[inline(always)]
    pub fn best_cuts(
        &self,
        simd: Simd,
        bins: &[GradientSum],
        cuts: usize,
        direction: i8,
        wanted: f32,
    ) -> Option<Thresholds> {
        if bins.len() <= FEW_BINS && !self.may_gain(bins, wanted) {
            return None;
        }
        let (bound, wanted) = (&self.0, above_zero(wanted));
        let lane = Lane {
            scorer: Scorer { direction, ..bound.scorer },
            bins,
            start: GradientSum::default(),
            total: bound.total,
        };
        let mut found = None;
        vectorize(
            simd,
            #[inline(always)]
            || found = scan_promising(simd, bound, &lane, cuts, wanted),
        );
        found
    }
}

/// Raises a `gain` of 0 to the least positive number.
#[inline(always)]
fn above_zero(gain: f32) -> f32 {
    greater(gain, f32::from_bits(1))
}

#[inline(always)]
fn scan_promising(
    simd: Simd,
    bound: &GainBound,
    lane: &Lane<'_>,
    cuts: usize,
    mut wanted: f32,
) -> Option<Thresholds> {
    const PIECE_BINS: usize = SPANS * SPAN_BINS;
    let later_bins = total(lane.bins.get(PIECE_BINS..).unwrap_or_default());
    let (mut before, mut missing) = Default::default();
    let mut best = [Cut { bins: 0, gain: 0.0 }; 2];
    for (first_bin, bins) in (0..).step_by(PIECE_BINS).zip(lane.bins.chunks(PIECE_BINS)) {
        let spans = Spans::new(simd, bins, before);
        before = spans.after;
        if first_bin == 0 {
            missing = lane.total - spans.after - later_bins;
        }
        let piece = Piece { simd, bound, spans: &spans, first_bin, cuts };
        let ways = [(GradientSum::default(), Tie::First), (missing, Tie::Last)];
        let way_count = 1 + usize::from(missing != GradientSum::default());
        for (&(start, tie), best) in ways[..way_count].iter().zip(&mut best) {
            piece.scan(lane, start, tie, wanted, best);
            wanted = wanted.max(best.gain);
        }
    }
    let [missing_right, missing_left] = best.map(|cut| (cut.gain >= wanted).then_some(cut));
    missing_right.or(missing_left).map(|_| Thresholds { missing, missing_right, missing_left })
}

/// The spans of a feature that are bounded together.
struct Piece<'a> {
    simd: Simd,
    bound: &'a GainBound,
    spans: &'a Spans,
    first_bin: usize,
    /// The number of the whole feature's cuts.
    cuts: usize,
}

impl Piece<'_> {
    /// Replaces `best` if a cut that gains at least `wanted` beats it. `start` goes left whatever the cut.
    #[inline(always)]
    fn scan(&self, lane: &Lane<'_>, start: GradientSum, tie: Tie, mut wanted: f32, best: &mut Cut) {
        let bounds = self.bound.of_spans(self.spans, start);
        let mut promising =
            (0..).zip(bounds).fold(0, |mask, (at, bound)| mask | u32::from(bound >= wanted) << at);
        if promising == 0 {
            return;
        }
        let parent = lane.scorer.score(lane.total);
        let (mut sums, mut gains) = (ChildSums::<SPAN_BINS>::new(), [0.0; SPAN_BINS]);
        while promising != 0 {
            let span = promising.trailing_zeros() as usize;
            promising &= promising - 1;
            if bounds[span] < wanted {
                continue;
            }
            let offset = self.first_bin + span * SPAN_BINS;
            let bins = &lane.bins[offset..lane.bins.len().min(offset + SPAN_BINS)];
            sums.fill(self.simd, lane, bins, &mut (start + self.spans.befores[span]));
            fill_gains(lane.scorer, &sums, parent, &mut gains);
            if let Some(past_the_end) = gains.get_mut(self.cuts.saturating_sub(offset)..) {
                past_the_end.fill(0.0);
            }
            // Finding which cut is best takes far longer than this test, which few spans pass.
            if gains.iter().fold(false, |any, &gain| any | (gain >= wanted)) {
                keep_best(&gains, offset, tie, best);
                wanted = wanted.max(best.gain);
            }
        }
    }
}
