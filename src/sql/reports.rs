//! Tables that report on models: `model_importance`, `model_metrics`, and the results of `CREATE MODEL` and `SHOW MODELS`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::catalog::{MemTable, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::error::Result;

use super::{Models, only_literal};
use crate::{Measurement, Model, RoundMetric, Stats};

/// A table function whose only argument is a model's name.
#[derive(Debug)]
struct Report {
    name: &'static str,
    models: Models,
    make: fn(&Model) -> Result<RecordBatch>,
}

impl TableFunctionImpl for Report {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let model = self.models.get(only_literal(args.exprs(), self.name, "a model's name and no other")?)?;
        let rows = (self.make)(&model)?;
        Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
    }
}

/// The table functions to register, with their names.
pub(super) fn all(models: &Models) -> impl Iterator<Item = (&'static str, Arc<dyn TableFunctionImpl>)> {
    let reports = [
        Report { name: "model_importance", models: models.clone(), make: importance },
        Report { name: "model_metrics", models: models.clone(), make: metrics },
    ];
    reports.into_iter().map(|report| (report.name, Arc::new(report) as _))
}

fn texts<'a>(values: impl Iterator<Item = &'a str>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(Vec::from_iter(values)))
}

fn counts(values: impl Iterator<Item = usize>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values.map(|value| value as i64)))
}

/// A column of floats, in which NaN becomes null.
fn numbers(values: impl Iterator<Item = f64>) -> ArrayRef {
    Arc::new(Float64Array::from_iter(values.map(|value| Some(value).filter(|value| !value.is_nan()))))
}

/// Each feature's importance, with the greatest total gain first.
fn importance(model: &Model) -> Result<RecordBatch> {
    let mut rows = model.importance();
    rows.sort_by(|a, b| b.total_gain.total_cmp(&a.total_gain));
    Ok(RecordBatch::try_from_iter([
        ("feature", texts(rows.iter().map(|row| &*row.feature))),
        ("weight", counts(rows.iter().map(|row| row.weight as usize))),
        ("gain", numbers(rows.iter().map(|row| row.gain))),
        ("cover", numbers(rows.iter().map(|row| row.cover))),
        ("total_gain", numbers(rows.iter().map(|row| row.total_gain))),
        ("total_cover", numbers(rows.iter().map(|row| row.total_cover))),
    ])?)
}

/// The value of one metric after one round.
struct MetricRow<'a> {
    round: usize,
    /// The name of the rows that were measured, such as the training set or an evaluation set.
    split: String,
    metric: &'a str,
    value: f64,
    is_estimate: bool,
}

impl<'a> MetricRow<'a> {
    fn new(round: usize, RoundMetric { set, metric, value, is_estimate }: RoundMetric<'a>) -> Self {
        Self { round, split: set.into(), metric, value, is_estimate }
    }
}

/// The table has the column `estimated` only if one of its values is an estimate.
fn metric_columns(rows: &[MetricRow<'_>]) -> Vec<(&'static str, ArrayRef)> {
    let mut columns = vec![
        ("round", counts(rows.iter().map(|row| row.round))),
        ("split", texts(rows.iter().map(|row| &*row.split))),
        ("metric", texts(rows.iter().map(|row| row.metric))),
        ("value", numbers(rows.iter().map(|row| row.value))),
    ];
    if rows.iter().any(|row| row.is_estimate) {
        let flags = Vec::from_iter(rows.iter().map(|row| row.is_estimate));
        columns.push(("estimated", Arc::new(BooleanArray::from(flags))));
    }
    columns
}

/// Every metric after every round.
fn metrics(model: &Model) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for curve in model.metrics() {
        rows.extend((0..).map_while(|index| Some(MetricRow::new(index + 1, curve.after_round(index)?))));
    }
    Ok(RecordBatch::try_from_iter(metric_columns(&rows))?)
}

/// The result of `model_evaluate`.
pub(super) fn measurements(all: &[Measurement]) -> Result<RecordBatch> {
    let rows = || all.iter().flat_map(Measurement::with_outputs);
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("metric", texts(rows().map(|row| &*row.metric)), false),
        ("value", numbers(rows().map(|row| row.value)), true),
    ])?)
}

/// The result of `CREATE MODEL`, unless it has trained nothing. If it `is_partitioned`, each row names its model.
pub(super) fn final_metrics<'a>(
    trained: impl Iterator<Item = (String, &'a Model, &'a Stats)>,
    is_partitioned: bool,
) -> Result<Option<RecordBatch>> {
    let trained = Vec::from_iter(trained);
    let named = trained
        .iter()
        .flat_map(|(name, model, stats)| final_rows(model, stats).into_iter().map(move |row| (&**name, row)));
    let (names, rows): (Vec<_>, Vec<_>) = named.unzip();
    let mut columns = metric_columns(&rows);
    if is_partitioned {
        columns.insert(0, ("model", texts(names.into_iter())));
    }
    Ok((!trained.is_empty()).then(|| RecordBatch::try_from_iter(columns)).transpose()?)
}

/// The metrics at the round that prediction uses, and their means over any folds.
fn final_rows<'a>(model: &'a Model, stats: &'a Stats) -> Vec<MetricRow<'a>> {
    let round = model.used_rounds();
    let mut rows = Vec::from_iter(model.final_metrics().map(|measured| MetricRow::new(round, measured)));
    for fold_metric in stats.final_folds() {
        let split = format!("cv-{}", fold_metric.mean.set);
        rows.push(MetricRow { split, ..MetricRow::new(round, fold_metric.mean) });
    }
    rows
}

/// The result of `SHOW MODELS`.
pub(super) fn models(models: &Models) -> Result<RecordBatch> {
    let all = models.names().into_iter().map(|name| models.get(&name).map(|model| (name, model)));
    let all = all.collect::<crate::Result<BTreeMap<_, _>>>()?;
    let labels = all.values().map(|model| model.metadata.as_ref().map(|about| about.labels.join(", ")));
    Ok(RecordBatch::try_from_iter([
        ("name", texts(all.keys().map(String::as_str))),
        ("objective", texts(all.values().map(|model| model.objective()))),
        ("label", Arc::new(StringArray::from_iter(labels))),
        ("features", counts(all.values().map(|model| model.features.len()))),
        ("rounds", counts(all.values().map(|model| model.rounds()))),
        ("trees", counts(all.values().map(|model| model.tree_count()))),
    ])?)
}
