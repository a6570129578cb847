//! Histogram stage: partitioned pages in, each node's sums by bin out.
//!
//! Sums are integers, so the order of rows, pages and threads cannot change them. There is one
//! histogram for each node, however many threads there are: a task owns one block's segment of
//! it, and only where a node is too large for one task do several add to it in turn.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex};

use arrow_buffer::Buffer;
use arrowwood_kernels::Simd;
use arrowwood_kernels::accumulate::{
    BYTE_CODES, JointBins, Next, accumulate, accumulate_columns, accumulate_joints, accumulate_sparse,
};
use arrowwood_kernels::block::{Block, Codes, MAX_STRIDE, Sparse, Width};
use arrowwood_kernels::histogram::{self as kernel, Bin, Gradient, Row, Scale};
use arrowwood_kernels::partition::{RowCopies, RowLists};
use arrowwood_spill::{Region, Reservation};

use crate::Result;
use crate::context::{Context, MIB, lock, unlocked};
use crate::pages::{BlockLayout, Layout, MOST_ROWS, PageCodes};
use crate::pipeline::for_each;
use crate::runs::even_runs;

/// Rows are gathered this many at a time, to stay in the second-level cache.
const STAGED: usize = 2048;
/// Fewer rows than this are joined with others first, since each pass over them fetches a tile's bins.
const FEWEST_ALONE: usize = STAGED / 4;
/// Only a segment of at most this many bins is summed by several tasks.
const MOST_SHARED_BINS: usize = 16_384;

/// The list of a root's rows.
static ALL_ROWS: [u16; MOST_ROWS] = {
    let (mut rows, mut row) = ([0; MOST_ROWS], 0);
    while row < MOST_ROWS {
        rows[row] = row as u16;
        row += 1;
    }
    rows
};

/// One node's bins: block after block, and within a block output after output. Dropping it returns it to its pool.
pub(crate) struct Histogram {
    bytes: Option<Region>,
    /// The bins in use.
    len: usize,
    idle: Arc<Mutex<Vec<Region>>>,
}

impl Deref for Histogram {
    type Target = [Bin];

    fn deref(&self) -> &[Bin] {
        self.bytes.as_deref().map_or(&[], |bytes| &bytemuck::cast_slice(bytes)[..self.len])
    }
}

impl DerefMut for Histogram {
    fn deref_mut(&mut self) -> &mut [Bin] {
        self.bytes.as_deref_mut().map_or(&mut [], |bytes| &mut bytemuck::cast_slice_mut(bytes)[..self.len])
    }
}

impl Drop for Histogram {
    fn drop(&mut self) {
        lock(&self.idle).extend(self.bytes.take());
    }
}

/// Histograms up to a capacity, taken from the budget when they are first needed.
pub(crate) struct Pool {
    pub capacity: usize,
    bytes: usize,
    cost: usize,
    made: usize,
    idle: Arc<Mutex<Vec<Region>>>,
}

impl Pool {
    /// The memory for a histogram and for the tasks that work on it.
    pub fn cost(bins: usize, blocks: usize, width: usize) -> usize {
        width * (bins.next_multiple_of(4) * size_of::<Bin>() + 320 * blocks) + 512
    }

    /// For layouts of up to so many bins and blocks.
    pub fn new(bins: usize, blocks: usize, width: usize, capacity: usize) -> Self {
        let (bytes, cost) =
            (width * bins.next_multiple_of(4) * size_of::<Bin>(), Self::cost(bins, blocks, width));
        Self { capacity, bytes, cost, made: 0, idle: Arc::default() }
    }

    pub fn most_bytes(&self) -> usize {
        self.capacity * self.cost
    }

    /// A histogram of `len` bins, with anything in it.
    pub fn take(&mut self, context: &Context, len: usize) -> Result<Histogram> {
        if lock(&self.idle).is_empty() {
            let count = (4 * MIB / self.bytes).min(self.capacity.saturating_sub(self.made)).max(1);
            let memory: Reservation = context.store.reserve("the histograms", count * self.cost)?;
            let mut slab = Region::new(count * self.bytes, vec![memory])?;
            lock(&self.idle).extend(std::iter::from_fn(|| slab.take(self.bytes)));
            self.made += count;
        }
        Ok(Histogram { bytes: lock(&self.idle).pop(), len, idle: self.idle.clone() })
    }
}

/// A page after partitioning.
pub(crate) struct Partitioned<'a> {
    pub codes: PageCodes,
    /// Lane after lane.
    pub gradients: Buffer,
    /// For each tree.
    pub groups: Vec<NodeRows<'a>>,
}

/// A page's rows of one tree's chosen nodes.
pub(crate) enum NodeRows<'a> {
    /// For a page of one dense block and a tree of one output, as far as there is room. Larger copies
    /// would leave the cache, and then cost as much as they save.
    Copied(RowCopies<'a>),
    Listed(RowLists),
}

/// Whose rows one output of a histogram sums.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target<'a> {
    pub tree: usize,
    pub lane: usize,
    /// The node's group in its tree; none for a root, which has every row.
    pub group: Option<usize>,
    pub scale: Scale,
    /// Whether to sum each feature; all if absent.
    pub features: Option<&'a [bool]>,
}

/// A page's rows of one node.
#[derive(Clone, Copy)]
enum Members<'p> {
    All,
    Copied((&'p [Row], &'p [Gradient])),
    Listed(&'p [u16]),
}

impl Target<'_> {
    fn members<'p>(&self, page: &'p Partitioned<'_>) -> Members<'p> {
        self.group.map_or(Members::All, |group| match &page.groups[self.tree] {
            NodeRows::Copied(copies) => Members::Copied(copies.rows(group)),
            NodeRows::Listed(lists) => Members::Listed(lists.rows(group)),
        })
    }

    fn count(&self, page: &Partitioned<'_>) -> usize {
        match self.members(page) {
            Members::All => page.codes.rows,
            Members::Copied((rows, _)) => rows.len(),
            Members::Listed(rows) => rows.len(),
        }
    }

    fn gradients<'p>(&self, page: &'p Partitioned<'_>) -> &'p [Gradient] {
        &bytemuck::cast_slice(&page.gradients)[self.lane * page.codes.rows..][..page.codes.rows]
    }
}

/// One thread's buffers.
pub(crate) struct Scratch {
    rows: Vec<Row>,
    gradients: Vec<Gradient>,
    fixed: Vec<Bin>,
    private: Vec<Bin>,
    /// All zero between tasks.
    joints: Vec<JointBins>,
}

impl Scratch {
    pub const BYTES: usize = STAGED * (MAX_STRIDE + 24)
        + MOST_SHARED_BINS * size_of::<Bin>()
        + MAX_STRIDE / 2 * size_of::<JointBins>();

    pub fn new() -> Self {
        Self {
            rows: vec![Row::default(); STAGED],
            gradients: vec![Gradient::default(); STAGED],
            fixed: vec![Bin::default(); STAGED],
            private: Vec::new(),
            joints: vec![[Bin::default(); BYTE_CODES]; MAX_STRIDE / 2],
        }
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

/// Splits a histogram by block.
pub(crate) fn segments<'a>(
    mut bins: &'a mut [Bin],
    layout: &'a Layout,
) -> impl Iterator<Item = &'a mut [Bin]> {
    let width = bins.len() / layout.bins();
    layout.blocks.iter().filter_map(move |block| bins.split_off_mut(..width * block.bins.len()))
}

/// The histograms of one sweep, while it runs.
pub(crate) struct Builder<'a> {
    layout: &'a Layout,
    targets: &'a [Target<'a>],
    /// Target after target.
    segments: Vec<(Mutex<Segment<'a>>, Next)>,
}

struct Task {
    target: usize,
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
        let tasks = self.tasks(wave, context.threads());
        // Small tasks go to a thread in runs, so that each can fetch the bins of the next.
        let enough =
            (tasks.iter().map(|task| task.rows).sum::<usize>() / (16 * context.threads())).min(8 * STAGED);
        let mut rows = 0;
        let runs = Vec::from_iter(tasks.split_inclusive(|task| {
            rows = if rows + task.rows < enough { rows + task.rows } else { 0 };
            rows == 0
        }));
        let segment = |task: &Task| &self.segments[task.target * self.layout.blocks.len() + task.block];
        for_each(context, scratch, runs.into_iter(), |scratch, run| {
            for (at, task) in run.iter().enumerate() {
                let ((own, _), &(_, next)) = (segment(task), segment(run.get(at + 1).unwrap_or(task)));
                if task.pages.len() == wave.len() {
                    self.sum(context.simd, scratch, task, wave, lock(own).bins(), next);
                    continue;
                }
                let mut private = std::mem::take(&mut scratch.private);
                private.clear();
                private.resize(self.layout.blocks[task.block].bins.len(), Bin::default());
                self.sum(context.simd, scratch, task, wave, &mut private, segment(task).1);
                kernel::add(context.simd, lock(own).bins(), &private);
                scratch.private = private;
            }
            Ok(())
        })
    }

    /// Clears whatever no row reached.
    pub fn finish(self) {
        self.segments.into_iter().for_each(|(segment, _)| _ = unlocked(segment).bins());
    }

    /// A block at a time, so that its codes stay in cache, and within it the largest task first.
    fn tasks(&self, wave: &[Partitioned<'_>], threads: usize) -> Vec<Task> {
        let sizes: Vec<usize> =
            self.targets.iter().map(|target| wave.iter().map(|page| target.count(page)).sum()).collect();
        let work = sizes.iter().sum::<usize>() * self.layout.blocks.len();
        let most = if threads == 1 { usize::MAX } else { (work / (6 * threads)).max(4 * STAGED) };
        let mut tasks = Vec::new();
        for (block, layout) in self.layout.blocks.iter().enumerate() {
            let first = tasks.len();
            for (target, &size) in sizes.iter().enumerate().filter(|(_, size)| **size > 0) {
                let parts = if layout.bins.len() <= MOST_SHARED_BINS {
                    size.div_ceil(most).min(wave.len())
                } else {
                    1
                };
                tasks.extend((0..parts).map(|part| {
                    let pages = part * wave.len() / parts..(part + 1) * wave.len() / parts;
                    Task { target, block, pages, rows: size / parts }
                }));
            }
            tasks[first..].sort_by_key(|task| std::cmp::Reverse(task.rows));
        }
        tasks
    }

    fn sum(
        &self,
        simd: Simd,
        scratch: &mut Scratch,
        task: &Task,
        wave: &[Partitioned<'_>],
        bins: &mut [Bin],
        next: Next,
    ) {
        let (target, layout) = (&self.targets[task.target], &self.layout.blocks[task.block]);
        let some_columns: Option<Vec<(u32, u32)>> = target.features.map(|wanted| {
            let columns = (0..).zip(layout.starts.iter().copied()).zip(&layout.features);
            columns.filter(|(_, feature)| wanted[**feature]).map(|(column, _)| column).collect()
        });
        let has_total = target.group.is_none() && task.block == 0;
        if some_columns.as_ref().is_some_and(Vec::is_empty) && !has_total {
            return;
        }
        let pages =
            wave[task.pages.clone()].iter().map(|page| (page, page.codes.block(self.layout, task.block)));
        // Spreading a joint costs about as much as four rows for each of its bins.
        let joints_pay = some_columns.is_none()
            && layout.joints.iter().map(|joint| task.rows * (joint.columns().len() - 3)).sum::<usize>()
                > layout.joints.iter().map(|joint| 4 * joint.bins()).sum();
        let joints = if joints_pay { &layout.joints[..] } else { &[] };
        let first_alone = joints.last().map_or(0, |joint| joint.columns().end);
        let Scratch { rows: staged_rows, gradients: staged_gradients, fixed, joints: joint_bins, .. } =
            scratch;
        let mut left = task.rows;
        let mut add = |codes: Staged<'_>, gradients: &[Gradient]| {
            let fixed = &mut fixed[..gradients.len()];
            kernel::quantize(simd, gradients, target.scale, fixed);
            left = left.saturating_sub(gradients.len());
            let next = if left == 0 { next } else { Next::at(bins) };
            match (codes, &some_columns) {
                (Staged::Dense(block), Some(columns)) => {
                    accumulate_columns(simd, block, columns, fixed, bins, next)
                }
                (Staged::Dense(block), None) => {
                    if !joints.is_empty() {
                        accumulate_joints(simd, block, joints, fixed, joint_bins, Next::at(bins));
                    }
                    accumulate(simd, block, first_alone, &layout.starts, fixed, bins, next)
                }
                (Staged::Sparse(block, rows), _) => accumulate_sparse(simd, block, rows, fixed, bins),
            }
            if has_total {
                bins[0] = bins[0] + kernel::total(fixed);
            }
        };
        let mut staged = 0;
        for (page, codes) in pages {
            let (members, gradients) = (target.members(page), target.gradients(page));
            let block = match codes {
                Codes::Dense(block) => block,
                Codes::Sparse(block) => {
                    let all = &ALL_ROWS[..gradients.len()];
                    let rows = match members {
                        Members::All => all,
                        Members::Listed(rows) => rows,
                        Members::Copied(_) => unreachable!("only a page of one dense block is copied"),
                    };
                    for rows in rows.chunks(STAGED) {
                        staged_gradients
                            .iter_mut()
                            .zip(rows)
                            .for_each(|(to, &row)| *to = gradients[usize::from(row)]);
                        add(Staged::Sparse(block, rows), &staged_gradients[..rows.len()]);
                    }
                    continue;
                }
            };
            let mut add_in_place = |block: Block<'_>, gradients: &[Gradient]| {
                for rows in even_runs(gradients.len() as u64, STAGED as u64) {
                    let rows = rows.start as usize..rows.end as usize;
                    add(Staged::Dense(block.slice(rows.clone())), &gradients[rows]);
                }
            };
            let (mut done, count) = match members {
                Members::All => {
                    add_in_place(block, gradients);
                    continue;
                }
                Members::Copied((rows, gradients)) if rows.len() >= FEWEST_ALONE => {
                    add_in_place(gathered(rows, layout), gradients);
                    continue;
                }
                _ => (0, target.count(page)),
            };
            while done < count {
                let now = done..count.min(done + STAGED - staged);
                let places = staged..staged + now.len();
                (done, staged) = (now.end, places.end);
                let (to_rows, to_gradients) =
                    (&mut staged_rows[places.clone()], &mut staged_gradients[places]);
                if let Members::Listed(rows) = members {
                    kernel::gather(simd, block, gradients, &rows[now], to_rows, to_gradients);
                } else if let Members::Copied((rows, gradients)) = members {
                    to_rows.copy_from_slice(&rows[now.clone()]);
                    to_gradients.copy_from_slice(&gradients[now]);
                }
                if staged == STAGED {
                    add(Staged::Dense(gathered(staged_rows, layout)), staged_gradients);
                    staged = 0;
                }
            }
        }
        if staged > 0 {
            add(Staged::Dense(gathered(&staged_rows[..staged], layout)), &staged_gradients[..staged]);
        }
        joints.iter().zip(joint_bins).for_each(|(joint, sums)| joint.spread(sums, &layout.starts, bins));
    }
}

/// Rows that are ready to be summed.
enum Staged<'a> {
    Dense(Block<'a>),
    Sparse(Sparse<'a>, &'a [u16]),
}

fn gathered<'a>(rows: &'a [Row], layout: &BlockLayout) -> Block<'a> {
    Block::new(rows.as_flattened(), MAX_STRIDE, layout.width.unwrap_or(Width::One))
}
