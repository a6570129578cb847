//! Moving rows by rules that read sparse blocks.
//!
//! A threshold sends a row the way of the missing values, unless the row has an entry in one range. So a row's entries are
//! compared with that range all at once, and the feature's own entry need not be found.

use super::{Position, Rule};
use crate::block::{BinIndices, SparseBlock};
use crate::simd::prefetch;

/// A [`Rule`] in terms of a sparse block's entries.
struct EntryTest<'a> {
    block: SparseBlock<'a>,
    /// The entries from `low` on, of which there are `len`, send a row to the second of `children`.
    low: u32,
    len: u32,
    children: [u32; 2],
    /// A rule with a set of categories has no such range.
    has_set: bool,
}

impl<'a> EntryTest<'a> {
    fn new(rule: &Rule, block: SparseBlock<'a>) -> Self {
        let (bins, children) = if rule.range.contains(&rule.missing) {
            (0..rule.range.start, [rule.left + 1, rule.left])
        } else {
            (rule.range.start..rule.range.end.min(rule.missing), [rule.left, rule.left + 1])
        };
        let has_set = !rule.set.is_empty();
        Self { block, low: rule.column + bins.start, len: bins.len() as u32, children, has_set }
    }

    #[inline(always)]
    fn child(&self, row: usize) -> u32 {
        const CHUNK: usize = SparseBlock::CHUNK;
        let SparseBlock { offsets, entries } = self.block;
        let [start, end] = offsets[row..].as_chunks().0[0];
        // Rows take turns among the blocks, and the hardware's prefetcher loses track of so many streams.
        prefetch(offsets.as_ptr().wrapping_add(row + 128));
        prefetch(entries.as_ptr().wrapping_add(start as usize + 256));
        let is_in_range = |entry: u32| entry.wrapping_sub(self.low) < self.len;
        // Most rows fit one chunk, so no branch depends on their length.
        let chunk: &[u32; CHUNK] = &entries[start as usize..].as_chunks().0[0];
        let mut is_found = false;
        for (at, &entry) in (0..).zip(chunk) {
            is_found |= is_in_range(entry) & (at < end - start);
        }
        if end - start > CHUNK as u32 {
            is_found |= entries[start as usize + CHUNK..end as usize].iter().any(|&entry| is_in_range(entry));
        }
        self.children[usize::from(is_found)]
    }
}

multiversion! {
    /// Moves every row down one level. Every rule that moves any row must read a sparse block, and one must do so.
    pub(super) fn advance<P: Position>(blocks: &[BinIndices<'_>], rules: &[&Rule], positions: &mut [P]) {
        let sparse = |rule: &Rule| match blocks[rule.block as usize] {
            BinIndices::Sparse(block) if !rule.moves_none() => Some(block),
            _ => None,
        };
        // A rule that moves no row reads a block that is being read anyway, which is quicker than a branch.
        let any_block = rules.iter().find_map(|rule| sparse(rule)).expect("the caller has checked");
        let tests = Vec::from_iter(rules.iter().map(|rule| EntryTest::new(rule, sparse(rule).unwrap_or(any_block))));
        for (row, position) in positions.iter_mut().enumerate() {
            let test = &tests[position.index()];
            let child = if test.has_set { child_by_set(rules[position.index()], blocks, row) } else { test.child(row) };
            *position = P::of(child);
        }
    }
}

/// This is not inlined, so that the loop over rows keeps its registers.
#[inline(never)]
fn child_by_set(rule: &Rule, blocks: &[BinIndices<'_>], row: usize) -> u32 {
    rule.child(blocks, row)
}
