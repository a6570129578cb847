//! Ordered features, such as grades from `A` to `G`.
//!
//! Training splits such a feature by a threshold on its *rank*, which is the position of its category in the order. The
//! model holds each of those splits as a set of categories. So the feature is scored as any categorical one is, here and
//! in XGBoost, and only training and analysis need the order.

use foldhash::HashMap;

use super::{Model, Split, SplitCondition, Tree};

/// The threshold of a split that parts only the missing values from all the categories, and so orders none of them.
pub(super) const ABOVE_ALL_RANKS: f32 = f32::MAX;

impl Model {
    /// The categories of a feature from lowest to highest, if it is ordered.
    pub(crate) fn order_of(&self, feature: usize) -> Option<&[String]> {
        Some(self.metadata.as_ref()?.ordered.get(&feature)?)
    }

    /// Whether each tree by itself keeps a monotone constraint on `feature`.
    pub(crate) fn has_monotone_trees(&self, feature: usize, direction: i8) -> bool {
        let mut directions = vec![0; self.features.len()];
        directions[feature] = direction;
        let codes = self
            .order_of(feature)
            .map(|order| (feature, self.codes_of(feature, order)))
            .into_iter()
            .collect();
        self.trees.iter().all(|tree| {
            let mut tree = tree.clone();
            tree.sets_to_thresholds(&codes).is_ok() && tree.broken_constraint(&directions).is_none()
        })
    }

    /// The code that a feature has for each of `categories`.
    pub(crate) fn codes_of(&self, feature: usize, categories: &[String]) -> Vec<Option<u32>> {
        let codes: HashMap<&String, u32> = self.features[feature].categories().iter().zip(0..).collect();
        categories.iter().map(|category| codes.get(category).copied()).collect()
    }
}

impl Split {
    /// Whether the category with this code goes right. One that the model lacks goes with the missing values.
    pub fn sends_right(&self, code: Option<u32>) -> bool {
        match (&self.condition, code) {
            (SplitCondition::NotIn(set), Some(code)) => set.binary_search(&code).is_ok(),
            _ => !self.default_left,
        }
    }
}

impl Tree {
    /// Turns thresholds on ranks into sets of ranks. `counts` has the number of categories of each ordered feature.
    pub fn thresholds_to_sets(&mut self, counts: &HashMap<usize, usize>) {
        self.edit_splits(|tree, id| {
            let Some(split) = &mut tree.nodes[id].split else { return };
            let SplitCondition::LessThan(threshold) = split.condition else { return };
            let Some(&count) = counts.get(&(split.feature as usize)) else { return };
            let (left, right): (Vec<u32>, Vec<u32>) =
                (0..count as u32).partition(|&rank| (rank as f32) < threshold);
            // XGBoost refuses an empty set.
            if right.is_empty() {
                tree.swap_children(id, left.into());
            } else {
                split.condition = SplitCondition::NotIn(right.into());
            }
        });
    }

    /// Turns sets of categories into thresholds on their ranks. For each ordered feature, `codes` has the code of each
    /// rank. Returns a feature that some split does not divide into its lower and its higher categories.
    pub fn sets_to_thresholds(&mut self, codes: &HashMap<usize, Vec<Option<u32>>>) -> Result<(), usize> {
        let mut outcome = Ok(());
        self.edit_splits(|tree, id| {
            let Some(split) = &tree.nodes[id].split else { return };
            let Some(codes) = codes.get(&(split.feature as usize)) else { return };
            let sides = Vec::from_iter(codes.iter().map(|&code| split.sends_right(code)));
            let lower = sides.iter().take_while(|&&side| side == sides[0]).count();
            if sides[lower..].iter().any(|&side| side == sides[0]) {
                outcome = Err(split.feature as usize);
            }
            if sides.first() == Some(&true) {
                tree.swap_children(id, Box::default());
            }
            if let Some(split) = &mut tree.nodes[id].split {
                let threshold = if lower < sides.len() { lower as f32 } else { ABOVE_ALL_RANKS };
                split.condition = SplitCondition::LessThan(threshold);
            }
        });
        outcome
    }
}
