//! The backend that trains on an NVIDIA GPU.
//!
//! The host queues all the kernels and copies of one tree level, and waits only for that level's splits. Rows do
//! not remember their node between sweeps, so the sweeps within a round only read the pages.
//!
//! Start with `backend.rs`, which implements `Backend` with the passes in `sweeps.rs`. `setup.rs` divides the
//! memory budgets, and `cache` moves pages to and from the device.

mod backend;
mod buckets;
mod cache;
mod histograms;
mod host;
mod layout;
mod rows;
mod setup;
mod splits;
mod sweeps;
mod tables;
mod trees;

use std::sync::Arc;
use std::time::Instant;

use arrowwood_kernels::cuda::{Arguments, Event, Ptr, Stream};
use arrowwood_spill::Reservation;

use self::cache::Cache;
pub(crate) use self::cache::Settings as CacheSettings;
use self::histograms::{Histogram, HistogramBuilder};
use self::layout::DeviceLayout;
use self::rows::RowKernels;
use self::splits::SplitSearch;
use self::tables::LaunchTables;
use super::Learner;
use super::fused::Prefetch;
use crate::Result;
use crate::runtime::gpu::{Allocation, Gpu};
use crate::stages::pages::Layout;
use crate::tree::backend::{RowSetId, Timings};

/// The number of threads in a warp, which is also the number of banks of shared memory.
const WARP: usize = 32;

/// What the backend needs to know to divide the device's memory and the host's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CudaPlan {
    pub cache: CacheSettings,
    /// The largest number of histograms that one level can use.
    pub histograms: usize,
    /// The largest number of nodes in one round's trees.
    pub nodes: usize,
    /// Whether each round chooses its cuts anew, from among the stored cuts.
    pub rebins: bool,
    /// Host memory for the threads' buffers.
    pub working_bytes: usize,
    /// Host memory for the staging buffers, the splits and pinned pages.
    pub spare_bytes: usize,
}

/// A GPU and the stream that all the kernels run on.
#[derive(Clone)]
struct ComputeQueue {
    gpu: Arc<Gpu>,
    stream: Stream,
}

impl ComputeQueue {
    fn launch(&self, items: usize, layers: usize, arguments: impl Arguments) -> Result<()> {
        self.gpu.launch(self.stream, items, layers, arguments)
    }

    fn write<T: bytemuck::NoUninit>(&self, to: Ptr, values: &[T]) -> Result<()> {
        Ok(self.gpu.device.write(self.stream, to, bytemuck::cast_slice(values))?)
    }
}

/// The CUDA implementation of `Backend`.
pub(crate) struct Cuda<'a> {
    learner: Learner<'a>,
    queue: ComputeQueue,
    plan: CudaPlan,
    sets: Vec<RowSet>,
    /// The first cache holds the sets that the backend was built with. Each set attached later adds a cache.
    caches: Vec<Cache<'a>>,
    /// The next round's gradient sums and root histograms, if the last sweep computed them ahead.
    prefetch: Option<Prefetch<Histogram>>,
    tables: LaunchTables,
    row_kernels: RowKernels<'a>,
    histogram_builder: HistogramBuilder,
    split_search: SplitSearch<'a>,
    /// The event after the last queued sweep.
    sweep_ended: Event,
    /// The start of the sweeps whose time is not yet in `timings`.
    sweep_started: Option<Instant>,
    timings: Timings,
    _memory: (Allocation, Reservation),
}

/// A row set's layout, and where to find its pages.
struct RowSet {
    layout: DeviceLayout,
    /// The index of the set's cache in `Cuda::caches`.
    cache: usize,
    /// The set's index among the sets of that cache.
    number: usize,
    is_training: bool,
    /// Device memory that the kernels may use while they work on one page.
    scratch: Ptr,
    /// The allocation behind `scratch`, for a set that was attached later. The first sets share one.
    _scratch_memory: Option<Allocation>,
}

impl Cuda<'_> {
    /// The layout of the training sets, which is also that of the histograms.
    fn training_layout(&self) -> &Layout {
        &self.sets[RowSetId::TRAINING.0].layout.host
    }
}
