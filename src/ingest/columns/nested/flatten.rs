//! Adding the parts of a record batch's structs and lists to it, as columns of their own.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, RecordBatch, RecordBatchOptions, StructArray, UInt64Array, new_null_array,
};
use arrow_schema::{ArrowError, Field, Schema};
use arrow_select::take::take;
use foldhash::HashSet;

use super::{Projection, has_parts, parts};
use crate::base::error::Position;
use crate::base::error::{as_shell_argument, quoted};
use crate::base::option_names::DROP;
use crate::ingest::columns::extension::{needs_conversion, plain_array, plain_field};
use crate::ingest::columns::lists::{ListLengths, ListRows};
use crate::ingest::columns::repeats::runs_as_dictionary;
use crate::ingest::source::BATCHES;
use crate::{Error, Result};

/// Flattens a batch that a caller passed in directly, so that it has the named columns. The lengths of its lists are
/// taken from the batch itself.
pub(crate) fn flatten<'n>(
    batch: &RecordBatch,
    column_names: impl Iterator<Item = &'n str>,
) -> Result<RecordBatch> {
    flatten_and_require(batch, column_names, std::iter::empty())
}

/// Like [`flatten`], but the lists must also be long enough for the columns in `also_required`, which are not added.
pub(crate) fn flatten_and_require<'n>(
    batch: &RecordBatch,
    column_names: impl Iterator<Item = &'n str>,
    also_required: impl Iterator<Item = &'n str>,
) -> Result<RecordBatch> {
    if is_flat(batch) {
        return Ok(batch.clone());
    }
    let column_names: Vec<&str> = column_names.collect();
    let lengths = list_lengths_in(batch, column_names.iter().copied().chain(also_required))?;
    Flattener { lengths: &lengths, origin: &|| BATCHES.into(), rows_before: 0 }.flatten(batch, &column_names)
}

/// Whether a batch has nothing to flatten or convert.
fn is_flat(batch: &RecordBatch) -> bool {
    let mut fields = batch.schema_ref().fields().iter();
    fields.all(|field| !field.data_type().is_nested() && !needs_conversion(field))
}

/// The lengths of those lists in `batch` that should hold the `required` columns.
fn list_lengths_in<'n>(batch: &RecordBatch, required: impl Iterator<Item = &'n str>) -> Result<ListLengths> {
    let fields = batch.schema_ref().fields();
    let top_level: HashSet<&str> = fields.iter().map(|field| field.name().as_str()).collect();
    let required_parts: Vec<&str> = required.filter(|name| !top_level.contains(name)).collect();
    let projection = Projection::new(&required_parts);
    let mut lengths = ListLengths::default();
    for (field, array) in fields.iter().zip(batch.columns()) {
        if projection.looks_inside(field) {
            lengths.observe(field, array)?;
        }
    }
    lengths.require_parts(fields.iter().map(AsRef::as_ref), required_parts);
    Ok(lengths)
}

/// Flattens the batches of a source whose lists' lengths are known.
pub(in crate::ingest) struct Flattener<'a> {
    pub lengths: &'a ListLengths,
    /// Gives the name by which messages call the batch's source.
    pub origin: &'a dyn Fn() -> String,
    /// The number of rows before the batch in its source, by which messages number its rows.
    pub rows_before: u64,
}

impl Flattener<'_> {
    /// Appends the named parts to the batch's own columns, and converts the extension types of all named columns.
    pub fn flatten(&self, batch: &RecordBatch, column_names: &[&str]) -> Result<RecordBatch> {
        if is_flat(batch) {
            return Ok(batch.clone());
        }
        let projection = Projection::new(column_names);
        let mut columns = Vec::new();
        let mut added_parts = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if projection.needs(field) {
                columns.push(self.flatten_column(field, array, &projection, &mut added_parts)?);
            } else {
                columns.push((Field::clone(field), array.clone()));
            }
        }
        let (fields, arrays): (Vec<_>, _) = columns.into_iter().chain(added_parts).unzip();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
            .map_err(flattening_error)
    }

    /// Returns a column in its plain type, and appends its projected parts at every depth to `added_parts`.
    fn flatten_column(
        &self,
        field: &Field,
        array: &ArrayRef,
        projection: &Projection,
        added_parts: &mut Vec<(Field, ArrayRef)>,
    ) -> Result<(Field, ArrayRef)> {
        let array = plain_array(field, array).map_err(|error| error.at((self.origin)()))?;
        if projection.looks_inside(field) && has_parts(field, self.lengths) {
            let nested = NestedArray::new(&array)?;
            if let NestedArray::Lists { rows, .. } = &nested {
                self.check_lengths(field, rows)?;
            }
            for (position, part) in parts(field, self.lengths).enumerate() {
                if projection.needs(&part) {
                    let column =
                        self.flatten_column(&part, &nested.part(position)?, projection, added_parts)?;
                    added_parts.push(column);
                }
            }
        }
        Ok((plain_field(field).with_data_type(array.data_type().clone()), array))
    }

    /// Refuses a row whose list does not have the column's length.
    fn check_lengths(&self, field: &Field, rows: &ListRows<'_>) -> Result<()> {
        if let Some(expected) = self.lengths.get(field.name())
            && let Some((row, length)) = rows.lengths().find(|&(_, length)| length != expected)
        {
            return Err(error!(
                Data,
                "the list {} has {length} value(s), where {expected} are expected; \
                 give every list one length, or train with `{}`",
                quoted(field.name()),
                DROP.with(as_shell_argument([field.name().as_str()].into_iter()))
            )
            .at_record((self.origin)(), Position::Row(self.rows_before + row as u64))
            .of_column(field.name())
            .of_row());
        }
        Ok(())
    }
}

/// An array of structs or of lists, from which parts can be taken.
pub(in crate::ingest::columns) enum NestedArray<'a> {
    Structs(&'a StructArray),
    Lists {
        rows: ListRows<'a>,
        /// The lists' items, with any run-end encoding turned into a dictionary, which is cheap to take from.
        items: ArrayRef,
    },
}

impl<'a> NestedArray<'a> {
    pub fn new(array: &'a ArrayRef) -> Result<Self> {
        let Some(rows) = ListRows::of(array) else { return Ok(Self::Structs(array.as_struct())) };
        let items = runs_as_dictionary(rows.items).map_err(flattening_error)?;
        Ok(Self::Lists { rows, items })
    }

    /// The part at `position`, which every list must have. The part is null wherever its struct or list is.
    pub fn part(&self, position: usize) -> Result<ArrayRef> {
        let part = match self {
            Self::Structs(structs) => {
                let values = runs_as_dictionary(structs.column(position)).map_err(flattening_error)?;
                // Taking each row by a null index where the struct is null passes those nulls down to any type.
                let indices = UInt64Array::new((0..structs.len() as u64).collect(), structs.nulls().cloned());
                take(&values, &indices, None)
            }
            Self::Lists { rows, items } if items.is_empty() => {
                Ok(new_null_array(items.data_type(), rows.spans.len()))
            }
            Self::Lists { rows, items } => {
                let indices =
                    rows.spans.iter().map(|span| span.map_or(0, |span| (span.start + position) as u64));
                take(items, &UInt64Array::new(indices.collect(), rows.nulls.cloned()), None)
            }
        };
        part.map_err(flattening_error)
    }
}

fn flattening_error(cause: ArrowError) -> Error {
    error!(Data, "a struct or list cannot be flattened: {cause}; cast it to plain columns")
}
