//! The stages that run on the host even when training on a GPU: the objectives and metrics that need a whole page,
//! and have no kernel.
//!
//! Labels and weights never change, so the host keeps its copy of them. Margins and gradients cross through one
//! pinned buffer, many stored pages at a time. Each thread then works on one stored page.

use std::ops::Range;
use std::sync::Mutex;

use arrowwood_kernels::cuda::arguments::Page;
use arrowwood_kernels::cuda::{Place, Ptr};
use arrowwood_kernels::histogram::Gradient;
use arrowwood_spill::Reservation;

use super::ComputeQueue;
use super::cache::group_pages;
use super::rows::GradientSource;
use crate::backend::Learner;
use crate::backend::fused::GlobalStats;
use crate::base::MIB;
use crate::base::error::internal;
use crate::base::locks::lock;
use crate::base::targets::TargetLayout;
use crate::loss::metric::{Metric, MetricAccumulator};
use crate::runtime::gpu::Allocation;
use crate::runtime::parallel::for_each;
use crate::stages::pages;
use crate::stages::pages::PageSet;
use crate::{Result, Rows};

/// The largest size of the pinned buffer, unless one stored page needs more. A larger buffer would save few waits.
const MAX_BUFFER_BYTES: usize = 64 * MIB;

/// The shape of the pinned buffer.
#[derive(Clone, Copy)]
pub(super) struct BufferPlan {
    rows: usize,
    /// The number of floats for each row that come from the device.
    fetched: usize,
    /// The number of floats for each row that go to the device.
    sent: usize,
}

impl BufferPlan {
    pub fn bytes(self) -> usize {
        4 * self.rows * (self.fetched + self.sent)
    }
}

/// Moves the row state of a device page between the device and the host.
struct RowStateTransfer {
    queue: ComputeQueue,
    plan: BufferPlan,
    /// The pinned buffer, or `None` if the job has no stage on the host.
    buffer: Option<(Allocation, Reservation)>,
    /// For each set, the stored pages without their bin indices.
    pages: Vec<Vec<pages::Page>>,
}

/// Adjacent stored pages of one device page, which fit in the pinned buffer together.
struct Batch<'a> {
    pages: &'a [pages::Page],
    /// The batch's rows within the device page.
    rows: Range<usize>,
}

/// Runs the host's stages, and keeps what each thread has summed.
pub(super) struct HostStages<'a> {
    learner: Learner<'a>,
    /// The columns of each set's targets.
    targets: Vec<TargetLayout>,
    transfer: RowStateTransfer,
    /// The metric sums of each thread.
    accumulators: Vec<MetricAccumulator>,
}

impl<'a> HostStages<'a> {
    /// Plans a buffer of about `bytes` that holds any one stored page. The buffer is empty if the job has no stage
    /// on the host.
    pub fn plan(learner: &Learner<'_>, sets: &[PageSet], bytes: usize) -> BufferPlan {
        let Learner { task, metrics, .. } = *learner;
        let differentiates = matches!(GradientSource::of(learner), GradientSource::Host);
        let measures = metrics.iter().any(|&metric| metric.is_by_page() || metric == Metric::Cox);
        let fetched = if differentiates || measures || learner.is_scanned { task.outputs } else { 0 };
        let sent = if differentiates { 2 * task.outputs } else { 0 };
        let pages = sets.iter().flat_map(|set| &set.pages).map(|page| page.rows);
        let target_rows = bytes.min(MAX_BUFFER_BYTES) / (4 * (fetched + sent)).max(1);
        BufferPlan { rows: pages.clone().fold(target_rows.min(pages.sum()), usize::max), fetched, sent }
    }

    pub fn new(
        queue: &ComputeQueue,
        learner: Learner<'a>,
        plan: BufferPlan,
        sets: &[PageSet],
    ) -> Result<Self> {
        let threads = learner.context.threads();
        let mut host_stages = Self {
            targets: Vec::new(),
            transfer: RowStateTransfer { queue: queue.clone(), plan, buffer: None, pages: Vec::new() },
            accumulators: vec![MetricAccumulator::new(learner.metrics, learner.task); threads],
            learner,
        };
        for set in sets {
            host_stages.attach(set)?;
        }
        Ok(host_stages)
    }

    /// Keeps the targets of the next set, and makes sure that the buffer holds any one of its stored pages.
    pub fn attach(&mut self, set: &PageSet) -> Result<()> {
        const WHAT: &str = "the scores that the host needs";
        self.targets.push(set.pages.first().map(|page| page.target_layout).unwrap_or_default());
        let transfer = &mut self.transfer;
        let rows = set.pages.iter().map(|page| page.rows).fold(transfer.plan.rows, usize::max);
        let plan = BufferPlan { rows, ..transfer.plan };
        if plan.bytes() > 0 && (transfer.buffer.is_none() || rows > transfer.plan.rows) {
            let reservation = self.learner.context.store.reserve(WHAT, plan.bytes())?;
            transfer.buffer =
                Some((transfer.queue.gpu.allocate(Place::Pinned, WHAT, plan.bytes())?, reservation));
            transfer.plan = plan;
        }
        let without_bin_indices = |page: &pages::Page| pages::Page { blocks: Vec::new(), ..page.share() };
        transfer.pages.push(set.pages.iter().filter(|_| plan.bytes() > 0).map(without_bin_indices).collect());
        Ok(())
    }

    /// Forgets the set that was attached last.
    pub fn detach_last(&mut self) {
        self.targets.pop();
        self.transfer.pages.pop();
    }

    /// Runs the host's part of a pass on one device page. With `measure`, adds the rows to the metrics that have no
    /// kernel. With `stats`, computes the gradients and sends them to the first lane of each output.
    pub fn run_pass(
        &mut self,
        set: usize,
        page: Page,
        measure: bool,
        stats: Option<&GlobalStats>,
    ) -> Result<()> {
        let learner @ &Learner { context, task, metrics, shape, .. } = &self.learner;
        let by_page = measure && metrics.iter().any(|metric| metric.is_by_page());
        if !by_page && stats.is_none() {
            return Ok(());
        }
        for batch in self.transfer.batches(set, page) {
            self.transfer.fetch_margins(page, &batch, |margins, sent| {
                let sent = Mutex::new(bytemuck::cast_slice_mut::<_, Gradient>(sent));
                for_each(
                    context,
                    &mut self.accumulators,
                    batch.stored(),
                    |accumulator, (stored, page_rows)| {
                        let targets = stored.targets.read()?;
                        let margins = batch.gather(margins, &page_rows);
                        let rows = stored.with_margins(&targets, &margins);
                        if by_page {
                            accumulator.add_page(rows, &learner.custom.metrics)?;
                        }
                        let Some(stats) = stats else { return Ok(()) };
                        let mut gradients = vec![Gradient::default(); page_rows.len()];
                        for output in 0..task.outputs {
                            learner.differentiate_page(rows, stats, output, &mut gradients)?;
                            lock(&sent)[output * batch.rows.len()..][page_rows.clone()]
                                .copy_from_slice(&gradients);
                        }
                        Ok(())
                    },
                )
            })?;
            if stats.is_none() {
                continue;
            }
            for output in 0..task.outputs {
                let lane = page.gradients.offset(output * shape.parallel_trees * page.pitch as usize);
                self.transfer.send(output, lane, &batch)?;
            }
        }
        Ok(())
    }

    /// Calls `each` with the rows of each stored page of `page`, in row order or its reverse.
    pub fn scan(
        &self,
        set: usize,
        page: Page,
        backwards: bool,
        each: &mut dyn FnMut(Rows<'_>),
    ) -> Result<()> {
        // Without a buffer there are no batches either, and the scan would silently find no rows.
        self.transfer.buffer()?;
        for batch in pages::in_order(&self.transfer.batches(set, page), backwards) {
            self.transfer.fetch_margins(page, batch, |margins, _| {
                for (stored, page_rows) in pages::in_order(&Vec::from_iter(batch.stored()), backwards) {
                    each(stored.with_margins(&stored.targets.read()?, &batch.gather(margins, page_rows)));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// The column of targets that marks a page's query groups, or null if the rows are not in groups.
    pub fn group_marks(&self, set: usize, page: Page) -> Ptr<f32> {
        match self.targets[set].groups {
            0 => Ptr::NULL,
            _ => page.labels.offset((self.targets[set].columns() - 1) * page.pitch as usize),
        }
    }

    /// Moves the threads' metric sums into `all`.
    pub fn move_sums_to(&mut self, all: &mut MetricAccumulator) {
        for accumulator in &mut self.accumulators {
            all.absorb(accumulator);
        }
    }
}

impl Batch<'_> {
    /// Each stored page, with its rows within the batch.
    fn stored(&self) -> impl ExactSizeIterator<Item = (&pages::Page, Range<usize>)> {
        self.pages.iter().map(|page| {
            let start = (page.first_row - self.pages[0].first_row) as usize;
            (page, start..start + page.rows)
        })
    }

    /// Copies `rows` out of each of the batch's `fields`, one field after another.
    fn gather<T: Copy>(&self, fields: &[T], rows: &Range<usize>) -> Vec<T> {
        Vec::from_iter(fields.chunks_exact(self.rows.len()).map(|field| &field[rows.clone()])).concat()
    }
}

impl RowStateTransfer {
    /// The stored pages that `page` was joined from, in as few batches as the buffer allows.
    fn batches(&self, set: usize, page: Page) -> Vec<Batch<'_>> {
        let all = &self.pages[set];
        let [first, end] = [0, page.rows]
            .map(|row| all.partition_point(|stored| stored.first_row < page.first_row + u64::from(row)));
        let batch = |(range, rows): (Range<usize>, usize)| {
            let pages = &all[first..end][range];
            let start = (pages[0].first_row - page.first_row) as usize;
            Batch { pages, rows: start..start + rows }
        };
        group_pages(all[first..end].iter().map(|stored| stored.rows), self.plan.rows)
            .into_iter()
            .map(batch)
            .collect()
    }

    fn buffer(&self) -> Result<Ptr> {
        let (memory, _) =
            self.buffer.as_ref().ok_or_else(|| internal("a step on the host was not planned for"))?;
        Ok(memory.start)
    }

    /// The size of the buffer's first part, which receives values. The values to send follow it.
    fn fetched_bytes(&self) -> usize {
        4 * self.plan.rows * self.plan.fetched
    }

    /// Copies the margins of the batch's rows to the host. Calls `work` with those and with the part of the buffer that
    /// is for sending.
    fn fetch_margins(
        &self,
        page: Page,
        batch: &Batch<'_>,
        work: impl FnOnce(&[f32], &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let device = &self.queue.gpu.device;
        let stream = self.queue.stream;
        let buffer = self.buffer()?;
        let fields = self.plan.fetched;
        let field_bytes = batch.rows.len() * size_of::<f32>();
        for field in 0..fields {
            let from = page.margins.offset(field * page.pitch as usize + batch.rows.start);
            device.copy(stream, buffer.offset(field * field_bytes), from.cast(), field_bytes)?;
        }
        // This also waits until the last batch's gradients have left the buffer.
        device.synchronize_stream(stream)?;
        // `with_pinned` takes an `FnMut`, but `work` can be called only once.
        let mut work = Some(work);
        let mut outcome = Ok(());
        device.with_pinned(buffer, self.plan.bytes(), &mut |bytes| {
            let (fetched, sent) = bytes.split_at_mut(self.fetched_bytes());
            if let Some(work) = work.take() {
                outcome = work(bytemuck::cast_slice(&fetched[..fields * field_bytes]), sent);
            }
        })?;
        outcome
    }

    /// Queues a copy of one output's gradients from the buffer to the batch's rows of `lane`.
    fn send(&self, output: usize, lane: Ptr<Gradient>, batch: &Batch<'_>) -> Result<()> {
        let bytes = batch.rows.len() * size_of::<Gradient>();
        let from = self.buffer()?.offset(self.fetched_bytes() + output * bytes);
        Ok(self.queue.gpu.device.copy(
            self.queue.stream,
            lane.offset(batch.rows.start).cast(),
            from,
            bytes,
        )?)
    }
}
