//! Bins a table into pages.
//!
//! The table is read in segments of rows. Each worker fills and stores one *part* of one segment, which is a block or
//! the targets. The pipeline's sink receives the parts in order, and joins them into pages.

use std::ops::Range;

use arrow_buffer::Buffer;
use arrowwood_kernels::binning;
use arrowwood_kernels::block::{BlockWriter, Width};
use arrowwood_spill::{Blob, Reservation, Tier};

use super::digest::{Digests, FeatureHasher, hash_targets};
use super::layout::SPARSE_WORD_BYTES;
use super::memory::{ENTRY_BYTES, USUAL_ENTRIES, build_footprint};
use super::tiles::TiledBlock;
use super::{BlockLayout, Layout, Page, PageSet, SetKind};
use crate::Result;
use crate::base::runs::{counting_sort, even_ranges};
use crate::base::targets::TargetLayout;
use crate::ingest::TableView;
use crate::runtime::Context;
use crate::runtime::pipeline::Pipeline;
use crate::stages::sketch::{BinKind, FeatureCuts};

/// Values are binned this many at a time, in a buffer on the stack.
const CHUNK: usize = 1024;

/// Says which columns of a table are its targets.
#[derive(Clone, Debug)]
pub(crate) struct TargetColumns {
    /// The positions of the targets among the table's columns, in the order of `layout`.
    pub columns: Vec<usize>,
    pub layout: TargetLayout,
    /// If the label is categorical, the class number for each id in its dictionary.
    pub classes: Option<Vec<f32>>,
}

/// How the rows of a table view are spread over the table's segments.
#[derive(Debug, Default)]
pub(crate) struct SegmentRows {
    /// The number of the view's rows in each segment.
    pub rows: Vec<usize>,
    /// The number of each segment's first row, among the view's rows on all the workers.
    pub starts: Vec<u64>,
}

/// The job of binning one table view.
#[derive(Clone, Copy)]
pub(crate) struct PageBuilder<'a> {
    pub context: &'a Context,
    pub view: TableView<'a>,
    pub segment_rows: &'a SegmentRows,
    pub features: &'a [FeatureCuts],
    pub targets: &'a TargetColumns,
    pub kind: SetKind,
    pub sparse_threshold: f64,
    /// The most rows in a page.
    pub page_rows: usize,
    /// Whether to free each segment of the raw table once it is binned. No view can read it after that.
    pub releases_table: bool,
}

/// One part of one segment, before it is stored.
struct FilledPart {
    /// The part's bytes for each page of the segment.
    pages: Vec<Buffer>,
    /// The part's term of each row's hash.
    hashes: Vec<u64>,
    _memory: Option<Reservation>,
}

/// One part of one segment, on its way to the sink.
struct StoredPart {
    segment: usize,
    is_targets: bool,
    /// A blob for each page of the segment.
    blobs: Vec<Blob>,
    hashes: Vec<u64>,
}

impl PageBuilder<'_> {
    /// Bins every row of the view.
    pub fn build(&self) -> Result<PageSet> {
        let layout = Layout::new(self.features, self.kind, self.sparse_threshold);
        let parts = layout.blocks.len() + 1;
        let tasks = (0..self.view.segment_count() * parts).map(|task| Ok((task / parts, task % parts)));
        let fill = |(segment, part)| self.fill_and_store(&layout, segment, part);

        let mut pages = Vec::new();
        let mut digests = Digests::default();
        // These two hold what has arrived of the current segment. Its targets arrive last.
        let mut blocks = Vec::new();
        let mut hashes: Vec<u64> = Vec::new();
        let join = |part: StoredPart| {
            let first_row = self.segment_rows.starts[part.segment];
            hashes.resize(self.rows_in(part.segment), 0);
            for (hash, term) in hashes.iter_mut().zip(part.hashes) {
                *hash = hash.wrapping_add(term);
            }
            if !part.is_targets {
                blocks.push(part.blobs.into_iter());
                return Ok(());
            }
            for (range, targets) in self.page_ranges(part.segment).zip(part.blobs) {
                pages.push(Page {
                    rows: range.len(),
                    first_row: first_row + range.start as u64,
                    blocks: blocks.iter_mut().filter_map(Iterator::next).collect(),
                    targets,
                    target_layout: self.targets.layout,
                });
            }
            digests.add_rows(first_row, &hashes);
            blocks.clear();
            hashes.clear();
            if self.releases_table {
                self.view.table.release(part.segment);
            }
            Ok(())
        };

        let sizes = self.view.table.sizes;
        let footprint = build_footprint(
            sizes,
            layout.row_bytes(),
            layout.has_sparse_blocks(),
            self.targets.columns.len(),
        );
        Pipeline::new(self.context, "binning", footprint)?.run(tasks, fill, join)?;
        let digest = self.context.communicator().allreduce_count(digests.unordered)?;
        let ordered_digest = self.context.communicator().allreduce_count(digests.ordered)?;
        Ok(PageSet { layout, pages, digest, ordered_digest })
    }

    /// Makes one part of a segment. The parts are numbered as the blocks are, and the targets follow them.
    fn fill_and_store(&self, layout: &Layout, segment: usize, part: usize) -> Result<StoredPart> {
        let filled = match layout.blocks.get(part) {
            Some(block @ BlockLayout { width: Some(width), .. }) => {
                self.fill_dense(segment, layout, block, *width)?
            }
            Some(block) => self.fill_sparse(segment, layout, block)?,
            None => self.fill_targets(segment)?,
        };
        let blobs = filled.pages.iter().map(|bytes| self.context.store.put(Tier::Page, bytes, 1));
        let blobs = blobs.collect::<Result<_, _>>()?;
        Ok(StoredPart { segment, is_targets: part == layout.blocks.len(), blobs, hashes: filled.hashes })
    }

    fn rows_in(&self, segment: usize) -> usize {
        self.segment_rows.rows[segment]
    }

    /// Divides a segment's rows evenly among the fewest pages that hold them.
    fn page_ranges(&self, segment: usize) -> impl Iterator<Item = Range<usize>> {
        even_ranges(self.rows_in(segment) as u64, self.page_rows as u64)
            .map(|range| range.start as usize..range.end as usize)
    }

    /// Writes the bin index of each value of `feature` to `bins`. An unknown category counts as `missing`.
    fn find_bins(&self, feature: usize, missing: u32, values: &[f32], bins: &mut [u32]) {
        match &self.features[feature].kind {
            BinKind::Numeric { cuts } => binning::search(self.context.simd, cuts, missing, values, bins),
            BinKind::Categorical { ranks, .. } => {
                for (bin, &id) in bins.iter_mut().zip(values) {
                    let rank = ranks.get(id as u32 as usize).copied().flatten().filter(|_| !id.is_nan());
                    *bin = rank.unwrap_or(missing);
                }
            }
        }
    }

    fn fill_dense(
        &self,
        segment: usize,
        layout: &Layout,
        block: &BlockLayout,
        width: Width,
    ) -> Result<FilledPart> {
        let rows = self.rows_in(segment);
        let stride = block.row_bytes;
        let mut tiles = TiledBlock::new(rows, stride, width);
        // Bundling has reordered the block's features, but the table is read in the order of its columns.
        let mut features = block.features.clone();
        features.sort_unstable();
        self.view.scan(self.context, segment, &features, |slice| {
            let feature = features[slice.column];
            let location = layout.locations[feature];
            let mut bins = [0; CHUNK];
            for (first, values) in (slice.offset..).step_by(CHUNK).zip(slice.values.chunks(CHUNK)) {
                let bins = &mut bins[..values.len()];
                self.find_bins(feature, location.missing, values, bins);
                tiles.write(location.column, first, bins);
            }
            Ok(())
        })?;
        let hashers = Vec::from_iter(features.iter().map(|&feature| {
            let location = layout.locations[feature];
            (location.column, FeatureHasher::new(feature, location.missing))
        }));
        let mut hashes = vec![0u64; rows];
        let bytes = Buffer::from(tiles.finish(&hashers, &mut hashes));
        let page = |range: Range<usize>| bytes.slice_with_length(range.start * stride, range.len() * stride);
        Ok(FilledPart { pages: self.page_ranges(segment).map(page).collect(), hashes, _memory: None })
    }

    fn fill_sparse(&self, segment: usize, layout: &Layout, block: &BlockLayout) -> Result<FilledPart> {
        let rows = self.rows_in(segment);
        // The table gives one feature after another, but the block is stored by row. So the entries are collected as
        // `[row, bin]`, and sorted by row afterwards.
        let mut found = Vec::<[u32; 2]>::with_capacity(USUAL_ENTRIES * rows);
        let mut hashes = vec![0u64; rows];
        let mut memory = self.context.store.budget().empty_reservation();
        let mut bins = [0; CHUNK];
        self.view.scan_present(self.context, segment, &block.features, |slice| {
            let feature = block.features[slice.column];
            let missing = layout.locations[feature].missing;
            let first_bin = block.starts[slice.column];
            let hasher = FeatureHasher::new(feature, missing);
            for (first, values) in (0..).step_by(CHUNK).zip(slice.values.chunks(CHUNK)) {
                let bins = &mut bins[..values.len()];
                if found.len() + values.len() > found.capacity() {
                    let more = found.capacity() / 2 + CHUNK;
                    memory.absorb(self.context.store.reserve("the fullest rows", more * ENTRY_BYTES)?);
                    found.reserve_exact(found.capacity() - found.len() + more);
                }
                self.find_bins(feature, missing, values, bins);
                for (index, &bin) in (first..).zip(&*bins).filter(|(_, bin)| **bin != missing) {
                    let row = slice.offset + slice.row(index);
                    hasher.add(&mut hashes[row], bin);
                    found.push([row as u32, first_bin + bin]);
                }
            }
            Ok(())
        })?;
        let (entries, offsets) = counting_sort(rows, found.iter().map(|&[row, entry]| (row as usize, entry)));
        drop(found);
        let page = |range: Range<usize>| {
            let entry_count = (offsets[range.end] - offsets[range.start]) as usize;
            let mut writer = BlockWriter::new(true, range.len(), entry_count * SPARSE_WORD_BYTES);
            for row in range {
                writer.push(bytemuck::cast_slice(&entries[offsets[row] as usize..offsets[row + 1] as usize]));
            }
            writer.finish().into()
        };
        Ok(FilledPart { pages: self.page_ranges(segment).map(page).collect(), hashes, _memory: Some(memory) })
    }

    fn fill_targets(&self, segment: usize) -> Result<FilledPart> {
        let columns = self.targets.columns.len();
        // The targets are hashed row by row, and stored column by column.
        let mut by_row = vec![0f32; self.rows_in(segment) * columns];
        self.view.scan(self.context, segment, &self.targets.columns, |slice| {
            let classes = self.targets.classes.as_ref().filter(|_| slice.column == 0);
            for (row, &value) in by_row[slice.offset * columns..].chunks_exact_mut(columns).zip(slice.values)
            {
                // Adding zero turns -0.0 into 0.0, so that equal rows have equal hashes.
                row[slice.column] = classes.map_or(value + 0.0, |classes| classes[value as usize]);
            }
            Ok(())
        })?;
        let page = |range: Range<usize>| {
            let values = &by_row[range.start * columns..range.end * columns];
            let by_column = (0..columns).flat_map(|column| values[column..].iter().step_by(columns));
            by_column.copied().collect::<Vec<f32>>().into()
        };
        let hashes = by_row.chunks_exact(columns).map(hash_targets).collect();
        Ok(FilledPart { pages: self.page_ranges(segment).map(page).collect(), hashes, _memory: None })
    }
}
