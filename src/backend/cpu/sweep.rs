//! The two kinds of pass over a row set: the sweep that builds histograms, and the one that only adds trees.

use arrowwood_kernels::partition::Position;
use arrowwood_kernels::sum::ExactSum;
use arrowwood_spill::{Blob, Tier};

use super::margins::{GradientsOut, MarginUses};
use super::page_step::{PageStep, SweepKind, ThreadState};
use super::row_set::TrainingPage;
use super::scheduler::SweepScheduler;
use super::{Cpu, RoundCopy};
use crate::Result;
use crate::backend::Learner;
use crate::backend::fused::{FusedSweeps, GradientPass, PassSums, Prefetch};
use crate::loss::metric::MetricValue;
use crate::model::Tree;
use crate::runtime::parallel::for_each;
use crate::stages::histogram::{Histogram, HistogramBuilder, HistogramRequest};
use crate::stages::node::{FeatureSet, NodeId};
use crate::stages::pages::Layout;
use crate::stages::partition::{BatchScratch, PartitionedPage, RoutingTable, SelectedNodes, TreeBatch};
use crate::tree::backend::{Backend, RoundPlan, RowSetId};
use crate::tree::sampling::{GradientSizes, RowSampler};

/// One request for each output of a node's histogram. `list` is the node's index in its tree's [`SelectedNodes`], or `None`
/// for a root.
fn requests_of<'a>(
    plan: &'a RoundPlan,
    tree: usize,
    list: Option<usize>,
    features: &'a FeatureSet,
) -> impl Iterator<Item = HistogramRequest<'a>> {
    let features = features.as_deref();
    let lanes = (0..plan.shape.leaf_width).map(move |output| plan.shape.lane(tree, output));
    lanes.map(move |lane| HistogramRequest { tree, lane, list, scale: plan.scales[lane], features })
}

/// Selects some `nodes` of `trees`, each with the features to sum. Returns each tree's selection, and the nodes' requests.
pub(super) fn select<'a>(
    plan: &'a RoundPlan,
    trees: &[Tree],
    nodes: impl Iterator<Item = (NodeId, &'a FeatureSet)>,
) -> (Vec<SelectedNodes>, Vec<HistogramRequest<'a>>) {
    let mut selections = vec![SelectedNodes::default(); trees.len()];
    let mut requests = Vec::new();
    for (NodeId { tree, node }, features) in nodes {
        let list = (node > 0).then(|| selections[tree].add(node, trees[tree].nodes.len()));
        requests.extend(requests_of(plan, tree, list, features));
    }
    (selections, requests)
}

/// What a sweep is asked for.
#[derive(Clone, Copy, Default)]
pub(super) struct SweepWork<'a> {
    /// For each tree, the nodes whose rows are listed.
    pub selections: &'a [SelectedNodes],
    /// The histograms to build.
    pub requests: &'a [HistogramRequest<'a>],
    /// Whether to return the partitioned pages, for which the caller has reserved memory.
    pub holds_pages: bool,
}

/// What a sweep returns.
pub(super) struct Swept {
    pub histograms: Vec<Histogram>,
    pub held_pages: Vec<PartitionedPage>,
}

impl<P: Position> Cpu<'_, P> {
    /// Sweeps one level of `trees`. With `advance`, the rows first move down to it.
    pub(super) fn sweep_level(
        &mut self,
        trees: &[Tree],
        advance: bool,
        work: SweepWork<'_>,
    ) -> Result<Swept> {
        if !advance {
            return self.sweep(SweepKind::Stay, work);
        }
        let route = |tree| RoutingTable::new(tree, self.round_cuts(), self.round_layout());
        let routing_tables = Vec::from_iter(trees.iter().map(route));
        let swept = self.sweep(SweepKind::Advance(&routing_tables), work)?;
        self.at_roots = false;
        Ok(swept)
    }

    /// Partitions each page of the round's rows, builds the requested histograms, and sums those over the workers. Once
    /// the round has a copy of its sample, the sweep reads only that.
    fn sweep(&mut self, kind: SweepKind<'_>, work: SweepWork<'_>) -> Result<Swept> {
        let SweepWork { selections, requests, holds_pages } = work;
        let Learner { context, shape, .. } = self.learner;
        let pool = self.sketch_pool.as_mut().filter(|_| self.copy.is_none()).unwrap_or(&mut self.pool);
        let backwards = self.backwards;
        self.backwards = !backwards;

        let (pages, layout, rebinner, at_roots) = match &mut self.copy {
            Some(RoundCopy { rebinner, pages: Some(pages), .. }) => {
                (pages, &rebinner.layout, None, self.at_roots)
            }
            copy => {
                self.timings.sweeps += 1;
                let set = &mut self.sets[self.round_rows.0];
                // If trees grow on a copy, only the copy's rows ever leave the roots.
                let at_roots = self.at_roots || self.grows_on_copies;
                (&mut set.pages, &set.layout, copy.as_ref().map(|copy| &copy.rebinner), at_roots)
            }
        };
        let histogram_layout = rebinner.map_or(layout, |rebinner| &rebinner.layout);
        let bins = shape.leaf_width * histogram_layout.bins();
        let mut histograms = pool.take(context, requests.len() / shape.leaf_width, bins)?;

        let builder = HistogramBuilder::new(histogram_layout, requests, &mut histograms, context.threads());
        let gather_buffers = &self.gather_buffers;
        let step =
            PageStep { learner: &self.learner, layout, kind, selections, at_roots, rebinner, gather_buffers };
        let rows_and_scratch = |page: &TrainingPage| {
            let copied = rebinner.map_or(0, |_| page.page.bin_index_bytes() + page.gradients.size());
            (page.page.rows, page.partitioned_bytes(selections) + copied)
        };
        let blobs = |page: &TrainingPage, each: &mut dyn FnMut(&Blob)| step.blobs(page, each);
        let mut held_pages = Vec::new();
        self.grouper.sweep_overlapped(pages, backwards, rows_and_scratch, blobs, |pages, schedule| {
            let scheduler = SweepScheduler::new(&step, &builder, pages, schedule, holds_pages);
            held_pages.extend(scheduler.run(&mut self.threads, &mut self.scratch, &mut self.timings)?);
            Ok(())
        })?;
        builder.finish();

        if let Some(copy) = &mut self.copy {
            let pages = copy.pages.get_or_insert_default();
            for thread in &mut self.threads {
                pages.append(&mut thread.copied_pages);
            }
        }
        // The padding is summed too. Its stale values are never read, and sums wrap.
        context
            .communicator()
            .allreduce_all(histograms.iter_mut().map(|bins| bytemuck::cast_slice_mut(bins)))?;
        Ok(Swept { histograms, held_pages })
    }

    /// Walks each row down whole trees and adds the leaves to its margins. With `measure`, adds the rows to the metrics.
    pub(super) fn walk_trees(&mut self, rows: RowSetId, trees: &[&Tree], measure: bool) -> Result<()> {
        let learner = &self.learner;
        let set = &mut self.sets[rows.0];
        self.timings.sweeps += u64::from(set.is_training);
        let routing_tables = learner.routes(trees.iter().copied(), &set.layout);
        let pages = set.pages.iter().map(|page| &page.page);
        let trees = TreeBatch::new(learner.context, routing_tables, &set.layout, pages)?;
        let mut threads =
            Vec::from_iter(self.threads.iter_mut().map(|thread| (thread, BatchScratch::default())));

        let walk = |(thread, scratch): &mut (&mut ThreadState<P>, _),
                    TrainingPage { page, margins, .. }: &mut TrainingPage| {
            let batch = page.load()?;
            let blocks = batch.blocks(&set.layout);
            let mut edit = margins.edit(true)?;
            let margins = bytemuck::cast_slice_mut(&mut edit);
            trees.add_to(&blocks, margins, scratch)?;
            if measure {
                let uses = MarginUses { measure, spread: false, gradients: GradientsOut::None };
                thread.updater.use_margins(learner, page, margins, uses)?;
            }
            edit.commit()?;
            Ok(())
        };
        let blobs = |page: &TrainingPage, each: &mut dyn FnMut(&Blob)| {
            for blob in page.page.blocks.iter().chain([&page.page.targets, &page.margins]) {
                each(blob);
            }
        };
        let rows_and_scratch = |page: &TrainingPage| (page.page.rows, 0);
        self.grouper.sweep(&mut set.pages, false, rows_and_scratch, blobs, |group| {
            for_each(learner.context, &mut threads, group.iter_mut(), walk)
        })
    }

    /// Adds up one of the sums that each thread has, and empties those.
    fn take_sum(&mut self, part: impl Fn(&mut ThreadState<P>) -> &mut ExactSum) -> ExactSum {
        let mut sum = ExactSum::default();
        for thread in &mut self.threads {
            sum.merge(&std::mem::take(part(thread)));
        }
        sum
    }

    fn take_leaf_weights(&mut self) -> Vec<i64> {
        let mut sums = Vec::new();
        for thread in &mut self.threads {
            let parts = std::mem::take(&mut thread.updater.leaf_weights);
            sums.resize(sums.len().max(parts.len()), 0);
            for (sum, part) in sums.iter_mut().zip(parts) {
                *sum += part;
            }
        }
        sums
    }
}

impl<'a, P: Position> FusedSweeps<'a> for Cpu<'a, P> {
    fn learner(&self) -> &Learner<'a> {
        &self.learner
    }

    fn layout(&self, rows: RowSetId) -> &Layout {
        &self.sets[rows.0].layout
    }

    fn prefetch(&mut self) -> &mut Option<Prefetch<Histogram>> {
        &mut self.prefetch
    }

    fn begin_passes(&mut self, rows: RowSetId) -> Result<()> {
        // Rows that the last trees were not grown on have no positions in them.
        self.at_roots |= rows != self.round_rows;
        self.round_rows = rows;
        self.copy = None;
        self.learner.context.store.release_unused(Tier::RoundCopy);
        Ok(())
    }

    fn run_pass(&mut self, _rows: RowSetId, pass: &GradientPass<'_>) -> Result<()> {
        self.sweep(SweepKind::BetweenRounds(pass), SweepWork::default()).map(drop)
    }

    fn run_last_pass(
        &mut self,
        _rows: RowSetId,
        pass: &GradientPass<'_>,
        next: Option<&RoundPlan>,
    ) -> Result<PassSums<Histogram>> {
        let mut requests = Vec::new();
        if let Some(plan) = next {
            // Under `approx` the copy waits for the round's cuts, which come from these roots.
            if self.grows_on_copies && self.sketch_pool.is_none() {
                self.start_copy(plan, None);
            }
            for root in plan.roots(self.histogram_capacity()) {
                requests.extend(requests_of(plan, root.tree, None, &plan.features[root.tree]));
            }
        }
        let work = SweepWork { requests: &requests, ..SweepWork::default() };
        let roots = self.sweep(SweepKind::BetweenRounds(pass), work)?.histograms;
        self.at_roots = true;

        let mut magnitudes = Vec::new();
        for lane in 0..next.map_or(0, |plan| plan.shape.lanes()) {
            magnitudes.extend([0, 1].map(|part| self.take_sum(|thread| &mut thread.magnitudes[lane][part])));
        }
        Ok(PassSums { magnitudes, leaf_weights: self.take_leaf_weights(), roots })
    }

    fn take_spread_sums(&mut self) -> Result<Vec<ExactSum>> {
        let count = self.learner.task.spread_sums();
        Ok((0..count).map(|index| self.take_sum(|thread| &mut thread.updater.spreads[index])).collect())
    }

    fn take_gradient_sizes(&mut self) -> GradientSizes {
        RowSampler::take_sizes(self.threads.iter_mut().map(|thread| &mut thread.gradient_sizes))
    }

    fn take_metrics(&mut self) -> Result<Vec<MetricValue>> {
        let Some((first, others)) = self.threads.split_first_mut() else { return Ok(Vec::new()) };
        for other in others {
            first.updater.accumulator.absorb(&mut other.updater.accumulator);
        }
        first.updater.accumulator.allreduce_and_finish(self.learner.context.communicator())
    }
}
