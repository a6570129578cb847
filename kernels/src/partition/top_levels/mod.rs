//! Routing rows through the top eight levels of several finished trees at once.
//!
//! A block stores its bin indices row after row, but a vector instruction wants the same byte of many rows. So a tile
//! of rows is first transposed into *planes*, each with one byte for every row. All the trees share that work.
//!
//! A row's place in a level is its *slot*: 0 at the root, and then twice the slot above, plus 1 if the row went right.
//! A slot fits a byte, so byte shuffles look up which plane each row's node tests, and how. A leaf passes its rows on to
//! the left. The slot below the last level is the row's *exit*.
//!
//! A split on a range of one-byte bin indices tests the plane of its column. Any other split, such as one on a set of
//! categories, tests one bit of a plane of *answers*. A table has 128 answers for each bin of a column, so one load for
//! each row serves 128 nodes.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod strips;

use super::Rule;
use crate::Simd;
use crate::block::{BinIndices, Width};

/// The levels that are routed here. Deeper ones have more slots than a byte shuffle can look up.
pub const TOP_LEVELS: usize = 8;
/// The number of exits that a tree can have.
pub const EXITS: usize = 1 << TOP_LEVELS;
/// The slots of the last of those levels.
const MAX_SLOTS: usize = EXITS / 2;
/// The rows that are transposed and routed together.
const TILE_ROWS: usize = 256;
/// The planes that are transposed together, called a strip.
const STRIP: usize = 16;
/// The answers that one strip holds for each row.
const STRIP_ANSWERS: usize = 8 * STRIP;

/// One byte for each row of a tile.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Plane([u8; TILE_ROWS]);

/// Where the bytes of a strip come from.
#[derive(Debug)]
enum Strip {
    /// The bytes of each row of a block, from `offset` on.
    BinIndices { block: usize, offset: usize },
    /// The entry of `table` for each row's bin index in one column. The table's length is a power of two.
    Answers { block: usize, column: usize, table: Vec<[u8; STRIP]> },
}

/// The test of one node. A row goes right if its byte of the plane, masked, is from `low` to `low + span`.
#[derive(Clone, Copy)]
struct Test {
    plane: usize,
    mask: u8,
    low: u8,
    span: u8,
}

/// One byte for each slot of a level.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
struct Table([u8; MAX_SLOTS]);

/// The tests of one level, with a table for each of their fields.
#[derive(Debug)]
struct Level {
    /// The planes that the level's nodes test.
    planes: Vec<usize>,
    /// Indices into `planes`.
    choices: Table,
    masks: Table,
    lows: Table,
    spans: Table,
}

#[derive(Debug)]
struct TreeTop {
    levels: Vec<Level>,
    node_of_exit: Vec<u32>,
}

/// The top levels of some trees, as lookup tables. They can only be built on a processor that has AVX2 or NEON.
#[derive(Debug)]
pub struct TopLevels {
    simd: Simd,
    strips: Vec<Strip>,
    trees: Vec<TreeTop>,
}

/// One thread's buffers for [`TopLevels::route`].
#[derive(Debug, Default)]
pub struct RoutingScratch {
    planes: Vec<Plane>,
    /// The exit of each row, tree after tree.
    exits: Vec<Plane>,
}

/// The plan of a [`TopLevels`], from which its cost is known before its large tables are made.
#[derive(Debug)]
pub struct TopLevelsPlan<'a> {
    simd: Simd,
    /// Each strip, with the rules that it answers. The tables of answers are still empty.
    strips: Vec<(Strip, Vec<&'a Rule>)>,
    trees: Vec<TreeTop>,
}

impl<'a> TopLevelsPlan<'a> {
    /// Plans the routing through `trees`, each of which has a rule for every node. `widths` has the width of each
    /// dense block. Returns `None` without AVX2 or NEON, or if one of the top levels reads a sparse block.
    pub fn new(
        simd: Simd,
        widths: &[Option<Width>],
        trees: impl Iterator<Item = &'a [Rule]>,
    ) -> Option<Self> {
        if !simd.has_byte_shuffles() {
            return None;
        }
        let mut plan = Self { simd, strips: Vec::new(), trees: Vec::new() };
        for rules in trees {
            let mut levels = Vec::new();
            let mut nodes = vec![0];
            let is_leaf = |&node: &u32| rules[node as usize].left == node;
            while levels.len() < TOP_LEVELS && !nodes.iter().all(is_leaf) {
                let mut tests = Vec::new();
                let mut children = Vec::new();
                for rule in nodes.iter().map(|&node| &rules[node as usize]) {
                    tests.push(if rule.moves_none() { None } else { Some(plan.add_test(widths, rule)?) });
                    children.extend([rule.left, rule.left + u32::from(!rule.moves_none())]);
                }
                levels.push(Level::new(simd, &tests));
                nodes = children;
            }
            plan.trees.push(TreeTop { levels, node_of_exit: nodes });
        }
        Some(plan)
    }

    /// Finds or makes the plane that `rule` tests.
    fn add_test(&mut self, widths: &[Option<Width>], rule: &'a Rule) -> Option<Test> {
        let (block, column) = (rule.block as usize, rule.column as usize);
        if widths[block]? == Width::One && rule.set.is_empty() && rule.range.start < 256 {
            let offset = column - column % STRIP;
            let has_column = |(strip, _): &(Strip, _)| matches!(*strip, Strip::BinIndices { block: b, offset: o } if (b, o) == (block, offset));
            let strip = self.strips.iter().position(has_column).unwrap_or_else(|| {
                self.strips.push((Strip::BinIndices { block, offset }, Vec::new()));
                self.strips.len() - 1
            });
            // A column of 256 bins has no missing values, but a range may still end with their index.
            let (low, span) =
                (rule.range.start as u8, (rule.range.end.min(256) - 1 - rule.range.start) as u8);
            return Some(Test { plane: strip * STRIP + column % STRIP, mask: u8::MAX, low, span });
        }

        let has_space = |(_, answered): &(_, Vec<&Rule>)| {
            (1..STRIP_ANSWERS).contains(&answered.len())
                && (answered[0].block, answered[0].column) == (rule.block, rule.column)
        };
        let strip = self.strips.iter().rposition(has_space).unwrap_or_else(|| {
            self.strips.push((Strip::Answers { block, column, table: Vec::new() }, Vec::new()));
            self.strips.len() - 1
        });
        let answered = &mut self.strips[strip].1;
        let bit = answered.len();
        answered.push(rule);
        Some(Test { plane: strip * STRIP + bit / 8, mask: 1 << (bit % 8), low: 1 << (bit % 8), span: 0 })
    }

    /// The number of entries in all the tables of answers.
    fn table_entries(&self) -> usize {
        self.strips.iter().map(|(_, answered)| table_len(answered)).sum()
    }

    /// Whether these tables route so many `rows` faster than [`advance`](super::advance) does. Transposing a strip
    /// costs a row about as much as a level does there, and so does filling an entry of a table.
    pub fn pays_for(&self, rows: usize) -> bool {
        let levels: usize = self.trees.iter().map(|tree| tree.levels.len()).sum();
        self.strips.len() * rows + self.table_entries() < levels * rows
    }

    /// The memory of the tables.
    pub fn table_bytes(&self) -> usize {
        // A tree's levels list at most one plane for each node, and each exit has a node.
        let tree = TOP_LEVELS * size_of::<Level>() + EXITS * (size_of::<usize>() + size_of::<u32>());
        self.table_entries() * STRIP + self.trees.len() * tree
    }

    /// The memory of a [`RoutingScratch`] for pages of up to so many `rows`.
    pub fn scratch_bytes(&self, rows: usize) -> usize {
        self.strips.len() * STRIP * size_of::<Plane>() + self.trees.len() * rows.next_multiple_of(TILE_ROWS)
    }

    /// Makes the tables of answers.
    pub fn build(self) -> TopLevels {
        let fill = |(mut strip, answered): (Strip, Vec<&Rule>)| {
            if let Strip::Answers { table, .. } = &mut strip {
                *table = answer_table(&answered);
            }
            strip
        };
        TopLevels { simd: self.simd, strips: self.strips.into_iter().map(fill).collect(), trees: self.trees }
    }
}

/// The length of the table of answers for `rules`, which covers the bin indices of their column.
fn table_len(rules: &[&Rule]) -> usize {
    rules.first().map_or(0, |rule| (rule.missing as usize + 1).next_power_of_two())
}

/// For each bin index of one column, a bit for each of `rules` that is set if the bin goes right.
fn answer_table(rules: &[&Rule]) -> Vec<[u8; STRIP]> {
    let mut table = vec![[0; STRIP]; table_len(rules)];
    // A range flips its bit at both its ends, and a running XOR then fills it.
    for (bit, rule) in rules.iter().enumerate().filter(|(_, rule)| !rule.range.is_empty()) {
        for bin in [rule.range.start, rule.range.end] {
            if let Some(answers) = table.get_mut(bin as usize) {
                answers[bit / 8] ^= 1 << (bit % 8);
            }
        }
    }
    let mut running = 0;
    for answers in &mut table {
        running ^= u128::from_le_bytes(*answers);
        *answers = running.to_le_bytes();
    }

    for (bit, rule) in rules.iter().enumerate() {
        for (bins, mut word) in table.chunks_mut(64).zip(rule.set.iter().copied()) {
            while word != 0
                && let Some(answers) = bins.get_mut(word.trailing_zeros() as usize)
            {
                answers[bit / 8] |= 1 << (bit % 8);
                word &= word - 1;
            }
        }
    }
    table
}

impl Level {
    /// `tests` has the test of each slot, or `None` where all rows go left.
    fn new(simd: Simd, tests: &[Option<Test>]) -> Self {
        let mut planes: Vec<usize> = tests.iter().flatten().map(|test| test.plane).collect();
        planes.sort_unstable();
        planes.dedup();

        // A masked byte of 0 is never in the range that starts at 1.
        let never_right = Test { plane: 0, mask: 0, low: 1, span: 0 };
        let table = |field: &dyn Fn(Test) -> u8| {
            let mut table = Table([0; MAX_SLOTS]);
            for (entry, test) in table.0.iter_mut().zip(tests) {
                *entry = field(test.unwrap_or(never_right));
            }
            #[cfg(target_arch = "x86_64")]
            if !simd.has_avx512() {
                avx2::chain_windows(&mut table);
            }
            let _ = simd;
            table
        };
        Self {
            choices: table(&|test| planes.partition_point(|&other| other < test.plane) as u8),
            masks: table(&|test| test.mask),
            lows: table(&|test| test.low),
            spans: table(&|test| test.span),
            planes,
        }
    }
}

impl TopLevels {
    /// Routes the rows of a page. Yields, for each tree, each row's exit and each exit's node. The node is the row's
    /// leaf, unless the tree has more than [`TOP_LEVELS`] levels.
    ///
    /// [`advance_scalar`](super::advance_scalar) is the scalar twin.
    pub fn route<'s>(
        &'s self,
        blocks: &[BinIndices<'_>],
        scratch: &'s mut RoutingScratch,
    ) -> impl Iterator<Item = (&'s [u8], &'s [u32])> + use<'s> {
        let rows = blocks[0].rows();
        let tiles = rows.div_ceil(TILE_ROWS).max(1);
        let RoutingScratch { planes, exits } = scratch;
        resize_exactly(planes, self.strips.len() * STRIP);
        resize_exactly(exits, self.trees.len() * tiles);
        #[cfg(target_arch = "x86_64")]
        let (load_strip, descend) =
            (avx2::load_strip, if self.simd.has_avx512() { avx512::descend } else { avx2::descend });
        #[cfg(target_arch = "aarch64")]
        let (load_strip, descend, _) = (neon::load_strip, neon::descend, self.simd);
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        for tile in 0..tiles {
            for (strip, planes) in self.strips.iter().zip(planes.as_chunks_mut().0) {
                // SAFETY: a plan is made only at a level that has AVX2 or NEON.
                unsafe { load_strip(strip, blocks, tile * TILE_ROWS, planes) };
            }
            for (tree, exits) in self.trees.iter().zip(exits[tile..].iter_mut().step_by(tiles)) {
                // SAFETY: `Simd` reports a level only after detecting it, and this one has AVX2 or NEON.
                unsafe { descend(&tree.levels, planes, exits) };
            }
        }
        let exits = exits.chunks(tiles).map(move |exits| &bytemuck::cast_slice(exits)[..rows]);
        exits.zip(self.trees.iter().map(|tree| &tree.node_of_exit[..]))
    }
}

/// Resizes `buffer` without the spare capacity that its memory estimate does not count.
fn resize_exactly(buffer: &mut Vec<Plane>, len: usize) {
    buffer.reserve_exact(len.saturating_sub(buffer.len()));
    buffer.resize(len, Plane([0; TILE_ROWS]));
}

/// Adds the value of each row's exit to the row's margin. At the baseline level, this is its own scalar twin.
pub fn add_exit_values(simd: Simd, exits: &[u8], values: &[f32; EXITS], margins: &mut [f32]) {
    assert_eq!(exits.len(), margins.len());
    let mut done = 0;
    #[cfg(target_arch = "x86_64")]
    if simd.has_avx512() {
        // SAFETY: `Simd` reports AVX-512 only after detecting it.
        done = unsafe { avx512::add_exit_values(exits, values, margins) };
    }
    let _ = (simd, &mut done);
    for (margin, &exit) in margins[done..].iter_mut().zip(&exits[done..]) {
        *margin += values[usize::from(exit)];
    }
}
