//! Runs one trial, and stops it early once it has fallen behind the best so far.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::Trial;
use super::propose::Proposal;
use crate::base::error::internal;
use crate::train::table::TablePart;
use crate::train::{BinnedTable, Trainer};
use crate::{Event, Model, Result, Round};

/// The most rounds of a trial, unless the caller gives them.
const DEFAULT_ROUNDS: usize = 1000;
/// Unless the caller says otherwise, a trial waits for an improvement until its learning rates add up to this.
const PATIENCE_PATH: f64 = 2.4;
const MAX_PATIENCE: usize = 500;
/// A trial is stopped once it is worse than the best trial was after this share of as many rounds.
const MIN_PACE: f64 = 0.67;
/// A trial is still improving if it has done so in this many rounds.
const LAST_ROUNDS: usize = 5;
/// The first rounds say little about the last, so no trial is stopped until its learning rates add up to this.
const MIN_PATH: f64 = 1.5;

/// A trial, with what it takes to judge later ones by it. A checkpoint holds each as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TrialRecord {
    pub trial: Trial,
    pub learning_rate: f64,
    /// The best loss so far after each round, on the first fold or the held-out rows. A *loss* is the watched metric,
    /// negated if a higher one is better.
    pub losses: Vec<f64>,
    /// The best loss on each fold that the trial ran.
    pub fold_losses: Vec<f64>,
}

impl TrialRecord {
    pub fn loss(&self) -> f64 {
        mean(&self.fold_losses)
    }

    /// The share of its rounds after which this trial must not have been better than another one with this `learning_rate`.
    fn pace_to_keep(&self, learning_rate: f64, max_rounds: usize) -> f64 {
        let last_losses = &self.losses[self.losses.len().saturating_sub(LAST_ROUNDS + 1)..];
        if self.losses.len() == max_rounds && last_losses.last() < last_losses.first() {
            // This trial was still improving when its rounds ran out, so a slower one has none left in which to catch up.
            return 1.0;
        }
        // A trial that takes smaller steps needs more of them to get as far.
        MIN_PACE * (learning_rate / self.learning_rate).min(1.0)
    }

    /// Whether a trial at this `learning_rate` is too far behind this one, given its `loss` after so many `rounds`.
    fn outpaces(&self, rounds: usize, max_rounds: usize, learning_rate: f64, loss: f64) -> bool {
        let own_rounds = self.pace_to_keep(learning_rate, max_rounds) * rounds as f64;
        let own_loss = self.losses[..(own_rounds as usize).min(self.losses.len())].last();
        let may_stop = rounds as f64 * learning_rate >= MIN_PATH && rounds < max_rounds;
        may_stop && own_loss.is_some_and(|&own_loss| own_loss < loss)
    }

    /// Whether a trial has lost to this one on each of its folds so far, of which there are at least two.
    fn wins_every_fold(&self, fold_losses: &[f64]) -> bool {
        fold_losses.len() > 1 && self.fold_losses.iter().zip(fold_losses).all(|(own, other)| own < other)
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// What all the trials of a search share.
pub(super) struct TrialRunner<'a> {
    pub table: &'a BinnedTable,
    /// The trainer that each trial changes.
    pub base: &'a Trainer<'a>,
    /// 1, or -1 if a higher score is better.
    pub sign: f64,
}

impl TrialRunner<'_> {
    /// The trainer of a trial.
    pub fn trainer<'t>(&self, proposal: &Proposal) -> Result<Trainer<'t>> {
        let mut trainer = self.base.for_another_job().drop(&proposal.drop);
        let dropped = &proposal.drop;
        if !trainer.options.features.is_empty() && !dropped.is_empty() {
            let roles = crate::train::roles::Roles::new(&self.base.options);
            trainer.options.drop.extend(self.table.left_out(&roles)?);
            trainer.options.features.clear();
        }
        trainer.params.set_all(&proposal.params)?;
        let own = &self.table.settings.options;
        trainer.options.rounds = trainer.options.rounds.or(own.rounds).or(Some(DEFAULT_ROUNDS));
        let patience =
            ((PATIENCE_PATH / self.learning_rate(&trainer)).round() as usize).clamp(1, MAX_PATIENCE);
        trainer.options.early_stopping =
            trainer.options.early_stopping.or(own.early_stopping).or(Some(patience));
        // Each trial would repeat the notes and the warnings of the others.
        let observer = trainer.resources.observer.take();
        trainer.resources.observer = Some(Arc::new(move |event| {
            if let (Event::Progress { .. }, Some(observer)) = (&event, &observer) {
                observer(event);
            }
        }));
        Ok(trainer)
    }

    fn learning_rate(&self, trainer: &Trainer<'_>) -> f64 {
        let params = if trainer.params.is_given("learning_rate") {
            &trainer.params
        } else {
            &self.table.settings.params
        };
        params.learning_rate.into()
    }

    /// Runs a trial. Returns its record, and its model unless that is of a fold. Returns `None` if the `deadline` came first.
    pub fn run(
        &self,
        number: usize,
        proposal: Proposal,
        best: Option<&TrialRecord>,
        deadline: Option<Instant>,
    ) -> Result<Option<(TrialRecord, Option<Model>)>> {
        let started = Instant::now();
        let parts: Vec<TablePart> = match &self.table.folds {
            Some(folds) => folds.by_relevance().into_iter().map(TablePart::Fold).collect(),
            None => vec![TablePart::AllRows],
        };
        let trainer = self.trainer(&proposal)?;
        let learning_rate = self.learning_rate(&trainer);
        let max_rounds = trainer.options.rounds.unwrap_or(DEFAULT_ROUNDS);
        let earlier_rounds = self.table.settings.init.as_deref().map_or(0, Model::rounds);
        let (mut losses, mut fold_losses, mut best_rounds) = (Vec::<f64>::new(), Vec::new(), Vec::new());
        let (mut is_stopped, mut is_late) = (false, false);
        let mut trained_rounds = 0;
        let mut model = None;
        for (index, &part) in parts.iter().enumerate() {
            is_stopped |= best.is_some_and(|best| best.wins_every_fold(&fold_losses));
            if is_stopped {
                break;
            }
            let sign = self.sign;
            let watch = |round: &Round<'_>| {
                trained_rounds += 1;
                if index == 0
                    && let Some(watched) = round.metrics().last()
                {
                    let loss = losses.last().copied().unwrap_or(f64::INFINITY).min(sign * watched.value);
                    losses.push(loss);
                    is_stopped = best
                        .is_some_and(|best| best.outpaces(round.number(), max_rounds, learning_rate, loss));
                }
                is_late = deadline.is_some_and(|deadline| Instant::now() > deadline);
                if is_stopped || is_late { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            let (trained, _) = self.table.train(self.trainer(&proposal)?.on_round(watch), Some(part))?;
            if is_late {
                return Ok(None);
            }
            let score = trained.attribute("best_score").and_then(|text| text.parse::<f64>().ok());
            fold_losses.push(self.sign * score.ok_or_else(|| internal("a trial has no score"))?);
            best_rounds.push((trained.rounds() - earlier_rounds) as f64);
            model = self.table.folds.is_none().then_some(trained);
        }
        let trial = Trial {
            number,
            params: proposal.params,
            drop: proposal.drop,
            // A mean over only some of the folds could not be compared with the others.
            score: (!is_stopped || self.table.folds.is_none()).then(|| self.sign * mean(&fold_losses)),
            rounds: mean(&best_rounds).round() as usize,
            trained_rounds,
            is_stopped,
            seconds: started.elapsed().as_secs_f64(),
        };
        Ok(Some((TrialRecord { trial, learning_rate, losses, fold_losses }, model)))
    }
}
