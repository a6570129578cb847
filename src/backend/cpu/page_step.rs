//! The first half of a sweep on the CPU: the work on each page by itself, before its rows are added to histograms.

use arrow_buffer::Buffer;
use arrowwood_kernels::histogram::{Gradient, add_magnitudes};
use arrowwood_kernels::loss;
use arrowwood_kernels::partition::Position;
use arrowwood_kernels::sum::ExactSum;
use arrowwood_spill::{Blob, Tier};

use super::margins::{GradientsOut, MarginUpdater, MarginUses};
use super::row_set::TrainingPage;
use crate::Result;
use crate::backend::Learner;
use crate::backend::fused::GradientPass;
use crate::stages::histogram::{BufferPool, PartitionedPage};
use crate::stages::pages::{Layout, Page, PageBatch, Rebinner};
use crate::stages::partition::PagePartitioner;
use crate::stages::partition::{RoutingTable, SelectedNodes};
use crate::tree::sampling::{GradientSizes, RowSampler};

/// One thread's buffers, and its part of the sums over rows.
pub(super) struct ThreadState<P> {
    pub updater: MarginUpdater<P>,
    partition_scratch: Vec<u32>,
    /// For each lane, the sum of the gradients' absolute values and the sum of the hessians.
    pub magnitudes: Vec<[ExactSum; 2]>,
    pub gradient_sizes: GradientSizes,
    /// The copies that this thread has made of the sampled rows of pages.
    pub copied_pages: Vec<TrainingPage>,
}

impl<P: Position> ThreadState<P> {
    pub fn new(learner: &Learner<'_>) -> Self {
        Self {
            updater: MarginUpdater::new(learner),
            partition_scratch: Vec::new(),
            magnitudes: vec![Default::default(); learner.shape.lanes()],
            gradient_sizes: RowSampler::no_sizes(),
            copied_pages: Vec::new(),
        }
    }
}

/// What a sweep does to the rows.
#[derive(Clone, Copy)]
pub(super) enum SweepKind<'a> {
    /// The work between two rounds, after which every row is at the roots.
    BetweenRounds(&'a GradientPass<'a>),
    /// The rows move one level down these trees.
    Advance(&'a [RoutingTable]),
    /// The rows stay, because their level needs more than one sweep.
    Stay,
}

/// The work of one sweep on each page.
pub(super) struct PageStep<'a> {
    pub learner: &'a Learner<'a>,
    pub layout: &'a Layout,
    pub kind: SweepKind<'a>,
    /// For each tree, the nodes whose rows are wanted.
    pub selections: &'a [SelectedNodes],
    /// Whether every row is at the roots, whatever the stored positions say.
    pub at_roots: bool,
    /// If present, the rows that have a gradient are copied out, and the histograms are built from the copy.
    pub rebinner: Option<&'a Rebinner>,
    pub gather_buffers: &'a BufferPool,
}

impl PageStep<'_> {
    /// Lists the blobs that [`Self::run`] reads, so that they can be prefetched.
    pub fn blobs(&self, page: &TrainingPage, each: &mut dyn FnMut(&Blob)) {
        page.level_blobs().for_each(&mut *each);
        if let SweepKind::BetweenRounds(_) = self.kind {
            each(&page.page.targets);
            each(&page.margins);
        }
    }

    /// Returns the page as the histogram stage takes it, or `None` if it has no rows for any histogram.
    pub fn run<P: Position>(
        &self,
        thread: &mut ThreadState<P>,
        page: &mut TrainingPage,
    ) -> Result<Option<PartitionedPage>> {
        let batch = page.page.load()?;
        match self.kind {
            SweepKind::BetweenRounds(pass) => self.between_rounds(pass, thread, page, batch),
            SweepKind::Advance(_) | SweepKind::Stay => self.partition(thread, page, batch),
        }
    }

    fn partition<P: Position>(
        &self,
        thread: &mut ThreadState<P>,
        page: &mut TrainingPage,
        batch: PageBatch,
    ) -> Result<Option<PartitionedPage>> {
        let rows = page.page.rows;
        let stored = page.gradients.read()?;
        let gradients = if page.is_packed { self.unpack(stored.typed_data()) } else { stored };
        let blocks = batch.blocks(self.layout);
        let mut gather_buffer = self.gather_buffers.acquire();
        let mut partitioner = PagePartitioner::new(
            self.learner.context.simd,
            self.learner.shape,
            &blocks,
            bytemuck::cast_slice(&gradients),
            &mut thread.partition_scratch,
            gather_buffer.as_deref_mut(),
        );

        if let SweepKind::Advance(trees) = self.kind {
            let mut edit = page.positions.edit(!self.at_roots)?;
            if self.at_roots {
                edit.fill(0);
            }
            let positions = bytemuck::cast_slice_mut::<_, P>(&mut edit).chunks_exact_mut(rows);
            for ((tree, positions), selection) in trees.iter().zip(positions).zip(self.selections) {
                partitioner.advance(tree, positions);
                partitioner.group(positions, selection);
            }
            edit.commit()?;
        } else if let Some(stored) = self.stored_positions(page)? {
            let positions = bytemuck::cast_slice::<_, P>(&stored).chunks_exact(rows);
            for (positions, selection) in positions.zip(self.selections) {
                partitioner.group(positions, selection);
            }
        }

        let node_rows = partitioner.finish();
        match self.rebinner {
            Some(rebinner) => self.copy_sample(rebinner, thread, &batch, bytemuck::cast_slice(&gradients)),
            None => Ok(Some(PartitionedPage { batch, gradients, node_rows, gather_buffer })),
        }
    }

    fn between_rounds<P: Position>(
        &self,
        pass: &GradientPass<'_>,
        thread: &mut ThreadState<P>,
        page: &mut TrainingPage,
        batch: PageBatch,
    ) -> Result<Option<PartitionedPage>> {
        let margins = match pass.trees {
            Some(trees) => self.add_trees(trees, pass.weighs_leaves, thread, page, &batch)?,
            None => page.margins.read()?,
        };

        let changes_gradients = pass.differentiate.is_some() || pass.sample.is_some();
        let keeps_gradients = pass.differentiate.is_none();
        let mut edit = changes_gradients.then(|| page.gradients.edit(keeps_gradients)).transpose()?;
        let gradients = match pass.differentiate.as_ref().zip(edit.as_deref_mut()) {
            Some((_, bytes)) if page.is_packed => GradientsOut::Packed(bytemuck::cast_slice_mut(bytes)),
            Some((stats, bytes)) => GradientsOut::Whole(stats, bytemuck::cast_slice_mut(bytes)),
            None => GradientsOut::None,
        };
        if pass.trees.is_some() || pass.sums_spread || pass.differentiate.is_some() {
            let uses = MarginUses { measure: pass.trees.is_some(), spread: pass.sums_spread, gradients };
            thread.updater.use_margins(self.learner, &page.page, margins.typed_data(), uses)?;
        }

        let Some(mut edit) = edit else { return Ok(None) };
        if page.is_packed {
            // Gradients are packed only where no rows are sampled.
            let gradients = self.unpack(edit.commit()?.typed_data());
            self.add_magnitudes(thread, bytemuck::cast_slice(&gradients));
            return Ok(Some(PartitionedPage::at_roots(batch, gradients)));
        }
        let gradients: &mut [Gradient] = bytemuck::cast_slice_mut(&mut edit);
        let (sampler, rows) = (self.learner.sampler, page.page.rows);
        let Some(draw) = pass.sample else {
            sampler.count_sizes(gradients, rows, &mut thread.gradient_sizes);
            edit.commit()?;
            return Ok(None);
        };

        let targets = (page.page.target_layout.groups > 0).then(|| page.page.targets.read()).transpose()?;
        let marks = targets.as_ref().and_then(|targets| page.page.split_targets(targets).groups);
        let simd = self.learner.context.simd;
        sampler.apply(simd, draw.round, draw.threshold, (page.page.first_row, marks), gradients, rows);
        self.add_magnitudes(thread, gradients);
        let Some(rebinner) = self.rebinner else {
            return Ok(Some(PartitionedPage::at_roots(batch, edit.commit()?)));
        };
        let copy = self.copy_sample(rebinner, thread, &batch, gradients);
        // The trees grow on the copy, so nothing reads these gradients again.
        edit.discard();
        copy
    }

    /// Moves the rows the rest of the way to their leaves, and returns the margins with those leaves added.
    fn add_trees<P: Position>(
        &self,
        trees: &[RoutingTable],
        weighs_leaves: bool,
        thread: &mut ThreadState<P>,
        page: &mut TrainingPage,
        batch: &PageBatch,
    ) -> Result<Buffer> {
        let blocks = batch.blocks(self.layout);
        let stored = self.stored_positions(page)?;
        let mut positions =
            stored.iter().flat_map(|all| bytemuck::cast_slice(all).chunks_exact(page.page.rows));
        let mut margins = page.margins.edit(true)?;
        let targets = page.page.targets.read()?;
        let mut first_node = 0;
        for tree in trees {
            thread.updater.add_tree(&blocks, tree, positions.next(), bytemuck::cast_slice_mut(&mut margins));
            let nodes = first_node..first_node + tree.rules.len();
            first_node = nodes.end;
            if weighs_leaves {
                let weights = page.page.split_targets(&targets).weights;
                thread.updater.weigh_leaves(nodes, weights, self.learner.weight_scale);
            }
        }
        Ok(margins.commit()?)
    }

    /// The rows' positions, or `None` if they are all at the roots.
    fn stored_positions(&self, page: &TrainingPage) -> Result<Option<Buffer>> {
        Ok((!self.at_roots).then(|| page.positions.read()).transpose()?)
    }

    fn unpack(&self, packed: &[f32]) -> Buffer {
        let Learner { context, task, .. } = self.learner;
        let rows = packed.len() / task.outputs;
        // A gradient has the size of a `u64`, of which an Arrow buffer can be made without a copy.
        let mut whole = vec![0u64; packed.len()];
        let outputs =
            packed.chunks_exact(rows).zip(bytemuck::cast_slice_mut(&mut whole).chunks_exact_mut(rows));
        for (loss, (packed, out)) in (0..).map_while(|output| task.packed_derivative(output)).zip(outputs) {
            loss::unpack(context.simd, loss, packed, out);
        }
        whole.into()
    }

    fn add_magnitudes<P>(&self, thread: &mut ThreadState<P>, gradients: &[Gradient]) {
        let lanes = gradients.chunks_exact(gradients.len() / thread.magnitudes.len());
        for (lane, sums) in lanes.zip(&mut thread.magnitudes) {
            add_magnitudes(self.learner.context.simd, lane, sums);
        }
    }

    /// Copies the rows that have a gradient for some tree to a new page, which `thread` keeps. Returns `None` if the
    /// sample has none of this page's rows.
    fn copy_sample<P: Position>(
        &self,
        rebinner: &Rebinner,
        thread: &mut ThreadState<P>,
        batch: &PageBatch,
        gradients: &[Gradient],
    ) -> Result<Option<PartitionedPage>> {
        let (store, rows) = (&self.learner.context.store, batch.rows);
        let mut is_sampled = vec![false; rows];
        for lane in gradients.chunks_exact(rows) {
            for (is_sampled, gradient) in is_sampled.iter_mut().zip(lane) {
                *is_sampled |= *gradient != Gradient::default();
            }
        }
        let sampled: Vec<u16> = (0..rows).filter(|&row| is_sampled[row]).map(|row| row as u16).collect();
        if sampled.is_empty() {
            return Ok(None);
        }
        let mut sampled_gradients = Vec::with_capacity(sampled.len() * gradients.len() / rows);
        for lane in gradients.chunks_exact(rows) {
            sampled_gradients.extend(sampled.iter().map(|&row| lane[usize::from(row)]));
        }

        let put = |bytes: &[u8]| store.put(Tier::RoundCopy, bytes, 1);
        let blocks =
            rebinner.copy(self.layout, batch, &sampled).map(|bytes| put(&bytes)).collect::<Result<_, _>>()?;
        let page = Page {
            rows: sampled.len(),
            first_row: 0,
            blocks,
            targets: put(&[])?,
            target_layout: Default::default(),
        };
        let copy = thread.copied_pages.push_mut(TrainingPage {
            page,
            margins: put(&[])?,
            is_packed: false,
            gradients: put(bytemuck::cast_slice(&sampled_gradients))?,
            positions: store
                .put_zeroed(Tier::RoundCopy, sampled.len() * self.learner.shape.trees() * size_of::<P>())?,
        });
        Ok(Some(PartitionedPage::at_roots(copy.page.load()?, copy.gradients.read()?)))
    }
}
