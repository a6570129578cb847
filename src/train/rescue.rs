//! Keeping the finished rounds of a job that has failed or been interrupted.

use std::path::{Path, PathBuf};

use super::checkpoint::{Checkpoint, Identity};
use super::folds::Folds;
use super::job::Job;
use super::state::BoostingState;
use crate::base::option_names::{CHECKPOINT, ROUNDS};
use crate::{Error, ErrorKind, Result};

/// What a job had finished when it failed.
pub(super) struct Rescue<'a> {
    pub job: &'a Job<'a>,
    pub identity: &'a Identity,
    pub checkpoint: Option<Checkpoint>,
    pub folds: Option<&'a Folds>,
    pub state: &'a mut BoostingState,
}

impl Rescue<'_> {
    /// Makes sure that the finished rounds outlive `error`, and adds to its message how to resume from them.
    pub fn keep_rounds(mut self, error: Error) -> Error {
        let rounds = self.checkpoint.as_ref().map_or(self.state.rounds(), Checkpoint::rounds);
        let fold_rounds = self.folds.map_or(0, Folds::finished_rounds);
        // After an error in the data, resuming on the same rows would only fail again.
        if error.kind() == ErrorKind::Data || rounds + fold_rounds == 0 || self.was_refused(&error) {
            return error;
        }
        let folder = match self.keep() {
            Ok(Some(folder)) => folder.display().to_string(),
            Ok(None) => return error,
            Err(second) => {
                return error
                    .and(format_args!("the finished rounds could not be kept: {}", second.message()));
            }
        };
        let budget = if error.kind() == ErrorKind::Memory { " and that budget" } else { "" };
        let how_to_resume = format!(
            "kept in {folder}; to go on, run the command with `{}`{budget}",
            CHECKPOINT.with(&folder)
        );
        if rounds == 0 {
            return error
                .and(format_args!("the folds' finished rounds, {fold_rounds} in all, are {how_to_resume}"));
        }
        let rounds_are = if rounds == 1 { "round is" } else { "rounds are" };
        // Other rounds would make `auto` choose other parameters.
        let how_to_save = match self.job.settings.is_auto {
            true => String::new(),
            false => format!(", and to save the model as it is, add `{}`", ROUNDS.with(rounds)),
        };
        error.and(format_args!("{rounds} finished {rounds_are} {how_to_resume}{how_to_save}"))
    }

    /// Whether `error` refuses the checkpoint as another job's, so that none of the rounds in it belong to this job.
    fn was_refused(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Checkpoint && self.checkpoint.as_ref().is_none_or(Checkpoint::is_in_place)
    }

    /// Makes the finished rounds durable, and returns the folder that holds them. Returns `None` if the caller has named
    /// no folder in which they could be kept.
    fn keep(&mut self) -> Result<Option<PathBuf>> {
        let Job { context, settings, columns, estimate: shape, .. } = self.job;
        if let Some(checkpoint) = &mut self.checkpoint {
            // Records that were written are worth resuming from, even if the disk fails to confirm them.
            let synced = checkpoint.sync();
            if checkpoint.is_in_place() {
                return Ok(settings.checkpoint.clone());
            }
            if settings.rescue_folder.is_none() {
                return synced.map(|()| None);
            }
        }
        let Some(wanted) = &settings.rescue_folder else { return Ok(None) };
        let folder = claim_folder(wanted)?;
        if self.state.rounds() > 0 {
            let mut checkpoint = Checkpoint::open(&folder, &self.identity.settings)?;
            // The log is new, so this reads no rounds and only writes the identity.
            checkpoint.resume(context, self.identity, &columns.features, shape.round(), 0, self.state)?;
            checkpoint.append_new_rounds(self.state)?;
            checkpoint.sync()?;
        }
        if let Some(folds) = self.folds {
            folds.rescue(self.job, self.identity, &folder)?;
        }
        Ok(Some(folder))
    }
}

/// Makes the folder `wanted`. If that exists, it tries `wanted.2`, `wanted.3` and so on. Making a folder is atomic, so
/// two jobs never get the same one.
pub(super) fn claim_folder(wanted: &Path) -> Result<PathBuf> {
    let failed = |cause| Error::io("make", wanted, cause);
    if let Some(parent) = wanted.parent() {
        std::fs::create_dir_all(parent).map_err(failed)?;
    }
    let mut folder = wanted.to_owned();
    for number in 2u64.. {
        match std::fs::create_dir(&folder) {
            Ok(()) => break,
            Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists => {
                folder = wanted.with_added_extension(number.to_string());
            }
            Err(cause) => return Err(failed(cause)),
        }
    }
    Ok(folder)
}
