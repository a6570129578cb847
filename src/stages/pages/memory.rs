//! The footprint of gradient-index pages: at rest, and while they are built, sorted and copied.

use arrowwood_kernels::accumulate::BYTE_BINS;
use arrowwood_kernels::block::MAX_STRIDE;
use arrowwood_spill::Store;

use super::Layout;
use super::layout::{MIN_SPARSE_FEATURES, SPARSE_ENTRIES_PER_ROW, SPARSE_WORD_BYTES};
use crate::base::MAX_ROWS;
use crate::ingest::TableSizes;
use crate::runtime::pipeline::Footprint;
use crate::stages::sketch::{Binning, FeatureCuts};

/// Each target of a row is an `f32`.
const TARGET_BYTES: usize = size_of::<f32>();
/// An evaluation page needs a few more bin indices than a training page, which can double their width.
const EVALUATION_WIDENING: usize = 2;
/// Beside its blocks, a page has blobs of targets, margins, gradients and positions.
const BLOBS_BESIDE_BLOCKS: usize = 4;
/// A feature is estimated to have this many bins more than it has values: for missing values, and above the last cut.
const EXTRA_BINS: usize = 2;
/// A feature that turns out to be categorical may need four bytes for a bin index, where one was estimated.
const CATEGORICAL_WIDENING_BYTES: usize = 3;

/// A worker that fills a sparse block has memory for this many entries a row. It reserves more if it finds more.
pub(super) const USUAL_ENTRIES: usize = 4;
/// An entry of a block that is being filled is held with its row, then sorted by row, and then written to a page.
pub(super) const ENTRY_BYTES: usize = size_of::<[u32; 2]>() + 2 * SPARSE_WORD_BYTES;
/// Each row has a hash while it is binned.
const HASH_BYTES: usize = size_of::<u64>();

/// The sort needs at least three pages for its output, and about two for a run.
const SORT_PAGES: usize = 5;
/// An allowance for the header of a sort record and for its place in the order.
const SORT_RECORD_OVERHEAD_BYTES: usize = 44;
/// An allowance for choosing one row for a round's copy: its flag, its index and its offset in a sparse block.
const COPIED_ROW_OVERHEAD_BYTES: usize = 24;

/// The sizes that follow from a job's page layout. They are estimates until the sketch has run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LayoutSizes {
    pub blocks: usize,
    pub has_sparse_blocks: bool,
    /// Whether there are sparse blocks, or may turn out to be once the missing values have been counted.
    may_have_sparse_blocks: bool,
    /// The size of an average training row's bin indices.
    pub bin_index_bytes: usize,
    /// The bins in a histogram of the stored pages.
    pub stored_bins: usize,
    /// The most bins in a histogram of a round's copy of the pages.
    pub max_copy_bins: usize,
}

impl LayoutSizes {
    /// Estimates the sizes for so many `rows`, from the number of values that each column has.
    ///
    /// Every column is taken to be numeric, with a bin for each value up to `max_bin`.
    pub fn estimate(binning: Binning, rows: u64, value_counts: impl Iterator<Item = u64>) -> Self {
        let mut stored_bins = 0;
        let mut copy_bins = 0;
        let mut dense_bytes = 0usize;
        let mut sparse_entries = 0.0;
        let mut columns = 0;
        for values in value_counts {
            columns += 1;
            let bins = values.min(binning.stored().max_bin as u64) as usize;
            stored_bins += bins + EXTRA_BINS;
            copy_bins += values.min(binning.max_bin as u64) as usize + EXTRA_BINS;
            let density = values as f64 / rows as f64;
            if density < binning.sparse_threshold {
                sparse_entries += density;
            } else {
                dense_bytes += if bins > BYTE_BINS { size_of::<u16>() } else { size_of::<u8>() };
            }
        }
        let sparse_blocks = (sparse_entries / SPARSE_ENTRIES_PER_ROW).ceil() as usize;
        let blocks = dense_bytes.div_ceil(MAX_STRIDE) + sparse_blocks;
        Self {
            blocks,
            has_sparse_blocks: sparse_blocks > 0,
            may_have_sparse_blocks: sparse_blocks > 0 || columns >= MIN_SPARSE_FEATURES,
            bin_index_bytes: dense_bytes
                + SPARSE_WORD_BYTES * (sparse_blocks + sparse_entries.ceil() as usize),
            stored_bins: stored_bins + blocks * BYTE_BINS,
            max_copy_bins: Layout::max_narrowed_bins(copy_bins, blocks),
        }
    }

    /// These sizes, with any sparse blocks that the data may turn out to have. Those take more memory to build.
    pub fn at_worst(self) -> Self {
        Self { has_sparse_blocks: self.may_have_sparse_blocks, ..self }
    }

    /// Corrects an estimate for one feature that has so many categories.
    pub fn add_categories(&mut self, count: usize) {
        self.stored_bins += count;
        self.max_copy_bins += count;
        self.bin_index_bytes += CATEGORICAL_WIDENING_BYTES;
    }

    /// The exact sizes of the training `layout` of `features`, for trees that are grown on `max_bin` bins.
    pub fn exact(layout: &Layout, features: &[FeatureCuts], max_bin: usize) -> Self {
        let copy_bins = features.iter().map(|feature| feature.max_coarsened_bins(max_bin)).sum();
        Self {
            blocks: layout.blocks.len(),
            has_sparse_blocks: layout.has_sparse_blocks(),
            may_have_sparse_blocks: layout.has_sparse_blocks(),
            bin_index_bytes: layout.row_bytes(),
            stored_bins: layout.bins(),
            max_copy_bins: Layout::max_narrowed_bins(copy_bins, layout.blocks.len()),
        }
    }

    /// The size of one row of a training page with so many columns of targets.
    pub fn training_row_bytes(&self, targets: usize) -> usize {
        self.bin_index_bytes + targets * TARGET_BYTES
    }

    /// The most that one row of an evaluation page takes.
    pub fn evaluation_row_bytes(&self, targets: usize) -> usize {
        EVALUATION_WIDENING * self.bin_index_bytes + targets * TARGET_BYTES
    }

    /// The size of one page's bin indices. `largest_page` is the largest size among the pages made so far.
    fn page_bytes(&self, page_rows: usize, largest_page: usize) -> usize {
        (page_rows * self.bin_index_bytes).max(largest_page)
    }

    /// The most that a loaded page of any set takes, with its targets.
    pub fn loaded_page_bytes(&self, page_rows: usize, largest_page: usize, targets: usize) -> usize {
        EVALUATION_WIDENING * self.page_bytes(page_rows, largest_page) + page_rows * targets * TARGET_BYTES
    }

    /// The memory for the handles of so many pages, which stay in memory even when the pages are spilled.
    pub fn handle_bytes(&self, pages: usize) -> usize {
        pages * (self.blocks + BLOBS_BESIDE_BLOCKS) * Store::BYTES_PER_BLOB
    }

    /// The footprint of building the pages of any set from a table of these sizes.
    pub fn build_footprint(&self, table: TableSizes, targets: usize) -> Footprint {
        build_footprint(table, EVALUATION_WIDENING * self.bin_index_bytes, self.has_sparse_blocks, targets)
    }

    /// The least memory in which the pages of any set can be sorted.
    pub fn sort_bytes(&self, page_rows: usize, targets: usize) -> usize {
        SORT_PAGES * page_rows * (self.evaluation_row_bytes(targets) + SORT_RECORD_OVERHEAD_BYTES)
    }

    /// The memory in which one thread makes a round's copy of a page, whose rows have so many bytes of gradients.
    pub fn copy_bytes(&self, page_rows: usize, largest_page: usize, gradient_bytes: usize) -> usize {
        // One block is copied at a time. A sparse block may be the whole page, in a vector that doubles as it grows.
        let block = match self.has_sparse_blocks {
            true => 2 * self.page_bytes(page_rows, largest_page),
            false => MAX_STRIDE * page_rows,
        };
        block + page_rows * (COPIED_ROW_OVERHEAD_BYTES + gradient_bytes)
    }
}

/// The number of pages to allow for, given so many `rows` and the sizes that limit a page.
pub(crate) fn page_count(rows: usize, page_rows: usize, segment_rows: usize) -> usize {
    // A page never spans two segments of the table, so on average pages are not full.
    rows.div_ceil(page_rows.min(segment_rows)) * 3 / 2
}

/// The footprint of the pipeline that bins a table into rows of `row_bytes`, with so many columns of targets.
pub(super) fn build_footprint(
    table: TableSizes,
    row_bytes: usize,
    has_sparse_blocks: bool,
    targets: usize,
) -> Footprint {
    // A worker fills either one block or the targets. Offsets and targets are each held twice while they are reordered.
    let block_row_bytes = match has_sparse_blocks {
        true => USUAL_ENTRIES * ENTRY_BYTES + 2 * SPARSE_WORD_BYTES,
        false => row_bytes.min(MAX_STRIDE),
    };
    let filled = table.segment_rows * (block_row_bytes.max(2 * targets * TARGET_BYTES) + HASH_BYTES);
    // The store may compress a page on the worker's thread.
    let compressed = table.segment_rows.min(MAX_ROWS) * (MAX_STRIDE + targets * TARGET_BYTES);
    Footprint { fixed: table.segment_rows * HASH_BYTES, per_item: table.scan_bytes + filled + compressed }
}
