//! Transposing a tile and moving it down a tree with NEON, 16 rows to a vector. One lookup covers 64 slots.

use std::arch::aarch64::*;

use bytemuck::cast;

use super::strips::{self, Transpose};
use super::{Level, Plane, STRIP, Strip, TILE_ROWS, Table};
use crate::block::BinIndices;

/// The number of consecutive slots, called a window, that one lookup covers.
const WINDOW: usize = 64;
/// The vectors that move together. Their work is independent, so it overlaps.
const VECTORS: usize = 4;
const PART_ROWS: usize = 16 * VECTORS;

/// One byte for each row of a part of a tile, in registers.
type Part = [uint8x16_t; VECTORS];

/// Writes the exit of each row of a tile.
#[target_feature(enable = "neon")]
pub(super) fn descend(levels: &[Level], planes: &[Plane], exits: &mut Plane) {
    for (part, exits) in exits.0.as_chunks_mut::<PART_ROWS>().0.iter_mut().enumerate() {
        let mut slots: Part = [vdupq_n_u8(0); VECTORS];
        for (depth, level) in levels.iter().enumerate() {
            let look_up = |table| look_up(table, 1 << depth, slots);

            // Each row takes its byte from the plane that its node has chosen.
            let choices = look_up(&level.choices);
            let mut bytes = choices;
            for (choice, &plane) in level.planes.iter().enumerate() {
                let plane: Part = cast(planes[plane].0.as_chunks::<PART_ROWS>().0[part]);
                for at in 0..VECTORS {
                    bytes[at] =
                        vbslq_u8(vceqq_u8(choices[at], vdupq_n_u8(choice as u8)), plane[at], bytes[at]);
                }
            }

            let (masks, lows, spans) = (look_up(&level.masks), look_up(&level.lows), look_up(&level.spans));
            for at in 0..VECTORS {
                // A comparison that holds gives -1, so subtracting it adds 1.
                let goes_right = vcleq_u8(vsubq_u8(vandq_u8(bytes[at], masks[at]), lows[at]), spans[at]);
                slots[at] = vsubq_u8(vaddq_u8(slots[at], slots[at]), goes_right);
            }
        }
        *exits = cast(slots);
    }
}

/// Looks up each row's entry in a table of so many `entries`.
#[inline]
#[target_feature(enable = "neon")]
fn look_up(table: &Table, entries: usize, mut slots: Part) -> Part {
    let [first, second]: [uint8x16x4_t; 2] = cast(table.0);
    for slots in &mut slots {
        let found = vqtbl4q_u8(first, *slots);
        // A slot of the first window wraps around to an index that the second leaves alone.
        let in_second = vsubq_u8(*slots, vdupq_n_u8(WINDOW as u8));
        *slots = if entries > WINDOW { vqtbx4q_u8(found, second, in_second) } else { found };
    }
    slots
}

/// Fills the planes of one strip for the tile that starts at `first_row`.
#[target_feature(enable = "neon")]
pub(super) fn load_strip(
    strip: &Strip,
    blocks: &[BinIndices<'_>],
    first_row: usize,
    planes: &mut [Plane; STRIP],
) {
    // SAFETY: this function is called only where the instructions exist.
    unsafe { strips::load_strip::<Neon>(strip, blocks, first_row, planes) }
}

struct Neon;

impl Transpose for Neon {
    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn transpose(planes: &mut [Plane; STRIP], bytes_of: impl Fn(usize) -> [u8; STRIP]) {
        for first in (0..TILE_ROWS).step_by(STRIP) {
            let mut vectors: [uint8x16_t; STRIP] = std::array::from_fn(|row| cast(bytes_of(first + row)));
            // Interleaving the first eight vectors with the last eight, four times over, transposes 16 by 16 bytes.
            for _ in 0..4 {
                let before = vectors;
                for at in 0..STRIP / 2 {
                    vectors[2 * at] = vzip1q_u8(before[at], before[at + STRIP / 2]);
                    vectors[2 * at + 1] = vzip2q_u8(before[at], before[at + STRIP / 2]);
                }
            }
            for (plane, vector) in planes.iter_mut().zip(vectors) {
                plane.0[first..first + STRIP].copy_from_slice(bytemuck::bytes_of(&vector));
            }
        }
    }
}
