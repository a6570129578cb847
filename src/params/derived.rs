//! Values that follow from several parameters together.

use super::Params;
use super::choices::{MultiStrategy, ProcessType, TreeMethod};
use crate::base::round_shape::RoundShape;
use crate::loss::objective::{Objective, RankOptions};

/// XGBoost's default `max_delta_step` under `count:poisson`.
const POISSON_MAX_DELTA_STEP: f32 = 0.7;

impl Params {
    /// Whether the job refits the leaves of an existing model, and grows no trees.
    pub(crate) fn refreshes(&self) -> bool {
        self.process_type == ProcessType::Update
    }

    /// Whether trees are grown on samples for as long as those are enough.
    pub(crate) fn samples(&self) -> bool {
        self.tree_method == TreeMethod::Sampled
    }

    /// The value of `max_delta_step`, or else the objective's default. Zero means no limit.
    pub(crate) fn effective_max_delta_step(&self) -> f32 {
        let is_poisson = self.objective == Some(Objective::Poisson);
        self.max_delta_step.unwrap_or(if is_poisson { POISSON_MAX_DELTA_STEP } else { 0.0 })
    }

    /// The limit on the size of a leaf weight: `max_delta_step` if that sets one, and `otherwise` if not.
    pub(crate) fn max_leaf_weight(&self, otherwise: f64) -> f64 {
        let step = self.effective_max_delta_step();
        if step > 0.0 { f64::from(step) } else { otherwise }
    }

    /// The parameters of the ranking objectives and metrics.
    pub(crate) fn rank_options(&self) -> RankOptions {
        RankOptions {
            pair_method: self.lambdarank_pair_method,
            pairs: self.lambdarank_num_pair_per_sample,
            normalize: self.lambdarank_normalization,
            normalize_scores: self.lambdarank_score_normalization,
            unbiased: self.lambdarank_unbiased,
            bias_norm: self.lambdarank_bias_norm,
            exponential_gain: self.ndcg_exp_gain,
        }
    }

    /// The trees that one round grows for a model with this many outputs.
    pub(crate) fn round_shape(&self, outputs: usize) -> RoundShape {
        let width = if self.multi_strategy == MultiStrategy::MultiOutputTree { outputs } else { 1 };
        RoundShape { outputs, parallel_trees: self.num_parallel_tree, leaf_width: width }
    }

    /// Whether DART may drop trees.
    pub(crate) fn drops_trees(&self) -> bool {
        self.rate_drop != 0.0 || self.one_drop
    }

    /// Whether the parameter `name` only steers something that is turned off. Giving such a parameter is an error.
    pub(crate) fn has_no_effect(&self, name: &str) -> bool {
        match name {
            "skip_drop" | "sample_type" | "normalize_type" => !self.drops_trees(),
            "feature_weights" => {
                [self.colsample_bytree, self.colsample_bylevel, self.colsample_bynode] == [1.0; 3]
            }
            // A regression model from another program may record this parameter, which must not be inherited.
            "scale_pos_weight" => self.objective.is_some_and(|objective| !objective.is_logistic()),
            "sample_rows" => !self.samples(),
            "lambdarank_bias_norm" => !self.lambdarank_unbiased,
            "ndcg_exp_gain" => {
                !matches!(self.objective, Some(Objective::Ndcg | Objective::Pairwise))
                    && !self.eval_metric.iter().any(|metric| metric.to_string().starts_with("ndcg"))
            }
            _ => false,
        }
    }
}
