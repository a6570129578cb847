//! Features that list only the categories that the trees use.
//!
//! A category that is not listed is scored as a missing value. So one that goes the way of missing values at every split
//! can be left out of the list, and no prediction changes.

use super::category_codes::CodeMaps;
use super::{Model, SplitCondition, Tree};
use crate::base::feature::FeatureKind;

impl Model {
    /// Whether the feature's list leaves out categories that training saw, so that an unlisted one is no surprise.
    pub(crate) fn is_pooled(&self, feature: usize) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| metadata.pooled.binary_search(&feature).is_ok())
    }

    /// Removes from each pooled feature the categories that no split tells from missing values.
    pub(super) fn drop_unused_categories(&mut self) {
        let pooled = self.metadata.as_ref().map_or(&[][..], |metadata| &metadata.pooled);
        let mut new_codes = CodeMaps::default();
        for &feature in pooled {
            let FeatureKind::Categorical(categories) = &mut self.features[feature].kind else { continue };
            let is_used = used_categories(&self.trees, feature, categories.len());
            let mut kept = Vec::new();
            let mut codes = vec![u32::MAX; categories.len()];
            for (code, category) in categories.drain(..).enumerate().filter(|&(code, _)| is_used[code]) {
                codes[code] = kept.len() as u32;
                kept.push(category);
            }
            *categories = kept;
            new_codes.insert(feature, codes);
        }
        for tree in &mut self.trees {
            tree.recode(&new_codes);
            for split in tree.nodes.iter_mut().filter_map(|node| node.split.as_mut()) {
                // The dropped categories have the highest code, and so have been sorted to the end.
                if let SplitCondition::NotIn(set) = &mut split.condition
                    && set.last() == Some(&u32::MAX)
                {
                    *set = set[..set.partition_point(|&code| code < u32::MAX)].into();
                }
            }
        }
    }
}

/// Says for each of a feature's `count` categories whether its list needs it. XGBoost refuses an empty set or list, so
/// neither is left empty.
fn used_categories(trees: &[Tree], feature: usize, count: usize) -> Vec<bool> {
    let mut is_used = vec![false; count];
    // The splits that send missing values right, and for each category the number of those that also send it right.
    let mut missing_right = 0;
    let mut also_right = vec![0u32; count];
    for (_, split) in
        trees.iter().flat_map(Tree::splits).filter(|(_, split)| split.feature as usize == feature)
    {
        let SplitCondition::NotIn(set) = &split.condition else { continue };
        missing_right += u32::from(!split.default_left);
        for (index, &code) in set.iter().enumerate() {
            is_used[code as usize] |= split.default_left || index == 0;
            also_right[code as usize] += u32::from(!split.default_left);
        }
    }
    for (is_used, also_right) in is_used.iter_mut().zip(also_right) {
        *is_used |= also_right < missing_right;
    }
    if !is_used.contains(&true)
        && let Some(first) = is_used.first_mut()
    {
        *first = true;
    }
    is_used
}
