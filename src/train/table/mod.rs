//! Rows that are read and binned once, and then trained on many times.

mod settings;
mod stepper;
mod subset;
mod whole_set;

use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use typed_arena::Arena;

pub(crate) use self::settings::FIXED_PARAMETERS;
use self::stepper::OpenSession;
pub use self::stepper::Stepper;
pub use self::whole_set::WholeSet;
use super::backend::Hardware;
use super::folds::{Assignment, FOLD_SETS};
use super::job::{self, BinnedColumns, Job, PageSets};
use super::labels::Labels;
use super::plan::MemoryEstimate;
use super::prepare::{Prepared, prepare};
use super::{FoldCurve, Settings, Stats, Trainer};
use crate::base::option_names::{AUTO, CHECKPOINT, CV};
use crate::runtime::{Context, Resources};
use crate::stages::pages::PageSet;
use crate::stages::sketch::BinKind;
use crate::{Model, Result, Source};

/// How often a job that waits for its turn on a table checks whether it has been cancelled.
const WAITING_INTERVAL: Duration = Duration::from_millis(10);

/// Rows that have been read and binned, on which any number of models can be trained. [`Trainer::bin`] makes one.
///
/// The table keeps its pages within the budget that it was made with, in memory or in spill files, until it is dropped.
/// Jobs on it share that budget, and so take turns.
///
/// ```
/// use arrowwood::{Params, Trainer};
///
/// let table = Trainer::new(Params::new()).label("late").holdout(0.2).bin("examples/flights.parquet")?;
/// for depth in [3, 6] {
///     let trainer = Trainer::new(Params::new().with("max_depth", depth)?).rounds(5).drop(["day"]);
///     let (model, _stats) = trainer.train_binned(&table)?;
///     assert_eq!(model.feature_names().len(), table.feature_names().len() - 1);
/// }
/// # Ok::<(), arrowwood::Error>(())
/// ```
pub struct BinnedTable {
    pub(super) settings: Settings,
    pub(super) columns: Arc<BinnedColumns>,
    pub(super) labels: Labels,
    hardware: Arc<Hardware>,
    estimate: MemoryEstimate,
    rows: PageSets,
    /// The [positions](PageSet::positions) of each set of `rows`, if those have been sorted.
    positions: Vec<PageSet>,
    /// The name of each set of `rows`.
    set_names: Vec<String>,
    pub(super) folds: Option<Assignment>,
    /// What is known of every job on these rows.
    stats: Stats,
    /// A job holds this lock while it runs. A stepper leaves its session here between two steps.
    turn: Mutex<Option<OpenSession>>,
    pub(super) context: Context,
}

impl std::fmt::Debug for BinnedTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BinnedTable")
            .field("rows", &self.rows())
            .field("sets", &self.set_names)
            .finish_non_exhaustive()
    }
}

impl Trainer<'_> {
    /// Reads and bins `source` and any evaluation sets, and holds out any rows, without training.
    ///
    /// The parameters, the rounds and early stopping become the defaults of the jobs on the table.
    pub fn bin(self, source: impl Into<Source>) -> Result<BinnedTable> {
        if self.on_round.is_some() || self.options.checkpoint.is_some() || self.rescue.is_some() {
            bail!(
                Usage,
                "binning trains no model, so it takes no `{CHECKPOINT}` or callback; give them to each job"
            );
        }
        if self.options.auto == Some(true) {
            bail!(Usage, "`{AUTO}` chooses how rows are binned too, so it cannot share them; leave it out");
        }
        if !self.resources.communicator.is_alone() || self.params.refreshes() {
            bail!(
                Usage,
                "rows cannot be binned ahead for several workers or for `process_type=update`; train on the source"
            );
        }
        let job::Start { mut context, mut settings, source, evals } = self.start(source.into())?.0;
        settings.keeps_order = true;
        let bin = || {
            let started = Instant::now();
            let mut stats = Stats::default();
            let input = job::open_source(&context, &mut settings, source)?;
            let arena = Arena::new();
            let Prepared { job, rows, set_names, folds, positions } =
                prepare(&context, &settings, &arena, input, evals, &mut stats)?;
            job.hardware.wait(&context, &mut stats)?;
            stats.seconds.insert("total", started.elapsed().as_secs_f64());
            Ok((
                job.columns,
                job.labels,
                job.hardware,
                job.estimate,
                (rows, positions),
                set_names,
                folds,
                stats,
            ))
        };
        let (columns, labels, hardware, estimate, (rows, positions), set_names, folds, stats) =
            bin().map_err(|error| context.with_full_advice(error))?;
        context.end_threads();
        let turn = Mutex::new(None);
        Ok(BinnedTable {
            settings,
            columns,
            labels,
            hardware,
            estimate,
            rows,
            positions,
            set_names,
            folds,
            stats,
            turn,
            context,
        })
    }

    /// Trains on a table's pages, and returns the model with facts about the run.
    ///
    /// This trainer's parameters override the table's, except those that decided its bins or its outputs. It may also
    /// give the rounds, early stopping, [`features`](Self::features), [`drop`](Self::drop), a checkpoint and custom code.
    /// A `seed` changes the sampling, and not the held-out rows.
    pub fn train_binned(self, table: &BinnedTable) -> Result<(Model, Stats)> {
        table.train(self, None)
    }

    /// Does what [`Self::cross_validate`] does, in the folds of a table that was binned with some.
    pub fn cross_validate_binned(mut self, table: &BinnedTable) -> Result<Vec<FoldCurve>> {
        if table.folds.is_none() {
            bail!(Usage, "the table has no folds; bin it with `{CV}`");
        }
        self.only_folds = true;
        self.check_only_folds()?;
        Ok(self.train_binned(table)?.1.cv)
    }
}

/// A part of a table that has folds, which is trained on without cross-validating.
#[derive(Clone, Copy)]
pub(super) enum TablePart {
    Fold(usize),
    AllRows,
}

impl BinnedTable {
    /// The number of training rows, which leaves out a holdout and the rows of weight zero.
    pub fn rows(&self) -> u64 {
        self.stats.rows
    }

    /// The names of the features.
    pub fn feature_names(&self) -> Vec<String> {
        self.columns.model_feature_names()
    }

    /// The names of the sets of rows: `train`, and then any `holdout`, `eval`, `eval2` and so on.
    pub fn set_names(&self) -> &[String] {
        &self.set_names
    }

    /// The cuts of each feature. A categorical feature has none.
    pub(crate) fn cuts(&self) -> Vec<Vec<f32>> {
        let cuts = Vec::from_iter(self.columns.cuts.iter().map(|feature| match &feature.kind {
            BinKind::Numeric { cuts } => cuts.clone(),
            BinKind::Categorical { .. } => Vec::new(),
        }));
        match &self.columns.absent {
            Some(absent) => absent.expand(cuts, Vec::new()),
            None => cuts,
        }
    }

    /// Whether there are rows to measure a model on.
    pub(super) fn has_held_out_rows(&self) -> bool {
        self.folds.is_some() || self.rows.sets.len() > 1
    }

    pub(super) fn train(&self, mut trainer: Trainer<'_>, part: Option<TablePart>) -> Result<(Model, Stats)> {
        let started = Instant::now();
        let mut settings = self.settings_of(&mut trainer)?;
        if part.is_some() && self.folds.is_some() {
            settings.folds = None;
            settings.roles.split = Default::default();
        }
        let context = &self.context.for_next_job(&trainer.resources)?;
        let mut turn = self.wait_for_turn(&trainer.resources)?;
        *turn = None;
        let run = || {
            let checkpoint = job::open_checkpoint(context, &mut settings)?;
            let mut prepared = self.prepared(context, &settings)?;
            match (part, &self.folds) {
                (Some(TablePart::Fold(fold)), Some(folds)) => {
                    prepared.rows = folds.rows_of(context, fold)?;
                    prepared.set_names = FOLD_SETS.map(String::from).into();
                }
                (None, Some(folds)) => prepared.folds = Some(folds.share()),
                _ => {}
            }
            // The pages stay, so the model's own copy of the features and of any earlier trees needs memory.
            let _memory = context.store.reserve("the model", prepared.job.estimate.shared_table_bytes())?;
            let features = self.stats.features - prepared.job.left_out.len();
            let stats =
                Stats { features, seconds: Default::default(), reused_pages: true, ..self.stats.clone() };
            let identity = job::identity(&prepared);
            job::train(prepared, identity, checkpoint, trainer.on_round, (stats, started))
        };
        let outcome = run();
        context.store.release_unused(arrowwood_spill::Tier::Page);
        outcome
    }

    /// A job with these `settings` on all the table's sets, without its folds.
    pub(super) fn prepared<'a>(&self, context: &'a Context, settings: &'a Settings) -> Result<Prepared<'a>> {
        let job = self.job(context, settings)?;
        self.check_labels(&job)?;
        job.estimate.check(context)?;
        let (rows, set_names) = (self.rows.share(), self.set_names.clone());
        Ok(Prepared { job, rows, set_names, folds: None, positions: Vec::new() })
    }

    /// A job with these `settings`, which has not been checked against the labels or the budget.
    fn job<'a>(&self, context: &'a Context, settings: &'a Settings) -> Result<Job<'a>> {
        let labels = self.labels_of(settings)?;
        let (left_out, constraints) = self.subset_of(settings)?;
        let mut job = Job {
            context,
            settings,
            hardware: self.hardware.clone(),
            estimate: self.estimate.clone(),
            columns: self.columns.clone(),
            left_out,
            constraints,
            labels,
        };
        job.estimate.metrics = super::binner::choose_metrics(settings, &job.labels.task)?;
        job.estimate.leaves_out_features = !job.left_out.is_empty();
        job.estimate.set_settings(settings);
        Ok(job)
    }

    fn wait_for_turn(&self, resources: &Resources) -> Result<MutexGuard<'_, Option<OpenSession>>> {
        loop {
            match self.turn.try_lock() {
                Ok(turn) => return Ok(turn),
                // A job changes nothing in the table, and takes out any session that it uses, so a panic has done no harm.
                Err(TryLockError::Poisoned(poisoned)) => return Ok(poisoned.into_inner()),
                Err(TryLockError::WouldBlock) => resources.cancel.check()?,
            }
            std::thread::sleep(WAITING_INTERVAL);
        }
    }
}
