//! What a backend is told about the job, and the objectives that every backend runs on the host.

use std::sync::Arc;

use arrowwood_kernels::histogram::Gradient;

use super::fused::GlobalStats;
use crate::base::round_shape::RoundShape;
use crate::base::targets::Targets;
use crate::loss::metric::Metric;
use crate::loss::objective::{LearningTask, Objective, Ranker, Safeguard};
use crate::model::Tree;
use crate::runtime::Context;
use crate::stages::evaluate::SplitFinder;
use crate::stages::pages::Layout;
use crate::stages::partition::RoutingTable;
use crate::tree::sampling::RowSampler;
use crate::{CustomMetric, CustomObjective, Result, Rows};

/// The caller's own objective and metrics.
#[derive(Clone, Default)]
pub(crate) struct Custom {
    pub objective: Option<Arc<dyn CustomObjective>>,
    pub metrics: Vec<Arc<dyn CustomMetric>>,
}

impl std::fmt::Debug for Custom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.metrics.iter().map(|metric| metric.name())).finish()
    }
}

/// The objective, metrics and rules that stay the same in every round. The references point into the job, and the other
/// fields are cheap to clone.
#[derive(Clone)]
pub(crate) struct Learner<'a> {
    pub context: &'a Context,
    pub task: &'a LearningTask,
    pub metrics: &'a [Metric],
    pub custom: &'a Custom,
    pub split_finder: SplitFinder<'a>,
    pub sampler: RowSampler,
    pub shape: RoundShape,
    pub ranker: Option<Arc<Ranker>>,
    /// The margin of each output before any tree.
    pub intercepts: Arc<[f32]>,
    /// The safeguards of each output.
    pub safeguards: Arc<[Safeguard]>,
    /// The power of two that turns the training rows' weights into integers.
    pub weight_scale: f32,
    /// Whether the caller gave the training rows weights. The rows of a sample have weights in any case.
    pub is_weighted: bool,
    /// Whether the caller may [scan](crate::tree::backend::Backend::scan) the rows, even if no objective or metric does.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a card must plan for that"))]
    pub is_scanned: bool,
}

/// One thread's buffers for [`Learner::differentiate`].
#[derive(Default)]
pub(crate) struct GradientBuffers {
    predictions: Vec<f32>,
    gradients: Vec<Gradient>,
}

impl GradientBuffers {
    /// The memory for each row of a page.
    pub fn row_bytes(outputs: usize) -> usize {
        outputs * size_of::<f32>() + size_of::<Gradient>()
    }
}

impl Learner<'_> {
    /// The learner for trees that grow on samples of these rows.
    pub fn for_samples(&self) -> Self {
        /// The weights of a sample are divided by chances, so their sum may exceed that of all the rows.
        const WEIGHT_HEADROOM: f32 = (1 << 20) as f32;
        Self { weight_scale: self.weight_scale / WEIGHT_HEADROOM, ..self.clone() }
    }

    /// Computes the gradients of a whole page in `round`, and calls `each` with those of each output in turn. The
    /// objective must not be Cox's.
    pub fn differentiate(
        &self,
        rows: Rows<'_>,
        round: usize,
        spreads: &[f64],
        GradientBuffers { predictions, gradients }: &mut GradientBuffers,
        mut each: impl FnMut(usize, &[Gradient]),
    ) -> Result<()> {
        let simd = self.context.simd;
        gradients.resize(rows.count, Gradient::default());
        if !self.differentiates_by_page() {
            predictions.clear();
            predictions.extend_from_slice(rows.margins);
            self.task.transform_for_loss(simd, predictions);
        }
        let stats = GlobalStats { round, spreads: Vec::new(), risk_sets: None };
        for (output, &spread) in spreads.iter().enumerate() {
            if self.differentiates_by_page() {
                self.differentiate_page(rows, &stats, output, gradients)?;
            } else {
                self.task.gradients(simd, rows.scored(predictions), output, spread, gradients);
            }
            each(output, gradients);
        }
        Ok(())
    }

    /// Translates trees into the bin indices of pages with this layout.
    pub fn routes<'t>(
        &self,
        trees: impl IntoIterator<Item = &'t Tree>,
        layout: &Layout,
    ) -> Vec<RoutingTable> {
        trees.into_iter().map(|tree| RoutingTable::new(tree, self.split_finder.features, layout)).collect()
    }

    /// Whether the objective needs a whole page at once, because it compares rows or is the caller's own.
    pub fn differentiates_by_page(&self) -> bool {
        self.custom.objective.is_some()
            || self.task.objective.ranks()
            || self.task.objective == Objective::Cox
    }

    /// Whether the rows that a custom objective gets are those of a sample.
    fn is_on_sample(&self, rows: Rows<'_>) -> bool {
        rows.targets.own_weights.is_some() || (!self.is_weighted && rows.targets.weights.is_some())
    }

    /// Fills `out` with the gradients of one output, under an objective that needs a whole page.
    pub(super) fn differentiate_page(
        &self,
        rows: Rows<'_>,
        stats: &GlobalStats,
        output: usize,
        out: &mut [Gradient],
    ) -> Result<()> {
        if let Some(custom) = &self.custom.objective {
            if !self.is_on_sample(rows) {
                return custom_gradients(&**custom, rows, stats.round, output, out);
            }
            // The objective may use weights in any way, so it sees the rows' own, and the sample's are applied after it.
            let Targets { weights, own_weights, .. } = rows.targets;
            let shown = Rows { targets: Targets { weights: own_weights, ..rows.targets }, ..rows };
            custom_gradients(&**custom, shown, stats.round, output, out)?;
            for (row, (out, weight)) in out.iter_mut().zip(weights.unwrap_or_default()).enumerate() {
                let factor = own_weights.map_or(*weight, |own| weight / own[row]);
                *out = Gradient { g: out.g * factor, h: out.h * factor };
            }
            return Ok(());
        }
        if let Some(ranker) = &self.ranker {
            ranker.gradients(self.context.simd, stats.round, rows, out);
        }
        if let Some(risk_sets) = &stats.risk_sets {
            risk_sets.gradients(self.context.simd, rows, out);
        }
        Ok(())
    }
}

/// Calls the caller's objective, and refuses gradients that no tree could be grown from.
fn custom_gradients(
    objective: &dyn CustomObjective,
    rows: Rows<'_>,
    round: usize,
    output: usize,
    out: &mut [Gradient],
) -> Result<()> {
    out.fill(Gradient::default());
    objective
        .gradients(rows, output, bytemuck::cast_slice_mut(out))
        .map_err(|cause| error!(Callback, "the custom objective failed: {cause}"))?;
    match out.iter().find(|Gradient { g, h }| !(g.is_finite() && h.is_finite() && *h >= 0.0)) {
        Some(Gradient { g, h }) => bail!(
            Callback,
            "the custom objective gave a gradient of {g} and a hessian of {h} in round {}; both must be finite, and the hessian not negative",
            round + 1
        ),
        None => Ok(()),
    }
}
