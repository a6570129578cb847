//! The checkpoint: a log that gains a record in each round. `docs/faults.md` gives the format.
//!
//! The first record is the job's [`Identity`], and each later one is a [`round`]. The [`log`] only ever appends, so
//! whenever the process dies it holds some whole records and at most one torn record, which resuming drops.

mod identity;
mod log;
mod round;

use std::collections::BTreeMap;
use std::path::Path;

pub(super) use self::identity::{Identity, first_difference, key_of, predates_recipes};
#[cfg(feature = "cli")]
pub(crate) use self::log::log_path;
use self::log::{Log, Record};
pub(super) use self::round::{broadcast_rounds, decode_into, encode};
use super::state::BoostingState;
use crate::base::feature::Feature;
use crate::base::round_shape::RoundShape;
use crate::ingest::files::output::check_is_local;
use crate::runtime::Context;
use crate::{Error, ErrorKind, Result};

/// An open checkpoint, which no other run can use until this is dropped.
#[derive(Debug)]
pub(super) struct Checkpoint {
    log: Log,
    /// The identity that the log held when it was opened, or `None` if the log is new.
    stored: Option<Identity>,
    /// The number of rounds that have been read or written.
    rounds: usize,
    /// The number of the model's features, which each stored tree records.
    features: usize,
}

impl Checkpoint {
    /// Opens or creates the log in `folder`. A log that was made with other `settings` is refused here, before any data
    /// is read.
    pub fn open(folder: &Path, settings: &BTreeMap<String, String>) -> Result<Self> {
        check_is_local("a checkpoint", folder)?;
        let mut log = Log::open(folder)?;
        let stored: Option<Identity> = match log.next_record()? {
            Record::Whole(bytes) => {
                Some(serde_json::from_slice(&bytes).map_err(|_| log.refusal("is damaged"))?)
            }
            Record::Damaged => return Err(log.refusal("is damaged")),
            Record::Torn => None,
        };
        if let Some(cause) = stored.as_ref().and_then(|stored| stored.settings_mismatch(settings)) {
            return Err(log.refusal(&cause));
        }
        Ok(Self { log, stored, rounds: 0, features: 0 })
    }

    /// Whether the checkpoint holds a job that was begun in [format 1](super::format_1).
    pub fn is_format_1(&self) -> bool {
        self.log.is_format_1() && self.stored.is_some()
    }

    /// Checks that the log was made from the same data, and reads up to `max_rounds` rounds into `state`. A new log
    /// gets `identity` as its first record instead.
    pub fn resume(
        &mut self,
        context: &Context,
        identity: &Identity,
        features: &[Feature],
        shape: RoundShape,
        max_rounds: usize,
        state: &mut BoostingState,
    ) -> Result<()> {
        self.features = features.len();
        self.begin(identity)?;
        while state.rounds() < max_rounds
            && !state.has_stalled()
            && let Some(bytes) = self.next_record(context)?
        {
            decode_into(context, &bytes, features, shape, state).map_err(|error| {
                if error.kind() == ErrorKind::Model { self.log.refusal("is damaged") } else { error }
            })?;
        }
        Ok(())
    }

    /// Refuses a log that was made from other data, and gives a new log `identity` as its first record.
    pub fn begin(&mut self, identity: &Identity) -> Result<()> {
        let Some(stored) = &self.stored else { return self.log.start(identity) };
        stored.data_mismatch(identity).map_or(Ok(()), |cause| Err(self.log.refusal(&cause)))
    }

    /// Reads the next record. If there is no whole one, whatever is left of the log is dropped.
    pub fn next_record(&mut self, context: &Context) -> Result<Option<Vec<u8>>> {
        context.check_cancelled()?;
        if self.stored.is_none() {
            return Ok(None);
        }
        match self.log.next_record()? {
            Record::Whole(bytes) => {
                self.rounds += 1;
                return Ok(Some(bytes));
            }
            Record::Torn => {}
            Record::Damaged => context.warn(&format!(
                "{} is damaged after round {}; the later rounds will be run again",
                self.log.path().display(),
                self.rounds
            )),
        }
        self.log.truncate().map(|()| None)
    }

    /// Appends the rounds of `state` that the log lacks.
    pub fn append_new_rounds(&mut self, state: &BoostingState) -> Result<()> {
        while self.rounds < state.rounds() {
            self.append_round(&encode(state, self.rounds, self.features)?)?;
        }
        self.log.sync_if_due()
    }

    /// The number of rounds that have been read from the log or written to it.
    pub fn rounds(&self) -> usize {
        self.rounds
    }

    /// Appends a record that [`encode`] has made.
    pub fn append_round(&mut self, record: &[u8]) -> Result<()> {
        self.log.append(record)?;
        self.rounds += 1;
        Ok(())
    }

    /// Whether the log's path still leads to the file that is being written.
    pub fn is_in_place(&self) -> bool {
        self.log.is_in_place()
    }

    /// Waits until the disk has the log. If the log has been deleted meanwhile, it is written again first.
    pub fn sync(&mut self) -> Result<()> {
        self.log.sync()
    }

    /// Adds the log's path and a remedy to an error that says what is wrong with the resumed rounds. An error of any
    /// other kind is returned as it is.
    pub fn complete_refusal(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::Checkpoint { self.log.refusal(error.message()) } else { error }
    }
}
