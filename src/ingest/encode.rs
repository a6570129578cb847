//! From Arrow arrays of any supported type to floats. Training and prediction both come this way.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, Float32Array, RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use twox_hash::XxHash3_64;

use super::text::{Cell, whole_number};
use super::{Dictionary, Kind, Loaded};
use crate::error::{internal, quoted};
use crate::{Error, Result};

/// How to read one column.
#[derive(Clone, Debug)]
pub(crate) struct ColumnSpec {
    pub name: String,
    /// Present if the column holds names; absent if it holds numbers.
    pub dictionary: Option<Arc<Dictionary>>,
    /// Present if the column has a role in which not every value will do.
    pub check: Option<Check>,
    /// Present if the column holds ids, of any number: which 24 bits of each one's hash to give.
    pub id_part: Option<usize>,
}

/// The parts that an id is read as. With 96 bits, no two of a billion ids are likely to share a hash.
pub(crate) const ID_PARTS: usize = 4;

/// What every value of a label or weight must satisfy, besides being present.
#[derive(Clone)]
pub(crate) struct Check {
    pub role: &'static str,
    pub may_be_infinite: bool,
    pub allows: Arc<dyn Fn(f32) -> bool + Send + Sync>,
    /// What is allowed, and what to do, in words.
    pub rule: String,
}

impl Check {
    /// For a label of names. One that its dictionary lacks is NaN, and so fails.
    pub fn class() -> Self {
        let rule = "training had no such class; correct or remove the row".into();
        Self { role: "label", may_be_infinite: false, allows: Arc::new(|_| true), rule }
    }

    pub fn weight() -> Self {
        let rule = "weights must be finite and not negative; correct the row".into();
        Self { role: "weight", may_be_infinite: false, allows: Arc::new(|weight| weight >= 0.0), rule }
    }

    pub fn base_margin() -> Self {
        let rule = "base margins must be finite; correct the row".into();
        Self { role: "base margin", may_be_infinite: false, allows: Arc::new(|_| true), rule }
    }
}

impl std::fmt::Debug for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.rule)
    }
}

/// Why an array could not be encoded.
enum Fault {
    Row(usize, String),
    Whole(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Whole(error)
    }
}

impl From<ArrowError> for Fault {
    fn from(cause: ArrowError) -> Self {
        Self::Whole(error!(Data, "{cause}"))
    }
}

impl ColumnSpec {
    /// How to read a column of group ids.
    pub fn of_groups(name: &str) -> impl Iterator<Item = Self> {
        let check =
            Check { role: "group", may_be_infinite: false, allows: Arc::new(|_| true), rule: String::new() };
        (0..ID_PARTS).map(move |part| Self {
            name: name.into(),
            dictionary: None,
            check: Some(check.clone()),
            id_part: Some(part),
        })
    }

    /// Encodes `array`, whose first row is row `offset` of `piece`.
    pub(super) fn encode(
        &self,
        piece: &Loaded<'_>,
        offset: usize,
        array: &ArrayRef,
        out: &mut [f32],
    ) -> Result<()> {
        let encoded = match &self.dictionary {
            _ if Kind::of(array.data_type()) == Kind::Unsupported => {
                let (name, kind) = (quoted(&self.name), array.data_type());
                Err(error!(
                    Data,
                    "column {name} is of type {kind}, which cannot be read; cast it to a number or text"
                )
                .into())
            }
            Some(dictionary) => {
                through_dictionary(array, out, &|array, out| self.names(dictionary, array, out))
            }
            None if self.id_part.is_some() => {
                through_dictionary(array, out, &|array, out| self.ids(array, out))
            }
            None => through_dictionary(array, out, &|array, out| self.numbers(array, out)),
        };
        encoded.and_then(|()| self.check(array, out)).map_err(|fault| match fault {
            Fault::Row(row, cause) => error!(Data, "{}: {cause}", piece.place(offset + row)),
            Fault::Whole(error) => error.at(piece.origin()),
        })
    }

    fn numbers(&self, array: &dyn Array, out: &mut [f32]) -> Result<(), Fault> {
        // Everything goes by way of `f64`, as text does, so that every format rounds alike.
        match array.data_type() {
            DataType::Float32 => copy::<Float32Type>(array, out, |x| x),
            DataType::Float64 => copy::<Float64Type>(array, out, |x| x as f32),
            DataType::Int32 => copy::<Int32Type>(array, out, |x| x as f32),
            DataType::Int64 => copy::<Int64Type>(array, out, |x| x as f64 as f32),
            text if text.is_string() => {
                let text = arrow_cast::cast(array, &DataType::Utf8)?;
                for (row, (cell, out)) in text.as_string::<i32>().iter().zip(out).enumerate() {
                    let cell = cell.unwrap_or_default();
                    *out = Cell::parse(cell.as_bytes()).number().ok_or_else(|| {
                        let (name, cell) = (quoted(&self.name), quoted(cell));
                        Fault::Row(
                            row,
                            format!(
                                "column {name} holds numbers, but here has {cell}; correct or empty the cell"
                            ),
                        )
                    })?;
                }
            }
            _ => return self.numbers(&arrow_cast::cast(array, &DataType::Float64)?, out),
        }
        Ok(())
    }

    fn names(&self, dictionary: &Dictionary, array: &dyn Array, out: &mut [f32]) -> Result<(), Fault> {
        let text = as_text(array)?;
        let text = text.as_string::<i32>();
        Ok(dictionary.encode(&self.name, |row| text.is_valid(row).then(|| text.value(row)), out)?)
    }

    fn ids(&self, array: &dyn Array, out: &mut [f32]) -> Result<(), Fault> {
        for (id, out) in as_text(array)?.as_string::<i32>().iter().zip(out) {
            let hash =
                |id: &str| XxHash3_64::oneshot_with_seed(self.id_part.unwrap_or(0) as u64, id.as_bytes());
            *out = id.filter(|id| !id.is_empty()).map_or(f32::NAN, |id| (hash(id) >> 40) as f32);
        }
        Ok(())
    }

    fn check(&self, array: &ArrayRef, values: &[f32]) -> Result<(), Fault> {
        let Some(Check { role, may_be_infinite, allows, rule }) = &self.check else { return Ok(()) };
        let fits = |value: f32| (value.is_finite() || (*may_be_infinite && !value.is_nan())) && allows(value);
        let Some(row) = values.iter().position(|&value| !fits(value)) else {
            return Ok(());
        };
        let (name, shown) = (quoted(&self.name), arrow_cast::display::array_value_to_string(array, row)?);
        let absent =
            self.dictionary.as_ref().map_or(values[row].is_nan(), |names| names.spelling(&shown).is_none());
        let cause = if shown.is_empty() || absent {
            format!("the {role} {name} is missing (null or NaN); remove the row or fill it in")
        } else {
            format!("the {role} {name} is {}, but {rule}", quoted(&shown))
        };
        Err(Fault::Row(row, cause))
    }
}

/// A whole number is written without a fraction, even if it is stored as a float.
fn as_text(array: &dyn Array) -> Result<ArrayRef, ArrowError> {
    if !array.data_type().is_floating() {
        let strict = arrow_cast::CastOptions { safe: false, ..Default::default() };
        return arrow_cast::cast_with_options(array, &DataType::Utf8, &strict);
    }
    let shortest = arrow_cast::cast(array, &DataType::Utf8)?;
    let names =
        shortest.as_string::<i32>().iter().map(|name| name.filter(|&name| name != "NaN").map(whole_number));
    Ok(Arc::new(names.collect::<arrow_array::StringArray>()))
}

type Encode<'a> = &'a dyn Fn(&dyn Array, &mut [f32]) -> Result<(), Fault>;

/// Encodes a dictionary array by encoding once each of its values that a row uses.
fn through_dictionary(array: &ArrayRef, out: &mut [f32], encode: Encode<'_>) -> Result<(), Fault> {
    let Some(dictionary) = array.as_any_dictionary_opt() else { return encode(array, out) };
    let values = dictionary.values();
    if values.is_empty() || values.len() > array.len() {
        return encode(&arrow_select::take::take(values, dictionary.keys(), None)?, out);
    }
    let keys = dictionary.normalized_keys();
    let present = || keys.iter().copied().enumerate().filter(|(row, _)| dictionary.keys().is_valid(*row));
    let mut unused = vec![true; values.len()];
    present().for_each(|(_, key)| unused[key] = false);
    let mut encoded = vec![f32::NAN; values.len()];
    encode(&arrow_select::nullif::nullif(values, &unused.into())?, &mut encoded).map_err(
        |fault| match fault {
            Fault::Row(bad, cause) => {
                Fault::Row(present().find(|(_, key)| *key == bad).map_or(0, |(row, _)| row), cause)
            }
            whole => whole,
        },
    )?;
    out.fill(f32::NAN);
    present().for_each(|(row, key)| out[row] = encoded[key]);
    Ok(())
}

fn copy<T: ArrowPrimitiveType>(array: &dyn Array, out: &mut [f32], convert: impl Fn(T::Native) -> f32) {
    out.iter_mut().zip(array.as_primitive::<T>().values()).for_each(|(out, &value)| *out = convert(value));
    if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(|row| out[row] = f32::NAN);
    }
}

/// Turns whole pieces into record batches of floats.
#[derive(Clone, Debug)]
pub(crate) struct Encoder {
    pub specs: Vec<ColumnSpec>,
    schema: SchemaRef,
}

impl Encoder {
    pub fn new(specs: Vec<ColumnSpec>) -> Self {
        let fields: Vec<_> =
            specs.iter().map(|spec| Field::new(&spec.name, DataType::Float32, false)).collect();
        Self { specs, schema: Arc::new(Schema::new(fields)) }
    }

    pub fn names(&self) -> Vec<&str> {
        self.specs.iter().map(|spec| spec.name.as_str()).collect()
    }

    pub fn encode(&self, piece: &Loaded<'_>) -> Result<RecordBatch> {
        let mut columns: Vec<ArrayRef> = Vec::with_capacity(self.specs.len());
        piece.encode(&self.specs.iter().collect::<Vec<_>>(), |_, values| {
            columns.push(Arc::new(Float32Array::from(values)));
            Ok(())
        })?;
        let options = RecordBatchOptions::new().with_row_count(Some(piece.rows()));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map_err(|cause| internal(&cause.to_string()))
    }

    /// The warning for names that the dictionaries did not know, if there were any.
    pub fn unseen_warning(&self) -> Option<String> {
        let mut unseen = self
            .specs
            .iter()
            .filter_map(|spec| Some((spec.name.as_str(), spec.dictionary.as_ref()?.unseen()?)));
        let (column, name) = unseen.next()?;
        let others =
            Some(crate::error::listed(unseen.map(|(column, _)| column))).filter(|list| !list.is_empty());
        Some(format!(
            "categories that training never saw are scored as missing, such as {} in column {}{}",
            quoted(name),
            quoted(column),
            others.map_or(String::new(), |list| format!(", and others in {list}"))
        ))
    }
}

/// A column of an encoded batch.
pub(crate) fn floats(batch: &RecordBatch, column: usize) -> &[f32] {
    batch.column(column).as_primitive::<Float32Type>().values()
}
