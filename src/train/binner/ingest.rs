//! Reads the training source into the raw table, and learns the task from its labels.

use std::sync::Arc;
use std::time::Instant;

use typed_arena::Arena;

use super::{Binner, Schema};
use crate::Result;
use crate::base::option_names::{GAP, HOLDOUT, HOLDOUT_COLUMN, STRATIFY, TIME, WEIGHT};
use crate::base::random::{Purpose, RandomStream};
use crate::ingest::archive::Snapshot;
use crate::ingest::{Encoder, Holdout, HoldoutKey, ID_PARTS, Input, RawTable, TableView};
use crate::loss::metric::Metric;
use crate::loss::objective::{LearningTask, Objective};
use crate::runtime::Context;
use crate::train::labels::{LabelSummary, Labels};
use crate::train::roles::classifies;
use crate::train::split::SplitRule;
use crate::train::{Settings, auto};

/// The result of the ingest stage.
///
/// The raw table keeps every row of the source. Rows of weight zero and held-out rows are left out only by a view.
pub(in crate::train) struct Ingested {
    table: RawTable,
    /// The training rows, and then the held-out rows if there is a holdout.
    subsets: Vec<Subset>,
    pub(super) labels: Labels,
    /// The dataset that the rows come from, if its stored summaries describe them.
    pub(super) dataset: Option<Arc<Snapshot>>,
}

/// The rows of the raw table that become one page set.
struct Subset {
    side: Option<Holdout>,
    summary: LabelSummary,
}

impl Ingested {
    pub(super) fn training_rows(&self) -> (TableView<'_>, &LabelSummary) {
        self.rows_of(&self.subsets[0])
    }

    pub(super) fn held_out_rows(&self) -> Option<(TableView<'_>, &LabelSummary)> {
        self.subsets.get(1).map(|subset| self.rows_of(subset))
    }

    fn rows_of<'a>(&'a self, subset: &'a Subset) -> (TableView<'a>, &'a LabelSummary) {
        (self.table.view(subset.side), &subset.summary)
    }

    /// Drops the raw table, and returns what was learnt from its labels.
    pub(super) fn into_labels(self) -> Labels {
        self.labels
    }
}

/// The training source, once it has been read.
pub(in crate::train) struct SourceTable {
    table: RawTable,
    name: Arc<str>,
    dataset: Option<Arc<Snapshot>>,
}

impl<'a> Binner<'a, '_> {
    /// Reads the training source into a raw table.
    pub fn read(&self, input: Input) -> Result<SourceTable> {
        let name = input.name.clone();
        let dataset = input.snapshot().filter(|_| self.context.communicator().is_alone());
        let Schema { encoder, split_specs, time_specs, .. } = &self.schema;
        let encoder = Encoder::new([&encoder.specs[..], split_specs, time_specs].concat());
        let table = RawTable::read(self.context, input, encoder, self.weight_column())?;
        Ok(SourceTable { table, name, dataset })
    }

    /// Replaces the job's settings by those that `auto` chooses for the shape of `source`.
    pub fn choose_settings(
        &mut self,
        source: &SourceTable,
        arena: &'a Arena<Settings>,
        has_evaluation_set: bool,
    ) -> Result<()> {
        let (view, features) = (source.table.view(None), self.schema.feature_count);
        let labels = Vec::from_iter(features..self.column_after_labels());
        let shape = auto::Shape::scan(self.context, view, features, &labels, has_evaluation_set)?;
        self.settings = arena.alloc(auto::choose_by_shape(self.context, self.settings, &shape)?);
        self.schema.objective = self.settings.params.objective.or(self.schema.objective);
        self.schema.estimate.set_settings(self.settings);
        self.schema.estimate.binning = self.settings.binning(self.schema.objective);
        Ok(())
    }

    /// The rule of the job's holdout, if it has one.
    fn holdout(&mut self, table: &RawTable) -> Result<Option<Holdout>> {
        let Settings { roles, params, holdout, .. } = self.settings;
        let has_classes =
            self.label_specs()[0].dictionary.is_some() || self.schema.objective.is_some_and(classifies);
        if roles.split == SplitRule::Stratified && !(has_classes && roles.labels.len() == 1) {
            bail!(
                Usage,
                "`{STRATIFY}` needs one label of classes; give an objective that classifies, such as `binary:logistic`, or leave it out"
            );
        }
        let first_split_column = self.schema.encoder.specs.len();
        let key = match roles.split {
            SplitRule::Stratified => HoldoutKey::Class(self.schema.feature_count),
            SplitRule::ByGroup(_) => HoldoutKey::BalancedGroup(first_split_column),
            SplitRule::HoldoutColumn(_) => HoldoutKey::Given(first_split_column),
            SplitRule::ByTime if let Some((rule, share)) = self.schema.time_rule.zip(*holdout) => {
                let column = self.first_time_column();
                let cut = rule.cut(table.start_of_latest(self.context, column, share)?, None);
                self.stats.periods = vec![rule.period(cut)];
                HoldoutKey::Time(column, cut)
            }
            _ if roles.group.is_some() => HoldoutKey::Group(first_split_column - ID_PARTS),
            _ => HoldoutKey::Row,
        };
        let draws = RandomStream::new(params.seed, Purpose::Holdout);
        let fraction = holdout.unwrap_or(0.0);
        Ok(self.settings.has_holdout().then_some(Holdout { key, draws, fraction, held_out: false }))
    }

    /// Sets any held-out rows apart, and checks the labels and weights. The time since `started` counts as ingest.
    pub fn divide(
        &mut self,
        SourceTable { mut table, name, dataset }: SourceTable,
        started: Instant,
    ) -> Result<Ingested> {
        let Self { context, settings, .. } = *self;
        let sides = match self.holdout(&table)? {
            Some(holdout) => table.divide(context, holdout)?.map(Some).into(),
            None => vec![None],
        };
        let mut subsets = Vec::new();
        for side in sides {
            subsets.push(Subset {
                side,
                summary: self.summarize_labels(table.view(side), self.counts_classes())?,
            });
        }
        let summaries: Vec<&LabelSummary> = subsets.iter().map(|subset| &subset.summary).collect();
        match summaries.iter().map(|summary| summary.rows).collect::<Vec<_>>()[..] {
            _ if table.all_rows == 0 => bail!(Data, "{name}: there are no rows to train on; check the data"),
            [0] | [0, 0] => bail!(Data, "{name}: every row has weight zero; check `{WEIGHT}`"),
            [0, _] | [_, 0] if settings.holdout.is_none() => bail!(
                Data,
                "{name}: `{HOLDOUT_COLUMN}` is the same in every row; mark some rows to hold out, and some to train on"
            ),
            [0, _] if let [period] = &self.stats.periods[..] => bail!(
                Data,
                "{name}: no row is earlier than {}, so none is left to train on; lower `{HOLDOUT}` or `{GAP}`, or check `{TIME}`",
                period.trained_before
            ),
            [0, rows] => bail!(Data, "`{HOLDOUT}` took all {rows} rows; lower it, or add rows"),
            [rows, 0] => bail!(Data, "`{HOLDOUT}` took none of the {rows} rows; raise it, or add rows"),
            [training, held_out] if settings.roles.split == SplitRule::ByTime => {
                warn_of_uneven_times(context, settings, training, held_out)
            }
            _ => {}
        }

        // A worker may have no rows of its own, but to the estimate 0 would mean that the number is unknown.
        self.schema.estimate.set_training_rows(table.rows().max(1));
        self.schema.estimate.all_rows = table.all_rows;
        for (range, spec) in self.schema.label_ranges.iter().zip(self.label_specs()) {
            range.check(context, &spec.name, self.schema.objective).map_err(|error| error.at(&name))?;
        }
        let labels = self.decide_task(&summaries)?;
        self.stats.seconds.insert("ingest", started.elapsed().as_secs_f64());
        Ok(Ingested { table, subsets, labels, dataset })
    }

    /// Reads and checks the labels of a view. With `counts_classes`, notes which classes occur.
    pub(super) fn summarize_labels(&self, view: TableView<'_>, counts_classes: bool) -> Result<LabelSummary> {
        let label_columns = Vec::from_iter(self.schema.feature_count..self.column_after_labels());
        LabelSummary::scan(self.context, view, &label_columns, counts_classes)
    }

    /// Whether the task depends on which classes the label has.
    pub(super) fn counts_classes(&self) -> bool {
        self.label_specs()[0].dictionary.is_some()
            || self.schema.objective.is_some_and(Objective::is_multiclass)
    }

    /// Decides the task and its metrics from the labels, and checks the budget against the number of outputs.
    pub(super) fn decide_task(&mut self, summaries: &[&LabelSummary]) -> Result<Labels> {
        let labels = Labels::new(self.context, self.label_specs(), &self.schema, self.settings, summaries)?;
        self.settings.roles.check_base_margin(labels.task.outputs)?;
        let estimate = &mut self.schema.estimate;
        estimate.metrics = choose_metrics(self.settings, &labels.task)?;
        estimate.outputs = labels.task.outputs;
        estimate.check(self.context)?;
        Ok(labels)
    }
}

/// The metrics that each round computes: the built-in ones, and then the custom ones.
pub(in crate::train) fn choose_metrics(
    Settings { params, roles, custom, .. }: &Settings,
    task: &LearningTask,
) -> Result<Vec<Metric>> {
    let mut metrics = Vec::new();
    if !params.disable_default_eval_metric || !params.eval_metric.is_empty() {
        metrics = Metric::choose(&params.eval_metric, task.objective, &task.options, roles.group.is_some())?;
    }
    task.check_list_metrics(&metrics)?;
    for (index, metric) in custom.metrics.iter().enumerate() {
        metrics.push(Metric::Custom(index, metric.higher_is_better()));
    }
    Ok(metrics)
}

/// Warns if a holdout by time has less than half, or more than twice, the share that was asked for.
fn warn_of_uneven_times(context: &Context, settings: &Settings, training: u64, held_out: u64) {
    let ratio = held_out as f64 / (training + held_out) as f64 / settings.holdout.unwrap_or(1.0);
    // A gap takes rows from training, and so raises the share of the others.
    if ratio < 0.5 || (ratio > 2.0 && settings.options.gap.is_none()) {
        context.warn(&format!(
            "{held_out} rows are held out against {training} for training, since rows of the same time stay together; if that does not suit, change `{HOLDOUT}`"
        ));
    }
}
