//! Starting a job: the methods that turn a configured [`Trainer`] into checked settings, and run them.

use super::inherit::inherit;
use super::{FoldCurve, RoundCallback, Settings, Stats, Trainer, job, workers};
use crate::Filter;
use crate::base::error::{catch_panic, internal};
use crate::base::option_names::{CHECKPOINT, CV, EVAL};
use crate::base::option_names::{EVAL_WHERE, WHERE};
#[cfg(feature = "datafusion")]
use crate::ingest::GroupKey;
use crate::runtime::Context;
use crate::{Model, Result, Source};

/// The number of folds of [`Trainer::cross_validate`], unless the caller chooses another.
const DEFAULT_FOLDS: usize = 5;

impl<'a> Trainer<'a> {
    /// Trains on `source`.
    pub fn train(self, source: impl Into<Source>) -> Result<Model> {
        self.train_with_stats(source).map(|(model, _)| model)
    }

    /// Trains on `source`, and also returns facts about the run.
    pub fn train_with_stats(self, source: impl Into<Source>) -> Result<(Model, Stats)> {
        let communicator = self.resources.communicator.clone();
        let cancel = self.resources.cancel.clone();
        let run = || {
            communicator.check()?;
            self.run(source.into())
        };
        // Other workers would wait for ever if a panic did not reach them as an error.
        let outcome = if communicator.is_alone() { run() } else { catch_panic(run, internal) };
        communicator.finish(outcome, cancel.cause.get())
    }

    /// Only cross-validates, in the folds of [`Self::cv`] or else in five. With early stopping, the curves end at the
    /// best round.
    ///
    /// The job trains no model of its own, and so refuses evaluation sets, checkpoints and [`Self::on_round`].
    pub fn cross_validate(mut self, source: impl Into<Source>) -> Result<Vec<FoldCurve>> {
        if self.options.fold_column.is_empty() {
            self.options.cv.get_or_insert(DEFAULT_FOLDS);
        }
        self.only_folds = true;
        self.train_with_stats(source).map(|(_, stats)| stats.cv)
    }

    /// Trains a model on each group of a query's rows that have the same values in `columns`. The query runs once, and its
    /// rows wait in a store that the jobs share. `place` names a group in a message.
    #[cfg(feature = "datafusion")]
    pub(crate) fn train_each(
        self,
        source: Source,
        columns: &[String],
        place: impl Fn(&GroupKey) -> String,
    ) -> Result<Vec<(GroupKey, Model, Stats)>> {
        for (option, is_given) in
            [(EVAL, !self.evals.is_empty()), (CHECKPOINT, self.options.checkpoint.is_some())]
        {
            if is_given {
                bail!(
                    Usage,
                    "the models of partitions take no `{option}`; leave it out, and to measure them give `{EVAL_WHERE}`"
                );
            }
        }
        let copy = || Trainer { init: self.init.clone(), ..self.for_another_job() };
        let mut first = copy();
        let settings = first.take_settings()?;
        let whole = &Context::new(first.resources)?;
        let (groups, _memory) = repeatable(source, &settings).into_groups(whole, columns)?;
        if groups.is_empty() {
            bail!(Data, "the query has no rows; correct it");
        }
        let train = |key, source| {
            let (job::Start { context, settings, source, evals }, _) =
                copy().start_in(Some(whole), source)?;
            let (model, stats) = job::run(&context, settings, source, evals, None)
                .map_err(|error| context.with_full_advice(error))?;
            Ok((key, model, stats))
        };
        groups
            .into_iter()
            .map(|(key, source)| {
                train(key.clone(), source).map_err(|error: crate::Error| error.at(place(&key)))
            })
            .collect()
    }

    /// Refuses rows whose labels, weights or groups training would refuse. A dataset calls this before it appends them.
    #[cfg(feature = "cli")]
    pub(crate) fn check_targets(mut self, source: Source) -> Result<()> {
        let settings = self.take_settings()?;
        // Appending the rows gives the same warnings, so this check stays silent.
        self.resources.observer = Some(std::sync::Arc::new(|_| ()));
        super::prepare::check_targets(&Context::new(self.resources)?, settings, source)
    }

    fn run(self, source: Source) -> Result<(Model, Stats)> {
        let (job::Start { context, settings, source, evals }, on_round) = self.start(source)?;
        job::run(&context, settings, source, evals, on_round).map_err(|error| context.with_full_advice(error))
    }

    /// Does all that comes before reading `source`, and also returns the callback.
    pub(super) fn start(self, source: Source) -> Result<(job::Start, Option<RoundCallback<'a>>)> {
        self.start_in(None, source)
    }

    /// Like [`Self::start`], but within the budget and the store of any `outer` job.
    fn start_in(
        mut self,
        outer: Option<&Context>,
        source: Source,
    ) -> Result<(job::Start, Option<RoundCallback<'a>>)> {
        let evaluated = self.options.eval_where.as_deref().map(str::parse::<Filter>).transpose();
        let evaluated = evaluated.map_err(|error| error.at(format!("`{EVAL_WHERE}`")))?;
        let settings = self.take_settings()?;
        let context = match outer {
            Some(outer) => outer.for_next_job(&self.resources)?,
            None => Context::new(self.resources)?,
        };
        workers::check_agreement(&context, &settings, self.evals.len())?;
        let mut source = repeatable(source, &settings);
        let mut evals = Vec::from_iter(self.evals.into_iter().map(|eval| repeatable(eval, &settings)));
        if source.is_filtered() && !evals.is_empty() {
            context.note(&format!("`{WHERE}` chooses among the data's rows, and `{EVAL}` is read whole"));
        }
        if let Some(filter) = evaluated {
            let evaluation;
            [source, evaluation] = source.divide(&context, &filter)?;
            evals.push(evaluation);
        }
        Ok((job::Start { context, settings, source, evals }, self.on_round))
    }

    /// Moves the caller's choices into the job's settings, completes them from any earlier model, and checks them. The
    /// parameters that name resources are merged into `self.resources`.
    fn take_settings(&mut self) -> Result<Settings> {
        self.check_only_folds()?;
        self.options.check_required()?;
        let eval_count = self.evals.len() + usize::from(self.options.eval_where.is_some());
        let mut settings = Settings {
            only_folds: self.only_folds,
            rescue_folder: self.rescue.take(),
            outputs: std::mem::take(&mut self.outputs),
            custom: std::mem::take(&mut self.custom),
            ..Settings::new(std::mem::take(&mut self.params), std::mem::take(&mut self.options))?
        };
        settings.keeps_ids = self.is_in_series;
        settings.is_auto &= !(self.is_in_series && settings.params.refreshes());
        inherit(&mut settings, self.init.take(), self.replaced.take())?;
        settings.split_by_time(settings.is_auto && eval_count == 0);
        settings.check(eval_count)?;
        if settings.is_auto {
            super::auto::choose_before_reading(&mut settings)?;
        }
        settings.params.apply_to(&mut self.resources)?;
        Ok(settings)
    }

    /// Refuses what only makes sense for a model, if the job only cross-validates.
    pub(super) fn check_only_folds(&self) -> Result<()> {
        let needs_a_model = [
            (EVAL.to_string(), !self.evals.is_empty()),
            (EVAL_WHERE.to_string(), self.options.eval_where.is_some()),
            (CHECKPOINT.to_string(), self.options.checkpoint.is_some()),
            // Only Rust's builder has these two.
            ("checkpoint_on_failure".into(), self.rescue.is_some()),
            ("on_round".into(), self.on_round.is_some()),
        ];
        for (name, is_given) in needs_a_model {
            if self.only_folds && is_given {
                bail!(
                    Usage,
                    "cross-validation alone trains no model, and so takes no `{name}`; leave it out, or train with `{CV}`"
                );
            }
        }
        Ok(())
    }
}

/// Makes a source that is a query give the same rows on each run, and in the same order if the job depends on that.
#[cfg(feature = "datafusion")]
fn repeatable(source: Source, settings: &Settings) -> Source {
    source.repeatable(settings.order_dependence().map(|reason| reason.cause()))
}

/// Without DataFusion no source is a query, so each is repeatable already.
#[cfg(not(feature = "datafusion"))]
fn repeatable(source: Source, _: &Settings) -> Source {
    source
}
