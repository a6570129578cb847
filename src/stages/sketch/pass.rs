//! Fills the summaries of a batch of columns, from a dataset's stored summaries or by a pass over the rows.

use super::summary::{Summary, weight_scale};
use super::{PendingColumn, Sketcher, memory, stored};
use crate::Result;
use crate::base::locks::lock;
use crate::runtime::pipeline::Pipeline;

impl Sketcher<'_> {
    /// Gives the numeric columns on their first pass the summaries that the dataset has stored, if there is one.
    ///
    /// A damaged file of summaries costs only time, so it gets a warning and the rows are read instead.
    pub(super) fn load_stored_summaries(&self, batch: &[PendingColumn], batch_bytes: usize) -> Result<()> {
        let context = self.context;
        let Some(snapshot) = self.dataset else { return Ok(()) };
        if memory::bucket_capacity(self.binning) != memory::DEFAULT_BUCKET_CAPACITY {
            return Ok(());
        }
        let footprint = memory::pass_footprint(self.binning, 0, batch_bytes);
        let _memory = context.store.reserve("sketching", footprint.min_bytes())?;
        let may_be_stored = |pending: &&PendingColumn| {
            pending.coarse.is_empty() && self.spec(pending.column).dictionary.is_none()
        };
        let wanted: Vec<&PendingColumn> = batch.iter().filter(may_be_stored).collect();
        let columns: Vec<_> = wanted
            .iter()
            .map(|pending| stored::Column { name: &self.spec(pending.column).name, is_categorical: false })
            .collect();
        match stored::merged(context, snapshot, &snapshot.manifest.segments, &columns) {
            Ok(summaries) => {
                for (pending, summary) in wanted.into_iter().zip(summaries) {
                    *lock(&pending.summary) = summary;
                }
            }
            Err(error) => {
                context.check_cancelled()?;
                context.warn(&format!("{}; the rows are sketched again", error.message()));
            }
        }
        Ok(())
    }

    /// Reads the rows of those columns of the batch that have no summary yet.
    pub(super) fn summarize_rows(&self, batch: &[PendingColumn], batch_bytes: usize) -> Result<()> {
        let unread: Vec<_> = batch.iter().filter(|pending| lock(&pending.summary).is_none()).collect();
        if unread.is_empty() {
            return Ok(());
        }
        // Consecutive tasks take different columns, so two threads seldom want the same summary.
        let column_sets: Vec<_> = unread.chunks(unread.len().div_ceil(2 * self.context.threads())).collect();
        let tasks = (0..self.view.segment_count() * column_sets.len())
            .map(|task| Ok((task / column_sets.len(), column_sets[task % column_sets.len()])));
        let summarize = |(segment, columns)| self.summarize_segment(segment, columns);
        let footprint = memory::pass_footprint(self.binning, self.view.table.sizes.scan_bytes, batch_bytes);
        Pipeline::new(self.context, "sketching", footprint)?.run(tasks, summarize, Ok)
    }

    fn summarize_segment(&self, segment: usize, columns: &[&PendingColumn]) -> Result<()> {
        let positions: Vec<usize> = columns.iter().map(|pending| pending.column).collect();
        let weight_scale = weight_scale(self.rows, self.max_weight);
        self.view.scan_present(self.context, segment, &positions, |rows| {
            let pending = columns[rows.column];
            // If another thread has taken the summary, this one starts a second and does not wait.
            let mut summary = lock(&pending.summary).take().unwrap_or_else(|| self.empty_summary());
            if self.spec(pending.column).unordered_categories().is_some() {
                summary.add_categories(rows.values);
            } else {
                summary.add_numbers(&rows, weight_scale, &pending.coarse);
            }
            pending.put_back(summary);
            Ok(())
        })
    }
}

impl PendingColumn {
    /// Stores `summary`. Any summary that another thread has stored meanwhile is merged into it, outside the lock.
    fn put_back(&self, mut summary: Summary) {
        loop {
            let mut stored = lock(&self.summary);
            let Some(other) = stored.take() else {
                *stored = Some(summary);
                return;
            };
            drop(stored);
            summary.merge(&other);
        }
    }
}
