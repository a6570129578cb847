//! Which values of a column of text are the same segment, and in which order segments are listed.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Float64Array, StringArray};
use arrow_schema::DataType;
use foldhash::HashMap;

use crate::ingest::{Notation, Quantity, without_zero_fraction};

/// What is known of the values of one column.
pub(super) struct ValueOrder {
    /// The column's categories from lowest to highest, if it is an ordered feature of the model.
    pub categories: Vec<String>,
    pub notation: Notation,
    /// Whether the column comes from text files, in which numbers and times are text too.
    pub is_from_text: bool,
}

impl ValueOrder {
    fn value(&self, cell: &str) -> Option<f64> {
        self.notation.value(cell, Quantity::Any).ok()
    }

    /// If a text file's column has only numbers or times, makes `NA` and the like missing, and writes `1.0` as `1`.
    pub fn tidied(&self, column: ArrayRef) -> ArrayRef {
        let Some(cells) = column.as_string_opt::<i32>().filter(|_| self.is_from_text) else { return column };
        let values: Option<Vec<f64>> =
            cells.iter().map(|cell| cell.map_or(Some(f64::NAN), |cell| self.value(cell))).collect();
        let Some(values) = values.filter(|values| values.iter().any(|value| !value.is_nan())) else {
            return column;
        };
        let tidy =
            |(cell, value): (Option<_>, f64)| cell.filter(|_| !value.is_nan()).map(without_zero_fraction);
        Arc::new(StringArray::from_iter(cells.iter().zip(values).map(tidy)))
    }

    /// The columns that put the values of `column` in order. Text is first ordered by what it stands for: a category's
    /// rank, a number, a time, or the lower end of an interval such as `(0.5, 2.0]`.
    pub fn sort_columns(&self, column: &ArrayRef) -> Vec<ArrayRef> {
        let text = column.data_type().is_string().then(|| arrow_cast::cast(column, &DataType::Utf8View).ok());
        let Some(text) = text.flatten() else { return vec![column.clone()] };
        let ranks: HashMap<&str, u32> = self.categories.iter().map(String::as_str).zip(0..).collect();
        let meaning = |cell: &str| {
            if !ranks.is_empty() {
                return ranks.get(cell).map(|&rank| rank.into());
            }
            let lower_end = cell.strip_prefix(['(', '[']).and_then(|interval| interval.split_once(", "));
            self.value(lower_end.map_or(cell, |(lower, _)| lower)).filter(|value| !value.is_nan())
        };
        let meanings = Float64Array::from_iter(text.as_string_view().iter().map(|cell| meaning(cell?)));
        vec![Arc::new(meanings), column.clone()]
    }
}
