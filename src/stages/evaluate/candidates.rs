//! Tries the candidate splits of one feature, in XGBoost's order.

use arrowwood_kernels::Simd;
use arrowwood_kernels::histogram::{GradientSum, total};
use arrowwood_kernels::math::ordered_bits;
use arrowwood_kernels::split::{Cut, Lane, Scorer, Thresholds, Tie, gain, scan};

use super::{BestGain, SplitInfo};
use crate::model::SplitCondition;

/// The child that a candidate sends missing values to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MissingGoes {
    Left,
    Right,
    /// Missing values go left, into the child that XGBoost would have on the right.
    LeftMirrored,
}

impl MissingGoes {
    /// What the missing values add to the left child in one lane.
    fn left_part(self, lane: &Lane<'_>) -> GradientSum {
        if self == Self::Right { GradientSum::default() } else { lane.start }
    }
}

/// The search of one feature of one node.
pub(super) struct FeatureSearch<'a> {
    pub simd: Simd,
    pub feature: usize,
    /// The feature's bins for each output. The `start` of a lane is the sum of the rows that lack the feature.
    pub lanes: &'a [Lane<'a>],
    /// The best split in this block so far, which a better candidate replaces.
    pub best: &'a mut Option<SplitInfo>,
    pub best_gain: &'a BestGain,
}

impl<'a> FeatureSearch<'a> {
    /// Tries every cut with missing values on the right, and then, if there are any, with them on the left. The best of
    /// those may have been `found` already.
    pub fn try_thresholds(&mut self, cuts: &[f32], found: Option<Thresholds>) {
        let scan = |missing: MissingGoes, tie: Tie| {
            let lane = |lane: &Lane<'a>| Lane {
                bins: &lane.bins[..cuts.len()],
                start: missing.left_part(lane),
                ..*lane
            };
            scan(self.simd, &Vec::from_iter(self.lanes.iter().map(lane)), tie)
        };
        let (missing_right, missing_left) = match found {
            Some(found) => (found.missing_right, found.missing_left),
            // XGBoost scans the second direction from the top down, so the highest of equal cuts wins.
            None => (
                scan(MissingGoes::Right, Tie::First),
                self.saw_missing().then(|| scan(MissingGoes::Left, Tie::Last)).flatten(),
            ),
        };
        for (cut, missing) in [(missing_right, MissingGoes::Right), (missing_left, MissingGoes::Left)] {
            let Some(Cut { bins, gain }) = cut else { continue };
            let left = self.lanes.iter().map(|lane| missing.left_part(lane) + total(&lane.bins[..bins]));
            self.offer(gain, missing, || SplitCondition::LessThan(cuts[bins - 1]), left);
        }
    }

    /// Tries sending each category right by itself, and then together with the missing values.
    pub fn try_single_categories(&mut self) {
        let lanes = self.lanes;
        for category in 0..lanes[0].bins.len() {
            for missing in [MissingGoes::Left, MissingGoes::Right] {
                let left = |lane: &Lane<'_>| {
                    let others = lane.total - lane.bins[category];
                    if missing == MissingGoes::Left { others } else { others - lane.start }
                };
                let test = || SplitCondition::NotIn([category as u32].into());
                self.offer(gain(lanes, left), missing, test, lanes.iter().map(left));
            }
        }
    }

    /// Sorts the categories by weight, and tries sending up to `max_set` of them right from either end of that order.
    /// Missing values go left with all the other categories.
    pub fn try_sorted_categories(&mut self, max_set: usize, largest_weight: f64) {
        if max_set == 0 {
            return;
        }
        let order = self.categories_by_weight(largest_weight, max_set);
        let category_cost: f64 = self.lanes.iter().map(|lane| lane.scorer.category_cost).sum();
        for from_lowest in [true, false] {
            let category =
                |rank: usize| order[if from_lowest { rank } else { order.len() - 1 - rank }] as u32;
            let mut sorted_bins = Vec::with_capacity(self.lanes.len() * max_set);
            for lane in self.lanes {
                sorted_bins.extend((0..max_set).map(|rank| lane.bins[category(rank) as usize]));
            }
            let sorted_lane =
                |(lane, bins): (&Lane<'_>, _)| Lane { bins, start: GradientSum::default(), ..*lane };
            let lanes: Vec<_> =
                self.lanes.iter().zip(sorted_bins.chunks_exact(max_set)).map(sorted_lane).collect();
            let Some(cut) = scan(self.simd, &lanes, Tie::First) else { continue };
            let test = || {
                let mut categories: Box<[u32]> = (0..cut.bins).map(category).collect();
                categories.sort_unstable();
                SplitCondition::NotIn(categories)
            };
            let missing = if from_lowest { MissingGoes::Left } else { MissingGoes::LeftMirrored };
            let left = lanes.iter().map(|lane| lane.total - total(&lane.bins[..cut.bins]));
            let net_gain = f64::from(cut.gain) - category_cost * cut.bins as f64;
            self.offer(net_gain as f32, missing, test, left);
        }
    }

    /// Returns keys, each with a weight in its high half and the category in its low half. The first and the last `ends`
    /// of them are those of all the categories in order.
    ///
    /// A weight is what the category would get as a leaf of its own, with any prior and without monotone bounds. With
    /// vector leaves, it is the dot product of that vector and the node's.
    fn categories_by_weight(&self, largest_weight: f64, ends: usize) -> Vec<u64> {
        // Deep nodes have no rows of most categories. Those all have the same weight, so only the first and the last few
        // of them can reach an end.
        let count = self.lanes[0].bins.len();
        let has_rows =
            |category: usize| self.lanes.iter().any(|lane| lane.bins[category] != GradientSum::default());
        let nth_empty =
            |categories: &mut dyn Iterator<Item = usize>| categories.filter(|&it| !has_rows(it)).nth(ends);
        let middle = match (nth_empty(&mut (0..count)), nth_empty(&mut (0..count).rev())) {
            (Some(first), Some(last)) if first < last => first..last,
            _ => 0..0,
        };
        let mut order = Vec::with_capacity(count);
        order.extend((0..middle.start).chain(middle.end..count).map(|category| category as u64));
        order.extend(middle.filter(|&category| has_rows(category)).map(|category| category as u64));

        let mut weights = vec![0.0; order.len()];
        for lane in self.lanes {
            let scorer = Scorer { lower: -largest_weight, upper: largest_weight, ..lane.scorer };
            let factor = if self.lanes.len() == 1 { 1.0 } else { scorer.weight(lane.total) };
            let (share, (g, h)) = (scorer.prior_share(lane.total), scorer.to_real(lane.total));
            for (weight, &category) in weights.iter_mut().zip(&order) {
                *weight += factor * scorer.weight_with(lane.bins[category as usize], (share * g, share * h));
            }
        }
        for (key, weight) in order.iter_mut().zip(weights) {
            *key |= u64::from(ordered_bits(weight as f32)) << 32;
        }
        if order.len() <= 4 * ends {
            order.sort_unstable();
            return order;
        }
        let (lowest, _, rest) = order.select_nth_unstable(ends);
        lowest.sort_unstable();
        rest.select_nth_unstable(rest.len() - ends - 1).2.sort_unstable();
        order
    }

    /// Keeps a candidate if it beats the best so far. `test` and `left` are evaluated only then.
    fn offer(
        &mut self,
        gain: f32,
        missing: MissingGoes,
        test: impl FnOnce() -> SplitCondition,
        left: impl Iterator<Item = GradientSum>,
    ) {
        let is_better = match self.best {
            Some(best) => best.loses_to(gain, self.feature),
            None => gain > 0.0,
        };
        if is_better {
            self.best_gain.raise(gain);
            *self.best = Some(SplitInfo {
                gain,
                feature: self.feature,
                test: test(),
                default_left: missing != MissingGoes::Right,
                saw_missing: self.saw_missing(),
                is_mirrored: missing == MissingGoes::LeftMirrored,
                left: left.collect(),
            });
        }
    }

    fn saw_missing(&self) -> bool {
        self.lanes.iter().any(|lane| lane.start != GradientSum::default())
    }
}
