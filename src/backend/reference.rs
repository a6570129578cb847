//! The textbook's loops, as a backend: one thread, everything in memory, and one row at a time.
//!
//! Tests compare the other backends with this one, byte for byte. It takes the objectives that look at one row at a time,
//! with or without uniform sampling, under `tree_method=hist`.

use arrowwood_kernels::block::BinIndices;
use arrowwood_kernels::histogram::{Gradient, GradientSum, add_magnitudes_scalar, quantize_scalar};
use arrowwood_kernels::sum::ExactSum;

use super::Learner;
use crate::Result;
use crate::loss::metric::{MetricAccumulator, MetricValue};
use crate::loss::objective::ScoredRows;
use crate::model::{SplitCondition, Tree};
use crate::stages::evaluate::{BestGain, SplitInfo};
use crate::stages::node::{ExpandEntry, NodeId};
use crate::stages::pages::{BlockLayout, PageSet};
use crate::stages::sketch::{BinKind, FeatureCuts};
use crate::tree::backend::{
    Backend, GradientSummary, MarginSummary, RoundPlan, RowSetId, RowSetUse, SiblingPair, Timings,
};

struct Row {
    /// The bin index of each feature, or `None` where the value is missing.
    bins: Vec<Option<usize>>,
    labels: Vec<f32>,
    weight: f32,
    /// For each output, the margin before any tree, and the margin now.
    starts: Vec<f32>,
    margins: Vec<f32>,
    /// The gradient of each lane.
    gradients: Vec<Gradient>,
}

/// The sums of one node.
pub(crate) struct Histogram {
    /// The sum of all its rows, by output.
    totals: Vec<GradientSum>,
    /// The sums of the rows in each bin, by feature, output and bin.
    bins: Vec<Vec<Vec<GradientSum>>>,
}

pub(crate) struct Reference<'a> {
    learner: Learner<'a>,
    sets: Vec<Vec<Row>>,
}

impl<'a> Reference<'a> {
    pub fn new(learner: Learner<'a>, sets: Vec<PageSet>) -> Result<Self> {
        assert!(!learner.differentiates_by_page() && !learner.sampler.needs_threshold());
        let mut backend = Self { learner, sets: Vec::new() };
        for (set, usage) in sets.into_iter().zip(RowSetUse::of_first_sets()) {
            backend.attach(set, usage)?;
        }
        Ok(backend)
    }

    /// Calls `work` with one row's margins, predictions and labels.
    fn with_scores<T>(&self, row: &Row, work: impl FnOnce(ScoredRows<'_>) -> T) -> T {
        let mut predictions = row.margins.clone();
        self.learner.task.transform_for_loss(self.learner.context.simd, &mut predictions);
        let weights = Some(&[row.weight][..]);
        work(ScoredRows {
            count: 1,
            margins: &row.margins,
            predictions: &predictions,
            labels: &row.labels,
            weights,
        })
    }

    fn measure(&self, rows: RowSetId) -> Result<Vec<MetricValue>> {
        let mut accumulator = MetricAccumulator::new(self.learner.metrics, self.learner.task);
        for row in &self.sets[rows.0] {
            self.with_scores(row, |scores| accumulator.add(self.learner.context.simd, scores))?;
        }
        Ok(accumulator.finish())
    }

    /// The best split of a node over all the features.
    fn best_split(&self, node: &ExpandEntry, histogram: &Histogram) -> Option<SplitInfo> {
        let mut best = None;
        for (feature, bins) in histogram.bins.iter().enumerate().filter(|(_, bins)| !bins[0].is_empty()) {
            let block = BlockLayout {
                features: vec![feature],
                bundles: Vec::new(),
                width: None,
                starts: vec![0],
                bins: 0..bins[0].len(),
                used_bins: bins[0].len(),
                row_bytes: 0,
            };
            let split =
                self.learner.split_finder.best_split(node, &BestGain::default(), &block, &bins.concat());
            best = SplitInfo::best(best, split);
        }
        best.filter(|_| node.is_splittable)
    }
}

/// The partition stage: the leaf of `tree` that a row ends in.
fn leaf_of(row: &Row, tree: &Tree, cuts: &[FeatureCuts]) -> usize {
    let mut node = 0;
    while let Some(split) = &tree.nodes[node].split {
        let feature = split.feature as usize;
        let goes_left = match (row.bins[feature], &split.condition, &cuts[feature].kind) {
            (None, ..) => split.default_left,
            (Some(bin), SplitCondition::LessThan(threshold), BinKind::Numeric { cuts }) => {
                cuts.get(bin).is_some_and(|upper_bound| upper_bound <= threshold)
            }
            (Some(category), SplitCondition::NotIn(right), _) => !right.contains(&(category as u32)),
            (Some(_), SplitCondition::LessThan(_), BinKind::Categorical { .. }) => {
                unreachable!("categories have no order")
            }
        };
        node = split.left as usize + usize::from(!goes_left);
    }
    node
}

impl Backend for Reference<'_> {
    type Histogram = Histogram;

    fn attach(&mut self, PageSet { layout, pages, .. }: PageSet, _: RowSetUse) -> Result<RowSetId> {
        let mut rows = Vec::new();
        for page in pages {
            let (batch, targets) = (page.load()?, page.targets.read()?);
            let (blocks, targets) = (batch.blocks(&layout), page.split_targets(&targets));
            for row in 0..page.rows {
                let bins = layout.locations.iter().map(|slot| {
                    let bin = match &blocks[slot.block] {
                        BinIndices::Dense(block) => block.bin_index(row, slot.column),
                        BinIndices::Sparse(block) => {
                            block.bin_index(row, layout.blocks[slot.block].starts[slot.column], slot.missing)
                        }
                    };
                    (bin != slot.missing).then_some(bin as usize)
                });
                let of_row =
                    |columns: &[f32]| columns.chunks(page.rows).map(|column| column[row]).collect::<Vec<_>>();
                let starts = targets.base_margins.map_or(self.learner.intercepts.to_vec(), of_row);
                rows.push(Row {
                    bins: bins.collect(),
                    labels: of_row(targets.labels),
                    weight: targets.weights.map_or(1.0, |weights| weights[row]),
                    margins: starts.clone(),
                    starts,
                    gradients: Vec::new(),
                });
            }
        }
        self.sets.push(rows);
        Ok(RowSetId(self.sets.len() - 1))
    }

    fn scan(&mut self, _: RowSetId, _: bool, _: &mut dyn FnMut(crate::Rows<'_>)) -> Result<()> {
        unreachable!("nothing that this backend takes needs the rows in order")
    }

    fn compute_gradients(&mut self, plan: &RoundPlan) -> Result<GradientSummary> {
        let Learner { context, task, sampler, shape, .. } = self.learner;
        let mut spreads = vec![1.0; task.outputs];
        if task.needs_spread() {
            let mut sums = vec![ExactSum::default(); task.spread_sums()];
            for row in &self.sets[plan.rows.0] {
                self.with_scores(row, |scores| task.add_spread(context.simd, scores, &mut sums));
            }
            let sums: Vec<f64> = sums.iter().map(ExactSum::value).collect();
            spreads = task.spreads(&sums, plan.earlier_rates, &self.learner.safeguards);
        }

        let mut magnitudes: Vec<[ExactSum; 2]> = vec![Default::default(); shape.lanes()];
        for number in 0..self.sets[plan.rows.0].len() {
            let mut gradients = vec![Gradient::default(); shape.lanes()];
            self.with_scores(&self.sets[plan.rows.0][number], |scores| {
                for (output, lanes) in gradients.chunks_mut(shape.parallel_trees).enumerate() {
                    task.gradients(context.simd, scores, output, spreads[output], &mut lanes[..1]);
                }
            });
            sampler.apply(context.simd, plan.round, 0.0, (number as u64, None), &mut gradients, 1);
            for (gradient, sums) in gradients.iter().zip(&mut magnitudes) {
                add_magnitudes_scalar(&[*gradient], sums);
            }
            self.sets[plan.rows.0][number].gradients = gradients;
        }
        let magnitudes = magnitudes.iter().map(|[g, h]| [g.value(), h.value()]).collect();
        Ok(GradientSummary { magnitudes, spreads })
    }

    /// The histogram stage. The wanted nodes are leaves so far, so a row is in one if walking the tree ends there.
    fn build_histograms(
        &mut self,
        plan: &RoundPlan,
        trees: &[Tree],
        _: bool,
        nodes: &[NodeId],
    ) -> Result<Vec<Histogram>> {
        let (cuts, width) = (self.learner.split_finder.features, plan.shape.leaf_width);
        let mut histograms = Vec::new();
        for &NodeId { tree, node } in nodes {
            let mut totals = vec![GradientSum::default(); width];
            let mut bins: Vec<_> =
                cuts.iter().map(|cuts| vec![vec![GradientSum::default(); cuts.count]; width]).collect();
            for row in self.sets[plan.rows.0]
                .iter()
                .filter(|row| node == 0 || leaf_of(row, &trees[tree], cuts) == node)
            {
                for output in 0..width {
                    let lane = plan.shape.lane(tree, output);
                    let mut gradient = [GradientSum::default()];
                    quantize_scalar(&[row.gradients[lane]], plan.scales[lane], &mut gradient);
                    totals[output] = totals[output] + gradient[0];
                    for (feature, bin) in row.bins.iter().enumerate() {
                        if let Some(bin) = *bin {
                            bins[feature][output][bin] = bins[feature][output][bin] + gradient[0];
                        }
                    }
                }
            }
            histograms.push(Histogram { totals, bins });
        }
        Ok(histograms)
    }

    /// The evaluate stage. A sibling's histogram is its parent's, less that of the child that was built.
    fn find_splits(&mut self, pairs: &mut [SiblingPair<Histogram>]) -> Result<Vec<[Option<SplitInfo>; 2]>> {
        let mut splits = Vec::new();
        for SiblingPair { built: (node, built), sibling } in pairs {
            let mut of_sibling = None;
            if let Some((sibling, parent)) = sibling {
                let sums = parent.bins.iter_mut().flatten().flatten().chain(&mut parent.totals);
                for (sum, part) in sums.zip(built.bins.iter().flatten().flatten().chain(&built.totals)) {
                    *sum = *sum - *part;
                }
                of_sibling = self.best_split(sibling, parent);
            }
            splits.push([self.best_split(node, built), of_sibling]);
        }
        Ok(splits)
    }

    fn update_margins(
        &mut self,
        rows: RowSetId,
        trees: &[Tree],
        _: Option<&RoundPlan>,
    ) -> Result<MarginSummary> {
        let mut leaf_weights = Vec::new();
        for tree in trees {
            let mut weights = vec![0; tree.nodes.len()];
            for row in &self.sets[rows.0] {
                let leaf = leaf_of(row, tree, self.learner.split_finder.features);
                weights[leaf] += (row.weight * self.learner.weight_scale) as i64;
            }
            leaf_weights.extend(weights);
        }
        Ok(MarginSummary { metrics: self.add_trees_and_measure(rows, &Vec::from_iter(trees))?, leaf_weights })
    }

    fn add_trees(&mut self, rows: RowSetId, trees: &[&Tree]) -> Result<()> {
        for row in &mut self.sets[rows.0] {
            for tree in trees {
                let leaf = leaf_of(row, tree, self.learner.split_finder.features);
                for (margin, value) in row.margins[tree.output..].iter_mut().zip(tree.values_of(leaf)) {
                    *margin += value * tree.weight;
                }
            }
        }
        Ok(())
    }

    fn add_trees_and_measure(&mut self, rows: RowSetId, trees: &[&Tree]) -> Result<Vec<MetricValue>> {
        self.add_trees(rows, trees)?;
        self.measure(rows)
    }

    fn reset_margins(&mut self, rows: RowSetId) -> Result<()> {
        for row in &mut self.sets[rows.0] {
            row.margins.clone_from(&row.starts);
        }
        Ok(())
    }

    fn detach_last(&mut self) {
        self.sets.pop();
    }

    fn histogram_capacity(&self) -> usize {
        usize::MAX
    }

    fn root_sums(&mut self, histogram: &Histogram) -> Result<Vec<GradientSum>> {
        Ok(histogram.totals.clone())
    }

    fn read_bins(
        &mut self,
        histogram: &Histogram,
        each: &mut dyn FnMut(usize, usize, &[GradientSum]),
    ) -> Result<()> {
        for (feature, outputs) in histogram.bins.iter().enumerate() {
            for (output, bins) in outputs.iter().enumerate() {
                each(output, feature, bins);
            }
        }
        Ok(())
    }

    fn feature_bins(&mut self, histogram: &Histogram, feature: usize) -> Result<Vec<GradientSum>> {
        Ok(histogram.bins[feature][0].clone())
    }

    fn rebin(&mut self, _: &RoundPlan, _: Vec<FeatureCuts>) -> Result<()> {
        bail!(Usage, "the reference backend has no `tree_method=approx`; use `hist`")
    }

    fn timings(&self) -> Timings {
        Timings::default()
    }
}
