//! The predictor: its settings, and the prediction of one record batch on the calling thread.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::PredictionKind;
use super::columns::OutputColumns;
use super::engine::Engine;
use super::missing::MissingCounter;
use super::request::ScoreRequest;
use super::scoring::ScoredMorsel;
use crate::base::MIB;
use crate::base::error::{internal, quoted};
use crate::base::locks::lock;
use crate::base::option_names::{FOLLOW, KEEP, REJECTS, UNESCAPED};
use crate::ingest::LoadedMorsel;
use crate::ingest::columns::nested::{self, LongerList};
use crate::runtime::{Context, Resources};
use crate::{Device, Model, Result};

/// A batch that needs less memory than this is scored without finding the budget, which takes system calls.
const MAX_UNCHECKED_BYTES: usize = 256 * MIB;
/// The number of threads that may call a CUDA predictor at once, unless its threads are set.
const DEFAULT_CALLERS: usize = 4;

impl Model {
    /// Predicts each row of `batch`, whose columns are matched by name.
    ///
    /// The result has a column `prediction`, or a column `prediction_NAME` for each class, label or level.
    /// [`Predictor`] has more choices, and can stream a source of any size.
    pub fn predict(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        Predictor::new(self).predict(batch)
    }
}

/// A model that is either borrowed or shared with other threads.
pub(crate) enum ModelRef<'a> {
    Borrowed(&'a Model),
    Shared(Arc<Model>),
}

impl std::ops::Deref for ModelRef<'_> {
    type Target = Model;

    fn deref(&self) -> &Model {
        match self {
            Self::Borrowed(model) => model,
            Self::Shared(model) => model,
        }
    }
}

/// Scores rows with a model.
///
/// ```
/// use arrowwood::{Params, PredictionKind, Predictor, Trainer};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let rows = "examples/flights.parquet";
/// let model = Trainer::new(Params::new()).label("late").features(["carrier"]).rounds(2).train(rows)?;
/// let predictor = Predictor::new(&model).kind(PredictionKind::Class).keep(["carrier"]);
///
/// predictor.write(rows, folder.path().join("classes.csv"))?;
/// predictor.stream(rows, |batch| {
///     // The result has kept the model's only feature, so it can be scored again.
///     assert_eq!(predictor.predict(&batch)?, batch);
///     Ok::<(), arrowwood::Error>(())
/// })?;
/// # Ok::<(), arrowwood::Error>(())
/// ```
pub struct Predictor<'a> {
    pub(super) model: ModelRef<'a>,
    pub(super) kind: PredictionKind,
    rounds: Option<Range<usize>>,
    top: Option<usize>,
    pub(super) keep: Vec<String>,
    pub(super) rejects: Option<PathBuf>,
    pub(super) followed: Option<PathBuf>,
    pub(super) is_unescaped: bool,
    /// Whether interactions come as one column of lists, in place of a column for each pair of features.
    pub(crate) packs_interactions: bool,
    pub(crate) resources: Resources,
    /// The engine of the last batch. It is kept so that a CUDA device gets the model only once.
    engine: Mutex<Option<(EngineSettings, Arc<Engine>)>>,
}

impl std::fmt::Debug for Predictor<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Predictor")
            .field("kind", &self.kind)
            .field("rounds", &self.rounds)
            .field("keep", &self.keep)
            .field("resources", &self.resources)
            .finish_non_exhaustive()
    }
}

/// The settings that an engine was made for. It is made again if any of them changes.
#[derive(PartialEq)]
struct EngineSettings {
    kind: PredictionKind,
    trees: Range<usize>,
    device: Option<Device>,
    device_memory: Option<u64>,
}

impl Predictor<'static> {
    /// Does what [`Self::new`] does, but owns the model or a share of it. A service can keep such a predictor in an `Arc`,
    /// and call it from any number of threads and tasks at once.
    pub fn owning(model: impl Into<Arc<Model>>) -> Self {
        Self::of(ModelRef::Shared(model.into()))
    }
}

impl<'a> Predictor<'a> {
    /// Starts with a predictor of values. It uses the best rounds if early stopping found them, and otherwise all.
    pub fn new(model: &'a Model) -> Self {
        Self::of(ModelRef::Borrowed(model))
    }

    /// Does what [`Self::new`] does, for a model that may be shared.
    pub(crate) fn of(model: ModelRef<'a>) -> Self {
        Self {
            model,
            kind: PredictionKind::default(),
            rounds: None,
            top: None,
            keep: Vec::new(),
            rejects: None,
            followed: None,
            is_unescaped: false,
            packs_interactions: false,
            resources: Resources::default(),
            engine: Mutex::default(),
        }
    }

    /// The model that predicts.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Chooses what to predict.
    pub fn kind(mut self, kind: PredictionKind) -> Self {
        self.kind = kind;
        self
    }

    /// Uses only these rounds, counted from 0. The intercept is always added.
    pub fn rounds(mut self, rounds: Range<usize>) -> Self {
        self.rounds = Some(rounds);
        self
    }

    /// Gives each row this many [reasons](PredictionKind::Reasons), in place of 3.
    pub fn top(mut self, reasons: usize) -> Self {
        self.top = Some(reasons);
        self
    }

    /// Copies these columns to the front of the result.
    pub fn keep(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.keep.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Sets each bad record of a source aside, as a line of JSON at the end of this file, and gives it a row of nulls.
    /// Otherwise a bad record ends the job, once the rows before it have been delivered.
    pub fn rejects(mut self, path: impl Into<PathBuf>) -> Self {
        self.rejects = Some(path.into());
        self
    }

    /// Changes to the model in this file, between two batches of a pipe or a stream, whenever the file changes. A file
    /// that is broken, or that does not suit the job, draws a warning and leaves the model as it was.
    pub fn follow(mut self, path: impl Into<PathBuf>) -> Self {
        self.followed = Some(path.into());
        self
    }

    /// Writes the cells of CSV and TSV as they are, for a program to read. A spreadsheet would run those that are formulas.
    pub fn unescaped(mut self) -> Self {
        self.is_unescaped = true;
        self
    }

    resource_setters!();

    /// A predictor of the same columns from another model.
    pub(super) fn with_model<'b>(&self, model: ModelRef<'b>) -> Predictor<'b> {
        let Self { kind, top, packs_interactions, .. } = *self;
        Predictor { kind, top, packs_interactions, rounds: self.rounds.clone(), ..Predictor::of(model) }
    }

    /// Refuses [`Self::unescaped`] where no text is written.
    pub(super) fn check_writes_no_text(&self) -> Result<()> {
        if self.is_unescaped {
            bail!(Usage, "`{UNESCAPED}` is for CSV and TSV, and no other output is escaped; leave it out");
        }
        Ok(())
    }

    /// Refuses the options that only a whole source takes.
    pub(super) fn check_needs_no_source(&self) -> Result<()> {
        if self.rejects.is_some() || self.followed.is_some() {
            bail!(Usage, "`{REJECTS}` and `{FOLLOW}` are for a source; use `stream` or `write`");
        }
        self.check_writes_no_text()
    }

    /// Predicts one batch on this thread. A CUDA device keeps the model until the predictor is dropped.
    pub fn predict(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.check_needs_no_source()?;
        let model = &*self.model;
        model.check_lists(LongerList::in_batch(batch, model.feature_names())?)?;
        let other_columns = model.base_margin_columns().iter().chain(&self.keep).map(String::as_str);
        let batch = &nested::flatten(batch, model.feature_names().chain(other_columns))?;
        // Every feature must be there, even one that no tree uses.
        LoadedMorsel::from_batch(batch)
            .column_indices(model.feature_names())
            .map_err(|error| model.with_naming_advice(error))?;
        self.predict_flat(batch, |warning| self.resources.warn(&warning))
    }

    /// Predicts one of the many batches of an SQL query, whose nested columns are already flattened. Only the first
    /// batch with unexpected missing values draws a warning.
    #[cfg(feature = "datafusion")]
    pub(crate) fn predict_part(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let warned = &self.model.forest().warned;
        self.predict_flat(batch, |warning| {
            warned.missing_in_query.call_once(|| self.resources.warn(&format!("in one batch, {warning}")))
        })
    }

    /// The columns of a prediction, apart from the kept ones.
    #[cfg(feature = "datafusion")]
    pub(crate) fn fields(&self) -> Result<Vec<Field>> {
        Ok(self.output_columns()?.fields())
    }

    /// Predicts a flattened batch, which needs only the features that the trees use.
    fn predict_flat(&self, batch: &RecordBatch, warn_of_missing: impl FnOnce(String)) -> Result<RecordBatch> {
        let forest = self.model.forest();
        let columns = self.output_columns()?;
        self.check_batch_memory(&columns, batch.num_rows())?;
        forest.warned.unnamed_categories.call_once(|| {
            if let Some(warning) = self.model.unnamed_categories_warning() {
                self.resources.warn(&warning);
            }
        });
        let morsel = LoadedMorsel::from_batch(batch).converted_by(&forest.conversions);
        let kept_indices = morsel.column_indices(self.keep.iter().map(String::as_str))?;
        let schema =
            self.schema(&columns, kept_indices.iter().map(|&index| batch.schema_ref().field(index)))?;

        let encoded = forest.encoder.encode(&morsel)?;
        if let Some(warning) = forest.encoder.unseen_warning() {
            forest.warned.unseen_categories.call_once(|| self.resources.warn(&warning));
        }
        let missing = MissingCounter::new(&self.model);
        missing.add(&encoded);
        if let Some(warning) = missing.warning() {
            warn_of_missing(warning);
        }

        let request = &columns.request;
        let scores = self.engine(request)?.run(request, &encoded, || self.resources.cancel.check())?;
        let kept = kept_indices.iter().map(|&index| vec![batch.column(index).clone()]).collect();
        self.assemble(&columns, &schema, ScoredMorsel { morsel: &morsel, encoded, kept, scores })
    }

    /// Refuses a batch whose results would not fit the budget. A small model file can ask for a lot of memory, since
    /// SHAP's paths grow with the square of the depth, and interactions with the square of the features.
    fn check_batch_memory(&self, columns: &OutputColumns<'_>, rows: usize) -> Result<()> {
        /// A SHAP value is summed in an `f64`, and then copied to an `f32`.
        const VALUE_BYTES: usize = size_of::<f64>() + size_of::<f32>();
        /// The field and the array of an Arrow column, without its values.
        const COLUMN_BYTES: usize = 256;
        let result_bytes = columns.count().saturating_mul(VALUE_BYTES * rows + COLUMN_BYTES);
        let bytes = result_bytes.saturating_add(columns.request.path_bytes());
        if bytes > MAX_UNCHECKED_BYTES {
            Context::new(self.resources.clone())?.require("scoring this batch", |_| bytes)?;
        }
        Ok(())
    }

    fn engine(&self, request: &ScoreRequest<'_>) -> Result<Arc<Engine>> {
        let settings = EngineSettings {
            kind: self.kind,
            trees: request.trees.clone(),
            device: self.resources.device,
            device_memory: self.resources.device_memory,
        };
        let mut cached = lock(&self.engine);
        if let Some((cached_settings, engine)) = &*cached
            && *cached_settings == settings
        {
            return Ok(engine.clone());
        }
        // The old engine must return its device memory before the new one asks for any.
        *cached = None;
        let callers = self.resources.threads.unwrap_or(DEFAULT_CALLERS).max(1);
        let engine = Arc::new(Engine::new(&self.resources, request, callers)?);
        *cached = Some((settings, engine.clone()));
        Ok(engine)
    }

    pub(super) fn output_columns(&self) -> Result<OutputColumns<'_>> {
        let columns = OutputColumns::new(
            &self.model,
            self.model.tree_range(self.rounds.as_ref())?,
            self.kind,
            self.top,
        )?;
        Ok(if self.packs_interactions { columns.packed() } else { columns })
    }

    /// The schema of the result: the kept columns, and then the predictions.
    pub(super) fn schema<'f>(
        &self,
        columns: &OutputColumns<'_>,
        kept: impl Iterator<Item = &'f Field>,
    ) -> Result<SchemaRef> {
        // Dictionaries may differ from batch to batch, which not every writer allows.
        let decoded = |field: &Field| match field.data_type() {
            DataType::Dictionary(_, values) => Field::new(field.name(), (**values).clone(), true),
            DataType::RunEndEncoded(_, values) => Field::new(field.name(), values.data_type().clone(), true),
            _ => field.clone().with_nullable(true),
        };
        let predicted = columns.fields().into_iter().map(|field| {
            let is_nullable = field.is_nullable() || self.rejects.is_some();
            field.with_nullable(is_nullable)
        });
        let fields: Vec<Field> = kept.map(decoded).chain(predicted).collect();
        let mut names = foldhash::HashSet::default();
        if let Some(field) = fields.iter().find(|field| !names.insert(field.name())) {
            bail!(
                Usage,
                "the result would have two columns named {}; take it out of `{KEEP}`, or rename it",
                quoted(field.name())
            );
        }
        Ok(Arc::new(Schema::new(fields)))
    }

    /// Builds the result for one morsel from its kept columns and its scores.
    pub(super) fn assemble(
        &self,
        columns: &OutputColumns<'_>,
        schema: &SchemaRef,
        scored: ScoredMorsel<'_>,
    ) -> Result<RecordBatch> {
        let mut arrays = scored.kept_columns(schema.fields().iter().map(|field| &**field))?;
        arrays.extend(columns.arrays(scored)?);
        RecordBatch::try_new(schema.clone(), arrays).map_err(|cause| internal(&cause.to_string()))
    }
}
