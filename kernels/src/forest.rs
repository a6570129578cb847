//! Trees as flat arrays, and walking rows of raw values down them.
//!
//! The arrays hold no pointers, so a device uses a plain copy of them.

use bytemuck::{Pod, Zeroable};

/// One node. A row goes to `left + 1` if its value is at least `threshold` or is in the set.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    threshold: f32,
    /// The feature, shifted left by one; the low bit says that missing values go right.
    test: u32,
    /// Counted from the tree's root. A leaf's is its own number.
    pub(crate) left: u32,
    /// Where in [`FlatForest::sets`] the node's set starts: a count of words, then the words.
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

    /// Without `SETS`, the node must have none.
    #[inline(always)]
    pub(crate) fn goes_right<const SETS: bool>(&self, sets: &[u32], value: f32) -> bool {
        let mut right = (value >= self.threshold) | (value.is_nan() & (self.test & 1 == 1));
        if SETS {
            let (code, words) = (value as u32, sets[self.set as usize]);
            let inside = (value >= 0.0) & (code / 32 < words);
            let at = std::hint::select_unpredictable(inside, self.set + 1 + code / 32, 0);
            right |= sets[at as usize] >> (code % 32) & 1 == 1;
        }
        right
    }
}

/// What a node asks of a row.
#[derive(Clone, Copy, Debug)]
pub enum Test<'a> {
    /// Values at or above this go right.
    AtLeast(f32),
    /// These category codes go right.
    In(&'a [u32]),
}

/// Where a tree lies in its forest, whether its leaves are scalars or vectors.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TreeView {
    pub(crate) first_node: u64,
    pub(crate) first_value: u64,
    pub(crate) nodes: u32,
    /// The first margin that it adds to.
    pub(crate) output: u32,
    /// The values of each node.
    pub(crate) width: u32,
    sets: u32,
}

/// Trees laid out for prediction.
#[derive(Clone, Debug)]
pub struct FlatForest {
    pub(crate) trees: Vec<TreeView>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) sets: Vec<u32>,
    pub(crate) values: Vec<f32>,
}

impl FlatForest {
    /// A forest with room for so many nodes and values.
    pub fn with_capacity(nodes: usize, values: usize) -> Self {
        Self {
            trees: Vec::new(),
            nodes: Vec::with_capacity(nodes),
            sets: vec![0],
            values: Vec::with_capacity(values),
        }
    }

    /// Starts a tree that has `width` of `values` for each node. Its nodes follow, the root first.
    pub fn push_tree(&mut self, output: usize, width: usize, values: &[f32]) {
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
    pub fn push_split(&mut self, feature: u32, test: Test<'_>, missing_right: bool, left: u32) {
        let (threshold, set) = match test {
            Test::AtLeast(threshold) => (threshold, 0),
            Test::In(codes) => {
                let start = self.sets.len();
                let words = codes.iter().max().map_or(0, |code| code / 32 + 1);
                self.sets.push(words);
                self.sets.resize(start + 1 + words as usize, 0);
                codes.iter().for_each(|code| self.sets[start + 1 + *code as usize / 32] |= 1 << (code % 32));
                (f32::NAN, start as u32)
            }
        };
        self.push(Node { threshold, test: feature << 1 | u32::from(missing_right), left, set });
    }

    fn push(&mut self, node: Node) {
        let tree = self.trees.last_mut().expect("a tree has been started");
        (tree.nodes, tree.sets) = (tree.nodes + 1, tree.sets + u32::from(node.has_set()));
        self.nodes.push(node);
    }

    /// The bytes of the views, the nodes, the sets and the values.
    pub fn arrays(&self) -> [&[u8]; 4] {
        use bytemuck::cast_slice;
        [cast_slice(&self.trees), cast_slice(&self.nodes), cast_slice(&self.sets), cast_slice(&self.values)]
    }

    pub(crate) fn nodes_of(&self, tree: usize) -> &[Node] {
        &self.nodes[self.trees[tree].first_node as usize..][..self.trees[tree].nodes as usize]
    }

    /// Adds the values of `leaves` to the margins of as many rows. Each output's are `stride` after the last's.
    pub fn add_leaves(&self, tree: usize, leaves: &[u32], margins: &mut [f32], stride: usize) {
        let TreeView { first_value, output, width, .. } = self.trees[tree];
        for at in 0..width as usize {
            let values = &self.values[first_value as usize + at..];
            for (margin, &leaf) in margins[(output as usize + at) * stride..].iter_mut().zip(leaves) {
                *margin += values[leaf as usize * width as usize];
            }
        }
    }
}

#[inline(always)]
fn child<const SETS: bool>(nodes: &[Node], sets: &[u32], node: u32, row: &[f32]) -> u32 {
    let node = &nodes[node as usize];
    node.left + u32::from(node.goes_right::<SETS>(sets, row[node.feature()]))
}

/// Eight rows go down side by side, so that their loads overlap.
#[inline(always)]
fn walk_eights<const SETS: bool>(
    nodes: &[Node],
    sets: &[u32],
    rows: &[f32],
    stride: usize,
    leaves: &mut [[u32; 8]],
) {
    for (rows, leaves) in rows.chunks_exact(8 * stride).zip(leaves) {
        let rows: [&[f32]; 8] = std::array::from_fn(|lane| &rows[lane * stride..][..stride]);
        let mut at = [0; 8];
        loop {
            let mut moved = 0;
            for lane in 0..8 {
                let next = child::<SETS>(nodes, sets, at[lane], rows[lane]);
                moved |= next ^ at[lane];
                at[lane] = next;
            }
            if moved == 0 {
                break;
            }
        }
        *leaves = at;
    }
}

multiversion! {
    /// Finds the leaf of each row of `stride` values. The tree must have no cycle.
    pub fn walk(forest: &FlatForest, tree: usize, rows: &[f32], stride: usize, leaves: &mut [u32]) {
        assert_eq!(rows.len(), stride * leaves.len());
        let (eights, rest) = leaves.as_chunks_mut::<8>();
        if forest.trees[tree].sets > 0 {
            walk_eights::<true>(forest.nodes_of(tree), &forest.sets, rows, stride, eights);
        } else {
            walk_eights::<false>(forest.nodes_of(tree), &forest.sets, rows, stride, eights);
        }
        walk_scalar(forest, tree, &rows[eights.len() * 8 * stride..], stride, rest);
    }
}

/// The twin of [`walk`].
pub fn walk_scalar(forest: &FlatForest, tree: usize, rows: &[f32], stride: usize, leaves: &mut [u32]) {
    let nodes = forest.nodes_of(tree);
    for (row, leaf) in rows.chunks_exact(stride).zip(leaves) {
        *leaf = 0;
        while nodes[*leaf as usize].left != *leaf {
            *leaf = child::<true>(nodes, &forest.sets, *leaf, row);
        }
    }
}
