//! Everything before boosting: from sources to gradient-index pages. [`run_stages`] shows the steps in order.

mod inputs;
mod report;
mod schema;

use std::sync::Arc;
use std::time::Instant;

use typed_arena::Arena;

#[cfg(feature = "datafusion")]
pub(crate) use self::inputs::not_held_out;
use self::inputs::{Columns, open_inputs};
#[cfg(feature = "cli")]
pub(super) use self::schema::check_targets;
pub(super) use self::schema::no_order;
use self::schema::{infer_schema, open_hardware};
use super::auto::Validation;
use super::backend::Hardware;
use super::binner::{Binned, Binner, Schema};
use super::folds::{Assignment, FoldRows};
use super::job::{BinnedColumns, Job, PageSets};
use super::plan::Outlook;
use super::time::Times;
use super::{Settings, Stats};
use crate::base::rows::GroupStats;
use crate::ingest::{ColumnSpec, Input};
use crate::loss::objective::Objective;
use crate::runtime::Context;
use crate::stages::pages::{Page, PageSet, Sorter};
use crate::{Result, Source};

/// The data, ready for boosting.
pub(super) struct Prepared<'a> {
    pub job: Job<'a>,
    pub rows: PageSets,
    /// The name of each set of `rows`. A holdout comes before any other evaluation set.
    pub set_names: Vec<String>,
    /// The folds of cross-validation, or of the trials of `auto`.
    pub folds: Option<Assignment>,
    /// If the sets have been sorted and the job keeps their order, the [positions](PageSet::positions) of each.
    pub positions: Vec<PageSet>,
}

/// Turns the training input and the evaluation sources into pages. `arena` keeps any settings that `auto` chooses.
pub(super) fn prepare<'a>(
    context: &'a Context,
    settings: &'a Settings,
    arena: &'a Arena<Settings>,
    input: Input,
    evals: Vec<Source>,
    stats: &mut Stats,
) -> Result<Prepared<'a>> {
    // The advice reads a sample, so it is worked out here, when the failed stages have freed their memory.
    let mut outlook = None;
    run_stages(context, settings, arena, input, evals, stats, &mut outlook).map_err(|error| match outlook {
        Some(outlook) => outlook.advise(context, error),
        None => error,
    })
}

/// Runs the stages up to the gradient-index pages. Until the training rows are binned, `outlook` holds what is needed
/// to advise a larger budget.
fn run_stages<'a>(
    context: &'a Context,
    settings: &'a Settings,
    arena: &'a Arena<Settings>,
    input: Input,
    evals: Vec<Source>,
    stats: &mut Stats,
    outlook: &mut Option<Outlook<'a>>,
) -> Result<Prepared<'a>> {
    let started = Instant::now();
    stats.table_versions = input.table_versions();
    let (mut inputs, columns) = open_inputs(context, settings, input, evals)?;
    let hardware = open_hardware(context, settings, &inputs, &columns, outlook)?;
    let schema = infer_schema(context, settings, &mut inputs, &columns, outlook)?;

    let mut binner =
        Binner::new(context, settings, schema, &columns.constraints.directions, &inputs.training, stats);
    let mut binned = if let Some(binned) = binner.load_cached_pages(&inputs.training)? {
        drop(inputs.training);
        binned
    } else {
        let table = binner.read(inputs.training)?;
        if settings.is_auto {
            binner.choose_settings(&table, arena, !inputs.evaluation.is_empty())?;
        }
        let ingested = binner.divide(table, started)?;
        let sketch = binner.sketch(&ingested)?;
        binner.build_pages(ingested, sketch)?
    };
    *outlook = None;

    let started = Instant::now();
    let evaluation = binner.build_evaluation_pages(inputs.evaluation, &mut binned)?;
    let (settings, mut schema) = binner.finish();
    let split_keys = (std::mem::take(&mut binned.split_keys), std::mem::take(&mut schema.split_specs));
    let times = binned.times.take().map(Arc::new);
    let mut prepared = Prepared::new(context, settings, hardware, columns, schema, binned, evaluation);
    prepared.assign_folds(split_keys, times.clone())?;
    if let Some(times) = times.filter(|times| times.rule.half_life.is_some()) {
        times.decay_all(context, &mut prepared.rows.sets[0])?;
    }
    prepared.sort_for_groups()?;
    report::summarize(&prepared, started, stats)?;
    Ok(prepared)
}

impl<'a> Prepared<'a> {
    /// Collects the results of the stages. The rows are not sorted yet.
    fn new(
        context: &'a Context,
        settings: &'a Settings,
        hardware: Hardware,
        columns: Columns,
        schema: Schema,
        binned: Binned,
        evaluation: Vec<(String, PageSet)>,
    ) -> Self {
        let mut constraints = columns.constraints;
        constraints.sample_among(&settings.params, binned.cuts.iter().map(|cuts| cuts.density > 0.0));
        let left_out = binned.left_out.iter().map(|&index| binned.features[index].name.clone()).collect();
        let columns = BinnedColumns {
            features: binned.features,
            absent: columns.absent,
            cuts: binned.cuts,
            earlier_trees: binned.earlier.map_or(Vec::new(), |earlier| earlier.trees),
            nested_columns: columns.nested,
            text: schema.text,
            _memory: (binned.cuts_memory, schema.encoder),
        };
        let job = Job {
            context,
            settings,
            hardware: hardware.into(),
            estimate: schema.estimate,
            columns: columns.into(),
            left_out,
            constraints,
            labels: binned.labels,
        };
        let (set_names, sets) = [("train".into(), binned.training)].into_iter().chain(evaluation).unzip();
        Self {
            job,
            rows: PageSets { sets, groups: GroupStats::default() },
            set_names,
            folds: None,
            positions: Vec::new(),
        }
    }

    fn needs_sorting(&self) -> bool {
        self.job.settings.roles.group.is_some() || self.job.labels.task.objective == Objective::Cox
    }

    /// Divides the training rows into folds, if the job has any. They are drawn from the rows in their source's order,
    /// so call this before sorting. `keys` has the pages of the columns that divide the rows, and their specs.
    fn assign_folds(
        &mut self,
        (keys, specs): (Vec<Page>, Vec<ColumnSpec>),
        times: Option<Arc<Times>>,
    ) -> Result<()> {
        let Job { context, settings, ref estimate, .. } = self.job;
        let count = match settings.validation {
            Some(Validation::Folds { count, .. }) => count,
            _ if settings.has_folds() => settings.folds.unwrap_or(0),
            _ => return Ok(()),
        };
        let page_rows = estimate.page_rows(context.allowance);
        let rows =
            FoldRows { all: self.rows.sets[0].share(), keys, times, page_rows, sorted: self.needs_sorting() };
        let folds = Assignment::new(context, settings, count, rows, &specs)?;
        // The trials of `auto` pass over a fold that lacks rows.
        if settings.has_folds() {
            folds.check()?;
        }
        self.folds = Some(folds);
        Ok(())
    }

    /// Sorts every set by group or by time, if the job needs that, and checks the budget against the final pages.
    fn sort_for_groups(&mut self) -> Result<()> {
        let needs_sorting = self.needs_sorting();
        let Job { context, settings, estimate, .. } = &mut self.job;
        let page_rows = estimate.page_rows(context.allowance);
        // The training set comes last, so its groups are the ones that remain.
        for set in self.rows.sets.iter_mut().rev() {
            if needs_sorting && settings.keeps_order {
                let mut positions = set.positions(context)?;
                sort_rows(context, &mut positions, page_rows)?;
                self.positions.insert(0, positions);
            }
            if needs_sorting {
                self.rows.groups = sort_rows(context, set, page_rows)?;
                estimate.largest_group = estimate.largest_group.max(Some(self.rows.groups.max_rows));
            }
            estimate.largest_page =
                set.pages.iter().map(Page::bin_index_bytes).fold(estimate.largest_page, usize::max);
        }
        estimate.check(context)
    }
}

/// Sorts a set's rows by group, or if they have no groups, by time.
pub(super) fn sort_rows(context: &Context, set: &mut PageSet, page_rows: usize) -> Result<GroupStats> {
    let (pages, groups) = Sorter::sort(context, &set.layout, std::mem::take(&mut set.pages), page_rows)?;
    set.pages = pages;
    // The order of the rows within a group or a time affects the model, so a checkpoint must compare it too.
    set.digest = set.ordered_digest;
    Ok(groups)
}
