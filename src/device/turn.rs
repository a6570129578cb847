//! The steps between two rounds, and how they fall into sweeps on any backend.

use arrowwood_kernels::sum::ExactSum;

use super::{Learner, RoundPlan};
use crate::metric::{self, Measure};
use crate::objective::{Objective, RiskSets};
use crate::partition::Routes;
use crate::sampling::Sizes;
use crate::{Result, Rows};

/// What one sweep does. The steps share one unless a step needs a figure from all rows first.
#[derive(Default)]
pub(super) struct Between<'a> {
    /// Add these trees to the margins, and measure them.
    pub finish: Option<&'a [Routes]>,
    /// Sum the spread of the residuals.
    pub spread: bool,
    /// Compute gradients, with these figures.
    pub differentiate: Option<Figures>,
    /// Sample them for this round at this threshold, and sum the roots.
    pub sample: Option<(usize, f32)>,
}

/// What gradients may need to know of all the rows.
pub(super) struct Figures {
    pub round: usize,
    pub spreads: Vec<f64>,
    pub risk_sets: Option<RiskSets>,
}

/// The sweeps that find such figures.
pub(super) trait Survey {
    /// Runs `steps`, and returns the sums of [`Task::add_spread`](crate::objective::Task::add_spread).
    fn spreads(&mut self, steps: &Between<'_>) -> Result<Vec<ExactSum>>;
    /// Runs `steps`, which compute gradients and do not sample them, and counts their sizes.
    fn sizes(&mut self, steps: &Between<'_>) -> Result<Sizes>;
    /// Runs `steps`.
    fn pass(&mut self, steps: &Between<'_>) -> Result<()>;
    /// Gives `each` the pages of a set in order, without their codes. The training set is number 0.
    fn scan(&mut self, set: usize, backwards: bool, each: &mut dyn FnMut(Rows<'_>)) -> Result<()>;
}

/// Runs all but the last sweep of a turn, and returns what is left for that.
pub(super) fn last_steps<'a>(
    backend: &mut impl Survey,
    Learner { context, task, sampler, custom, .. }: Learner<'_>,
    finished: &'a [Routes],
    next: Option<&RoundPlan>,
) -> Result<Between<'a>> {
    let mut steps = Between { finish: (!finished.is_empty()).then_some(finished), ..Between::default() };
    let Some(plan) = next else { return Ok(steps) };
    let (mut spreads, mut threshold) = (vec![0.0; task.outputs], 0.0);
    if task.objective.needs_spread() {
        let sums = backend.spreads(&Between { spread: true, ..std::mem::take(&mut steps) })?;
        spreads = task.spreads(&context.team().values(sums)?);
    }
    let mut risk_sets = None;
    if task.objective == Objective::Cox && custom.objective.is_none() {
        if steps.finish.is_some() {
            backend.pass(&std::mem::take(&mut steps))?;
        }
        risk_sets = Some(RiskSets::new(&mut |backwards, each| backend.scan(0, backwards, each))?);
    }
    steps.differentiate = Some(Figures { round: plan.round, spreads, risk_sets });
    if sampler.needs_threshold() {
        let mut sizes = backend.sizes(&std::mem::take(&mut steps))?;
        Sizes::pool(context.team(), vec![&mut sizes])?;
        threshold = sampler.threshold(&sizes);
    }
    Ok(Between { sample: Some((plan.round, threshold)), ..steps })
}

/// [Completes](metric::complete) the metrics of a set.
pub(super) fn complete(
    backend: &mut impl Survey,
    learner: Learner<'_>,
    set: usize,
    measures: Vec<Measure>,
) -> Result<Vec<Measure>> {
    let mut scan = |backwards, each: &mut dyn FnMut(Rows<'_>)| backend.scan(set, backwards, each);
    metric::complete(learner.metrics, &learner.custom.metrics, &mut scan, measures)
}
