//! Column sampling and constraints, which decide the features that a node may split on, and in which direction.

use arrowwood_kernels::math::ln;

use crate::base::random::{Purpose, RandomStream};
use crate::params::FeatureRef;
use crate::stages::node::FeatureSet;
use crate::{Params, Result};

/// Sampling divides by a feature's weight, so smaller weights are raised to this one.
const MIN_WEIGHT: f32 = 1e-6;

/// The parameters that name features, resolved against the job's features.
#[derive(Debug)]
pub(crate) struct FeatureConstraints {
    /// For each feature: 1 if the prediction must rise with it, -1 if it must fall, or 0.
    pub directions: Vec<i8>,
    /// The sets of features that may interact, each in ascending order.
    groups: Vec<Vec<u32>>,
    /// Each feature's weight in column sampling.
    weights: Vec<f32>,
    /// The features that trees may use at all.
    allowed: FeatureSet,
    /// The features that sampling draws from.
    candidates: Vec<usize>,
    colsample_bytree: f32,
    colsample_bylevel: f32,
    colsample_bynode: f32,
    draws: RandomStream,
}

impl FeatureConstraints {
    pub fn new(params: &Params, features: &[&str]) -> Result<Self> {
        let group = |members: &Vec<FeatureRef>| {
            let positions =
                members.iter().map(|member| Ok(member.position("interaction_constraints", features)? as u32));
            positions.collect::<Result<std::collections::BTreeSet<u32>>>().map(Vec::from_iter)
        };
        if !params.feature_weights.is_empty() && params.has_no_effect("feature_weights") {
            bail!(
                Usage,
                "`feature_weights` only steers column sampling; set a `colsample_` parameter below 1, or leave it out"
            );
        }
        Ok(Self {
            directions: params.monotone_constraints.resolve("monotone_constraints", features, 0, true)?,
            groups: params.interaction_constraints.iter().map(group).collect::<Result<_>>()?,
            weights: params.feature_weights.resolve("feature_weights", features, 1.0, false)?,
            allowed: None,
            candidates: (0..features.len()).collect(),
            colsample_bytree: 1.0,
            colsample_bylevel: 1.0,
            colsample_bynode: 1.0,
            draws: RandomStream::new(params.seed, Purpose::Columns),
        })
    }

    /// Numbers the features as some pages do. For each of their features, `indices` has its index here, or `None` if no
    /// tree may use it.
    pub fn renumbered(self, indices: &[Option<usize>]) -> Self {
        let mut new_indices = vec![None; self.weights.len()];
        for (new, old) in (0..).zip(indices).filter_map(|(new, old)| Some((new, (*old)?))) {
            new_indices[old] = Some(new);
        }
        let renumbered = |&old: &u32| new_indices[old as usize];
        Self {
            directions: indices.iter().map(|index| index.map_or(0, |index| self.directions[index])).collect(),
            groups: self.groups.iter().map(|group| group.iter().filter_map(renumbered).collect()).collect(),
            weights: indices.iter().map(|index| index.map_or(0.0, |index| self.weights[index])).collect(),
            allowed: indices.contains(&None).then(|| indices.iter().map(Option::is_some).collect()),
            candidates: (0..indices.len()).collect(),
            ..self
        }
    }

    /// Takes the rates of sampling from the job's final `params`, and leaves out the features that have no values, so that
    /// an empty column changes no draw.
    pub fn sample_among(&mut self, params: &Params, has_values: impl Iterator<Item = bool>) {
        self.colsample_bytree = params.colsample_bytree;
        self.colsample_bylevel = params.colsample_bylevel;
        self.colsample_bynode = params.colsample_bynode;
        let is_allowed = |feature: usize| self.allowed.as_ref().is_none_or(|allowed| allowed[feature]);
        self.candidates = has_values
            .enumerate()
            .filter_map(|(feature, has)| (has && is_allowed(feature)).then_some(feature))
            .collect();
    }

    /// Draws the features of one tree. Histograms are built only for these.
    pub fn of_tree(&self, round: usize, tree: usize) -> FeatureSet {
        self.draw(&self.allowed, self.colsample_bytree, self.stream(round, tree))
    }

    /// Whether a node may have other features than its tree.
    pub(super) fn vary_by_node(&self) -> bool {
        self.colsample_bylevel < 1.0 || self.colsample_bynode < 1.0 || !self.groups.is_empty()
    }

    /// The features of `set` that may be used below the splits on the features of `path`. A longer path allows no more.
    pub(super) fn below(&self, set: &FeatureSet, path: &[u32]) -> FeatureSet {
        if self.groups.is_empty() || path.is_empty() {
            return set.clone();
        }
        // A node may use the features of its path, and those of any group that contains the whole path.
        let mut allowed = vec![false; self.weights.len()];
        let matching_groups = self
            .groups
            .iter()
            .filter(|group| path.iter().all(|feature| group.binary_search(feature).is_ok()));
        for &feature in matching_groups.flatten().chain(path) {
            allowed[feature as usize] = set.as_ref().is_none_or(|set| set[feature as usize]);
        }
        Some(allowed.into())
    }

    /// Draws the features that one node may split on. `path` has the features that its ancestors split on.
    pub(super) fn of_node(
        &self,
        tree_set: &FeatureSet,
        (round, tree): (usize, usize),
        node: usize,
        path: &[u32],
    ) -> FeatureSet {
        let level_draws = self.stream(round, tree).child(u64::MAX - path.len() as u64);
        let node_draws = level_draws.child(u64::MAX - node as u64);
        let level_set = self.draw(tree_set, self.colsample_bylevel, level_draws);
        self.below(&self.draw(&level_set, self.colsample_bynode, node_draws), path)
    }

    fn stream(&self, round: usize, tree: usize) -> RandomStream {
        self.draws.child(round as u64).child(tree as u64)
    }

    /// Draws a weighted sample without replacement, by taking the features whose random keys are largest.
    fn draw(&self, from: &FeatureSet, rate: f32, draws: RandomStream) -> FeatureSet {
        if rate == 1.0 || self.candidates.is_empty() {
            return from.clone();
        }
        let key = |rank, feature: usize| {
            ln(1.0 - draws.uniform(rank)) / f64::from(self.weights[feature].max(MIN_WEIGHT))
        };
        let available =
            (0..).zip(&self.candidates).filter(|(_, feature)| from.as_ref().is_none_or(|set| set[**feature]));
        let mut keyed: Vec<(f64, usize)> =
            available.map(|(rank, &feature)| (key(rank, feature), feature)).collect();
        let count = ((rate * keyed.len() as f32) as usize).max(1);
        keyed.select_nth_unstable_by(count - 1, |a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        let mut set = vec![false; self.weights.len()];
        for &(_, feature) in &keyed[..count] {
            set[feature] = true;
        }
        Some(set.into())
    }
}
