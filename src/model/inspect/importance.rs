//! Feature importances, from the gains and covers that the trees store.

use crate::Model;

/// How much the trees rely on one feature, in each of XGBoost's five measures.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Importance {
    /// The feature's name.
    pub feature: String,
    /// The number of splits on the feature.
    pub weight: u64,
    /// The mean gain of those splits.
    pub gain: f64,
    /// The mean cover of those splits. A cover is the sum of the hessians of the rows that reach a split.
    pub cover: f64,
    /// The sum of the gains of those splits.
    pub total_gain: f64,
    /// The sum of the covers of those splits.
    pub total_cover: f64,
}

impl Model {
    /// The index of every feature, with the greatest total gain first.
    pub(crate) fn features_by_gain(&self) -> Vec<usize> {
        let importance = self.importance();
        let mut indices = Vec::from_iter(0..importance.len());
        indices.sort_by(|&a, &b| importance[b].total_gain.total_cmp(&importance[a].total_gain));
        indices
    }

    /// Each feature's importance over all the rounds, in the order of [`Self::feature_names`].
    pub fn importance(&self) -> Vec<Importance> {
        let unused = |name: &str| Importance { feature: name.into(), ..Importance::default() };
        let mut importances: Vec<Importance> = self.feature_names().map(unused).collect();
        for tree in &self.trees {
            for (id, split) in tree.splits() {
                let importance = &mut importances[split.feature as usize];
                importance.weight += 1;
                importance.total_gain += f64::from(split.gain);
                importance.total_cover += f64::from(tree.nodes[id].cover);
            }
        }
        for importance in importances.iter_mut().filter(|importance| importance.weight > 0) {
            importance.gain = importance.total_gain / importance.weight as f64;
            importance.cover = importance.total_cover / importance.weight as f64;
        }
        importances
    }
}
