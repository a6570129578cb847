//! Moving rows down a tree with AVX-512. Permutations look up each row's rule, and pick its bin index out of the block.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{LANES, LookupTable, WINDOW, is_supported, load, look_up};
use crate::Simd;
use crate::block::{BinIndices, DenseBlock, Width};
use crate::partition::dense::BitsetTest;
use crate::partition::{Position, Rule, SET_BYTES_PER_ROW};
use crate::simd::prefetch;

/// Each block takes a pass over the lanes, so beyond this limit the scalar loop is faster.
const MAX_BLOCKS: usize = 4;
/// One permutation picks bin indices out of this many bytes of a block.
const SPAN: usize = 128;

/// A 16-bit number for each node of a window, as its low and its high byte.
type WordTable = [LookupTable; 2];
/// A 16-bit number for each lane, as its low and its high byte.
type Words = [__m512i; 2];

/// The rules of one window of nodes, with a lookup table for each byte of a rule.
#[derive(Clone, Default)]
struct Window {
    number: u8,
    /// An index into [`Router::blocks`].
    block: LookupTable,
    /// Where the bin index starts in a row.
    offset: LookupTable,
    /// `low` and `high` are the first and the last bin index of the range that goes right.
    low: WordTable,
    high: WordTable,
    left: WordTable,
    /// If all indices have one byte, table `n` has byte `n` of each node's set.
    set_bytes: Vec<LookupTable>,
    /// Otherwise, these say where each node's set is in [`Router::set_words`].
    set_start: WordTable,
    set_len: WordTable,
}

/// A tree's rules as lookup tables for one page. A router can only be built on a processor that has AVX-512.
pub(in crate::partition) struct Router<'a> {
    blocks: Vec<DenseBlock<'a>>,
    /// Whether any of the blocks has two-byte indices.
    is_wide: bool,
    /// The windows in which some row moves.
    windows: Vec<Window>,
    set_words: Vec<u64>,
}

impl<'a> Router<'a> {
    /// Returns `None` unless the tree and its sets are small, and it reads only a few dense blocks of one or two bytes.
    pub fn new<P: Position>(simd: Simd, all: &[BinIndices<'a>], rules: &[&Rule]) -> Option<Self> {
        if !is_supported::<P>(simd, rules.len()) {
            return None;
        }
        let mut block_numbers = Vec::new();
        let mut blocks = Vec::new();
        for rule in rules.iter().filter(|rule| !rule.moves_none()) {
            if !block_numbers.contains(&rule.block) {
                block_numbers.push(rule.block);
                blocks.push(
                    rule.dense(all).filter(|block| block.width <= Width::Two && blocks.len() < MAX_BLOCKS)?,
                );
            }
        }
        let is_wide = blocks.iter().any(|block| block.width == Width::Two);
        let words = if is_wide { rules.iter().map(|rule| rule.set.len()).sum() } else { 0 };
        if words > usize::from(u16::MAX) || words * size_of::<u64>() > SET_BYTES_PER_ROW * all[0].rows() {
            return None;
        }

        let mut router = Self { blocks, is_wide, windows: Vec::new(), set_words: Vec::with_capacity(words) };
        for (number, rules) in (0..).zip(rules.chunks(WINDOW)) {
            let nodes = (u32::from(number) * WINDOW as u32)..;
            if nodes.zip(rules).all(|(node, rule)| rule.left == node && rule.moves_none()) {
                continue;
            }
            let mut window = Window { number, ..Window::default() };
            for (at, rule) in rules.iter().enumerate() {
                let block = block_numbers.iter().position(|&number| number == rule.block);
                router.add_rule(&mut window, at, rule, block.unwrap_or(0));
            }
            router.windows.push(window);
        }
        Some(router)
    }

    /// Writes the `rule` of node `at` of a window. `block` is the index of its block, if it reads one.
    fn add_rule(&mut self, window: &mut Window, at: usize, rule: &Rule, block: usize) {
        let set = |[low, high]: &mut WordTable, value: usize| {
            [low.0[at], high.0[at]] = (value as u16).to_le_bytes()
        };
        set(&mut window.left, rule.left as usize);
        let range = rule.range.start as usize..(rule.range.end as usize).min(if self.is_wide {
            1 << 16
        } else {
            1 << 8
        });
        set(&mut window.low, if range.is_empty() { 1 } else { range.start });
        set(&mut window.high, if range.is_empty() { 0 } else { range.end - 1 });
        if rule.moves_none() {
            return;
        }
        window.block.0[at] = block as u8;
        window.offset.0[at] = (rule.column as usize * self.blocks[block].width.bytes()) as u8;
        if self.is_wide {
            set(&mut window.set_start, self.set_words.len());
            set(&mut window.set_len, rule.set.len());
            self.set_words.extend_from_slice(&rule.set);
        } else if !rule.set.is_empty() {
            let bytes: [u8; 32] = cast(BitsetTest::new(rule, 0..0).0);
            let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            window.set_bytes.resize(window.set_bytes.len().max(used), LookupTable::default());
            for (table, byte) in window.set_bytes.iter_mut().zip(bytes) {
                table.0[at] = byte;
            }
        }
    }

    /// Moves all but the last few rows down `levels` levels, and returns how many rows it moved.
    pub fn advance<P: Position>(&self, levels: usize, positions: &mut [P]) -> usize {
        let readable = |block: &DenseBlock<'_>| block.rows().saturating_sub(SPAN.div_ceil(block.stride));
        let rows = self.blocks.iter().map(readable).fold(positions.len(), usize::min) / LANES * LANES;
        let step = if self.is_wide { step::<P, true> } else { step::<P, false> };
        // Each chunk of rows goes down all the levels while its bin indices are in cache.
        let chunk = if levels == 1 { rows.max(1) } else { 8 * LANES };
        for (first, positions) in (0..).step_by(chunk).zip(positions[..rows].chunks_mut(chunk)) {
            for _ in 0..levels {
                // SAFETY: `new` has checked for AVX-512, and `rows` was chosen so that a span can be read at each row.
                unsafe { step(self, first, positions.as_chunks_mut().0) };
            }
        }
        rows
    }
}

/// The rows of a block that one span holds, rounded down to 4, 8 or 16.
fn rows_per_span(block: &DenseBlock<'_>) -> usize {
    1 << (SPAN / block.stride).ilog2().min(4)
}

avx512! {
    /// Moves the rows from `first` on down one level. `WIDE` must equal [`Router::is_wide`].
    ///
    /// # Safety
    ///
    /// In each of the router's blocks, a span must be readable from the start of each of these rows.
    unsafe fn step<P: Position, const WIDE: bool>(router: &Router<'_>, first: usize, positions: &mut [[P; LANES]]) {
        let row_starts = |block: &DenseBlock<'_>| {
            let last_row = rows_per_span(block) - 1;
            cast::<[u8; LANES], __m512i>(std::array::from_fn(|lane| ((lane & last_row) * block.stride) as u8))
        };
        let row_starts = Vec::from_iter(router.blocks.iter().map(row_starts));
        let zero = _mm512_setzero_si512();
        for (row, positions) in (first..).step_by(LANES).zip(positions) {
            // Look up the rule of each row's node. A row that is in none of the windows stays where it is.
            let (nodes, windows) = load(positions);
            let in_window = |window: &Window| _mm512_cmpeq_epi8_mask(windows, _mm512_set1_epi8(window.number as i8));
            let mut left = [nodes, _mm512_and_si512(_mm512_srli_epi16::<1>(windows), _mm512_set1_epi8(0x7f))];
            let mut low = [_mm512_set1_epi8(1), zero];
            let (mut block_numbers, mut offsets) = (zero, zero);
            let [mut high, mut set_start, mut set_len] = [[zero; 2]; 3];
            for window in &router.windows {
                let lanes = in_window(window);
                block_numbers = look_up(block_numbers, lanes, &window.block, nodes);
                offsets = look_up(offsets, lanes, &window.offset, nodes);
                // The compiler drops the bytes that go unused.
                left = look_up_words(left, lanes, &window.left, nodes);
                low = look_up_words(low, lanes, &window.low, nodes);
                high = look_up_words(high, lanes, &window.high, nodes);
                set_start = look_up_words(set_start, lanes, &window.set_start, nodes);
                set_len = look_up_words(set_len, lanes, &window.set_len, nodes);
            }

            // Load the bin index that each row's rule tests.
            let mut bin_indices = [zero; 2];
            for (number, (block, &row_starts)) in (0..).zip(router.blocks.iter().zip(&row_starts)) {
                let offsets = _mm512_add_epi8(offsets, row_starts);
                // SAFETY: the caller guarantees that a span can be read at each of these rows.
                let picked = unsafe {
                    match rows_per_span(block) {
                        4 => pick::<4>(block, row, offsets),
                        8 => pick::<8>(block, row, offsets),
                        _ => pick::<16>(block, row, offsets),
                    }
                };
                let lanes = _mm512_cmpeq_epi8_mask(block_numbers, _mm512_set1_epi8(number));
                bin_indices[0] = _mm512_mask_mov_epi8(bin_indices[0], lanes, picked[0]);
                let wide_lanes = if block.width == Width::Two { lanes } else { 0 };
                bin_indices[1] = _mm512_mask_mov_epi8(bin_indices[1], wide_lanes, picked[1]);
            }

            let mut right = 0;
            if WIDE {
                for quarter in 0..4 {
                    let widen = |words: Words| widen(words, quarter);
                    let bin_indices = widen(bin_indices);
                    let in_range = _mm512_mask_cmple_epu32_mask(_mm512_cmpge_epu32_mask(bin_indices, widen(low)), bin_indices, widen(high));
                    // SAFETY: `add_rule` has put each node's set at this start and with this length.
                    let in_set = unsafe { in_sets(&router.set_words, widen(set_start), widen(set_len), bin_indices) };
                    right |= u64::from(in_range | in_set) << (16 * quarter);
                }
            } else {
                // Look up the byte of each rule's set that covers the bin index.
                let bin_indices = bin_indices[0];
                let mut set_bytes = zero;
                let eights = _mm512_and_si512(bin_indices, _mm512_set1_epi8(!7));
                for window in &router.windows {
                    for (byte, table) in window.set_bytes.iter().enumerate() {
                        let lanes = _mm512_mask_cmpeq_epi8_mask(in_window(window), eights, _mm512_set1_epi8((8 * byte) as i8));
                        set_bytes = look_up(set_bytes, lanes, table, nodes);
                    }
                }
                let bits = _mm512_set1_epi64(i64::from_le_bytes([1, 2, 4, 8, 16, 32, 64, 128]));
                right = _mm512_test_epi8_mask(set_bytes, _mm512_permutexvar_epi8(bin_indices, bits))
                    | _mm512_mask_cmple_epu8_mask(_mm512_cmpge_epu8_mask(bin_indices, low[0]), bin_indices, high[0]);
            }
            store(positions, left, right);
        }
    }

    #[inline]
    fn look_up_words(others: Words, lanes: u64, table: &WordTable, nodes: __m512i) -> Words {
        [look_up(others[0], lanes, &table[0], nodes), look_up(others[1], lanes, &table[1], nodes)]
    }

    /// Picks two consecutive bytes out of each of the 64 rows from `row` on. `offsets` are counted from the start of
    /// each span of `ROWS` rows.
    ///
    /// # Safety
    ///
    /// A span must be readable from the start of each of these rows.
    #[inline]
    unsafe fn pick<const ROWS: usize>(block: &DenseBlock<'_>, row: usize, offsets: __m512i) -> Words {
        /// The prefetch distance in bytes. The hardware prefetcher does not reach far enough to keep memory busy.
        const AHEAD: usize = 4096;
        let offsets = [offsets, _mm512_add_epi8(offsets, _mm512_set1_epi8(1))];
        let mut picked = [_mm512_setzero_si512(); 2];
        for span in 0..LANES / ROWS {
            let bytes = block.bytes.as_ptr().wrapping_add((row + ROWS * span) * block.stride);
            prefetch(bytes.wrapping_add(AHEAD));
            prefetch(bytes.wrapping_add(AHEAD + 64));
            // SAFETY: the caller guarantees that a span can be read at this row.
            let [front, back] = unsafe { bytes.cast::<[__m512i; 2]>().read_unaligned() };
            let fours = ((1 << (ROWS / 4)) - 1) << (span * ROWS / 4);
            for (picked, offsets) in picked.iter_mut().zip(offsets) {
                *picked = _mm512_mask_mov_epi32(*picked, fours, _mm512_permutex2var_epi8(front, offsets, back));
            }
        }
        picked
    }

    /// The numbers of one quarter of the lanes, in 32 bits each.
    #[inline]
    fn widen([low, high]: Words, quarter: usize) -> __m512i {
        let pairs = cast(std::array::from_fn::<_, LANES, _>(|at| (at / 4 + at % 2 * LANES) as u8));
        let pairs = _mm512_add_epi8(pairs, _mm512_set1_epi8(16 * quarter as i8));
        _mm512_maskz_permutex2var_epi8(0x3333_3333_3333_3333, low, pairs, high)
    }

    /// Whether each bin index is in its lane's set, which is the `lens` words of `words` from `starts` on.
    ///
    /// # Safety
    ///
    /// Each lane's set must lie inside `words`.
    #[inline]
    unsafe fn in_sets(words: &[u64], starts: __m512i, lens: __m512i, bin_indices: __m512i) -> u16 {
        if words.is_empty() {
            return 0;
        }
        let covered = _mm512_cmplt_epu32_mask(_mm512_srli_epi32::<6>(bin_indices), lens);
        let halves = _mm512_add_epi32(_mm512_add_epi32(starts, starts), _mm512_srli_epi32::<5>(bin_indices));
        // SAFETY: only the lanes whose bin index is covered by their set are read.
        let bits = unsafe { _mm512_mask_i32gather_epi32::<4>(_mm512_setzero_si512(), covered, halves, words.as_ptr().cast()) };
        _mm512_test_epi32_mask(_mm512_rorv_epi32(bits, bin_indices), _mm512_set1_epi32(1))
    }

    /// Sets each position to its left child, which is given as two bytes, or to the right child where `right`
    /// has its bit set.
    #[inline]
    fn store<P: Position>(positions: &mut [P; LANES], [low, high]: Words, right: u64) {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(positions);
        if size_of::<P>() == 1 {
            return bytes.copy_from_slice(bytemuck::bytes_of(&_mm512_mask_add_epi8(low, right, low, _mm512_set1_epi8(1))));
        }
        for (half, bytes) in bytes.chunks_exact_mut(64).enumerate() {
            let pairs = cast(std::array::from_fn::<_, LANES, _>(|at| (32 * half + at / 2 + at % 2 * LANES) as u8));
            let left = _mm512_permutex2var_epi8(low, pairs, high);
            let children = _mm512_mask_add_epi16(left, (right >> (32 * half)) as u32, left, _mm512_set1_epi16(1));
            bytes.copy_from_slice(bytemuck::bytes_of(&children));
        }
    }
}
