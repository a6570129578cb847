//! Moving rows down a tree, and listing the rows of chosen nodes.
//!
//! Each row holds its position: the id of the node it has reached. One level is one pass in row
//! order, so the page is read as a stream however deep the tree is.
//!
//! ```text
//! rule of node 1: code 2 or more goes right, children 3 and 4.   Node 2 is a leaf.
//!
//! row         0  1  2  3  4  5
//! code        0  7  5  1  2  0
//! position    1  2  1  1  1  2
//! advance  →  3  2  4  3  4  2
//! group nodes 4 and 2  →  rows [2 4 | 1 5]
//! ```

use bytemuck::Pod;

use crate::block::{Block, Codes, Width};

/// A node id, as narrow as the tree allows.
pub trait Position: Pod + Send + Sync {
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

/// One vectorised pass, which spares the loops that follow a check on each row.
#[inline(always)]
fn all_below<P: Position>(positions: &[P], nodes: usize) -> bool {
    let mut top = 0;
    for position in positions {
        top = top.max(position.index() as u32);
    }
    (top as usize) < nodes
}

/// Where one node sends its rows: to `left`, or to `left + 1` if the code is in `range` or `set`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// The block that holds the code.
    pub block: u32,
    /// The code's column in that block; in a sparse one, its feature's first bin.
    pub column: u32,
    /// The code of a missing value.
    pub missing: u32,
    /// The left child.
    pub left: u32,
    /// Codes that go right.
    pub range: std::ops::Range<u32>,
    /// More codes that go right, one bit each.
    pub set: Vec<u64>,
}

impl Rule {
    /// The rule of a node whose rows stay where they are.
    pub fn stay(node: u32) -> Self {
        Self { left: node, ..Self::default() }
    }

    fn moves_none(&self) -> bool {
        self.range.is_empty() && self.set.is_empty()
    }

    /// The dense block that it reads, or any if it reads none.
    fn dense<'a>(&self, blocks: &[Codes<'a>]) -> Option<Block<'a>> {
        match blocks[self.block as usize] {
            _ if self.moves_none() => Some(Block::new(&[0; 4], 1, Width::One)),
            Codes::Dense(block) => Some(block),
            Codes::Sparse(_) => None,
        }
    }

    #[inline(always)]
    fn child(&self, blocks: &[Codes<'_>], row: usize) -> u32 {
        let code = match &blocks[self.block as usize] {
            _ if self.moves_none() => return self.left,
            Codes::Dense(block) => block.code(row, self.column as usize),
            Codes::Sparse(block) => block.code(row, self.column, self.missing),
        };
        let in_set = self.set.get(code as usize / 64).is_some_and(|w| w >> (code % 64) & 1 == 1);
        self.left + u32::from(self.range.contains(&code) || in_set)
    }
}

/// A [`Rule`] with its address worked out for one page, and a test of type `T`.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Bound<T> {
    codes: *const u8,
    stride: usize,
    left: u32,
    test: T,
}

/// Whether the code in the low bytes of a word goes right.
trait Test {
    fn goes_right(&self, word: u32) -> bool;
}

/// For a one-byte code: a bit for each, whether the rule has a range or a set.
struct Bits([u32; 8]);

impl Bits {
    fn new(rule: &Rule) -> Self {
        let below = |end: u32, word: u32| ((1u64 << end.saturating_sub(32 * word).min(32)) - 1) as u32;
        Self(std::array::from_fn(|word| {
            let in_set = rule.set.get(word / 2).map_or(0, |bits| (bits >> (32 * (word % 2))) as u32);
            in_set | below(rule.range.end, word as u32) & !below(rule.range.start, word as u32)
        }))
    }
}

impl Test for Bits {
    #[inline(always)]
    fn goes_right(&self, word: u32) -> bool {
        self.0[usize::from(word as u8) / 32] >> (word % 32) & 1 == 1
    }
}

/// For a code of any width, with a set only if `SETS`.
struct Span<'a, const SETS: bool> {
    mask: u32,
    low: u32,
    len: u32,
    set: &'a [u64],
}

impl<'a, const SETS: bool> Span<'a, SETS> {
    fn new(rule: &'a Rule, width: Width) -> Self {
        let set = if rule.set.is_empty() { &[0] } else { &rule.set[..] };
        Self {
            mask: u32::MAX >> (32 - 8 * width.bytes()),
            low: rule.range.start,
            len: rule.range.len() as u32,
            set,
        }
    }
}

impl<const SETS: bool> Test for Span<'_, SETS> {
    #[inline(always)]
    fn goes_right(&self, word: u32) -> bool {
        let code = word & self.mask;
        let at = code as usize / 64;
        let in_set =
            || (at < self.set.len()) & (self.set[at.min(self.set.len() - 1)] >> (code % 64) & 1 == 1);
        (code.wrapping_sub(self.low) < self.len) | (SETS && in_set())
    }
}

multiversion! {
    /// Moves every row `levels` levels down; `rules` has an entry for each node.
    pub fn advance<P: Position>(blocks: &[Codes<'_>], rules: &[Rule], levels: usize, positions: &mut [P]) {
        let widest = rules.iter().try_fold(Width::One, |widest, rule| Some(rule.dense(blocks)?.width.max(widest)));
        match widest {
            None => advance_from(blocks, rules, levels, 0, positions),
            Some(_) if rules.iter().all(|rule| rule.set.is_empty()) => {
                advance_with(blocks, rules, levels, positions, Span::<false>::new)
            }
            Some(Width::One) => advance_with(blocks, rules, levels, positions, |rule, _| Bits::new(rule)),
            Some(_) => advance_with(blocks, rules, levels, positions, Span::<true>::new),
        }
    }
}

/// For rules that read only dense blocks.
#[inline(always)]
fn advance_with<'a, P: Position, T: Test>(
    blocks: &[Codes<'_>],
    rules: &'a [Rule],
    levels: usize,
    positions: &mut [P],
    test: impl Fn(&'a Rule, Width) -> T,
) {
    const RUN: usize = 512;
    assert!(blocks.iter().all(|block| block.rows() == positions.len()));
    let bind = |rule: &'a Rule| {
        let block = rule.dense(blocks).expect("the caller has checked");
        let (column, stride) = if rule.moves_none() { (0, 0) } else { (rule.column as usize, block.stride) };
        assert!(column < block.columns());
        let codes = block.bytes.as_ptr().wrapping_add(column * block.width.bytes());
        Bound { codes, stride, left: rule.left, test: test(rule, block.width) }
    };
    let bound: Vec<Bound<T>> = rules.iter().map(bind).collect();
    // Codes are read four bytes at a time, which could pass the end in the last three rows.
    let (head, tail) = positions.split_at_mut(positions.len().saturating_sub(3));
    // A run of rows goes all the way down while its codes are in cache.
    for (run, positions) in head.chunks_mut(RUN).enumerate() {
        for _ in 0..levels {
            for (row, position) in (run * RUN..).zip(&mut *positions) {
                let rule = &bound[position.index()];
                // SAFETY: the code is in a block that has at least three more rows after this one,
                // or else is the first of four bytes, with a stride of 0.
                let word = unsafe { rule.codes.add(row * rule.stride).cast::<u32>().read_unaligned() };
                *position = P::of(rule.left.wrapping_add(rule.test.goes_right(u32::from_le(word)).into()));
            }
        }
    }
    advance_from(blocks, rules, levels, head.len(), tail);
}

/// The twin of [`advance`].
pub fn advance_scalar<P: Position>(blocks: &[Codes<'_>], rules: &[Rule], levels: usize, positions: &mut [P]) {
    advance_from(blocks, rules, levels, 0, positions);
}

#[inline(always)]
fn advance_from<P: Position>(
    blocks: &[Codes<'_>],
    rules: &[Rule],
    levels: usize,
    first_row: usize,
    positions: &mut [P],
) {
    // Level by level, so that no row waits for its own last step.
    for _ in 0..levels {
        for (row, position) in (first_row..).zip(&mut *positions) {
            *position = P::of(rules[position.index()].child(blocks, row));
        }
    }
}

/// In a table of groups, marks a node whose rows are not wanted.
pub const NO_GROUP: u16 = u16::MAX;

/// The rows of some nodes, each node's in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RowLists {
    rows: Vec<u16>,
    /// Where each group's rows start, and then where the last group's end.
    bounds: Vec<u32>,
}

impl RowLists {
    /// The rows of `group`.
    pub fn rows(&self, group: usize) -> &[u16] {
        &self.rows[self.bounds[group] as usize..self.bounds[group + 1] as usize]
    }
}

multiversion! {
    /// Lists the rows of `groups` groups, given each node's group. `scratch` is reused memory.
    pub fn group<P: Position>(
        positions: &[P],
        group_of_node: &[u16],
        groups: usize,
        scratch: &mut Vec<u32>,
    ) -> RowLists {
        assert!(positions.len() <= 1 << 16);
        if scratch.len() < positions.len() {
            scratch.resize(positions.len(), 0);
        }
        assert!(all_below(positions, group_of_node.len()));
        let mut count = 0;
        for (row, position) in positions.iter().enumerate() {
            // SAFETY: positions were just checked; `count` is at most `row`, and `scratch` is as
            // long as `positions`.
            unsafe {
                let group = *group_of_node.get_unchecked(position.index());
                *scratch.get_unchecked_mut(count) = u32::from(group) << 16 | row as u32;
                count += usize::from(group != NO_GROUP);
            }
        }
        let wanted = &scratch[..count];
        if groups == 1 {
            let rows = wanted.iter().map(|&entry| entry as u16).collect();
            return RowLists { rows, bounds: vec![0, count as u32] };
        }
        // A counting sort. `bounds[group + 1]` runs from the group's start to its end.
        let mut bounds = vec![0u32; groups + 2];
        wanted.iter().for_each(|entry| bounds[(entry >> 16) as usize + 2] += 1);
        (1..bounds.len()).for_each(|at| bounds[at] += bounds[at - 1]);
        let mut rows = vec![0; count];
        for &entry in wanted {
            let next = &mut bounds[(entry >> 16) as usize + 1];
            rows[*next as usize] = entry as u16;
            *next += 1;
        }
        bounds.pop();
        RowLists { rows, bounds }
    }
}

/// The twin of [`group`].
pub fn group_scalar<P: Position>(positions: &[P], group_of_node: &[u16], groups: usize) -> RowLists {
    let mut lists = vec![Vec::new(); groups];
    for (row, position) in positions.iter().enumerate() {
        if let Some(list) = lists.get_mut(usize::from(group_of_node[position.index()])) {
            list.push(row as u16);
        }
    }
    let mut bounds = vec![0];
    lists.iter().for_each(|list| bounds.push(bounds[bounds.len() - 1] + list.len() as u32));
    RowLists { rows: lists.concat(), bounds }
}
