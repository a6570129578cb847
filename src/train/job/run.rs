//! One run of training, from the source to the model.

use std::time::Instant;

use typed_arena::Arena;

use super::resume::identity;
use super::{BoostRequest, Job, PageSets};
use crate::ingest::Input;
use crate::runtime::Context;
use crate::train::checkpoint::{self, Checkpoint, Identity};
use crate::train::folds::Folds;
use crate::train::prepare::{Prepared, prepare};
use crate::train::rescue::Rescue;
use crate::train::sampled::{self, SampleRecord};
use crate::train::state::{BestRound, BoostingState};
use crate::train::{RoundCallback, Settings, Stats, auto};
use crate::{Model, Result, Source};

/// A job whose settings have been checked, and whose rows have not been read.
pub(in crate::train) struct Start {
    pub context: Context,
    pub settings: Settings,
    pub source: Source,
    pub evals: Vec<Source>,
}

/// Trains a model. [`prepare`] runs the stages up to the gradient-index pages, and each round of boosting then runs
/// partition, histogram and evaluate for each level of its trees.
pub(in crate::train) fn run(
    context: &Context,
    mut settings: Settings,
    source: Source,
    evals: Vec<Source>,
    on_round: Option<RoundCallback<'_>>,
) -> Result<(Model, Stats)> {
    let started = Instant::now();
    let mut stats = Stats::default();

    let input = open_source(context, &mut settings, source)?;
    let checkpoint = open_checkpoint(context, &mut settings)?;
    let chosen_settings = Arena::new();
    let mut prepared = prepare(context, &settings, &chosen_settings, input, evals, &mut stats)?;

    let mut identity = Identity { settings: settings.checkpoint_settings(), ..identity(&prepared) };
    if settings.is_auto {
        let started = Instant::now();
        let Prepared { job, rows, set_names, folds, .. } = &mut prepared;
        let names = Vec::from_iter(set_names.iter().map(String::as_str));
        auto::choose_by_trials(job, &chosen_settings, (rows, &names), folds.as_ref())?;
        let choice = auto::report(job, &settings);
        identity.data.insert("parameters that were chosen".into(), format!("{:?}", choice.params));
        stats.auto = Some(choice);
        stats.seconds.insert("trials", started.elapsed().as_secs_f64());
    }
    train(prepared, identity, checkpoint, on_round, (stats, started))
}

/// Trains any folds and then the model on pages. `stats` has what is known of the run, which `started` earlier.
pub(in crate::train) fn train(
    Prepared { job, rows, set_names, folds, .. }: Prepared<'_>,
    identity: Identity,
    checkpoint: Option<Checkpoint>,
    on_round: Option<RoundCallback<'_>>,
    (mut stats, started): (Stats, Instant),
) -> Result<(Model, Stats)> {
    let context = job.context;
    let names = Vec::from_iter(set_names.iter().map(String::as_str));
    let folds =
        folds.filter(|_| job.settings.has_folds()).map(|folds| Folds::new(context, folds)).transpose()?;
    let base_score = job.base_score(&rows.sets[0])?;
    let state = job.initial_state(&names);

    let mut training = Training { job: &job, identity, checkpoint, folds, state };
    let choice = match training.run(rows, &base_score, on_round, &mut stats) {
        Ok(choice) => choice,
        Err(error) => return Err(training.rescue(error)),
    };
    let BoostingState { trees, curves, .. } = training.state;

    stats.spilled_bytes = context.store.spilled_bytes();
    stats.metrics = curves.clone();
    stats.summed_bytes = (!context.communicator().is_alone()).then(|| context.communicator().summed_bytes());
    stats.seconds.insert("total", started.elapsed().as_secs_f64());
    Ok((job.into_model(base_score, (trees, curves), choice, stats.rows)?, stats))
}

/// Opens the training source, and completes the columns' roles from it.
pub(in crate::train) fn open_source(
    context: &Context,
    settings: &mut Settings,
    source: Source,
) -> Result<Input> {
    let mut input = settings.roles.open(context, source)?;
    input.discover_features(context)?;
    if !context.communicator().is_alone() {
        input.infer_schema(context)?;
        input.agree_on_schema(context)?;
    }
    settings.roles.complete(&input, &settings.params)?;
    settings.roles.complete_orders(context, &mut input)?;
    Ok(input)
}

/// Opens the job's checkpoint before any data is read, so that one of another job is refused at once. Only the first worker
/// keeps checkpoints.
pub(in crate::train) fn open_checkpoint(
    context: &Context,
    settings: &mut Settings,
) -> Result<Option<Checkpoint>> {
    let communicator = context.communicator();
    if communicator.rank() > 0 {
        settings.checkpoint = None;
        settings.rescue_folder = None;
    }
    let checkpoint = settings
        .checkpoint
        .as_ref()
        .map(|folder| Checkpoint::open(folder, &settings.checkpoint_settings()))
        .transpose()?;
    let is_format_1 = checkpoint.as_ref().is_some_and(Checkpoint::is_format_1);
    settings.resumes_format_1 = communicator.allreduce_max(is_format_1.into())? > 0;
    Ok(checkpoint)
}

/// The work of a job so far, which must outlive a failure so that it can be rescued.
struct Training<'a> {
    job: &'a Job<'a>,
    identity: Identity,
    checkpoint: Option<Checkpoint>,
    folds: Option<Folds>,
    state: BoostingState,
}

impl Training<'_> {
    /// Trains any folds and then the model's own rounds. Returns the rounds to keep, if early stopping chose them.
    fn run(
        &mut self,
        rows: PageSets,
        base_score: &[f32],
        on_round: Option<RoundCallback<'_>>,
        stats: &mut Stats,
    ) -> Result<Option<BestRound>> {
        let job = self.job;
        let mut chosen_by_folds = None;
        let mut starting_score = None;
        if let Some(folds) = &mut self.folds {
            chosen_by_folds = folds.run(job, &self.identity, stats)?;
        } else {
            starting_score = job.starting_score(&rows, base_score)?;
            self.state.stopping = job.early_stopping(starting_score);
        }
        let rounds = match chosen_by_folds {
            _ if job.settings.only_folds => 0,
            Some(best) => best.rounds,
            None => job.settings.rounds,
        };

        self.resume(&rows, base_score, rounds, starting_score)?;
        stats.resumed_rounds = self.state.rounds();
        let rule = job.size_rule(&rows)?;
        let request = BoostRequest { rows, rounds, checkpoint: self.checkpoint.as_mut(), on_round };
        job.boost(request, base_score, &mut self.state, stats)?;
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.sync()?;
        }
        if job.settings.params.samples() {
            let rows_seen =
                |record: &Option<SampleRecord>| record.as_ref().map_or(rule.all_rows, |record| record.rows);
            stats.sample_rows = self.state.samples.iter().map(rows_seen).collect();
        }
        sampled::report(job, &rule, self.state.rounds() - stats.resumed_rounds, stats);

        Ok(match chosen_by_folds {
            Some(best) => Some(BestRound { rounds: self.state.rounds(), ..best }),
            None => self.state.stopping.and_then(|stopping| stopping.choice()),
        })
    }

    /// Reads up to so many `rounds` from the checkpoint, and gives them to every worker.
    fn resume(
        &mut self,
        rows: &PageSets,
        base_score: &[f32],
        rounds: usize,
        starting_score: Option<f64>,
    ) -> Result<()> {
        let (job, state) = (self.job, &mut self.state);
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.resume(
                job.context,
                &self.identity,
                &job.columns.features,
                job.estimate.round(),
                rounds,
                state,
            )?;
        }
        checkpoint::broadcast_rounds(job.context, &job.columns.features, job.estimate.round(), state)?;
        job.check_resumed(rows, base_score, state).map_err(|error| match &self.checkpoint {
            Some(checkpoint) => checkpoint.complete_refusal(error),
            None => error,
        })?;
        if job.settings.resumes_format_1 {
            job.measure_again(rows, base_score, starting_score, state)?;
        }
        if state.rounds() > 0 {
            job.context.note(&format!("resuming after round {}", state.rounds()));
        }
        Ok(())
    }

    /// Saves the finished rounds if it can, and adds to `error` how to go on from them.
    fn rescue(self, error: crate::Error) -> crate::Error {
        let Self { job, identity, checkpoint, folds, mut state } = self;
        Rescue { job, identity: &identity, checkpoint, folds: folds.as_ref(), state: &mut state }
            .keep_rounds(error)
    }
}
