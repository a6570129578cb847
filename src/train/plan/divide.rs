//! Divides the memory that is free when boosting starts. Whatever is not handed out here keeps pages in memory.

use arrowwood_spill::Lookahead;

use super::MemoryEstimate;
use super::boosting::MIN_HISTOGRAMS;
use crate::backend::CpuPlan;
use crate::runtime::Allowance;
use crate::stages::pages::PageGrouper;
use crate::stages::partition::memory::{copied_row_state_bytes, gather_buffer_bytes};

// Beyond its minimum, each use gets at most the spare memory over its divisor.
pub(super) const HISTOGRAMS_DIVISOR: usize = 2;
const PAGE_GROUP_DIVISOR: usize = 4;
const SKETCH_HISTOGRAMS_DIVISOR: usize = 8;
const GATHER_BUFFERS_DIVISOR: usize = 16;
/// Prefetched page groups are held in memory only if they take at most what is left for pages over this divisor.
const PREFETCH_DIVISOR: usize = 4;
/// At most this many quarters of the free memory are set aside for the trees.
pub(super) const QUARTERS_FOR_TREES: usize = 3;

/// A sample may come out this many times its expected size.
const SAMPLE_MARGIN: f64 = 1.1;
/// A round's copy also gets the budget over this divisor, since the store allocates its memory in large pieces.
const COPY_SLACK_DIVISOR: usize = 32;
/// A copy that fits in memory repays its cost if it has at most this share of the bytes.
const MAX_COPIED_SHARE: f64 = 0.5;
/// The levels that a tree is assumed to have if its depth is not limited.
const ASSUMED_LEVELS: f64 = 8.0;

impl MemoryEstimate {
    /// Divides `free` bytes for the CPU backend.
    pub fn cpu_plan(&self, allowance: Allowance, free: usize) -> CpuPlan {
        let threads_bytes = self.all_threads_bytes(allowance);
        let page_bytes = self.in_flight_page_bytes(allowance);
        let minimum = threads_bytes + page_bytes + self.min_histogram_bytes();
        let spare = self.spare_after_trees(allowance, free.saturating_sub(minimum));

        let page_rows = self.page_rows(allowance);
        let group_rows = allowance.threads * self.group_rows_per_thread(allowance);
        let full_group_bytes =
            group_rows.min(self.rows()).div_ceil(page_rows) * page_rows * self.in_flight_row_bytes();
        let more_pages_bytes = full_group_bytes.min(spare / PAGE_GROUP_DIVISOR);
        let group_bytes = page_bytes + more_pages_bytes;

        let more_histograms = spare / HISTOGRAMS_DIVISOR / self.node_histogram_bytes();
        let histograms = self.max_histograms().clamp(MIN_HISTOGRAMS, MIN_HISTOGRAMS + more_histograms);
        let sketches = match self.sketch_histogram_bytes() {
            0 => 0,
            bytes => self.round().trees().min(1 + spare / SKETCH_HISTOGRAMS_DIVISOR / bytes),
        };
        let buffer_bytes = gather_buffer_bytes(page_rows, self.round());
        let gather_buffers = self
            .wanted_gather_buffers(allowance, group_rows.div_ceil(page_rows))
            .min(spare / GATHER_BUFFERS_DIVISOR / buffer_bytes);

        let for_pages = spare.saturating_sub(
            more_pages_bytes
                + gather_buffers * buffer_bytes
                + histograms * self.node_histogram_bytes()
                + sketches * self.sketch_histogram_bytes(),
        );
        let copy_bytes = self.round_copy_bytes(allowance, for_pages);
        let sweeps_read_disk = self.stored_bytes() > for_pages as u64 && copy_bytes.is_none();
        let depth = self.params.prefetch_batches;
        let prefetched_bytes = depth * group_bytes;
        let hold = sweeps_read_disk && prefetched_bytes <= for_pages / PREFETCH_DIVISOR;
        CpuPlan {
            grouper: PageGrouper {
                rows: group_rows,
                max_bytes: group_bytes,
                prefetch: Lookahead { depth, hold },
            },
            histograms,
            bins: self.tree_bins(),
            sketches,
            working_bytes: threads_bytes + group_bytes + if hold { prefetched_bytes } else { 0 },
            gather_buffers,
            gather_buffer_bytes: buffer_bytes,
            copy_bytes,
            pack: sweeps_read_disk && self.params.subsample == 1.0 && self.params.num_parallel_tree == 1,
        }
    }

    /// Divides `free` bytes of the host's memory for the CUDA backend.
    #[cfg(feature = "cuda")]
    pub fn cuda_plan(&self, allowance: Allowance, free: usize) -> crate::backend::CudaPlan {
        let page_bytes = self.in_flight_page_bytes(allowance);
        let working_bytes = self.all_threads_bytes(allowance) + allowance.threads * page_bytes;
        // The backend gets at least the two pages that it stages for the device.
        let staging_bytes = 2 * page_bytes;
        let spare = self.spare_after_trees(allowance, free.saturating_sub(working_bytes + staging_bytes));
        crate::backend::CudaPlan {
            cache: crate::backend::CacheSettings::new(&self.params),
            histograms: self.max_histograms(),
            nodes: (2 * self.round().trees()).saturating_mul(self.max_growing_leaves()),
            rebins: self.binning.needs_rebinning(),
            working_bytes,
            spare_bytes: spare + staging_bytes,
        }
    }

    /// What is left of `free` bytes after the pages' handles and the trees.
    ///
    /// Only pages can make way later for trees that outgrow their share. So that share is for the largest possible
    /// trees, as far as the memory allows.
    fn spare_after_trees(&self, allowance: Allowance, free: usize) -> usize {
        let spare = free.saturating_sub(self.handle_bytes(allowance));
        let for_trees = self.max_tree_bytes(allowance).min(spare / 4 * QUARTERS_FOR_TREES);
        spare.saturating_sub(for_trees.max(self.likely_tree_bytes(allowance)))
    }

    /// One gather buffer for each page in flight, or none where copying rows does not pay.
    fn wanted_gather_buffers(&self, allowance: Allowance, pages_per_group: usize) -> usize {
        let is_narrow =
            self.layout.blocks == 1 && !self.layout.has_sparse_blocks && self.round().leaf_width == 1;
        if !is_narrow || self.stays_in_cache(allowance) {
            return 0;
        }
        // If nothing is spilled, one page group is partitioned while the last is summed.
        let overlaps = allowance.threads > 1 && self.stored_bytes() <= allowance.available as u64;
        if overlaps { 2 * pages_per_group } else { pages_per_group }
    }

    /// The part of `for_pages` to keep for a copy of the rows and features that each round uses, or `None` if the
    /// trees should grow on the stored pages.
    fn round_copy_bytes(&self, allowance: Allowance, for_pages: usize) -> Option<usize> {
        let share = self.share_used();
        let pages_spill = self.stored_bytes() > for_pages as u64;
        let row_bytes = self.layout.bin_index_bytes + copied_row_state_bytes(self.round());
        let bytes = (self.rows() as f64 * share * SAMPLE_MARGIN) as usize * row_bytes
            + allowance.limit / COPY_SLACK_DIVISOR;
        let pays = if bytes <= for_pages {
            share <= MAX_COPIED_SHARE || (share < 1.0 && pages_spill)
        } else {
            // A copy that spills costs one full sweep, and is then written once and read for each level.
            let levels =
                if self.params.max_depth == 0 { ASSUMED_LEVELS } else { self.params.max_depth as f64 };
            pages_spill && 1.0 + share * (levels + 1.0) < levels
        };
        (pays || self.binning.needs_rebinning()).then_some(bytes.min(for_pages))
    }
}
