//! Metrics for each *segment*, which is the rows that have the same values in some columns.
//!
//! An accumulator for each of many segments would not fit the budget. So the scores are stored, [gathered](gather) by
//! segment, and measured one segment at a time.

mod gather;
mod keys;
mod order;

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, RecordBatch, UInt64Array};
use arrow_schema::Field;
use arrowwood_kernels::sum::ExactSum;
use arrowwood_spill::{Blob, Tier};

use self::keys::{SegmentKeys, plain_field};
use self::order::ValueOrder;
use super::by_output::Accumulators;
use super::measure::{Measurer, no_rows};
use crate::base::error::{internal, quoted};
use crate::base::option_names::BY;
use crate::ingest::{ColumnSpec, Input};
use crate::loss::objective::{LearningTask, Objective, ScoredRows};
use crate::model::predict::{ConsumerMemory, ScoredMorsel, ScoringJob, output_suffixes};
use crate::runtime::Context;
use crate::stages::pages::Page;
use crate::{ErrorKind, Model, Result};

/// Returns a row for each segment of `input` by the columns `by`. `targets` is as for [`super::measure::measure`].
pub(super) fn measure_segments(
    model: &Model,
    measurer: &Measurer<'_>,
    (input, targets): (Input, Vec<ColumnSpec>),
    by: &[String],
) -> Result<RecordBatch> {
    let context = measurer.context;
    let source_name = input.name.clone();
    let segmenter = Segmenter::new(model, measurer, &input, by)?;
    let row_bytes = measurer.row_bytes() + 4 * measurer.layout.columns() + Segmenter::ROW_BYTES;
    let memory = ConsumerMemory { row_bytes, morsel_bytes: 0, fixed_bytes: &|_, _| 0 };
    let store_morsel = |morsel: ScoredMorsel<'_>| {
        let (rows, values) = measurer.target_values(&morsel);
        if rows.is_empty() {
            return Ok(None);
        }
        let ids = segmenter.add(&morsel.kept_columns(segmenter.fields())?, &rows)?;
        Ok(Some((ids, store_targets(context, &values)?)))
    };
    let mut stored = Vec::new();
    ScoringJob::of_margins(context, model, input, targets, by, memory)?.run(store_morsel, |blobs| {
        stored.extend(blobs);
        Ok(())
    })?;
    if stored.is_empty() {
        return Err(no_rows(&source_name));
    }
    segmenter
        .finish(stored)
        .map_err(|error| if error.kind() == ErrorKind::Data { error.at(&source_name) } else { error })
}

/// Stores the targets and the margins of some rows, one column after another.
pub(super) fn store_targets(context: &Context, values: &[f32]) -> Result<Blob> {
    Ok(context.store.put(Tier::Page, bytemuck::cast_slice(values), 1)?)
}

/// Makes one table of segments from scored rows.
pub(super) struct Segmenter<'a> {
    measurer: &'a Measurer<'a>,
    /// The columns whose values make a segment.
    fields: Vec<Field>,
    figure_names: Vec<String>,
    keys: SegmentKeys<'a>,
}

impl<'a> Segmenter<'a> {
    /// The memory for the id of a row's segment. Its key in Arrow's row format is counted among the kept columns.
    pub const ROW_BYTES: usize = 32;

    pub fn new(model: &Model, measurer: &'a Measurer<'a>, input: &Input, by: &[String]) -> Result<Self> {
        let figure_names = figure_names(model, measurer);
        let mut names = HashSet::new();
        if let Some(name) = by
            .iter()
            .chain(&figure_names)
            .chain([&"rows".into()])
            .find(|name| !names.insert(name.to_string()))
        {
            bail!(
                Usage,
                "the result would have two columns named {}; take it out of `{BY}`, or rename it",
                quoted(name)
            );
        }
        let mut fields = Vec::new();
        let mut orders = Vec::new();
        for name in by {
            input.find_column("segment", name)?;
            fields.push(plain_field(&input.usable_column("kept", name)?.field).with_name(name));
            let feature = model.feature_names().position(|feature| feature == name);
            orders.push(ValueOrder {
                categories: feature.and_then(|feature| model.order_of(feature)).unwrap_or_default().into(),
                notation: model.text_record().notation(name).clone(),
                is_from_text: input.parts.is_all_text(),
            });
        }
        Ok(Self {
            measurer,
            keys: SegmentKeys::new(measurer.context, &fields, orders)?,
            fields,
            figure_names,
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter()
    }

    /// Counts some `rows` of the segments' `columns`, and stores the id of each one's segment.
    pub fn add(&self, columns: &[ArrayRef], rows: &[usize]) -> Result<Blob> {
        let ids = self.keys.add(columns, rows)?;
        Ok(self.measurer.context.store.put(Tier::Page, bytemuck::cast_slice(&ids), 1)?)
    }

    /// Returns a row for each segment. `stored` has each result of [`Self::add`], with the same rows' [targets](store_targets).
    pub fn finish(self, stored: Vec<(Blob, Blob)>) -> Result<RecordBatch> {
        let Self { measurer, fields, figure_names, keys } = self;
        let context = measurer.context;
        let segments = keys.into_sorted()?;
        let count = segments.rows.len();
        let bytes = count * figure_names.len() * size_of::<f64>()
            + Accumulators::max_bytes(measurer.metrics, measurer.task);
        let _memory = context.store.reserve("the figures of the segments", bytes)?;
        let mut figures = Figures::new(measurer, count, figure_names.len());
        gather::for_each_segment(context, &segments, stored, measurer.layout.columns(), |rank, values| {
            figures.add(values, segments.rows[rank])
        })?;
        figures.warn(context, count);

        let mut arrays = segments.columns;
        arrays.push(Arc::new(UInt64Array::from(segments.rows)));
        arrays.extend(
            figures.columns.into_iter().map(|values| Arc::new(Float64Array::from(values)) as ArrayRef),
        );
        let names =
            fields.iter().map(|field| field.name().clone()).chain(["rows".into()]).chain(figure_names);
        RecordBatch::try_from_iter_with_nullable(names.zip(arrays).map(|(name, array)| (name, array, true)))
            .map_err(|cause| internal(&cause.to_string()))
    }
}

/// Whether the labels have a mean. A censored time is only a bound.
pub(super) fn has_actual_means(task: &LearningTask) -> bool {
    !task.objective.has_interval_labels() && task.objective != Objective::Cox
}

/// The number of actual means: one for each label or class.
fn actual_count(task: &LearningTask) -> usize {
    match task.objective {
        _ if !has_actual_means(task) => 0,
        objective if objective.has_levels() => 1,
        _ => task.outputs,
    }
}

/// The names of a segment's figures: the actual means, the predicted means, and the metrics.
fn figure_names(model: &Model, measurer: &Measurer<'_>) -> Vec<String> {
    let suffixes = output_suffixes(model);
    let named = |prefix: &str| Vec::from_iter(suffixes.iter().map(|suffix| format!("{prefix}{suffix}")));
    let mut names = match actual_count(&model.task) {
        0 => Vec::new(),
        1 => vec!["actual".into()],
        _ => named("actual"),
    };
    names.extend(named("predicted"));
    for &metric in measurer.metrics {
        names.push(metric.to_string());
        if Accumulators::measures_outputs(metric, &model.task) {
            names.extend(named(&metric.to_string()));
        }
    }
    names
}

/// The figures of the segments that are finished, and the sums of the one that is not.
struct Figures<'a> {
    measurer: &'a Measurer<'a>,
    /// The values of each of [`figure_names`].
    columns: Vec<Vec<f64>>,
    /// For each metric, the first warning about its value, and the number of segments that drew one.
    warnings: Vec<Option<(String, usize)>>,
    rows: u64,
    /// The sum of the weights, then those for the actual means, and then those for the predicted means.
    sums: Vec<ExactSum>,
    accumulators: Accumulators,
    pages: Vec<Page>,
}

impl<'a> Figures<'a> {
    fn new(measurer: &'a Measurer<'a>, segments: usize, figures: usize) -> Self {
        let Measurer { task, metrics, .. } = *measurer;
        Self {
            measurer,
            columns: (0..figures).map(|_| Vec::with_capacity(segments)).collect(),
            warnings: vec![None; metrics.len()],
            rows: 0,
            sums: vec![ExactSum::default(); 1 + actual_count(task) + task.outputs],
            accumulators: Accumulators::new(metrics, task),
            pages: Vec::new(),
        }
    }

    /// Adds the targets of some rows of the current segment, which has `all_rows`, and finishes it with the last of them.
    fn add(&mut self, targets: &[f32], all_rows: u64) -> Result<()> {
        let Self { measurer, sums, accumulators, .. } = self;
        let page = measurer.add(accumulators, targets, |rows| add_means(measurer, rows, sums))?;
        self.pages.extend(page);
        self.rows += (targets.len() / self.measurer.layout.columns()) as u64;
        if self.rows < all_rows {
            return Ok(());
        }

        self.rows = 0;
        let sums = Vec::from_iter(self.sums.iter_mut().map(|sum| std::mem::take(sum).value()));
        let mut values = Vec::from_iter(sums[1..].iter().map(|sum| sum / sums[0]));
        let measured = self.measurer.finish(&mut self.accumulators, std::mem::take(&mut self.pages))?;
        for ((&metric, measured), warned) in
            self.measurer.metrics.iter().zip(measured).zip(&mut self.warnings)
        {
            if let Some(warning) = measured.all.warning(metric, &metric.to_string()) {
                warned.get_or_insert((warning, 0)).1 += 1;
            }
            values.push(measured.all.value);
            values.extend(measured.by_output.iter().map(|output| output.value));
        }
        for (column, value) in self.columns.iter_mut().zip(values) {
            column.push(value);
        }
        Ok(())
    }

    fn warn(&self, context: &Context, segments: usize) {
        for (warning, count) in self.warnings.iter().flatten() {
            context.warn(&format!("in {count} of {segments} segments, {warning}"));
        }
    }
}

/// Adds `rows` to the [sums](Figures::sums) of a segment's means. The actual mean of a class is its share of the rows.
fn add_means(measurer: &Measurer<'_>, rows: ScoredRows<'_>, sums: &mut [ExactSum]) {
    let Measurer { context, task, .. } = *measurer;
    let (weight, means) = sums.split_at_mut(1);
    let (actual, predicted) = means.split_at_mut(actual_count(task));
    let add = |sum: &mut ExactSum, value: &dyn Fn(usize) -> f64| {
        sum.add_chunks(context.simd, rows.count, |start, terms| {
            for (row, term) in (start..).zip(terms) {
                *term = f64::from(rows.weight(row)) * value(row);
            }
        });
    };
    rows.add_weights_to(context.simd, &mut weight[0]);
    for (output, sum) in actual.iter_mut().enumerate() {
        if task.objective.is_multiclass() {
            add(sum, &|row| f64::from(rows.labels[row] == output as f32));
        } else {
            add(sum, &|row| rows.label(output, row));
        }
    }
    for (sum, predictions) in predicted.iter_mut().zip(rows.predictions.chunks_exact(rows.count)) {
        add(sum, &|row| predictions[row].into());
    }
}
