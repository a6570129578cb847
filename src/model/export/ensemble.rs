//! Trees as the attributes of ONNX's `TreeEnsembleRegressor`.
//!
//! That operator has no test for a set of categories. So such a split becomes a search among the *edges* of its set: the
//! codes at which the side changes. Several nodes of the search then lead to the same child. onnxruntime allows that only
//! for a true branch, or for the path on which every test fails, since it stores each node's false child right after it.

use super::proto::Attribute;
use super::{MAX_FILE_BYTES, too_large};
use crate::Result;
use crate::model::{Split, SplitCondition, Tree};

/// Up to so many edges are tested one after another, which takes fewer nodes than halving them.
const MAX_CHAIN: usize = 8;
/// The least that a node takes in the file.
const MIN_NODE_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Test {
    Leaf,
    Below,
    /// The test is true for every value, so the node is only a jump.
    Always,
}

/// Where a branch leads.
#[derive(Clone, Copy)]
enum Target {
    /// The first node that stands for this node of the model's tree.
    Child(usize),
    /// The node at this position among those of the tree.
    Position(usize),
}

#[derive(Clone, Copy)]
struct Node {
    test: Test,
    column: usize,
    threshold: f32,
    is_missing_true: bool,
    /// The true branch, and then the false one.
    branches: [Target; 2],
}

const LEAF: Node = Node {
    test: Test::Leaf,
    column: 0,
    threshold: 0.0,
    is_missing_true: false,
    branches: [Target::Position(0); 2],
};

/// A value that a leaf adds to an output.
struct LeafValue {
    tree: usize,
    node: usize,
    output: usize,
    value: f32,
}

/// The nodes and the leaf values of some trees.
#[derive(Default)]
pub(super) struct Ensemble {
    trees: Vec<Vec<Node>>,
    values: Vec<LeafValue>,
}

impl Ensemble {
    /// `column_of` gives the column of the operator's input that holds a feature.
    pub fn new(trees: &[Tree], column_of: impl Fn(usize) -> usize) -> Result<Self> {
        let mut ensemble = Self::default();
        let mut node_count = 0;
        for tree in trees {
            node_count += ensemble.add(tree, &column_of);
            if node_count > MAX_FILE_BYTES / MIN_NODE_BYTES {
                return Err(too_large());
            }
        }
        // The operator needs a tree.
        if trees.is_empty() {
            ensemble.trees.push(vec![LEAF]);
            ensemble.values.push(LeafValue { tree: 0, node: 0, output: 0, value: 0.0 });
        }
        Ok(ensemble)
    }

    /// Returns the number of nodes that the tree takes.
    fn add(&mut self, tree: &Tree, column_of: impl Fn(usize) -> usize) -> usize {
        let mut nodes = Vec::new();
        let mut positions = vec![0; tree.nodes.len()];
        for (id, _) in tree.preorder() {
            positions[id] = nodes.len();
            if let Some(split) = &tree.nodes[id].split {
                add_split(&mut nodes, split, column_of(split.feature as usize));
                continue;
            }
            for (output, &value) in (tree.output..).zip(tree.values_of(id)) {
                self.values.push(LeafValue { tree: self.trees.len(), node: nodes.len(), output, value });
            }
            nodes.push(LEAF);
        }
        for branch in nodes.iter_mut().flat_map(|node| &mut node.branches) {
            if let Target::Child(id) = *branch {
                *branch = Target::Position(positions[id]);
            }
        }
        let count = nodes.len();
        self.trees.push(nodes);
        count
    }

    /// The operator's attributes, for a model that starts from these `intercepts`.
    pub fn attributes(&self, intercepts: &[f32]) -> Vec<Attribute> {
        let trees = || self.trees.iter().enumerate();
        let nodes = || self.trees.iter().flatten();
        let branch = |side: usize| {
            nodes().map(move |node| {
                let (Target::Child(position) | Target::Position(position)) = node.branches[side];
                position
            })
        };
        let mode = |node: &Node| match node.test {
            Test::Leaf => "LEAF",
            Test::Below => "BRANCH_LT",
            Test::Always => "BRANCH_LEQ",
        };
        let values = || self.values.iter();
        vec![
            Attribute::of_integer("n_targets", intercepts.len() as i64),
            Attribute::of_floats("base_values", intercepts.iter().copied()),
            Attribute::of_integers(
                "nodes_treeids",
                trees().flat_map(|(id, nodes)| std::iter::repeat_n(id, nodes.len())),
            ),
            Attribute::of_integers("nodes_nodeids", trees().flat_map(|(_, nodes)| 0..nodes.len())),
            Attribute::of_texts("nodes_modes", nodes().map(mode)),
            Attribute::of_integers("nodes_featureids", nodes().map(|node| node.column)),
            Attribute::of_floats("nodes_values", nodes().map(|node| node.threshold)),
            Attribute::of_integers(
                "nodes_missing_value_tracks_true",
                nodes().map(|node| node.is_missing_true.into()),
            ),
            Attribute::of_integers("nodes_truenodeids", branch(0)),
            Attribute::of_integers("nodes_falsenodeids", branch(1)),
            Attribute::of_integers("target_treeids", values().map(|leaf| leaf.tree)),
            Attribute::of_integers("target_nodeids", values().map(|leaf| leaf.node)),
            Attribute::of_integers("target_ids", values().map(|leaf| leaf.output)),
            Attribute::of_floats("target_weights", values().map(|leaf| leaf.value)),
        ]
    }
}

fn add_split(nodes: &mut Vec<Node>, split: &Split, column: usize) {
    let [left, right] = [0, 1].map(|side| Target::Child(split.left as usize + side));
    let codes = match &split.condition {
        &SplitCondition::LessThan(threshold) => {
            let is_missing_true = split.default_left;
            return nodes.push(Node {
                test: Test::Below,
                column,
                threshold,
                is_missing_true,
                branches: [left, right],
            });
        }
        SplitCondition::NotIn(codes) => codes,
    };
    // A missing value passes every test, as if it lay below minus infinity. An edge there parts it from the codes.
    let mut edges = Vec::from_iter((!split.default_left).then_some(f32::NEG_INFINITY));
    for run in codes.chunk_by(|&a, &b| b <= a + 1) {
        edges.extend([run[0] as f32, (run[run.len() - 1] + 1) as f32]);
    }
    let sides = if split.default_left { [left, right] } else { [right, left] };
    if edges.is_empty() {
        return nodes.push(jump(column, sides));
    }
    Search { nodes, column, edges: &edges, sides }.add(0..edges.len(), true);
}

/// A node that sends every row to the first of `branches`.
fn jump(column: usize, branches: [Target; 2]) -> Node {
    Node { test: Test::Always, column, threshold: f32::INFINITY, is_missing_true: true, branches }
}

/// The search among the edges of one set.
struct Search<'a> {
    nodes: &'a mut Vec<Node>,
    column: usize,
    edges: &'a [f32],
    /// The child of the values that have an even number of edges at or below them, and then of the others.
    sides: [Target; 2],
}

impl Search<'_> {
    /// Adds the nodes that tell apart the values around the edges in `range`, and returns the first. `has_only_failed` says
    /// whether every test so far was false.
    fn add(&mut self, range: std::ops::Range<usize>, has_only_failed: bool) -> Target {
        let position = self.nodes.len();
        let pivot = range.start + if range.len() > MAX_CHAIN { range.len() / 2 } else { 0 };
        let (column, threshold) = (self.column, self.edges[pivot]);
        self.nodes.push(Node { test: Test::Below, column, threshold, is_missing_true: true, ..LEAF });
        let below =
            if pivot > range.start { self.add(range.start..pivot, false) } else { self.sides[pivot % 2] };
        let above = if pivot + 1 < range.end {
            self.add(pivot + 1..range.end, has_only_failed)
        } else if has_only_failed {
            self.sides[range.end % 2]
        } else {
            // The jump's own false branch is a leaf that no row reaches.
            let at = self.nodes.len();
            self.nodes.extend([jump(column, [self.sides[range.end % 2], Target::Position(at + 1)]), LEAF]);
            Target::Position(at)
        };
        self.nodes[position].branches = [below, above];
        Target::Position(position)
    }
}
