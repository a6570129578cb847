//! The steps between two rounds, and how they fall into sweeps on any backend.

use super::{Learner, RoundPlan};
use crate::Result;
use crate::partition::Routes;
use crate::sampling::Sizes;

/// What one sweep does. The steps share one unless a step needs a figure from all rows first.
#[derive(Default)]
pub(super) struct Between<'a> {
    /// Add these trees to the margins, and measure them.
    pub finish: Option<&'a [Routes]>,
    /// Sum the spread of the residuals.
    pub spread: bool,
    /// Compute gradients, with these spreads.
    pub differentiate: Option<Vec<f64>>,
    /// Sample them for this round at this threshold, and sum the roots.
    pub sample: Option<(usize, f32)>,
}

/// The sweeps that find such figures.
pub(super) trait Survey {
    /// Runs `steps`, and returns the sums of [`Task::add_spread`](crate::objective::Task::add_spread).
    fn spreads(&mut self, steps: &Between<'_>) -> Result<Vec<f64>>;
    /// Runs `steps`, which compute gradients and do not sample them, and counts their sizes.
    fn sizes(&mut self, steps: &Between<'_>) -> Result<Sizes>;
}

/// Runs all but the last sweep of a turn, and returns what is left for that.
pub(super) fn last_steps<'a>(
    backend: &mut impl Survey,
    Learner { task, sampler, .. }: Learner<'_>,
    finished: &'a [Routes],
    next: Option<&RoundPlan>,
) -> Result<Between<'a>> {
    let mut steps = Between { finish: (!finished.is_empty()).then_some(finished), ..Between::default() };
    let Some(plan) = next else { return Ok(steps) };
    let (mut spreads, mut threshold) = (vec![0.0; task.outputs], 0.0);
    if task.objective.needs_spread() {
        spreads = task.spreads(&backend.spreads(&Between { spread: true, ..std::mem::take(&mut steps) })?);
    }
    steps.differentiate = Some(spreads);
    if sampler.needs_threshold() {
        threshold = sampler.threshold(&backend.sizes(&std::mem::take(&mut steps))?);
    }
    Ok(Between { sample: Some((plan.round, threshold)), ..steps })
}
