//! The steps that every sweep shares, and the sweeps between rounds, which update the margins and the gradients.

use std::time::Instant;

use arrowwood_kernels::histogram::GradientSum;
use arrowwood_kernels::sum::ExactSum;

use super::Cuda;
use super::histograms::Histogram;
use super::rows::DevicePass;
use crate::Result;
use crate::backend::Learner;
use crate::backend::fused::{self, FusedSweeps, GradientPass, PassSums, Prefetch};
use crate::loss::metric::MetricValue;
use crate::model::Tree;
use crate::runtime::Communicator;
use crate::stages::pages::Layout;
use crate::tree::backend::{RoundPlan, RowSetId};
use crate::tree::sampling::{GradientSizes, RowSampler};

impl Cuda<'_> {
    /// Runs `pass` on one set, and builds the histograms of as many roots of `next` as fit. With `measure`, a pass
    /// that adds trees also adds the rows to the metrics.
    fn run_gradient_pass(
        &mut self,
        rows: RowSetId,
        pass: &GradientPass<'_>,
        measure: bool,
        next: Option<&RoundPlan>,
    ) -> Result<Vec<Histogram>> {
        self.start_sweep(rows);
        let set = &self.sets[rows.0];
        let device_pass = DevicePass::new(&mut self.tables, rows.0, &set.layout, pass, measure)?;
        let roots = match next {
            Some(plan) => {
                let roots = plan.roots(self.histogram_builder.capacity);
                Some(self.histogram_builder.prepare(&mut self.tables, &set.layout, &[], plan, &roots)?)
            }
            None => None,
        };
        self.tables.send()?;
        if let Some(roots) = &roots {
            self.histogram_builder.clear(roots)?;
        }
        self.caches[set.cache].sweep(set.number, device_pass.access(), |page| {
            self.row_kernels.run_pass(&device_pass, page, set.scratch)?;
            if let Some(roots) = &roots {
                self.histogram_builder.add(roots, page, set.scratch)?;
            }
            Ok(())
        })?;
        self.row_kernels.read_leaf_weights(&device_pass)?;
        self.end_sweep(roots.map_or(Vec::new(), |roots| roots.histograms))
    }

    /// Counts a sweep, starts its timer, and discards the last sweep's launch tables.
    pub(super) fn start_sweep(&mut self, rows: RowSetId) {
        self.timings.sweeps += u64::from(self.sets[rows.0].is_training);
        self.sweep_started.get_or_insert_with(Instant::now);
        self.tables.clear();
    }

    /// Sums `histograms` over all workers, and marks the end of the sweep on the stream.
    pub(super) fn end_sweep(&mut self, histograms: Vec<Histogram>) -> Result<Vec<Histogram>> {
        if !self.learner.context.communicator().is_alone() {
            self.allreduce_histograms(&histograms)?;
        }
        self.queue.gpu.device.record(self.queue.stream, self.sweep_ended)?;
        Ok(histograms)
    }

    /// Sums `histograms` over all workers. The sums pass through host memory, one message at a time.
    fn allreduce_histograms(&self, histograms: &[Histogram]) -> Result<()> {
        let Learner { context, shape, .. } = self.learner;
        let queue = &self.queue;
        let len = shape.leaf_width * self.training_layout().bins();
        // Each bin is two values: a gradient and a hessian.
        let per_message = (Communicator::MAX_VALUES / (2 * len)).max(1);
        for batch in histograms.chunks(per_message) {
            let bytes = batch.len() * len * size_of::<GradientSum>();
            let _memory = context.store.reserve("summing over the workers", bytes)?;
            let mut sums = vec![GradientSum::default(); batch.len() * len];
            for (histogram, bins) in batch.iter().zip(sums.chunks_mut(len)) {
                queue.gpu.read(queue.stream, histogram.bins, bins)?;
            }
            context.communicator().allreduce(bytemuck::cast_slice_mut(&mut sums))?;
            for (histogram, bins) in batch.iter().zip(sums.chunks(len)) {
                queue.write(histogram.bins.cast(), bins)?;
            }
        }
        Ok(())
    }

    /// Waits for all queued sweeps, and adds their time to the timings.
    pub(super) fn wait_for_sweeps(&mut self) -> Result<()> {
        self.queue.gpu.device.synchronize_event(self.sweep_ended)?;
        if let Some(start) = self.sweep_started.take() {
            self.timings.histogram_seconds += start.elapsed().as_secs_f64();
        }
        Ok(())
    }

    /// Walks each row down whole trees and adds the leaves to its margins. With `measure`, adds the rows to the metrics.
    pub(super) fn walk_trees(&mut self, rows: RowSetId, trees: &[&Tree], measure: bool) -> Result<()> {
        fused::discard_prefetch(self, rows);
        let routes = self.learner.routes(trees.iter().copied(), self.layout(rows));
        let pass = GradientPass { trees: Some(&routes), ..GradientPass::default() };
        self.run_gradient_pass(rows, &pass, measure, None).map(drop)
    }
}

impl<'a> FusedSweeps<'a> for Cuda<'a> {
    fn learner(&self) -> &Learner<'a> {
        &self.learner
    }

    fn layout(&self, rows: RowSetId) -> &Layout {
        &self.sets[rows.0].layout.host
    }

    fn prefetch(&mut self) -> &mut Option<Prefetch<Histogram>> {
        &mut self.prefetch
    }

    fn begin_passes(&mut self, _rows: RowSetId) -> Result<()> {
        self.row_kernels.clear_sums()
    }

    fn run_pass(&mut self, rows: RowSetId, pass: &GradientPass<'_>) -> Result<()> {
        self.run_gradient_pass(rows, pass, true, None).map(drop)
    }

    fn run_last_pass(
        &mut self,
        rows: RowSetId,
        pass: &GradientPass<'_>,
        next: Option<&RoundPlan>,
    ) -> Result<PassSums<Histogram>> {
        let roots = self.run_gradient_pass(rows, pass, true, next)?;
        let magnitudes = self.row_kernels.read_totals()?;
        self.wait_for_sweeps()?;
        Ok(PassSums { magnitudes, leaf_weights: std::mem::take(&mut self.row_kernels.leaf_weights), roots })
    }

    fn take_spread_sums(&mut self) -> Result<Vec<ExactSum>> {
        self.row_kernels.read_spreads()
    }

    fn take_gradient_sizes(&mut self) -> GradientSizes {
        std::mem::replace(&mut self.row_kernels.gradient_sizes, RowSampler::no_sizes())
    }

    fn take_metrics(&mut self) -> Result<Vec<MetricValue>> {
        self.row_kernels.take_metrics()
    }
}
