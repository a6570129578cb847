//! Evaluate stage: a node's histogram in, its best split out.
//!
//! Of equal gains the lowest feature wins, and within a feature the first candidate tried, in the
//! order in which XGBoost tries them.

use arrowwood_kernels::Simd;
use arrowwood_kernels::histogram::{Bin, total};
use arrowwood_kernels::split::{Scorer, Tie, scan};

use crate::model::Test;
use crate::pages::BlockLayout;
use crate::sketch::{BinKind, Bins};

/// A way to split a node.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub gain: f32,
    pub feature: usize,
    pub test: Test,
    pub default_left: bool,
    /// The sums of the rows that go left.
    pub left: Bin,
}

impl Candidate {
    /// The better of two, whichever comes first.
    pub fn best(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        match (a, b) {
            (Some(a), Some(b)) => Some(if (b.gain, a.feature) > (a.gain, b.feature) { b } else { a }),
            (a, b) => a.or(b),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Evaluator<'a> {
    pub simd: Simd,
    pub features: &'a [Bins],
    /// Each feature's monotone constraint.
    pub directions: &'a [i8],
    pub max_cat_to_onehot: usize,
    pub max_cat_threshold: usize,
}

/// One feature of one node, and the best split of the node so far.
struct Search<'a> {
    simd: Simd,
    scorer: &'a Scorer,
    feature: usize,
    bins: &'a [Bin],
    missing: Bin,
    total: Bin,
    best: &'a mut Option<Candidate>,
}

impl Evaluator<'_> {
    /// The best split on any `allowed` feature of one block, for a node whose rows sum to `total`.
    pub fn best_split(
        &self,
        scorer: &Scorer,
        allowed: Option<&[bool]>,
        block: &BlockLayout,
        segment: &[Bin],
        total: Bin,
    ) -> Option<Candidate> {
        let mut best = None;
        for (&feature, &start) in block.features.iter().zip(&block.starts) {
            if allowed.is_some_and(|allowed| !allowed[feature]) {
                continue;
            }
            let scorer = &Scorer { direction: self.directions[feature], ..*scorer };
            let Bins { kind, count, has_missing } = &self.features[feature];
            let (bins, rest) = segment[start as usize..].split_at(*count);
            let missing = if *has_missing { rest[0] } else { Bin::default() };
            let mut search =
                Search { simd: self.simd, scorer, feature, bins, missing, total, best: &mut best };
            match kind {
                BinKind::Numeric { cuts } => search.thresholds(cuts),
                BinKind::Categorical { .. } if *count < self.max_cat_to_onehot => search.single_categories(),
                BinKind::Categorical { .. } => search.sorted_categories(self.max_cat_threshold),
            }
        }
        best
    }
}

impl Search<'_> {
    fn offer(&mut self, gain: f32, default_left: bool, describe: impl FnOnce() -> (Test, Bin)) {
        if gain > self.best.as_ref().map_or(0.0, |best| best.gain) {
            let (test, left) = describe();
            *self.best = Some(Candidate { gain, feature: self.feature, test, default_left, left });
        }
    }

    fn thresholds(&mut self, cuts: &[f32]) {
        let (bins, missing, node) = (self.bins, self.missing, self.total);
        let mut try_side = |bins: &[Bin], start: Bin, default_left, tie| {
            if let Some(cut) = scan(self.simd, self.scorer, bins, start, node, tie) {
                self.offer(cut.gain, default_left, || {
                    (Test::Below(cuts[cut.bins - 1]), start + total(&bins[..cut.bins]))
                });
            }
        };
        try_side(&bins[..cuts.len()], Bin::default(), false, Tie::First);
        if missing != Bin::default() {
            try_side(&bins[..bins.len() - 1], missing, true, Tie::Last);
        }
    }

    /// One category goes right.
    fn single_categories(&mut self) {
        let parent = self.scorer.score(self.total);
        for (code, &bin) in (0..).zip(self.bins) {
            for (right, default_left) in [(bin, true), (bin + self.missing, false)] {
                let left = self.total - right;
                self.offer(self.scorer.gain(left, right, parent), default_left, || {
                    (Test::Outside([code].into()), left)
                });
            }
        }
    }

    /// Categories are sorted by weight, and those below some point go right.
    fn sorted_categories(&mut self, max_cat_threshold: usize) {
        let (bins, node) = (self.bins, self.total);
        let key = |(code, &bin): (u64, &Bin)| {
            u64::from(arrowwood_kernels::math::ordered_bits(self.scorer.weight(bin) as f32)) << 32 | code
        };
        let mut order: Vec<u64> = (0..).zip(bins).map(key).collect();
        order.sort_unstable();
        let reach = bins.len().min(max_cat_threshold).saturating_sub(1);
        let bin = |key: &u64| bins[*key as u32 as usize];
        let set = |keys: &[u64]| {
            let mut codes: Box<[u32]> = keys.iter().map(|&key| key as u32).collect();
            codes.sort_unstable();
            Test::Outside(codes)
        };
        let lowest: Vec<Bin> = order.iter().take(reach).map(bin).collect();
        if let Some(cut) = scan(self.simd, self.scorer, &lowest, Bin::default(), node, Tie::First) {
            self.offer(cut.gain, true, || (set(&order[..cut.bins]), node - total(&lowest[..cut.bins])));
        }
        let highest: Vec<Bin> = order.iter().rev().take(reach).map(bin).collect();
        if let Some(cut) = scan(self.simd, self.scorer, &highest, Bin::default(), node, Tie::First) {
            self.offer(cut.gain, false, || {
                (set(&order[..order.len() - cut.bins]), total(&highest[..cut.bins]))
            });
        }
    }
}
