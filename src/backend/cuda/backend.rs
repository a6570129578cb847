//! Implements [`Backend`], the interface that boosting and the grower call, for [`Cuda`].

use std::time::Instant;

use arrowwood_kernels::histogram::GradientSum;

use super::Cuda;
use super::cache::{Access, Sections};
use super::histograms::Histogram;
use crate::backend::fused;
use crate::loss::metric::MetricValue;
use crate::model::Tree;
use crate::stages::evaluate::SplitInfo;
use crate::stages::node::NodeId;
use crate::stages::pages::PageSet;
use crate::stages::sketch::FeatureCuts;
use crate::tree::backend::{
    Backend, GradientSummary, MarginSummary, RoundPlan, RowSetId, RowSetUse, SiblingPair, Timings,
};
use crate::{DeviceStats, Result};

impl Backend for Cuda<'_> {
    type Histogram = Histogram;

    fn attach(&mut self, pages: PageSet, usage: RowSetUse) -> Result<RowSetId> {
        self.add_row_set(pages, usage)
    }

    fn detach_last(&mut self) {
        self.drop_last_row_set();
    }

    fn reset_margins(&mut self, rows: RowSetId) -> Result<()> {
        fused::discard_prefetch(self, rows);
        let set = &self.sets[rows.0];
        let cache = &mut self.caches[set.cache];
        let has_base_margins = cache.format(set.number).targets.base_margins > 0;
        let access = Access { reads: Sections::TARGETS.only_if(has_base_margins), writes: Sections::MARGINS };
        cache.sweep(set.number, access, |page| self.row_kernels.reset_margins(page))
    }

    fn add_trees(&mut self, rows: RowSetId, trees: &[&Tree]) -> Result<()> {
        self.walk_trees(rows, trees, false)
    }

    fn add_trees_and_measure(&mut self, rows: RowSetId, trees: &[&Tree]) -> Result<Vec<MetricValue>> {
        self.row_kernels.clear_sums()?;
        self.walk_trees(rows, trees, true)?;
        self.row_kernels.read_totals()?;
        fused::finish_metrics(self, rows)
    }

    fn scan(&mut self, rows: RowSetId, backwards: bool, each: &mut dyn FnMut(crate::Rows<'_>)) -> Result<()> {
        let set = &self.sets[rows.0];
        let access = Access { reads: Sections::MARGINS, ..Access::default() };
        let scan = |page| self.row_kernels.host_stages.scan(rows.0, page, backwards, each);
        self.caches[set.cache].sweep_in_order(set.number, backwards, access, scan)
    }

    fn compute_gradients(&mut self, plan: &RoundPlan) -> Result<GradientSummary> {
        fused::compute_gradients(self, plan)
    }

    fn histogram_capacity(&self) -> usize {
        self.histogram_builder.capacity
    }

    /// Ignores `advance`, because rows do not remember their node: every sweep walks them down from the roots.
    fn build_histograms(
        &mut self,
        plan: &RoundPlan,
        trees: &[Tree],
        _advance: bool,
        nodes: &[NodeId],
    ) -> Result<Vec<Histogram>> {
        if let Some(roots) = fused::take_roots(self, plan, nodes) {
            return Ok(roots);
        }
        self.start_sweep(plan.rows);
        let set = &self.sets[plan.rows.0];
        let routes = self.learner.routes(trees, &set.layout.host);
        let batch = self.histogram_builder.prepare(&mut self.tables, &set.layout, &routes, plan, nodes)?;
        self.tables.send()?;
        self.histogram_builder.clear(&batch)?;
        let access = Access { reads: Sections::GRADIENTS | Sections::BIN_INDICES, ..Access::default() };
        self.caches[set.cache]
            .sweep(set.number, access, |page| self.histogram_builder.add(&batch, page, set.scratch))?;
        self.end_sweep(batch.histograms)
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
        let mut sums = vec![GradientSum::default(); self.learner.shape.leaf_width];
        for (output, sum) in sums.chunks_mut(1).enumerate() {
            self.queue.gpu.read(
                self.queue.stream,
                histogram.bins.offset(output * self.training_layout().bins()),
                sum,
            )?;
        }
        Ok(sums)
    }

    fn read_bins(
        &mut self,
        histogram: &Histogram,
        each: &mut dyn FnMut(usize, usize, &[GradientSum]),
    ) -> Result<()> {
        let layout = self.training_layout();
        let _memory = self
            .learner
            .context
            .store
            .reserve("the round's sketch", layout.bins() * size_of::<GradientSum>())?;
        let mut bins = vec![GradientSum::default(); layout.bins()];
        for output in 0..self.learner.shape.leaf_width {
            self.queue.gpu.read(self.queue.stream, histogram.bins.offset(output * bins.len()), &mut bins)?;
            for feature in 0..layout.locations.len() {
                each(output, feature, &bins[layout.first_bin(feature)..]);
            }
        }
        Ok(())
    }

    fn feature_bins(&mut self, histogram: &Histogram, feature: usize) -> Result<Vec<GradientSum>> {
        let mut bins = vec![GradientSum::default(); self.learner.split_finder.features[feature].count];
        let first = histogram.bins.offset(self.training_layout().first_bin(feature));
        self.queue.gpu.read(self.queue.stream, first, &mut bins)?;
        Ok(bins)
    }

    /// Leaves the pages' bin indices alone. A split at one of the round's cuts has the same sums in the stored
    /// bins, so it is enough to forbid the other cuts.
    fn rebin(&mut self, _plan: &RoundPlan, bins: Vec<FeatureCuts>) -> Result<()> {
        self.split_search.restrict_cuts(&bins)
    }

    fn find_splits(&mut self, pairs: &mut [SiblingPair<Histogram>]) -> Result<Vec<[Option<SplitInfo>; 2]>> {
        self.sweep_started.get_or_insert_with(Instant::now);
        self.tables.clear();
        self.split_search.queue_search(&mut self.tables, pairs)?;
        self.wait_for_sweeps()?;
        let started = Instant::now();
        let splits = self.split_search.read_splits(pairs);
        self.timings.evaluate_seconds += started.elapsed().as_secs_f64();
        splits
    }

    fn device_stats(&self) -> Option<DeviceStats> {
        let gpu = &self.queue.gpu;
        Some(DeviceStats {
            name: gpu.device.properties().name.clone(),
            memory_bytes: gpu.limit as u64,
            peak_memory_bytes: gpu.peak() as u64,
            ..self.caches[0].stats.clone()
        })
    }

    fn timings(&self) -> Timings {
        self.timings
    }
}
