//! Launches the kernels that work on each row between rounds. They update the margins, sum the metrics, and compute
//! and sample the gradients.

use arrowwood_kernels::cuda::arguments::{
    self as shared, AddLeaves, Differentiate, DifferentiateGroups, FillMargins, Measured, Page,
    RANKING_ROW_BYTES, Ranking, Sample, SumMagnitudes, SumSpreads, Transform, Trees,
};
use arrowwood_kernels::cuda::{Grid, Ptr};
use arrowwood_kernels::sum::{Digits, ExactSum};

use super::buckets::BucketCounter;
use super::cache::{Access, Sections};
use super::host::HostStages;
use super::layout::DeviceLayout;
use super::tables::LaunchTables;
use super::trees::add_trees;
use super::{ComputeQueue, WARP};
use crate::Result;
use crate::backend::Learner;
use crate::backend::fused::{GlobalStats, GradientPass, RowDraw};
use crate::loss::metric::{CALIBRATION_BINS, Metric, MetricAccumulator, MetricValue};
use crate::loss::objective::{Distribution, LearningTask, Link, Objective, PairMethod};
use crate::runtime::gpu::Allocation;
use crate::tree::sampling::{GradientSizes, RowSampler};

/// What computes a job's gradients.
#[derive(Clone, Copy)]
pub(super) enum GradientSource {
    RowKernel,
    GroupKernel(Ranking),
    Host,
}

impl GradientSource {
    pub fn of(learner: &Learner<'_>) -> Self {
        if !learner.differentiates_by_page() {
            return Self::RowKernel;
        }
        let options = learner.task.options.rank;
        let has_kernel = learner.custom.objective.is_none()
            && options.pair_method == PairMethod::TopK
            && !options.unbiased;
        let Some(ranker) = learner.ranker.as_ref().filter(|_| has_kernel) else { return Self::Host };
        Self::GroupKernel(Ranking {
            weight_factor: ranker.weight_factor,
            metric: match learner.task.objective {
                Objective::Ndcg => shared::PairMetric::Ndcg,
                Objective::Map => shared::PairMetric::Map,
                _ => shared::PairMetric::None,
            },
            top: options.pairs() as u32,
            normalize: options.normalize.into(),
            normalize_scores: options.normalize_scores.into(),
            exponential_gain: options.exponential_gain.into(),
        })
    }
}

/// The launcher of the row kernels, with the device buffers that they read and sum into.
pub(super) struct RowKernels<'a> {
    queue: ComputeQueue,
    learner: Learner<'a>,
    task: shared::Task,
    base_margins: Ptr<f32>,
    /// What the metrics kernel sums: first the rows' weight, and then each metric's sums.
    metrics: Ptr<Measured>,
    /// Exact sums: one for each entry of `metrics`, then two for each lane's gradient magnitudes, then the spreads.
    sums: Ptr<Digits>,
    bucket_counter: BucketCounter,
    pub host_stages: HostStages<'a>,
    /// The curves of the rows that were measured so far.
    accumulator: MetricAccumulator,
    /// The sizes of the gradients that the last sweep computed and did not sample.
    pub gradient_sizes: GradientSizes,
    /// The weight of the rows in each leaf, from the last sweep that summed them.
    pub leaf_weights: Vec<i64>,
    /// The sum of the weights and of each metric, as [`Self::read_totals`] last read them.
    metric_sums: Vec<ExactSum>,
}

/// A [`GradientPass`] whose inputs have been added to the launch tables.
pub(super) struct DevicePass<'a> {
    set: usize,
    /// The trees to add to the margins, and the values of their nodes.
    new_trees: Option<(Trees, Ptr<f32>)>,
    /// A sum of row weights for each node of the new trees, and the number of nodes.
    leaf_weights: Option<(Ptr<u64>, usize)>,
    measure: bool,
    sums_spread: bool,
    /// What the gradients depend on, if the pass computes them: the global statistics, and their spreads on the
    /// device.
    gradient_inputs: Option<(&'a GlobalStats, Ptr<f64>)>,
    sample: Option<RowDraw>,
}

impl<'a> DevicePass<'a> {
    pub fn new(
        tables: &mut LaunchTables,
        set: usize,
        layout: &DeviceLayout,
        pass: &'a GradientPass<'_>,
        measure: bool,
    ) -> Result<Self> {
        let mut new_trees = None;
        let mut leaf_weights = None;
        if let Some(trees) = pass.trees {
            let values: Vec<f32> = trees.iter().flat_map(|tree| &tree.values).copied().collect();
            new_trees = Some((add_trees(tables, layout, trees, &[])?, tables.add(&values)?));
            if pass.weighs_leaves {
                let nodes = trees.iter().map(|tree| tree.rules.len()).sum();
                leaf_weights = Some((tables.add(&vec![0u64; nodes])?, nodes));
            }
        }
        let gradient_inputs = match &pass.differentiate {
            Some(stats) => Some((stats, tables.add(&stats.spreads)?)),
            None => None,
        };
        Ok(Self {
            set,
            new_trees,
            leaf_weights,
            measure: measure && new_trees.is_some(),
            sums_spread: pass.sums_spread,
            gradient_inputs,
            sample: pass.sample,
        })
    }

    /// The sections of each page that the pass reads and writes, including those for the next roots' histograms.
    pub fn access(&self) -> Access {
        let adds_trees = self.new_trees.is_some();
        let computes_gradients = self.gradient_inputs.is_some();
        let samples = self.sample.is_some();
        let uses_loss = self.measure || self.sums_spread || computes_gradients;
        Access {
            reads: Sections::GRADIENTS.only_if(samples && !computes_gradients)
                | Sections::BIN_INDICES.only_if(adds_trees || samples)
                | Sections::TARGETS.only_if(uses_loss || samples || self.leaf_weights.is_some())
                | Sections::MARGINS.only_if(adds_trees || uses_loss),
            writes: Sections::GRADIENTS.only_if(samples || computes_gradients)
                | Sections::MARGINS.only_if(adds_trees),
        }
    }
}

impl<'a> RowKernels<'a> {
    /// The bytes of scratch that a row needs, which hold one prediction for each output, or the sums of its pairs.
    pub fn scratch_per_row(learner: &Learner<'_>) -> usize {
        match GradientSource::of(learner) {
            GradientSource::GroupKernel(_) => RANKING_ROW_BYTES,
            _ => 4 * learner.task.outputs,
        }
    }

    /// The sizes of the buffers that [`Self::new`] takes: the loss's levels, the intercepts, the metrics, the
    /// buckets and the sums.
    pub fn buffers(learner @ Learner { task, metrics, shape, .. }: &Learner<'_>) -> [usize; 5] {
        let measured = MetricAccumulator::sum_count(metrics, task.outputs);
        let sums = measured + 2 * shape.lanes() + task.spread_sums();
        [
            4 * task.outputs,
            4 * task.outputs,
            measured * size_of::<Measured>(),
            BucketCounter::table_bytes(learner),
            sums * size_of::<Digits>(),
        ]
    }

    pub fn new(
        queue: &ComputeQueue,
        memory: &mut Allocation,
        learner: Learner<'a>,
        host_stages: HostStages<'a>,
    ) -> Result<Self> {
        let [levels, base_margins, metrics, buckets, sums] =
            Self::buffers(&learner).map(|bytes| memory.take::<u8>(bytes));
        let task = learner.task;
        let options = &task.options;
        let weight = Measured { kind: shared::Metric::Weight, parameter: 0.0, index: 0 };
        queue.write(levels, &options.levels)?;
        queue.write(base_margins, &learner.intercepts)?;
        queue.write(
            metrics,
            &[weight]
                .into_iter()
                .chain(learner.metrics.iter().flat_map(|&metric| measured(metric, task)))
                .collect::<Vec<_>>(),
        )?;
        let task = shared::Task {
            levels: levels.cast(),
            objective: objective(task.objective),
            outputs: task.outputs as u32,
            labels: task.label_count() as u32,
            scale_pos_weight: options.scale_pos_weight,
            huber_slope: options.huber_slope,
            tweedie_power: options.tweedie_power,
            max_delta_step: options.max_delta_step,
            distribution: match options.aft.distribution {
                Distribution::Normal => shared::Distribution::Normal,
                Distribution::Logistic => shared::Distribution::Logistic,
                Distribution::Extreme => shared::Distribution::Extreme,
            },
            scale: options.aft.scale,
        };
        let parallel = learner.shape.parallel_trees as u32;
        Ok(Self {
            queue: queue.clone(),
            bucket_counter: BucketCounter { queue: queue.clone(), table: buckets.cast(), task, parallel },
            accumulator: MetricAccumulator::new(learner.metrics, learner.task),
            gradient_sizes: RowSampler::no_sizes(),
            learner,
            task,
            base_margins: base_margins.cast(),
            metrics: metrics.cast(),
            sums: sums.cast(),
            host_stages,
            leaf_weights: Vec::new(),
            metric_sums: Vec::new(),
        })
    }

    /// Sets a page's margins to their values before the first tree.
    pub fn reset_margins(&self, Page { margins, starts, rows, pitch, .. }: Page) -> Result<()> {
        let arguments =
            FillMargins { margins, starts, base: self.base_margins, outputs: self.task.outputs, rows, pitch };
        self.queue.launch(rows as usize, self.learner.task.outputs, arguments)
    }

    pub fn clear_sums(&self) -> Result<()> {
        let [.., sum_bytes] = Self::buffers(&self.learner);
        Ok(self.queue.gpu.device.clear(self.queue.stream, self.sums.cast(), sum_bytes)?)
    }

    fn magnitude_sums(&self) -> Ptr<Digits> {
        self.sums.offset(self.measured_count())
    }

    /// The number of entries of `metrics`.
    fn measured_count(&self) -> usize {
        MetricAccumulator::sum_count(self.learner.metrics, self.learner.task.outputs)
    }

    fn spread_sums(&self) -> Ptr<Digits> {
        self.magnitude_sums().offset(2 * self.learner.shape.lanes())
    }

    /// Queues the kernels of `pass` for one page, and runs the stages that need the host.
    pub fn run_pass(&mut self, pass: &DevicePass<'_>, page: Page, scratch: Ptr) -> Result<()> {
        let Learner { shape, metrics, sampler, .. } = self.learner;
        let queue = &self.queue;
        let task = self.task;
        let rows = page.rows as usize;
        let parallel = shape.parallel_trees as u32;
        let link = self.learner.task.objective.loss_link();
        if let Some((trees, values)) = pass.new_trees {
            let leaf_weights = pass.leaf_weights.map_or(Ptr::NULL, |(sums, _)| sums);
            let weight_scale = self.learner.weight_scale;
            let width = shape.leaf_width as u32;
            queue.launch(rows, 1, AddLeaves { page, trees, values, leaf_weights, weight_scale, width })?;
        }
        let mut predictions = page.margins;
        let measure = pass.measure && !metrics.is_empty();
        if link != Link::Identity && (measure || pass.gradient_inputs.is_some()) {
            predictions = scratch.cast();
            let Page { margins, pitch, .. } = page;
            queue.launch(
                rows,
                1,
                Transform {
                    margins,
                    predictions,
                    link: link.into(),
                    outputs: task.outputs,
                    rows: page.rows,
                    pitch,
                },
            )?;
        }
        if measure {
            let count = self.measured_count();
            queue.launch(
                rows,
                count,
                shared::Measure {
                    page,
                    task,
                    predictions,
                    metrics: self.metrics,
                    sums: self.sums,
                    count: count as u32,
                },
            )?;
        }
        if let Some(curves) = self.accumulator.curves().filter(|_| measure) {
            let probabilities = self.learner.task.objective.is_multiclass().then_some(predictions);
            self.bucket_counter.add_scores(page, probabilities, curves)?;
        }
        if pass.sums_spread {
            queue.launch(
                rows,
                self.learner.task.spread_sums(),
                SumSpreads { page, task, sums: self.spread_sums() },
            )?;
        }
        let marks = self.host_stages.group_marks(pass.set, page);
        let mut stats_for_host = None;
        match pass.gradient_inputs.map(|inputs| (GradientSource::of(&self.learner), inputs)) {
            Some((GradientSource::RowKernel, (_, spreads))) => {
                queue.launch(
                    rows,
                    shape.outputs,
                    Differentiate { page, task, predictions, spreads, parallel },
                )?;
            }
            Some((GradientSource::GroupKernel(ranking), _)) => {
                // Groups are mostly short, so each gets a block of one warp.
                let grid = Grid { blocks: rows.div_ceil(WARP), layers: 1, threads: WARP, shared_bytes: 0 };
                let arguments = DifferentiateGroups { page, ranking, marks, scratch };
                queue.gpu.device.launch(queue.stream, grid, &arguments)?;
            }
            Some((GradientSource::Host, (stats, _))) => stats_for_host = Some(stats),
            None => {}
        }
        self.host_stages.run_pass(pass.set, page, measure, stats_for_host)?;
        match pass.sample {
            Some(RowDraw { round, threshold }) => {
                if parallel > 1 || sampler.share < 1.0 {
                    let draws = sampler.draws(round).key();
                    let by_gradient = sampler.needs_threshold().into();
                    queue.launch(
                        rows,
                        1,
                        Sample {
                            page,
                            marks,
                            draws,
                            outputs: task.outputs,
                            parallel,
                            share: sampler.share,
                            by_gradient,
                            threshold,
                        },
                    )?;
                }
                queue.launch(
                    rows,
                    shape.lanes(),
                    SumMagnitudes { page, sums: self.magnitude_sums(), lanes: shape.lanes() as u32 },
                )
            }
            // The sampling threshold is not known yet. The host finds it from the sizes of the gradients.
            None if pass.gradient_inputs.is_some() => {
                self.bucket_counter.add_gradient_sizes(page, &mut self.gradient_sizes)
            }
            None => Ok(()),
        }
    }

    /// Copies the leaf weights to the host. They are in the launch tables, so call this before the tables are
    /// cleared.
    pub fn read_leaf_weights(&mut self, pass: &DevicePass<'_>) -> Result<()> {
        let Some((sums, nodes)) = pass.leaf_weights else { return Ok(()) };
        self.leaf_weights = vec![0; nodes];
        self.queue.gpu.read(self.queue.stream, sums.cast(), &mut self.leaf_weights)
    }

    fn read_sums(&self, first: Ptr<Digits>, count: usize) -> Result<Vec<ExactSum>> {
        let mut sums = bytemuck::zeroed_vec(count);
        self.queue.gpu.read(self.queue.stream, first, &mut sums)?;
        Ok(sums.iter().map(ExactSum::from).collect())
    }

    pub fn read_spreads(&self) -> Result<Vec<ExactSum>> {
        self.read_sums(self.spread_sums(), self.learner.task.spread_sums())
    }

    /// Reads what the sweeps have added up since the sums were cleared. Returns the magnitudes, and keeps the metrics' sums.
    pub fn read_totals(&mut self) -> Result<Vec<ExactSum>> {
        let measured = self.measured_count();
        self.metric_sums = self.read_sums(self.sums, measured + 2 * self.learner.shape.lanes())?;
        Ok(self.metric_sums.split_off(measured))
    }

    /// The metrics over all workers. Combines the sums from [`Self::read_totals`] with those that the host
    /// computed.
    pub fn take_metrics(&mut self) -> Result<Vec<MetricValue>> {
        let accumulator = &mut self.accumulator;
        self.host_stages.move_sums_to(accumulator);
        accumulator.add_sums(&self.metric_sums[0], &self.metric_sums[1..]);
        accumulator.allreduce_and_finish(self.learner.context.communicator())
    }
}

/// The kernels' name for an objective.
fn objective(objective: Objective) -> shared::Objective {
    use shared::Objective as Kernel;
    match objective {
        Objective::SquaredError => Kernel::SquaredError,
        Objective::SquaredLogError => Kernel::SquaredLogError,
        Objective::AbsoluteError | Objective::PseudoHuber => Kernel::SmoothAbsolute,
        Objective::Quantile => Kernel::Quantile,
        Objective::Expectile => Kernel::Expectile,
        Objective::RegLogistic | Objective::BinaryLogistic | Objective::LogitRaw => Kernel::Logistic,
        Objective::Aft => Kernel::Aft,
        Objective::Cox | Objective::Pairwise | Objective::Ndcg | Objective::Map => Kernel::OnHost,
        Objective::Hinge => Kernel::Hinge,
        Objective::Poisson => Kernel::Poisson,
        Objective::Gamma => Kernel::Gamma,
        Objective::Tweedie => Kernel::Tweedie,
        Objective::Softprob | Objective::Softmax => Kernel::Softmax,
    }
}

/// What the kernel adds up for each of a metric's sums.
fn measured(metric: Metric, task: &LearningTask) -> impl Iterator<Item = Measured> {
    (0..metric.sum_count(task.outputs)).map(move |sum| {
        let (kind, parameter) = term(metric, sum, task.objective.is_multiclass());
        let index = if metric == Metric::RSquared { sum / 3 } else { sum };
        Measured { kind, parameter, index: index as u32 }
    })
}

/// The kernels' name for the term of one of a metric's sums, with its parameter.
fn term(metric: Metric, sum: usize, is_multiclass: bool) -> (shared::Metric, f32) {
    use shared::Metric as Kernel;
    match metric {
        Metric::Wape => ([Kernel::Absolute, Kernel::LabelSize][sum], 0.0),
        Metric::RSquared => {
            ([Kernel::OutputSquared, Kernel::OutputLabel, Kernel::OutputLabelSquared][sum % 3], 0.0)
        }
        Metric::PoissonDeviance => (Kernel::TweedieDeviance, 1.0),
        Metric::TweedieDeviance(power) => (Kernel::TweedieDeviance, power),
        Metric::Coverage => (Kernel::Coverage, 0.0),
        Metric::Brier => (if is_multiclass { Kernel::MultiBrier } else { Kernel::Squared }, 0.0),
        Metric::CalibrationError(bins) => {
            let kind = if is_multiclass { Kernel::MultiCalibration } else { Kernel::Calibration };
            (kind, bins.unwrap_or(CALIBRATION_BINS))
        }
        Metric::Rmse => (Kernel::Squared, 0.0),
        Metric::Rmsle => (Kernel::SquaredLog, 0.0),
        Metric::Mae => (Kernel::Absolute, 0.0),
        Metric::Mape => (Kernel::Relative, 0.0),
        Metric::PseudoHuber => (Kernel::PseudoHuber, 0.0),
        Metric::Poisson | Metric::Tweedie(1.0) => (Kernel::Poisson, 0.0),
        Metric::Gamma => (Kernel::Gamma, 0.0),
        Metric::GammaDeviance => (Kernel::GammaDeviance, 0.0),
        Metric::Tweedie(power) => (Kernel::Tweedie, power),
        Metric::Quantile => (Kernel::Quantile, 0.0),
        Metric::Expectile => (Kernel::Expectile, 0.0),
        Metric::LogLoss => (Kernel::LogLoss, 0.0),
        Metric::Error(threshold) => (Kernel::Error, threshold.unwrap_or(0.5)),
        Metric::MultiLogLoss => (Kernel::MultiLogLoss, 0.0),
        Metric::MultiError => (Kernel::MultiError, 0.0),
        Metric::Aft => (Kernel::Aft, 0.0),
        Metric::IntervalAccuracy => (Kernel::IntervalAccuracy, 0.0),
        Metric::Auc | Metric::AucPr | Metric::Ams(_) | Metric::Cox | Metric::List(_) | Metric::Custom(..) => {
            (Kernel::OnHost, 0.0)
        }
    }
}
