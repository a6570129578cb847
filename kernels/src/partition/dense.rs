//! Moving the rows of dense blocks one at a time, without branches or bounds checks on their bin indices.

use super::{Position, Rule};
use crate::block::{BinIndices, Width};
use crate::simd::prefetch;

/// A [`Rule`] resolved for one page: the address of its column in the first row, and a test of type `T`.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct ResolvedRule<T> {
    first_index: *const u8,
    stride: u32,
    left: u32,
    test: T,
}

/// Decides whether a bin index goes right. Each implementation is specialised for one kind of tree.
trait BinTest {
    /// Whether the bin index is loaded as one byte. If not, four bytes are loaded, and the index is in the low
    /// ones.
    const BYTE: bool;

    fn goes_right(&self, word: u32) -> bool;
}

/// A test for one-byte indices, with a bit for each of the 256. It covers both the rule's range and its set.
pub(super) struct BitsetTest(pub [u32; 8]);

impl BitsetTest {
    /// The test for the set of `rule`, and for this `range`.
    pub(super) fn new(rule: &Rule, range: std::ops::Range<u32>) -> Self {
        let below = |end: u32, word: u32| ((1u64 << end.saturating_sub(32 * word).min(32)) - 1) as u32;
        Self(std::array::from_fn(|word| {
            let in_set = rule.set.get(word / 2).map_or(0, |bits| (bits >> (32 * (word % 2))) as u32);
            in_set | below(range.end, word as u32) & !below(range.start, word as u32)
        }))
    }
}

impl BinTest for BitsetTest {
    const BYTE: bool = true;

    #[inline(always)]
    fn goes_right(&self, word: u32) -> bool {
        self.0[usize::from(word as u8) / 32] >> (word % 32) & 1 == 1
    }
}

/// A test for one-byte indices, and a rule without a set.
struct RangeTest {
    low: u32,
    len: u32,
}

impl RangeTest {
    fn new(rule: &Rule) -> Self {
        Self { low: rule.range.start, len: rule.range.len() as u32 }
    }
}

impl BinTest for RangeTest {
    const BYTE: bool = true;

    #[inline(always)]
    fn goes_right(&self, bin_index: u32) -> bool {
        bin_index.wrapping_sub(self.low) < self.len
    }
}

/// A test for indices of any width. The rule's set is consulted only if `SETS` is true.
struct WideTest<'a, const SETS: bool> {
    mask: u32,
    range: RangeTest,
    set: &'a [u64],
}

impl<'a, const SETS: bool> WideTest<'a, SETS> {
    fn new(rule: &'a Rule, width: Width) -> Self {
        let set = if rule.set.is_empty() { &[0] } else { &rule.set[..] };
        Self { mask: u32::MAX >> (32 - 8 * width.bytes()), range: RangeTest::new(rule), set }
    }
}

impl<const SETS: bool> BinTest for WideTest<'_, SETS> {
    const BYTE: bool = false;

    #[inline(always)]
    fn goes_right(&self, word: u32) -> bool {
        let bin_index = word & self.mask;
        let at = bin_index as usize / 64;
        let in_set =
            || (at < self.set.len()) & (self.set[at.min(self.set.len() - 1)] >> (bin_index % 64) & 1 == 1);
        self.range.goes_right(bin_index) | (SETS && in_set())
    }
}

/// Moves all but the last few rows down `levels` levels, and returns how many rows it moved. Moves none if any rule
/// reads a sparse block. Every block must have as many rows as there are `positions`.
pub(super) fn advance<P: Position>(
    blocks: &[BinIndices<'_>],
    rules: &[&Rule],
    levels: usize,
    positions: &mut [P],
) -> usize {
    let widest =
        rules.iter().try_fold(Width::One, |widest, rule| Some(rule.dense(blocks)?.width.max(widest)));
    let Some(widest) = widest else { return 0 };
    // Wide indices are loaded as four bytes, which in the last three rows could pass the end of the block.
    let count = positions.len().saturating_sub(3);
    let head = &mut positions[..count];
    let has_sets = rules.iter().any(|rule| !rule.set.is_empty());
    match (widest, has_sets) {
        (Width::One, false) => advance_dense(blocks, rules, levels, head, |rule, _| RangeTest::new(rule)),
        (Width::One, true) => {
            advance_dense(blocks, rules, levels, head, |rule, _| BitsetTest::new(rule, rule.range.clone()))
        }
        (_, false) => advance_dense(blocks, rules, levels, head, WideTest::<false>::new),
        (_, true) => advance_dense(blocks, rules, levels, head, WideTest::<true>::new),
    }
    count
}

/// Moves the first `positions.len()` rows. The rules must read only dense blocks, which must have at least
/// three more rows than that.
fn advance_dense<'a, P: Position, T: BinTest>(
    blocks: &[BinIndices<'_>],
    rules: &[&'a Rule],
    levels: usize,
    positions: &mut [P],
    test: impl Fn(&'a Rule, Width) -> T,
) {
    let resolve = |rule: &'a Rule| {
        let block = rule.dense(blocks).expect("the caller has checked");
        assert!((rule.column as usize) < block.columns());
        let first_index = block.bytes.as_ptr().wrapping_add(rule.column as usize * block.width.bytes());
        ResolvedRule {
            first_index,
            stride: block.stride as u32,
            left: rule.left,
            test: test(rule, block.width),
        }
    };
    let resolved: Vec<ResolvedRule<T>> = rules.iter().copied().map(resolve).collect();
    let has_same_stride = resolved.iter().all(|rule| rule.stride == resolved[0].stride);
    let step = if has_same_stride { step::<P, T, true> } else { step::<P, T, false> };
    // Each chunk of rows goes down all the levels while its bin indices are in cache.
    let chunk = if levels == 1 { positions.len().max(1) } else { 512 };
    for (first, positions) in (0..).step_by(chunk).zip(positions.chunks_mut(chunk)) {
        for _ in 0..levels {
            // SAFETY: `resolve` has checked that each rule's column is in its block. The block has these rows and
            // three more, so four bytes can be read at each.
            unsafe { step(&resolved, first, positions) };
        }
    }
}

/// Moves the rows from `first` on down one level. This is not inlined, so that its loop has all the registers.
///
/// # Safety
///
/// Four bytes must be readable at each rule's column in each of these rows. If `SAME_STRIDE` is true, all the
/// rules must have the same stride.
#[inline(never)]
unsafe fn step<P: Position, T: BinTest, const SAME_STRIDE: bool>(
    resolved: &[ResolvedRule<T>],
    first: usize,
    positions: &mut [P],
) {
    /// The prefetch distance in bytes. The hardware prefetcher does not reach far enough to keep memory busy.
    const AHEAD: usize = 2048;
    let stride = resolved[0].stride as usize;
    let child = |row: usize, position: P| {
        let rule = &resolved[position.index()];
        let address =
            rule.first_index.wrapping_add(row * if SAME_STRIDE { stride } else { rule.stride as usize });
        prefetch(address.wrapping_add(AHEAD));
        // SAFETY: the caller guarantees that four bytes can be read at this rule's column in this row.
        let word = unsafe {
            if T::BYTE { address.read().into() } else { u32::from_le(address.cast::<u32>().read_unaligned()) }
        };
        rule.left.wrapping_add(rule.test.goes_right(word).into())
    };
    // The loop is unrolled by hand, because the compiler does not unroll it.
    let (fours, rest) = positions.as_chunks_mut::<4>();
    let mut row = first;
    let mut step = |position: &mut P| {
        *position = P::of(child(row, *position));
        row += 1;
    };
    fours.iter_mut().for_each(|four| four.iter_mut().for_each(&mut step));
    rest.iter_mut().for_each(step);
}
