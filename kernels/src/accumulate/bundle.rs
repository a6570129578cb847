//! Summing several low-cardinality features with one addition for each row.

use std::array::from_fn;

use super::{BYTE_BINS, NextBins, Prefetcher, WORD};
use crate::Simd;
use crate::block::{DenseBlock, Width};
use crate::histogram::total;
use crate::lanes::Lanes;

/// Adjacent one-byte columns with so few bins that each combination of their bins can have a bin of its own.
/// One addition then serves all the columns.
///
/// ```text
/// columns a, b and c with 3, 2 and 2 bins:   a row's bin in the bundle is 4a + 2b + c, one of 12
/// ```
#[derive(Clone, Debug)]
pub struct FeatureBundle {
    first: usize,
    /// The number of bins of each column.
    bin_counts: Vec<usize>,
}

/// Computes a row's bin in a bundle with one multiplication, as the top byte of `(word & mask) * factor`. No lower
/// byte of the product exceeds the bundle's last bin, so nothing carries into the top one.
#[derive(Clone, Copy)]
struct BundleIndexer {
    /// Where the word starts in a row. The whole word lies inside the row.
    offset: usize,
    /// Keeps the bytes of the bundle's columns.
    mask: u64,
    factor: u64,
}

/// The bins of a [`FeatureBundle`].
pub type BundleBins<L> = [L; BYTE_BINS];

impl FeatureBundle {
    /// The maximum number of columns in a bundle. A block needs a stride of at least this to have bundles.
    pub const COLUMNS: usize = WORD;

    /// Bundles the columns from `first` on, which have `bin_counts` bins. The counts must be in descending
    /// order.
    pub fn new(first: usize, bin_counts: Vec<usize>) -> Self {
        let bundle = Self { first, bin_counts };
        assert!(bundle.bin_counts.len() <= WORD && (1..=BYTE_BINS).contains(&bundle.bins()));
        assert!(bundle.bin_counts.is_sorted_by(|a, b| a >= b));
        bundle
    }

    /// The bundle's columns in the block.
    pub fn columns(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.bin_counts.len()
    }

    /// The number of combinations of the columns' bins.
    pub fn bins(&self) -> usize {
        self.bin_counts.iter().product()
    }

    /// Adds the sums of the combinations to each column's own bins, and then zeroes `sums`.
    pub fn unbundle<L: Lanes>(&self, sums: &mut BundleBins<L>, starts: &[u32], bins: &mut [L]) {
        // Each step sums out the last remaining column, which leaves the combinations of the columns before it.
        let mut combinations = self.bins();
        for (&count, &start) in self.bin_counts.iter().zip(&starts[self.columns()]).rev() {
            let column_bins = &mut bins[start as usize..][..count];
            combinations /= count;
            for others in 0..combinations {
                let slice = &sums[others * count..][..count];
                for (bin, &sum) in column_bins.iter_mut().zip(slice) {
                    *bin = *bin + sum;
                }
                sums[others] = total(slice);
            }
        }
        sums[..self.bins()].fill(L::default());
    }

    fn indexer(&self, stride: usize) -> BundleIndexer {
        assert!(stride >= WORD && self.columns().end <= stride);
        let offset = self.first.min(stride - WORD);
        let mut mask = 0;
        let mut factor = 0;
        let mut weight = 1;
        for (column, &count) in self.columns().zip(&self.bin_counts).rev() {
            mask |= 0xff << (8 * (column - offset));
            factor |= weight << (8 * (WORD - 1 - (column - offset)));
            weight *= count as u64;
        }
        BundleIndexer { offset, mask, factor }
    }
}

/// The most bundles that are summed in one pass over the rows.
const BUNDLES_PER_PASS: usize = 4;

/// Adds each row's gradient to its bin in each bundle.
///
/// Where most rows have the same bins, as in one-hot columns, each addition to a bundle waits for the one before. So
/// several bundles share a pass, and wait together.
pub fn accumulate_bundles<L: Lanes>(
    simd: Simd,
    block: DenseBlock<'_>,
    bundles: &[FeatureBundle],
    gradients: &[L],
    sums: &mut [BundleBins<L>],
    next: NextBins,
) {
    assert!(block.width == Width::One && gradients.len() == block.rows() && bundles.len() <= sums.len());
    for (bundles, sums) in bundles.chunks(BUNDLES_PER_PASS).zip(sums.chunks_mut(BUNDLES_PER_PASS)) {
        let indexer = |at: usize| bundles[at].indexer(block.stride);
        match bundles.len() {
            1 => pass::<1, L>(simd, block, from_fn(indexer), gradients, sums, next),
            2 => pass::<2, L>(simd, block, from_fn(indexer), gradients, sums, next),
            3 => pass::<3, L>(simd, block, from_fn(indexer), gradients, sums, next),
            _ => pass::<BUNDLES_PER_PASS, L>(simd, block, from_fn(indexer), gradients, sums, next),
        }
    }
}

multiversion! {
    fn pass<const N: usize, L: Lanes>(block: DenseBlock<'_>, indexers: [BundleIndexer; N], gradients: &[L], sums: &mut [BundleBins<L>], next: NextBins) {
        let sums = &mut sums[..N];
        let mut prefetcher = Prefetcher::new::<L>(next, L::TILE, gradients.len());
        let bins_of = |row: usize| {
            indexers.map(|BundleIndexer { offset, mask, factor }| {
                // SAFETY: this closure is called only for rows of the block, and `indexer` puts the word inside a row.
                let word = unsafe { block.bytes.as_ptr().add(row * block.stride + offset).cast::<u64>().read_unaligned() };
                ((u64::from_le(word) & mask).wrapping_mul(factor) >> 56) as usize
            })
        };
        let mut add = |bins: [usize; N], gradient: L| {
            for (sums, bin) in sums.iter_mut().zip(bins) {
                sums[bin].add_at_once(gradient);
            }
        };
        let Some((&last, others)) = gradients.split_last() else { return };
        let mut next_bins = bins_of(0);
        for (row, &gradient) in others.iter().enumerate() {
            prefetcher.step();
            add(std::mem::replace(&mut next_bins, bins_of(row + 1)), gradient);
        }
        add(next_bins, last);
    }
}
