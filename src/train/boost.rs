//! One round of boosting, which is [`Session::step`]. [`Job::boost`] is the loop over it.

use super::dart::Dropout;
use super::job::{Baseline, Job};
use super::resketch::Resketch;
use super::sampled::{BlockPlan, SampleRecord};
use super::state::{BoostingState, FinishedRound};
use super::{Settings, scale};
use crate::backend::Learner;
use crate::loss::metric::MetricValue;
use crate::loss::objective::Safeguard;
use crate::model::Tree;
use crate::runtime::Context;
use crate::stages::pages::PageSet;
use crate::stages::partition::bitset_bytes;
use crate::tree::backend::{Backend, GradientSummary, RoundPlan, RowSetId, RowSetUse, Timings};
use crate::tree::grow::{Grower, Grown, GrowthRules};
use crate::{Params, Result, Rows};

/// What may differ from one round to the next.
#[derive(Clone, Copy)]
pub(super) struct RoundParams<'a> {
    /// The round's penalties and limits on splits. Memory is planned for the depth and the leaves that the job's own
    /// parameters allow, so these must allow no more.
    pub params: &'a Params,
    pub learning_rate: f32,
    /// The sum of the learning rates of all earlier rounds.
    pub earlier_rates: f64,
}

impl<'a> RoundParams<'a> {
    /// The parameters of a round, counted from the model's first.
    pub fn of(settings: &'a Settings, round: usize) -> Self {
        Self {
            params: &settings.params,
            learning_rate: settings.learning_rate_of(round),
            earlier_rates: settings.learning_rate_sum_before(round),
        }
    }
}

/// A round whose trees have been grown, and have not been measured on the evaluation sets yet.
pub(super) struct GrownRound {
    pub trees: Vec<Tree>,
    pub gradients: GradientSummary,
    biases: Vec<[f64; 2]>,
    /// The metrics of the rows that the trees were grown on.
    metrics: Vec<MetricValue>,
    /// The number of those rows over all the workers, if they are a sample.
    sample_rows: Option<u64>,
}

/// Training in progress on some rows. A session owns its backend, and so the rows' pages, margins and gradients.
pub(super) trait Session: Send {
    /// Adds one round to `state`. `next` is what the following round is expected to be, if there is one, and affects only
    /// the speed.
    fn step(
        &mut self,
        state: &mut BoostingState,
        round: RoundParams<'_>,
        next: Option<RoundParams<'_>>,
    ) -> Result<()>;

    /// Grows the job's round number `round` on `sample`, whose base margins must be those after all earlier rounds.
    /// `magnitudes` are roughly those of its gradients. Call this from inside the context's thread pool.
    fn grow_on_sample(
        &mut self,
        sample: PageSet,
        round: usize,
        magnitudes: &[[f64; 2]],
    ) -> Result<GrownRound>;

    /// Measures a round on the evaluation sets, and adds it to `state`. `next` is the block of the following round, if that
    /// is sampled too.
    fn finish_round(
        &mut self,
        state: &mut BoostingState,
        round: GrownRound,
        next: Option<BlockPlan>,
    ) -> Result<()>;

    /// Adds trees that were grown elsewhere to the margins, and returns the metrics of each evaluation set in turn.
    fn add_and_measure(&mut self, trees: &[Tree]) -> Result<Vec<MetricValue>>;

    /// Gives `each` the pages of a set in order, with the margins of the trees in `state` apart from the `dropped` ones.
    fn scan(
        &mut self,
        state: &BoostingState,
        set: RowSetId,
        dropped: &[usize],
        each: &mut (dyn FnMut(Rows<'_>) + Send),
    ) -> Result<()>;

    fn timings(&self) -> Timings;

    /// How the session has used its card, if it has one.
    fn device_stats(&self) -> Option<crate::DeviceStats>;
}

/// A [`Session`] on one kind of backend.
pub(super) struct Booster<'a, B> {
    job: &'a Job<'a>,
    backend: B,
    learner: Learner<'a>,
    baseline: Baseline,
    /// The number of row sets. The first is the training set.
    sets: usize,
    /// Whether the margins are still those before any tree.
    is_fresh: bool,
    /// For each curve, whether the user has been warned about its values.
    has_warned: Vec<bool>,
}

impl<'a, B: Backend> Booster<'a, B> {
    pub fn new(job: &'a Job<'a>, backend: B, learner: Learner<'a>, baseline: Baseline, sets: usize) -> Self {
        let has_warned = vec![false; sets * learner.metrics.len()];
        Self { job, backend, learner, baseline, sets, is_fresh: true, has_warned }
    }

    /// One round of gradient boosting on the training set.
    fn run_round(
        &mut self,
        state: &mut BoostingState,
        round: RoundParams<'_>,
        next: Option<RoundParams<'_>>,
    ) -> Result<GrownRound> {
        let number = self.job.first_round() + state.rounds();
        let dropout = Dropout(self.job.settings);

        // The margins must be those of the model so far, less any trees that DART drops for this round.
        let dropped = dropout.dropped(number, &state.trees);
        if self.is_fresh || !dropped.is_empty() {
            self.set_margins(state, &dropped)?;
        }

        // Compute the gradients of the loss at those margins.
        let last_magnitudes = state.magnitudes.last().unwrap_or(&self.baseline.first_magnitudes);
        let mut plan = self.plan(number, round, last_magnitudes);
        let gradients = self.compute_gradients(&mut plan)?;
        let biases = match &self.learner.ranker {
            Some(ranker) => ranker.update_biases(self.job.context.communicator())?,
            None => Vec::new(),
        };

        // Fit trees to the gradients. A job that has outgrown its samples keeps their safeguards. Without them, its trees
        // would spend hundreds of rounds on the rare categories that the samples passed over.
        let has_sampled = matches!(state.samples.first(), Some(Some(_)));
        let safeguards = self.safeguards(&gradients, round, self.baseline.rows, has_sampled);
        let mut grown = self.grow(&plan, round, &gradients, safeguards, state.trees.len())?;
        if !dropped.is_empty() {
            grown.set_weight(dropout.reweigh(&mut state.trees, &dropped, round.learning_rate));
            self.set_margins(state, &[])?;
        }

        // Add the trees to the margins. If the next round drops trees, it cannot start from these margins.
        let next =
            next.filter(|_| dropout.dropped(number + 1, state.trees.iter().chain(&grown.trees)).is_empty());
        let next = next.map(|next| self.plan(number + 1, next, &gradients.magnitudes));
        let mut training = self.backend.update_margins(plan.rows, &grown.growing_trees, next.as_ref())?;
        grown.direct_missing(&mut training.leaf_weights);
        Ok(GrownRound { trees: grown.trees, gradients, biases, metrics: training.metrics, sample_rows: None })
    }

    /// Computes the gradients of `plan`, and corrects its scales if they turn out not to suit those.
    fn compute_gradients(&mut self, plan: &mut RoundPlan) -> Result<GradientSummary> {
        let gradients = self.backend.compute_gradients(plan)?;
        self.check_gradients(&gradients, plan.round - self.job.first_round())?;
        scale::correct(&mut plan.scales, &gradients.magnitudes);
        Ok(gradients)
    }

    /// The plan of round `number`, whose fixed-point scales follow from the magnitudes of the round before.
    fn plan(&self, number: usize, round: RoundParams<'_>, last_magnitudes: &[[f64; 2]]) -> RoundPlan {
        let shape = self.learner.shape;
        RoundPlan {
            rows: RowSetId::TRAINING,
            round: number,
            shape,
            earlier_rates: round.earlier_rates,
            scales: last_magnitudes.iter().map(scale::for_magnitudes).collect(),
            features: (0..shape.trees()).map(|tree| self.job.constraints.of_tree(number, tree)).collect(),
        }
    }

    /// The safeguards of each output in a round that has these gradients, of so many `rows`.
    fn safeguards(
        &self,
        gradients: &GradientSummary,
        round: RoundParams<'_>,
        rows: u64,
        has_sampled: bool,
    ) -> Vec<Safeguard> {
        let Learner { task, shape, sampler, .. } = self.learner;
        let rows = rows.max(1) as f64;
        // The sums lack the rows that `subsample` left out, unless it has reweighted the others.
        let summed_rows = if sampler.needs_threshold() { rows } else { rows * f64::from(sampler.share) };
        let penalties = (round.params.cat_smooth, round.params.cat_penalty);
        let adapt = |(output, safeguard): (usize, &Safeguard)| {
            let [gradient, hessian] = gradients.magnitudes[output * shape.parallel_trees];
            let mut safeguard = safeguard.at_spread(gradients.spreads[output]);
            if has_sampled {
                safeguard = safeguard.on_sample(
                    task.objective,
                    round.learning_rate,
                    [gradient / rows, hessian / rows],
                );
            }
            let means = [self.baseline.mean_weight, gradient / summed_rows, hessian / summed_rows];
            safeguard.with_category_penalties(task.objective, penalties, means)
        };
        self.learner.safeguards.iter().enumerate().map(adapt).collect()
    }

    /// Grows the round's trees, or under `process_type=update` fits the old trees from number `first_tree` on.
    fn grow(
        &mut self,
        plan: &RoundPlan,
        round: RoundParams<'_>,
        gradients: &GradientSummary,
        safeguards: Vec<Safeguard>,
        first_tree: usize,
    ) -> Result<Grown> {
        let job = self.job;
        if let Some(resketch) = Resketch::new(job.estimate.binning, self.learner.split_finder) {
            resketch.run(job.context, &mut self.backend, plan)?;
        }
        let rules = GrowthRules {
            params: round.params,
            constraints: &job.constraints,
            missing_rule: &self.baseline.missing_rule,
            learning_rate: round.learning_rate,
            safeguards,
            min_gain: self.baseline.min_gain.in_round(&gradients.magnitudes),
        };
        let grower = Grower::new(job.context, &mut self.backend, plan, rules);
        if job.settings.params.refreshes() {
            return grower
                .refresh(&job.columns.earlier_trees[first_tree..][..plan.shape.trees()], &job.columns.cuts);
        }
        grower.grow()
    }

    /// Sets the margins of every set to those of the trees in `state`, without the `dropped` ones.
    fn set_margins(&mut self, state: &BoostingState, dropped: &[usize]) -> Result<()> {
        if self.is_fresh {
            // A resumed job goes on from the position biases of its last round.
            if let (Some(ranker), Some(biases)) = (&self.learner.ranker, state.biases.last()) {
                ranker.restore_biases(biases);
            }
        } else {
            (0..self.sets).try_for_each(|set| self.backend.reset_margins(RowSetId(set)))?;
        }
        let kept = (0..state.trees.len()).filter(|tree| dropped.binary_search(tree).is_err());
        self.add_trees(&kept.map(|tree| &state.trees[tree]).collect::<Vec<_>>())
    }

    fn add_trees(&mut self, trees: &[&Tree]) -> Result<()> {
        self.is_fresh = false;
        // The training set comes last, so that its pages are still cached for the next sweep.
        in_batches(self.job.context, trees, |batch| {
            (0..self.sets).rev().try_for_each(|set| self.backend.add_trees(RowSetId(set), batch))
        })
    }

    /// Adds the round's trees to the margins of each evaluation set, and returns their metrics.
    fn measure_evaluation_sets(&mut self, trees: &[Tree]) -> Result<Vec<MetricValue>> {
        let trees = Vec::from_iter(trees);
        let _memory = self
            .job
            .context
            .store
            .reserve("the growing trees", trees.iter().copied().map(routing_bytes).sum())?;
        let mut measures = Vec::new();
        for set in 1..self.sets {
            measures.extend(self.backend.add_trees_and_measure(RowSetId(set), &trees)?);
        }
        Ok(measures)
    }

    /// Refuses gradients that have overflowed. In the first round, also refuses weights so small that no root can be split,
    /// if it could be with weights whose mean is 1.
    fn check_gradients(&self, gradients: &GradientSummary, rounds_done: usize) -> Result<()> {
        let min_child_weight = self.job.settings.params.min_child_weight;
        let needed = 2.0 * f64::from(min_child_weight);
        let mean_weight = self.baseline.mean_weight;
        let mut hessians = 0.0f64;
        for (lanes, safeguard) in
            gradients.magnitudes.chunks(self.learner.shape.parallel_trees).zip(&*self.learner.safeguards)
        {
            hessians = lanes.iter().map(|[_, sum]| sum / safeguard.hessian_unit).fold(hessians, f64::max);
        }
        if rounds_done == 0 && hessians < needed && hessians / mean_weight >= needed {
            bail!(
                Data,
                "the weights average {mean_weight:.3e}, so no split can leave `min_child_weight` ({min_child_weight}) on both sides, and the model would be a constant; scale the weights to average 1"
            );
        }
        if !gradients.magnitudes.as_flattened().iter().all(|magnitude| magnitude.is_finite()) {
            bail!(
                Data,
                "the gradients overflowed in round {}; lower `eta`, or scale the labels or weights down",
                rounds_done + 1
            );
        }
        Ok(())
    }

    /// Warns once of each doubtful metric, and refuses to stop early on one that is infinite or undefined.
    fn check_metrics(&mut self, measures: &[MetricValue], state: &BoostingState) -> Result<()> {
        for (index, (measure, curve)) in measures.iter().zip(&state.curves).enumerate() {
            let metric = self.learner.metrics[index % self.learner.metrics.len()];
            let Some(caveat) = measure.warning(metric, &curve.metric) else { continue };
            let is_watched = index + 1 == measures.len() && state.stopping.is_some();
            if is_watched && !measure.value.is_finite() {
                bail!(
                    Data,
                    "on the {} rows, {caveat}; early stopping needs other rows or another metric",
                    curve.set
                );
            }
            if !self.has_warned[index] {
                self.has_warned[index] = true;
                self.job.context.warn(&format!("on the {} rows, {caveat}", curve.set));
            }
        }
        Ok(())
    }
}

impl<B: Backend> Session for Booster<'_, B> {
    fn step(
        &mut self,
        state: &mut BoostingState,
        round: RoundParams<'_>,
        next: Option<RoundParams<'_>>,
    ) -> Result<()> {
        let context = self.job.context;
        let grown = context.pool().install(|| self.run_round(state, round, next))?;
        self.finish_round(state, grown, None)
    }

    fn grow_on_sample(
        &mut self,
        sample: PageSet,
        round: usize,
        magnitudes: &[[f64; 2]],
    ) -> Result<GrownRound> {
        let number = self.job.first_round() + round;
        let params = self.job.round_params(number);
        let row_count = self.job.context.communicator().allreduce_count(sample.rows())?;
        let rows = self.backend.attach(sample, RowSetUse::Training)?;
        let mut plan = RoundPlan { rows, ..self.plan(number, params, magnitudes) };
        let gradients = self.compute_gradients(&mut plan)?;
        let safeguards = self.safeguards(&gradients, params, row_count, true);
        let mut grown = self.grow(&plan, params, &gradients, safeguards, 0)?;
        let mut summary = self.backend.update_margins(rows, &grown.growing_trees, None)?;
        grown.direct_missing(&mut summary.leaf_weights);
        self.backend.detach_last();
        Ok(GrownRound {
            trees: grown.trees,
            gradients,
            biases: Vec::new(),
            metrics: summary.metrics,
            sample_rows: Some(row_count),
        })
    }

    fn finish_round(
        &mut self,
        state: &mut BoostingState,
        round: GrownRound,
        next: Option<BlockPlan>,
    ) -> Result<()> {
        let context = self.job.context;
        let GrownRound { trees, gradients, biases, metrics: mut measures, sample_rows } = round;
        let sample = sample_rows.map(|rows| SampleRecord { rows, next });
        if self.sets > 1 {
            measures.extend(context.pool().install(|| {
                if self.is_fresh {
                    self.set_margins(state, &[])?;
                }
                self.measure_evaluation_sets(&trees)
            })?);
        }
        self.check_metrics(&measures, state)?;
        let values = measures.iter().map(|measure| measure.value).collect();
        state.push(context, FinishedRound { trees, values, magnitudes: gradients.magnitudes, biases, sample })
    }

    fn add_and_measure(&mut self, trees: &[Tree]) -> Result<Vec<MetricValue>> {
        let context = self.job.context;
        context.pool().install(|| {
            self.add_trees(&Vec::from_iter(trees))?;
            self.measure_evaluation_sets(&[])
        })
    }

    fn scan(
        &mut self,
        state: &BoostingState,
        set: RowSetId,
        dropped: &[usize],
        each: &mut (dyn FnMut(Rows<'_>) + Send),
    ) -> Result<()> {
        let context = self.job.context;
        context.pool().install(|| {
            if self.is_fresh || !dropped.is_empty() {
                self.set_margins(state, dropped)?;
            }
            self.backend.scan(set, false, each)?;
            if dropped.is_empty() { Ok(()) } else { self.set_margins(state, &[]) }
        })
    }

    fn timings(&self) -> Timings {
        self.backend.timings()
    }

    fn device_stats(&self) -> Option<crate::DeviceStats> {
        self.backend.device_stats()
    }
}

/// The memory for routing rows through a finished tree.
fn routing_bytes(tree: &Tree) -> usize {
    /// The rule that routes rows through a node.
    const RULE_BYTES: usize = 64;
    let bitsets: usize = tree.category_sets().map(|(_, categories)| bitset_bytes(categories)).sum();
    2 * tree.memory_bytes() + RULE_BYTES * tree.nodes.len() + bitsets
}

/// Calls `route` with as many of `trees` at a time as there is memory to route rows through.
pub(super) fn in_batches(
    context: &Context,
    mut trees: &[&Tree],
    mut route: impl FnMut(&[&Tree]) -> Result<()>,
) -> Result<()> {
    while let Some(first) = trees.first() {
        let limit = context.store.reservable() / 2;
        let (mut count, mut bytes) = (1, routing_bytes(first));
        while let Some(more) =
            trees.get(count).map(|tree| bytes + routing_bytes(tree)).filter(|&more| more <= limit)
        {
            (count, bytes) = (count + 1, more);
        }
        let _memory = context.store.reserve("the earlier trees", bytes)?;
        route(&trees[..count])?;
        trees = &trees[count..];
    }
    Ok(())
}
