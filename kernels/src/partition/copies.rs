//! Copying the rows of chosen nodes, each node's side by side.
//!
//! The block is read once in row order, and each node's copy is written in order too. Fetching the
//! same rows node by node would wait for two or three cache lines a row.

use super::lists::Wanted;
use crate::Simd;
use crate::block::Block;
use crate::histogram::{Gradient, Row, read_row};
use crate::simd::prefetch;

/// Where a room has the codes and gradients of some nodes' rows, each node's in ascending order.
#[derive(Debug)]
pub struct RowCopies {
    /// The first byte of the codes, which the gradients follow.
    start: usize,
    /// Where each group's rows start, and then where the last group's end.
    bounds: Vec<u32>,
}

impl RowCopies {
    /// The room for so many rows. It is whole cache lines.
    pub fn bytes(rows: usize) -> usize {
        (rows * (size_of::<Row>() + size_of::<Gradient>())).next_multiple_of(64)
    }

    /// Copies the `wanted` rows to `room` after the bytes that are `used`, if they fit.
    pub fn new(
        simd: Simd,
        wanted: &Wanted<'_>,
        (block, gradients): (Block<'_>, &[Gradient]),
        room: &mut [u8],
        used: &mut usize,
    ) -> Option<Self> {
        let (start, own) = (*used, room.get_mut(*used..*used + Self::bytes(wanted.count()))?);
        *used += own.len();
        let (codes, rest) = own.split_at_mut(wanted.count() * size_of::<Row>());
        let (codes, copied) = (bytemuck::cast_slice_mut(codes), bytemuck::cast_slice_mut(rest));
        let bounds = wanted.bounds();
        scatter(simd, wanted.entries(), &mut bounds.clone(), block, gradients, codes, copied);
        Some(Self { start, bounds })
    }

    /// The rows of `group`, in the `room` that they were copied to.
    pub fn rows<'a>(&self, room: &'a [u8], group: usize) -> (&'a [Row], &'a [Gradient]) {
        let count = self.bounds[self.bounds.len() - 1] as usize;
        let (codes, rest) = room[self.start..][..Self::bytes(count)].split_at(count * size_of::<Row>());
        let places = self.bounds[group] as usize..self.bounds[group + 1] as usize;
        (&bytemuck::cast_slice(codes)[places.clone()], &bytemuck::cast_slice(rest)[places])
    }
}

multiversion! {
    /// Copies each entry's row to the `next` place of its group.
    fn scatter(
        entries: &[u32],
        next: &mut [u32],
        block: Block<'_>,
        gradients: &[Gradient],
        out_codes: &mut [Row],
        out_gradients: &mut [Gradient],
    ) {
        /// The bytes by which reading, and each group's writing, is fetched ahead.
        const READ_AHEAD: usize = 2048;
        const WRITE_AHEAD: usize = 128;
        for &entry in entries {
            let (row, next) = (usize::from(entry as u16), &mut next[(entry >> 16) as usize]);
            let place = std::mem::replace(next, *next + 1) as usize;
            prefetch(block.bytes.as_ptr().wrapping_add(row * block.stride + READ_AHEAD));
            prefetch(gradients.as_ptr().wrapping_add(row).wrapping_byte_add(READ_AHEAD / 2));
            prefetch(out_codes.as_ptr().wrapping_add(place).wrapping_byte_add(WRITE_AHEAD));
            prefetch(out_gradients.as_ptr().wrapping_add(place).wrapping_byte_add(WRITE_AHEAD));
            read_row(block, row, &mut out_codes[place]);
            out_gradients[place] = gradients[row];
        }
    }
}
