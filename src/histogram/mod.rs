//! Histogram stage: partitioned pages in, each node's sums by bin out.
//!
//! Sums are integers, so the order of rows, pages and threads cannot change them. There is one
//! histogram for each node, however many threads there are: a task owns one block's segment of
//! it, and only where a node is too large for one task do several add to it in turn.

mod adder;
mod members;
mod pool;

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Mutex;

use arrowwood_kernels::Simd;
use arrowwood_kernels::accumulate::{BYTE_CODES, Next};
use arrowwood_kernels::block::MAX_STRIDE;
use arrowwood_kernels::histogram::{self as kernel, Bin};
use arrowwood_kernels::lanes::{self, Lanes, MOST_LANES, Wide};

use self::adder::{Buffers, Lines, STAGED, Work};
pub(crate) use self::members::{NodeRows, Partitioned, Target};
pub(crate) use self::pool::{Histogram, Pool, segments};
use crate::Result;
use crate::context::{Context, lock, unlocked};
use crate::pages::Layout;
use crate::pipeline::for_each;

/// Only a segment of at most this many bins is summed by several tasks.
const MOST_SHARED_BINS: usize = 16_384;
/// Outputs are summed together only in a segment of at most this many bins, which any block of one-byte codes is.
const MOST_WIDE_BINS: usize = (MAX_STRIDE + 1) * BYTE_CODES;
/// Fewer rows do not pay for clearing wide bins and adding them to the histograms.
const FEWEST_TOGETHER: usize = STAGED;

/// One thread's memory.
pub(crate) struct Scratch {
    buffers: Buffers,
    /// For a task that does not own its segment.
    private: Lines,
}

impl Scratch {
    /// For rounds of so many lanes.
    pub fn bytes(lanes: usize) -> usize {
        let (together, private) = Self::sizes(lanes);
        Buffers::bytes(together) + private * size_of::<Bin>()
    }

    pub fn new(lanes: usize) -> Self {
        let (together, private) = Self::sizes(lanes);
        Self { buffers: Buffers::new(together), private: Lines::new(private) }
    }

    fn sizes(lanes: usize) -> (usize, usize) {
        let together = lanes.next_power_of_two().min(MOST_LANES);
        (together, MOST_SHARED_BINS.max(together * MOST_WIDE_BINS))
    }

    /// Sums `work` in bins of the thread's own.
    fn sum_apart<L: Lanes>(&mut self, simd: Simd, work: Work<'_>) -> &[L] {
        let bins = &mut self.private.bins()[..work.layout.blocks[work.block].bins.len()];
        bins.fill(L::default());
        Work { next: Next::at(bins), ..work }.add_to(simd, &mut self.buffers, bins);
        bins
    }
}

/// One block's bins of one histogram. They are cleared on first use, which also fetches them.
struct Segment<'a> {
    bins: &'a mut [Bin],
    cleared: bool,
}

impl Segment<'_> {
    fn bins(&mut self) -> &mut [Bin] {
        if !std::mem::replace(&mut self.cleared, true) {
            self.bins.fill(Bin::default());
        }
        self.bins
    }
}

/// The histograms of one sweep, while it runs.
pub(crate) struct Builder<'a> {
    layout: &'a Layout,
    targets: &'a [Target<'a>],
    /// Target after target.
    segments: Vec<(Mutex<Segment<'a>>, Next)>,
}

struct Task {
    /// Several if they sum the same rows.
    targets: Range<usize>,
    block: usize,
    pages: Range<usize>,
    rows: usize,
}

impl<'a> Builder<'a> {
    /// `targets` has each output of each histogram.
    pub fn new(layout: &'a Layout, targets: &'a [Target<'a>], histograms: &'a mut [Histogram]) -> Self {
        let mut all = Vec::with_capacity(targets.len() * layout.blocks.len());
        for histogram in histograms {
            let blocks = segments(histogram, layout).zip(&layout.blocks);
            let mut blocks: Vec<_> =
                blocks.map(|(bins, block)| bins.chunks_exact_mut(block.bins.len())).collect();
            while blocks[0].len() > 0 {
                let output = blocks.iter_mut().filter_map(Iterator::next);
                all.extend(output.map(|bins| {
                    let address = Next::at(bins);
                    (Mutex::new(Segment { bins, cleared: false }), address)
                }));
            }
        }
        Self { layout, targets, segments: all }
    }

    /// Adds the rows of some pages.
    pub fn add(&self, context: &Context, scratch: &mut [Scratch], wave: &[Partitioned<'_>]) -> Result<()> {
        let tasks = self.tasks(context, wave);
        // Small tasks go to a thread in runs, so that each can fetch the bins of the next.
        let enough =
            (tasks.iter().map(|task| task.rows).sum::<usize>() / (16 * context.threads())).min(8 * STAGED);
        let mut rows = 0;
        let runs = Vec::from_iter(tasks.split_inclusive(|task| {
            rows = if rows + task.rows < enough { rows + task.rows } else { 0 };
            rows == 0
        }));
        for_each(context, scratch, runs.into_iter(), |scratch, run| {
            for (at, task) in run.iter().enumerate() {
                self.run(context.simd, scratch, wave, task, run.get(at + 1).unwrap_or(task));
            }
            Ok(())
        })
    }

    /// Clears whatever no row reached.
    pub fn finish(self) {
        self.segments.into_iter().for_each(|(segment, _)| _ = unlocked(segment).bins());
    }

    /// A block and then a tree at a time, so that their codes and gradients stay in cache, and then the largest task first.
    fn tasks(&self, context: &Context, wave: &[Partitioned<'_>]) -> Vec<Task> {
        let threads = context.threads();
        let sizes: Vec<usize> =
            self.targets.iter().map(|target| wave.iter().map(|page| target.count(page)).sum()).collect();
        let work = sizes.iter().sum::<usize>() * self.layout.blocks.len();
        let most = if threads == 1 { usize::MAX } else { (work / (6 * threads)).max(4 * STAGED) };
        let mut tasks = Vec::new();
        for (block, layout) in self.layout.blocks.iter().enumerate() {
            let (first, mut done) = (tasks.len(), 0);
            while let Some(&size) = sizes.get(done) {
                let pays = size >= FEWEST_TOGETHER && layout.bins.len() <= MOST_WIDE_BINS;
                let room = if pays { lanes::best_count(context.simd) - 1 } else { 0 };
                let others = self.targets[done + 1..].iter().take(room);
                let targets =
                    done..done + 1 + others.take_while(|other| other.is_like(&self.targets[done])).count();
                done = targets.end;
                let most_parts = if layout.bins.len() <= MOST_SHARED_BINS { wave.len() } else { 1 };
                let parts = size.div_ceil(most).min(most_parts);
                tasks.extend((0..parts).map(|part| {
                    let pages = part * wave.len() / parts..(part + 1) * wave.len() / parts;
                    Task { targets: targets.clone(), block, pages, rows: size / parts }
                }));
            }
            tasks[first..].sort_by_key(|task| (self.targets[task.targets.start].tree, Reverse(task.rows)));
        }
        tasks
    }

    fn segment(&self, target: usize, block: usize) -> &(Mutex<Segment<'a>>, Next) {
        &self.segments[target * self.layout.blocks.len() + block]
    }

    fn run(&self, simd: Simd, scratch: &mut Scratch, wave: &[Partitioned<'_>], task: &Task, next: &Task) {
        let &Task { block, rows, .. } = task;
        let (targets, pages) = (&self.targets[task.targets.clone()], &wave[task.pages.clone()]);
        let (own, next) =
            (&self.segment(task.targets.start, block).0, self.segment(next.targets.start, next.block).1);
        let work = Work { layout: self.layout, block, targets, pages, rows, next };
        match targets.len() {
            1 if pages.len() == wave.len() => work.add_to(simd, &mut scratch.buffers, lock(own).bins()),
            1 => {
                let bins = scratch.sum_apart(simd, work);
                kernel::add(simd, lock(own).bins(), bins);
            }
            2 => self.deal::<2>(task, scratch.sum_apart(simd, work)),
            // With three, the last lane sums leftovers. Sums wrap, and nothing reads it.
            _ => self.deal::<MOST_LANES>(task, scratch.sum_apart(simd, work)),
        }
    }

    /// Adds each lane of `sums` to the segment of its target.
    fn deal<const N: usize>(&self, task: &Task, sums: &[Wide<N>]) {
        for (lane, target) in task.targets.clone().enumerate() {
            let mut own = lock(&self.segment(target, task.block).0);
            own.bins().iter_mut().zip(sums).for_each(|(bin, sums)| bin.add_at_once(sums.0[lane]));
        }
    }
}
