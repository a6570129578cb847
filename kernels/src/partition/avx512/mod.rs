//! Partitioning with AVX-512, 64 rows at a time with one byte for each. One permutation looks up a byte for each of 128
//! nodes. [`Router`] moves the rows, and this file lists them.

mod router;

use std::arch::x86_64::*;

use bytemuck::cast;

pub(super) use self::router::Router;
use super::lists::Progress;
use super::{NO_GROUP, Position};
use crate::Simd;

const LANES: usize = 64;
/// The number of consecutive nodes, called a window, that one lookup table covers.
const WINDOW: usize = 128;
/// Each window takes a pass over the lanes, so beyond this limit the scalar loop is faster.
const MAX_NODES: usize = 16 * WINDOW;

/// A byte for each node of a window.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct LookupTable([u8; WINDOW]);

impl Default for LookupTable {
    fn default() -> Self {
        Self([0; WINDOW])
    }
}

fn is_supported<P>(simd: Simd, nodes: usize) -> bool {
    simd.has_avx512() && size_of::<P>() <= 2 && nodes <= MAX_NODES
}

/// Writes an entry for each row that is in a group, except among the last few rows. Returns `None` if AVX-512
/// is missing, or if there are too many nodes or groups.
pub(super) fn select<P: Position>(
    simd: Simd,
    positions: &[P],
    group_of_node: &[u16],
    groups: usize,
    entries: &mut [u32],
) -> Option<Progress> {
    const NONE: u8 = NO_GROUP as u8;
    if !is_supported::<P>(simd, group_of_node.len()) || groups > NONE.into() {
        return None;
    }
    let table = |nodes: &[u16]| {
        LookupTable(std::array::from_fn(|at| nodes.get(at).map_or(NONE, |&group| group as u8)))
    };
    let tables = Vec::from_iter(group_of_node.chunks(WINDOW).map(table));
    let whole = positions.as_chunks().0;
    // SAFETY: `Simd` reports AVX-512 only after detecting it.
    let entries_written = unsafe { list(whole, &tables, entries) };
    Some(Progress { rows_read: whole.len() * LANES, entries_written })
}

/// Sorts the first `count` entries by group, and returns true. Does nothing and returns false if AVX-512 is
/// missing or there are too many groups. `entries` must be more than twice as long as `count`.
pub(super) fn sort(simd: Simd, entries: &mut [u32], count: usize, groups: usize) -> bool {
    if !simd.has_avx512() || groups > 256 {
        return false;
    }
    for bit in 0..groups.next_power_of_two().ilog2() {
        // SAFETY: `Simd` reports AVX-512 only after detecting it.
        unsafe { split_by_bit(entries, count, 1 << (16 + bit)) };
    }
    true
}

avx512! {
    /// Writes the entries and returns their number. `tables` has the group of each node.
    fn list<P: Position>(positions: &[[P; LANES]], tables: &[LookupTable], entries: &mut [u32]) -> usize {
        let mut rows: __m512i = cast(std::array::from_fn::<_, 16, _>(|row| row as u32));
        let mut count = 0;
        let none = _mm512_set1_epi8(NO_GROUP as i8);
        for positions in positions {
            let (nodes, windows) = load(positions);
            let mut groups = none;
            for (at, table) in (0..).zip(tables) {
                groups = look_up(groups, _mm512_cmpeq_epi8_mask(windows, _mm512_set1_epi8(at)), table, nodes);
            }
            let selected: [u16; 4] = cast(_mm512_cmpneq_epi8_mask(groups, none));
            for (groups, selected) in cast::<_, [__m128i; 4]>(groups).into_iter().zip(selected) {
                let all = _mm512_or_si512(_mm512_slli_epi32::<16>(_mm512_cvtepu8_epi32(groups)), rows);
                push(entries, &mut count, selected, all);
                rows = _mm512_add_epi32(rows, _mm512_set1_epi32(16));
            }
        }
        count
    }

    /// Moves the entries in which the mask `bit` is set behind the others, keeping the order within both parts.
    fn split_by_bit(entries: &mut [u32], count: usize, bit: i32) {
        let (entries, spare) = entries.split_at_mut(count.next_multiple_of(16));
        let (mut without, mut with) = (0, 0);
        for at in (0..count).step_by(16) {
            let present = ((1u32 << (count - at).min(16)) - 1) as u16;
            let all: __m512i = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&entries[at..at + 16]));
            let have = _mm512_mask_test_epi32_mask(present, all, _mm512_set1_epi32(bit));
            push(entries, &mut without, present & !have, all);
            push(spare, &mut with, have, all);
        }
        entries[without..count].copy_from_slice(&spare[..with]);
    }

    /// Appends the `chosen` lanes of `all`. A whole vector is stored, so the entries just after them are
    /// overwritten.
    #[inline]
    fn push(entries: &mut [u32], count: &mut usize, chosen: u16, all: __m512i) {
        let packed: [u32; 16] = cast(_mm512_mask_compress_epi32(all, chosen, all));
        entries[*count..][..16].copy_from_slice(&packed);
        *count += chosen.count_ones() as usize;
    }

    /// Returns the table's byte for each node in the masked `lanes`, and the byte of `others` in the remaining
    /// lanes.
    #[inline]
    fn look_up(others: __m512i, lanes: u64, table: &LookupTable, nodes: __m512i) -> __m512i {
        let [front, back]: [__m512i; 2] = cast(table.0);
        _mm512_mask_mov_epi8(others, lanes, _mm512_permutex2var_epi8(front, nodes, back))
    }

    /// Loads the low byte of each position, and the number of its window.
    #[inline]
    fn load<P: Position>(positions: &[P; LANES]) -> (__m512i, __m512i) {
        let bytes = bytemuck::cast_slice(positions);
        if size_of::<P>() == 1 {
            let nodes = bytemuck::pod_read_unaligned(bytes);
            return (nodes, _mm512_and_si512(_mm512_srli_epi16::<7>(nodes), _mm512_set1_epi8(1)));
        }
        let [front, back]: [__m512i; 2] = bytemuck::pod_read_unaligned(bytes);
        let evens = cast(std::array::from_fn::<_, LANES, _>(|lane| 2 * lane as u8));
        let windows = _mm512_permutex2var_epi8(_mm512_srli_epi16::<7>(front), evens, _mm512_srli_epi16::<7>(back));
        (_mm512_permutex2var_epi8(front, evens, back), windows)
    }
}
