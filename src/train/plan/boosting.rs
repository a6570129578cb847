//! Adds up what the partition, histogram and evaluate stages need at the same time.

use arrowwood_kernels::partition::SET_BYTES_PER_ROW;
use arrowwood_kernels::sum::ExactSum;

use super::MemoryEstimate;
use crate::backend::CpuPlan;
use crate::loss::objective::Ranker;
use crate::runtime::Allowance;
use crate::stages::histogram::memory::histogram_bytes;
use crate::stages::pages::Layout;
use crate::stages::{partition, sketch};
use crate::tree::sampling::RowSampler;

/// The grower needs a parent's histogram and a child's.
pub(super) const MIN_HISTOGRAMS: usize = 2;
/// With CUDA each thread may copy a page. Two more are staged for the device, and one's worth of splits comes back.
const EXTRA_CUDA_PAGES: usize = 3;
/// An allowance for each row of a page on which an objective or a metric works as a whole. Cox's takes 16 bytes.
const WHOLE_PAGE_ROW_BYTES: usize = 24;
/// Unbiased ranking keeps this many sums for each position in a list.
const SUMS_PER_POSITION: usize = 3;

impl MemoryEstimate {
    /// The least memory in which the trees can be grown.
    pub(super) fn min_boosting_bytes(&self, allowance: Allowance) -> usize {
        let pages = if self.uses_cuda { allowance.threads + EXTRA_CUDA_PAGES } else { 1 };
        let sweep = self.all_threads_bytes(allowance) + pages * self.in_flight_page_bytes(allowance);
        (sweep + self.min_sweep_bytes(allowance) + self.min_histogram_bytes() + self.likely_level_bytes())
            .saturating_add(self.likely_tree_bytes(allowance))
    }

    /// Whether a round is so little work that a second thread would spend its time waiting.
    pub fn has_tiny_rounds(&self) -> bool {
        /// The work below which two threads were no faster than one, counted in values that are summed.
        const TINY_WORK: usize = 500_000;
        /// Each bin of each leaf costs about as much to search as this many values do to sum.
        const WORK_PER_BIN: usize = 2;
        let summing = self.rows().saturating_mul(self.columns);
        let searching = self.tree_bins().saturating_mul(WORK_PER_BIN * self.max_leaves());
        let work = summing.saturating_add(searching).saturating_mul(self.round().lanes());
        work < TINY_WORK && self.largest_group.is_none()
    }

    /// The most rows in a page. A group is never divided, so a large one makes a larger page.
    pub(super) fn largest_page_rows(&self, allowance: Allowance) -> usize {
        self.page_rows(allowance).max(self.largest_group.unwrap_or(0))
    }

    /// The memory for one page in a sweep, with its row state and its row lists.
    pub(super) fn in_flight_page_bytes(&self, allowance: Allowance) -> usize {
        use partition::memory::{list_ends_bytes, row_list_bytes, row_state_bytes};

        let rows = self.largest_page_rows(allowance);
        self.layout.loaded_page_bytes(rows, self.largest_page, self.targets)
            + rows * (row_state_bytes(self.outputs, self.round()) + row_list_bytes(self.round()))
            + list_ends_bytes(self.max_leaves())
    }

    /// The memory for the buffers of all the threads.
    pub(super) fn all_threads_bytes(&self, allowance: Allowance) -> usize {
        let rows = self.largest_page_rows(allowance);
        let sweeping =
            CpuPlan::thread_bytes(&self.metrics, self.outputs, RowSampler::new(&self.params), rows);
        let copying = if self.share_used() < 1.0 || self.binning.needs_rebinning() {
            self.layout.copy_bytes(rows, self.largest_page, partition::memory::gradient_bytes(self.round()))
        } else {
            0
        };
        // Routing a page may copy the bitsets of one level's splits.
        let sets =
            (SET_BYTES_PER_ROW * rows).min(self.categories.bitset.saturating_mul(self.max_growing_leaves()));
        let routing = sets
            + if self.layout.has_sparse_blocks { partition::memory::sparse_routing_bytes(rows) } else { 0 };
        allowance.threads
            * (sweeping + copying + routing + self.whole_page_loss_bytes(rows) + self.categories.per_thread)
    }

    /// The memory in which one thread computes an objective or a metric that works on whole pages, if the job has one.
    pub(super) fn whole_page_loss_bytes(&self, page_rows: usize) -> usize {
        let Some(largest_group) = self.largest_group else { return 0 };
        let positions = Ranker::biased_positions(self.params.rank_options()).min(page_rows);
        largest_group * Ranker::ROW_BYTES
            + page_rows * WHOLE_PAGE_ROW_BYTES
            + positions * SUMS_PER_POSITION * size_of::<ExactSum>()
    }

    /// The most bins in a histogram that trees are grown from.
    pub(super) fn tree_bins(&self) -> usize {
        if self.rounds_narrow_pages() { self.layout.max_copy_bins } else { self.layout.stored_bins }
    }

    /// The memory for one node's histogram, and for the candidate splits of that node and its sibling.
    pub(super) fn node_histogram_bytes(&self) -> usize {
        let blocks = Layout::max_narrowed_blocks(self.layout.blocks);
        histogram_bytes(self.tree_bins(), blocks, self.round().leaf_width) + 2 * self.categories.per_node
    }

    /// The memory for a root's histogram in the stored bins. It is 0 unless each round makes its cuts from those.
    pub(super) fn sketch_histogram_bytes(&self) -> usize {
        if !self.binning.needs_rebinning() {
            return 0;
        }
        histogram_bytes(self.layout.stored_bins, self.layout.blocks, self.round().leaf_width)
    }

    /// The memory for the fewest histograms that will do, and for making a round's cuts.
    pub(super) fn min_histogram_bytes(&self) -> usize {
        let sketch = self.sketch_histogram_bytes();
        let weights = sketch::memory::round_weights_bytes(sketch / self.round().leaf_width);
        MIN_HISTOGRAMS * self.node_histogram_bytes() + sketch + weights
    }

    /// The share of a sweep's bytes that a round's trees use, once rows and features are sampled.
    pub(super) fn share_used(&self) -> f64 {
        let features =
            1.0 - (1.0 - f64::from(self.params.colsample_bytree)).powi(self.round().trees() as i32);
        let bin_indices = self.layout.bin_index_bytes as f64;
        let state = partition::memory::copied_row_state_bytes(self.round()) as f64;
        RowSampler::new(&self.params).share_used() * (features * bin_indices + state) / (bin_indices + state)
    }
}
