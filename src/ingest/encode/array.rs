//! Encoding one Arrow array as floats, and checking its values.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{ArrowError, DataType};
use twox_hash::XxHash3_64;

use super::{ColumnSpec, ID_PART_BITS, Transform};
use crate::base::check::ValueCheck;
use crate::base::clock::Clock;
use crate::base::error::{printable, quoted};
use crate::base::option_names::{NO_MARKERS, ORDERED};
use crate::ingest::columns::{repeats, values};
use crate::ingest::text::notation::{Cell, parse_float};
use crate::ingest::text::rows::to_nfc;
use crate::ingest::{Dictionary, Kind, LoadedMorsel, Notation};
use crate::{Error, Result};

/// Why an array could not be encoded. The message does not yet say where the array comes from.
enum EncodeError {
    /// One row is to blame. It is counted from the start of the array.
    Row {
        row: usize,
        cause: String,
    },
    Array(Error),
}

impl From<Error> for EncodeError {
    fn from(error: Error) -> Self {
        Self::Array(error)
    }
}

impl From<ArrowError> for EncodeError {
    fn from(cause: ArrowError) -> Self {
        Self::Array(error!(Data, "{cause}"))
    }
}

/// Encodes the arrays of one column of one morsel.
#[derive(Clone, Copy)]
pub(in crate::ingest) struct ArrayEncoder<'a> {
    pub spec: &'a ColumnSpec,
    /// How any strings in the arrays are written.
    pub notation: &'a Notation,
}

impl ArrayEncoder<'_> {
    /// Encodes `array` into `out`, which has the same length. The array starts at row `first_row` of `morsel`.
    pub fn encode(
        self,
        morsel: &LoadedMorsel<'_>,
        first_row: usize,
        array: &ArrayRef,
        out: &mut [f32],
    ) -> Result<()> {
        self.encode_and_check(morsel, first_row, array, out).map_err(|error| match error {
            EncodeError::Row { row, cause } => {
                morsel.bad_value(first_row + row, &self.spec.name, cause).of_row()
            }
            EncodeError::Array(error) => error.at(morsel.origin()).of_column(&self.spec.name),
        })
    }

    fn encode_and_check(
        self,
        morsel: &LoadedMorsel<'_>,
        first_row: usize,
        array: &ArrayRef,
        out: &mut [f32],
    ) -> Result<(), EncodeError> {
        let array = repeats::as_dictionary(array)?;
        self.encode_any(&array, out)?;
        if self.spec.is_ordered {
            let is_unlisted = |row: usize| out[row].to_bits() == Dictionary::UNSEEN.to_bits();
            if let Some(row) = self.spec.first_violation(morsel, first_row, out.len(), is_unlisted)? {
                let (name, cell) = (quoted(&self.spec.name), quoted(&array_value_to_string(&array, row)?));
                let cause = format!(
                    "column {name} has {cell}, which `{ORDERED}` does not list; add it in its place, or correct the row"
                );
                return Err(EncodeError::Row { row, cause });
            }
        }
        let Some(check) = &self.spec.check else { return Ok(()) };
        let is_allowed = |value: f32| {
            (value.is_finite() || (check.is_upper_bound && !value.is_nan())) && (check.allows)(value)
        };
        if let Some(row) =
            self.spec.first_violation(morsel, first_row, out.len(), |row| !is_allowed(out[row]))?
        {
            return Err(EncodeError::Row {
                row,
                cause: self.explain_violation(check, &array, row, out[row]),
            });
        }
        for value in out {
            *value = self.spec.transform.apply(*value);
        }
        Ok(())
    }

    /// Encodes an array that may be dictionary-encoded. Each value of an Arrow dictionary is then encoded only once.
    fn encode_any(self, array: &ArrayRef, out: &mut [f32]) -> Result<(), EncodeError> {
        let Some(dictionary) = array.as_any_dictionary_opt() else { return self.encode_plain(array, out) };
        let values = dictionary.values();
        if values.is_empty() {
            out.fill(f32::NAN);
            return Ok(());
        }
        if values.len() > array.len() {
            return self.encode_any(&repeats::without_unused_values(dictionary)?, out);
        }
        let keys = dictionary.normalized_keys();
        let valid_rows =
            || keys.iter().copied().enumerate().filter(|(row, _)| dictionary.keys().is_valid(*row));
        // A value that no row uses must not become a category or cause an error, so it is made null.
        let mut is_unused = vec![true; values.len()];
        for (_, key) in valid_rows() {
            is_unused[key] = false;
        }
        let used_values = arrow_select::nullif::nullif(values, &is_unused.into())?;
        let mut encoded = vec![f32::NAN; values.len()];
        self.encode_plain(&used_values, &mut encoded).map_err(|error| match error {
            EncodeError::Row { row: bad_key, cause } => {
                let first_use = valid_rows().find(|(_, key)| *key == bad_key);
                EncodeError::Row { row: first_use.map_or(0, |(row, _)| row), cause }
            }
            other => other,
        })?;
        out.fill(f32::NAN);
        for (row, key) in valid_rows() {
            out[row] = encoded[key];
        }
        Ok(())
    }

    fn encode_plain(self, array: &dyn Array, out: &mut [f32]) -> Result<(), EncodeError> {
        if array.logical_null_count() == array.len() {
            out.fill(f32::NAN);
            return Ok(());
        }
        if Kind::of(array.data_type()) == Kind::Unsupported {
            return Err(self.wrong_type(array, "cannot be read"));
        }
        match (&self.spec.dictionary, self.spec.id_part) {
            (Some(dictionary), _) => self.encode_categories(dictionary, array, out),
            (None, Some(part)) => self.encode_ids(part, array, out),
            (None, None) => {
                self.encode_numbers(array, out)?;
                if let Some(marker) = self.spec.missing {
                    for value in out.iter_mut().filter(|value| **value == marker) {
                        *value = f32::NAN;
                    }
                }
                Ok(())
            }
        }
    }

    fn encode_numbers(self, array: &dyn Array, out: &mut [f32]) -> Result<(), EncodeError> {
        let observer = self.spec.observer.as_ref();
        let wants_remainder = self.spec.transform == Transform::Remainder;
        let kind = Kind::of(array.data_type());
        let exact = if kind == Kind::Text {
            self.parse_numbers(array)?
        } else {
            self.check_quantity(array, kind)?;
            // The common numeric types go straight to 32 bits, unless the exact values are wanted.
            if observer.is_none() && !wants_remainder && values::try_to_f32(array, out) {
                return Ok(());
            }
            values::to_f64(array)?
        };
        for (out, &value) in out.iter_mut().zip(&exact) {
            *out = if wants_remainder { value - f64::from(value as f32) } else { value } as f32;
        }
        if let Some(observer) = observer {
            observer.observe(&exact, &|row| array_value_to_string(array, row).ok());
        }
        Ok(())
    }

    fn parse_numbers(self, array: &dyn Array) -> Result<Vec<f64>, EncodeError> {
        let text = arrow_cast::cast(array, &DataType::Utf8)?;
        let text = text.as_string::<i32>();
        let mut numbers = vec![f64::NAN; text.len()];
        // Plain numbers are parsed in a loop of their own, which is much faster than one that is ready for anything.
        if self.notation.takes_plain_numbers(self.spec.quantity) && self.spec.clock.is_none() {
            for (number, cell) in numbers.iter_mut().zip(text) {
                if let Some(cell) = cell {
                    *number = parse_float(cell.as_bytes()).unwrap_or(f64::NAN);
                }
            }
        }
        for (row, number) in numbers.iter_mut().enumerate() {
            if number.is_nan() && text.is_valid(row) {
                *number = self.spec.value(text.value(row), self.notation).map_err(|cause| {
                    EncodeError::Row { row, cause: format!("column {} {cause}", quoted(&self.spec.name)) }
                })?;
            }
        }
        Ok(numbers)
    }

    /// Refuses numbers in place of times, times in place of numbers, and times of the wrong sort.
    fn check_quantity(self, array: &dyn Array, kind: Kind) -> Result<(), EncodeError> {
        let is_time = kind == Kind::Time;
        // An array with no values is accepted, because a data frame makes floats of a column that is empty.
        if !self.spec.quantity.allows(is_time) && !values::to_f64(array)?.iter().all(|value| value.is_nan()) {
            let wanted = if is_time { Kind::Number } else { Kind::Time };
            return Err(self.wrong_type(
                array,
                &format!("cannot stand for the {} that are expected", wanted.in_words()),
            ));
        }
        if is_time && self.spec.clock.is_some_and(|clock| clock != Clock::of(array.data_type())) {
            return Err(self.wrong_type(array, "cannot stand for the times that are expected"));
        }
        Ok(())
    }

    fn encode_categories(
        self,
        dictionary: &Dictionary,
        array: &dyn Array,
        out: &mut [f32],
    ) -> Result<(), EncodeError> {
        let text = values::to_categories(array, dictionary.kind(), self.notation)?;
        let cell = values::string_accessor(&text);
        let is_marker = |cell: &str| self.spec.missing.is_some_and(|marker| spells_number(cell, marker));
        let category = |row| cell(row).filter(|cell| !is_marker(cell));
        Ok(dictionary.encode(
            &self.spec.name,
            category,
            repeats::RecentViews::new(&text),
            self.notation,
            out,
        )?)
    }

    /// Encodes one part of each id's hash. An id is hashed as text, so that it is the same in every format.
    fn encode_ids(self, part: usize, array: &dyn Array, out: &mut [f32]) -> Result<(), EncodeError> {
        let text = values::to_categories(array, Kind::Text, self.notation)?;
        let hash_part = |id: &str| {
            XxHash3_64::oneshot_with_seed(part as u64, to_nfc(id.into()).as_bytes())
                >> (u64::BITS - ID_PART_BITS)
        };
        for (id, out) in (0..text.len()).map(values::string_accessor(&text)).zip(out) {
            *out = id.filter(|id| !self.notation.is_missing(id)).map_or(f32::NAN, |id| hash_part(id) as f32);
        }
        Ok(())
    }

    fn wrong_type(self, array: &dyn Array, cause: &str) -> EncodeError {
        let name = quoted(&self.spec.name);
        let data_type = printable(&array.data_type().to_string());
        let wanted = self.spec.clock.map_or("a number or text", Clock::in_words);
        error!(Data, "column {name} is of type {data_type}, which {cause}; cast it to {wanted}").into()
    }

    /// Says why a row of `array`, which was encoded as `value`, fails `check`.
    fn explain_violation(self, check: &ValueCheck, array: &ArrayRef, row: usize, value: f32) -> String {
        let ValueCheck { role, rule, .. } = check;
        let name = quoted(&self.spec.name);
        let cell = array_value_to_string(array, row).unwrap_or_default();
        let is_missing_word = self.notation.is_missing(&cell);
        // An unknown class is also encoded as NaN, so for categories the cell itself must decide.
        let is_absent = match &self.spec.dictionary {
            Some(dictionary) => dictionary.canonical_spelling(&cell).is_none(),
            None => value.is_nan(),
        };
        if !is_missing_word && !is_absent {
            return format!("the {role} {name} is {}, but {rule}", quoted(&cell));
        }
        let could_be_category = self.spec.dictionary.is_some() || self.spec.id_part.is_some();
        let advice = if is_missing_word && !cell.is_empty() && could_be_category {
            format!(", or if {} is a name give `{NO_MARKERS}`", quoted(&cell))
        } else {
            String::new()
        };
        format!("the {role} {name} is missing (null or NaN); remove the row or fill it in{advice}")
    }
}

/// Whether `cell` is some spelling of `number`.
fn spells_number(cell: &str, number: f32) -> bool {
    matches!(Cell::parse(cell.as_bytes()), Cell::Number(parsed) if parsed as f32 == number)
}
