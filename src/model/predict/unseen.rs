//! Counts the categories that a model has met and that training never saw, so that a service can monitor them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Model;
use crate::ingest::Dictionary;

/// A counter for each column of an encoded batch, where the model lists all the categories of training.
#[derive(Debug)]
pub(super) struct UnseenCounts(Box<[Option<AtomicU64>]>);

impl UnseenCounts {
    pub fn new(model: &Model, used_features: &[usize]) -> Self {
        let is_listed =
            |feature: usize| !model.features[feature].categories().is_empty() && !model.is_pooled(feature);
        Self(used_features.iter().map(|&feature| is_listed(feature).then(AtomicU64::default)).collect())
    }

    /// Counts the unseen categories among some encoded `values` of a column, and returns whether there were any.
    #[inline]
    pub fn count(&self, column: usize, values: &[f32]) -> bool {
        let Some(Some(counter)) = self.0.get(column) else { return false };
        let count = values.iter().filter(|&&value| is_unseen(value)).count();
        // Threads share the counter, so it is written only when it changes.
        if count > 0 {
            counter.fetch_add(count as u64, Relaxed);
        }
        count > 0
    }

    /// Each column that is counted, with its count so far.
    pub fn totals(&self) -> impl Iterator<Item = (usize, u64)> {
        self.0
            .iter()
            .enumerate()
            .filter_map(|(column, counter)| Some((column, counter.as_ref()?.load(Relaxed))))
    }
}

/// Whether an encoded value is an unseen category. Only its bits tell it from a missing value.
#[inline]
pub(super) fn is_unseen(value: f32) -> bool {
    value.to_bits() == Dictionary::UNSEEN.to_bits()
}

impl Model {
    /// For each categorical feature that the trees use, how many of the rows that this model has scored had a category that
    /// training never saw. Those were scored as missing.
    ///
    /// The counts only rise, and cover every predictor and row scorer of the model and of its clones. A feature whose rare
    /// categories were pooled is not listed, since the model cannot tell those from new ones.
    pub fn unseen_categories(&self) -> Vec<(&str, u64)> {
        self.forest().unseen_categories()
    }
}
