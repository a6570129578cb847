//! Trees as flat arrays, for prediction from raw values.
//!
//! The arrays hold no pointers, so a device uses a plain copy of them.

mod walk;

use bytemuck::{Pod, Zeroable};

pub use self::walk::{ROWS, RowBatch, two_columns, walk, walk_row, walk_scalar};

/// A flag in the length of a set of categories, which says that the set is an ascending list. Without the flag,
/// the set is a bitset and the length counts its words.
const IS_LIST: u32 = 1 << 31;

/// One node of a tree. A row goes to `left + 1` if its value is at least `threshold` or is in the node's set,
/// and otherwise to `left`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    /// NaN in a leaf and in a categorical split, so that the comparison is always false.
    pub(crate) threshold: f32,
    /// The feature's index, shifted left by one. The low bit is set if missing values go right.
    test: u32,
    /// The left child's index within the tree. A leaf has its own index here, so rows that reach it stay.
    pub(crate) left: u32,
    /// The offset in [`FlatForest::sets`] of the categories that go right, or 0 if the node has none.
    set: u32,
}

impl Node {
    #[inline(always)]
    pub(crate) fn feature(&self) -> usize {
        (self.test >> 1) as usize
    }

    #[inline(always)]
    pub(crate) fn has_set(&self) -> bool {
        self.set != 0
    }

    #[inline(always)]
    pub(crate) fn is_missing_right(&self) -> bool {
        self.test & 1 == 1
    }

    /// Whether a row with this value goes right. If `SETS` is false, the node must not have a set.
    #[inline(always)]
    pub(crate) fn goes_right<const SETS: bool>(&self, sets: &[u32], value: f32) -> bool {
        let mut right = (value >= self.threshold) | (value.is_nan() & self.is_missing_right());
        if SETS {
            let (category, words) = (value as u32, sets[self.set as usize]);
            if words >= IS_LIST {
                return right | (value >= 0.0 && is_listed(&sets[self.set as usize..], category));
            }
            let inside = (value >= 0.0) & (category / 32 < words);
            // A category outside the bitset reads word 0 of `sets`, which is always zero.
            let at = std::hint::select_unpredictable(inside, self.set + 1 + category / 32, 0);
            right |= sets[at as usize] >> (category % 32) & 1 == 1;
        }
        right
    }
}

#[inline(never)]
fn is_listed(set: &[u32], category: u32) -> bool {
    set[1..][..(set[0] - IS_LIST) as usize].binary_search(&category).is_ok()
}

/// The number of words in a bitset of these ascending categories, or `None` if they are so sparse that a list
/// is better.
fn bitset_words(categories: &[u32]) -> Option<usize> {
    let words = categories.last().map_or(0, |&category| category as usize / 32 + 1);
    (words <= 2 * categories.len() + 16).then_some(words)
}

/// The condition of a split.
#[derive(Clone, Copy, Debug)]
pub enum SplitCondition<'a> {
    /// Values at or above this threshold go right. The threshold must not be NaN.
    AtLeast(f32),
    /// These categories, given as ascending codes, go right.
    In(&'a [u32]),
}

/// The location of one tree in the arrays of its forest.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TreeView {
    pub(crate) first_node: u64,
    pub(crate) first_value: u64,
    pub(crate) nodes: u32,
    /// The first output that the tree adds to.
    pub(crate) output: u32,
    /// The number of values of each node: 1, or more for vector leaves.
    pub(crate) width: u32,
    /// The number of the tree's nodes that have a set.
    sets: u32,
}

/// Bounds on a walk down one tree. Checking them once lets the walk index without bounds checks.
#[derive(Clone, Copy, Debug)]
struct WalkBounds {
    depth: usize,
    /// One more than the highest index of a child.
    nodes: u64,
    /// One more than the highest [`Node::test`].
    tests: usize,
}

/// Trees laid out for prediction.
#[derive(Clone, Debug)]
pub struct FlatForest {
    pub(crate) trees: Vec<TreeView>,
    pub(crate) nodes: Vec<Node>,
    /// The sets of categories, each as a length and then that many words. The first word is an empty set.
    pub(crate) sets: Vec<u32>,
    pub(crate) values: Vec<f32>,
    bounds: Vec<WalkBounds>,
}

impl FlatForest {
    /// Creates an empty forest with capacity for `nodes` nodes and `values` values.
    pub fn with_capacity(nodes: usize, values: usize) -> Self {
        Self {
            trees: Vec::new(),
            nodes: Vec::with_capacity(nodes),
            sets: vec![0],
            values: Vec::with_capacity(values),
            bounds: Vec::new(),
        }
    }

    /// The memory of a tree that has `nodes` nodes with `width` values each, and these `sets` of ascending
    /// categories.
    pub fn tree_bytes<'a>(nodes: usize, width: usize, sets: impl Iterator<Item = &'a [u32]>) -> usize {
        let words: usize =
            sets.map(|categories| 1 + bitset_words(categories).unwrap_or(categories.len())).sum();
        // The lists of trees and of sets double as they grow.
        nodes * (size_of::<Node>() + 4 * width)
            + 2 * (4 * words + size_of::<TreeView>() + size_of::<WalkBounds>())
    }

    /// Starts a tree that adds to the outputs from `output` on. `values` has `width` values for each node, and
    /// no leaf is deeper than `depth`. The caller then pushes the nodes in order, starting with the root.
    pub fn push_tree(&mut self, output: usize, width: usize, depth: usize, values: &[f32]) {
        self.bounds.push(WalkBounds { depth, nodes: 1, tests: 1 });
        let (first_node, first_value) = (self.nodes.len() as u64, self.values.len() as u64);
        self.trees.push(TreeView {
            first_node,
            first_value,
            nodes: 0,
            output: output as u32,
            width: width as u32,
            sets: 0,
        });
        self.values.extend_from_slice(values);
    }

    /// Adds a leaf, which sends every row to itself.
    pub fn push_leaf(&mut self) {
        let left = self.trees.last().map_or(0, |tree| tree.nodes);
        self.push(Node { threshold: f32::NAN, test: 0, left, set: 0 });
    }

    /// Adds a split whose children are `left` and `left + 1`.
    pub fn push_split(&mut self, feature: u32, test: SplitCondition<'_>, missing_right: bool, left: u32) {
        let (threshold, set) = match test {
            SplitCondition::AtLeast(threshold) => (threshold, 0),
            SplitCondition::In(categories) => {
                let start = self.sets.len();
                if let Some(words) = bitset_words(categories) {
                    self.sets.push(words as u32);
                    self.sets.resize(start + 1 + words, 0);
                    let bits = &mut self.sets[start + 1..];
                    for &category in categories {
                        bits[category as usize / 32] |= 1 << (category % 32);
                    }
                } else {
                    self.sets.push(IS_LIST + categories.len() as u32);
                    self.sets.extend(categories);
                }
                (f32::NAN, start as u32)
            }
        };
        let test = feature << 1 | u32::from(missing_right);
        self.push(Node { threshold, test, left, set });
        let bounds = self.bounds.last_mut().expect("a tree has been started");
        bounds.nodes = bounds.nodes.max(u64::from(left) + 2);
        bounds.tests = bounds.tests.max(test as usize + 1);
    }

    fn push(&mut self, node: Node) {
        let tree = self.trees.last_mut().expect("a tree has been started");
        tree.nodes += 1;
        tree.sets += u32::from(node.has_set());
        self.nodes.push(node);
    }

    /// The bytes of the trees' locations, the nodes, the sets and the values, for copying to a device.
    pub fn arrays(&self) -> [&[u8]; 4] {
        use bytemuck::cast_slice;
        [cast_slice(&self.trees), cast_slice(&self.nodes), cast_slice(&self.sets), cast_slice(&self.values)]
    }

    #[inline]
    pub(crate) fn nodes_of(&self, tree: usize) -> &[Node] {
        &self.nodes[self.trees[tree].first_node as usize..][..self.trees[tree].nodes as usize]
    }

    /// The categories in a node's set, in ascending order.
    pub(crate) fn categories(&self, node: &Node) -> impl Iterator<Item = u32> {
        let len = self.sets[node.set as usize];
        let rest = &self.sets[node.set as usize + 1..];
        // One of the two counts is 0, so only one half of the chain yields anything.
        let (listed, bits) = if len >= IS_LIST { (len - IS_LIST, 0) } else { (0, 32 * len) };
        rest[..listed as usize]
            .iter()
            .copied()
            .chain((0..bits).filter(|category| rest[*category as usize / 32] >> (category % 32) & 1 == 1))
    }

    /// Returns the first output that a tree adds to, and the values of one of its leaves.
    #[inline(always)]
    pub fn leaf(&self, tree: usize, leaf: u32) -> (usize, &[f32]) {
        let TreeView { first_value, output, width, .. } = self.trees[tree];
        let first = first_value as usize + leaf as usize * width as usize;
        (output as usize, &self.values[first..][..width as usize])
    }

    /// Adds the values of each row's leaf to that row's margins. The margins of consecutive outputs are
    /// `stride` apart.
    pub fn add_leaves(&self, tree: usize, leaves: &[u32], margins: &mut [f32], stride: usize) {
        let TreeView { first_value, output, width, .. } = self.trees[tree];
        if width == 1 {
            let values = &self.values[first_value as usize..];
            for (margin, &leaf) in margins[output as usize * stride..].iter_mut().zip(leaves) {
                *margin += values[leaf as usize];
            }
            return;
        }
        for at in 0..width as usize {
            let values = &self.values[first_value as usize + at..];
            for (margin, &leaf) in margins[(output as usize + at) * stride..].iter_mut().zip(leaves) {
                *margin += values[leaf as usize * width as usize];
            }
        }
    }
}
