//! Keeping each row's margins up to date, and turning them into metrics and gradients.
//!
//! Leaves are added in the order of the trees, so the margins are exactly what predicting afresh would give.

use std::ops::Range;

use arrowwood_kernels::Simd;
use arrowwood_kernels::block::BinIndices;
use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::loss;
use arrowwood_kernels::partition::{self, Position};
use arrowwood_kernels::sum::ExactSum;

use crate::Result;
use crate::backend::Learner;
use crate::backend::fused::GlobalStats;
use crate::base::targets::Targets;
use crate::loss::metric::{Metric, MetricAccumulator};
use crate::loss::objective::{LearningTask, ScoredRows};
use crate::stages::pages::Page;
use crate::stages::partition::RoutingTable;

/// Margins become predictions and gradients about this many at a time, so that they stay in cache.
const CHUNK_VALUES: usize = 4096;

/// What to compute from a page's margins.
pub(super) struct MarginUses<'a> {
    /// Whether to add the rows to the metrics.
    pub measure: bool,
    /// Whether to add the rows to the spread of the residuals.
    pub spread: bool,
    pub gradients: GradientsOut<'a>,
}

/// Where a page's gradients go.
pub(super) enum GradientsOut<'a> {
    None,
    /// All the page's lanes, of which the first of each output is filled.
    Whole(&'a GlobalStats, &'a mut [Gradient]),
    /// The [packed](loss::packed) gradients of each output.
    Packed(&'a mut [f32]),
}

/// One thread's buffers for work on margins, and its part of the sums.
pub(super) struct MarginUpdater<P> {
    simd: Simd,
    /// The leaf of each row in the tree that was added last.
    leaves: Vec<P>,
    /// One chunk of rows, output after output.
    margins: Vec<f32>,
    predictions: Vec<f32>,
    labels: Vec<f32>,
    pub accumulator: MetricAccumulator,
    /// The sums of [`add_spread`](crate::loss::objective::LearningTask::add_spread).
    pub spreads: Vec<ExactSum>,
    /// This thread's part of [`MarginSummary::leaf_weights`](crate::tree::backend::MarginSummary::leaf_weights).
    pub leaf_weights: Vec<i64>,
}

impl<P: Position> MarginUpdater<P> {
    pub fn new(learner: &Learner<'_>) -> Self {
        Self {
            simd: learner.context.simd,
            leaves: Vec::new(),
            margins: Vec::new(),
            predictions: Vec::new(),
            labels: Vec::new(),
            accumulator: MetricAccumulator::new(learner.metrics, learner.task),
            spreads: vec![ExactSum::default(); learner.task.spread_sums()],
            leaf_weights: Vec::new(),
        }
    }

    /// Adds a tree's leaves to the margins. The rows start at `positions`, one level above their leaves, or else at the root.
    pub fn add_tree(
        &mut self,
        blocks: &[BinIndices<'_>],
        tree: &RoutingTable,
        positions: Option<&[P]>,
        margins: &mut [f32],
    ) {
        self.leaves.clear();
        if let Some(positions) = positions {
            self.leaves.extend_from_slice(positions);
            partition::advance_to_leaves(self.simd, blocks, &tree.rules, &mut self.leaves);
        } else {
            self.leaves.resize(blocks[0].rows(), P::of(0));
            partition::advance(self.simd, blocks, &tree.rules, tree.depth, &mut self.leaves);
        }
        tree.add_leaves(&self.leaves, margins);
    }

    /// Adds the rows' weights to their leaves in the tree that was added last. `nodes` is that tree's part of the sums.
    pub fn weigh_leaves(&mut self, nodes: Range<usize>, weights: Option<&[f32]>, scale: f32) {
        if self.leaf_weights.len() < nodes.end {
            self.leaf_weights.resize(nodes.end, 0);
        }
        partition::sum_node_weights(&self.leaves, weights, scale, &mut self.leaf_weights[nodes]);
    }

    /// Computes what `uses` asks for from the margins of one page.
    pub fn use_margins(
        &mut self,
        learner: &Learner<'_>,
        page: &Page,
        margins: &[f32],
        uses: MarginUses<'_>,
    ) -> Result<()> {
        let MarginUses { measure, spread, mut gradients } = uses;
        let task = learner.task;
        let targets = page.targets.read()?;
        let Targets { labels, weights, .. } = page.split_targets(&targets);

        // Some metrics and objectives need the whole page at once.
        let whole_page = page.with_margins(&targets, margins);
        if measure {
            self.accumulator.add_page(whole_page, &learner.custom.metrics)?;
        }
        if learner.differentiates_by_page()
            && let GradientsOut::Whole(stats, all) = std::mem::replace(&mut gradients, GradientsOut::None)
        {
            for (output, lanes) in all.chunks_exact_mut(all.len() / task.outputs).enumerate() {
                learner.differentiate_page(whole_page, stats, output, &mut lanes[..page.rows])?;
            }
        }

        if !measure && !spread && matches!(gradients, GradientsOut::None) {
            return Ok(());
        }

        let chunk_rows = chunk_rows(task.outputs);
        for start in (0..page.rows).step_by(chunk_rows) {
            let range = start..page.rows.min(start + chunk_rows);
            copy_rows(margins, page.rows, &range, &mut self.margins);
            copy_rows(labels, page.rows, &range, &mut self.labels);
            self.predictions.clone_from(&self.margins);
            task.transform_for_loss(self.simd, &mut self.predictions);
            let chunk = ScoredRows {
                count: range.len(),
                margins: &self.margins,
                predictions: &self.predictions,
                labels: &self.labels,
                weights: weights.map(|weights| &weights[range.clone()]),
            };
            if measure {
                self.accumulator.add(self.simd, chunk)?;
            }
            if spread {
                task.add_spread(self.simd, chunk, &mut self.spreads);
            }
            match &mut gradients {
                GradientsOut::None => {}
                GradientsOut::Whole(stats, all) => {
                    for (output, lanes) in all.chunks_exact_mut(all.len() / task.outputs).enumerate() {
                        task.gradients(
                            self.simd,
                            chunk,
                            output,
                            stats.spreads[output],
                            &mut lanes[range.clone()],
                        );
                    }
                }
                GradientsOut::Packed(all) => {
                    for (output, packed) in all.chunks_exact_mut(page.rows).enumerate() {
                        pack(task, chunk, output, &mut packed[range.clone()]);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Replaces `out` with some rows of each column of `columns`, which have `rows` rows each.
fn copy_rows(columns: &[f32], rows: usize, range: &Range<usize>, out: &mut Vec<f32>) {
    out.clear();
    for column in columns.chunks_exact(rows) {
        out.extend_from_slice(&column[range.clone()]);
    }
}

fn pack(task: &LearningTask, chunk: ScoredRows<'_>, output: usize, out: &mut [f32]) {
    let Some(loss) = task.packed_derivative(output) else { return };
    let rows = chunk.output(output);
    for ((out, &prediction), &label) in out.iter_mut().zip(rows.predictions).zip(rows.labels) {
        *out = loss::packed(loss, prediction, label);
    }
}

fn chunk_rows(outputs: usize) -> usize {
    (CHUNK_VALUES / outputs).clamp(64, 1024)
}

/// The memory of one [`MarginUpdater`].
pub(super) fn updater_bytes(metrics: &[Metric], outputs: usize, page_rows: usize) -> usize {
    let leaves = size_of::<u32>() * page_rows;
    let chunk = 3 * size_of::<f32>() * chunk_rows(outputs);
    leaves + outputs * (chunk + 2 * size_of::<ExactSum>()) + MetricAccumulator::max_bytes(metrics, outputs)
}
