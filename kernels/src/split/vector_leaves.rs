//! Scanning a feature for a node with several outputs.
//!
//! No bound on the gain is tight enough to pay here, so the scan saves time by passing over the empty bins. A cut after an
//! empty bin has the gain of the cut before it.

use super::running::{CHUNK, ChildSums};
use super::{Children, Cut, Lane, Scorer, Tie, keep_best, parent_score};
use crate::Simd;
use crate::histogram::GradientSum;
use crate::simd::prefetch;

/// Does the work of [`scan`](super::scan). `best` must start with a gain of 0.
#[inline(always)]
pub(super) fn scan(simd: Simd, lanes: &[Lane<'_>], tie: Tie, best: &mut Cut) {
    let parent = parent_score(lanes);
    let occupied = occupied_bins(lanes);
    let mut lefts = Vec::from_iter(lanes.iter().map(|lane| lane.start));
    let (mut sums, mut gains) = (ChildSums::new(), [0.0; CHUNK]);
    let mut copied = [GradientSum::default(); CHUNK];
    for (first, chosen) in (0..).step_by(CHUNK).zip(occupied.chunks(CHUNK)) {
        let is_run = chosen[chosen.len() - 1] - chosen[0] < chosen.len();
        let mut all = ManyChildren::new(chosen.len().next_multiple_of(8));
        for (lane, left) in lanes.iter().zip(&mut lefts) {
            let mut bins = &lane.bins[chosen[0]..];
            if !is_run {
                for (copy, &bin) in copied.iter_mut().zip(chosen) {
                    *copy = lane.bins[bin];
                }
                bins = &copied;
            }
            sums.fill(simd, lane, &bins[..chosen.len()], left);
            if lane.scorer.is_bounded() {
                all.add::<true>(lane.scorer, &sums);
            } else {
                all.add::<false>(lane.scorer, &sums);
            }
        }
        for (at, gain) in gains.iter_mut().enumerate() {
            *gain = if at < chosen.len() { all.of_cut(at).gain(lanes, parent) } else { 0.0 };
        }
        keep_best(&gains, first, tie, best);
    }
    if best.gain > 0.0 {
        best.bins = match tie {
            Tie::First => occupied[best.bins - 1] + 1,
            Tie::Last => occupied.get(best.bins).copied().unwrap_or(lanes[0].bins.len()),
        };
    }
}

/// The first bin, and each other that is not empty in every lane.
#[inline(always)]
fn occupied_bins(lanes: &[Lane<'_>]) -> Vec<usize> {
    let mut bits = vec![0; 2 * lanes[0].bins.len()];
    for (at, lane) in lanes.iter().enumerate() {
        // The lanes lie far apart, so the hardware's prefetcher cannot find the next ones.
        for line in lanes.get(at + 2).map_or(&[][..], |later| later.bins).chunks(4) {
            prefetch(line.as_ptr());
        }
        for (bits, part) in bits.iter_mut().zip(bytemuck::cast_slice::<_, i64>(lane.bins)) {
            *bits |= part;
        }
    }
    let bits = bits.as_chunks().0;
    (0..bits.len()).filter(|&bin| bin == 0 || bits[bin] != [0, 0]).collect()
}

/// The [`Children`] of several cuts. Each field has an array of its own, so that the loop over cuts vectorises.
struct ManyChildren {
    count: usize,
    scores: [f64; CHUNK],
    hessians: [[f64; CHUNK]; 2],
    differ: [bool; CHUNK],
}

impl ManyChildren {
    #[inline(always)]
    fn new(count: usize) -> Self {
        Self { count, scores: [0.0; CHUNK], hessians: [[0.0; CHUNK]; 2], differ: [false; CHUNK] }
    }

    #[inline(always)]
    fn of_cut(&self, at: usize) -> Children {
        let hessians = [self.hessians[0][at], self.hessians[1][at]];
        Children { score: self.scores[at], hessians, differ: self.differ[at] }
    }

    /// Adds one output.
    #[inline(always)]
    fn add<const BOUNDED: bool>(&mut self, scorer: Scorer, sums: &ChildSums<CHUNK>) {
        let [lefts, rights] = &mut self.hessians;
        let fields = self.scores[..self.count].iter_mut().zip(lefts).zip(rights).zip(&mut self.differ);
        for ((((score, left), right), differ), children) in fields.zip(sums.cuts()) {
            let mut all = Children { score: *score, hessians: [*left, *right], differ: *differ };
            all.add(scorer.children::<BOUNDED>(children));
            Children { score: *score, hessians: [*left, *right], differ: *differ } = all;
        }
    }
}
