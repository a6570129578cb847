//! Which releases of XGBoost may load a file.
//!
//! XGBoost never checks a file's version, and an older release ignores what it does not understand. So a model that
//! such a release would score wrongly is written in a form that the release refuses to load.

use crate::loss::objective::Objective;
use crate::model::{Model, Tree};

/// The oldest release that can load a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OldestReader {
    Any,
    /// The count of pruned nodes in each `tree_param` ends in words, which earlier releases cannot parse. Treelite ignores it.
    V3_1,
    /// The trees lie in a `dart` booster that has no weights. Earlier releases require the weights. Each `tree_param` also has
    /// a member that Treelite does not know, because Treelite does not sort quantiles either.
    V3_3,
}

impl Model {
    /// The intercept, if it is the same for every output.
    pub(super) fn common_intercept(&self) -> Option<f32> {
        let first = self.base_score[0];
        self.base_score.iter().all(|score| score.to_bits() == first.to_bits()).then_some(first)
    }

    pub(super) fn oldest_reader(&self) -> OldestReader {
        // Releases before 3.4 do not sort quantiles that cross. No known form is refused by 3.3 but loaded by 3.4.
        let sorts_outputs = self.task.objective == Objective::Quantile && self.task.outputs > 1;
        // Releases before 3.1 read a list of intercepts as 0.5.
        let has_several_intercepts = self.common_intercept().is_none();
        // A model without trees has no `tree_param` to carry the mark for 3.1.
        if sorts_outputs || (has_several_intercepts && self.trees.is_empty()) {
            OldestReader::V3_3
        } else if has_several_intercepts || self.needs_category_names() {
            OldestReader::V3_1
        } else {
            OldestReader::Any
        }
    }

    /// Whether the trees split on a feature whose categories must be matched by name, which XGBoost does from 3.1 on.
    fn needs_category_names(&self) -> bool {
        let mut splits = self.trees.iter().flat_map(Tree::splits);
        splits.any(|(_, split)| !self.features[split.feature as usize].categories().is_empty())
    }
}
