//! The grower: the trees of one round, a level at a time, on any backend.
//!
//! Each level takes one sweep, which all the trees share. The rows move down by the last splits, the histogram of each
//! split's lighter child is built, and its sibling's is what remains of the parent's. A level whose histograms do not fit
//! takes more sweeps, and finds the same splits.

use std::collections::{BTreeSet, VecDeque};

use arrowwood_kernels::histogram::GradientSum;
use arrowwood_kernels::split::Scorer;
use arrowwood_spill::Reservation;

use super::missing::Undirected;
use super::{FeatureConstraints, Grown, MissingRule, check_leaves, node_bytes, order, set_bytes};
use crate::loss::objective::Safeguard;
use crate::model::{Node, Split, SplitCondition, Tree};
use crate::params::GrowPolicy;
use crate::runtime::Context;
use crate::stages::evaluate::SplitInfo;
use crate::stages::node::{ExpandEntry, NodeId, NodeOutput};
use crate::stages::partition::SelectedNodes;
use crate::tree::backend::{Backend, FoundSplit, HistogramUse, Level, PendingNode, RoundPlan, search_built};
use crate::{Params, Result};

/// What decides the splits and the leaves of one round, apart from the gradients.
pub(crate) struct GrowthRules<'a> {
    pub params: &'a Params,
    pub constraints: &'a FeatureConstraints,
    pub missing_rule: &'a MissingRule,
    pub learning_rate: f32,
    /// The safeguards of each output in this round.
    pub safeguards: Vec<Safeguard>,
    /// A split must gain more than this.
    pub min_gain: f32,
}

/// A node whose best split gains enough.
struct ChosenSplit<H> {
    node: ExpandEntry,
    split: SplitInfo,
    undirected: Option<Undirected>,
    /// The node's histogram, if a child can use it and there was room to keep it.
    histogram: Option<H>,
}

/// What the grower remembers of each node of a tree, besides what the [`Tree`] has.
#[derive(Clone, Default)]
struct NodeNotes {
    parents: Vec<u32>,
    /// The id that XGBoost would give each node, which under a mirrored split is its sibling's. Ranks decide which splits
    /// `max_leaves` keeps and which features a node draws, so mirroring changes no prediction.
    ranks: Vec<u32>,
    /// The values that each node has if it ends up a leaf.
    leaf_values: Vec<f32>,
    undirected: Vec<Option<Undirected>>,
}

pub(crate) struct Grower<'a, B: Backend> {
    pub(super) context: &'a Context,
    pub(super) backend: &'a mut B,
    pub(super) plan: &'a RoundPlan,
    pub(super) rules: GrowthRules<'a>,
    pub(super) growing_trees: Vec<Tree>,
    notes: Vec<NodeNotes>,
    /// The memory of the trees so far.
    pub(super) memory: Reservation,
}

impl<'a, B: Backend> Grower<'a, B> {
    /// The backend must have computed the gradients of `plan`.
    pub fn new(
        context: &'a Context,
        backend: &'a mut B,
        plan: &'a RoundPlan,
        rules: GrowthRules<'a>,
    ) -> Self {
        let empty_tree = |tree| Tree {
            file_patches: Vec::new(),
            nodes: Vec::new(),
            values: Vec::new(),
            output: plan.shape.first_output(tree),
            width: plan.shape.leaf_width,
            weight: 1.0,
        };
        Self {
            context,
            backend,
            plan,
            rules,
            growing_trees: (0..plan.shape.trees()).map(empty_tree).collect(),
            notes: vec![NodeNotes::default(); plan.shape.trees()],
            memory: context.store.budget().empty_reservation(),
        }
    }

    /// Grows the trees, level by level, until no leaf can be split.
    pub fn grow(mut self) -> Result<Grown> {
        let roots =
            (0..self.plan.shape.trees()).map(|tree| PendingNode { node: self.root(tree), sibling: None });
        let mut level: VecDeque<_> = roots.collect();
        let mut level_memory = None;
        let mut depth = 0;
        while !level.is_empty() {
            let mut splits = self.choose_splits(level, depth)?;
            self.reserve_children(splits.len(), &mut level_memory)?;
            if self.rules.params.max_leaves > 0 {
                self.drop_overtaken(&mut splits);
            }
            level = self.apply_splits(splits, depth)?;
            depth += 1;
        }
        self.finish()
    }

    /// Builds the histograms of one level, in as few sweeps as fit, and returns the splits that gain enough.
    fn choose_splits(
        &mut self,
        mut level: VecDeque<PendingNode<B::Histogram>>,
        depth: usize,
    ) -> Result<Vec<ChosenSplit<B::Histogram>>> {
        let capacity = self.backend.histogram_capacity();
        // The histograms of parents, of the last level and of this one, that wait for a child.
        let mut parents_kept = level.iter().filter(|request| request.sibling.is_some()).count();
        let mut advance = depth > 0;
        let mut chosen = Vec::with_capacity(level.len() + parents_kept);
        while !level.is_empty() {
            let count = (capacity - parents_kept).min(SelectedNodes::MAX_NODES).min(level.len());
            let requests: Vec<_> = level.drain(..count).collect();
            parents_kept -= requests.iter().filter(|request| request.sibling.is_some()).count();
            let found = self.search(requests, depth, advance)?;
            advance = false;

            for FoundSplit { node, mut split, histogram } in found {
                if split.gain <= self.rules.min_gain || split.gain < self.rules.params.min_split_loss {
                    continue;
                }
                if let SplitCondition::NotIn(categories) = &split.test {
                    self.memory
                        .absorb(self.context.store.reserve("the sets of categories", set_bytes(categories))?);
                }
                let undirected = self.direct_missing(&node, &mut split, histogram.as_ref())?;
                // Half the histograms stay free, so that every kept parent can have its child.
                let histogram = histogram.filter(|_| {
                    parents_kept < capacity / 2
                        && self.splittable_children(&node, &split, depth).contains(&true)
                });
                parents_kept += usize::from(histogram.is_some());
                let node = ExpandEntry { features: None, summed_features: None, ..node };
                chosen.push(ChosenSplit { node, split, undirected, histogram });
            }
        }
        chosen.sort_by_cached_key(|chosen| chosen.node.id);
        Ok(chosen)
    }

    /// Builds the requested histograms in one sweep, and returns the best split of each node that has any.
    fn search(
        &mut self,
        mut requests: Vec<PendingNode<B::Histogram>>,
        depth: usize,
        advance: bool,
    ) -> Result<Vec<FoundSplit<B::Histogram>>> {
        if depth == 0 {
            return self.search_roots(requests);
        }
        for PendingNode { node, sibling } in &mut requests {
            self.set_features(node);
            if let Some((sibling, _)) = sibling {
                self.set_features(sibling);
            }
        }
        let histogram_use = match (self.rules.missing_rule.reads_bins, self.may_deepen(depth)) {
            (true, _) => HistogramUse::Reading,
            (false, true) => HistogramUse::Subtraction,
            (false, false) => HistogramUse::Nothing,
        };
        let level = Level { plan: self.plan, trees: &self.growing_trees, advance, histogram_use };
        self.backend.search_level(level, requests)
    }

    /// A root's sums come from its histogram, so that must be complete before it is searched.
    fn search_roots(
        &mut self,
        mut roots: Vec<PendingNode<B::Histogram>>,
    ) -> Result<Vec<FoundSplit<B::Histogram>>> {
        let nodes = Vec::from_iter(roots.iter().map(|root| root.node.id));
        let histograms = self.backend.build_histograms(self.plan, &self.growing_trees, false, &nodes)?;
        for (PendingNode { node, .. }, histogram) in roots.iter_mut().zip(&histograms) {
            self.set_root_sums(node, histogram)?;
            self.add_leaf(node, 0, 0);
            self.set_features(node);
        }
        search_built(self.backend, roots, histograms)
    }

    /// Reserves memory for the children of so many splits: for their nodes until the round ends, and in `level_memory` for
    /// their requests and splits until the next level ends.
    fn reserve_children(&mut self, splits: usize, level_memory: &mut Option<Reservation>) -> Result<()> {
        let (store, shape) = (&self.context.store, self.plan.shape);
        let children = 2 * splits;
        self.memory.absorb(
            store.reserve("the growing trees", children * node_bytes(self.context.threads(), shape))?,
        );
        *level_memory = None;
        let entry_bytes = size_of::<ChosenSplit<B::Histogram>>()
            + shape.leaf_width * size_of::<(NodeOutput, GradientSum)>();
        *level_memory = Some(store.reserve("the growing trees", 2 * children * entry_bytes)?);
        Ok(())
    }

    /// Keeps only the splits that could still be among those that `max_leaves` allows.
    fn drop_overtaken(&self, splits: &mut Vec<ChosenSplit<B::Histogram>>) {
        let Params { grow_policy, max_leaves, .. } = *self.rules.params;
        let mut allowed = BTreeSet::new();
        let mut least_kept = vec![0.0; self.growing_trees.len()];
        for (tree, least) in least_kept.iter_mut().enumerate() {
            let gain_of = |node| {
                let found = splits.binary_search_by_key(&NodeId { tree, node }, |chosen| chosen.node.id);
                found.ok().map(|index| splits[index].split.gain)
            };
            let first = self.first_splits(tree, gain_of);
            // Once a best-first tree is full, a later split must beat one of these to take its place.
            if grow_policy == GrowPolicy::Lossguide && first.len() + 1 == max_leaves {
                let made = |node: usize| Some(self.growing_trees[tree].nodes[node].split.as_ref()?.gain);
                *least = first
                    .iter()
                    .filter_map(|&node| made(node).or_else(|| gain_of(node)))
                    .fold(f32::MAX, f32::min);
            }
            allowed.extend(first.into_iter().map(|node| NodeId { tree, node }));
        }
        for ChosenSplit { node, .. } in splits.iter_mut() {
            node.wanted_gain = node.wanted_gain.max(least_kept[node.id.tree]);
        }
        splits.retain(|chosen| allowed.contains(&chosen.node.id));
    }

    /// Writes the splits into the trees, and returns the next level: the children that could be split in turn.
    fn apply_splits(
        &mut self,
        mut splits: Vec<ChosenSplit<B::Histogram>>,
        depth: usize,
    ) -> Result<VecDeque<PendingNode<B::Histogram>>> {
        splits.sort_by_cached_key(|chosen| {
            let NodeId { tree, node } = chosen.node.id;
            (tree, self.notes[tree].ranks[node])
        });
        let mut next_level = VecDeque::with_capacity(splits.len());
        for ChosenSplit { node, split, undirected, histogram } in splits {
            self.notes[node.id.tree].undirected[node.id.node] = undirected;
            let mut children = self.split_node(&node, split, depth)?;
            children.sort_by(|a, b| a.cover().total_cmp(&b.cover()));
            let [lighter, heavier] = children;
            if let Some(parent) = histogram.filter(|_| heavier.is_splittable) {
                // Requests that hold a parent's histogram go first, to free it soon.
                next_level.push_front(PendingNode { node: lighter, sibling: Some((heavier, parent)) });
                continue;
            }
            for node in [lighter, heavier].into_iter().filter(|child| child.is_splittable) {
                next_level.push_back(PendingNode { node, sibling: None });
            }
        }
        Ok(next_level)
    }

    /// Turns a leaf into a split with two new leaves, and returns those.
    fn split_node(&mut self, node: &ExpandEntry, split: SplitInfo, depth: usize) -> Result<[ExpandEntry; 2]> {
        if split.gain.is_infinite() {
            bail!(
                Data,
                "a split's gain is too large for a model file; lower `eta`, or scale the labels or weights down"
            );
        }
        let NodeId { tree, node: id } = node.id;
        let left = self.growing_trees[tree].nodes.len();
        let children = self.children(node, &split, left, depth);
        for (side, child) in children.iter().enumerate() {
            self.add_leaf(child, id, left + (side ^ usize::from(split.is_mirrored)));
        }
        let tree = &mut self.growing_trees[tree];
        for (value, output) in tree.values[id * tree.width..].iter_mut().zip(&node.outputs) {
            *value = output.weight() as f32;
        }
        let SplitInfo { gain, feature, test, default_left, .. } = split;
        tree.nodes[id].split =
            Some(Split { feature: feature as u32, condition: test, default_left, left: left as u32, gain });
        Ok(children)
    }

    /// Undoes the splits that `max_leaves` does not allow, and numbers the nodes as XGBoost does.
    fn finish(mut self) -> Result<Grown> {
        let mut trees = Vec::new();
        for tree in 0..self.growing_trees.len() {
            check_leaves(&self.notes[tree].leaf_values)?;
            let mut is_kept = vec![false; self.growing_trees[tree].nodes.len()];
            for node in self.first_splits(tree, |_| None) {
                is_kept[node] = true;
            }
            // The finished tree numbers a left child's children first, whatever their ranks.
            let growing = &mut self.growing_trees[tree];
            let order = order::first_splits(self.rules.params.grow_policy, usize::MAX, |node| {
                let Split { gain, left, .. } =
                    growing.nodes[node].split.as_ref().filter(|_| is_kept[node])?;
                Some((*gain, Some([*left as usize, *left as usize + 1])))
            });
            trees.push(order::pruned(growing, &order, std::mem::take(&mut self.notes[tree].leaf_values)));
        }
        let undirected = self.notes.into_iter().map(|notes| notes.undirected).collect();
        Ok(Grown { trees, growing_trees: self.growing_trees, undirected, _memory: self.memory })
    }

    /// The root of a tree, whose sums are still zero.
    pub(super) fn root(&self, tree: usize) -> ExpandEntry {
        let output =
            |output| NodeOutput { sum: GradientSum::default(), scorer: self.root_scorer(tree, output) };
        ExpandEntry {
            id: NodeId { tree, node: 0 },
            is_splittable: true,
            outputs: (0..self.plan.shape.leaf_width).map(output).collect(),
            features: None,
            summed_features: None,
            wanted_gain: self.rules.params.min_split_loss,
        }
    }

    pub(super) fn set_root_sums(&mut self, root: &mut ExpandEntry, histogram: &B::Histogram) -> Result<()> {
        for (output, sum) in root.outputs.iter_mut().zip(self.backend.root_sums(histogram)?) {
            output.sum = sum;
        }
        Ok(())
    }

    /// The penalties and the bounds on weights that one output of a tree starts with.
    fn root_scorer(&self, tree: usize, output: usize) -> Scorer {
        let (params, shape) = (self.rules.params, self.plan.shape);
        let safeguard = self.rules.safeguards[shape.first_output(tree) + output];
        let max_weight = params.max_leaf_weight(safeguard.max_weight);
        Scorer {
            scale: self.plan.scales[shape.lane(tree, output)],
            lambda: f64::from(params.reg_lambda) * safeguard.hessian_unit,
            alpha: params.reg_alpha.into(),
            min_child_weight: f64::from(params.min_child_weight) * safeguard.hessian_unit,
            credits: safeguard.credits,
            category_prior: safeguard.category_prior,
            category_cost: safeguard.category_cost,
            lower: -if safeguard.is_gap { params.max_leaf_weight(f64::INFINITY) } else { max_weight },
            upper: max_weight,
            direction: 0,
        }
    }

    /// Gives a node the features that column sampling and interaction constraints leave it.
    fn set_features(&self, entry: &mut ExpandEntry) {
        let NodeId { tree, node } = entry.id;
        let (constraints, tree_set) = (self.rules.constraints, &self.plan.features[tree]);
        if !constraints.vary_by_node() {
            (entry.features, entry.summed_features) = (tree_set.clone(), tree_set.clone());
            return;
        }
        let notes = &self.notes[tree];
        let parent = |&node: &usize| (node > 0).then(|| notes.parents[node] as usize);
        let feature_of = |node: usize| Some(self.growing_trees[tree].nodes[node].split.as_ref()?.feature);
        let path: Vec<u32> = std::iter::successors(parent(&node), parent).filter_map(feature_of).collect();
        entry.features =
            constraints.of_node(tree_set, (self.plan.round, tree), notes.ranks[node] as usize, &path);
        entry.summed_features = constraints.below(tree_set, &path);
    }

    /// The two children of a split at this `depth`, with ids from `left` on.
    fn children(
        &self,
        parent: &ExpandEntry,
        split: &SplitInfo,
        left: usize,
        depth: usize,
    ) -> [ExpandEntry; 2] {
        let direction = self.rules.constraints.directions[split.feature];
        let is_splittable = self.splittable_children(parent, split, depth);
        [0, 1].map(|side| ExpandEntry {
            id: NodeId { tree: parent.id.tree, node: left + side },
            is_splittable: is_splittable[side],
            outputs: parent.child_outputs(&split.left, direction, side),
            features: None,
            summed_features: None,
            wanted_gain: parent.wanted_gain,
        })
    }

    /// Whether the parameters allow splits below one at this `depth`.
    fn may_deepen(&self, depth: usize) -> bool {
        let Params { max_depth, max_leaves, .. } = *self.rules.params;
        (max_depth == 0 || depth + 1 < max_depth) && (max_leaves == 0 || depth + 2 < max_leaves)
    }

    /// Whether each child of a split at this `depth` could be split in turn.
    fn splittable_children(&self, parent: &ExpandEntry, split: &SplitInfo, depth: usize) -> [bool; 2] {
        let scorer = &parent.outputs[0].scorer;
        let is_heavy = |cover: f64| cover / parent.outputs.len() as f64 >= 2.0 * scorer.min_child_weight;
        [0, 1].map(|side| {
            self.may_deepen(depth) && (is_heavy(parent.child_cover(&split.left, side)) || scorer.has_credit())
        })
    }

    /// What a leaf's weight is multiplied by. The trees of a forest share one learning rate.
    pub(super) fn leaf_rate(&self) -> f32 {
        self.rules.learning_rate / self.rules.params.num_parallel_tree as f32
    }

    fn add_leaf(&mut self, leaf: &ExpandEntry, parent: usize, rank: usize) {
        let rate = self.leaf_rate();
        let values = leaf.outputs.iter().map(|output| output.weight() as f32 * rate);
        let tree = &mut self.growing_trees[leaf.id.tree];
        tree.nodes.push(Node { split: None, cover: leaf.cover() as f32 });
        tree.values.extend(values.clone());
        let notes = &mut self.notes[leaf.id.tree];
        notes.parents.push(parent as u32);
        notes.ranks.push(rank as u32);
        notes.undirected.push(None);
        notes.leaf_values.extend(values);
    }

    /// The nodes that growing one leaf at a time would split, within `max_leaves`. `gain_of` gives the gain of a leaf that
    /// is about to be split.
    fn first_splits(&self, tree: usize, gain_of: impl Fn(usize) -> Option<f32>) -> Vec<usize> {
        let Params { grow_policy, max_leaves, .. } = *self.rules.params;
        let max_splits = max_leaves.checked_sub(1).unwrap_or(usize::MAX);
        order::first_splits(grow_policy, max_splits, |node| {
            match &self.growing_trees[tree].nodes[node].split {
                Some(split) => {
                    let mut children = [split.left as usize, split.left as usize + 1];
                    children.sort_by_key(|&child| self.notes[tree].ranks[child]);
                    Some((split.gain, Some(children)))
                }
                None => gain_of(node).map(|gain| (gain, None)),
            }
        })
    }
}
