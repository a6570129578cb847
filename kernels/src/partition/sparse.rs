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
        // Most rows fit one chunk, so no branch depends on their length.
        let (mut at, end) = (start as usize, end as usize);
        loop {
            let outside = count_leading_outside(&entries[at..].as_chunks().0[0], self.low, self.len);
            if outside.min(end - at) < CHUNK {
                return std::hint::select_unpredictable(
                    outside < end - at,
                    self.children[1],
                    self.children[0],
                );
            }
            at += CHUNK;
        }
    }
}

/// The number of `entries` before the first that is among the `len` from `low` on.
#[inline(always)]
fn count_leading_outside(entries: &[u32; SparseBlock::CHUNK], low: u32, len: u32) -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE2 is part of x86-64.
    return unsafe {
        use std::arch::x86_64::*;
        // SSE2 compares only signed numbers, so both sides have their top bit flipped.
        let [low, len] = [low, len].map(|bound| _mm_set1_epi32(bound as i32 ^ i32::MIN));
        let [front, back] = bytemuck::cast::<_, [__m128i; 2]>(*entries)
            .map(|four| _mm_cmplt_epi32(_mm_sub_epi32(four, low), len));
        (_mm_movemask_epi8(_mm_packs_epi32(front, back)) as u16).trailing_zeros() as usize / 2
    };
    #[cfg(not(target_arch = "x86_64"))]
    return u64::from_le_bytes(entries.map(|entry| u8::from(entry.wrapping_sub(low) < len))).trailing_zeros()
        as usize
        / 8;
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
