//! Transposing a tile and moving it down a tree with AVX2, 32 rows to a vector. One shuffle looks up a field of 16 slots.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::strips::{self, Transpose};
use super::{Level, MAX_SLOTS, Plane, STRIP, Strip, TILE_ROWS, Table};
use crate::block::BinIndices;

/// The number of consecutive slots, called a window, that one shuffle covers.
const WINDOW: usize = 16;
/// The vectors that move together. Their work is independent, so it overlaps. More would not fit in the registers.
const VECTORS: usize = 4;
const PART_ROWS: usize = 32 * VECTORS;

/// One byte for each row of a part of a tile, in registers.
type Part = [__m256i; VECTORS];

/// Prepares a table for [`look_up`].
///
/// A shuffle gives zero for a slot before its window, but repeats for the slots after it. So each window but the first
/// is XORed with the one before, and the XOR of all the windows' results is then the slot's own entry.
pub(super) fn chain_windows(table: &mut Table) {
    for slot in (WINDOW..MAX_SLOTS).rev() {
        table.0[slot] ^= table.0[slot - WINDOW];
    }
}

/// Writes the exit of each row of a tile.
#[target_feature(enable = "avx2")]
pub(super) fn descend(levels: &[Level], planes: &[Plane], exits: &mut Plane) {
    let one = _mm256_set1_epi8(1);
    for (part, exits) in exits.0.as_chunks_mut::<PART_ROWS>().0.iter_mut().enumerate() {
        let mut slots: Part = [_mm256_setzero_si256(); VECTORS];
        for (depth, level) in levels.iter().enumerate() {
            let windows = (1usize << depth).div_ceil(WINDOW);

            // Each row takes its byte from the plane that its node has chosen.
            let [choices, masks] = look_up([&level.choices, &level.masks], windows, slots);
            let mut bytes = choices;
            let mut choice = _mm256_setzero_si256();
            for &plane in &level.planes {
                let plane: Part = cast(planes[plane].0.as_chunks::<PART_ROWS>().0[part]);
                for at in 0..VECTORS {
                    bytes[at] =
                        _mm256_blendv_epi8(bytes[at], plane[at], _mm256_cmpeq_epi8(choices[at], choice));
                }
                choice = _mm256_add_epi8(choice, one);
            }

            let [lows, spans] = look_up([&level.lows, &level.spans], windows, slots);
            for at in 0..VECTORS {
                let above_low = _mm256_sub_epi8(_mm256_and_si256(bytes[at], masks[at]), lows[at]);
                // A comparison that holds gives -1, so subtracting it adds 1.
                let goes_right = _mm256_cmpeq_epi8(_mm256_min_epu8(above_low, spans[at]), above_low);
                slots[at] = _mm256_sub_epi8(_mm256_add_epi8(slots[at], slots[at]), goes_right);
            }
        }
        *exits = cast(slots);
    }
}

/// Looks up each row's entry in two tables, which are as many as fit in the registers.
#[inline]
#[target_feature(enable = "avx2")]
fn look_up(tables: [&Table; 2], windows: usize, mut slots: Part) -> [Part; 2] {
    let mut found = [[_mm256_setzero_si256(); VECTORS]; 2];
    for window in 0..windows.min(MAX_SLOTS / WINDOW) {
        for (found, table) in found.iter_mut().zip(tables) {
            let entries = _mm256_broadcastsi128_si256(cast(table.0.as_chunks::<WINDOW>().0[window]));
            for at in 0..VECTORS {
                found[at] = _mm256_xor_si256(found[at], _mm256_shuffle_epi8(entries, slots[at]));
            }
        }
        for slots in &mut slots {
            *slots = _mm256_sub_epi8(*slots, _mm256_set1_epi8(WINDOW as i8));
        }
    }
    found
}

/// Fills the planes of one strip for the tile that starts at `first_row`.
#[target_feature(enable = "avx2")]
pub(super) fn load_strip(
    strip: &Strip,
    blocks: &[BinIndices<'_>],
    first_row: usize,
    planes: &mut [Plane; STRIP],
) {
    // SAFETY: this function is called only where the instructions exist.
    unsafe { strips::load_strip::<Avx2>(strip, blocks, first_row, planes) }
}

struct Avx2;

impl Transpose for Avx2 {
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn transpose(planes: &mut [Plane; STRIP], bytes_of: impl Fn(usize) -> [u8; STRIP]) {
        for first in (0..TILE_ROWS).step_by(2 * STRIP) {
            // Each half of a vector is transposed by itself, so the upper half takes the later 16 rows. The loads are
            // spelt out, because the compiler would pass the halves through memory if they were a loop.
            macro_rules! load {
            ($($row:literal)*) => { [$(_mm256_set_m128i(cast(bytes_of(first + STRIP + $row)), cast(bytes_of(first + $row)))),*] };
        }
            let vectors = load!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            // Interleaving the first eight vectors with the last eight, four times over, transposes 16 by 16 bytes.
            let vectors = interleave(interleave(interleave(interleave(vectors))));
            for (plane, vector) in planes.iter_mut().zip(vectors) {
                plane.0[first..first + 2 * STRIP].copy_from_slice(bytemuck::bytes_of(&vector));
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn interleave(vectors: [__m256i; STRIP]) -> [__m256i; STRIP] {
    let mut mixed = vectors;
    for at in 0..STRIP / 2 {
        mixed[2 * at] = _mm256_unpacklo_epi8(vectors[at], vectors[at + STRIP / 2]);
        mixed[2 * at + 1] = _mm256_unpackhi_epi8(vectors[at], vectors[at + STRIP / 2]);
    }
    mixed
}
