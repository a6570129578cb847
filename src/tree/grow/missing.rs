//! Chooses the default direction of a split that saw no missing value. Missing values and unseen categories follow the
//! majority of the split's rows.
//!
//! Hessians do not count rows: under Poisson loss, a few rows with large labels outweigh all the others. So the sweep that
//! finishes the round sums the rows' weights by leaf, and the direction is chosen afterwards. That late choice must move no
//! training row. If a row without a hessian, such as an unsampled one, may have been missing at the split, the direction
//! is chosen at once, by the hessians.

use arrowwood_kernels::histogram::GradientSum;

use super::{Grower, Grown, set_bytes};
use crate::Result;
use crate::base::feature::Feature;
use crate::model::SplitCondition;
use crate::stages::evaluate::SplitInfo;
use crate::stages::node::ExpandEntry;
use crate::stages::sketch::FeatureCuts;
use crate::tree::backend::Backend;

/// If a feature has more numbered categories than this, a split lists only those that its node has rows of.
const MAX_LISTED: usize = 256;

/// What the choice of a direction must know about a job.
#[derive(Debug)]
pub(crate) struct MissingRule {
    features: Vec<FeatureFacts>,
    /// Whether every training row has a hessian above zero in every tree.
    sums_every_row: bool,
    /// Whether the choice may need a node's histogram.
    pub(super) reads_bins: bool,
}

#[derive(Clone, Copy, Debug)]
struct FeatureFacts {
    has_missing: bool,
    is_pooled: bool,
    /// The number of categories, if they are numbers that the model file stores as they are.
    numbered_categories: Option<usize>,
}

impl FeatureFacts {
    fn lists_only_seen(self) -> bool {
        self.numbered_categories.is_some_and(|count| count > MAX_LISTED)
    }
}

/// A split whose direction for missing values is still to be chosen.
#[derive(Clone, Debug)]
pub(super) struct Undirected {
    /// The categories that go left, if the split must list those to send missing values the other way.
    left_categories: Option<Box<[u32]>>,
}

impl MissingRule {
    pub fn new(features: &[Feature], cuts: &[FeatureCuts], sums_every_row: bool) -> Self {
        let facts = |(feature, cuts): (&Feature, &FeatureCuts)| FeatureFacts {
            has_missing: cuts.has_missing(),
            is_pooled: cuts.is_pooled(),
            numbered_categories: feature.keeps_codes().then_some(cuts.count),
        };
        let features = Vec::from_iter(features.iter().zip(cuts).map(facts));
        let reads_bins = features.iter().any(|facts| facts.lists_only_seen() && !facts.is_pooled);
        Self { features, sums_every_row, reads_bins }
    }
}

impl<B: Backend> Grower<'_, B> {
    /// Chooses the direction of a split that saw no missing value, or returns what is needed to choose it later.
    pub(super) fn direct_missing(
        &mut self,
        node: &ExpandEntry,
        split: &mut SplitInfo,
        histogram: Option<&B::Histogram>,
    ) -> Result<Option<Undirected>> {
        let facts @ FeatureFacts { has_missing, is_pooled, numbered_categories } =
            self.rules.missing_rule.features[split.feature];
        // Missing values of a pooled feature stay with the categories that the split does not list, so that the model can
        // leave those out.
        if split.saw_missing || is_pooled {
            return Ok(None);
        }
        let lists_only_seen = facts.lists_only_seen();
        let left_categories = match (&split.test, numbered_categories) {
            // XGBoost sends a category that it does not know to the left, so the split must list the side that missing
            // values do not take. Above `MAX_LISTED`, the categories that the node has no rows of count as unseen.
            (SplitCondition::NotIn(right), Some(count)) => {
                let _memory = self
                    .context
                    .store
                    .reserve("the sets of categories", count * (size_of::<GradientSum>() + 8))?;
                let bins = lists_only_seen
                    .then(|| histogram.expect("`reads_bins` has the backend keep every histogram"))
                    .map(|histogram| self.backend.feature_bins(histogram, split.feature))
                    .transpose()?;
                let is_seen = |&category: &u32| {
                    bins.as_ref().is_none_or(|bins| bins[category as usize] != GradientSum::default())
                };
                let left: Box<[u32]> = (0..count as u32)
                    .filter(is_seen)
                    .filter(|category| right.binary_search(category).is_err())
                    .collect();
                self.memory.absorb(self.context.store.reserve("the sets of categories", set_bytes(&left))?);
                Some(left)
            }
            _ => None,
        };
        if self.rules.missing_rule.sums_every_row || !(has_missing || lists_only_seen) {
            return Ok(Some(Undirected { left_categories }));
        }

        let left_cover = node.child_cover(&split.left, 0);
        if !default_is_heavier(split.default_left, left_cover, node.cover() - left_cover) {
            match left_categories {
                Some(categories) => split.mirror(node, categories),
                None => split.default_left = !split.default_left,
            }
        }
        Ok(None)
    }
}

/// Whether the default side weighs at least as much as the other.
fn default_is_heavier<T: PartialOrd>(default_left: bool, left: T, right: T) -> bool {
    if default_left { left >= right } else { right >= left }
}

impl Grown {
    /// Chooses the directions that were left open. `weights` has, for each node of each growing tree, the total
    /// weight of the rows that ended there.
    pub fn direct_missing(&mut self, mut weights: &mut [i64]) {
        for ((tree, growing), undirected) in
            self.trees.iter_mut().zip(&self.growing_trees).zip(&mut self.undirected)
        {
            let Some(weights) = weights.split_off_mut(..growing.nodes.len()) else { return };
            // Children come after their parents, so a backward pass sums each subtree.
            for (id, node) in growing.nodes.iter().enumerate().rev() {
                if let Some(split) = &node.split {
                    weights[id] = weights[split.left as usize] + weights[split.left as usize + 1];
                }
            }
            // The nodes still to visit, by their ids in the finished tree and in the growing tree.
            let mut stack = vec![(0, 0)];
            while let Some((id, growing_id)) = stack.pop() {
                let (Some(split), Some(growing_split)) =
                    (&mut tree.nodes[id].split, &growing.nodes[growing_id].split)
                else {
                    continue;
                };
                let left = split.left as usize;
                let mut children = [growing_split.left as usize, growing_split.left as usize + 1];
                if let Some(Undirected { left_categories }) = undirected[growing_id].take()
                    && !default_is_heavier(split.default_left, weights[children[0]], weights[children[1]])
                {
                    split.default_left = !split.default_left;
                    if let Some(categories) = left_categories {
                        tree.swap_children(id, categories);
                        children.reverse();
                    }
                }
                stack.extend((left..).zip(children));
            }
        }
    }
}
