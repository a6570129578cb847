//! Finding the lists that have more items than a model has features for.
//!
//! A model with the features `emb_0` to `emb_7` could score a list of 16 items by its first eight, but that list is
//! most likely a different embedding. So scoring refuses it, unless training also used only the start of the list.

use std::fmt;

use arrow_array::RecordBatch;
use foldhash::HashSet;

use super::stored_fields;
use crate::Result;
use crate::base::error::quoted;
use crate::ingest::columns::lists::ListLengths;

/// A list whose first items are features, and whose later items are not.
pub(crate) struct LongerList {
    pub name: String,
    /// The number of its items that are features.
    used_items: usize,
}

impl LongerList {
    /// Finds such lists from the flattened names of a source's parts.
    pub fn among<'n>(
        parts: impl Iterator<Item = String>,
        features: impl Iterator<Item = &'n str>,
    ) -> Vec<Self> {
        let mut parts = parts.peekable();
        // Most sources have no parts, and then the features need not be hashed.
        if parts.peek().is_none() {
            return Vec::new();
        }
        let features: HashSet<&str> = features.collect();
        parts.filter_map(|part| Self::from_first_unused_item(&part, &features)).collect()
    }

    /// Returns the list that `part` is an item of, if all the earlier items are features, and neither `part` nor the
    /// next item is.
    fn from_first_unused_item(part: &str, features: &HashSet<&str>) -> Option<Self> {
        if features.contains(part) {
            return None;
        }
        let (list, position) = part.rsplit_once('_')?;
        let position: usize = position.parse().ok()?;
        let is_feature = |index: usize| features.contains(&*format!("{list}_{index}"));
        let is_first_unused =
            position > 0 && (0..position).rev().all(is_feature) && !is_feature(position + 1);
        is_first_unused.then(|| Self { name: list.into(), used_items: position })
    }

    /// Finds such lists in a batch that a caller passed in directly.
    pub fn in_batch<'n>(batch: &RecordBatch, features: impl Iterator<Item = &'n str>) -> Result<Vec<Self>> {
        let mut lengths = ListLengths::default();
        let mut parts = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if field.data_type().is_nested() {
                lengths.observe(field, array)?;
                parts.extend(stored_fields(field, &lengths).iter().skip(1).map(|part| part.name().clone()));
            }
        }
        Ok(Self::among(parts.into_iter(), features))
    }

    /// Refuses any of `lists`, except those that were also only partly used in training.
    pub fn check(lists: &[Self], partly_used_in_training: &[String]) -> Result<()> {
        match lists.iter().find(|list| !partly_used_in_training.contains(&list.name)) {
            Some(list) => bail!(Data, "{list}"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for LongerList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the list {} is longer than the {} values that the model has of it; give the list that training saw",
            quoted(&self.name),
            self.used_items
        )
    }
}
