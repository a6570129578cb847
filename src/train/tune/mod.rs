//! Searches parameters and subsets of the features, on rows that are [binned once](super::table).
//!
//! | Module | Job |
//! |---|---|
//! | [`space`] | What may be tried, and the default |
//! | [`propose`] | What to try next |
//! | [`trial`] | Running one trial, and stopping a poor one |
//! | [`search`] | The loop, its checkpoint, and the best model |
//! | [`result`] | The trials as a table |

mod propose;
mod result;
mod search;
mod space;
mod trial;

use std::time::{Duration, Instant};

pub use self::result::{Trial, Tuning};
use self::search::Search;
use self::space::Space;
use super::{BinnedTable, Trainer};
use crate::base::error::quoted;
use crate::base::option_names::{CV, EVAL, HOLDOUT, ROUNDS, TIME_LIMIT, TRIALS};
use crate::base::span::Span;
use crate::params::options::NamedList;
use crate::{Result, Source};

/// The number of trials, unless the caller gives a limit of trials or of time.
const DEFAULT_TRIALS: usize = 20;
/// The share of the rows that judge the trials, unless the caller says which rows do.
const DEFAULT_HOLDOUT: f64 = 0.2;

/// Searches for the parameters and the features that do best on held-out rows. The rows are read and binned once.
///
/// The same rows and choices give the same trials and the same model, on any machine. A limit of time only decides how many
/// trials there are.
///
/// ```
/// use arrowwood::{Params, Trainer, Tuner};
///
/// let trainer = Trainer::new(Params::new()).label("late").holdout(0.2).rounds(10);
/// let tuner = Tuner::new(trainer).trials(3).range("max_depth", 3.0, 8.0).log_range("eta", 0.05, 0.3);
/// let tuning = tuner.run("examples/flights.parquet")?;
/// assert_eq!(tuning.trials().len(), 3);
/// assert_eq!(tuning.model().rounds(), tuning.best().rounds);
/// # Ok::<(), arrowwood::Error>(())
/// ```
#[derive(Debug)]
pub struct Tuner<'a> {
    trainer: Trainer<'a>,
}

/// When a search ends.
#[derive(Clone, Copy)]
struct Limits {
    trials: usize,
    deadline: Option<Instant>,
}

/// What a tuner was given besides the options of training.
struct Plan {
    space: Vec<NamedList>,
    limits: Limits,
    checkpoint: Option<std::path::PathBuf>,
    rescue_folder: Option<std::path::PathBuf>,
}

impl<'a> Tuner<'a> {
    /// Makes a tuner whose trials are jobs of `trainer`, and keep the parameters that it has.
    ///
    /// Its rounds are the most of a trial, and are 1,000 by default. Its checkpoint records the trials, so that a search can
    /// be resumed. Unless it has rows to measure on, a fifth of the rows is held out.
    pub fn new(trainer: Trainer<'a>) -> Self {
        Self { trainer }
    }

    /// Ends the search after this many trials, counting those that it resumes. The default is 20, unless time is limited.
    pub fn trials(mut self, count: usize) -> Self {
        self.trainer.options.trials = Some(count);
        self
    }

    /// Ends the search after this time. The first trial is always finished, and so is the best model.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.trainer.options.time_limit = Some(format!("{}s", limit.as_secs_f64()));
        self
    }

    /// Tries these values of a parameter. This and the next three methods replace the default space.
    pub fn choices(mut self, parameter: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.trainer.options.space.push(NamedList::new(parameter, values));
        self
    }

    /// Tries values of a parameter from `low` to `high`.
    pub fn range(self, parameter: &str, low: f64, high: f64) -> Self {
        self.choices(parameter, [format!("{low}:{high}")])
    }

    /// Tries values of a parameter from `low` to `high`, spread evenly in their logarithm.
    pub fn log_range(self, parameter: &str, low: f64, high: f64) -> Self {
        self.choices(parameter, [format!("{low}:{high}:log")])
    }

    /// Tries leaving out these features, or any if none is named.
    pub fn may_drop(self, features: impl IntoIterator<Item = impl ToString>) -> Self {
        self.choices("drop", features)
    }

    /// Bins `source`, and searches.
    pub fn run(mut self, source: impl Into<Source>) -> Result<Tuning> {
        let plan = self.take_plan()?;
        let mut trainer = self.trainer;
        let options = &mut trainer.options;
        let is_divided =
            options.cv.is_some() || options.holdout_column.is_some() || !options.fold_column.is_empty();
        if !is_divided && trainer.evals.is_empty() && options.eval_where.is_none() {
            options.holdout.get_or_insert(DEFAULT_HOLDOUT);
        }
        // The table takes all the choices of the trainer, so the trials need only its resources.
        let mut base = Trainer::new(crate::Params::new());
        base.resources = trainer.resources.clone();
        search(&trainer.bin(source)?, &base, plan)
    }

    /// Searches on a table that has held-out rows or folds. The trainer may give what [`Trainer::train_binned`] takes.
    pub fn run_binned(mut self, table: &BinnedTable) -> Result<Tuning> {
        let plan = self.take_plan()?;
        if !table.has_held_out_rows() {
            bail!(
                Usage,
                "the table has no rows to judge trials on; bin it with `{HOLDOUT}`, `{CV}` or `{EVAL}`"
            );
        }
        table.check_unchanged(&self.trainer)?;
        search(table, &self.trainer, plan)
    }

    /// Takes the options of the search out of the trainer, and checks them before any row is read.
    fn take_plan(&mut self) -> Result<Plan> {
        let Trainer { options, params, rescue, on_round, evals, .. } = &mut self.trainer;
        if on_round.is_some() {
            bail!(
                Usage,
                "a search trains many models, and so takes no callback for each round; leave it out"
            );
        }
        if !evals.is_empty() && (options.cv.is_some() || !options.fold_column.is_empty()) {
            bail!(Usage, "the folds judge the trials, so `{EVAL}` would not be used; keep one");
        }
        Space::parse_dimensions(&options.space, params)?;
        let mut deadline = None;
        let time_limit = options.time_limit.take();
        if let Some(text) = &time_limit {
            let span: Span =
                text.parse().map_err(|cause| error!(Usage, "`{TIME_LIMIT}` is {}; {cause}", quoted(text)))?;
            // A limit that is too far off for the clock is none.
            deadline = Duration::try_from_secs_f64(span.length)
                .ok()
                .and_then(|limit| Instant::now().checked_add(limit));
        }
        let trials =
            options.trials.take().unwrap_or(if time_limit.is_some() { usize::MAX } else { DEFAULT_TRIALS });
        if let Some((option, _)) =
            [(TRIALS, Some(trials)), (ROUNDS, options.rounds)].into_iter().find(|it| it.1 == Some(0))
        {
            bail!(Usage, "`{option}` is 0, so there is nothing to compare; give 1 or more");
        }
        Ok(Plan {
            space: std::mem::take(&mut options.space),
            limits: Limits { trials, deadline },
            checkpoint: options.checkpoint.take(),
            rescue_folder: rescue.take(),
        })
    }
}

fn search(table: &BinnedTable, base: &Trainer<'_>, plan: Plan) -> Result<Tuning> {
    let context = &table.context.for_next_job(&base.resources)?;
    let base = &base.for_another_job();
    let mut search = Search::new(context, table, base, &plan.space)?;
    if let Some(folder) = &plan.checkpoint {
        search.resume(folder, plan.limits.trials)?;
    }
    let outcome = search.run_trials(plan.limits).and_then(|()| search.finish());
    outcome.map_err(|error| search.rescue(error, plan.checkpoint, plan.rescue_folder))
}
