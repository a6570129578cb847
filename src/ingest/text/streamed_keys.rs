//! Checking the keys of JSON that is scored as it arrives. A file is checked before it is scored, but of a pipe only the
//! first line is known by then.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use foldhash::HashMap;

use crate::Result;
use crate::base::error::quoted;
use crate::base::locks::lock;
use crate::ingest::{Filter, Input};

/// What the later lines of a pipe must have.
pub(crate) struct StreamedKeys {
    pub(in crate::ingest) place: Arc<str>,
    /// The keys that the job needs, and that no line has had so far.
    pub(in crate::ingest) unseen: Mutex<BTreeSet<String>>,
    /// The length of each list whose items the job needs.
    pub(in crate::ingest) list_lengths: HashMap<String, usize>,
}

impl StreamedKeys {
    pub(super) fn note_columns(&self, batch: &RecordBatch) {
        let mut unseen = lock(&self.unseen);
        for field in batch.schema_ref().fields() {
            unseen.remove(field.name());
        }
    }

    /// Refuses a pipe that has ended without one of the `columns` that were read, as a file of the same lines would be.
    fn check_seen(&self, columns: &[&str]) -> Result<()> {
        let unseen = lock(&self.unseen);
        let Some(name) = columns.iter().find(|&&name| unseen.contains(name)) else { return Ok(()) };
        bail!(
            Data,
            "{}: no line had the key {}, so the scores lack it; correct its name, or give it as null where it is missing",
            self.place,
            quoted(name)
        )
    }
}

/// The keys of an input that can be checked only once it has ended. Only a pipe of JSON has any.
pub(crate) struct ExpectedKeys {
    columns: Option<Arc<StreamedKeys>>,
    filter: Option<Filter>,
}

impl ExpectedKeys {
    pub fn of(input: &Input) -> Self {
        Self { columns: input.streamed_keys.clone(), filter: input.row_filter().cloned() }
    }

    /// Refuses a key that no line had, if it is the condition's or one of the `columns` that were read.
    pub fn check_seen(&self, columns: &[&str]) -> Result<()> {
        self.filter.as_ref().map_or(Ok(()), Filter::check_keys_seen)?;
        self.columns.as_ref().map_or(Ok(()), |keys| keys.check_seen(columns))
    }
}
