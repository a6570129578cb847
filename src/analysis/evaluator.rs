//! The evaluator, which decides which columns and metrics to use when a model is measured on labelled rows.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::by_output::Measured;
use super::measure::{Measurer, measure};
use super::segments::{has_actual_means, measure_segments};
use crate::base::check::ValueCheck;
use crate::base::error::quoted;
use crate::base::option_names::{BY, GROUP, LABEL};
use crate::ingest::formats::libsvm;
use crate::ingest::{ColumnSpec, Dictionary, Input, Quantity, ReadOrder};
use crate::loss::metric::{Metric, MetricValue};
use crate::loss::objective::Objective;
use crate::model::predict::{ModelRef, output_suffixes};
use crate::runtime::{Context, Resources};
use crate::{Model, Result, Source};

/// One metric of a model on some rows.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The metric's name.
    pub metric: String,
    /// The metric's value, which is NaN if the rows do not define it.
    pub value: f64,
    /// How far the value can be from the true one. The bound is 0 except for metrics that count scores in buckets, as
    /// `auc` does.
    pub error_bound: f64,
    /// The metric on each output alone, if the model has several labels, quantiles or expectiles. Each is named as that
    /// output's column of predictions is, such as `quantile_0.9`.
    pub by_output: Vec<Measurement>,
}

impl Measurement {
    fn new(metric: String, value: MetricValue, by_output: Vec<Self>) -> Self {
        Self { metric, value: value.value, error_bound: value.error_bound, by_output }
    }

    /// Yields this measurement, and then those of its outputs.
    pub fn with_outputs(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.by_output)
    }
}

/// Computes metrics of a model on a source of any size, exactly as training does.
///
/// ```
/// # use arrowwood::{Evaluator, Params, Trainer};
/// let model = Trainer::new(Params::new()).label("late").rounds(2).train("examples/flights.parquet")?;
/// let found = Evaluator::new(&model).metric("auc").run("examples/flights.parquet")?;
/// assert!(found[0].metric == "auc" && found[0].value > 0.6);
/// # Ok::<(), arrowwood::Error>(())
/// ```
pub struct Evaluator<'a> {
    pub(super) model: ModelRef<'a>,
    labels: Vec<String>,
    weight: Option<String>,
    group: Option<String>,
    metrics: Vec<String>,
    pub(super) resources: Resources,
}

impl std::fmt::Debug for Evaluator<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Evaluator")
            .field("labels", &self.labels)
            .field("weight", &self.weight)
            .field("group", &self.group)
            .field("metrics", &self.metrics)
            .field("resources", &self.resources)
            .finish_non_exhaustive()
    }
}

impl<'a> Evaluator<'a> {
    /// Starts with the label, the weight, the group and the metrics that the model was trained with.
    pub fn new(model: &'a Model) -> Self {
        Self::of(ModelRef::Borrowed(model))
    }

    /// Does what [`Self::new`] does, for a model that may be shared.
    pub(crate) fn of(model: ModelRef<'a>) -> Self {
        Self {
            model,
            labels: Vec::new(),
            weight: None,
            group: None,
            metrics: Vec::new(),
            resources: Resources::default(),
        }
    }

    /// Names the label column. For a model with several labels, call this once for each.
    pub fn label(mut self, column: impl Into<String>) -> Self {
        self.labels.push(column.into());
        self
    }

    /// Names the column of row weights. The empty name stands for none.
    pub fn weight(mut self, column: impl Into<String>) -> Self {
        self.weight = Some(column.into());
        self
    }

    /// Names the column of group ids.
    pub fn group(mut self, column: impl Into<String>) -> Self {
        self.group = Some(column.into());
        self
    }

    /// Adds a metric, by XGBoost's name.
    pub fn metric(mut self, name: impl Into<String>) -> Self {
        self.metrics.push(name.into());
        self
    }

    resource_setters!();
    resource_setters!(spill);

    /// Measures each metric on `source`.
    pub fn run(&self, source: impl Into<Source>) -> Result<Vec<Measurement>> {
        let context = &Context::new(self.resources.clone())?;
        let input = self.open(context, source.into(), &[])?;
        let (metrics, targets) = self.metrics_and_targets(context, &input, false)?;
        let measurer = Measurer::new(context, &self.model.task, &metrics, &targets);
        Ok(self.measurements(&measurer, measure(&self.model, &measurer, (input, targets))?))
    }

    /// Names the `values` of the measurer's metrics, and warns of any that are doubtful.
    pub(super) fn measurements(&self, measurer: &Measurer<'_>, values: Vec<Measured>) -> Vec<Measurement> {
        let Measurer { context, metrics, .. } = *measurer;
        let mut measurements = Vec::new();
        let suffixes = output_suffixes(&self.model);
        for (&metric, measured) in metrics.iter().zip(values) {
            let name = metric.to_string();
            if let Some(warning) = measured.all.warning(metric, &name) {
                context.warn(&warning);
            }
            let of_output = |(suffix, value)| Measurement::new(format!("{name}{suffix}"), value, Vec::new());
            let by_output = suffixes.iter().zip(measured.by_output).map(of_output).collect();
            measurements.push(Measurement::new(name, measured.all, by_output));
        }
        measurements
    }

    /// Measures each segment of `source`: the rows that have the same values in the columns `by`.
    ///
    /// The result has a row for each segment, in the order of their values. Its columns are those values, `rows`, the
    /// weighted means `actual` and `predicted`, and the metrics.
    ///
    /// ```
    /// # use arrowwood::{Evaluator, Params, Trainer};
    /// let model = Trainer::new(Params::new()).label("late").rounds(2).train("examples/flights.parquet")?;
    /// let airports = Evaluator::new(&model).run_by("examples/flights.parquet", ["origin"])?;
    /// assert_eq!((airports.num_rows(), airports.schema().field(4).name().as_str()), (3, "logloss"));
    /// # Ok::<(), arrowwood::Error>(())
    /// ```
    pub fn run_by(
        &self,
        source: impl Into<Source>,
        by: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<RecordBatch> {
        let by: Vec<String> = by.into_iter().map(Into::into).collect();
        if by.is_empty() {
            bail!(Usage, "`{BY}` names no column; name one or more");
        }
        let context = &Context::new(self.resources.clone())?;
        let input = self.open(context, source.into(), &by)?;
        let (metrics, targets) = self.metrics_and_targets(context, &input, false)?;
        let measurer = Measurer::new(context, &self.model.task, &metrics, &targets);
        measure_segments(&self.model, &measurer, (input, targets), &by)
    }

    /// The metrics, and how to read the labels, then any weight, and then any group id. With `adds_usual`, the
    /// default metrics are followed by the others that are usual for the objective.
    pub(super) fn metrics_and_targets(
        &self,
        context: &Context,
        input: &Input,
        adds_usual: bool,
    ) -> Result<(Vec<Metric>, Vec<ColumnSpec>)> {
        let mut metrics = self.choose_metrics(input)?;
        if adds_usual && self.metrics.is_empty() {
            let usual = Vec::from_iter(usual_metrics(&self.model).filter(|metric| !metrics.contains(metric)));
            metrics.extend(usual);
        }
        self.model.task.check_list_metrics(&metrics)?;
        let mut targets = self.label_specs(input, &metrics)?;
        targets.extend(self.weight_spec(context, input)?);
        targets.extend(self.group_specs(input, &metrics)?);
        Ok((metrics, targets))
    }

    /// Opens the source, with the columns `by`, and every column that may turn out to be a label, the weight or the group.
    pub(super) fn open(&self, context: &Context, source: Source, by: &[String]) -> Result<Input> {
        let model = &*self.model;
        let weight = self.weight.as_deref().or(model.weight_column()).filter(|name| !name.is_empty());
        let mut columns = [model.label_columns(), &self.labels, by].concat();
        columns.extend(
            [weight, self.group.as_deref(), model.group_column()].into_iter().flatten().map(String::from),
        );
        model.open_input(context, source.weighted_by(weight.map(String::from)), &columns, ReadOrder::Given)
    }

    /// The column of group ids: the one that was named, or else a LibSVM file's `qid`, or else training's.
    fn group_column(&self, input: &Input) -> Option<&str> {
        let from_libsvm =
            input.libsvm_column(libsvm::GROUP).filter(|_| self.model.task.objective != Objective::Cox);
        self.group.as_deref().or(from_libsvm).or(self.model.group_column())
    }

    /// The metrics that were asked for, or else those that training recorded, or else the objective's default.
    /// Unless any were asked for, several quantiles also get their coverage.
    fn choose_metrics(&self, input: &Input) -> Result<Vec<Metric>> {
        let requested: Vec<Metric> = if self.metrics.is_empty() {
            let recorded = self.model.metrics().iter().filter(|curve| curve.set == "train");
            // A custom metric is recorded by its name alone, so it does not parse and is left out.
            recorded.filter_map(|curve| curve.metric.parse().ok()).collect()
        } else {
            let parse = |name: &String| name.parse().map_err(|cause| error!(Usage, "{cause}"));
            self.metrics.iter().map(parse).collect::<Result<_>>()?
        };
        let task = &self.model.task;
        let mut chosen =
            Metric::choose(&requested, task.objective, &task.options, self.group_column(input).is_some())?;
        let has_intervals = task.objective == Objective::Quantile && task.outputs > 1;
        if has_intervals && self.metrics.is_empty() && !chosen.contains(&Metric::Coverage) {
            chosen.push(Metric::Coverage);
        }
        Ok(chosen)
    }

    /// The names of the label columns, in the order of the model's outputs.
    fn label_names(&self, input: &Input) -> Vec<String> {
        let recorded = self.model.label_columns();
        // Training's own labels go to their own outputs, in whatever order they are named.
        let names_recorded =
            recorded.len() == self.labels.len() && recorded.iter().all(|name| self.labels.contains(name));
        if !self.labels.is_empty() {
            return if names_recorded { recorded.into() } else { self.labels.clone() };
        }
        // The label of a LibSVM file has no name of its own, so it stands in for a recorded label that is not there.
        match input.libsvm_column(libsvm::LABEL) {
            Some(name) if recorded.iter().all(|name| input.find_column("label", name).is_err()) => {
                vec![name.into()]
            }
            _ => recorded.into(),
        }
    }

    fn label_specs(&self, input: &Input, metrics: &[Metric]) -> Result<Vec<ColumnSpec>> {
        let task = &self.model.task;
        let classes = self.model.classes();
        let names = self.label_names(input);
        if names.len() != task.label_count() {
            bail!(
                Usage,
                "the model has {} label(s), and {} were named; give them with `{LABEL}`",
                task.label_count(),
                names.len()
            );
        }
        let mut specs = Vec::new();
        for (position, name) in names.iter().enumerate() {
            input.usable_column("label", name)?;
            let spec = if classes.is_empty() {
                let check =
                    task.objective.label_check(position, Some(task.outputs), metrics, task.options.rank, 1.0);
                ColumnSpec::checked(name, check)
            } else {
                let dictionary = Some(Arc::new(Dictionary::closed(classes)));
                ColumnSpec { dictionary, ..ColumnSpec::checked(name, ValueCheck::class()) }
            };
            specs.push(ColumnSpec { quantity: Quantity::Any, ..spec });
        }
        Ok(specs)
    }

    /// How to read the weights, if there are any. A column that was named must exist, but training's need not.
    fn weight_spec(&self, context: &Context, input: &Input) -> Result<Option<ColumnSpec>> {
        let default = input.libsvm_column(libsvm::WEIGHT).or(self.model.weight_column());
        let Some(name) = self.weight.as_deref().or(default) else { return Ok(None) };
        if self.weight.is_none() && input.find_column("weight", name).is_err() {
            context.warn(&format!(
                "training's weight column {} is not here, so rows count equally",
                quoted(name)
            ));
            return Ok(None);
        }
        if name.is_empty() {
            return Ok(None);
        }
        input.usable_column("weight", name)?;
        Ok(Some(ColumnSpec::checked(name, ValueCheck::weight())))
    }

    /// How to read the parts of the group's id, if a metric needs groups.
    fn group_specs(&self, input: &Input, metrics: &[Metric]) -> Result<Vec<ColumnSpec>> {
        if metrics.iter().any(|metric| metric.is_by_page())
            && let Some(name) = self.group_column(input)
        {
            input.usable_column("group", name)?;
            return Ok(ColumnSpec::for_group_ids(name).collect());
        }
        if self.group.is_some() {
            bail!(Usage, "none of the metrics uses `{GROUP}`; leave it out, or ask for one such as `ndcg`");
        }
        Ok(Vec::new())
    }
}

/// The metrics that a reviewer expects of such a model, and that refuse no labels which its objective allows.
fn usual_metrics(model: &Model) -> impl Iterator<Item = Metric> {
    /// An area under a curve takes memory for each output.
    const MAX_CURVES: usize = 16;
    let task = &model.task;
    let usual = match task.objective {
        objective if objective.ranks() => vec![],
        objective if objective.is_multiclass() => {
            vec![Metric::MultiLogLoss, Metric::MultiError, Metric::Auc, Metric::Brier]
        }
        objective if objective.is_binary() => {
            vec![
                Metric::LogLoss,
                Metric::Auc,
                Metric::AucPr,
                Metric::Brier,
                Metric::CalibrationError(None),
                Metric::Error(None),
            ]
        }
        Objective::Poisson => vec![Metric::PoissonDeviance, Metric::Rmse, Metric::Mae, Metric::Wape],
        Objective::Gamma => vec![Metric::GammaDeviance, Metric::Rmse, Metric::Mae, Metric::Wape],
        Objective::Tweedie => {
            vec![Metric::TweedieDeviance(task.options.tweedie_power), Metric::Rmse, Metric::Mae, Metric::Wape]
        }
        objective if objective.has_levels() || !has_actual_means(task) => vec![],
        _ => vec![Metric::Rmse, Metric::Mae, Metric::Wape, Metric::RSquared],
    };
    usual.into_iter().filter(|&metric| {
        Metric::choose(&[metric], task.objective, &task.options, false).is_ok()
            && !(metric.is_curve() && task.outputs > MAX_CURVES)
    })
}
