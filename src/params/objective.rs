//! Takes an objective's own options from the parameters, and checks that they suit it.

use crate::base::named::Named;
use crate::base::option_names::WEIGHT;
use crate::loss::objective::{Aft, Objective, ObjectiveOptions};
use crate::{Params, Result};

impl Params {
    /// The parameters that are given, and that a job would refuse because they change nothing beside the others.
    pub(crate) fn ineffective(&self) -> Vec<&'static str> {
        let is_changed = |name: &&str| !Self::is_same_value(name, self.given.get(name), None);
        let mut names = Vec::from_iter(
            self.given.keys().copied().filter(is_changed).filter(|name| self.has_no_effect(name)),
        );
        if let Some(objective) = self.objective {
            names.extend(
                ObjectiveOptions::unchecked(self).foreign_parameters(objective, self).map(|(name, _)| name),
            );
        }
        names
    }
}

impl ObjectiveOptions {
    /// Refuses the parameters that `objective` would ignore, and asks for those that it needs.
    pub fn new(objective: Objective, params: &Params) -> Result<Self> {
        let options = Self::unchecked(params);
        options.check_ownership(objective, params)?;
        options.check_values(objective, params)?;
        Ok(options)
    }

    fn unchecked(params: &Params) -> Self {
        Self {
            scale_pos_weight: params.scale_pos_weight,
            huber_slope: params.huber_slope,
            tweedie_power: params.tweedie_variance_power,
            max_delta_step: params.effective_max_delta_step(),
            levels: [&params.quantile_alpha[..], &params.expectile_alpha].concat(),
            aft: Aft {
                distribution: params.aft_loss_distribution,
                scale: params.aft_loss_distribution_scale,
            },
            rank: params.rank_options(),
        }
    }

    /// Refuses a parameter that is set but belongs to another objective.
    fn check_ownership(&self, objective: Objective, params: &Params) -> Result<()> {
        let name = objective.name();
        if self.scale_pos_weight != 1.0 && !objective.is_logistic() {
            bail!(
                Usage,
                "`{name}` has no positive class for `scale_pos_weight` to weigh; weigh rows with `{WEIGHT}`, or use `binary:logistic`"
            );
        }
        match self.foreign_parameters(objective, params).next() {
            Some((parameter, owner)) => {
                bail!(
                    Usage,
                    "`{parameter}` does not apply to `{name}`; leave it out, or use `{}`",
                    owner.name()
                )
            }
            None => Ok(()),
        }
    }

    /// The parameters that are set and that `objective` lacks, each with an objective that has it.
    fn foreign_parameters(
        &self,
        objective: Objective,
        params: &Params,
    ) -> impl Iterator<Item = (&'static str, Objective)> {
        let default = Self::default();
        let Self { aft, rank, .. } = self;
        // Each row has a parameter, whether it is set, and the objective to suggest.
        let parameters = [
            ("num_class", params.num_class > Some(1), Objective::Softprob),
            ("huber_slope", self.huber_slope != default.huber_slope, Objective::PseudoHuber),
            ("tweedie_variance_power", self.tweedie_power != default.tweedie_power, Objective::Tweedie),
            ("aft_loss_distribution", aft.distribution != default.aft.distribution, Objective::Aft),
            ("aft_loss_distribution_scale", aft.scale != default.aft.scale, Objective::Aft),
            ("lambdarank_pair_method", rank.pair_method != default.rank.pair_method, Objective::Ndcg),
            ("lambdarank_num_pair_per_sample", rank.pairs.is_some(), Objective::Ndcg),
            ("lambdarank_normalization", !rank.normalize, Objective::Ndcg),
            ("lambdarank_score_normalization", !rank.normalize_scores, Objective::Ndcg),
            ("lambdarank_unbiased", rank.unbiased, Objective::Ndcg),
            ("quantile_alpha", !params.quantile_alpha.is_empty(), Objective::Quantile),
            ("expectile_alpha", !params.expectile_alpha.is_empty(), Objective::Expectile),
        ];
        let is_foreign =
            move |&(parameter, is_set, _): &(_, bool, _)| is_set && !objective.has_parameter(parameter);
        parameters.into_iter().filter(is_foreign).map(|(parameter, _, owner)| (parameter, owner))
    }

    /// Refuses a value that the objective cannot train with, or that would have no effect.
    fn check_values(&self, objective: Objective, params: &Params) -> Result<()> {
        let name = objective.name();
        if objective.has_levels() && (self.levels.is_empty() || !self.levels.is_sorted()) {
            let parameter =
                if objective == Objective::Quantile { "quantile_alpha" } else { "expectile_alpha" };
            bail!(Usage, "`{name}` needs `{parameter}` in ascending order, such as 0.1,0.5,0.9");
        }
        if objective.is_multiclass() && params.num_class == Some(1) {
            bail!(Usage, "`{name}` needs `num_class` of 2 or more; leave it out to have it counted");
        }
        if self.huber_slope == 0.0 {
            bail!(Usage, "`huber_slope` is 0; give a number above that");
        }
        if self.rank.bias_norm != Self::default().rank.bias_norm
            && params.has_no_effect("lambdarank_bias_norm")
        {
            bail!(
                Usage,
                "`lambdarank_bias_norm` only steers `lambdarank_unbiased`; set that, or leave it out"
            );
        }
        if !self.rank.exponential_gain && params.has_no_effect("ndcg_exp_gain") {
            bail!(Usage, "`ndcg_exp_gain` does not apply to `{name}` or these metrics; leave it out");
        }
        if self.aft.scale == 0.0 {
            bail!(Usage, "`aft_loss_distribution_scale` is 0; give a number above that");
        }
        if self.tweedie_power == 2.0 {
            bail!(Usage, "`tweedie_variance_power` must be below 2; at 2, use `reg:gamma`");
        }
        Ok(())
    }
}
