//! Runs the tasks of a sweep against its histograms.

use arrowwood_kernels::Simd;
use arrowwood_kernels::histogram as kernel;
use arrowwood_kernels::lanes::{Lanes, MAX_LANES, WideSum};

use super::accumulator::TaskInput;
use super::segment::Segment;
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
        match task.requests.len() {
            1 => {
                let segment = self.segment(task.requests.start, task.block);
                if task.pages.len() == group.len()
                    && let Some(mut whole) = segment.try_lock_whole()
                {
                    input.add_to(simd, &mut scratch.chunk, whole.bins());
                } else {
                    let sums = scratch.sum_privately(simd, input);
                    segment.for_each_stripe(task.thread_index, |start, bins| {
                        kernel::add(simd, bins, &sums[start..][..bins.len()])
                    });
                }
            }
            2 => self.add_lanes::<2>(task, scratch.sum_privately(simd, input)),
            // With three requests, the fourth lane sums stale values. That is harmless: sums wrap, and nothing reads
            // it.
            _ => self.add_lanes::<MAX_LANES>(task, scratch.sum_privately(simd, input)),
        }
    }

    /// Adds each lane of `sums` to the segment of its request.
    fn add_lanes<const N: usize>(&self, task: &HistogramTask, sums: &[WideSum<N>]) {
        for (lane, request) in task.requests.clone().enumerate() {
            self.segment(request, task.block).for_each_stripe(task.thread_index, |start, bins| {
                for (bin, sums) in bins.iter_mut().zip(&sums[start..]) {
                    bin.add_at_once(sums.0[lane]);
                }
            });
        }
    }
}
