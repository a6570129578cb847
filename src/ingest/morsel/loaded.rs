//! Reading the columns of a morsel by name, as they are stored or as encoded floats.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, NullArray, RecordBatch, StringArray, UInt32Array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::Schema;
use arrow_select::filter::{FilterBuilder, FilterPredicate};
use foldhash::HashMap;

use super::{Conversions, origin_name};
use crate::base::error::{Position, internal, quoted, suggestion};
use crate::ingest::columns::markers::MissingMarkers;
use crate::ingest::columns::repeats;
use crate::ingest::encode::ArrayEncoder;
use crate::ingest::files::data_file::DataFile;
use crate::ingest::formats::parquet::ParquetReader;
use crate::ingest::input::CELL_COUNTS_KEY;
use crate::ingest::text::chunks::TextChunk;
use crate::ingest::text::rows::other_forms;
use crate::ingest::{ColumnSpec, Notation};
use crate::{Error, ErrorKind, Result};

/// A folder's value is repeated in an array of this many rows, which is then given as often as needed.
const CONSTANT_ARRAY_ROWS: usize = 1024;

/// A morsel whose columns can be read. One column may come as several arrays, each for some consecutive rows.
pub(crate) struct LoadedMorsel<'a> {
    pub(super) columns: Columns<'a>,
    pub(super) file: Option<&'a DataFile>,
    pub(super) numbering: Numbering,
    pub(super) conversions: Option<&'a Conversions>,
    /// Which of the stored rows belong to the morsel, unless all do.
    pub(super) chosen: Option<BooleanBuffer>,
}

pub(super) enum Columns<'a> {
    /// The columns are decoded when they are asked for.
    Parquet(ParquetReader<'a>),
    Batch(RecordBatch),
}

/// How a message says where a row is.
pub(super) enum Numbering {
    /// The rows are consecutive, and follow so many earlier ones.
    RowsAfter(u64),
    /// Each row has the given number, counted from 1.
    Rows(Vec<u64>),
    /// Each row is on the given line of a text file.
    Lines(Vec<u64>),
}

/// Where the values of a named column are.
#[derive(Clone, Copy)]
enum ColumnLocation<'a> {
    /// The column is stored, at this index in the morsel's schema.
    Stored(usize),
    /// Every row has the value of a `key=value` folder, or is null because only other files have the column.
    Constant(Option<&'a str>),
    /// Every row has this one value, which the file's table gives.
    Scalar(&'a ArrayRef),
}

impl ColumnLocation<'_> {
    fn stored_index(&self) -> Option<usize> {
        match *self {
            Self::Stored(index) => Some(index),
            Self::Constant(_) | Self::Scalar(_) => None,
        }
    }
}

impl<'a> LoadedMorsel<'a> {
    /// Wraps a record batch that a caller holds.
    pub fn from_batch(batch: &RecordBatch) -> Self {
        Self {
            columns: Columns::Batch(batch.clone()),
            file: None,
            numbering: Numbering::RowsAfter(0),
            conversions: None,
            chosen: None,
        }
    }

    /// Makes a caller's batch be read with these `conversions`.
    pub fn converted_by(self, conversions: &'a Conversions) -> Self {
        Self { conversions: Some(conversions), ..self }
    }

    /// Wraps the rows that were parsed from these `lines` of a chunk.
    pub(in crate::ingest) fn of_text(batch: RecordBatch, chunk: &'a TextChunk, lines: Vec<u64>) -> Self {
        Self {
            columns: Columns::Batch(batch),
            file: Some(chunk.file()),
            numbering: Numbering::Lines(lines),
            conversions: None,
            chosen: None,
        }
    }

    /// Makes [`Self::arrays`] give a column as a single array wherever that takes no more memory.
    #[cfg(feature = "datafusion")]
    pub(in crate::ingest) fn with_whole_columns(mut self) -> Self {
        if let Columns::Parquet(reader) = &mut self.columns {
            reader.prefers_one_batch = true;
        }
        self
    }

    pub(super) fn with_rows(self, chosen: Option<BooleanBuffer>) -> Self {
        Self { chosen, ..self }
    }

    pub fn rows(&self) -> usize {
        match &self.columns {
            _ if let Some(chosen) = &self.chosen => chosen.count_set_bits(),
            Columns::Parquet(reader) => reader.rows(),
            Columns::Batch(batch) => batch.num_rows(),
        }
    }

    /// What messages call the morsel's file or stream.
    pub fn origin(&self) -> String {
        origin_name(self.file)
    }

    /// The error for a value in one of the morsel's rows. `cause` says what is wrong with it, and names its `column`.
    pub(in crate::ingest) fn bad_value(&self, row: usize, column: &str, cause: String) -> Error {
        let row = self.chosen.as_ref().and_then(|chosen| chosen.set_indices().nth(row)).unwrap_or(row);
        let position = match &self.numbering {
            Numbering::Rows(numbers) => Position::Row(numbers[row] - 1),
            Numbering::RowsAfter(before) => Position::Row(before + row as u64),
            Numbering::Lines(lines) => Position::Line(lines[row]),
        };
        Error::new(ErrorKind::Data, cause).of_column(column).at_record(self.origin(), position)
    }

    /// How the strings of a column are written.
    pub(in crate::ingest) fn notation_of(&self, name: &str) -> Result<Notation> {
        Ok(self.notation_at(name, self.locate([name])?[0]))
    }

    fn notation_at(&self, name: &str, location: ColumnLocation<'_>) -> Notation {
        let Some(conversions) = self.conversions else { return Notation::PLAIN };
        let notation = conversions.notation(name, self.file);
        let ColumnLocation::Stored(index) = location else { return notation.with_decimal_point() };
        // Of a dataset's segments, only those that were made from text can have words that mean missing.
        let is_typed_segment = self.file.is_some_and(DataFile::is_segment)
            && !self.schema().field(index).metadata().contains_key(CELL_COUNTS_KEY);
        if is_typed_segment { Notation { na_words_are_missing: None, ..notation } } else { notation }
    }

    /// The values to turn into nulls. Text has none, because its parser has already applied them.
    fn markers(&self) -> Option<&MissingMarkers> {
        self.conversions?.markers.as_ref().filter(|_| matches!(self.numbering, Numbering::RowsAfter(_)))
    }

    /// Encodes the columns in order, and gives `each` a position in `specs` with that column's values. Only a few
    /// columns are in memory at a time.
    pub fn encode(
        &self,
        specs: &[&ColumnSpec],
        mut each: impl FnMut(usize, Vec<f32>) -> Result<()>,
    ) -> Result<()> {
        let locations = self.locate(specs.iter().map(|spec| spec.name.as_str()))?;
        let group_size = match &self.columns {
            Columns::Parquet(reader) => reader.columns_at_once(&stored_indices(&locations)),
            Columns::Batch(_) => 1,
        };
        // The values of a label's lower bound are kept until the next column, its upper bound, has been checked.
        let mut lower_bounds: Option<Vec<f32>> = None;
        for (group, locations) in locations.chunks(group_size).enumerate() {
            let first = group * group_size;
            let mut columns: Vec<_> = locations.iter().map(|_| vec![0.0; self.rows()]).collect();
            self.visit(locations, |position, first_row, array| {
                let spec = specs[first + position];
                let encoder =
                    ArrayEncoder { spec, notation: &self.notation_at(&spec.name, locations[position]) };
                encoder.encode(self, first_row, array, &mut columns[position][first_row..][..array.len()])
            })?;
            for (position, values) in (first..).zip(columns) {
                if let Some(lower) = lower_bounds.take() {
                    specs[position].check_bounds(self, &specs[position - 1].name, &lower, &values)?;
                }
                if specs.get(position + 1).is_some_and(|next| next.is_upper_bound()) {
                    lower_bounds = Some(values.clone());
                }
                each(position, values)?;
            }
        }
        Ok(())
    }

    /// Encodes a single column.
    pub(in crate::ingest) fn encode_column(&self, spec: &ColumnSpec) -> Result<Vec<f32>> {
        let mut column = Vec::new();
        self.encode(&[spec], |_, values| {
            column = values;
            Ok(())
        })?;
        Ok(column)
    }

    /// The number of nulls in a column of any type.
    pub fn null_count(&self, name: &str) -> Result<u64> {
        let mut count = 0;
        self.visit(&self.locate([name])?, |_, _, array| {
            count += array.logical_null_count() as u64;
            Ok(())
        })?;
        Ok(count)
    }

    /// A column with the type that the file stores. `check_size` is given the size that each array would have with its
    /// dictionary expanded, and may refuse the array.
    pub fn raw_column(
        &self,
        name: &str,
        mut check_size: impl FnMut(usize) -> Result<()>,
    ) -> Result<Vec<ArrayRef>> {
        self.arrays(name, |array| check_size(repeats::expanded_bytes(array)))
    }

    /// Like [`Self::raw_column`], but `check` is given each array itself.
    pub(in crate::ingest) fn arrays(
        &self,
        name: &str,
        mut check: impl FnMut(&ArrayRef) -> Result<()>,
    ) -> Result<Vec<ArrayRef>> {
        let mut arrays = Vec::new();
        self.visit(&self.locate([name])?, |_, _, array| {
            let array = repeats::runs_as_dictionary(array)
                .map_err(|cause| error!(Data, "{}: {cause}", self.origin()))?;
            check(&array)
                .map_err(|error| error.at(format_args!("{}, column {}", self.origin(), quoted(name))))?;
            arrays.push(array);
            Ok(())
        })?;
        Ok(arrays)
    }

    /// The indices of the named columns in the batch that was given to [`Self::from_batch`].
    pub fn column_indices<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<Vec<usize>> {
        Ok(stored_indices(&self.locate(names)?))
    }

    /// Calls `each` for every array of these columns, with the column's position in `locations` and the array's first
    /// row.
    fn visit(
        &self,
        locations: &[ColumnLocation<'_>],
        mut each: impl FnMut(usize, usize, &ArrayRef) -> Result<()>,
    ) -> Result<()> {
        let mut stored_positions = Vec::new();
        for (position, location) in locations.iter().enumerate() {
            match *location {
                ColumnLocation::Stored(_) => stored_positions.push(position),
                ColumnLocation::Constant(value) => {
                    let value = value.map(|value| Arc::new(StringArray::from(vec![value])) as ArrayRef);
                    self.visit_constant(value, |first_row, array| each(position, first_row, array))?
                }
                ColumnLocation::Scalar(value) => {
                    let marked =
                        self.markers().map(|markers| markers.replace_with_nulls("", value)).transpose()?;
                    let value = marked.unwrap_or_else(|| value.clone());
                    self.visit_constant(Some(value), |first_row, array| each(position, first_row, array))?
                }
            }
        }
        if stored_positions.is_empty() {
            return Ok(());
        }
        let indices = stored_indices(locations);
        let mut each_stored = |nth: usize, first_row, array: &ArrayRef| match self.markers() {
            Some(markers) => {
                let name = self.schema().field(indices[nth]).name();
                let array =
                    markers.replace_with_nulls(name, array).map_err(|error| error.at(self.origin()))?;
                each(stored_positions[nth], first_row, &array)
            }
            None => each(stored_positions[nth], first_row, array),
        };
        // The columns come batch by batch, so one predicate serves them all.
        let (mut predicate, mut rows_before) = (None::<FilterPredicate>, 0);
        let mut each_chosen = |nth: usize, first_row, array: &ArrayRef| {
            let Some(chosen) = &self.chosen else { return each_stored(nth, first_row, array) };
            let predicate = match &mut predicate {
                Some(current) if nth > 0 => current,
                earlier => {
                    rows_before += earlier.as_ref().map_or(0, FilterPredicate::count);
                    earlier.insert(
                        FilterBuilder::new(&chosen.slice(first_row, array.len()).into()).optimize().build(),
                    )
                }
            };
            each_stored(
                nth,
                rows_before,
                &predicate.filter(array).map_err(|cause| internal(&cause.to_string()))?,
            )
        };
        match &self.columns {
            Columns::Parquet(reader) => reader.read_columns(&indices, each_chosen),
            Columns::Batch(batch) => {
                (0..indices.len()).try_for_each(|nth| each_chosen(nth, 0, batch.column(indices[nth])))
            }
        }
    }

    /// Gives `each` a column that has `value` in every row. A morsel without rows still gives one empty array.
    fn visit_constant(
        &self,
        value: Option<ArrayRef>,
        mut each: impl FnMut(usize, &ArrayRef) -> Result<()>,
    ) -> Result<()> {
        let rows = self.rows();
        let array: ArrayRef = match value {
            Some(value) => {
                let zeros = UInt32Array::from(vec![0; rows.min(CONSTANT_ARRAY_ROWS)]);
                arrow_select::take::take(&value, &zeros, None)
                    .map_err(|cause| internal(&cause.to_string()))?
            }
            None => Arc::new(NullArray::new(rows)),
        };
        for first_row in (0..rows.max(1)).step_by(array.len().max(1)) {
            each(first_row, &array.slice(0, array.len().min(rows - first_row)))?;
        }
        Ok(())
    }

    fn schema(&self) -> &Schema {
        match &self.columns {
            Columns::Parquet(reader) => reader.schema(),
            Columns::Batch(batch) => batch.schema_ref(),
        }
    }

    /// Finds the named columns. A column that a file lacks is not an error here, because the input has already refused
    /// the absences that matter. A stream or a caller's batch must have every column.
    fn locate<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Result<Vec<ColumnLocation<'a>>> {
        let stored_names = self.schema().fields().iter().map(|field| field.name().as_str());
        // A name that two columns have maps to `None`.
        let mut indices = HashMap::default();
        for (index, name) in stored_names.clone().enumerate() {
            indices.entry(name).and_modify(|first| *first = None).or_insert(Some(index));
        }
        let find =
            |name| indices.get(name).or_else(|| other_forms(name).find_map(|form| indices.get(&*form)));
        let locate = |name| match (find(name), self.file) {
            (Some(Some(index)), _) => Ok(ColumnLocation::Stored(*index)),
            (Some(None), _) => {
                Err(error!(Data, "{}: two columns are named {}; rename one", self.origin(), quoted(name))
                    .of_column(name))
            }
            (None, Some(file))
                if let Some(value) = file.table.as_ref().and_then(|it| it.constants.column_by_name(name)) =>
            {
                Ok(ColumnLocation::Scalar(value))
            }
            (None, Some(file)) => {
                let folder = file.partitions.iter().find(|folder| folder.key == name);
                Ok(ColumnLocation::Constant(folder.and_then(|folder| folder.value.as_deref())))
            }
            (None, None) => Err(error!(
                Data,
                "{}: there is no column {}; {}",
                self.origin(),
                quoted(name),
                suggestion(name, stored_names.clone())
            )
            .of_column(name)),
        };
        names.into_iter().map(locate).collect()
    }
}

/// The index in the morsel's schema of each column that is stored.
fn stored_indices(locations: &[ColumnLocation<'_>]) -> Vec<usize> {
    locations.iter().filter_map(ColumnLocation::stored_index).collect()
}
