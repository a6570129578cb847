//! Safeguards keep Newton's steps sound where a loss's hessian vanishes, or depends on the labels' unit.
//!
//! Where labels are ordinary, a safeguard has no effect and the trees are XGBoost's. `docs/objectives.md` lists the
//! safeguards for users.

use std::f64::consts::FRAC_PI_2;

use arrowwood_kernels::math::{exp, ln};

use super::{Distribution, LearningTask, Objective, ObjectiveOptions};

/// The largest step of a margin that is a logarithm. At the default learning rate such a step never overshoots under
/// the gamma loss, and at a rate of 1 the steps still converge under the logistic distribution of AFT.
const MAX_LOG_STEP: f64 = 4.0;
/// The largest step under Cox's loss. Large steps do no harm there, since hazards are only compared with each other.
const MAX_COX_STEP: f64 = 16.0;
/// If a typical row's hessian is below this, `lambda` and `min_child_weight` would stall the trees.
const MIN_TYPICAL_HESSIAN: f64 = 0.05;
/// This many rows that lie far from their predictions on one side count as a hessian of 1. Fewer may be outliers.
const FAR_ROWS: f64 = 8.0;
/// On a quantile's flatter side, a far row counts as a whole row only if the loss has at least this slope there.
const MIN_FAR_SLOPE: f64 = 0.2;
/// The largest step of log odds on a sample, after the learning rate. A few heavy rows could give a leaf an extreme value,
/// and the rows that this harms are not drawn until the next block. A rare class needs steps this large at first.
const MAX_SAMPLED_LOG_ODDS: f64 = 3.0;
/// On a sample, each category counts as if it also had this many average rows of its node. Otherwise categories that
/// have only a few sampled rows would fill both ends of the order by chance, and `max_cat_threshold` would leave no room
/// for those that matter.
const CATEGORY_PRIOR_ROWS: f64 = 100.0;
/// On a sample, each category in a split's set costs this many times the gain that a set of rows shows by chance. The
/// most extreme of many categories always seem to gain much, so late trees would otherwise spend their top levels on noise.
const CATEGORY_COST: f64 = 3.0;

/// The safeguards of one output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Safeguard {
    /// The factor by which `lambda` and `min_child_weight` are multiplied.
    pub hessian_unit: f64,
    /// The largest absolute weight of a leaf, unless `max_delta_step` gives one.
    pub max_weight: f64,
    /// The hessian that one unit of a node's gradient counts for against `min_child_weight` and `lambda`, if the
    /// gradient is negative and if it is positive. Far rows have almost no hessian of their own.
    pub credits: [f64; 2],
    /// Whether the margin is the gap between two expectiles, before softplus. No step down can pass a gap of 0, so
    /// `max_weight` then limits only the steps up.
    pub is_gap: bool,
    /// The lower quartile of the labels' distances from the intercept, among the labels that differ from it. Even a
    /// large share of outliers hardly moves it. It is 0 unless the task needs a [spread](super::spread).
    pub label_spread: f64,
    /// The [prior](arrowwood_kernels::split::Scorer::category_prior) of the categories' order.
    pub category_prior: f64,
    /// The [cost](arrowwood_kernels::split::Scorer::category_cost) of a category in a split.
    pub category_cost: f64,
}

impl Safeguard {
    pub const NONE: Self = Self {
        hessian_unit: 1.0,
        max_weight: f64::INFINITY,
        credits: [0.0; 2],
        is_gap: false,
        label_spread: 0.0,
        category_prior: 0.0,
        category_cost: 0.0,
    };

    /// The safeguard of a margin that is a logarithm.
    const LOGARITHM: Self = Self { max_weight: MAX_LOG_STEP, ..Self::NONE };

    /// Adapts the safeguards to a round's [spread](super::spread), which is 1 if the objective has none.
    pub fn at_spread(self, spread: f64) -> Self {
        if self.is_gap {
            // Softplus is close to the exponential below 1, and to the identity above.
            let slope = spread.min(1.0);
            return Self { hessian_unit: slope * slope, max_weight: MAX_LOG_STEP * spread.max(1.0), ..self };
        }
        Self { credits: self.credits.map(|credit| if spread > 0.0 { credit / spread } else { 0.0 }), ..self }
    }

    /// Adapts the safeguards of `objective` to a sample whose average row has this weighted absolute gradient and hessian.
    pub fn on_sample(self, objective: Objective, learning_rate: f32, [gradient, hessian]: [f64; 2]) -> Self {
        let hessian_can_vanish = objective.is_logistic() || objective.is_multiclass();
        let bound =
            if hessian_can_vanish { MAX_SAMPLED_LOG_ODDS / f64::from(learning_rate) } else { f64::INFINITY };
        let max_weight = self.max_weight.min(bound);
        // This is roughly the gain that any set of rows shows by chance, if rows are drawn in proportion to their gradients.
        let noise = if hessian > 0.0 { gradient * gradient / hessian } else { 0.0 };
        Self {
            max_weight,
            category_prior: CATEGORY_PRIOR_ROWS * hessian,
            category_cost: CATEGORY_COST * noise,
            ..self
        }
    }

    /// Applies `cat_smooth` and `cat_penalty`, where they are given, to rows with this mean `weight`, absolute gradient
    /// and hessian.
    pub fn with_category_penalties(
        mut self,
        objective: Objective,
        (smooth, penalty): (Option<f32>, Option<f32>),
        [weight, gradient, hessian]: [f64; 3],
    ) -> Self {
        if let Some(rows) = smooth {
            self.category_prior = f64::from(rows) * hessian;
        }
        if let Some(times) = penalty.filter(|_| hessian > 0.0) {
            // Any set of rows gains about the mean squared gradient over the mean hessian by chance. These are two
            // estimates of that: for gradients that are about normal, and for labels that count rare events.
            let if_normal = gradient * gradient / hessian;
            let if_events = weight * gradient / (2.0 * hessian);
            let noise = match objective {
                _ if objective.is_logistic() || objective.is_multiclass() => if_events.max(if_normal),
                Objective::Poisson => if_events.max(FRAC_PI_2 * if_normal),
                _ => FRAC_PI_2 * if_normal,
            };
            self.category_cost = f64::from(times) * noise;
        }
        self
    }

    /// Makes far rows count against `min_child_weight`. `gradients` holds the absolute gradient, at a spread of 1, of
    /// a row that is predicted far too low and of one that is predicted far too high.
    fn with_far_gradients(self, gradients: [f64; 2]) -> Self {
        Self { credits: gradients.map(|gradient| 1.0 / (FAR_ROWS * gradient.max(1e-6))), ..self }
    }

    /// Makes `lambda` and `min_child_weight` count typical rows, if such a row's hessian is small.
    fn with_typical_hessian(self, hessian: f64) -> Self {
        Self { hessian_unit: if hessian < MIN_TYPICAL_HESSIAN { hessian } else { 1.0 }, ..self }
    }
}

/// How an objective chooses the [`Safeguard`] of an output.
#[derive(Clone, Copy)]
pub(super) enum SafeguardRule {
    None,
    /// The safeguard follows from the options and the number of the output.
    ByOutput(fn(&ObjectiveOptions, usize) -> Safeguard),
    /// The safeguard depends on the size of the labels, which costs a pass over them.
    ByLabels {
        /// Gives two successive powers of a label.
        powers: fn(f64) -> [f64; 2],
        /// Takes the weighted means of those powers.
        choose: fn(&ObjectiveOptions, [f64; 2]) -> Safeguard,
    },
}

/// The size of a typical label, from the means of two successive powers: the mean label, weighted by the labels.
///
/// For counts it is 1 or more, however many of them are 0. It is NaN if all are 0.
fn typical_label([lower_power, higher_power]: [f64; 2]) -> f64 {
    higher_power / lower_power
}

pub(super) const ABSOLUTE_ERROR: SafeguardRule =
    SafeguardRule::ByOutput(|_, _| Safeguard::NONE.with_far_gradients([1.0; 2]));

pub(super) const QUANTILE: SafeguardRule = SafeguardRule::ByOutput(|options, output| {
    let level = f64::from(options.levels[output]);
    // It takes more rows to show where an extreme quantile lies.
    Safeguard::NONE.with_far_gradients([level, 1.0 - level].map(|slope| slope.max(MIN_FAR_SLOPE)))
});

pub(super) const EXPECTILE: SafeguardRule =
    SafeguardRule::ByOutput(|_, output| Safeguard { is_gap: output > 0, ..Safeguard::NONE });

pub(super) const GAMMA: SafeguardRule =
    SafeguardRule::ByOutput(|_, _| Safeguard::LOGARITHM.with_far_gradients([1.0; 2]));

pub(super) const COX: SafeguardRule =
    SafeguardRule::ByOutput(|_, _| Safeguard { max_weight: MAX_COX_STEP, ..Safeguard::NONE });

pub(super) const AFT: SafeguardRule = SafeguardRule::ByOutput(|options, _| {
    // Under the normal distribution, the hessian of a far row does not vanish.
    if options.aft.distribution == Distribution::Normal {
        return Safeguard::NONE;
    }
    let scale = f64::from(options.aft.scale);
    Safeguard { max_weight: MAX_LOG_STEP * scale, ..Safeguard::NONE }.with_far_gradients([1.0 / scale; 2])
});

pub(super) const SQUARED_LOG_ERROR: SafeguardRule = SafeguardRule::ByLabels {
    powers: |y| [(1.0 + y) * (1.0 + y), (1.0 + y) * (1.0 + y) * (1.0 + y)],
    choose: |_, means| {
        // The largest labels have the smallest hessians, so the other rows already count for more.
        let size = typical_label(means);
        Safeguard { hessian_unit: (1.0 / (MIN_TYPICAL_HESSIAN * size * size)).min(1.0), ..Safeguard::NONE }
    },
};

pub(super) const POISSON: SafeguardRule = SafeguardRule::ByLabels {
    powers: |y| [y, y * y],
    choose: |_, means| Safeguard::LOGARITHM.with_typical_hessian(typical_label(means)),
};

pub(super) const TWEEDIE: SafeguardRule = SafeguardRule::ByLabels {
    powers: |y| [y, y * y],
    choose: |options, means| {
        let size = typical_label(means);
        if size > 0.0 {
            Safeguard::LOGARITHM
                .with_typical_hessian(exp((2.0 - f64::from(options.tweedie_power)) * ln(size)))
        } else {
            Safeguard::NONE
        }
    },
};

pub(super) const LOGISTIC: SafeguardRule = SafeguardRule::ByLabels {
    powers: |y| [y, y * y],
    choose: |_, means @ [mean, mean_square]| {
        // Labels near 1 have hessians as small as labels near 0 do, so the typical size of `1 - label` counts too.
        let complement = if mean < 1.0 { (1.0 - 2.0 * mean + mean_square) / (1.0 - mean) } else { 1.0 };
        let safeguard =
            Safeguard::LOGARITHM.with_typical_hessian(typical_label(means).min(complement.max(1e-8)));
        // Log odds behave like a logarithm only among small probabilities.
        if safeguard.hessian_unit < 1.0 { safeguard } else { Safeguard::NONE }
    },
};

impl LearningTask {
    /// The function that gives two successive powers of a label, if [`Self::safeguard`] needs their means.
    pub fn label_powers(&self) -> Option<fn(f64) -> [f64; 2]> {
        match self.objective.definition().safeguard {
            SafeguardRule::ByLabels { powers, .. } => Some(powers),
            SafeguardRule::None | SafeguardRule::ByOutput(_) => None,
        }
    }

    /// The safeguards of an output, given the means of its [label's powers](Self::label_powers).
    pub fn safeguard(&self, output: usize, mean_powers: [f64; 2], label_spread: f64) -> Safeguard {
        let safeguard = match self.objective.definition().safeguard {
            SafeguardRule::None => Safeguard::NONE,
            SafeguardRule::ByOutput(choose) => choose(&self.options, output),
            SafeguardRule::ByLabels { choose, .. } => choose(&self.options, mean_powers),
        };
        Safeguard { label_spread, ..safeguard }
    }
}
