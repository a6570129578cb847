//! Launches the kernels that partition rows among nodes and sum their histograms.

use std::sync::{Arc, Mutex};

use arrowwood_kernels::cuda::arguments::{
    Accumulate, AccumulateSparse, ClearHistograms, Column, CountRows, ListRows, Lists, MAX_TARGETS, Page,
    STAGED_BYTES, Strip, Target, Trees,
};
use arrowwood_kernels::cuda::{Grid, Properties, Ptr};
use arrowwood_kernels::histogram::{GradientSum, Scale};

use super::layout::DeviceLayout;
use super::tables::LaunchTables;
use super::trees::{add_features, add_trees};
use super::{ComputeQueue, WARP};
use crate::Result;
use crate::base::error::internal;
use crate::base::locks::lock;
use crate::base::round_shape::RoundShape;
use crate::base::runs::even_ranges;
use crate::runtime::gpu::Allocation;
use crate::stages::node::NodeId;
use crate::stages::partition::RoutingTable;
use crate::stages::sketch::FeatureCuts;
use crate::tree::backend::RoundPlan;

/// The bins of one node, output after output. Dropping a histogram returns its memory to the pool.
pub(crate) struct Histogram {
    pub(super) bins: Ptr<GradientSum>,
    pool: Arc<Mutex<Vec<Ptr<GradientSum>>>>,
}

impl Drop for Histogram {
    fn drop(&mut self) {
        lock(&self.pool).push(self.bins);
    }
}

/// How the dense columns are divided into strips. A strip is a range of adjacent columns whose bins a block of
/// threads sums together in shared memory, so the division depends on the GPU and the layout.
pub(super) struct StripPlan {
    strips: Vec<Strip>,
    columns: Vec<Column>,
    /// The launch grid of the `accumulate` kernel, with one block for each multiprocessor.
    grid: Grid,
    /// The 32-bit words of shared memory that the largest strip's bins take.
    words: usize,
}

impl StripPlan {
    pub fn new(card: &Properties, layout: &DeviceLayout, features: &[FeatureCuts]) -> Self {
        let threads = card.block_threads.min(1024);
        let staged = threads / WARP * STAGED_BYTES;
        let mut strips = Vec::new();
        let mut columns = Vec::new();
        for (block, &before) in layout.host.blocks.iter().zip(&layout.starts) {
            let width = block.row_bytes / block.features.len();
            let bins_of = |&feature: &usize| features[feature].total_bins();
            let max_bins_of = |features: &[usize]| features.iter().map(bins_of).fold(1, usize::max);
            let columns_that_fit = |features| {
                ((card.shared_bytes - staged) / (max_bins_of(features) * size_of::<GradientSum>())).min(WARP)
            };
            let widest = columns_that_fit(&block.features).max(1);
            for range in even_ranges(block.features.len() as u64, widest as u64) {
                let range = range.start as usize..range.end as usize;
                strips.push(Strip {
                    before: before as u32,
                    byte: (range.start * width) as u32,
                    stride: block.row_bytes as u32,
                    width: width as u32,
                    first_column: columns.len() as u32,
                    columns: range.len() as u32,
                    max_bins: max_bins_of(&block.features[range.clone()]) as u32,
                    slots: columns_that_fit(&block.features[range.clone()]) as u32,
                });
                let column = |index: usize| Column {
                    feature: block.features[index] as u32,
                    first_bin: block.bins.start as u32 + block.starts[index],
                };
                columns.extend(range.map(column));
            }
        }
        let words =
            strips.iter().map(|strip| 4 * strip.max_bins as usize * strip.slots as usize).fold(0, usize::max);
        Self {
            strips,
            columns,
            grid: Grid { blocks: card.processors, layers: 1, threads, shared_bytes: staged + 4 * words },
            words,
        }
    }

    /// The largest number of blocks in a launch of `count_rows` or `list_rows`.
    fn listing_blocks(&self) -> usize {
        4 * self.grid.blocks
    }

    /// The sizes of the buffers that [`HistogramBuilder::new`] takes: the histograms, the strips, the columns, and
    /// the totals, starts and offsets of the row lists.
    pub fn buffers(&self, histogram_bytes: usize, capacity: usize) -> [usize; 6] {
        let targets = 4 * (capacity.min(MAX_TARGETS) + 1);
        let (strips, columns) = (size_of_val(&self.strips[..]), size_of_val(&self.columns[..]));
        [capacity * histogram_bytes, strips, columns, targets, targets, self.listing_blocks() * targets]
    }
}

/// The launcher of the histogram kernels, with the pool of histograms.
pub(super) struct HistogramBuilder {
    queue: ComputeQueue,
    shape: RoundShape,
    bins: usize,
    /// The number of histograms in the pool.
    pub capacity: usize,
    pool: Arc<Mutex<Vec<Ptr<GradientSum>>>>,
    plan: StripPlan,
    strips: Ptr<Strip>,
    columns: Ptr<Column>,
    lists: Lists,
}

/// The histograms that one sweep builds, with the launch tables that describe their nodes.
pub(super) struct HistogramBatch {
    pub histograms: Vec<Histogram>,
    targets: Ptr<Target>,
    scales: Ptr<Scale>,
    trees: Trees,
    /// Whether the rows are first sorted into a list for each node.
    lists_rows: bool,
    /// Whether the nodes are roots.
    roots: bool,
}

impl HistogramBuilder {
    /// The bytes of scratch that a row needs. For each tree, they hold its place in a list (4) and its node (2).
    pub fn scratch_per_row(shape: RoundShape) -> usize {
        6 * shape.trees()
    }

    pub fn new(
        queue: &ComputeQueue,
        memory: &mut Allocation,
        plan: StripPlan,
        shape: RoundShape,
        bins: usize,
        capacity: usize,
    ) -> Result<Self> {
        let buffers = plan.buffers(shape.leaf_width * bins * size_of::<GradientSum>(), capacity);
        let [all, strips, columns, totals, starts, offsets] = buffers.map(|bytes| memory.take::<u8>(bytes));
        queue.write(strips, &plan.strips)?;
        queue.write(columns, &plan.columns)?;
        let pool =
            (0..capacity).rev().map(|index| all.cast().offset(index * shape.leaf_width * bins)).collect();
        let (totals, starts, offsets) = (totals.cast(), starts.cast(), offsets.cast());
        Ok(Self {
            queue: queue.clone(),
            shape,
            bins,
            capacity,
            pool: Arc::new(Mutex::new(pool)),
            plan,
            strips: strips.cast(),
            columns: columns.cast(),
            lists: Lists { targets: Ptr::NULL, totals, offsets, starts, rows: Ptr::NULL, first: 0, count: 0 },
        })
    }

    /// Takes a histogram for each of `nodes`, and adds the kernels' inputs to the launch tables. Either all the
    /// nodes are roots, or none is.
    pub fn prepare(
        &self,
        tables: &mut LaunchTables,
        layout: &DeviceLayout,
        trees: &[RoutingTable],
        plan: &RoundPlan,
        nodes: &[NodeId],
    ) -> Result<HistogramBatch> {
        let take = |_| {
            let bins = lock(&self.pool).pop().ok_or_else(|| internal("the histograms ran out"))?;
            Ok(Histogram { bins, pool: self.pool.clone() })
        };
        let histograms = nodes.iter().map(take).collect::<Result<Vec<_>>>()?;
        let features =
            plan.features.iter().map(|set| add_features(tables, set)).collect::<Result<Vec<_>>>()?;
        let target = |(&NodeId { tree, node }, histogram): (&NodeId, &Histogram)| Target {
            histogram: histogram.bins,
            features: features[tree],
            tree: tree as u32,
            is_root: (node == 0).into(),
        };
        let targets = tables.add(&nodes.iter().zip(&histograms).map(target).collect::<Vec<_>>())?;
        // Without lists, a row walks down its tree once for each node, strip and output. With them it walks each
        // tree once.
        let walks = nodes.len() * self.plan.strips.len() * self.shape.leaf_width;
        let roots = nodes.iter().all(|id| id.node == 0);
        Ok(HistogramBatch {
            histograms,
            targets,
            scales: tables.add(&plan.scales)?,
            trees: add_trees(tables, layout, trees, nodes)?,
            lists_rows: !roots && walks > trees.len(),
            roots,
        })
    }

    /// Zeroes the batch's histograms. Call this after the launch tables are sent, and before [`Self::add`].
    pub fn clear(&self, batch: &HistogramBatch) -> Result<()> {
        let count = batch.histograms.len();
        let bins = self.shape.leaf_width * self.bins;
        self.queue.launch(
            bins,
            count,
            ClearHistograms { targets: batch.targets, count: count as u32, bins: bins as u32 },
        )
    }

    /// Adds the rows of one page to the batch's histograms.
    pub fn add(&self, batch: &HistogramBatch, page: Page, scratch: Ptr) -> Result<()> {
        let device = &self.queue.gpu.device;
        let stream = self.queue.stream;
        let HistogramBatch { trees, targets, scales, .. } = *batch;
        let width = self.shape.leaf_width as u32;
        let bins = self.bins as u32;
        let parallel = self.shape.parallel_trees as u32;
        let has_dense = !self.plan.strips.is_empty();
        if trees.sparse.entries_per_row > 0 {
            let layers = if batch.roots { batch.histograms.len() as u32 } else { trees.count };
            let with_total = (!has_dense).into();
            let arguments =
                AccumulateSparse { page, trees, targets, scales, layers, with_total, width, bins, parallel };
            self.queue.launch(page.pitch as usize, layers as usize, arguments)?;
        }
        if !has_dense {
            return Ok(());
        }
        for first in (0..batch.histograms.len()).step_by(MAX_TARGETS) {
            let count = MAX_TARGETS.min(batch.histograms.len() - first) as u32;
            let first = first as u32;
            let mut lists = Lists { first, count, ..self.lists };
            if batch.lists_rows {
                lists.rows = scratch.cast();
                lists.targets = lists.rows.offset(trees.count as usize * page.pitch as usize).cast();
                let threads = self.plan.grid.threads.min(512);
                let blocks = self.plan.listing_blocks().min((page.rows as usize).div_ceil(threads));
                let grid = Grid { blocks, layers: 1, threads, shared_bytes: 0 };
                device.clear(stream, lists.totals.cast(), 4 * count as usize)?;
                device.launch(stream, grid, &CountRows { page, trees, lists })?;
                device.launch(stream, grid, &ListRows { page, lists, trees: trees.count })?;
            }
            let arguments = Accumulate {
                page,
                trees,
                strips: self.strips,
                columns: self.columns,
                targets,
                scales,
                rows: lists.rows,
                starts: lists.starts,
                first,
                count,
                strip_count: self.plan.strips.len() as u32,
                width,
                bins,
                parallel,
                words: self.plan.words as u32,
            };
            device.launch(stream, self.plan.grid, &arguments)?;
        }
        Ok(())
    }
}
