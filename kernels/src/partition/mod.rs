//! Moving rows down a tree, and listing the rows of chosen nodes.
//!
//! Each row has a position, which is the id of the node that it has reached. Moving down one level is one pass
//! in row order, so the page is read sequentially however deep the tree is.
//!
//! ```text
//! rule of node 1: bin 2 or more goes right, children 3 and 4.   Node 2 is a leaf.
//!
//! row         0  1  2  3  4  5
//! bin index   0  7  5  1  2  0
//! position    1  2  1  1  1  2
//! advance  →  3  2  4  3  4  2
//! group nodes 4 and 2  →  rows [2 4 | 1 5]
//! ```

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod copies;
mod dense;
mod lists;
#[cfg(target_arch = "aarch64")]
mod neon;
mod sparse;
mod top_levels;

use bytemuck::Pod;

pub use self::copies::RowCopies;
pub use self::lists::{NO_GROUP, RowLists, SelectedRows, group, group_scalar};
pub use self::top_levels::{EXITS, RoutingScratch, TOP_LEVELS, TopLevels, TopLevelsPlan, add_exit_values};
use crate::Simd;
use crate::block::{BinIndices, DenseBlock};

/// The most memory that moving rows takes for a copy of the sets of categories, for each row of the page.
pub const SET_BYTES_PER_ROW: usize = 16;

/// A node id, in the narrowest integer type that the tree allows.
pub trait Position: Pod + Ord + Send + Sync {
    /// The id as an index.
    fn index(self) -> usize;
    /// The position of node `id`, which must fit.
    fn of(id: u32) -> Self;
}

macro_rules! position {
    ($($type:ty),*) => {$(
        impl Position for $type {
            #[inline(always)]
            fn index(self) -> usize {
                self as usize
            }
            #[inline(always)]
            fn of(id: u32) -> Self {
                id as Self
            }
        }
    )*};
}
position!(u8, u16, u32);

/// Adds each row's weight, times `scale` and truncated, to the sum of its node. Without `weights`, every weight
/// is 1.
pub fn sum_node_weights<P: Position>(positions: &[P], weights: Option<&[f32]>, scale: f32, sums: &mut [i64]) {
    const WAYS: usize = 4;
    let mut rest = positions;
    if weights.is_none() && WAYS * sums.len() <= positions.len() {
        // Neighbouring rows are often in the same node. Giving them separate counters keeps each increment from
        // waiting for the one before.
        let mut counts = vec![[0u32; WAYS]; sums.len()];
        let chunks;
        (chunks, rest) = positions.as_chunks::<WAYS>();
        for chunk in chunks {
            for (way, position) in chunk.iter().enumerate() {
                counts[position.index()][way] += 1;
            }
        }
        for (sum, counts) in sums.iter_mut().zip(counts) {
            *sum += i64::from(counts.iter().sum::<u32>()) * scale as i64;
        }
    }
    for (row, position) in rest.iter().enumerate() {
        sums[position.index()] += (weights.map_or(1.0, |weights| weights[row]) * scale) as i64;
    }
}

/// Where one node sends its rows: to `left + 1` if the bin index is in `range` or in `set`, and otherwise to
/// `left`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// The block that holds the split's feature.
    pub block: u32,
    /// The feature's column in a dense block, or its first bin in a sparse one.
    pub column: u32,
    /// The bin index of a missing value.
    pub missing: u32,
    /// The left child.
    pub left: u32,
    /// A range of bin indices that go right.
    pub range: std::ops::Range<u32>,
    /// A bitset of further bin indices that go right.
    pub set: Vec<u64>,
}

impl Rule {
    /// The rule of a node whose rows stay where they are.
    pub fn stay(node: u32) -> Self {
        Self { left: node, ..Self::default() }
    }

    #[inline]
    fn moves_none(&self) -> bool {
        self.range.is_empty() && self.set.is_empty()
    }

    fn reads_sparse(&self, blocks: &[BinIndices<'_>]) -> bool {
        !self.moves_none() && self.dense(blocks).is_none()
    }

    /// The block that the rule reads, if it is dense.
    fn dense<'a>(&self, blocks: &[BinIndices<'a>]) -> Option<DenseBlock<'a>> {
        match blocks[self.block as usize] {
            BinIndices::Dense(block) => Some(block),
            BinIndices::Sparse(_) => None,
        }
    }

    #[inline(always)]
    fn child(&self, blocks: &[BinIndices<'_>], row: usize) -> u32 {
        let bin_index = match &blocks[self.block as usize] {
            _ if self.moves_none() => return self.left,
            BinIndices::Dense(block) => block.bin_index(row, self.column as usize),
            BinIndices::Sparse(block) => block.bin_index(row, self.column, self.missing),
        };
        let in_set = self.set.get(bin_index as usize / 64).is_some_and(|w| w >> (bin_index % 64) & 1 == 1);
        self.left + u32::from(((self.range.start <= bin_index) & (bin_index < self.range.end)) | in_set)
    }
}

/// Moves every row down `levels` levels. `rules` has an entry for each node, and children come after their parents.
pub fn advance<P: Position>(
    simd: Simd,
    blocks: &[BinIndices<'_>],
    rules: &[Rule],
    levels: usize,
    positions: &mut [P],
) {
    advance_by(simd, blocks, &Vec::from_iter(rules), levels, positions);
}

/// Moves every row down one level, which must bring it to its leaf. This is quicker than [`advance`], because the
/// splits further up need no tables.
pub fn advance_to_leaves<P: Position>(
    simd: Simd,
    blocks: &[BinIndices<'_>],
    rules: &[Rule],
    positions: &mut [P],
) {
    let passed = Rule::default();
    let is_leaf = |node: u32| rules[node as usize].left == node;
    let may_have_rows = |rule: &Rule| rule.moves_none() || (is_leaf(rule.left) && is_leaf(rule.left + 1));
    let rules = Vec::from_iter(rules.iter().map(|rule| if may_have_rows(rule) { rule } else { &passed }));
    advance_by(simd, blocks, &rules, 1, positions);
}

fn advance_by<P: Position>(
    simd: Simd,
    blocks: &[BinIndices<'_>],
    rules: &[&Rule],
    levels: usize,
    positions: &mut [P],
) {
    assert!(blocks.iter().all(|block| block.rows() == positions.len()));
    if rules.iter().any(|rule| rule.reads_sparse(blocks)) {
        return advance_with_sparse(simd, blocks, rules, levels, positions);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(router) = avx512::Router::new::<P>(simd, blocks, rules) {
        let done = router.advance(levels, positions);
        return advance_from(blocks, rules, levels, done, &mut positions[done..]);
    }
    let done = dense::advance(blocks, rules, levels, positions);
    advance_from(blocks, rules, levels, done, &mut positions[done..]);
}

/// Moves the rows where some rules read sparse blocks. Each level has one pass for those rules and one for the rules of
/// dense blocks, so that no row has to branch on its kind of rule.
fn advance_with_sparse<P: Position>(
    simd: Simd,
    blocks: &[BinIndices<'_>],
    rules: &[&Rule],
    levels: usize,
    positions: &mut [P],
) {
    if rules.iter().all(|rule| rule.moves_none() || rule.reads_sparse(blocks)) {
        return (0..levels).for_each(|_| sparse::advance(simd, blocks, rules, positions));
    }
    let stays = Vec::from_iter((0..rules.len() as u32).map(Rule::stay));
    let [sparse_rules, dense_rules] = [true, false].map(|is_sparse| {
        let of_kind = |(&rule, stay)| if Rule::reads_sparse(rule, blocks) == is_sparse { rule } else { stay };
        Vec::from_iter(rules.iter().zip(&stays).map(of_kind))
    });
    let mut by_sparse = Vec::new();
    for _ in 0..levels {
        positions.clone_into(&mut by_sparse);
        sparse::advance(simd, blocks, &sparse_rules, &mut by_sparse);
        advance_by(simd, blocks, &dense_rules, 1, positions);
        // One of the two has left each row where it was, and a child's id is above its parent's.
        for (position, &other) in positions.iter_mut().zip(&by_sparse) {
            *position = other.max(*position);
        }
    }
}

/// The scalar twin of [`advance`] and [`advance_to_leaves`].
pub fn advance_scalar<P: Position>(
    blocks: &[BinIndices<'_>],
    rules: &[Rule],
    levels: usize,
    positions: &mut [P],
) {
    advance_from(blocks, &Vec::from_iter(rules), levels, 0, positions);
}

#[inline(always)]
fn advance_from<P: Position>(
    blocks: &[BinIndices<'_>],
    rules: &[&Rule],
    levels: usize,
    first_row: usize,
    positions: &mut [P],
) {
    // Going level by level lets the loads of different rows overlap.
    for _ in 0..levels {
        for (row, position) in (first_row..).zip(&mut *positions) {
            *position = P::of(rules[position.index()].child(blocks, row));
        }
    }
}
