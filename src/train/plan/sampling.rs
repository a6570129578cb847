//! The memory of sampled boosting's sweeps, which is held beside the backend's.

use arrowwood_spill::Lookahead;

use super::MemoryEstimate;
use crate::runtime::Allowance;
use crate::stages::pages::PageGrouper;
use crate::train::sampled::{MAX_BLOCK_ROUNDS, SweepPlan};

/// The backend is tuned for this many times the first sample's rows, since samples grow.
const EXPECTED_GROWTH: u64 = 2;
/// The open pages of a block's samples take at most the available memory over this divisor, or else their minimum.
const OPEN_PAGES_DIVISOR: usize = 8;
/// The fewest rows of a sample's page, unless stored pages have fewer.
const MIN_SAMPLE_PAGE_ROWS: usize = 1024;
/// Spilled pages are read in groups of this many for each thread, if the memory allows.
const GROUP_PAGES_PER_THREAD: usize = 4;
/// The groups that are read ahead take at most the available memory over this divisor.
const PREFETCH_DIVISOR: usize = 4;

impl MemoryEstimate {
    /// The estimate for a backend whose training sets are samples of about so many `rows` over all the workers.
    pub fn for_samples(&self, allowance: Allowance, rows: u64) -> Self {
        let share = (EXPECTED_GROWTH * rows) as f64 / self.rows_of_all_workers() as f64;
        let mut estimate = self.clone();
        estimate.all_rows = self.rows_of_all_workers() as u64;
        estimate.set_training_rows((self.rows() as f64 * share.min(1.0)).ceil() as u64);
        estimate.targets += self.outputs;
        estimate.max_page_rows = self.sample_page_rows(allowance, allowance.available / OPEN_PAGES_DIVISOR);
        estimate
    }

    /// The size of a sample's row. The vectors of sparse blocks double as they grow.
    fn sample_row_bytes(&self) -> usize {
        let growth = if self.layout.has_sparse_blocks { 2 } else { 1 };
        growth * self.layout.training_row_bytes(self.targets + self.outputs)
    }

    /// The rows of a sample's page, such that the open pages of a block take about so many `bytes`.
    fn sample_page_rows(&self, allowance: Allowance, bytes: usize) -> usize {
        let rows = bytes / (MAX_BLOCK_ROUNDS * self.sample_row_bytes());
        rows.max(MIN_SAMPLE_PAGE_ROWS).min(self.page_rows(allowance))
    }

    /// The size of one stored page with two sets of margins.
    fn swept_page_bytes(&self, allowance: Allowance) -> usize {
        self.layout.loaded_page_bytes(
            self.largest_page_rows(allowance),
            self.largest_page,
            self.targets + 2 * self.outputs,
        )
    }

    /// The memory in which the sweeps run, if nothing is held ahead of its turn. It is 0 unless the job samples.
    pub(super) fn min_sweep_bytes(&self, allowance: Allowance) -> usize {
        if !self.params.samples() {
            return 0;
        }
        let rows = self.largest_page_rows(allowance);
        let per_thread = self.swept_page_bytes(allowance)
            + rows * SweepPlan::thread_row_bytes(self.outputs, MAX_BLOCK_ROUNDS)
            + self.whole_page_loss_bytes(rows);
        let open_rows = self.sample_page_rows(allowance, allowance.available / OPEN_PAGES_DIVISOR);
        allowance.threads * per_thread + MAX_BLOCK_ROUNDS * open_rows * self.sample_row_bytes()
    }

    /// Divides the sweeps' memory. `samples` is the estimate [for the backend](Self::for_samples).
    pub fn sweep_plan(&self, allowance: Allowance, samples: &Self) -> SweepPlan {
        let depth = self.params.prefetch_batches;
        let page_bytes = self.layout.training_row_bytes(self.targets) * self.largest_page_rows(allowance);
        let group_bytes = allowance.threads * GROUP_PAGES_PER_THREAD * page_bytes;
        let minimum = self.min_sweep_bytes(allowance);
        let spare = allowance.available.saturating_sub(self.min_bytes(allowance));

        // The group in use is held too, beside those that are read ahead.
        let held_bytes = (depth + 1) * group_bytes;
        let may_spill = self.stored_bytes() > allowance.available as u64;
        let hold = may_spill && held_bytes <= (allowance.available / PREFETCH_DIVISOR).min(spare / 2);
        SweepPlan {
            grouper: PageGrouper {
                rows: usize::MAX,
                max_bytes: group_bytes,
                prefetch: Lookahead { depth, hold },
            },
            sample_page_rows: samples.page_rows(allowance),
            working_bytes: minimum + if hold { held_bytes } else { 0 },
        }
    }
}
