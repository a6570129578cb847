//! Exposure: the time or the amount that each row's count or claim comes from.
//!
//! A row starts from the logarithm of its exposure plus the intercept, so the model's `base_score` is a rate for one unit
//! of exposure. That sum is the row's base margin, and boosting and scoring know nothing more about it.

use arrowwood_kernels::math::exp;
use arrowwood_spill::Tier;

use super::label_sums::LabelSums;
use super::{Settings, roles::Roles};
use crate::Result;
use crate::base::named::Named;
use crate::base::option_names::{BASE_MARGIN, EXPOSURE};
use crate::base::targets::Targets;
use crate::loss::objective::Objective;
use crate::runtime::Context;
use crate::stages::pages::PageSet;

/// Refuses an exposure that the job cannot use.
pub(super) fn check(Settings { params, roles, options, .. }: &Settings) -> Result<()> {
    let Roles { is_exposure: true, labels, .. } = roles else { return Ok(()) };
    if !options.base_margin.is_empty() {
        bail!(Usage, "`{EXPOSURE}` and `{BASE_MARGIN}` each say where the margins start; keep one");
    }
    if let Some(objective) = params.objective
        && !matches!(objective, Objective::Poisson | Objective::Tweedie | Objective::Gamma)
    {
        bail!(
            Usage,
            "`{EXPOSURE}` multiplies a rate, which `{}` does not predict; use `count:poisson`, `reg:tweedie` or `reg:gamma`",
            objective.name()
        );
    }
    if labels.len() > 1 {
        bail!(Usage, "`{EXPOSURE}` takes one label, and {} were named; train on each in turn", labels.len());
    }
    Ok(())
}

impl LabelSums<'_> {
    /// The rate of least loss, in pages whose base margins are the logarithms of the exposures.
    pub fn rate(&self) -> Result<f32> {
        // The variance of a label grows with this power of its mean.
        let power = match self.task.objective {
            Objective::Poisson => 1.0,
            Objective::Gamma => 2.0,
            _ => f64::from(self.task.options.tweedie_power),
        };
        let [labels, exposures] = self.means_of(|rows, _, row| {
            let log_exposure = f64::from(rows.margins[row]);
            [rows.label(0, row) * exp((1.0 - power) * log_exposure), exp((2.0 - power) * log_exposure)]
        })?[0];
        Ok((labels / exposures) as f32)
    }
}

/// Adds `intercept` to the base margin of every row of `sets`. Other handles on their pages keep the old margins.
pub(super) fn add_intercept(context: &Context, sets: &mut [PageSet], intercept: f32) -> Result<()> {
    for page in sets.iter_mut().flat_map(|set| &mut set.pages) {
        context.check_cancelled()?;
        let _memory = context.store.reserve("adding the intercept", 3 * page.targets.size())?;
        let stored = page.targets.read()?;
        let old = page.split_targets(&stored);
        let margins = Vec::from_iter(old.base_margins.unwrap_or_default().iter().map(|log| log + intercept));
        let targets = Targets { base_margins: Some(&margins), ..old }.concat();
        page.targets = context.store.put(Tier::Page, bytemuck::cast_slice(&targets), 1)?;
    }
    Ok(())
}
