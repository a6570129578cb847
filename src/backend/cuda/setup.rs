//! Builds the backend: divides the device's and the host's memory, and gives each row set a page cache.

use std::sync::{Arc, Mutex};

use arrowwood_kernels::cuda::Place;
use arrowwood_kernels::histogram::GradientSum;

use super::cache::{Cache, CacheBudget, PageFormat, Placement, Staging};
use super::histograms::{HistogramBuilder, StripPlan};
use super::host::HostStages;
use super::layout::DeviceLayout;
use super::rows::RowKernels;
use super::splits::{SearchPlan, SplitSearch};
use super::tables::LaunchTables;
use super::{CacheSettings, ComputeQueue, Cuda, CudaPlan, RowSet};
use crate::Result;
use crate::backend::{Learner, fused};
use crate::base::MIB;
use crate::base::locks::lock;
use crate::base::option_names::ON_CPU;
use crate::runtime::gpu::{Allocation, Gpu};
use crate::stages::pages::{Page, PageSet};
use crate::tree::backend::{Backend, RowSetId, RowSetUse, Timings};

/// The largest size of a staging buffer, unless one stored page needs more.
const MAX_STAGING_BYTES: usize = 32 * MIB;
/// An estimate of the launch tables that route rows through one node of a growing tree.
const TREE_NODE_BYTES: usize = 24;
/// An estimate of the launch tables for one node whose split is searched, apart from its outputs and features.
const NODE_TABLE_BYTES: usize = 64;
/// An estimate of the launch tables for each output of such a node.
const OUTPUT_TABLE_BYTES: usize = 64;

/// How the device's budget is divided.
struct BudgetDivision {
    histograms: usize,
    /// Device memory for the kernels' fixed buffers. The pages and the launch tables are not included.
    buffer_bytes: usize,
    placement: Placement,
}

impl CudaPlan {
    /// The size of a staging buffer, unless one stored page needs more.
    fn staging_bytes(&self) -> usize {
        (self.spare_bytes / 32).min(MAX_STAGING_BYTES)
    }
}

impl<'a> Cuda<'a> {
    /// Divides the device's budget, moves the pages to their places, and sets the starting margins.
    pub fn new(learner: Learner<'a>, gpu: &Arc<Gpu>, plan: CudaPlan, mut sets: Vec<PageSet>) -> Result<Self> {
        let Learner { context, split_finder, shape, .. } = learner;
        let layouts =
            sets.iter_mut().map(|set| DeviceLayout::new(context, set)).collect::<Result<Vec<_>>>()?;
        let layout = &layouts[0].host;
        if layout.bins() * shape.leaf_width >= 1 << 31 {
            bail!(
                Usage,
                "there are too many features or bins for a CUDA device; drop some, or use `{ON_CPU}`"
            );
        }
        let formats: Vec<_> = (0..sets.len())
            .map(|number| format_of(&learner, &sets[number], &layouts[number], number == 0))
            .collect();
        let gaps = gaps_in(&sets[0]);
        for set in &mut sets[1..] {
            set.pages = Page::numbered(std::mem::take(&mut set.pages));
        }
        let strips = StripPlan::new(gpu.device.properties(), &layouts[0], split_finder.features);
        let features = SearchPlan::new(gpu, split_finder, layout, shape.leaf_width, plan.rebins);
        let staging_bytes = Cache::staging_bytes(&formats, plan.staging_bytes());

        let histogram_bytes = shape.leaf_width * layout.bins() * size_of::<GradientSum>();
        // Each node needs launch tables and a split result, both on the host and on the device.
        let node_bytes = 2
            * (features.result_bytes()
                + split_finder.features.len()
                + OUTPUT_TABLE_BYTES * shape.leaf_width
                + NODE_TABLE_BYTES);
        let buffer_plan = HostStages::plan(&learner, &sets, plan.spare_bytes / 16);
        let spare = plan.spare_bytes.saturating_sub(2 * staging_bytes + buffer_plan.bytes());
        let divide_with = |device_memory: usize, for_histograms: usize| {
            // The histograms' nodes take at most a quarter of the host's spare memory. Subtraction needs two
            // histograms in any case.
            let histograms = plan
                .histograms
                .min(for_histograms / (histogram_bytes + 4 * node_bytes))
                .min(spare / 4 / node_bytes)
                .max(2);
            let buffers =
                strips.buffers(histogram_bytes, histograms).into_iter().chain(features.buffers(histograms));
            let buffer_bytes = Allocation::size_for(buffers.chain(RowKernels::buffers(&learner)));
            let masks = shape.trees() * split_finder.features.len();
            let tree_bytes = plan
                .nodes
                .saturating_mul(TREE_NODE_BYTES + features.result_bytes())
                .saturating_add(masks)
                .min(device_memory / 64);
            let budget = CacheBudget {
                device_memory,
                device: device_memory.checked_sub(
                    buffer_bytes + LaunchTables::max_bytes(tree_bytes + histograms * node_bytes),
                )?,
                scratch_per_row: scratch_per_row(&learner),
                host: spare.saturating_sub(histograms * node_bytes),
            };
            Some(BudgetDivision {
                histograms,
                buffer_bytes,
                placement: Placement::new(plan.cache, budget, &formats, &gaps)?,
            })
        };
        // A level whose histograms do not fit takes further sweeps. Those are cheap only if no page crosses the bus.
        let divide = |device_memory: usize| {
            let modest = divide_with(device_memory, device_memory / 8)?;
            let generous = || divide_with(device_memory, device_memory / 3);
            Some(modest.placement.streams_training_pages().then(generous).flatten().unwrap_or(modest))
        };
        let BudgetDivision { histograms, buffer_bytes, placement } =
            gpu.require("this job and these cache settings", divide)?;

        let histograms = context.communicator().allreduce_min(histograms)?;

        let reservation = context.store.reserve("boosting", plan.working_bytes + histograms * node_bytes)?;
        let mut memory =
            gpu.allocate(Place::Device, "the histograms", buffer_bytes + placement.scratch_bytes)?;
        let queue = ComputeQueue { gpu: gpu.clone(), stream: gpu.device.new_stream()? };
        let scratch = memory.take(placement.scratch_bytes);
        let histogram_builder =
            HistogramBuilder::new(&queue, &mut memory, strips, shape, layout.bins(), histograms)?;
        let split_search = SplitSearch::new(&queue, &mut memory, split_finder, features, histograms)?;
        let host_stages = HostStages::new(&queue, learner.clone(), buffer_plan, &sets)?;
        let row_kernels = RowKernels::new(&queue, &mut memory, learner.clone(), host_stages)?;
        let pages = formats.into_iter().zip(sets).map(|((format, _), set)| (format, set.pages)).collect();
        let staging = Staging::new(context, gpu, staging_bytes, plan.cache.prefetch_batches)?;
        let cache = Cache::new(context, gpu, queue.stream, placement, Arc::new(Mutex::new(staging)), pages)?;
        let set = |(number, layout)| RowSet {
            layout,
            cache: 0,
            number,
            is_training: number == 0,
            scratch,
            _scratch_memory: None,
        };
        let mut backend = Self {
            learner,
            plan,
            sets: layouts.into_iter().enumerate().map(set).collect(),
            caches: vec![cache],
            prefetch: None,
            tables: LaunchTables::new(&queue, &context.store),
            row_kernels,
            histogram_builder,
            split_search,
            sweep_ended: gpu.device.new_event()?,
            sweep_started: None,
            timings: Timings::default(),
            queue,
            _memory: (memory, reservation),
        };
        for set in 0..backend.sets.len() {
            backend.reset_margins(RowSetId(set))?;
        }
        // The stats should count only the sweeps of boosting, not the one that set the starting margins.
        let stats = &mut backend.caches[0].stats;
        stats.hits = 0;
        stats.reads_in_place = 0;
        Ok(backend)
    }

    /// Adds a row set with a separate cache, in the device memory that the earlier sets have left.
    pub(super) fn add_row_set(&mut self, mut pages: PageSet, usage: RowSetUse) -> Result<RowSetId> {
        let context = self.learner.context;
        let gpu = &self.queue.gpu;
        let is_training = usage == RowSetUse::Training;
        let layout = DeviceLayout::new(context, &mut pages)?;
        let formats = [format_of(&self.learner, &pages, &layout, is_training)];
        let used = gpu.limit - gpu.unallocated_bytes();
        let settings = CacheSettings { cache_host_ratio: None, ..self.plan.cache };
        let placement = gpu.require("a further set of rows", |device_memory| {
            let device = device_memory.checked_sub(used + Allocation::size_for([1, 1]))?;
            let host = context.store.reservable() / 2;
            let budget = CacheBudget {
                device_memory: device,
                device,
                scratch_per_row: scratch_per_row(&self.learner),
                host,
            };
            Placement::new(settings, budget, &formats, &gaps_in(&pages))
        })?;
        let mut memory = gpu.allocate(
            Place::Device,
            "a further set of rows",
            Allocation::size_for([placement.scratch_bytes]),
        )?;
        let scratch = memory.take(placement.scratch_bytes);

        self.row_kernels.host_stages.attach(&pages)?;
        let staging = self.caches[0].staging.clone();
        // Sizes are rounded up, so that sets of nearly the same size do not each need new buffers.
        let target_bytes = self.plan.staging_bytes();
        let wanted = Cache::staging_bytes(&formats, target_bytes);
        lock(&staging).grow_to(wanted.next_power_of_two().min(target_bytes).max(wanted))?;
        let [(format, _)] = formats;
        let cache =
            Cache::new(context, gpu, self.queue.stream, placement, staging, vec![(format, pages.pages)])?;
        let rows = RowSetId(self.sets.len());
        self.sets.push(RowSet {
            layout,
            cache: self.caches.len(),
            number: 0,
            is_training,
            scratch,
            _scratch_memory: Some(memory),
        });
        self.caches.push(cache);
        self.reset_margins(rows)?;
        Ok(rows)
    }

    /// Drops the set that [`Self::add_row_set`] added last. Its traffic still counts in the stats.
    pub(super) fn drop_last_row_set(&mut self) {
        fused::discard_prefetch(self, RowSetId(self.sets.len() - 1));
        self.row_kernels.host_stages.detach_last();
        self.sets.pop();
        if let Some(cache) = self.caches.pop() {
            self.caches[0].stats.add_traffic(&cache.stats);
        }
    }
}

/// The format of a set's device pages, and the number of rows in each of its stored pages.
fn format_of(
    learner: &Learner<'_>,
    set: &PageSet,
    layout: &DeviceLayout,
    is_training: bool,
) -> (PageFormat, Vec<usize>) {
    let lanes = if is_training { learner.shape.lanes() } else { 0 };
    let targets = set.pages.first().map(|page| page.target_layout).unwrap_or_default();
    let format = PageFormat::new(lanes, layout.strides(), targets, learner.task.outputs);
    (format, set.pages.iter().map(|page| page.rows).collect())
}

/// The indices of the stored pages that follow another worker's rows. The rows of a device page are numbered
/// consecutively, so a new device page must start at each of these.
fn gaps_in(set: &PageSet) -> Vec<usize> {
    let end_of = |page: &Page| page.first_row + page.rows as u64;
    (1..set.pages.len())
        .filter(|&index| end_of(&set.pages[index - 1]) != set.pages[index].first_row)
        .collect()
}

/// The bytes of scratch for each row. The row kernels and the histogram kernels take turns with the same memory.
fn scratch_per_row(learner: &Learner<'_>) -> usize {
    HistogramBuilder::scratch_per_row(learner.shape).max(RowKernels::scratch_per_row(learner))
}
