//! Selecting rows with NEON, 16 at a time. One lookup finds the groups of 64 nodes, and one packs the selected entries out
//! of four.

use std::arch::aarch64::*;

use bytemuck::cast;

use super::Position;
use super::lists::Progress;

/// The number of entries in a vector.
const LANES: usize = 4;
/// The number of bytes in a vector.
const BYTES: usize = 16;
/// The number of consecutive nodes, called a window, that one lookup table covers.
const WINDOW: usize = 64;

/// For each 4-bit mask of lanes, the indices of the bytes of those lanes, in ascending order.
static CHOSEN: [[u8; BYTES]; 1 << LANES] = {
    let mut table = [[0; BYTES]; 1 << LANES];
    let mut choice = 0;
    while choice < table.len() {
        let (mut byte, mut at) = (0, 0);
        while byte < BYTES {
            if choice >> (byte / 4) & 1 == 1 {
                table[choice][at] = byte as u8;
                at += 1;
            }
            byte += 1;
        }
        choice += 1;
    }
    table
};

/// Writes an entry for each row that is in a group, except among the last few rows. Returns `None` if the nodes or groups
/// cannot be numbered in a byte.
pub(super) fn select<P: Position>(
    positions: &[P],
    group_of_node: &[u16],
    groups: usize,
    entries: &mut [u32],
) -> Option<Progress> {
    if size_of::<P>() != 1 || groups > u8::MAX.into() {
        return None;
    }
    // A node in no group gets 255, which no group has.
    let table = |nodes: &[u16]| {
        cast(std::array::from_fn::<u8, WINDOW, _>(|at| nodes.get(at).map_or(u8::MAX, |&it| it as u8)))
    };
    let tables: Vec<uint8x16x4_t> = group_of_node.chunks(WINDOW).take(256 / WINDOW).map(table).collect();
    let whole = bytemuck::cast_slice::<P, u8>(positions).as_chunks().0;
    // SAFETY: NEON is part of aarch64.
    let entries_written = unsafe { list(whole, &tables, entries) };
    Some(Progress { rows_read: whole.len() * BYTES, entries_written })
}

/// Writes the entries and returns their number.
#[target_feature(enable = "neon")]
fn list(positions: &[[u8; BYTES]], tables: &[uint8x16x4_t], entries: &mut [u32]) -> usize {
    let lane_bits: uint32x4_t = cast([1u32, 2, 4, 8]);
    let mut rows: uint32x4_t = cast([0u32, 1, 2, 3]);
    let mut count = 0;
    for &positions in positions {
        let mut nodes: uint8x16_t = cast(positions);
        let mut groups = vdupq_n_u8(u8::MAX);
        for &table in tables {
            // A node outside the window keeps what it has.
            groups = vqtbx4q_u8(groups, table, nodes);
            nodes = vsubq_u8(nodes, vdupq_n_u8(WINDOW as u8));
        }
        let (low, high) = (vmovl_u8(vget_low_u8(groups)), vmovl_high_u8(groups));
        for groups in [vget_low_u16(low), vget_high_u16(low), vget_low_u16(high), vget_high_u16(high)] {
            let all = vorrq_u32(vshll_n_u16::<16>(groups), rows);
            let is_selected = vcltq_u32(all, vdupq_n_u32(u32::from(u8::MAX) << 16));
            let chosen = vaddvq_u32(vandq_u32(is_selected, lane_bits));
            // A whole vector is stored, so the entries just after the chosen ones are overwritten.
            let packed: [u32; LANES] = cast(vqtbl1q_u8(cast(all), cast(CHOSEN[chosen as usize])));
            entries[count..][..LANES].copy_from_slice(&packed);
            count += chosen.count_ones() as usize;
            rows = vaddq_u32(rows, vdupq_n_u32(LANES as u32));
        }
    }
    count
}
