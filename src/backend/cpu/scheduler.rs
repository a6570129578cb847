//! The order of work in a sweep on the CPU.
//!
//! Threads partition pages. Whichever thread completes a group of them queues that group's histogram tasks. A thread runs
//! its own histogram tasks first, then partitions another page, and steals tasks only if no page may be started. So no
//! thread waits for another until the last group. With four pages in each of the groups `a` and `b`:
//!
//! ```text
//! thread 0 │ page a │ page a │ queue a │ task a │ task a │ page b │ queue b │ task b
//! thread 1 │ page a  │ page a │ page b │ task a │ page b │ page b │ task b
//! ```

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use arrowwood_kernels::partition::Position;

use super::page_step::{PageStep, ThreadState};
use super::row_set::TrainingPage;
use crate::Result;
use crate::base::locks::{into_inner, lock};
use crate::runtime::Context;
use crate::runtime::parallel::{ThreadHandle, WorkQueues, for_each, scope, spin_wait};
use crate::stages::histogram::{HistogramBuilder, HistogramTask, PartitionedPage, Scratch};
use crate::stages::pages::GroupSchedule;
use crate::tree::backend::Timings;

/// A sleeping thread wakes this often to look for a failure or a cancellation.
const MAX_SLEEP: Duration = Duration::from_millis(20);

/// Partitioned pages that are added to the histograms together, and the tasks that add them.
struct PageGroup {
    pages: Vec<PartitionedPage>,
    tasks: Vec<HistogramTask>,
}

/// The group that is being filled.
#[derive(Default)]
struct OpenGroup {
    /// Each page, with the index of the thread that partitioned it.
    pages: Vec<(usize, PartitionedPage)>,
    /// The rows that these pages have for each histogram.
    rows: Vec<usize>,
    /// The pages that are still to come, in this group and all later ones.
    pages_left: usize,
}

/// One thread's buffers, and its time in each stage.
struct Participant<'a, P> {
    state: &'a mut ThreadState<P>,
    scratch: &'a mut Scratch,
    partition_time: Duration,
    histogram_time: Duration,
}

/// Shares one sweep among the threads.
pub(super) struct SweepScheduler<'a, 'b> {
    context: &'a Context,
    step: &'a PageStep<'a>,
    builder: &'a HistogramBuilder<'b>,
    schedule: GroupSchedule,
    unstarted: WorkQueues<&'a mut TrainingPage>,
    /// How many more pages may be in flight. There are permits for a whole group, or none could be completed.
    permits: AtomicUsize,
    open_group: Mutex<OpenGroup>,
    /// The pages whose histogram tasks are not yet queued.
    pending_pages: AtomicUsize,
    histogram_tasks: WorkQueues<(Arc<PageGroup>, Range<usize>)>,
    /// Signalled when there may be more work, or none is left. Its lock is `open_group`.
    changed: Condvar,
    /// Whether the caller wants the partitioned pages back.
    holds_pages: bool,
    /// The pages that are done with, if they are held or wait to be unmapped.
    finished: Mutex<Vec<PartitionedPage>>,
}

impl<'a, 'b> SweepScheduler<'a, 'b> {
    pub fn new(
        step: &'a PageStep<'a>,
        builder: &'a HistogramBuilder<'b>,
        pages: &'a mut [TrainingPage],
        schedule: GroupSchedule,
        holds_pages: bool,
    ) -> Self {
        let context = step.learner.context;
        let count = pages.len();
        Self {
            context,
            step,
            builder,
            schedule,
            unstarted: WorkQueues::split_evenly(context, pages.iter_mut(), schedule.backwards),
            permits: schedule.max_in_flight.into(),
            open_group: Mutex::new(OpenGroup { pages_left: count, ..OpenGroup::default() }),
            pending_pages: count.into(),
            histogram_tasks: WorkQueues::new(context),
            changed: Condvar::new(),
            holds_pages,
            finished: Mutex::default(),
        }
    }

    /// Partitions the pages, and adds their rows to the builder's histograms. Returns the pages, if it holds them.
    pub fn run<P: Position>(
        self,
        threads: &mut [ThreadState<P>],
        scratch: &mut [Scratch],
        timings: &mut Timings,
    ) -> Result<Vec<PartitionedPage>> {
        let started = Instant::now();
        let max_tasks = self.pending_pages.load(Relaxed) * self.builder.segment_count().max(1);
        let participant = |(state, scratch)| Participant {
            state,
            scratch,
            partition_time: Duration::ZERO,
            histogram_time: Duration::ZERO,
        };
        let mut participants: Vec<_> =
            threads.iter_mut().zip(&mut *scratch).take(max_tasks).map(participant).collect();
        scope(self.context, &mut participants, |participant, thread| self.work(participant, thread))?;
        let partition_time: Duration = participants.iter().map(|thread| thread.partition_time).sum();
        let histogram_time: Duration = participants.iter().map(|thread| thread.histogram_time).sum();

        let mut finished = into_inner(self.finished);
        if !self.holds_pages {
            // Unmapping takes long enough to be worth sharing among the threads.
            for_each(self.context, scratch, finished.drain(..), |_, _unmapped| Ok(()))?;
        }

        // The stages overlap, so the elapsed time is divided in the ratio of the threads' times.
        let busy = (partition_time + histogram_time).max(Duration::from_nanos(1));
        let scale = started.elapsed().div_duration_f64(busy);
        timings.partition_seconds += scale * partition_time.as_secs_f64();
        timings.histogram_seconds += scale * histogram_time.as_secs_f64();
        Ok(finished)
    }

    /// One thread's loop, which ends when no work is left.
    fn work<P: Position>(
        &self,
        participant: &mut Participant<'_, P>,
        thread: ThreadHandle<'_>,
    ) -> Result<()> {
        let index = thread.thread_index;
        while thread.should_continue()? {
            let all_queued = self.pending_pages.load(Acquire) == 0;
            if let Some(tasks) = self.histogram_tasks.pop_own(index) {
                self.add_to_histograms(participant, tasks);
            } else if let Some(page) = self.start_page(index) {
                let started = Instant::now();
                self.add_to_group(index, self.step.run(participant.state, page)?);
                participant.partition_time += started.elapsed();
            } else if let Some(tasks) = self.histogram_tasks.pop_or_steal(index) {
                self.add_to_histograms(participant, tasks);
            } else if all_queued {
                break;
            } else if spin_wait(|| self.must_wait()) {
                drop(
                    self.changed.wait_timeout_while(lock(&self.open_group), MAX_SLEEP, |_| self.must_wait()),
                );
            }
        }
        Ok(())
    }

    fn must_wait(&self) -> bool {
        self.pending_pages.load(Relaxed) > 0 && !self.histogram_tasks.has_tasks() && !self.may_start_page()
    }

    fn wake_all(&self) {
        // Taking the lock first keeps a thread from missing the signal on its way to sleep.
        drop(lock(&self.open_group));
        self.changed.notify_all();
    }

    fn may_start_page(&self) -> bool {
        self.permits.load(Relaxed) > 0 && self.unstarted.has_tasks()
    }

    /// Takes a permit and returns the next page to partition, or `None` if too many pages are in flight. A permit is lost
    /// only when no page is left to need it.
    fn start_page(&self, thread_index: usize) -> Option<&'a mut TrainingPage> {
        if !self.may_start_page() {
            return None;
        }
        self.permits.fetch_update(Relaxed, Relaxed, |permits| permits.checked_sub(1)).ok()?;
        self.unstarted.pop_or_steal(thread_index)
    }

    /// Adds a partitioned page to the open group, and queues the group's tasks if that completes it. `None` stands for a
    /// page that has no rows for any histogram.
    fn add_to_group(&self, thread_index: usize, page: Option<PartitionedPage>) {
        let skipped = usize::from(page.is_none());
        let rows = page.as_ref().map(|page| self.builder.row_counts(page));

        let mut group = lock(&self.open_group);
        if let Some((page, mut rows)) = page.zip(rows) {
            for (rows, earlier) in rows.iter_mut().zip(&group.rows) {
                *rows += earlier;
            }
            group.rows = rows;
            group.pages.push((thread_index, page));
        }
        group.pages_left -= 1;
        let pages_left = group.pages_left;
        let is_complete = pages_left == 0 || group.pages.len() == self.schedule.pages_per_group;
        let complete = is_complete
            .then(|| std::mem::replace(&mut *group, OpenGroup { pages_left, ..OpenGroup::default() }));
        drop(group);

        let no_longer_pending = skipped + complete.map_or(0, |group| self.queue_tasks(group));
        if no_longer_pending > 0 {
            self.permits.fetch_add(skipped, Relaxed);
            self.pending_pages.fetch_sub(no_longer_pending, Release);
            self.wake_all();
        }
    }

    /// Queues the histogram tasks of a complete group, and returns the number of its pages.
    fn queue_tasks(&self, OpenGroup { mut pages, rows, pages_left }: OpenGroup) -> usize {
        pages.sort_by_key(|&(thread_index, _)| thread_index);
        let (threads, pages): (Vec<_>, Vec<_>) = pages.into_iter().unzip();
        let tasks = self.builder.tasks(self.context, &threads, &rows, pages_left == 0);
        let batches = HistogramTask::batches(&tasks, self.context.threads());
        let group = Arc::new(PageGroup { pages, tasks });
        let thread_of = |batch: &Range<usize>| group.tasks[batch.start].thread_index;
        for batches in batches.chunk_by(|one, other| thread_of(one) == thread_of(other)) {
            let items = batches.iter().map(|batch| (group.clone(), batch.clone()));
            self.histogram_tasks.push(thread_of(&batches[0]), items);
        }
        self.release(group);
        threads.len()
    }

    fn add_to_histograms<P>(
        &self,
        participant: &mut Participant<'_, P>,
        (group, batch): (Arc<PageGroup>, Range<usize>),
    ) {
        let started = Instant::now();
        self.builder.run_tasks(self.context.simd, participant.scratch, &group.pages, &group.tasks[batch]);
        self.release(group);
        participant.histogram_time += started.elapsed();
    }

    /// Drops one reference to a group. The last one returns the permits of its pages.
    fn release(&self, group: Arc<PageGroup>) {
        let Some(PageGroup { mut pages, .. }) = Arc::into_inner(group) else { return };
        let count = pages.len();
        if self.schedule.spilled || self.holds_pages {
            lock(&self.finished).append(&mut pages);
        }
        drop(pages);
        self.permits.fetch_add(count, Relaxed);
        if self.unstarted.has_tasks() {
            self.wake_all();
        }
    }
}
