//! Cheap upper bounds on the gain of splitting on a feature, which rule out most features and most cuts of the rest.

use super::Scorer;
use crate::Simd;
use crate::histogram::{GradientSum, total};
use crate::math::greater;
use crate::simd::prefetch;

/// The bins of a *span*, whose cuts share one bound.
pub(super) const SPAN_BINS: usize = 16;
/// The number of spans that are bounded together.
pub(super) const SPANS: usize = 16;
/// The bins of later features follow in memory, and with many features they are not in cache. So bins are prefetched
/// this many bytes ahead.
const AHEAD: usize = 4096;

/// The running sums of up to [`SPANS`] consecutive spans of a feature's bins.
pub(super) struct Spans {
    count: usize,
    /// The sum of the feature's bins before each span, and after the last.
    pub befores: [GradientSum; SPANS],
    pub after: GradientSum,
    /// The least and the most that the running sum can be within each span. Gradients and hessians have arrays of
    /// their own, so that the loop over spans vectorises.
    lows: [[i64; SPANS]; 2],
    highs: [[i64; SPANS]; 2],
}

impl Spans {
    /// `before` is the sum of the feature's earlier bins.
    #[inline(always)]
    pub fn new(simd: Simd, bins: &[GradientSum], before: GradientSum) -> Self {
        let (mut lows, mut highs) = ([[0; SPANS]; 2], [[0; SPANS]; 2]);
        let mut befores = [GradientSum::default(); SPANS];
        let mut after = before;
        // Within a span, the running sum is at least its starting value plus all the negative bins, and at most that
        // value plus all the positive ones.
        let mut add = |at: usize, (sum, negatives): (GradientSum, GradientSum)| {
            befores[at] = after;
            GradientSum { g: lows[0][at], h: lows[1][at] } = after + negatives;
            after = after + sum;
            GradientSum { g: highs[0][at], h: highs[1][at] } = after - negatives;
        };
        let (whole, rest) = bins.as_chunks::<SPAN_BINS>();
        for (at, span) in whole.iter().enumerate() {
            add(at, sum_and_negatives(simd, span));
        }
        if !rest.is_empty() {
            add(whole.len(), sum_and_negatives(simd, rest));
        }
        Self { count: bins.len().div_ceil(SPAN_BINS), befores, after, lows, highs }
    }
}

/// Bounds the gains of one node with one output, under any monotone constraint.
#[derive(Clone, Copy, Debug)]
pub(super) struct GainBound {
    pub scorer: Scorer,
    pub total: GradientSum,
    parent: f64,
    min_hessian: f64,
    /// The scorer's units, which a million rare features should not each divide for.
    units: [f64; 2],
}

impl GainBound {
    /// The bound for a node whose rows sum to `total`.
    pub fn new(scorer: Scorer, total: GradientSum) -> Self {
        // With credits, a child may have an arbitrarily small hessian.
        let min_hessian =
            greater(if scorer.has_credit() { 0.0 } else { scorer.min_child_weight }, f64::MIN_POSITIVE);
        Self { scorer, total, parent: scorer.score(total), min_hessian, units: scorer.units() }
    }

    /// For each of `spans`, a bound on the gains of its cuts if `start` goes left. Any further bounds are 0.
    #[inline(always)]
    pub fn of_spans(&self, spans: &Spans, start: GradientSum) -> [f32; SPANS] {
        let Self { scorer, total, .. } = *self;
        let Spans { lows, highs, .. } = spans;
        let mut gains = [0.0; SPANS];
        for (at, gain) in gains.iter_mut().enumerate() {
            let low = start + GradientSum { g: lows[0][at], h: lows[1][at] };
            let high = start + GradientSum { g: highs[0][at], h: highs[1][at] };
            let left = [scorer.to_real(low), scorer.to_real(high)];
            let score = self.max_score(left, [scorer.to_real(total - high), scorer.to_real(total - low)]);
            *gain = if at < spans.count { self.gain(score) } else { 0.0 };
        }
        gains
    }

    /// A bound on the gain of any cut of `bins`, whichever way the missing values go. It bounds each cut by itself,
    /// which is quicker if there are few.
    #[inline(always)]
    pub fn of_few_bins(&self, bins: &[GradientSum]) -> f32 {
        let missing = self.total - total(bins);
        let to_real = |sum: GradientSum| (sum.g as f64 * self.units[0], sum.h as f64 * self.units[1]);
        let score = |left: GradientSum| {
            let (left, right) = (to_real(left), to_real(self.total - left));
            self.max_score([left, left], [right, right])
        };
        let mut left = GradientSum::default();
        let mut best = 0.0;
        for (at, &bin) in bins.iter().enumerate() {
            left = left + bin;
            // The last cut leaves only the missing values on the right.
            let is_last = at + 1 == bins.len();
            let has_missing = missing != GradientSum::default();
            if has_missing || !is_last {
                best = greater(score(left), best);
            }
            if has_missing && !is_last {
                best = greater(score(left + missing), best);
            }
        }
        self.gain(best)
    }

    /// The highest score of two children, each of whose sums lies between a lowest and a highest one. It is 0 if a child
    /// cannot reach `min_child_weight`.
    #[inline(always)]
    fn max_score(&self, left: [(f64, f64); 2], right: [(f64, f64); 2]) -> f64 {
        let of_child = |[low, high]: [(f64, f64); 2]| {
            self.scorer.max_score(greater(-low.0, high.0), greater(low.1, self.min_hessian))
        };
        let score = of_child(left) + of_child(right);
        if (left[1].1 >= self.min_hessian) & (right[1].1 >= self.min_hessian) { score } else { 0.0 }
    }

    #[inline(always)]
    fn gain(&self, score: f64) -> f32 {
        // The safety factor is far larger than the rounding error of either this bound or the scan.
        (score * (1.0 + 1e-9) - self.parent) as f32
    }
}

/// The sum of `bins`, and the sum of only their negative gradients and hessians.
#[inline(always)]
fn sum_and_negatives(simd: Simd, bins: &[GradientSum]) -> (GradientSum, GradientSum) {
    let mut rest = bins;
    let (mut sum, mut negatives) = Default::default();
    #[cfg(target_arch = "x86_64")]
    if simd.has_avx512() {
        let fours;
        (fours, rest) = bins.as_chunks();
        // SAFETY: `Simd` reports AVX-512 only after detecting it.
        (sum, negatives) = unsafe { sum_and_negatives_avx512(fours) };
    }
    let _ = (simd, &mut rest);
    for bin in rest {
        prefetch(std::ptr::from_ref(bin).wrapping_byte_add(AHEAD));
        sum = sum + *bin;
        negatives = negatives + GradientSum { g: bin.g.min(0), h: bin.h.min(0) };
    }
    (sum, negatives)
}

avx512! {
    #[inline]
    fn sum_and_negatives_avx512(fours: &[[GradientSum; 4]]) -> (GradientSum, GradientSum) {
        use std::arch::x86_64::*;

        let zero = _mm512_setzero_si512();
        let (mut sums, mut negatives) = (zero, zero);
        for four in fours {
            prefetch(std::ptr::from_ref(four).wrapping_byte_add(AHEAD));
            let bins: __m512i = bytemuck::cast(*four);
            sums = _mm512_add_epi64(sums, bins);
            negatives = _mm512_add_epi64(negatives, _mm512_min_epi64(bins, zero));
        }
        // Both are folded in one vector: the sums in its front half, and the negatives in its back half.
        let halves = _mm512_add_epi64(_mm512_shuffle_i64x2::<0x44>(sums, negatives), _mm512_shuffle_i64x2::<0xee>(sums, negatives));
        let [sum, _, negatives, _] = bytemuck::cast(_mm512_add_epi64(halves, _mm512_shuffle_i64x2::<0xb1>(halves, halves)));
        (sum, negatives)
    }
}
