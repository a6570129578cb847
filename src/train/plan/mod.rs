//! The memory plan: adds up what the stages need, and divides the budget among them.
//!
//! Each stage states its own footprint in its `memory` module. Every size here affects only speed and memory, never
//! the model.

mod advice;
mod boosting;
mod divide;
mod outlook;
mod sampling;
mod trees;

pub(super) use self::outlook::Outlook;
use super::{Settings, auto};
use crate::base::feature::Feature;
use crate::base::round_shape::RoundShape;
use crate::base::{MAX_ROWS, MIB};
use crate::ingest::Input;
use crate::ingest::memory::SourceSize;
use crate::loss::metric::Metric;
use crate::loss::objective::Objective;
use crate::runtime::Allowance;
use crate::stages::evaluate::{CategoryBytes, SplitFinder};
use crate::stages::pages::Layout;
use crate::stages::pages::memory::LayoutSizes;
use crate::stages::sketch::{Binning, FeatureCuts};
use crate::stages::{pages, partition, sketch};
use crate::{Model, Params};

/// Each thread's part of a page group, in rows. Fewer would fetch the histograms too often. More would leave the
/// last-level cache between partitioning and summing.
const GROUP_ROWS_PER_THREAD: usize = 1 << 16;
/// From this `max_bin` on, the histograms of a level are larger than a usual page group.
const MANY_BINS: usize = 1024;
/// Pages and row state of up to this size stay in the last-level cache from one sweep to the next.
const LAST_LEVEL_CACHE_BYTES: u64 = 16 << 20;
/// A page is sized so that the budget holds this many for each thread, within the two bounds that follow.
const PAGES_IN_BUDGET_PER_THREAD: usize = 12;
const MIN_PAGE_BYTES: usize = MIB / 2;
const MAX_PAGE_BYTES: usize = 8 * MIB;
/// A small table is cut into this many pages for each thread to balance the work, unless they would get too few rows.
const BALANCING_PAGES_PER_THREAD: usize = 8;
const MIN_BALANCING_PAGE_ROWS: usize = 4096;
const MIN_PAGE_ROWS: usize = 16;
/// Stands for a number of rows that is not known yet. It is huge, but can be multiplied without overflow.
const UNKNOWN_ROWS: usize = usize::MAX / 1024;
/// An allowance for the small allocations that no stage counts.
const SLACK_BYTES: usize = MIB;

/// What the plan knows of a job. It starts from estimates, and becomes exact as the data is read.
#[derive(Clone, Debug)]
pub(super) struct MemoryEstimate {
    pub params: Params,
    pub metrics: Vec<Metric>,
    /// The most rounds that the job runs.
    pub rounds: usize,
    /// The rounds that early stopping cannot skip.
    pub min_rounds: usize,
    /// The training source, and then each evaluation source.
    sources: Vec<SourceSize>,
    /// The training rows of all the workers, or 0 until they are known.
    pub all_rows: u64,
    /// The rows of all the evaluation sets, as far as they are known.
    evaluation_rows: u64,
    /// The number of columns that are read, both features and targets.
    columns: usize,
    /// The most columns of targets that a page has.
    targets: usize,
    pub outputs: usize,
    pub binning: Binning,
    layout: LayoutSizes,
    /// The size of the bin indices of the largest page, or 0 until there are pages.
    pub largest_page: usize,
    /// A limit on the rows of a page, which is lower for samples.
    max_page_rows: usize,
    /// The size of the training rows in the raw table.
    spooled_bytes: usize,
    /// The most rows found in one group. It is `None` unless the objective or a metric works on whole pages.
    pub largest_group: Option<usize>,
    /// Whether the pages have features that the job does not use.
    pub leaves_out_features: bool,
    uses_cuda: bool,
    /// In a refresh, the leaves of the model's largest tree. Neither the rows nor the parameters limit those.
    refreshed_leaves: Option<usize>,
    categories: CategoryBytes,
    /// The memory that the model being continued or refreshed takes in scoring.
    init_bytes: usize,
    /// The memory that the new model's features take in scoring, or 0 until they are known.
    feature_bytes: usize,
    /// The most sets that metrics are computed on.
    sets: usize,
    /// The number of folds, each of which has curves of its own.
    folds: usize,
}

impl MemoryEstimate {
    /// Estimates a job that reads the named `columns`, from what the inputs know before their rows are read.
    pub fn new(
        settings: &Settings,
        binning: Binning,
        training: &Input,
        evaluation: &[Input],
        columns: &[&str],
        uses_cuda: bool,
    ) -> Self {
        let Settings { params, roles, init, .. } = settings;
        let inputs = [training].into_iter().chain(evaluation);
        let rows = if training.rows == 0 { u64::MAX } else { training.rows };
        let value_counts = columns.iter().map(|name| training.costs().value_count(name).unwrap_or(rows));
        let outputs = params
            .num_class
            .unwrap_or(1)
            .max(init.as_deref().map_or(1, Model::outputs))
            .max(params.quantile_alpha.len() + params.expectile_alpha.len())
            .max(if roles.labels_are_bounds { 1 } else { roles.labels.len() });
        // A page may gain a column of weights, and the margins of the model that is continued.
        let targets = roles.targets().count() + 1 + init.as_deref().map_or(0, |model| model.task.outputs);
        let works_on_whole_pages = roles.group.is_some() || params.objective == Some(Objective::Cox);
        let max_leaves =
            |model: &Model| model.trees.iter().map(|tree| tree.nodes.len().div_ceil(2)).fold(1, usize::max);
        let mut estimate = Self {
            params: params.clone(),
            metrics: params.eval_metric.clone(),
            rounds: 0,
            min_rounds: 0,
            sources: inputs
                .map(|input| SourceSize { cost: input.costs().read_cost(columns), rows: input.rows })
                .collect(),
            all_rows: 0,
            evaluation_rows: evaluation.iter().map(|input| input.rows).sum(),
            columns: columns.len(),
            outputs,
            targets,
            binning,
            layout: LayoutSizes::estimate(binning, rows, value_counts),
            largest_page: 0,
            max_page_rows: MAX_ROWS,
            spooled_bytes: training.costs().spooled_bytes(columns) as usize,
            largest_group: works_on_whole_pages.then_some(1),
            leaves_out_features: false,
            uses_cuda,
            refreshed_leaves: init.as_deref().filter(|_| params.refreshes()).map(max_leaves),
            categories: CategoryBytes::default(),
            init_bytes: init.as_deref().map_or(0, Model::scoring_bytes),
            feature_bytes: 0,
            // The training set and a holdout come before the evaluation sources.
            sets: 2 + evaluation.len(),
            folds: 0,
        };
        estimate.set_settings(settings);
        // Until `auto` has chosen the rounds, an advised budget must allow for the most.
        if settings.is_auto && settings.options.rounds.is_none() {
            estimate.rounds = auto::MAX_ROUNDS;
        }
        estimate
    }

    /// Follows the parameters, the rounds and the folds of `settings`.
    pub fn set_settings(&mut self, settings: &Settings) {
        self.params = settings.params.clone();
        if settings.custom.objective.is_some() || !settings.custom.metrics.is_empty() {
            self.largest_group.get_or_insert(1);
        }
        self.rounds = settings.rounds;
        self.min_rounds = settings.early_stopping.unwrap_or(self.rounds).min(self.rounds);
        let has_folds =
            settings.has_folds() || matches!(settings.validation, Some(auto::Validation::Folds { .. }));
        self.folds = settings.folds.unwrap_or(has_folds.into());
    }

    /// Records the number of rows in this worker's training source.
    pub fn set_training_rows(&mut self, rows: u64) {
        self.sources[0].rows = rows;
    }

    /// Replaces the estimates of the layout by what the sketch found.
    pub fn set_layout(&mut self, layout: &Layout, features: &[Feature], cuts: &[FeatureCuts]) {
        self.categories =
            SplitFinder::category_bytes(cuts, self.params.max_cat_threshold, self.round().leaf_width);
        self.feature_bytes =
            features.iter().map(|feature| feature.scoring_bytes() + feature.padding_bytes()).sum();
        self.layout = LayoutSizes::exact(layout, cuts, self.binning.max_bin);
    }

    /// The least memory in which the job can run.
    fn min_bytes(&self, allowance: Allowance) -> usize {
        // These phases follow one another, so only the largest counts.
        let preparing = self.preparing_bytes(allowance, self.layout);
        let sorting = match self.largest_group {
            Some(_) => self.layout.sort_bytes(self.page_rows(allowance), self.targets),
            None => 0,
        };
        let busiest_phase = preparing.max(sorting).max(self.min_boosting_bytes(allowance));
        busiest_phase.saturating_add(self.bytes_held_throughout(allowance)).max(self.scoring_bytes())
    }

    fn bytes_held_throughout(&self, allowance: Allowance) -> usize {
        self.cuts_bytes() + self.handle_bytes(allowance) + SLACK_BYTES
    }

    /// The least memory in which each source is ingested, sketched, and binned into pages of this `layout`.
    fn preparing_bytes(&self, allowance: Allowance, layout: LayoutSizes) -> usize {
        let of_source = |source| {
            let ingest =
                crate::ingest::memory::footprint(allowance, source, self.columns, self.spooled_bytes);
            let sketching = sketch::memory::min_bytes(self.binning, ingest.table.scan_bytes);
            let binning = layout.build_footprint(ingest.table, self.targets).min_bytes();
            ingest.reading_bytes.max(sketching).max(binning) + ingest.handle_bytes
        };
        self.sources.iter().map(of_source).fold(0, usize::max)
    }

    /// The memory held from binning on: the cuts, and the model that is continued with its copy in this job's terms.
    pub fn cuts_bytes(&self) -> usize {
        sketch::memory::cuts_bytes(self.layout.stored_bins, self.columns, self.rounds_narrow_pages())
            + 2 * self.init_bytes
    }

    /// What a job on a binned table needs beside the table's own memory: the cuts of narrowed pages, and the new model's
    /// copy of the features and of any earlier trees.
    pub fn shared_table_bytes(&self) -> usize {
        let cuts_bytes = |narrows| sketch::memory::cuts_bytes(self.layout.stored_bins, self.columns, narrows);
        cuts_bytes(self.rounds_narrow_pages()) - cuts_bytes(false) + self.feature_bytes / 2 + self.init_bytes
    }

    /// The memory for the handles of all the pages.
    fn handle_bytes(&self, allowance: Allowance) -> usize {
        let page_count = |source: &SourceSize| {
            let segment_rows = source.table_sizes(allowance, self.columns).segment_rows;
            pages::memory::page_count(source.rows as usize, self.page_rows(allowance), segment_rows)
        };
        // A fold copies the training rows.
        let fold_pages = if self.folds > 0 { page_count(&self.sources[0]) } else { 0 };
        self.layout.handle_bytes(self.sources.iter().map(page_count).sum::<usize>() + fold_pages)
    }

    /// The size of all the pages and their row state, whether in memory or on disk.
    pub fn stored_bytes(&self) -> u64 {
        let evaluation_row =
            self.layout.evaluation_row_bytes(self.targets) + partition::memory::margin_bytes(self.outputs);
        self.sources[0].rows * self.stored_row_bytes() as u64 + self.evaluation_rows * evaluation_row as u64
    }

    /// The size of one training row in the store, with its state.
    fn stored_row_bytes(&self) -> usize {
        self.layout.training_row_bytes(self.targets)
            + partition::memory::row_state_bytes(self.outputs, self.round())
    }

    /// The size of one training row while its page is in flight.
    fn in_flight_row_bytes(&self) -> usize {
        self.stored_row_bytes() + partition::memory::row_list_bytes(self.round())
    }

    /// The number of rows that a page should have.
    pub fn page_rows(&self, allowance: Allowance) -> usize {
        let page_bytes = (allowance.limit / (PAGES_IN_BUDGET_PER_THREAD * allowance.threads))
            .clamp(MIN_PAGE_BYTES, MAX_PAGE_BYTES);
        let for_balance =
            self.rows().div_ceil(BALANCING_PAGES_PER_THREAD * allowance.threads).max(MIN_BALANCING_PAGE_ROWS);
        // Each thread has at least two pages in a page group.
        let max_rows = self.max_page_rows.min(self.group_rows_per_thread(allowance) / 2);
        (page_bytes / self.in_flight_row_bytes())
            .min(for_balance)
            .min(self.rows())
            .clamp(MIN_PAGE_ROWS, max_rows)
    }

    /// Each thread's part of a page group, in rows.
    fn group_rows_per_thread(&self, allowance: Allowance) -> usize {
        let has_many_bins = self.binning.max_bin >= MANY_BINS;
        if self.layout.has_sparse_blocks || has_many_bins || self.stays_in_cache(allowance) {
            // Small groups gain nothing if the histograms are far larger than the pages, or if all pages stay in cache.
            8 * GROUP_ROWS_PER_THREAD
        } else if self.stored_bytes() > allowance.available as u64 {
            // Spilled pages cost system calls and waits for each page and each group.
            2 * GROUP_ROWS_PER_THREAD
        } else {
            GROUP_ROWS_PER_THREAD
        }
    }

    fn stays_in_cache(&self, allowance: Allowance) -> bool {
        (1..=LAST_LEVEL_CACHE_BYTES.min(allowance.available as u64 / 4)).contains(&self.stored_bytes())
    }

    /// Whether a round may copy the pages into a layout of its own, with other bins or fewer features.
    fn rounds_narrow_pages(&self) -> bool {
        self.binning.needs_rebinning() || self.params.colsample_bytree < 1.0 || self.leaves_out_features
    }

    /// The number of rows in this worker's training source.
    fn rows(&self) -> usize {
        match self.sources[0].rows {
            0 => UNKNOWN_ROWS,
            rows => rows as usize,
        }
    }

    /// The trees of one round.
    pub fn round(&self) -> RoundShape {
        self.params.round_shape(self.outputs)
    }
}
