//! Counts the rows that lack a feature which every training row had.
//!
//! No tree has learnt where such rows belong, so the user gets a warning.

use std::collections::BTreeSet;
use std::sync::Mutex;

use arrow_array::RecordBatch;

use super::unseen::is_unseen;
use crate::Model;
use crate::base::error::quoted_list;
use crate::base::locks::lock;
use crate::ingest::float_column;

/// Counts unexpected missing values over the batches of one job. Any thread may add a batch.
pub(super) struct MissingCounter<'a> {
    model: &'a Model,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    rows: u64,
    rows_with_missing: u64,
    /// The indices of the features that had an unexpected missing value.
    features: BTreeSet<usize>,
}

impl<'a> MissingCounter<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self { model, counts: Mutex::default() }
    }

    /// Adds a batch whose first columns are the features that the trees use. The model counts its unseen categories.
    pub fn add(&self, encoded: &RecordBatch) {
        let forest = self.model.forest();
        for (column, _) in forest.unseen.totals() {
            forest.unseen.count(column, float_column(encoded, column));
        }
        self.add_columns(encoded.num_rows(), |column| float_column(encoded, column));
    }

    /// Adds so many `rows`, of which `values_of` gives each column.
    pub fn add_columns<'v>(&self, rows: usize, values_of: impl Fn(usize) -> &'v [f32]) {
        let forest = self.model.forest();
        // An unseen category is a NaN too, but has a warning of its own.
        let is_missing = |value: &f32| value.is_nan() & !is_unseen(*value);
        let mut row_has_missing = Vec::new();
        let mut features = Vec::new();
        for &column in &forest.complete_columns {
            let values = values_of(column);
            // Unlike `any`, a fold has no early exit, so the compiler vectorises it.
            if values.iter().fold(false, |any, value| any | is_missing(value)) {
                row_has_missing.resize(values.len(), false);
                for (has_missing, value) in row_has_missing.iter_mut().zip(values) {
                    *has_missing |= is_missing(value);
                }
                features.push(forest.used_features[column]);
            }
        }
        let mut counts = lock(&self.counts);
        counts.rows += rows as u64;
        counts.rows_with_missing += row_has_missing.into_iter().map(u64::from).sum::<u64>();
        counts.features.extend(features);
    }

    pub fn warning(&self) -> Option<String> {
        let Counts { rows, rows_with_missing, features } = &*lock(&self.counts);
        if *rows_with_missing == 0 {
            return None;
        }
        Some(format!(
            "{rows_with_missing} of {rows} rows had a missing value in {}, where training had none; each split sent them with most of its rows",
            quoted_list(features.iter().map(|&feature| &*self.model.features[feature].name))
        ))
    }
}
