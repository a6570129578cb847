//! The work of one task: sums one node's rows of one block.
//!
//! Rows are summed in chunks. For each chunk the gradients are collected and turned into integers, and a kernel then
//! adds them to the bins. Long runs of rows are read where they lie. Scattered rows are first gathered into a buffer.

use std::ops::Range;

use arrowwood_kernels::Simd;
use arrowwood_kernels::accumulate::{
    BundleBins, FeatureBundle, NextBins, accumulate, accumulate_bundles, accumulate_columns,
    accumulate_sparse,
};
use arrowwood_kernels::block::{BinIndices, DenseBlock, MAX_STRIDE, SparseBlock, Width};
use arrowwood_kernels::histogram::{self as kernel, Gradient, PaddedRow};
use arrowwood_kernels::lanes::Lanes;

use super::request::RowsInPage;
use super::scratch::ChunkBuffers;
use super::{CHUNK_ROWS, HistogramRequest, PartitionedPage};
use crate::base::MAX_ROWS;
use crate::base::runs::even_ranges;
use crate::stages::pages::{BlockLayout, Layout};

/// A shorter run of rows is gathered with others first, because each pass over some rows has to fetch the bins.
const MIN_ROWS_IN_PLACE: usize = CHUNK_ROWS / 4;
/// A bundle's own pass over a row costs about as much as summing this many separate features.
const BUNDLE_COST_IN_FEATURES: usize = 3;
/// Spreading one bin of a bundle to its features costs about as much as this many additions.
const SPREAD_COST_PER_BIN: usize = 4;

/// The row list of a root: 0, 1, 2 and so on.
static ALL_ROWS: [u16; MAX_ROWS] = {
    let mut rows = [0; MAX_ROWS];
    let mut row = 0;
    while row < MAX_ROWS {
        rows[row] = row as u16;
        row += 1;
    }
    rows
};

/// What one task sums.
pub(super) struct TaskInput<'a> {
    pub layout: &'a Layout,
    pub block: usize,
    /// Requests that sum the same rows. Each has one lane of the bins.
    pub requests: &'a [HistogramRequest<'a>],
    pub pages: &'a [PartitionedPage],
    /// About how many rows of the pages belong to the node.
    pub rows: usize,
    /// The bins to prefetch during the last chunk, which are those of the thread's next task.
    pub prefetch: NextBins,
}

impl TaskInput<'_> {
    /// Adds the node's rows to `bins`, which have the layout of the block's segment.
    pub fn add_to<L: Lanes>(&self, simd: Simd, buffers: &mut ChunkBuffers, bins: &mut [L]) {
        let request = &self.requests[0];
        let block = &self.layout.blocks[self.block];
        let sampled_columns = request.features.and_then(|sampled| sampled_columns(block, sampled));
        let sums_total = request.list.is_none() && self.block == 0;
        if sampled_columns.as_ref().is_some_and(Vec::is_empty) && !sums_total {
            return;
        }
        let uses_bundles = sampled_columns.is_none() && self.bundles_pay(&block.bundles);
        let mut accumulator = Accumulator {
            simd,
            input: self,
            block,
            bundles: if uses_bundles { &block.bundles } else { &[] },
            sampled_columns,
            sums_total,
            rows_left: self.rows,
            gradients: &mut buffers.gradients,
            quantized: buffers.quantized.bins(),
            chunk_len: 0,
            bundle_bins: buffers.bundle_bins.bins().as_chunks_mut().0,
            bins,
        };
        for page in self.pages {
            accumulator.add_page(page, &mut buffers.rows);
        }
        accumulator.finish(&buffers.rows);
    }

    /// Whether the node has enough rows for bundles to save more additions than spreading their bins costs.
    fn bundles_pay(&self, bundles: &[FeatureBundle]) -> bool {
        let saved =
            bundles.iter().map(|bundle| self.rows * (bundle.columns().len() - BUNDLE_COST_IN_FEATURES));
        let spent = bundles.iter().map(|bundle| SPREAD_COST_PER_BIN * bundle.bins());
        saved.sum::<usize>() > spent.sum()
    }
}

/// The column and the first bin of each of the block's features that is flagged in `sampled`. It is `None` if over three
/// quarters are, because summing all the adjacent columns is then quicker.
fn sampled_columns(block: &BlockLayout, sampled: &[bool]) -> Option<Vec<(u32, u32)>> {
    let columns = (0..).zip(block.starts.iter().copied()).zip(&block.features);
    let columns = Vec::from_iter(columns.filter(|(_, feature)| sampled[**feature]).map(|(column, _)| column));
    (4 * columns.len() <= 3 * block.features.len()).then_some(columns)
}

/// The bin indices of one chunk of rows.
enum Chunk<'a> {
    /// Every row of this block.
    Dense(DenseBlock<'a>),
    /// The listed rows of this block.
    Sparse(SparseBlock<'a>, &'a [u16]),
}

/// The state of a running task.
struct Accumulator<'a, L> {
    simd: Simd,
    input: &'a TaskInput<'a>,
    block: &'a BlockLayout,
    /// The column and the first bin of each feature to sum, or `None` to sum all.
    sampled_columns: Option<Vec<(u32, u32)>>,
    /// The feature bundles in use. It is empty if every feature is summed separately.
    bundles: &'a [FeatureBundle],
    /// Whether to add up all the gradients in bin 0. The first block does that for a root, whose total is not yet
    /// known.
    sums_total: bool,
    /// About how many rows are still to be summed.
    rows_left: usize,
    gradients: &'a mut [Gradient],
    /// The integer gradients of the current chunk, in the first `chunk_len` places.
    quantized: &'a mut [L],
    chunk_len: usize,
    bundle_bins: &'a mut [BundleBins<L>],
    bins: &'a mut [L],
}

impl<L: Lanes> Accumulator<'_, L> {
    /// Accumulates the node's rows of one page. The last few may stay in the `gathered` buffer until the next call.
    fn add_page(&mut self, page: &PartitionedPage, gathered: &mut [PaddedRow]) {
        let TaskInput { layout, block, requests, .. } = *self.input;
        match (page.batch.block(layout, block), requests[0].rows_in(page)) {
            (BinIndices::Dense(block), RowsInPage::All) => self.add_in_place(page, gathered, block),
            (BinIndices::Dense(_), RowsInPage::Copied(rows, _)) if rows.len() >= MIN_ROWS_IN_PLACE => {
                self.add_in_place(page, gathered, as_block(rows, self.block))
            }
            (BinIndices::Dense(block), _) => self.add_by_gathering(page, gathered, block),
            (BinIndices::Sparse(block), RowsInPage::All) => {
                self.add_sparse(page, block, &ALL_ROWS[..page.batch.rows])
            }
            (BinIndices::Sparse(block), RowsInPage::Listed(rows)) => self.add_sparse(page, block, rows),
            (BinIndices::Sparse(_), RowsInPage::Copied(..)) => unreachable!("only a dense block is copied"),
        }
    }

    /// Accumulates a block whose rows all belong to this node. Flushes the gather buffer first.
    fn add_in_place(&mut self, page: &PartitionedPage, gathered: &[PaddedRow], block: DenseBlock<'_>) {
        self.flush(gathered);
        for rows in even_ranges(block.rows() as u64, CHUNK_ROWS as u64) {
            let rows = rows.start as usize..rows.end as usize;
            self.extend_chunk(page, rows.clone(), None);
            self.sum_chunk(Chunk::Dense(block.slice(rows)));
        }
    }

    /// Copies the node's rows of a block into the gather buffer, and sums that whenever it is full.
    fn add_by_gathering(
        &mut self,
        page: &PartitionedPage,
        gathered: &mut [PaddedRow],
        block: DenseBlock<'_>,
    ) {
        let count = self.input.requests[0].row_count(page);
        let mut done = 0;
        while done < count {
            let range = done..count.min(done + CHUNK_ROWS - self.chunk_len);
            done = range.end;
            let out = &mut gathered[self.chunk_len..][..range.len()];
            self.extend_chunk(page, range, Some((block, out)));
            if self.chunk_len == CHUNK_ROWS {
                self.flush(gathered);
            }
        }
    }

    fn add_sparse(&mut self, page: &PartitionedPage, block: SparseBlock<'_>, rows: &[u16]) {
        for (start, rows) in (0..).step_by(CHUNK_ROWS).zip(rows.chunks(CHUNK_ROWS)) {
            self.extend_chunk(page, start..start + rows.len(), None);
            self.sum_chunk(Chunk::Sparse(block, rows));
        }
    }

    /// Appends the integer gradients of a `range` of the node's rows in `page` to the current chunk.
    ///
    /// If `gather` is given, the rows' bin indices are also copied from its block to its buffer.
    fn extend_chunk(
        &mut self,
        page: &PartitionedPage,
        range: Range<usize>,
        mut gather: Option<(DenseBlock<'_>, &mut [PaddedRow])>,
    ) {
        let simd = self.simd;
        let count = range.len();
        let lanes = self.input.requests.iter().zip(self.gradients.chunks_mut(CHUNK_ROWS));
        let lanes = lanes.map(|(request, buffer)| {
            let all = request.gradients(page);
            let range = range.clone();
            let buffer = &mut buffer[..count];
            // All the lanes have the same rows, so only the first gathers the bin indices.
            let gradients = match (request.rows_in(page), gather.take()) {
                (RowsInPage::All, _) => &all[range],
                (RowsInPage::Copied(rows, gradients), gather) => {
                    if let Some((_, out)) = gather {
                        out.copy_from_slice(&rows[range.clone()]);
                    }
                    &gradients[range]
                }
                // Gathering both in one pass lets the cache misses for bin indices and for gradients overlap.
                (RowsInPage::Listed(rows), Some((block, out))) => {
                    kernel::gather(simd, block, all, &rows[range], out, buffer);
                    buffer
                }
                (RowsInPage::Listed(rows), None) => {
                    for (gradient, &row) in buffer.iter_mut().zip(&rows[range]) {
                        *gradient = all[usize::from(row)];
                    }
                    buffer
                }
            };
            (gradients, request.scale)
        });
        L::quantize(simd, lanes, &mut self.quantized[self.chunk_len..][..count]);
        self.chunk_len += count;
    }

    /// Sums the rows that wait in the gather buffer, if there are any.
    fn flush(&mut self, gathered: &[PaddedRow]) {
        if self.chunk_len > 0 {
            self.sum_chunk(Chunk::Dense(as_block(&gathered[..self.chunk_len], self.block)));
        }
    }

    /// Adds the gradients of the current chunk to the bins that `chunk` names, and starts a new chunk.
    fn sum_chunk(&mut self, chunk: Chunk<'_>) {
        let simd = self.simd;
        let bins = &mut *self.bins;
        let gradients = &self.quantized[..std::mem::take(&mut self.chunk_len)];
        self.rows_left = self.rows_left.saturating_sub(gradients.len());
        let prefetch = if self.rows_left == 0 { self.input.prefetch } else { NextBins::at(bins) };
        match (chunk, &self.sampled_columns) {
            (Chunk::Dense(block), Some(columns)) => {
                accumulate_columns(simd, block, columns, gradients, bins, prefetch)
            }
            (Chunk::Dense(block), None) => {
                let first_unbundled = self.bundles.last().map_or(0, |bundle| bundle.columns().end);
                if first_unbundled > 0 {
                    accumulate_bundles(
                        simd,
                        block,
                        self.bundles,
                        gradients,
                        self.bundle_bins,
                        NextBins::at(bins),
                    );
                }
                accumulate(simd, block, first_unbundled, &self.block.starts, gradients, bins, prefetch)
            }
            (Chunk::Sparse(block, rows), _) => accumulate_sparse(simd, block, rows, gradients, bins),
        }
        if self.sums_total {
            bins[0] = bins[0] + kernel::total(gradients);
        }
    }

    /// Sums the last rows, and spreads the bins of each bundle to the bins of its features.
    fn finish(mut self, gathered: &[PaddedRow]) {
        self.flush(gathered);
        for (bundle, sums) in self.bundles.iter().zip(self.bundle_bins) {
            bundle.unbundle(sums, &self.block.starts, self.bins);
        }
    }
}

/// Views copied rows as a block.
fn as_block<'a>(rows: &'a [PaddedRow], layout: &BlockLayout) -> DenseBlock<'a> {
    DenseBlock::new(rows.as_flattened(), MAX_STRIDE, layout.width.unwrap_or(Width::One))
}
