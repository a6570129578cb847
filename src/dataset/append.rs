//! One append: staging some files, and adding them to the manifest in a single commit.

use std::sync::Arc;

use foldhash::HashMap;

use super::staging::{StagedSegment, Stager};
use super::writer::Transaction;
use super::{Appended, Dataset, retention, unix_time};
use crate::base::option_names::{KEEP_LAST, TIME};
use crate::ingest::archive::{Manifest, Segment, Snapshot, TimeRange};
use crate::ingest::{Input, PendingAppend, ReadOrder};
use crate::runtime::Context;
use crate::{ErrorKind, Result, Source};

/// The segments that one commit will add.
pub(super) struct Append<'a> {
    dataset: &'a Dataset,
    context: &'a Context,
    snapshot: &'a Arc<Snapshot>,
    /// The snapshot's manifest, with the columns of the staged segments.
    pub expected: Manifest,
    pub staged: Vec<StagedSegment>,
    appended: Appended,
}

impl<'a> Append<'a> {
    pub fn new(dataset: &'a Dataset, context: &'a Context, snapshot: &'a Arc<Snapshot>) -> Self {
        let mut expected = snapshot.manifest.clone();
        dataset.set_time_column(&mut expected);
        Self { dataset, context, snapshot, expected, staged: Vec::new(), appended: Appended::default() }
    }

    /// Stages a file or a stream, unless the dataset has had it. Returns the number of its rows, or `None` for a repeat.
    pub fn stage(&mut self, arrival: PendingAppend) -> Result<Option<u64>> {
        if self.dataset.count_repeat(&self.expected, arrival.content_hash.as_deref(), &mut self.appended) {
            return Ok(None);
        }
        let stager = Stager { context: self.context, snapshot: self.snapshot };
        let Some(staged) = StagedSegment::write(stager, &self.expected, arrival, &self.dataset.unchecked)?
        else {
            return Ok(Some(0));
        };
        staged.add_columns_to(&mut self.expected)?;
        let rows = staged.stored.segment.rows;
        self.staged.push(staged);
        Ok(Some(rows))
    }

    /// Adds the staged segments and drops the expired ones. `edit` may make further changes in the same commit.
    pub fn commit(self, edit: impl FnOnce(&mut Manifest)) -> Result<Appended> {
        let mut times = self.unknown_times()?;
        let Self { dataset, context, snapshot, staged, mut appended, .. } = self;
        let mut transaction = Transaction::begin(context, snapshot)?;
        let manifest = &mut transaction.manifest;
        dataset.set_time_column(manifest);
        for segment in &mut manifest.segments {
            segment.times = times.remove(&(segment.number, segment.generation)).or(segment.times.take());
        }
        for mut staged in staged {
            // Another process may have appended the same file, or other kinds of column, since the snapshot.
            if dataset.count_repeat(manifest, staged.stored.segment.content.as_deref(), &mut appended) {
                continue;
            }
            dataset.check_year(manifest, &staged.stored.segment)?;
            staged.add_columns_to(manifest)?;
            manifest.count += 1;
            staged.stored.segment.number = manifest.count;
            staged.stored.segment.added = unix_time();
            let segment = staged.stored.rename(&snapshot.archive)?;
            appended.rows += segment.rows;
            appended.segments += 1;
            segment.contents().for_each(|content| _ = manifest.dropped.remove(content));
            manifest.segments.push(segment);
        }
        let mut too_old = 0;
        let first_new = manifest.count + 1 - appended.segments as u64;
        if let Some(retention) = dataset.retention {
            let expired = retention.expired(manifest, first_new, unix_time(), dataset.is_forced)?;
            let dropped = drop_segments(snapshot, manifest, |segment| expired.contains(&segment.number));
            appended.dropped_rows = dropped.iter().map(|segment| segment.rows).sum();
            too_old = dropped
                .iter()
                .filter(|it| it.number >= first_new && it.times.is_some())
                .map(|it| it.rows)
                .sum();
            manifest.retention = Some(retention.to_string());
            if dataset.is_forced || !dropped.is_empty() {
                manifest.proven_retention.clone_from(&manifest.retention);
            }
        }
        if manifest.segments.last().is_some_and(|newest| newest.number >= first_new) {
            manifest.last_arrival = manifest.version();
        }
        appended.total_rows = manifest.rows();
        edit(manifest);
        transaction.commit()?;
        if too_old > 0 {
            context.warn(&format!(
                "{too_old} of the new rows are older than `{KEEP_LAST}` keeps, and were dropped at once"
            ));
        }
        Ok(appended)
    }

    /// Reads the times of the live segments that retention needs and the manifest lacks, by number and generation.
    fn unknown_times(&self) -> Result<HashMap<(u64, u64), TimeRange>> {
        let mut times = HashMap::default();
        let Some(column) = self.expected.time_column.as_ref().filter(|_| self.dataset.retention.is_some())
        else {
            return Ok(times);
        };
        for (index, segment) in self.snapshot.manifest.segments.iter().enumerate() {
            if segment.times.as_ref().is_none_or(|times| times.column != *column) {
                let input = Input::open(
                    self.context,
                    Source::segments(self.snapshot, index..index + 1),
                    ReadOrder::Given,
                )?;
                // The new rows are not to blame for the old ones.
                let range = input.time_range(self.context, column).map_err(|error| match error.kind() {
                    ErrorKind::Data => error!(
                        Usage,
                        "`{TIME}` does not suit segment {}: {}",
                        segment.number,
                        error.message()
                    ),
                    _ => error,
                })?;
                times.insert((segment.number, segment.generation), range);
            }
        }
        Ok(times)
    }
}

impl Dataset {
    pub(super) fn check_year(&self, manifest: &Manifest, new: &Segment) -> Result<()> {
        let has_retention = self.retention.is_some() || manifest.retention.is_some();
        if has_retention && !self.is_forced {
            retention::check_year(manifest, new, unix_time())
        } else {
            Ok(())
        }
    }

    fn set_time_column(&self, manifest: &mut Manifest) {
        if let Some(name) = &self.time_column {
            manifest.time_column = Some(name.clone()).filter(|name| !name.is_empty());
        }
    }

    /// Whether the file with this `content` is to be left out. If so, it is counted in `appended`.
    fn count_repeat(&self, manifest: &Manifest, content: Option<&str>, appended: &mut Appended) -> bool {
        let Some(content) = content else { return false };
        let is_dropped = !self.takes_dropped_files && manifest.dropped.contains(content);
        let is_repeat = is_dropped || manifest.has_content(content);
        appended.repeated += usize::from(is_repeat);
        appended.dropped_before += usize::from(is_dropped);
        is_repeat
    }
}

/// Takes the segments that `is_dropped` selects out of the manifest, and returns them.
pub(super) fn drop_segments(
    snapshot: &Snapshot,
    manifest: &mut Manifest,
    is_dropped: impl Fn(&Segment) -> bool,
) -> Vec<Segment> {
    let dropped = Vec::from_iter(manifest.segments.extract_if(.., |segment| is_dropped(segment)));
    if dropped.is_empty() {
        return dropped;
    }
    manifest.edits += 1;
    manifest.dropped.extend(dropped.iter().flat_map(Segment::contents).cloned());

    // A column that no live segment has may come back with another kind.
    let mut unseen = manifest.kinds.clone();
    for segment in manifest.segments.iter().rev() {
        match crate::stages::sketch::stored::column_names(snapshot, segment) {
            Ok(names) => names.iter().for_each(|name| _ = unseen.remove(name)),
            // A segment whose summary is damaged may have any column.
            Err(_) => unseen.clear(),
        }
        if unseen.is_empty() {
            break;
        }
    }
    manifest.kinds.retain(|name, _| !unseen.contains_key(name));
    dropped
}
