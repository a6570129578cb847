//! What boosting asks of the hardware.
//!
//! A backend holds row sets: gradient-index pages, with a margin and a gradient for each row. One round is three steps.
//!
//! 1. [`Backend::compute_gradients`] turns the margins into gradients.
//! 2. [`Backend::build_histograms`] and [`Backend::find_splits`] serve the grower, once for each level of the trees.
//!    Below the roots it asks for both at once, through [`Backend::search_level`].
//! 3. [`Backend::update_margins`] adds the new trees to the margins.
//!
//! `backend/reference.rs` implements them as plain loops, and is the place to start reading.

use arrowwood_kernels::histogram::{GradientSum, Scale};

use crate::base::round_shape::RoundShape;
use crate::loss::metric::MetricValue;
use crate::model::Tree;
use crate::stages::evaluate::SplitInfo;
use crate::stages::node::{ExpandEntry, FeatureSet, NodeId};
use crate::stages::pages::PageSet;
use crate::stages::sketch::FeatureCuts;
use crate::{Result, Rows};

/// The handle of a row set. A backend numbers its sets in the order in which it receives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowSetId(pub usize);

impl RowSetId {
    /// The training rows that a backend is built with. Its evaluation sets follow them.
    pub const TRAINING: Self = Self(0);
}

/// What a row set is for, which decides the row state that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RowSetUse {
    /// Trees are grown on the rows, so they have margins and gradients. Their layout is that of the first training set.
    Training,
    /// The rows are only measured, so they have only margins.
    Evaluation,
}

impl RowSetUse {
    /// The uses of the sets that a backend is built with.
    pub fn of_first_sets() -> impl Iterator<Item = Self> {
        std::iter::once(Self::Training).chain(std::iter::repeat(Self::Evaluation))
    }
}

/// All that decides a round's gradients and the histograms of its roots, apart from the margins.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RoundPlan {
    /// The rows that the round's trees are grown on.
    pub rows: RowSetId,
    /// The round's number in the model, which keys its random draws.
    pub round: usize,
    pub shape: RoundShape,
    /// The sum of the learning rates of the earlier rounds. A smoothed loss narrows as this grows.
    pub earlier_rates: f64,
    /// The fixed-point scale of each lane's gradients.
    pub scales: Vec<Scale>,
    /// The features that each tree may use.
    pub features: Vec<FeatureSet>,
}

impl RoundPlan {
    /// The features that at least one tree may use.
    pub fn features_used(&self) -> FeatureSet {
        let sets = self.features.iter().map(Option::as_deref).collect::<Option<Vec<_>>>()?;
        Some((0..sets[0].len()).map(|feature| sets.iter().any(|set| set[feature])).collect())
    }

    /// The roots of the round's first `count` trees.
    pub fn roots(&self, count: usize) -> Vec<NodeId> {
        (0..count.min(self.shape.trees())).map(|tree| NodeId { tree, node: 0 }).collect()
    }
}

/// What computing a round's gradients finds out about them, over the rows of all workers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GradientSummary {
    /// For each lane, the sum of the gradients' absolute values, and the sum of the hessians.
    pub magnitudes: Vec<[f64; 2]>,
    /// For each output, the spread of residuals that the loss was smoothed over. It is 1 for a loss that is not smoothed.
    pub spreads: Vec<f64>,
}

/// What adding a round's trees finds out about the rows that they were grown on.
#[derive(Clone, Debug)]
pub(crate) struct MarginSummary {
    pub metrics: Vec<MetricValue>,
    /// For each node of each tree in turn, the weight of the rows that end there, in fixed point.
    pub leaf_weights: Vec<i64>,
}

/// One sweep's part of a level below the roots.
#[derive(Clone, Copy)]
pub(crate) struct Level<'a> {
    pub plan: &'a RoundPlan,
    pub trees: &'a [Tree],
    /// Whether the rows must first move one level down `trees`.
    pub advance: bool,
    pub histogram_use: HistogramUse,
}

/// What the grower does with a level's histograms once their splits are found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HistogramUse {
    Nothing,
    /// It gets a child's histogram by subtraction. Without the parent's, it has both children summed.
    Subtraction,
    /// It may also read their bins, so it needs them all.
    Reading,
}

/// A node whose histogram is to be built, and its sibling with their parent's histogram, if that was kept.
pub(crate) struct PendingNode<H> {
    pub node: ExpandEntry,
    pub sibling: Option<(ExpandEntry, H)>,
}

/// A node with its best split, and with its histogram if that is worth keeping.
pub(crate) struct FoundSplit<H> {
    pub node: ExpandEntry,
    pub split: SplitInfo,
    pub histogram: Option<H>,
}

/// A node whose histogram was built from its rows, and its sibling, if that histogram is to come from subtraction.
pub(crate) struct SiblingPair<H> {
    pub built: (ExpandEntry, H),
    /// The sibling holds the parent's histogram, until [`Backend::find_splits`] subtracts the built one from it.
    pub sibling: Option<(ExpandEntry, H)>,
}

/// Where a backend's time went.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timings {
    /// The passes over the pages of training sets.
    pub sweeps: u64,
    pub partition_seconds: f64,
    pub histogram_seconds: f64,
    pub evaluate_seconds: f64,
}

/// The hardware that trees are grown on. Every backend gives the same bits, and sums over all workers.
pub(crate) trait Backend: Send {
    /// The gradient sums of one node, by output, feature and bin. Dropping a histogram frees its place.
    type Histogram: Send;

    /// Adds a row set, at any time. Its margins start as [`Self::reset_margins`] leaves them.
    fn attach(&mut self, pages: PageSet, usage: RowSetUse) -> Result<RowSetId>;

    /// Drops the row set that was attached last, and frees its memory.
    fn detach_last(&mut self);

    /// Sets each margin to the row's own starting margin, or else to the intercept.
    fn reset_margins(&mut self, rows: RowSetId) -> Result<()>;

    /// Adds finished trees to the margins.
    fn add_trees(&mut self, rows: RowSetId, trees: &[&Tree]) -> Result<()>;

    /// Adds finished trees to the margins, and returns the metrics of the result.
    fn add_trees_and_measure(&mut self, rows: RowSetId, trees: &[&Tree]) -> Result<Vec<MetricValue>>;

    /// Gives `each` the labels and margins of every page, in order.
    fn scan(&mut self, rows: RowSetId, backwards: bool, each: &mut dyn FnMut(Rows<'_>)) -> Result<()>;

    /// Begins a round: computes and samples the gradients of `plan.rows`, and puts every row at the roots.
    fn compute_gradients(&mut self, plan: &RoundPlan) -> Result<GradientSummary>;

    /// The number of histograms that may exist at once. It is at least two, or one while a round awaits [`Self::rebin`].
    fn histogram_capacity(&self) -> usize;

    /// Builds the histograms of `nodes` in one sweep. With `advance`, the rows first move one level down `trees`.
    fn build_histograms(
        &mut self,
        plan: &RoundPlan,
        trees: &[Tree],
        advance: bool,
        nodes: &[NodeId],
    ) -> Result<Vec<Self::Histogram>>;

    /// Gets each sibling's histogram by subtraction, and returns the best split of both nodes of each pair.
    fn find_splits(
        &mut self,
        pairs: &mut [SiblingPair<Self::Histogram>],
    ) -> Result<Vec<[Option<SplitInfo>; 2]>>;

    /// Builds the histograms of the `pending` nodes in one sweep, and returns the splits of those and of their siblings.
    fn search_level(
        &mut self,
        level: Level<'_>,
        pending: Vec<PendingNode<Self::Histogram>>,
    ) -> Result<Vec<FoundSplit<Self::Histogram>>> {
        let nodes = Vec::from_iter(pending.iter().map(|pending| pending.node.id));
        let histograms = self.build_histograms(level.plan, level.trees, level.advance, &nodes)?;
        search_built(self, pending, histograms)
    }

    /// Ends a round: adds the trees that were just grown to the margins of their rows, and measures the result. The rows
    /// must be at most one level above their leaves.
    ///
    /// `next` is a guess at the next round. A backend may compute that round's gradients and root histograms in the same
    /// sweep. It discards them if the next round turns out otherwise, so a wrong guess costs only time.
    fn update_margins(
        &mut self,
        rows: RowSetId,
        trees: &[Tree],
        next: Option<&RoundPlan>,
    ) -> Result<MarginSummary>;

    /// For each output, the sum of all the rows in a root's histogram.
    fn root_sums(&mut self, histogram: &Self::Histogram) -> Result<Vec<GradientSum>>;

    /// Calls `each(output, feature, bins)` for a histogram that has the stored cuts. `bins` starts at the feature's first
    /// bin, and may go on past its last.
    fn read_bins(
        &mut self,
        histogram: &Self::Histogram,
        each: &mut dyn FnMut(usize, usize, &[GradientSum]),
    ) -> Result<()>;

    /// The bins of one feature, for a histogram's first output.
    fn feature_bins(&mut self, histogram: &Self::Histogram, feature: usize) -> Result<Vec<GradientSum>>;

    /// Limits the round's splits to `cuts`, which are among the stored cuts. Call this before the trees have nodes, and
    /// build their roots' histograms again afterwards.
    fn rebin(&mut self, plan: &RoundPlan, cuts: Vec<FeatureCuts>) -> Result<()>;

    fn timings(&self) -> Timings;

    /// How the backend has used its card, if it has one.
    fn device_stats(&self) -> Option<crate::DeviceStats> {
        None
    }
}

/// Returns the splits of the `pending` nodes, whose `histograms` have been built, and of their siblings.
pub(super) fn search_built<B: Backend + ?Sized>(
    backend: &mut B,
    pending: Vec<PendingNode<B::Histogram>>,
    histograms: Vec<B::Histogram>,
) -> Result<Vec<FoundSplit<B::Histogram>>> {
    let pair = |(PendingNode { node, sibling }, histogram)| SiblingPair { built: (node, histogram), sibling };
    let mut pairs = Vec::from_iter(pending.into_iter().zip(histograms).map(pair));
    let splits = backend.find_splits(&mut pairs)?;
    let nodes = pairs.into_iter().flat_map(|pair| [Some(pair.built), pair.sibling]);
    let found = nodes.zip(splits.into_iter().flatten()).filter_map(|(node, split)| {
        let (node, histogram) = node?;
        Some(FoundSplit { node, split: split?, histogram: Some(histogram) })
    });
    Ok(found.collect())
}
