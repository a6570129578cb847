//! Scores a source and accumulates metrics over it, within the memory budget.
//!
//! Most metrics are summed as the morsels go by. The ranking metrics and Cox's loss need their rows in order, so for
//! those the margins and targets are also stored as pages, and sorted afterwards.

use std::sync::Mutex;

use arrow_array::RecordBatch;
use arrowwood_spill::Tier;

use super::by_output::{Accumulators, Measured};
use crate::base::locks::{into_inner, lock};
use crate::base::targets::TargetLayout;
use crate::ingest::{ColumnSpec, Input, float_column};
use crate::loss::metric::{Metric, MetricAccumulator, MetricValue, complete};
use crate::loss::objective::{LearningTask, Ranker, ScoredRows};
use crate::model::predict::{ConsumerMemory, ScoredMorsel, ScoringJob};
use crate::runtime::{Allowance, Context};
use crate::stages::pages::{Layout, Page, Sorter, in_order};
use crate::{Model, Result, Rows};

/// The rows of a sorted page, unless a group is larger.
const SORTED_PAGE_ROWS: usize = 8192;

/// The steps that turn the scores and the targets of rows into metrics.
#[derive(Clone, Copy)]
pub(super) struct Measurer<'a> {
    pub context: &'a Context,
    pub task: &'a LearningTask,
    pub metrics: &'a [Metric],
    /// The targets of a row. They have the final margins where those of a training page have base margins.
    pub layout: TargetLayout,
    needs_sort: bool,
}

/// Measures `model` on `input`. `targets` says how to read the labels, then any weight, and then any group id.
pub(super) fn measure(
    model: &Model,
    measurer: &Measurer<'_>,
    (input, targets): (Input, Vec<ColumnSpec>),
) -> Result<Vec<Measured>> {
    let source_name = input.name.clone();
    let totals = Totals::new(*measurer);
    let add_morsel = |morsel: ScoredMorsel<'_>| {
        let (rows, values) = measurer.target_values(&morsel);
        Ok((rows.len(), totals.add(&values)?))
    };

    let memory = ConsumerMemory {
        row_bytes: measurer.row_bytes(),
        morsel_bytes: 0,
        fixed_bytes: &|allowance: Allowance, _: &Input| Totals::bytes(measurer, allowance),
    };
    let mut total_rows = 0;
    let mut pages = Vec::new();
    ScoringJob::of_margins(measurer.context, model, input, targets, &[], memory)?.run(
        add_morsel,
        |(rows, page)| {
            total_rows += rows;
            pages.extend(page);
            Ok(())
        },
    )?;
    if total_rows == 0 {
        return Err(no_rows(&source_name));
    }
    totals.finish(pages).map_err(|error| error.at(&source_name))
}

/// The metrics of rows that several threads add.
pub(super) struct Totals<'a> {
    measurer: Measurer<'a>,
    /// A thread takes accumulators from this pool while it adds rows, so there are never more of them than threads.
    pool: Mutex<Vec<Accumulators>>,
}

impl<'a> Totals<'a> {
    pub fn new(measurer: Measurer<'a>) -> Self {
        Self { measurer, pool: Mutex::default() }
    }

    pub fn bytes(measurer: &Measurer<'_>, allowance: Allowance) -> usize {
        allowance.threads * Accumulators::max_bytes(measurer.metrics, measurer.task)
    }

    /// Does what [`Measurer::add`] does.
    pub fn add(&self, values: &[f32]) -> Result<Option<Page>> {
        if values.is_empty() {
            return Ok(None);
        }
        let Measurer { task, metrics, .. } = self.measurer;
        let mut accumulators = lock(&self.pool).pop().unwrap_or_else(|| Accumulators::new(metrics, task));
        let page = self.measurer.add(&mut accumulators, values, |_| ())?;
        lock(&self.pool).push(accumulators);
        Ok(page)
    }

    /// Returns the values of the metrics. `pages` are all that [`Self::add`] has returned, in the order of their rows.
    pub fn finish(self, pages: Vec<Page>) -> Result<Vec<Measured>> {
        let mut total = Accumulators::new(self.measurer.metrics, self.measurer.task);
        for mut accumulators in into_inner(self.pool) {
            total.absorb(&mut accumulators);
        }
        self.measurer.finish(&mut total, pages)
    }
}

pub(super) fn no_rows(source_name: &str) -> crate::Error {
    error!(
        Data,
        "{source_name}: there are no rows to evaluate, or none with a weight above zero; check the data"
    )
}

impl<'a> Measurer<'a> {
    pub fn new(
        context: &'a Context,
        task: &'a LearningTask,
        metrics: &'a [Metric],
        targets: &[ColumnSpec],
    ) -> Self {
        let groups = targets.iter().filter(|spec| spec.id_part.is_some()).count();
        let layout = TargetLayout {
            labels: task.label_count(),
            weighted: targets.len() > task.label_count() + groups,
            base_margins: task.outputs,
            groups,
            has_own_weights: false,
        };
        Self { context, task, metrics, layout, needs_sort: false }.with_metrics(metrics)
    }

    /// A measurer of other metrics, on rows with the same targets.
    pub fn with_metrics(self, metrics: &'a [Metric]) -> Self {
        let needs_sort = metrics.iter().any(|&metric| metric.is_by_page() || metric == Metric::Cox);
        Self { metrics, needs_sort, ..self }
    }

    /// The memory for each row of a morsel.
    pub fn row_bytes(&self) -> usize {
        // A row's targets are in a vector that doubles as it grows. The row also has predictions and an index.
        let bytes = 8 * self.layout.columns() + 4 * self.task.outputs + 16;
        if self.needs_sort { 3 * bytes } else { bytes }
    }

    /// The rows of a morsel that have a weight above zero, and their targets, one column after another.
    pub fn target_values(&self, morsel: &ScoredMorsel<'_>) -> (Vec<usize>, Vec<f32>) {
        self.targets_of(&morsel.encoded, morsel.margins())
    }

    fn first_label(&self, encoded: &RecordBatch) -> usize {
        encoded.num_columns() - (self.layout.columns() - self.layout.base_margins)
    }

    /// The weights in an encoded batch, if the rows have any.
    pub fn weights_of<'b>(&self, encoded: &'b RecordBatch) -> Option<&'b [f32]> {
        self.layout.weighted.then(|| float_column(encoded, self.first_label(encoded) + self.layout.labels))
    }

    /// Does what [`Self::target_values`] does, for an encoded batch and its margins.
    pub fn targets_of(&self, encoded: &RecordBatch, margins: &[f32]) -> (Vec<usize>, Vec<f32>) {
        let layout = self.layout;
        let rows = encoded.num_rows();
        let first_group = encoded.num_columns() - layout.groups;
        let mut columns: Vec<&[f32]> =
            (self.first_label(encoded)..first_group).map(|column| float_column(encoded, column)).collect();
        let weights = self.weights_of(encoded);
        columns.extend(margins.chunks(rows.max(1)));
        columns.extend((first_group..encoded.num_columns()).map(|column| float_column(encoded, column)));

        let kept: Vec<usize> =
            (0..rows).filter(|&row| weights.is_none_or(|weights| weights[row] > 0.0)).collect();
        // Adding zero turns -0.0 into 0.0, so that the two count as tied when rows are sorted by their bits.
        let values = columns.iter().flat_map(|column| kept.iter().map(|&row| column[row] + 0.0)).collect();
        (kept, values)
    }

    /// Shows `visit` the rows that have these targets, with their predictions.
    pub fn with_rows<T>(&self, values: &[f32], visit: impl FnOnce(ScoredRows<'_>) -> T) -> T {
        let targets = self.layout.split(values);
        let count = values.len() / self.layout.columns();
        let rows = Rows { margins: targets.base_margins.unwrap_or_default(), targets, count, first_row: 0 };
        let mut predictions = rows.margins.to_vec();
        self.task.transform_for_loss(self.context.simd, &mut predictions);
        visit(rows.scored(&predictions))
    }

    /// Adds rows with these targets to `accumulators`, and shows them to `also`. If a metric needs the rows sorted, returns
    /// them as a page without bin indices.
    pub fn add(
        &self,
        accumulators: &mut Accumulators,
        values: &[f32],
        also: impl FnOnce(ScoredRows<'_>),
    ) -> Result<Option<Page>> {
        let Self { context, layout, .. } = *self;
        let count = values.len() / layout.columns();
        self.with_rows(values, |rows| {
            also(rows);
            accumulators.add(context.simd, rows)
        })?;
        if !self.needs_sort {
            return Ok(None);
        }
        let targets = context.store.put(Tier::Page, bytemuck::cast_slice(values), 1)?;
        Ok(Some(Page { rows: count, first_row: 0, blocks: Vec::new(), targets, target_layout: layout }))
    }

    /// Returns the values of the metrics, and leaves `accumulators` empty. `pages` are all that [`Self::add`] has returned.
    pub fn finish(&self, accumulators: &mut Accumulators, pages: Vec<Page>) -> Result<Vec<Measured>> {
        let by_output = accumulators.finish_outputs(self.metrics);
        let values = if self.needs_sort {
            finish_in_order(self.context, self.metrics, &mut accumulators.all, pages)?
        } else {
            accumulators.all.finish()
        };
        Ok(values.into_iter().zip(by_output).map(|(all, by_output)| Measured { all, by_output }).collect())
    }
}

/// Sorts `pages`, adds the metrics that need sorted rows, and returns the values of all the metrics.
fn finish_in_order(
    context: &Context,
    metrics: &[Metric],
    accumulator: &mut MetricAccumulator,
    pages: Vec<Page>,
) -> Result<Vec<MetricValue>> {
    let (pages, groups) = Sorter::sort(context, &Layout::default(), pages, SORTED_PAGE_ROWS)?;
    let group_bytes = groups.max_rows.max(SORTED_PAGE_ROWS) * Ranker::ROW_BYTES;
    let _memory = context.store.reserve("the largest group", group_bytes)?;
    let with_rows = |page: &Page, visit: &mut dyn FnMut(Rows<'_>) -> Result<()>| {
        let targets = page.targets.read()?;
        context.check_cancelled()?;
        let margins = page.split_targets(&targets).base_margins.unwrap_or_default();
        visit(page.with_margins(&targets, margins))
    };
    for page in &pages {
        with_rows(page, &mut |rows| accumulator.add_page(rows, &[]))?;
    }
    let mut scan = |backwards, visit: &mut dyn FnMut(Rows<'_>)| {
        for page in in_order(&pages, backwards) {
            with_rows(page, &mut |rows| {
                visit(rows);
                Ok(())
            })?;
        }
        Ok(())
    };
    complete(context.simd, metrics, &[], &mut scan, accumulator.finish())
}
