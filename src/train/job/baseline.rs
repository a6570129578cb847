//! What a session works out from the training labels before its first round.

use std::sync::Arc;

use super::{Job, PageSets};
use crate::Result;
use crate::backend::Learner;
use crate::loss::objective::{Ranker, Safeguard};
use crate::stages::evaluate::SplitFinder;
use crate::train::label_sums::LabelSums;
use crate::train::scale;
use crate::tree::grow::{MinGain, MissingRule};
use crate::tree::sampling::RowSampler;

/// The facts about the training rows that boosting needs, and that the backend does not.
#[derive(Clone)]
pub(in crate::train) struct Baseline {
    /// For each lane, roughly the magnitudes of the first gradients before sampling. They set the first round's scale.
    pub first_magnitudes: Vec<[f64; 2]>,
    pub min_gain: MinGain,
    pub missing_rule: Arc<MissingRule>,
    /// The mean weight of the rows, if weights scale the hessians, and otherwise 1.
    pub mean_weight: f64,
    /// The training rows of all the workers.
    pub rows: u64,
}

impl Baseline {
    /// Reads the labels and weights of the training set a few times. Returns what the backend needs, and the rest.
    pub(super) fn measure<'a>(
        job: &'a Job<'a>,
        rows: &PageSets,
        base_score: &[f32],
    ) -> Result<(Learner<'a>, Self)> {
        let Job { context, settings, .. } = *job;
        let (params, task) = (&settings.params, &job.labels.task);
        let is_built_in = settings.custom.objective.is_none();
        let training = &rows.sets[0];
        let sums = LabelSums { context, task, pages: &training.pages };

        // Rows with exposures have margins of their own, and the typical one is that of the mean label.
        let typical_score = if settings.roles.is_exposure { &sums.base_score()? } else { base_score };
        let intercepts = task.base_margins(typical_score);
        let is_weighted = settings.roles.weight.is_some() || settings.roles.half_life.is_some();
        let total_weight = sums.total_weight()?;
        let safeguards =
            if is_built_in { sums.safeguards(&intercepts)? } else { vec![Safeguard::NONE; task.outputs] };
        let max_weight = safeguards.iter().map(|safeguard| safeguard.max_weight).fold(0.0, f64::max);
        let ranks = is_built_in && task.objective.ranks();
        let learner = Learner {
            context,
            task,
            metrics: &job.estimate.metrics,
            custom: &settings.custom,
            split_finder: SplitFinder {
                simd: context.simd,
                features: &job.columns.cuts,
                directions: &job.constraints.directions,
                max_cat_to_onehot: params.max_cat_to_onehot,
                max_cat_threshold: params.max_cat_threshold,
                max_weight: params.max_leaf_weight(max_weight),
            },
            sampler: RowSampler::new(params),
            shape: job.estimate.round(),
            ranker: ranks.then(|| Arc::new(Ranker::new(task, params.seed, &rows.groups))),
            intercepts: intercepts.into(),
            safeguards: safeguards.into(),
            weight_scale: scale::factor(total_weight),
            is_weighted,
            is_scanned: settings.is_stepped,
        };

        let all_rows = context.communicator().allreduce_count(training.rows())?;
        let row_count = all_rows as f64;
        // Where the first gradients cannot be had cheaply, the number of rows is near enough.
        let magnitudes = match learner.differentiates_by_page() {
            true => vec![[row_count; 2]; task.outputs],
            false => sums.magnitudes(&learner.intercepts, &learner.safeguards)?,
        };
        // The first gradients say little about the signal if the loss narrows, or if the user chose where margins start.
        let follows_rounds = task.needs_spread() || (has_given_start(job) && task.objective.has_unit());
        let weights_scale_hessians = is_weighted && !params.refreshes() && !ranks;
        let every_row_has_a_hessian =
            params.subsample == 1.0 && params.scale_pos_weight > 0.0 && !learner.differentiates_by_page();
        let baseline = Self {
            min_gain: MinGain::new(
                task.objective,
                &learner.safeguards,
                &magnitudes,
                row_count,
                follows_rounds,
            ),
            missing_rule: MissingRule::new(&job.columns.features, &job.columns.cuts, every_row_has_a_hessian)
                .into(),
            mean_weight: if weights_scale_hessians { total_weight / row_count } else { 1.0 },
            rows: all_rows,
            first_magnitudes: magnitudes
                .into_iter()
                .flat_map(|output| vec![output; learner.shape.parallel_trees])
                .collect(),
        };
        Ok((learner, baseline))
    }
}

/// Whether the margins start from a `base_score` or from base margins that the user gave.
fn has_given_start(Job { settings, .. }: &Job<'_>) -> bool {
    !settings.params.base_score.is_empty()
        || !settings.roles.base_margin.is_empty()
        || settings.init.as_deref().is_some_and(|model| model.parameters().contains_key("base_score"))
}
