//! Building histograms, by adding each row's gradient to one bin of each feature.
//!
//! A processor can make about one addition to memory per cycle, but only if the bin is in its L1 cache. So each
//! pass over the rows sums just a few columns, called a tile, and meanwhile prefetches the next tile's bins.

mod bundle;
mod sparse;

use std::array::from_fn;

pub use self::bundle::{BundleBins, FeatureBundle, accumulate_bundles};
pub use self::sparse::{accumulate_sparse, accumulate_sparse_scalar};
use crate::block::{DenseBlock, Width};
use crate::lanes::Lanes;
use crate::simd::{opaque, prefetch};
use crate::{Simd, vectorize};

/// A column of one-byte indices needs this many bins after its start, so that no index needs a bounds check.
pub const BYTE_BINS: usize = 256;

/// One-byte bin indices are loaded this many at a time.
const WORD: usize = size_of::<u64>();

/// The address of the bins that will be summed next. It is only used for prefetching, so it need not stay
/// valid.
#[derive(Clone, Copy, Debug)]
pub struct NextBins(usize);

impl NextBins {
    /// Points to the start of `bins`.
    pub fn at<L: Lanes>(bins: &[L]) -> Self {
        Self(bins.as_ptr().addr())
    }
}

/// Prefetches the bins of some columns, spread over the steps of a loop, at one cache line per step at most.
struct Prefetcher {
    address: usize,
    stride: usize,
}

impl Prefetcher {
    #[inline(always)]
    fn new<L>(NextBins(address): NextBins, columns: usize, steps: usize) -> Self {
        Self { address, stride: (columns * size_of::<BundleBins<L>>()).div_ceil(steps.max(1)).min(64) }
    }

    #[inline(always)]
    fn step(&mut self) {
        prefetch(std::ptr::without_provenance::<u8>(self.address));
        self.address = self.address.wrapping_add(self.stride);
    }
}

/// Adds each row's gradient to `bins[starts[column] + bin_index]`, for each column in `first..starts.len()`.
pub fn accumulate<L: Lanes>(
    simd: Simd,
    block: DenseBlock<'_>,
    first: usize,
    starts: &[u32],
    gradients: &[L],
    bins: &mut [L],
    next: NextBins,
) {
    let column = |at: usize| (first + at, starts[first + at] as usize);
    in_tiles(
        simd,
        block,
        Tiling { columns: starts.len() - first, max_per_tile: L::TILE },
        column,
        gradients,
        bins,
        next,
    );
}

/// Does what [`accumulate`] does for any chosen columns. Each is given as its index in the block and its first
/// bin.
pub fn accumulate_columns<L: Lanes>(
    simd: Simd,
    block: DenseBlock<'_>,
    columns: &[(u32, u32)],
    gradients: &[L],
    bins: &mut [L],
    next: NextBins,
) {
    // Tiles are smaller here, because a column that is not adjacent to the others needs a second register.
    let column = |at: usize| (columns[at].0 as usize, columns[at].1 as usize);
    in_tiles(simd, block, Tiling { columns: columns.len(), max_per_tile: 4 }, column, gradients, bins, next);
}

/// How many columns there are to sum, and how many one pass over the rows may take.
struct Tiling {
    columns: usize,
    max_per_tile: usize,
}

/// Sums columns in tiles of even size. `column(n)` gives the index in the block and the first bin of the `n`th one.
fn in_tiles<L: Lanes>(
    simd: Simd,
    block: DenseBlock<'_>,
    Tiling { columns: count, max_per_tile }: Tiling,
    column: impl Fn(usize) -> (usize, usize),
    gradients: &[L],
    bins: &mut [L],
    last: NextBins,
) {
    assert!(gradients.len() == block.rows());
    const { assert!(L::TILE <= 7, "a larger tile needs an arm below") };
    let max_per_tile = match block.width {
        Width::One => max_per_tile,
        Width::Two => 5,
        Width::Four => 1,
    };
    let mut done = 0;
    while done < count {
        let size = (count - done).div_ceil((count - done).div_ceil(max_per_tile));
        let column = |at| column(done + at);
        let next = if done + size < count { NextBins::at(&bins[column(size).1..]) } else { last };
        match (block.width, size) {
            (Width::One, 1) => tile::<1, L>(simd, block, from_fn(column), gradients, bins, next),
            (Width::One, 2) => tile::<2, L>(simd, block, from_fn(column), gradients, bins, next),
            (Width::One, 3) => tile::<3, L>(simd, block, from_fn(column), gradients, bins, next),
            (Width::One, 4) => tile::<4, L>(simd, block, from_fn(column), gradients, bins, next),
            (Width::One, 5) if L::TILE >= 5 => {
                tile::<5, L>(simd, block, from_fn(column), gradients, bins, next)
            }
            (Width::One, 6) if L::TILE >= 6 => {
                tile::<6, L>(simd, block, from_fn(column), gradients, bins, next)
            }
            (Width::One, 7) if L::TILE >= 7 => {
                tile::<7, L>(simd, block, from_fn(column), gradients, bins, next)
            }
            (Width::Two, 1) => wide_tile::<1, 2, L>(simd, block, from_fn(column), gradients, bins),
            (Width::Two, 2) => wide_tile::<2, 2, L>(simd, block, from_fn(column), gradients, bins),
            (Width::Two, 3) => wide_tile::<3, 2, L>(simd, block, from_fn(column), gradients, bins),
            (Width::Two, 4) => wide_tile::<4, 2, L>(simd, block, from_fn(column), gradients, bins),
            (Width::Two, 5) => wide_tile::<5, 2, L>(simd, block, from_fn(column), gradients, bins),
            (Width::Four, 1) => wide_tile::<1, 4, L>(simd, block, from_fn(column), gradients, bins),
            _ => unreachable!("no tile has so many columns"),
        }
        done += size;
    }
}

multiversion! {
    /// Sums `N` one-byte columns in one pass over the rows. If the columns are adjacent, a row's bin indices
    /// are loaded as one word. Each column is given as its byte offset in a row and its first bin.
    fn tile<const N: usize, L: Lanes>(block: DenseBlock<'_>, columns: [(usize, usize); N], gradients: &[L], bins: &mut [L], next: NextBins) {
        assert!(columns.iter().all(|&(offset, start)| offset < block.stride && start + BYTE_BINS <= bins.len()));
        let rows = block.rows();
        let first = columns[0].0;
        let base = bins.as_mut_ptr();
        let columns = columns.map(|(offset, start)| (offset, base.wrapping_add(start)));
        let adjacent = (first..).zip(columns).all(|(expected, (offset, _))| offset == expected);
        // A word may extend into later rows, but not past the end of the block, so the last rows are left for
        // the second loop. Each word is loaded two rows early. The addresses of its bins are then known before
        // the earlier stores, which the processor might otherwise wait for.
        let readable = if adjacent { rows.saturating_sub((first + WORD - 1) / block.stride) } else { 0 };
        let pairs = gradients[..readable.saturating_sub(2)].as_chunks::<2>().0;
        let mut cursor = block.bytes.as_ptr().wrapping_add(first);
        let mut prefetcher = Prefetcher::new::<L>(next, N, rows / 2);
        let mut read = || {
            // SAFETY: this closure runs once for each of at most `readable` rows, whose words lie inside the
            // block.
            let word = unsafe { cursor.cast::<u64>().read_unaligned() };
            cursor = cursor.wrapping_add(block.stride);
            u64::from_le(word)
        };
        let mut words = if pairs.is_empty() { [0; 2] } else { [read(), read()] };
        for pair in pairs {
            prefetcher.step();
            for (word, &gradient) in words.iter_mut().zip(pair) {
                for (at, (_, first_bin)) in (0..).zip(columns) {
                    // SAFETY: the first assertion shows that all 256 bins after `first_bin` are inside `bins`.
                    unsafe { &mut *first_bin.byte_add(offset_of_bin::<L>(*word, at)) }.add_at_once(gradient);
                }
                *word = read();
            }
        }
        let mut row = block.bytes.as_ptr().wrapping_add(2 * pairs.len() * block.stride);
        for &gradient in &gradients[2 * pairs.len()..rows] {
            prefetcher.step();
            for (offset, first_bin) in columns {
                // SAFETY: the row is in the block. The first assertion shows that `offset` is inside a row, and
                // that all 256 bins after `first_bin` are inside `bins`.
                unsafe { &mut *first_bin.add(row.add(offset).read().into()) }.add_at_once(gradient);
            }
            row = row.wrapping_add(block.stride);
        }
    }
}

/// Returns byte number `byte` of `word` times the size of a bin, in two instructions. Without `opaque`, the
/// compiler uses three.
#[inline(always)]
fn offset_of_bin<L>(word: u64, byte: u32) -> usize {
    let shift = size_of::<L>().ilog2();
    (opaque(word.rotate_right((8 * byte).wrapping_sub(shift))) & (0xff << shift)) as usize
}

/// Sums `N` columns of `WIDTH`-byte indices in one pass over the rows. In a run of equal bins, each addition waits for
/// the one before, so the columns of a tile wait together.
fn wide_tile<const N: usize, const WIDTH: usize, L: Lanes>(
    simd: Simd,
    block: DenseBlock<'_>,
    columns: [(usize, usize); N],
    gradients: &[L],
    bins: &mut [L],
) {
    assert!(columns.iter().all(|&(column, _)| (column + 1) * WIDTH <= block.stride));
    let bins_of = move |row: &[u8]| {
        columns.map(|(column, start)| {
            let mut bytes = [0; 4];
            // SAFETY: `row` has `stride` bytes, and the assertion shows that the column lies inside those.
            bytes[..WIDTH]
                .copy_from_slice(unsafe { row.get_unchecked(column * WIDTH..(column + 1) * WIDTH) });
            start + u32::from_le_bytes(bytes) as usize
        })
    };
    vectorize(
        simd,
        #[inline(always)]
        move || {
            // A row's indices are loaded before the stores of the row before it, which the loads might otherwise wait for.
            let mut rows = block.bytes.chunks_exact(block.stride);
            let Some(mut next) = rows.next().map(bins_of) else { return };
            for (row, &gradient) in rows.zip(gradients) {
                for bin in std::mem::replace(&mut next, bins_of(row)) {
                    bins[bin].add_at_once(gradient);
                }
            }
            for bin in next {
                bins[bin].add_at_once(gradients[gradients.len() - 1]);
            }
        },
    );
}

/// The scalar twin of [`accumulate`], [`accumulate_columns`] and [`accumulate_bundles`]. It sums all columns.
pub fn accumulate_scalar<L: Lanes>(block: DenseBlock<'_>, starts: &[u32], gradients: &[L], bins: &mut [L]) {
    for (row, &gradient) in gradients.iter().enumerate() {
        for (column, start) in starts.iter().enumerate() {
            let bin = &mut bins[(start + block.bin_index(row, column)) as usize];
            *bin = *bin + gradient;
        }
    }
}
