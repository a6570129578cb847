//! The CPU backend's share of the memory budget.

use arrowwood_kernels::sum::ExactSum;

use super::margins::updater_bytes;
use crate::Result;
use crate::loss::metric::Metric;
use crate::runtime::Communicator;
use crate::stages::histogram;
use crate::stages::pages::PageGrouper;
use crate::tree::sampling::{GradientSizes, RowSampler};

/// How the backend divides its memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuPlan {
    /// How a sweep groups the pages.
    pub grouper: PageGrouper,
    /// The number of histograms that the trees may have at once.
    pub histograms: usize,
    /// The most bins in one output of such a histogram.
    pub bins: usize,
    /// The number of further histograms, of roots and with the stored cuts, from which `approx` chooses a round's cuts.
    pub sketches: usize,
    /// The memory for the pages in flight and the threads' buffers.
    pub working_bytes: usize,
    /// The number of gather buffers. A page that has one [copies its nodes' rows](histogram::NodeRows::Copied) into it.
    pub gather_buffers: usize,
    /// The size of each gather buffer.
    pub gather_buffer_bytes: usize,
    /// If each round's trees are grown on a copy of the sampled rows and features, the memory to leave for that copy.
    pub copy_bytes: Option<usize>,
    /// Whether memory is short enough to pack gradients into half their size, where the objective allows it.
    pub pack: bool,
}

impl CpuPlan {
    /// The plan that all workers can follow. They must build the same histograms at once, in one layout.
    pub fn agreed(self, communicator: &Communicator) -> Result<Self> {
        let all_copy = communicator.allreduce_min(self.copy_bytes.is_some().into())? > 0;
        let histograms = communicator.allreduce_min(self.histograms)?;
        let sketches = communicator.allreduce_min(self.sketches)?;
        Ok(Self { histograms, sketches, copy_bytes: self.copy_bytes.filter(|_| all_copy), ..self })
    }

    /// The memory of one thread's buffers.
    pub fn thread_bytes(metrics: &[Metric], outputs: usize, sampler: RowSampler, page_rows: usize) -> usize {
        /// Sorting a page's rows by node takes a 32-bit key and a copy of it.
        const LISTING_BYTES_PER_ROW: usize = 8;
        /// Sampling takes each row's size in 64 and in 32 bits, and its factor.
        const SAMPLING_BYTES_PER_ROW: usize = 16;

        let lanes = outputs * sampler.parallel;
        let sampling = if sampler.share_used() < 1.0 { SAMPLING_BYTES_PER_ROW * page_rows } else { 0 };
        let magnitudes = 2 * size_of::<ExactSum>() * lanes;
        let gradient_sizes = if sampler.needs_threshold() {
            2 * GradientSizes::max_bytes(RowSampler::SIZES_CAPACITY)
        } else {
            0
        };
        histogram::Scratch::bytes(lanes)
            + LISTING_BYTES_PER_ROW * page_rows
            + updater_bytes(metrics, outputs, page_rows)
            + sampling
            + magnitudes
            + gradient_sizes
    }
}
