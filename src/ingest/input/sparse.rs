//! The features of sparse rows, from LibSVM files or a sparse matrix.
//!
//! No header lists these features, and every index is a column of every file. The schema lists only the indices that
//! have a value or that the job asks for, because there may be millions of others.

use std::sync::Arc;

use super::memory::{Reserver, advise_budget_for_columns};
use super::morsels::sparse_morsel_data;
use super::parts::PartList;
use super::sample::sampling_context;
use crate::Result;
use crate::ingest::Morsel;
use crate::ingest::formats::libsvm::{GROUP, SparseRows, WEIGHT, feature_index};
use crate::ingest::morsel::{Conversions, MorselData};
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};

/// The values that have been counted at one index.
#[derive(Clone, Copy)]
struct IndexStats {
    count: u64,
    /// The bounds are NaN while the count is zero.
    min: f32,
    max: f32,
}

/// Whether an input is sparse, and what is known about each feature index in its rows, such as the 7 of LibSVM's `7:0.5`.
/// A dense input has no indices.
#[derive(Default)]
pub(crate) struct SparseIndices {
    is_sparse: bool,
    /// One entry for each index up to the largest that is known.
    stats: Vec<IndexStats>,
}

impl SparseIndices {
    pub(super) fn is_sparse(&self) -> bool {
        self.is_sparse
    }

    /// The first file decides whether an input is sparse. A worker without files learns it from the others.
    pub(super) fn set_sparse(&mut self, is_sparse: bool) {
        self.is_sparse = is_sparse;
    }

    /// One more than the largest index that is known.
    pub fn index_count(&self) -> usize {
        self.stats.len()
    }

    /// Whether `name` is a column because it names an index of sparse rows, whether or not the schema lists it.
    pub fn has_index(&self, name: &str) -> bool {
        self.is_sparse && feature_index(name).is_some()
    }

    /// The number of rows that have a value in the column `name`, or `None` unless it is a sparse feature.
    pub fn value_count(&self, name: &str) -> Option<u64> {
        let index = feature_index(name).filter(|_| self.is_sparse)?;
        Some(self.stats.get(index).map_or(0, |stats| stats.count))
    }

    /// The smallest and the largest value of a sparse feature, if it has any.
    pub fn value_range(&self, name: &str) -> Option<[f32; 2]> {
        let stats = self.stats.get(feature_index(name)?)?;
        (stats.count > 0).then_some([stats.min, stats.max])
    }

    /// The indices that have a value. The last index is included regardless, so that there is a feature even if every
    /// value is NaN.
    pub(super) fn used_indices(&self) -> Vec<usize> {
        let is_used = |&index: &usize| self.stats[index].count > 0 || index + 1 == self.index_count();
        (0..self.index_count()).filter(is_used).collect()
    }

    /// Raises the number of indices to `index_count`, if it is lower.
    pub(super) fn extend(&mut self, reserver: &mut Reserver<'_>, index_count: usize) -> Result<()> {
        if index_count > self.index_count() {
            // A growing vector may have twice the capacity that it uses.
            let added = index_count - self.index_count();
            reserver.keep("the list of columns", 2 * added * size_of::<IndexStats>())?;
            self.stats.resize(index_count, IndexStats { count: 0, min: f32::NAN, max: f32::NAN });
        }
        Ok(())
    }

    /// Turns the counts into estimates for one of so many equal shares.
    pub(super) fn divide_counts(&mut self, shares: u64) {
        for stats in &mut self.stats {
            stats.count = stats.count.div_ceil(shares);
        }
    }

    /// Reads all the rows and counts the values at each index. Returns the number of rows.
    pub(super) fn count_values(
        &mut self,
        reserver: &mut Reserver<'_>,
        footprint: Footprint,
        parts: &PartList,
        conversions: &Arc<Conversions>,
    ) -> Result<u64> {
        let context = reserver.context;
        let morsels: Vec<_> =
            parts.iter().map(|part| sparse_morsel_data(part, &context.store, usize::MAX)).collect();
        let pipeline = Pipeline::new(context, "scanning", footprint).map_err(|error| {
            advise_budget_for_columns(error, estimate_columns(context, parts, conversions).unwrap_or(0))
        })?;
        let mut row_count = 0;
        let count = |rows: SparseRows| {
            row_count += rows.lines.len() as u64;
            self.extend(reserver, rows.feature_count)?;
            for entry in &rows.entries {
                let stats = &mut self.stats[entry.column as usize];
                stats.count += 1;
                stats.min = stats.min.min(entry.value);
                stats.max = stats.max.max(entry.value);
            }
            Ok(())
        };
        pipeline.run(morsels.into_iter().flatten(), |data| parse(data, conversions), count)?;
        Ok(row_count)
    }

    /// What to tell a user who asked sparse rows for the column `name`, which they do not have.
    pub(super) fn advice_for(&self, name: &str) -> String {
        match name {
            WEIGHT => "start each line with `label:weight`".into(),
            GROUP => "put `qid:ID` after each label".into(),
            _ => format!(
                "LibSVM has `label`, `weight`, `qid` and its indices, here up to `f{}`; use one of those",
                self.index_count().saturating_sub(1)
            ),
        }
    }
}

fn parse(data: MorselData, conversions: &Arc<Conversions>) -> Result<SparseRows> {
    Morsel::new(data, conversions).sparse_rows()
}

/// Estimates from the first morsel how many columns a job will have, for the advice in an out-of-memory error. The
/// estimate errs on the high side.
fn estimate_columns(job: &Context, parts: &PartList, conversions: &Arc<Conversions>) -> Option<usize> {
    /// The whole input is assumed to use at most this many indices for each entry of its first morsel.
    const MAX_INDICES_PER_ENTRY: usize = 8;
    /// About this many indices without values take the memory of one that is trained on.
    const UNUSED_INDICES_PER_COLUMN: usize = 100;
    let context = sampling_context(job).ok()?;
    let data = sparse_morsel_data(parts.iter().next()?, &context.store, usize::MAX).next()?.ok()?;
    let rows = parse(data, conversions).ok()?;
    let used = rows.feature_count.min(MAX_INDICES_PER_ENTRY * rows.entries.len());
    Some(used + rows.feature_count / UNUSED_INDICES_PER_COLUMN)
}
