//! Merges the workers' summaries. They merge exactly, so every worker ends with the summaries that one machine would
//! have.

use super::summary::Summary;
use super::{PendingColumn, Sketcher};
use crate::Result;
use crate::base::MIB;
use crate::base::buckets::Buckets;
use crate::base::locks::lock;

/// Columns are exchanged together until their summaries may take this much memory.
const EXCHANGE_BYTES: usize = 4 * MIB;

impl Sketcher<'_> {
    /// Replaces the summary of each column in `batch` by that of all the workers' rows.
    pub(super) fn allreduce(&self, mut batch: &[PendingColumn]) -> Result<()> {
        if self.context.communicator().is_alone() {
            return Ok(());
        }
        while !batch.is_empty() {
            let mut bytes = 0;
            let fitting = batch.iter().take_while(|pending| {
                bytes += self.column_bytes(pending.column);
                bytes <= EXCHANGE_BYTES
            });
            let (columns, rest) = batch.split_at(fitting.count().max(1));
            self.exchange(columns)?;
            batch = rest;
        }
        Ok(())
    }

    fn exchange(&self, columns: &[PendingColumn]) -> Result<()> {
        let communicator = self.context.communicator();
        let take =
            |pending: &PendingColumn| lock(&pending.summary).take().unwrap_or_else(|| self.empty_summary());
        let mut summaries: Vec<Summary> = columns.iter().map(take).collect();
        let mut present: Vec<i64> = summaries.iter().map(|summary| summary.present as i64).collect();
        communicator.allreduce(&mut present)?;
        Buckets::allreduce(
            communicator,
            summaries.iter_mut().map(|summary| summary.numbers.counted()).collect(),
        )?;
        for ((pending, mut summary), present) in columns.iter().zip(summaries).zip(present) {
            let spec = self.spec(pending.column);
            if let Some(dictionary) = spec.unordered_categories() {
                dictionary.allgather(self.context, &spec.name, &mut summary.category_rows)?;
            }
            summary.present = present as u64;
            *lock(&pending.summary) = Some(summary);
        }
        Ok(())
    }
}
