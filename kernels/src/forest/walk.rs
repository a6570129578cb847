//! Walking rows down the trees of a [`FlatForest`], node by node.

use std::ops::Range;

use super::{FlatForest, Node};

/// The number of rows that are walked down a tree together.
pub const ROWS: usize = 64;

/// The feature values of up to [`ROWS`] rows.
///
/// Each feature has two columns. A missing value is NaN in the first, which sends it left, and infinity in the
/// second, which sends it right. A node's `test` is thus the index of a column in which one comparison decides
/// any row.
#[derive(Clone, Debug)]
pub struct RowBatch(Vec<[f32; ROWS]>);

impl RowBatch {
    /// The memory for each feature.
    pub const FEATURE_BYTES: usize = 8 * ROWS;

    /// Allocates a batch for `features` features.
    pub fn new(features: usize) -> Self {
        Self(bytemuck::zeroed_vec(2 * features.max(1)))
    }

    /// Copies the range `rows` of each feature's column into the batch.
    pub fn fill(&mut self, columns: &[&[f32]], rows: Range<usize>) {
        for ([missing_left, missing_right], column) in self.0.as_chunks_mut().0.iter_mut().zip(columns) {
            for ((missing_left, missing_right), &value) in
                missing_left.iter_mut().zip(missing_right).zip(&column[rows.clone()])
            {
                [*missing_left, *missing_right] = two_columns(value);
            }
        }
    }
}

multiversion! {
    /// Finds the leaf in `tree` of each of the first `leaves.len()` rows. The tree must have no cycle.
    pub fn walk(forest: &FlatForest, tree: usize, rows: &RowBatch, leaves: &mut [u32]) {
        if forest.trees[tree].sets > 0 {
            walk_levels::<true>(forest, tree, rows, leaves);
        } else {
            walk_levels::<false>(forest, tree, rows, leaves);
        }
    }
}

/// The child that a row goes to. `value` gives the row's value in a column that is at most the node's `test`.
#[inline(always)]
fn child<const SETS: bool>(forest: &FlatForest, node: &Node, value: impl Fn(usize) -> f32) -> u32 {
    // A tree with sets reads only the first column of each feature, because `goes_right` handles NaN itself.
    let value = value((node.test & !u32::from(SETS)) as usize);
    node.left
        + u32::from(if SETS { node.goes_right::<true>(&forest.sets, value) } else { value >= node.threshold })
}

/// Moves all rows one level at a time, so that the loads of different rows overlap, and no branch depends on a
/// value.
#[inline(always)]
fn walk_levels<const SETS: bool>(forest: &FlatForest, tree: usize, rows: &RowBatch, leaves: &mut [u32]) {
    /// Beyond this depth, so many rows have reached a leaf that it is faster to keep a list of those still
    /// moving.
    const MAX_LOCKSTEP_DEPTH: usize = 8;
    let nodes = forest.nodes_of(tree);
    let bounds = forest.bounds[tree];
    assert!(bounds.nodes <= nodes.len() as u64 && bounds.tests <= rows.0.len() && leaves.len() <= ROWS);
    // SAFETY: the assertion shows that every node's `test` is a column, and that `row`, an index of `leaves`, is below `ROWS`.
    let value = |column: usize, row: usize| unsafe { *rows.0.get_unchecked(column).get_unchecked(row) };
    let child = |node: &Node, row: usize| child::<SETS>(forest, node, |column| value(column, row));
    // SAFETY: `at` is always some node's child, and the assertion shows that every child exists. A leaf's child
    // is itself.
    let next = |at: u32, row| child(unsafe { nodes.get_unchecked(at as usize) }, row);
    let root = nodes[0];
    leaves.iter_mut().enumerate().for_each(|(row, at)| *at = child(&root, row));
    for _ in 1..bounds.depth.min(MAX_LOCKSTEP_DEPTH) {
        let (eights, rest) = leaves.as_chunks_mut::<8>();
        for (first, eight) in (0..).step_by(8).zip(&mut *eights) {
            // `opaque` keeps these steps scalar, which is faster than the vector gathers that the compiler
            // would use.
            (0..8).for_each(|lane| {
                eight[lane] = crate::simd::opaque(next(eight[lane], first + lane).into()) as u32
            });
        }
        (8 * eights.len()..).zip(rest).for_each(|(row, at)| *at = next(*at, row));
    }
    if bounds.depth > MAX_LOCKSTEP_DEPTH {
        let mut moving: [u8; ROWS] = std::array::from_fn(|row| row as u8);
        let mut count = leaves.len();
        while count > 0 {
            for at in 0..std::mem::take(&mut count) {
                let row = usize::from(moving[at]);
                let before = leaves[row];
                leaves[row] = next(before, row);
                moving[count] = row as u8;
                count += usize::from(leaves[row] != before);
            }
        }
    }
}

/// The scalar twin of [`walk`] and [`walk_row`]. Returns one row's leaf in one tree.
pub fn walk_scalar(forest: &FlatForest, tree: usize, row: &[f32]) -> u32 {
    let nodes = forest.nodes_of(tree);
    let mut at = 0;
    loop {
        let node = &nodes[at as usize];
        if node.left == at {
            return at;
        }
        at = node.left + u32::from(node.goes_right::<true>(&forest.sets, row[node.feature()]));
    }
}

/// A feature's value in its two columns, which are as in a [`RowBatch`].
#[inline(always)]
pub fn two_columns(value: f32) -> [f32; 2] {
    [value, if value.is_nan() { f32::INFINITY } else { value }]
}

/// Scores a single row, of which `value` gives the [two columns](two_columns) of each feature in turn. Calls `each` with
/// every tree in order and the row's leaf in it. Several trees are walked together, so that their loads overlap.
#[inline]
pub fn walk_row(
    forest: &FlatForest,
    trees: Range<usize>,
    value: impl Fn(usize) -> f32,
    mut each: impl FnMut(usize, u32),
) {
    for first in trees.clone().step_by(TREES_PER_GROUP) {
        let group = first..trees.end.min(first + TREES_PER_GROUP);
        let mut leaves = [0u32; TREES_PER_GROUP];
        if forest.trees[group.clone()].iter().any(|view| view.sets > 0) {
            walk_trees::<true>(forest, group.clone(), &value, &mut leaves);
        } else {
            walk_trees::<false>(forest, group.clone(), &value, &mut leaves);
        }
        for (tree, leaf) in group.zip(leaves) {
            each(tree, leaf);
        }
    }
}

/// The number of trees that [`walk_row`] walks together.
const TREES_PER_GROUP: usize = 32;

#[inline(always)]
fn walk_trees<const SETS: bool>(
    forest: &FlatForest,
    trees: Range<usize>,
    value: impl Fn(usize) -> f32,
    leaves: &mut [u32; TREES_PER_GROUP],
) {
    let count = trees.len();
    let mut nodes_by_tree = [&[][..]; TREES_PER_GROUP];
    let mut depth = 0;
    for (nodes, tree) in nodes_by_tree.iter_mut().zip(trees) {
        *nodes = forest.nodes_of(tree);
        depth = forest.bounds[tree].depth.max(depth);
        assert!(forest.bounds[tree].nodes <= nodes.len() as u64);
    }
    for _ in 0..depth {
        let mut moved = 0;
        for (nodes, at) in nodes_by_tree[..count].iter().zip(&mut *leaves) {
            // SAFETY: `at` is the root or some node's child, and the assertion shows that those exist. A leaf's
            // child is itself.
            let node = unsafe { nodes.get_unchecked(*at as usize) };
            let next = child::<SETS>(forest, node, &value);
            moved |= std::mem::replace(at, next) ^ next;
        }
        if moved == 0 {
            break;
        }
    }
}
