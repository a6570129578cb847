//! What happens between two rounds: the checkpoint, the progress report, the callback, and the decision to stop.

use std::ops::ControlFlow;

use super::checkpoint::Checkpoint;
use super::state::BoostingState;
use super::{Round, RoundCallback};
use crate::Result;
use crate::runtime::Context;

/// Wants rounds until there are enough, early stopping ends them, or the callback says to stop.
pub(super) struct RoundLoop<'a, 'c> {
    context: &'a Context,
    /// The number of rounds to end with.
    rounds: usize,
    checkpoint: Option<&'a mut Checkpoint>,
    on_round: Option<RoundCallback<'c>>,
    /// Whether the callback of any worker has said to stop.
    was_stopped: bool,
}

impl<'a, 'c> RoundLoop<'a, 'c> {
    pub fn new(
        context: &'a Context,
        rounds: usize,
        checkpoint: Option<&'a mut Checkpoint>,
        on_round: Option<RoundCallback<'c>>,
    ) -> Self {
        Self { context, rounds, checkpoint, on_round, was_stopped: false }
    }

    pub fn has_callback(&self) -> bool {
        self.on_round.is_some()
    }

    pub fn wants_round(&self, state: &BoostingState) -> bool {
        self.goes_beyond(state.rounds()) && !state.has_stalled() && !self.was_stopped
    }

    /// Whether more than so many `rounds` have been asked for.
    pub fn goes_beyond(&self, rounds: usize) -> bool {
        rounds < self.rounds
    }

    pub fn report_progress(&self, state: &BoostingState) {
        self.context.progress("boosting", state.rounds() as u64, Some(self.rounds as u64));
    }

    /// Call this after each round that is added to `state`.
    pub fn end_round(&mut self, state: &BoostingState) -> Result<()> {
        let communicator = self.context.communicator();
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.append_new_rounds(state)?;
        }
        self.report_progress(state);
        let report = Round { number: state.rounds(), curves: &state.curves };
        let asks_to_stop =
            self.on_round.as_mut().map(|callback| callback(&report)) == Some(ControlFlow::Break(()));
        if !communicator.is_alone() {
            // A callback that has failed must fail the other workers, even after the last round.
            self.context.check_cancelled()?;
        }
        if self.wants_round(state) {
            self.was_stopped = communicator.end_round(asks_to_stop)?;
        }
        Ok(())
    }
}
