//! Turns a column's buckets into the cuts between its bins.

use arrowwood_kernels::accumulate::BYTE_BINS;
use arrowwood_kernels::math::{from_ordered_bits, power_of_two};

use super::Binning;
use super::quantiles::{even_quantiles, quantiles, weight_per_bin};
use crate::base::buckets::Bucket;

/// As in XGBoost, the last cut lies above the largest value by that value's size and by this much more.
const TOP_CUT_MARGIN: f32 = 1e-5;
/// When bins are coarsened, their weights become integers that add up to two to this power.
const COARSENING_WEIGHT_BITS: i32 = 52;

/// A model lists all of so many categories. That costs little, and XGBoost refuses a data frame that has any others.
const MAX_UNUSED_LISTED: usize = 4096;

/// How one feature's values map to bins.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FeatureCuts {
    pub kind: BinKind,
    /// The number of bins for values that are present.
    pub count: usize,
    /// The share of training rows that have a value.
    pub density: f64,
}

/// The mapping from a value to its bin.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum BinKind {
    /// A value's bin is the number of cuts at or below it.
    ///
    /// The last cut lies above every training value, unless no finite number does. Splitting there separates the rows
    /// that have a value from those that do not.
    Numeric { cuts: Vec<f32> },
    /// A category's bin is its rank among the sorted categories of the training rows. `ranks` is indexed by dictionary
    /// id, and has `None` for a category that no training row has or that is pooled. `pooled_share` is the share of the
    /// column's values that are pooled, and `is_nearly_unique` says that almost all are pooled or occur once.
    Categorical { ranks: Vec<Option<u32>>, pooled_share: f64, is_nearly_unique: bool },
}

impl FeatureCuts {
    /// Whether any training row lacks a value.
    pub fn has_missing(&self) -> bool {
        self.density < 1.0
    }

    /// Whether the model will list only the categories that its trees use, and score all others as missing values.
    pub fn is_pooled(&self) -> bool {
        matches!(self.kind, BinKind::Categorical { pooled_share, .. } if pooled_share > 0.0 || self.count > MAX_UNUSED_LISTED)
    }

    /// The number of bins, including one for missing values if any training row lacks a value.
    pub fn total_bins(&self) -> usize {
        self.count + usize::from(self.has_missing())
    }

    /// The most bins that the feature can have in all, once it is [coarsened](Self::coarsened) to `max_bin`.
    pub fn max_coarsened_bins(&self, max_bin: usize) -> usize {
        match self.kind {
            // The two extra bins are for missing values, and for values below a bottom cut.
            BinKind::Numeric { .. } => self.total_bins().min(max_bin + 2),
            BinKind::Categorical { .. } => self.total_bins(),
        }
    }

    /// Divides a numeric column's sorted `buckets` into bins of about equal weight.
    pub(super) fn numeric(
        buckets: &[Bucket<u64>],
        density: f64,
        is_monotone: bool,
        binning: Binning,
    ) -> Self {
        let max = buckets.last().map(|bucket| from_ordered_bits(bucket.max));
        let has_no_top_cut = max.is_some_and(|max| max >= f32::MAX);
        let limits = CutLimits::new(density, is_monotone || has_no_top_cut, binning.max_bin);
        let first_buckets = match binning.isolates_heavy_values {
            true => quantiles(buckets, limits.max_bins),
            false => even_quantiles(buckets, limits.max_bins),
        };
        let inner_cuts =
            first_buckets.iter().map(|&first| from_ordered_bits(buckets[first].min).min(f32::MAX));
        let mut cuts = limits.after_bottom_cut(inner_cuts);
        let count = cuts.len() + 1;
        if let Some(max) = max {
            let top = if max == f32::NEG_INFINITY {
                0.0
            } else {
                (max + (max.abs() + TOP_CUT_MARGIN)).min(f32::MAX)
            };
            if top > max {
                cuts.push(top);
            }
        }
        Self { kind: BinKind::Numeric { cuts }, count, density }
    }

    /// Merges neighbouring bins, which have these `weights`, into at most `max_bin` bins of about equal weight.
    pub fn coarsened(&self, weights: &[f64], is_monotone: bool, max_bin: usize) -> Self {
        let BinKind::Numeric { cuts: fine_cuts } = &self.kind else { return self.clone() };
        let top_cut = fine_cuts.get(self.count - 1);
        let limits = CutLimits::new(self.density, is_monotone || top_cut.is_none(), max_bin);
        if self.count <= limits.max_bins + usize::from(limits.bottom_cut.is_some()) {
            return self.clone();
        }
        // Each fine bin that has any weight becomes a bucket whose one value is the bin's index.
        let total: f64 = weights.iter().map(|weight| weight.max(0.0)).sum();
        let bucket = |(bin, &weight): (u32, &f64)| {
            let share = (weight / total * power_of_two(COARSENING_WEIGHT_BITS)) as u64;
            (weight > 0.0).then_some(Bucket { min: bin, max: bin, weight: share.max(1) })
        };
        let buckets: Vec<_> = (0..).zip(weights).filter_map(bucket).collect();
        let first_buckets = quantiles(&buckets, limits.max_bins);
        let inner_cuts = first_buckets.into_iter().map(|first| fine_cuts[buckets[first].min as usize - 1]);
        let mut cuts = limits.after_bottom_cut(inner_cuts);
        let count = cuts.len() + 1;
        cuts.extend(top_cut);
        Self { kind: BinKind::Numeric { cuts }, count, density: self.density }
    }
}

/// What a feature's missing values demand of its cuts.
struct CutLimits {
    /// A cut below all the feature's values, if it needs one.
    bottom_cut: Option<f32>,
    /// The most bins that the values may fill.
    max_bins: usize,
}

impl CutLimits {
    /// Splitting missing values from all others usually sends them right, at the top cut. They may have to go left
    /// instead, under a monotone constraint or if there is no top cut. That split needs a finite threshold too, so
    /// with `missing_may_go_left` a feature that has missing values gets a bottom cut at the lowest finite number.
    fn new(density: f64, missing_may_go_left: bool, max_bin: usize) -> Self {
        let has_missing = density < 1.0;
        let bottom_cut = (missing_may_go_left && has_missing).then_some(f32::MIN);
        // Under the default `max_bin`, the values give up a bin or two so that every bin index fits one byte.
        let max_bins = match has_missing && max_bin == BYTE_BINS {
            true => BYTE_BINS - 1 - usize::from(bottom_cut.is_some()),
            false => max_bin,
        };
        Self { bottom_cut, max_bins }
    }

    /// The bottom cut, if there is one, and then the distinct `cuts`.
    fn after_bottom_cut(&self, cuts: impl Iterator<Item = f32>) -> Vec<f32> {
        let mut all: Vec<f32> = self.bottom_cut.into_iter().chain(cuts).collect();
        all.dedup();
        all
    }
}

/// The buckets that hide more than one bin's weight behind several values.
pub(super) fn too_coarse(buckets: &[Bucket<u64>], binning: Binning) -> Vec<Bucket<u64>> {
    let limit = match binning.isolates_heavy_values {
        true => weight_per_bin(buckets, binning.max_bin),
        false => buckets.iter().map(|bucket| bucket.weight).sum::<u64>() / binning.max_bin as u64,
    };
    buckets.iter().filter(|bucket| bucket.min != bucket.max && bucket.weight > limit).copied().collect()
}

#[cfg(test)]
mod tests {
    use arrowwood_kernels::math::ordered_bits;

    use super::*;

    fn cuts(values: &[f32], has_missing: bool) -> (Vec<f32>, usize) {
        let bucket = |&value| Bucket { min: ordered_bits(value), max: ordered_bits(value), weight: 1 };
        let feature = FeatureCuts::numeric(
            &values.iter().map(bucket).collect::<Vec<_>>(),
            if has_missing { 0.5 } else { 1.0 },
            false,
            Binning::wanted(&crate::Params::new(), None),
        );
        let BinKind::Numeric { cuts } = feature.kind else { unreachable!() };
        (cuts, feature.count)
    }

    #[test]
    fn few_values_get_a_bin_each_and_no_cut_is_infinite() {
        assert_eq!(cuts(&[1.0, 2.0, 5.0], false), (vec![2.0, 5.0, 10.00001], 3));
        assert_eq!(cuts(&[f32::NEG_INFINITY, 0.0, f32::INFINITY], false), (vec![0.0, f32::MAX], 3));
        assert_eq!(cuts(&[f32::NEG_INFINITY], true), (vec![0.0], 1));
        assert_eq!(cuts(&[], true), (vec![], 1));
    }

    #[test]
    fn coarsened_bins_are_finest_where_the_weight_is_and_keep_both_outer_cuts() {
        let cuts = [f32::MIN].into_iter().chain((1..=12).map(|cut| cut as f32)).collect();
        let fine = FeatureCuts { kind: BinKind::Numeric { cuts }, count: 13, density: 0.5 };
        let weights = [0.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 6.0, 6.0, 6.0];
        let coarse = fine.coarsened(&weights, true, 4);
        assert_eq!(coarse.kind, BinKind::Numeric { cuts: vec![f32::MIN, 9.0, 10.0, 11.0, 12.0] });
        assert_eq!(coarse.count, 5);
        assert_eq!(fine.coarsened(&weights, true, 12), fine);
    }

    #[test]
    fn missing_takes_one_of_the_256_bin_indices() {
        let values: Vec<f32> = (0..1000).map(|value| value as f32).collect();
        assert_eq!([false, true].map(|missing| cuts(&values, missing).1), [256, 255]);
    }
}
