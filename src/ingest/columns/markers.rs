//! Applying the user's missing markers, such as `-999`, to typed columns and to sparse rows.
//!
//! CSV and JSON Lines do not come here, because their parsers apply the markers to the cells.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_schema::{ArrowError, DataType};

use super::{repeats, values};
use crate::Result;
use crate::base::error::quoted;
use crate::base::option_names::MISSING;
use crate::ingest::formats::libsvm::{Entry, feature_name};
use crate::ingest::{Kind, TextOptions};

/// The values that the user has said mean missing.
#[derive(Clone)]
pub(in crate::ingest) struct MissingMarkers {
    options: Arc<TextOptions>,
    /// The markers that are numbers.
    numbers: Vec<f64>,
}

impl MissingMarkers {
    /// Returns `None` if the user gave no markers.
    pub fn of(options: &Arc<TextOptions>) -> Option<Self> {
        let markers =
            options.missing.as_ref().filter(|markers| markers.iter().any(|marker| !marker.is_empty()))?;
        let numbers =
            markers.iter().filter_map(|marker| TextOptions::marker_number(marker.as_bytes())).collect();
        Some(Self { options: options.clone(), numbers })
    }

    /// Whether a 32-bit value is a marker. The markers are rounded in the same way, so that `0.1` still matches.
    fn includes_f32(&self, value: f32) -> bool {
        self.numbers.iter().any(|&marker| marker as f32 == value)
    }

    pub fn numbers(&self) -> &[f64] {
        &self.numbers
    }

    pub fn includes_text(&self, cell: &str) -> bool {
        !cell.is_empty() && self.options.is_blank(cell.as_bytes())
    }

    /// Removes the entries of sparse rows whose values are markers.
    pub fn remove_from(&self, entries: &mut Vec<Entry>) -> Result<()> {
        if let Some(entry) = entries.iter().find(|entry| self.includes_f32(entry.value)) {
            self.check_markers_allowed(&feature_name(entry.column as usize))?;
            entries.retain(|entry| !self.includes_f32(entry.value));
        }
        Ok(())
    }

    /// Fails if markers are not allowed in typed columns. Call this once a marker has been found in column `name`.
    fn check_markers_allowed(&self, name: &str) -> Result<()> {
        if self.options.refuses_markers {
            bail!(
                Data,
                "column {} has a value that `{MISSING}` names, but a dataset keeps typed columns as they are; \
                 make those values null, or give `{MISSING}` to training instead",
                quoted(name)
            );
        }
        Ok(())
    }

    /// Replaces each marker among a column's numbers or strings with null.
    pub fn replace_with_nulls(&self, name: &str, array: &ArrayRef) -> Result<ArrayRef> {
        let nulled =
            self.with_nulls(array).map_err(|cause| error!(Data, "column {}: {cause}", quoted(name)))?;
        if nulled.logical_null_count() > array.logical_null_count() {
            self.check_markers_allowed(name)?;
        }
        Ok(nulled)
    }

    fn with_nulls(&self, array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let array = repeats::as_dictionary(array)?;
        match array.as_any_dictionary_opt() {
            Some(dictionary) => Ok(dictionary.with_values(self.values_with_nulls(dictionary.values())?)),
            None => self.values_with_nulls(&array),
        }
    }

    fn values_with_nulls(&self, array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let is_marker: Vec<bool> = match Kind::of(array.data_type()) {
            Kind::Number if *array.data_type() == DataType::Float32 => {
                values::to_f64(array)?.into_iter().map(|value| self.includes_f32(value as f32)).collect()
            }
            Kind::Number => {
                values::to_f64(array)?.iter().map(|&value| self.numbers.contains(&value)).collect()
            }
            Kind::Text => {
                let strings = arrow_cast::cast(array, &DataType::Utf8View)?;
                strings
                    .as_string_view()
                    .iter()
                    .map(|cell| cell.is_some_and(|cell| self.includes_text(cell)))
                    .collect()
            }
            _ => return Ok(array.clone()),
        };
        arrow_select::nullif::nullif(array, &BooleanArray::from(is_marker))
    }
}
