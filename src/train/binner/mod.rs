//! Runs the ingest, sketch and page stages for one job, and keeps the memory estimate up to date between them.

mod cached;
mod evaluation;
mod ingest;

use std::sync::Arc;
use std::time::Instant;

use arrowwood_spill::Reservation;

use self::ingest::Ingested;
pub(super) use self::ingest::choose_metrics;
use super::cache::PageCache;
use super::init::EarlierModel;
use super::labels::{LabelRange, LabelSummary, Labels};
use super::plan::MemoryEstimate;
use super::time::{TimeRule, Times};
use super::{Settings, Stats, auto};
use crate::Result;
use crate::base::feature::Feature;
use crate::base::targets::TargetLayout;
use crate::ingest::{ColumnSpec, Encoder, Input, TableView, TextRecord};
use crate::loss::objective::Objective;
use crate::runtime::Context;
use crate::stages::pages::{Layout, Page, PageBuilder, PageSet, SetKind, TargetColumns};
use crate::stages::sketch::{BinKind, FeatureCuts, Sketcher};

/// What a job has decided before it reads its rows.
pub(super) struct Schema {
    /// Encodes the features, and after them the targets.
    pub encoder: Encoder,
    /// Encodes the columns that divide the rows, which follow those of `encoder` in the training table alone.
    pub split_specs: Vec<ColumnSpec>,
    /// Encodes the two parts of the rows' times, if the job has any. They follow the columns of `split_specs`.
    pub time_specs: Vec<ColumnSpec>,
    pub time_rule: Option<TimeRule>,
    pub feature_count: usize,
    /// How the training text is read.
    pub text: TextRecord,
    /// Whether the label's type says that its values are categories.
    pub has_declared_classes: bool,
    /// The objective, or `None` if it depends on the number of classes in the label.
    pub objective: Option<Objective>,
    /// If the labels are quantities, the range of each, which the encoder records as it reads.
    pub label_ranges: Vec<Arc<LabelRange>>,
    /// The job's memory. Each stage makes this estimate more exact.
    pub estimate: MemoryEstimate,
}

/// The result of the sketch stage.
pub(super) struct Sketch {
    features: Vec<Feature>,
    cuts: Vec<FeatureCuts>,
    left_out: Vec<usize>,
}

/// The training source as gradient-index pages, and all that was learnt about it on the way.
pub(super) struct Binned {
    pub labels: Labels,
    pub features: Vec<Feature>,
    pub cuts: Vec<FeatureCuts>,
    pub cuts_memory: Reservation,
    /// The model that the job continues or refreshes.
    pub earlier: Option<EarlierModel>,
    pub training: PageSet,
    pub held_out: Option<PageSet>,
    /// For each training page, one whose targets are the columns that divide the rows into folds, if there are any.
    pub split_keys: Vec<Page>,
    /// The training rows' times, if folds or weights depend on them.
    pub times: Option<Times>,
    /// The features that `auto` has left out.
    pub left_out: Vec<usize>,
}

/// What every set of a job is binned by.
#[derive(Clone, Copy)]
struct Mapping<'a> {
    labels: &'a Labels,
    cuts: &'a [FeatureCuts],
    earlier: Option<&'a EarlierModel>,
}

/// Takes a job's inputs through the stages that end in pages.
pub(super) struct Binner<'a, 'b> {
    context: &'a Context,
    settings: &'a Settings,
    schema: Schema,
    /// Each feature's monotone constraint.
    directions: &'b [i8],
    /// Where a dataset keeps these training pages. It is dropped once they are built, which releases the dataset.
    cache: Option<PageCache>,
    stats: &'b mut Stats,
}

impl<'a, 'b> Binner<'a, 'b> {
    pub fn new(
        context: &'a Context,
        settings: &'a Settings,
        schema: Schema,
        directions: &'b [i8],
        training: &Input,
        stats: &'b mut Stats,
    ) -> Self {
        // A worker's pages depend on the rows of the other workers, so only a job on one machine keeps them.
        let cache = PageCache::new(training, settings, &schema.encoder, schema.estimate.binning, directions)
            .filter(|_| context.communicator().is_alone());
        Self { context, settings, schema, directions, cache, stats }
    }

    /// Returns the job's settings, which `auto` may have replaced, and its schema.
    pub fn finish(self) -> (&'a Settings, Schema) {
        (self.settings, self.schema)
    }

    /// Finds the cuts of each feature from the training rows.
    pub fn sketch(&mut self, ingested: &Ingested) -> Result<Sketch> {
        let started = Instant::now();
        let (view, summary) = ingested.training_rows();
        let sees_all_rows_unweighted = ingested.held_out_rows().is_none() && self.weight_column().is_none();
        let sketcher = Sketcher {
            context: self.context,
            view,
            directions: self.directions,
            binning: self.schema.estimate.binning,
            rows: summary.rows,
            max_weight: summary.max_weight,
            dataset: ingested.dataset.as_deref().filter(|_| sees_all_rows_unweighted),
        };
        let (features, mut cuts) = sketcher.run(self.schema.feature_count)?;
        let left_out = auto::leave_out_ids(self.context, self.settings, &features, &mut cuts);
        self.stats.seconds.insert("sketch", started.elapsed().as_secs_f64());
        Ok(Sketch { features, cuts, left_out })
    }

    /// Bins the training rows and any held-out rows, and frees the raw table.
    pub fn build_pages(
        &mut self,
        ingested: Ingested,
        Sketch { features, mut cuts, left_out }: Sketch,
    ) -> Result<Binned> {
        let started = Instant::now();
        let settings = self.settings;
        let mut earlier = None;
        if let Some(model) = &settings.init {
            let model =
                EarlierModel::new(model, settings, &ingested.labels.task, &features, &cuts, self.directions)?;
            // A refresh grows no trees, so the only cuts that it needs are the model's own thresholds.
            if settings.params.refreshes() {
                cuts = model.cuts.clone();
            }
            earlier = Some(model);
        }
        let cuts_memory = self.plan_layout(&features, &cuts)?;

        // The training rows come last, because binning them frees the table segment by segment.
        let mapping = Mapping { labels: &ingested.labels, cuts: &cuts, earlier: earlier.as_ref() };
        let held_out = match ingested.held_out_rows() {
            Some(rows) => Some(self.bin(rows, mapping, SetKind::Evaluation, false)?),
            None => None,
        };
        let split_keys = self.store_split_keys(&ingested)?;
        let times = self.store_times(&ingested)?;
        let training = self.bin(ingested.training_rows(), mapping, SetKind::Training, true)?;
        let labels = ingested.into_labels();
        self.close_dictionaries(&cuts)?;

        let binned = Binned {
            labels,
            features,
            cuts,
            cuts_memory,
            earlier,
            training,
            held_out,
            split_keys,
            times,
            left_out,
        };
        self.save_to_cache(&binned)?;
        self.stats.seconds.insert("pages", started.elapsed().as_secs_f64());
        Ok(binned)
    }

    /// Checks the budget against the layout that the cuts give, and reserves the memory for the cuts.
    fn plan_layout(&mut self, features: &[Feature], cuts: &[FeatureCuts]) -> Result<Reservation> {
        let context = self.context;
        let estimate = &mut self.schema.estimate;
        let layout = Layout::new(cuts, SetKind::Training, estimate.binning.sparse_threshold);
        estimate.set_layout(&layout, features, cuts);
        estimate.check(context)?;
        let memory = context.store.reserve("the cuts", estimate.cuts_bytes())?;
        context.check_spill_space(estimate.stored_bytes().saturating_sub(context.store.reservable() as u64));
        Ok(memory)
    }

    /// Bins the rows of one view of a raw table.
    fn bin(
        &self,
        (view, summary): (TableView<'_>, &LabelSummary),
        mapping: Mapping<'_>,
        kind: SetKind,
        releases_table: bool,
    ) -> Result<PageSet> {
        // An evaluation source may have a column of weights that the training source lacks.
        let layout =
            TargetLayout { weighted: view.table.has_weights(), ..self.settings.roles.target_layout() };
        let targets = TargetColumns {
            columns: (self.schema.feature_count..).take(layout.columns()).collect(),
            layout,
            classes: mapping.labels.class_of_id.clone(),
        };
        let builder = PageBuilder {
            context: self.context,
            view,
            segment_rows: &summary.numbering,
            features: mapping.cuts,
            targets: &targets,
            kind,
            sparse_threshold: self.schema.estimate.binning.sparse_threshold,
            page_rows: self.page_rows(),
            releases_table,
        };
        match mapping.earlier {
            Some(earlier) if !self.settings.params.refreshes() => earlier.build_pages(builder),
            _ => builder.build(),
        }
    }

    /// Stores the training rows' values in the columns that divide them into folds.
    fn store_split_keys(&self, ingested: &Ingested) -> Result<Vec<Page>> {
        let count = self.schema.split_specs.len();
        if count == 0 || self.settings.has_holdout() {
            return Ok(Vec::new());
        }
        Ok(self.store_columns(ingested, self.schema.encoder.specs.len(), count)?.pages)
    }

    fn store_times(&self, ingested: &Ingested) -> Result<Option<Times>> {
        let is_needed = |rule: &TimeRule| rule.half_life.is_some() || !self.settings.has_holdout();
        let Some(rule) = self.schema.time_rule.filter(is_needed) else { return Ok(None) };
        let set = self.store_columns(ingested, self.first_time_column(), self.schema.time_specs.len())?;
        Ok(Some(Times { rule, set }))
    }

    fn first_time_column(&self) -> usize {
        self.schema.encoder.specs.len() + self.schema.split_specs.len()
    }

    /// Stores `count` columns of the training rows from the `first` on, as the targets of pages that match their own.
    fn store_columns(&self, ingested: &Ingested, first: usize, count: usize) -> Result<PageSet> {
        let (view, summary) = ingested.training_rows();
        let builder = PageBuilder {
            context: self.context,
            view,
            segment_rows: &summary.numbering,
            features: &[],
            targets: &TargetColumns {
                columns: (first..).take(count).collect(),
                layout: TargetLayout { labels: count, ..TargetLayout::default() },
                classes: None,
            },
            kind: SetKind::Training,
            sparse_threshold: 0.0,
            page_rows: self.page_rows(),
            releases_table: false,
        };
        builder.build()
    }

    fn page_rows(&self) -> usize {
        self.schema.estimate.page_rows(self.context.allowance)
    }

    fn label_specs(&self) -> &[ColumnSpec] {
        &self.schema.encoder.specs[self.schema.feature_count..][..self.settings.roles.labels.len()]
    }

    /// The position of the weights among the encoder's columns, if the job has weights.
    fn weight_column(&self) -> Option<usize> {
        self.settings.roles.weight.as_ref().map(|_| self.column_after_labels())
    }

    fn column_after_labels(&self) -> usize {
        self.schema.feature_count + self.settings.roles.labels.len()
    }

    /// Stops the dictionaries from growing. A category that first appears in a later source then counts as missing.
    fn close_dictionaries(&self, cuts: &[FeatureCuts]) -> Result<()> {
        for (column, spec) in self.schema.encoder.specs.iter().enumerate() {
            let Some(dictionary) = &spec.dictionary else { continue };
            if let Some(FeatureCuts { kind: BinKind::Categorical { ranks, .. }, .. }) =
                cuts.get(column).filter(|cuts| cuts.is_pooled())
            {
                dictionary.pool(|id| ranks.get(id as usize).is_some_and(Option::is_some))?;
            }
            dictionary.close();
        }
        Ok(())
    }
}
