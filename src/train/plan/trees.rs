//! The memory for trees: while they grow, once they are finished, and when the model is scored.

use super::MemoryEstimate;
use crate::model::Node;
use crate::model::predict::min_pipeline_bytes;
use crate::runtime::Allowance;
use crate::stages::evaluate::CategoryBytes;
use crate::train::sampled::MAX_BLOCK_ROUNDS;
use crate::train::state::BoostingState;
use crate::tree::grow;

// The byte counts here are allowances for small structures and for the allocator's rounding.

/// What a finished tree takes beside its nodes.
const TREE_OVERHEAD_BYTES: usize = 256;
/// What a split's set of categories takes beside the categories.
const SET_OVERHEAD_BYTES: usize = 24;
/// What the grower notes of one split of a level: the decision, and the requests for its children.
const SPLIT_NOTE_BYTES: usize = 512;
/// Those notes, and the nodes that they lead to.
const SPLIT_NOTE_AND_NODES_BYTES: usize = 768;
/// What each output of a tree adds to either of those.
const SPLIT_NOTE_BYTES_PER_OUTPUT: usize = 256;
/// What one value of one fold's curve takes.
const FOLD_METRIC_BYTES: usize = 32;

/// What a node of the flat forest takes in scoring, and what each of its outputs takes there and in the tree.
const FLAT_NODE_BYTES: usize = 16;
const SCORING_BYTES_PER_OUTPUT: usize = 2 * size_of::<f32>();
/// In scoring, a set of categories is in the tree, and in the flat forest as a list or as up to twice as many words.
const SCORING_SET_COPIES: usize = 5;
const SCORING_SET_OVERHEAD_BYTES: usize = 160;
const SCORING_TREE_OVERHEAD_BYTES: usize = 512;

/// From this depth on, `max_depth` limits a tree less than any number of rows does.
const UNLIMITING_DEPTH: usize = 40;
/// With `max_leaves`, a tree grows beyond its final size and is then pruned. The plan allows for this many times its
/// nodes.
const BEST_FIRST_OVERGROWTH: usize = 4;
/// A modest guess at a tree has one node for this many rows, and no more nodes than the limit that follows.
const LIKELY_ROWS_PER_NODE: usize = 16;
pub(super) const LIKELY_MAX_NODES: usize = 1024;

impl MemoryEstimate {
    /// The most leaves that a finished tree can have.
    pub fn max_leaves(&self) -> usize {
        self.limit_leaves(self.params.max_leaves)
    }

    /// The most leaves that a tree can have while it grows, when each level may try as many splits as are kept.
    pub fn max_growing_leaves(&self) -> usize {
        self.limit_leaves(self.params.max_leaves * self.params.max_leaves)
    }

    /// The most histograms that one level of a round can use. The last level that is summed has half the leaves.
    pub(super) fn max_histograms(&self) -> usize {
        self.round().trees() * self.limit_leaves(BEST_FIRST_OVERGROWTH * self.params.max_leaves).div_ceil(2)
    }

    /// Lowers a limit on leaves, where 0 is none, to what the depth and the rows allow. A refresh keeps its own leaves.
    fn limit_leaves(&self, leaves: usize) -> usize {
        if let Some(leaves) = self.refreshed_leaves {
            return leaves;
        }
        let depth = self.params.max_depth;
        let by_depth = if (1..UNLIMITING_DEPTH).contains(&depth) { 1 << depth } else { usize::MAX };
        let by_count = if leaves == 0 { usize::MAX } else { leaves };
        self.rows_of_all_workers().min(by_depth).min(by_count)
    }

    pub(super) fn rows_of_all_workers(&self) -> usize {
        self.rows().max(self.all_rows as usize)
    }

    /// The memory for the finished trees of so many rounds and for those that are growing, if each has so many nodes.
    fn tree_bytes(&self, allowance: Allowance, rounds: usize, nodes: usize) -> usize {
        let round = self.round();
        let node = size_of::<Node>() + round.leaf_width * size_of::<f32>();
        let finished = rounds.saturating_mul(nodes.saturating_mul(node).saturating_add(TREE_OVERHEAD_BYTES));
        let overgrowth = if self.params.max_leaves > 0 { BEST_FIRST_OVERGROWTH } else { 1 };
        let growing =
            nodes.saturating_mul(grow::node_bytes(allowance.threads, round)).saturating_mul(overgrowth);
        finished.saturating_add(growing).saturating_mul(round.trees())
    }

    /// A modest guess at the memory for the trees. If they turn out larger, the store spills pages to make way.
    pub(super) fn likely_tree_bytes(&self, allowance: Allowance) -> usize {
        let by_rows = self.rows_of_all_workers().div_ceil(LIKELY_ROWS_PER_NODE);
        self.tree_bytes(allowance, self.min_rounds, self.max_leaves().min(by_rows).min(LIKELY_MAX_NODES))
    }

    /// A modest guess at the grower's notes on the deepest level, for each tree of a round but the first.
    pub(super) fn likely_level_bytes(&self) -> usize {
        let round = self.round();
        let split = SPLIT_NOTE_AND_NODES_BYTES + SPLIT_NOTE_BYTES_PER_OUTPUT * round.leaf_width;
        (round.trees() - 1) * self.max_leaves().min(LIKELY_MAX_NODES) * split
    }

    /// The memory for the largest trees that all the rounds could grow, with their category sets and their metrics.
    pub(super) fn max_tree_bytes(&self, allowance: Allowance) -> usize {
        let round = self.round();
        // Sampled boosting grows its last block whole.
        let grown_rounds =
            self.rounds.saturating_add(if self.params.samples() { MAX_BLOCK_ROUNDS } else { 0 });
        let nodes = self.tree_bytes(allowance, grown_rounds, self.max_leaves().saturating_mul(2));
        let splits_per_round = self.max_leaves().saturating_mul(round.trees());

        // Each round keeps its sets. The round that is growing has two more copies of each, and a bitset.
        let CategoryBytes { set, bitset, .. } = self.categories;
        let sets_per_split = match set {
            0 => 0,
            _ => grown_rounds.saturating_mul(set + SET_OVERHEAD_BYTES).saturating_add(2 * set + bitset),
        };
        let sets = splits_per_round.saturating_mul(sets_per_split);

        let fold_metrics = FOLD_METRIC_BYTES * self.folds * self.metrics.len().max(1);
        let metrics = self.rounds.saturating_mul(self.metric_bytes_per_round() + fold_metrics);
        let level = splits_per_round
            .saturating_mul(SPLIT_NOTE_BYTES + SPLIT_NOTE_BYTES_PER_OUTPUT * round.leaf_width);
        nodes.saturating_add(sets).saturating_add(metrics).saturating_add(level)
    }

    fn metric_bytes_per_round(&self) -> usize {
        BoostingState::round_bytes(self.sets * self.metrics.len().max(1))
    }

    /// The memory that scoring the training source takes, apart from the new trees.
    ///
    /// Training stops before the model is too large to be scored beside this.
    pub fn scoring_bytes(&self) -> usize {
        self.init_bytes
            + self.feature_bytes
            + min_pipeline_bytes(self.sources[0].cost, self.columns, self.outputs)
    }

    /// The memory for scoring with the largest trees that all the rounds could grow.
    pub(super) fn max_scoring_bytes(&self) -> usize {
        let node = size_of::<Node>() + FLAT_NODE_BYTES + SCORING_BYTES_PER_OUTPUT * self.round().leaf_width;
        let set = match self.categories.set {
            0 => 0,
            set => SCORING_SET_COPIES * set + SCORING_SET_OVERHEAD_BYTES,
        };
        let tree =
            self.max_leaves().saturating_mul(2 * node + set).saturating_add(SCORING_TREE_OVERHEAD_BYTES);
        let round = tree.saturating_mul(self.round().trees()).saturating_add(self.metric_bytes_per_round());
        round.saturating_mul(self.rounds).saturating_add(self.scoring_bytes())
    }
}
