//! Finding the bytes of a strip for each row of a tile. Each instruction set then transposes them in its own way.

use super::{Plane, STRIP, Strip, TILE_ROWS};
use crate::block::{BinIndices, DenseBlock};
use crate::simd::prefetch;

/// A way to turn rows of bytes into planes.
pub(super) trait Transpose {
    /// Writes byte `n` of `bytes_of(row)` to plane `n`, for each row of a tile. It calls `bytes_of` for no other row.
    ///
    /// # Safety
    ///
    /// The processor must have the instructions that the implementation uses.
    unsafe fn transpose(planes: &mut [Plane; STRIP], bytes_of: impl Fn(usize) -> [u8; STRIP]);
}

/// Fills the planes of one strip for the tile that starts at `first_row`.
///
/// # Safety
///
/// As for [`Transpose::transpose`].
#[inline(always)]
pub(super) unsafe fn load_strip<T: Transpose>(
    strip: &Strip,
    blocks: &[BinIndices<'_>],
    first_row: usize,
    planes: &mut [Plane; STRIP],
) {
    let (Strip::BinIndices { block, .. } | Strip::Answers { block, .. }) = *strip;
    let BinIndices::Dense(DenseBlock { bytes, stride, width }) = blocks[block] else {
        unreachable!("the plan reads only dense blocks")
    };
    // Near the end of the block, the tile is copied and padded with zeros, so that every load is whole.
    let tile_bytes = TILE_ROWS * stride;
    let bytes = &bytes[first_row * stride..];
    let mut padded = Vec::new();
    if bytes.len() < tile_bytes + STRIP {
        padded.extend_from_slice(bytes);
        padded.resize(tile_bytes + STRIP, 0);
    }
    let start = if padded.is_empty() { bytes.as_ptr() } else { padded.as_ptr() };

    match strip {
        &Strip::BinIndices { offset, .. } => {
            assert!(offset < stride);
            let bytes_of = |row: usize| {
                let at = start.wrapping_add(row * stride + offset);
                // Routing a tile takes long enough for the hardware's prefetcher to lose track, so the next is fetched.
                prefetch(at.wrapping_add(tile_bytes));
                // SAFETY: `row` is in the tile and `offset` is in the row, and a strip's bytes follow the tile.
                unsafe { at.cast::<[u8; STRIP]>().read_unaligned() }
            };
            // SAFETY: the caller guarantees the instructions.
            unsafe { T::transpose(planes, bytes_of) };
        }
        Strip::Answers { column, table, .. } => {
            let offset = column * width.bytes();
            assert!(offset < stride && table.len().is_power_of_two());
            // The mask keeps every index within the table, and also drops the bytes of the next columns.
            let mask = (table.len() - 1) & (u32::MAX >> (32 - 8 * width.bytes())) as usize;
            let bytes_of = |row: usize| {
                // SAFETY: `row` is in the tile and `offset` is in the row, and over four bytes follow the tile. The
                // masked index is below the table's length.
                unsafe {
                    let word = start.add(row * stride + offset).cast::<u32>().read_unaligned();
                    *table.get_unchecked(word as usize & mask)
                }
            };
            // SAFETY: the caller guarantees the instructions.
            unsafe { T::transpose(planes, bytes_of) };
        }
    }
}
