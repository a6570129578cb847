//! Runs the tasks of a sweep against its histograms.

use std::iter::once;

use arrowwood_kernels::Simd;
use arrowwood_kernels::accumulate::NextBins;
use arrowwood_kernels::histogram::{self as kernel, GradientSum};
use arrowwood_kernels::lanes::{Lanes, MAX_LANES, WideSum};

use super::accumulator::TaskInput;
use super::segment::Segment;
use super::tasks::lanes_of_one_pass;
use super::{Histogram, HistogramRequest, HistogramTask, PartitionedPage, Scratch, segments};
use crate::stages::pages::Layout;

/// The histograms of one sweep, while threads add to them.
pub(crate) struct HistogramBuilder<'a> {
    pub(super) layout: &'a Layout,
    pub(super) requests: &'a [HistogramRequest<'a>],
    /// For each request in turn, a segment for each block.
    segments: Vec<Segment<'a>>,
}

impl<'a> HistogramBuilder<'a> {
    /// Starts a sweep. `requests` lists each output of the first histogram, then of the second, and so on.
    pub fn new(
        layout: &'a Layout,
        requests: &'a [HistogramRequest<'a>],
        histograms: &'a mut [Histogram],
        threads: usize,
    ) -> Self {
        let count = requests.len() * layout.blocks.len();
        let stripes = Segment::stripe_count(threads, count);
        let mut all = Vec::with_capacity(count);
        for histogram in histograms {
            // A histogram is ordered by block and then by output, and the segments the other way round.
            let blocks = segments(histogram, layout).zip(&layout.blocks);
            let mut outputs_by_block: Vec<_> =
                blocks.map(|(bins, block)| bins.chunks_exact_mut(block.bins.len())).collect();
            while outputs_by_block[0].len() > 0 {
                let next_output = outputs_by_block.iter_mut().filter_map(Iterator::next).zip(&layout.blocks);
                all.extend(next_output.map(|(bins, block)| Segment::new(bins, block.used_bins, stripes)));
            }
        }
        Self { layout, requests, segments: all }
    }

    /// Runs some of the [tasks](Self::tasks) of a page group, one after another, on this thread.
    pub fn run_tasks(
        &self,
        simd: Simd,
        scratch: &mut Scratch,
        group: &[PartitionedPage],
        tasks: &[HistogramTask],
    ) {
        for (index, task) in tasks.iter().enumerate() {
            self.run(simd, scratch, group, task, tasks.get(index + 1).unwrap_or(task));
        }
    }

    /// Completes the histograms, by clearing the segments that no row reached.
    pub fn finish(self) {
        for segment in self.segments {
            segment.finish();
        }
    }

    /// The number of segments in all the histograms.
    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    pub(super) fn segment(&self, request: usize, block: usize) -> &Segment<'a> {
        &self.segments[request * self.layout.blocks.len() + block]
    }

    /// Runs `task`, and near its end prefetches the bins of `next`.
    fn run(
        &self,
        simd: Simd,
        scratch: &mut Scratch,
        group: &[PartitionedPage],
        task: &HistogramTask,
        next: &HistogramTask,
    ) {
        let input = TaskInput {
            layout: self.layout,
            block: task.block,
            requests: &self.requests[task.requests.clone()],
            pages: &group[task.pages.clone()],
            rows: task.rows,
            prefetch: self.segment(next.requests.start, next.block).address,
        };
        let segment = |lane: usize| self.segment(task.requests.start + lane, task.block);
        add_to_segments(simd, scratch, input, segment, task.pages.len() == group.len(), task.thread_index);
    }
}

/// The rows of one node in pages that have all been partitioned, from which one thread can build its histogram.
#[derive(Clone, Copy)]
pub(crate) struct WholeNode<'a> {
    /// A request for each of the node's outputs.
    requests: &'a [HistogramRequest<'a>],
    pages: &'a [PartitionedPage],
    pub rows: usize,
}

impl<'a> WholeNode<'a> {
    pub fn new(requests: &'a [HistogramRequest<'a>], pages: &'a [PartitionedPage]) -> Self {
        Self { requests, pages, rows: pages.iter().map(|page| requests[0].row_count(page)).sum() }
    }

    /// Overwrites `bins` with the node's sums in one block, output after output.
    pub fn sum(
        self,
        simd: Simd,
        scratch: &mut Scratch,
        layout: &Layout,
        block: usize,
        bins: &mut [GradientSum],
    ) {
        let Self { mut requests, pages, rows } = self;
        let block_layout = &layout.blocks[block];
        let mut outputs = bins.chunks_exact_mut(block_layout.bins.len());
        while let Some(first) = outputs.next() {
            let together;
            (together, requests) = requests.split_at(lanes_of_one_pass(simd, requests, block_layout, rows));
            let prefetch = NextBins::at(first);
            let lanes = once(first).chain(outputs.by_ref().take(together.len() - 1));
            let segments = Vec::from_iter(lanes.map(|bins| Segment::new(bins, block_layout.used_bins, 1)));
            let input = TaskInput { layout, block, requests: together, pages, rows, prefetch };
            add_to_segments(simd, scratch, input, |lane| &segments[lane], true, 0);
        }
    }
}

/// Adds a task's rows to the `segment` of each of its lanes. `is_whole` says that no other task of the page group does.
fn add_to_segments<'s, 'bins: 's>(
    simd: Simd,
    scratch: &mut Scratch,
    input: TaskInput<'_>,
    segment: impl Fn(usize) -> &'s Segment<'bins>,
    is_whole: bool,
    thread_index: usize,
) {
    let segments = (0..input.requests.len()).map(&segment);
    match segments.len() {
        1 => {
            if is_whole && let Some(mut whole) = segment(0).try_lock_whole() {
                return input.add_to(simd, &mut scratch.chunk, whole.bins());
            }
            let sums = scratch.sum_privately(simd, input);
            segment(0).for_each_stripe(thread_index, |start, bins| {
                kernel::add(simd, bins, &sums[start..][..bins.len()])
            });
        }
        2 => add_lanes::<2>(segments, thread_index, scratch.sum_privately(simd, input)),
        // With three requests, the fourth lane sums stale values. That is harmless: sums wrap, and nothing reads it.
        _ => add_lanes::<MAX_LANES>(segments, thread_index, scratch.sum_privately(simd, input)),
    }
}

/// Adds each lane of `sums` to one of `segments`.
fn add_lanes<'s, 'bins: 's, const N: usize>(
    segments: impl Iterator<Item = &'s Segment<'bins>>,
    thread_index: usize,
    sums: &[WideSum<N>],
) {
    for (lane, segment) in segments.enumerate() {
        segment.for_each_stripe(thread_index, |start, bins| {
            for (bin, sums) in bins.iter_mut().zip(&sums[start..]) {
                bin.add_at_once(sums.0[lane]);
            }
        });
    }
}
