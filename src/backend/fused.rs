//! How the CPU and CUDA backends fuse the end of one round with the start of the next.
//!
//! Updating the margins, computing the gradients and building the roots' histograms each read every page. So a backend
//! does all three to a page while it is in cache, and keeps the last two as a [`Prefetch`]. A step that needs a statistic
//! of all the rows first, such as the spread of the residuals, ends one sweep and starts another.

use arrowwood_kernels::sum::ExactSum;

use super::Learner;
use crate::loss::metric::{self, MetricValue};
use crate::loss::objective::{Objective, RiskSets};
use crate::model::Tree;
use crate::stages::node::NodeId;
use crate::stages::pages::Layout;
use crate::stages::partition::RoutingTable;
use crate::tree::backend::{Backend, GradientSummary, MarginSummary, RoundPlan, RowSetId};
use crate::tree::sampling::GradientSizes;
use crate::{Result, Rows};

/// What one sweep between two rounds does to each page, in the order of the fields.
#[derive(Default)]
pub(super) struct GradientPass<'a> {
    /// Trees to add to the margins, which are then measured.
    pub trees: Option<&'a [RoutingTable]>,
    /// Whether to sum the weight of the rows in each leaf of those trees.
    pub weighs_leaves: bool,
    /// Whether to sum the spread of the residuals.
    pub sums_spread: bool,
    /// If present, gradients are computed with these statistics.
    pub differentiate: Option<GlobalStats>,
    /// If present, the gradients are sampled, and the roots' histograms are built.
    pub sample: Option<RowDraw>,
}

/// What a row's gradient may depend on besides the row itself.
pub(super) struct GlobalStats {
    pub round: usize,
    pub spreads: Vec<f64>,
    pub risk_sets: Option<RiskSets>,
}

/// What decides the sample of one round.
#[derive(Clone, Copy)]
pub(super) struct RowDraw {
    pub round: usize,
    /// Under gradient-based sampling, a row whose gradient is at least this large is always kept.
    pub threshold: f32,
}

/// This worker's sums over the sweeps between two rounds.
pub(super) struct PassSums<H> {
    /// For each lane, a sum of the gradients' absolute values and a sum of the hessians.
    pub magnitudes: Vec<ExactSum>,
    pub leaf_weights: Vec<i64>,
    /// The histograms of as many roots as fit, which are already summed over the workers.
    pub roots: Vec<H>,
}

/// The start of a round, which was computed before it was asked for.
pub(super) struct Prefetch<H> {
    plan: RoundPlan,
    /// Absent once [`compute_gradients`] has returned it.
    gradients: Option<GradientSummary>,
    roots: Vec<H>,
}

/// The sweeps that a backend supplies, from which this module makes the steps of [`Backend`].
pub(super) trait FusedSweeps<'a>: Backend {
    fn learner(&self) -> &Learner<'a>;

    fn layout(&self, rows: RowSetId) -> &Layout;

    fn prefetch(&mut self) -> &mut Option<Prefetch<Self::Histogram>>;

    /// Prepares for the sweeps between two rounds on these rows.
    fn begin_passes(&mut self, rows: RowSetId) -> Result<()>;

    /// Runs a sweep that is not the last.
    fn run_pass(&mut self, rows: RowSetId, pass: &GradientPass<'_>) -> Result<()>;

    /// Runs the last sweep, which builds the roots of `next`.
    fn run_last_pass(
        &mut self,
        rows: RowSetId,
        pass: &GradientPass<'_>,
        next: Option<&RoundPlan>,
    ) -> Result<PassSums<Self::Histogram>>;

    /// The sums of [`add_spread`](crate::loss::objective::LearningTask::add_spread) from the last sweep.
    fn take_spread_sums(&mut self) -> Result<Vec<ExactSum>>;

    /// The sizes of the gradients that the last sweep computed and did not sample.
    fn take_gradient_sizes(&mut self) -> GradientSizes;

    /// The metrics of the rows that were measured since the last call, over all workers.
    fn take_metrics(&mut self) -> Result<Vec<MetricValue>>;
}

/// [`Backend::update_margins`], which prefetches the `next` round if that is on the same rows.
pub(super) fn update_margins<'a>(
    backend: &mut impl FusedSweeps<'a>,
    rows: RowSetId,
    trees: &[Tree],
    next: Option<&RoundPlan>,
) -> Result<MarginSummary> {
    let leaf_weights = run_passes(backend, rows, trees, next.filter(|plan| plan.rows == rows))?;
    Ok(MarginSummary { metrics: finish_metrics(backend, rows)?, leaf_weights })
}

/// [`Backend::compute_gradients`], which needs no sweep if the round was prefetched.
pub(super) fn compute_gradients<'a>(
    backend: &mut impl FusedSweeps<'a>,
    plan: &RoundPlan,
) -> Result<GradientSummary> {
    loop {
        let prefetch = backend.prefetch().as_mut().filter(|prefetch| prefetch.plan == *plan);
        if let Some(gradients) = prefetch.and_then(|prefetch| prefetch.gradients.take()) {
            return Ok(gradients);
        }
        run_passes(backend, plan.rows, &[], Some(plan))?;
    }
}

/// The prefetched histograms, if they are those of `nodes` under `plan`. Otherwise they are dropped.
pub(super) fn take_roots<'a, B: FusedSweeps<'a>>(
    backend: &mut B,
    plan: &RoundPlan,
    nodes: &[NodeId],
) -> Option<Vec<B::Histogram>> {
    let prefetch = backend.prefetch().take()?;
    (prefetch.plan == *plan && nodes == plan.roots(prefetch.roots.len())).then_some(prefetch.roots)
}

/// Drops a prefetch that was computed from the margins of `rows`. Call this before those margins change.
pub(super) fn discard_prefetch<'a>(backend: &mut impl FusedSweeps<'a>, rows: RowSetId) {
    backend.prefetch().take_if(|prefetch| prefetch.plan.rows == rows);
}

/// Takes the metrics of the rows that were just measured, and finishes those that need the rows in order.
pub(super) fn finish_metrics<'a>(
    backend: &mut impl FusedSweeps<'a>,
    rows: RowSetId,
) -> Result<Vec<MetricValue>> {
    let Learner { context, metrics, custom, .. } = *backend.learner();
    let measures = backend.take_metrics()?;
    let mut scan = |backwards, each: &mut dyn FnMut(Rows<'_>)| backend.scan(rows, backwards, each);
    metric::complete(context.simd, metrics, &custom.metrics, &mut scan, measures)
}

/// Adds `trees` to the margins and prefetches the `next` round, in as few sweeps as possible. Returns the leaves' weights.
fn run_passes<'a>(
    backend: &mut impl FusedSweeps<'a>,
    rows: RowSetId,
    trees: &[Tree],
    next: Option<&RoundPlan>,
) -> Result<Vec<i64>> {
    // The histograms of an unused prefetch must go back to their pool first.
    *backend.prefetch() = None;
    backend.begin_passes(rows)?;
    let routes = backend.learner().routes(trees, backend.layout(rows));
    let has_trees = !trees.is_empty();
    let mut pass = GradientPass {
        trees: has_trees.then_some(&routes),
        weighs_leaves: has_trees,
        ..GradientPass::default()
    };
    let spreads = next.map(|plan| add_gradient_steps(backend, &mut pass, plan)).transpose()?;

    let PassSums { mut magnitudes, mut leaf_weights, roots } = backend.run_last_pass(rows, &pass, next)?;
    // A worker that has no rows has weighed no leaves.
    leaf_weights.resize(trees.iter().map(|tree| tree.nodes.len()).sum(), 0);
    backend.learner().context.communicator().allreduce_exact_with(&mut magnitudes, &mut leaf_weights)?;
    if let (Some(plan), Some(spreads)) = (next, spreads) {
        let magnitudes = magnitudes.as_chunks().0.iter().map(|[g, h]| [g.value(), h.value()]).collect();
        let gradients = Some(GradientSummary { magnitudes, spreads });
        *backend.prefetch() = Some(Prefetch { plan: plan.clone(), gradients, roots });
    }
    Ok(leaf_weights)
}

/// Adds computing and sampling the gradients to `pass`, and returns the spreads. Whenever a step needs a statistic of all
/// the rows, the steps before it are run, and `pass` starts afresh.
fn add_gradient_steps<'a>(
    backend: &mut impl FusedSweeps<'a>,
    pass: &mut GradientPass<'_>,
    plan: &RoundPlan,
) -> Result<Vec<f64>> {
    let learner = backend.learner().clone();
    let Learner { context, task, sampler, custom, .. } = learner;
    let is_built_in = custom.objective.is_none();

    if let Some(ranker) = &learner.ranker {
        // A prefetch that was discarded must not count towards the position biases.
        ranker.discard_costs();
    }

    let mut spreads = vec![1.0; task.outputs];
    if is_built_in && task.needs_spread() {
        backend.run_pass(plan.rows, &GradientPass { sums_spread: true, ..std::mem::take(pass) })?;
        let sums = context.communicator().allreduce_values(backend.take_spread_sums()?)?;
        spreads = task.spreads(&sums, plan.earlier_rates, &learner.safeguards);
    }

    let mut risk_sets = None;
    if is_built_in && task.objective == Objective::Cox {
        if pass.trees.is_some() {
            backend.run_pass(plan.rows, &std::mem::take(pass))?;
        }
        risk_sets = Some(RiskSets::new(context.simd, &mut |backwards, each| {
            backend.scan(plan.rows, backwards, each)
        })?);
    }
    pass.differentiate = Some(GlobalStats { round: plan.round, spreads: spreads.clone(), risk_sets });

    let mut threshold = 0.0;
    if sampler.needs_threshold() {
        backend.run_pass(plan.rows, &std::mem::take(pass))?;
        let mut sizes = backend.take_gradient_sizes();
        GradientSizes::allreduce(context.communicator(), vec![&mut sizes])?;
        threshold = sampler.threshold(&sizes);
    }
    pass.sample = Some(RowDraw { round: plan.round, threshold });
    Ok(spreads)
}
