//! Divides the summing of a page group into tasks, and chooses a thread for each.

use std::cmp::Reverse;
use std::ops::Range;

use arrowwood_kernels::Simd;
use arrowwood_kernels::lanes;

use super::{CHUNK_ROWS, HistogramBuilder, HistogramRequest, MAX_WIDE_BINS, PartitionedPage};
use crate::runtime::Context;
use crate::stages::pages::BlockLayout;

/// Several lanes are summed together only for this many rows. Fewer do not pay for clearing the wide bins and
/// adding them to the histograms.
const MIN_ROWS_FOR_WIDE_BINS: usize = CHUNK_ROWS;
/// A node with no more rows than this is never divided among tasks.
const MAX_UNDIVIDED_ROWS: usize = 4 * CHUNK_ROWS;
/// In the last page group, a thread that ends early has nothing else to do. So each gets this many smaller shares.
const SHARES_PER_THREAD_AT_END: usize = 6;
/// Each thread gets about this many batches of tasks, so that an idle thread finds some to steal.
const BATCHES_PER_THREAD: usize = 16;
/// A batch of tasks ends once it has this many rows.
const FULL_BATCH_ROWS: usize = 8 * CHUNK_ROWS;

/// The summing of one node's rows in one block of some pages.
pub(crate) struct HistogramTask {
    /// The thread that is likeliest to have the task's data in its cache.
    pub thread_index: usize,
    /// The requests that the task serves. There are several if they sum the same rows.
    pub(super) requests: Range<usize>,
    pub(super) block: usize,
    /// The task's pages, among those of the page group.
    pub(super) pages: Range<usize>,
    /// About how many rows the task sums.
    pub(super) rows: usize,
}

impl HistogramTask {
    /// Joins a thread's consecutive small tasks into batches, so that each task can prefetch the bins of the next.
    pub fn batches(tasks: &[Self], threads: usize) -> Vec<Range<usize>> {
        let total_rows: usize = tasks.iter().map(|task| task.rows).sum();
        let enough = (total_rows / (BATCHES_PER_THREAD * threads)).min(FULL_BATCH_ROWS);
        let mut batches = Vec::new();
        let mut start = 0;
        let mut rows = 0;
        for (end, task) in (1..).zip(tasks) {
            rows += task.rows;
            if rows >= enough || tasks.get(end).is_none_or(|next| next.thread_index != task.thread_index) {
                batches.push(start..end);
                start = end;
                rows = 0;
            }
        }
        batches
    }
}

impl HistogramBuilder<'_> {
    /// The number of rows that `page` has for each request.
    pub fn row_counts(&self, page: &PartitionedPage) -> Vec<usize> {
        self.requests.iter().map(|request| request.row_count(page)).collect()
    }

    /// Plans the tasks of one page group, sorted by thread.
    ///
    /// `page_threads` has the thread that partitioned each page, and `row_counts` the group's rows for each request.
    pub fn tasks(
        &self,
        context: &Context,
        page_threads: &[usize],
        row_counts: &[usize],
        is_last_group: bool,
    ) -> Vec<HistogramTask> {
        let threads = context.threads();
        let total_rows = row_counts.iter().sum::<usize>() * self.layout.blocks.len();
        let shares = if is_last_group && threads > 1 { SHARES_PER_THREAD_AT_END * threads } else { threads };
        let max_task_rows = total_rows.div_ceil(shares).max(MAX_UNDIVIDED_ROWS);
        let page_count = page_threads.len();

        let mut tasks = Vec::new();
        for (block, block_layout) in self.layout.blocks.iter().enumerate() {
            let mut next_request = 0;
            while let Some(&rows) = row_counts.get(next_request) {
                let lanes =
                    lanes_of_one_pass(context.simd, &self.requests[next_request..], block_layout, rows);
                let requests = next_request..next_request + lanes;
                next_request = requests.end;
                let max_parts = self.segment(requests.start, block).max_tasks().min(page_count);
                let parts = rows.div_ceil(max_task_rows).min(max_parts);
                tasks.extend((0..parts).map(|part| {
                    // A part of a node stays with the thread that has its pages in cache.
                    let pages = part * page_count / parts..(part + 1) * page_count / parts;
                    let thread = page_threads[pages.start];
                    HistogramTask {
                        thread_index: thread,
                        requests: requests.clone(),
                        block,
                        pages,
                        rows: rows / parts,
                    }
                }));
            }
        }
        balance_undivided_tasks(&mut tasks, page_count, threads);
        // Taking one block and then one tree at a time keeps their bin indices and gradients in cache.
        tasks.sort_by_key(|task| {
            (task.thread_index, task.block, self.requests[task.requests.start].tree, Reverse(task.rows))
        });
        tasks
    }
}

/// How many of the first `requests` to sum in one pass over their `rows` of `block`.
pub(super) fn lanes_of_one_pass(
    simd: Simd,
    requests: &[HistogramRequest<'_>],
    block: &BlockLayout,
    rows: usize,
) -> usize {
    if rows < MIN_ROWS_FOR_WIDE_BINS || block.bins.len() > MAX_WIDE_BINS {
        return 1;
    }
    let candidates = requests[1..].iter().take(lanes::best_count(simd) - 1);
    1 + candidates.take_while(|other| other.has_same_rows(&requests[0])).count()
}

/// Gives each thread a consecutive range of the tasks that cover all the pages, with about equal rows.
///
/// Page groups are much alike, so a segment goes to the same thread each time, and its bins stay in that thread's
/// cache.
fn balance_undivided_tasks(tasks: &mut [HistogramTask], page_count: usize, threads: usize) {
    let is_undivided = |task: &HistogramTask| task.pages.len() == page_count;
    let total_rows: usize = tasks.iter().filter(|task| is_undivided(task)).map(|task| task.rows).sum();
    let mut rows_before = 0;
    for task in tasks.iter_mut().filter(|task| is_undivided(task)) {
        task.thread_index = (rows_before + task.rows / 2) * threads / total_rows;
        rows_before += task.rows;
    }
}
