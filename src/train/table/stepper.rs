//! Training on a binned table a round at a time, with the caller's own loop around it.

use std::sync::{Arc, Weak};

use self_cell::self_cell;

use super::BinnedTable;
use super::whole_set::{GivenGradients, SourceOrder, WholeSet};
use crate::base::error::quoted;
use crate::base::option_names::{CHECKPOINT, CV, EARLY_STOPPING};
use crate::runtime::Context;
use crate::train::boost::{RoundParams, Session};
use crate::train::dart::Dropout;
use crate::train::job::Job;
use crate::train::state::BoostingState;
use crate::train::{Settings, Trainer};
use crate::tree::backend::RowSetId;
use crate::{Curve, Model, Params, Result};

/// The parameters that a session reads anew in each round.
const PARAMETERS_OF_A_ROUND: [&str; 5] =
    ["learning_rate", "reg_lambda", "reg_alpha", "min_split_loss", "min_child_weight"];

type BoxedSession<'a> = Box<dyn Session + 'a>;

self_cell!(
    struct OwnedJob {
        owner: (Arc<Context>, Settings),
        #[covariant]
        dependent: Job,
    }
);

self_cell!(
    struct OwnedSession {
        owner: OwnedJob,
        #[not_covariant]
        dependent: BoxedSession,
    }
);

/// A stepper's margins and working memory. The table keeps one of these, and drops it when another job needs the budget.
pub(super) struct OpenSession {
    session: OwnedSession,
    /// The [`Stepper::version`] that it was opened for.
    version: Weak<()>,
}

/// A model in training, which grows by a round on each call. [`Trainer::stepper`] makes one.
///
/// The same rounds give the same trees as [`Trainer::train_binned`]. Other jobs may use the table between two steps, and
/// the next step then first computes its margins again.
///
/// ```
/// use arrowwood::{Params, Trainer};
///
/// let table = Trainer::new(Params::new()).label("distance").bin("examples/flights.parquet")?;
/// let mut stepper = Trainer::new(Params::new()).stepper(table.into())?;
/// for rate in [0.5, 0.2] {
///     stepper.set_learning_rate(rate)?;
///     stepper.step()?;
/// }
///
/// // One more round, on gradients that may depend on all the rows.
/// let rows = stepper.rows_to_differentiate()?;
/// let gradients = Vec::from_iter(rows.margins.iter().zip(&rows.labels).map(|(margin, label)| margin - label));
/// stepper.step_with(&gradients, &rows.weights)?;
/// assert_eq!(stepper.model()?.rounds(), 3);
/// # Ok::<(), arrowwood::Error>(())
/// ```
pub struct Stepper {
    /// What the caller has chosen so far.
    trainer: Trainer<'static>,
    settings: Settings,
    /// The caller's gradients, while the rounds are grown on those.
    given: Option<Arc<GivenGradients>>,
    base_score: Vec<f32>,
    state: BoostingState,
    /// This is replaced by each change that an open session cannot follow.
    version: Arc<()>,
    context: Arc<Context>,
    table: Arc<BinnedTable>,
}

impl std::fmt::Debug for Stepper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stepper").field("rounds", &self.rounds()).finish_non_exhaustive()
    }
}

impl Trainer<'_> {
    /// Begins a job on `table` whose rounds the caller asks for one by one. It takes what [`Self::train_binned`] takes,
    /// except that stopping and saving are left to the caller. [`Self::rounds`] only says how many to plan memory for.
    pub fn stepper(self, table: Arc<BinnedTable>) -> Result<Stepper> {
        let left_to_the_caller = [
            (EARLY_STOPPING.to_string(), self.options.early_stopping.is_some()),
            (CHECKPOINT.to_string(), self.options.checkpoint.is_some() || self.rescue.is_some()),
            ("on_round".into(), self.on_round.is_some()),
        ];
        if let Some((name, _)) = left_to_the_caller.iter().find(|(_, is_given)| *is_given) {
            bail!(Usage, "a stepper leaves the loop to its caller, and so takes no `{name}`; leave it out");
        }
        if table.folds.is_some() {
            bail!(Usage, "a stepper trains one model, and so takes no folds; bin the rows without `{CV}`");
        }
        table.check_unchanged(&self)?;
        let trainer = self.for_another_job();
        let settings = table.settings_for_steps(&trainer)?;
        let context = Arc::new(table.context.for_next_job(&trainer.resources)?);
        let state = table.state_without_rounds(&context, &settings)?;
        let (given, base_score, version) = Default::default();
        Ok(Stepper { trainer, settings, given, base_score, state, version, context, table })
    }
}

impl BinnedTable {
    fn settings_for_steps(&self, trainer: &Trainer<'_>) -> Result<Settings> {
        let settings =
            self.settings_of(&mut Trainer { has_no_early_stopping: true, ..trainer.for_another_job() })?;
        if settings.params.samples() {
            bail!(
                Usage,
                "`tree_method=sampled` plans several rounds at once, so it cannot be stepped; use `hist`, or train all the rounds in one call"
            );
        }
        Ok(Settings { is_stepped: true, ..settings })
    }

    fn state_without_rounds(&self, context: &Context, settings: &Settings) -> Result<BoostingState> {
        let names = Vec::from_iter(self.set_names.iter().map(String::as_str));
        // The budget is checked when a session opens, since one that is open now would count twice.
        let job = self.job(context, settings)?;
        self.check_labels(&job)?;
        Ok(job.initial_state(&names))
    }
}

impl Stepper {
    /// The number of steps so far, which leaves out the rounds of a model that the table continues.
    pub fn rounds(&self) -> usize {
        self.state.rounds()
    }

    /// Each metric on each set of rows, with a value for each step.
    pub fn metrics(&self) -> &[Curve] {
        &self.state.curves
    }

    /// Sets the learning rate of the rounds to come. This costs nothing.
    pub fn set_learning_rate(&mut self, rate: f32) -> Result<()> {
        let earlier_rates = self.settings.rates_before(self.next_round());
        for params in
            [&mut self.trainer.params, &mut self.settings.params, &mut self.settings.recorded_params]
        {
            params.set("learning_rate", rate)?;
            params.reset(&["learning_rates"])?;
        }
        self.settings.earlier_rates = earlier_rates;
        Ok(())
    }

    /// Sets the parameters that `params` has been given, for the rounds to come. Unless they are only the learning rate
    /// and the penalties, the next step first computes its margins again. The model's recipe has the last values.
    pub fn set_params(&mut self, params: &Params) -> Result<()> {
        let mut trainer = self.trainer.for_another_job();
        trainer.params.override_with(params)?;
        let earlier_rates = self.settings.rates_before(self.next_round());
        let settings = Settings { earlier_rates, ..self.table.settings_for_steps(&trainer)? };
        let base_score = |settings: &Settings| settings.params.base_score.clone();
        if self.rounds() > 0 && base_score(&settings) != base_score(&self.settings) {
            bail!(Usage, "`base_score` was fixed by the first round; leave it out");
        }
        let mut curves = self.table.state_without_rounds(&self.context, &settings)?.curves;
        for curve in &mut curves {
            let old = self.state.curves.iter().find(|old| old.set == curve.set && old.metric == curve.metric);
            curve.values = old.map_or_else(|| vec![f64::NAN; self.rounds()], |old| old.values.clone());
        }
        (self.trainer, self.settings, self.state.curves) = (trainer, settings, curves);
        if params.given_text().keys().any(|name| !PARAMETERS_OF_A_ROUND.contains(&name.as_str())) {
            self.version = Arc::default();
        }
        Ok(())
    }

    /// Adds a round, on the gradients of the job's objective.
    pub fn step(&mut self) -> Result<()> {
        if self.given.take().is_some() {
            self.version = Arc::default();
        }
        let round = self.next_round();
        self.with_session(|session, state, settings| {
            session.step(state, RoundParams::of(settings, round), Some(RoundParams::of(settings, round + 1)))
        })
    }

    /// Adds a round on the caller's derivatives of the weighted loss, which are laid out as the margins of
    /// [`Self::rows_to_differentiate`] are. All must be finite, and no hessian negative.
    ///
    /// The step holds a copy of both, which is outside the budget as they are.
    pub fn step_with(&mut self, gradients: &[f32], hessians: &[f32]) -> Result<()> {
        let (rows, outputs) = (self.table.rows.sets[0].rows(), self.table.labels.task.outputs);
        if [gradients.len(), hessians.len()] != [rows as usize * outputs; 2] {
            bail!(
                Callback,
                "there are {} gradients and {} hessians; give one of each for {rows} rows with {outputs} output(s) each",
                gradients.len(),
                hessians.len()
            );
        }
        let (given, round) = (self.given_gradients(), self.next_round());
        given.set(gradients, hessians, outputs, &SourceOrder::of(&self.table, RowSetId::TRAINING)?);
        // The next round's gradients are not known yet, so nothing can be computed ahead.
        let outcome = self.with_session(|session, state, settings| {
            session.step(state, RoundParams::of(settings, round), None)
        });
        given.clear();
        outcome
    }

    /// The training rows, with the margins that the next round's gradients belong to. Those lack any trees that DART drops
    /// for that round. As under any custom objective, a model's first margins are those of a `base_score` of 0.5.
    pub fn rows_to_differentiate(&mut self) -> Result<WholeSet> {
        if self.rounds() == 0 {
            self.given_gradients();
        }
        let dropped = Dropout(&self.settings).dropped(self.next_round(), &self.state.trees);
        self.gather(RowSetId::TRAINING, &dropped, false)
    }

    /// The rows of one of the [table's sets](BinnedTable::set_names), with the margins of the model so far.
    pub fn rows(&mut self, set: &str) -> Result<WholeSet> {
        self.gather(self.set_named(set)?, &[], false)
    }

    /// The margins of [`Self::rows`] after the objective's transform. Under `multi:softmax` they are probabilities.
    pub fn predictions(&mut self, set: &str) -> Result<Vec<f32>> {
        Ok(self.gather(self.set_named(set)?, &[], true)?.margins)
    }

    /// A copy of the model so far.
    pub fn model(&self) -> Result<Model> {
        let settings = self.session_settings();
        let job = self.table.job(&self.context, &settings)?;
        let base_score = match self.rounds() {
            0 => job.base_score(&self.table.rows.sets[0])?,
            _ => self.base_score.clone(),
        };
        let finished = (self.state.trees.clone(), self.state.curves.clone());
        job.into_model(base_score, finished, None, self.table.rows())
    }

    /// The number of the next round in the model.
    fn next_round(&self) -> usize {
        self.settings.first_round() + self.rounds()
    }

    fn set_named(&self, name: &str) -> Result<RowSetId> {
        let names = &self.table.set_names;
        let unknown =
            || error!(Usage, "the table has no set {}; choose from {}", quoted(name), names.join(", "));
        names.iter().position(|other| other == name).map(RowSetId).ok_or_else(unknown)
    }

    /// Turns to the caller's gradients, and returns the place for them.
    fn given_gradients(&mut self) -> Arc<GivenGradients> {
        if self.given.is_none() {
            self.version = Arc::default();
        }
        self.given.get_or_insert_default().clone()
    }

    fn session_settings(&self) -> Settings {
        let mut settings = self.settings.clone();
        if let Some(given) = &self.given {
            settings.custom.objective = Some(given.clone());
        }
        settings
    }

    fn gather(&mut self, set: RowSetId, dropped: &[usize], transforms: bool) -> Result<WholeSet> {
        let (table, simd) = (self.table.clone(), self.context.simd);
        let (order, task) = (SourceOrder::of(&table, set)?, &table.labels.task);
        let mut whole = WholeSet::zeroed(table.rows.sets[set.0].rows() as usize, task);
        let mut margins = Vec::new();
        self.with_session(|session, state, _| {
            session.scan(state, set, dropped, &mut |rows| {
                rows.margins.clone_into(&mut margins);
                if transforms {
                    task.transform(simd, &mut margins);
                }
                whole.add_page(crate::Rows { margins: &margins, ..rows }, &order);
            })
        })?;
        Ok(whole)
    }

    /// Takes a turn on the table, and runs `work` in this stepper's session. A failure closes the session, since its
    /// margins may then be anything.
    fn with_session(
        &mut self,
        work: impl FnOnce(&mut dyn Session, &mut BoostingState, &Settings) -> Result<()>,
    ) -> Result<()> {
        let table = self.table.clone();
        let mut turn = table.wait_for_turn(&self.trainer.resources)?;
        let mut open = match turn.take().filter(|open| self.owns(open)) {
            Some(open) => open,
            None => self.open_session()?,
        };
        open.session
            .with_dependent_mut(|_, session| work(&mut **session, &mut self.state, &self.settings))?;
        *turn = Some(open);
        Ok(())
    }

    fn owns(&self, open: &OpenSession) -> bool {
        open.version.ptr_eq(&Arc::downgrade(&self.version))
    }

    fn open_session(&mut self) -> Result<OpenSession> {
        let table = &self.table;
        let job =
            OwnedJob::try_new((self.context.clone(), self.session_settings()), |(context, settings)| {
                table.prepared(context, settings).map(|prepared| prepared.job)
            })?;
        if self.rounds() == 0 {
            self.base_score = job.borrow_dependent().base_score(&table.rows.sets[0])?;
        }
        let session = OwnedSession::try_new(job, |job| {
            let job = job.borrow_dependent();
            job.context.set_tasks_are_tiny(job.estimate.has_tiny_rounds());
            job.hardware.open_session(job.session_parts(
                table.rows.share(),
                &self.base_score,
                self.state.bytes(),
            )?)
        })?;
        Ok(OpenSession { session, version: Arc::downgrade(&self.version) })
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        // If the lock is held, the job that holds it has dropped this stepper's session already.
        if let Ok(mut turn) = self.table.turn.try_lock() {
            self.version = Arc::default();
            turn.take_if(|open| open.version.strong_count() == 0);
        }
    }
}
