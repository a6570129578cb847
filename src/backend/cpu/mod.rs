//! The CPU backend.
//!
//! A sweep takes the pages in groups that fit the last-level cache. Threads share a group by page to load and partition
//! it (`page_step`), and then by node and block of features to add it to the histograms. `scheduler` orders that work.
//! Small nodes are summed after the sweep instead, as `level` explains.

mod level;
mod margins;
mod page_step;
mod plan;
mod row_set;
mod scheduler;
mod splits;
mod sweep;

use arrowwood_kernels::histogram::GradientSum;
use arrowwood_kernels::partition::Position;
use arrowwood_spill::{Blob, Reservation};

use self::page_step::ThreadState;
pub(crate) use self::plan::CpuPlan;
use self::row_set::{RowSet, RowState, TrainingPage};
use self::splits::Pair;
use self::sweep::{SweepWork, select};
use super::Learner;
use super::fused::{self, Prefetch};
use crate::loss::metric::MetricValue;
use crate::model::Tree;
use crate::runtime::parallel::for_each;
use crate::stages::evaluate::{CategoryBytes, SplitFinder, SplitInfo};
use crate::stages::histogram::{self, BufferPool, Histogram, HistogramPool};
use crate::stages::node::NodeId;
use crate::stages::pages::{self, Layout, PageGrouper, PageSet, Rebinner};
use crate::stages::sketch::FeatureCuts;
use crate::tree::backend::{
    Backend, FoundSplit, GradientSummary, Level, MarginSummary, PendingNode, RoundPlan, RowSetId, RowSetUse,
    SiblingPair, Timings,
};
use crate::{Result, Rows};

/// A copy of what one round's trees use of the training pages: the sampled rows and features, in the round's bins.
struct RoundCopy {
    rebinner: Rebinner,
    /// The round's cuts, unless they are the stored ones.
    cuts: Option<Vec<FeatureCuts>>,
    /// The copied pages, once a sweep has made them.
    pages: Option<Vec<TrainingPage>>,
}

/// The CPU backend. `P` is an integer that is wide enough for the id of any node.
pub(crate) struct Cpu<'a, P> {
    learner: Learner<'a>,
    sets: Vec<RowSet>,
    /// The row state of each training set.
    training_state: RowState,
    /// The set that the current round's trees are grown on.
    round_rows: RowSetId,
    /// Whether all of those rows are at the roots, whatever their stored positions say.
    at_roots: bool,
    /// Whether each round's trees are grown on a copy.
    grows_on_copies: bool,
    copy: Option<RoundCopy>,
    prefetch: Option<Prefetch<Histogram>>,
    pool: HistogramPool,
    /// Under `approx`, the pool for the roots' histograms with the stored cuts.
    sketch_pool: Option<HistogramPool>,
    grouper: PageGrouper,
    /// The direction of the next sweep. Sweeps alternate, so that each starts on the pages that were read last.
    backwards: bool,
    threads: Vec<ThreadState<P>>,
    scratch: Vec<histogram::Scratch>,
    gather_buffers: BufferPool,
    category_bytes: CategoryBytes,
    timings: Timings,
    _memory: Reservation,
}

impl<'a, P: Position> Cpu<'a, P> {
    /// `sets` are the training set and then the evaluation sets. Their row state gets memory first, and spilled training
    /// pages are then read back into whatever is left.
    pub fn new(learner: Learner<'a>, plan: CpuPlan, sets: Vec<PageSet>) -> Result<Self> {
        let Learner { context, shape, split_finder, .. } = learner;
        let store = &context.store;
        let memory = store.reserve("boosting", plan.working_bytes)?;
        let gather_buffers = BufferPool::default();
        gather_buffers.allocate(
            plan.gather_buffers,
            plan.gather_buffer_bytes,
            store.reserve("boosting", plan.gather_buffers * plan.gather_buffer_bytes)?,
        )?;
        let kept_for_copy = store.reserve("the round's pages", plan.copy_bytes.unwrap_or(0))?;

        let training_state = RowState {
            position_bytes: if plan.copy_bytes.is_some() { 0 } else { shape.trees() * size_of::<P>() },
            lanes: shape.lanes(),
            packs: plan.pack && !learner.differentiates_by_page(),
        };
        let new_set = |(set, usage)| RowSet::new(&learner, set, training_state.for_use(usage));
        let sets: Vec<RowSet> =
            sets.into_iter().zip(RowSetUse::of_first_sets()).map(new_set).collect::<Result<_>>()?;

        let training = &sets[RowSetId::TRAINING.0];
        let stored_bins = training.layout.bins();
        let blocks = training.layout.blocks.len();
        let round_bins = if plan.sketches > 0 { plan.bins } else { plan.bins.max(stored_bins) };
        // A copy's layout can have two more blocks than the stored one.
        let pool = HistogramPool::new(round_bins, blocks + 2, shape.leaf_width, plan.histograms);
        let sketch_pool = HistogramPool::new(stored_bins, blocks, shape.leaf_width, plan.sketches);
        let histogram_bytes = store.budget().free().min(pool.max_bytes() + sketch_pool.max_bytes());
        let kept_for_histograms = store.reserve("the histograms", histogram_bytes)?;
        for blob in training.pages.iter().flat_map(|page| &page.page.blocks) {
            context.check_cancelled()?;
            store.repin(blob)?;
        }
        drop((kept_for_histograms, kept_for_copy));

        Ok(Self {
            sets,
            training_state,
            round_rows: RowSetId::TRAINING,
            at_roots: true,
            grows_on_copies: plan.copy_bytes.is_some(),
            copy: None,
            prefetch: None,
            pool,
            sketch_pool: (plan.sketches > 0).then_some(sketch_pool),
            grouper: plan.grouper,
            backwards: false,
            threads: (0..context.threads()).map(|_| ThreadState::new(&learner)).collect(),
            scratch: (0..context.threads()).map(|_| histogram::Scratch::new(shape.lanes())).collect(),
            gather_buffers,
            category_bytes: SplitFinder::category_bytes(
                split_finder.features,
                split_finder.max_cat_threshold,
                shape.leaf_width,
            ),
            timings: Timings::default(),
            learner,
            _memory: memory,
        })
    }

    /// Arranges for the next sweep to copy the rows and features that the trees of `plan` use.
    fn start_copy(&mut self, plan: &RoundPlan, cuts: Option<Vec<FeatureCuts>>) {
        let stored = self.learner.split_finder.features;
        let features = plan.features_used();
        let rebinner =
            Rebinner::new(&self.sets[plan.rows.0].layout, stored, cuts.as_deref(), features.as_deref());
        self.copy = Some(RoundCopy { rebinner, cuts, pages: None });
    }

    /// The cuts that the round's trees are grown with.
    fn round_cuts(&self) -> &[FeatureCuts] {
        self.copy.as_ref().and_then(|copy| copy.cuts.as_deref()).unwrap_or(self.learner.split_finder.features)
    }

    /// The pages that the round's trees are grown on, unless a sweep has yet to copy them.
    fn round_pages(&self) -> Option<&[TrainingPage]> {
        self.copy.as_ref().map_or(Some(&self.sets[self.round_rows.0].pages), |copy| copy.pages.as_deref())
    }

    /// The layout of the pages that the round's trees are grown on, and so of its histograms.
    fn round_layout(&self) -> &Layout {
        self.copy.as_ref().map_or(&self.sets[self.round_rows.0].layout, |copy| &copy.rebinner.layout)
    }
}

impl<P: Position> Backend for Cpu<'_, P> {
    type Histogram = Histogram;

    fn attach(&mut self, pages: PageSet, usage: RowSetUse) -> Result<RowSetId> {
        let set = self.sets.push_mut(RowSet::new(&self.learner, pages, self.training_state.for_use(usage))?);
        // Trees read a training set once a level, so other pages make way for it, if all of it then fits.
        let store = &self.learner.context.store;
        let blocks = set.pages.iter().flat_map(|page| &page.page.blocks);
        let bytes: usize = blocks.clone().map(Blob::size).sum();
        if set.is_training && blocks.clone().any(Blob::is_spilled) && bytes <= store.reservable() / 2 {
            drop(store.reserve("a set of rows", bytes)?);
            for blob in blocks {
                store.repin(blob)?;
            }
        }
        Ok(RowSetId(self.sets.len() - 1))
    }

    fn detach_last(&mut self) {
        fused::discard_prefetch(self, RowSetId(self.sets.len() - 1));
        self.sets.pop();
        self.round_rows = RowSetId::TRAINING;
        self.at_roots = true;
        self.copy = None;
    }

    fn reset_margins(&mut self, rows: RowSetId) -> Result<()> {
        fused::discard_prefetch(self, rows);
        let learner = &self.learner;
        let pages = self.sets[rows.0].pages.iter_mut();
        for_each(learner.context, &mut self.scratch, pages, |_, page| page.reset_margins(&learner.intercepts))
    }

    fn add_trees(&mut self, rows: RowSetId, trees: &[&Tree]) -> Result<()> {
        fused::discard_prefetch(self, rows);
        self.walk_trees(rows, trees, false)
    }

    fn add_trees_and_measure(&mut self, rows: RowSetId, trees: &[&Tree]) -> Result<Vec<MetricValue>> {
        fused::discard_prefetch(self, rows);
        self.walk_trees(rows, trees, true)?;
        fused::finish_metrics(self, rows)
    }

    fn scan(&mut self, rows: RowSetId, backwards: bool, each: &mut dyn FnMut(Rows<'_>)) -> Result<()> {
        for TrainingPage { page, margins, .. } in pages::in_order(&self.sets[rows.0].pages, backwards) {
            self.learner.context.check_cancelled()?;
            each(page.with_margins(&page.targets.read()?, margins.read()?.typed_data()));
        }
        Ok(())
    }

    fn compute_gradients(&mut self, plan: &RoundPlan) -> Result<GradientSummary> {
        fused::compute_gradients(self, plan)
    }

    fn histogram_capacity(&self) -> usize {
        self.sketch_pool.as_ref().filter(|_| self.copy.is_none()).unwrap_or(&self.pool).capacity
    }

    fn build_histograms(
        &mut self,
        plan: &RoundPlan,
        trees: &[Tree],
        advance: bool,
        nodes: &[NodeId],
    ) -> Result<Vec<Histogram>> {
        if let Some(roots) = fused::take_roots(self, plan, nodes) {
            return Ok(roots);
        }
        let (selections, requests) =
            select(plan, trees, nodes.iter().map(|&id| (id, &plan.features[id.tree])));
        let work = SweepWork { selections: &selections, requests: &requests, holds_pages: false };
        Ok(self.sweep_level(trees, advance, work)?.histograms)
    }

    fn find_splits(&mut self, pairs: &mut [SiblingPair<Histogram>]) -> Result<Vec<[Option<SplitInfo>; 2]>> {
        let _memory = self.reserve_categories(pairs.len())?;
        let pairs = pairs.iter_mut().map(|SiblingPair { built: (node, histogram), sibling }| Pair {
            node,
            histogram: Some(histogram),
            unsummed: None,
            sibling: sibling.as_mut(),
        });
        self.search_pairs(pairs.collect(), Vec::new())
    }

    fn search_level(
        &mut self,
        level: Level<'_>,
        pending: Vec<PendingNode<Histogram>>,
    ) -> Result<Vec<FoundSplit<Histogram>>> {
        self.sum_and_search(level, pending)
    }

    fn update_margins(
        &mut self,
        rows: RowSetId,
        trees: &[Tree],
        next: Option<&RoundPlan>,
    ) -> Result<MarginSummary> {
        fused::update_margins(self, rows, trees, next)
    }

    fn root_sums(&mut self, histogram: &Histogram) -> Result<Vec<GradientSum>> {
        // The first bin of each output's part of a block holds the node's total.
        let totals = histogram.iter().step_by(self.round_layout().blocks[0].bins.len());
        Ok(totals.take(self.learner.shape.leaf_width).copied().collect())
    }

    fn read_bins(
        &mut self,
        histogram: &Histogram,
        each: &mut dyn FnMut(usize, usize, &[GradientSum]),
    ) -> Result<()> {
        let width = self.learner.shape.leaf_width;
        for block in &self.sets[self.round_rows.0].layout.blocks {
            let outputs =
                histogram[width * block.bins.start..width * block.bins.end].chunks(block.bins.len());
            for (output, bins) in outputs.enumerate() {
                for (&feature, &start) in block.features.iter().zip(&block.starts) {
                    each(output, feature, &bins[start as usize..]);
                }
            }
        }
        Ok(())
    }

    fn feature_bins(&mut self, histogram: &Histogram, feature: usize) -> Result<Vec<GradientSum>> {
        let layout = self.round_layout();
        let block_start = layout.blocks[layout.locations[feature].block].bins.start;
        // Each earlier block is there once for every output.
        let first = layout.first_bin(feature) + (self.learner.shape.leaf_width - 1) * block_start;
        Ok(histogram[first..][..self.round_cuts()[feature].count].into())
    }

    fn rebin(&mut self, plan: &RoundPlan, cuts: Vec<FeatureCuts>) -> Result<()> {
        self.start_copy(plan, Some(cuts));
        Ok(())
    }

    fn timings(&self) -> Timings {
        self.timings
    }
}
