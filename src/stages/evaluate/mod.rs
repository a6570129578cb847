//! Evaluate stage: chooses a node's split from its histogram. [`SplitFinder::best_split`] makes the choice.
//!
//! - **In:** an [`ExpandEntry`], and its histogram once that has been summed over all pages and workers.
//! - **Out:** the [`SplitInfo`] with the highest gain, or `None` if no split gains anything.
//! - **Ordering:** each block of features is searched separately, on any thread, and [`SplitInfo::best`] combines the
//!   results. Among equal gains the lowest feature wins, and within a feature the first candidate in XGBoost's order.
//!   So the order of the blocks cannot change the result.
//! - **Failure and cancellation:** the search cannot fail. The backend checks for cancellation between blocks.
//! - **Memory:** only categorical features need memory worth counting. [`CategoryBytes`] has the sizes.

mod candidates;
mod memory;
mod split;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrowwood_kernels::Simd;
use arrowwood_kernels::histogram::{GradientSum, total};
use arrowwood_kernels::split::{FEW_BINS, Lane, Scorer, ThresholdSearch};

use self::candidates::FeatureSearch;
pub(crate) use self::memory::CategoryBytes;
pub(crate) use self::split::SplitInfo;
use crate::stages::node::ExpandEntry;
use crate::stages::pages::BlockLayout;
use crate::stages::sketch::{BinKind, FeatureCuts};

/// The cuts and the parameters that the search for splits needs.
#[derive(Clone, Copy)]
pub(crate) struct SplitFinder<'a> {
    pub simd: Simd,
    pub features: &'a [FeatureCuts],
    /// Each feature's monotone constraint: 1, -1, or 0 for none.
    pub directions: &'a [i8],
    pub max_cat_to_onehot: usize,
    pub max_cat_threshold: usize,
    /// The bound on the absolute value of a leaf's weight. It may be infinite.
    pub max_weight: f64,
}

/// The kind of candidate splits that a feature has.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SplitMethod<'a> {
    /// Values below one of these cuts go left.
    Thresholds(&'a [f32]),
    /// One category goes right, as if the feature were one-hot encoded.
    SingleCategories,
    /// The categories are sorted by weight, and at most this many from one end go right.
    SortedCategories(usize),
}

impl<'a> SplitFinder<'a> {
    /// Finds the best split of `node` among the features of one block.
    ///
    /// `segment` is that block's part of the node's histogram, one output after another. The search skips cuts that
    /// cannot reach `best_gain` or the node's `wanted_gain`, so it may miss the block's best split.
    pub fn best_split(
        &self,
        node: &ExpandEntry,
        best_gain: &BestGain,
        block: &BlockLayout,
        segment: &[GradientSum],
    ) -> Option<SplitInfo> {
        let mut best = None;
        let mut lanes = Vec::with_capacity(node.outputs.len());
        let thresholds = match &node.outputs[..] {
            [output] => Some(ThresholdSearch::new(output.scorer, output.sum)),
            _ => None,
        };
        for (column, (&feature, &start)) in block.features.iter().zip(&block.starts).enumerate() {
            let wanted = best_gain.get().max(node.wanted_gain);
            if let (true, Some(thresholds), Some(&end)) =
                (block.is_sparse(), &thresholds, block.starts.get(column + 1))
                && is_hopeless(thresholds, &segment[start as usize..end as usize], wanted)
            {
                continue;
            }
            let cuts = &self.features[feature];
            if cuts.density == 0.0 || node.features.as_ref().is_some_and(|allowed| !allowed[feature]) {
                continue;
            }
            let method = self.method(feature);
            let direction = self.directions[feature];
            let mut found = None;
            if let (SplitMethod::Thresholds(values), Some(thresholds)) = (method, &thresholds) {
                let bins = &segment[start as usize..][..cuts.count];
                found = thresholds.best_cuts(self.simd, bins, values.len(), direction, wanted);
                if found.is_none() {
                    continue;
                }
            }

            // The sum of the rows that lack the feature is the node's total minus the sum of the bins.
            lanes.clear();
            for (output, segment) in node.outputs.iter().zip(segment.chunks_exact(block.bins.len())) {
                let bins = &segment[start as usize..][..cuts.count];
                let missing = match found {
                    Some(found) => found.missing,
                    None if cuts.has_missing() => output.sum - total(bins),
                    None => GradientSum::default(),
                };
                lanes.push(Lane {
                    scorer: Scorer { direction, ..output.scorer },
                    bins,
                    start: missing,
                    total: output.sum,
                });
            }

            let mut search =
                FeatureSearch { simd: self.simd, feature, lanes: &lanes, best: &mut best, best_gain };
            match method {
                SplitMethod::Thresholds(cuts) => search.try_thresholds(cuts, found),
                SplitMethod::SingleCategories => search.try_single_categories(),
                SplitMethod::SortedCategories(max_set) => {
                    search.try_sorted_categories(max_set, self.max_weight)
                }
            }
        }
        best
    }

    /// The kind of candidate splits that `feature` has.
    pub fn method(&self, feature: usize) -> SplitMethod<'a> {
        let FeatureCuts { kind, count, .. } = &self.features[feature];
        match kind {
            BinKind::Numeric { cuts } => SplitMethod::Thresholds(cuts),
            BinKind::Categorical { .. } if *count < self.max_cat_to_onehot => SplitMethod::SingleCategories,
            BinKind::Categorical { .. } => {
                SplitMethod::SortedCategories(self.max_cat_threshold.min(*count).saturating_sub(1))
            }
        }
    }
}

/// Whether the `bins` of a sparse feature are enough to show that it cannot gain what is `wanted`. Looking up a feature's
/// cuts is a cache miss, which this avoids for most of a million rare features.
///
/// Every sparse feature has missing values, so the last of its `bins` is theirs, and is empty.
fn is_hopeless(thresholds: &ThresholdSearch, bins: &[GradientSum], wanted: f32) -> bool {
    let is_absent = bins.len() <= FEW_BINS && bins.iter().all(|&bin| bin == GradientSum::default());
    // One value can only be split from the missing ones, whether it is a number or a category.
    is_absent || (bins.len() == 2 && !thresholds.may_gain(&bins[..1], wanted))
}

/// The highest gain that any thread has found so far for one node. Threads share it to skip hopeless features.
#[derive(Debug, Default)]
pub(crate) struct BestGain(AtomicU32);

impl BestGain {
    fn get(&self) -> f32 {
        f32::from_bits(self.0.load(Relaxed))
    }

    fn raise(&self, gain: f32) {
        // Gains are never negative, so their bits sort as the numbers do.
        self.0.fetch_max(gain.to_bits(), Relaxed);
    }
}
